//! The code and the variables that a program registers as it starts, which are loaded when they are first needed.

use std::collections::HashMap;
use std::rc::Rc;

use cuwhy_evidence::ObjectKind;
use cuwhy_ptx::fatbin::{self, FatbinEntry, Readable};
use cuwhy_ptx::ir::{PtxModule, StateSpace};

use super::{Call, Refusal, Result, require};
use crate::code::LoadedKernel;
use crate::hardware::ARCHITECTURE;
use crate::link::LinkedSymbol;
use crate::memory::BlockKind;

const INVALID_SYMBOL: Refusal = Refusal::Error(13);
pub(super) const NO_KERNEL_IMAGE: u32 = 209;
const NAME_LIMIT: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Registry {
    /// By host address. A binary's handle is the address of its wrapper.
    kernels: HashMap<u64, Registered>,
    variables: HashMap<u64, Registered>,
    /// By the address of the pointer through which the host reaches each.
    managed: Vec<(u64, Registered)>,
}

#[derive(Clone, Copy)]
struct Registered {
    binary: u64,
    name: u64,
}

pub(super) struct Program {
    /// `None` if the GPU could not run it.
    number: Option<usize>,
    pub architectures: Vec<String>,
    pub ptx_architecture: u32,
    pub register_counts: HashMap<String, u32>,
    kernels: HashMap<u64, Rc<LoadedKernel>>,
}

fn unusable(problem: impl std::fmt::Display) -> Refusal {
    Refusal::Unsupported(format!(
        "the program's GPU code can't be emulated: {problem}"
    ))
}

