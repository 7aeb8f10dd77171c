//! Decides what each access of a function is held against, and which can't be checked.

use std::collections::BTreeMap;

use cuwhy_evidence::{Bytes, DeviceAddress, KernelLanguage, Object, ObjectKind};

use super::link::{ItemId, KernelParts, LinkedItem};
use super::outcome::Omission;
use crate::ir::{
    AccessLength, Instruction, MemoryAccess, Opcode, PtxFunction, PtxOperand, PtxVariable,
    StateSpace,
};
use crate::origin::{PointerOrigin, PointerOrigins, PointerRoot};

/// An address that may come from more pointers than this is looked up itself.
const ALTERNATIVES: usize = 3;

/// An access that needs a check, and can have one.
pub(super) struct Subject<'a> {
    pub instruction: usize,
    /// Among the accesses of its instruction.
    pub number: usize,
    pub access: MemoryAccess<'a>,
    /// With no roots, the address itself is looked up.
    pub origin: PointerOrigin,
}

/// Its instruction, and its number among that one's accesses.
pub(super) type SubjectId = (usize, usize);

impl Subject<'_> {
    pub(super) fn id(&self) -> SubjectId {
        (self.instruction, self.number)
    }
}

enum Coverage {
    /// It can't leave its object.
    Safe,
    Checked(PointerOrigin),
    Omitted(Omission),
}

/// Each access of the function is safe, or is among `by_instruction`, or has an omission.
pub(super) struct Subjects<'a> {
    pub program: &'a KernelParts<'a>,
    pub item: ItemId,
    pub function: &'a PtxFunction,
    origins: PointerOrigins<'a>,
    by_instruction: BTreeMap<usize, Vec<Subject<'a>>>,
    pub omissions: Vec<Omission>,
}

impl<'a> Subjects<'a> {
    pub(super) fn new(program: &'a KernelParts<'a>, item: ItemId) -> Self {
        let function = program.function(item);
        let mut subjects = Self {
            program,
            item,
            function,
            origins: PointerOrigins::new(function),
            by_instruction: BTreeMap::new(),
            omissions: Vec::new(),
        };
        for (index, instruction) in function.instructions.iter().enumerate() {
            let is_in_shared = instruction
                .opcode
                .spelling()
                .is_some_and(|name| name.starts_with("wgmma"));
            if instruction.has_undescribed_access()
                && !(is_in_shared && subjects.trusts_shared_memory())
            {
                subjects.omissions.push(undescribed(instruction));
            }
            for (number, access) in instruction.accesses().into_iter().enumerate() {
                match subjects.coverage(index, access) {
                    Coverage::Safe => {}
                    Coverage::Omitted(omission) => subjects.omissions.push(omission),
                    Coverage::Checked(origin) => {
                        let own = subjects.by_instruction.entry(index).or_default();
                        own.push(Subject {
                            instruction: index,
                            number,
                            access,
                            origin,
                        });
                    }
                }
            }
        }
        subjects
    }

