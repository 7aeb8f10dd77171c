//! Words a trail: its steps, where it ends, and the slip that it singles out.

use std::collections::BTreeSet;

use cuwhy_evidence::{
    Location, LostBecause, NamedValue, OriginMaking, Slip, SlipChange, StepDeed, StepValue, Trail,
    TrailEnd, TrailStep, TrailTopic, ValueOrigin,
};

use crate::source::Sources;
use crate::words::{self, number, plural};
use crate::{Finding, Repair, TrailLine};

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

fn value(value: StepValue) -> Option<String> {
    Some(match value {
        StepValue::Integer(integer) => number(integer),
        StepValue::Size(size) => words::bytes(size),
        StepValue::Float(float) => format!("{}", float as f32),
        // An address tells a reader nothing, and differs from run to run.
        StepValue::Pointer => return None,
    })
}

fn describe(step: &TrailStep, shown: &BTreeSet<&Location>) -> String {
    let result = step.value.and_then(value);
    let mut parts = Vec::new();
    match (&step.deed, &result, &step.working) {
        (StepDeed::Tests, _, Some(working)) => parts.push(format!("passed with {working}")),
        (StepDeed::Tests, ..) => parts.push("this test let it through".into()),
        (StepDeed::Passes, _, Some(values)) if result.is_none() => {
            parts.push(format!("gives {values}"))
        }
        (_, Some(result), Some(working)) => parts.push(format!("{result} = {working}")),
        (StepDeed::Receives(function), Some(result), _) if !function.is_empty() => {
            parts.push(format!("{result}, from `{function}`"))
        }
        (StepDeed::Receives(function), None, _) if !function.is_empty() => {
            parts.push(format!("from `{function}`"))
        }
        (StepDeed::Counts, Some(result), _) => {
            parts.push(format!("{result}, from a counter that all threads add to"))
        }
        (StepDeed::Reads, Some(result), _) => parts.push(format!("reads {result}")),
        (StepDeed::Stores, Some(result), _) => parts.push(match &step.name {
            Some(name) => format!("`{name}` becomes {result}"),
            None => format!("stores {result}"),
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
        parts.push(format!("called from {}", words::line(caller)));
    }
    parts.join(", ")
}

fn ending(end: &TrailEnd) -> String {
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
        .map(|at| format!(" at {}", words::line(at)))
        .unwrap_or_default();
    format!("the trail of {} ends{place}: {reason}", end.topic.words())
}

fn named(value: &NamedValue) -> String {
    match &value.name {
        Some(name) if value.value == 0 || name.contains("Idx.") || name.contains("Dim.") => {
            format!("`{name}`")
        }
        Some(name) => format!("`{name}` ({})", number(value.value)),
        None => number(value.value),
    }
}

/// It completes "with ...".
fn change(change: &SlipChange) -> String {
    match change {
        SlipChange::TimesElement(size) => {
            format!("this multiplied by {}, the size of an element", size.0)
        }
        SlipChange::OverElement(size) => format!("this divided by {}", size.0),
        SlipChange::Strictness => {
            "this test going the other way when its two sides are equal".into()
        }
        SlipChange::Number { old, new } => {
            format!("{} in place of {} here", number(*new), number(*old))
        }
        SlipChange::Offset(added @ ..0) => format!("{} less here", number(-added)),
        SlipChange::Offset(added) => format!("{} more here", number(*added)),
        SlipChange::Operator { old, new } => format!("`{new}` in place of `{old}` here"),
        SlipChange::Swap([first, second]) if first.abs().max(second.abs()) < 1 << 40 => {
            format!(
                "the arguments {} and {} the other way round",
                number(*first),
                number(*second)
            )
        }
        SlipChange::Swap(_) => "two of these pointers the other way round".into(),
        SlipChange::Variable { old, new } => {
            format!("{} in place of {} here", named(new), named(old))
        }
        SlipChange::RoundUp => "this division rounded up".into(),
        SlipChange::HeedTest => "each part of this test having to hold".into(),
        SlipChange::StopThreads { bound } => {
            format!("the threads from {} on doing nothing", number(*bound))
        }
        SlipChange::SkipEdge => "the threads at the edge kept out here".into(),
        SlipChange::SwapShape => "the grid and the block the other way round".into(),
        SlipChange::Factor(factor) => {
            format!("this multiplied by {}, as the access is", number(*factor))
        }
        SlipChange::Afresh(value) => {
            format!("this worked out again for this call, to {}", number(*value))
        }
        SlipChange::Mask { bound } => format!("the elements from {} on masked out", number(*bound)),
        SlipChange::Enlarge(size) => format!("room for {} here", words::bytes(*size)),
    }
}

fn help(slip: &Slip) -> String {
    match &slip.change {
        SlipChange::TimesElement(_) => words::TIMES_ELEMENT.into(),
        SlipChange::Strictness => {
            "the last index is one less than the count: look at `<` and `<=` there".into()
        }
        SlipChange::HeedTest => {
            "make the access depend on all of that test: look at `&&` and `||` there".into()
        }
        SlipChange::StopThreads { bound } => format!(
            "let the threads beyond the end do nothing: `if (i >= n) return;`, where `n` is {}",
            number(*bound)
        ),
        SlipChange::Mask { bound } => format!(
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
        _ => format!(
            "look at {}: that change makes it fit, if it is what was meant",
            words::line(&slip.at)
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
                .map(|slip| format!("{} ({})", words::line(&slip.at), change(&slip.change)));
            finding.note(format!(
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
    let text = format!("with {}, it {fit}", change(&slip.change));
    blame_beside(finding, sources, &slip.at, text);
    finding.advise(help(slip));
    if slip.change == SlipChange::Strictness {
        finding.repairs.push(Repair::replace("<=", "<"));
    }
}

/// Keeps the words of a label that is on the same line already.
pub(crate) fn blame_beside(finding: &mut Finding, sources: &Sources, at: &Location, text: String) {
    match finding.labels.iter().position(|label| label.at == *at) {
        Some(index) => {
            let mut label = finding.labels.remove(index);
            label.text = format!("{}; {text}", label.text);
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
            format!("this is worked out in {bits} bits, and does not fit in them")
        }
        OriginMaking::Constant(value) | OriginMaking::InsideLibrary { value, .. }
            if origin.topic == TrailTopic::Index =>
        {
            finding.advise("test for that value before it is used as an index");
            format!("this {} ends up in the index", number(*value))
        }
        OriginMaking::Returned(function) if origin.topic == TrailTopic::Index => {
            finding.advise("test for that value before it is used as an index");
            format!("`{function}` returned -1 here, which ends up in the index")
        }
        OriginMaking::Unset => {
            finding.advise("give it a value before it is used");
            format!(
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
