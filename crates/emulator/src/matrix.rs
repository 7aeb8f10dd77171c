//! How the tensor cores spread a matrix over a warp's registers.
//!
//! The lanes form eight groups of four. One register of all lanes holds a tile: each group has one
//! line of it, and each lane of the group a few neighbouring elements of that line. Lines are rows,
//! except in the right factor, where they are columns.

use cuwhy_ptx::ir::{MatrixRole, MatrixShape, ScalarType};

use crate::formula::{IntegerType, NumberType};
use crate::lanes::{LANES, Slot};
use crate::softfloat::{FloatFormat, Rounding, TinyFormat};

const GROUPS: usize = 8;
const GROUP_LANES: usize = 4;

/// What a whole warp does with its registers in one step.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MatrixStep {
    Multiply(Box<MatrixProduct>),
    Rearrange(Rearrangement),
}

/// `sum = left * right + addend`
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MatrixProduct {
    pub left: Fragment,
    pub right: Fragment,
    pub addend: Fragment,
    pub sum: Fragment,
    /// An integer result is kept in its type's range.
    pub saturates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ElementType {
    Usual(NumberType),
    Tiny(TinyFormat),
    /// A 32-bit float whose lowest bits are ignored.
    Tensor,
}

impl ElementType {
    fn of(of_type: ScalarType) -> Option<Self> {
        if of_type.is_pair || of_type.bits < 8 {
            return None;
        }
        if of_type == ScalarType::TF32 {
            return Some(Self::Tensor);
        }
        let tiny = TinyFormat::of(of_type).map(Self::Tiny);
        tiny.or(NumberType::of(of_type).map(Self::Usual))
    }

    /// Any sum of products of the integers is exact as a float too.
    #[inline(always)]
    pub(crate) fn value(self, bits: u64) -> f64 {
        match self {
            Self::Usual(NumberType::Float(format)) => format.value(bits),
            Self::Usual(NumberType::Integer(of_type)) => of_type.value(bits) as i64 as f64,
            Self::Tiny(format) => format.value(bits),
            Self::Tensor => FloatFormat::Tensor.value(bits >> 13),
        }
    }

    #[inline(always)]
    pub(crate) fn bits(self, value: f64, saturates: bool) -> u64 {
        match self {
            Self::Usual(NumberType::Float(FloatFormat::Single)) if !value.is_nan() => {
                (value as f32).to_bits().into()
            }
            Self::Usual(NumberType::Float(format)) => format.round(value.into(), Rounding::Nearest),
            Self::Usual(NumberType::Integer(IntegerType::S32)) if saturates => value as i32 as u64,
            _ => value as i64 as u64,
        }
    }
}

/// A matrix in a warp's registers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fragment {
    /// There may be more than it needs. The rest then repeat the first ones.
    pub registers: Vec<Slot>,
    pub element: ElementType,
    pub element_bits: usize,
    pub lines: usize,
    pub line_length: usize,
    /// How many neighbouring elements a lane has in one tile.
    pub run: usize,
    is_right_factor: bool,
}

/// Where one of each lane's elements is: in its registers, and in the matrix for lane 0.
#[derive(Clone, Copy)]
pub(crate) struct ElementPlace {
    pub register: Slot,
    pub shift: usize,
    pub line: usize,
    pub along: usize,
}

impl Fragment {
    /// `None` unless the registers suit it.
    pub(crate) fn new(
        role: MatrixRole,
        shape: MatrixShape,
        of_type: ScalarType,
        registers: Vec<Slot>,
    ) -> Option<Self> {
        let element = ElementType::of(of_type)?;
        let [m, n, k] = shape.sizes();
        let element_bits = usize::from(of_type.bits);
        let per_register = 32usize.div_ceil(element_bits);
        let (lines, line_length, run) = match role {
            MatrixRole::Left => (m, k, per_register),
            MatrixRole::Right => (n, k, per_register),
            MatrixRole::Addend | MatrixRole::Sum => (m, n, 2),
        };
        let fragment = Self {
            registers,
            element,
            element_bits,
            lines,
            line_length,
            run,
            is_right_factor: role == MatrixRole::Right,
        };
        let has_width = |register: &Slot| register.is_wide == (element_bits == 64);
        let fits = line_length.is_multiple_of(GROUP_LANES * run)
            && run >= per_register
            && fragment.registers.len() >= fragment.registers_needed()
            && fragment.registers.iter().all(has_width);
        fits.then_some(fragment)
    }

