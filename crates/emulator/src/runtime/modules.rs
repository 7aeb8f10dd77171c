//! The code and the variables that a program registers as it starts, which are loaded when they are first needed.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use cuwhy_cuda::effect::{NewBlock, Registered, Registration};
use cuwhy_cuda::structs::FatbinWrapper;
use cuwhy_cuda::{Address, Bytes, DeviceProfile, Error, H100, Invocation, KernelHandle};
use cuwhy_evidence::ObjectKind;
use cuwhy_ptx::fatbin::{self, FatbinEntry, Readable};
use cuwhy_ptx::ir::{PtxModule, StateSpace};

use super::allocation::MemoryType;
use super::refusal::{CallRefusal, Result, unsupported};
use super::serving::Serving;
use super::state::{LoadedBinary, RegisteredName};
use crate::code::LoadedKernel;

use crate::link::LinkedSymbol;
use crate::memory::BlockKind;

pub(super) fn unusable(problem: impl std::fmt::Display) -> CallRefusal {
    unsupported(format!(
        "the program's GPU code can't be emulated: {problem}"
    ))
}

pub(super) fn no_ptx(subject: &str) -> CallRefusal {
    unusable(format!(
        "{subject} only machine code, and no PTX; build with `-arch=sm_90` or `-gencode arch=compute_90,code=compute_90`"
    ))
}

/// The PTX that a fatbin's code for the emulated GPU was made from.
fn ptx_of<'a>(entries: &[FatbinEntry<'a>], architecture: u32) -> Result<Option<FatbinEntry<'a>>> {
    match fatbin::as_run_on(entries, architecture) {
        Readable::Ptx(entry) => Ok(Some(entry)),
        Readable::Nothing => Ok(None),
        Readable::OnlyOtherPtx { missing } => Err(unusable(format!(
            "the emulated GPU would run its machine code, and its only PTX is for another GPU; \
             add `-gencode arch={missing},code={missing}`"
        ))),
    }
}

