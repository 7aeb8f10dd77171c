//! What is done when the loader has loaded or unloaded libraries, before any new code runs.

use std::io;
use std::mem::offset_of;

use cuwhy_abi::ledger::{Ledger, MODULES};
use cuwhy_evidence::{Gap, Limit};

use super::instrument::connect_driver;
use super::loader::ListChange;
use super::state::Image;
use crate::agent::Agent;
use crate::analysis::Analysis;
use crate::memory::{Reader, Writer};
use crate::modules::{self, NewModule};
use crate::os::Pid;
use crate::shared::RunState;

impl Image {
    pub(crate) fn on_loader_event(&mut self, thread: Pid, shared: &mut RunState) -> io::Result<()> {
        let memory = Reader::new(thread);
        let loader = self.loader.as_mut();
        let Some(change) = loader.and_then(|loader| loader.finished_change(&memory)) else {
            return Ok(());
        };
        // This comes first, so that the program's environment is its own whatever else fails.
        let writer = Writer::new(thread)?;
        if let Some(preload) = self.preload.take() {
            preload.withdraw(&memory, &writer)?;
        }
        let follow = |shared: &mut RunState| self.follow_change(change, thread, &writer, shared);
        if let Some(result) = shared.attempt(Analysis::Libraries, follow) {
            return result;
        }
        self.may_be_unpatched = true;
        Ok(())
    }

    fn follow_change(
        &mut self,
        change: ListChange,
        thread: Pid,
        writer: &Writer,
        shared: &mut RunState,
    ) -> io::Result<()> {
        let is_first = self.modules.is_empty();
        let generation = self.generation;
        let added = self.apply(change, thread, &mut shared.modules);
        let has_lost_some = self.generation != generation;
        if is_first {
            self.welcome_agent(thread, writer, &added)?;
        }
        let Some(agent) = self.agent else {
            shared.gaps.insert(Gap::OutOfReach(self.name.clone()));
            return Ok(());
        };

        let first_new = if has_lost_some {
            0
        } else {
            self.modules.len() - added.len()
        };
        agent.describe(writer, &self.modules, first_new, self.generation)?;
        if self.modules.len() > MODULES {
            shared.gaps.insert(Gap::LimitReached(Limit::Libraries));
        }
        for new in &added {
            self.instrument(thread, writer, agent, new, shared)?;
            if shared.options.emulates {
                self.connect_compilers(thread, writer, agent, new)?;
            } else if shared.options.checks_kernels {
                self.connect_frameworks(thread, writer, agent, new)?;
            }
        }
        let wrappers = self.allocator_wrappers.as_flattened();
        agent.set(writer, offset_of!(Ledger, allocator_wrappers), wrappers)?;
        connect_python(writer, agent, &added, shared)?;

        let mut new_modules = added.iter().map(|new| &new.loaded);
        let driver = new_modules.find(|loaded| modules::is_driver(loaded));
        self.has_loaded_driver |= driver.is_some();
        let has_lost_driver =
            has_lost_some && self.has_loaded_driver && !self.modules.iter().any(modules::is_driver);
        if shared.options.emulates {
            agent.set(writer, offset_of!(Ledger, emulates), &[1])?;
        } else if driver.is_some() || has_lost_driver {
            connect_driver(thread, writer, agent, driver, shared)?;
        }
        if is_first {
            agent.watch(writer, true, !self.has_own_allocator)?;
        }
        Ok(())
    }

    /// Once the libraries that the program starts with are there.
    fn welcome_agent(
        &mut self,
        thread: Pid,
        writer: &Writer,
        added: &[NewModule],
    ) -> io::Result<()> {
        let agent = self.modules.iter().find(|loaded| modules::is_agent(loaded));
        self.agent = agent.and_then(Agent::locate);
        self.has_glibc_heap = !added.iter().any(replaces_malloc);
        // In a stripped program, a `malloc` of its own is all that shows of a sanitizer.
        if self.has_own_allocator {
            self.leak_check.watch(thread, writer, &self.modules)?;
        }
        if let (Some(agent), Some(loader)) = (self.agent, &mut self.loader) {
            loader.redirect(writer, agent.loader_event)?;
            if let Some(settings) = self.inherited_trap.take() {
                settings.restore(thread, writer, agent)?;
            }
        }
        Ok(())
    }
}

fn replaces_malloc(NewModule { loaded, scanned }: &NewModule) -> bool {
    scanned.defines_malloc
        && !modules::is_agent(loaded)
        && !modules::is_c_library(loaded)
        && !modules::is_loader(loaded)
}

/// Tells the agent how to read Python's frames, if the interpreter is among the new modules.
fn connect_python(
    writer: &Writer,
    agent: Agent,
    added: &[NewModule],
    shared: &mut RunState,
) -> io::Result<()> {
    let mut new_modules = added.iter().map(|new| &new.loaded);
    let Some(python) = new_modules.find(|loaded| modules::is_python(loaded)) else {
        return Ok(());
    };
    if let Some(layout) = modules::python_layout(python)
        && let Some(function) = python.address_of("PyGILState_GetThisThreadState")
    {
        agent.set(
            writer,
            offset_of!(Ledger, python),
            &[layout.minor, function],
        )
    } else {
        shared.gaps.insert(Gap::UnknownPython);
        Ok(())
    }
}
