use cuwhy_evidence::{KernelAccess, Location, Object, ObjectKind, Place};

use crate::kernel::{Scene, product};
use crate::source::{self, Sources};
use crate::words::{self, number, plural, quoted};
use crate::{Finding, Kind, Label, Repair};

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

/// The array that was missed.
struct Array {
    name: String,
    word: String,
    description: String,
    bytes: i128,
    element: i128,
    /// Of the access, in bytes.
    offset: i128,
    made_at: Option<Location>,
    made_by: String,
    kind: Option<ObjectKind>,
}

impl Array {
    fn count(&self) -> i128 {
        self.bytes / self.element
    }

    fn index(&self) -> i128 {
        self.offset.div_euclid(self.element)
    }
}

pub(crate) fn in_kernel(scene: &Scene) -> Finding {
    let Some((access, array)) = scene
        .access()
        .and_then(|access| Some((access, array(scene, access)?)))
    else {
        return stray(scene);
    };
    let (index, count) = (array.index(), array.count());
    let range = if count == 0 {
        "has no elements".into()
    } else {
        format!("has only 0 to {}", number(count - 1))
    };
    let message = format!(
        "{} {} element {} of {}, which {range}",
        scene.kernel(),
        scene.verb(),
        number(index),
        array.name
    );
    let mut finding = scene.finding(Kind::KernelOutOfBounds, message);
    finding.note(format!("{} is {}", array.name, array.description));
    if let Some(skipped) = access
        .pointer
        .map(|it| i128::from(it) + array.offset - i128::from(access.address))
        .filter(|&it| it != 0)
    {
        finding.note(format!(
            "elements are counted from the start of that memory; the kernel's pointer is {} bytes into it",
            number(skipped)
        ));
    }
    let distance = if index < 0 {
        format!("{} before the start", number(-index))
    } else {
        format!("element {}", number(index))
    };
    let site = scene.site_label_on(&array.word, format!("{distance}, of {}", number(count)));
    let text = format!(
        "{}: room for {}",
        plural(array.bytes as u64, "byte"),
        plural(count as u64, "element")
    );
    let made = scene
        .context
        .sources
        .label(array.made_at.as_ref(), &[&array.made_by], text);

    let verdict = judge(scene, access, &array);
    let is_a_count = matches!(verdict.cause, Cause::Count);
    finding.blame(match verdict.cause {
        Cause::Access => site.clone(),
        Cause::Size | Cause::Count => made.clone(),
        Cause::Elsewhere(label) => label,
    });
    finding.mark(site);
    finding.mark(made);
    finding.notes.extend(verdict.note);
    if let Some((_, parameter)) = scene.parameter().filter(|_| is_a_count) {
        let repair = parameter.pointee.as_ref().map(|it| Repair::ToBytes {
            function: array.made_by,
            element: it.type_name.clone(),
        });
        repair
            .iter()
            .for_each(|repair| finding.repair(scene.context.sources, repair));
    }
    finding.helped(verdict.help)
}

fn array(scene: &Scene, access: &KernelAccess) -> Option<Array> {
    let pointee = scene
        .parameter()
        .and_then(|(_, parameter)| parameter.pointee.as_ref());
    let element = pointee.map_or(access.size, |it| it.size).max(1).into();
    let word = source::root_of(&scene.pointer_name().unwrap_or_default()).to_owned();
    let (start, bytes, description, made_at, made_by, kind) = match (&access.object, &access.place)
    {
        (Some(object), _) => return Some(own_array(scene, access, object, element, word)),
        (_, Place::Block { block, .. }) => (
            block.start,
            block.size,
            words::block(block),
            block.allocated.user_location(),
            &block.allocator,
            None,
        ),
        _ => return None,
    };
    let offset = i128::from(access.address.wrapping_sub(start) as i64);
    let name = if scene.parameter().is_some() {
        scene.pointer()
    } else {
        "an array".into()
    };
    Some(Array {
        name,
        word,
        description,
        bytes: bytes.into(),
        element,
        offset,
        made_at: made_at.cloned(),
        made_by: made_by.clone(),
        kind,
    })
}

