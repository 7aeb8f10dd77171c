use cuwhy_evidence::Problem;

use crate::kernel::Scene;
use crate::{Finding, Kind, Severity, Text, words};

pub(super) const EXPLANATION: &str = "\
A NaN or an infinity was downloaded from the GPU.

Such a value comes from 0 / 0, a division by 0, the root or the logarithm of a negative number, or a result that is too
large. Whatever is computed from it is one too, so it is seen far from where it began.

    mean[i] = sum[i] / count[i];               // NaN wherever both are 0

The report names the first operation of the run that made one. It is only advice, since a program may mean it.";

pub(crate) fn in_kernel(scene: &Scene) -> Option<Finding> {
    let Problem::NonFinite(made) = &scene.fault.problem else {
        return None;
    };
    let message = text!(
        "a NaN or an infinity is downloaded, and {} made the run's first",
        scene.kernel()
    );
    let mut finding = scene.finding(Kind::NotANumber, message);
    let operands = words::list(made.operands.iter().map(words::data));
    finding.mark(scene.site_label_on(
        "",
        text!(
            "the {} of {operands} is {}",
            Text::own(&made.operation),
            Text::own(&made.result)
        ),
    ));
    finding.mark(scene.context.sources.label(
        made.download.user_location(),
        &["cudaMemcpy"],
        "downloaded here",
    ));
    Some(
        finding
            .graded(Severity::Advice)
            .helped("if it is not meant, look at where these operands come from"),
    )
}
