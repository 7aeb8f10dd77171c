//! Follows a process's calls for the mistakes that take more than one to show: work in streams that
//! nothing orders, and unset results.

use std::mem::offset_of;

use cuwhy_abi::ledger::Ledger;
use cuwhy_cuda::{Bytes, Effect};
use cuwhy_emulator::{Aftermath, UnsetDownload};
use cuwhy_evidence::{Gap, KernelFault, Process, StreamRace};

use crate::gpu::{Checker, NoticedLaunch, Stop};
use crate::ledger::RemoteLedger;
use crate::lookouts::Lookouts;
use crate::modules;
use crate::observe::Observer;
use crate::order::{MadeCall, PieceOfWork, StreamOrder};

const RACE_LIMIT: usize = 16;

#[derive(Default)]
pub(crate) struct CallWatch {
    order: StreamOrder,
    /// There are streams, or memory that both sides reach.
    pub has_begun: bool,
    has_given_up: bool,
    pub lookouts: Lookouts,
    /// The stacks of the pairs of calls that have been reported.
    reported: Vec<[u16; 2]>,
    pub gaps: Vec<Gap>,
}

impl CallWatch {
    pub(crate) fn is_following(&self) -> bool {
        self.has_begun && !self.has_given_up
    }

    fn give_up(&mut self, thread: crate::os::Pid) {
        self.has_given_up = true;
        self.lookouts.watch_work(thread, Vec::new());
        if self.has_begun {
            self.gaps.push(Gap::UncheckedStreams);
        }
    }

    pub(crate) fn after_emulated_call(
        &mut self,
        stop: Stop,
        observer: &Observer,
        aftermath: Aftermath,
        seen: &mut Process,
    ) {
        self.gaps.extend(aftermath.gaps);
        let Some((call, ledger)) = observer.raw_call() else {
            return;
        };
        let mut kernels = Vec::new();
        for launch in aftermath.footprints {
            let site = (launch.site.sequence, launch.site.stack);
            kernels.push(PieceOfWork::of_kernel(
                launch.kernel,
                site,
                launch.parameters,
                launch.footprint,
            ));
        }
        let made = MadeCall {
            call: &call,
            thread: stop.thread,
            ledger,
            kernels,
        };
        self.watch_download(observer, &made, aftermath.unset_download);
        self.follow(observer, made, seen);
    }

    /// Gives up if something has happened that it can't follow.
    fn review(&mut self, stop: Stop, ledger: RemoteLedger, checker: &mut Checker) {
        let is_last = ledger.field(offset_of!(Ledger, ordered_calls_left)) == 0;
        let is_hidden = ledger.field(offset_of!(Ledger, has_unseen_order)) != 0
            || ledger.field(offset_of!(Ledger, launches_block)) != 0;
        let mut modules = stop.image.modules.iter();
        if !self.has_given_up
            && (is_last || is_hidden || modules.any(modules::may_use_the_gpu_unseen))
        {
            self.give_up(stop.thread);
        }
        if self.has_given_up {
            checker.end_mirror();
        }
        checker.notice_mirrors_end();
    }

    /// For those that the agent has made since its last stop, and that nothing waits for.
    pub(crate) fn take_queued_launches(&mut self, stop: Stop, checker: &mut Checker) {
        let ledger = stop.agent.ledger_in(stop.memory);
        for launch in checker.queued_launches(stop) {
            self.review(stop, ledger, checker);
            checker.pay_for_mirror(1, Bytes::ZERO);
            checker.admit_to_mirror(&launch);
            if checker.has_mirror() {
                checker.preview_whole(stop, &launch);
            } else {
                checker.preview_sample(stop, &launch);
            }
        }
        if checker.has_mirror() && ledger.field(offset_of!(Ledger, has_untold_launch)) != 0 {
            checker.end_mirror();
        }
    }

