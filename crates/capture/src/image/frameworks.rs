//! Connects the agent to pool allocators and to compilers of kernels.

use std::io;
use std::mem::offset_of;

use cuwhy_abi::ledger::{Ledger, symbol};
use cuwhy_abi::pieces::PoolKind;
use cuwhy_debuginfo::Loaded;

use super::state::Image;
use crate::agent::Agent;
use crate::memory::Writer;
use crate::modules::{self, NewModule};
use crate::os::Pid;
use crate::procfs;

fn pool_in(loaded: &Loaded) -> Option<PoolKind> {
    let path = loaded.path.to_string_lossy();
    if path.contains("/libc10_cuda.") {
        Some(PoolKind::Torch)
    } else if path.contains("/cupy/cuda/memory.") {
        Some(PoolKind::Cupy)
    } else {
        None
    }
}

impl Image {
    pub(super) fn connect_frameworks(
        &mut self,
        thread: Pid,
        writer: &Writer,
        agent: Agent,
        NewModule { loaded, scanned }: &NewModule,
    ) -> io::Result<()> {
        let symbols = &scanned.libraries;
        let hooks: Vec<_> = symbols
            .functions
            .iter()
            .map(|&(call, symbol)| (call.to_word(), symbol))
            .collect();
        let patched = agent.patch(thread, writer, loaded, &hooks, true)?;
        self.moved.extend(patched.moved);
        if let Some(pool) = pool_in(loaded)
            && !(symbols.cover(pool) && patched.left_alone.is_empty())
        {
            agent.set(
                writer,
                offset_of!(Ledger, unfollowed_pools) + 8 * pool as usize,
                &[1],
            )?;
        }

        // That variable names a profiler, whose slots these are then.
        if let Some(slots) = symbols.nvtx_slots
            && procfs::environment_variable(thread, "NVTX_INJECTION64_PATH").is_none()
        {
            self.fill_nvtx_slots(writer, loaded.address(slots))?;
        }
        Ok(())
    }

    /// The emulator needs the source of machine code that is compiled as the program runs. It sees no pools.
    pub(super) fn connect_compilers(
        &mut self,
        thread: Pid,
        writer: &Writer,
        agent: Agent,
        new: &NewModule,
    ) -> io::Result<()> {
        let mut hooks = Vec::new();
        for &(call, symbol) in &new.scanned.libraries.functions {
            if symbol.name.starts_with(b"nvrtc") {
                hooks.push((call.to_word(), symbol));
            }
        }
        self.moved.extend(
            agent
                .patch(thread, writer, &new.loaded, &hooks, true)?
                .moved,
        );
        Ok(())
    }

    fn fill_nvtx_slots(&self, writer: &Writer, slots: u64) -> io::Result<()> {
        // In the first word: it is set up. In another: the function does nothing.
        const IS_LOADED: u64 = 3;
        const DISABLED: u64 = 1;
        const SLOTS: usize = 63;
        let mut words = vec![IS_LOADED, DISABLED];
        for name in symbol::NVTX_MEMORY {
            words.push(self.in_agent(name).unwrap_or(DISABLED));
        }
        words.resize(1 + SLOTS, DISABLED);
        writer.words(slots, &words)
    }

    fn in_agent(&self, symbol: &str) -> Option<u64> {
        let agent = self
            .modules
            .iter()
            .find(|loaded| modules::is_agent(loaded))?;
        agent.address_of(symbol)
    }

    /// Lets the agent see what the driver prints. The loader must be done with the driver, or it would undo this.
    pub(crate) fn overhear_driver(&self, thread: Pid) -> Option<()> {
        let driver = self
            .modules
            .iter()
            .find(|loaded| modules::is_driver(loaded))?;
        let slot = driver.address(driver.module.slot_of_import(b"vfprintf")?);
        let stand_in = self.in_agent(symbol::DRIVERS_VFPRINTF)?;
        Writer::new(thread).ok()?.words(slot, &[stand_in]).ok()
    }
}
