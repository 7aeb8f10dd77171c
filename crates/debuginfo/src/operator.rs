//! Arithmetic that names no processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NumberKind {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inequality {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A width is in bytes: 1, 2, 4 or 8. Unless an operator names its operands' width, that is the
/// result's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    /// The upper half of the whole product.
    MultiplyHigh(NumberKind),
    Divide(NumberKind),
    Remainder(NumberKind),
    Min(NumberKind),
    Max(NumberKind),
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight(NumberKind),
    AddFloats,
    SubtractFloats,
    MultiplyFloats,
    /// 1 or 0.
    Compare {
        relation: Inequality,
        kind: NumberKind,
        width: u8,
    },
    /// The first operand if the third is not 0, and otherwise the second.
    Select,
    /// A float becomes an integer by losing its fraction.
    Convert {
        from: NumberKind,
        width: u8,
        to: NumberKind,
    },
}

pub fn low_bytes(value: u64, width: u8) -> u64 {
    value & !u64::MAX.unbounded_shl(8 * u32::from(width))
}

pub fn signed(value: u64, width: u8) -> i64 {
    let unused = 64 - 8 * u32::from(width.clamp(1, 8));
    (value << unused) as i64 >> unused
}

pub fn float(bits: u64, width: u8) -> f64 {
    if width == 4 {
        f32::from_bits(bits as u32).into()
    } else {
        f64::from_bits(bits)
    }
}

/// A double has enough digits that rounding twice gives what single precision would.
pub fn float_bits(value: f64, width: u8) -> u64 {
    if width == 4 {
        (value as f32).to_bits().into()
    } else {
        value.to_bits()
    }
}

impl NumberKind {
    /// What the bits of an integer stand for.
    pub fn integer(self, bits: u64, width: u8) -> i128 {
        match self {
            Self::Unsigned => low_bytes(bits, width).into(),
            Self::Signed | Self::Float => signed(bits, width).into(),
        }
    }
}

impl Inequality {
    fn holds(self, order: std::cmp::Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }

    /// The same, with its operands the other way round.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }
}

impl Operator {
    /// `None` where processors differ or fault: for a division by zero, a NaN, or a float that no
    /// integer holds.
    #[inline]
    pub fn apply(self, width: u8, [a, b, c]: [u64; 3]) -> Option<u64> {
        let integers = |kind: NumberKind| (kind.integer(a, width), kind.integer(b, width));
        let on_floats = |operation: fn(f64, f64) -> f64| {
            let result = operation(float(a, width), float(b, width));
            (!result.is_nan()).then(|| float_bits(result, width))
        };
        let result = match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(b as u32),
            Self::ShiftRight(kind) => kind.integer(a, width).unbounded_shr(b as u32) as u64,
            Self::Select if c != 0 => a,
            Self::Select => b,
            Self::AddFloats => on_floats(|a, b| a + b)?,
            Self::SubtractFloats => on_floats(|a, b| a - b)?,
            Self::MultiplyFloats => on_floats(|a, b| a * b)?,
            Self::Divide(NumberKind::Float) => on_floats(|a, b| a / b)?,
            Self::MultiplyHigh(kind) => {
                let (a, b) = integers(kind);
                (a.wrapping_mul(b) >> (8 * width)) as u64
            }
            Self::Divide(kind) => {
                let (a, b) = integers(kind);
                a.checked_div(b)? as u64
            }
            Self::Remainder(kind) => {
                let (a, b) = integers(kind);
                a.checked_rem(b)? as u64
            }
            Self::Min(kind) if order(kind, width, a, b)?.is_lt() => a,
            Self::Max(kind) if order(kind, width, a, b)?.is_gt() => a,
            Self::Min(_) | Self::Max(_) => b,
            Self::Compare {
                relation,
                kind,
                width,
            } => relation.holds(order(kind, width, a, b)?).into(),
            Self::Convert {
                from,
                width: from_width,
                to,
            } => convert(a, (from, from_width), (to, width))?,
        };
        Some(low_bytes(result, width))
    }
}

fn order(kind: NumberKind, width: u8, a: u64, b: u64) -> Option<std::cmp::Ordering> {
    match kind {
        NumberKind::Float => float(a, width).partial_cmp(&float(b, width)),
        _ => Some(kind.integer(a, width).cmp(&kind.integer(b, width))),
    }
}

fn convert(bits: u64, from: (NumberKind, u8), to: (NumberKind, u8)) -> Option<u64> {
    let ((from_kind, from_width), (to_kind, to_width)) = (from, to);
    if from_kind != NumberKind::Float {
        let integer = from_kind.integer(bits, from_width);
        return Some(match (to_kind, to_width) {
            (NumberKind::Float, 4) => (integer as f32).to_bits().into(),
            (NumberKind::Float, _) => (integer as f64).to_bits(),
            _ => integer as u64,
        });
    }
    let value = float(bits, from_width);
    if value.is_nan() {
        return None;
    }
    if to_kind == NumberKind::Float {
        return Some(float_bits(value, to_width));
    }
    let whole = value as i128;
    (to_kind.integer(whole as u64, to_width) == whole).then_some(whole as u64)
}
