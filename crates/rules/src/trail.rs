//! Words a trail: its steps, where it ends, and the slip that it singles out.

use std::collections::BTreeSet;

use cuwhy_evidence::{
    Location, LostBecause, NamedValue, OriginMaking, Slip, SlipChange, StepDeed, StepValue, Trail,
    TrailEnd, TrailStep, TrailTopic, ValueOrigin,
};

use crate::source::Sources;
use crate::words::{self, index, number, plural};
use crate::{Finding, Repair, Sort, Text, TrailLine};

/// A finding that marks more lines than this has not narrowed anything down.
const LINE_LIMIT: usize = 12;

/// Gives a finding its trail, as far as its other marks leave room.
pub(crate) fn attach(finding: &mut Finding, trail: &Trail, sources: &Sources) {
    let mut marked: BTreeSet<&Location> = finding.labels.iter().map(|label| &label.at).collect();
    let mut heaviest_first: Vec<_> = trail.steps.iter().collect();
    heaviest_first.sort_by_key(|step| std::cmp::Reverse(step.weight));
    for step in heaviest_first {
        if marked.len() < LINE_LIMIT {
            marked.insert(&step.at);
        }
    }
    let steps: Vec<_> = trail
        .steps
        .iter()
        .filter(|step| marked.contains(&step.at))
        .collect();
    let is_labelled = |step: &&TrailStep| finding.labels.iter().any(|label| label.at == step.at);
    // A trail that only repeats the marked lines, with no arithmetic, adds nothing.
    let adds_something = steps
        .iter()
        .any(|step| !is_labelled(step) || step.working.is_some());
    if adds_something {
        let lines = steps.iter().map(|step| TrailLine {
            at: step.at.clone(),
            topic: step.topic,
            code: sources.text(&step.at).map(|code| code.trim().into()),
            text: describe(step, &marked),
        });
        finding.trail = lines.collect();
    }
    if finding.cause.is_none() {
        finding.notes.extend(trail.ends.iter().map(ending));
    }
}

/// Keeps a finding's indices out of a shared report, unless its trail vouches for them.
pub(crate) fn sort_indices(finding: &mut Finding, trail: &Trail) {
    if !trail.is_free_of_data {
        for text in finding.texts_mut() {
            text.take_indices_for_data();
        }
    }
}

/// The trail has worked out which steps' numbers are sizes and indices, and not the program's data.
fn sort_of_numbers(step: &TrailStep) -> Sort {
    if step.is_free_of_data {
        Sort::Number
    } else {
        Sort::Data
    }
}

fn value(step: &TrailStep) -> Option<Text> {
    Some(match step.value? {
        StepValue::Integer(integer) => Text::of_sort(sort_of_numbers(step), number(integer)),
        StepValue::Size(size) => words::bytes(size),
        StepValue::Float(float) => words::data(float as f32),
        // An address tells a reader nothing, and differs from run to run.
        StepValue::Pointer => return None,
    })
}

/// Such as "1 + 8 * 484". It is made of numbers and operators.
fn working(step: &TrailStep) -> Option<Text> {
    let characters: Vec<char> = step.working.as_ref()?.chars().collect();
    let mut text = Text::default();
    for run in characters.chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()) {
        let part: String = run.iter().collect();
        let is_a_number = run[0].is_ascii_digit();
        text.push(is_a_number.then(|| sort_of_numbers(step)), &part);
    }
    Some(text)
}

fn describe(step: &TrailStep, shown: &BTreeSet<&Location>) -> Text {
    let result = value(step);
    let mut parts = Vec::new();
    match (&step.deed, &result, &working(step)) {
        (StepDeed::Tests, _, Some(working)) => parts.push(text!("passed with {working}")),
        (StepDeed::Tests, ..) => parts.push("this test let it through".into()),
        (StepDeed::Passes, _, Some(values)) if result.is_none() => {
            parts.push(text!("gives {values}"))
        }
        (_, Some(result), Some(working)) => parts.push(text!("{result} = {working}")),
        (StepDeed::Receives(function), Some(result), _) if !function.is_empty() => {
            parts.push(text!("{result}, from `{}`", words::function(function)))
        }
        (StepDeed::Receives(function), None, _) if !function.is_empty() => {
            parts.push(text!("from `{}`", words::function(function)))
        }
        (StepDeed::Counts, Some(result), _) => {
            parts.push(text!("{result}, from a counter that all threads add to"))
        }
        (StepDeed::Reads, Some(result), _) => parts.push(text!("reads {result}")),
        (StepDeed::Stores, Some(result), _) => parts.push(match &step.name {
            Some(name) => text!("`{name}` becomes {result}"),
            None => text!("stores {result}"),
        }),
        (StepDeed::Copies, ..) => parts.push("copied here".into()),
        (StepDeed::Fills, ..) => parts.push("filled here".into()),
        (StepDeed::Releases, ..) => parts.push("released here".into()),
        (StepDeed::Passes, ..) if step.topic == TrailTopic::Release => {
            parts.push("called from here".into())
        }
        (_, Some(result), _) => parts.push(result.clone()),
        (StepDeed::Allocates, None, _) => parts.push("allocated here".into()),
        _ => {}
    }
    let is_a_wrapper = matches!(
        step.deed,
        StepDeed::Allocates | StepDeed::Copies | StepDeed::Fills
    );
    if let Some(caller) = step
        .caller
        .as_ref()
        .filter(|caller| is_a_wrapper && !shown.contains(caller))
    {
        parts.push(text!("called from {}", words::place(caller)));
    }
    Text::joined(parts, ", ")
}

