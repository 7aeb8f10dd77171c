//! The functions that the driver gives to kernels: `printf`, `malloc`, `free` and `assert`.

use cuwhy_evidence::Problem;

use super::block::coordinates;
use super::warp::Running;
use super::{LaunchStop, printf};
use crate::lanes;
use crate::memory::Window;
use crate::routine::{Builtin, Call};

/// Like the GPU's buffer, the output of one launch loses its oldest part when it is full.
const OUTPUT_LIMIT: usize = 64 << 20;

impl printf::Memory for (&mut Running<'_, '_>, usize) {
    fn read(&mut self, address: u64, size: u64) -> Result<u64, u64> {
        let window = self
            .0
            .window(address, self.1)
            .filter(|window| window.holds(address, size))
            .ok_or(address)?;
        Ok(lanes::extend(
            window.read(address, size),
            8 * size as u32,
            false,
        ))
    }
}

impl Running<'_, '_> {
    #[inline(never)]
    pub(super) fn builtin(
        &mut self,
        builtin: Builtin,
        call: &Call,
        lanes: u32,
    ) -> Result<(), LaunchStop> {
        for lane in lanes::each(lanes) {
            let (frame, words) = (self.path.frame.clone(), &self.local[lane][..]);
            let object = |object: Option<&usize>| {
                Some(Window {
                    words,
                    ..frame.local_window(*object?)?
                })
            };
            let argument = |position| {
                object(call.arguments.get(position))
                    .map_or(0, |it| it.read(it.start, it.size.clamp(4, 8)))
            };
            let result = match builtin {
                Builtin::Printf => {
                    let formatted =
                        printf::format(&mut (&mut *self, lane), argument(0), argument(1));
                    let (text, arguments) = formatted
                        .map_err(|address| self.stop(lane, self.worker.bad_read(address)))?;
                    let output = &mut self.worker.outcome.stdout;
                    output.drain(
                        ..if output.len() > OUTPUT_LIMIT {
                            OUTPUT_LIMIT / 2
                        } else {
                            0
                        },
                    );
                    output.extend(text);
                    arguments
                }
                Builtin::Malloc => self.worker.launch.heap.allocate(argument(0)).unwrap_or(0),
                Builtin::Free if argument(0) == 0 => 0,
                Builtin::Free => {
                    let address = argument(0);
                    self.worker.recent = Default::default();
                    self.worker.launch.heap.free(address).map_err(|was_freed| {
                        self.stop(lane, Problem::BadFree { address, was_freed })
                    })?;
                    0
                }
                Builtin::Assert => {
                    return Err(self.failed_assert(
                        lane,
                        [0, 1, 3].map(argument),
                        argument(2) as u32,
                    ));
                }
            };
            if let Some(window) = object(call.results.first()) {
                window.write(window.start, window.size.clamp(4, 8), result);
            }
        }
        Ok(())
    }

    fn failed_assert(&mut self, lane: usize, strings: [u64; 3], line: u32) -> LaunchStop {
        let text = |address| {
            String::from_utf8_lossy(
                &printf::string(&mut (&mut *self, lane), address, usize::MAX).unwrap_or_default(),
            )
            .into_owned()
        };
        let [condition, file, function] = strings.map(text);
        let [block, thread] = [
            self.block.index,
            coordinates(
                u64::from(32 * self.warp) + lane as u64,
                self.worker.launch.block,
            ),
        ]
        .map(|[x, y, z]| format!("[{x},{y},{z}]"));
        let message = format!(
            "{file}:{line}: {function}: block: {block}, thread: {thread} Assertion `{condition}` failed.\n"
        );
        self.worker.outcome.stderr.extend(message.bytes());
        self.stop(lane, Problem::Assert { condition })
    }
}
