//! Chooses the few threads of a launch that are followed one by one.

use super::kernels::Triple;
use super::{FollowedThread, Number};

/// The default is the launch's first thread.
#[derive(Default, PartialEq)]
pub(super) struct SampledThread {
    pub thread_index: Triple,
    pub block_index: Triple,
}

/// The first thread, the last ones, and those at the largest count that the kernel is given.
pub(super) fn samples(launch: &FollowedThread) -> Vec<SampledThread> {
    let mut samples = vec![SampledThread::default()];
    if launch.launched_at.is_none() {
        return samples;
    }
    let [_, _, block, grid] = &launch.coordinates;
    match (block[0].constant(), grid[0].constant()) {
        (Some(width @ 1..), Some(blocks)) => {
            let threads = width.saturating_mul(blocks);
            if let Some(count) = largest_count(launch, threads) {
                // The last thread with work to do, and the first with none.
                for index in [count - 1, count] {
                    if index < threads {
                        samples.push(SampledThread {
                            thread_index: along_x(index % width),
                            block_index: along_x(index / width),
                        });
                    }
                }
            }
        }
        // A grid that is rounded up may have work for only one thread of its last block.
        (Some(2..), None) => {
            for index in [0, 1] {
                samples.push(SampledThread {
                    thread_index: along_x(index),
                    block_index: last_of(grid),
                });
            }
        }
        _ => {}
    }
    samples.push(SampledThread {
        thread_index: last_of(block),
        block_index: last_of(grid),
    });
    samples.dedup();
    samples
}

/// Of the arguments that may say how many of the threads have work.
fn largest_count(launch: &FollowedThread, threads: i128) -> Option<i128> {
    let constants = launch
        .arguments
        .iter()
        .filter_map(|argument| argument.value.constant());
    constants
        .filter(|count| (2..=threads).contains(count))
        .max()
}

fn along_x(x: i128) -> Triple {
    [x.into(), Number::default(), Number::default()]
}

fn last_of(sizes: &Triple) -> Triple {
    sizes.each_ref().map(|size| size + -1)
}
