//! The GPU code that a program has loaded, as it was given to the driver.

use std::cell::OnceCell;

use cuwhy_debuginfo::ReadMemory;
use cuwhy_ptx::assembler::AssemblerOptions;
use cuwhy_ptx::fatbin::{self, Readable};
use cuwhy_ptx::ir::PtxModule;
use cuwhy_ptx::rewrite::Refusal;

use super::cache;
use crate::memory::Reader;
use crate::os::{Pid, ptrace};

const WRAPPER_MAGIC: u64 = 0x4662_43b1;
const TEXT_LIMIT: usize = 256 << 20;

pub(super) struct Code {
    /// The file that holds it, if it is a library's and not the user's.
    pub library: Option<String>,
    pub is_made_at_run_time: bool,
    /// In the program, while it has not been read.
    address: u64,
    /// Fatbins, or PTX as text.
    parts: OnceCell<Vec<Vec<u8>>>,
    hash: OnceCell<String>,
    ptx: OnceCell<Result<Ptx, Refusal>>,
}

/// The PTX from which the code that the driver runs was made.
#[derive(Default)]
pub(super) struct Ptx {
    /// Each with its text.
    pub units: Vec<PtxModule>,
    /// The `compute_` numbers of those that came in a fatbin.
    pub architectures: Vec<u32>,
    pub options: AssemblerOptions,
}

impl Code {
    pub(super) fn at(address: u64, library: Option<String>, is_made_at_run_time: bool) -> Self {
        Self {
            library,
            is_made_at_run_time,
            address,
            parts: OnceCell::new(),
            hash: OnceCell::new(),
            ptx: OnceCell::new(),
        }
    }

    pub(super) fn of_file(bytes: Vec<u8>) -> Self {
        Self {
            parts: vec![bytes].into(),
            ..Self::at(0, None, false)
        }
    }

    pub(super) fn parts(&self, thread: Pid) -> &[Vec<u8>] {
        self.parts.get_or_init(|| {
            let memory = Reader::new(thread);
            let mut addresses = vec![self.address];
            if memory.integer(self.address, 4) == Some(WRAPPER_MAGIC) {
                // With `-rdc=true` the linked code has no PTX, but the wrapper lists the parts that it was linked from.
                let list = memory
                    .word(self.address + 16)
                    .filter(|_| memory.integer(self.address + 4, 4) == Some(2));
                let parts = (0..)
                    .map_while(|index| memory.word(list? + 8 * index).filter(|&part| part != 0));
                addresses = memory
                    .word(self.address + 8)
                    .into_iter()
                    .chain(parts)
                    .collect();
            }
            let read = |address| {
                let mut header = [0; fatbin::HEADER];
                memory.read(address, &mut header);
                let Ok(size) = fatbin::size(&header) else {
                    return memory.c_string(address, TEXT_LIMIT);
                };
                let mut bytes = vec![0; size];
                ptrace::read_memory(thread, address, &mut bytes);
                bytes
            };
            addresses.into_iter().map(read).collect()
        })
    }

    pub(super) fn hash(&self, thread: Pid) -> &str {
        self.hash.get_or_init(|| {
            cache::hash(
                &self
                    .parts(thread)
                    .iter()
                    .map(Vec::as_slice)
                    .collect::<Vec<_>>(),
            )
        })
    }

    pub(super) fn ptx(&self, thread: Pid, architecture: u32) -> Result<&Ptx, Refusal> {
        self.ptx
            .get_or_init(|| Ptx::read(self.parts(thread), architecture))
            .as_ref()
            .map_err(Clone::clone)
    }

    pub(super) fn units(&self, thread: Pid, architecture: u32) -> Result<&[PtxModule], Refusal> {
        self.ptx(thread, architecture)
            .map(|ptx| ptx.units.as_slice())
    }
}

impl Ptx {
    fn read(parts: &[Vec<u8>], architecture: u32) -> Result<Self, Refusal> {
        let unreadable =
            |error: cuwhy_ptx::PtxError| Refusal::Unsupported(format!("can't be read: {error}"));
        let mut ptx = Self::default();
        for part in parts {
            let text = if fatbin::size(part).is_ok() {
                let entry = match fatbin::as_run_on(
                    &fatbin::entries(part).map_err(unreadable)?,
                    architecture,
                ) {
                    Readable::Ptx(entry) => entry,
                    Readable::OnlyOtherPtx { missing } => {
                        return Err(Refusal::OtherPtx { missing });
                    }
                    Readable::Nothing => continue,
                };
                ptx.add_options(&entry.assembler_options())?;
                ptx.architectures.push(entry.architecture);
                entry.text().map_err(unreadable)?
            } else if part.starts_with(b"\x7fELF") {
                continue;
            } else {
                String::from_utf8_lossy(part).trim_end_matches('\0').into()
            };
            ptx.units.push(cuwhy_ptx::parse(&text).map_err(unreadable)?);
        }
        Ok(ptx)
    }

    /// A copy is one module, so all of its parts are assembled in one way.
    fn add_options(&mut self, text: &str) -> Result<(), Refusal> {
        let options = AssemblerOptions::parse(text).map_err(|option| {
            Refusal::Unsupported(format!(
                "was assembled with `{option}`, which the driver's compiler does not take"
            ))
        })?;
        if self.architectures.is_empty() {
            self.options = options;
        } else if options != self.options && options != AssemblerOptions::default() {
            return Err(Refusal::Unsupported(
                "is linked from parts that were assembled with different options".into(),
            ));
        }
        Ok(())
    }
}
