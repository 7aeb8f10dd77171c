//! Builds one function with its accesses checked.

use std::collections::{HashMap, HashSet};
use std::mem::offset_of;
use std::ops::Range;

use cuwhy_abi::kernels::{Extra, ROOTS};
use cuwhy_evidence::{Object, ObjectKind};

use super::builder::{
    CodeLabel, FunctionBuilder, PRED, Reg, S64, U32, U64, Via, array, at, instruction,
};
use super::comparison::{BoundedPointer, BoundsTest, CheckedLength};
use super::groups::{AccessGroup, groups};
use super::judge::{Doubt, FailedCheck, FailureStack, PENDING};
use super::lookup::{BoundRegisters, Lookup, look_up};
use super::outcome::{CheckSite, Omission, Refusal, Rewritten, Variant};
use super::schedule::{self, Scheduled};
use super::subjects::Subjects;
use super::transcribe::Transcriber;
use crate::ir::{
    AccessLength, Comparison, Guard, Instruction, MemoryAccess, Opcode, PtxFunction, PtxOperand,
    ScalarType, SpaceName, SpecialRegister, StateSpace,
};
use crate::origin::PointerRoot;

/// In instructions.
const SMALL_KERNEL: usize = 250;
/// How many instructions before an assert's call its first argument may be stored.
const ASSERT_REACH: usize = 32;
/// The high half of no usable address.
const IMPOSSIBLE_HALF: u32 = 0x9e37_79b9;
/// ptxas would run out of registers for more lookups at once.
const LOOKUPS_AT_ONCE: usize = 2;
/// Of one pointer's bounds in an [`Extra`].
const BOUNDS_BYTES: usize = 16;

/// A check that has been built.
struct BuiltCheck {
    failed: Reg,
    failure: FailedCheck,
}

/// What runs after one of a stage's checks has failed. It is kept out of the way, at the end.
struct ColdPath {
    entry: CodeLabel,
    resume: CodeLabel,
    checks: Vec<BuiltCheck>,
}

struct CheckWriter<'a> {
    code: FunctionBuilder,
    transcriber: Transcriber<'a>,
    failures: FailureStack,
    function: &'a PtxFunction,
    subjects: &'a Subjects<'a>,
    variant: Variant,
    rewritten: &'a mut Rewritten,
    /// Of each root that is no variable.
    pointers: HashMap<&'a PointerRoot, BoundedPointer>,
    /// The fetched pointers that are used only in the block that fetches them, and so are looked
    /// up at their check.
    fresh: HashSet<&'a PointerRoot>,
    cold_paths: Vec<ColdPath>,
}

pub(super) fn checked<'a>(
    subjects: &'a Subjects<'a>,
    variant: Variant,
    callees_report: bool,
    rewritten: &'a mut Rewritten,
) -> Result<PtxFunction, Refusal> {
    let function = subjects.function;
    if function.instructions.iter().any(is_beyond_a_copy) {
        return Err(Refusal::Unsupported(
            "uses `alloca`, or asks whether a pointer is to a constant".into(),
        ));
    }
    for omission in &subjects.omissions {
        rewritten.omit(omission.clone());
    }
    let mut extra = None;
    if function.is_kernel {
        let bytes = offset_of!(Extra, bounds) + BOUNDS_BYTES * rewritten.roots.len();
        if !variant.is_for_graph {
            extra = Some(array("", StateSpace::Parameter, ScalarType::B8, bytes));
        }
    }
    let (transcriber, mut code) = Transcriber::begin(
        subjects.program,
        subjects.item,
        variant.keeps_products_apart,
        extra,
    );
    let blocks = function.basic_blocks();
    let mut writer = CheckWriter {
        failures: FailureStack::new(&mut code, transcriber.added_parameter(), variant),
        code,
        transcriber,
        function,
        subjects,
        variant,
        rewritten,
        pointers: HashMap::new(),
        fresh: fresh_roots(subjects, &blocks),
        cold_paths: Vec::new(),
    };
    if callees_report {
        writer.failures.note_launch(&mut writer.code);
    }
    writer.prologue();
    for block in blocks {
        writer.block(block);
    }
    writer.code.place_reserved(function.instructions.len());
    writer.code.push(instruction!(Opcode::Ret, []));
    writer.cold_paths();
    Ok(writer.code.finish())
}

