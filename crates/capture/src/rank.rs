//! Which process of a parallel job this is.

/// What each launcher calls the rank and the number of ranks. One that starts another comes later.
const LAUNCHERS: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// `None` outside a job of several processes.
pub fn rank(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    let number = |name| variable(name)?.parse::<u32>().ok();
    for (rank, size) in LAUNCHERS {
        if let Some(rank) = number(rank)
            && number(size).is_some_and(|size| size > 1)
        {
            return Some(rank);
        }
    }
    None
}
