//! The processor's 256-bit vector instructions. Without them everything still works, more slowly.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::sync::atomic::AtomicU32;

use crate::lanes::{Compute, LANES, Registers, Row};

/// Proof that the processor has them.
#[derive(Clone, Copy)]
pub(crate) struct Vectors(());

/// Compiles `body`, which must be `#[inline(always)]`, for vectors too, and picks what this processor runs.
pub(crate) fn vectorized(body: impl Fn(&mut Registers, u32) + Send + Sync + 'static) -> Compute {
    // A closure has the features of the function that it is written in.
    #[target_feature(enable = "avx2,fma,bmi2")]
    #[allow(clippy::redundant_closure)]
    fn wide(body: impl Fn(&mut Registers, u32) + Send + Sync + 'static) -> Compute {
        Box::new(move |registers, keep| body(registers, keep))
    }
    // SAFETY: the processor has those features.
    if Vectors::detect().is_some() {
        unsafe { wide(body) }
    } else {
        Box::new(body)
    }
}

impl Vectors {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi2"))
        .then_some(Self(()))
    }

    /// Runs `body`, which must be `#[inline(always)]`, compiled for vectors.
    #[inline(always)]
    pub(crate) fn run<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,bmi2")]
        fn wide<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `self` proves the features.
        unsafe { wide(body) }
    }

    /// The lanes whose top bit is set.
    #[inline(always)]
    pub(crate) fn mask(self, row: &Row<u32>) -> u32 {
        // SAFETY: `self` proves the features, and a row is four aligned vectors.
        unsafe {
            let [a, b, c, d] = transmute::<&Row<u32>, &[__m256; 4]>(row);
            (_mm256_movemask_ps(*a)
                | _mm256_movemask_ps(*b) << 8
                | _mm256_movemask_ps(*c) << 16
                | _mm256_movemask_ps(*d) << 24) as u32
        }
    }

    /// Whether each of these lanes holds `first + lane * step`.
    #[inline(always)]
    pub(crate) fn narrow_progression(
        self,
        row: &Row<u32>,
        lanes: u32,
        first: u32,
        step: u32,
    ) -> bool {
        // SAFETY: as above.
        unsafe {
            let (step, mut bits) = (
                _mm256_set1_epi32(step as i32),
                _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128),
            );
            let steps = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), step);
            let (mut expected, mut wrong) = (
                _mm256_add_epi32(_mm256_set1_epi32(first as i32), steps),
                _mm256_setzero_si256(),
            );
            for values in transmute::<&Row<u32>, &[__m256i; 4]>(row) {
                wrong = _mm256_or_si256(
                    wrong,
                    _mm256_andnot_si256(_mm256_cmpeq_epi32(*values, expected), bits),
                );
                (expected, bits) = (
                    _mm256_add_epi32(expected, _mm256_slli_epi32::<3>(step)),
                    _mm256_slli_epi32::<8>(bits),
                );
            }
            _mm256_testz_si256(wrong, _mm256_set1_epi32(lanes as i32)) != 0
        }
    }

    #[inline(always)]
    pub(crate) fn wide_progression(
        self,
        row: &Row<u64>,
        lanes: u32,
        first: u64,
        step: u32,
    ) -> bool {
        // SAFETY: `self` proves the features, and a row is eight aligned vectors.
        unsafe {
            let (step, mut bits) = (
                _mm256_set1_epi64x(step.into()),
                _mm256_setr_epi64x(1, 2, 4, 8),
            );
            let steps = _mm256_mul_epu32(_mm256_setr_epi64x(0, 1, 2, 3), step);
            let (mut expected, mut wrong) = (
                _mm256_add_epi64(_mm256_set1_epi64x(first as i64), steps),
                _mm256_setzero_si256(),
            );
            for values in transmute::<&Row<u64>, &[__m256i; 8]>(row) {
                wrong = _mm256_or_si256(
                    wrong,
                    _mm256_andnot_si256(_mm256_cmpeq_epi64(*values, expected), bits),
                );
                (expected, bits) = (
                    _mm256_add_epi64(expected, _mm256_slli_epi64::<2>(step)),
                    _mm256_slli_epi64::<4>(bits),
                );
            }
            _mm256_testz_si256(wrong, _mm256_set1_epi64x(lanes.into())) != 0
        }
    }
}

/// The next warps will want what follows, and come too slowly for the processor to notice that itself.
#[inline(always)]
pub(crate) fn prefetch_after(words: &[AtomicU32]) {
    for offset in [512, 576] {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(words.as_ptr().cast::<i8>().wrapping_add(offset)) };
    }
}

/// Reads a row from memory at once. Like a GPU's, the access is atomic only word by word.
#[inline(always)]
pub(crate) fn read_row<T: Plain>(words: &[AtomicU32]) -> Option<[T; LANES]> {
    let source = words.get(..LANES * size_of::<T>() / 4)?;
    // SAFETY: the words are that long, and any bits are a valid `T`. If the program's blocks race, the worst that
    // comes of it is a mix of their values, which nothing here relies on.
    Some(unsafe { source.as_ptr().cast::<[T; LANES]>().read_unaligned() })
}

#[inline(always)]
pub(crate) fn write_row<T: Plain>(words: &[AtomicU32], row: &Row<T>) -> Option<()> {
    let target = words.get(..LANES * size_of::<T>() / 4)?;
    // SAFETY: as above, and atomics may be written through a shared reference.
    unsafe {
        target
            .as_ptr()
            .cast::<[T; LANES]>()
            .cast_mut()
            .write_unaligned(row.0)
    };
    Some(())
}

pub(crate) trait Plain: Copy {}
impl Plain for u32 {}
impl Plain for u64 {}