fn own_array(
    scene: &Scene,
    access: &KernelAccess,
    object: &Object,
    element: i128,
    word: String,
) -> Array {
    let (sources, site) = (scene.context.sources, scene.fault.stack.user_location());
    let declared = |name: &str| site.and_then(|site| declaration(sources, site, name));
    let local = site
        .filter(|_| object.kind == ObjectKind::Local)
        .and_then(|site| only_local_array(sources, site));
    let own_name = local.or(object.name.clone());
    let what = match object.kind {
        ObjectKind::Global => "a `__device__` variable",
        ObjectKind::Constant => "a `__constant__` variable",
        ObjectKind::Shared => "a `__shared__` array",
        ObjectKind::DynamicShared => "the launch's dynamic shared memory",
        ObjectKind::Local => "a local array",
        ObjectKind::Parameters => "the kernel's parameters",
        ObjectKind::Heap | ObjectKind::FreedHeap => "a block from a kernel's `malloc`",
        ObjectKind::Registered => "host memory from `cudaHostRegister`",
    };
    Array {
        name: quoted(scene.pointer_name().or(own_name.clone()).as_deref(), what),
        word: if word.is_empty() {
            own_name.clone().unwrap_or_default()
        } else {
            word
        },
        description: format!("{what}, of {}", plural(object.size, "byte")),
        bytes: object.size.into(),
        element,
        offset: (access.address.wrapping_sub(object.start) as i64).into(),
        made_at: own_name
            .as_deref()
            .and_then(declared)
            .filter(|_| object.kind != ObjectKind::DynamicShared),
        made_by: own_name.unwrap_or_default(),
        kind: Some(object.kind),
    }
}

/// The nearest line above that has a type, then `name[`.
fn declaration(sources: &Sources, site: &Location, name: &str) -> Option<Location> {
    let declares = |code: &str| {
        let Some(span) = source::find(code, &format!("{name}[")) else {
            return false;
        };
        let mut before = code[..span.start].split_whitespace();
        let is_type = |word: &str| {
            word.chars()
                .all(|it| source::is_word_character(it) || ":<>*".contains(it))
                && !["return", "else", "*"].contains(&word)
        };
        before.next().is_some_and(is_type)
            && before
                .next_back()
                .is_none_or(|last| is_type(last) || last.ends_with(','))
            && !code[..span.start].contains(['(', '='])
    };
    let mut earlier = sources
        .all_code(&site.file)
        .rev()
        .skip_while(|(line, _)| *line > site.line);
    earlier
        .find(|(_, code)| declares(code))
        .map(|(line, _)| Location {
            line,
            ..site.clone()
        })
}

/// PTX has no names for local arrays, but a line that indexes just one of them leaves no doubt.
fn only_local_array(sources: &Sources, site: &Location) -> Option<String> {
    let code = sources.code(site)?;
    let indexed = code.match_indices('[').filter_map(|(end, _)| {
        code[..end]
            .rsplit(|it| !source::is_word_character(it))
            .next()
    });
    let is_local = |name: &&str| {
        !name.is_empty()
            && declaration(sources, site, name)
                .and_then(|at| sources.code(&at))
                .is_some_and(|it| !it.contains("__"))
    };
    let mut names: Vec<_> = indexed.filter(is_local).collect();
    names.dedup();
    if let [name] = names[..] {
        Some(name.into())
    } else {
        None
    }
}

enum Cause {
    Access,
    Size,
    /// The size is a count of elements.
    Count,
    Elsewhere(Option<Label>),
}

struct Verdict {
    cause: Cause,
    note: Option<String>,
    help: String,
}

fn verdict(cause: Cause, note: String, help: &str) -> Verdict {
    Verdict {
        cause,
        note: Some(note),
        help: help.into(),
    }
}