    /// `launch` is what the call has launched, if that is the user's kernel. Gives that kernel's hazards.
    pub(crate) fn after_call_on_gpu(
        &mut self,
        (stop, observer): (Stop, &Observer),
        checker: &mut Checker,
        launch: Option<NoticedLaunch>,
        seen: &mut Process,
    ) -> Vec<KernelFault> {
        let Some((call, ledger)) = observer.raw_call() else {
            return Vec::new();
        };
        self.has_begun |= call.invocation.makes_order_matter();
        if matches!(call.invocation.effect, Effect::Allocate(_)) {
            checker.prepare(stop, observer);
        }
        self.review(stop, ledger, checker);
        checker.pay_for_mirror(1, Bytes::ZERO);
        let mut made = MadeCall {
            call: &call,
            thread: stop.thread,
            ledger,
            kernels: Vec::new(),
        };
        let is_awaited = self.is_following() || checker.has_deep_mirror();
        let mut hazards = Vec::new();
        // A hazard is described while its blocks are still there.
        if is_awaited || matches!(call.invocation.effect, Effect::Free(_)) {
            hazards = checker.settle_previews(stop, observer);
        }
        if let Some(launch) = launch {
            checker.admit_to_mirror(&launch);
            let is_whole = checker.has_mirror() && !self.order.is_captured(&made);
            let mut previewed = Default::default();
            if is_whole && is_awaited {
                previewed = checker.await_whole(stop, observer, &launch);
            } else if is_whole {
                checker.preview_whole(stop, &launch);
            } else if self.is_following() {
                previewed = checker.await_sample(stop, observer, &launch);
            } else {
                checker.preview_sample(stop, &launch);
            }
            let (footprint, its_hazards) = previewed;
            hazards.extend(its_hazards);
            made.kernels.push(PieceOfWork::of_kernel(
                launch.kernel,
                (call.sequence, call.stack),
                (launch.shape, launch.parameters),
                footprint,
            ));
        } else {
            let download = checker.mirror(&made, &self.order);
            if download.is_some() {
                // What a kernel did with unset memory comes before what the CPU does.
                hazards.extend(checker.settle_previews(stop, observer));
            }
            self.watch_download(observer, &made, download);
        }
        self.follow(observer, made, seen);
        hazards
    }

    /// For one that the agent has found by itself.
    pub(crate) fn add_race(&self, race: Option<StreamRace>, seen: &mut Process) {
        if seen.stream_races.len() < RACE_LIMIT {
            seen.stream_races.extend(race);
        }
    }

    /// Whether the agent need tell of any more calls.
    pub(crate) fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    fn watch_download(
        &mut self,
        observer: &Observer,
        made: &MadeCall,
        download: Option<UnsetDownload>,
    ) {
        let call = &made.call.invocation;
        if let Effect::Transfer(transfer) = call.effect
            && self.lookouts.has_download()
        {
            for span in transfer
                .spans(&call.arguments, &made.ledger)
                .filter(|span| span.is_written)
            {
                self.lookouts
                    .note_download(span.address.0..(span.address + span.length).0);
            }
        }
        if let Some(mut download) = download {
            // Its block may be gone by the time that the CPU reads it.
            download.source = observer.unset_source(download.source);
            self.lookouts
                .watch_download(made.thread, observer, download, made.call.stack);
        }
    }

    fn follow(&mut self, observer: &Observer, made: MadeCall, seen: &mut Process) {
        self.has_begun |= made.call.invocation.makes_order_matter();
        if !self.is_following() {
            return;
        }
        let thread = made.thread;
        let Some(clashes) = self.order.follow(made) else {
            return self.give_up(thread);
        };
        for clash in clashes
            .into_iter()
            .filter(|_| !observer.has_untold_callback())
        {
            let mut pair = [clash.earlier.work.stack, clash.later.work.stack];
            pair.sort_unstable();
            if self.reported.len() < RACE_LIMIT && !self.reported.contains(&pair) {
                self.reported.push(pair);
                seen.stream_races.push(observer.stream_race(&clash));
            }
        }
        self.lookouts
            .watch_work(thread, self.order.beside_the_cpu());
    }
}
