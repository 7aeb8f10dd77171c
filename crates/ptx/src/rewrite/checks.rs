//! Writes one function with its accesses checked.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::offset_of;
use std::ops::Range;

use cuwhy_abi::kernels::{Extra, ROOTS};
use cuwhy_evidence::{Object, ObjectKind};

use super::link::{Item, Program};
use super::print::{self, Printer};
use super::schedule::{self, Group, Step};
use super::subjects::Subjects;
use super::support::{self, Doubt, Failure, Lookup, PENDING};
use super::{Refusal, Rewritten, Site, Variant};
use crate::origin::{Origin, Root};
use crate::{Access, Function, Operand, Space};

/// In instructions.
const SMALL_KERNEL: usize = 250;

/// Registers that hold a pointer and the bounds of its object.
#[derive(Clone)]
struct Bounds {
    pointer: String,
    start: String,
    end: String,
    doubt: Doubt,
}

struct Writer<'a> {
    out: Printer<'a>,
    function: &'a Function,
    subjects: Subjects<'a>,
    variant: Variant,
    rewritten: &'a mut Rewritten,
    bounds: HashMap<Root, Bounds>,
    /// What runs after a check has failed, kept out of the way at the end.
    cold: String,
    /// The fetched pointers that are used only in the block that fetches them, and so are looked up at their check.
    fresh: HashSet<Root>,
    /// Those checks of the stage at hand.
    late: Vec<(String, String)>,
    /// ptxas moves no load above a prefetch, so these come after the stage's loads.
    prefetches: String,
    /// Whether any check leads to the judge that the function's hopeless cases share.
    has_ending: bool,
}

pub(super) fn function(
    program: &Program,
    item: Item,
    variant: Variant,
    rewritten: &mut Rewritten,
) -> Result<String, Refusal> {
    let function = program.function(item);
    if function
        .instructions
        .iter()
        .any(|it| it.name() == "isspacep" && it.has("const") || it.name() == "alloca")
    {
        return Err(Refusal::Unsupported(
            "uses `alloca`, or asks whether a pointer is to a constant".into(),
        ));
    }
    let (out, subjects) = (Printer::new(program, item), Subjects::new(program, item));
    let mut writer = Writer {
        out,
        function,
        subjects,
        variant,
        rewritten,
        bounds: HashMap::new(),
        cold: String::new(),
        fresh: HashSet::new(),
        late: Vec::new(),
        prefetches: String::new(),
        has_ending: false,
    };
    let origins: HashMap<usize, Origin> = (0..function.instructions.len())
        .filter_map(|at| Some((at, writer.subjects.origin(at)?)))
        .collect();
    writer.prologue(&origins);

    let count = function.instructions.len();
    let targets: BTreeSet<usize> = (0..count)
        .flat_map(|index| function.targets(index))
        .collect();
    let ends = (0..count).filter(|&at| {
        ["bra", "brx", "ret", "exit", "trap", "call"].contains(&function.instructions[at].name())
    });
    let starts: Vec<_> = ends
        .map(|at| at + 1)
        .chain([0, count])
        .chain(targets.iter().copied())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let block_of = |index: usize| starts.partition_point(|&start| start <= index);
    let is_near = |at: usize, root: &Root| {
        let is_plain = function.instructions[at].guard.is_none() && origins[&at].roots.len() == 1;
        is_plain
            && matches!(*root, Root::Fetched { instruction, .. } if block_of(instruction) == block_of(at))
    };
    let uses = || {
        origins
            .iter()
            .flat_map(|(&at, origin)| origin.roots.iter().map(move |root| (at, root)))
    };
    let far: HashSet<_> = uses()
        .filter(|&(at, root)| !is_near(at, root))
        .map(|(_, root)| root)
        .collect();
    writer.fresh = uses()
        .filter(|(_, root)| !far.contains(root))
        .map(|(_, root)| root.clone())
        .collect();
    for (&start, &end) in starts.iter().zip(starts.iter().skip(1).chain([&count])) {
        if targets.contains(&start) {
            writer.out.line(format!("L{start}:"));
        }
        if function
            .not_unrolled
            .iter()
            .any(|at| (start..end).contains(at))
        {
            writer.out.line(".pragma \"nounroll\";");
        }
        writer.block(start..end, &origins);
    }

    if writer.has_ending {
        writer.cold += &format!("E:\n{}trap;\n", writer.judge());
    }
    let added = (function.is_kernel && !variant.is_for_graph).then(|| {
        format!(
            ".param .align 8 .b8 cuwhy_extra[{}]",
            offset_of!(Extra, bounds) + 16 * writer.rewritten.roots.len()
        )
    });
    Ok(format!(
        "{}\n{{\n{}ret;\n{}}}\n",
        print::signature(program, item, added),
        writer.out.text,
        writer.cold
    ))
}

