//! A warp's use of a texture or a surface.

use cuwhy_evidence::{Problem, SamplerFault, UnsetUsage};

use super::launch::LaunchStop;
use super::running::RunningPath;
use crate::lanes::{LaneMask, low_bits};
use crate::texture::{Image, Outside, Point, SamplerDeed, SamplerStep, Sampling};
use crate::watch::Taint;
use crate::window::ObjectWindow;

/// The address of `size` bytes of a surface. `None` if the access does nothing.
fn surface_address(
    image: &Image,
    [first, mut row, mut slice]: [i64; 3],
    (size, writes): (u64, bool),
    outside: Outside,
) -> Result<Option<u64>, SamplerFault> {
    if first % size as i64 != 0 {
        return Err(SamplerFault::Misaligned { first, size });
    }
    let [_, rows, slices] = image.size;
    let (mut column, columns) = (first / size as i64, image.row_size() / size);
    if outside == Outside::Clamp {
        for (index, count) in [
            (&mut column, columns),
            (&mut row, rows),
            (&mut slice, slices),
        ] {
            *index = (*index).min(count as i64 - 1).max(0);
        }
    }
    let fault = if column as u64 >= columns {
        SamplerFault::OutsideRow {
            writes,
            first,
            size,
            row: image.row_size(),
        }
    } else if row as u64 >= rows {
        SamplerFault::OutsideRows {
            writes,
            is_layer: false,
            index: row,
            count: rows,
        }
    } else if slice as u64 >= slices {
        SamplerFault::OutsideRows {
            writes,
            is_layer: true,
            index: slice,
            count: slices,
        }
    } else {
        return Ok(Some(
            image.row_start(row as u64, slice as u64) + column as u64 * size,
        ));
    };
    if outside == Outside::Trap {
        Err(fault)
    } else {
        Ok(None)
    }
}

/// Rows are packed here, so a value that is wider than the array's elements may not be aligned.
fn read_value(window: &ObjectWindow, address: u64, size: u64) -> u64 {
    if address.is_multiple_of(size) {
        return window.read(address, size);
    }
    (0..size)
        .map(|byte| (window.read(address + byte, 1) & 0xff) << (8 * byte))
        .sum()
}

fn write_value(window: &ObjectWindow, address: u64, size: u64, value: u64) {
    if address.is_multiple_of(size) {
        return window.write(address, size, value);
    }
    for byte in 0..size {
        window.write(address + byte, 1, value >> (8 * byte));
    }
}

impl<'a> RunningPath<'_, 'a> {
    #[inline(never)]
    pub(super) fn sampler_step(
        &mut self,
        step: &SamplerStep,
        lanes: LaneMask,
    ) -> Result<(), LaunchStop> {
        let is_a_preview = self.worker.launch.preview.is_some();
        if !self.taints.is_empty() || is_a_preview {
            self.taint_sample(step, lanes, is_a_preview);
        }
        if is_a_preview {
            return Ok(());
        }
        // Nearly always, all lanes use the same one.
        let mut left = lanes;
        while !left.is_empty() {
            let handle = self.registers.get(step.handle, left.first());
            let sampling = self
                .sampling(handle)
                .map_err(|fault| self.sampler_fault(left.first(), fault))?;
            for lane in left.iter() {
                if self.registers.get(step.handle, lane) == handle {
                    self.use_sampler(step, &sampling, lane)
                        .map_err(|fault| self.sampler_fault(lane, fault))?;
                    left = left.without(LaneMask::only(lane));
                }
            }
        }
        Ok(())
    }

    fn taint_sample(&mut self, step: &SamplerStep, lanes: LaneMask, is_a_preview: bool) {
        // A texture takes any coordinate, so an unset one may be harmless padding.
        self.use_value(step.handle, lanes, UnsetUsage::Address);
        if step.is_a_store() {
            return;
        }
        let taint = if is_a_preview {
            Taint::UNKNOWN
        } else {
            Taint::NONE
        };
        for &slot in &step.values {
            self.taint(slot, lanes, taint);
        }
    }

    fn sampling(&self, handle: u64) -> Result<Sampling<'a>, SamplerFault> {
        let memory = self.worker.launch.memory;
        let sampler = memory.samplers.get(&handle).ok_or(SamplerFault::Unknown)?;
        Sampling::new(sampler, memory).ok_or(SamplerFault::Freed)
    }

    fn sampler_fault(&self, lane: usize, fault: SamplerFault) -> LaunchStop {
        LaunchStop::Fault(self.fault(lane, Problem::Sampler(fault)))
    }

    fn use_sampler(
        &mut self,
        step: &SamplerStep,
        sampling: &Sampling,
        lane: usize,
    ) -> Result<(), SamplerFault> {
        let word = |slot| self.registers.get(slot, lane) as u32;
        let mut coordinates = [0; 3];
        for (coordinate, &slot) in coordinates.iter_mut().zip(&step.coordinates) {
            *coordinate = word(slot);
        }
        let mut index = coordinates.map(|bits| i64::from(bits as i32));
        let point = Point {
            geometry: step.geometry,
            coordinates: coordinates.map(f32::from_bits),
            layer: step.layer.map_or(0, word),
            level: f32::from_bits(step.level.map_or(0, word)),
        };
        let results = match step.deed {
            SamplerDeed::Sample => sampling.sample(point),
            SamplerDeed::Fetch => sampling.fetch(step.geometry, index, point.layer),
            SamplerDeed::Gather { channel } => sampling.gather(point, channel),
            SamplerDeed::Surface {
                writes,
                value_size,
                outside,
            } => {
                index[2] += i64::from(point.layer);
                let size = value_size * step.values.len() as u64;
                let (image, window) = sampling.first_level();
                let start = surface_address(image, index, (size.max(1), writes), outside)?;
                for (number, &slot) in (0..).zip(&step.values) {
                    let address = start.map(|start| start + number * value_size);
                    if !writes {
                        let value =
                            address.map_or(0, |address| read_value(window, address, value_size));
                        self.registers
                            .set(slot, lane, value & low_bits(8 * value_size as u32));
                    } else if let Some(address) = address {
                        write_value(window, address, value_size, self.registers.get(slot, lane));
                    }
                }
                return Ok(());
            }
        };
        for (&slot, bits) in step.values.iter().zip(results) {
            self.registers.set(slot, lane, bits.into());
        }
        Ok(())
    }
}
