//! Gets a kernel's checked copy compiled and loaded, when a launch first needs it.

use core::ffi::CStr;

use cuwhy_abi::kernels::{FIXED_LINKS, LINKS, Obstacle};
use cuwhy_abi::plan::{CodeForm, CopyAnswer, Plan};
use cuwhy_abi::proof::ProofParts;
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

/// A copy that can be launched. Zeros mean that there is none.
#[derive(Clone, Copy)]
pub(super) struct LoadedCopy {
    pub function: KernelHandle,
    pub checked: ProofParts,
    pub needs_table: bool,
}

impl LoadedCopy {
    pub(super) const NONE: Self = Self {
        function: KernelHandle(0),
        checked: ProofParts::NONE,
        needs_table: false,
    };

    #[inline(always)]
    pub(super) fn checks(&self, failed: ProofParts) -> bool {
        self.function != KernelHandle(0) && self.checked.covers(failed)
    }
}

/// A copy on its way from the supervisor to the GPU.
#[derive(Clone, Copy)]
pub(super) struct ComingCopy {
    stage: Stage,
    answer: CopyAnswer,
}

/// Zeros are the first.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
enum Stage {
    Unasked,
    Given,
    /// The code belongs to the linker, if there is one.
    Compiled {
        linker: Option<Linker>,
        code: Address,
    },
    /// There will be none.
    Failed,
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

impl ComingCopy {
    pub(super) const UNASKED: Self = Self {
        stage: Stage::Unasked,
        answer: CopyAnswer::NONE,
    };

    pub(super) fn given(answer: CopyAnswer) -> Self {
        if answer.number == 0 {
            return Self::UNASKED;
        }
        let stage = Stage::Given;
        Self { stage, answer }
    }

    fn ask(&mut self, plan: u64, checked: ProofParts) {
        loop {
            self.answer = CopyAnswer {
                checked,
                ..CopyAnswer::NONE
            };
            request(Request::Copy, plan, Address::of_mut(&mut self.answer).0);
            if self.answer.is_pending == 0 {
                break;
            }
            system::nap();
        }
        let is_of_use = self.answer.number != 0 && self.answer.checked.covers(checked);
        self.stage = if is_of_use {
            Stage::Given
        } else {
            Stage::Failed
        };
    }

    fn compile(&mut self) {
        if self.answer.form == CodeForm::Linked as u32 {
            self.stage = Stage::Compiled {
                linker: None,
                code: self.answer.image,
            };
            return;
        }
        let mut log = [0u8; 256];
        self.stage = driver::despite_capture(|| compile(&self.answer, &mut log));
        if self.stage == Stage::Failed {
            self.unmap();
            request(Request::NotLoaded, self.answer.number, Address::of(&log).0);
        }
    }

    fn unmap(&self) {
        // SAFETY: the supervisor mapped it for this one use.
        unsafe { system::unmap(self.answer.image, self.answer.image_size) };
    }

    /// Gets the copy that is on its way, or else one that checks these parts. `None` if there will be none.
    pub(super) fn obtain(
        &mut self,
        (plan, original_module): (&Plan, OtherHandle),
        checked: ProofParts,
        patience: impl FnOnce() -> Patience,
    ) -> Result<Option<LoadedCopy>, Obstacle> {
        if self.stage == Stage::Unasked {
            self.ask(plan.answer.number, checked);
        }
        if self.stage == Stage::Given {
            self.compile();
        }
        let Stage::Compiled { linker, code } = self.stage else {
            return Ok(None);
        };
        // SAFETY: the code is the linker's, or the supervisor's, and the name is the driver's own.
        let load = || unsafe { load(code, &self.answer, plan.question.name, original_module) };
        // Loading waits for the GPU, so a copy stays compiled while that is busy.
        let loaded = quiet::when_idle(patience(), load).ok_or(Obstacle::BusyDevice)?;
        if let Some(linker) = linker {
            driver::destroy_linker(linker);
        }
        self.unmap();
        self.stage = Stage::Unasked;
        if loaded.is_none() {
            self.stage = Stage::Failed;
            request(Request::NotLoaded, self.answer.number, Address::of(&0u8).0);
        }
        Ok(loaded)
    }
}

fn compile(answer: &CopyAnswer, log: &mut [u8; 256]) -> Stage {
    let options = CompilerOptions {
        most_registers: answer.registers,
        optimisation: answer.optimisation,
        cache_mode: answer.cache_mode,
    };
    // SAFETY: the supervisor put the code there, and it is unmapped only when the copy is past this stage.
    let source = unsafe {
        core::slice::from_raw_parts(answer.image.0 as *const u8, answer.code_size.0 as usize)
    };
    let Some(compiled) = driver::compile(source, answer.form, &options, log) else {
        return Stage::Failed;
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
/// `code` must be the copy's machine code, its image still be mapped, and `name` be a C string.
unsafe fn load(
    code: Address,
    answer: &CopyAnswer,
    name: Address,
    original_module: OtherHandle,
) -> Option<LoadedCopy> {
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
    driver::upload(
        links,
        fixed.map(u64::to_le_bytes).as_flattened(),
        context.table.stream,
    )?;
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
    // SAFETY: the caller's promise.
    let function = unsafe { driver::function_in(module, name) }?;
    // Asking makes the driver load it now, rather than in the middle of a capture.
    KernelAttribute::MostThreads.of(function)?;
    Some(LoadedCopy {
        function,
        checked: answer.checked,
        needs_table: answer.needs_table != 0,
    })
}
