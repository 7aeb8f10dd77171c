//! The driver's modules and libraries, which a program loads by itself.

use std::collections::HashMap;

use cuwhy_cuda::effect::CodeChange;
use cuwhy_cuda::structs::FatbinWrapper;
use cuwhy_cuda::{Address, Api, Bytes, Error, Invocation, KernelHandle, OtherHandle, Out};
use cuwhy_ptx::{cubin, fatbin};

use super::modules::{no_ptx, unusable};
use super::refusal::{Result, require, unsupported_call};
use super::serving::Serving;
use super::state::LoadedBinary;
use crate::link::LinkedSymbol;

pub(super) const TEXT_LIMIT: usize = 256 << 20;

impl Serving<'_> {
    pub(super) fn change_code(&mut self, change: CodeChange, call: &Invocation) -> Result {
        // Nothing else of the runtime's own libraries is emulated.
        if call.function.api != Api::Driver {
            return Err(unsupported_call(call));
        }
        match change {
            CodeChange::Load { owner, image } => {
                let parts = self.parts_at(call.get(image))?;
                self.load_module(call.get(owner), &parts)
            }
            CodeChange::LoadFile { owner, path } => {
                let bytes = self.host.read_file(&self.get_string(call.get(path)));
                self.load_module(call.get(owner), &[bytes.ok_or(Error::FileNotFound)?])
            }
            CodeChange::Unload(owner) => {
                let module = Address(call.get(owner).0);
                let context = self.context();
                context
                    .gpu
                    .module_kernels
                    .retain(|_, (home, _)| *home != module);
                require(
                    context.gpu.binaries.remove(&module).is_some(),
                    Error::InvalidResourceHandle,
                )
            }
            // There is one context, so these are the same things.
            CodeChange::ModuleOfLibrary { module, library } => {
                self.put(call.get(module), call.get(library))
            }
            CodeChange::FunctionOfKernel { function, kernel } => {
                self.put(call.get(function), call.get(kernel))
            }
            CodeChange::KernelOfNode(_) => Err(unsupported_call(call)),
        }
    }

    fn parts_at(&self, image: Address) -> Result<Vec<Vec<u8>>> {
        self.get::<u8>(image)?;
        if self
            .get::<FatbinWrapper>(image)
            .is_ok_and(|wrapper| wrapper.is_valid())
        {
            return self.fatbins(image);
        }
        if self
            .get_bytes(image, fatbin::HEADER)
            .is_ok_and(|header| fatbin::size(&header).is_ok())
        {
            return Ok(vec![self.fatbin(image)?]);
        }
        let header = self.get_bytes(image, cubin::HEADER).unwrap_or_default();
        let bytes = match cubin::size(&header) {
            Some(size) => self.get_bytes(image, size)?,
            None => self.get_text(image, TEXT_LIMIT).into_bytes(),
        };
        Ok(vec![bytes])
    }

    fn load_module(&mut self, owner: Out<OtherHandle>, parts: &[Vec<u8>]) -> Result {
        let module = self.new_handle();
        let first = parts.first().ok_or(Error::InvalidKernelImage)?;
        let binary = if fatbin::size(first).is_ok() {
            self.load_fatbins(Address(module), parts)?
        } else if cubin::is_cubin(first) {
            let recovered = self.host.ptx_of(first);
            let text = recovered.or_else(|| cubin::embedded_ptx(first).map(String::into_bytes));
            self.load_text(&text.ok_or_else(|| no_ptx("a module that it loads has"))?)?
        } else {
            self.load_text(first)?
        };
        require(binary.number.is_some(), Error::NoKernelImageForDevice)?;
        self.context().gpu.binaries.insert(Address(module), binary);
        self.put(owner, OtherHandle(module))
    }

    fn load_text(&mut self, bytes: &[u8]) -> Result<LoadedBinary> {
        let text = String::from_utf8_lossy(bytes);
        require(text.contains(".version"), Error::InvalidKernelImage)?;
        let module = cuwhy_ptx::parse(text.trim_end_matches('\0')).map_err(unusable)?;
        let ptx_architecture = module.header.architecture;
        Ok(LoadedBinary {
            number: Some(self.link(vec![module])?),
            architectures: vec![format!("compute_{ptx_architecture}")],
            ptx_architecture,
            register_counts: HashMap::new(),
            kernels: HashMap::new(),
        })
    }

    fn find_in(&self, module: OtherHandle, name: Address) -> Result<(String, LinkedSymbol)> {
        let context = &self.emulator.context;
        let binary = context.gpu.binaries.get(&Address(module.0));
        let number = binary.and_then(|binary| binary.number);
        let number = number.ok_or(Error::InvalidResourceHandle)?;
        require(!name.is_null(), Error::InvalidValue)?;
        let name = self.get_string(name);
        let symbol = context.gpu.code.linker().find(number, &name);
        Ok((name, symbol.ok_or(Error::SymbolNotFound)?))
    }

    pub(super) fn find_kernel(
        &mut self,
        answer: Out<KernelHandle>,
        module: OtherHandle,
        name: Address,
    ) -> Result {
        let (name, symbol) = self.find_in(module, name)?;
        let linker = self.emulator.context.gpu.code.linker();
        let is_kernel = matches!(symbol, LinkedSymbol::Function(function) if linker.function(function).is_kernel);
        require(is_kernel, Error::SymbolNotFound)?;
        let wanted = (Address(module.0), name);
        let mut known = self.emulator.context.gpu.module_kernels.iter();
        let handle = match known.find(|(_, other)| **other == wanted) {
            Some((&handle, _)) => handle,
            None => KernelHandle(self.new_handle()),
        };
        self.context().gpu.module_kernels.insert(handle, wanted);
        self.put(answer, handle)
    }

    /// The call's last two arguments are a module and a name.
    pub(super) fn find_variable(
        &mut self,
        address: Out<Address>,
        size: Out<Bytes>,
        call: &Invocation,
    ) -> Result {
        let [_, _, module, name, ..] = call.arguments.0;
        if call.function.api != Api::Driver {
            return Err(unsupported_call(call));
        }
        let (_, LinkedSymbol::Memory(start)) = self.find_in(OtherHandle(module), Address(name))?
        else {
            return Err(Error::SymbolNotFound.into());
        };
        let block = self.emulator.context.memory.blocks.get(&start);
        self.put_optional(size, Bytes(block.ok_or(Error::SymbolNotFound)?.size))?;
        self.put_optional(address, Address(start))
    }
}
