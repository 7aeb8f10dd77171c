use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{
    BoundsCause, Buffer, BufferHome, ElementType, OutOfBounds, Overrun, Spot,
};
use cuwhy_evidence::{
    Access, KernelAccess, KernelLanguage, Location, Object, ObjectKind, Place, Slip, SlipChange,
    Trail, TrailTopic,
};

use crate::kernel::{Scene, product};
use crate::source::{self, Sources};
use crate::words::index;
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
            size: match access.place.shape() {
                Some(shape) if !scene.fault.launch.language.is_cuda() => shape.element_size,
                _ => access.element_size,
            },
        },
    };
    let offset = access.address.offset_from(start);
    let is_dynamic = access
        .object
        .as_ref()
        .is_some_and(|object| object.kind == ObjectKind::DynamicShared);
    let mut trail = scene.fault.trail.clone();
    if access.object.is_some() && !is_dynamic {
        move_to_declaration(&mut trail, buffer.made.line.as_ref());
    }
    let cause = match trail.slip().map(|slip| &slip.change) {
        _ if is_dynamic && size == Bytes::ZERO => BoundsCause::SharedSize(scene.launch_line()),
        Some(SlipChange::StopThreads { bound }) => last_threads(scene, *bound),
        _ if is_of_too_narrow_a_type(scene, access) => BoundsCause::NarrowType,
        _ => BoundsCause::Followed,
    };
    let facts = OutOfBounds {
        usage: scene.usage(),
        cause,
        overrun: Overrun {
            buffer,
            is_before_start: offset < 0,
            offset: Some(offset.into()),
            length: Some(access.size),
            element: Some(element),
        },
        thread: None,
    };
    let mut finding =
        overrun::word_followed(scene.context.sources, facts, &trail).seen_at(&scene.stack);
    mark_merged_lines(scene, &mut finding);
    if scene.fault.launch.language == KernelLanguage::Numba
        && matches!(
            trail.slip(),
            Some(Slip {
                change: SlipChange::StopThreads { .. },
                ..
            })
        )
    {
        finding.advise("let the threads beyond the end do nothing: `if i >= array.size: return`");
    }
    if is_dynamic
        && trail
            .slip()
            .is_some_and(|slip| matches!(slip.change, SlipChange::TimesElement(_)))
    {
        finding.advise("the third number in `<<<...>>>` counts bytes: multiply it by the `sizeof` of an element");
    }
    if let Some(pointer) = access.pointer
        && pointer != start
    {
        finding.note(text!(
            "elements are counted from the start of that memory; the kernel's pointer is {} bytes into it",
            index(pointer.offset_from(start))
        ));
    }
    Some(finding)
}

/// The kernel takes single elements of 8 bytes from an array of 4-byte ones, at an index that the array does have.
/// Narrower types are often read several at a time on purpose.
fn is_of_too_narrow_a_type(scene: &Scene, access: &KernelAccess) -> bool {
    let (Some(shape), Some(block)) = (access.place.shape(), access.place.live_block()) else {
        return false;
    };
    let sizes = [shape.element_size, access.element_size, access.size].map(|size| size.0);
    let index = access.address.offset_from(block.start) / 8;
    let count = (block.size.0 / 4) as i64;
    scene.fault.launch.language.is_cuda()
        && sizes == [4, 8, 8]
        && access.pointer == Some(block.start)
        && (0..count).contains(&index)
}

/// PTX has no line for the size of a kernel's own array.
fn move_to_declaration(trail: &mut Trail, declared: Option<&Location>) {
    let is_about_size = |slip: &Slip| slip.topic == TrailTopic::Size;
    let Some(declared) = declared else {
        return trail.slips.retain(|slip| !is_about_size(slip));
    };
    for slip in trail.slips.iter_mut().filter(|slip| is_about_size(slip)) {
        slip.at = declared.clone();
    }
}

/// Of the lines that an access may have been merged from, those that index its pointer.
fn mark_merged_lines(scene: &Scene, finding: &mut Finding) {
    const MARK_LIMIT: usize = 6;
    let sources = scene.context.sources;
    let name = scene.pointer_name().unwrap_or_default();
    let with = |word: &str| -> Vec<&Location> {
        let has_it = |at: &&Location| {
            sources
                .code(at)
                .is_some_and(|code| source::find(code, word).is_some())
        };
        scene
            .fault
            .trail
            .merged_lines
            .iter()
            .filter(has_it)
            .take(MARK_LIMIT)
            .collect()
    };
    let mut lines = with(&name);
    if lines.is_empty() {
        // An inlined function has its own name for the pointer.
        lines = with("[");
    }
    // They stand for the access, whose label comes first after a cause's.
    let first = usize::from(finding.cause.is_some()).min(finding.labels.len());
    let labels = lines
        .iter()
        .filter_map(|at| sources.label(Some(at), &[&name], "it may be this access"));
    finding.labels.splice(first..first, labels);
    if !lines.is_empty() {
        finding.note("the compiler has merged these lines' accesses into one; a build with `-G` keeps them apart");
    }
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

/// The bound is named only in the help, by an argument that has its value.
fn last_threads(scene: &Scene, bound: u64) -> BoundsCause {
    let launch = &scene.fault.launch;
    let is_one_row = launch.grid[1..] == [1, 1] && launch.block[1..] == [1, 1];
    let mut integers = scene.integers().into_iter();
    BoundsCause::LastThreads {
        threads: is_one_row.then(|| product(launch.grid) * product(launch.block)),
        bound: integers
            .find(|(name, value)| *value == bound.into() && name.starts_with('`'))
            .map(|(name, _)| name.into()),
    }
}

/// An address that belongs to nothing.
fn stray(scene: &Scene, access: &KernelAccess) -> Finding {
    let usage = scene.usage();
    let target = if usage.access == Access::Execute {
        "not a device function"
    } else {
        "in no allocation"
    };
    let message = text!(
        "{} {} address {:#x}, which is {target}",
        scene.kernel(),
        usage::verb(&usage),
        access.address
    );
    let mut finding = scene.finding(Kind::KernelOutOfBounds, message);
    if let Some(value) = access.pointer {
        let pointer = usage::pointer(&usage);
        finding.note(text!(
            "it got there through {pointer}, which holds {value:#x} and was probably never set"
        ));
        finding.blame(scene.context.sources.handover_label(&usage, "that value"));
    }
    finding.mark(scene.site_label("used here"));
    finding.helped("make sure that the pointer comes from `cudaMalloc` and has been set")
}
