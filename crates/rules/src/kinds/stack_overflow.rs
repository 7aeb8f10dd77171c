use cuwhy_evidence::{Crash, Location, StackOverflow, StackUser, Variable};

use crate::diagnosis::Context;
use crate::source::{self, Sources};
use crate::words::{self, number, quoted, size};
use crate::{Finding, Kind, Repair};

pub(super) const EXPLANATION: &str = "\
Local variables need more room than the thread's stack has.

A function's local variables live on the stack, which is small: usually 8 MiB. Declaring a larger array does
nothing visible. The program dies at the next line that touches the stack, and in a CUDA program that is often
cudaMalloc or cudaMemcpy. That line is innocent.

    float image[4096 * 4096];                  // 64 MiB on the stack
    cudaMalloc(&d_image, sizeof image);        // dies here

Put large arrays on the heap, with malloc or std::vector:

    std::vector<float> image(4096 * 4096);

An array's length counts elements, while cudaMalloc and cudaMemcpy count bytes. Using one number for both makes
the array several times too large.

`ulimit -s unlimited` hides the problem on one machine, and only for the main thread.";

/// Smaller variables than this share of the stack are not worth naming.
const NOTABLE: u64 = 32;

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let overflow = crash.overflow.as_ref()?;
    let largest = overflow.users.iter().max_by_key(|user| user.bytes)?;
    let function = quoted(largest.frame.function.as_deref(), "a function");
    let limit = size(overflow.limit);
    let message = match largest.count {
        1 if largest.bytes > overflow.limit - overflow.limit / NOTABLE => {
            format!(
                "{function} needs {} of stack, and this thread has {limit} in all",
                size(largest.bytes)
            )
        }
        1 => format!(
            "{function} and the calls around it need more stack than the {limit} that this thread has"
        ),
        count => format!(
            "{count} nested calls of {function} take {} each, and this thread has {limit} of stack",
            size(largest.bytes / count)
        ),
    };
    let mut finding = Finding::new(Kind::StackOverflow, message, &crash.stack);

    let mut notable: Vec<_> = overflow
        .users
        .iter()
        .filter(|user| user.bytes >= overflow.limit / NOTABLE)
        .collect();
    notable.sort_by_key(|user| std::cmp::Reverse(user.bytes));
    let mut named: Vec<&Variable> = Vec::new();
    for user in notable {
        describe_frame(context.sources, overflow, user, &mut named, &mut finding);
    }
    finding.cause = finding.labels.first().map(|label| label.at.clone());
    for (name, at) in named
        .iter()
        .filter_map(|it| Some((it.name.clone(), it.declared.clone()?)))
    {
        finding.repair(context.sources, &Repair::ToHeap { name, at });
    }
    if !context
        .process
        .overrun_stack
        .as_ref()
        .is_some_and(|it| std::ptr::eq(it, crash))
    {
        mark_site(context.sources, crash, &mut finding);
    }
    if !crash.on_main_thread {
        finding.note("this is not the main thread: its stack size was set when it was created");
    }
    let is_fortran = finding
        .cause
        .as_ref()
        .and_then(|at| at.file.rsplit_once('.'))
        .is_some_and(|(_, it)| it.starts_with(['f', 'F']));
    Some(finding.helped(match named.len() {
        _ if is_fortran => "make large arrays `allocatable`, and `allocate` them",
        0 => "move this function's large local arrays to the heap, with `malloc` or `std::vector`",
        1 => "put it on the heap",
        _ => "put them on the heap",
    }))
}

/// The thread was found below its stack at a call, and nothing had faulted.
pub(crate) fn without_crash(context: &Context) -> Option<Finding> {
    let mut finding = explain(context, context.process.overrun_stack.as_ref()?)?;
    finding.note("it did not crash: the frame jumped over the guard at the stack's end, and overwrites the memory beyond, such as another thread's stack");
    Some(finding)
}

