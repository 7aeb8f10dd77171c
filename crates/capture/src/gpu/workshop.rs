//! Compiles checked copies into the cache on spare cores, while the program runs.
//!
//! Nothing depends on it: what it has not begun when a launch needs it, or fails at, the agent compiles. All of a run's
//! processes share it, since ranks need the same copies.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cuwhy_evidence::{Work, contain};
use cuwhy_ptx::assembler::LoadCache;
use cuwhy_ptx::rewrite::Variant;

use super::cache::Cache;
use super::code::Ptx;
use super::copies::copy_key;
use super::summary::{CopySummary, RegisterUse};
use crate::os::assembler;

/// A compiler may take some hundred MiB.
const MOST_WORKERS: usize = 12;
/// Of a program with thousands of kernels, most are never launched.
const AHEAD_LIMIT: usize = 256;
/// How long a run's end waits for the copies that the next run would use.
const LAST_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It has all checks, for a kernel that has not been launched yet.
    AheadOfNeed,
    /// It has only those that this run has turned out to need.
    NextRun,
}

#[derive(Clone)]
pub(super) struct CopyOrder {
    /// The driver's file. Its compiler lies beside it.
    pub driver: PathBuf,
    pub family: String,
    pub ptx: Arc<Ptx>,
    pub kernel: String,
    pub variant: Variant,
    pub architecture: u32,
    pub registers: RegisterUse,
    pub purpose: Purpose,
}

pub(super) enum Claim {
    Underway,
    /// It is in the cache, or will not be.
    Settled,
}

#[derive(Default)]
struct OrderBook {
    waiting: VecDeque<Arc<CopyOrder>>,
    underway: Vec<Arc<CopyOrder>>,
    families: HashSet<String>,
    ahead_count: usize,
    workers: usize,
}

static BOOK: LazyLock<Mutex<OrderBook>> = LazyLock::new(Mutex::default);
static ORDER_DONE: Condvar = Condvar::new();

fn book() -> MutexGuard<'static, OrderBook> {
    BOOK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only the first time that it is asked.
pub(super) fn is_new_family(family: &str) -> bool {
    book().families.insert(family.into())
}

pub(super) fn order(order: CopyOrder) {
    static SPARE_CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(0, |cores| cores.get() - 1));
    let mut book = book();
    match order.purpose {
        _ if *SPARE_CORES == 0 || Cache::open().is_none() => return,
        Purpose::AheadOfNeed if book.ahead_count == AHEAD_LIMIT => return,
        Purpose::AheadOfNeed => {
            book.ahead_count += 1;
            book.waiting.push_back(order.into());
        }
        Purpose::NextRun => book.waiting.push_front(order.into()),
    }
    // It starts with the tracer's mask, in which cuwhy's signals are blocked.
    let worker = std::thread::Builder::new().stack_size(8 << 20);
    if book.workers < MOST_WORKERS.min(*SPARE_CORES) && worker.spawn(work).is_ok() {
        book.workers += 1;
    }
}

/// For a copy with all checks that a launch needs now. One that has not been begun is called off.
pub(super) fn claim(family: &str, kernel: &str, registers: u32) -> Claim {
    let is_for_kernel = |order: &Arc<CopyOrder>| {
        order.purpose == Purpose::AheadOfNeed && order.family == family && order.kernel == kernel
    };
    let mut book = book();
    book.waiting.retain(|order| !is_for_kernel(order));
    let mut underway = book.underway.iter().filter(|order| is_for_kernel(order));
    let limits = |order: &CopyOrder| [false, true].map(|may_wait| order.registers.limit(may_wait));
    if underway.any(|order| limits(order).contains(&registers)) {
        Claim::Underway
    } else {
        Claim::Settled
    }
}

/// At the end of a run. Compilers that are still at work die with cuwhy.
pub(crate) fn close() {
    let mut book = book();
    book.waiting
        .retain(|order| order.purpose == Purpose::NextRun);
    let has_wanted_work = |book: &mut OrderBook| {
        let mut orders = book.waiting.iter().chain(&book.underway);
        orders.any(|order| order.purpose == Purpose::NextRun)
    };
    drop(ORDER_DONE.wait_timeout_while(book, LAST_WAIT, has_wanted_work));
}

fn work() {
    while let Some(order) = next_order() {
        let work = Work::Analysis("a kernel's copy".into());
        contain(work, || order.carry_out()).ok();
        book().underway.retain(|other| !Arc::ptr_eq(other, &order));
        ORDER_DONE.notify_all();
    }
}

/// With none, the worker counts as gone.
fn next_order() -> Option<Arc<CopyOrder>> {
    let mut book = book();
    let order = book.waiting.pop_front();
    match &order {
        Some(order) => book.underway.push(order.clone()),
        None => book.workers -= 1,
    }
    order
}

impl CopyOrder {
    fn carry_out(&self) -> Option<()> {
        let rewritten = self.ptx.rewrite(&self.kernel, self.variant).ok()?;
        let registers = self.registers.limit(rewritten.may_wait);
        let checked = self.variant.proved.complement();
        let key = copy_key(&self.family, &self.kernel, registers, checked);
        if Cache::recall::<CopySummary>(&key).is_some() {
            return None;
        }
        let summary = CopySummary::of(&rewritten, &self.ptx.options, registers);
        // The agent links it, so that the code is the same as if it had compiled it too.
        let mut options = vec![
            "--compile-only".into(),
            format!(
                "--gpu-name=sm_{}{}",
                self.architecture, rewritten.target_suffix
            ),
            format!("--maxrregcount={registers}"),
            format!("--opt-level={}", summary.optimisation.min(3)),
        ];
        match self.ptx.options.load_cache {
            LoadCache::Unchanged => {}
            LoadCache::SecondLevel => options.push("--def-load-cache=cg".into()),
            LoadCache::AllLevels => options.push("--def-load-cache=ca".into()),
        }
        let code = assembler::assemble_apart(&self.driver, &options, &rewritten.text)?;
        // Its process may have been killed as it wrote.
        if cuwhy_ptx::cubin::size(&code)? <= code.len() {
            Cache::keep(&key, &summary, &code);
        }
        Some(())
    }
}
