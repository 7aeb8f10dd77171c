//! Puts the driver's descriptions of arrays and textures into the runtime's terms.

use cuwhy_cuda::structs::{ChannelFormat, Extent, Resource, TextureSettings};
use cuwhy_cuda::{Address, Bytes, Error, OtherHandle};
use zerocopy::FromBytes;

use super::arrays::ArrayRequest;
use super::refusal::{Result, require, unsupported};
use super::samplers::{LINEAR, refuse_seamless_cubes};
use super::serving::Serving;

/// Among a texture's flags.
const READS_INTEGERS: u32 = 1;
const NORMALISED: u32 = 2;
const SRGB: u32 = 0x10;
const SEAMLESS_CUBES: u32 = 0x40;

#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
struct DriversFormat {
    /// `CUarray_format`
    number: u32,
    channels: u32,
}

/// `CUDA_RESOURCE_DESC`
#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
struct DriversResource {
    kind: u32,
    handle_or_address: u64,
    format: DriversFormat,
    width: u64,
    height: u64,
    pitch: Bytes,
}

/// `CUDA_TEXTURE_DESC`
#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
struct DriversSettings {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    anisotropy: u32,
    level_filter: u32,
    level_bias: u32,
    level_range: [u32; 2],
    border: [u32; 4],
}

impl DriversFormat {
    fn described(self) -> Result<ChannelFormat> {
        const SIGNED: u32 = 0;
        const UNSIGNED: u32 = 1;
        const FLOAT: u32 = 2;
        let (kind, bits) = match self.number {
            1..=3 => (UNSIGNED, 4 << self.number),
            8..=10 => (SIGNED, 8 << (self.number - 8)),
            0x10 | 0x20 => (FLOAT, self.number),
            0 => return Err(Error::InvalidValue.into()),
            _ => {
                return Err(unsupported(
                    "compressed, planar and normalised formats of arrays are not emulated",
                ));
            }
        };
        require(matches!(self.channels, 1 | 2 | 4), Error::InvalidValue)?;
        let bits = [0, 1, 2, 3].map(|channel| if channel < self.channels { bits } else { 0 });
        Ok(ChannelFormat { bits, kind })
    }
}

impl Serving<'_> {
    pub(super) fn drivers_array_request(
        &self,
        descriptor: Address,
        is_short: bool,
    ) -> Result<ArrayRequest> {
        let [width, height]: [u64; 2] = self.get(descriptor)?;
        let (mut rest, mut depth, mut flags) = (descriptor + Bytes(16), 0, 0);
        if !is_short {
            depth = self.get(rest)?;
            rest = rest + Bytes(8);
            flags = self.get(rest + Bytes(8))?;
        }
        let format = self.get::<DriversFormat>(rest)?.described()?;
        Ok(ArrayRequest {
            format,
            extent: Extent {
                width,
                height,
                depth,
            },
            flags,
        })
    }

    pub(super) fn new_drivers_texture(
        &mut self,
        resource: Address,
        settings: Address,
    ) -> Result<OtherHandle> {
        let (given, settings): (DriversResource, DriversSettings) =
            (self.get(resource)?, self.get(settings)?);
        refuse_seamless_cubes(settings.flags & SEAMLESS_CUBES != 0)?;
        let mut resource = Resource::default();
        (resource.kind, resource.handle_or_address) = (given.kind, given.handle_or_address);
        (resource.width, resource.height, resource.pitch) =
            (given.width, given.height, given.pitch);
        if given.kind >= LINEAR {
            resource.format = given.format.described()?;
        }
        let format = self.images_of(resource)?[0].format;
        let reads_fractions = settings.flags & READS_INTEGERS == 0 && format.can_be_a_fraction();
        let is_filtered = settings.filter != 0 && (format.is_float() || reads_fractions);
        self.new_texture(
            resource,
            TextureSettings {
                address_modes: settings.address_modes,
                filter: is_filtered.into(),
                reads_fractions: reads_fractions.into(),
                is_srgb: settings.flags & SRGB,
                border: settings.border,
                is_normalised: settings.flags & NORMALISED,
                anisotropy: settings.anisotropy,
                level_filter: settings.level_filter,
                level_bias: settings.level_bias,
                level_range: settings.level_range,
            },
        )
    }
}