fn ending(end: &TrailEnd) -> Text {
    let reason = match end.reason {
        LostBecause::SkippedLoop => {
            "it was made in a loop's later turns; `--deep` follows those too"
        }
        LostBecause::Budget => "following had used up its time; `--deep` lifts that limit",
        LostBecause::OtherCode => "it comes from code that was not followed",
        LostBecause::DeviceMemory => {
            "the GPU's memory was lost with the kernel; `--emulate` can read it"
        }
        LostBecause::NotReplayed => "the thread could not be run again by itself",
        LostBecause::NoDebugInfo => "build with `-g` to see the CPU's lines that made it",
        LostBecause::NoBreakpoints => "the CPU's code could not be stopped safely",
        LostBecause::CoreFile => "a core file keeps no past; run the program under cuwhy",
    };
    let place = end
        .at
        .as_ref()
        .map(|at| text!(" at {}", words::place(at)))
        .unwrap_or_default();
    text!("the trail of {} ends{place}: {reason}", end.topic.words())
}

fn named(value: &NamedValue) -> Text {
    match &value.name {
        Some(name) if value.value == 0 || name.contains("Idx.") || name.contains("Dim.") => {
            text!("`{name}`")
        }
        Some(name) => text!("`{name}` ({})", index(value.value)),
        None => index(value.value),
    }
}

/// It completes "with ...".
pub(crate) fn change(change: &SlipChange) -> Text {
    match change {
        SlipChange::TimesElement(size) => {
            text!("this multiplied by {}, the size of an element", size.0)
        }
        SlipChange::OverElement(size) => text!("this divided by {}", size.0),
        SlipChange::Strictness => {
            "this test going the other way when its two sides are equal".into()
        }
        SlipChange::Number { old, new } => {
            text!("{} in place of {} here", index(*new), index(*old))
        }
        SlipChange::Offset(added @ ..0) => text!("{} less here", index(-added)),
        SlipChange::Offset(added) => text!("{} more here", index(*added)),
        SlipChange::Operator { old, new } => text!("`{new}` in place of `{old}` here"),
        SlipChange::Swap([first, second]) if first.abs().max(second.abs()) < 1 << 40 => {
            text!(
                "the arguments {} and {} the other way round",
                index(*first),
                index(*second)
            )
        }
        SlipChange::Swap(_) => "two of these pointers the other way round".into(),
        SlipChange::Variable { old, new } => {
            text!("{} in place of {} here", named(new), named(old))
        }
        SlipChange::RoundUp => "this division rounded up".into(),
        SlipChange::HeedTest => "each part of this test having to hold".into(),
        SlipChange::StopThreads { bound } => {
            text!("the threads from {} on doing nothing", number(*bound))
        }
        SlipChange::SkipEdge => "the threads at the edge kept out here".into(),
        SlipChange::SwapShape => "the grid and the block the other way round".into(),
        SlipChange::Factor(factor) => {
            text!("this multiplied by {}, as the access is", number(*factor))
        }
        SlipChange::Afresh(value) => {
            text!("this worked out again for this call, to {}", index(*value))
        }
        SlipChange::Mask { bound } => text!("the elements from {} on masked out", number(*bound)),
        SlipChange::Enlarge(size) => text!("room for {} here", words::bytes(*size)),
    }
}

