//! The PTX that checks kernels on a GPU: ptxas must accept it, and in the emulator it must compute the same as the
//! original, and report a bad access before making it.
#![cfg(test)]

mod common;

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use common::{Program, fatbin};
use cuwhy_abi::bounds::{Bounds, Shared};
use cuwhy_abi::kernels::{Mailbox, Report, Verdict};
use cuwhy_abi::proof;
use cuwhy_evidence::Problem;
use cuwhy_ptx::rewrite::{Refusal, Rewritten, Variant, rewrite};
use cuwhy_ptx::{Module, parse};

const VARIANTS: [Variant; 2] = [
    Variant {
        is_for_graph: false,
        is_tolerant: false,
        has_cache_hints: false,
        keeps_products_apart: false,
    },
    Variant {
        is_for_graph: true,
        is_tolerant: false,
        has_cache_hints: false,
        keeps_products_apart: false,
    },
];

fn compile(source: &str, flags: &str) -> [(Module, String); 1] {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    let folder = tempfile::tempdir().unwrap();
    let status = Command::new("nvcc")
        .current_dir(&folder)
        .args(["-w", "-ptx", "-o", "out.ptx"])
        .args(flags.split_whitespace())
        .arg(source)
        .status();
    assert!(
        status
            .expect("run the tests with `cargo xtask test`")
            .success()
    );
    let text = std::fs::read_to_string(folder.path().join("out.ptx")).unwrap();
    [(parse(&text).unwrap(), text)]
}

fn kernels(module: &Module) -> impl Iterator<Item = &str> {
    module
        .functions
        .iter()
        .filter(|it| it.is_kernel && it.has_body)
        .map(|it| it.name.as_str())
}

