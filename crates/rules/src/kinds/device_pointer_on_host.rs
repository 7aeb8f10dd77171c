use cuwhy_evidence::{Crash, Memory, Place, Stack, Trigger};

use crate::diagnosis::Context;
use crate::source::{self, root_of};
use crate::words::{self, plural, quoted};
use crate::{Finding, Kind, circumstances};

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

const HELP: &str = "work on a host buffer and move the data with `cudaMemcpy`, or allocate with `cudaMallocManaged`";

/// Where no allocations are known, as in a core file. The driver sets aside the addresses of the GPU's memory.
fn guessed(context: &Context, crash: &Crash, place: &Place) -> Option<Finding> {
    let is_blind = crash.calls.is_none() && context.process.driver.loaded;
    let pointer = crash
        .pointer
        .as_ref()
        .filter(|it| is_blind && it.target == Place::Reserved && *place == Place::Reserved)?;
    let (name, verb) = (pointer.name.as_deref(), circumstances::verb(crash));
    let message = format!(
        "the CPU {verb} through {}, which probably points to GPU memory",
        quoted(name, "a pointer")
    );
    let mut finding = Finding::new(Kind::DevicePointerOnHost, message, &crash.stack);
    finding.blame(context.sources.label(
        crash.stack.user_location(),
        &[root_of(name.unwrap_or_default())],
        format!("the CPU {verb} through it here"),
    ));
    finding.note("it points into addresses that are set aside and can't be used, as those from `cudaMalloc` are");
    Some(finding.helped(HELP))
}

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let Trigger::Memory { place, .. } = &crash.trigger else {
        return None;
    };
    let Some(block) = place
        .live_block()
        .filter(|block| block.memory == Memory::Device)
    else {
        return guessed(context, crash, place);
    };
    let name = crash
        .pointer
        .as_ref()
        .and_then(|pointer| pointer.name.as_deref());
    let (pointer, verb) = (quoted(name, "a pointer"), circumstances::verb(crash));
    let mut finding = Finding::new(
        Kind::DevicePointerOnHost,
        format!("the CPU {verb} through {pointer}, which points to GPU memory"),
        &crash.stack,
    );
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
        let names_it = code
            .zip(name)
            .is_none_or(|(code, name)| source::find(code, root_of(name)).is_some());
        function(replaced).is_some()
            && names_it
            && (code.is_some() && name.is_some()
                || function(replaced) == function(&block.allocated))
    };
    let Some(replaced) = block.replaced.as_ref().filter(was_assigned) else {
        finding.blame(usage);
        finding.mark(sources.label(
            allocated,
            &[&block.allocator],
            format!("{} on the GPU", plural(block.size, "byte")),
        ));
        let callee = crash
            .pointer
            .as_ref()
            .and_then(|it| it.passed_to.as_ref())
            .map_or("", |(function, _)| function);
        let is_inside = |prefix| {
            crash
                .stack
                .0
                .iter()
                .take_while(|it| !it.is_users)
                .any(|it| {
                    it.function
                        .as_ref()
                        .is_some_and(|name| name.starts_with(prefix))
                })
        };
        return Some(finding.helped(match () {
            () if callee.starts_with("MPI_") || is_inside("PMPI_") || is_inside("MPI_") => "this MPI is not CUDA-aware: copy the data to a host buffer and send that, or use an MPI that was built with CUDA",
            () if callee.starts_with("cublas") => "cuBLAS reads scalars and writes single results on the CPU, unless `cublasSetPointerMode` says otherwise",
            () if is_inside("thrust::") => "Thrust takes a raw pointer to be the CPU's: wrap it with `thrust::device_pointer_cast`, or pass `thrust::device` first",
            () => HELP,
        }));
    };
    finding.blame(sources.label(
        allocated,
        &[&block.allocator],
        "this overwrites the host address with a GPU address",
    ));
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