fn describe_frame<'a>(
    sources: &Sources,
    overflow: &StackOverflow,
    user: &'a StackUser,
    named: &mut Vec<&'a Variable>,
    finding: &mut Finding,
) {
    let frame_bytes = user.bytes / user.count.max(1);
    let mut unexplained = frame_bytes.saturating_sub(
        user.variables
            .iter()
            .filter_map(|it| it.size)
            .fold(0, u64::saturating_add),
    );
    let is_notable = |bytes: u64| bytes.saturating_mul(user.count) >= overflow.limit / NOTABLE;
    let unmeasured = user.variables.iter().filter(|it| it.size.is_none()).count();
    let function = quoted(user.frame.function.as_deref(), "the function");

    if let Some(at) = user
        .grown_at
        .as_ref()
        .filter(|_| unmeasured == 0 && is_notable(unexplained))
    {
        let text = format!("about {}, sized at run time", size(unexplained));
        finding.note(format!(
            "{function} takes about {} with `alloca` or an array that is sized at run time",
            size(unexplained)
        ));
        finding.mark(sources.label(at.location.as_ref(), &["alloca"], text));
        unexplained = 0;
    }
    let mut described = Vec::new();
    for variable in user
        .variables
        .iter()
        .filter(|it| is_notable(it.size.unwrap_or(unexplained)))
    {
        if named
            .iter()
            .any(|it| (&it.name, &it.declared) == (&variable.name, &variable.declared))
        {
            continue;
        }
        let amount = match (variable.size, &variable.elements) {
            (Some(bytes), Some(of)) => {
                format!(
                    "{}: {} of `{}`",
                    size(bytes),
                    words::plural(bytes / of.size.max(1), "element"),
                    of.type_name
                )
            }
            (Some(bytes), None) => size(bytes),
            (None, _) if unmeasured == 1 => format!("about {}", size(unexplained)),
            (None, _) => "sized at run time".into(),
        };
        described.push(format!(
            "`{}` ({})",
            variable.name,
            amount.split(':').next().unwrap_or_default()
        ));
        finding.mark(sources.label(variable.declared.as_ref(), &[&variable.name], amount));
        if let Some(declaration) = Declaration::find(sources, variable) {
            let remark = declaration.byte_count_remark(sources, variable);
            finding
                .notes
                .extend(remark.filter(|remark| !finding.notes.contains(remark)));
        }
        named.push(variable);
    }
    if !described.is_empty() {
        finding.note(format!(
            "{function} keeps {} on the stack",
            words::list(described)
        ));
    } else if unexplained > 0 && user.variables.is_empty() {
        finding.note(format!(
            "the local variables of {function} take {}",
            size(frame_bytes)
        ));
    }
}

fn mark_site(sources: &Sources, crash: &Crash, finding: &mut Finding) {
    let Some(site) = finding
        .site
        .clone()
        .filter(|site| finding.labels.iter().all(|label| label.at != *site))
    else {
        return;
    };
    let is_entry = finding
        .labels
        .first()
        .is_some_and(|cause| cause.at.file == site.file && cause.at.line > site.line);
    let call = sources.code(&site).and_then(|code| {
        code.split(|it| !source::is_word_character(it))
            .find(|it| it.starts_with("cuda"))
    });
    let text = match call.or(crash.call.as_ref().map(|call| call.function.as_str())) {
        _ if is_entry => "the crash comes here, as the stack is first used",
        Some(_) => {
            "the crash is here only because this call is the first to touch the stack beyond its end"
        }
        None => {
            "the crash is here only because this line is the first to touch the stack beyond its end"
        }
    };
    finding.mark(sources.label(Some(&site), &[call.unwrap_or_default()], text));
    if finding.cause.is_some() {
        finding.note(format!(
            "the line that crashed, {}, is not at fault",
            words::line(&site)
        ));
    }
}

/// `name[length]` on one line.
struct Declaration<'a> {
    at: &'a Location,
    length: &'a str,
}

impl<'a> Declaration<'a> {
    fn find(sources: &'a Sources, variable: &'a Variable) -> Option<Self> {
        let at = variable
            .declared
            .as_ref()
            .filter(|_| variable.elements.is_some())?;
        let code = sources.code(at)?;
        let name = source::find(code, &variable.name)?;
        let (parts, _) =
            source::bracketed(&code[name.end..]).filter(|_| code[name.end..].starts_with('['))?;
        Some(Self {
            at,
            length: parts.first()?,
        })
    }

    /// The length counts bytes if it multiplies by a `sizeof`, itself or where it was last set.
    fn byte_count_remark(&self, sources: &Sources, variable: &Variable) -> Option<String> {
        let times = number(
            variable
                .elements
                .as_ref()
                .map(|of| of.size)
                .filter(|&size| size > 1)?,
        );
        let counts_bytes = |code: &str| {
            source::find(code, "sizeof").is_some() && code.contains('*') && !code.contains('/')
        };
        let value_on = |(_, code): (u32, &'_ str)| {
            let name = source::find(code, self.length)?;
            let value = code[name.end..]
                .trim_start()
                .strip_prefix('=')
                .filter(|rest| !rest.starts_with('='));
            let value = value.or(code
                .trim_start()
                .starts_with("#define")
                .then_some(&code[name.end..]))?;
            value.split([',', ';']).next().map(counts_bytes)
        };
        let earlier = sources
            .all_code(&self.at.file)
            .rev()
            .skip_while(|(line, _)| *line > self.at.line);
        if !counts_bytes(self.length) && earlier.filter_map(value_on).next() != Some(true) {
            return None;
        }
        let length = self.length;
        let counts_it = |(function, position): &&(&str, usize)| {
            sources.all_code(&self.at.file).any(|(_, code)| {
                source::arguments(code, function)
                    .is_some_and(|it| it.get(*position) == Some(&length))
            })
        };
        Some(
            match [("cudaMalloc", 1), ("cudaMemcpy", 2), ("malloc", 0)]
                .iter()
                .find(counts_it)
            {
                Some((function, _)) => format!(
                    "`{length}` is also a byte count in {function}; as an array length it asks for {times} times as much"
                ),
                None => {
                    format!(
                        "`{length}` is probably a byte count; as an array length it asks for {times} times as much"
                    )
                }
            },
        )
    }
}
