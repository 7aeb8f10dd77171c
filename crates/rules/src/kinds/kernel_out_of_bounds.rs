use cuwhy_evidence::mistakes::{
    BoundsCause, Buffer, BufferHome, ElementType, OutOfBounds, Overrun, Spot,
};
use cuwhy_evidence::{Access, KernelAccess, Location, Object, ObjectKind, Place};

use crate::kernel::{Scene, product};
use crate::source::{self, Sources};
use crate::words::number;
use crate::{Finding, Kind, overrun, usage};

pub(super) const EXPLANATION: &str = "\
A kernel read or wrote outside the array that it was indexing.

A GPU usually does not notice. The access lands in padding or in another array, and the program prints wrong
numbers, or dies at some later call with \"an illegal memory access was encountered\".

A grid is rounded up to whole blocks, so its last threads have no element. They must do nothing:

    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;

Other common causes:

    cudaMalloc(&x, n);                         // should be n * sizeof(float)
    sum = x[i - 1] + x[i] + x[i + 1];          // no neighbour at either end
    int start = row * width;                   // overflows beyond 2 GiB; use size_t
    reduce<<<blocks, 256>>>(x);                // `extern __shared__` needs a third number, in bytes";

/// The array that was missed. Sizes are in bytes.
struct MissedArray {
    buffer: Buffer,
    bytes: i128,
    element: i128,
    /// Of the access.
    offset: i128,
    /// `None` for a block.
    kind: Option<ObjectKind>,
}

impl MissedArray {
    fn count(&self) -> i128 {
        self.bytes / self.element
    }

    fn index(&self) -> i128 {
        self.offset.div_euclid(self.element)
    }
}

/// Takes any bad access that the other rules have left.
pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let access = scene.access()?;
    let (buffer, start, size) = match (&access.object, &access.place) {
        (Some(object), _) => (own_array(scene, object), object.start.into(), object.size),
        (None, Place::Block { block, .. }) => (
            Buffer::of_block(block, scene.pointer_name().as_deref()),
            block.start,
            block.size,
        ),
        _ => return Some(stray(scene, access)),
    };
    let element = match scene
        .parameter()
        .and_then(|(_, parameter)| parameter.pointee.as_ref())
    {
        Some(pointee) => ElementType::from(pointee),
        None => ElementType {
            name: None,
            size: access.size,
        },
    };
    let array = MissedArray {
        buffer,
        bytes: size.into(),
        element: element.size.0.max(1).into(),
        offset: access.address.offset_from(start).into(),
        kind: access.object.as_ref().map(|object| object.kind),
    };
    let facts = OutOfBounds {
        usage: scene.usage(),
        cause: judge(scene, access, &array),
        overrun: Overrun {
            buffer: array.buffer,
            is_before_start: array.offset < 0,
            offset: Some(array.offset),
            length: Some(access.size),
            element: Some(element),
        },
        thread: None,
    };
    let mut finding = overrun::word(scene.context.sources, &facts).seen_at(&scene.stack);
    if let Some(pointer) = access.pointer
        && pointer != start
    {
        finding.note(format!(
            "elements are counted from the start of that memory; the kernel's pointer is {} bytes into it",
            number(pointer.offset_from(start))
        ));
    }
    Some(finding)
}

fn own_array(scene: &Scene, object: &Object) -> Buffer {
    let sources = scene.context.sources;
    let mut name = object.name.clone();
    let mut declared = None;
    if let Some(site) = scene.fault.stack.user_location() {
        if object.kind == ObjectKind::Local {
            name = only_local_array(sources, site).or(name);
        }
        if object.kind != ObjectKind::DynamicShared
            && let Some(name) = &name
        {
            declared = declaration(sources, site, name);
        }
    }
    Buffer {
        name: scene.pointer_name().or(name),
        home: BufferHome::OfKernel(object.kind),
        size: Some(object.size),
        made: Spot::on_line(declared),
    }
}

/// The nearest line above that has a type, then `name[`.
fn declaration(sources: &Sources, site: &Location, name: &str) -> Option<Location> {
    let is_type = |word: &str| {
        let is_type_character =
            |character| source::is_word_character(character) || ":<>*".contains(character);
        word.chars().all(is_type_character) && !["return", "else", "*"].contains(&word)
    };
    let declares = |code: &str| {
        let Some(span) = source::find(code, &format!("{name}[")) else {
            return false;
        };
        let before = &code[..span.start];
        let mut words = before.split_whitespace();
        words.next().is_some_and(is_type)
            && words
                .next_back()
                .is_none_or(|last| is_type(last) || last.ends_with(','))
            && !before.contains(['(', '='])
    };
    let mut earlier = sources
        .all_code(&site.file)
        .rev()
        .skip_while(|(line, _)| *line > site.line);
    let (line, _) = earlier.find(|(_, code)| declares(code))?;
    Some(Location {
        line,
        ..site.clone()
    })
}

