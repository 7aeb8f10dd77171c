//! The elements of a texture, and how they become results.

use cuwhy_cuda::structs::ChannelFormat;

use crate::softfloat::{Exact, FloatFormat, Rounding};
use crate::window::ObjectWindow;

#[derive(Clone, Copy, PartialEq)]
enum ChannelKind {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy)]
pub(crate) struct TexelFormat {
    kind: ChannelKind,
    channels: u32,
    /// Of each channel.
    bits: u32,
}

impl TexelFormat {
    /// `None` for one that no GPU has.
    pub(crate) fn new(described: ChannelFormat) -> Option<Self> {
        let bits = described.bits[0];
        let kind = match (described.kind, bits) {
            (0, 8 | 16 | 32) => ChannelKind::Signed,
            (1, 8 | 16 | 32) => ChannelKind::Unsigned,
            (2, 16 | 32) => ChannelKind::Float,
            _ => return None,
        };
        let channels = match described.bits {
            [_, 0, 0, 0] => 1,
            all if all == [bits, bits, 0, 0] => 2,
            all if all == [bits; 4] => 4,
            _ => return None,
        };
        Some(Self {
            kind,
            channels,
            bits,
        })
    }

    /// Of one element, in bytes.
    pub(crate) fn size(self) -> u64 {
        (self.channels * self.bits / 8).into()
    }

    pub(crate) fn is_float(self) -> bool {
        self.kind == ChannelKind::Float
    }

    pub(crate) fn can_be_a_fraction(self) -> bool {
        !self.is_float() && self.bits < 32
    }

    pub(super) fn channels(self) -> usize {
        self.channels as usize
    }

    /// One channel of the element at an address, widened to 32 bits.
    #[inline]
    pub(super) fn read(self, window: &ObjectWindow, address: u64, channel: usize) -> u32 {
        let size = u64::from(self.bits / 8);
        self.widened(window.read(address + size * channel as u64, size) as u32)
    }

    /// The bits above a channel's own are ignored.
    #[inline]
    pub(super) fn widened(self, bits: u32) -> u32 {
        let unused = 32 - self.bits;
        let raised = bits << unused;
        match self.kind {
            ChannelKind::Signed => (raised as i32 >> unused) as u32,
            ChannelKind::Float if self.bits == 16 => {
                (FloatFormat::Half.value((raised >> unused).into()) as f32).to_bits()
            }
            ChannelKind::Unsigned | ChannelKind::Float => raised >> unused,
        }
    }

    /// What `read` has given, as a number.
    #[inline]
    pub(super) fn number(self, bits: u32) -> f64 {
        match self.kind {
            ChannelKind::Float => f32::from_bits(bits).into(),
            ChannelKind::Signed | ChannelKind::Unsigned => (bits as i32).into(),
        }
    }

    /// A whole number as a fraction of the largest.
    pub(super) fn fraction(self, bits: u32) -> f32 {
        let value_bits = self.bits - u32::from(self.kind == ChannelKind::Signed);
        let largest = (1u32 << value_bits) - 1;
        (bits as i32 as f32 / largest as f32).max(-1.0)
    }

    /// `sum` is of numbers whose weights add up to 256. A GPU blends whole numbers to a fraction of 16 bits.
    pub(super) fn blended(self, sum: f64) -> f32 {
        let whole = sum as i64;
        let (numerator, largest) = match (self.kind, self.bits) {
            (ChannelKind::Float, 16) => {
                let half = FloatFormat::Half.round(Exact::from(sum / 256.0), Rounding::Nearest);
                return FloatFormat::Half.value(half) as f32;
            }
            (ChannelKind::Float, _) => return (sum / 256.0) as f32,
            (ChannelKind::Unsigned, 8) => ((whole * 257 + 128) >> 8, u16::MAX.into()),
            (ChannelKind::Unsigned, _) => ((whole + 128) >> 8, u16::MAX.into()),
            (ChannelKind::Signed, 8) => {
                (whole + (((whole >> 4) * 257 + 1024) >> 11), i16::MAX.into())
            }
            (ChannelKind::Signed, _) => ((whole + 128) >> 8, f32::from(i16::MAX)),
        };
        (numerator as f32 / largest).max(-1.0)
    }
}
