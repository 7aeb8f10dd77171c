use std::cmp::Reverse;

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{ByteLength, FullStack, GrowingArray, StackLimit, USUAL_STACK};
use cuwhy_evidence::{Crash, Location, StackUser, Variable};

use crate::context::RunContext;
use crate::source::{self, Sources};
use crate::words::{self, number, plural, quoted, size};
use crate::{Finding, Kind, Picture, Repair, Severity, Text, functions};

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
const NOTABLE_SHARE: u64 = 32;

pub(super) fn word(sources: &Sources, facts: &FullStack) -> Finding {
    let limit = facts.limit.bytes();
    let mut finding = Finding::unplaced(Kind::StackOverflow, message(facts));
    if facts.limit == StackLimit::HalfOfUsual {
        finding.severity = Severity::Warning;
    }

    let least = limit.0 / NOTABLE_SHARE;
    let mut frames: Vec<_> = facts
        .frames
        .iter()
        .filter(|frame| frame.bytes >= Bytes(least))
        .collect();
    if let StackLimit::Measured(_) = facts.limit {
        frames.sort_by_key(|frame| Reverse(frame.bytes));
    }
    let mut named = Vec::new();
    for frame in frames {
        word_frame(sources, frame, least, &mut named, &mut finding);
    }
    finding.blame_first_label();
    for variable in &named {
        if let Some(at) = variable.declared.clone() {
            finding.repairs.push(Repair::ToHeap {
                name: variable.name.clone(),
                at,
            });
        }
    }
    for byte_length in &facts.byte_lengths {
        let remark = byte_length_remark(byte_length);
        if !finding.notes.contains(&remark) {
            finding.note(remark);
        }
    }
    if !matches!(facts.limit, StackLimit::Measured(_)) {
        finding.note("the crash comes at the first call or access after that, on a line that is not to blame");
        if facts.frames.iter().all(|frame| frame.variables.is_empty()) {
            finding.note("build with `-g` to have the variables named");
        }
    }
    finding
        .pictures
        .push(Picture::stack(limit, facts.needed, facts.frames.iter()));

    let is_fortran = finding.cause.as_ref().is_some_and(is_in_fortran);
    finding.helped(match named.len() {
        _ if is_fortran => "make large arrays `allocatable`, and `allocate` them",
        0 => "move this function's large local arrays to the heap, with `malloc` or `std::vector`",
        1 => "put it on the heap",
        _ => "put them on the heap",
    })
}

fn is_in_fortran(line: &Location) -> bool {
    line.file
        .rsplit_once('.')
        .is_some_and(|(_, extension)| extension.starts_with(['f', 'F']))
}

fn message(facts: &FullStack) -> Text {
    let limit = facts.limit.bytes().0;
    let available = size(limit);
    let Some(largest) = facts.frames.iter().rev().max_by_key(|frame| frame.bytes) else {
        return text!("the stack needs more than its {available}");
    };
    let function = words::quoted_function(largest.frame.function.as_deref(), "a function");
    let owner = match facts.limit {
        StackLimit::Measured(_) => "this thread has",
        StackLimit::Usual | StackLimit::HalfOfUsual => "a program usually has",
    };
    if largest.count > 1 {
        let each = size(largest.bytes.divided_by(largest.count).0);
        text!(
            "{} nested calls of {function} take {each} each, and {owner} {available} of stack",
            largest.count
        )
    } else if facts.limit == StackLimit::HalfOfUsual {
        let needed = size(facts.needed.0);
        text!("in {function} the stack holds {needed}, over half of the {available} that {owner}")
    } else if size(largest.bytes.0) == available {
        // Rounded, the two would read as if it fitted.
        text!(
            "{function} needs all of the {available} of stack that {owner}, and the calls around it need some too"
        )
    } else if largest.bytes > Bytes(limit - limit / NOTABLE_SHARE) {
        text!(
            "{function} needs {} of stack, and {owner} {available} in all",
            size(largest.bytes.0)
        )
    } else if facts.limit == StackLimit::Usual {
        let needed = size(facts.needed.0);
        text!(
            "{function} and the calls around it need {needed} of stack, and {owner} {available} in all"
        )
    } else {
        text!(
            "{function} and the calls around it need more stack than the {available} that {owner}"
        )
    }
}

