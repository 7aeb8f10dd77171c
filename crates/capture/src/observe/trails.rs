//! Lets the trail see a stopped thread.

use cuwhy_debuginfo::{CodeAddress, Line, MachineFrame, Space};
use cuwhy_evidence::{Frame, Location, LostBecause, Trail};
use cuwhy_trail::{Inquiry, KernelSource, Surroundings};

use super::observer::Observer;
use crate::analysis::Analysis;
use crate::following::Following;

struct ObservedThread<'o, 'a> {
    observer: &'o Observer<'a>,
    obstacle: Option<LostBecause>,
}

impl Surroundings for ObservedThread<'_, '_> {
    fn thread(&self) -> i32 {
        self.observer.thread
    }

    fn space(&self) -> Space<'_> {
        self.observer.space
    }

    fn machine_frames(&self) -> &[MachineFrame] {
        self.observer.frames()
    }

    fn frames_at(&self, address: CodeAddress) -> Vec<Frame> {
        self.observer.describe(address)
    }

    fn location_of(&self, line: &Line, owner: u64) -> Option<Location> {
        Some(
            self.observer
                .location(line, self.observer.space.module_at(owner)?),
        )
    }

    fn frame_on_gpu(&self, frame: &Frame) -> Frame {
        self.observer
            .device_frame(frame, self.observer.space.modules.first())
    }

    fn why_not_followed(&self) -> Option<LostBecause> {
        self.obstacle
    }
}

impl Observer<'_> {
    /// An empty trail, and a gap, if the inquiry panics.
    pub(crate) fn trail(
        &self,
        following: &mut Following,
        kernels: Option<&dyn KernelSource>,
        ask: impl FnOnce(Inquiry) -> Trail,
    ) -> Trail {
        let around = ObservedThread {
            observer: self,
            obstacle: following.obstacle,
        };
        self.attempt(Analysis::Trail, || {
            ask(Inquiry::new(&mut following.follower, &around, kernels))
        })
    }
}
