//! Turns the agent's record of a launch into evidence.

use cuwhy_abi::{Word, kernels};
use cuwhy_cuda::Bytes;
use cuwhy_cuda::effect::LaunchShape;
use cuwhy_evidence::{Launch, Parameter, ParameterKind};
use cuwhy_ptx::ir::{PtxFunction, PtxModule};

use super::checker::{Checker, Planned};
use super::stop::Stop;
use crate::observe::Observer;

/// Python's frames, innermost first.
pub(super) fn python_places(record: &kernels::LaunchHeader) -> Vec<[u64; 2]> {
    let places = record
        .python
        .iter()
        .map(|[code, place]| [code.get(), place.get()]);
    places.take_while(|&[code, _]| code != 0).collect()
}

pub(super) fn shape_of(record: &kernels::LaunchHeader) -> LaunchShape {
    let [
        grid_x,
        grid_y,
        grid_z,
        block_x,
        block_y,
        block_z,
        dynamic_shared,
    ] = record.shape.each_ref().map(Word::get);
    LaunchShape {
        grid: [grid_x, grid_y, grid_z].map(|size| size as u32),
        block: [block_x, block_y, block_z].map(|size| size as u32),
        dynamic_shared: Bytes(dynamic_shared),
    }
}

/// Only for the user's kernel.
fn definition<'a>(stop: Stop, planned: &'a Planned) -> Option<(&'a PtxModule, &'a PtxFunction)> {
    let code = planned
        .code
        .as_ref()
        .filter(|_| planned.library.is_none())?;
    code.ptx(stop.thread, planned.architecture)
        .ok()?
        .function(&planned.name)
}

fn parameters(stop: Stop, planned: &Planned, record: &kernels::LaunchHeader) -> Vec<Parameter> {
    let declared = definition(stop, planned)
        .map(|(_, kernel)| kernel.describe_parameters(&[]))
        .unwrap_or_default();
    let describe = |(index, place): (usize, &std::ops::Range<usize>)| {
        let size = place.len() as u64;
        let value = record.parameters.get(index).map(Word::get);
        let kind = match (value, declared.get(index)) {
            (Some(_), Some(declared)) => declared.kind,
            (Some(_), None) if size == 8 => ParameterKind::Word,
            _ => ParameterKind::Other,
        };
        Parameter {
            size,
            kind,
            value: value.unwrap_or(0),
            ..Parameter::default()
        }
    };
    planned
        .parameter_places
        .iter()
        .enumerate()
        .map(describe)
        .collect()
}

impl Checker {
    pub(super) fn launch(
        &self,
        stop: Stop,
        record: &kernels::LaunchHeader,
        observer: &Observer,
    ) -> Option<Launch> {
        let planned = self.planned(record.plan.get())?;
        let shape = shape_of(record);
        let launch = Launch {
            kernel: planned.name.clone(),
            grid: shape.grid,
            block: shape.block,
            dynamic_shared: shape.dynamic_shared,
            parameters: parameters(stop, planned, record),
            is_from_graph: planned.variant.is_for_graph,
            language: definition(stop, planned)
                .map(|(module, kernel)| module.language_of(kernel))
                .unwrap_or_default(),
            ..Launch::default()
        };
        let site = (record.sequence.get(), record.stack.get() as u16);
        let mut users_modules = stop.image.modules.iter().filter(|module| module.is_users());
        let stand_in = users_modules.find_map(|module| module.address_of(&planned.name));
        let launch = observer.launch(launch, site, stand_in);
        Some(observer.launched_from_python(launch, &python_places(record)))
    }
}
