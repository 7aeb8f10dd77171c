//! Sends a new module's CUDA functions through the agent.

use std::io;
use std::mem::offset_of;

use cuwhy_abi::kernels::IMPORTS;
use cuwhy_abi::ledger::{ALLOCATOR_WRAPPERS, Ledger};
use cuwhy_cuda::api::{FUNCTIONS, Role};
use cuwhy_debuginfo::Loaded;
use cuwhy_evidence::Gap;

use super::state::Image;
use crate::agent::Agent;
use crate::memory::Writer;
use crate::modules::{self, NewModule};
use crate::os::Pid;
use crate::shared::RunState;
use crate::{procfs, unemulated, x86_64};

/// Whether the module's function of that name is one that the agent must see.
fn is_watched(index: usize, loaded: &Loaded, emulates: bool) -> bool {
    let function = &FUNCTIONS[index];
    // Other libraries define the driver's names as forwarders, with other signatures.
    if function.is_driver() != modules::is_driver(loaded) {
        return false;
    }
    if emulates {
        !function.is_driver()
    } else {
        function.is_driver() || !matches!(function.role, Role::Internal)
    }
}

/// It has kernels, and so a CUDA runtime, which must be inside it if it needs none from outside.
fn holds_a_runtime(loaded: &Loaded) -> bool {
    let module = &loaded.module;
    module.has_section(".nvFatBinSegment") && !module.needs_library("libcudart.")
}

impl Image {
    pub(super) fn instrument(
        &mut self,
        thread: Pid,
        writer: &Writer,
        agent: Agent,
        NewModule { loaded, scanned }: &NewModule,
        shared: &mut RunState,
    ) -> io::Result<()> {
        let room = ALLOCATOR_WRAPPERS - self.allocator_wrappers.len();
        for wrapper in scanned.allocator_wrappers.iter().take(room) {
            let start = loaded.address(wrapper.address);
            let end = start.wrapping_add(wrapper.size);
            self.allocator_wrappers.push([start, end]);
        }

        let emulates = shared.options.emulates;
        let mut functions = scanned.cuda_functions.clone();
        functions.retain(|&(index, _)| is_watched(index, loaded, emulates));
        let patched = agent.patch(thread, writer, loaded, &functions, !emulates)?;
        self.has_cuda_functions |= !functions.is_empty();
        self.moved.extend(patched.moved);
        for (index, symbol) in patched.left_alone {
            let name = FUNCTIONS[index].public_name();
            if emulates {
                // The real function would be given the emulator's handles, and misuse them.
                let sentence = format!("cuwhy can't take over `{name}`, which the program calls");
                self.stop_at(writer, loaded.address(symbol.address), sentence)?;
            } else {
                shared.gaps.insert(Gap::UnpatchedFunction(name.into()));
            }
        }
        if functions.is_empty() && loaded.is_users() && holds_a_runtime(loaded) {
            self.has_stripped_runtime = true;
            shared.gaps.insert(Gap::StrippedRuntime(loaded.name()));
        }

        if emulates {
            for (address, sentence) in unemulated::functions(loaded, scanned) {
                self.stop_at(writer, address, sentence)?;
            }
            for (index, symbol) in functions {
                if FUNCTIONS[index].name == "cudaMemGetInfo" {
                    let address = loaded.address(symbol.address);
                    agent.set(writer, offset_of!(Ledger, memory_info), &[address])?;
                }
            }
        }
        Ok(())
    }

    /// Makes a call of this function end the run, for the reason given.
    fn stop_at(&mut self, writer: &Writer, function: u64, reason: String) -> io::Result<()> {
        self.unemulated.insert(function, reason);
        writer.bytes(function, &[x86_64::BREAKPOINT])
    }
}

/// Gives the agent the driver's functions, or takes them away when the driver has been unloaded.
pub(super) fn connect_driver(
    thread: Pid,
    writer: &Writer,
    agent: Agent,
    driver: Option<&Loaded>,
    shared: &mut RunState,
) -> io::Result<()> {
    let address_of = |name: &str| {
        let address = driver.and_then(|driver| driver.address_of(name));
        address.unwrap_or(0)
    };
    let imports = IMPORTS.map(address_of);
    let checks_kernels = shared.options.checks_kernels && !imports.contains(&0);
    let blocking = procfs::environment_variable(thread, "CUDA_LAUNCH_BLOCKING");
    let launches_block = blocking.as_deref() == Some("1");

    let set = |offset, word: u64| agent.set(writer, offset, &[word]);
    set(
        offset_of!(Ledger, memory_info),
        address_of("cuMemGetInfo_v2"),
    )?;
    agent.set(writer, offset_of!(Ledger, imports), &imports)?;
    set(offset_of!(Ledger, checks_kernels), checks_kernels.into())?;
    set(offset_of!(Ledger, launches_block), launches_block.into())?;

    if driver.is_some() && !checks_kernels {
        shared.gaps.insert(if shared.options.checks_kernels {
            Gap::OldDriver
        } else {
            Gap::KernelChecksOff
        });
    }
    Ok(())
}
