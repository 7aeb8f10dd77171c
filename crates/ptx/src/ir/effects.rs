//! What an instruction does to registers, memory, control and other threads.

use super::instruction::Instruction;
use super::modifiers::{CacheHint, Flag, MemoryOrder, MemoryScope, SpaceName};
use super::opcode::{AccessKind, ControlFlow, MemoryUse, Opcode, Results, Synchronisation, Topic};
use super::operand::PtxOperand;
use super::types::{ScalarType, StateSpace};

/// How much of an access really happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessLength<'a> {
    Whole,
    /// `cp.async`'s last operand. A number, or a register that holds one, is how many of the first
    /// bytes are read, which may be none. A predicate that is true means that none are.
    LimitedBy(&'a PtxOperand),
    /// All of it in this many of a warp's first lanes, and none in the others.
    InFirstLanes(u32),
}

/// Bytes that an instruction reads or writes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryAccess<'a> {
    pub space: StateSpace,
    /// It may be in the shared memory of another block of the cluster.
    pub is_remote: bool,
    pub base: &'a PtxOperand,
    pub offset: i64,
    pub element: ScalarType,
    pub count: u64,
    pub kind: AccessKind,
    pub length: AccessLength<'a>,
}

impl MemoryAccess<'_> {
    /// The most bytes that it can reach. Its address must be a multiple of this.
    pub fn size(&self) -> u64 {
        self.element.size() * self.count
    }

    pub fn writes(&self) -> bool {
        self.kind != AccessKind::Read
    }

    /// The compiler may widen a read of a variable into the padding after it.
    pub fn checked_size(&self, is_of_variable: bool) -> u64 {
        if is_of_variable && !self.writes() {
            self.element.size()
        } else {
            self.size()
        }
    }
}

impl Instruction {
    /// The operands that it may write, and those that it reads.
    fn results_and_sources(&self) -> (&[PtxOperand], &[PtxOperand]) {
        let Some((first, rest)) = self.operands.split_first() else {
            return (&[], &[]);
        };
        let first_only = std::slice::from_ref(first);
        match self.opcode.behaviour().results {
            Results::First => {}
            Results::IfReducing if self.modifiers.has(Flag::Reduce) => {}
            Results::OfCall if matches!(first, PtxOperand::List(_)) => {}
            Results::Accumulated => return (first_only, &self.operands),
            Results::Unknown => return (&self.operands, &self.operands),
            Results::None | Results::IfReducing | Results::OfCall => return (&[], &self.operands),
        }
        if first.names_memory() {
            (&[], &self.operands)
        } else {
            (first_only, rest)
        }
    }

    pub fn written_registers(&self) -> Vec<u32> {
        let (results, _) = self.results_and_sources();
        let mut registers = Vec::new();
        for result in results {
            if !result.names_memory() {
                result.collect_registers(&mut registers);
            }
        }
        registers
    }

    /// Its guard's comes first.
    pub fn read_registers(&self) -> Vec<u32> {
        let (_, sources) = self.results_and_sources();
        let mut registers = Vec::new();
        if let Some(guard) = self.guard {
            registers.push(guard.register);
        }
        for source in sources {
            source.collect_registers(&mut registers);
        }
        registers
    }

    /// Whether it reads or sets the carry flag.
    pub fn uses_carry(&self) -> bool {
        matches!(self.opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc)
            || self.modifiers.has(Flag::CarryOut)
    }

    pub fn reads_timer(&self) -> bool {
        self.operands
            .iter()
            .any(|operand| matches!(operand, PtxOperand::Special(special) if special.is_timer()))
    }

    /// Whether it only computes: it touches nothing but registers and the carry flag.
    pub fn is_arithmetic(&self) -> bool {
        self.opcode.behaviour().is_arithmetic && !self.reads_timer()
    }

    /// Whether ptxas may make one operation of it and a product or a sum next to it.
    pub fn may_be_fused(&self) -> bool {
        self.modifiers.rounding().is_none() && self.modifiers.types().any(ScalarType::is_float)
    }

    pub fn control_flow(&self) -> ControlFlow {
        self.opcode.behaviour().flow
    }

    pub fn synchronisation(&self) -> Option<Synchronisation> {
        self.opcode.behaviour().synchronisation
    }

    pub fn topic(&self) -> Option<Topic> {
        let names_cluster = self.modifiers.has(SpaceName::SharedOfCluster)
            || self.modifiers.has(MemoryScope::Cluster);
        let topic = self.opcode.behaviour().topic;
        topic.or(names_cluster.then_some(Topic::Clusters))
    }

