//! Keeps what is known of each kernel, and decides for a launch whether its checked copy can stand in for it.

use cuwhy_abi::kernels::{Obstacle, PARAMETERS};
use cuwhy_abi::plan::{Plan, PlanAnswer, PlanQuestion, register_room};
use cuwhy_abi::proof::ProofParts;
use cuwhy_abi::request::Request;
use cuwhy_cuda::DeviceAttribute::{ComputeCapabilityMajor, ComputeCapabilityMinor};
use cuwhy_cuda::effect::{KernelLaunch, LaunchShape};
use cuwhy_cuda::{Address, KernelHandle, OtherHandle};

use super::driver::{self, ContextHandle, KernelAttribute};
use super::journal;
use super::likeness::{Likeness, Pair};
use super::loading::{ComingCopy, LoadedCopy};
use super::lock::Locked;
use super::prepared;
use super::quiet::{self, Patience};
use crate::hash;
use crate::x86_64::supervisor::request;

const VARIANT_BITS: u32 = 13;
const VARIANTS: usize = 1 << VARIANT_BITS;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct VariantKey {
    /// A `CUkernel` or a `CUfunction`.
    pub handle: KernelHandle,
    pub context: ContextHandle,
    /// The most that each thread can have, in a block of the launch's size.
    registers: u32,
    is_for_graph: bool,
}

#[derive(Clone, Copy)]
pub(super) struct KernelVariant {
    pub key: VariantKey,
    /// A `CUfunction`, and its module.
    pub original: KernelHandle,
    module: OtherHandle,
    copy: LoadedCopy,
    /// When the copy was last made like the original.
    likeness: Likeness,
    most_threads: u32,
    /// A bit for each [`Obstacle`] that the supervisor has been told of.
    obstacles: u32,
    place: usize,
    /// `None` in a place that is free again.
    plan: Option<&'static Plan>,
}

struct Variants {
    places: [KernelVariant; VARIANTS],
    plans: [Plan; VARIANTS],
    coming: [ComingCopy; VARIANTS],
}

// SAFETY: zeros are valid for all of it, and mean "none".
static KNOWN: Locked<Variants> = unsafe { core::mem::zeroed() };

/// A module's handles are given out again after it is unloaded.
pub(super) fn forget(owner: OtherHandle) {
    forget_where(|plan| plan.question.owner == owner);
}

pub(super) fn forget_all() {
    forget_where(|_| true);
}

fn forget_where(is_gone: impl Fn(&Plan) -> bool) {
    KNOWN.with(|known| {
        for variant in &mut known.places {
            if variant.plan.is_some_and(&is_gone) {
                variant.plan = None;
            }
        }
    });
}

pub(super) fn with_checked_copy(copy: KernelHandle) -> Option<KernelVariant> {
    let has_it = |variant: &&KernelVariant| variant.copy.function == copy && variant.plan.is_some();
    if copy == KernelHandle(0) {
        return None;
    }
    KNOWN.with(|known| known.places.iter().find(has_it).copied())
}

#[inline(always)]
pub(super) fn for_launch(
    launch: &KernelLaunch,
    is_for_graph: bool,
) -> Option<(KernelVariant, &'static Plan)> {
    if launch.kernel == KernelHandle(0) {
        return None;
    }
    let key = VariantKey {
        handle: launch.kernel,
        context: driver::current_context()?,
        registers: register_room(launch.shape.threads_per_block()),
        is_for_graph,
    };
    let variant = match KNOWN.with(|known| known.find(key)) {
        Some(variant) => variant,
        None => driver::despite_capture(|| meet(key))?,
    };
    Some((variant, variant.plan?))
}

#[cold]
fn meet(key: VariantKey) -> Option<KernelVariant> {
    // This loads the original, and may wait for the GPU as the launch itself would. So no lock is held.
    let library = driver::library_of(key.handle);
    let original = match library {
        Some(_) => driver::function_of(key.handle)?,
        None => key.handle,
    };
    KernelAttribute::MostThreads.of(original)?;
    KNOWN.with(|known| {
        known
            .find(key)
            .or_else(|| known.add(key, library, original))
    })
}

impl Variants {
    fn probes(key: VariantKey) -> impl Iterator<Item = usize> {
        let first = hash::place(key.handle.0 ^ key.context.0, VARIANT_BITS);
        (first..first + 64).map(|index| index % VARIANTS)
    }

    fn find(&self, key: VariantKey) -> Option<KernelVariant> {
        for index in Self::probes(key) {
            let variant = &self.places[index];
            if variant.key.handle == KernelHandle(0) {
                break;
            }
            if variant.key == key && variant.plan.is_some() {
                return Some(*variant);
            }
        }
        None
    }