impl<'a> Writer<'a> {
    fn access(&self, index: usize) -> Option<Access<'a>> {
        self.function.instructions[index].access()
    }

    fn prologue(&mut self, origins: &HashMap<usize, Origin>) {
        let function = self.function;
        for (number, register) in function.registers.iter().enumerate() {
            self.out.line(format!(
                ".reg .{} %v{number};",
                print::type_name(register.of_type)
            ));
        }
        for (number, variable) in function
            .variables
            .iter()
            .enumerate()
            .skip(function.parameters.end)
        {
            self.out.line(format!(
                "{};",
                print::declaration(variable, &format!("v{number}"))
            ));
        }
        self.out.line(support::PENDING_DECLARATIONS);
        let has_extra = self.has_extra();
        if has_extra && self.out.program.functions.len() > 1 {
            self.out.line(support::NOTE_LAUNCH);
        }
        for root in (0..function.instructions.len())
            .filter_map(|at| origins.get(&at))
            .flat_map(|origin| &origin.roots)
        {
            if self.bounds.contains_key(root) || self.subjects.object(root).is_some() {
                continue;
            }
            let [start, end] = ["b64"; 2].map(|of_type| self.out.register(of_type));
            let (mut pointer, mut doubt) = (String::new(), Doubt::LookedUp);
            if let Root::Fetched { register, .. } = root {
                pointer = format!("%v{register}");
            } else if let Root::Parameter { index, offset } = *root {
                pointer = self.out.make(
                    "b64",
                    "ld.param.u64",
                    format!("[v{}+{offset}]", function.parameters.start + index),
                );
                let number = self.rewritten.roots.len();
                if function.is_kernel && number < ROOTS {
                    self.rewritten.roots.push([index as u32, offset as u32]);
                }
                if has_extra && number < ROOTS {
                    let at = offset_of!(Extra, bounds) + 16 * number;
                    self.out.line(format!(
                        "ld.param.u64 {start}, [cuwhy_extra+{at}]; ld.param.u64 {end}, [cuwhy_extra+{}];",
                        at + 8
                    ));
                    doubt = Doubt::Passed(number);
                } else {
                    self.out
                        .line(support::look_up(&pointer, &start, &end, self.lookup()));
                }
            }
            self.rewritten.needs_table |= matches!(doubt, Doubt::LookedUp);
            self.bounds.insert(
                root.clone(),
                Bounds {
                    pointer,
                    start,
                    end,
                    doubt,
                },
            );
        }
    }

    fn lookup(&self) -> Lookup {
        if self.variant.has_cache_hints {
            Lookup::Cached
        } else {
            Lookup::Quick
        }
    }

    fn has_extra(&self) -> bool {
        self.function.is_kernel && !self.variant.is_for_graph
    }

    /// A call takes half of a small kernel's registers, and copies of the judge make a large kernel slow to compile.
    fn judge(&self) -> String {
        match self.function.is_kernel && self.function.instructions.len() <= SMALL_KERNEL {
            true => support::judge(self.variant, "cuwhy_pending", self.has_extra()),
            false => [
                if self.has_extra() {
                    support::NOTE_LAUNCH
                } else {
                    ""
                },
                support::CALL_JUDGE,
            ]
            .concat(),
        }
    }

    fn groups(&self, block: Range<usize>, origins: &HashMap<usize, Origin>) -> Vec<Group> {
        let (mut groups, mut open): (Vec<Group>, Vec<usize>) = Default::default();
        for index in block {
            let instruction = &self.function.instructions[index];
            if let Some((access, origin)) = self.access(index).zip(origins.get(&index)) {
                let is_alike = |&number: &usize| {
                    let first = groups[number].instructions[0];
                    let is_near = |other: Access| {
                        other.base == access.base
                            && other.space == access.space
                            && other.offset.abs_diff(access.offset) < 1 << 28
                    };
                    self.function.instructions[first].guard == instruction.guard
                        && self.access(first).is_some_and(is_near)
                };
                if let Some(number) = open.iter().copied().rev().take(64).find(is_alike) {
                    groups[number].instructions.push(index);
                } else {
                    let fetched = origin.roots.iter().filter_map(|it| {
                        if let Root::Fetched { register, .. } = it {
                            Some(*register)
                        } else {
                            None
                        }
                    });
                    let reads = access
                        .base
                        .register()
                        .into_iter()
                        .chain(instruction.guard.map(|guard| guard.register))
                        .chain(fetched)
                        .collect();
                    open.push(groups.len());
                    groups.push(Group {
                        instructions: vec![index],
                        reads,
                    });
                }
            }
            let written = instruction.written_registers();
            open.retain(|&number| !groups[number].reads.iter().any(|it| written.contains(it)));
        }
        groups
    }

    fn block(&mut self, block: Range<usize>, origins: &HashMap<usize, Origin>) {
        let mut groups = self.groups(block.clone(), origins);
        let stages = loop {
            match schedule::stages(self.function, block.clone(), &groups) {
                Some(stages) => break stages,
                None => {
                    (self.rewritten.is_partial, _) = (true, groups.drain(groups.len() * 3 / 4..))
                }
            }
        };
        for stage in stages {
            let mut failures = Vec::new();
            for step in stage {
                match step {
                    Step::Instruction(index) => self.instruction(index),
                    Step::Check(number) => failures.extend(self.check(&groups[number], origins)),
                }
            }
            self.branch(&failures);
        }
    }

    /// Each check comes with the predicate that says that it failed.
    fn branch(&mut self, checks: &[(String, Failure)]) {
        let label = self.out.number();
        self.out.text += &std::mem::take(&mut self.prefetches);
        // No usable address takes this branch. It keeps ptxas from putting the prefetches after the lookups, and from
        // doing more than two at once, for which it would run out of registers.
        for part in std::mem::take(&mut self.late).chunks(2) {
            let high = self
                .out
                .make("b64", "shr.u64", format!("{}, 32", part[0].0));
            let high = self.out.make("b32", "cvt.u32.u64", high);
            let is_impossible = self
                .out
                .make("pred", "setp.eq.u32", format!("{high}, 0x9e3779b9"));
            self.out.line(format!("@{is_impossible} bra R{label};"));
            part.iter().for_each(|(_, check)| self.out.line(check));
        }
        let predicates = checks.iter().map(|(failed, _)| failed.clone());
        let Some(any) =
            predicates.reduce(|a, b| self.out.make("pred", "or.pred", format!("{a}, {b}")))
        else {
            return;
        };
        self.out.line(format!("@{any} bra C{label};\nR{label}:"));
        self.cold += &format!("C{label}:\n");
        let is_hopeless =
            |(_, failure): &&(String, Failure)| failure.is_certain() && !self.variant.is_tolerant;
        let (hopeless, others): (Vec<_>, Vec<_>) = checks.iter().partition(is_hopeless);
        for (failed, failure) in hopeless {
            let next = self.out.number();
            self.cold += &format!(
                "@!{failed} bra S{next};\n{}{}bra E;\nS{next}:\n",
                support::CLEAR,
                failure.push()
            );
            self.has_ending = true;
        }
        for chunk in others.chunks(PENDING) {
            self.cold += support::CLEAR;
            for (failed, failure) in chunk {
                let next = self.out.number();
                self.cold += &format!("@!{failed} bra S{next};\n{}S{next}:\n", failure.push());
            }
            self.cold += &self.judge();
        }
        self.cold += &format!("bra R{label};\n");
    }

    fn add_site(&mut self, instructions: Vec<usize>, root: Option<&Root>) -> usize {
        let (Item { unit, index }, object) = (
            self.out.item,
            root.and_then(|root| self.subjects.object(root)),
        );
        self.rewritten.sites.push(Site {
            unit,
            function: index,
            instructions,
            root: root.cloned(),
            object,
        });
        self.rewritten.sites.len() - 1
    }

    fn instruction(&mut self, index: usize) {
        let instructions = &self.function.instructions;
        // An assert's report goes before its arguments are stored, which must stay next to the call.
        let stored = instructions[index]
            .access()
            .filter(|it| it.writes() && it.space == Space::Parameter)
            .map(|it| it.base);
        let takes_it_first = |&at: &usize| {
            instructions[at].is_assert()
                && instructions[at]
                    .call()
                    .is_some_and(|it| it.2.first() == stored)
        };
        let begins_assert =
            stored.and_then(|_| (index..instructions.len()).take(32).find(takes_it_first));
        if let Some(at) = begins_assert
            .or((instructions[index].name() == "trap").then_some(index))
            .filter(|&at| instructions[at].guard.is_none())
        {
            let site = self.add_site(vec![at], None);
            let stopping = Failure {
                site,
                doubt: Doubt::Stopping,
                ..Failure::default()
            };
            self.out
                .line([support::CLEAR, &stopping.push(), &self.judge()].concat());
        }
        self.out.instruction(&instructions[index]);
        for register in instructions[index].written_registers() {
            let root = Root::Fetched {
                instruction: index,
                register,
            };
            if let Some(Bounds {
                pointer,
                start,
                end,
                ..
            }) = self
                .bounds
                .get(&root)
                .filter(|_| !self.fresh.contains(&root))
            {
                self.out
                    .line(support::look_up(pointer, start, end, self.lookup()));
            }
        }
    }

    /// As 64 bits, in the address space of an access.
    fn variable_bounds(&mut self, root: &Root, object: &Object, space: Space) -> Bounds {
        let (name, offset) = match *root {
            Root::Variable { index, array } => (format!("v{index}"), array.unwrap_or(0)),
            Root::Symbol(ref name) => (self.out.operand(&Operand::Symbol(name.clone(), 0)), 0),
            _ => Default::default(),
        };
        let mut start = self.out.make("b64", "mov.u64", name);
        if space == Space::Generic {
            let own = match object.kind {
                ObjectKind::Shared | ObjectKind::DynamicShared => "shared",
                ObjectKind::Local => "local",
                _ => "global",
            };
            start = self.out.make("b64", &format!("cvta.{own}.u64"), start);
        }
        let start = self
            .out
            .make("b64", "add.s64", format!("{start}, {offset}"));
        let size = match object.kind {
            ObjectKind::DynamicShared => {
                Some(self.out.make("b32", "mov.u32", "%dynamic_smem_size"))
                    .map(|it| self.out.make("b64", "cvt.u64.u32", it))
            }
            _ => None,
        };
        let end = self.out.make(
            "b64",
            "add.s64",
            format!(
                "{start}, {}",
                size.unwrap_or_else(|| object.size.to_string())
            ),
        );
        Bounds {
            pointer: start.clone(),
            start,
            end,
            doubt: Doubt::None,
        }
    }

    fn check(
        &mut self,
        group: &Group,
        origins: &HashMap<usize, Origin>,
    ) -> Option<(String, Failure)> {
        let (first, origin) = (group.instructions[0], origins.get(&group.instructions[0])?);
        let accesses: Vec<_> = group
            .instructions
            .iter()
            .filter_map(|&at| self.access(at))
            .collect();
        let (space, is_variable) = (
            accesses[0].space,
            origin
                .roots
                .first()
                .is_some_and(|root| self.subjects.object(root).is_some()),
        );
        let reach = |access: &Access| {
            access
                .offset
                .wrapping_add(access.checked_size(is_variable) as i64)
        };
        let (low, high) = (
            accesses.iter().map(|it| it.offset).min()?,
            accesses.iter().map(reach).max()?,
        );
        let widest = accesses.iter().max_by_key(|access| access.size())?;

        // Copies, because the registers may be changed before the stage's branch.
        let is_narrow = accesses[0]
            .base
            .register()
            .is_some_and(|it| self.function.registers[it as usize].of_type.size() < 8);
        let base = self.out.operand(accesses[0].base);
        let base = self.out.make(
            "b64",
            if is_narrow { "cvt.u64.u32" } else { "mov.u64" },
            base,
        );
        let mut alternatives = Vec::new();
        for root in &origin.roots {
            let bounds = match self.subjects.object(root) {
                Some(object) => self.variable_bounds(root, &object, space),
                None => self.bounds.get(root)?.clone(),
            };
            let [pointer, start, end] = [bounds.pointer, bounds.start, bounds.end]
                .map(|it| self.out.make("b64", "mov.u64", it));
            alternatives.push(Bounds {
                pointer,
                start,
                end,
                doubt: bounds.doubt,
            });
        }
        if alternatives.is_empty() {
            let (pointer, [start, end]) = (
                self.out.make("b64", "add.s64", format!("{base}, {low}")),
                ["b64"; 2].map(|it| self.out.register(it)),
            );
            self.out
                .line(support::look_up(&pointer, &start, &end, self.lookup()));
            alternatives.push(Bounds {
                pointer,
                start,
                end,
                doubt: Doubt::LookedUp,
            });
        }
        let is_doubtful =
            !is_variable && (origin.is_doubtful || origin.has_distance || origin.roots.len() != 1);
        self.rewritten.needs_table |= is_doubtful;

        // Lookups take long enough to hide the access's own latency. A prefetch never faults.
        if space == Space::Global && alternatives[0].doubt == Doubt::LookedUp {
            self.prefetches += &format!("prefetch.global.L2 [{base}+{low}];\n");
        }
        let late_from = origin
            .roots
            .first()
            .filter(|root| self.fresh.contains(root))
            .map(|_| self.out.text.len());
        if let (
            Some(_),
            Bounds {
                pointer,
                start,
                end,
                ..
            },
        ) = (late_from, &alternatives[0])
        {
            self.out
                .line(support::look_up(pointer, start, end, self.lookup()));
        }
        let rest = self.out.make("b32", "cvt.u32.u64", &base);
        let rest = self.out.make(
            "b32",
            "add.s32",
            format!("{rest}, {}", widest.offset.rem_euclid(32)),
        );
        let rest = self
            .out
            .make("b32", "and.b32", format!("{rest}, {}", widest.size() - 1));
        let is_misaligned = self.out.make("pred", "setp.ne.u32", format!("{rest}, 0"));
        let bits = if matches!(space, Space::Shared | Space::Local) {
            "32"
        } else {
            "64"
        };
        let mut failed: Option<String> = None;
        for Bounds {
            start, end, doubt, ..
        } in &alternatives
        {
            // The offsets go to the bounds' side, where they can be added outside any loop, unless the bounds are new
            // each time. Then one aligned access finds its last byte with a single instruction.
            let is_fresh = *doubt == Doubt::LookedUp && (low, high) == (0, widest.size() as i64);
            let last = if is_fresh {
                self.out
                    .make("b64", "or.b64", format!("{base}, {}", high - 1))
            } else {
                base.clone()
            };
            let [first, last, start, end] = [
                (&base, 0),
                (&last, 0),
                (start, low),
                (end, if is_fresh { 0 } else { high }),
            ]
            .map(|(register, offset)| {
                let moved = self
                    .out
                    .make("b64", "sub.s64", format!("{register}, {offset}"));
                if bits == "32" {
                    self.out.make("b32", "cvt.u32.u64", moved)
                } else {
                    moved
                }
            });
            let is_below = self.out.make(
                "pred",
                &format!("setp.lt.or.s{bits}"),
                format!("{first}, {start}, {is_misaligned}"),
            );
            let beyond = format!("setp.{}.or.s{bits}", if is_fresh { "ge" } else { "gt" });
            let is_bad = self
                .out
                .make("pred", &beyond, format!("{last}, {end}, {is_below}"));
            failed = Some(failed.map_or(is_bad.clone(), |others| {
                self.out
                    .make("pred", "and.pred", format!("{others}, {is_bad}"))
            }));
        }
        let mut failed = failed?;
        if space == Space::Generic && !is_variable {
            let is_global = self.out.make("pred", "isspacep.global", &base);
            let counts = self
                .out
                .make("pred", "or.pred", format!("{is_global}, {is_misaligned}"));
            failed = self
                .out
                .make("pred", "and.pred", format!("{failed}, {counts}"));
        }
        if let Some(crate::ir::Guard {
            register: guard,
            is_negated,
        }) = self.function.instructions[first].guard
        {
            let runs = self.out.make(
                "pred",
                if is_negated { "not.pred" } else { "mov.pred" },
                format!("%v{guard}"),
            );
            failed = self
                .out
                .make("pred", "and.pred", format!("{failed}, {runs}"));
        }

        self.late
            .extend(late_from.map(|at| (base.clone(), self.out.text.split_off(at))));
        let root = origin
            .roots
            .first()
            .filter(|_| origin.roots.len() == 1 || is_variable);
        let Bounds {
            pointer,
            start,
            end,
            doubt,
        } = alternatives.swap_remove(0);
        let failure = Failure {
            site: self.add_site(group.instructions.clone(), root),
            base,
            offsets: low..high,
            widest: (widest.offset, widest.size()),
            pointer,
            bounds: (doubt != Doubt::LookedUp).then_some([start, end]),
            doubt: if is_doubtful {
                Doubt::AboutBlock
            } else {
                doubt
            },
        };
        Some((failed, failure))
    }
}
