//! Describes a bad access: which pointer it used, and which object that pointer belongs to.

use cuwhy_cuda::{Address, Bytes, DeviceAddress};
use cuwhy_evidence::{KernelAccess, Object, ObjectKind, Problem};

use super::pointer::trace_pointer;
use super::running::RunningPath;
use super::worker::Worker;
use crate::memory::BlockKind;
use crate::operation::WarpAccess;
use crate::regions::AddressRegion;

/// How far from a block a stray address is still taken to be about that block. The first gaps are
/// 16 GiB.
const REACH: u64 = 1 << 32;

/// What an address is about.
struct AddressOwner {
    /// The start of its block if it has one, and otherwise the address.
    anchor: u64,
    /// Only if the ledger would not know it.
    object: Option<Object>,
}

pub(super) fn bad_call(address: u64) -> Problem {
    Problem::Access(Box::new(KernelAccess {
        address: DeviceAddress(address),
        anchor: Address(address),
        pointer: Some(Address(address)),
        ..KernelAccess::default()
    }))
}

/// Of a string that was passed to the driver.
pub(super) fn bad_read(worker: &Worker, address: u64) -> Problem {
    let AddressOwner { anchor, object } = global_owner(worker, address);
    Problem::Access(Box::new(KernelAccess {
        address: DeviceAddress(address),
        size: Bytes(1),
        element_size: Bytes(1),
        anchor: Address(anchor),
        object,
        ..KernelAccess::default()
    }))
}

pub(super) fn explain_access(
    running: &mut RunningPath,
    access: &WarpAccess,
    lane: usize,
    address: u64,
) -> KernelAccess {
    let mut found = KernelAccess {
        address: DeviceAddress(address),
        size: Bytes(access.size()),
        element_size: Bytes(access.element_size),
        writes: access.writes(),
        ..KernelAccess::default()
    };
    trace_pointer(running, lane, &mut found);

    // The pointer says best which object was meant, unless it is about none.
    let mut owner = owner_of(running, address, lane);
    if let Some(pointer) = found.pointer {
        let of_pointer = owner_of(running, pointer.0, lane);
        if is_known(running.worker, &of_pointer) {
            owner = of_pointer;
        } else if !is_known(running.worker, &owner) {
            owner.anchor = pointer.0;
        }
    }
    found.anchor = Address(owner.anchor);
    found.object = owner.object;
    found
}

/// The variable that an address is in, if only kernels know it.
pub(super) fn object_at(running: &mut RunningPath, address: u64, lane: usize) -> Option<Object> {
    owner_of(running, address, lane).object
}

fn is_known(worker: &Worker, owner: &AddressOwner) -> bool {
    owner.object.is_some() || worker.launch.memory.nearest(owner.anchor, 0).is_some()
}

fn owner_of(running: &mut RunningPath, address: u64, lane: usize) -> AddressOwner {
    let object = match AddressRegion::of(address) {
        AddressRegion::Shared => running.shared_object(address),
        AddressRegion::Local => running.window(address, lane).map(|window| Object {
            kind: ObjectKind::Local,
            name: None,
            start: DeviceAddress(window.start),
            size: Bytes(window.size),
        }),
        _ => return global_owner(running.worker, address),
    };
    AddressOwner {
        anchor: address,
        object,
    }
}

fn global_owner(worker: &Worker, address: u64) -> AddressOwner {
    let anchor = block_meant_by(worker, address).unwrap_or(address);
    let object = match AddressRegion::of(address) {
        AddressRegion::Heap => worker.launch.heap.nearest(address),
        AddressRegion::Parameters => Some(Object {
            kind: ObjectKind::Parameters,
            name: None,
            start: DeviceAddress(worker.parameters.start),
            size: Bytes(worker.parameters.size),
        }),
        _ => block_object(worker, anchor),
    };
    AddressOwner { anchor, object }
}

/// The start of the live or freed block that an address is about.
fn block_meant_by(worker: &Worker, address: u64) -> Option<u64> {
    let memory = worker.launch.memory;
    let start = memory.nearest(address, REACH)?;
    let block = memory.blocks.get(&start);
    let is_meant = if block.is_some_and(|block| block.kind == BlockKind::Registered) {
        // The program's other memory lies right beside it, so being near says nothing.
        memory.nearest(address, 0) == Some(start)
    } else {
        let mut arenas = worker.launch.arenas.iter().flatten();
        arenas.any(|arena| arena.holds(address))
    };
    is_meant.then_some(start)
}

fn block_object(worker: &Worker, start: u64) -> Option<Object> {
    let block = worker.launch.memory.blocks.get(&start)?;
    let (kind, name) = match &block.kind {
        BlockKind::Variable { name, kind, .. } => (*kind, Some(name.clone())),
        BlockKind::Registered => (ObjectKind::Registered, None),
        BlockKind::Allocated(_) => return None,
    };
    Some(Object {
        kind,
        name,
        start: DeviceAddress(start),
        size: Bytes(block.size),
    })
}
