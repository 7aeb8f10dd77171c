//! The GPU code that a program has loaded, as it was given to the driver.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use cuwhy_cuda::structs::FatbinWrapper;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_ptx::PtxError;
use cuwhy_ptx::assembler::AssemblerOptions;
use cuwhy_ptx::cubin;
use cuwhy_ptx::fatbin::{self, Readable};
use cuwhy_ptx::ir::{PtxFunction, PtxModule};
use cuwhy_ptx::rewrite::{Refusal, Rewritten, Variant, rewrite};

use super::cache;
use super::recipe::Recipe;
use crate::memory::Reader;
use crate::os::{Pid, ptrace};

const TEXT_LIMIT: usize = 256 << 20;

pub(super) struct Code {
    /// The file that holds it, if it is a library's and not the user's.
    pub library: Option<String>,
    pub is_made_at_run_time: bool,
    /// In the program. One that is made at run time may be gone once it has been read.
    pub address: Address,
    /// Fatbins, machine code, or PTX as text.
    parts: OnceCell<Vec<Vec<u8>>>,
    pub recipe: Option<Recipe>,
    /// For machine code: the PTX that it was made from, if that can be had.
    recovered: OnceCell<Option<Vec<u8>>>,
    hash: OnceCell<String>,
    ptx: OnceCell<Result<Arc<Ptx>, Refusal>>,
}

/// The PTX from which the code that the driver runs was made.
#[derive(Default)]
pub(super) struct Ptx {
    pub units: Vec<PtxModule>,
    /// The `compute_` numbers of those that came in a fatbin.
    pub architectures: Vec<u32>,
    pub options: AssemblerOptions,
}

impl Code {
    pub(super) fn at(address: Address, library: Option<String>, is_made_at_run_time: bool) -> Self {
        Self {
            library,
            is_made_at_run_time,
            address,
            parts: OnceCell::new(),
            recipe: None,
            recovered: OnceCell::new(),
            hash: OnceCell::new(),
            ptx: OnceCell::new(),
        }
    }

    pub(super) fn of_file(bytes: Vec<u8>) -> Self {
        Self {
            parts: vec![bytes].into(),
            ..Self::at(Address::NULL, None, false)
        }
    }

    pub(super) fn parts(&self, thread: Pid) -> &[Vec<u8>] {
        self.parts.get_or_init(|| {
            let memory = Reader::new(thread);
            let addresses = addresses_of_parts(&memory, self.address).into_iter();
            addresses
                .map(|address| read_part(thread, &memory, address))
                .collect()
        })
    }

    pub(super) fn hash(&self, thread: Pid) -> &str {
        self.hash.get_or_init(|| {
            let parts: Vec<_> = self.parts(thread).iter().map(Vec::as_slice).collect();
            cache::hash(&parts)
        })
    }

    pub(super) fn machine_code(&self, thread: Pid) -> Option<&[u8]> {
        match self.parts(thread) {
            [only] if cubin::is_cubin(only) => Some(only),
            _ => None,
        }
    }

    /// The same as [`Self::parts`], with PTX in the place of machine code.
    pub(super) fn readable_parts(&self, thread: Pid) -> &[Vec<u8>] {
        let Some(machine_code) = self.machine_code(thread) else {
            return self.parts(thread);
        };
        let recover = || {
            let from_recipe = self
                .recipe
                .as_ref()
                .and_then(|recipe| recipe.ptx_of(machine_code));
            from_recipe.or_else(|| cubin::embedded_ptx(machine_code).map(String::into_bytes))
        };
        self.recovered.get_or_init(recover).as_slice()
    }

    /// `None` if that can't be told.
    pub(super) fn has_string(&self, thread: Pid, architecture: u32, text: &str) -> Option<bool> {
        let [only] = self.parts(thread) else {
            return None;
        };
        fatbin::machine_code_for(&fatbin::entries(only).ok()?, architecture)?.has_string(text)
    }

