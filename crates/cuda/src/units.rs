//! Addresses and sizes, as types that can't be mistaken for each other or for a count.

use core::fmt;
use core::ops::{Add, Sub};

/// Defines a wrapper that is saved, and laid out in memory, as the plain number.
macro_rules! number_type {
    ($(#[$documentation:meta])* $name:ident($inner:ty)) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(
            not(agent_image),
            derive(
                serde::Serialize,
                serde::Deserialize,
                zerocopy::FromBytes,
                zerocopy::IntoBytes,
                zerocopy::Immutable
            )
        )]
        #[repr(transparent)]
        pub struct $name(pub $inner);
    };
}
pub(crate) use number_type;

number_type! {
    /// A pointer that the program holds. CUDA gives the CPU and the GPU one range of addresses, so the number alone
    /// does not say whose memory it is in.
    Address(u64)
}

number_type! {
    /// An address that the program's CPU code is meant to read or write.
    HostAddress(u64)
}

number_type! {
    /// An address that kernels are meant to read or write.
    DeviceAddress(u64)
}

number_type! {
    /// A size, or a distance between two addresses. Sums saturate, since a program may pass any number as a size.
    Bytes(u64)
}

impl Bytes {
    pub const ZERO: Self = Self(0);

    pub const fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    /// One of so many equal parts. No parts count as one.
    pub fn divided_by(self, parts: u64) -> Self {
        Self(self.0 / parts.max(1))
    }

    /// How many whole elements of that size fit in it.
    pub fn count_of(self, element: Self) -> u64 {
        self.0 / element.0.max(1)
    }
}

impl Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

macro_rules! address_operations {
    ($($name:ident),*) => {$(
        impl $name {
            pub const NULL: Self = Self(0);

            pub const fn is_null(self) -> bool {
                self.0 == 0
            }

            /// `None` if this address lies before `start`.
            pub fn distance_from(self, start: Self) -> Option<Bytes> {
                self.0.checked_sub(start.0).map(Bytes)
            }

            /// Negative if this address lies before `start`.
            pub fn offset_from(self, start: impl Into<Address>) -> i64 {
                self.0.wrapping_sub(start.into().0) as i64
            }

            /// How far it lies past the last multiple of `alignment`.
            pub fn misalignment(self, alignment: Bytes) -> Bytes {
                Bytes(self.0 % alignment.0.max(1))
            }
        }

        /// Wraps round, as the processor's own arithmetic does.
        impl Add<Bytes> for $name {
            type Output = Self;

            fn add(self, distance: Bytes) -> Self {
                Self(self.0.wrapping_add(distance.0))
            }
        }

        impl Sub<Bytes> for $name {
            type Output = Self;

            fn sub(self, distance: Bytes) -> Self {
                Self(self.0.wrapping_sub(distance.0))
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

address_operations!(Address, HostAddress, DeviceAddress);

impl Address {
    /// Of a value in this process, for code outside Rust to read.
    #[inline(always)]
    pub fn of<T: ?Sized>(value: &T) -> Self {
        Self(core::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64)
    }

    /// The same, for such code to write.
    #[inline(always)]
    pub fn of_mut<T: ?Sized>(value: &mut T) -> Self {
        Self(core::ptr::from_mut(value).cast::<u8>().expose_provenance() as u64)
    }
}

impl From<HostAddress> for Address {
    fn from(address: HostAddress) -> Self {
        Self(address.0)
    }
}

impl From<DeviceAddress> for Address {
    fn from(address: DeviceAddress) -> Self {
        Self(address.0)
    }
}

/// Wide enough for a difference of two sizes, with its sign.
impl From<Bytes> for i128 {
    fn from(Bytes(size): Bytes) -> Self {
        size.into()
    }
}
