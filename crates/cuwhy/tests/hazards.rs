//! Wrong answers with no crash: races, misused barriers, unset values and unordered streams.
#![cfg(test)]

mod common;

use common::scenarios::{self, Detail};
use common::*;
use cuwhy_rules::{Kind, Report, Severity};

const FLAGS: &str = "-g -lineinfo -arch=sm_90";

#[test]
fn races_and_misused_barriers_are_told_from_correct_code() {
    scenarios::assert_explained_when_emulated("races", FLAGS, "debug", Detail::Words);
}

#[test]
fn unordered_work_and_unset_values_are_told_from_correct_code() {
    scenarios::assert_explained_when_emulated("streams", FLAGS, "debug", Detail::Words);
}

#[test]
fn kernels_that_are_built_for_debugging_get_the_same_kinds() {
    scenarios::assert_explained_when_emulated(
        "races",
        "-g -G -arch=sm_90",
        "unoptimised",
        Detail::Kind,
    );
}

fn emulate_source(source: &str, options: &[&str]) -> (Outcome, Report) {
    let folder = folder_of(&[("a.cu", source)]);
    nvcc(folder.path(), FLAGS, "a.cu".as_ref());
    let unhide_the_gpu = ["--emulate", "env", "-u", "CUDA_VISIBLE_DEVICES", "./a.out"];
    diagnose(folder.path(), &[options, &unhide_the_gpu].concat())
}

#[test]
fn one_run_lists_each_cause_once_and_goes_on_to_its_end() {
    let source = "#include <cstdio>
        __global__ void add(int *total) { *total += threadIdx.x; }
        __global__ void vote(int *votes) { votes[threadIdx.x] = __ballot_sync(1, true); }
        int main() {
            int *values;
            cudaMalloc(&values, 128);
            cudaMemset(values, 0, 128);
            for (int round = 0; round < 3; round++) add<<<4, 64>>>(values), vote<<<1, 32>>>(values);
            puts(\"done\");
        }";
    let kinds =
        |report: Report| Vec::from_iter(report.findings.into_iter().map(|finding| finding.kind));
    let (outcome, report) = emulate_source(source, &[]);
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (Some(1), "done\n")
    );
    assert_eq!(kinds(report), [Kind::DataRace, Kind::BarrierMisuse]);

    let (outcome, report) = emulate_source(
        source,
        &["--allow", "data-race:add", "--allow", "barrier-misuse"],
    );
    assert_eq!((outcome.status, report.allowed), (Some(0), 2));
}

#[test]
fn a_nan_is_a_note_once_it_is_downloaded() {
    let program = |downloaded: &str| {
        format!(
            "__global__ void divide(float *x, float *y, float by) {{
                x[threadIdx.x] = (threadIdx.x - 3.0f) / (threadIdx.x * by - 3);
                y[threadIdx.x] = 1;
            }}
            int main() {{
                float *x, *y, host[8];
                cudaMalloc(&x, 32);
                cudaMalloc(&y, 32);
                divide<<<1, 8>>>(x, y, 1);
                cudaMemcpy(host, {downloaded}, 32, cudaMemcpyDeviceToHost);
            }}"
        )
    };
    let (outcome, report) = emulate_source(&program("x"), &[]);
    let [finding] = &report.findings[..] else {
        panic!("{}", outcome.stderr);
    };
    assert_eq!(
        (outcome.status, finding.severity),
        (Some(0), Severity::Advice)
    );
    assert_holds(&outcome.stderr, "the quotient of 0.0 and 0.0 is NaN");
    assert_holds(&outcome.stderr, "thread 3 of block 0");
    assert_eq!(emulate_source(&program("y"), &[]).1.findings, []);
}

#[test]
fn a_race_beyond_the_sample_is_a_stated_gap_that_deep_closes() {
    let source = "__global__ void fill(int *values) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            values[blockIdx.x + 1 == gridDim.x ? 0 : i] = i;
        }
        int main() {
            int *values;
            cudaMalloc(&values, 4 << 20);
            fill<<<4096, 256>>>(values);
        }";
    let (outcome, report) = emulate_source(source, &[]);
    assert_eq!(report.findings, []);
    assert_holds(&outcome.stderr, "not checked: some races");
    assert_holds(&report.not_checked.join("\n"), "races in the later blocks");
    assert_eq!(
        emulate_source(source, &["--deep"]).1.findings[0].kind,
        Kind::DataRace
    );
}

#[test]
fn a_callback_may_hand_a_result_to_another_thread() {
    let program = |hand_over: &str| {
        format!(
            "#include <thread>
        int *pinned, seen;
        void read(void *) {{ std::thread([] {{ cudaSetDevice(0), seen = *pinned; }}).join(); }}
        int main() {{
            int *values;
            cudaMalloc(&values, 4), cudaMemset(values, 0, 4), cudaMallocHost(&pinned, 4);
            cudaMemcpyAsync(pinned, values, 4, cudaMemcpyDeviceToHost);
            {hand_over};
            cudaDeviceSynchronize();
        }}"
        )
    };
    let (_, report) = emulate_source(&program("cudaLaunchHostFunc(0, read, nullptr)"), &[]);
    assert_eq!(report.findings, []);
    let (_, report) = emulate_source(&program("read(nullptr)"), &[]);
    assert_eq!(report.findings[0].kind, Kind::StreamRace);
}

#[test]
fn a_look_before_an_atomic_is_no_race_and_one_after_it_is() {
    let program = |body: &str| {
        format!(
            "struct Stack {{ int size, top; }};
        __device__ __noinline__ int pop(Stack *stack) {{ {body} }}
        __global__ void drain(int *taken) {{
            __shared__ Stack stack;
            if (threadIdx.x == 0) stack.top = 40;
            __syncthreads();
            taken[threadIdx.x] = pop(&stack);
        }}
        int main() {{ int *taken; cudaMalloc(&taken, 256); drain<<<1, 64>>>(taken); }}"
        )
    };
    let (_, report) = emulate_source(
        &program("return stack->top < 0 ? -1 : atomicSub(&stack->top, 1);"),
        &[],
    );
    assert_eq!(report.findings, []);
    let (_, report) = emulate_source(
        &program("atomicSub(&stack->top, 1); return stack->top;"),
        &[],
    );
    assert_eq!(report.findings[0].kind, Kind::DataRace);
}
