//! Which elements a texture's coordinates mean, and how they are blended.
//!
//! A GPU works in steps of 1/256 here. Where it rounds, and which way, was measured on an H100.

use cuwhy_ptx::ir::Geometry;

use super::{AddressMode, Image, Sampler};
use crate::memory::DeviceMemory;
use crate::window::ObjectWindow;

/// All of a result's weights add up to this.
const WHOLE: i64 = 256;
/// A normalised coordinate is cut to a multiple of one over this.
const NORMALISED_STEPS: f64 = (1 << 21) as f64;
/// Further out than any image reaches.
const FAR: f64 = 1e12;

/// A place in a texture, as an instruction gives it.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub geometry: Geometry,
    pub coordinates: [f32; 3],
    pub layer: u32,
    pub level: f32,
}

/// A place in one image.
struct Location {
    /// In elements. Only the first `dimensions` count.
    position: [f64; 3],
    dimensions: usize,
    slice: i64,
}

/// A sampler, with the memory of each of its levels.
pub(crate) struct Sampling<'a> {
    sampler: &'a Sampler,
    windows: Vec<ObjectWindow<'a>>,
}

/// The face that a direction points at, and the place on it from 0 to 1.
fn on_a_cube([x, y, z]: [f32; 3]) -> (u64, [f32; 3]) {
    let (face, across, down, major) = if z.abs() >= x.abs().max(y.abs()) {
        if z >= 0.0 {
            (4, x, -y, z)
        } else {
            (5, -x, -y, -z)
        }
    } else if y.abs() >= x.abs() {
        if y >= 0.0 {
            (2, x, z, y)
        } else {
            (3, x, -z, -y)
        }
    } else if x >= 0.0 {
        (0, -z, -y, x)
    } else {
        (1, z, -y, -x)
    };
    (
        face,
        [
            (across / major + 1.0) / 2.0,
            (down / major + 1.0) / 2.0,
            0.0,
        ],
    )
}

/// The element before a position, and the weight of the one after it.
fn between_elements(position: f64) -> (i64, i64) {
    let steps = ((position - 0.5) * WHOLE as f64 + 0.5).floor() as i64;
    (steps.div_euclid(WHOLE), steps.rem_euclid(WHOLE))
}

/// Shares a weight among four neighbours, row by row.
fn shared_out(weight: i64, right: i64, below: i64) -> [i64; 4] {
    let of_right = (weight * right + WHOLE / 2) / WHOLE;
    let of_left = weight - of_right;
    let below_right = (of_right * below + WHOLE / 2) / WHOLE;
    let below_left = (of_left * below + WHOLE / 2 - 1) / WHOLE;
    [
        of_left - below_left,
        of_right - below_right,
        below_left,
        below_right,
    ]
}

/// `None` for the border.
fn addressed(mode: AddressMode, index: i64, size: u64) -> Option<u64> {
    let size = size as i64;
    let inside = match mode {
        _ if (0..size).contains(&index) => index,
        AddressMode::Wrap => index.rem_euclid(size),
        AddressMode::Clamp => index.clamp(0, size - 1),
        AddressMode::Mirror => {
            let turn = index.rem_euclid(2 * size);
            turn.min(2 * size - 1 - turn)
        }
        AddressMode::Border => return None,
    };
    Some(inside as u64)
}

impl<'a> Sampling<'a> {
    /// `None` if its memory has been freed.
    pub(crate) fn new(sampler: &'a Sampler, memory: &'a DeviceMemory) -> Option<Self> {
        let mut windows = Vec::new();
        for image in &sampler.levels {
            windows.push(memory.containing(image.start)?.window());
        }
        Some(Self { sampler, windows })
    }

    pub(crate) fn first_level(&self) -> (&Image, &ObjectWindow<'a>) {
        (&self.sampler.levels[0], &self.windows[0])
    }

    /// Outside the image it gives 0.
    pub(crate) fn fetch(&self, geometry: Geometry, mut index: [i64; 3], layer: u32) -> [u32; 4] {
        let (image, _) = self.first_level();
        if geometry.has_layers() {
            index[2] = layer.into();
        }
        if (0..3).any(|axis| index[axis] as u64 >= image.size[axis]) {
            return [0; 4];
        }
        self.unblended(0, index, 3)
    }

    pub(crate) fn gather(&self, point: Point, channel: usize) -> [u32; 4] {
        let location = self.locate(point, 0);
        let [(x, _), (y, _), _] = location.position.map(between_elements);
        let corners = [(x, y + 1), (x + 1, y + 1), (x + 1, y), (x, y)];
        corners.map(|(x, y)| self.unblended(0, [x, y, location.slice], 2)[channel])
    }

    pub(crate) fn sample(&self, point: Point) -> [u32; 4] {
        let sampler = self.sampler;
        let (level, of_next) = self.levels_at(point.level);
        if !sampler.is_filtered && of_next == 0 {
            let location = self.locate(point, level);
            return self.unblended(level, location.nearest(), location.dimensions);
        }
        let mut sums = [0.0; 4];
        self.add_level(&mut sums, point, level, WHOLE - of_next);
        if of_next > 0 {
            self.add_level(&mut sums, point, level + 1, of_next);
        }
        let format = sampler.levels[0].format;
        sums.map(|sum| format.blended(sum).to_bits())
    }

