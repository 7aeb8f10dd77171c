//! Gets a kernel's checked copy compiled and loaded, when a launch first needs it.

use core::ffi::CStr;

use cuwhy_abi::kernels::{FIXED_LINKS, LINKS};
use cuwhy_abi::plan::Plan;
use cuwhy_abi::request::Request;
use cuwhy_cuda::{Address, Bytes, KernelHandle, OtherHandle};

use super::driver::{self, CompilerOptions, ContextHandle, KernelAttribute, Linker};
use super::lock::Locked;
use super::quiet::{self, Patience};
use super::table;
use super::table_copy::TableCopy;
use crate::ledger::LEDGER;
use crate::x86_64::supervisor::request;
use crate::x86_64::system;

const CONTEXTS: usize = 32;

/// How far a copy has come. Zeros are the first.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub(super) enum Stage {
    /// There is none, and will be none.
    None,
    Written,
    /// The code belongs to the linker, if there is one.
    Compiled {
        linker: Option<Linker>,
        code: Address,
    },
    Loaded(KernelHandle),
}

/// What the checked kernels of one context share.
#[derive(Clone, Copy)]
struct OpenContext {
    handle: ContextHandle,
    table: TableCopy,
    mailbox: Address,
}

// SAFETY: zeros are free places.
static OPEN: Locked<[OpenContext; CONTEXTS]> = unsafe { core::mem::zeroed() };

pub(super) fn forget_contexts() {
    OPEN.with(|contexts| {
        for context in contexts {
            context.handle = ContextHandle::NONE;
        }
    });
}

/// Returns whether the context's checked kernels, if it has any, will find the table up to date.
pub(super) fn update_table(handle: ContextHandle) -> bool {
    OPEN.with(|contexts| {
        let context = contexts.iter_mut().find(|context| context.handle == handle);
        context.is_none_or(|context| context.table.update())
    })
}

/// Takes a copy as far as it can go now. It stays compiled while the GPU is busy, since loading would wait for that.
pub(super) fn advance(
    stage: Stage,
    plan: &Plan,
    original_module: OtherHandle,
    patience: impl FnOnce() -> Patience,
) -> Stage {
    let answer = &plan.answer;
    let mut log = [0u8; 256];
    let compiled = match stage {
        Stage::None | Stage::Loaded(_) => return stage,
        Stage::Compiled { .. } => stage,
        Stage::Written if answer.is_compiled != 0 => Stage::Compiled {
            linker: None,
            code: answer.image,
        },
        Stage::Written => driver::despite_capture(|| compile(plan, &mut log)),
    };
    let mut function = None;
    if let Stage::Compiled { linker, code } = compiled {
        // SAFETY: the code is the linker's, or the supervisor's from its cache.
        let load = || unsafe { load(code, original_module, plan) };
        let Some(loaded) = quiet::when_idle(patience(), load) else {
            return compiled;
        };
        function = loaded;
        if let Some(linker) = linker {
            driver::destroy_linker(linker);
        }
    }
    // SAFETY: the supervisor mapped it for this one use.
    unsafe { system::unmap(answer.image, answer.image_size) };
    match function {
        Some(function) => Stage::Loaded(function),
        None => {
            request(Request::NotLoaded, answer.number, Address::of(&log).0);
            Stage::None
        }
    }
}

fn compile(plan: &Plan, log: &mut [u8; 256]) -> Stage {
    let Plan { question, answer } = plan;
    let options = CompilerOptions {
        most_registers: if answer.may_wait != 0 {
            question.original_registers
        } else {
            question.registers
        },
        optimisation: answer.optimisation,
        cache_mode: answer.cache_mode,
    };
    // SAFETY: the supervisor put the text there, and it is unmapped only when the copy is past this stage.
    let ptx = unsafe {
        core::slice::from_raw_parts(answer.image.0 as *const u8, answer.code_size.0 as usize)
    };
    let Some(compiled) = driver::compile(ptx, &options, log) else {
        return Stage::None;
    };
    let code_and_size = [compiled.code.0, compiled.size.0];
    request(
        Request::Compiled,
        answer.number,
        Address::of(&code_and_size).0,
    );
    Stage::Compiled {
        linker: Some(compiled.linker),
        code: compiled.code,
    }
}

fn open() -> Option<OpenContext> {
    let handle = driver::current_context()?;
    OPEN.with(|contexts| {
        if let Some(context) = contexts.iter().find(|context| context.handle == handle) {
            return Some(*context);
        }
        let place = contexts
            .iter_mut()
            .find(|context| context.handle == ContextHandle::NONE)?;
        *place = OpenContext {
            handle,
            mailbox: driver::share_with_kernels(&LEDGER.mailbox)?,
            table: TableCopy::new()?,
        };
        Some(*place)
    })
}

/// The GPU must be idle.
///
/// # Safety
/// `code` must be the plan's machine code, and the plan's image still be mapped.
unsafe fn load(code: Address, original_module: OtherHandle, plan: &Plan) -> Option<KernelHandle> {
    let Plan { question, answer } = plan;
    let context = open()?;
    // SAFETY: the caller's promise.
    let module = unsafe { driver::load_module(code) }?;
    let (links, _) = driver::variable_in(module, LINKS)?;
    let link = |index: u64, value: u64| {
        driver::upload(
            links + Bytes(8 * index),
            &value.to_le_bytes(),
            context.table.stream,
        )
    };
    let fixed: [u64; FIXED_LINKS] = [context.table.address.0, context.mailbox.0, answer.number];
    for (index, value) in (0..).zip(fixed) {
        link(index, value)?;
    }
    let mut next_name = answer.image + answer.code_size;
    for index in 0..answer.variable_count {
        // SAFETY: the supervisor put that many C strings there.
        let name = unsafe { CStr::from_ptr(next_name.0 as *const _) };
        let (start, size) = driver::variable_in(original_module, name)?;
        table::trust(start, size);
        link(FIXED_LINKS as u64 + index, start.0)?;
        next_name = next_name + Bytes(name.count_bytes() as u64 + 1);
    }
    driver::wait_for(context.table.stream)?;
    // SAFETY: the name is the driver's own, of the original.
    let function = unsafe { driver::function_in(module, question.name) }?;
    // Asking makes the driver load it now, rather than in the middle of a capture.
    KernelAttribute::MostThreads.of(function)?;
    Some(function)
}
