//! Works out from a failed check which access was bad, and what it was meant for.

use cuwhy_cuda::{Address, Bytes, DeviceAddress};
use cuwhy_evidence::{Block, Frame, Holder, KernelAccess, Launch, Object, ObjectKind, Place};
use cuwhy_ptx::ir::{MemoryAccess, PtxFunction, PtxModule};
use cuwhy_ptx::origin::{PointerOrigins, PointerRoot};
use cuwhy_ptx::rewrite::CheckSite;

use crate::observe::Observer;

/// The driver starts blocks at multiples of this.
const ALIGNMENT: u64 = 512;

/// One check covers several accesses.
pub(super) struct ReportedAccess<'a> {
    pub module: &'a PtxModule,
    pub function: &'a PtxFunction,
    pub site: &'a CheckSite,
    /// Of the lowest of them.
    pub address: u64,
    /// Before any index was added.
    pub pointer: u64,
    pub launch: &'a Launch,
    /// The pieces of pools that the launch was given.
    pub pieces: Vec<Block>,
}

/// The block or the variable that an access was meant for.
struct AccessTarget {
    start: u64,
    size: u64,
}

impl ReportedAccess<'_> {
    /// The first that is bad, with the index of its instruction.
    pub(super) fn bad_access(&self, observer: &Observer) -> Option<(usize, KernelAccess)> {
        let accesses = self.site.accesses(self.function);
        let lowest_offset = accesses.iter().map(|(_, access)| access.offset).min()?;
        let address_of = |access: &MemoryAccess| {
            self.lowest_address()
                .wrapping_add_signed(access.offset - lowest_offset)
        };
        let object = self.object();
        let holds_pointer =
            |piece: &&Block| self.pointer.wrapping_sub(piece.start.0) < piece.size.0;
        let piece = self
            .pieces
            .iter()
            .find(holds_pointer)
            .filter(|_| object.is_none());
        let target = match (&object, piece) {
            (Some(object), _) => AccessTarget {
                start: object.start.0,
                size: object.size.0,
            },
            (None, Some(piece)) => AccessTarget {
                start: piece.start.0,
                size: piece.size.0,
            },
            (None, None) => self.nearest_block(observer),
        };
        let is_bad = |access: &MemoryAccess| {
            let offset = address_of(access).wrapping_sub(target.start);
            let end = offset.saturating_add(access.checked_size(object.is_some()));
            !address_of(access).is_multiple_of(access.size()) || end > target.size
        };
        let bad = accesses.iter().find(|(_, access)| is_bad(access));
        let &(instruction, access) = bad.or(accesses.first())?;

        let origins = PointerOrigins::new(self.function);
        let found = KernelAccess {
            address: DeviceAddress(address_of(&access)),
            size: Bytes(access.size()),
            element_size: Bytes(access.element.size()),
            writes: access.writes(),
            pointer: self.site.root.is_some().then_some(Address(self.pointer)),
            holder: self.holder(&origins, target.start)?,
            object,
            anchor: Address(target.start),
            place: piece
                .cloned()
                .map_or(Place::default(), |block| Place::Block {
                    block,
                    offset: Bytes::ZERO,
                }),
        };
        Some((instruction, found))
    }

    /// Addresses of shared and local memory have 32 bits, and wrap round there.
    fn lowest_address(&self) -> u64 {
        match self.site.object.as_ref().map(|object| object.kind) {
            Some(ObjectKind::Shared | ObjectKind::DynamicShared | ObjectKind::Local) => {
                let distance = self.address.wrapping_sub(self.pointer) as i32;
                self.pointer.wrapping_add_signed(distance.into())
            }
            _ => self.address,
        }
    }

    fn object(&self) -> Option<Object> {
        let mut object = self.site.object.clone()?;
        object.start = DeviceAddress(self.pointer);
        if object.kind == ObjectKind::DynamicShared {
            object.size = self.launch.dynamic_shared;
        }
        Some(object)
    }

    /// A pointer may lie just outside its block, and a stray address in its block's padding.
    fn nearest_block(&self, observer: &Observer) -> AccessTarget {
        let candidates = [
            self.pointer,
            self.pointer.wrapping_sub(1),
            self.pointer.wrapping_add(ALIGNMENT) / ALIGNMENT * ALIGNMENT,
            self.address / ALIGNMENT * ALIGNMENT,
        ];
        for address in candidates {
            if let Place::Block { block, .. } = observer.place(address) {
                return AccessTarget {
                    start: block.start.0,
                    size: block.size.0,
                };
            }
        }
        AccessTarget {
            start: self.pointer,
            size: 0,
        }
    }

    fn line_of(&self, instruction: usize) -> Option<Frame> {
        self.module.source_frames(self.function, instruction).pop()
    }

    fn holder(&self, origins: &PointerOrigins, start: u64) -> Option<Holder> {
        let holder = match self.site.root {
            Some(PointerRoot::Parameter { index, offset }) if self.function.is_kernel => {
                Holder::Parameter { index, offset }
            }
            Some(PointerRoot::Fetched { instruction, .. }) => {
                match origins.call_that_returned(instruction) {
                    Some((call, name)) => Holder::Returned {
                        function: name.into(),
                        at: self.line_of(call)?,
                    },
                    None => Holder::Memory {
                        address: self.table_of(origins, instruction).map(DeviceAddress),
                        filled_by: None,
                    },
                }
            }
            _ => {
                let mut parameters = self.launch.parameters.iter();
                match parameters
                    .position(|parameter| parameter.size == 8 && parameter.value == start)
                {
                    Some(index) => Holder::Parameter { index, offset: 0 },
                    None => Holder::Unknown,
                }
            }
        };
        Some(holder)
    }

    /// Where a load read a pointer, if that is at a fixed place in what a parameter points to.
    fn table_of(&self, origins: &PointerOrigins, load: usize) -> Option<u64> {
        if !self.function.is_kernel {
            return None;
        }
        let access = self.function.instructions.get(load)?.access()?;
        let [PointerRoot::Parameter { index, offset: 0 }] = origins.of(access.base, load).roots[..]
        else {
            return None;
        };
        Some(
            self.launch
                .parameters
                .get(index)?
                .value
                .wrapping_add_signed(access.offset),
        )
    }
}
