//! The functions that the driver gives to kernels: `printf`, `malloc`, `free` and `assert`.

use cuwhy_cuda::DeviceAddress;
use cuwhy_evidence::Problem;

use super::explain::bad_read;
use super::launch::LaunchStop;
use super::printf::{self, UnreadableAddress};
use super::running::RunningPath;
use crate::heap::FreeError;
use crate::lanes::LaneMask;
use crate::operation::{Builtin, RoutineCall};
use crate::watch::ByteState;
use crate::window::ObjectWindow;

/// Like the GPU's buffer, the output of one launch loses its oldest part when it is full.
const OUTPUT_LIMIT: usize = 64 << 20;

pub(super) fn append_printed(stdout: &mut Vec<u8>, text: &[u8]) {
    if stdout.len() > OUTPUT_LIMIT {
        stdout.drain(..OUTPUT_LIMIT / 2);
    }
    stdout.extend(text);
}

/// An argument or a result is an `int` or a pointer.
fn scalar_size(window: &ObjectWindow) -> u64 {
    window.size.clamp(4, 8)
}

impl RunningPath<'_, '_> {
    #[inline(never)]
    pub(super) fn call_builtin(
        &mut self,
        builtin: Builtin,
        call: &RoutineCall,
        lanes: LaneMask,
    ) -> Result<(), LaunchStop> {
        for lane in lanes.iter() {
            let arguments = [0, 1, 2, 3].map(|position| self.argument(call, position, lane));
            let [first, second, ..] = arguments;
            let outcome = match builtin {
                Builtin::Printf => self.printf(lane, first, second),
                Builtin::Malloc => Ok(self.worker.launch.heap.allocate(first).unwrap_or(0)),
                Builtin::Free => self.free(first),
                Builtin::Assert => Err(self.fail_assert(lane, arguments)),
                Builtin::Runtime(function) => Ok(self.call_runtime(function, call, lane)?),
            };
            let result = outcome.map_err(|problem| LaunchStop::Fault(self.fault(lane, problem)))?;
            if let Some(&object) = call.results.first()
                && let Some(window) = self.path.frame.local_window(object, self.local.of(lane))
            {
                window.write(window.start, scalar_size(&window), result);
                window.set_states(
                    window.start,
                    scalar_size(&window),
                    ByteState::SET.repeated(),
                );
            }
        }
        Ok(())
    }

    /// One that the caller left out reads as 0.
    pub(super) fn argument(&self, call: &RoutineCall, position: usize, lane: usize) -> u64 {
        if let Some(&object) = call.arguments.get(position)
            && let Some(window) = self.path.frame.local_window(object, self.local.of(lane))
        {
            window.read(window.start, scalar_size(&window))
        } else {
            0
        }
    }

    fn printf(&mut self, lane: usize, format: u64, arguments: u64) -> Result<u64, Problem> {
        if format == 0 {
            return Ok(-1i64 as u64);
        }
        let mut read = |address, size| self.read_for_driver(lane, address, size);
        let formatted = printf::format(&mut read, format, arguments)
            .map_err(|UnreadableAddress(address)| bad_read(self.worker, address))?;
        append_printed(&mut self.worker.output.stdout, &formatted.text);
        Ok(formatted.arguments_taken)
    }

    pub(super) fn free(&mut self, address: u64) -> Result<u64, Problem> {
        if address == 0 {
            return Ok(0);
        }
        self.worker.forget_recent_objects();
        match self.worker.launch.heap.free(address) {
            Ok(()) => Ok(0),
            Err(error) => Err(Problem::BadFree {
                address: DeviceAddress(address),
                was_freed: matches!(error, FreeError::AlreadyFreed),
            }),
        }
    }

    /// Prints what a GPU does.
    fn fail_assert(&mut self, lane: usize, arguments: [u64; 4]) -> Problem {
        let [condition, file, line, function] = arguments;
        let mut read = |address, size| self.read_for_driver(lane, address, size);
        let [condition, file, function] = [condition, file, function].map(|address| {
            let bytes = printf::string(&mut read, address, usize::MAX).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let line = line as u32;
        let bracketed = |[x, y, z]: [u32; 3]| format!("[{x},{y},{z}]");
        let block = bracketed(self.block.index);
        let thread = bracketed(self.worker.launch.thread_index(self.warp, lane));
        let message = format!(
            "{file}:{line}: {function}: block: {block}, thread: {thread} \
             Assertion `{condition}` failed.\n"
        );
        self.worker.output.stderr.extend(message.bytes());
        Problem::Assert { condition }
    }
}