/// A copy's stack differs from the original's, and its constants are in global memory.
fn is_beyond_a_copy(instruction: &Instruction) -> bool {
    match instruction.opcode {
        Opcode::Alloca => true,
        Opcode::Isspacep => instruction.modifiers.has(SpaceName::Constant),
        _ => false,
    }
}

/// The pointers among a kernel's parameters whose bounds a launch passes.
pub(super) fn passed_roots(subjects: &Subjects) -> Vec<[u32; 2]> {
    let mut passed = Vec::new();
    for root in subjects.all().flat_map(|subject| &subject.origin.roots) {
        if let PointerRoot::Parameter { index, offset } = *root {
            let place = [index as u32, offset as u32];
            if passed.len() < ROOTS && !passed.contains(&place) {
                passed.push(place);
            }
        }
    }
    passed
}

fn fresh_roots<'a>(
    subjects: &'a Subjects<'a>,
    blocks: &[Range<usize>],
) -> HashSet<&'a PointerRoot> {
    let block_of = |index: usize| blocks.partition_point(|block| block.end <= index);
    let (mut near, mut far) = (HashSet::new(), HashSet::new());
    for subject in subjects.all() {
        let roots = &subject.origin.roots;
        let is_guarded = subjects.function.instructions[subject.instruction]
            .guard
            .is_some();
        match roots[..] {
            [PointerRoot::Fetched { instruction, .. }]
                if !is_guarded && block_of(instruction) == block_of(subject.instruction) =>
            {
                near.extend(roots);
            }
            _ => far.extend(roots),
        }
    }
    &near - &far
}

impl<'a> CheckWriter<'a> {
    /// Finds the bounds of the parameters, and sets registers aside for those of fetched pointers.
    fn prologue(&mut self) {
        let subjects = self.subjects;
        for root in subjects.all().flat_map(|subject| &subject.origin.roots) {
            if self.pointers.contains_key(root) {
                continue;
            }
            let bounded = match *root {
                PointerRoot::Parameter { index, offset } => self.parameter_bounds(index, offset),
                PointerRoot::Fetched { register, .. } => BoundedPointer {
                    pointer: Reg(register),
                    bounds: BoundRegisters::new(&mut self.code),
                    doubt: Doubt::LookedUp,
                },
                PointerRoot::Symbol(_) | PointerRoot::Variable { .. } => continue,
            };
            self.rewritten.needs_table |= bounded.doubt == Doubt::LookedUp;
            self.pointers.insert(root, bounded);
        }
    }

    fn parameter_bounds(&mut self, index: usize, offset: u64) -> BoundedPointer {
        let parameter = PtxOperand::Variable((self.function.parameters.start + index) as u32, 0);
        let pointer = self
            .code
            .load(Via::Parameter, U64, at(parameter, offset as usize));
        let mut passed = self.rewritten.roots.iter();
        let number = passed.position(|&root| root == [index as u32, offset as u32]);
        let (Some(extra), Some(number)) = (self.transcriber.added_parameter(), number) else {
            return self.looked_up(pointer);
        };
        let place = offset_of!(Extra, bounds) + BOUNDS_BYTES * number;
        let bounds = BoundRegisters {
            start: self
                .code
                .load(Via::Parameter, U64, at(extra.clone(), place)),
            end: self.code.load(Via::Parameter, U64, at(extra, place + 8)),
        };
        BoundedPointer {
            pointer,
            bounds,
            doubt: Doubt::Passed(number),
        }
    }

    fn looked_up(&mut self, pointer: Reg) -> BoundedPointer {
        let bounded = BoundedPointer {
            pointer,
            bounds: BoundRegisters::new(&mut self.code),
            doubt: Doubt::LookedUp,
        };
        self.look_up(bounded);
        bounded
    }

    fn look_up(&mut self, bounded: BoundedPointer) {
        let how = if self.variant.has_cache_hints {
            Lookup::Cached
        } else {
            Lookup::Quick
        };
        look_up(&mut self.code, bounded.pointer, bounded.bounds, how);
    }

