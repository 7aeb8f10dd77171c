//! `tex`, `tld4`, `suld` and `sust`.

use cuwhy_ptx::ir::{
    Flag, Geometry, Instruction, Modifiers, Opcode, PtxOperand, SamplingWord, ScalarType, TypeClass,
};

use super::builder::RoutineBuilder;
use crate::operation::WarpAction;
use crate::texture::{Outside, SamplerDeed, SamplerStep};

pub(super) fn lower(builder: &mut RoutineBuilder, instruction: &Instruction) -> Option<WarpAction> {
    let modifiers = &instruction.modifiers;
    let geometry = modifiers.geometry().filter(|_| !modifiers.has_unknown())?;
    let is_a_store = instruction.opcode == Opcode::Sust;
    // More operands would be offsets, or a depth to compare with.
    let (values, place, level) = match &instruction.operands[..] {
        [place, values] if is_a_store => (values, place, None),
        [values, place] => (values, place, None),
        [values, place, level] if modifiers.has(SamplingWord::GivenLevel) => {
            (values, place, Some(level))
        }
        _ => return None,
    };
    let PtxOperand::Indexed(place) = place else {
        return None;
    };
    // A symbol would be a texture reference, which CUDA 12 has dropped.
    let [handle @ PtxOperand::Register(_), coordinates] = &place[..] else {
        return None;
    };
    let deed = deed_of(instruction, geometry)?;
    let coordinate_type = match deed {
        SamplerDeed::Sample | SamplerDeed::Gather { .. } => ScalarType::F32,
        SamplerDeed::Fetch | SamplerDeed::Surface { .. } => ScalarType::S32,
    };
    let mut given = coordinates.parts().into_iter();
    let mut step = SamplerStep {
        deed,
        geometry,
        handle: builder.source(handle, ScalarType::U64)?,
        layer: None,
        coordinates: Vec::new(),
        level: None,
        values: Vec::new(),
    };
    if geometry.has_layers() {
        step.layer = Some(builder.source(given.next()?, ScalarType::U32)?);
    }
    for _ in 0..geometry.coordinates() {
        step.coordinates
            .push(builder.source(given.next()?, coordinate_type)?);
    }
    if let Some(level) = level {
        step.level = Some(builder.source(level, coordinate_type)?);
    }
    for value in values.parts() {
        step.values.push(if is_a_store {
            builder.source(value, modifiers.first_type()?)?
        } else {
            builder.result(value)?
        });
    }
    (step.values.len() <= 4).then(|| WarpAction::Sampler(step.into()))
}

fn deed_of(instruction: &Instruction, geometry: Geometry) -> Option<SamplerDeed> {
    let modifiers = &instruction.modifiers;
    let is_a_cube = matches!(geometry, Geometry::Cube | Geometry::Cubes);
    let value_size = modifiers.first_type()?.size();
    match instruction.opcode {
        Opcode::Suld | Opcode::Sust if !is_a_cube => Some(SamplerDeed::Surface {
            writes: instruction.opcode == Opcode::Sust,
            value_size: Some(value_size).filter(|size| (1..=8).contains(size))?,
            outside: outside_of(modifiers),
        }),
        _ if value_size != 4 => None,
        Opcode::Tld4 => {
            let channels = [
                SamplingWord::Red,
                SamplingWord::Green,
                SamplingWord::Blue,
                SamplingWord::Alpha,
            ];
            let channel = channels.into_iter().position(|word| modifiers.has(word))?;
            Some(SamplerDeed::Gather { channel })
        }
        Opcode::Tex if modifiers.last_type()?.class == TypeClass::Float => {
            Some(SamplerDeed::Sample)
        }
        Opcode::Tex if !is_a_cube && !modifiers.has(SamplingWord::GivenLevel) => {
            Some(SamplerDeed::Fetch)
        }
        _ => None,
    }
}

fn outside_of(modifiers: &Modifiers) -> Outside {
    if modifiers.has(SamplingWord::ZeroOutside) {
        Outside::Zero
    } else if modifiers.has(Flag::Clamp) {
        Outside::Clamp
    } else {
        Outside::Trap
    }
}
