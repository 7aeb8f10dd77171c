//! An access, with its taints and its place in the record of races.

use std::hash::{BuildHasher, Hash, Hasher};

use cuwhy_cuda::Address;
use cuwhy_evidence::{
    AbsentThreads, Apart, DataRace, MemoryAction, Problem, ThreadAction, UnevenBarrier,
    UnsetSource, UnsetUsage,
};
use rustc_hash::{FxBuildHasher, FxHasher};

use super::access::address_of;
use super::explain::{explain_access, object_at};
use super::frame::LanePath;
use super::launch::LaunchStop;
use super::running::RunningPath;
use super::worker::{UnsetLoad, Worker};
use crate::formula::Combiner;
use crate::lanes::{LANES, LaneMask, extend};
use crate::operation::{AccessEffect, WarpAccess};
use crate::regions::AddressRegion;
use crate::watch::{ByteState, Clash, Deed, RecordedAccess, SiteId, Taint, UnsetOrigin, line_key};

impl Worker<'_> {
    /// `None` unless races are watched.
    pub(super) fn site_of(&mut self, path: &LanePath) -> Option<SiteId> {
        let mut hasher = FxHasher::default();
        path.pc.hash(&mut hasher);
        for frame in path.frame.chain() {
            (
                frame.routine.function,
                frame.caller.as_ref().map(|caller| caller.pc),
            )
                .hash(&mut hasher);
        }
        let launch = self.launch;
        Some(
            self.races
                .as_mut()?
                .site(hasher.finish(), || launch.stack(path)),
        )
    }
}

impl RunningPath<'_, '_> {
    #[inline(never)]
    pub(super) fn watched_access(
        &mut self,
        access: &WarpAccess,
        lanes: LaneMask,
    ) -> Result<(), LaunchStop> {
        self.spend(lanes.count().into())?;
        let mut astray = self.use_value(access.base, lanes, UnsetUsage::Address);
        if let AccessEffect::PartialLoad { length } = access.effect {
            astray = astray | self.use_value(length, lanes, UnsetUsage::Test);
        }
        let known = lanes.without(astray);
        let mut addresses = [0; LANES];
        for lane in known.iter() {
            addresses[lane] = address_of(&self.registers, access, lane);
        }
        let unmirrored = known.filter(|lane| self.is_unmirrored(addresses[lane]));
        let made = known.without(unmirrored);
        let inputs: [_; LANES] = std::array::from_fn(|lane| self.taint_of_operands(access, lane));

        self.record_for_races(access, known, &addresses);
        if !made.is_empty() {
            self.access(
                access,
                made,
                LaneMask::ALL.without(made),
                self.worker.vectors,
            )?;
        }
        if access.effect == AccessEffect::Store {
            self.store_taints(access, known, &addresses);
            self.note_non_finite_store(access, made, &addresses);
        } else {
            for &slot in &access.values {
                self.taint(slot, made, Taint::NONE);
                self.taint(slot, unmirrored, Taint::UNKNOWN);
            }
            self.take_unset_loads(access);
            for lane in made.iter() {
                self.after_loading(access, lane, addresses[lane], inputs[lane]);
            }
        }
        if !astray.is_empty() {
            self.forget_access(access, astray);
        }
        Ok(())
    }

    /// Whether it is global memory whose contents a preview does not have.
    fn is_unmirrored(&mut self, address: u64) -> bool {
        self.worker.launch.preview.is_some()
            && AddressRegion::of(address) == AddressRegion::Process
            && self.worker.global_window(address, self.path.pc).is_none()
    }

    fn taint_of_operands(&self, access: &WarpAccess, lane: usize) -> Taint {
        let AccessEffect::Atomic { operands, .. } = access.effect else {
            return Taint::NONE;
        };
        let taints = operands.map(|slot| self.taint_of(slot, lane));
        taints
            .into_iter()
            .find(|taint| !taint.is_none())
            .unwrap_or_default()
    }

    fn after_loading(&mut self, access: &WarpAccess, lane: usize, address: u64, operand: Taint) {
        let is_forgotten = match AddressRegion::of(address) {
            AddressRegion::Shared => self.block.forgotten.shared.get(),
            AddressRegion::Local => self.block.forgotten.local.get(),
            AddressRegion::Process => self.worker.has_forgotten_global,
            _ => false,
        };
        if is_forgotten {
            for &slot in &access.values {
                self.taint(slot, LaneMask::only(lane), Taint::UNKNOWN);
            }
        }
        if !operand.is_none() {
            self.store_taint(
                lane,
                address,
                access.element_size,
                Taint::whole(operand.state),
            );
            // Later lanes of the same operation may have read what this one added.
            if operand.is_unknown() {
                self.taint(access.values[0], self.path.lanes, Taint::UNKNOWN);
            }
        }
    }

