//! What a stream or a graph holds.

use std::rc::Rc;

use cuwhy_cuda::effect::{LaunchShape, Rows, Volume};
use cuwhy_cuda::{Address, Dim3, KernelHandle};
use cuwhy_evidence::Stack;

use super::attending::Duty;
use super::blas::BlasJob;
use super::host::{EmulatedCall, EmulatedSite, Step};
use super::random::RandomDraw;
use crate::code::LoadedKernel;
use crate::memory::GpuNumber;

#[derive(Clone)]
pub(super) enum StreamWork {
    Copy(Box<PendingCopy>),
    Fill(Box<PendingFill>),
    Launch(Box<PendingLaunch>),
    Blas(Rc<[BlasJob]>),
    Random(Rc<RandomDraw>),
    /// Shows what kernels have printed.
    Flush,
    /// Frees a block, in its stream's order.
    Release(Address),
    Step(Step),
    /// These two are only for a thread, never in a stream. The call had to wait before it could begin.
    Duty(Duty),
    Call(Rc<EmulatedCall>),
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
    /// It has the kernel's code, wherever a graph is launched.
    pub gpu: GpuNumber,
    pub stand_in: KernelHandle,
    pub kernel: Rc<LoadedKernel>,
    pub shape: LaunchShape,
    pub is_cooperative: bool,
    pub cluster: Option<Dim3>,
    pub parameters: Vec<u8>,
    pub site: EmulatedSite,
    pub is_from_graph: bool,
    /// If a kernel has made it: where.
    pub parents_stack: Option<Stack>,
}
