//! What is said about any fault in a kernel: which thread, which launch, and which pointer.

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{Actor, CallSite, Handover, PointerName, Usage};
use cuwhy_evidence::{
    Access, Elements, Holder, KernelAccess, KernelFault, Local, Location, Parameter, ParameterKind,
    Problem, SlipChange, Stack,
};

use crate::context::RunContext;
use crate::functions::plain_function;
use crate::source::{self, Sources};
use crate::words::{self, extent, position};
use crate::{Finding, Kind, Label, Picture, ShownVariable, Text};

/// A longer name of a kernel loses its template arguments, and is then cut.
const NAME_LIMIT: usize = 60;

pub(crate) struct Scene<'a> {
    pub context: &'a RunContext<'a>,
    pub fault: &'a KernelFault,
    /// The device's frames, then those of the launch.
    pub stack: Stack,
    /// One for each parameter, or none.
    names: Vec<String>,
}

pub(crate) fn product(size: [u32; 3]) -> i128 {
    size.into_iter().map(i128::from).product()
}

/// Neither PTX nor the host's debug info keeps them, so they are read from the kernel's definition.
fn parameter_names(sources: &Sources, fault: &KernelFault) -> Option<Vec<String>> {
    const SIGNATURE_LINES: usize = 64;
    let site = fault
        .stack
        .0
        .last()
        .filter(|_| fault.launch.language.is_cuda())?
        .location
        .as_ref();
    let inside = site.or(fault.trail.merged_lines.first())?;
    let (first_line, _) = sources
        .all_code(&inside.file)
        .rev()
        .skip_while(|(line, _)| *line > inside.line)
        .find(|(_, code)| source::find(code, "__global__").is_some())?;
    let lines = sources.all_code(&inside.file).skip(first_line as usize - 1);
    let lines: Vec<_> = lines.take(SIGNATURE_LINES).map(|(_, code)| code).collect();
    let signature = lines.join(" ");

    let mut names = Vec::new();
    let mut open_angles = 0;
    for part in source::arguments(&signature, plain_function(&fault.launch.kernel))? {
        // A comma between a template's arguments does not end the parameter.
        open_angles += part.matches('<').count() as isize - part.matches('>').count() as isize;
        if open_angles == 0 {
            names.push(declared_name(part).to_owned());
        }
    }
    (names.len() == fault.launch.parameters.len()).then_some(names)
}

/// "count" for `int count = 0`. Empty for a type alone.
fn declared_name(parameter: &str) -> &str {
    let declarator = parameter.split(['=', '[', ')']).next().unwrap_or_default();
    match declarator
        .trim_end()
        .rsplit_once(|character| !source::is_word_character(character))
    {
        Some((_, name)) => name,
        None => "",
    }
}

fn signed_value(parameter: &Parameter) -> i64 {
    if parameter.size == 4 {
        (parameter.value as i32).into()
    } else {
        parameter.value as i64
    }
}

impl<'a> Scene<'a> {
    pub(crate) fn new(context: &'a RunContext<'a>, fault: &'a KernelFault) -> Self {
        let on_host = fault
            .launch
            .stack
            .0
            .iter()
            .skip_while(|frame| !frame.is_users);
        Self {
            context,
            fault,
            names: parameter_names(context.sources, fault).unwrap_or_default(),
            stack: Stack(fault.stack.0.iter().chain(on_host).cloned().collect()),
        }
    }