    /// Whether it names an order with other threads' accesses, or is volatile.
    pub fn is_ordered(&self) -> bool {
        let order = self.modifiers.order().unwrap_or(MemoryOrder::Weak);
        order != MemoryOrder::Weak || self.modifiers.has(Flag::MappedDevice)
    }

    /// The access of a plain load, store or atomic operation: `ld`, `ldu`, `st`, `atom` or `red`.
    pub fn access(&self) -> Option<MemoryAccess<'_>> {
        let MemoryUse::Value(kind) = self.opcode.behaviour().memory else {
            return None;
        };
        let element = self.modifiers.last_type()?;
        self.single_access(kind, element, self.modifiers.vector_width())
    }

    /// All of its accesses in the order in which they happen, unless it
    /// [`has_undescribed_access`](Self::has_undescribed_access).
    pub fn accesses(&self) -> Vec<MemoryAccess<'_>> {
        self.described_accesses().unwrap_or_default()
    }

    /// Whether it may touch memory that [`accesses`](Self::accesses) does not list.
    pub fn has_undescribed_access(&self) -> bool {
        self.described_accesses().is_none()
    }

    fn described_accesses(&self) -> Option<Vec<MemoryAccess<'_>>> {
        match self.opcode.behaviour().memory {
            MemoryUse::None if self.operands.iter().any(PtxOperand::names_memory) => None,
            MemoryUse::None => Some(Vec::new()),
            MemoryUse::Undescribed => None,
            MemoryUse::Value(_) => Some(vec![self.access()?]),
            MemoryUse::BarrierObject(kind) => {
                Some(vec![self.single_access(kind, ScalarType::B64, 1)?])
            }
            MemoryUse::MatrixRow(kind) => Some(vec![self.matrix_row(kind)?]),
            MemoryUse::AsyncCopy => self.asynchronous_copy(),
        }
    }

    /// At its only address. A word that is not known could change which bytes are meant.
    fn single_access(
        &self,
        kind: AccessKind,
        element: ScalarType,
        count: u64,
    ) -> Option<MemoryAccess<'_>> {
        let mut addresses = self
            .operands
            .iter()
            .filter(|operand| operand.names_memory());
        let (Some(PtxOperand::Address(base, offset)), None) = (addresses.next(), addresses.next())
        else {
            return None;
        };
        if self.modifiers.has_unknown() {
            return None;
        }
        Some(MemoryAccess {
            space: self.modifiers.space(),
            is_remote: self.modifiers.has(SpaceName::SharedOfCluster),
            base,
            offset: *offset,
            element,
            count,
            kind,
            length: AccessLength::Whole,
        })
    }

    /// Each matrix takes the addresses of its 8 rows from 8 lanes.
    fn matrix_row(&self, kind: AccessKind) -> Option<MemoryAccess<'_>> {
        if !self.modifiers.has(Flag::Matrix8By8) {
            return None;
        }
        let length = if self.modifiers.has(Flag::OneMatrix) {
            AccessLength::InFirstLanes(8)
        } else if self.modifiers.has(Flag::TwoMatrices) {
            AccessLength::InFirstLanes(16)
        } else {
            AccessLength::Whole
        };
        let row = self.single_access(kind, ScalarType::B16, 8)?;
        Some(MemoryAccess { length, ..row })
    }

    fn asynchronous_copy(&self) -> Option<Vec<MemoryAccess<'_>>> {
        let mut operands = self.operands.as_slice();
        if self.modifiers.has(CacheHint::Policy) {
            (_, operands) = operands.split_last()?;
        }
        let [
            PtxOperand::Address(to, to_offset),
            PtxOperand::Address(from, from_offset),
            PtxOperand::Integer(size @ (4 | 8 | 16)),
            rest @ ..,
        ] = operands
        else {
            return None;
        };
        let length = match rest {
            _ if self.modifiers.has_unknown() => return None,
            [] => AccessLength::Whole,
            [PtxOperand::Integer(bytes)] if bytes == size => AccessLength::Whole,
            [limit] => AccessLength::LimitedBy(limit),
            _ => return None,
        };
        let read = MemoryAccess {
            space: StateSpace::Global,
            is_remote: false,
            base: from,
            offset: *from_offset,
            element: ScalarType::B32,
            count: size / 4,
            kind: AccessKind::Read,
            length,
        };
        // What is not read is filled with zeros, so the whole destination is always written.
        let write = MemoryAccess {
            space: StateSpace::Shared,
            base: to,
            offset: *to_offset,
            kind: AccessKind::Write,
            length: AccessLength::Whole,
            ..read
        };
        Some(vec![read, write])
    }
}
