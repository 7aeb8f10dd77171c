//! The PTX that is taken out of machine code, held against the PTX that it was made from.
#![cfg(test)]

use std::fs;
use std::process::Command;

use cuwhy_ptx::cubin;
use cuwhy_ptx::ir::PtxModule;

const SOURCE: &str = "\
__device__ __forceinline__ void put(float *to, int i, float value) {
    to[i] = value;
}
__global__ void smooth(const float *from, float *to, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float left = from[i - 1];
    float right = from[i + 1];
    if (i < n)
        put(to, i, left + right);
}
__global__ void count(int *total) {
    atomicAdd(total + threadIdx.x, 1);
}
";

fn compiled(flags: &str) -> Vec<u8> {
    let folder = tempfile::Builder::new().prefix("cubins").tempdir().unwrap();
    fs::write(folder.path().join("k.cu"), SOURCE).unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.current_dir(&folder)
        .args(["k.cu", "-arch=sm_90", "-o", "out"])
        .args(flags.split(' '));
    assert!(nvcc.status().unwrap().success());
    fs::read(folder.path().join("out")).unwrap()
}

/// For each access to global memory, its lines from the innermost out.
fn lines_of_accesses(module: &PtxModule) -> Vec<Vec<u32>> {
    let mut accesses = Vec::new();
    for function in &module.functions {
        for (index, instruction) in function.instructions.iter().enumerate() {
            if instruction
                .access()
                .is_some_and(|access| access.space == cuwhy_ptx::ir::StateSpace::Global)
            {
                let frames = module.source_frames(function, index).into_iter();
                accesses.push(
                    frames
                        .filter_map(|frame| Some(frame.location?.line))
                        .collect(),
                );
            }
        }
    }
    accesses
}

#[test]
fn each_access_gets_its_lines_back() {
    let machine_code = compiled("-cubin -lineinfo");
    assert_eq!(
        cubin::size(&machine_code[..cubin::HEADER]),
        Some(machine_code.len())
    );
    let recovered = cuwhy_ptx::parse(&cubin::embedded_ptx(&machine_code).unwrap()).unwrap();
    let original =
        cuwhy_ptx::parse(&String::from_utf8(compiled("-ptx -lineinfo")).unwrap()).unwrap();
    assert!(lines_of_accesses(&original).contains(&vec![2, 9]));
    assert_eq!(lines_of_accesses(&recovered), lines_of_accesses(&original));
}

#[test]
fn the_ptx_that_is_taken_out_gives_the_same_machine_code() {
    let machine_code = compiled("-cubin -lineinfo");
    let module = cuwhy_ptx::parse(&cubin::embedded_ptx(&machine_code).unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), module.to_string()).unwrap();
    let mut ptxas = Command::new("ptxas");
    ptxas
        .current_dir(&folder)
        .args(["k.ptx", "-arch=sm_90", "-o", "out"]);
    assert!(ptxas.status().unwrap().success());
    assert!(cubin::is_same_code(
        &machine_code,
        &fs::read(folder.path().join("out")).unwrap()
    ));
}

#[test]
fn code_is_the_same_with_lines_and_another_with_other_options() {
    let plain = compiled("-cubin");
    assert_eq!(cubin::embedded_ptx(&plain), None);
    assert!(cubin::is_same_code(&plain, &compiled("-cubin -lineinfo")));
    let unoptimised = compiled("-cubin -Xptxas -O0");
    assert!(!cubin::is_same_code(&plain, &unoptimised));
    let options = cuwhy_ptx::assembler::AssemblerOptions::parse(
        &cubin::assembler_options(&unoptimised).unwrap(),
    );
    assert_eq!(options.unwrap().optimisation, Some(0));
}

#[test]
fn damage_anywhere_is_survived() {
    let machine_code = compiled("-cubin -lineinfo");
    let mut still_readable = 0;
    for (place, value) in (0..machine_code.len()).zip([0, 0x7f, 0x80, 0xff].into_iter().cycle()) {
        let mut damaged = machine_code.clone();
        damaged[place] = value;
        cubin::size(&damaged);
        cubin::assembler_options(&damaged);
        still_readable += usize::from(cubin::embedded_ptx(&damaged).is_some());
    }
    assert!((1..machine_code.len()).contains(&still_readable));
}
