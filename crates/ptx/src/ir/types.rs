//! The types of values, and the state spaces that they live in.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StateSpace {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TypeClass {
    Bits,
    Unsigned,
    Signed,
    Float,
    /// bfloat16.
    Brain,
    /// tf32.
    Tensor,
    /// The two floats of 8 bits, by the sizes of their exponents and fractions.
    E4M3,
    E5M2,
    Predicate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScalarType {
    pub class: TypeClass,
    /// Of one element.
    pub bits: u8,
    /// Two elements in one register, as in `f16x2`.
    pub is_pair: bool,
}

impl ScalarType {
    pub const PRED: Self = Self::new(TypeClass::Predicate, 1);
    pub const B8: Self = Self::new(TypeClass::Bits, 8);
    pub const B16: Self = Self::new(TypeClass::Bits, 16);
    pub const B32: Self = Self::new(TypeClass::Bits, 32);
    pub const B64: Self = Self::new(TypeClass::Bits, 64);
    pub const U16: Self = Self::new(TypeClass::Unsigned, 16);
    pub const U32: Self = Self::new(TypeClass::Unsigned, 32);
    pub const U64: Self = Self::new(TypeClass::Unsigned, 64);
    pub const S32: Self = Self::new(TypeClass::Signed, 32);
    pub const S64: Self = Self::new(TypeClass::Signed, 64);
    pub const F32: Self = Self::new(TypeClass::Float, 32);
    pub const F64: Self = Self::new(TypeClass::Float, 64);
    pub const TF32: Self = Self::new(TypeClass::Tensor, 32);

    pub const fn new(class: TypeClass, bits: u8) -> Self {
        Self {
            class,
            bits,
            is_pair: false,
        }
    }

    pub fn named(word: &str) -> Option<Self> {
        let (element, is_pair) = match word.strip_suffix("x2") {
            Some(element) => (element, true),
            None => (word, false),
        };
        let (class, bits) = match element.split_at_checked(1)? {
            ("p", "red") if !is_pair => return Some(Self::PRED),
            ("t", "f32") if !is_pair => return Some(Self::TF32),
            ("e", "4m3") => (TypeClass::E4M3, "8"),
            ("e", "5m2") => (TypeClass::E5M2, "8"),
            ("b", "f16") => (TypeClass::Brain, "16"),
            ("b", bits) => (TypeClass::Bits, bits),
            ("u", bits) => (TypeClass::Unsigned, bits),
            ("s", bits) => (TypeClass::Signed, bits),
            ("f", bits) => (TypeClass::Float, bits),
            _ => return None,
        };
        let bits = match bits {
            "8" => 8,
            "16" => 16,
            "32" => 32,
            "64" => 64,
            "128" => 128,
            _ => return None,
        };
        Some(Self {
            class,
            bits,
            is_pair,
        })
    }

    /// In bytes.
    pub fn size(self) -> u64 {
        let elements = if self.is_pair { 2 } else { 1 };
        elements * u64::from(self.bits.div_ceil(8))
    }

    pub fn is_float(self) -> bool {
        matches!(
            self.class,
            TypeClass::Float
                | TypeClass::Brain
                | TypeClass::Tensor
                | TypeClass::E4M3
                | TypeClass::E5M2
        )
    }

    pub fn is_signed(self) -> bool {
        self.class == TypeClass::Signed
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let pair = if self.is_pair { "x2" } else { "" };
        let class = match self.class {
            TypeClass::E4M3 => return write!(out, "e4m3{pair}"),
            TypeClass::E5M2 => return write!(out, "e5m2{pair}"),
            TypeClass::Predicate => return out.write_str("pred"),
            TypeClass::Bits => "b",
            TypeClass::Unsigned => "u",
            TypeClass::Signed => "s",
            TypeClass::Float => "f",
            TypeClass::Brain => "bf",
            TypeClass::Tensor => "tf",
        };
        write!(out, "{class}{}{pair}", self.bits)
    }
}
