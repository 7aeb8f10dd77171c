//! Stops, resumes and looks into the threads of other processes.

use std::io::{self, IoSlice, IoSliceMut};

use libc::{c_int, c_uint, user_regs_struct};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::Pid;
use super::signals::SignalInfo;

pub(crate) const ANY_THREAD: Pid = -1;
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

impl Event {
    fn from_status(status: c_int) -> Self {
        if libc::WIFEXITED(status) {
            return Self::Exited(libc::WEXITSTATUS(status) as u8);
        }
        if libc::WIFSIGNALED(status) {
            return Self::Killed(libc::WTERMSIG(status));
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, SYSTEM_CALL_STOP) => Self::SystemCall,
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Paused,
            (libc::PTRACE_EVENT_STOP, signal) => Self::Suspended(signal),
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec,
            (libc::PTRACE_EVENT_EXIT, _) => Self::Exiting,
            (libc::PTRACE_EVENT_VFORK, _) => Self::SpawnedByVfork,
            _ => Self::Spawned,
        }
    }
}

/// Thread 0 means that there was no event.
fn wait_with(thread: Pid, flags: c_int) -> io::Result<(Pid, Event)> {
    let mut status = 0;
    // The program may have been let go, and then its stops come as any child's do.
    let flags = flags | libc::__WALL | libc::WUNTRACED;
    // SAFETY: writes one integer to a local.
    let thread = Errno::result(unsafe { libc::waitpid(thread, &mut status, flags) })?;
    Ok((thread, Event::from_status(status)))
}

/// Blocks until that thread, or [`ANY_THREAD`], has an event.
pub(crate) fn wait(thread: Pid) -> io::Result<(Pid, Event)> {
    wait_with(thread, 0)
}

/// An event that is waiting already.
pub(crate) fn poll() -> io::Result<Option<(Pid, Event)>> {
    let (thread, event) = wait_with(ANY_THREAD, libc::WNOHANG)?;
    Ok((thread != 0).then_some((thread, event)))
}

fn id(thread: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(thread)
}

/// For the requests that let a thread go on, with a signal or with 0.
fn command(request: c_uint, thread: Pid, signal: c_int) -> io::Result<()> {
    // SAFETY: these requests touch none of our memory.
    Errno::result(unsafe { libc::ptrace(request, thread, 0usize, signal as usize) })?;
    Ok(())
}

pub(crate) fn seize(process: Pid) -> io::Result<()> {
    let options = Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACEEXIT
        | Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_EXITKILL;
    Ok(ptrace::seize(id(process), options)?)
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
    Ok(ptrace::interrupt(id(thread))?)
}

pub(crate) fn detach(thread: Pid, signal: c_int) -> io::Result<()> {
    command(libc::PTRACE_DETACH, thread, signal)
}

/// The new thread at a spawn; the thread's former id at an exec.
pub(crate) fn related_thread(thread: Pid) -> io::Result<Pid> {
    Ok(ptrace::getevent(id(thread))? as Pid)
}

pub(crate) fn signal_info(thread: Pid) -> io::Result<SignalInfo> {
    Ok(ptrace::getsiginfo(id(thread))?.into())
}

pub(crate) fn registers(thread: Pid) -> io::Result<user_regs_struct> {
    Ok(ptrace::getregs(id(thread))?)
}

pub(crate) fn float_registers(thread: Pid) -> io::Result<libc::user_fpregs_struct> {
    Ok(ptrace::getregset::<ptrace::regset::NT_PRFPREG>(id(thread))?)
}

/// By its offset in the kernel's `struct user`.
pub(crate) fn user_word(thread: Pid, offset: usize) -> io::Result<u64> {
    let offset = std::ptr::without_provenance_mut(offset);
    Ok(ptrace::read_user(id(thread), offset)? as u64)
}

pub(crate) fn set_user_word(thread: Pid, offset: usize, word: u64) -> io::Result<()> {
    let offset = std::ptr::without_provenance_mut(offset);
    Ok(ptrace::write_user(
        id(thread),
        offset,
        word as libc::c_long,
    )?)
}

pub(crate) fn set_registers(thread: Pid, registers: user_regs_struct) -> io::Result<()> {
    Ok(ptrace::setregs(id(thread), registers)?)
}

/// The thread's own, also while a call such as `ppoll` has put another in its place.
pub(crate) fn signal_mask(thread: Pid) -> io::Result<u64> {
    let mut mask = 0u64;
    let size = size_of_val(&mask);
    // SAFETY: the kernel writes that many bytes to a local.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, thread, size, &mut mask) })?;
    Ok(mask)
}

/// Returns the mask that it replaces.
pub(crate) fn swap_signal_mask(thread: Pid, mask: u64) -> io::Result<u64> {
    let before = signal_mask(thread)?;
    let size = size_of_val(&mask);
    // SAFETY: the kernel reads that many bytes of a local.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, thread, size, &mask) })?;
    Ok(before)
}

fn remote(address: u64, len: usize) -> [RemoteIoVec; 1] {
    let base = address as usize;
    [RemoteIoVec { base, len }]
}

/// Returns how many bytes could be read. Unlike `/proc/PID/mem`, this respects pages' permissions.
pub(crate) fn read_memory(thread: Pid, address: u64, buffer: &mut [u8]) -> usize {
    let source = remote(address, buffer.len());
    process_vm_readv(id(thread), &mut [IoSliceMut::new(buffer)], &source).unwrap_or(0)
}

/// Returns how many bytes could be written.
pub(crate) fn write_memory(thread: Pid, address: u64, bytes: &[u8]) -> usize {
    let target = remote(address, bytes.len());
    process_vm_writev(id(thread), &[IoSlice::new(bytes)], &target).unwrap_or(0)
}
