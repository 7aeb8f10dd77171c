//! What the emulated GPU says about itself. The numbers are an H100's.

use super::{Call, Context, INVALID_DEVICE, INVALID_VALUE, Refusal, Result, Work, require};
use crate::hardware::MULTIPROCESSORS;
use crate::heap::Heap;

pub(super) const DRIVER_VERSION: u32 = 13_000;
pub(super) const TOTAL_BYTES: u64 = 85_017_493_504;
/// What a context takes for itself.
pub(super) const RESERVED_BYTES: u64 = 550 << 20;
pub(super) const DEFAULT_LIMITS: [u64; 7] = [1024, 8_650_752, 8 << 20, 0, 2048, 64, 9_830_400];
const NAME: &str = "NVIDIA H100 (emulated by cuwhy)";

/// By `cudaDeviceAttr`, from 1. Features that are not emulated, such as clusters and IPC, keep the real card's
/// answer: a program that uses one then stops with a message instead of quietly taking another path.
#[rustfmt::skip]
const ATTRIBUTES: [i32; 147] = [
    1024, 1024, 1024, 64, i32::MAX, 65535, 65535, 49152, 65536, 32,
    i32::MAX, 65536, 1980000, 512, 1, MULTIPROCESSORS as i32, 0, 0, 1, 0,
    131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048, 512,
    1, 1, 0, 0, 0, 2619000, 5120, 52428800, 2048, 3,
    1, 32768, 2048, 1, 32768, 32768, 8192, 8192, 32768, 0,
    32, 32768, 32768, 2046, 32768, 131072, 65536, 16384, 16384, 16384,
    32768, 2048, 32768, 32768, 2048, 32768, 32768, 2046, 268435456, 131072,
    65000, 2097120, 32768, 32768, 9, 0, 32768, 1, 1, 1,
    233472, 65536, 1, 0, 0, 0, 2, 0, 1, 1,
    1, 0, 0, 0, 1, 1, 232448, 0, 1, 0,
    0, 1, 1, 0, 0, 32, 1, 32768000, 134217728, 1,
    1024, 1, 1, 1, 1, 1, 1, 100, 9, 1,
    1, 1, 1, 1, 1, 4, 1, 1, 1, 0,
    -1, 0, 0, 0, 0, 0, 0, 0, 0x2330_10de, 0x16c1_10de,
    1, 1, 0, 1, 1, 0, 0,
];

/// The fields of `cudaDeviceProp` after `totalGlobalMem`, as attribute numbers. `w` marks a `size_t`; `o` a field
/// that only CUDA 12 has, and `n` one that only CUDA 13 has.
const PROPERTIES: &str = "8w 12 10 11w 1 2 3 4 5 6 7 13o 9w 75 76 14w 51w 15o 16 17o 18 19 20o 21 77 69o 22 23 73 74 \
    70 71 72 45 46 24 25 26 47 48 49 52 42 43 27 28 29 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 30w 31 32 33 \
    34 50 35 40 41 36o 37 38 108 39 78 79 80 81w 82 83 84 85 86 87o 88 89 90 91 95 96o 97w 100 101 106 109 111w 99 \
    112 113 114 115 116 117 118 119 121 125 120 129 130n 131n 133n 134n 139n 140n 143n";

fn attribute(number: u32) -> Option<i32> {
    ATTRIBUTES.get((number as usize).checked_sub(1)?).copied()
}

fn properties(is_cuda_12: bool) -> Vec<u8> {
    let mut bytes = NAME.as_bytes().to_vec();
    bytes.resize(288, 0);
    bytes.extend(TOTAL_BYTES.to_le_bytes());
    for field in PROPERTIES
        .split_whitespace()
        .filter(|it| !it.ends_with(if is_cuda_12 { 'n' } else { 'o' }))
    {
        let value = field
            .trim_end_matches(['w', 'o', 'n'])
            .parse()
            .ok()
            .and_then(attribute)
            .unwrap_or(0);
        let size = if field.ends_with('w') { 8 } else { 4 };
        bytes.resize(bytes.len().next_multiple_of(size), 0);
        bytes.extend(&i64::from(value).to_le_bytes()[..size]);
    }
    bytes
}

