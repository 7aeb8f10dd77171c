//! What a stream or a graph holds.

use std::rc::Rc;

use cuwhy_cuda::KernelHandle;
use cuwhy_cuda::effect::{LaunchShape, Rows, Volume};

use super::blas::BlasJob;
use super::host::{EmulatedSite, Step};
use super::random::RandomDraw;
use crate::code::LoadedKernel;

#[derive(Clone)]
pub(super) enum StreamWork {
    Copy(Box<PendingCopy>),
    Fill(Box<PendingFill>),
    Launch(Box<PendingLaunch>),
    Blas(Rc<[BlasJob]>),
    Random(Rc<RandomDraw>),
    /// Shows what kernels have printed.
    Flush,
    Step(Step),
}

#[derive(Clone)]
pub(super) struct PendingCopy {
    pub to: Rows,
    pub from: Rows,
    pub volume: Volume,
}

#[derive(Clone)]
pub(super) struct PendingFill {
    pub to: Rows,
    pub pattern: Vec<u8>,
    pub volume: Volume,
}

#[derive(Clone)]
pub(super) struct PendingLaunch {
    pub stand_in: KernelHandle,
    pub kernel: Rc<LoadedKernel>,
    pub shape: LaunchShape,
    pub is_cooperative: bool,
    pub parameters: Vec<u8>,
    pub site: EmulatedSite,
    pub is_from_graph: bool,
}