    fn store_taints(&mut self, access: &WarpAccess, lanes: LaneMask, addresses: &[u64; LANES]) {
        for (index, &slot) in (0..).zip(&access.values) {
            for lane in (self.tainted(slot) & lanes).iter() {
                let address = addresses[lane] + index * access.element_size;
                self.store_taint(
                    lane,
                    address,
                    access.element_size,
                    self.taint_of(slot, lane),
                );
            }
        }
    }

    fn store_taint(&mut self, lane: usize, address: u64, size: u64, taint: Taint) {
        if AddressRegion::of(address) == AddressRegion::Process && !taint.is_unknown() {
            self.report_use(taint.state, lane, None);
        }
        if let Some(window) = self.window(address, lane)
            && window.holds(address, size)
        {
            window.set_states(address, size, taint.stored());
        }
    }

    /// Gives their taints to the registers that an access has just loaded with bytes that are not set.
    #[inline(never)]
    pub(super) fn take_unset_loads(&mut self, access: &WarpAccess) {
        let mut loads = std::mem::take(&mut self.worker.unset_loads);
        for UnsetLoad {
            slot,
            lane,
            address,
            states,
        } in loads.drain(..)
        {
            let bytes = states.to_le_bytes().map(ByteState);
            let bytes = &bytes[..access.element_size as usize];
            let mut bits = 0;
            let mut state = ByteState::SET;
            for (index, &byte) in bytes.iter().enumerate() {
                if byte != ByteState::SET {
                    bits |= 0xff << (8 * index);
                    // An unknown byte must never pass for an unset one.
                    if state != ByteState::UNKNOWN {
                        state = byte;
                    }
                }
            }
            if state == ByteState::UNSET {
                state = self.origin_at(address, lane);
            }
            if state == ByteState::SET {
                continue;
            }
            let bits = extend(bits, 8 * access.element_size as u32, access.is_signed);
            self.taint(slot, LaneMask::only(lane), Taint { bits, state });
            if let AccessEffect::Atomic { combiner, .. } = access.effect
                && let Some(window) = self.window(address, lane)
            {
                // These give some bits or all of them a value, whatever was there.
                let sets = matches!(combiner, Combiner::Exchange | Combiner::And | Combiner::Or)
                    && state != ByteState::UNKNOWN;
                let after = if sets { ByteState::SET } else { state };
                window.set_states(address, access.element_size, after.repeated());
            }
        }
        self.worker.unset_loads = loads;
    }

    fn origin_at(&mut self, address: u64, lane: usize) -> ByteState {
        let launch = self.worker.launch;
        let allocation = launch
            .memory
            .containing(address)
            .map_or(0, |block| block.site);
        let key = (self.place(), allocation);
        if let Some(&state) = self.worker.origins.get(&key) {
            return state;
        }
        let read = launch.stack(self.path);
        let object = object_at(self, address, lane);
        let line = FxBuildHasher.hash_one((
            line_key(&read),
            allocation,
            object.as_ref().map(|object| object.start.0),
        ));
        let window = self.window(address, lane);
        let state = launch.origins.state_for(line, || {
            UnsetOrigin::Memory(UnsetSource {
                address: Address(address),
                object,
                kernel: launch.kernel_name().into(),
                read,
                stretch: window.map(|window| window.unset_stretch(address)),
                ..UnsetSource::default()
            })
        });
        self.worker.origins.insert(key, state);
        state
    }

    pub(super) fn synchronise_by(&mut self, access: &WarpAccess) {
        let (block, warp) = (self.block.number, self.warp);
        if let Some(races) = &mut self.worker.races {
            if access.manner.releases {
                races.release(block, warp, access.manner.is_block_scoped);
            }
            if access.manner.acquires {
                races.acquire(block, warp);
            }
        }
    }

