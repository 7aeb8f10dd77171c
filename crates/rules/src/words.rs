//! Numbers and places as they are written in a report.

use std::collections::BTreeMap;
use std::fmt::Display;

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{Buffer, BufferHome, Certainty, Dimensions, PastRelease, Spot};
use cuwhy_evidence::{
    Block, Call, Frame, GpuTargets, Location, Memory, ObjectKind, Piece, PoolOwner, Stack, Storage,
};

use crate::Text;
use crate::{Sort, functions};

pub(crate) const ORDINALS: [&str; 6] = ["first", "second", "third", "fourth", "fifth", "sixth"];

/// The element's type is not named, since it may be another in another build.
pub(crate) const TIMES_ELEMENT: &str = "multiply the size by the `sizeof` of an element";

/// The user's name for something, or an expression.
pub(crate) fn code(code: impl Display) -> Text {
    Text::of_sort(Sort::Code, code)
}

pub(crate) fn function(name: impl Display) -> Text {
    Text::of_sort(Sort::Function, name)
}

pub(crate) fn type_name(name: impl Display) -> Text {
    Text::of_sort(Sort::Type, name)
}

pub(crate) fn file(path: impl Display) -> Text {
    Text::of_sort(Sort::File, path)
}

/// A program, a library or a process.
pub(crate) fn module(name: impl Display) -> Text {
    Text::of_sort(Sort::Module, name)
}

/// One of the program's values, or text that is not cuwhy's own.
pub(crate) fn data(value: impl Display) -> Text {
    Text::of_sort(Sort::Data, value)
}

/// An index or an offset, which may have been made from the program's data.
pub(crate) fn index(value: impl Into<i128>) -> Text {
    let value = value.into();
    if value.unsigned_abs() <= 1 {
        return number(value);
    }
    Text::of_sort(Sort::Index, number(value))
}

/// The same, for one that has missed `count` elements. Close to an edge it tells little more than
/// the count does, wherever it came from. One that would be inside but for wrapping round in 32 bits is
/// no stray value either.
pub(crate) fn index_beside(value: i128, count: Option<u64>) -> Text {
    const CLOSE: u128 = 256;
    let is_close_to = |edge: u64| value.abs_diff(edge.into()) <= CLOSE;
    let has_wrapped = |count: u64| value < 0 && (0..count.into()).contains(&(value + (1 << 32)));
    if is_close_to(0) || count.is_some_and(|count| is_close_to(count) || has_wrapped(count)) {
        number(value)
    } else {
        index(value)
    }
}

/// "1 byte", for an offset.
pub(crate) fn offset(bytes: Bytes) -> Text {
    let ending = if bytes == Bytes(1) { "" } else { "s" };
    text!("{} byte{ending}", index(bytes.0))
}

/// A size or a count.
pub fn number(value: impl Into<i128>) -> Text {
    let value = value.into();
    let digits = value.unsigned_abs().to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    let sign = if value < 0 { "-" } else { "" };
    Text::of_sort(Sort::Number, format!("{sign}{}", groups.join(",")))
}

pub fn plural(count: u64, noun: &'static str) -> Text {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with(['s', 'x']) || noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    text!("{} {noun}{ending}", number(count))
}

/// Rounded, for sizes that are only compared by eye.
pub fn size(bytes: u64) -> Text {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        _ if bytes < 10_000 => plural(bytes, "byte"),
        // So few digits can't hold any data.
        power => Text::own(format!(
            "{:.1} {}",
            bytes as f64 / (1u64 << (10 * power)) as f64,
            UNITS[power as usize - 1]
        )),
    }
}

/// For an estimate.
pub(crate) fn rough_time(seconds: u64) -> Text {
    const MINUTE: u64 = 60;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")];
    let fitting = units.into_iter().find(|&(unit, _)| seconds >= 2 * unit);
    let (unit, name) = fitting.unwrap_or((1, "second"));
    let count = seconds.saturating_add(unit / 2) / unit;
    text!("about {}", plural(count.max(1), name))
}