/// Marks what takes at least `least` bytes in one function, and adds it to the variables that are `named`.
fn word_frame<'a>(
    sources: &Sources,
    user: &'a StackUser,
    least: u64,
    named: &mut Vec<&'a Variable>,
    finding: &mut Finding,
) {
    let function = words::quoted_function(user.frame.function.as_deref(), "the function");
    let frame_bytes = user.bytes.divided_by(user.count);
    let measured = user.variables.iter().filter_map(|variable| variable.size);
    let mut unexplained = measured.fold(frame_bytes, |rest, size| rest - size);
    let unmeasured = user
        .variables
        .iter()
        .filter(|variable| variable.size.is_none())
        .count();
    let is_notable = |bytes: Bytes| bytes.times(user.count) >= Bytes(least);

    if let Some(grown_at) = &user.grown_at
        && unmeasured == 0
        && is_notable(unexplained)
    {
        let amount = size(unexplained.0);
        finding.note(text!(
            "{function} takes about {amount} with `alloca` or an array that is sized at run time"
        ));
        let text = text!("about {amount}, sized at run time");
        finding.mark(sources.label(grown_at.location.as_ref(), &["alloca"], text));
        unexplained = Bytes::ZERO;
    }
    let mut described = Vec::new();
    for variable in &user.variables {
        let is_same =
            |other: &&Variable| other.name == variable.name && other.declared == variable.declared;
        if !is_notable(variable.size.unwrap_or(unexplained)) || named.iter().any(is_same) {
            continue;
        }
        let mut amount = match variable.size {
            Some(bytes) => size(bytes.0),
            None if unmeasured == 1 => text!("about {}", size(unexplained.0)),
            None => "sized at run time".into(),
        };
        described.push(text!("`{}` ({amount})", variable.name));
        if let (Some(bytes), Some(elements)) = (variable.size, &variable.elements) {
            let count = plural(bytes.count_of(elements.size), "element");
            amount += text!(": {count} of `{}`", words::type_name(&elements.type_name));
        }
        finding.mark(sources.label(variable.declared.as_ref(), &[&variable.name], amount));
        named.push(variable);
    }
    if !described.is_empty() {
        finding.note(text!(
            "{function} keeps {} on the stack",
            words::list(described)
        ));
    } else if unexplained > Bytes::ZERO && user.variables.is_empty() {
        finding.note(text!(
            "the local variables of {function} take {}",
            size(frame_bytes.0)
        ));
    }
}

fn byte_length_remark(facts: &ByteLength) -> Text {
    let length = quoted(facts.length.as_deref(), "its length");
    let claim = match &facts.also_given_to {
        Some(function) => text!("also a byte count in {function}"),
        None => "probably a byte count".into(),
    };
    text!(
        "{length} is {claim}; as an array length it asks for {} times as much",
        number(facts.element.0)
    )
}

pub(super) fn word_growing_array(sources: &Sources, facts: &GrowingArray) -> Finding {
    let GrowingArray { name, declared, .. } = facts;
    let message = text!("the size of `{name}` on the stack is known only when the program runs");
    let mut finding = Finding::unplaced(Kind::StackOverflow, message);
    let text = text!(
        "this crashes once the input makes it about {}",
        size(USUAL_STACK.0)
    );
    finding.blame(sources.label(Some(declared), &[name], text));
    if let Some(byte_length) = &facts.byte_length {
        finding.note(byte_length_remark(byte_length));
    }
    if facts.is_from_binary {
        return finding
            .graded(Severity::Advice)
            .helped("`cuwhy check` on the source can often tell its size");
    }
    finding.repairs.push(Repair::ToHeap {
        name: name.clone(),
        at: declared.clone(),
    });
    finding
        .graded(Severity::Warning)
        .helped("put it on the heap")
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let mut finding = of_thread(context.sources, crash)?;
    mark_innocent_site(context.sources, crash, &mut finding);
    Some(finding)
}

/// The thread was found below its stack at a call, and nothing had faulted.
pub(crate) fn without_crash(context: &RunContext) -> Option<Finding> {
    let mut finding = of_thread(context.sources, context.process.overrun_stack.as_ref()?)?;
    finding.note("it did not crash: the frame jumped over the guard at the stack's end, and overwrites the memory beyond, such as another thread's stack");
    Some(finding)
}

