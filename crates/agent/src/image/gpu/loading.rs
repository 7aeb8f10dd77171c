//! Gets a kernel's checked copy compiled and loaded, when a launch first needs it.

use core::ffi::CStr;

use super::super::x86_64;
use super::driver::{self, Locked, address, out};
use super::likeness::Attribute;
use super::memory::{self, TableCopy};
use super::quiet::{self, Patience};
use cuwhy_abi::kernels::Import::*;
use cuwhy_abi::kernels::{FIXED_LINKS, LINKS, Plan};
use cuwhy_abi::ledger::Request;

const CONTEXTS: usize = 32;

/// How far a copy has come. Zeros are the first.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub(super) enum Stage {
    /// There is none, and will be none.
    None,
    Written,
    /// The code belongs to the linker, unless that is 0.
    Compiled {
        linker: u64,
        code: u64,
    },
    /// A `CUfunction`.
    Loaded(u64),
}

/// What the checked kernels of one context share.
#[derive(Clone, Copy)]
struct Context {
    handle: u64,
    table: TableCopy,
    mailbox: u64,
}

// SAFETY: zeros are free places.
static OPEN: Locked<[Context; CONTEXTS]> = unsafe { core::mem::zeroed() };

pub(super) fn forget_contexts() {
    OPEN.with(|contexts| {
        for context in contexts {
            context.handle = 0;
        }
    });
}

/// Returns whether the context's checked kernels, if it has any, will find the table up to date.
pub(super) fn update_table(handle: u64) -> bool {
    OPEN.with(
        |contexts| match contexts.iter_mut().find(|context| context.handle == handle) {
            Some(context) => context.table.update(),
            None => true,
        },
    )
}

/// Takes a copy as far as it can go now. It stays compiled while the GPU is busy, since loading would wait for that.
pub(super) fn advance(
    stage: Stage,
    plan: &Plan,
    original_module: u64,
    patience: impl FnOnce() -> Patience,
) -> Stage {
    let mut log = [0u8; 256];
    let compiled = match stage {
        Stage::None | Stage::Loaded(_) => return stage,
        Stage::Compiled { linker, code } => Some((linker, code)),
        Stage::Written if plan.is_compiled != 0 => Some((0, plan.image)),
        Stage::Written => driver::despite_capture(|| compile(plan, &mut log)),
    };
    let mut function = None;
    if let Some((linker, code)) = compiled {
        match quiet::when_idle(patience(), || load(code, original_module, plan)) {
            Some(loaded) => function = loaded,
            None => return Stage::Compiled { linker, code },
        }
        if linker != 0 {
            driver::call(LinkDestroy, &[linker]);
        }
    }
    // SAFETY: the supervisor mapped it for this one use.
    unsafe { x86_64::unmap(plan.image, plan.image_bytes) };
    match function {
        Some(function) => Stage::Loaded(function),
        None => {
            x86_64::request(Request::NotLoaded, plan.number, address(&log));
            Stage::None
        }
    }
}

fn open() -> Option<Context> {
    let handle = driver::current_context()?;
    OPEN.with(|contexts| {
        if let Some(context) = contexts.iter().find(|context| context.handle == handle) {
            return Some(*context);
        }
        let place = contexts.iter_mut().find(|context| context.handle == 0)?;
        *place = Context {
            handle,
            mailbox: memory::map_mailbox()?,
            table: TableCopy::new()?,
        };
        Some(*place)
    })
}

/// The GPU must be idle.
fn load(code: u64, original_module: u64, plan: &Plan) -> Option<u64> {
    let context = open()?;
    let module = driver::get(ModuleLoadData, &[code])?;
    let links = driver::get(ModuleGetGlobal, &[0, module, address(LINKS)])?;
    let link = |index: u64, value: u64| {
        driver::call(
            MemcpyHtoDAsync,
            &[links + 8 * index, address(&value), 8, context.table.stream],
        )
    };
    for (value, index) in [context.table.address, context.mailbox, plan.number]
        .into_iter()
        .zip(0..)
    {
        link(index, value)?;
    }
    let mut name = plan.image + plan.code_bytes;
    for index in 0..plan.variable_count {
        let (mut start, mut size) = (0u64, 0u64);
        driver::call(
            ModuleGetGlobal,
            &[out(&mut start), out(&mut size), original_module, name],
        )?;
        memory::trust(start, size);
        link(FIXED_LINKS as u64 + index, start)?;
        // SAFETY: the supervisor put that many C strings there.
        name += unsafe { CStr::from_ptr(name as *const _) }.count_bytes() as u64 + 1;
    }
    driver::call(StreamSynchronize, &[context.table.stream])?;
    let function = driver::get(ModuleGetFunction, &[module, plan.name])?;
    // Asking makes the driver load it now, rather than in the middle of a capture.
    Attribute::MostThreads.of(function)?;
    Some(function)
}

/// Returns the linker, and the code that it holds.
fn compile(plan: &Plan, log: &mut [u8]) -> Option<(u64, u64)> {
    const PTX: u64 = 1;
    let registers = if plan.may_wait != 0 {
        plan.original_registers
    } else {
        plan.registers
    };
    // The most registers, the error log and its size, the level of optimisation, and how loads are cached.
    let options: [u32; 5] = [0, 5, 6, 7, 14];
    let mut values = [
        registers,
        out(log),
        log.len() as u64 - 1,
        plan.optimisation,
        plan.cache_mode,
    ];
    let (mut linker, mut code, mut bytes) = (0u64, 0u64, 0u64);
    driver::call(
        LinkCreate,
        &[
            options.len() as u64,
            address(&options),
            out(&mut values),
            out(&mut linker),
        ],
    )?;
    let is_compiled = driver::call(
        LinkAddData,
        &[
            linker,
            PTX,
            plan.image,
            plan.code_bytes,
            address(c"checked"),
        ],
    )
    .and_then(|()| driver::call(LinkComplete, &[linker, out(&mut code), out(&mut bytes)]))
    .is_some();
    if !is_compiled {
        driver::call(LinkDestroy, &[linker]);
        return None;
    }
    x86_64::request(Request::Compiled, plan.number, address(&[code, bytes]));
    Some((linker, code))
}
