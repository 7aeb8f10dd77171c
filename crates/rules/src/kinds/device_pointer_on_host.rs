use cuwhy_evidence::{Crash, Memory, Stack, Trigger};

use crate::diagnosis::Context;
use crate::source::{self, root_of};
use crate::words::{self, plural, quoted};
use crate::{Finding, Kind, circumstances};

pub(crate) const KIND: Kind = Kind {
    name: "device-pointer-on-host",
    explanation: "\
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

Or allocate with cudaMallocManaged, whose memory both sides can use.",
};

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { place, .. } = &crash.trigger else { return None };
    let block = place.live_block().filter(|block| block.memory == Memory::Device)?;
    let name = crash.pointer.as_ref().and_then(|pointer| pointer.name.as_deref());
    let (pointer, verb) = (quoted(name, "a pointer"), circumstances::verb(crash));
    let mut finding =
        Finding::new(&KIND, format!("the CPU {verb} through {pointer}, which points to GPU memory"), &crash.stack);
    finding.note(format!(
        "it points into {}, which only kernels and CUDA's copy functions can reach",
        words::block(block)
    ));

    let (sources, allocated) = (context.sources, block.allocated.user_location());
    let usage = sources.label(
        crash.stack.user_location(),
        &[root_of(name.unwrap_or_default())],
        format!("the CPU {verb} through it here"),
    );
    // A pointer that was never set may hold any block's address, left on the stack by earlier code.
    let was_assigned = |replaced: &&Stack| {
        let function = |stack: &Stack| stack.user_frame().map(|frame| frame.function.clone());
        let code = replaced.user_location().and_then(|at| sources.code(at));
        let names_it = code.zip(name).is_none_or(|(code, name)| source::find(code, root_of(name)).is_some());
        function(replaced).is_some()
            && names_it
            && (code.is_some() && name.is_some() || function(replaced) == function(&block.allocated))
    };
    let Some(replaced) = block.replaced.as_ref().filter(was_assigned) else {
        finding.blame(usage);
        finding.mark(sources.label(
            allocated,
            &[&block.allocator],
            format!("{} on the GPU", plural(block.size, "byte")),
        ));
        return Some(finding.helped(
            "work on a host buffer and move the data with `cudaMemcpy`, or allocate with `cudaMallocManaged`",
        ));
    };
    finding.blame(sources.label(allocated, &[&block.allocator], "this overwrites the host address with a GPU address"));
    finding.mark(sources.label(
        replaced.user_location(),
        &["malloc", "calloc", "new"],
        "it pointed to this host memory before",
    ));
    finding.mark(usage);
    finding.note(format!("`{}` does not move a host block to the GPU: it makes a new block, and the address of the one allocated{} is lost", block.allocator, words::at(replaced)));
    Some(finding.helped(
        "use one pointer for the host's memory and another for the GPU's, and copy between them with `cudaMemcpy`",
    ))
}