impl Call<'_> {
    pub(super) fn registration(
        &mut self,
        function: &str,
        [a, b, _, d, ..]: [u64; 14],
    ) -> Option<Result<u64>> {
        let (registry, entry) = (
            &mut self.emulator.registry,
            Registered { binary: a, name: d },
        );
        match function {
            "__cudaRegisterFatBinary" => return Some(Ok(a)),
            "__cudaRegisterFunction" => _ = registry.kernels.insert(b, entry),
            "__cudaRegisterVar" => _ = registry.variables.insert(b, entry),
            "__cudaRegisterManagedVar" => registry.managed.push((b, entry)),
            "__cudaRegisterFatBinaryEnd" => {}
            "__cudaUnregisterFatBinary" => {
                [&mut registry.kernels, &mut registry.variables]
                    .into_iter()
                    .for_each(|it| it.retain(|_, it| it.binary != a));
                registry.managed.retain(|(_, it)| it.binary != a);
                self.context().programs.remove(&a);
            }
            "__cudaGetKernel" | "cudaGetKernel" => return Some(self.put_word(a, b).map(|()| 0)),
            "__cudaInitModule" => {
                return Some(
                    match self.start().and_then(|()| self.program(a).map(drop)) {
                        Err(Refusal::Error(_)) => Ok(0),
                        result => result.map(|()| 1),
                    },
                );
            }
            _ => return None,
        }
        Some(Ok(0))
    }

    fn string(&self, address: u64) -> String {
        let (mut name, mut chunk) = (Vec::new(), [0; 256]);
        while !name.contains(&0) && name.len() < NAME_LIMIT {
            let done = self
                .host
                .read(address.wrapping_add(name.len() as u64), &mut chunk);
            name.extend(chunk[..done].iter().chain((done == 0).then_some(&0)));
        }
        String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }

    fn fatbin(&self, address: u64) -> Result<Vec<u8>> {
        let read = |length| {
            self.get_bytes(address, length)
                .map_err(|_| unusable("its fatbin is damaged: it is cut off"))
        };
        read(fatbin::size(&read(fatbin::HEADER)?).map_err(unusable)?)
    }

    /// With `-rdc=true` the linked code has no PTX, but the wrapper lists the parts that it was linked from.
    fn fatbins(&self, wrapper: u64) -> Result<Vec<Vec<u8>>> {
        let [version, linked, parts] = self.get_words(wrapper)?;
        let parts = (0..).take_while(|_| version >> 32 == 2).map_while(|index| {
            self.get_words(parts + 8 * index)
                .ok()
                .filter(|it| *it != [0])
        });
        std::iter::once(linked)
            .chain(parts.map(|[part]| part))
            .map(|address| self.fatbin(address))
            .collect()
    }

    fn program(&mut self, binary: u64) -> Result<&mut Program> {
        if !self.context().programs.contains_key(&binary) {
            let program = self.load(binary)?;
            self.context().programs.insert(binary, program);
        }
        self.context()
            .programs
            .get_mut(&binary)
            .ok_or(super::INVALID_HANDLE)
    }

    fn load(&mut self, binary: u64) -> Result<Program> {
        let fatbins = self.fatbins(binary)?;
        let entries = fatbins
            .iter()
            .map(|bytes| fatbin::entries(bytes))
            .collect::<std::result::Result<Vec<_>, _>>()
            .map_err(unusable)?;
        let machine_code = fatbin::machine_code_for(&entries[0], ARCHITECTURE);
        let mut texts = Vec::new();
        for entries in &entries {
            match fatbin::as_run_on(entries, ARCHITECTURE) {
                Readable::Ptx(entry) => texts.push(entry),
                Readable::OnlyOtherPtx { missing } => {
                    return Err(unusable(format!(
                        "an H100 would run its machine code, and its only PTX is for another GPU; \
                         add `-gencode arch={missing},code={missing}`"
                    )));
                }
                Readable::Nothing => {}
            }
        }
        let mut program = Program {
            number: None,
            architectures: entries[0].iter().map(FatbinEntry::target).collect(),
            ptx_architecture: texts.first().map_or(0, |it| it.architecture),
            register_counts: machine_code
                .and_then(|it| it.register_counts())
                .unwrap_or_default(),
            kernels: HashMap::new(),
        };
        if texts.is_empty() {
            return require(machine_code.is_none(), no_ptx("its kernels have")).map(|()| program);
        }
        let modules = texts
            .iter()
            .map(|entry| cuwhy_ptx::parse(&entry.text()?))
            .collect::<std::result::Result<Vec<PtxModule>, _>>();

        let (mut code, mut failure) = (std::mem::take(&mut self.context().code), None);
        program.number = modules
            .map_err(|error| failure = Some(unusable(error)))
            .ok()
            .and_then(|modules| {
                code.link(modules, |variable| {
                    let kind = if variable.space == StateSpace::Constant {
                        ObjectKind::Constant
                    } else {
                        ObjectKind::Global
                    };
                    let kind = BlockKind::Variable {
                        name: variable.name.clone(),
                        kind,
                        is_managed: variable.is_managed,
                    };
                    self.allocate(variable.size, kind)
                        .map_err(|refusal| failure = Some(refusal))
                        .ok()
                })
            });
        self.context().code = code;
        let number = failure.map_or(program.number.ok_or(super::OUT_OF_MEMORY), Err)?;
        let context = self.context();
        for (address, value) in context.code.linker().initial_values(number) {
            let bytes = context
                .memory
                .containing_mut(address)
                .and_then(|block| block.bytes(address, value.len() as u64));
            bytes
                .into_iter()
                .for_each(|bytes| bytes.copy_from_slice(&value));
        }
        for (pointer, variable) in self
            .emulator
            .registry
            .managed
            .iter()
            .filter(|(_, it)| it.binary == binary)
        {
            if let Some(LinkedSymbol::Memory(address)) = self
                .emulator
                .context
                .code
                .linker()
                .find(number, &self.string(variable.name))
            {
                self.put_word(*pointer, address)?;
            }
        }
        Ok(program)
    }

    fn resolve(&mut self, entry: Registered) -> Result<LinkedSymbol> {
        let number = self
            .program(entry.binary)?
            .number
            .ok_or(Refusal::Error(NO_KERNEL_IMAGE))?;
        let name = self.string(entry.name);
        self.context()
            .code
            .linker()
            .find(number, &name)
            .ok_or_else(|| no_ptx(&format!("`{name}` has")))
    }

    /// The address and the size of a `__device__`, `__constant__` or `__managed__` variable.
    pub(super) fn symbol(&mut self, host_address: u64) -> Result<(u64, u64)> {
        let address = match self
            .emulator
            .registry
            .variables
            .get(&host_address)
            .copied()
            .map(|entry| self.resolve(entry))
            .transpose()?
        {
            Some(LinkedSymbol::Memory(address)) => address,
            _ if self.memory_type(host_address) == 3 => host_address,
            _ => return Err(INVALID_SYMBOL),
        };
        let block = self
            .context()
            .memory
            .blocks
            .get(&address)
            .filter(|block| matches!(block.kind, BlockKind::Variable { .. }));
        block
            .map(|block| (block.start, block.size))
            .ok_or(INVALID_SYMBOL)
    }

    pub(super) fn kernel_name(&self, stand_in: u64) -> Option<String> {
        self.emulator
            .registry
            .kernels
            .get(&stand_in)
            .map(|entry| self.string(entry.name))
    }

    pub(super) fn program_of(&mut self, stand_in: u64) -> Result<&mut Program> {
        let entry = self
            .emulator
            .registry
            .kernels
            .get(&stand_in)
            .ok_or(if stand_in == 0 {
                Refusal::Error(98)
            } else {
                super::INVALID_HANDLE
            })?;
        self.program(entry.binary)
    }

    pub(super) fn kernel(&mut self, stand_in: u64) -> Result<Rc<LoadedKernel>> {
        if let Some(kernel) = self.program_of(stand_in)?.kernels.get(&stand_in) {
            return Ok(kernel.clone());
        }
        let entry = self
            .emulator
            .registry
            .kernels
            .get(&stand_in)
            .copied()
            .ok_or(super::INVALID_HANDLE)?;
        let LinkedSymbol::Function(function) = self.resolve(entry)? else {
            return Err(Refusal::Error(98));
        };
        let kernel = Rc::new(self.context().code.kernel(function));
        self.program_of(stand_in)?
            .kernels
            .insert(stand_in, kernel.clone());
        Ok(kernel)
    }
}

fn no_ptx(subject: &str) -> Refusal {
    unusable(format!(
        "{subject} only machine code, and no PTX; build with `-arch=sm_90` or `-gencode arch=compute_90,code=compute_90`"
    ))
}
