//! What is said about any fault in a kernel: which thread, which launch, and which pointer.

use cuwhy_evidence::{Holder, KernelAccess, KernelFault, Parameter, ParameterKind, Problem, Stack};

use crate::diagnosis::Context;
use crate::source::{self, Sources, root_of};
use crate::words::{self, number, quoted};
use crate::{Finding, Kind, Label, Variable, picture};

pub(crate) struct Scene<'a> {
    pub context: &'a Context<'a>,
    pub fault: &'a KernelFault,
    /// The device's frames, then those of the launch.
    stack: Stack,
    /// One for each parameter, or none.
    names: Vec<String>,
}

/// "(3, 1, 0)", or just "3" if the other two sizes are 1.
pub(crate) fn position(index: [u32; 3], size: [u32; 3]) -> String {
    match size {
        [_, 1, 1] => number(index[0]),
        [_, _, 1] => format!("({}, {})", index[0], index[1]),
        _ => format!("({}, {}, {})", index[0], index[1], index[2]),
    }
}

/// "256" or "32 x 8".
pub(crate) fn extent(size: [u32; 3]) -> String {
    let used = size.iter().rposition(|&it| it != 1).unwrap_or(0) + 1;
    size[..used]
        .iter()
        .map(|&it| number(it))
        .collect::<Vec<_>>()
        .join(" x ")
}

pub(crate) fn product(size: [u32; 3]) -> i128 {
    size.iter().map(|&it| i128::from(it)).product()
}

/// Neither PTX nor the host's debug info keeps them, so they are read from the kernel's definition.
fn parameter_names(sources: &Sources, fault: &KernelFault) -> Option<Vec<String>> {
    const SIGNATURE_LINES: usize = 64;
    let inside = fault.stack.0.last()?.location.as_ref()?;
    let name = fault.launch.kernel.split('<').next()?.rsplit("::").next()?;
    let mut earlier = sources
        .all_code(&inside.file)
        .rev()
        .skip_while(|(line, _)| *line > inside.line);
    let (first, _) = earlier.find(|(_, code)| source::find(code, "__global__").is_some())?;
    let text: Vec<_> = sources
        .all_code(&inside.file)
        .skip(first as usize - 1)
        .take(SIGNATURE_LINES)
        .map(|(_, code)| code)
        .collect();
    let text = text.join(" ");
    let mut open_angles = 0;
    let ends_a_parameter = |part: &&str| {
        open_angles += part.matches('<').count() as isize - part.matches('>').count() as isize;
        open_angles == 0
    };
    let last_word = |part: &str| {
        let declarator = part
            .split(['=', '[', ')'])
            .next()
            .unwrap_or_default()
            .trim_end();
        declarator
            .rsplit_once(|it| !source::is_word_character(it))
            .map_or("", |(_, word)| word)
            .to_owned()
    };
    let names: Vec<_> = source::arguments(&text, name)?
        .into_iter()
        .filter(ends_a_parameter)
        .map(last_word)
        .collect();
    (names.len() == fault.launch.parameters.len()).then_some(names)
}

impl<'a> Scene<'a> {
    pub(crate) fn new(context: &'a Context<'a>, fault: &'a KernelFault) -> Self {
        let launch = fault
            .launch
            .stack
            .0
            .iter()
            .skip_while(|frame| !frame.is_users);
        Self {
            context,
            fault,
            names: parameter_names(context.sources, fault).unwrap_or_default(),
            stack: Stack(fault.stack.0.iter().chain(launch).cloned().collect()),
        }
    }

