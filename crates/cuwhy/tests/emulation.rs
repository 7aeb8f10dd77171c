//! `--emulate`: its results against a GPU's, the bugs that it finds, and what it refuses.
#![cfg(test)]

mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use common::scenarios::{self, Detail};
use common::*;
use tempfile::TempDir;
use xtask::instructions;

/// Compiled code takes over only in long kernels, so short ones ask for it.
const ENGINES: [&str; 2] = ["both", "compiler"];

fn emulate(program: &Path, scenario: &str) -> Outcome {
    emulate_with("both", program, scenario)
}

fn emulate_with(engine: &str, program: &Path, scenario: &str) -> Outcome {
    run(cuwhy()
        .env("CUWHY_TEST_ENGINE", engine)
        .arg("--emulate")
        .arg(program)
        .arg(scenario)
        .env_remove("CUDA_VISIBLE_DEVICES"))
}

fn recorded(name: &str) -> String {
    fs::read_to_string(programs().join(format!("../recorded/{name}.txt"))).unwrap()
}

#[track_caller]
fn assert_prints_as_on_a_gpu(name: &str, flags: &str) {
    let (program, expected) = (build(name, flags), recorded(name));
    for (scenario, expected) in expected
        .split("== ")
        .skip(1)
        .map(|part| part.split_once('\n').unwrap())
    {
        for engine in ENGINES {
            let outcome = emulate_with(engine, &program, scenario);
            let story = format!("{scenario} with {flags} and {engine}:\n{}", outcome.stderr);
            assert_eq!(outcome.stdout, expected, "{story}");
            assert!(name != "kernels" || outcome.status == Some(0), "{story}");
        }
    }
}

#[test]
fn the_runtime_answers_as_a_gpu_does() {
    assert_prints_as_on_a_gpu("runtime", FOR_THE_GPU);
}

#[test]
fn correct_kernels_compute_what_a_gpu_does_however_they_are_built() {
    for flags in [
        FOR_THE_GPU,
        "-rdc=true --compress-mode=speed",
        "-G --no-compress",
        "-arch=sm_90 -Xlinker -s",
        "-lineinfo -gencode arch=compute_90,code=sm_90",
    ] {
        assert_prints_as_on_a_gpu("kernels", flags);
    }
}

#[test]
fn textures_give_a_gpus_results_and_their_misuse_is_explained() {
    assert_prints_as_on_a_gpu("textures", FOR_THE_GPU);
    check("textures", FOR_THE_GPU, Detail::Words);
}

#[test]
fn clusters_give_a_gpus_results_and_are_checked() {
    assert_prints_as_on_a_gpu("clusters", FOR_THE_GPU);
    check("clusters", FOR_THE_GPU, Detail::Words);
}

/// The flags that link a library of this name, whose functions must never run.
fn hollow_library(file: &str, functions: &[&str]) -> String {
    let mut source = String::new();
    for function in functions {
        source += &format!("int {function}() {{ abort(); }}\n");
    }
    let built = gcc(
        file,
        &source,
        &format!("-shared -fPIC -falign-functions=32 -Wl,-soname,{file}"),
    );
    let folder = env!("CARGO_TARGET_TMPDIR");
    fs::copy(built.path().join(file), Path::new(folder).join(file)).unwrap();
    format!("-Xlinker --no-as-needed,{folder}/{file},-rpath,{folder}")
}

#[test]
fn cublas_and_curand_give_a_gpus_results_and_their_misuse_is_explained() {
    let source = fs::read_to_string(programs().join("math_libraries.cu")).unwrap();
    let declared = |prefix: &str| -> Vec<&str> {
        let names = source
            .lines()
            .filter_map(|line| line.strip_prefix("int ")?.split('(').next());
        names.filter(|name| name.starts_with(prefix)).collect()
    };
    let blas = hollow_library("libcublas.so.13", &declared("cublas"));
    let random = hollow_library("libcurand.so.10", &declared("curand"));
    let flags = format!("{FOR_THE_GPU} {blas} {random}");
    assert_prints_as_on_a_gpu("math_libraries", &flags);
    check("math_libraries", &flags, Detail::Words);
}