/// Decides from the numbers whether the array is too small, the kernel goes too far, or it was given a bad index.
fn judge(scene: &Scene, access: &KernelAccess, array: &Array) -> Verdict {
    let (launch, integers) = (&scene.fault.launch, scene.integers());
    let (index, count, block_threads) = (array.index(), array.count(), product(launch.block));
    let threads = product(launch.grid) * block_threads;
    let pairs = integers
        .iter()
        .enumerate()
        .flat_map(|(at, first)| integers[at + 1..].iter().map(move |second| (first, second)));
    // Squares come last, since `rows * columns` is the likelier meaning where the two are equal.
    let pairs = pairs.chain(integers.iter().zip(&integers));
    let products = pairs
        .filter(|(a, b)| a.1 > 1 && b.1 > 1)
        .map(|(a, b)| (format!("{} * {}", a.0, b.0), a.1.saturating_mul(b.1)));
    let lengths: Vec<_> = integers.iter().cloned().chain(products).collect();
    let length = |wanted: &dyn Fn(i128) -> bool| lengths.iter().find(|(_, value)| wanted(*value));

    let wraps_back = |unit: i128| (0..array.bytes).contains(&(array.offset + (unit << 32)));
    if let Some(at) = access
        .narrow_product
        .as_ref()
        .filter(|_| array.offset < 0 && (wraps_back(1) || wraps_back(array.element)))
    {
        let label = scene.context.sources.label(
            at.location.as_ref(),
            &["*", "<<"],
            "this is worked out in 32 bits",
        );
        let note =
            "the index is exactly 2^32 less than a valid one, so a 32-bit product has overflowed"
                .into();
        return verdict(
            Cause::Elsewhere(label),
            note,
            "convert a factor to `size_t` before multiplying, and keep the result in one",
        );
    }
    if array.kind == Some(ObjectKind::DynamicShared)
        && (array.bytes == 0 || index >= 0 && count < block_threads)
    {
        let label = scene.launch_label(format!(
            "this asks for {} of shared memory",
            plural(array.bytes as u64, "byte")
        ));
        let note = "an `extern __shared__` array has as many bytes as the third number in `<<<...>>>`, which is 0 if it is left out".into();
        return verdict(
            Cause::Elsewhere(label),
            note,
            "give the size in bytes: `<<<blocks, threads, count * sizeof(type)>>>`",
        );
    }
    let is_minus_one = |value: i128| value == -1 || value == u32::MAX.into();
    if let Some((name, value)) = integers.iter().find(|(_, value)| {
        is_minus_one(*value)
            && if *value < 0 {
                index < 0
            } else {
                index >= *value
            }
    }) {
        let note = format!(
            "{name} is -1{}, which probably stands for \"not found\" and is used as an index",
            if *value < 0 {
                ""
            } else {
                " as an unsigned number"
            }
        );
        return verdict(
            Cause::Elsewhere(scene.launch_label(format!("{name} is {} here", number(*value)))),
            note,
            "test the value before the launch",
        );
    }
    let agreeing = length(&|value| value == count);
    if agreeing.is_none() && index >= 0 && array.made_at.is_some() {
        let counted = length(&|value| value == array.bytes)
            .map(|(name, _)| name.as_str())
            .or((threads == array.bytes).then_some("the number of threads"));
        if let Some(name) =
            counted.filter(|_| array.element > 1 && index < array.bytes && array.kind.is_none())
        {
            let note = format!(
                "its size in bytes equals {name}, so it was probably given a count of elements, which take {} bytes each",
                array.element
            );
            return verdict(
                Cause::Count,
                note,
                "multiply the size by the `sizeof` of an element",
            );
        }
        // A length that could belong to another array says nothing about this one.
        let is_plausible = |value: i128| {
            value > index
                && (array.kind == Some(ObjectKind::Local)
                    || (threads - block_threads + 1..=threads).contains(&value))
        };
        let smallest = lengths
            .iter()
            .filter(|(_, value)| is_plausible(*value))
            .min_by_key(|(_, value)| *value);
        if let Some((name, value)) = smallest.filter(|_| array.kind != Some(ObjectKind::Shared)) {
            let note = format!(
                "{name} is {}, so the array is probably too small for the work that the kernel is given",
                number(*value)
            );
            return verdict(
                Cause::Size,
                note,
                "make the array large enough, or give the kernel a smaller count",
            );
        }
    }
    let linear = |index: [u32; 3], size: [u32; 3]| {
        (i128::from(index[2]) * i128::from(size[1]) + i128::from(index[1])) * i128::from(size[0])
            + i128::from(index[0])
    };
    let own_number = linear(scene.fault.block, launch.grid) * block_threads
        + linear(scene.fault.thread, launch.block);
    let bound = agreeing
        .map_or("n", |(name, _)| name.trim_matches('`'))
        .replace('`', "");
    if index == own_number && array.kind.is_none() && threads - count < block_threads {
        let note = format!(
            "the grid has {} threads for {} elements, and nothing stops the last {}",
            number(threads),
            number(count),
            number(threads - count)
        );
        return verdict(
            Cause::Access,
            note,
            &format!("let those threads do nothing: `if (i >= {bound}) return;`"),
        );
    }
    let note = agreeing.map(|(name, _)| {
        format!("the array's length equals {name}, so it is the index that is wrong")
    });
    Verdict {
        cause: Cause::Access,
        note,
        help: "keep the index in range; test the first and the last threads, and neighbours at the edges".into(),
    }
}

/// An address that belongs to nothing.
fn stray(scene: &Scene) -> Finding {
    let address = scene.access().map_or(0, |access| access.address);
    let target = if scene.verb() == "calls" {
        "which is not a device function"
    } else {
        "which is in no allocation"
    };
    let mut finding = scene.finding(
        Kind::KernelOutOfBounds,
        format!(
            "{} {} address {address:#x}, {target}",
            scene.kernel(),
            scene.verb()
        ),
    );
    if let Some(pointer) = scene.access().and_then(|access| access.pointer) {
        finding.note(format!(
            "it got there through {}, which holds {pointer:#x} and was probably never set",
            scene.pointer()
        ));
        finding.blame(scene.supplier_label("that value"));
    }
    finding.mark(scene.site_label("used here"));
    finding.helped("make sure that the pointer comes from `cudaMalloc` and has been set")
}
