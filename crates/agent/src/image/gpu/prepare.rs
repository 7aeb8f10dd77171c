//! Gets a kernel's checked copy compiled and loaded, when a launch first needs it.

use core::ffi::CStr;

use super::super::{scatter, x86_64};
use super::driver::{self, Locked, address, out};
use super::memory::{self, Copy};
use crate::kernels::Import::*;
use crate::kernels::{FIXED_LINKS, LINKS, PARAMETERS, Plan};
use crate::ledger::Request;

const VARIANTS: usize = 1 << 13;
const CONTEXTS: usize = 32;
pub(super) const MOST_THREADS: u64 = 0;
pub(super) const REGISTERS: u64 = 4;
pub(super) const DYNAMIC_SHARED: u64 = 8;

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
    /// `CUfunction`s. The second is `None` until it is needed, and 0 if there is no checked copy.
    pub original: u64,
    checked: Option<u64>,
    module: u64,
    pub most_threads: u64,
    dynamic_shared: u64,
    place: usize,
    /// `None` in a place that is free again.
    pub plan: Option<&'static Plan>,
}

#[derive(Clone, Copy)]
struct Context {
    handle: u64,
    table: Copy,
    mailbox: u64,
}

struct Variants {
    places: [Variant; VARIANTS],
    plans: [Plan; VARIANTS],
}

// SAFETY: zeros are valid for all of it, and mean "none".
static KNOWN: Locked<Variants> = unsafe { core::mem::zeroed() };
// SAFETY: as above.
static OPEN: Locked<[Context; CONTEXTS]> = unsafe { core::mem::zeroed() };

/// Handles are given out again after their module is unloaded, or their context destroyed.
pub(super) fn forget(owner: Option<u64>) {
    KNOWN.with(|known| {
        let is_gone = |it: &&mut Variant| it.plan.is_some_and(|plan| owner.is_none_or(|owner| plan.owner == owner));
        known.places.iter_mut().filter(is_gone).for_each(|variant| variant.plan = None);
    });
    if owner.is_none() {
        OPEN.with(|contexts| contexts.iter_mut().for_each(|context| context.handle = 0));
    }
}

pub(super) fn update_table(context: u64) -> Option<()> {
    OPEN.with(|contexts| contexts.iter_mut().find(|it| it.handle == context)?.table.update())
}

pub(super) fn with_checked_function(checked: u64) -> Option<Variant> {
    KNOWN.with(|known| known.places.iter().find(|it| it.checked == Some(checked) && it.plan.is_some()).copied())
}

pub(super) fn variant(key: Key) -> Option<Variant> {
    KNOWN.with(|Variants { places, plans }| {
        let first = (scatter(key.handle ^ key.context) >> 40) as usize;
        let mut probes = (first..first + 64).map(|index| index % VARIANTS);
        let found = probes
            .clone()
            .take_while(|&it| places[it].key.handle != 0)
            .find(|&it| places[it].key == key && places[it].plan.is_some());
        let index = found.or_else(|| {
            let index = probes.find(|&it| places[it].plan.is_none())?;
            // SAFETY: the plans are static, and this one is not written again until its module is gone.
            let plan = unsafe { core::ptr::from_mut(&mut plans[index]).as_mut() }?;
            driver::despite_capture(|| prepare(key, index, plan)).map(|variant| places[index] = variant).map(|()| index)
        })?;
        Some(places[index])
    })
}

impl Variant {
    /// The checked copy, if there is one that may be given this much shared memory.
    pub(super) fn checked(&self, dynamic_shared: u64) -> Option<u64> {
        KNOWN.with(|known| {
            let variant = known.places.get_mut(self.place).filter(|it| it.key == self.key)?;
            let (plan, context, module) = (variant.plan?, variant.key.context, variant.module);
            let checked = *variant
                .checked
                .get_or_insert_with(|| driver::despite_capture(|| load_or_say_why(context, module, plan)));
            if dynamic_shared > variant.dynamic_shared && checked != 0 {
                let allowed = driver::get(FuncGetAttribute, &[DYNAMIC_SHARED, variant.original])?;
                driver::call(FuncSetAttribute, &[checked, DYNAMIC_SHARED, allowed])?;
                variant.dynamic_shared = allowed;
            }
            (checked != 0 && dynamic_shared <= variant.dynamic_shared).then_some(checked)
        })
    }
}