#[test]
fn the_driver_api_answers_as_a_gpu_does_and_runs_nvrtcs_code() {
    let Ok(nvrtc) = std::env::var("CUWHY_TEST_NVRTC") else {
        return skip(
            "the driver API",
            "there is no NVRTC; run `cargo xtask test`",
        );
    };
    let folder = Path::new(&nvrtc).parent().unwrap().display();
    let driver = hollow_library("libcuda.so.1", &[]);
    let flags = format!(
        "{FOR_THE_GPU} -I{folder}/../include {driver} \
         -Xlinker {nvrtc},--disable-new-dtags,-rpath,{folder},--unresolved-symbols=ignore-all,-E"
    );
    assert_prints_as_on_a_gpu("contexts", &flags);
    check("contexts", &flags, Detail::Words);
}

#[test]
fn each_instruction_gives_a_gpus_results() {
    let (folder, forms) = (
        TempDir::new().unwrap(),
        instructions::forms(&fs::read_to_string(programs().join("instructions.txt")).unwrap()),
    );
    fs::write(folder.path().join("all.cu"), instructions::program(&forms)).unwrap();
    nvcc(
        folder.path(),
        "-gencode arch=compute_90,code=compute_90 -o all",
        Path::new("all.cu"),
    );
    for engine in ENGINES {
        assert_instructions_agree(engine, &folder.path().join("all"), &forms);
    }
}

fn assert_instructions_agree(engine: &str, program: &Path, forms: &[String]) {
    let output = cuwhy()
        .env("CUWHY_TEST_ENGINE", engine)
        .arg("--emulate")
        .arg(program)
        .env_remove("CUDA_VISIBLE_DEVICES")
        .output()
        .unwrap();
    let (ours, theirs) = (
        instructions::summary(forms, &output.stdout),
        recorded("instructions"),
    );
    assert_eq!(
        ours.lines().count(),
        theirs.lines().count(),
        "{}",
        text(&output.stderr)
    );

    let agree = |(ours, theirs): &(&str, &str)| match ours
        .split_once(" ~ ")
        .zip(theirs.split_once(" ~ "))
    {
        None => ours == theirs,
        Some(((form, ours), (_, theirs))) => {
            // The PTX manual bounds these errors, in absolute terms near a function's zeros.
            let relative = if form.contains("f16") || form.contains("tanh") {
                1e-2
            } else {
                2e-6
            };
            let absolute = if ["sin", "cos", "lg2", "f16"]
                .iter()
                .any(|name| form.contains(name))
            {
                2e-6
            } else {
                3e-45
            };
            let is_close = |(a, b): (&str, &str)| {
                let (x, y): (f64, f64) = (a.parse().unwrap(), b.parse().unwrap());
                a == b || y.is_finite() && (x - y).abs() <= absolute + relative * y.abs()
            };
            ours.split(' ').zip(theirs.split(' ')).all(is_close)
        }
    };
    let different: Vec<_> = ours
        .lines()
        .zip(theirs.lines())
        .filter(|pair| !agree(pair))
        .collect();
    assert!(different.is_empty(), "{different:#?}");
}

#[test]
fn thrust_and_cub_give_right_answers() {
    let program = build("libraries", "-arch=compute_90");
    for engine in ENGINES {
        let outcome = emulate_with(engine, &program, "reduce_scan_and_sort");
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    }
}

fn check(file: &str, flags: &str, detail: Detail) {
    scenarios::assert_explained_when_emulated(file, flags, "emulated", detail);
}

#[test]
fn each_form_of_allocation_and_copy_is_checked() {
    check("transfers", FOR_THE_GPU, Detail::Words);
}

#[test]
fn each_thread_has_a_default_stream_of_its_own() {
    assert_prints_as_on_a_gpu("per_thread", xtask::recordings::PER_THREAD_STREAMS);
}

#[test]
fn kernel_bugs_are_explained() {
    check("faults", FOR_THE_GPU, Detail::Words);
}

#[test]
fn kernel_bugs_have_their_kinds_without_debug_info() {
    check("faults", "", Detail::Kind);
}

#[test]
fn slips_behind_a_helper_class_are_explained() {
    check("layers", FOR_THE_GPU, Detail::Words);
}

#[test]
fn bugs_in_asynchronous_copies_are_explained() {
    check("async_copies", FOR_THE_GPU, Detail::Words);
}

#[test]
fn tensor_cores_and_newer_instructions_are_right_and_checked() {
    check("tensor_cores", FOR_THE_GPU, Detail::Words);
}

#[test]
fn work_that_waits_for_the_cpu_or_another_stream_ends() {
    check("waiting", FOR_THE_GPU, Detail::Words);
}

