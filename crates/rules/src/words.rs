//! Numbers and places as they are written in a report.

use cuwhy_evidence::{Block, Call, Location, Memory, Stack};

pub fn number(value: impl Into<i128>) -> String {
    let value = value.into();
    let digits = value.unsigned_abs().to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    format!("{}{}", if value < 0 { "-" } else { "" }, groups.join(","))
}

pub fn plural(count: u64, noun: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with(['s', 'x']) || noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", number(count))
}

/// Rounded, for sizes that are only compared by eye.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        _ if bytes < 10_000 => plural(bytes, "byte"),
        power => format!(
            "{:.1} {}",
            bytes as f64 / (1u64 << (10 * power)) as f64,
            UNITS[power as usize - 1]
        ),
    }
}

pub(crate) fn ordinal(index: usize) -> &'static str {
    ["first", "second", "third", "fourth", "fifth", "sixth"]
        .get(index)
        .unwrap_or(&"last")
}

/// "a, b and c"
pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// A name in backticks, or what to say without one.
pub(crate) fn quoted(name: Option<&str>, otherwise: &str) -> String {
    name.map_or_else(|| otherwise.into(), |name| format!("`{name}`"))
}

pub fn line(location: &Location) -> String {
    format!("{}:{}", location.file, location.line)
}

/// " at main.cu:9", " in `main`" or nothing.
pub(crate) fn at(stack: &Stack) -> String {
    match stack
        .user_frame()
        .map(|frame| (&frame.location, &frame.function))
    {
        Some((Some(location), _)) => format!(" at {}", line(location)),
        Some((_, Some(function))) => format!(" in `{function}`"),
        _ => String::new(),
    }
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
pub(crate) fn allocator(block: &Block) -> String {
    let has_names = block
        .allocated
        .0
        .iter()
        .any(|frame| frame.is_users && frame.function.is_some());
    match block.allocator.as_str() {
        "cuMemAlloc" if !has_names => "`cudaMalloc` or `cuMemAlloc`".into(),
        "cuMemHostAlloc" if !has_names => "`cudaMallocHost` or `cuMemHostAlloc`".into(),
        name => format!("`{name}`"),
    }
}

/// "1,024 bytes of GPU memory from `cudaMalloc` at main.cu:9"
pub(crate) fn block(block: &Block) -> String {
    format!(
        "{} of {} from {}{}",
        plural(block.size, "byte"),
        memory(block.memory),
        allocator(block),
        at(&block.allocated)
    )
}

/// A launch is written with `<<<...>>>`, not with the function that it turns into.
pub(crate) fn call(call: &Call) -> String {
    let stub = call.stack.0.iter().position(|it| {
        it.function
            .as_ref()
            .is_some_and(|name| name.contains("__device_stub_"))
    });
    let after_stub = stub.and_then(|stub| {
        call.stack.0[stub..]
            .iter()
            .take_while(|frame| !frame.is_users)
            .last()
    });
    match after_stub.map(|frame| {
        frame
            .function
            .as_deref()
            .filter(|name| !name.contains("__device_stub_"))
    }) {
        Some(Some(kernel)) => format!("the launch of `{kernel}`"),
        Some(None) => "a kernel launch".into(),
        None => format!("`{}`", call.function),
    }
}

/// Without template arguments, and without the namespace in which Thrust and CUB put their version.
pub fn short_name(name: &str) -> String {
    let mut depth = 0u32;
    let is_outside = |&character: &char| {
        depth += u32::from(character == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub((character == '>').into());
        is_outside
    };
    let plain: String = if name.contains("operator") {
        name.split('<').next().unwrap_or(name).into()
    } else {
        name.chars().filter(is_outside).collect()
    };
    let parts = plain
        .split('(')
        .next()
        .filter(|it| !it.is_empty())
        .unwrap_or(&plain)
        .split("::");
    parts
        .filter(|part| !part.starts_with("THRUST_") && !part.starts_with("CUB_"))
        .collect::<Vec<_>>()
        .join("::")
}

/// "12.4" for 12040.
pub fn cuda_version(number: u32) -> String {
    format!("{}.{}", number / 1000, number % 1000 / 10)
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
