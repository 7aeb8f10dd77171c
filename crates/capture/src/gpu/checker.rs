//! What is known of one process's GPU code and kernels.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;

use cuwhy_abi::kernels::Obstacle;
use cuwhy_abi::libraries::LibraryCall;
use cuwhy_abi::proof::ProofParts;
use cuwhy_cuda::{Address, OtherHandle};
use cuwhy_debuginfo::demangle;
use cuwhy_evidence::{Gap, PrintedAssert};
use cuwhy_ptx::ir::PtxModule;
use cuwhy_ptx::rewrite::{Refusal, Rewritten, Variant};

use super::code::{Code, Ptx};
use super::compilations::Compilations;
use super::copies::IssuedCopy;
use super::prepared::PreparedPlans;
use super::previews::Previews;
use super::stop::{LastingMemory, Stop};
use super::summary::RegisterUse;
use crate::observe::Observer;
use crate::os::Pid;
use crate::procfs;

const PATH_LIMIT: usize = 4096;

#[derive(Default)]
pub(crate) struct Checker {
    /// By the handle of a module or a library.
    pub(super) code: HashMap<OtherHandle, Rc<Code>>,
    /// What CUDA 11's runtime has registered: by its address, and how often libraries had been unloaded by then.
    registered: HashMap<(Address, u64), Rc<Code>>,
    /// A plan's number is its index plus 1.
    pub(super) plans: Vec<Planned>,
    /// A copy's number is its index plus 1.
    pub(super) copies: Vec<IssuedCopy>,
    pub(super) prepared: PreparedPlans,
    pub(super) lasting: LastingMemory,
    pub(super) reports_seen: u64,
    pub(super) previews: Previews,
    compilations: Compilations,
    pub(super) printed_assert: Option<PrintedAssert>,
    pub gaps: Vec<Gap>,
}

/// One variant of one kernel.
pub(super) struct Planned {
    pub name: String,
    pub code: Option<Rc<Code>>,
    /// Whose it is, if it is a library's kernel and not the user's.
    pub library: Option<String>,
    pub architecture: u32,
    /// As the driver gives it for its own code.
    pub ptx_architecture: u32,
    pub variant: Variant,
    pub parameter_places: Vec<std::ops::Range<usize>>,
    pub registers: RegisterUse,
    pub may_wait: bool,
}

impl Planned {
    pub(super) fn ptx(&self, thread: Pid) -> Result<&Arc<Ptx>, Refusal> {
        let Some(code) = &self.code else {
            return Err(Refusal::Unsupported(
                "was loaded in a way that cuwhy did not see".into(),
            ));
        };
        let ptx = code.ptx(thread, self.architecture)?;
        if !ptx.architectures.is_empty() && !ptx.architectures.contains(&self.ptx_architecture) {
            let missing = format!("compute_{}", self.ptx_architecture);
            return Err(Refusal::OtherPtx { missing });
        }
        Ok(ptx)
    }

    pub(super) fn rewrite(&self, thread: Pid) -> Result<Rewritten, Refusal> {
        self.rewrite_to_check(thread, ProofParts::ALL)
    }

    pub(super) fn rewrite_to_check(
        &self,
        thread: Pid,
        checked: ProofParts,
    ) -> Result<Rewritten, Refusal> {
        let variant = Variant {
            proved: checked.complement(),
            ..self.variant
        };
        self.ptx(thread)?.rewrite(&self.name, variant)
    }

    /// It names the kernel without its namespaces and template arguments.
    pub(super) fn gap(&self, reason: impl Into<String>) -> Gap {
        let name = demangle(self.name.as_bytes());
        let qualified = name.split('<').next().unwrap_or_default();
        Gap::UncheckedKernel {
            kernel: qualified.rsplit("::").next().unwrap_or_default().into(),
            reason: reason.into(),
        }
    }
}

pub(super) fn code_at(stop: Stop, address: Address) -> Code {
    let mut modules = stop.image.modules.iter();
    let owner = modules.find(|module| module.extent().contains(&address.0));
    let library = owner
        .filter(|module| !module.is_users())
        .map(|module| module.name());
    let code = Code::at(address, library, owner.is_none());
    // The program may free its buffer as soon as the call returns.
    if owner.is_none() {
        code.parts(stop.thread);
    }
    code
}

