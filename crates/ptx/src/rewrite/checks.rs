//! Writes one function with its accesses checked.

use std::collections::{BTreeSet, HashMap};
use std::mem::offset_of;
use std::ops::Range;

use cuwhy_agent::kernels::{Extra, ROOTS};
use cuwhy_evidence::{Object, ObjectKind};

use super::link::{Item, Program, Symbol};
use super::print::{self, Printer};
use super::schedule::{self, Group, Step};
use super::support::{self, Doubt};
use super::{Refusal, Rewritten, Site, Variant};
use crate::origin::{Origin, Origins, Root};
use crate::{Access, Function, Operand, Space};

/// An address that may come from more pointers than this is looked up itself.
const ALTERNATIVES: usize = 3;

/// Registers that hold a pointer and the bounds of its object.
#[derive(Clone)]
struct Bounds {
    pointer: String,
    start: String,
    end: String,
    /// How to work out the [`Doubt`].
    doubt: Certainty,
}

#[derive(Clone, Copy)]
enum Certainty {
    Variable,
    /// This bit of the launch's doubts.
    Passed(usize),
    /// Certain only for a pointer to a block's start, used forwards.
    LookedUp,
}

struct Writer<'a> {
    out: Printer<'a>,
    function: &'a Function,
    origins: Origins<'a>,
    variant: Variant,
    rewritten: &'a mut Rewritten,
    bounds: HashMap<Root, Bounds>,
    /// What runs after a check has failed, kept out of the way at the end.
    cold: String,
}

pub(super) fn function(
    program: &Program,
    item: Item,
    variant: Variant,
    rewritten: &mut Rewritten,
) -> Result<String, Refusal> {
    let function = program.function(item);
    if function.instructions.iter().any(|it| it.name() == "isspacep" && it.has("const") || it.name() == "alloca") {
        return Err(Refusal::Unsupported("uses `alloca`, or asks whether a pointer is to a constant".into()));
    }
    let (out, origins) = (Printer::new(program, item), Origins::new(function));
    let mut writer = Writer { out, function, origins, variant, rewritten, bounds: HashMap::new(), cold: String::new() };
    let origins: HashMap<usize, Origin> =
        (0..function.instructions.len()).filter_map(|at| Some((at, writer.origin(at)?))).collect();
    writer.prologue(&origins);

    let count = function.instructions.len();
    let targets: BTreeSet<usize> = (0..count).flat_map(|index| function.targets(index)).collect();
    let ends = (0..count)
        .filter(|&at| ["bra", "brx", "ret", "exit", "trap", "call"].contains(&function.instructions[at].name()));
    let starts: Vec<_> = ends
        .map(|at| at + 1)
        .chain([0, count])
        .chain(targets.iter().copied())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    for (&start, &end) in starts.iter().zip(starts.iter().skip(1).chain([&count])) {
        if targets.contains(&start) {
            writer.out.line(format!("L{start}:"));
        }
        if function.not_unrolled.iter().any(|at| (start..end).contains(at)) {
            writer.out.line(".pragma \"nounroll\";");
        }
        writer.block(start..end, &origins);
    }

    let added = (function.is_kernel && !variant.is_for_graph).then(|| {
        format!(".param .align 8 .b8 cuwhy_extra[{}]", offset_of!(Extra, bounds) + 16 * writer.rewritten.roots.len())
    });
    Ok(format!(
        "{}\n{{\n{}ret;\n{}}}\n",
        print::signature(function, &program.function_name(item), added),
        writer.out.text,
        writer.cold
    ))
}