    fn record_for_races(&mut self, access: &WarpAccess, lanes: LaneMask, addresses: &[u64; LANES]) {
        let is_reachable_by_others = |lane: usize| {
            matches!(
                AddressRegion::of(addresses[lane]),
                AddressRegion::Process | AddressRegion::Shared | AddressRegion::Heap
            )
        };
        let lanes = lanes.filter(is_reachable_by_others);
        // What a partial load leaves out may belong to another thread.
        if lanes.is_empty() || matches!(access.effect, AccessEffect::PartialLoad { .. }) {
            return;
        }
        let Some(site) = self.worker.site_of(self.path) else {
            return;
        };
        let Some(mut races) = self.worker.races.take() else {
            return;
        };
        let is_store = access.effect == AccessEffect::Store;
        if is_store && AddressRegion::of(addresses[lanes.first()]) == AddressRegion::Shared {
            races.note_shared_store(site);
        }
        let mut first_clash = None;
        for lane in lanes.iter() {
            let own = RecordedAccess {
                block: self.block.number as u32,
                thread: (32 * self.warp as usize + lane) as u16,
                site,
                deed: access.manner.deed,
                ..RecordedAccess::default()
            };
            for (index, &slot) in (0..).zip(&access.values) {
                // A compiler widens a load over elements that the code never uses.
                if access.manner.unused_values >> index & 1 == 1 {
                    continue;
                }
                let address = addresses[lane] + index * access.element_size;
                let value = (is_store && !self.tainted(slot).contains(lane))
                    .then(|| self.registers.get(slot, lane));
                if let Some(clash) = races.record(own, address, access.element_size, value) {
                    first_clash.get_or_insert((clash, own, lane, address));
                }
            }
        }
        self.worker.races = Some(races);
        if let Some((clash, own, lane, address)) = first_clash
            && !self.block.has_misused_a_barrier.get()
        {
            self.report_clash(clash, own, access, (lane, address));
        }
        self.synchronise_by(access);
        self.worker.stop_watching_if_used_up();
    }

    fn report_clash(
        &mut self,
        clash: Clash,
        own: RecordedAccess,
        access: &WarpAccess,
        (lane, address): (usize, u64),
    ) {
        let launch = self.worker.launch;
        let Some(races) = &self.worker.races else {
            return;
        };
        let (earlier, follows_a_flag) = match clash {
            Clash::Race {
                earlier,
                follows_a_flag,
            } => (earlier, follows_a_flag),
            Clash::Stale { barrier, arrived } => {
                let key = races.line_of(barrier);
                let stack = races.stack_of(barrier);
                let problem = Problem::UnevenBarrier(Box::new(UnevenBarrier {
                    arrived,
                    others: AbsentThreads::StaleAt(races.stack_of(own.site)),
                    branch: self
                        .worker
                        .branches
                        .get(&barrier)
                        .cloned()
                        .unwrap_or_default(),
                }));
                let mut fault = *self.fault(lane, problem);
                fault.stack = stack;
                self.block.has_misused_a_barrier.set(true);
                return self.worker.note_hazard(self.block, key, fault);
            }
        };
        // One missing barrier shows at many accesses: all those between the same two that are there.
        let apart = earlier.apart_from(&own);
        let is_shared = AddressRegion::of(address) == AddressRegion::Shared;
        let key = if is_shared {
            (
                self.block.last_barrier.map(|site| races.line_of(site)),
                None,
            )
        } else {
            (
                None,
                Some(
                    launch
                        .memory
                        .containing(address)
                        .map_or(0, |block| block.site),
                ),
            )
        };
        let mut key = FxBuildHasher.hash_one((launch.kernel.function, key));
        // A loop's first turn comes after another barrier than its later ones.
        let lines = [own.site, earlier.site].map(|site| races.line_of(site));
        if is_shared {
            key = lines
                .iter()
                .find_map(|line| self.worker.race_causes.get(line).copied())
                .unwrap_or(key);
            self.worker
                .race_causes
                .extend(lines.map(|line| (line, key)));
        }
        let is_update = [own, earlier]
            .iter()
            .any(|access| access.deed == Deed::UpdateRead);
        if self.worker.has_noted(key) && apart <= self.worker.widest_race {
            return;
        }
        let earlier_site = earlier.site;
        let earlier = ThreadAction {
            block: launch.block_index(earlier.block.into()),
            thread: launch.thread_index(
                u32::from(earlier.thread) / 32,
                usize::from(earlier.thread) % 32,
            ),
            stack: races.stack_of(earlier.site),
            action: earlier.deed.action(),
        };
        let offset_of = |site| {
            races
                .stack_of(site)
                .0
                .last()
                .map_or(0, |kernel| kernel.offset)
        };
        let since_barrier =
            |site| offset_of(site).wrapping_sub(self.block.last_barrier.map_or(0, offset_of));
        let is_overtaken = apart == Apart::Warps
            && earlier.action != MemoryAction::PendingCopy
            && since_barrier(own.site) < since_barrier(earlier_site);
        let race = DataRace {
            is_overtaken,
            is_update,
            access: explain_access(self, access, lane, address),
            action: own.deed.action(),
            earlier,
            apart,
            follows_a_flag,
        };
        let fault = *self.fault(lane, Problem::Race(race.into()));
        // The two that are furthest apart show which barrier it takes.
        if apart > Apart::Lanes {
            self.worker.drop_narrower_race(key, apart);
        }
        self.worker.widest_race = self.worker.widest_race.max(apart);
        self.worker.note_hazard(self.block, key, fault);
    }
}