    /// Of each kernel, in the machine code for this GPU or else for any.
    pub(super) fn register_counts(&self, thread: Pid, architecture: u32) -> HashMap<String, u32> {
        let of_fatbin = |part: &Vec<u8>| {
            let entries = fatbin::entries(part).ok()?;
            let mut candidates = fatbin::machine_code_for(&entries, architecture)
                .into_iter()
                .chain(entries);
            candidates.find_map(|entry| entry.register_counts())
        };
        self.parts(thread)
            .iter()
            .filter_map(of_fatbin)
            .flatten()
            .collect()
    }

    pub(super) fn ptx(&self, thread: Pid, architecture: u32) -> Result<&Arc<Ptx>, Refusal> {
        let read = self.ptx.get_or_init(|| {
            let mut ptx = Ptx::read(self.readable_parts(thread), architecture)?;
            if let Some(options) = self.machine_code(thread).and_then(cubin::assembler_options)
                && !ptx.units.is_empty()
            {
                ptx.add_options(&options)?;
            }
            Ok(ptx.into())
        });
        read.as_ref().map_err(Clone::clone)
    }
}

fn addresses_of_parts(memory: &Reader, image: Address) -> Vec<Address> {
    let Some(wrapper) = memory.value(image).filter(FatbinWrapper::is_valid) else {
        return vec![image];
    };
    let mut addresses = vec![wrapper.fatbin];
    let mut next = wrapper.linked_parts();
    while let Some(place) = next
        && let Some(part) = memory.value::<Address>(place)
        && !part.is_null()
    {
        addresses.push(part);
        next = Some(place + Bytes(8));
    }
    addresses
}

pub(super) fn read_part(thread: Pid, memory: &Reader, address: Address) -> Vec<u8> {
    let of_fatbin = || fatbin::size(&memory.value::<[u8; fatbin::HEADER]>(address)?).ok();
    let of_cubin = || cubin::size(&memory.value::<[u8; cubin::HEADER]>(address)?);
    let Some(size) = of_fatbin().or_else(of_cubin) else {
        return memory.c_string(address.0, TEXT_LIMIT);
    };
    let mut bytes = vec![0; size];
    ptrace::read_memory(thread, address.0, &mut bytes);
    bytes
}

fn unreadable(error: PtxError) -> Refusal {
    Refusal::Unsupported(format!("can't be read: {error}"))
}

impl Ptx {
    /// The definition of a kernel or a function, and the module that has it.
    pub(super) fn function(&self, name: &str) -> Option<(&PtxModule, &PtxFunction)> {
        self.units.iter().find_map(|module| {
            let mut functions = module.functions.iter();
            let function = functions.find(|function| function.name == name && function.has_body)?;
            Some((module, function))
        })
    }

    pub(super) fn rewrite(&self, kernel: &str, variant: Variant) -> Result<Rewritten, Refusal> {
        let variant = Variant {
            keeps_products_apart: self.options.keeps_products_apart,
            ..variant
        };
        rewrite(&self.units, kernel, variant)
    }

    pub(super) fn read(parts: &[Vec<u8>], architecture: u32) -> Result<Self, Refusal> {
        let mut ptx = Self::default();
        for part in parts {
            if fatbin::size(part).is_ok() {
                ptx.add_fatbin(part, architecture)?;
            } else if !cubin::is_cubin(part) {
                ptx.add_text(String::from_utf8_lossy(part).trim_end_matches('\0'))?;
            }
        }
        Ok(ptx)
    }

    fn add_fatbin(&mut self, bytes: &[u8], architecture: u32) -> Result<(), Refusal> {
        let entries = fatbin::entries(bytes).map_err(unreadable)?;
        match fatbin::as_run_on(&entries, architecture) {
            Readable::Ptx(entry) => {
                self.add_options(&entry.assembler_options())?;
                self.architectures.push(entry.ptx_architecture());
                self.add_text(&entry.text().map_err(unreadable)?)
            }
            Readable::OnlyOtherPtx { missing } => Err(Refusal::OtherPtx { missing }),
            Readable::Nothing => Ok(()),
        }
    }

    fn add_text(&mut self, text: &str) -> Result<(), Refusal> {
        self.units.push(cuwhy_ptx::parse(text).map_err(unreadable)?);
        Ok(())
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