#[test]
fn work_that_is_shared_among_cores_or_queued_keeps_its_order() {
    check("much_work", FOR_THE_GPU, Detail::Words);
    let outcome = emulate(
        &build("much_work", FOR_THE_GPU),
        "blocks_print_in_order_up_to_a_fault",
    );
    let watching = emulate(
        &build("much_work", FOR_THE_GPU),
        "launches_whose_work_the_cpu_can_see_are_not_queued",
    );
    assert_eq!(watching.stdout, "all seen\n", "{}", watching.stderr);
    let blocks = (0..3000).chain(0..3000).chain(0..=2500);
    assert!(
        outcome
            .stdout
            .lines()
            .eq(blocks.map(|block| block.to_string())),
        "{}",
        outcome.stderr
    );
}

#[test]
fn kernels_that_launch_kernels_give_a_gpus_results_and_are_checked() {
    let flags = format!("{FOR_THE_GPU} -rdc=true");
    check("children", &flags, Detail::Words);
    assert_prints_as_on_a_gpu("children", &flags);
}

#[test]
fn several_gpus_are_kept_apart() {
    let program = build("several_gpus", FOR_THE_GPU);
    for scenario in scenarios::of("several_gpus", "emulated") {
        let report = scenarios::emulated_with(&["--gpus", "2"], &[], &program, &scenario.name);
        assert_eq!(
            scenarios::complaint(&scenario, &report, Detail::Words),
            None
        );
    }
}

#[test]
fn programs_that_lean_on_the_gpus_rules_end_as_they_do_there() {
    check("progress", FOR_THE_GPU, Detail::Words);
}

#[test]
fn a_build_for_another_gpu_gets_that_gpus_limits() {
    for (flags, expected) in [
        (FOR_THE_GPU, "9.0 900 2048 232448 fits\n"),
        ("-arch=sm_75", "7.5 750 1024 65536 too much\n"),
        (
            "-gencode arch=compute_75,code=compute_75 -gencode arch=compute_80,code=compute_80",
            "8.0 800 2048 166912 fits\n",
        ),
        ("-arch=sm_120", "12.0 1200 1536 101376 too much\n"),
    ] {
        let outcome = emulate(&build("progress", flags), "prints_its_limits");
        assert_eq!(outcome.stdout, expected, "{}", outcome.stderr);
    }
}

#[test]
fn a_time_limit_says_how_long_the_launch_would_have_taken() {
    let program = build("unemulated", DEBUG);
    for (scenario, words) in [
        ("takes_years", "the whole launch would take about"),
        ("never_ends", "none of its blocks had ended"),
    ] {
        let mut command = cuwhy();
        command
            .args(["--emulate", "--timeout", "3"])
            .arg(&program)
            .arg(scenario);
        assert_holds(
            &run(command.env_remove("CUDA_VISIBLE_DEVICES")).stderr,
            words,
        );
    }
}

#[test]
fn host_bugs_that_need_a_gpu_are_explained() {
    check("gpu", FOR_THE_GPU, Detail::Words);
}

#[test]
fn a_hidden_fault_ends_the_run_unless_it_is_allowed() {
    let program = build("faults", FOR_THE_GPU);
    let allowing = |allowance| {
        let mut command = cuwhy();
        let outcome = run(command
            .args(["--emulate", "--allow", allowance])
            .arg(&program)
            .arg("last_block_has_no_guard")
            .env_remove("CUDA_VISIBLE_DEVICES"));
        (outcome.status, outcome.stdout)
    };
    assert_eq!(
        allowing("kernel-out-of-bounds:unguarded"),
        (Some(0), "saved the results\n".into())
    );
    assert_eq!(
        allowing("kernel-out-of-bounds:another"),
        (Some(1), String::new())
    );
    assert_eq!(allowing("stack-overflow"), (Some(1), String::new()));
}

#[track_caller]
fn assert_stopped(outcome: &Outcome, words: &str) {
    assert_eq!(outcome.status, Some(125), "{}", outcome.stderr);
    assert_holds(&outcome.stderr, words);
}

#[test]
fn what_is_not_emulated_stops_the_run_by_name() {
    let program = build("unemulated", DEBUG);
    assert_stopped(
        &emulate(&program, "texture_instruction"),
        "(textures and surfaces) at",
    );
    let outcome = emulate(&program, "runtime_function");
    assert_stopped(&outcome, "`cudaIpcGetMemHandle` is not emulated");
    assert_eq!(outcome.stdout, "the user's own function ran\n");
    assert_stopped(
        &emulate(
            &build("unemulated", "-gencode arch=compute_90,code=sm_90"),
            "order_matters",
        ),
        "no PTX",
    );
    assert_stopped(
        &emulate(
            &build("unemulated", "-Xlinker -s -Xcompiler -no-pie,-fno-pie"),
            "order_matters",
        ),
        "is stripped",
    );
}

