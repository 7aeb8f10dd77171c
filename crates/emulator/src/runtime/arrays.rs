//! Arrays. Each is a block of device memory whose address the program is not told, with its rows packed.

use cuwhy_cuda::effect::{ArrayCorner, ArrayService, GivenAs, Rows, Volume};
use cuwhy_cuda::structs::{ChannelFormat, Extent};
use cuwhy_cuda::{
    Address, Array, Bytes, DeviceAttribute, Error, Invocation, Memory, OtherHandle, Side,
};

use super::refusal::{CallRefusal, Result, require, unsupported};
use super::serving::Serving;
use crate::memory::BlockKind;
use crate::texture::{Image, TexelFormat};
use crate::watch::ByteState;

/// Among an array's flags.
const LAYERED: u32 = 1;
const CUBEMAP: u32 = 4;
const SPARSE_OR_DEFERRED: u32 = 0xc0;

/// As the program has asked for it.
#[derive(Clone, Copy)]
pub(super) struct ArrayRequest {
    pub format: ChannelFormat,
    pub extent: Extent,
    pub flags: u32,
}

#[derive(Clone, Copy)]
pub(super) struct MadeArray {
    request: ArrayRequest,
    pub image: Image,
}

pub(super) fn texel_format(described: ChannelFormat) -> Result<TexelFormat> {
    const NO_FORMAT: u32 = 3;
    if described.kind > NO_FORMAT {
        return Err(unsupported(
            "compressed, planar and normalised formats of arrays are not emulated",
        ));
    }
    Ok(TexelFormat::new(described).ok_or(Error::InvalidChannelDescriptor)?)
}

pub(super) fn no_views() -> CallRefusal {
    unsupported("a texture with a resource view is not emulated")
}

impl ArrayRequest {
    /// The attributes that limit its width, height and depth. `None` for a shape that no array has.
    fn limits(&self) -> Option<[DeviceAttribute; 3]> {
        use DeviceAttribute::*;
        let Extent {
            width,
            height,
            depth,
        } = self.extent;
        let is_layered = self.flags & LAYERED != 0;
        if self.flags & CUBEMAP != 0 {
            let has_faces = depth == 6 || (is_layered && depth > 0 && depth % 6 == 0);
            return (has_faces && width == height).then_some([MaxTextureCubemapWidth; 3]);
        }
        match (is_layered, height, depth) {
            (true, _, 0) | (false, 0, 1..) => None,
            (true, ..) => Some([
                MaxTexture2DLayeredWidth,
                MaxTexture2DLayeredHeight,
                MaxTexture2DLayeredLayers,
            ]),
            (false, _, 0) => Some([MaxTexture2DWidth, MaxTexture2DHeight, MaxTexture3DDepth]),
            (false, ..) => Some([MaxTexture3DWidth, MaxTexture3DHeight, MaxTexture3DDepth]),
        }
    }

    /// The next level. Layers and faces stay.
    fn halved(mut self) -> Self {
        let half = |size: u64| if size > 1 { size / 2 } else { size };
        self.extent.width = half(self.extent.width);
        self.extent.height = half(self.extent.height);
        if self.flags & (LAYERED | CUBEMAP) == 0 {
            self.extent.depth = half(self.extent.depth);
        }
        self
    }
}

