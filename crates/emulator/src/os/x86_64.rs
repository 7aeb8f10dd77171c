//! The processor's 256-bit vector instructions. Without them everything still works, more slowly.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::sync::atomic::AtomicU32;

use crate::lanes::{LaneMask, LaneRow};

/// Proof that the processor has them.
#[derive(Clone, Copy)]
pub(crate) struct Vectors(());

#[inline(always)]
fn narrow_vectors(row: &LaneRow<u32>) -> &[__m256i; 4] {
    // SAFETY: the two have the same size and alignment, and any bits are a valid vector.
    unsafe { transmute(row) }
}

#[inline(always)]
fn wide_vectors(row: &LaneRow<u64>) -> &[__m256i; 8] {
    // SAFETY: the two have the same size and alignment, and any bits are a valid vector.
    unsafe { transmute(row) }
}

impl Vectors {
    pub(crate) fn detect() -> Option<Self> {
        let is_present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi2");
        is_present.then_some(Self(()))
    }

    /// Runs `body` compiled for vectors. That reaches only as far as `#[inline(always)]` does.
    #[inline(always)]
    pub(crate) fn run<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,bmi2")]
        fn with_vectors<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `self` proves the features.
        unsafe { with_vectors(body) }
    }

    /// The lanes in which a predicate is true.
    #[inline(always)]
    pub(crate) fn true_lanes(self, predicate: &LaneRow<u32>) -> LaneMask {
        let mut bits = 0;
        for (index, &vector) in narrow_vectors(predicate).iter().enumerate() {
            // SAFETY: `self` proves the features.
            let top_bits = unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(vector)) };
            bits |= (top_bits as u32) << (8 * index);
        }
        LaneMask::new(bits)
    }

    /// For each lane, the value of the lane that it names.
    #[inline(always)]
    pub(crate) fn pick_lanes(self, values: &LaneRow<u32>, sources: &LaneRow<u32>) -> [u32; 32] {
        let values = narrow_vectors(values);
        let mut picked = *narrow_vectors(sources);
        // SAFETY: `self` proves the features, and the results have the size of a row.
        unsafe {
            for sources in &mut picked {
                let mut from = [_mm256_setzero_ps(); 4];
                for (moved, &vector) in from.iter_mut().zip(values) {
                    *moved = _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(vector, *sources));
                }
                // A blend looks at the top bit. The fourth and the fifth bit of a source name its vector.
                let is_odd = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(*sources));
                let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<27>(*sources));
                let low = _mm256_blendv_ps(from[0], from[1], is_odd);
                let high = _mm256_blendv_ps(from[2], from[3], is_odd);
                *sources = _mm256_castps_si256(_mm256_blendv_ps(low, high, is_high));
            }
            transmute(picked)
        }
    }

    /// Whether each of these lanes holds `first + lane * step`.
    #[inline(always)]
    pub(crate) fn is_narrow_progression(
        self,
        row: &LaneRow<u32>,
        lanes: LaneMask,
        first: u32,
        step: u32,
    ) -> bool {
        // SAFETY: `self` proves the features.
        unsafe {
            let step = _mm256_set1_epi32(step as i32);
            let offsets = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), step);
            let mut expected = _mm256_add_epi32(_mm256_set1_epi32(first as i32), offsets);
            let mut lane_bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
            let mut wrong_lanes = _mm256_setzero_si256();
            for &values in narrow_vectors(row) {
                let is_right = _mm256_cmpeq_epi32(values, expected);
                let wrong_here = _mm256_andnot_si256(is_right, lane_bits);
                wrong_lanes = _mm256_or_si256(wrong_lanes, wrong_here);
                // On to the next eight lanes.
                expected = _mm256_add_epi32(expected, _mm256_slli_epi32::<3>(step));
                lane_bits = _mm256_slli_epi32::<8>(lane_bits);
            }
            _mm256_testz_si256(wrong_lanes, _mm256_set1_epi32(lanes.bits as i32)) != 0
        }
    }

    /// Whether each of these lanes holds `first + lane * step`.
    #[inline(always)]
    pub(crate) fn is_wide_progression(
        self,
        row: &LaneRow<u64>,
        lanes: LaneMask,
        first: u64,
        step: u32,
    ) -> bool {
        // SAFETY: `self` proves the features.
        unsafe {
            let step = _mm256_set1_epi64x(step.into());
            let offsets = _mm256_mul_epu32(_mm256_setr_epi64x(0, 1, 2, 3), step);
            let mut expected = _mm256_add_epi64(_mm256_set1_epi64x(first as i64), offsets);
            let mut lane_bits = _mm256_setr_epi64x(1, 2, 4, 8);
            let mut wrong_lanes = _mm256_setzero_si256();
            for &values in wide_vectors(row) {
                let is_right = _mm256_cmpeq_epi64(values, expected);
                let wrong_here = _mm256_andnot_si256(is_right, lane_bits);
                wrong_lanes = _mm256_or_si256(wrong_lanes, wrong_here);
                // On to the next four lanes.
                expected = _mm256_add_epi64(expected, _mm256_slli_epi64::<2>(step));
                lane_bits = _mm256_slli_epi64::<4>(lane_bits);
            }
            _mm256_testz_si256(wrong_lanes, _mm256_set1_epi64x(lanes.bits.into())) != 0
        }
    }
}

/// Calls `body`, which must be `#[inline(always)]`, as a function of its own that uses vectors if
/// there are any. Many small functions compile far faster than one that holds them all.
#[inline(always)]
pub(crate) fn call_apart<A, B, C>(
    vectors: Option<Vectors>,
    a: A,
    b: B,
    c: C,
    body: impl Fn(A, B, C),
) {
    #[inline(never)]
    #[target_feature(enable = "avx2,fma,bmi2")]
    fn with_vectors<A, B, C>(body: impl Fn(A, B, C), a: A, b: B, c: C) {
        body(a, b, c);
    }
    #[inline(never)]
    fn without_vectors<A, B, C>(body: impl Fn(A, B, C), a: A, b: B, c: C) {
        body(a, b, c);
    }
    match vectors {
        // SAFETY: the value proves the features.
        Some(Vectors(())) => unsafe { with_vectors(body, a, b, c) },
        None => without_vectors(body, a, b, c),
    }
}

/// The next warps will want what follows, and come too slowly for the processor to notice that.
#[inline(always)]
pub(crate) fn prefetch_after(words: &[AtomicU32]) {
    for distance in [512, 576] {
        let ahead = words.as_ptr().cast::<i8>().wrapping_add(distance);
        // SAFETY: a prefetch never faults, and changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(ahead) };
    }
}
