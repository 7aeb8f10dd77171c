//! The agent's own calls of the driver, which are not recorded. `None` means that the driver refused.

use core::ffi::CStr;

use cuwhy_abi::imports::Import::{self, *};
use cuwhy_abi::plan::ParameterPlace;
use cuwhy_cuda::{
    Address, Arguments, Bytes, DeviceAttribute, DeviceNumber, Error, Event, KernelHandle,
    OtherHandle, Stream,
};

use crate::ledger::LEDGER;
use crate::outcome::Outcome;
use crate::x86_64::entry;
use crate::x86_64::thread::this_thread;

/// `CUcontext`
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ContextHandle(pub u64);

impl ContextHandle {
    pub(super) const NONE: Self = Self(0);
}

/// `CUlinkState`
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Linker(u64);

/// `CUfunction_attribute`
#[derive(Clone, Copy)]
pub(super) enum KernelAttribute {
    MostThreads = 0,
    StaticShared = 1,
    LocalBytes = 3,
    Registers = 4,
    PtxArchitecture = 5,
    DynamicShared = 8,
    SharedCarveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    LargeClusters = 14,
    ClusterScheduling = 15,
}

/// `CUpointer_attribute`
#[derive(Clone, Copy)]
pub(super) enum PointerAttribute {
    Context = 1,
    RangeStart = 11,
    RangeSize = 12,
}

/// `CU_LIMIT_STACK_SIZE`
const STACK_SIZE: u64 = 0;

/// The pointers among the words come from references in the functions below, or from the supervisor.
fn call(import: Import, words: &[u64]) -> Outcome {
    let function = LEDGER.imports[import as usize].get();
    if function == 0 {
        return Outcome::failure(Error::SymbolNotFound);
    }
    let mut arguments = Arguments::default();
    for (place, &word) in arguments.0.iter_mut().zip(words) {
        *place = word;
    }
    let thread = this_thread();
    thread.is_in_own_call.set(1);
    // SAFETY: the supervisor found that function there. Each takes at most eight integers and pointers.
    let outcome = Outcome(unsafe { entry::call_with(function, &arguments) });
    thread.is_in_own_call.set(0);
    outcome
}

fn attempt(import: Import, words: &[u64]) -> Option<()> {
    call(import, words).is_success().then_some(())
}

/// For a function that answers through its first argument, with eight bytes or fewer.
fn ask(import: Import, rest: &[u64]) -> Option<u64> {
    let mut answer = 0u64;
    let mut words = [output(&mut answer), 0, 0, 0, 0];
    for (place, &word) in words[1..].iter_mut().zip(rest) {
        *place = word;
    }
    attempt(import, &words)?;
    Some(answer)
}

fn input<T: ?Sized>(value: &T) -> u64 {
    Address::of(value).0
}

fn output<T: ?Sized>(place: &mut T) -> u64 {
    Address::of_mut(place).0
}

// Contexts.

pub(super) fn current_context() -> Option<ContextHandle> {
    let context = ContextHandle(ask(CtxGetCurrent, &[])?);
    (context != ContextHandle::NONE).then_some(context)
}

/// Of the current context's device.
pub(super) fn device_attribute(attribute: DeviceAttribute) -> Option<u32> {
    let device = ask(CtxGetDevice, &[])?;
    Some(ask(DeviceGetAttribute, &[attribute as u64, device])? as u32)
}

pub(super) fn is_primary_context_active(device: DeviceNumber) -> Option<bool> {
    let (mut flags, mut is_active) = (0u32, 0u32);
    attempt(
        DevicePrimaryCtxGetState,
        &[device.0 as u64, output(&mut flags), output(&mut is_active)],
    )?;
    Some(is_active != 0)
}

pub(super) fn stack_limit() -> Option<Bytes> {
    ask(CtxGetLimit, &[STACK_SIZE]).map(Bytes)
}

pub(super) fn set_stack_limit(limit: Bytes) -> Option<()> {
    attempt(CtxSetLimit, &[STACK_SIZE, limit.0])
}

// Streams and events.

