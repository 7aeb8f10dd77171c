use cuwhy_evidence::{
    AbsentLane, AbsentThreads, OriginMaking, Problem, Stack, TrailTopic, UnevenBarrier,
};

use crate::kernel::{Scene, product};
use crate::words::{self, number};
use crate::{Finding, Kind, Picture, Text};

pub(super) const EXPLANATION: &str = "\
Only some of a block's threads reach a barrier, or a warp's mask does not fit the lanes that use it.

Every thread of a block must come to the same __syncthreads(), so it can't be under a test that differs among them. A
mask has a bit for each of a warp's 32 lanes. It must name every lane that makes the call, and a shuffle gets a value
only from a lane that makes it too. A GPU seldom notices, and gives wrong numbers.

    if (threadIdx.x == 0) { total = 0; __syncthreads(); }    // the barrier belongs after the brace
    v += __shfl_xor_sync(0xfffffff, v, 16);                  // should be 0xffffffff, with eight digits

A thread may return early, if the others need nothing more from it.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    match &scene.fault.problem {
        &Problem::LeftOut {
            lane,
            mask,
            is_a_guess,
        } => Some(left_out(scene, lane, mask, is_a_guess)),
        Problem::AbsentLane(absent) => Some(absent_lane(scene, absent)),
        Problem::UnevenBarrier(barrier) => Some(uneven(scene, barrier)),
        _ => None,
    }
}

/// "lanes 0 to 3 and 28 to 31"
fn lanes(mask: u32) -> Text {
    let all: Vec<u32> = (0..32).filter(|lane| mask >> lane & 1 == 1).collect();
    let runs = all
        .chunk_by(|lane, next| lane + 1 == *next)
        .map(|run| match run {
            [first, .., last] => text!("{first} to {last}"),
            _ => text!("{}", run[0]),
        });
    text!(
        "{} {}",
        if all.len() == 1 { "lane" } else { "lanes" },
        words::list(runs)
    )
}

/// It says no more than which lanes it names.
fn written_mask(mask: u32) -> Text {
    Text::own(format!("{mask:#010x}"))
}

fn mark_branch(finding: &mut Finding, scene: &Scene, branch: &Stack) {
    let text = "this test decides which threads get there";
    finding.mark(
        scene
            .context
            .sources
            .label(branch.user_location(), &[], text),
    );
}

fn left_out(scene: &Scene, lane: u32, mask: u32, is_a_guess: bool) -> Finding {
    let written = written_mask(mask);
    let probably = if is_a_guess { "probably " } else { "" };
    let message = text!(
        "lane {lane} of {} {probably}takes part in a call whose mask, {written}, leaves it out",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::BarrierMisuse, message);
    finding.pictures.push(Picture::Lanes {
        mask,
        calling: 1 << (lane % 32),
        absent: 0,
    });
    let site = scene.site_label_on("", text!("the mask leaves out {}", lanes(!mask)));
    match scene.fault.trail.origin(TrailTopic::Value) {
        Some(origin)
            if matches!(origin.making, OriginMaking::Constant(_))
                && Some(&origin.at) != finding.site.as_ref() =>
        {
            finding.blame(scene.context.sources.label(
                Some(&origin.at),
                &[],
                "the mask comes from here",
            ));
            finding.mark(site);
        }
        _ if is_a_guess => finding.mark(site),
        _ => finding.blame(site),
    }
    finding.helped("name every lane that makes the call: 0xffffffff for a whole warp")
}

fn absent_lane(scene: &Scene, absent: &AbsentLane) -> Finding {
    let AbsentLane {
        lane, source, mask, ..
    } = absent;
    let message = text!(
        "lane {lane} of {} uses a value that it has shuffled from lane {source}, which takes no part",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::BarrierMisuse, message);
    finding.pictures.push(Picture::Lanes {
        mask: *mask,
        calling: 1 << (lane % 32),
        absent: 1 << (source % 32),
    });
    let written = written_mask(*mask);
    let is_named = mask >> (source % 32) & 1 == 1;
    let why = if is_named {
        "names it, but it has exited or was never launched"
    } else {
        "leaves it out"
    };
    finding.blame(scene.site_label_on(
        "",
        text!("lane {source} gives no value: the mask, {written}, {why}"),
    ));
    mark_branch(&mut finding, scene, &absent.branch);
    if !is_named {
        return finding.helped("take values only from lanes in the mask; for a group smaller than a warp, give its size as the shuffle's last argument");
    }
    finding.helped("let all 32 lanes make the call, the spare ones with a value that changes nothing; or leave their values unused")
}

fn uneven(scene: &Scene, barrier: &UnevenBarrier) -> Finding {
    let threads = number(product(scene.fault.launch.block));
    let message = text!(
        "only {} of a block's {threads} threads {} this barrier of {}",
        number(barrier.arrived),
        if barrier.arrived == 1 {
            "reaches"
        } else {
            "reach"
        },
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::BarrierMisuse, message);
    finding.pictures.push(Picture::Barrier {
        arrived: barrier.arrived,
        threads: product(scene.fault.launch.block) as u64,
    });
    finding.blame(scene.site_label_on("__syncthreads", "not all threads get here"));
    match &barrier.others {
        AbsentThreads::WaitingAt(other) => {
            mark_branch(&mut finding, scene, &barrier.branch);
            finding.note(text!(
                "others have gone on to the barrier{}, and a GPU takes the two for one",
                words::at(other)
            ));
            finding.helped(
                "take the barrier out of the test, so that every thread reaches it equally often",
            )
        }
        AbsentThreads::StaleAt(read) => {
            finding.mark(scene.context.sources.label(
                read.user_location(),
                &[],
                "this reads what the others stored in an earlier turn",
            ));
            mark_branch(&mut finding, scene, &barrier.branch);
            finding.helped("give the loop a bound that is the same for the whole block, and test each thread's index inside it")
        }
    }
}
