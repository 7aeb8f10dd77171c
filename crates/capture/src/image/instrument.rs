//! Sends a new module's CUDA functions through the agent.

use std::io;
use std::mem::offset_of;

use cuwhy_abi::imports::Import;
use cuwhy_abi::ledger::{ALLOCATOR_WRAPPERS, Ledger, UNDESCRIBED};
use cuwhy_cuda::effect::{MemoryQuestion, Question, Registration};
use cuwhy_cuda::{Api, Callee, Effect, Release, calls};
use cuwhy_debuginfo::{ElfSymbol, Loaded};
use cuwhy_evidence::Gap;

use super::state::Image;
use crate::agent::Agent;
use crate::memory::Writer;
use crate::modules::{self, NewModule};
use crate::os::Pid;
use crate::shared::RunState;
use crate::{procfs, unemulated, x86_64};

/// Other libraries define the driver's names as forwarders, with other signatures.
fn belongs(api: Api, loaded: &Loaded) -> bool {
    (api == Api::Driver) == modules::is_driver(loaded)
}

fn must_be_seen(callee: Callee, loaded: &Loaded, emulates: bool) -> bool {
    let function = callee.function();
    match function.effect {
        _ if emulates => function.api == Api::Runtime || modules::is_emulated_driver(loaded),
        Effect::Register(Registration::Variable(_)) => true,
        // Later releases hand their code to the driver's public functions.
        Effect::Register(Registration::Kernel(_)) => callee.release == Release::Cuda11,
        Effect::Register(_) => false,
        _ => true,
    }
}

/// A library such as JAX has stubs with the runtime's names. What matters of their calls reaches the driver.
fn only_forwards(loaded: &Loaded) -> bool {
    !loaded.is_users() && !modules::is_driver(loaded) && !loaded.name().starts_with("libcudart.")
}

fn name_of(symbol: &ElfSymbol) -> String {
    let (stem, _) = calls::split_form(symbol.name);
    String::from_utf8_lossy(stem).into_owned()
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
        let mut described = scanned.cuda.described.clone();
        described.retain(|(callee, _)| {
            let function = callee.function();
            belongs(function.api, loaded) && must_be_seen(*callee, loaded, emulates)
        });
        if emulates {
            described.extend(unemulated::served(loaded, scanned));
        }
        self.has_cuda_functions |= !described.is_empty();
        if described.is_empty() && loaded.is_users() && modules::holds_a_runtime(&loaded.module) {
            self.has_stripped_runtime = true;
            shared.gaps.insert(Gap::StrippedRuntime(loaded.name()));
        }
        if let Some(version) = scanned.cuda.newer_version {
            shared.gaps.insert(Gap::NewerRuntime(version));
        }

        let mut hooks: Vec<_> = described
            .iter()
            .map(|&(callee, symbol)| (callee.to_word(), symbol))
            .collect();
        if !emulates {
            for &symbol in &scanned.cuda.undescribed {
                if belongs(Api::of(symbol.name), loaded)
                    && let Some(flag) = self.flag_for(name_of(&symbol), agent)
                {
                    hooks.push((flag, symbol));
                }
            }
        }
        let patched = agent.patch(thread, writer, loaded, &hooks, !emulates)?;
        self.moved.extend(patched.moved);
        for symbol in patched.left_alone {
            let Some((callee, _)) = described
                .iter()
                .find(|(_, other)| other.address == symbol.address)
            else {
                continue;
            };
            let name = callee.function().public_name();
            if emulates {
                // The real function would be given the emulator's handles, and misuse them.
                let sentence = format!("cuwhy can't take over `{name}`, which the program calls");
                self.stop_at(writer, loaded.address(symbol.address), sentence)?;
            } else if !only_forwards(loaded) {
                shared.gaps.insert(Gap::UnpatchedFunction(name.into()));
            }
        }

        if emulates {
            for (address, sentence) in unemulated::functions(loaded, scanned) {
                self.stop_at(writer, address, sentence)?;
            }
            for (callee, symbol) in described {
                if let Effect::Ask(Question::Memory(MemoryQuestion::Free { .. })) =
                    callee.function().effect
                {
                    let address = loaded.address(symbol.address);
                    agent.set(writer, offset_of!(Ledger, memory_info), &[address])?;
                }
            }
        }
        Ok(())
    }

    /// The address of the word that a call of an undescribed function is to set.
    fn flag_for(&mut self, name: String, agent: Agent) -> Option<u64> {
        let known = self.undescribed.iter().position(|other| *other == name);
        let index = known.unwrap_or(self.undescribed.len());
        if index == UNDESCRIBED {
            return None;
        }
        if known.is_none() {
            self.undescribed.push(name);
        }
        Some(agent.ledger + (offset_of!(Ledger, undescribed_calls) + 8 * index) as u64)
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
    let imports: Vec<_> = Import::ALL
        .iter()
        .map(|import| address_of(import.symbol()))
        .collect();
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
    if checks_kernels {
        // Each takes about 40 µs.
        const ORDERED_CALLS: u64 = 500;
        let is_deep = shared.options.is_deep;
        set(
            offset_of!(Ledger, ordered_calls_left),
            if is_deep { u64::MAX } else { ORDERED_CALLS },
        )?;
        set(offset_of!(Ledger, tells_of_order), 1)?;
        set(offset_of!(Ledger, awaits_launches), is_deep.into())?;
    }

    if driver.is_some() && !checks_kernels {
        shared.gaps.insert(if shared.options.checks_kernels {
            Gap::OldDriver
        } else {
            Gap::KernelChecksOff
        });
    }
    Ok(())
}
