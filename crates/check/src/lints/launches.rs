//! Launches that no GPU takes.

use cuwhy_rules::{Draft, number};

use crate::evaluate::{Evaluator, Given, Number};

const BLOCK_LIMITS: [i128; 3] = [1024, 1024, 64];
const GRID_LIMITS: [i128; 3] = [i32::MAX as i128, 65_535, 65_535];
/// The most that any GPU gives a block, even on request.
const SHARED_LIMIT: i128 = 227 << 10;

fn problem(
    grid: &[Number; 3],
    block: &[Number; 3],
    shared: Option<i128>,
) -> Option<(String, &'static str)> {
    const MORE_BLOCKS: &str = "use smaller blocks, and more of them";
    let threads = block
        .iter()
        .filter_map(Number::constant)
        .fold(1, i128::saturating_mul);
    if threads > 1024 {
        return Some((
            format!(
                "{} threads in a block, and no GPU takes more than 1,024",
                number(threads)
            ),
            MORE_BLOCKS,
        ));
    }
    let sizes = [("block", block, BLOCK_LIMITS), ("grid", grid, GRID_LIMITS)].into_iter();
    let mut axes = sizes.flat_map(|(noun, sizes, limits)| {
        sizes
            .iter()
            .zip(limits)
            .zip(['x', 'y', 'z'])
            .map(move |it| (noun, it))
    });
    let of_size = axes.find_map(|(noun, ((size, limit), axis))| match size.constant()? {
        0 => Some((
            format!("a {noun} whose size in {axis} is 0"),
            "round the size up, and skip the launch when there is nothing to do",
        )),
        size => (size > limit).then(|| {
            (
                format!(
                    "a {noun} of {} in {axis}, and no GPU takes more than {}",
                    number(size),
                    number(limit)
                ),
                "put the long side in x",
            )
        }),
    });
    of_size.or_else(|| {
        let size = shared.filter(|&it| it > SHARED_LIMIT)?;
        Some((
            format!(
                "{} bytes of shared memory, and no GPU gives more than {}",
                number(size),
                number(SHARED_LIMIT)
            ),
            MORE_BLOCKS,
        ))
    })
}

impl Evaluator<'_> {
    /// Returns whether a GPU may take it.
    pub(crate) fn check_launch(
        &mut self,
        given: &Given,
        grid: &[Number; 3],
        block: &[Number; 3],
        shared: Option<i128>,
    ) -> bool {
        let Some((problem, help)) = problem(grid, block, shared) else {
            return true;
        };
        if self.state.guard == 0 {
            let draft = Draft::new(
                "invalid-launch",
                format!("`{}` is launched with {problem}", given.call.name),
            );
            let draft = draft
                .mark(
                    given.at,
                    "<<<",
                    "the kernel does not run, and only `cudaGetLastError` says so",
                )
                .help(help);
            self.report_as(self.mark_path(draft), given.at, true, None);
        }
        false
    }

    /// For a kernel that is not followed, and is taken to use all its pointers.
    pub(crate) fn check_arguments(&mut self, given: &Given) {
        for (index, value) in given
            .values
            .iter()
            .enumerate()
            .filter(|_| self.thread.is_none())
            .collect::<Vec<_>>()
        {
            let Some(id) = value
                .pointer()
                .map(|it| it.object)
                .filter(|&it| self.is_out_of_the_gpus_reach(it) && given.pointee(index).is_some())
            else {
                continue;
            };
            let draft = Draft::new(
                "host-pointer-on-device",
                format!(
                    "`{}` is given {}, which is the CPU's memory",
                    given.call.name,
                    self.title(id)
                ),
            );
            let draft = self.mark_origin(
                draft.mark(
                    given.at,
                    &given.name(index),
                    "the GPU gets a host address here",
                ),
                id,
            );
            self.report(
                draft.help("copy it to a block from `cudaMalloc` and give that"),
                given.at,
            );
        }
    }
}