pub(crate) fn bytes(size: Bytes) -> Text {
    plural(size.0, "byte")
}

pub(crate) fn ordinal(index: usize) -> &'static str {
    ORDINALS.get(index).unwrap_or(&"last")
}

pub(crate) fn probably(certainty: Certainty) -> &'static str {
    match certainty {
        Certainty::Certain => "",
        Certainty::Probable => "probably ",
    }
}

/// "(3, 1, 0)", or just "3" if the other two sizes are 1.
pub(crate) fn position([x, y, z]: [u32; 3], size: [u32; 3]) -> Text {
    match size {
        [_, 1, 1] => number(x),
        [_, _, 1] => text!("({x}, {y})"),
        _ => text!("({x}, {y}, {z})"),
    }
}

/// "256" or "32 x 8", with "?" for a size that is not known.
pub(crate) fn extent(sizes: Dimensions) -> Text {
    let last_used = sizes.iter().rposition(|&size| size != Some(1)).unwrap_or(0);
    let shown = sizes.map(|size| size.map_or("?".into(), number));
    Text::joined(shown.into_iter().take(last_used + 1), " x ")
}

/// Of a heap allocation that failed.
pub(crate) fn too_much(asked: u64) -> Text {
    text!(
        "it asked for {}, which is more than it could get",
        size(asked)
    )
}

/// "a, b and c"
pub(crate) fn list(items: impl IntoIterator<Item = Text>) -> Text {
    let mut items: Vec<_> = items.into_iter().collect();
    match items.pop() {
        Some(last) if !items.is_empty() => text!("{} and {last}", Text::joined(items, ", ")),
        last => last.unwrap_or_default(),
    }
}

/// A name in backticks, or what to say without one.
pub(crate) fn quoted(name: Option<&str>, otherwise: &'static str) -> Text {
    name.map_or_else(|| otherwise.into(), |name| text!("`{}`", code(name)))
}

pub(crate) fn quoted_function(name: Option<&str>, otherwise: &'static str) -> Text {
    name.map_or_else(|| otherwise.into(), |name| text!("`{}`", function(name)))
}

pub(crate) fn place(location: &Location) -> Text {
    text!("{location}")
}

pub fn line(location: &Location) -> String {
    place(location).into()
}

/// " at main.cu:9", " in `main`" or nothing.
pub(crate) fn spot(spot: &Spot) -> Text {
    match (&spot.line, &spot.function) {
        (Some(location), _) => text!(" at {location}"),
        (None, Some(name)) => text!(" in `{}`", function(name)),
        (None, None) => Text::default(),
    }
}

/// The same for the user's innermost frame.
pub(crate) fn at(stack: &Stack) -> Text {
    spot(&Spot::of_stack(stack))
}

pub(crate) fn memory(memory: Memory) -> &'static str {
    match memory {
        Memory::Heap => "host memory",
        Memory::Device => "GPU memory",
        Memory::Pinned => "pinned host memory",
        Memory::Managed => "managed memory",
    }
}

/// Where the runtime's names are stripped only its calls of the driver are seen, and the user wrote the other name.
pub(crate) fn allocator(buffer: &Buffer) -> Text {
    let name = function(buffer.allocator().unwrap_or_default());
    if !buffer.made.is_known()
        && let Some(runtimes) = functions::runtime_allocator_behind(&name)
    {
        return text!("`{runtimes}` or `{name}`");
    }
    text!("`{name}`")
}

pub(crate) fn kernel_object(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Global => "a `__device__` variable",
        ObjectKind::Constant => "a `__constant__` variable",
        ObjectKind::Shared => "a `__shared__` array",
        ObjectKind::DynamicShared => "the launch's dynamic shared memory",
        ObjectKind::Local => "a local array",
        ObjectKind::Parameters => "the kernel's parameters",
        ObjectKind::Heap | ObjectKind::FreedHeap => "a block from a kernel's `malloc`",
        ObjectKind::Registered => "host memory from `cudaHostRegister`",
    }
}