    /// In the order of their instructions.
    pub(super) fn all(&self) -> impl Iterator<Item = &Subject<'a>> {
        self.by_instruction.values().flatten()
    }

    /// Takes out those that need no check after all.
    pub(super) fn spare(&mut self, is_safe: impl Fn(&Subject) -> bool) {
        for own in self.by_instruction.values_mut() {
            own.retain(|subject| !is_safe(subject));
        }
    }

    /// Whether a copy of the function can ever report something.
    pub(super) fn may_report(&self) -> bool {
        let mut instructions = self.function.instructions.iter();
        let may_stop = instructions.any(|own| own.opcode == Opcode::Trap || own.is_assert());
        may_stop || self.all().next().is_some()
    }

    pub(super) fn of_instruction(&self, index: usize) -> &[Subject<'a>] {
        self.by_instruction.get(&index).map_or(&[], Vec::as_slice)
    }

    /// Triton's programs have none of their own: its compiler lays that out.
    fn trusts_shared_memory(&self) -> bool {
        self.program.language() == KernelLanguage::Triton
    }

    fn coverage(&self, index: usize, access: MemoryAccess<'a>) -> Coverage {
        if access.length == AccessLength::LimitedBy(&PtxOperand::Integer(0)) {
            return Coverage::Safe;
        }
        if access.space == StateSpace::Shared && self.trusts_shared_memory() {
            return Coverage::Safe;
        }
        if access.is_remote {
            return Coverage::Omitted(Omission::OtherBlock);
        }
        let mut origin = self.origins.of(access.base, index);
        let roots = origin.roots.iter();
        let objects: Vec<_> = roots.filter_map(|root| self.object(root)).collect();
        let is_parameters = |object: &Object| object.kind == ObjectKind::Parameters;
        if access.space == StateSpace::Parameter || objects.iter().any(is_parameters) {
            return self.parameter_coverage(access);
        }
        // The address is a variable's name and a number.
        if access.base.register().is_none()
            && let [object] = &objects[..]
            && fits(access, 0, object.size.0)
        {
            return Coverage::Safe;
        }

        let are_variables = !objects.is_empty() && objects.len() == origin.roots.len();
        let mut roots = origin.roots.iter();
        let is_fetched = roots.any(|root| matches!(root, PointerRoot::Fetched { .. }));
        let is_clear = match origin.roots.len() {
            1 => !(is_fetched && origin.is_mixed),
            2..=ALTERNATIVES => {
                origin.is_certain && !is_fetched && (are_variables || objects.is_empty())
            }
            _ => false,
        };
        let is_in_table = matches!(access.space, StateSpace::Global | StateSpace::Generic);
        if !is_in_table && (!is_clear || !are_variables || origin.is_doubtful) {
            return Coverage::Omitted(Omission::UnclearVariable);
        }
        if !is_clear || are_variables && origin.is_doubtful {
            origin.roots.clear();
        }
        Coverage::Checked(origin)
    }

    fn parameter_coverage(&self, access: MemoryAccess<'a>) -> Coverage {
        match self.origins.fixed_place(access.base) {
            Some((index, offset))
                if fits(access, offset, self.function.variables[index as usize].size) =>
            {
                Coverage::Safe
            }
            _ => Coverage::Omitted(Omission::IndexedParameter),
        }
    }

    pub(super) fn variable(&self, root: &PointerRoot) -> Option<&'a PtxVariable> {
        match root {
            PointerRoot::Symbol(name) => match self.program.resolve(self.item.unit, name)? {
                LinkedItem::Variable(item) => Some(self.program.variable(item)),
                LinkedItem::Function(_) => None,
            },
            PointerRoot::Variable { index, .. } => self.function.variables.get(*index as usize),
            PointerRoot::Parameter { .. } | PointerRoot::Fetched { .. } => None,
        }
    }

    /// The variable, or the array in the function's locals, that a root is the address of.
    pub(super) fn object(&self, root: &PointerRoot) -> Option<Object> {
        let variable = self.variable(root)?;
        let mut size = variable.size;
        if let PointerRoot::Variable {
            index,
            array: Some(own),
        } = *root
        {
            let starts = self.origins.local_arrays(index);
            let next = starts.into_iter().find(|&start| start > own);
            size = next.unwrap_or(variable.size).saturating_sub(own);
        }
        let kind = match variable.space {
            StateSpace::Shared if size == 0 => ObjectKind::DynamicShared,
            StateSpace::Shared => ObjectKind::Shared,
            StateSpace::Local => ObjectKind::Local,
            StateSpace::Constant => ObjectKind::Constant,
            StateSpace::Parameter => ObjectKind::Parameters,
            StateSpace::Global | StateSpace::Generic => ObjectKind::Global,
        };
        Some(Object {
            kind,
            name: (kind != ObjectKind::Local).then(|| variable.name.clone()),
            start: DeviceAddress::NULL,
            size: Bytes(size),
        })
    }
}

/// Whether an access stays in a variable of this size, when its base is `base` bytes into it.
fn fits(access: MemoryAccess, base: i64, size: u64) -> bool {
    let start = u64::try_from(base.wrapping_add(access.offset));
    start.is_ok_and(|start| start + access.checked_size(true) <= size)
}

fn undescribed(instruction: &Instruction) -> Omission {
    match instruction.opcode.spelling() {
        // These are described in all of their known forms.
        Some(name)
            if !matches!(
                instruction.opcode,
                Opcode::Ld
                    | Opcode::Ldu
                    | Opcode::St
                    | Opcode::Atom
                    | Opcode::Red
                    | Opcode::CpAsync
            ) =>
        {
            Omission::Undescribed { name: name.into() }
        }
        _ => Omission::Unknown {
            mnemonic: instruction.mnemonic(),
        },
    }
}
