//! Plans that the supervisor has handed over unasked, so that a kernel's first launch need not stop or load.

use core::ffi::CStr;

use cuwhy_abi::Word;
use cuwhy_abi::plan::{PREPARED_PLANS, PlanAnswer, PlanQuestion, PreparedPlan};
use cuwhy_abi::proof::ProofParts;
use cuwhy_cuda::{Address, OtherHandle};

use super::driver::{self, ContextHandle};
use super::loading::{self, ComingCopy, LoadedCopy};
use super::lock::Locked;
use super::quiet::Patience;
use crate::ledger::LEDGER;

struct Progress {
    /// The one in which the copies were loaded.
    context: ContextHandle,
    copies: [LoadedCopy; PREPARED_PLANS],
    is_taken: [bool; PREPARED_PLANS],
}

// SAFETY: zeros are valid for all of it, and mean "none".
static PROGRESS: Locked<Progress> = unsafe { core::mem::zeroed() };

fn plans() -> &'static [PreparedPlan] {
    let [start, count] = &LEDGER.prepared_plans;
    if !count.is_set() {
        return &[];
    }
    // SAFETY: the supervisor put that many there, in a mapping that stays.
    unsafe { core::slice::from_raw_parts(start.get() as *const _, count.get() as usize) }
}

/// After an allocation, when there is a context. It does its work once.
pub(crate) fn load_copies() {
    static HAS_TRIED: Word = Word::zero();
    if plans().is_empty() || HAS_TRIED.bump() > 0 {
        return;
    }
    let Some(context) = driver::current_context() else {
        return;
    };
    PROGRESS.with(|progress| {
        progress.context = context;
        for (prepared, place) in plans().iter().zip(&mut progress.copies) {
            if is_loaded_early(prepared) {
                let mut coming = ComingCopy::given(prepared.copy);
                let original = (&prepared.plan, OtherHandle(0));
                let loaded = coming.obtain(original, ProofParts::NONE, || Patience::NONE);
                *place = loaded.ok().flatten().unwrap_or(LoadedCopy::NONE);
            }
        }
    });
    loading::update_table(context);
}

/// The program's variables have no addresses yet.
fn is_loaded_early(prepared: &PreparedPlan) -> bool {
    prepared.copy.number != 0 && prepared.copy.variable_count == 0
}

pub(super) fn forget_contexts() {
    PROGRESS.with(|progress| progress.context = ContextHandle::NONE);
}

/// # Safety
/// Both must be the addresses of C strings.
unsafe fn is_same_name(first: Address, second: Address) -> bool {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(first.0 as *const _) == CStr::from_ptr(second.0 as *const _) }
}

/// Each is given out once.
pub(super) fn take(
    question: &PlanQuestion,
    context: ContextHandle,
) -> Option<(PlanAnswer, LoadedCopy, ComingCopy)> {
    let (index, prepared) = plans().iter().enumerate().find(|(_, prepared)| {
        let own = &prepared.plan.question;
        let is_like = prepared.owners.contains(&question.owner) && own.is_like(question);
        // SAFETY: one name is the driver's, and the other the supervisor's.
        is_like && unsafe { is_same_name(own.name, question.name) }
    })?;
    PROGRESS.with(|progress| {
        if core::mem::replace(progress.is_taken.get_mut(index)?, true) {
            return None;
        }
        let (mut copy, mut coming) = (LoadedCopy::NONE, ComingCopy::UNASKED);
        if !is_loaded_early(prepared) {
            coming = ComingCopy::given(prepared.copy);
        } else if progress.context == context {
            copy = *progress.copies.get(index)?;
        }
        Some((prepared.plan.answer, copy, coming))
    })
}
