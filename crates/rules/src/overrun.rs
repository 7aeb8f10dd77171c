//! Words an access that leaves its array. The CPU's and a kernel's are two kinds, with the same causes.

use cuwhy_cuda::Bytes;
use cuwhy_evidence::mistakes::{
    Actor, BoundsCause, Buffer, BufferHome, OutOfBounds, Overrun, PointerName, SampledThread,
};
use cuwhy_evidence::{PoolOwner, SlipChange, Trail};

use crate::functions::plain_function;
use crate::source::{self, Sources, root_of};
use crate::words::{self, number, plural, quoted};
use crate::{Finding, Kind, Label, Picture, Repair, Severity, Text, trail, usage};

/// An index below this is more likely an `int` that has overflowed than a small step back.
const FAR_BELOW_ZERO: i128 = -(1 << 24);

/// An overrun in elements, or in bytes where their type is not known.
struct Counted {
    noun: &'static str,
    index: Option<i128>,
    count: Option<u64>,
}

impl Counted {
    fn of(overrun: &Overrun) -> Self {
        let (noun, unit) = match &overrun.element {
            Some(element) => ("element", element.size.0.max(1)),
            None => ("byte", 1),
        };
        // Of a wide access that starts inside the array, it is the first part outside that counts.
        let mut offset = overrun.offset;
        if let (Some(start @ 0..), Some(size)) = (offset, overrun.buffer.size) {
            offset = Some(start.max(size.into()));
        }
        Self {
            noun,
            index: offset.map(|offset| offset.div_euclid(unit.into())),
            count: overrun.buffer.size.map(|Bytes(size)| size / unit),
        }
    }

    /// "element 3", "past the end"
    fn position(&self, overrun: &Overrun) -> Text {
        match self.index {
            Some(index) => text!("{} {}", self.noun, words::index_beside(index, self.count)),
            None if overrun.is_before_start => "before the start".into(),
            None => "past the end".into(),
        }
    }
}

pub(crate) fn word(sources: &Sources, facts: &OutOfBounds) -> Finding {
    let OutOfBounds { usage, overrun, .. } = facts;
    let buffer = &overrun.buffer;
    let counted = Counted::of(overrun);
    let kind = match usage.actor {
        Actor::Kernel(_) => Kind::KernelOutOfBounds,
        _ => Kind::HostOutOfBounds,
    };
    let mut finding = Finding::unplaced(kind, message(facts, &counted));
    if buffer.home != BufferHome::Unknown {
        // A variable's description has its name in it already.
        let is_variable = matches!(buffer.home, BufferHome::Variable(_));
        let name = if is_variable {
            None
        } else {
            buffer.name.as_deref()
        };
        finding.note(text!("{} is {}", quoted(name, "it"), words::buffer(buffer)));
    }

    let names = [usage.pointer.written(), buffer.name.as_deref()];
    let mut text = text!("this is {}", counted.position(overrun));
    if let (Some(_), Some(count)) = (counted.index, counted.count) {
        text += text!(", of {}", number(count));
    }
    let access = sources.label(
        usage.line.as_ref(),
        &names.map(|name| root_of(name.unwrap_or_default())),
        text,
    );
    let array = match (buffer.size, counted.count) {
        (Some(size), Some(count)) if overrun.element.is_some() => {
            let room = plural(count, counted.noun);
            sources.buffer_label(buffer, text!("{}: room for {room}", words::bytes(size)))
        }
        (Some(size), _) => sources.buffer_label(buffer, text!("room for {}", words::bytes(size))),
        (None, _) => sources.made_here(buffer),
    };
    let cause = word_cause(sources, facts, &counted, &mut finding, [&access, &array]);
    finding.blame(cause);
    finding.mark(access);
    finding.mark(array);
    if let Some(thread) = facts.thread {
        finding.note(text!("this is {}", sampled_thread(thread)));
    }
    finding.draw(Picture::of_overrun(overrun));
    finding
}

/// Whether the trail singles out the allocation's own line, for want of an element's size.
pub(crate) fn lacks_a_unit(trail: &Trail, buffer: &Buffer) -> bool {
    trail.slip().is_some_and(|slip| {
        let takes_bytes = buffer
            .allocator()
            .is_some_and(|name| !["new", "calloc"].contains(&name));
        matches!(slip.change, SlipChange::TimesElement(_))
            && takes_bytes
            && buffer.made.line.as_ref() == Some(&slip.at)
    })
}

/// Words an access that a run has made, with the cause that its trail gives.
pub(crate) fn word_followed(sources: &Sources, mut facts: OutOfBounds, trail: &Trail) -> Finding {
    if lacks_a_unit(trail, &facts.overrun.buffer) {
        facts.cause = BoundsCause::CountedInElements;
    }
    let mut finding = word(sources, &facts);
    // One line may index the same array twice.
    if let (Some(array), Some(index)) = (facts.usage.pointer.written(), &trail.index_name) {
        let written = format!("{array}[{index}]");
        for label in &mut finding.labels {
            if Some(&label.at) == facts.usage.line.as_ref()
                && let Some(span) = sources
                    .code(&label.at)
                    .and_then(|code| source::find(code, &written))
            {
                label.span = span;
            }
        }
    }
    if facts.cause == BoundsCause::Followed {
        trail::judge(&mut finding, trail, sources);
    }
    finding
}