/// Runs calls that would otherwise spoil a stream capture, of this thread or of another.
pub(super) fn despite_capture<T>(work: impl FnOnce() -> T) -> T {
    const RELAXED: u32 = 2;
    let mut mode = RELAXED;
    call(ThreadExchangeStreamCaptureMode, &[output(&mut mode)]);
    let result = work();
    call(ThreadExchangeStreamCaptureMode, &[output(&mut mode)]);
    result
}

pub(super) fn is_capturing(stream: Stream) -> bool {
    let mut status = 0u32;
    call(StreamIsCapturing, &[stream.0, output(&mut status)]);
    status != 0
}

/// The flag of a stream that the default stream does not wait for.
const NON_BLOCKING: u64 = 1;

pub(super) fn is_non_blocking(stream: Stream) -> bool {
    let mut flags = 0u64;
    call(StreamGetFlags, &[stream.0, output(&mut flags)]);
    flags & NON_BLOCKING != 0
}

pub(super) fn new_stream() -> Option<Stream> {
    ask(StreamCreate, &[NON_BLOCKING]).map(Stream)
}

pub(super) fn wait_for(stream: Stream) -> Option<()> {
    attempt(StreamSynchronize, &[stream.0])
}

pub(super) fn is_idle(stream: Stream) -> bool {
    state_of(stream).is_success()
}

pub(super) fn state_of(stream: Stream) -> Outcome {
    call(StreamQuery, &[stream.0])
}

pub(super) fn new_event() -> Option<Event> {
    const WITHOUT_TIMING: u64 = 2;
    ask(EventCreate, &[WITHOUT_TIMING]).map(Event)
}

pub(super) fn record_all_work(context: ContextHandle, event: Event) -> Option<()> {
    attempt(CtxRecordEvent, &[context.0, event.0])
}

pub(super) fn has_happened(event: Event) -> bool {
    call(EventQuery, &[event.0]).is_success()
}

// Memory.

pub(super) fn allocate(size: Bytes) -> Option<Address> {
    ask(MemAlloc, &[size.0]).map(Address)
}

pub(super) fn free(start: Address) -> Outcome {
    call(MemFree, &[start.0])
}

pub(super) fn clear(start: Address, size: Bytes, stream: Stream) -> Option<()> {
    attempt(MemsetD8Async, &[start.0, 0, size.0, stream.0])
}

/// The driver has taken the bytes by the time that this returns.
pub(super) fn upload(to: Address, bytes: &[u8], stream: Stream) -> Option<()> {
    attempt(
        MemcpyHtoDAsync,
        &[to.0, input(bytes), bytes.len() as u64, stream.0],
    )
}

/// Returns the address at which the kernels of any context see the value.
pub(super) fn share_with_kernels<T: Sync>(value: &'static T) -> Option<Address> {
    const PORTABLE_AND_MAPPED: u64 = 3;
    // It fails if another context has done it already.
    call(
        MemHostRegister,
        &[input(value), size_of::<T>() as u64, PORTABLE_AND_MAPPED],
    );
    ask(MemHostGetDevicePointer, &[input(value), 0]).map(Address)
}

pub(super) fn context_of(address: Address) -> Option<ContextHandle> {
    ask(
        PointerGetAttribute,
        &[PointerAttribute::Context as u64, address.0],
    )
    .map(ContextHandle)
}

/// The start and the size of the range that the driver knows an address to be in.
pub(super) fn range_of(address: Address) -> Option<(Address, Bytes)> {
    let start = ask(
        PointerGetAttribute,
        &[PointerAttribute::RangeStart as u64, address.0],
    )?;
    let size = ask(
        PointerGetAttribute,
        &[PointerAttribute::RangeSize as u64, address.0],
    )?;
    Some((Address(start), Bytes(size)))
}

/// The driver may give other addresses than those that are wanted.
pub(super) fn reserve_addresses(wanted: Address, size: Bytes) -> Option<Address> {
    ask(MemAddressReserve, &[size.0, 0, wanted.0, 0]).map(Address)
}

pub(super) fn return_addresses(start: Address, size: Bytes) {
    call(MemAddressFree, &[start.0, size.0]);
}

// Kernels. A "function" is a `CUfunction`, which belongs to one context; a "kernel" a `CUkernel`, which does not.

pub(super) fn library_of(kernel: KernelHandle) -> Option<OtherHandle> {
    ask(KernelGetLibrary, &[kernel.0]).map(OtherHandle)
}