impl Serving<'_> {
    pub(super) fn new_array(&mut self, request: ArrayRequest) -> Result<Array> {
        self.forbid_in_capture()?;
        if request.flags & SPARSE_OR_DEFERRED != 0 {
            return Err(unsupported("sparse arrays are not emulated"));
        }
        let format = texel_format(request.format)?;
        let Extent {
            width,
            height,
            depth,
        } = request.extent;
        let size = [width, height.max(1), depth.max(1)];
        for (count, limit) in size
            .into_iter()
            .zip(request.limits().ok_or(Error::InvalidValue)?)
        {
            let most = self.emulator.gpu.attribute(limit) as u64;
            require((1..=most).contains(&count), Error::InvalidValue)?;
        }
        let pitch = width * format.size();
        let length = pitch * size[1] * size[2];
        let start = self
            .allocate(Bytes(length), BlockKind::Allocated(Memory::Device))?
            .0;
        // Surfaces keep no account of what they set.
        self.context().memory.mark(start, length, ByteState::SET);
        let image = Image {
            start,
            format,
            size,
            pitch,
        };
        let handle = Array(self.new_handle());
        self.context()
            .arrays
            .insert(handle, MadeArray { request, image });
        Ok(handle)
    }

    pub(super) fn new_levels(
        &mut self,
        mut request: ArrayRequest,
        count: u32,
    ) -> Result<OtherHandle> {
        let mut levels = vec![self.new_array(request)?];
        while levels.len() < count as usize && request.halved().extent != request.extent {
            request = request.halved();
            levels.push(self.new_array(request)?);
        }
        let handle = OtherHandle(self.new_handle());
        self.context().levels.insert(handle, levels);
        Ok(handle)
    }

    pub(super) fn array(&self, handle: Array) -> Result<MadeArray> {
        let known = self.emulator.context.arrays.get(&handle);
        Ok(*known.ok_or(Error::InvalidResourceHandle)?)
    }

    pub(super) fn levels(&self, handle: OtherHandle) -> Result<&[Array]> {
        let known = self.emulator.context.levels.get(&handle);
        Ok(known.ok_or(Error::InvalidResourceHandle)?)
    }

    pub(super) fn free_array(&mut self, handle: Array) -> Result {
        let start = self.array(handle)?.image.start;
        self.context().arrays.remove(&handle);
        self.release(Address(start));
        Ok(())
    }

    pub(super) fn free_levels(&mut self, handle: OtherHandle) -> Result {
        for level in self.context().levels.remove(&handle).unwrap_or_default() {
            self.free_array(level)?;
        }
        Ok(())
    }

    /// The memory that a copy means.
    pub(super) fn rows_in_array(&self, corner: ArrayCorner, volume: Volume) -> Result<Rows> {
        let image = self.array(corner.array)?.image;
        let position = corner.position;
        let [_, rows, slices] = image.size;
        let fits = |first: u64, count: u64, all: u64| first.saturating_add(count) <= all;
        let width = if corner.runs_on { 0 } else { volume.width.0 };
        let is_inside = fits(position.x.0, width, image.pitch)
            && fits(position.y, volume.rows, rows)
            && fits(position.z, volume.slices, slices);
        require(is_inside, Error::InvalidValue)?;
        let start = Address(image.row_start(position.y, position.z)) + position.x;
        let mut rows_there =
            Rows::pitched(start, Bytes(image.pitch), Side::Device, GivenAs::Inside(0));
        rows_there.slice_pitch = Bytes(image.pitch * rows);
        Ok(rows_there)
    }

    pub(super) fn serve_arrays(&mut self, service: ArrayService, call: &Invocation) -> Result {
        let arguments = self.arguments_of(call)?;
        match service {
            ArrayService::Describe => {
                let request = self.array(arguments.at(3))?.request;
                self.put_optional(arguments.at(0), request.format)?;
                self.put_optional(arguments.at(1), request.extent)?;
                self.put_optional(arguments.at(2), request.flags)
            }
            ArrayService::Format => {
                self.put(arguments.at(0), self.array(arguments.at(1))?.request.format)
            }
            ArrayService::Level => {
                let level = self
                    .levels(arguments.at(1))?
                    .get(arguments.at::<u32>(2) as usize);
                self.put(arguments.at(0), *level.ok_or(Error::InvalidValue)?)
            }
            ArrayService::NewSurface => {
                let surface = self.new_surface(self.get(arguments.at(1))?)?;
                self.put(arguments.at(0), surface)
            }
            ArrayService::NewDriversTexture if !arguments.at::<Address>(3).is_null() => {
                Err(no_views())
            }
            ArrayService::NewDriversTexture => {
                let texture = self.new_drivers_texture(arguments.at(1), arguments.at(2))?;
                self.put(arguments.at(0), texture)
            }
            ArrayService::DestroySampler => {
                self.context().memory.samplers.remove(&arguments.at(0));
                Ok(())
            }
        }
    }
}
