//! What is known about the program in a process.

use std::collections::HashMap;
use std::io;

use cuwhy_debuginfo::Loaded;

use super::leak_check::LeakCheck;
use super::loader::Loader;
use super::trap::TrapSettings;
use crate::agent::Agent;
use crate::inject::Preload;
use crate::memory::Writer;
use crate::os::Pid;

#[derive(Clone, Default)]
pub(crate) struct Image {
    pub name: String,
    pub modules: Vec<Loaded>,
    pub agent: Option<Agent>,
    /// From an instruction's address in an island to its own.
    pub moved: HashMap<u64, u64>,
    /// Whether blocks have glibc's headers, which can confirm the ledger.
    pub has_glibc_heap: bool,
    pub has_cuda_functions: bool,
    pub has_stripped_runtime: bool,
    /// The runtime unloads a driver that is too old for it.
    pub has_loaded_driver: bool,
    /// The functions that can't be emulated, each with a breakpoint and a sentence about it.
    pub unemulated: HashMap<u64, String>,
    /// The functions that have a place among the ledger's `undescribed_calls`, in that order.
    pub undescribed: Vec<String>,
    pub leak_check: LeakCheck,
    pub(super) loader: Option<Loader>,
    /// These two are set until the loader has loaded the agent.
    pub(super) preload: Option<Preload>,
    pub(super) inherited_trap: Option<TrapSettings>,
    pub has_sanitizer: bool,
    pub(super) has_gpu_code: bool,
    /// A bug in cuwhy stopped its work on some library.
    pub(super) may_be_unpatched: bool,
    pub(super) has_own_allocator: bool,
    /// The start and the end of each `operator new`.
    pub(super) allocator_wrappers: Vec<[u64; 2]>,
    /// How often a module has been unloaded.
    pub generation: u64,
}

impl Image {
    /// Why the program can't run in the emulator at all.
    pub(crate) fn obstacle_to_emulation(&self) -> Option<String> {
        let name = &self.name;
        if self.may_be_unpatched {
            Some(format!(
                "a bug in cuwhy kept it from getting inside `{name}`"
            ))
        } else if self.has_stripped_runtime {
            Some(format!(
                "`{name}` is stripped, so its CUDA calls can't be found; build it without `-s` or \
                 `strip`, or with `-cudart shared`"
            ))
        } else if self.has_gpu_code && self.loader.is_none() {
            Some(format!(
                "cuwhy can't get inside `{name}`; link it dynamically, with glibc"
            ))
        } else {
            None
        }
    }

    pub(crate) fn is_loader_breakpoint(&self, address: u64) -> bool {
        let loader = self.loader.as_ref();
        loader.is_some_and(|loader| loader.is_breakpoint(address))
    }

    /// The loader has yet to open the agent, for which cuwhy must stay alive.
    pub(crate) fn is_starting(&self) -> bool {
        self.preload.is_some()
    }

    /// Removes everything that needs a supervisor.
    pub(crate) fn release(&self, thread: Pid) -> io::Result<()> {
        let writer = Writer::new(thread)?;
        if let Some(loader) = &self.loader {
            loader.release(&writer)?;
        }
        self.leak_check.release(&writer)?;
        if let Some(agent) = self.agent {
            agent.retire(&writer)?;
            if self.has_own_allocator {
                agent.forget_arguments(thread, &writer)?;
            }
        }
        Ok(())
    }
}