impl<'a> Writer<'a> {
    fn access(&self, index: usize) -> Option<Access<'a>> {
        self.function.instructions[index].access()
    }

    /// `None` for an access that needs no check, or can have none. No roots means "look the address itself up".
    fn origin(&self, index: usize) -> Option<Origin> {
        let access = self.access(index).filter(|access| access.space != Space::Parameter)?;
        let mut origin = self.origins.of(access.base, index);
        let objects: Vec<_> = origin.roots.iter().map(|root| self.object(root)).collect();
        let are_variables = !objects.is_empty() && objects.iter().all(Option::is_some);
        let fits = |object: &Object| {
            u64::try_from(access.offset).is_ok_and(|offset| offset + access.element.size() <= object.size)
        };
        let needs_none =
            |object: &Object| object.kind == ObjectKind::Parameters || access.base.register().is_none() && fits(object);
        if objects.iter().flatten().any(needs_none) {
            return None;
        }
        let is_fetched = origin.roots.iter().any(|root| matches!(root, Root::Fetched { .. }));
        let is_clear = match origin.roots.len() {
            1 => !(is_fetched && origin.is_mixed),
            2..=ALTERNATIVES => {
                origin.is_certain && !is_fetched && (are_variables || objects.iter().all(Option::is_none))
            }
            _ => false,
        };
        if matches!(access.space, Space::Shared | Space::Local | Space::Constant) {
            let is_remote = self.function.instructions[index].has("shared::cluster");
            return (is_clear && are_variables && !origin.is_doubtful && !is_remote).then_some(origin);
        } else if !is_clear || are_variables && origin.is_doubtful {
            origin.roots.clear();
        }
        Some(origin)
    }

    fn object(&self, root: &Root) -> Option<Object> {
        let (variable, size) = match *root {
            Root::Symbol(ref name) => match self.out.program.resolve(self.out.item.unit, name)? {
                Symbol::Variable(item) => Some(self.out.program.variable(item)).map(|it| (it, it.size))?,
                Symbol::Function(_) => return None,
            },
            Root::Variable { index, array } => {
                let variable = &self.function.variables[index as usize];
                let later =
                    self.origins.local_arrays(index).into_iter().find(|&start| array.is_some_and(|own| start > own));
                (variable, later.unwrap_or(variable.size).saturating_sub(array.unwrap_or(0)))
            }
            _ => return None,
        };
        let kind = match variable.space {
            Space::Shared if size == 0 => ObjectKind::DynamicShared,
            Space::Shared => ObjectKind::Shared,
            Space::Local => ObjectKind::Local,
            Space::Constant => ObjectKind::Constant,
            Space::Parameter => ObjectKind::Parameters,
            _ => ObjectKind::Global,
        };
        Some(Object { kind, name: (kind != ObjectKind::Local).then(|| variable.name.clone()), start: 0, size })
    }

    fn prologue(&mut self, origins: &HashMap<usize, Origin>) {
        let function = self.function;
        for (number, register) in function.registers.iter().enumerate() {
            self.out.line(format!(".reg .{} %v{number};", print::type_name(register.of_type)));
        }
        for (number, variable) in function.variables.iter().enumerate().skip(function.parameters.end) {
            self.out.line(format!("{};", print::declaration(variable, &format!("v{number}"))));
        }
        let has_extra = function.is_kernel && !self.variant.is_for_graph;
        if has_extra && self.out.program.functions.len() > 1 {
            self.out.line(Self::launch_note());
        }
        for root in (0..function.instructions.len()).filter_map(|at| origins.get(&at)).flat_map(|origin| &origin.roots)
        {
            if self.bounds.contains_key(root) || self.object(root).is_some() {
                continue;
            }
            let [start, end] = ["b64"; 2].map(|of_type| self.out.register(of_type));
            let (mut pointer, mut doubt) = (String::new(), Certainty::LookedUp);
            if let Root::Fetched { register, .. } = root {
                pointer = format!("%v{register}");
            } else if let Root::Parameter { index, offset } = *root {
                pointer =
                    self.out.make("b64", "ld.param.u64", format!("[v{}+{offset}]", function.parameters.start + index));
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
                    doubt = Certainty::Passed(number);
                } else {
                    self.out.line(support::look_up(&pointer, &start, &end));
                }
            }
            self.rewritten.needs_table |= matches!(doubt, Certainty::LookedUp);
            self.bounds.insert(root.clone(), Bounds { pointer, start, end, doubt });
        }
    }

    fn launch_note() -> String {
        format!("{{ .reg .b64 launch; ld.param.u64 launch, [cuwhy_extra]; {} }}", support::note_launch("launch"))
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
                    let fetched = origin
                        .roots
                        .iter()
                        .filter_map(|it| if let Root::Fetched { register, .. } = it { Some(*register) } else { None });
                    let reads = access
                        .base
                        .register()
                        .into_iter()
                        .chain(instruction.guard.map(|it| it.0))
                        .chain(fetched)
                        .collect();
                    open.push(groups.len());
                    groups.push(Group { instructions: vec![index], reads });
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
                None => (self.rewritten.is_partial, _) = (true, groups.drain(groups.len() * 3 / 4..)),
            }
        };
        for stage in stages {
            let (label, mut failures) = (self.out.number(), Vec::new());
            let mut cold = format!("C{label}:\n");
            for step in stage {
                match step {
                    Step::Instruction(index) => self.instruction(index),
                    Step::Check(number) => failures.extend(self.check(&groups[number], origins, &mut cold)),
                }
            }
            if let Some(any) = failures.into_iter().reduce(|a, b| self.out.make("pred", "or.pred", format!("{a}, {b}")))
            {
                self.out.line(format!("@{any} bra C{label};\nR{label}:"));
                self.cold += &format!("{cold}bra R{label};\n");
            }
        }
    }

    fn add_site(&mut self, instructions: Vec<usize>, root: Option<&Root>) -> String {
        let (Item { unit, index }, object) = (self.out.item, root.and_then(|root| self.object(root)));
        self.rewritten.sites.push(Site { unit, function: index, instructions, root: root.cloned(), object });
        (self.rewritten.sites.len() - 1).to_string()
    }

    fn judge(&self, narrow: [&str; 3], wide: [&str; 4]) -> String {
        let has_extra = self.function.is_kernel && !self.variant.is_for_graph;
        format!(
            "{}\n{}\n",
            if has_extra { Self::launch_note() } else { String::new() },
            support::call_judge(narrow, wide)
        )
    }

    fn instruction(&mut self, index: usize) {
        let instructions = &self.function.instructions;
        // An assert's report goes before its arguments are stored, which must stay next to the call.
        let stored =
            instructions[index].access().filter(|it| it.writes && it.space == Space::Parameter).map(|it| it.base);
        let takes_it_first = |&at: &usize| {
            instructions[at].is_assert() && instructions[at].call().is_some_and(|it| it.2.first() == stored)
        };
        let begins_assert = stored.and_then(|_| (index..instructions.len()).take(32).find(takes_it_first));
        if let Some(at) = begins_assert
            .or((instructions[index].name() == "trap").then_some(index))
            .filter(|&at| instructions[at].guard.is_none())
        {
            let site = self.add_site(vec![at], None);
            self.out.line(self.judge([&site, &(Doubt::Stopping as u32).to_string(), "0"], ["0"; 4]));
        }
        self.out.instruction(&instructions[index]);
        for register in instructions[index].written_registers() {
            if let Some(Bounds { pointer, start, end, .. }) =
                self.bounds.get(&Root::Fetched { instruction: index, register })
            {
                self.out.line(support::look_up(pointer, start, end));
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
        let start = self.out.make("b64", "add.s64", format!("{start}, {offset}"));
        let size = match object.kind {
            ObjectKind::DynamicShared => Some(self.out.make("b32", "mov.u32", "%dynamic_smem_size"))
                .map(|it| self.out.make("b64", "cvt.u64.u32", it)),
            _ => None,
        };
        let end =
            self.out.make("b64", "add.s64", format!("{start}, {}", size.unwrap_or_else(|| object.size.to_string())));
        Bounds { pointer: start.clone(), start, end, doubt: Certainty::Variable }
    }

    /// Returns the predicate that says that it failed.
    fn check(&mut self, group: &Group, origins: &HashMap<usize, Origin>, cold: &mut String) -> Option<String> {
        let (first, origin) = (group.instructions[0], origins.get(&group.instructions[0])?);
        let accesses: Vec<_> = group.instructions.iter().filter_map(|&at| self.access(at)).collect();
        let (space, is_variable) =
            (accesses[0].space, origin.roots.first().is_some_and(|root| self.object(root).is_some()));
        let reach = |access: &Access| access.offset.wrapping_add(access.checked_size(is_variable) as i64);
        let (low, high) = (accesses.iter().map(|it| it.offset).min()?, accesses.iter().map(reach).max()?);
        let widest = accesses.iter().max_by_key(|access| access.size())?;

        // Copies, because the registers may be changed before the stage's branch.
        let is_narrow =
            accesses[0].base.register().is_some_and(|it| self.function.registers[it as usize].of_type.size() < 8);
        let base = self.out.operand(accesses[0].base);
        let base = self.out.make("b64", if is_narrow { "cvt.u64.u32" } else { "mov.u64" }, base);
        let mut alternatives = Vec::new();
        for root in &origin.roots {
            let bounds = match self.object(root) {
                Some(object) => self.variable_bounds(root, &object, space),
                None => self.bounds.get(root)?.clone(),
            };
            let [pointer, start, end] =
                [bounds.pointer, bounds.start, bounds.end].map(|it| self.out.make("b64", "mov.u64", it));
            alternatives.push(Bounds { pointer, start, end, doubt: bounds.doubt });
        }
        if alternatives.is_empty() {
            let (pointer, [start, end]) =
                (self.out.make("b64", "add.s64", format!("{base}, {low}")), ["b64"; 2].map(|it| self.out.register(it)));
            self.out.line(support::look_up(&pointer, &start, &end));
            alternatives.push(Bounds { pointer, start, end, doubt: Certainty::LookedUp });
        }
        let is_doubtful = !is_variable && (origin.is_doubtful || origin.has_distance || origin.roots.len() != 1);
        self.rewritten.needs_table |= is_doubtful;

        // The offsets go to the bounds' side of the comparison, where they can be added outside any loop.
        let bits = if matches!(space, Space::Shared | Space::Local) { "32" } else { "64" };
        let mut failed: Option<String> = None;
        for Bounds { start, end, .. } in &alternatives {
            let [value, start, end] = [(&base, 0), (start, low), (end, high)].map(|(register, offset)| {
                let moved = self.out.make("b64", "sub.s64", format!("{register}, {offset}"));
                if bits == "32" { self.out.make("b32", "cvt.u32.u64", moved) } else { moved }
            });
            let is_below = self.out.make("pred", &format!("setp.lt.s{bits}"), format!("{value}, {start}"));
            let is_outside =
                self.out.make("pred", &format!("setp.gt.or.s{bits}"), format!("{value}, {end}, {is_below}"));
            failed = Some(failed.map_or(is_outside.clone(), |others| {
                self.out.make("pred", "and.pred", format!("{others}, {is_outside}"))
            }));
        }
        let mut failed = failed?;
        if space == Space::Generic && !is_variable {
            let is_global = self.out.make("pred", "isspacep.global", &base);
            failed = self.out.make("pred", "and.pred", format!("{failed}, {is_global}"));
        }
        let rest = self.out.make("b32", "cvt.u32.u64", &base);
        let rest = self.out.make("b32", "add.s32", format!("{rest}, {}", widest.offset.rem_euclid(32)));
        let rest = self.out.make("b32", "and.b32", format!("{rest}, {}", widest.size() - 1));
        failed = self.out.make("pred", "setp.ne.or.u32", format!("{rest}, 0, {failed}"));
        if let Some((guard, is_negated)) = self.function.instructions[first].guard {
            let runs = self.out.make("pred", if is_negated { "not.pred" } else { "mov.pred" }, format!("%v{guard}"));
            failed = self.out.make("pred", "and.pred", format!("{failed}, {runs}"));
        }

        let Bounds { pointer, start, end, doubt } = &alternatives[0];
        let (certain, unsure) = (Doubt::None as u32, Doubt::AboutBlock as u32);
        let doubt = match doubt {
            _ if is_doubtful => format!("mov.u32 doubt, {unsure};"),
            Certainty::Variable => format!("mov.u32 doubt, {certain};"),
            Certainty::Passed(number) => format!(
                "ld.param.u32 doubt, [cuwhy_extra+{}]; bfe.u32 doubt, doubt, {number}, 1;",
                offset_of!(Extra, doubts)
            ),
            Certainty::LookedUp => format!(
                "setp.eq.u64 sure, {pointer}, {start}; setp.ge.and.u64 sure, address, {start}, sure; \
                 setp.ne.and.u64 sure, {start}, 0, sure; selp.b32 doubt, {certain}, {unsure}, sure;"
            ),
        };
        let site = self.add_site(
            group.instructions.clone(),
            origin.roots.first().filter(|_| origin.roots.len() == 1 || is_variable),
        );
        let judge = self.judge([&site, "doubt", &high.wrapping_sub(low).to_string()], ["address", pointer, start, end]);
        *cold += &format!(
            "@!{failed} bra S{site};\n{{ .reg .b64 address; .reg .b32 doubt; .reg .pred sure; add.s64 address, {base}, {low}; {doubt}\n\
             setp.ne.u32 sure, {rest}, 0; selp.b32 doubt, {certain}, doubt, sure;\n{judge}}}\nS{site}:\n"
        );
        Some(failed)
    }
}