/// "1,024 bytes of GPU memory from `cudaMalloc` at main.cu:9", "`row`, a local variable of 64 bytes"
pub(crate) fn buffer(buffer: &Buffer) -> Text {
    let size = buffer.size.map(bytes);
    match &buffer.home {
        BufferHome::Block { memory: kind, .. } => {
            let amount = size.map(|size| text!("{size} of ")).unwrap_or_default();
            text!(
                "{amount}{} from {}{}",
                memory(*kind),
                allocator(buffer),
                spot(&buffer.made)
            )
        }
        BufferHome::Piece(piece) => {
            let verb = if piece.owner == PoolOwner::Program {
                "announced"
            } else {
                "made"
            };
            let made = spot(&buffer.made);
            let origin = if made.is_empty() {
                made
            } else {
                text!(", {verb}{made}")
            };
            text!("{}{origin}", self::piece(piece, buffer.size))
        }
        BufferHome::Variable(storage) => {
            let name = buffer
                .name
                .as_ref()
                .map(|name| text!("`{name}`, "))
                .unwrap_or_default();
            let what = match storage {
                Storage::Stack => "a local variable",
                Storage::Global => "a global variable",
                Storage::Device => "a variable on the GPU",
            };
            let amount = size.map(|size| text!(" of {size}")).unwrap_or_default();
            text!("{name}{what}{amount}")
        }
        BufferHome::OfKernel(kind) => {
            let amount = size.map(|size| text!(", of {size}")).unwrap_or_default();
            text!("{}{amount}", kernel_object(*kind))
        }
        BufferHome::StackFrame(function) => {
            text!(
                "a local variable of {}",
                quoted_function(function.as_deref(), "a host function")
            )
        }
        BufferHome::Mapping => "memory that the program has mapped".into(),
        BufferHome::Unknown => "whatever the kernel is given".into(),
    }
}

/// "a float32 tensor of shape (4, 25)"
pub(crate) fn piece(piece: &Piece, size: Option<Bytes>) -> Text {
    let (article, noun) = match piece.owner {
        PoolOwner::Torch => ("a", "tensor"),
        PoolOwner::Cupy => ("an", "array"),
        PoolOwner::Program => ("a", "pool's piece"),
    };
    let Some(shape) = &piece.shape else {
        let amount = size
            .map(|size| text!(" of {}", bytes(size)))
            .unwrap_or_default();
        return text!("{article} {noun}{amount}");
    };
    // As Python prints it.
    let lengths: Vec<_> = shape
        .lengths
        .iter()
        .map(|length| text!("{length}"))
        .collect();
    let comma = if lengths.len() == 1 { "," } else { "" };
    let element_type = type_name(&shape.element_type);
    let article = if element_type.starts_with('i') {
        "an"
    } else {
        "a"
    };
    text!(
        "{article} {element_type} {noun} of shape ({}{comma})",
        Text::joined(lengths, ", ")
    )
}

pub(crate) fn block(block: &Block) -> Text {
    buffer(&Buffer::of_block(block, None))
}

/// For a label on an allocation or a declaration.
pub(crate) fn made_here(buffer: &Buffer) -> Text {
    match (&buffer.home, buffer.size.map(bytes)) {
        (BufferHome::Block { memory: kind, .. }, Some(size)) => {
            text!("{size} of {}, allocated here", memory(*kind))
        }
        (BufferHome::Block { memory: kind, .. }, None) => {
            text!("{}, allocated here", memory(*kind))
        }
        (BufferHome::Piece(own), _) => text!("{}, made here", piece(own, buffer.size)),
        (_, Some(size)) => text!("{size}, declared here"),
        (_, None) => "declared here".into(),
    }
}

/// Of a block that is no longer there.
pub(crate) fn history(block: &Buffer, release: &PastRelease) -> Text {
    text!(
        "it pointed to {}, released{}",
        buffer(block),
        spot(&release.spot)
    )
}

