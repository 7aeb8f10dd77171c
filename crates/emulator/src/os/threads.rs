//! The threads that help to run a kernel's blocks.
//!
//! They are a pool of our own, made when a kernel first needs help. That is after cuwhy has forked
//! the program, which it must do with one thread. The calling thread is not one of them: only it
//! may trace the program, so it has to stay free to look after that.

use std::sync::LazyLock;

use nix::sys::signal::{SigSet, SigmaskHow};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// `None` if there is one core, or if the system will start no threads.
pub(crate) fn helper_pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().ok()?.get();
        start_pool(cores - 1)
    });
    POOL.as_ref()
}

fn start_pool(threads: usize) -> Option<ThreadPool> {
    // To rayon, 0 would mean one for each core.
    if threads == 0 {
        return None;
    }
    // cuwhy takes its signals from a queue, where they stay only if every thread blocks them. A
    // new thread starts with the mask of the one that makes it.
    let own_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
    let pool = ThreadPoolBuilder::new().num_threads(threads).build();
    own_mask.thread_set_mask().ok()?;
    pool.ok()
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;

    use super::*;

    #[test]
    fn helpers_block_signals_that_their_maker_does_not() {
        let is_blocked = || SigSet::thread_get_mask().unwrap().contains(Signal::SIGTERM);
        SigSet::from(Signal::SIGTERM).thread_unblock().unwrap();
        let pool = start_pool(2).unwrap();
        assert_eq!(pool.broadcast(|_| is_blocked()), [true, true]);
        assert!(!is_blocked());
    }
}
