//! Turns what the evaluator knows into the facts that a mistake is made of.

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{Buffer, BufferHome, CallSite, ElementType, PastRelease, Spot};
use cuwhy_evidence::{Location, ObjectKind, Storage};

use crate::evaluate::{Evaluator, Freed, Given, Id, Number};
use crate::ir::{At, Element, StorageClass};

pub(super) fn line(at: &At) -> Option<Location> {
    Some(Location::clone(at))
}

/// The evaluator's names are empty where there is none.
pub(super) fn name(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| name.into())
}

/// `None` for a size that is symbolic.
pub(super) fn bytes(size: Option<&Number>) -> Option<Bytes> {
    size?.unsigned().map(Bytes)
}

pub(super) fn element(element: &Element) -> ElementType {
    ElementType {
        name: name(&element.name),
        size: Bytes(element.size),
    }
}

pub(super) fn call(given: &Given) -> CallSite {
    CallSite {
        function: given.call.name.to_string(),
        line: line(given.at),
    }
}

pub(super) fn release(freed: &Freed) -> PastRelease {
    PastRelease {
        function: name(&freed.by),
        spot: Spot::on_line(line(&freed.at)),
    }
}

impl Evaluator<'_> {
    pub(super) fn buffer(&self, id: Id) -> Buffer {
        let object = &self.objects[id];
        let home = self.home(id);
        let made = if home == BufferHome::Unknown {
            None
        } else {
            line(&object.at)
        };
        Buffer {
            name: name(&object.name),
            home,
            size: bytes(object.size.as_ref()),
            made: Spot::on_line(made),
        }
    }

    fn home(&self, id: Id) -> BufferHome {
        let object = &self.objects[id];
        if let Some(memory) = object.block_memory() {
            return BufferHome::Block {
                memory,
                allocator: object.allocator.to_string(),
            };
        }
        match object.storage {
            StorageClass::Stack if self.thread.is_some() && !self.is_shared_by_threads(id) => {
                BufferHome::OfKernel(ObjectKind::Local)
            }
            StorageClass::Stack => BufferHome::Variable(Storage::Stack),
            StorageClass::Global => BufferHome::Variable(Storage::Global),
            StorageClass::Shared => BufferHome::OfKernel(ObjectKind::Shared),
            StorageClass::DynamicShared => BufferHome::OfKernel(ObjectKind::DynamicShared),
            // It is neither a global, nor stands for one.
            _ if object.initial.is_none() && !object.is_stand_in => BufferHome::Unknown,
            _ => BufferHome::Variable(Storage::Device),
        }
    }
}