#[test]
fn ptxas_accepts_every_rewritten_kernel() {
    let (folder, mut refused) = (tempfile::tempdir().unwrap(), Vec::new());
    let programs = "../cuwhy/tests/programs";
    for (source, flags) in [
        ("tests/checked.cu".into(), "-G"),
        ("tests/checked.cu".into(), ""),
        (format!("{programs}/kernels.cu"), "-arch=sm_90"),
        (format!("{programs}/faults.cu"), "-lineinfo"),
        (format!("{programs}/hardware.cu"), "-arch=sm_90"),
    ] {
        let units = compile(&source, flags);
        for (kernel, &variant) in kernels(&units[0].0).zip(VARIANTS.iter().cycle()) {
            match rewrite(
                &units,
                kernel,
                Variant {
                    has_cache_hints: true,
                    ..variant
                },
            ) {
                Ok(rewritten) => {
                    std::fs::write(folder.path().join("in.ptx"), rewritten.text).unwrap()
                }
                Err(refusal) => {
                    refused.push(matches!(refusal, Refusal::Recursive(_)));
                    continue;
                }
            }
            let output = Command::new("ptxas")
                .current_dir(&folder)
                .args(["-arch=sm_90", "-c", "in.ptx"])
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{kernel}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
    // `calls` uses function pointers, and `deep` recurses.
    assert_eq!(refused, [false, true]);
}

struct Outcome {
    arrays: Vec<u8>,
    /// The verdict, and the address's distance from the pointer.
    report: Option<(u64, u64)>,
    problem: Option<Problem>,
}

fn upload(program: &mut Program, to: u64, bytes: &[u8]) {
    let from = program.store(bytes);
    program.call("cudaMemcpy", &[to, from, bytes.len() as u64, 1]);
}

/// The table with these blocks in it, as the agent would copy it.
fn table(blocks: [u64; 3]) -> Vec<u8> {
    static TABLE: Mutex<Bounds> = Mutex::new(Bounds::EMPTY);
    let mut table = TABLE.lock().unwrap();
    blocks.iter().for_each(|&start| table.add(start, 256));
    let Shared {
        pages,
        numbers,
        blocks,
        has_touching_blocks,
    } = &table.shared;
    let pages = pages
        .iter()
        .flat_map(|page| [page.first, page.mask, page.tag, page.other])
        .flat_map(u32::to_le_bytes);
    pages
        .chain(numbers.iter().flat_map(|it| it.to_le_bytes()))
        .chain(blocks.as_flattened().iter().flat_map(|it| it.to_le_bytes()))
        .chain(has_touching_blocks.to_le_bytes())
        .collect()
}

fn run(
    text: &str,
    kernel: &str,
    checked: Option<(&Rewritten, &[u8])>,
    excess: u32,
) -> (Outcome, [u64; 3]) {
    let mut program = Program::default();
    let blocks @ [a, b, rows] = [256; 3].map(|bytes| program.allocate(bytes));
    let table = program.allocate(size_of::<Shared>() as u64);
    // The trap makes every later copy fail, so the mailbox is the host's own memory, as it is on a GPU.
    let host_mailbox = program.store(&[0; size_of::<Mailbox>()]);
    program.call(
        "cudaHostRegister",
        &[host_mailbox, size_of::<Mailbox>() as u64],
    );
    let values: Vec<_> = (0..64)
        .flat_map(|index| ((index * 37 % 64) as f32 + 0.3).to_le_bytes())
        .collect();
    [
        (a, &values[..]),
        (b, &values[..]),
        (rows, [a, b].map(u64::to_le_bytes).as_flattened()),
    ]
    .iter()
    .for_each(|(to, bytes)| upload(&mut program, *to, bytes));

    let wrapper = program.wrap(&fatbin(text.as_bytes()));
    let mut arguments: Vec<Vec<u8>> = blocks
        .iter()
        .map(|it| it.to_le_bytes().into())
        .chain([excess.to_le_bytes().into()])
        .collect();
    if let Some((rewritten, bytes)) = checked {
        upload(&mut program, table, bytes);
        let (links, values) = (
            program.register("__cudaRegisterVar", wrapper, "cuwhy_links"),
            program.store_words(&[table, host_mailbox, 1]),
        );
        program.call("cudaMemcpyToSymbol", &[links, values, 24, 0, 1]);
        let bounds = rewritten
            .roots
            .iter()
            .flat_map(|&[index, _]| [blocks[index as usize], blocks[index as usize] + 256]);
        arguments.push(
            [1, 0]
                .into_iter()
                .chain(bounds)
                .flat_map(u64::to_le_bytes)
                .collect(),
        );
    }
    let handle = program.register("__cudaRegisterFunction", wrapper, kernel);
    program.launch(handle, [1, 64, 64], &arguments);

    let back = program.store(&[0; 512]);
    [(back, a), (back + 256, b)]
        .iter()
        .for_each(|&(to, from)| _ = program.call("cudaMemcpy", &[to, from, 256, 2]));
    let field = |offset: usize| {
        u64::from_le_bytes(
            program
                .load(
                    host_mailbox + (offset_of!(Mailbox, reports) + offset) as u64,
                    8,
                )
                .try_into()
                .unwrap(),
        )
    };
    let distance =
        field(offset_of!(Report, address)).wrapping_sub(field(offset_of!(Report, pointer)));
    let report = Some((field(offset_of!(Report, verdict)), distance)).filter(|it| it.0 != 0);
    let arrays = program.load(back, 512);
    (
        Outcome {
            arrays,
            report,
            problem: program
                .host
                .incidents
                .pop()
                .and_then(|it| it.fault)
                .map(|it| it.problem),
        },
        blocks,
    )
}

/// One block of 64 threads, with blocks of 256 bytes.
struct Launch<'a>(&'a Rewritten, u64);

impl proof::Launch for Launch<'_> {
    fn size(&self, index: u8) -> u64 {
        [1, 1, 1, 64, 1, 1, 64][usize::from(index)]
    }

    fn parameter(&self, index: u8, _offset: u16, _bytes: u8) -> u64 {
        [1 << 40, 2 << 40, 3 << 40, self.1][usize::from(index)]
    }

    fn bounds(&self, root: u8) -> [u64; 2] {
        let start = self.parameter(self.0.roots[usize::from(root)][0] as u8, 0, 8);
        [start, start + 256]
    }
}

