use std::io;
use std::mem::MaybeUninit;

use libc::{c_int, c_uint, user_regs_struct};

use super::signals::SignalInfo;
use super::{Pid, checked};

const SYSTEM_CALL_STOP: c_int = libc::SIGTRAP | 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Exited(u8),
    Killed(c_int),
    /// About to receive a signal.
    Signal(c_int),
    /// Stopped by job control.
    Suspended(c_int),
    /// Just born, interrupted by us, or continued.
    Paused,
    /// Entering or leaving one, if it was resumed to stop there.
    SystemCall,
    Spawned,
    /// The child runs in this process's memory until it calls `exec`.
    SpawnedByVfork,
    Exec,
    Exiting,
}

/// The next event of one thread, or of any for -1. `None` if there is none yet and `block` is false.
pub(crate) fn wait(thread: Pid, block: bool) -> io::Result<Option<(Pid, Event)>> {
    let mut status = 0;
    // The program may have been let go, and then its stops come as any child's do.
    let flags = libc::__WALL | libc::WUNTRACED | if block { 0 } else { libc::WNOHANG };
    // SAFETY: writes one integer to a local.
    let thread = checked(unsafe { libc::waitpid(thread, &mut status, flags) })?;
    let event = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if libc::WIFEXITED(status) => Event::Exited(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSIGNALED(status) => Event::Killed(libc::WTERMSIG(status)),
        (0, SYSTEM_CALL_STOP) => Event::SystemCall,
        (0, signal) => Event::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Event::Paused,
        (libc::PTRACE_EVENT_STOP, signal) => Event::Suspended(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Event::Exec,
        (libc::PTRACE_EVENT_EXIT, _) => Event::Exiting,
        (libc::PTRACE_EVENT_VFORK, _) => Event::SpawnedByVfork,
        _ => Event::Spawned,
    };
    Ok((thread != 0).then_some((thread, event)))
}

/// For the requests whose data is a plain number.
fn command(request: c_uint, thread: Pid, data: c_int) -> io::Result<()> {
    // SAFETY: these requests touch none of our memory.
    checked(unsafe { libc::ptrace(request, thread, 0usize, data as usize) }).map(drop)
}

/// # Safety
/// The request must fill in a whole `T`.
unsafe fn get<T>(request: c_uint, thread: Pid) -> io::Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the caller's promise.
    unsafe {
        checked(libc::ptrace(
            request,
            thread,
            size_of::<T>(),
            value.as_mut_ptr(),
        ))?;
        Ok(value.assume_init())
    }
}

pub(crate) fn seize(process: Pid) -> io::Result<()> {
    let spawns = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    let stops = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
    command(
        libc::PTRACE_SEIZE,
        process,
        spawns | stops | libc::PTRACE_O_EXITKILL,
    )
}

pub(crate) fn resume(thread: Pid, signal: c_int) -> io::Result<()> {
    command(libc::PTRACE_CONT, thread, signal)
}

pub(crate) fn resume_until_system_call(thread: Pid, signal: c_int) -> io::Result<()> {
    command(libc::PTRACE_SYSCALL, thread, signal)
}

/// Leaves a suspended thread suspended, until something continues it.
pub(crate) fn listen(thread: Pid) -> io::Result<()> {
    command(libc::PTRACE_LISTEN, thread, 0)
}

pub(crate) fn interrupt(thread: Pid) -> io::Result<()> {
    command(libc::PTRACE_INTERRUPT, thread, 0)
}

pub(crate) fn detach(thread: Pid, signal: c_int) -> io::Result<()> {
    command(libc::PTRACE_DETACH, thread, signal)
}

/// The new thread at a spawn; the thread's former id at an exec.
pub(crate) fn related_thread(thread: Pid) -> io::Result<Pid> {
    // SAFETY: the message is one unsigned long.
    unsafe { get::<libc::c_ulong>(libc::PTRACE_GETEVENTMSG, thread) }.map(|message| message as Pid)
}

pub(crate) fn signal_info(thread: Pid) -> io::Result<SignalInfo> {
    // SAFETY: the request's own type.
    unsafe { get::<libc::siginfo_t>(libc::PTRACE_GETSIGINFO, thread) }.map(SignalInfo::from)
}

pub(crate) fn registers(thread: Pid) -> io::Result<user_regs_struct> {
    // SAFETY: the request's own type.
    unsafe { get(libc::PTRACE_GETREGS, thread) }
}

pub(crate) fn set_registers(thread: Pid, registers: &user_regs_struct) -> io::Result<()> {
    // SAFETY: the kernel only reads the struct.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETREGS, thread, 0usize, registers) }).map(drop)
}

/// The thread's own, also while a call such as `ppoll` has put another in its place.
pub(crate) fn signal_mask(thread: Pid) -> io::Result<u64> {
    // SAFETY: the kernel's mask is eight bytes.
    unsafe { get(libc::PTRACE_GETSIGMASK, thread) }
}

/// Returns the mask that it replaces.
pub(crate) fn swap_signal_mask(thread: Pid, mask: u64) -> io::Result<u64> {
    let before = signal_mask(thread)?;
    // SAFETY: the kernel only reads those eight bytes.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, thread, size_of::<u64>(), &mask) })
        .map(|_| before)
}

/// Returns how many bytes could be read. Unlike `/proc/PID/mem`, this respects the pages' permissions.
pub(crate) fn read_memory(thread: Pid, address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: buffer.len(),
    };
    // SAFETY: writes only within the buffer.
    usize::try_from(unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) })
        .unwrap_or(0)
}

/// Returns how many bytes could be written.
pub(crate) fn write_memory(thread: Pid, address: u64, bytes: &[u8]) -> usize {
    let local = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: bytes.len(),
    };
    // SAFETY: only reads our memory.
    usize::try_from(unsafe { libc::process_vm_writev(thread, &local, 1, &remote, 1, 0) })
        .unwrap_or(0)
}

/// The soft limit, if there is one. Process 0 is cuwhy.
fn limit(process: Pid, resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: writes one struct to a local.
    checked(unsafe { libc::prlimit(process, resource, std::ptr::null(), &mut limit) }).ok()?;
    Some(limit.rlim_cur).filter(|&bytes| bytes != libc::RLIM_INFINITY)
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
