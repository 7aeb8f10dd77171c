//! Keeps what is known of each kernel, and decides for a launch whether its checked copy can stand in for it.

use super::super::{CUWHY_LEDGER as LEDGER, Shared, scatter, x86_64};
use super::driver::{self, Locked, out};
use super::likeness::{Attribute, Pair};
use super::loading::{self, Stage};
use super::quiet::{self, Patience};
use cuwhy_abi::kernels::Import::*;
use cuwhy_abi::kernels::{Obstacle, PARAMETERS, Plan};
use cuwhy_abi::ledger::Request;

const VARIANTS: usize = 1 << 13;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key {
    /// A `CUkernel` or a `CUfunction`.
    pub handle: u64,
    pub context: u64,
    pub registers: u64,
    pub is_for_graph: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Variant {
    pub key: Key,
    /// A `CUfunction`, and its module.
    pub original: u64,
    module: u64,
    copy: Stage,
    most_threads: u64,
    /// A bit for each [`Obstacle`] that the supervisor has been told of.
    obstacles: u32,
    place: usize,
    /// `None` in a place that is free again.
    pub plan: Option<&'static Plan>,
}

struct Variants {
    places: [Variant; VARIANTS],
    plans: [Plan; VARIANTS],
}

// SAFETY: zeros are valid for all of it, and mean "none".
static KNOWN: Locked<Variants> = unsafe { core::mem::zeroed() };

/// Handles are given out again after their module is unloaded, or their context destroyed.
pub(super) fn forget(owner: Option<u64>) {
    KNOWN.with(|known| {
        for variant in &mut known.places {
            if variant
                .plan
                .is_some_and(|plan| owner.is_none_or(|owner| plan.owner == owner))
            {
                variant.plan = None;
            }
        }
    });
}

pub(super) fn with_checked_function(checked: u64) -> Option<Variant> {
    let is_it =
        |variant: &&Variant| variant.copy == Stage::Loaded(checked) && variant.plan.is_some();
    KNOWN.with(|known| known.places.iter().find(is_it).copied())
}

impl Variants {
    fn probes(key: Key) -> impl Iterator<Item = usize> {
        let first = (scatter(key.handle ^ key.context) >> 40) as usize;
        (first..first + 64).map(|index| index % VARIANTS)
    }

    fn find(&self, key: Key) -> Option<Variant> {
        let mut used = Self::probes(key)
            .map(|index| &self.places[index])
            .take_while(|place| place.key.handle != 0);
        used.find(|place| place.key == key && place.plan.is_some())
            .copied()
    }

    fn add(&mut self, key: Key, library: Option<u64>, original: u64) -> Option<Variant> {
        let index = Self::probes(key).find(|&index| self.places[index].plan.is_none())?;
        // SAFETY: the plans are static, and this one is not written again until its module is gone.
        let plan = unsafe { core::ptr::from_mut(&mut self.plans[index]).as_mut() }?;
        let module = driver::get(FuncGetModule, &[original])?;
        plan.owner = library.unwrap_or(module);
        describe(key, original, plan)?;
        x86_64::request(Request::Plan, out(plan), 0);

        let most_threads = Attribute::MostThreads.of(original)?;
        let copy = if plan.image == 0 {
            Stage::None
        } else {
            Stage::Written
        };
        self.places[index] = Variant {
            key,
            original,
            module,
            copy,
            most_threads,
            obstacles: 0,
            place: index,
            plan: Some(plan),
        };
        Some(self.places[index])
    }
}

pub(super) fn variant(key: Key) -> Option<Variant> {
    if let Some(variant) = KNOWN.with(|known| known.find(key)) {
        return Some(variant);
    }
    driver::despite_capture(|| {
        // This loads the original, and may wait for the GPU as the launch itself would. So no lock is held.
        let library = driver::get(KernelGetLibrary, &[key.handle]);
        let original = if library.is_some() {
            driver::get(KernelGetFunction, &[key.handle])?
        } else {
            key.handle
        };
        Attribute::MostThreads.of(original)?;
        KNOWN.with(|known| {
            known
                .find(key)
                .or_else(|| known.add(key, library, original))
        })
    })
}

/// Fills in the part of a plan that the supervisor reads.
fn describe(key: Key, original: u64, plan: &mut Plan) -> Option<()> {
    const MAJOR: u64 = 75;
    const MINOR: u64 = 76;
    // One register more than this would cost a kernel a quarter of its threads in flight.
    const FULL_OCCUPANCY: u64 = 32;
    // The GPU gives them out in groups of this many.
    const REGISTER_GROUP: u64 = 8;
    let device = driver::get(CtxGetDevice, &[])?;
    let version = |attribute| driver::get(DeviceGetAttribute, &[attribute, device]);
    plan.name = driver::get(FuncGetName, &[original])?;
    plan.architecture = 10 * version(MAJOR)? + version(MINOR)?;
    plan.ptx_architecture = Attribute::PtxArchitecture.of(original)?;
    let registers = Attribute::Registers.of(original)?;
    plan.original_registers = registers
        .next_multiple_of(REGISTER_GROUP)
        .clamp(FULL_OCCUPANCY, 255);
    plan.registers = if registers <= FULL_OCCUPANCY {
        FULL_OCCUPANCY
    } else {
        key.registers
    };
    plan.is_for_graph = key.is_for_graph.into();
    (
        plan.parameter_count,
        plan.image,
        plan.number,
        plan.may_wait,
        plan.root_count,
    ) = (0, 0, 0, 0, 0);
    plan.proof = [0; 2];
    let (mut offset, mut size) = (0u64, 0u64);
    while driver::call(
        FuncGetParamInfo,
        &[
            original,
            plan.parameter_count,
            out(&mut offset),
            out(&mut size),
        ],
    )
    .is_some()
    {
        plan.parameters[plan.parameter_count as usize % PARAMETERS] = [offset as u32, size as u32];
        plan.parameter_count += 1;
    }
    Some(())
}

impl Variant {
    fn update<T>(&self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        KNOWN.with(|known| {
            known
                .places
                .get_mut(self.place)
                .filter(|variant| variant.key == self.key)
                .map(work)
        })
    }

    /// A kernel that has found the GPU busy once only takes a look from then on.
    fn patience(&self) -> Patience {
        if self.obstacles & 1 << Obstacle::BusyDevice as u32 == 0 {
            Patience::usual()
        } else {
            Patience::NONE
        }
    }

    /// The checked copy, if there is one and this launch can't tell it from the original.
    pub(super) fn stand_in(&self, threads: u64, dynamic_shared: u64) -> Option<u64> {
        // A launch that the original would not survive must fail.
        if threads > self.most_threads {
            return None;
        }
        self.try_stand_in(threads, dynamic_shared)
            .unwrap_or_else(|obstacle| {
                self.report(obstacle);
                None
            })
    }

    fn try_stand_in(&self, threads: u64, dynamic_shared: u64) -> Result<Option<u64>, Obstacle> {
        let Some(plan) = self.plan else {
            return Ok(None);
        };
        let stage = match self.copy {
            Stage::None | Stage::Loaded(_) => Some(self.copy),
            _ => self.update(|variant| {
                variant.copy =
                    loading::advance(variant.copy, plan, variant.module, || self.patience());
                variant.copy
            }),
        };
        let copy = match stage {
            Some(Stage::Loaded(copy)) => copy,
            Some(Stage::Compiled { .. }) => return Err(Obstacle::BusyDevice),
            _ => return Ok(None),
        };
        let pair = Pair {
            original: self.original,
            copy,
        };
        pair.match_attributes()?;
        let is_beside_a_waiter = quiet::may_have_a_waiter() && LEDGER.busy_stream.get() == u64::MAX;
        if plan.may_wait != 0 || is_beside_a_waiter {
            pair.match_residency(threads, dynamic_shared)?;
        }
        pair.make_room_for_the_stack(|| self.patience())?;
        Ok(Some(copy))
    }

    /// Has the report say, once, that a launch ran unchecked.
    pub(super) fn report(&self, obstacle: Obstacle) {
        let bit = 1 << obstacle as u32;
        if self.obstacles & bit == 0
            && let Some(plan) = self.plan
        {
            self.update(|variant| variant.obstacles |= bit);
            x86_64::request(Request::NotChecked, plan.number, obstacle as u64);
        }
    }
}