    fn add(
        &mut self,
        key: VariantKey,
        library: Option<OtherHandle>,
        original: KernelHandle,
    ) -> Option<KernelVariant> {
        let index = Self::probes(key).find(|&index| self.places[index].plan.is_none())?;
        // SAFETY: the plans are static, and this one is not written again until its module is gone.
        let plan = unsafe { core::ptr::from_mut(&mut self.plans[index]).as_mut() }?;
        let module = driver::module_of(original)?;
        plan.question.owner = library.unwrap_or(module);
        describe(key, original, &mut plan.question)?;
        let (answer, copy, coming) = prepared::take(&plan.question, key.context).unwrap_or((
            PlanAnswer::default(),
            LoadedCopy::NONE,
            ComingCopy::UNASKED,
        ));
        plan.answer = answer;
        if answer.number == 0 {
            request(Request::Plan, Address::of_mut(plan).0, 0);
        }

        self.coming[index] = coming;
        self.places[index] = KernelVariant {
            key,
            original,
            module,
            copy,
            likeness: Likeness::UNKNOWN,
            most_threads: KernelAttribute::MostThreads.of(original)?,
            obstacles: 0,
            place: index,
            plan: Some(plan),
        };
        Some(self.places[index])
    }
}

fn describe(key: VariantKey, original: KernelHandle, question: &mut PlanQuestion) -> Option<()> {
    let major = driver::device_attribute(ComputeCapabilityMajor)?;
    let minor = driver::device_attribute(ComputeCapabilityMinor)?;
    let registers = KernelAttribute::Registers.of(original)?;
    question.name = driver::name_of(original)?;
    question.architecture = 10 * major + minor;
    question.ptx_architecture = KernelAttribute::PtxArchitecture.of(original)?;
    question.original_registers = registers;
    question.register_room = key.registers;
    question.is_for_graph = key.is_for_graph.into();
    question.parameter_count = 0;
    while let Some(place) = driver::parameter_of(original, question.parameter_count) {
        question.parameters[question.parameter_count as usize % PARAMETERS] = place;
        question.parameter_count += 1;
    }
    Some(())
}

impl KernelVariant {
    /// Changes the one in the table, of which this is a copy.
    fn update<T>(&self, work: impl FnOnce(&mut Self, &mut ComingCopy) -> T) -> Option<T> {
        KNOWN.with(|known| {
            let variant = known.places.get_mut(self.place)?;
            let coming = known.coming.get_mut(self.place)?;
            (variant.key == self.key).then(|| work(variant, coming))
        })
    }

    fn has_met(&self, obstacle: Obstacle) -> bool {
        self.obstacles & 1 << obstacle as u32 != 0
    }

    /// A kernel that has found the GPU busy once only takes a look from then on.
    fn patience(&self) -> Patience {
        if self.has_met(Obstacle::BusyDevice) {
            Patience::NONE
        } else {
            Patience::usual()
        }
    }

    /// A copy that checks these parts, if there is one and this launch can't tell it from the original.
    pub(super) fn stand_in(&self, shape: &LaunchShape, failed: ProofParts) -> Option<LoadedCopy> {
        let plan = self.plan.filter(|plan| plan.answer.has_copies != 0)?;
        // A launch that the original would not survive must fail.
        if shape.threads_per_block() > self.most_threads.into() {
            return None;
        }
        match self.try_stand_in(plan, shape, failed) {
            Ok(copy) => copy,
            Err(obstacle) => {
                self.report(obstacle);
                None
            }
        }
    }

    fn try_stand_in(
        &self,
        plan: &Plan,
        shape: &LaunchShape,
        failed: ProofParts,
    ) -> Result<Option<LoadedCopy>, Obstacle> {
        let mut copy = self.copy;
        if !copy.checks(failed) {
            let widened = self.update(|variant, coming| variant.widen(coming, plan, failed));
            match widened.unwrap_or(Ok(None))? {
                Some(wider) => copy = wider,
                None => return Ok(None),
            }
        }
        let pair = Pair {
            original: self.original,
            copy: copy.function,
        };
        let likeness = Likeness::now(copy.function, shape);
        let is_alike = likeness == self.likeness;
        if !is_alike {
            pair.match_attributes()?;
        }
        let is_beside_a_waiter = quiet::may_have_a_waiter() && journal::are_several_streams_busy();
        if plan.answer.may_wait != 0 || is_beside_a_waiter {
            pair.match_residency(shape)?;
        }
        if !is_alike {
            pair.make_room_for_the_stack(|| self.patience())?;
            self.update(|variant, _| variant.likeness = likeness);
        }
        Ok(Some(copy))
    }

    /// Replaces its copy until it has one that checks these parts too.
    #[cold]
    fn widen(
        &mut self,
        coming: &mut ComingCopy,
        plan: &Plan,
        failed: ProofParts,
    ) -> Result<Option<LoadedCopy>, Obstacle> {
        while !self.copy.checks(failed) {
            let wanted = failed.union(self.copy.checked);
            match coming.obtain((plan, self.module), wanted, || self.patience())? {
                Some(copy) => self.copy = copy,
                None => return Ok(None),
            }
        }
        Ok(Some(self.copy))
    }

    /// Has the report say, once, that a launch ran unchecked.
    pub(super) fn report(&self, obstacle: Obstacle) {
        if !self.has_met(obstacle)
            && let Some(plan) = self.plan
        {
            self.update(|variant, _| variant.obstacles |= 1 << obstacle as u32);
            request(Request::NotChecked, plan.answer.number, obstacle as u64);
        }
    }
}
