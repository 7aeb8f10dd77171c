//! Textures and surfaces: what they are made of here, their elements in `format`, and sampling in `filter`.

mod filter;
mod format;

use cuwhy_ptx::ir::Geometry;

use crate::lanes::Slot;

pub(crate) use filter::{Point, Sampling};
pub(crate) use format::TexelFormat;

/// An array, or linear memory that is used as one.
#[derive(Clone, Copy)]
pub(crate) struct Image {
    pub start: u64,
    pub format: TexelFormat,
    /// None is 0. The last counts slices, layers or the faces of cubes.
    pub size: [u64; 3],
    pub pitch: u64,
}

impl Image {
    pub(crate) fn row_size(&self) -> u64 {
        self.size[0] * self.format.size()
    }

    pub(crate) fn row_start(&self, row: u64, slice: u64) -> u64 {
        self.start + (slice * self.size[1] + row) * self.pitch
    }
}

/// What a coordinate outside the image gives.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum AddressMode {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

/// A texture or a surface. A surface uses only its first level.
#[derive(Default)]
pub(crate) struct Sampler {
    /// There is at least one.
    pub levels: Vec<Image>,
    pub modes: [AddressMode; 3],
    pub is_filtered: bool,
    pub is_normalised: bool,
    /// Whole numbers are read as fractions of their largest value.
    pub reads_fractions: bool,
    /// The bits of a result.
    pub border: [u32; 4],
    pub blends_levels: bool,
    pub level_bias: f32,
    pub level_range: [f32; 2],
}

/// One instruction's use of a texture or a surface.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SamplerStep {
    pub deed: SamplerDeed,
    pub geometry: Geometry,
    pub handle: Slot,
    pub layer: Option<Slot>,
    pub coordinates: Vec<Slot>,
    pub level: Option<Slot>,
    /// What gets the results, or what is stored.
    pub values: Vec<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SamplerDeed {
    Sample,
    /// With whole coordinates, and no filter.
    Fetch,
    /// One channel of the four elements that a filter would blend.
    Gather {
        channel: usize,
    },
    Surface {
        writes: bool,
        value_size: u64,
        outside: Outside,
    },
}

/// What a surface does with a coordinate that it does not have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outside {
    Trap,
    Clamp,
    Zero,
}

impl SamplerStep {
    pub(crate) fn is_a_store(&self) -> bool {
        matches!(self.deed, SamplerDeed::Surface { writes: true, .. })
    }

    /// All that say which elements are meant.
    pub(crate) fn place_slots(&self) -> Vec<Slot> {
        let mut slots = vec![self.handle];
        slots.extend(&self.coordinates);
        slots.extend(self.layer);
        slots.extend(self.level);
        slots
    }
}