impl Checker {
    pub(crate) fn loaded(
        &mut self,
        stop: Stop,
        observer: &Observer,
        handle: OtherHandle,
        image: Address,
    ) {
        if let Some(code) = self.prepared.note_loaded(stop, handle, image) {
            self.code.insert(handle, code);
            return;
        }
        let mut code = code_at(stop, image);
        if code.is_made_at_run_time {
            code.library = observer.calling_library();
            if let Some(machine_code) = code.machine_code(stop.thread) {
                code.recipe = self.compilations.recipe_of(stop, observer, machine_code);
            }
        }
        self.code.insert(handle, code.into());
    }

    /// For machine code that NVRTC or nvJitLink has made.
    pub(crate) fn recovered_ptx(
        &self,
        stop: Stop,
        observer: &Observer,
        machine_code: &[u8],
    ) -> Option<Vec<u8>> {
        let recipe = self.compilations.recipe_of(stop, observer, machine_code)?;
        recipe.ptx_of(machine_code)
    }

    pub(crate) fn compiler_called(
        &mut self,
        stop: Stop,
        observer: &Observer,
        call: u64,
        arguments: Address,
    ) {
        if let Some(call) = LibraryCall::from_word(call) {
            self.compilations.note(stop, observer, call, arguments);
        }
    }

    pub(crate) fn loaded_file(&mut self, stop: Stop, handle: OtherHandle, name: Address) {
        let name = stop.memory.c_string(name.0, PATH_LIMIT);
        let path = procfs::as_seen_by(stop.thread, OsStr::from_bytes(&name).as_ref());
        let mut bytes = Vec::new();
        if path.is_file() {
            bytes = std::fs::read(path).unwrap_or_default();
        }
        self.prepared.note_loaded(stop, handle, Address::NULL);
        self.code.insert(handle, Code::of_file(bytes).into());
    }

    pub(crate) fn alias(&mut self, stop: Stop, module: OtherHandle, library: OtherHandle) {
        self.prepared.note_module(stop, module, library);
        if let Some(code) = self.code.get(&library) {
            self.code.insert(module, code.clone());
        }
    }

    /// CUDA 11's runtime loads it by a private way into the driver.
    pub(super) fn registered_code(&mut self, stop: Stop, wrapper: Address) -> Rc<Code> {
        let known = self.registered.entry((wrapper, stop.image.generation));
        known
            .or_insert_with(|| code_at(stop, wrapper).into())
            .clone()
    }

    /// The PTX of the binary that holds a kernel, if that has been launched.
    pub(crate) fn modules_with(&self, thread: Pid, kernel: &str) -> Vec<&PtxModule> {
        let planned = self
            .plans
            .iter()
            .rfind(|planned| planned.name == kernel && planned.library.is_none());
        let ptx = planned.and_then(|planned| planned.ptx(thread).ok());
        ptx.map(|ptx| ptx.units.iter().collect())
            .unwrap_or_default()
    }

    pub(super) fn planned(&self, number: u64) -> Option<&Planned> {
        self.plans.get((number as usize).checked_sub(1)?)
    }

    pub(crate) fn not_checked(&mut self, number: u64, obstacle: u64) {
        let reason = match Obstacle::from_word(obstacle) {
            Some(Obstacle::BusyDevice) => {
                "a launch ran unchecked, since checking it meant waiting for other work on the GPU; \
                 call `cudaDeviceSynchronize` before it, or try `--emulate`"
            }
            Some(Obstacle::Residency) => {
                "fewer blocks of its checked copy fit on the GPU at once, and blocks may wait for each other; \
                 try `--emulate`"
            }
            Some(Obstacle::Attributes) => {
                "the driver would not give its checked copy the same attributes"
            }
            Some(Obstacle::Resources) | None => {
                "its checked copy needs more of the GPU than the launch leaves; try `--emulate`"
            }
        };
        self.add_gap(number, reason);
    }

    pub(super) fn add_gap(&mut self, number: u64, reason: &str) {
        if let Some(planned) = self.planned(number) {
            self.gaps.push(planned.gap(reason));
        }
    }
}