    pub(crate) fn elements_per_register(&self) -> usize {
        32usize.div_ceil(self.element_bits)
    }

    fn elements_per_lane(&self) -> usize {
        self.lines * self.line_length / LANES
    }

    pub(crate) fn registers_needed(&self) -> usize {
        self.elements_per_lane() / self.elements_per_register()
    }

    pub(crate) fn lines_are_rows(&self) -> bool {
        !self.is_right_factor
    }

    /// In the order of the registers.
    pub(crate) fn places(&self) -> impl Iterator<Item = ElementPlace> {
        let tile_length = GROUP_LANES * self.run;
        (0..self.elements_per_lane()).map(move |index| {
            // Tiles go down the columns first.
            let tile = index / self.run;
            let (line_tile, along_tile) = if self.is_right_factor {
                let tiles_along = self.line_length / tile_length;
                (tile / tiles_along, tile % tiles_along)
            } else {
                let tiles_down = self.lines / GROUPS;
                (tile % tiles_down, tile / tiles_down)
            };
            ElementPlace {
                register: self.registers[index / self.elements_per_register()],
                shift: index % self.elements_per_register() * self.element_bits,
                line: GROUPS * line_tile,
                along: tile_length * along_tile + index % self.run,
            }
        })
    }

    /// The element's number in the matrix, counted line by line.
    #[inline(always)]
    pub(crate) fn index_of(&self, place: ElementPlace, lane: usize) -> usize {
        let line = place.line + lane / GROUP_LANES;
        line * self.line_length + place.along + lane % GROUP_LANES * self.run
    }

    pub(crate) fn address_of(&self, place: ElementPlace, lines_are_dense: bool) -> ElementAddress {
        ElementAddress {
            line: place.line as u8,
            along: place.along as u8,
            run: self.run as u8,
            size: (self.element_bits / 8) as u8,
            lines_are_dense,
        }
    }
}

/// Where in memory each lane's element is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ElementAddress {
    line: u8,
    along: u8,
    run: u8,
    size: u8,
    /// A line's elements are neighbours there.
    lines_are_dense: bool,
}

impl ElementAddress {
    pub(crate) fn evaluate(self, matrix: u64, lane: u64, stride: u64) -> u64 {
        let line = u64::from(self.line) + lane / GROUP_LANES as u64;
        let along = u64::from(self.along) + lane % GROUP_LANES as u64 * u64::from(self.run);
        let stride = u64::from(stride as u32);
        let index = if self.lines_are_dense {
            line * stride + along
        } else {
            along * stride + line
        };
        matrix.wrapping_add(index * u64::from(self.size))
    }
}

/// Moves 16-bit elements between lanes, for matrices of 8 by 8.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rearrangement {
    pub from: TileForm,
    pub to: TileForm,
    pub transposes: bool,
    /// 1, 2 or 4.
    pub matrices: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TileForm {
    /// A register for each matrix, as the tensor cores take it.
    Spread(Vec<Slot>),
    /// Each lane has one row, as it is in memory. Lanes beyond the last row repeat the first ones.
    Rows([Slot; 4]),
}

/// Half of a register, in one lane.
#[derive(Clone, Copy)]
pub(crate) struct HalfPlace {
    pub register: Slot,
    pub lane: usize,
    pub shift: usize,
}

impl TileForm {
    pub(crate) fn registers(&self) -> &[Slot] {
        match self {
            Self::Spread(registers) => registers,
            Self::Rows(registers) => registers,
        }
    }
}

impl Rearrangement {
    /// Where the low or the high half of a lane's nth result comes from.
    #[inline(always)]
    pub(crate) fn source_of(&self, result: usize, lane: usize, half: usize) -> HalfPlace {
        let (matrix, mut row, pair) = match self.to {
            TileForm::Spread(_) => (result, lane / GROUP_LANES, lane % GROUP_LANES),
            TileForm::Rows(_) => (lane / GROUPS % self.matrices, lane % GROUPS, result),
        };
        let mut column = 2 * pair + half;
        if self.transposes {
            (row, column) = (column, row);
        }
        let (register, lane) = match &self.from {
            TileForm::Spread(registers) => (registers[matrix], GROUP_LANES * row + column / 2),
            TileForm::Rows(registers) => (registers[column / 2], GROUPS * matrix + row),
        };
        HalfPlace {
            register,
            lane,
            shift: 16 * (column % 2),
        }
    }
}