#[test]
fn a_proof_holds_for_regular_kernels_and_never_for_a_bad_launch() {
    for flags in ["", "-G"] {
        let (units, mut proven) = (compile("tests/checked.cu", flags), Vec::new());
        for kernel in kernels(&units[0].0) {
            let rewritten = rewrite(&units, kernel, Variant::default()).unwrap();
            let holds = |excess| {
                let steps = rewritten.proof.as_ref();
                steps.is_some_and(|it| {
                    proof::holds(
                        it,
                        &Launch(&rewritten, excess),
                        &mut [proof::Range::NONE; _],
                    )
                })
            };
            // `-G` merges the local arrays, for the checks too.
            assert!(
                !(1..4).any(holds) || (kernel, flags) == ("local", "-G"),
                "{kernel} {flags}"
            );
            proven.extend(holds(0).then_some(kernel));
        }
        let regular = [
            "neighbours",
            "loop",
            "shared",
            "local",
            "misaligned",
            "strided",
            "backwards",
            "tiled",
        ];
        assert!(flags == "-G" || proven == regular, "{proven:?}");
    }
}

#[test]
fn a_checked_kernel_computes_the_same_and_stops_before_a_bad_access() {
    let units = compile("tests/checked.cu", "");
    let bytes = table(run(&units[0].1, "loop", None, 0).1);
    for (kernel, variant) in
        kernels(&units[0].0).flat_map(|kernel| VARIANTS.map(|variant| (kernel, variant)))
    {
        let rewritten = rewrite(&units, kernel, variant).unwrap();
        let checked = |excess| run(&rewritten.text, kernel, Some((&rewritten, &bytes)), excess).0;
        let (original, good, bad) = (run(&units[0].1, kernel, None, 0).0, checked(0), checked(1));
        assert!(
            !rewritten.is_partial
                && original.problem.is_none()
                && original.arrays.iter().any(|&byte| byte != 0),
            "{kernel}"
        );
        assert_eq!(
            (good.arrays, good.report),
            (original.arrays, None),
            "{kernel} {variant:?} {:?}",
            good.problem
        );
        assert!(
            matches!(bad.problem, Some(Problem::Trap)),
            "{kernel} {variant:?}: {:?}",
            bad.problem
        );
        assert_eq!(
            bad.report.map(|it| it.0),
            Some(Verdict::Bad as u64),
            "{kernel} {variant:?}"
        );
        let expected = [
            ("indirect", 256),
            ("loaded", 256),
            ("shared", 256),
            ("called", 256),
            ("local", 32),
            ("misaligned", 1),
        ];
        assert!(
            expected
                .iter()
                .all(|&(name, distance)| name != kernel || bad.report.unwrap().1 == distance),
            "{kernel}: {:?}",
            bad.report
        );
    }
}

#[test]
fn a_kernel_may_wait_only_if_it_polls_in_a_loop() {
    let may_wait = |body: &str| {
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 flag) {{
.reg .b64 %a; .reg .b32 %v; .reg .pred %p; ld.param.u64 %a, [flag];\nAGAIN: {body}\nret; }}"
        );
        rewrite(&[(parse(&text).unwrap(), text)], "k", Variant::default())
            .unwrap()
            .may_wait
    };
    let repeat = "setp.eq.u32 %p, %v, 0; @%p bra AGAIN;";
    for poll in [
        "ld.volatile.global.u32 %v, [%a];",
        "atom.global.cas.b32 %v, [%a], 0, 1;",
        "membar.gl; ld.global.u32 %v, [%a];",
    ] {
        assert!(
            may_wait(&format!("{poll} {repeat}")) && !may_wait(poll),
            "{poll}"
        );
    }
    assert!(!may_wait(&format!(
        "ld.global.u32 %v, [%a]; red.global.add.u32 [%a], 1; {repeat}"
    )));
}
