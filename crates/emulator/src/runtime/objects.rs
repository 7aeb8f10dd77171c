//! Makes and destroys what a program knows by a handle.

use super::arrays::{ArrayRequest, no_views};
use super::refusal::{Result, require, unsupported_call};
use super::samplers::refuse_seamless_cubes;
use super::serving::Serving;
use super::state::{EventState, StreamSettings};
use super::streams::HIGHEST_PRIORITY;
use cuwhy_cuda::effect::{ArraySize, Creation, HandleArgument};
use cuwhy_cuda::structs::Extent;
use cuwhy_cuda::{
    Array, Error, Event, Executable, Graph, HandleKind, Invocation, OtherHandle, Stream,
};
use cuwhy_cuda::{Bytes, Release};

/// Where `cudaTextureDesc` has `seamlessCubemap`.
const SEAMLESS_CUBES: Bytes = Bytes(68);

impl Serving<'_> {
    pub(super) fn create(&mut self, creation: Creation, call: &Invocation) -> Result {
        const NON_BLOCKING: u32 = 1;
        const WITHOUT_TIMING: u32 = 2;
        const EVENT_FLAGS: u32 = 7;
        let handle = self.new_handle();
        let give = |serving: &Self| serving.put(call.get(creation.handle().argument), handle);
        match creation {
            Creation::Stream {
                flags, priority, ..
            } => {
                let flags = flags.map_or(0, |flags| call.get(flags));
                let priority = priority
                    .map_or(0, |priority| call.get(priority))
                    .clamp(HIGHEST_PRIORITY, 0);
                require(flags <= NON_BLOCKING, Error::InvalidValue)?;
                give(self)?;
                let settings = StreamSettings {
                    flags,
                    priority,
                    gpu: self.current_gpu(),
                };
                self.context().streams.insert(Stream(handle), settings);
            }
            Creation::Event { flags, .. } => {
                let flags = flags.map_or(0, |flags| call.get(flags));
                require(flags <= EVENT_FLAGS, Error::InvalidValue)?;
                give(self)?;
                let event = EventState {
                    is_timed: flags & WITHOUT_TIMING == 0,
                    gpu: self.current_gpu(),
                    recorded: None,
                    job: None,
                    capture: None,
                };
                self.context().events.insert(Event(handle), event);
            }
            Creation::Graph { copy_of, .. } => {
                let mut nodes = match copy_of {
                    Some(original) => self.nodes_of(call.get(original))?.clone(),
                    None => Vec::new(),
                };
                for node in &mut nodes {
                    node.handle.0 = self.new_handle();
                }
                give(self)?;
                self.context().graphs.insert(Graph(handle), nodes);
            }
            // Its nodes are known by the handles of the graph's.
            Creation::Executable { graph, .. } => {
                let nodes = self.nodes_of(call.get(graph))?.clone();
                give(self)?;
                self.context().executables.insert(Executable(handle), nodes);
            }
            Creation::Context {
                context,
                is_primary,
            } => return self.new_context(call.get(context), is_primary),
            Creation::Array {
                array,
                format,
                size,
                flags,
            } => {
                let extent = match size {
                    ArraySize::Flat { width, height } => Extent {
                        width: call.get(width),
                        height: call.get(height),
                        depth: 0,
                    },
                    ArraySize::Extent(extent) => call.get(extent),
                };
                let (format, flags) = (call.get(format).read(self)?, call.get(flags));
                let made = self.new_array(ArrayRequest {
                    format,
                    extent,
                    flags,
                })?;
                self.put(call.get(array), made)?;
            }
            Creation::DriversArray {
                array,
                descriptor,
                is_short,
            } => {
                let made =
                    self.new_array(self.drivers_array_request(call.get(descriptor), is_short)?)?;
                self.put(call.get(array), made)?;
            }
            Creation::Levels {
                levels,
                format,
                extent,
                count,
                flags,
            } => {
                let request = ArrayRequest {
                    format: call.get(format).read(self)?,
                    extent: call.get(extent),
                    flags: call.get(flags),
                };
                let made = self.new_levels(request, call.get(count))?;
                self.put(call.get(levels), made)?;
            }
            Creation::Texture {
                texture,
                resource,
                settings,
                view,
            } => {
                if !call.get(view).is_null() {
                    return Err(no_views());
                }
                // CUDA 11's struct may end before that field.
                if call.callee.release != Release::Cuda11 {
                    let is_seamless: u32 = self.get(call.get(settings).address + SEAMLESS_CUBES)?;
                    refuse_seamless_cubes(is_seamless != 0)?;
                }
                let made = self.new_texture(
                    call.get(resource).read(self)?,
                    call.get(settings).read(self)?,
                )?;
                self.put(call.get(texture), made)?;
            }
            Creation::Other(_) => return Err(unsupported_call(call)),
        }
        Ok(())
    }

    pub(super) fn destroy(&mut self, handle: HandleArgument<u64>, call: &Invocation) -> Result {
        let value = call.get(handle.argument);
        match handle.kind {
            HandleKind::Stream => {
                self.settings_of(Stream(value))?;
                let existed = self.context().streams.remove(&Stream(value)).is_some();
                require(existed, Error::InvalidResourceHandle)
            }
            HandleKind::Event => {
                self.event(Event(value))?;
                self.context().events.remove(&Event(value));
                Ok(())
            }
            HandleKind::Graph => {
                let existed = self.context().graphs.remove(&Graph(value)).is_some();
                require(existed, Error::InvalidValue)
            }
            HandleKind::Executable => {
                let existed = self
                    .context()
                    .executables
                    .remove(&Executable(value))
                    .is_some();
                require(existed, Error::InvalidValue)
            }
            // Freeing NULL does nothing.
            HandleKind::Array | HandleKind::Other if value == 0 => Ok(()),
            HandleKind::Array => self.free_array(Array(value)),
            HandleKind::Other if self.levels(OtherHandle(value)).is_ok() => {
                self.free_levels(OtherHandle(value))
            }
            _ => Err(unsupported_call(call)),
        }
    }
}
