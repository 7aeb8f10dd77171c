//! The functions with which a kernel launches others.

use cuwhy_cuda::effect::LaunchShape;
use cuwhy_cuda::{Bytes, Dim3, Error};
use cuwhy_evidence::Problem;

use super::explain::bad_read;
use super::launch::LaunchStop;
use super::running::RunningPath;
use crate::children::{ChildLaunch, ChildWork, DeviceCall};
use crate::operation::RoutineCall;
use crate::watch::ByteState;

const TAIL_LAUNCH: u64 = 3;
/// Any handle that is none of the named streams.
const HANDLE: u64 = 0x100;
/// A kernel that queues more could fill all memory.
const MOST_CHILDREN: usize = 1 << 20;

impl RunningPath<'_, '_> {
    /// Gives what the function returns.
    pub(super) fn call_runtime(
        &mut self,
        function: DeviceCall,
        call: &RoutineCall,
        lane: usize,
    ) -> Result<u64, LaunchStop> {
        let launch = self.worker.launch;
        let [first, second, third, _, fifth] =
            [0, 1, 2, 3, 4].map(|position| self.argument(call, position, lane));
        let thread = (self.block.number, 32 * u64::from(self.warp) + lane as u64);
        let mut error = None;
        match function {
            DeviceCall::ParameterBuffer => return self.prepare_child(call, lane),
            DeviceCall::Launch => error = self.launch_child(first, second, lane)?,
            DeviceCall::Copy => self.queue(
                ChildWork::Copy {
                    to: first,
                    from: second,
                    length: third,
                },
                fifth,
                lane,
            )?,
            DeviceCall::Allocate => {
                let address = launch.heap.allocate(second);
                error = address.is_none().then_some(Error::MemoryAllocation);
                self.answer(first, address.unwrap_or(0), lane)?;
            }
            DeviceCall::Free => {
                self.free(first)
                    .map_err(|problem| LaunchStop::Fault(self.fault(lane, problem)))?;
            }
            DeviceCall::Create => self.answer(first, HANDLE, lane)?,
            DeviceCall::Nothing => {}
            DeviceCall::LastError { clears } => {
                let errors = &mut launch.children.lock().last_errors;
                let code = if clears {
                    errors.remove(&thread)
                } else {
                    errors.get(&thread).copied()
                };
                return Ok(code.unwrap_or(0).into());
            }
        }
        let Some(error) = error else {
            return Ok(0);
        };
        launch
            .children
            .lock()
            .last_errors
            .insert(thread, error.code());
        Ok(error.code().into())
    }

    fn unsupported(&self, what: &str, lane: usize) -> LaunchStop {
        LaunchStop::Unsupported {
            what: what.into(),
            place: self.fault(lane, Problem::Trap),
        }
    }

    /// Stores a pointer or a handle where the caller wants it.
    fn answer(&mut self, address: u64, value: u64, lane: usize) -> Result<(), LaunchStop> {
        let window = self
            .window(address, lane)
            .filter(|window| window.holds(address, 8) && address.is_multiple_of(8));
        let window = window
            .ok_or_else(|| LaunchStop::Fault(self.fault(lane, bad_read(self.worker, address))))?;
        window.write(address, 8, value);
        window.set_states(address, 8, ByteState::SET.repeated());
        Ok(())
    }

    fn sizes_in(&self, call: &RoutineCall, position: usize, lane: usize) -> Option<Dim3> {
        let window = self
            .path
            .frame
            .local_window(*call.arguments.get(position)?, self.local.of(lane))?;
        Some([0, 4, 8].map(|offset| window.read(window.start + offset, 4) as u32))
    }

    /// Gives the address of a buffer for its parameters.
    fn prepare_child(&mut self, call: &RoutineCall, lane: usize) -> Result<u64, LaunchStop> {
        let launch = self.worker.launch;
        let linker = launch.code.linker();
        let (Some(function), Some(grid), Some(block)) = (
            linker.kernel_at(self.argument(call, 0, lane)),
            self.sizes_in(call, 1, lane),
            self.sizes_in(call, 2, lane),
        ) else {
            return Err(self.unsupported("a launch of something that is no kernel", lane));
        };
        let layout = linker.function(function).parameter_layout();
        let size = layout.last().map_or(0, |(offset, size)| offset + size);
        let buffer = launch
            .heap
            .allocate(size)
            .ok_or_else(|| self.unsupported("a launch while the heap is full", lane))?;
        let dynamic_shared = Bytes((self.argument(call, 3, lane) as u32).into());
        let child = ChildLaunch {
            function,
            shape: LaunchShape {
                grid,
                block,
                dynamic_shared,
            },
            parameters: vec![0; size as usize],
            stack: launch.stack(self.path),
        };
        launch.children.lock().prepared.insert(buffer, child);
        Ok(buffer)
    }

    fn launch_child(
        &mut self,
        buffer: u64,
        stream: u64,
        lane: usize,
    ) -> Result<Option<Error>, LaunchStop> {
        let launch = self.worker.launch;
        let prepared = launch.children.lock().prepared.remove(&buffer);
        let (Some(mut child), Some(window)) = (prepared, launch.heap.window(buffer)) else {
            return Ok(Some(Error::InvalidValue));
        };
        for (address, byte) in (buffer..).zip(&mut child.parameters) {
            *byte = window.read(address, 1) as u8;
        }
        self.free(buffer)
            .map_err(|problem| LaunchStop::Fault(self.fault(lane, problem)))?;
        // Correct programs do launch nothing, and pass over the error.
        if child.shape.blocks() == 0 || child.shape.threads_per_block() == 0 {
            return Ok(Some(Error::InvalidConfiguration));
        }
        self.queue(ChildWork::Launch(child), stream, lane)?;
        Ok(None)
    }

    fn queue(&mut self, work: ChildWork, stream: u64, lane: usize) -> Result<(), LaunchStop> {
        let mut children = self.worker.launch.children.lock();
        let line = if stream == TAIL_LAUNCH {
            &mut children.tail
        } else {
            &mut children.work
        };
        if line.len() == MOST_CHILDREN {
            return Err(self.unsupported("over a million launches of its own", lane));
        }
        line.push(work);
        Ok(())
    }
}
