//! A process's limits on resources.

use super::Pid;

/// The soft limit, if there is one. Process 0 is cuwhy.
fn limit(process: Pid, resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: writes one struct to a local.
    let status = unsafe { libc::prlimit(process, resource, std::ptr::null(), &mut limit) };
    (status == 0 && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// On the main thread's stack.
pub fn stack_limit(process: Pid) -> Option<u64> {
    limit(process, libc::RLIMIT_STACK)
}

/// The lower of `ulimit -v` and `ulimit -d`.
pub(crate) fn memory_limit(process: Pid) -> Option<u64> {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA]
        .into_iter()
        .filter_map(|resource| limit(process, resource))
        .min()
}