#[test]
fn a_library_that_needs_a_gpu_stops_the_run_only_when_it_is_called() {
    for (library, function, words) in [
        ("libcufft.so.12", "cufftPlan1d", "cuFFT is not emulated"),
        (
            "libcublas.so.13",
            "cublasStrsm_v2",
            "`cublasStrsm` is not emulated",
        ),
    ] {
        let mock = gcc(
            library,
            &format!("int {function}() {{ return 0; }}"),
            "-shared -fPIC",
        );
        let source = format!("int main(int count) {{ return count > 1 && {function}(); }}");
        let app = gcc(
            "app",
            &source,
            &mock.path().join(library).display().to_string(),
        );
        assert_stopped(&emulate(&app.path().join("app"), "call"), words);
        assert_eq!(
            run(cuwhy().arg("--emulate").arg(app.path().join("app"))).status,
            Some(0)
        );
    }
}

#[test]
fn a_damaged_fatbin_is_an_error() {
    let mut bytes = fs::read(build("unemulated", DEBUG)).unwrap();
    let zstd: Vec<_> = (0..bytes.len() - 64)
        .filter(|&at| bytes[at..].starts_with(b"\x28\xb5\x2f\xfd"))
        .collect();
    for at in zstd {
        bytes[at + 4..at + 64].fill(0xff);
    }
    let folder = TempDir::new().unwrap();
    executable(folder.path(), "app", bytes);
    assert_stopped(
        &emulate(&folder.path().join("app"), "order_matters"),
        "fatbin is damaged",
    );
}

#[test]
fn racing_blocks_give_the_same_result_every_time() {
    let results: Vec<_> = (0..4)
        .map(|_| emulate(&build("unemulated", DEBUG), "order_matters").stdout)
        .collect();
    assert!(
        results[0].starts_with("0x1.9") && results.iter().all(|result| *result == results[0]),
        "{results:?}"
    );
}

#[test]
fn an_interrupt_says_where_the_kernel_was() {
    // A test runner may have SIGINT ignored, which the program would inherit.
    let mut command = command("env");
    command
        .args(["--default-signal=INT", CUWHY, "--emulate"])
        .arg(build("unemulated", DEBUG))
        .arg("never_ends")
        .env_remove("CUDA_VISIBLE_DEVICES");
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let busy_ticks = || {
        fs::read_to_string(format!("/proc/{}/stat", child.id()))
            .unwrap()
            .split(' ')
            .nth(13)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    while busy_ticks() < 30 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    run(common::command("sh").args(["-c", &format!("kill -s INT {}", child.id())]));
    let outcome = Outcome::from(child.wait_with_output().unwrap());
    assert_holds(&outcome.stderr, "warning[interrupted]: kernel `endless`");
    assert_holds(&outcome.stderr, "while (*flag == 0)");
    assert_eq!(outcome.status, Some(130));
}

#[test]
fn the_closing_line_says_what_emulation_leaves_out_and_when_it_would_help() {
    assert_holds(
        &emulate(&build("unemulated", DEBUG), "order_matters").stderr,
        "timings, which are not a GPU's",
    );
    for scenario in ["wrong_numbers", "falls_back_to_malloc"] {
        assert_holds(
            &run(cuwhy().arg(build("calls", DEBUG)).arg(scenario)).stderr,
            "`cuwhy --emulate`",
        );
    }
}

#[test]
fn only_the_ptx_of_the_code_that_an_h100_would_run_is_emulated() {
    let emulated = |flags| {
        run(cuwhy()
            .env_remove("CUDA_VISIBLE_DEVICES")
            .arg("--emulate")
            .arg(build("targets", flags))
            .arg("prints_results"))
    };
    let other =
        emulated("-gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90");
    assert_eq!((other.status, other.stdout.as_str()), (Some(125), ""));
    assert_holds(
        &other.stderr,
        "add `-gencode arch=compute_90,code=compute_90`",
    );
    assert_holds(
        &emulated("-gencode arch=compute_75,code=compute_75 -gencode arch=compute_75,code=sm_90")
            .stdout,
        "750",
    );
    assert_holds(&emulated("-arch=sm_90a").stdout, "901");
}
