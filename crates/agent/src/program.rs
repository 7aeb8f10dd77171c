//! Reads what the program's pointers point to. A bad pointer gives `None`, and does no harm.

use core::mem::MaybeUninit;

use cuwhy_cuda::{Address, Array, Bytes, CallingProgram, Plain};

use crate::handles;
use crate::x86_64::supervisor::peek;

pub(crate) struct ThisProgram;

impl CallingProgram for ThisProgram {
    #[inline(always)]
    fn read<T: Plain>(&self, address: Address) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        let bytes = value.as_mut_ptr().cast::<u8>();
        let size = size_of::<T>();
        if size < 8 {
            // SAFETY: the value has room for that many.
            unsafe { bytes.copy_from_nonoverlapping(short_read(address, size)?.as_ptr(), size) };
        } else {
            // The last word may overlap the one before, so that nothing past the value is read.
            for offset in (0..size).step_by(8) {
                let offset = offset.min(size - 8);
                let word = peek(address + Bytes(offset as u64))?;
                // SAFETY: those eight bytes lie inside the value.
                unsafe { bytes.add(offset).cast::<u64>().write_unaligned(word) };
            }
        }
        // SAFETY: every byte has been written, and any bytes are a valid `Plain` value.
        Some(unsafe { value.assume_init() })
    }

    fn element_size(&self, array: Array) -> Option<Bytes> {
        handles::element_size(array)
    }
}

/// Fewer than eight bytes, at the start of the result. The word that is read lies in no other pages than they do.
#[inline(always)]
fn short_read(address: Address, size: usize) -> Option<[u8; 8]> {
    let misalignment = address.0 % 8;
    let fits_in_aligned_word = misalignment + size as u64 <= 8;
    let skipped = if fits_in_aligned_word {
        misalignment
    } else {
        0
    };
    let word = peek(Address(address.0 - skipped))?;
    Some((word >> (8 * skipped)).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_any_size_is_read_at_any_alignment() {
        let bytes: [u8; 40] = core::array::from_fn(|index| index as u8);
        for offset in 0..16 {
            let address = Address::of(&bytes[offset]);
            assert_eq!(
                ThisProgram.read::<[u8; 1]>(address).unwrap(),
                bytes[offset..][..1]
            );
            assert_eq!(
                ThisProgram.read::<[u8; 4]>(address).unwrap(),
                bytes[offset..][..4]
            );
            assert_eq!(
                ThisProgram.read::<[u8; 20]>(address).unwrap(),
                bytes[offset..][..20]
            );
        }
    }
}
