//! A dead process's memory, as its core file and its modules hold it.

use cuwhy_debuginfo::{CoreFile, Loaded, Segment};

use crate::procfs::Mapping;

pub(crate) struct Remains {
    pub core: CoreFile<'static>,
    /// For code and constants, which a core leaves out.
    pub modules: Vec<Loaded>,
}

impl Remains {
    /// Returns whether the page is there.
    pub(crate) fn read_page(&self, address: u64, page: &mut [u8]) -> bool {
        let dumped = self.core.bytes_at(address);
        let whole_page = dumped.filter(|bytes| bytes.len() >= page.len());
        let Some(bytes) = whole_page.or_else(|| self.constant_bytes_at(address)) else {
            return false;
        };
        let length = bytes.len().min(page.len());
        page[..length].copy_from_slice(&bytes[..length]);
        true
    }

    fn constant_bytes_at(&self, address: u64) -> Option<&[u8]> {
        let mut modules = self.modules.iter();
        let loaded = modules.find(|loaded| loaded.extent().contains(&address))?;
        let in_file = loaded.in_file(address);
        if loaded.module.is_writable(in_file) {
            return None;
        }
        loaded.module.bytes_at(in_file)
    }

    pub(crate) fn mappings(&self) -> Vec<Mapping> {
        // The kernel puts its random bytes on the main thread's stack.
        let on_stack = self.core.auxiliary(libc::AT_RANDOM).unwrap_or(0);
        let mapping = |segment: &Segment| {
            let is_stack = segment.range.contains(&on_stack);
            Mapping {
                range: segment.range.clone(),
                readable: segment.is_readable,
                writable: segment.is_writable,
                executable: false,
                offset: 0,
                path: if is_stack { "[stack]" } else { "" }.into(),
            }
        };
        self.core.segments.iter().map(mapping).collect()
    }
}
