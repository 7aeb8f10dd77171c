use cuwhy_evidence::{OriginMaking, Problem, TrailTopic};

use crate::kernel::Scene;
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
A thread took part in a shuffle, a vote or __syncwarp whose mask leaves it out.

The mask has a bit for each of a warp's 32 lanes, and must name every thread that makes the call. A GPU may stop the
kernel with \"an illegal instruction was encountered\", or give wrong numbers.

    v += __shfl_xor_sync(0xfffffff, v, 16);    // should be 0xffffffff, with eight digits";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::LeftOut {
        lane,
        mask,
        is_a_guess,
    } = scene.fault.problem
    else {
        return None;
    };
    let probably = if is_a_guess { "probably " } else { "" };
    let message = format!(
        "lane {lane} of {} {probably}takes part in a call whose mask, {mask:#010x}, leaves it out",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::BarrierMisuse, message);
    let site = scene.site_label_on(
        "",
        format!("the mask names {} of the 32 lanes", mask.count_ones()),
    );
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
        Some(origin) if Some(&origin.at) == finding.site.as_ref() && !is_a_guess => {
            finding.blame(site)
        }
        _ => finding.mark(site),
    }
    finding.note("the GPU said only \"illegal instruction\"; cuwhy ran the launch's threads again to find this");
    Some(finding.helped("name every lane that makes the call: 0xffffffff for a whole warp"))
}