fn help(slip: &Slip) -> Text {
    match &slip.change {
        SlipChange::TimesElement(_) => words::TIMES_ELEMENT.into(),
        SlipChange::Strictness => {
            "the last index is one less than the count: look at `<` and `<=` there".into()
        }
        SlipChange::HeedTest => {
            "make the access depend on all of that test: look at `&&` and `||` there".into()
        }
        SlipChange::StopThreads { bound } => text!(
            "let the threads beyond the end do nothing: `if (i >= n) return;`, where `n` is {}",
            number(*bound)
        ),
        SlipChange::Mask { bound } => text!(
            "the last block is only partly filled, so give this access `mask=offsets < n`, where `n` is {}",
            number(*bound)
        ),
        SlipChange::SkipEdge if slip.topic == TrailTopic::Guard => {
            "this test lets an index below 0 through: look at `&&` and `||` there".into()
        }
        SlipChange::SkipEdge => {
            "test the index first: the elements at the edge have no such neighbour".into()
        }
        SlipChange::SwapShape => {
            "the first number in `<<<...>>>` is blocks, the second threads".into()
        }
        SlipChange::Afresh(_) => {
            "a `static` is set once, in the first call; make it an ordinary variable".into()
        }
        SlipChange::Offset(_) if slip.topic == TrailTopic::Index => {
            "correct the index, or leave out the elements at the edge, which have no such neighbour"
                .into()
        }
        _ => text!(
            "look at {}: that change makes it fit, if it is what was meant",
            words::place(&slip.at)
        ),
    }
}

/// Names the cause of an overrun if the trail singles one out, and otherwise says what it leaves open.
pub(crate) fn judge(finding: &mut Finding, trail: &Trail, sources: &Sources) {
    if let Some(origin) = trail
        .origins
        .iter()
        .find(|origin| origin.topic != TrailTopic::Pointer)
    {
        return blame_number(finding, origin, sources);
    }
    let Some(slip) = trail.slip() else {
        if trail.slips.len() > 1 {
            let changes = trail
                .slips
                .iter()
                .map(|slip| text!("{} ({})", words::place(&slip.at), change(&slip.change)));
            finding.note(text!(
                "cuwhy can't tell which of {} to change: {}",
                plural(trail.slips.len() as u64, "line"),
                words::list(changes)
            ));
        } else if !trail.steps.is_empty() {
            finding.note("no one small change makes it fit, so cuwhy names no line to change");
        }
        return finding.advise(
            "compare how the access and the size are worked out; one of them is not what was meant",
        );
    };
    let fit = if slip.fits_exactly {
        "fits exactly"
    } else {
        "fits"
    };
    let text = text!("with {}, it {fit}", change(&slip.change));
    blame_beside(finding, sources, &slip.at, text);
    finding.advise(help(slip));
    if slip.change == SlipChange::Strictness {
        finding.repairs.push(Repair::replace("<=", "<"));
    }
}

/// Keeps the words of a label that is on the same line already.
pub(crate) fn blame_beside(finding: &mut Finding, sources: &Sources, at: &Location, text: Text) {
    match finding.labels.iter().position(|label| label.at == *at) {
        Some(position) => {
            let mut label = finding.labels.remove(position);
            label.text = text!("{}; {text}", label.text);
            finding.blame(Some(label));
        }
        None => finding.blame(sources.label(Some(at), &[], text)),
    }
}

/// For an index, a size or a shape that is wrong in itself.
pub(crate) fn blame_number(finding: &mut Finding, origin: &ValueOrigin, sources: &Sources) {
    let text = match &origin.making {
        OriginMaking::Overflow { bits } => {
            finding.advise(
                "convert a factor to `size_t` before multiplying, and keep the result in one",
            );
            text!("this is worked out in {bits} bits, and does not fit in them")
        }
        OriginMaking::Constant(value) | OriginMaking::InsideLibrary { value, .. }
            if origin.topic == TrailTopic::Index =>
        {
            finding.advise("test for that value before it is used as an index");
            text!("this {} ends up in the index", index(*value))
        }
        OriginMaking::Returned(function) if origin.topic == TrailTopic::Index => {
            finding.advise("test for that value before it is used as an index");
            text!(
                "`{}` returned -1 here, which ends up in the index",
                words::function(function)
            )
        }
        OriginMaking::Unset => {
            finding.advise("give it a value before it is used");
            text!(
                "{} has not been set yet",
                words::quoted(origin.name.as_deref(), "what is read here")
            )
        }
        OriginMaking::RoundedToZero => {
            finding.advise("round up: `(n + d - 1) / d`");
            "this division leaves 0".into()
        }
        // The operands may be what is wrong, so this is only where it first showed.
        OriginMaking::Negative => {
            return finding.mark(sources.label(
                Some(&origin.at),
                &[],
                "the value falls below 0 here",
            ));
        }
        _ => return,
    };
    blame_beside(finding, sources, &origin.at, text);
}
