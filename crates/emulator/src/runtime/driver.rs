//! The driver's small questions, which have no twin among the runtime's calls.

use cuwhy_cuda::DeviceAttribute::{
    ComputeCapabilityMajor, ComputeCapabilityMinor, MultiProcessorCount,
};
use cuwhy_cuda::effect::DriverService;
use cuwhy_cuda::{
    Address, Bytes, Error, Event, H100, Invocation, KernelHandle, Memory, OtherHandle,
};

use super::allocation::MemoryType;
use super::kernels::blocks_per_multiprocessor;
use super::library::ArgumentReader;
use super::refusal::{Result, require, unsupported_call};
use super::serving::Serving;
use crate::memory::BlockKind;

/// As `cuda.h` spells it.
fn drivers_name(code: u32) -> Option<String> {
    if code == 0 {
        return Some("CUDA_SUCCESS".into());
    }
    let error = Error::from_code(code);
    let special = match error {
        Error::MemoryAllocation => "OutOfMemory",
        Error::InitializationError => "NotInitialized",
        Error::CudartUnloading => "Deinitialized",
        Error::InvalidKernelImage => "InvalidImage",
        Error::DeviceUninitialized => "InvalidContext",
        Error::NoKernelImageForDevice => "NoBinaryForGpu",
        Error::InvalidResourceHandle => "InvalidHandle",
        Error::SymbolNotFound => "NotFound",
        Error::LaunchFailure => "LaunchFailed",
        _ => error.name()?.trim_start_matches("cudaError"),
    };
    let mut name = String::from("CUDA_ERROR");
    for letter in special.chars() {
        if letter.is_ascii_uppercase() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    Some(name)
}

impl Serving<'_> {
    pub(super) fn serve_driver(&mut self, service: DriverService, call: &Invocation) -> Result {
        let mut arguments = self.arguments_of(call)?;
        match service {
            DriverService::ErrorName | DriverService::ErrorText => {
                let name = drivers_name(arguments.next());
                let answer = arguments.next();
                self.put(answer, Address::NULL)?;
                let mut text = name.ok_or(Error::InvalidValue)?;
                if service == DriverService::ErrorText {
                    text = text
                        .trim_start_matches("CUDA_")
                        .trim_start_matches("ERROR_")
                        .replace('_', " ");
                    text = text.to_lowercase().replace("success", "no error");
                }
                let place = self.lasting_text(text)?;
                self.put(answer, place)
            }
            DriverService::Device | DriverService::ContextDevice => {
                self.put(arguments.next(), 0i32)
            }
            DriverService::DeviceName => {
                let (place, room): (Address, i32) = (arguments.next(), arguments.next());
                require(room > 0, Error::InvalidValue)?;
                let mut name =
                    format!("{} (emulated by cuwhy)", self.emulator.gpu.name).into_bytes();
                name.truncate(room as usize - 1);
                name.push(0);
                self.put_bytes(place, &name)
            }
            DriverService::DeviceMemory => self.put(arguments.next(), H100.total_memory),
            DriverService::DeviceAttribute => {
                let answer = arguments.next();
                let value = self.emulator.gpu.attribute_by_number(arguments.next());
                self.put(answer, value.ok_or(Error::InvalidValue)?)
            }
            DriverService::Capability => {
                self.put(
                    arguments.next(),
                    self.emulator.gpu.attribute(ComputeCapabilityMajor),
                )?;
                self.put(
                    arguments.next(),
                    self.emulator.gpu.attribute(ComputeCapabilityMinor),
                )
            }
            DriverService::PrimaryContextState => {
                arguments.next::<i32>();
                self.put(arguments.next(), self.emulator.device_flags)?;
                self.put(
                    arguments.next(),
                    i32::from(self.emulator.contexts.is_primary_active()),
                )
            }
            DriverService::CurrentContext => {
                let current = self.caller().contexts.last().copied();
                self.put(arguments.next(), current.unwrap_or(OtherHandle(0)))
            }
            DriverService::SetContext => self.set_current_context(arguments.next()),
            DriverService::PushContext => self.push_context(arguments.next()),
            DriverService::PopContext => {
                let popped = self
                    .caller()
                    .contexts
                    .pop()
                    .ok_or(Error::DeviceUninitialized)?;
                self.put_optional(arguments.next(), popped)
            }
            DriverService::Limit => {
                let answer = arguments.next();
                let value = *self.limit(arguments.next())?;
                self.put(answer, value)
            }
            DriverService::HostPointer => {
                let (answer, host) = (arguments.next(), arguments.next());
                require(
                    self.memory_type(host) == MemoryType::Pinned,
                    Error::InvalidValue,
                )?;
                self.put(answer, host)
            }
            DriverService::ElapsedTime => {
                let answer = arguments.next();
                let [start, end]: [Event; 2] = [arguments.next(), arguments.next()];
                let elapsed = self.elapsed(start, end)?;
                self.put(answer, elapsed)
            }
            DriverService::KernelAttribute => self.tell_kernels_attribute(arguments, call),
            DriverService::Occupancy => {
                let answer = arguments.next();
                let limits = self.limits_of(arguments.next())?;
                let threads: i32 = arguments.next();
                require(threads > 0, Error::InvalidValue)?;
                let blocks = blocks_per_multiprocessor(
                    &self.emulator.gpu,
                    &limits,
                    threads as u64,
                    arguments.next(),
                );
                self.put(answer, blocks as i32)
            }
            DriverService::BestBlockSize => self.tell_best_block_size(arguments, call),
            DriverService::KernelOfLibrary => {
                self.find_kernel(arguments.next(), arguments.next(), arguments.next())
            }
            DriverService::Link(step) => self.serve_linker(step, &arguments),
            DriverService::Tuning => Ok(()),
        }
    }

    /// The program may keep the address for ever.
    pub(super) fn lasting_text(&mut self, text: String) -> Result<Address> {
        if let Some(&known) = self.emulator.texts.get(&text) {
            return Ok(known);
        }
        let bytes = format!("{text}\0").into_bytes();
        let place = self.allocate(
            Bytes(bytes.len() as u64),
            BlockKind::Allocated(Memory::Pinned),
        )?;
        self.put_bytes(place, &bytes)?;
        // It is no block of the program's, and must outlast a reset.
        let block = self.context().memory.blocks.remove(&place.0);
        self.emulator.text_blocks.extend(block);
        self.emulator.texts.insert(text, place);
        Ok(place)
    }

    fn tell_kernels_attribute(
        &mut self,
        mut arguments: ArgumentReader,
        call: &Invocation,
    ) -> Result {
        let (answer, attribute): (_, u32) = (arguments.next(), arguments.next());
        let all = self.kernel_attributes(arguments.next())?;
        // In the order of `CUfunction_attribute`.
        let values = [
            all.most_threads,
            all.static_shared.0 as u32,
            0,
            all.local.0 as u32,
            all.registers,
            all.ptx_architecture,
            all.architecture,
            0,
            all.most_dynamic_shared,
            all.shared_carveout as u32,
        ];
        let value = values
            .get(attribute as usize)
            .ok_or_else(|| unsupported_call(call))?;
        self.put(answer, *value)
    }

    /// The largest of the sizes that put the most threads on a multiprocessor.
    fn tell_best_block_size(&mut self, mut arguments: ArgumentReader, call: &Invocation) -> Result {
        let (blocks_answer, threads_answer, kernel) =
            (arguments.next(), arguments.next(), arguments.next());
        let (shared_for, dynamic_shared, limit): (Address, Bytes, u32) =
            (arguments.next(), arguments.next(), arguments.next());
        if !shared_for.is_null() {
            return Err(unsupported_call(call));
        }
        let mut most = self.kernel_attributes(kernel)?.most_threads;
        if limit > 0 {
            most = most.min(limit);
        }
        let (limits, gpu) = (self.limits_of(kernel)?, &self.emulator.gpu);
        let blocks = |threads: u32| {
            blocks_per_multiprocessor(gpu, &limits, threads.into(), dynamic_shared) as u32
        };
        let sizes = (1..=most.div_ceil(32)).map(|warps| most.min(32 * warps));
        let best = sizes
            .max_by_key(|&threads| threads * blocks(threads))
            .unwrap_or(0);
        self.put(
            blocks_answer,
            blocks(best) * gpu.attribute(MultiProcessorCount) as u32,
        )?;
        self.put(threads_answer, best)
    }

    /// One of the two functions has the kernel first, and the other third.
    pub(super) fn set_loaded_kernels_attribute(&mut self, call: &Invocation) -> Result {
        let [kernel, attribute, value] = match call.arguments.0 {
            [kernel, attribute, value, ..] if call.function.parameters.len() == 3 => {
                [kernel, attribute, value]
            }
            [attribute, value, kernel, ..] => [kernel, attribute, value],
        };
        self.set_kernel_attribute(KernelHandle(kernel), attribute as u32, value as i32)
    }
}