fn of_thread(sources: &Sources, crash: &Crash) -> Option<Finding> {
    let overflow = crash
        .overflow
        .as_ref()
        .filter(|overflow| !overflow.users.is_empty())?;
    let mut byte_lengths = Vec::new();
    for user in &overflow.users {
        for variable in &user.variables {
            let bytes = variable
                .size
                .map_or(user.bytes, |size| size.times(user.count));
            if bytes >= overflow.limit.divided_by(NOTABLE_SHARE) {
                byte_lengths.extend(byte_length_of(sources, variable));
            }
        }
    }
    let facts = FullStack {
        limit: StackLimit::Measured(overflow.limit),
        needed: overflow.needed,
        frames: overflow.users.iter().rev().cloned().collect(),
        byte_lengths,
    };
    let mut finding = word(sources, &facts).seen_at(&crash.stack);
    if !crash.on_main_thread {
        finding.note("this is not the main thread: its stack size was set when it was created");
    }
    Some(finding)
}

fn mark_innocent_site(sources: &Sources, crash: &Crash, finding: &mut Finding) {
    let Some(site) = crash.stack.user_location() else {
        return;
    };
    if finding.labels.iter().any(|label| label.at == *site) {
        return;
    }
    let is_at_entry = finding
        .cause
        .as_ref()
        .is_some_and(|cause| cause.file == site.file && cause.line > site.line);
    let code = sources.code(site).unwrap_or_default();
    let cuda_call = crate::source::names_in(code).find(|name| functions::is_cudas(name));
    let text = if is_at_entry {
        "the crash comes here, as the stack is first used"
    } else if cuda_call.is_some() || crash.call.is_some() {
        "the crash is here only because this call is the first to touch the stack beyond its end"
    } else {
        "the crash is here only because this line is the first to touch the stack beyond its end"
    };
    finding.mark(sources.label(Some(site), &[cuda_call.unwrap_or_default()], text));
    if finding.cause.is_some() {
        finding.note(text!(
            "the line that crashed, {}, is not at fault",
            words::place(site)
        ));
    }
}

/// An array's length counts bytes if it multiplies by a `sizeof`, itself or where it was last set.
fn byte_length_of(sources: &Sources, variable: &Variable) -> Option<ByteLength> {
    let element = variable
        .elements
        .as_ref()
        .filter(|elements| elements.size > Bytes(1))?;
    let declared = variable.declared.as_ref()?;
    let length = written_length(sources.code(declared)?, &variable.name)?;

    let counts_bytes = |code: &str| {
        source::find(code, "sizeof").is_some() && code.contains('*') && !code.contains('/')
    };
    let mut earlier = sources
        .all_code(&declared.file)
        .rev()
        .skip_while(|(line, _)| *line > declared.line);
    if !counts_bytes(length)
        && !earlier
            .find_map(|(_, code)| value_given_to(code, length))
            .is_some_and(counts_bytes)
    {
        return None;
    }
    let mut lines = sources.all_code(&declared.file);
    Some(ByteLength {
        length: Some(length.into()),
        element: element.size,
        also_given_to: lines
            .find_map(|(_, code)| function_that_takes_as_bytes(code, length))
            .map(String::from),
    })
}

/// "n" for `float name[n];`.
fn written_length<'a>(code: &'a str, name: &str) -> Option<&'a str> {
    let rest = &code[source::find(code, name)?.end..];
    if !rest.starts_with('[') {
        return None;
    }
    let (parts, _) = source::bracketed(rest)?;
    parts.first().copied()
}

/// What the line assigns to the name, or defines it as.
fn value_given_to<'a>(code: &'a str, name: &str) -> Option<&'a str> {
    let rest = &code[source::find(code, name)?.end..];
    let value = match rest.trim_start().strip_prefix('=') {
        Some(value) if !value.starts_with('=') => value,
        _ if code.trim_start().starts_with("#define") => rest,
        _ => return None,
    };
    value.split([',', ';']).next()
}

fn function_that_takes_as_bytes<'a>(code: &'a str, size: &str) -> Option<&'a str> {
    if !code.contains(size) {
        return None;
    }
    crate::source::names_in(code).find(|name| {
        let given = functions::size_argument(name)
            .and_then(|position| source::arguments(code, name)?.get(position).copied());
        given == Some(size)
    })
}