pub(super) fn check_device(number: u64) -> Result {
    require(number as u32 == 0, INVALID_DEVICE)
}

impl Call<'_> {
    /// The calls that still work after a kernel has faulted.
    pub(super) fn device_query(
        &mut self,
        function: &str,
        [a, b, c, ..]: [u64; 14],
    ) -> Option<Result> {
        Some(match function {
            "cudaGetDeviceCount" => self.put_int(a, 1),
            "cudaGetDevice" | "cudaChooseDevice" => self.put_int(a, 0),
            "cudaSetDevice" | "cudaInitDevice" => check_device(a),
            "cudaGetDeviceProperties" | "cudaGetDeviceProperties_v2" => {
                check_device(b).and_then(|()| self.put(a, &properties(function.ends_with("_v2"))))
            }
            "cudaDeviceGetAttribute" => check_device(c)
                .and_then(|()| self.put_int(a, attribute(b as u32).ok_or(INVALID_VALUE)? as u32)),
            "cudaDeviceCanAccessPeer" => check_device(b)
                .and(check_device(c))
                .and_then(|()| self.put_int(a, 0)),
            "cudaGetDeviceFlags" => self.put_int(a, self.emulator.device_flags | 8),
            _ => return None,
        })
    }

    pub(super) fn device_control(
        &mut self,
        function: &str,
        [a, b, ..]: [u64; 14],
    ) -> Option<Result> {
        Some(match function {
            "cudaDeviceSynchronize" | "cudaThreadSynchronize" => self.synchronize_device(),
            "cudaDeviceReset" | "cudaThreadExit" => {
                self.reset();
                Ok(())
            }
            "cudaSetDeviceFlags" => require(a as u32 <= 0xff, INVALID_VALUE)
                .map(|()| self.emulator.device_flags = a as u32),
            "cudaDeviceGetLimit" => self
                .limit(b)
                .and_then(|index| self.put_word(a, self.emulator.context.limits[index])),
            "cudaDeviceSetLimit" => self.limit(a).and_then(|index| self.set_limit(index, b)),
            "cudaDeviceGetStreamPriorityRange" => self
                .put_optional(a, &0i32.to_le_bytes())
                .and_then(|()| self.put_optional(b, &(-5i32).to_le_bytes())),
            "cudaDeviceGetCacheConfig" => self.put_int(a, 0),
            "cudaDeviceEnablePeerAccess" | "cudaDeviceDisablePeerAccess" => Err(INVALID_DEVICE),
            // Tuning that changes no result.
            "cudaDeviceSetCacheConfig"
            | "cudaDeviceSetSharedMemConfig"
            | "cudaCtxResetPersistingL2Cache"
            | "cudaProfilerStart"
            | "cudaProfilerStop" => Ok(()),
            _ => return None,
        })
    }

    fn limit(&self, number: u64) -> Result<usize> {
        match number as u32 {
            3 => Err(Refusal::Error(215)),
            number @ 0..7 => Ok(number as usize),
            _ => Err(INVALID_VALUE),
        }
    }

    fn set_limit(&mut self, index: usize, value: u64) -> Result {
        let context = self.context();
        context.limits[index] = match index {
            0 => {
                require(value <= 512 << 10, INVALID_VALUE)?;
                require(
                    value * MULTIPROCESSORS * 2048 < TOTAL_BYTES - context.used_bytes,
                    super::OUT_OF_MEMORY,
                )?;
                value.next_multiple_of(16)
            }
            2 => {
                require(!context.heap.is_in_use(), INVALID_VALUE)?;
                context.heap =
                    Heap::new(value.clamp(4 << 20, TOTAL_BYTES).next_multiple_of(64 << 10));
                context.heap.limit
            }
            _ => value,
        };
        Ok(())
    }

    fn reset(&mut self) {
        self.release_everything();
        let old = std::mem::take(self.context());
        let (memory, output) = (old.memory, old.output);
        // A kernel's fault ends the use of CUDA for the whole process.
        let phase = old.sticky_error.map(|_| super::Phase::Unusable(46));
        self.emulator.phase = phase.unwrap_or(self.emulator.phase);
        *self.context() = Context {
            memory,
            output,
            ..Context::default()
        };
        self.then(Work::Flush);
    }
}