    pub(crate) fn access(&self) -> Option<&'a KernelAccess> {
        match &self.fault.problem {
            Problem::Access(access) => Some(access),
            Problem::Race(race) => Some(&race.access),
            _ => None,
        }
    }

    /// The access, unless its pointer belongs to memory that only kernels know.
    pub(crate) fn outside_access(&self) -> Option<&'a KernelAccess> {
        self.access().filter(|access| access.object.is_none())
    }

    pub(crate) fn finding(&self, kind: Kind, message: Text) -> Finding {
        Finding::new(kind, message, &self.stack)
    }

    fn kernel_name(&self) -> &str {
        let mut name = self.fault.launch.kernel.as_str();
        if name.len() > NAME_LIMIT {
            name = plain_function(name);
        }
        &name[..name.floor_char_boundary(NAME_LIMIT)]
    }

    pub(crate) fn kernel(&self) -> Text {
        text!("kernel `{}`", words::function(self.kernel_name()))
    }

    pub(crate) fn launch_line(&self) -> Option<Location> {
        self.fault.launch.stack.user_location().cloned()
    }

    pub(crate) fn usage(&self) -> Usage {
        let access = match self.access() {
            Some(access) if access.size == Bytes::ZERO => Access::Execute,
            Some(access) if access.writes => Access::Write,
            _ => Access::Read,
        };
        let holder = self.access().map(|access| &access.holder);
        let pointer = match (self.pointer_name(), self.parameter(), holder) {
            (Some(name), ..) => PointerName::Written(name),
            (None, Some((index, _)), _) if self.fault.launch.language.is_cuda() => {
                PointerName::Argument(index)
            }
            (None, None, Some(Holder::Memory { .. })) => PointerName::ReadFromMemory,
            _ => PointerName::Unknown,
        };
        let handover = match holder {
            Some(Holder::Parameter { .. }) => Some(Handover::Launch {
                line: self.launch_line(),
                argument: None,
            }),
            Some(Holder::Memory {
                filled_by: Some(copy),
                ..
            }) => Some(Handover::Copy(CallSite::of_call(copy))),
            _ => None,
        };
        Usage {
            actor: Actor::Kernel(self.kernel_name().into()),
            access,
            pointer,
            line: self.stack.user_location().cloned(),
            handover,
        }
    }

    /// The one that holds the access's pointer, with its index.
    pub(crate) fn parameter(&self) -> Option<(usize, &'a Parameter)> {
        let Holder::Parameter { index, .. } = self.access()?.holder else {
            return None;
        };
        Some((index, self.fault.launch.parameters.get(index)?))
    }

    fn name_of(&self, index: usize) -> Option<&str> {
        let recorded = self.fault.launch.parameters.get(index)?.name.as_ref();
        let name = recorded.or(self.names.get(index))?;
        (!name.is_empty()).then_some(name)
    }

    /// "`count`" or "argument 2"
    pub(crate) fn argument(&self, index: usize) -> Text {
        match self.name_of(index) {
            Some(name) => text!("`{}`", words::code(name)),
            None => text!("argument {}", index + 1),
        }
    }

    pub(crate) fn pointer_name(&self) -> Option<String> {
        let access = self.access()?;
        if let Holder::Parameter { offset, .. } = access.holder
            && let Some((index, parameter)) = self.parameter()
            && let Some(name) = self.name_of(index)
        {
            return match parameter.members.iter().find(|(at, _)| *at == offset) {
                Some((_, member)) => Some(format!("{name}{member}")),
                // A lambda's captures have their names only on the CPU.
                None if parameter.kind == ParameterKind::Other => {
                    self.fault.trail.pointer_name.clone().or(Some(name.into()))
                }
                None => Some(name.into()),
            };
        }
        access.object.as_ref()?.name.clone()
    }

    /// The launch's integer arguments, with their names.
    pub(crate) fn integers(&self) -> Vec<(Text, i128)> {
        // A word with more bits than this is taken for a pointer.
        const COUNT_BITS: u32 = 36;
        let mut integers = Vec::new();
        for (index, parameter) in self.fault.launch.parameters.iter().enumerate() {
            let value = match parameter.kind {
                ParameterKind::Integer => signed_value(parameter).into(),
                ParameterKind::Word if parameter.value >> COUNT_BITS == 0 => parameter.value.into(),
                _ => continue,
            };
            integers.push((self.argument(index), value));
        }
        integers
    }

    pub(crate) fn site_label(&self, text: impl Into<Text>) -> Option<Label> {
        self.context.sources.usage_label(&self.usage(), text)
    }

    pub(crate) fn site_label_on(&self, word: &str, text: impl Into<Text>) -> Option<Label> {
        self.context
            .sources
            .label(self.stack.user_location(), &[word], text)
    }

    pub(crate) fn launch_label(&self, text: impl Into<Text>) -> Option<Label> {
        let name = plain_function(self.kernel_name());
        self.context
            .sources
            .label(self.launch_line().as_ref(), &[name], text)
    }

    /// A parameter, as a variable of the kernel's own frame.
    fn variable(&self, index: usize, parameter: &Parameter) -> Option<ShownVariable> {
        let declared = parameter.type_name.clone();
        let (type_name, value) = match parameter.kind {
            ParameterKind::Pointer => {
                let of_pointee = |pointee: &Elements| format!("{} *", pointee.type_name);
                let type_name = declared.or(parameter.pointee.as_ref().map(of_pointee));
                let value = format!("{:#x}", parameter.value);
                (type_name.unwrap_or("pointer".into()), Some(value))
            }
            ParameterKind::Integer => {
                let value = signed_value(parameter).to_string();
                (declared.unwrap_or("integer".into()), Some(value))
            }
            _ => (declared.unwrap_or_default(), None),
        };
        let local = Local {
            name: self.argument(index).replace('`', ""),
            type_name,
            size: Some(parameter.size),
            value: parameter.shown.clone().or(value),
            parts: parameter.parts.clone(),
        };
        let frame = self.fault.stack.0.len().checked_sub(1)?;
        Some(ShownVariable { frame, local })
    }

    /// For a grid of one row whose last threads lack an element: the first of those in the grid.
    fn first_spare_thread(&self) -> Option<u64> {
        let launch = &self.fault.launch;
        let is_one_row = launch.grid[1..] == [1, 1] && launch.block[1..] == [1, 1];
        let SlipChange::StopThreads { bound } = self.fault.trail.slip()?.change else {
            return None;
        };
        is_one_row.then_some(bound)
    }

    /// Adds what every finding about a kernel has.
    pub(crate) fn conclude(&self, mut finding: Finding) -> Finding {
        let fault = self.fault;
        let launch = &fault.launch;
        let how = if launch.is_from_graph {
            "put in a graph"
        } else {
            "launched"
        };
        finding.mark(self.launch_label(text!("{how} here")));

        let mut note = Text::default();
        let is_thread_known = !matches!(
            fault.problem,
            Problem::Unlocated { .. } | Problem::StackOverflow { calls: None, .. }
        );
        if is_thread_known {
            let thread = position(fault.thread, launch.block);
            let block = position(fault.block, launch.grid);
            note += text!("this is thread {thread} of block {block}; ");
        }
        // Those that reach an uneven barrier are not the ones at fault.
        if is_thread_known && !matches!(fault.problem, Problem::UnevenBarrier(_)) {
            finding.pictures.push(Picture::Grid {
                grid: launch.grid,
                block: launch.block,
                block_index: fault.block,
                thread_index: fault.thread,
                first_spare: self.first_spare_thread(),
            });
        }
        note += text!(
            "{} was {how}{} with a grid of {} and blocks of {}",
            self.kernel(),
            words::at(&launch.stack),
            extent(launch.grid.map(Some)),
            extent(launch.block.map(Some)),
        );
        finding.note(note);
        if fault.ended_the_run {
            finding.note("cuwhy ended the run here, before the program could use the kernel's unfinished results");
        }
        for (index, parameter) in launch.parameters.iter().enumerate() {
            finding.variables.extend(self.variable(index, parameter));
        }
        finding.kernel = Some(self.kernel_name().into());
        finding.ended_the_run = fault.ended_the_run;
        finding
    }
}