fn message(facts: &OutOfBounds, counted: &Counted) -> Text {
    let OutOfBounds { usage, overrun, .. } = facts;
    let array = match (&overrun.buffer.name, &overrun.buffer.home, &usage.pointer) {
        (Some(name), ..) => text!("`{name}`"),
        (None, BufferHome::OfKernel(kind), _) => words::kernel_object(*kind).into(),
        (None, _, PointerName::Written(_) | PointerName::Argument(_)) => usage::pointer(usage),
        (None, BufferHome::Piece(piece), _) if piece.owner == PoolOwner::Torch => "a tensor".into(),
        _ => "an array".into(),
    };
    let range = match (counted.count, &usage.actor) {
        (None, _) => Text::default(),
        (Some(0), _) => text!(", which has no {}s", counted.noun),
        (Some(count), Actor::Kernel(_)) => text!(", which has only 0 to {}", number(count - 1)),
        (Some(count), _) => text!(", which has only {}", number(count)),
    };
    let (actor, verb) = (usage::actor(usage), usage::verb(usage));
    text!(
        "{actor} {verb} {} of {array}{range}",
        counted.position(overrun)
    )
}

/// Adds the reason and the help, and gives the label for the line to change.
fn word_cause(
    sources: &Sources,
    facts: &OutOfBounds,
    counted: &Counted,
    finding: &mut Finding,
    [access, array]: [&Option<Label>; 2],
) -> Option<Label> {
    let kernel = match &facts.usage.actor {
        Actor::Kernel(name) => Some(plain_function(name)),
        _ => None,
    };
    let launch_words = [kernel.unwrap_or_default()];
    match &facts.cause {
        BoundsCause::Followed => None,
        BoundsCause::Index => {
            if kernel.is_some() {
                finding.advise("keep the index in range; test the first and the last threads, and neighbours at the edges");
            } else {
                finding.advise("keep the index within the array, or make the array larger");
                if counted.index.is_some_and(|index| index < FAR_BELOW_ZERO) {
                    finding.note("an `int` index turns negative once it passes 2,147,483,647");
                }
            }
            access.clone()
        }
        BoundsCause::NoLaunchSeen => {
            finding.severity = Severity::Warning;
            finding.note("no launch of this kernel was seen: it is right only if the pointer is into the middle of a block");
            finding.advise(
                "test the index before it is used; the first element has nothing before it",
            );
            access.clone()
        }
        BoundsCause::LastThreads { threads, bound } => {
            if let (Some(threads), Some(count)) = (*threads, counted.count) {
                finding.note(text!(
                    "the grid has {} threads for {} elements, and nothing stops the last {}",
                    number(threads),
                    number(count),
                    number(threads - i128::from(count))
                ));
            }
            finding.advise(stop_the_last_threads(bound.as_deref()));
            access.clone()
        }
        BoundsCause::RoundedGrid { block_width } => {
            finding.severity = Severity::Warning;
            finding.note(text!(
                "the grid is rounded up to whole blocks, {} wide, so this happens unless the length fills the last one",
                plural(*block_width, "thread")
            ));
            finding.advise(stop_the_last_threads(None));
            access.clone()
        }
        BoundsCause::CountedInElements => {
            word_count_for_bytes(&facts.overrun, finding);
            array.clone()
        }
        BoundsCause::NarrowType => {
            finding.note("the kernel takes 8 bytes for each element, and the array has 4, so the kernel goes twice as far");
            finding.advise("give the array the `dtype` that the kernel declares, such as `float64` for `double`; or change the kernel's type");
            array.clone()
        }
        BoundsCause::TooSmall => {
            finding.advise("make the array large enough, or give the kernel a smaller count and test the index against it");
            array.clone()
        }
        BoundsCause::InclusiveLoop(line) => {
            finding.advise("the last index is one less than the count: write `<`");
            finding.repairs.push(Repair::replace("<=", "<"));
            sources.label(Some(line), &["<="], "this lets the index reach the count")
        }
        BoundsCause::SharedSize(launch) => {
            finding.note("an `extern __shared__` array has as many bytes as the third number in `<<<...>>>`, which is 0 if it is left out");
            finding.advise("give the size in bytes: `<<<blocks, threads, count * sizeof(type)>>>`");
            let text = match facts.overrun.buffer.size {
                Some(size) => text!("this asks for {} of shared memory", words::bytes(size)),
                None => "this asks for too little shared memory".into(),
            };
            sources.label(launch.as_ref(), &launch_words, text)
        }
    }
}

fn stop_the_last_threads(bound: Option<&str>) -> Text {
    let bound = bound.unwrap_or("n").replace('`', "");
    text!("let the threads beyond the end do nothing: `if (i >= {bound}) return;`")
}

/// Says that the buffer's allocation was given a number of elements, and how to mend that.
pub(crate) fn word_count_for_bytes(overrun: &Overrun, finding: &mut Finding) {
    let allocator = words::allocator(&overrun.buffer);
    let mut note = text!("its size is probably a count of elements, but {allocator} takes bytes");
    if let Some(element) = &overrun.element {
        let size = number(element.size.0);
        match &element.name {
            Some(name) => {
                note += text!(", and `sizeof({name})` is {size}");
                finding.repairs.push(Repair::ToBytes {
                    function: overrun.buffer.allocator().unwrap_or_default().into(),
                    element: name.clone(),
                });
            }
            None => note += text!(", and each element has {size}"),
        }
    }
    finding.note(note);
    finding.advise(words::TIMES_ELEMENT);
}

fn sampled_thread(thread: SampledThread) -> Text {
    let SampledThread::At { thread, block } = thread else {
        return "a thread of the last block".into();
    };
    // Only the axes up to the last that is in use are shown.
    let shown = |index: [u32; 3]| words::position(index, index.map(|at| at.saturating_add(1)));
    text!("thread {} of block {}", shown(thread), shown(block))
}