    /// A level, and the weight of the one after it.
    fn levels_at(&self, asked: f32) -> (usize, i64) {
        let sampler = self.sampler;
        let [least, most] = sampler.level_range;
        let last = (sampler.levels.len() - 1) as f32;
        let level = (asked + sampler.level_bias)
            .max(least)
            .min(most)
            .max(0.0)
            .min(last);
        let steps = (level * WHOLE as f32) as i64;
        if sampler.blends_levels {
            return ((steps / WHOLE) as usize, steps % WHOLE);
        }
        (((steps + WHOLE / 2) / WHOLE) as usize, 0)
    }

    fn locate(&self, point: Point, level: usize) -> Location {
        let size = self.sampler.levels[level].size;
        let mut coordinates = point.coordinates;
        let mut dimensions = point.geometry.coordinates();
        let mut slice = u64::from(point.layer).min(size[2] - 1);
        let is_a_cube = matches!(point.geometry, Geometry::Cube | Geometry::Cubes);
        if is_a_cube {
            let face;
            (face, coordinates) = on_a_cube(coordinates);
            dimensions = 2;
            slice = 6 * slice.min((size[2] - 1) / 6) + face;
        }
        let mut position = [0.5; 3];
        for axis in 0..dimensions {
            let mut along = f64::from(coordinates[axis]);
            if self.sampler.is_normalised || is_a_cube {
                along = (along * NORMALISED_STEPS).floor() / NORMALISED_STEPS * size[axis] as f64;
            }
            position[axis] = if along.is_nan() {
                0.0
            } else {
                along.clamp(-FAR, FAR)
            };
        }
        // A line is sampled as a plane at its top edge, so half of a filtered result may be the border.
        if point.geometry == Geometry::Line && self.sampler.modes[1] == AddressMode::Border {
            (dimensions, position[1]) = (2, 0.0);
        }
        Location {
            position,
            dimensions,
            slice: slice as i64,
        }
    }

    fn add_level(&self, sums: &mut [f64; 4], point: Point, level: usize, weight: i64) {
        let location = self.locate(point, level);
        let Image { format, size, .. } = self.sampler.levels[level];
        let mut add = |index, weight: i64| {
            // An infinity that has no weight must not make a NaN.
            if weight == 0 {
                return;
            }
            let channels = self.element(level, index, location.dimensions);
            for (sum, bits) in sums
                .iter_mut()
                .zip(channels.unwrap_or_else(|| self.raw_border()))
            {
                *sum += format.number(bits) * weight as f64;
            }
        };
        if !self.sampler.is_filtered {
            return add(location.nearest(), weight);
        }
        let mut position = location.position;
        // Where both neighbours are the edge, one has all of the weight. That shows in the rounding.
        for (axis, along) in position.iter_mut().enumerate() {
            if self.sampler.modes[axis] == AddressMode::Clamp {
                *along = along.clamp(0.5, size[axis] as f64 - 0.5);
            }
        }
        let [(x, right), (y, below), (z, behind)] = position.map(between_elements);
        let of_behind = (weight * behind + WHOLE / 2) / WHOLE;
        for (z, weight) in [(z, weight - of_behind), (z + 1, of_behind)] {
            for (corner, weight) in (0..).zip(shared_out(weight, right, below)) {
                add([x + corner % 2, y + corner / 2, z + location.slice], weight);
            }
        }
    }

    /// The border, in the units of the elements.
    fn raw_border(&self) -> [u32; 4] {
        let sampler = self.sampler;
        let format = sampler.levels[0].format;
        if format.is_float() {
            return sampler.border;
        }
        if !sampler.reads_fractions {
            return sampler.border.map(|bits| format.widened(bits));
        }
        let step = format.fraction(1);
        sampler
            .border
            .map(|bits| (f32::from_bits(bits).clamp(-1.0, 1.0) / step).round() as i32 as u32)
    }

    fn unblended(&self, level: usize, index: [i64; 3], dimensions: usize) -> [u32; 4] {
        let format = self.sampler.levels[level].format;
        let channels = self
            .element(level, index, dimensions)
            .unwrap_or_else(|| self.raw_border());
        if self.sampler.reads_fractions {
            return channels.map(|bits| format.fraction(bits).to_bits());
        }
        channels
    }

    /// `None` for the border. The modes are only for the first `dimensions` indices.
    #[inline]
    fn element(&self, level: usize, index: [i64; 3], dimensions: usize) -> Option<[u32; 4]> {
        let image = &self.sampler.levels[level];
        let mut inside = [0; 3];
        for axis in 0..3 {
            let mode = if axis < dimensions {
                self.sampler.modes[axis]
            } else {
                AddressMode::Clamp
            };
            inside[axis] = addressed(mode, index[axis], image.size[axis])?;
        }
        let address = image.row_start(inside[1], inside[2]) + inside[0] * image.format.size();
        let mut channels = [0; 4];
        for (channel, bits) in channels
            .iter_mut()
            .enumerate()
            .take(image.format.channels())
        {
            *bits = image.format.read(&self.windows[level], address, channel);
        }
        Some(channels)
    }
}

impl Location {
    fn nearest(&self) -> [i64; 3] {
        let [x, y, z] = self.position.map(|along| along.floor() as i64);
        [x, y, z + self.slice]
    }
}
