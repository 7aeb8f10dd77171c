//! Makes texture objects and surface objects.

use cuwhy_cuda::structs::{Resource, TextureSettings};
use cuwhy_cuda::{Array, DeviceAttribute, Error, OtherHandle};

use super::arrays::texel_format;
use super::refusal::{Result, require, unsupported};
use super::serving::Serving;
use crate::texture::{AddressMode, Image, Sampler};

/// `cudaResourceType`
const ARRAY: u32 = 0;
const LEVELS: u32 = 1;
pub(super) const LINEAR: u32 = 2;
const PITCHED: u32 = 3;

fn address_mode(number: u32, is_normalised: bool) -> AddressMode {
    match number {
        0 if is_normalised => AddressMode::Wrap,
        2 if is_normalised => AddressMode::Mirror,
        3 => AddressMode::Border,
        _ => AddressMode::Clamp,
    }
}

pub(super) fn refuse_seamless_cubes(is_asked_for: bool) -> Result {
    if is_asked_for {
        return Err(unsupported(
            "filtering across the faces of a cube is not emulated",
        ));
    }
    Ok(())
}

impl Serving<'_> {
    pub(super) fn new_surface(&mut self, resource: Resource) -> Result<OtherHandle> {
        require(resource.kind == ARRAY, Error::InvalidValue)?;
        let levels = self.images_of(resource)?;
        Ok(self.add_sampler(Sampler {
            levels,
            ..Sampler::default()
        }))
    }

    pub(super) fn new_texture(
        &mut self,
        resource: Resource,
        settings: TextureSettings,
    ) -> Result<OtherHandle> {
        if settings.is_srgb != 0 {
            return Err(unsupported("a texture with `sRGB` set is not emulated"));
        }
        let levels = self.images_of(resource)?;
        let format = levels[0].format;
        let reads_fractions = settings.reads_fractions != 0;
        let is_filtered = settings.filter != 0 && resource.kind != LINEAR;
        let gives_floats = format.is_float() || reads_fractions;
        require(
            !reads_fractions || format.can_be_a_fraction(),
            Error::InvalidNormSetting,
        )?;
        require(!is_filtered || gives_floats, Error::InvalidFilterSetting)?;
        let is_normalised = settings.is_normalised != 0 || resource.kind == LEVELS;
        Ok(self.add_sampler(Sampler {
            levels,
            modes: settings
                .address_modes
                .map(|mode| address_mode(mode, is_normalised)),
            is_filtered,
            is_normalised,
            reads_fractions,
            border: settings.border,
            blends_levels: settings.level_filter != 0 && gives_floats,
            level_bias: f32::from_bits(settings.level_bias),
            level_range: settings.level_range.map(f32::from_bits),
        }))
    }

    fn add_sampler(&mut self, sampler: Sampler) -> OtherHandle {
        // Small, since programs get away with keeping one in an `int`.
        self.context().samplers_made += 1;
        let handle = self.context().samplers_made;
        self.context().memory.samplers.insert(handle, sampler);
        OtherHandle(handle)
    }

    /// It gives at least one.
    pub(super) fn images_of(&self, resource: Resource) -> Result<Vec<Image>> {
        let image_of = |array: &Array| Ok(self.array(*array)?.image);
        match resource.kind {
            ARRAY => Ok(vec![image_of(&Array(resource.handle_or_address))?]),
            LEVELS => self
                .levels(OtherHandle(resource.handle_or_address))?
                .iter()
                .map(image_of)
                .collect(),
            LINEAR | PITCHED => Ok(vec![self.linear_image(resource)?]),
            _ => Err(Error::InvalidValue.into()),
        }
    }

    fn linear_image(&self, resource: Resource) -> Result<Image> {
        let limit = |attribute| self.emulator.gpu.attribute(attribute) as u64;
        let (start, format) = (resource.handle_or_address, texel_format(resource.format)?);
        let mut image = Image {
            start,
            format,
            size: [resource.width / format.size(), 1, 1],
            pitch: 0,
        };
        let mut is_valid = image.size[0] <= limit(DeviceAttribute::MaxTexture1DLinearWidth);
        if resource.kind == PITCHED {
            image.size = [resource.width, resource.height, 1];
            image.pitch = resource.pitch.0;
            is_valid = resource.height <= limit(DeviceAttribute::MaxTexture2DLinearHeight)
                && image.pitch <= limit(DeviceAttribute::MaxTexture2DLinearPitch)
                && image
                    .pitch
                    .is_multiple_of(limit(DeviceAttribute::TexturePitchAlignment))
                && resource.width <= image.pitch / format.size();
        }
        let is_on_the_gpu = self.emulator.context.memory.containing(start).is_some();
        let is_aligned = start.is_multiple_of(limit(DeviceAttribute::TextureAlignment));
        require(
            is_valid && is_on_the_gpu && is_aligned && !image.size.contains(&0),
            Error::InvalidValue,
        )?;
        Ok(image)
    }
}
