//! The blocks of a cluster. They are numbered one after another, run on one core, and start together.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::launch::{EmulatedLaunch, coordinates};
use super::worker::Worker;
use crate::lanes::predicate_bits;
use crate::routine::ClusterConstant;

/// What a block has of its cluster.
pub(super) struct Membership {
    /// The shared memory of each block, by rank.
    pub memories: Arc<[Vec<AtomicU32>]>,
    pub rank: usize,
}

impl Membership {
    /// One for each block of a new cluster.
    pub(super) fn of_new_cluster(worker: &Worker) -> Vec<Self> {
        let ranks = 0..worker.launch.blocks_per_cluster() as usize;
        let zeros = |_| {
            (0..worker.shared.words())
                .map(|_| AtomicU32::default())
                .collect()
        };
        let memories: Arc<[_]> = ranks.clone().map(zeros).collect();
        ranks
            .map(|rank| Self {
                memories: memories.clone(),
                rank,
            })
            .collect()
    }
}

impl EmulatedLaunch<'_> {
    fn cluster_size(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    fn cluster_counts(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis] / self.cluster_size()[axis])
    }

    pub(super) fn blocks_per_cluster(&self) -> u64 {
        self.cluster_size().into_iter().map(u64::from).product()
    }

    /// The cluster's index in the grid, and the block's in the cluster.
    fn indices(&self, block: u64) -> [[u32; 3]; 2] {
        let blocks = self.blocks_per_cluster();
        [
            coordinates(block / blocks, self.cluster_counts()),
            coordinates(block % blocks, self.cluster_size()),
        ]
    }

    pub(super) fn index_of_clustered(&self, block: u64) -> [u32; 3] {
        let [of_cluster, in_cluster] = self.indices(block);
        std::array::from_fn(|axis| of_cluster[axis] * self.cluster_size()[axis] + in_cluster[axis])
    }

    #[inline(never)]
    pub(super) fn cluster_value(&self, constant: ClusterConstant, block: u64) -> u64 {
        let [of_cluster, in_cluster] = self.indices(block);
        match constant {
            ClusterConstant::Index(axis) => of_cluster[axis as usize].into(),
            ClusterConstant::Count(axis) => self.cluster_counts()[axis as usize].into(),
            ClusterConstant::Block(axis) => in_cluster[axis as usize].into(),
            ClusterConstant::Size(axis) => self.cluster_size()[axis as usize].into(),
            ClusterConstant::Rank => block % self.blocks_per_cluster(),
            ClusterConstant::Blocks => self.blocks_per_cluster(),
            ClusterConstant::IsExplicit => predicate_bits(self.cluster.is_some()),
        }
    }
}