/// A launch is written with `<<<...>>>`, not with the function that it turns into.
pub(crate) fn call(call: &Call) -> Text {
    if let Some(kernel) = kernel_in_stack(&call.stack) {
        text!("the launch of `{}`", function(kernel))
    } else if frames_of_launch(&call.stack).next().is_some() {
        "a kernel launch".into()
    } else {
        text!("`{}`", function(&call.function))
    }
}

/// nvcc wraps each kernel's stub in a host function of the kernel's own name.
pub(crate) fn kernel_in_stack(stack: &Stack) -> Option<&str> {
    let outermost = frames_of_launch(stack)
        .last()
        .filter(|frame| !is_launch_stub(frame))?;
    outermost.function.as_deref()
}

/// Those that nvcc has written, from the stub up to the user's line.
fn frames_of_launch(stack: &Stack) -> impl Iterator<Item = &Frame> {
    let from_stub = stack.0.iter().skip_while(|frame| !is_launch_stub(frame));
    from_stub.take_while(|frame| !frame.is_users)
}

fn is_launch_stub(frame: &Frame) -> bool {
    frame
        .function
        .as_ref()
        .is_some_and(|name| name.contains("__device_stub_"))
}

/// Without template arguments, and without the namespace in which Thrust and CUB put their version.
pub fn short_name(name: &str) -> String {
    let plain = without_template_arguments(name);
    let qualified = match plain.split_once('(') {
        Some((before, _)) if !before.is_empty() => before,
        _ => &plain,
    };
    let is_version = |part: &&str| part.starts_with("THRUST_") || part.starts_with("CUB_");
    let parts: Vec<_> = qualified
        .split("::")
        .filter(|part| !is_version(part))
        .collect();
    parts.join("::")
}

fn without_template_arguments(name: &str) -> String {
    // An operator's own `<` or `>` has no partner.
    if name.contains("operator") {
        return name.split('<').next().unwrap_or(name).into();
    }
    let mut plain = String::new();
    let mut depth = 0u32;
    for character in name.chars() {
        match character {
            '<' => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    plain
}

/// "GPUs of compute capability 7.5 or later"
pub fn gpus(targets: &GpuTargets) -> Text {
    let capability = |architecture: u32| text!("{}.{}", architecture / 10, architecture % 10);
    // Machine code runs on the later GPUs of the same major version.
    let mut oldest_of_major = BTreeMap::new();
    for &architecture in &targets.machine_code {
        if targets.ptx.is_none_or(|ptx| architecture < ptx) {
            oldest_of_major
                .entry(architecture / 10)
                .or_insert(architecture);
        }
    }
    let mut ranges = Vec::new();
    for (major, oldest) in oldest_of_major {
        ranges.push(text!("{} to {major}.x", capability(oldest)));
    }
    if let Some(ptx) = targets.ptx {
        ranges.push(text!("{} or later", capability(ptx)));
    }
    if ranges.is_empty() {
        return "no GPU, since its parts were built for different ones".into();
    }
    text!(
        "GPUs of compute capability {}",
        Text::joined(ranges, ", and ")
    )
}

/// "12.4" for 12040.
pub fn cuda_version(number: u32) -> Text {
    text!("{}.{}", number / 1000, number % 1000 / 10)
}

pub fn signal_name(number: u8) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    NAMES
        .get(usize::from(number).wrapping_sub(1))
        .map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_people_write_them() {
        assert_eq!(
            [number(0), number(-1000), number(1_048_576)],
            ["0", "-1,000", "1,048,576"]
        );
        assert_eq!(
            [size(1), size(9999), size(8 << 20), size(u64::MAX)],
            ["1 byte", "9,999 bytes", "8.0 MiB", "16.0 EiB"]
        );
        assert_eq!(
            [plural(2, "process"), plural(1, "launch")],
            ["2 processes", "1 launch"]
        );
    }
}
