//! Keeps an image's list of modules the same as the process's.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cuwhy_debuginfo::Loaded;

use super::loader::{LinkMapEntry, ListChange};
use super::state::Image;
use crate::memory::{PAGE, Reader};
use crate::modules::{Modules, NewModule};
use crate::os::Pid;
use crate::procfs::{self, Mapping};

/// The executable mappings that no module accounts for yet, by the address of each one's last page.
struct UnclaimedCode(BTreeMap<u64, Mapping>);

impl UnclaimedCode {
    fn of(thread: Pid) -> Self {
        let mut code = BTreeMap::new();
        for mapping in procfs::mappings(thread) {
            if mapping.executable {
                code.insert(mapping.range.end - PAGE, mapping);
            }
        }
        Self(code)
    }

    /// Takes out the module's mappings, and returns whether it had any.
    fn claim(&mut self, loaded: &Loaded) -> bool {
        let extent = loaded.extent();
        let path = loaded.path.as_os_str().as_bytes();
        let inside = extent.start..extent.end.max(extent.start);
        // A file that is replaced while it runs gets a suffix.
        let claimed = self.0.extract_if(inside, |_, mapping| {
            mapping.path.as_os_str().as_bytes().starts_with(path)
        });
        claimed.count() > 0
    }

    fn take_first(&mut self) -> Option<Mapping> {
        let (_, mapping) = self.0.pop_first()?;
        Some(mapping)
    }
}

impl Image {
    /// Returns the modules that are new.
    pub(super) fn apply(
        &mut self,
        change: ListChange,
        thread: Pid,
        files: &mut Modules,
    ) -> Vec<NewModule> {
        match change {
            ListChange::Added(entries) => match self.add_modules(thread, &entries, files) {
                Some(added) => added,
                None => self.refresh_modules(thread, files),
            },
            ListChange::Removed(biases) => {
                self.keep_modules(|loaded| !biases.contains(&loaded.bias));
                Vec::new()
            }
            ListChange::Unknown => self.refresh_modules(thread, files),
        }
    }

    /// Returns them, or `None` if the loader's names don't say which files they are.
    fn add_modules(
        &mut self,
        thread: Pid,
        entries: &[LinkMapEntry],
        files: &mut Modules,
    ) -> Option<Vec<NewModule>> {
        let memory = Reader::new(thread);
        let mut added = Vec::new();
        for entry in entries {
            let path = entry.path(&memory);
            added.push(files.load_named(thread, OsStr::from_bytes(&path).as_ref(), entry.bias)?);
        }
        let modules = added.iter().map(|new| new.loaded.clone());
        self.modules.extend(modules);
        Some(added)
    }

    fn keep_modules(&mut self, is_kept: impl FnMut(&Loaded) -> bool) {
        let before = self.modules.len();
        self.modules.retain(is_kept);
        if self.modules.len() < before {
            self.generation += 1;
        }
    }

    /// Goes by the process's mappings. Returns the modules that are new.
    pub(crate) fn refresh_modules(&mut self, thread: Pid, files: &mut Modules) -> Vec<NewModule> {
        let mut code = UnclaimedCode::of(thread);
        self.keep_modules(|loaded| code.claim(loaded));
        let mut added = Vec::new();
        while let Some(mapping) = code.take_first() {
            if let Some(new) = files.load(thread, &mapping) {
                code.claim(&new.loaded);
                self.modules.push(new.loaded.clone());
                added.push(new);
            }
        }
        added
    }
}
