use cuwhy_evidence::{Place, StreamAccess, StreamActor, StreamRace};

use crate::context::RunContext;
use crate::functions::plain_function;
use crate::source::Sources;
use crate::{Finding, Kind, Label, Picture, Text, TimelineTrack, words};

pub(super) const EXPLANATION: &str = "\
Two pieces of work use the same memory, one of them writes, and nothing makes one wait for the other.

A launch or an asynchronous copy only joins a queue, its stream, and the call returns before the work is done. Work in
two streams may run in any order. The CPU sees pinned and managed memory at once, finished or not.

    fill<<<blocks, threads>>>(managed);
    printf(\"%d\", managed[0]);                  // needs cudaDeviceSynchronize() before it

Between two streams, record an event in the first and make the second wait for it, with cudaStreamWaitEvent.
In PyTorch, `wait_stream` does both.";

fn actor(access: &StreamAccess) -> Text {
    match &access.actor {
        StreamActor::Kernel(name) => text!("kernel `{}`", words::function(plain_function(name))),
        StreamActor::Call(function) => text!("`{function}`"),
        StreamActor::Operation => "an operation".into(),
        StreamActor::Cpu => "the CPU".into(),
    }
}

/// As in "it writes" and "it is writing".
fn verbs(access: &StreamAccess) -> [&'static str; 2] {
    match (&access.actor, access.releases, access.writes) {
        (_, true, _) => ["releases", "releasing"],
        (_, _, true) => ["writes", "writing"],
        (StreamActor::Cpu, ..) => ["uses", "using"],
        _ => ["reads", "reading"],
    }
}

fn call_label(sources: &Sources, access: &StreamAccess, text: Text) -> Option<Label> {
    let word = match &access.actor {
        StreamActor::Kernel(name) => plain_function(name),
        StreamActor::Call(function) => function,
        StreamActor::Operation | StreamActor::Cpu => "",
    };
    sources.label(access.stack.user_location(), &[word], text)
}

fn stream(access: &StreamAccess) -> Text {
    match &access.stream {
        Some(created) => text!("the stream that was created{}", words::at(created)),
        None => "the default stream".into(),
    }
}

/// A loop may have created both on one line.
fn two_streams(earlier: &StreamAccess, later: &StreamAccess) -> [Text; 2] {
    match (&earlier.stream, &later.stream) {
        (Some(first), Some(second)) if first.user_location() == second.user_location() => [
            text!("a stream that was created{}", words::at(first)),
            "another from the same line".into(),
        ],
        _ => [stream(earlier), stream(later)],
    }
}

fn timeline(race: &StreamRace) -> Picture {
    let track = |access: &StreamAccess, title: Text| {
        let [does, _] = verbs(access);
        let deed = match access.actor {
            StreamActor::Cpu => text!("{does} it"),
            _ => text!("{} {does} it", actor(access)),
        };
        TimelineTrack {
            title,
            deed,
            at: access.stack.user_location().cloned(),
        }
    };
    let (earlier, later) = (&race.earlier, &race.later);
    let (titles, missing) = if earlier.actor == StreamActor::Operation {
        (
            ["one stream".into(), "another stream".into()],
            "`wait_stream`",
        )
    } else if later.actor != StreamActor::Cpu {
        let missing = if race.is_within_a_graph {
            "an edge in the graph"
        } else {
            "an event, and `cudaStreamWaitEvent`"
        };
        (two_streams(earlier, later), missing)
    } else {
        ([stream(earlier), actor(later)], cpus_wait(earlier))
    };
    let [first_title, second_title] = titles;
    Picture::Timeline {
        earlier: Box::new(track(earlier, first_title)),
        later: Box::new(track(later, second_title)),
        missing: missing.into(),
    }
}

/// How the CPU can wait for that work.
fn cpus_wait(work: &StreamAccess) -> &'static str {
    if work.stream.is_some() {
        "`cudaStreamSynchronize` on that stream"
    } else {
        "`cudaDeviceSynchronize()`"
    }
}

/// The earlier operation has made the tensor.
fn of_tensor(sources: &Sources, race: &StreamRace) -> Finding {
    let message = "a tensor is used in one stream while another may still be working it out";
    let mut finding = Finding::new(Kind::StreamRace, message.into(), &race.later.stack);
    finding.pictures.push(timeline(race));
    finding.blame(call_label(
        sources,
        &race.later,
        "this uses it, and has not waited".into(),
    ));
    finding.mark(call_label(
        sources,
        &race.earlier,
        "this makes it in another stream, and returns before the GPU is done".into(),
    ));
    if let Place::Block { block, .. } = &race.place {
        finding.note(text!("it is {}", words::block(block)));
    }
    finding.helped("before that use, wait for the stream that makes it: `torch.cuda.current_stream().wait_stream(other)`")
}

pub(crate) fn describe(context: &RunContext, race: &StreamRace) -> Finding {
    if race.earlier.actor == StreamActor::Operation {
        return of_tensor(context.sources, race);
    }
    let (earlier, later, sources) = (&race.earlier, &race.later, context.sources);
    let ([does, _], [did, doing]) = (verbs(later), verbs(earlier));
    let message = text!(
        "{} {does} memory that {} may still be {doing}",
        actor(later),
        actor(earlier)
    );
    let mut finding = Finding::new(Kind::StreamRace, message, &later.stack);
    finding.pictures.push(timeline(race));
    finding.blame(call_label(
        sources,
        later,
        text!("this {does} it, and has not waited"),
    ));
    finding.mark(call_label(
        sources,
        earlier,
        text!("this {did} it, at some time after the call has returned"),
    ));
    for access in [earlier, later] {
        let [does, _] = verbs(access);
        finding.mark(sources.label(
            access.in_kernel.user_location(),
            &[],
            text!("{} {does} it here", actor(access)),
        ));
    }
    if let Place::Block { block, .. } = &race.place {
        finding.note(text!("it is in {}", words::block(block)));
    }
    let (first, second) = (words::at(&earlier.stack), words::at(&later.stack));
    if later.actor == StreamActor::Cpu {
        finding.note(text!("{} is in {}", actor(earlier), stream(earlier)));
        let wait = cpus_wait(earlier);
        return finding.helped(text!(
            "call {wait} after the call{first}, before the CPU uses the memory"
        ));
    }
    finding.note(text!(
        "{} is in {}, and {} in another: {}",
        actor(earlier),
        stream(earlier),
        actor(later),
        stream(later)
    ));
    if race.is_within_a_graph {
        finding.note("both are in one graph, which has no edge between them");
        return finding.helped(text!("name the node{first} among those that the node{second} depends on; in a capture, join their streams with an event and `cudaStreamWaitEvent`"));
    }
    finding.helped(text!(
        "put both in one stream; or record an event after the call{first}, and make the other stream wait for it with \
         `cudaStreamWaitEvent` before the call{second}"
    ))
}