fn prepare(key: Key, place: usize, plan: &'static mut Plan) -> Option<Variant> {
    const MAJOR: u64 = 75;
    let library = driver::get(KernelGetLibrary, &[key.handle]);
    let original = if library.is_some() { driver::get(KernelGetFunction, &[key.handle])? } else { key.handle };
    let (module, device) = (driver::get(FuncGetModule, &[original])?, driver::get(CtxGetDevice, &[])?);
    let version = |attribute| driver::get(DeviceGetAttribute, &[attribute, device]);
    (plan.owner, plan.name) = (library.unwrap_or(module), driver::get(FuncGetName, &[original])?);
    // One register more than this would cost a kernel a quarter of its threads in flight.
    const FULL_OCCUPANCY: u64 = 32;
    let is_small = driver::get(FuncGetAttribute, &[REGISTERS, original])? <= FULL_OCCUPANCY;
    plan.registers = if is_small { FULL_OCCUPANCY } else { key.registers };
    (plan.architecture, plan.proof) = (10 * version(MAJOR)? + version(MAJOR + 1)?, [0; 2]);
    (plan.is_for_graph, plan.parameter_count, plan.image, plan.number) = (key.is_for_graph.into(), 0, 0, 0);
    let (mut offset, mut size) = (0u64, 0u64);
    while driver::call(FuncGetParamInfo, &[original, plan.parameter_count, out(&mut offset), out(&mut size)]).is_some()
    {
        plan.parameters[plan.parameter_count as usize % PARAMETERS] = [offset as u32, size as u32];
        plan.parameter_count += 1;
    }
    x86_64::request(Request::Plan, out(plan), 0);

    let most_threads = driver::get(FuncGetAttribute, &[MOST_THREADS, original])?;
    let checked = (plan.image == 0).then_some(0);
    Some(Variant { key, original, checked, module, most_threads, dynamic_shared: 0, place, plan: Some(plan) })
}

fn load_or_say_why(context: u64, original_module: u64, plan: &Plan) -> u64 {
    let mut log = [0u8; 256];
    let checked = load(context, original_module, plan, &mut log);
    if checked.is_none() {
        x86_64::request(Request::NotChecked, plan.number, address(&log));
    }
    // SAFETY: the supervisor mapped it for this one use.
    unsafe { x86_64::unmap(plan.image, plan.image_bytes) };
    checked.unwrap_or(0)
}

fn open(handle: u64) -> Option<Context> {
    OPEN.with(|contexts| {
        contexts.iter().find(|it| it.handle == handle).copied().or_else(|| {
            let place = contexts.iter_mut().find(|it| it.handle == 0)?;
            *place = Context { handle, mailbox: memory::map_mailbox()?, table: Copy::new()? };
            Some(*place)
        })
    })
}

fn load(context: u64, original_module: u64, plan: &Plan, log: &mut [u8]) -> Option<u64> {
    let context = open(context)?;
    let module = if plan.is_compiled != 0 { driver::get(ModuleLoadData, &[plan.image]) } else { compile(plan, log) }?;
    let links = driver::get(ModuleGetGlobal, &[0, module, address(LINKS)])?;
    let link = |index: u64, value: u64| {
        driver::call(MemcpyHtoDAsync, &[links + 8 * index, address(&value), 8, context.table.stream])
    };
    [context.table.address, context.mailbox, plan.number]
        .into_iter()
        .zip(0..)
        .try_for_each(|(value, index)| link(index, value))?;
    let mut name = plan.image + plan.code_bytes;
    for index in 0..plan.variable_count {
        let (mut start, mut size) = (0u64, 0u64);
        driver::call(ModuleGetGlobal, &[out(&mut start), out(&mut size), original_module, name])?;
        memory::trust(start, size);
        link(FIXED_LINKS as u64 + index, start)?;
        // SAFETY: the supervisor put that many C strings there.
        name += unsafe { CStr::from_ptr(name as *const _) }.count_bytes() as u64 + 1;
    }
    driver::call(StreamSynchronize, &[context.table.stream])?;
    let function = driver::get(ModuleGetFunction, &[module, plan.name])?;
    // Asking makes the driver load it now, rather than in the middle of a capture.
    driver::get(FuncGetAttribute, &[MOST_THREADS, function]).map(|_| function)
}

fn compile(plan: &Plan, log: &mut [u8]) -> Option<u64> {
    // The most registers, the error log and its size, and the level of optimisation.
    let options: [u32; 4] = [0, 5, 6, 7];
    let mut values = [plan.registers, out(log), log.len() as u64 - 1, 4 * plan.is_optimised];
    const PTX: u64 = 1;
    let (mut linker, mut code, mut bytes) = (0u64, 0u64, 0u64);
    driver::call(LinkCreate, &[options.len() as u64, address(&options), out(&mut values), out(&mut linker)])?;
    let compiled = driver::call(LinkAddData, &[linker, PTX, plan.image, plan.code_bytes, address(c"checked")])
        .and_then(|()| driver::call(LinkComplete, &[linker, out(&mut code), out(&mut bytes)]));
    let module = compiled.and_then(|()| driver::get(ModuleLoadData, &[code]));
    if module.is_some() {
        x86_64::request(Request::Compiled, plan.number, address(&[code, bytes]));
    }
    driver::call(LinkDestroy, &[linker]);
    module
}
