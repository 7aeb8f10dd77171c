//! Turns what a kernel has queued into work for its own stream.

use std::rc::Rc;

use cuwhy_cuda::effect::{GivenAs, Rows, Volume};
use cuwhy_cuda::{Address, Bytes, KernelHandle, Side};

use super::host::Step;
use super::kernels::most_shared;
use super::launch::is_possible;
use super::serving::Serving;
use super::work::{PendingCopy, PendingLaunch, StreamWork};
use crate::children::{ChildLaunch, ChildWork, Children};
use crate::code::LoadedKernel;
use crate::link::FunctionId;

impl Serving<'_> {
    /// For a kernel that has just ended.
    pub(super) fn work_of_children(
        &mut self,
        parent: &PendingLaunch,
        children: &Children,
    ) -> Vec<StreamWork> {
        let mut work = Vec::new();
        if self.context().gpu.sticky_error.is_some() {
            return work;
        }
        for child in children.take() {
            let (piece, what) = match child {
                ChildWork::Launch(launch) => (
                    self.child_launch(launch, parent),
                    "launch that no GPU allows",
                ),
                ChildWork::Copy { to, from, length } => {
                    let ends = self
                        .row_in_a_block(to, length)
                        .zip(self.row_in_a_block(from, length));
                    let copy = ends.map(|(to, from)| PendingCopy {
                        to,
                        from,
                        volume: Volume::row(Bytes(length)),
                    });
                    (
                        copy.map(|copy| StreamWork::Copy(copy.into())),
                        "`cudaMemcpyAsync` outside the CPU's allocations",
                    )
                }
            };
            let sentence = || format!("a kernel makes a {what}, which is not emulated");
            work.push(piece.unwrap_or_else(|| StreamWork::Step(Step::Abandon(sentence()))));
        }
        work
    }

    fn row_in_a_block(&self, start: u64, length: u64) -> Option<Rows> {
        let block = self.emulator.context.memory.containing(start)?;
        block.window().holds(start, length).then_some(Rows {
            base: Address(start),
            offset: Bytes::ZERO,
            pitch: Bytes(length),
            slice_pitch: Bytes(length),
            side: Side::Device,
            given: GivenAs::Argument(0),
        })
    }

    fn child_launch(&mut self, child: ChildLaunch, parent: &PendingLaunch) -> Option<StreamWork> {
        let (stand_in, kernel) = self.kernel_of(child.function);
        let shared = kernel
            .static_shared
            .saturating_add(child.shape.dynamic_shared.0);
        if !is_possible(&child.shape)
            || shared > most_shared(&self.emulator.gpu)
            || kernel.uses_clusters
        {
            return None;
        }
        let launch = PendingLaunch {
            stand_in,
            kernel,
            shape: child.shape,
            parameters: child.parameters,
            is_cooperative: false,
            cluster: None,
            is_from_graph: false,
            parents_stack: Some(child.stack),
            ..*parent
        };
        Some(StreamWork::Launch(launch.into()))
    }

    /// With its stand-in on the host, whose debug info names its parameters.
    fn kernel_of(&mut self, function: FunctionId) -> (KernelHandle, Rc<LoadedKernel>) {
        let gpu = &self.emulator.context.gpu;
        if let Some(known) = gpu.child_kernels.get(&function) {
            return known.clone();
        }
        let name = &gpu.code.linker().function(function).name;
        let mut stand_ins = self.emulator.registry.kernels.keys().copied();
        let stand_in =
            stand_ins.find(|&stand_in| self.kernel_name(stand_in).as_ref() == Some(name));
        let known = (
            stand_in.unwrap_or(KernelHandle(0)),
            Rc::new(gpu.code.kernel(function)),
        );
        self.context()
            .gpu
            .child_kernels
            .insert(function, known.clone());
        known
    }
}