    /// A call takes half of a small kernel's registers, and copies of the judge make a large kernel
    /// slow to compile.
    fn judge(&mut self) {
        if self.function.is_kernel && self.function.instructions.len() <= SMALL_KERNEL {
            self.failures.judge_in_place(&mut self.code);
        } else {
            self.failures.call_judge(&mut self.code);
        }
    }

    fn block(&mut self, block: Range<usize>) {
        self.code.place_reserved(block.start);
        let mut not_unrolled = self.function.not_unrolled.iter();
        if not_unrolled.any(|index| block.contains(index)) {
            self.code.forbid_unrolling();
        }
        let mut groups = groups(self.subjects, block.clone());
        let stages = loop {
            if let Some(stages) = schedule::stages(self.function, block.clone(), &groups) {
                break stages;
            }
            self.rewritten.omit(Omission::Rounding);
            groups.truncate(groups.len() * 3 / 4);
        };
        for stage in stages {
            self.stage(&stage, &groups);
        }
    }

    /// Its instructions and checks, and then one branch for all of those checks.
    fn stage(&mut self, steps: &[Scheduled], groups: &[AccessGroup<'a>]) {
        // Each with its result, unless it still waits for a lookup.
        let mut tests: Vec<(BoundsTest, Option<Reg>)> = Vec::new();
        for step in steps {
            match *step {
                Scheduled::Instruction(index) => self.instruction(index),
                Scheduled::Check(number) => {
                    let group = &groups[number];
                    let root = group.first().origin.roots.first();
                    let is_late = root.is_some_and(|root| self.fresh.contains(root));
                    let test = self.prepare(group);
                    let failed = (!is_late).then(|| test.build(&mut self.code));
                    tests.push((test, failed));
                }
            }
        }
        // Lookups take long enough to hide the access's own latency. ptxas moves no load above a
        // prefetch, so these come after the stage's loads.
        for (test, _) in &tests {
            if test.space == StateSpace::Global && test.alternatives[0].doubt == Doubt::LookedUp {
                test.prefetch(&mut self.code);
            }
        }

        let resume = self.code.label();
        let mut checks = Vec::new();
        let mut lookups = 0;
        for (test, failed) in tests {
            let failed = failed.unwrap_or_else(|| {
                if lookups % LOOKUPS_AT_ONCE == 0 {
                    self.part_lookups(test.base, resume);
                }
                lookups += 1;
                self.look_up(test.alternatives[0]);
                test.build(&mut self.code)
            });
            let failure = test.failure();
            checks.push(BuiltCheck { failed, failure });
        }
        let predicates = checks.iter().map(|check| check.failed);
        if let Some(any) = predicates.reduce(|any, failed| self.code.or(PRED, any, failed)) {
            let entry = self.code.label();
            self.code.jump_if(any, entry);
            self.code.place(resume);
            self.cold_paths.push(ColdPath {
                entry,
                resume,
                checks,
            });
        }
    }

    /// A branch that no usable address takes. It keeps ptxas from putting the prefetches after the
    /// lookups, and from doing too many lookups at once.
    fn part_lookups(&mut self, address: Reg, resume: CodeLabel) {
        let high = self.code.binary(Opcode::Shr, U64, address, 32);
        let high = self.code.convert(U32, U64, high);
        let is_impossible = self
            .code
            .compare(Comparison::Equal, U32, high, IMPOSSIBLE_HALF);
        self.code.jump_if(is_impossible, resume);
    }

    fn cold_paths(&mut self) {
        // Checks that leave no doubt share one judge, from which nothing returns.
        let mut ending = None;
        for path in std::mem::take(&mut self.cold_paths) {
            self.code.place(path.entry);
            let (hopeless, others): (Vec<_>, Vec<_>) = path
                .checks
                .into_iter()
                .partition(|check| check.failure.doubt == Doubt::None && !self.variant.is_tolerant);
            for check in hopeless {
                let next = self.code.label();
                self.code.jump_unless(check.failed, next);
                self.failures.clear(&mut self.code);
                self.failures.push(&mut self.code, &check.failure);
                let ending = *ending.get_or_insert_with(|| self.code.label());
                self.code.jump(ending);
                self.code.place(next);
            }
            for checks in others.chunks(PENDING) {
                self.failures.clear(&mut self.code);
                for check in checks {
                    let next = self.code.label();
                    self.code.jump_unless(check.failed, next);
                    self.failures.push(&mut self.code, &check.failure);
                    self.code.place(next);
                }
                self.judge();
            }
            self.code.jump(path.resume);
        }
        if let Some(ending) = ending {
            self.code.place(ending);
            self.judge();
            self.code.push(instruction!(Opcode::Trap, []));
        }
    }

    fn add_site(
        &mut self,
        instructions: Vec<usize>,
        access_number: usize,
        root: Option<&PointerRoot>,
    ) -> usize {
        self.rewritten.sites.push(CheckSite {
            unit: self.subjects.item.unit,
            function: self.subjects.item.index,
            instructions,
            access_number,
            root: root.cloned(),
            object: root.and_then(|root| self.subjects.object(root)),
        });
        self.rewritten.sites.len() - 1
    }

    fn instruction(&mut self, index: usize) {
        let instructions = &self.function.instructions;
        if let Some(stop) = stop_begun_by(instructions, index)
            && instructions[stop].guard.is_none()
        {
            let site = self.add_site(vec![stop], 0, None);
            self.failures.clear(&mut self.code);
            self.failures.push_stop(&mut self.code, site);
            self.judge();
        }
        self.transcriber
            .instruction(&mut self.code, &instructions[index]);
        for register in instructions[index].written_registers() {
            let root = PointerRoot::Fetched {
                instruction: index,
                register,
            };
            if let Some(&fetched) = self.pointers.get(&root)
                && !self.fresh.contains(&root)
            {
                self.look_up(fetched);
            }
        }
    }

    /// Copies what a group's check needs, because the program's registers may be changed before
    /// the stage's branch.
    fn prepare(&mut self, group: &AccessGroup<'a>) -> BoundsTest {
        let first = group.first();
        let roots = &first.origin.roots;
        let is_of_variable = roots.first().is_some_and(PointerRoot::is_variable);
        let mut widest = first.access;
        let mut offsets = first.access.offset..first.access.offset;
        for member in &group.members {
            let access = member.access;
            let size = access.checked_size(is_of_variable);
            offsets.start = offsets.start.min(access.offset);
            offsets.end = offsets.end.max(access.offset.wrapping_add(size as i64));
            if access.size() >= widest.size() {
                widest = access;
            }
        }

        let base = self.wide_copy(first.access.base);
        let mut alternatives = Vec::new();
        for root in roots {
            if let Some(bounded) = self.bounds_of(root, first.access.space) {
                alternatives.push(bounded);
            }
        }
        if alternatives.is_empty() {
            let address = self.code.add(S64, base, offsets.start);
            alternatives.push(self.looked_up(address));
        }
        let is_doubtful = !is_of_variable
            && (first.origin.is_doubtful || first.origin.has_distance || roots.len() != 1);
        self.rewritten.needs_table |= is_doubtful;

        let mut conditions = Vec::from_iter(self.function.instructions[first.instruction].guard);
        let whole = offsets.end.wrapping_sub(offsets.start);
        let length = self.length(first.access, whole, &mut conditions);
        let instructions = group.members.iter().map(|member| member.instruction);
        let root = if roots.len() == 1 || is_of_variable {
            roots.first()
        } else {
            None
        };
        BoundsTest {
            site: self.add_site(instructions.collect(), first.number, root),
            space: first.access.space,
            base,
            offset: offsets.start,
            length,
            widest_offset: widest.offset,
            widest_size: widest.size(),
            alternatives,
            is_of_variable,
            is_doubtful,
            conditions,
        }
    }

    fn wide_copy(&mut self, address: &PtxOperand) -> Reg {
        let register = address.register();
        let is_narrow = register.is_some_and(|own| self.function.register_type(own).size() < 8);
        let address = self.transcriber.operand(&mut self.code, address);
        if is_narrow {
            self.code.convert(U64, U32, address)
        } else {
            self.code.copy(U64, address)
        }
    }

    /// How much of `whole` is checked. Adds to `conditions` if the access may not happen at all.
    fn length(
        &mut self,
        access: MemoryAccess,
        whole: i64,
        conditions: &mut Vec<Guard>,
    ) -> CheckedLength {
        let (Reg(register), is_negated) = match access.length {
            AccessLength::Whole => return CheckedLength::Fixed(whole),
            AccessLength::InFirstLanes(lanes) => {
                let lane = self.code.copy(U32, SpecialRegister::Lane);
                (self.code.compare(Comparison::Less, U32, lane, lanes), false)
            }
            AccessLength::LimitedBy(&PtxOperand::Integer(bytes)) => {
                return CheckedLength::Fixed(bytes.min(access.size()) as i64);
            }
            AccessLength::LimitedBy(limit) => match self.function.as_condition(limit) {
                Some(ignores) => (
                    self.code.copy(PRED, Reg(ignores.register)),
                    !ignores.is_negated,
                ),
                None => {
                    let limit = self.transcriber.operand(&mut self.code, limit);
                    let bytes = self.code.copy(U32, limit);
                    let at_most_all = self.code.binary(Opcode::Min, U32, bytes, access.size());
                    return CheckedLength::Computed(at_most_all);
                }
            },
        };
        conditions.push(Guard {
            register,
            is_negated,
        });
        CheckedLength::Fixed(whole)
    }

    /// In registers of their own, as 64 bits, in the address space of an access.
    fn bounds_of(&mut self, root: &PointerRoot, space: StateSpace) -> Option<BoundedPointer> {
        let bounded = match self.subjects.object(root) {
            Some(object) => self.variable_bounds(root, &object, space)?,
            None => *self.pointers.get(root)?,
        };
        Some(BoundedPointer {
            pointer: self.code.copy(U64, bounded.pointer),
            bounds: BoundRegisters {
                start: self.code.copy(U64, bounded.bounds.start),
                end: self.code.copy(U64, bounded.bounds.end),
            },
            doubt: bounded.doubt,
        })
    }

    fn variable_bounds(
        &mut self,
        root: &PointerRoot,
        object: &Object,
        space: StateSpace,
    ) -> Option<BoundedPointer> {
        let name = match root {
            PointerRoot::Variable { index, .. } => PtxOperand::Variable(*index, 0),
            PointerRoot::Symbol(name) => PtxOperand::Symbol(name.clone(), 0),
            PointerRoot::Parameter { .. } | PointerRoot::Fetched { .. } => return None,
        };
        let code = &mut self.code;
        let name = self.transcriber.operand(code, &name);
        let mut variable = code.copy(U64, name);
        if space == StateSpace::Generic {
            let own_space = match object.kind {
                ObjectKind::Shared | ObjectKind::DynamicShared => SpaceName::Shared,
                ObjectKind::Local => SpaceName::Local,
                _ => SpaceName::Global,
            };
            variable = code.value(U64, instruction!(Opcode::Cvta, [own_space, U64], variable));
        }
        let start = code.add(S64, variable, root.offset_in_variable());
        let end = if object.kind == ObjectKind::DynamicShared {
            let size = code.copy(U32, SpecialRegister::DynamicSharedSize);
            let size = code.convert(U64, U32, size);
            code.add(S64, start, size)
        } else {
            code.add(S64, start, object.size.0)
        };
        Some(BoundedPointer {
            pointer: start,
            bounds: BoundRegisters { start, end },
            doubt: Doubt::None,
        })
    }
}

/// The trap or the assert whose report goes before this instruction. An assert's goes before its
/// arguments are stored, which must stay next to the call.
fn stop_begun_by(instructions: &[Instruction], index: usize) -> Option<usize> {
    if instructions[index].opcode == Opcode::Trap {
        return Some(index);
    }
    let store = instructions[index].access()?;
    if !store.writes() || store.space != StateSpace::Parameter {
        return None;
    }
    let mut following = (index..instructions.len()).take(ASSERT_REACH);
    following.find(|&later| {
        let call = instructions[later].call_operands();
        instructions[later].is_assert()
            && call.is_some_and(|call| call.arguments.first() == Some(store.base))
    })
}