    pub(crate) fn access(&self) -> Option<&'a KernelAccess> {
        if let Problem::Access(access) = &self.fault.problem {
            Some(access)
        } else {
            None
        }
    }

    pub(crate) fn finding(&self, kind: Kind, message: String) -> Finding {
        Finding::new(kind, message, &self.stack)
    }

    fn kernel_name(&self) -> &str {
        let name = self.fault.launch.kernel.as_str();
        let name = if name.len() > 60 {
            crate::reading::plain_function(name)
        } else {
            name
        };
        &name[..name.floor_char_boundary(60)]
    }

    pub(crate) fn kernel(&self) -> String {
        format!("kernel `{}`", self.kernel_name())
    }

    pub(crate) fn verb(&self) -> &'static str {
        match self.access() {
            Some(access) if access.size == 0 => "calls",
            Some(access) if access.writes => "writes",
            _ => "reads",
        }
    }

    /// "kernel `scale` writes through"
    pub(crate) fn does(&self) -> String {
        format!("{} {} through", self.kernel(), self.verb())
    }

    pub(crate) fn parameter(&self) -> Option<(usize, &'a Parameter)> {
        let Holder::Parameter { index, .. } = self.access()?.holder else {
            return None;
        };
        Some((index, self.fault.launch.parameters.get(index)?))
    }

    pub(crate) fn name_of(&self, index: usize) -> Option<&str> {
        self.fault
            .launch
            .parameters
            .get(index)?
            .name
            .as_deref()
            .or(self.names.get(index).map(String::as_str))
            .filter(|it| !it.is_empty())
    }

    pub(crate) fn pointer_name(&self) -> Option<String> {
        let access = self.access()?;
        let as_parameter = || {
            let (Holder::Parameter { offset, .. }, (index, parameter)) =
                (&access.holder, self.parameter()?)
            else {
                return None;
            };
            let member = parameter
                .members
                .iter()
                .find(|(at, _)| at == offset)
                .map(|(_, path)| path.as_str());
            Some(format!(
                "{}{}",
                self.name_of(index)?,
                member.unwrap_or_default()
            ))
        };
        as_parameter().or_else(|| access.object.as_ref()?.name.clone())
    }

    /// Its name, or where it came from.
    pub(crate) fn pointer(&self) -> String {
        let otherwise = match (self.parameter(), self.access().map(|access| &access.holder)) {
            (Some((index, _)), _) if index < 6 => format!("its {} argument", words::ordinal(index)),
            (_, Some(Holder::Memory { .. })) => "a pointer that it read from memory".into(),
            _ => "a pointer".into(),
        };
        quoted(self.pointer_name().as_deref(), &otherwise)
    }

    /// The launch's integer arguments, with their names.
    pub(crate) fn integers(&self) -> Vec<(String, i128)> {
        let integer = |(index, parameter): (usize, &Parameter)| {
            let value = match (parameter.kind, parameter.size) {
                (ParameterKind::Integer, 4) => i128::from(parameter.value as i32),
                (ParameterKind::Integer, _) => i128::from(parameter.value as i64),
                (ParameterKind::Word, _) if parameter.value >> 36 == 0 => parameter.value.into(),
                _ => return None,
            };
            Some((
                quoted(self.name_of(index), &format!("argument {}", index + 1)),
                value,
            ))
        };
        self.fault
            .launch
            .parameters
            .iter()
            .enumerate()
            .filter_map(integer)
            .collect()
    }

    pub(crate) fn site_label(&self, text: impl Into<String>) -> Option<Label> {
        self.site_label_on(root_of(&self.pointer_name().unwrap_or_default()), text)
    }

    pub(crate) fn site_label_on(&self, word: &str, text: impl Into<String>) -> Option<Label> {
        self.context
            .sources
            .label(self.stack.user_location(), &[word], text)
    }

    pub(crate) fn launch_label(&self, text: impl Into<String>) -> Option<Label> {
        let name = self
            .kernel_name()
            .split('<')
            .next()
            .and_then(|it| it.rsplit("::").next())
            .unwrap_or_default();
        self.context
            .sources
            .label(self.fault.launch.stack.user_location(), &[name], text)
    }

    /// The line that gave the kernel its pointer, which is `what`.
    pub(crate) fn supplier_label(&self, what: &str) -> Option<Label> {
        match &self.access()?.holder {
            Holder::Parameter { .. } => {
                self.launch_label(format!("{} is given {what} here", self.pointer()))
            }
            Holder::Memory {
                filled_by: Some(copy),
                ..
            } => self.context.sources.label(
                copy.stack.user_location(),
                &[&copy.function],
                format!("what this copies holds {what}"),
            ),
            _ => None,
        }
    }

    /// A parameter, as a variable of the kernel's own frame.
    fn variable(&self, (index, parameter): (usize, &Parameter)) -> Option<Variable> {
        let (type_name, value) = match (parameter.kind, parameter.size) {
            (ParameterKind::Pointer, _) => (
                parameter
                    .pointee
                    .as_ref()
                    .map_or("pointer".into(), |it| format!("{} *", it.type_name)),
                Some(format!("{:#x}", parameter.value)),
            ),
            (ParameterKind::Integer, 4) => {
                ("integer".into(), Some((parameter.value as i32).to_string()))
            }
            (ParameterKind::Integer, _) => {
                ("integer".into(), Some((parameter.value as i64).to_string()))
            }
            _ => (String::new(), None),
        };
        let name = self
            .name_of(index)
            .map_or(format!("argument {}", index + 1), String::from);
        Some(Variable {
            frame: self.fault.stack.0.len().checked_sub(1)?,
            name,
            type_name,
            size: Some(parameter.size),
            value,
        })
    }

    pub(crate) fn conclude(&self, mut finding: Finding) -> Finding {
        let (fault, launch) = (self.fault, &self.fault.launch);
        let (grid, block) = (extent(launch.grid), extent(launch.block));
        let how = if launch.is_from_graph {
            "put in a graph"
        } else {
            "launched"
        };
        finding.mark(self.launch_label(format!("{how} here")));
        let thread = match fault.problem {
            Problem::Unlocated { .. } | Problem::StackOverflow { calls: None, .. } => String::new(),
            _ => format!(
                "this is thread {} of block {}; ",
                position(fault.thread, launch.block),
                position(fault.block, launch.grid)
            ),
        };
        finding.note(format!(
            "{thread}{} was {how}{} with a grid of {grid} and blocks of {block}",
            self.kernel(),
            words::at(&launch.stack)
        ));
        if fault.ended_the_run {
            finding.note("cuwhy ended the run here, before the program could use the kernel's unfinished results");
        }
        let element = self
            .parameter()
            .and_then(|(_, parameter)| parameter.pointee.as_ref())
            .map(|it| it.size);
        finding.pictures =
            picture::of_kernel(&finding, fault, self.pointer_name().as_deref(), element);
        finding.variables.extend(
            launch
                .parameters
                .iter()
                .enumerate()
                .filter_map(|it| self.variable(it)),
        );
        Finding {
            kernel: Some(self.kernel_name().into()),
            ended_the_run: fault.ended_the_run,
            ..finding
        }
    }
}