pub(super) fn function_of(kernel: KernelHandle) -> Option<KernelHandle> {
    ask(KernelGetFunction, &[kernel.0]).map(KernelHandle)
}

pub(super) fn module_of(function: KernelHandle) -> Option<OtherHandle> {
    ask(FuncGetModule, &[function.0]).map(OtherHandle)
}

/// The address of a C string.
pub(super) fn name_of(function: KernelHandle) -> Option<Address> {
    ask(FuncGetName, &[function.0]).map(Address)
}

/// `None` past the last one.
pub(super) fn parameter_of(function: KernelHandle, index: u32) -> Option<ParameterPlace> {
    let (mut offset, mut size) = (0u64, 0u64);
    attempt(
        FuncGetParamInfo,
        &[
            function.0,
            index.into(),
            output(&mut offset),
            output(&mut size),
        ],
    )?;
    Some(ParameterPlace {
        offset: offset as u32,
        size: size as u32,
    })
}

pub(super) fn resident_blocks(
    function: KernelHandle,
    threads: u64,
    dynamic_shared: Bytes,
) -> Option<u64> {
    ask(
        OccupancyMaxActiveBlocksPerMultiprocessor,
        &[function.0, threads, dynamic_shared.0],
    )
}

impl KernelAttribute {
    pub(super) fn of(self, function: KernelHandle) -> Option<u32> {
        Some(ask(FuncGetAttribute, &[self as u64, function.0])? as u32)
    }

    pub(super) fn set(self, function: KernelHandle, value: u32) -> Option<()> {
        attempt(FuncSetAttribute, &[function.0, self as u64, value.into()])
    }
}

// Compiling and loading.

pub(super) struct CompilerOptions {
    pub most_registers: u32,
    pub optimisation: u32,
    pub cache_mode: u32,
}

/// Machine code, which belongs to the linker that made it.
pub(super) struct Compiled {
    pub linker: Linker,
    pub code: Address,
    pub size: Bytes,
}

/// `form` is a `CUjitInputType`.
pub(super) fn compile(
    source: &[u8],
    form: u32,
    options: &CompilerOptions,
    log: &mut [u8; 256],
) -> Option<Compiled> {
    // The most registers, the error log and its size, the level of optimisation, and how loads are cached.
    let names: [u32; 5] = [0, 5, 6, 7, 14];
    let mut values = [
        options.most_registers.into(),
        output(log),
        log.len() as u64 - 1,
        options.optimisation.into(),
        options.cache_mode.into(),
    ];
    let mut linker = Linker(0);
    attempt(
        LinkCreate,
        &[
            names.len() as u64,
            input(&names),
            output(&mut values),
            output(&mut linker.0),
        ],
    )?;
    let (mut code, mut size) = (Address::NULL, Bytes::ZERO);
    let added = call(
        LinkAddData,
        &[
            linker.0,
            form.into(),
            input(source),
            source.len() as u64,
            input(c"checked"),
        ],
    );
    if !added.is_success()
        || attempt(
            LinkComplete,
            &[linker.0, output(&mut code), output(&mut size)],
        )
        .is_none()
    {
        destroy_linker(linker);
        return None;
    }
    Some(Compiled { linker, code, size })
}

pub(super) fn destroy_linker(linker: Linker) {
    call(LinkDestroy, &[linker.0]);
}

/// # Safety
/// There must be machine code for a GPU at that address.
pub(super) unsafe fn load_module(code: Address) -> Option<OtherHandle> {
    ask(ModuleLoadData, &[code.0]).map(OtherHandle)
}

/// # Safety
/// `name` must be the address of a C string.
pub(super) unsafe fn function_in(module: OtherHandle, name: Address) -> Option<KernelHandle> {
    ask(ModuleGetFunction, &[module.0, name.0]).map(KernelHandle)
}

pub(super) fn variable_in(module: OtherHandle, name: &CStr) -> Option<(Address, Bytes)> {
    let (mut start, mut size) = (Address::NULL, Bytes::ZERO);
    attempt(
        ModuleGetGlobal,
        &[output(&mut start), output(&mut size), module.0, input(name)],
    )?;
    Some((start, size))
}