impl Serving<'_> {
    /// Gives what the function returns.
    pub(super) fn register(
        &mut self,
        registration: Registration,
        call: &Invocation,
    ) -> Result<u64> {
        let name_of = |registered: Registered| RegisteredName {
            binary: call.get(registered.binary),
            name: call.get(registered.name),
        };
        let registry = &mut self.emulator.registry;
        match registration {
            Registration::Binary { wrapper } => return Ok(call.get(wrapper).0),
            Registration::Kernel(kernel) => {
                let stand_in = KernelHandle(call.get(kernel.stand_in).0);
                registry.kernels.insert(stand_in, name_of(kernel));
                registry.latest_binary = Some(call.get(kernel.binary));
            }
            Registration::Variable(variable) => {
                registry
                    .variables
                    .insert(call.get(variable.stand_in), name_of(variable));
            }
            Registration::ManagedVariable(variable) => {
                registry
                    .managed
                    .push((call.get(variable.stand_in), name_of(variable)));
            }
            Registration::Unregister { binary } => {
                let binary = call.get(binary);
                registry.kernels.retain(|_, kernel| kernel.binary != binary);
                registry
                    .variables
                    .retain(|_, variable| variable.binary != binary);
                registry
                    .managed
                    .retain(|(_, variable)| variable.binary != binary);
                self.context().gpu.binaries.remove(&binary);
            }
            Registration::KernelHandle { handle, stand_in } => {
                self.put(call.get(handle), call.get(stand_in))?
            }
            Registration::Load { binary } => {
                return match self.start_and_load(call.get(binary)) {
                    Ok(()) => Ok(1),
                    Err(CallRefusal::Error(_)) => Ok(0),
                    Err(refusal) => Err(refusal),
                };
            }
            Registration::Other => {}
        }
        Ok(0)
    }

    /// An H100, unless the program is only for newer GPUs or only for older ones.
    pub(super) fn gpu_for_the_program(&self) -> DeviceProfile {
        let newer = self
            .oldest_ptx_beyond_the_h100()
            .filter(|&oldest| oldest > H100.architecture());
        newer
            .or_else(|| self.newest_target())
            .and_then(DeviceProfile::of_architecture)
            .unwrap_or(H100)
    }

    /// `None` unless that is older than the H100, and each of the program's binaries has PTX for it.
    fn newest_target(&self) -> Option<u32> {
        let registry = &self.emulator.registry;
        let binaries: BTreeSet<_> = registry
            .kernels
            .values()
            .map(|kernel| kernel.binary)
            .collect();
        let mut common = None;
        for binary in binaries {
            for bytes in self.fatbins(binary).ok()? {
                let entries = fatbin::entries(&bytes).ok()?;
                let newest = entries.iter().map(|entry| entry.architecture).max()?;
                let has_ptx = entries
                    .iter()
                    .any(|entry| entry.is_ptx && entry.architecture == newest);
                if newest >= H100.architecture()
                    || !has_ptx
                    || *common.get_or_insert(newest) != newest
                {
                    return None;
                }
            }
        }
        common
    }

    fn oldest_ptx_beyond_the_h100(&self) -> Option<u32> {
        let fatbins = self.fatbins(self.emulator.registry.latest_binary?).ok()?;
        let mut targets = Vec::new();
        for bytes in &fatbins {
            let entries = fatbin::entries(bytes).ok()?;
            if fatbin::machine_code_for(&entries, H100.architecture()).is_some() {
                return None;
            }
            let texts = entries.iter().filter(|entry| entry.is_ptx);
            targets.extend(texts.map(FatbinEntry::ptx_architecture));
        }
        targets.into_iter().min()
    }

    fn start_and_load(&mut self, wrapper: Address) -> Result {
        self.start()?;
        self.binary(wrapper)?;
        Ok(())
    }

    pub(super) fn fatbin(&self, address: Address) -> Result<Vec<u8>> {
        let read = |length| {
            let bytes = self.get_bytes(address, length);
            bytes.map_err(|_| unusable("its fatbin is damaged: it is cut off"))
        };
        let header = read(fatbin::HEADER)?;
        read(fatbin::size(&header).map_err(unusable)?)
    }

    /// The linked one comes first.
    pub(super) fn fatbins(&self, wrapper: Address) -> Result<Vec<Vec<u8>>> {
        let wrapper: FatbinWrapper = self.get(wrapper)?;
        let mut fatbins = vec![self.fatbin(wrapper.fatbin)?];
        let mut next = wrapper.linked_parts();
        while let Some(place) = next
            && let Ok(part) = self.get::<Address>(place)
            && !part.is_null()
        {
            fatbins.push(self.fatbin(part)?);
            next = Some(place + Bytes(8));
        }
        Ok(fatbins)
    }

    fn binary(&mut self, wrapper: Address) -> Result<&mut LoadedBinary> {
        if !self.context().gpu.binaries.contains_key(&wrapper) {
            let binary = self.load_fatbins(wrapper, &self.fatbins(wrapper)?)?;
            self.context().gpu.binaries.insert(wrapper, binary);
        }
        let binary = self.context().gpu.binaries.get_mut(&wrapper);
        Ok(binary.ok_or(Error::InvalidResourceHandle)?)
    }

    /// `wrapper` is what its managed variables were registered with.
    pub(super) fn load_fatbins(
        &mut self,
        wrapper: Address,
        fatbins: &[Vec<u8>],
    ) -> Result<LoadedBinary> {
        let linked = fatbin::entries(&fatbins[0]).map_err(unusable)?;
        let architecture = self.emulator.gpu.architecture();
        let machine_code = fatbin::machine_code_for(&linked, architecture);
        let mut texts = Vec::new();
        for bytes in fatbins {
            texts.extend(ptx_of(
                &fatbin::entries(bytes).map_err(unusable)?,
                architecture,
            )?);
        }
        let mut binary = LoadedBinary {
            number: None,
            architectures: linked.iter().map(FatbinEntry::target).collect(),
            ptx_architecture: texts.first().map_or(0, FatbinEntry::ptx_architecture),
            register_counts: machine_code
                .and_then(|entry| entry.register_counts())
                .unwrap_or_default(),
            kernels: HashMap::new(),
        };
        if texts.is_empty() {
            return match machine_code {
                Some(_) => Err(no_ptx("its kernels have")),
                None => Ok(binary),
            };
        }
        let mut modules = Vec::new();
        for entry in texts {
            let text = entry.text().map_err(unusable)?;
            modules.push(cuwhy_ptx::parse(&text).map_err(unusable)?);
        }
        let number = self.link(modules)?;
        self.point_at_managed_variables(wrapper, number)?;
        binary.number = Some(number);
        Ok(binary)
    }

    /// Gives each variable its memory and its value, and returns the binary's number.
    pub(super) fn link(&mut self, modules: Vec<PtxModule>) -> Result<usize> {
        let mut code = std::mem::take(&mut self.context().gpu.code);
        let mut refusal = CallRefusal::from(Error::MemoryAllocation);
        let number = code.link(modules, |variable| {
            let kind = BlockKind::Variable {
                name: variable.name.clone(),
                kind: match variable.space {
                    StateSpace::Constant => ObjectKind::Constant,
                    _ => ObjectKind::Global,
                },
                is_managed: variable.is_managed,
            };
            match self.allocate(Bytes(variable.size), kind) {
                Ok(start) => Some(start.0),
                Err(reason) => {
                    refusal = reason;
                    None
                }
            }
        });
        self.context().gpu.code = code;
        let number = number.ok_or(refusal)?;
        self.set_initial_values(number);
        Ok(number)
    }

    fn set_initial_values(&mut self, number: usize) {
        let context = self.context();
        for (address, value) in context.gpu.code.linker().initial_values(number) {
            if let Some(block) = context.memory.containing_mut(address)
                && let Some(bytes) = block.bytes(address, value.len() as u64)
            {
                bytes.copy_from_slice(&value);
            }
        }
    }

    fn point_at_managed_variables(&self, wrapper: Address, number: usize) -> Result {
        let linker = self.emulator.context.gpu.code.linker();
        for &(pointer, variable) in &self.emulator.registry.managed {
            if variable.binary == wrapper
                && let Some(LinkedSymbol::Memory(address)) =
                    linker.find(number, &self.get_string(variable.name))
            {
                self.put_bytes(pointer, &address.to_le_bytes())?;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, binary: Address, name: &str) -> Result<LinkedSymbol> {
        let number = self.binary(binary)?.number;
        let number = number.ok_or(Error::NoKernelImageForDevice)?;
        let symbol = self.context().gpu.code.linker().find(number, name);
        symbol.ok_or_else(|| no_ptx(&format!("`{name}` has")))
    }

    /// The memory of a `__device__`, `__constant__` or `__managed__` variable.
    pub(super) fn symbol(&mut self, stand_in: Address) -> Result<NewBlock> {
        let start = match self.emulator.registry.variables.get(&stand_in).copied() {
            Some(registered) => {
                match self.resolve(registered.binary, &self.get_string(registered.name))? {
                    LinkedSymbol::Memory(address) => Address(address),
                    _ => return Err(Error::InvalidSymbol.into()),
                }
            }
            // The host names a managed variable by its own address.
            None if self.memory_type(stand_in) == MemoryType::Managed => stand_in,
            None => return Err(Error::InvalidSymbol.into()),
        };
        match self.context().memory.blocks.get(&start.0) {
            Some(block) if matches!(block.kind, BlockKind::Variable { .. }) => Ok(NewBlock {
                start,
                size: Bytes(block.size),
            }),
            _ => Err(Error::InvalidSymbol.into()),
        }
    }

    pub(super) fn kernel_name(&self, stand_in: KernelHandle) -> Option<String> {
        if let Some((_, name)) = self.emulator.context.gpu.module_kernels.get(&stand_in) {
            return Some(name.clone());
        }
        let registered = self.emulator.registry.kernels.get(&stand_in)?;
        Some(self.get_string(registered.name))
    }

    /// Its binary's wrapper, or its module.
    fn home_of(&self, stand_in: KernelHandle) -> Result<Address> {
        if let Some(&(module, _)) = self.emulator.context.gpu.module_kernels.get(&stand_in) {
            return Ok(module);
        }
        match self.emulator.registry.kernels.get(&stand_in) {
            Some(registered) => Ok(registered.binary),
            None if stand_in == KernelHandle(0) => Err(Error::InvalidDeviceFunction.into()),
            None => Err(Error::InvalidResourceHandle.into()),
        }
    }

    pub(super) fn binary_of(&mut self, stand_in: KernelHandle) -> Result<&mut LoadedBinary> {
        self.binary(self.home_of(stand_in)?)
    }

    pub(super) fn kernel(&mut self, stand_in: KernelHandle) -> Result<Rc<LoadedKernel>> {
        if let Some(kernel) = self.binary_of(stand_in)?.kernels.get(&stand_in) {
            return Ok(kernel.clone());
        }
        let name = self.kernel_name(stand_in).unwrap_or_default();
        let LinkedSymbol::Function(function) = self.resolve(self.home_of(stand_in)?, &name)? else {
            return Err(Error::InvalidDeviceFunction.into());
        };
        let kernel = Rc::new(self.context().gpu.code.kernel(function));
        self.binary_of(stand_in)?
            .kernels
            .insert(stand_in, kernel.clone());
        Ok(kernel)
    }
}
