use cuwhy_evidence::mistakes::{Buffer, DevicePointerOnHost, OverwrittenHostPointer, Spot};
use cuwhy_evidence::{Block, Crash, Memory, OriginMaking, Place, Trail, Trigger};

use crate::context::RunContext;
use crate::source::Sources;
use crate::words::{self, quoted};
use crate::{Finding, Kind, Picture, Severity, circumstances, usage};

pub(super) const EXPLANATION: &str = "\
Code on the CPU used a pointer to GPU memory.

cudaMalloc gives an address in the GPU's own memory. The CPU may hold that address and pass it to kernels and to
cudaMemcpy, but can't read or write through it.

    cudaMalloc(&x, n * sizeof(float));
    x[0] = 1;                                  // dies here

Keep two pointers, one for each side, and copy between them:

    float *h_x = (float *)malloc(n * sizeof(float));
    h_x[0] = 1;
    cudaMalloc(&d_x, n * sizeof(float));
    cudaMemcpy(d_x, h_x, n * sizeof(float), cudaMemcpyHostToDevice);

Or allocate with cudaMallocManaged, whose memory both sides can use.";

pub(super) fn word(sources: &Sources, facts: &DevicePointerOnHost) -> Finding {
    let probably = if facts.buffer.is_some() {
        ""
    } else {
        "probably "
    };
    let message = text!(
        "{}, which {probably}points to GPU memory",
        usage::deed(&facts.usage)
    );
    let mut finding = Finding::unplaced(Kind::DevicePointerOnHost, message);
    finding.note(match &facts.buffer {
        Some(buffer) => text!(
            "it points into {}, which only kernels and CUDA's copy functions can reach",
            words::buffer(buffer)
        ),
        None => "it points into addresses that are set aside and can't be used, as those from `cudaMalloc` are".into(),
    });
    finding.pictures.push(Picture::Sides {
        name: facts.usage.pointer.written().unwrap_or_default().into(),
        points_to_gpu: true,
        size: facts
            .buffer
            .as_ref()
            .and_then(|buffer| Some(buffer.size?.0)),
    });

    if let (Some(buffer), Some(replaced)) = (&facts.buffer, &facts.replaced) {
        blame_overwriting(sources, buffer, replaced, &mut finding);
        finding.mark(sources.used_here(&facts.usage));
        return finding;
    }
    finding.blame(sources.used_here(&facts.usage));
    if let Some(buffer) = &facts.buffer {
        finding.mark(sources.made_here(buffer));
    }
    finding.helped(help(&facts.inside))
}

/// Nothing has gone wrong yet, but the host block is lost.
pub(super) fn word_overwritten(sources: &Sources, facts: &OverwrittenHostPointer) -> Finding {
    let message = text!(
        "{} overwrites {}, the only pointer to a block of host memory",
        words::allocator(&facts.buffer),
        quoted(facts.buffer.name.as_deref(), "a variable")
    );
    let mut finding =
        Finding::unplaced(Kind::DevicePointerOnHost, message).graded(Severity::Warning);
    blame_overwriting(sources, &facts.buffer, &facts.replaced, &mut finding);
    finding
}

fn blame_overwriting(sources: &Sources, buffer: &Buffer, replaced: &Spot, finding: &mut Finding) {
    finding.blame(sources.buffer_label(
        buffer,
        "this overwrites the host address with a GPU address",
    ));
    finding.mark(sources.label(
        replaced.line.as_ref(),
        &["malloc", "calloc", "new"],
        "it pointed to this host memory before",
    ));
    finding.note(text!(
        "{} does not move a host block to the GPU: it makes a new block, and the address of the one allocated{} is lost",
        words::allocator(buffer),
        words::spot(replaced)
    ));
    finding.advise("use one pointer for the host's memory and another for the GPU's, and copy between them with `cudaMemcpy`");
}

fn help(inside: &[String]) -> &'static str {
    let is_inside = |prefix| inside.iter().any(|function| function.starts_with(prefix));
    if is_inside("MPI_") || is_inside("PMPI_") {
        "this MPI is not CUDA-aware: copy the data to a host buffer and send that, or use an MPI that was built with CUDA"
    } else if is_inside("cublas") {
        "cuBLAS reads scalars and writes single results on the CPU, unless `cublasSetPointerMode` says otherwise"
    } else if is_inside("thrust::") {
        "Thrust takes a raw pointer to be the CPU's: wrap it with `thrust::device_pointer_cast`, or pass `thrust::device` first"
    } else if ["memcpy", "memmove", "memset"].into_iter().any(is_inside) {
        "use `cudaMemcpy` or `cudaMemset`, or allocate with `cudaMallocManaged`"
    } else {
        "work on a host buffer and move the data with `cudaMemcpy`, or allocate with `cudaMallocManaged`"
    }
}

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { place, .. } = &crash.trigger else {
        return None;
    };
    let block = place
        .live_block()
        .filter(|block| block.memory == Memory::Device);
    if block.is_none() && !looks_like_gpu_memory(context, crash, place) {
        return None;
    }
    let name = usage::pointer_name(crash);
    let library_frames = crash.stack.0.iter().take_while(|frame| !frame.is_users);
    let mut inside: Vec<_> = library_frames
        .filter_map(|frame| frame.function.clone())
        .collect();
    if let Some((function, _)) = circumstances::passed_to(crash) {
        inside.push(function.into());
    }
    let facts = DevicePointerOnHost {
        usage: usage::of_crash(crash),
        buffer: block.map(|block| Buffer::of_block(block, name)),
        replaced: block.and_then(|block| replaced_allocation(block, &crash.trail)),
        inside,
    };
    Some(word(context.sources, &facts).seen_at(&crash.stack))
}

/// For when no allocations are known, as in a core file. The driver sets aside the addresses of the GPU's memory.
fn looks_like_gpu_memory(context: &RunContext, crash: &Crash, place: &Place) -> bool {
    let is_blind = crash.calls.is_none() && context.process.driver.loaded;
    let target = crash.pointer.as_ref().map(|pointer| &pointer.target);
    is_blind && *place == Place::Reserved && target == Some(&Place::Reserved)
}

/// A pointer that was never set may hold any block's address, left on the stack by earlier code. So
/// the replaced block counts only if the trail saw it stored there.
fn replaced_allocation(block: &Block, trail: &Trail) -> Option<Spot> {
    let stack = block.replaced.as_ref()?;
    let mut origins = trail.origins.iter();
    let was_seen = origins.any(|origin| {
        origin.making == OriginMaking::Overwritten && Some(&origin.at) == stack.user_location()
    });
    was_seen.then(|| Spot::of_stack(stack))
}