/// PTX has no names for local arrays, but a line that indexes just one of them leaves no doubt.
fn only_local_array(sources: &Sources, site: &Location) -> Option<String> {
    let code = sources.code(site)?;
    let mut names = Vec::new();
    for (bracket, _) in code.match_indices('[') {
        let name = code[..bracket]
            .rsplit(|character| !source::is_word_character(character))
            .next()?;
        if !name.is_empty()
            && let Some(line) = declaration(sources, site, name)
            // As in `__shared__`.
            && sources.code(&line).is_some_and(|declaration| !declaration.contains("__"))
        {
            names.push(name);
        }
    }
    names.dedup();
    match names[..] {
        [name] => Some(name.into()),
        _ => None,
    }
}

/// The launch's integers, and then their products in pairs, each with its name.
fn possible_lengths(integers: &[(String, i128)]) -> Vec<(String, i128)> {
    let factors: Vec<_> = integers.iter().filter(|(_, value)| *value > 1).collect();
    let times = |(left, a): &(String, i128), (right, b): &(String, i128)| {
        (format!("{left} * {right}"), a.saturating_mul(*b))
    };
    let mut lengths = integers.to_vec();
    for (index, first) in factors.iter().enumerate() {
        for second in &factors[index + 1..] {
            lengths.push(times(first, second));
        }
    }
    // Squares come last, since `rows * columns` is the likelier meaning where the two are equal.
    lengths.extend(factors.iter().map(|factor| times(factor, factor)));
    lengths
}

/// Decides from the numbers whether the array is too small, the kernel goes too far, or it was given a bad index.
fn judge(scene: &Scene, access: &KernelAccess, array: &MissedArray) -> BoundsCause {
    let launch = &scene.fault.launch;
    let integers = scene.integers();
    let (index, count) = (array.index(), array.count());
    let block_threads = product(launch.block);
    let threads = product(launch.grid) * block_threads;

    let wraps_back = |unit: i128| (0..array.bytes).contains(&(array.offset + (unit << 32)));
    if let Some(product) = &access.narrow_product
        && array.offset < 0
        && (wraps_back(1) || wraps_back(array.element))
    {
        return BoundsCause::NarrowProduct(product.location.clone());
    }
    if array.kind == Some(ObjectKind::DynamicShared)
        && (array.bytes == 0 || index >= 0 && count < block_threads)
    {
        return BoundsCause::SharedSize(scene.launch_line());
    }
    for (name, value) in integers.iter().cloned() {
        let is_signed_minus_one = value == -1 && index < 0;
        let is_unsigned_minus_one = value == u32::MAX.into() && index >= value;
        if is_signed_minus_one || is_unsigned_minus_one {
            return BoundsCause::MinusOne {
                launch: scene.launch_line(),
                name,
                value,
            };
        }
    }

    let lengths = possible_lengths(&integers);
    let name_of = |wanted: i128| {
        let (name, _) = lengths.iter().find(|(_, value)| *value == wanted)?;
        Some(name.clone())
    };
    let length_equals = name_of(count);
    if length_equals.is_none() && index >= 0 && array.buffer.made.line.is_some() {
        let size_equals = name_of(array.bytes)
            .or_else(|| (threads == array.bytes).then(|| "the number of threads".into()));
        if size_equals.is_some() && array.element > 1 && index < array.bytes && array.kind.is_none()
        {
            return BoundsCause::CountedInElements { size_equals };
        }
        // A length that could belong to another array says nothing about this one.
        let fills_the_grid = |value: i128| (threads - block_threads + 1..=threads).contains(&value);
        let plausible = lengths.iter().filter(|(_, value)| {
            *value > index && (array.kind == Some(ObjectKind::Local) || fills_the_grid(*value))
        });
        let count = plausible.min_by_key(|(_, value)| *value).cloned();
        if count.is_some() && array.kind != Some(ObjectKind::Shared) {
            return BoundsCause::TooSmall { count };
        }
    }

    let own_number = linear(scene.fault.block, launch.grid) * block_threads
        + linear(scene.fault.thread, launch.block);
    if index == own_number && array.kind.is_none() && threads - count < block_threads {
        return BoundsCause::LastThreads {
            threads: Some(threads),
            bound: length_equals,
        };
    }
    BoundsCause::Index { length_equals }
}

fn linear(index: [u32; 3], size: [u32; 3]) -> i128 {
    let [x, y, z] = index.map(i128::from);
    let [width, height, _] = size.map(i128::from);
    (z * height + y) * width + x
}

/// An address that belongs to nothing.
fn stray(scene: &Scene, access: &KernelAccess) -> Finding {
    let usage = scene.usage();
    let target = if usage.access == Access::Execute {
        "not a device function"
    } else {
        "in no allocation"
    };
    let message = format!(
        "{} {} address {:#x}, which is {target}",
        scene.kernel(),
        usage::verb(&usage),
        access.address
    );
    let mut finding = scene.finding(Kind::KernelOutOfBounds, message);
    if let Some(value) = access.pointer {
        let pointer = usage::pointer(&usage);
        finding.note(format!(
            "it got there through {pointer}, which holds {value:#x} and was probably never set"
        ));
        finding.blame(scene.context.sources.handover_label(&usage, "that value"));
    }
    finding.mark(scene.site_label("used here"));
    finding.helped("make sure that the pointer comes from `cudaMalloc` and has been set")
}
