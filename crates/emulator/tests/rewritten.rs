//! The PTX that checks kernels on a GPU: ptxas must accept it, and in the emulator it must compute
//! the same as the original, and report a bad access before making it.
#![cfg(test)]

mod common;

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use common::{Program, fatbin};
use cuwhy_abi::bounds::{Bounds, Shared};
use cuwhy_abi::kernels::{CheckReport, Mailbox, Verdict};
use cuwhy_abi::proof::{self, ProofLaunch, ProofParts, ValueRange};
use cuwhy_evidence::Problem;
use cuwhy_ptx::ir::PtxModule;
use cuwhy_ptx::rewrite::{Refusal, Rewritten, Variant, rewrite};

/// Each kernel of `checked.cu` runs as one block, and is given three blocks of memory.
const THREADS: u64 = 64;
const DYNAMIC_SHARED: u64 = 64;
const BLOCK_BYTES: u64 = 256;

const HOST_TO_DEVICE: u64 = 1;
const DEVICE_TO_HOST: u64 = 2;

struct CompiledSource {
    text: String,
    module: PtxModule,
}

impl CompiledSource {
    fn new(source: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let status = Command::new("nvcc")
            .current_dir(&folder)
            .args(["-w", "-ptx", "-o", "out.ptx"])
            .args(flags.split_whitespace())
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(source))
            .status()
            .expect("run the tests with `cargo xtask test`");
        assert!(status.success());
        let text = std::fs::read_to_string(folder.path().join("out.ptx")).unwrap();
        let module = cuwhy_ptx::parse(&text).unwrap();
        Self { text, module }
    }

    fn kernels(&self) -> impl Iterator<Item = &str> {
        let functions = self.module.functions.iter();
        let kernels = functions.filter(|function| function.is_kernel && function.has_body);
        kernels.map(|kernel| kernel.name.as_str())
    }

    fn rewrite(&self, kernel: &str, variant: Variant) -> Result<Rewritten, Refusal> {
        rewrite(std::slice::from_ref(&self.module), kernel, variant)
    }
}

#[test]
fn ptxas_accepts_every_rewritten_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let mut refusals = Vec::new();
    for (source, flags) in [
        ("tests/checked.cu", "-G"),
        ("tests/checked.cu", "-arch=sm_80"),
        ("../cuwhy/tests/programs/kernels.cu", "-arch=sm_90"),
        ("../cuwhy/tests/programs/faults.cu", "-lineinfo"),
        ("../cuwhy/tests/programs/async_copies.cu", "-arch=sm_90"),
        ("../cuwhy/tests/programs/hardware.cu", "-arch=sm_90"),
    ] {
        let compiled = CompiledSource::new(source, flags);
        for (number, kernel) in compiled.kernels().enumerate() {
            let variant = Variant {
                has_cache_hints: true,
                is_for_graph: number % 2 == 1,
                ..Variant::default()
            };
            match compiled.rewrite(kernel, variant) {
                Ok(copy) => std::fs::write(folder.path().join("in.ptx"), copy.text).unwrap(),
                Err(refusal) => {
                    refusals.push(refusal);
                    continue;
                }
            }
            let output = Command::new("ptxas")
                .current_dir(&folder)
                .args(["-arch=sm_90", "-c", "in.ptx"])
                .output()
                .unwrap();
            let complaints = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{kernel}: {complaints}");
        }
    }
    // `calls` uses function pointers, and `deep` recurses.
    assert!(
        matches!(
            refusals[..],
            [Refusal::Unsupported(_), Refusal::Recursive(_)]
        ),
        "{refusals:?}"
    );
}

/// What a checked kernel has written to the mailbox.
#[derive(Debug, PartialEq)]
struct MailedReport {
    verdict: u64,
    /// Of the address from the pointer.
    distance: u64,
}

struct KernelOutcome {
    /// The first two blocks.
    arrays: Vec<u8>,
    report: Option<MailedReport>,
    problem: Option<Problem>,
}

/// An emulated program with the memory that a kernel of `checked.cu` is given.
struct Testbed {
    program: Program,
    blocks: [u64; 3],
    mailbox: u64,
}

impl Testbed {
    fn new() -> Self {
        let mut program = Program::default();
        program.host.is_patient = true;
        let blocks = [BLOCK_BYTES; 3].map(|bytes| program.allocate(bytes));
        // The trap makes every later copy fail, so the mailbox is the host's own memory, as it is
        // on a GPU.
        let mailbox = program.store(&[0; size_of::<Mailbox>()]);
        program.call("cudaHostRegister", &[mailbox, size_of::<Mailbox>() as u64]);
        let mut testbed = Self {
            program,
            blocks,
            mailbox,
        };
        let values = (0..64).map(|index| (index * 37 % 64) as f32 + 0.3);
        let values: Vec<_> = values.flat_map(f32::to_le_bytes).collect();
        let [a, b, rows] = blocks;
        testbed.upload(a, &values);
        testbed.upload(b, &values);
        testbed.upload(rows, [a, b].map(u64::to_le_bytes).as_flattened());
        testbed
    }

    fn upload(&mut self, to: u64, bytes: &[u8]) {
        let from = self.program.store(bytes);
        self.program.call(
            "cudaMemcpy",
            &[to, from, bytes.len() as u64, HOST_TO_DEVICE],
        );
    }

    /// The table of bounds, as the agent would copy it. Every testbed has the same addresses.
    fn table(&self) -> Vec<u8> {
        static TABLE: Mutex<Bounds> = Mutex::new(Bounds::EMPTY);
        let mut table = TABLE.lock().unwrap();
        for start in self.blocks {
            table.add(start, BLOCK_BYTES);
        }
        let shared = &table.shared;
        let mut bytes = Vec::new();
        for page in &shared.pages {
            let words = [page.first, page.mask, page.tag, page.other];
            bytes.extend(words.map(u32::to_le_bytes).as_flattened());
        }
        bytes.extend(
            shared
                .numbers
                .iter()
                .flat_map(|number| number.to_le_bytes()),
        );
        bytes.extend(
            shared
                .blocks
                .iter()
                .flatten()
                .flat_map(|bound| bound.to_le_bytes()),
        );
        bytes.extend(shared.has_touching_blocks.to_le_bytes());
        bytes
    }

    fn run_original(mut self, text: &str, kernel: &str) -> KernelOutcome {
        let wrapper = self.program.wrap(&fatbin(text.as_bytes()));
        self.launch(wrapper, kernel, 0, None)
    }

    fn run_checked(
        mut self,
        copy: &Rewritten,
        kernel: &str,
        table: &[u8],
        excess: u32,
    ) -> KernelOutcome {
        let table_address = self.program.allocate(size_of::<Shared>() as u64);
        self.upload(table_address, table);
        let wrapper = self.program.wrap(&fatbin(copy.text.as_bytes()));
        let links = self
            .program
            .register("__cudaRegisterVar", wrapper, "cuwhy_links");
        let words = self.program.store_words(&[table_address, self.mailbox, 1]);
        self.program
            .call("cudaMemcpyToSymbol", &[links, words, 24, 0, HOST_TO_DEVICE]);
        // The launch's number and its doubts come before the bounds.
        let mut extra = vec![1, 0];
        for &[parameter, _] in &copy.roots {
            let start = self.blocks[parameter as usize];
            extra.extend([start, start + BLOCK_BYTES]);
        }
        let extra = extra.into_iter().flat_map(u64::to_le_bytes).collect();
        self.launch(wrapper, kernel, excess, Some(extra))
    }

    fn launch(
        mut self,
        wrapper: u64,
        kernel: &str,
        excess: u32,
        extra: Option<Vec<u8>>,
    ) -> KernelOutcome {
        let mut arguments = self
            .blocks
            .map(|start| start.to_le_bytes().to_vec())
            .to_vec();
        arguments.push(excess.to_le_bytes().into());
        arguments.extend(extra);
        let handle = self
            .program
            .register("__cudaRegisterFunction", wrapper, kernel);
        self.program
            .launch(handle, [1, THREADS, DYNAMIC_SHARED], &arguments);

        let mut arrays = Vec::new();
        for &block in &self.blocks[..2] {
            let back = self.program.store(&[0; BLOCK_BYTES as usize]);
            self.program
                .call("cudaMemcpy", &[back, block, BLOCK_BYTES, DEVICE_TO_HOST]);
            arrays.extend(self.program.load(back, BLOCK_BYTES as usize));
        }
        let fault = self
            .program
            .host
            .incidents
            .pop()
            .and_then(|incident| incident.fault);
        KernelOutcome {
            arrays,
            report: self.first_report(),
            problem: fault.map(|fault| fault.problem),
        }
    }

    fn first_report(&self) -> Option<MailedReport> {
        let field = |offset: usize| {
            let address = self.mailbox + (offset_of!(Mailbox, reports) + offset) as u64;
            u64::from_le_bytes(self.program.load(address, 8).try_into().unwrap())
        };
        let verdict = field(offset_of!(CheckReport, verdict));
        let address = field(offset_of!(CheckReport, address));
        let distance = address.wrapping_sub(field(offset_of!(CheckReport, pointer)));
        (verdict != 0).then_some(MailedReport { verdict, distance })
    }
}

/// A launch like a testbed's, as a proof sees it.
struct LaunchWithExcess<'a> {
    copy: &'a Rewritten,
    excess: u64,
}

impl ProofLaunch for LaunchWithExcess<'_> {
    fn size(&self, index: u8) -> u64 {
        [1, 1, 1, THREADS, 1, 1, DYNAMIC_SHARED][usize::from(index)]
    }

    fn parameter(&self, index: u8, _offset: u16, _bytes: u8) -> u64 {
        [1 << 40, 2 << 40, 3 << 40, self.excess][usize::from(index)]
    }

    fn bounds(&self, root: u8) -> [u64; 2] {
        let [parameter, _] = self.copy.roots[usize::from(root)];
        let start = self.parameter(parameter as u8, 0, 8);
        [start, start + BLOCK_BYTES]
    }
}

fn failed_parts(copy: &Rewritten, excess: u64) -> ProofParts {
    let launch = LaunchWithExcess { copy, excess };
    copy.proof.as_ref().map_or(ProofParts::ALL, |steps| {
        proof::failed_parts(steps, &launch, &mut vec![ValueRange::NONE; steps.len()])
    })
}

fn is_proved(copy: &Rewritten, excess: u64) -> bool {
    failed_parts(copy, excess) == ProofParts::NONE
}

#[test]
fn a_proof_holds_for_regular_kernels_and_never_for_a_bad_launch() {
    for flags in ["-arch=sm_80", "-G"] {
        let compiled = CompiledSource::new("tests/checked.cu", flags);
        let mut proved = Vec::new();
        for kernel in compiled.kernels() {
            let copy = compiled.rewrite(kernel, Variant::default()).unwrap();
            // `-G` merges the local arrays, for the checks too.
            if (kernel, flags) != ("local", "-G") {
                for excess in 1..4 {
                    assert!(!is_proved(&copy, excess), "{kernel} {flags} {excess}");
                }
            }
            if is_proved(&copy, 0) {
                proved.push(kernel);
            }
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
            "copied_from",
            "copied_to",
            "copy_of_nothing",
        ];
        assert!(flags == "-G" || proved == regular, "{proved:?}");
    }
}

#[test]
fn a_checked_kernel_computes_the_same_and_stops_before_a_bad_access() {
    let compiled = CompiledSource::new("tests/checked.cu", "-arch=sm_80");
    let table = Testbed::new().table();
    let mut spared_checks = 0;
    for kernel in compiled.kernels() {
        let original = Testbed::new().run_original(&compiled.text, kernel);
        assert!(original.problem.is_none(), "{kernel}");
        assert!(original.arrays.iter().any(|&byte| byte != 0), "{kernel}");
        let distance = match kernel {
            "indirect" | "loaded" | "shared" | "called" | "copied_from" | "copied_to" => {
                Some(BLOCK_BYTES)
            }
            "local" => Some(32),
            "misaligned" => Some(1),
            _ => None,
        };
        let whole = compiled.rewrite(kernel, Variant::default()).unwrap();
        let lean = failed_parts(&whole, 1).complement();
        for (is_for_graph, proved) in [
            (false, ProofParts::NONE),
            (true, ProofParts::NONE),
            (false, lean),
        ] {
            let variant = Variant {
                is_for_graph,
                proved,
                ..Variant::default()
            };
            let case = format!("{kernel} {variant:?}");
            let copy = compiled.rewrite(kernel, variant).unwrap();
            spared_checks += whole.sites.len() - copy.sites.len();
            assert_eq!(copy.omissions, [], "{case}");

            let good = Testbed::new().run_checked(&copy, kernel, &table, 0);
            assert_eq!(good.report, None, "{case}");
            assert_eq!(good.arrays, original.arrays, "{case}: {:?}", good.problem);

            let bad = Testbed::new().run_checked(&copy, kernel, &table, 1);
            assert!(
                matches!(bad.problem, Some(Problem::Trap)),
                "{case}: {:?}",
                bad.problem
            );
            let report = bad.report.expect(&case);
            assert_eq!(report.verdict, Verdict::Bad as u64, "{case}");
            if let Some(distance) = distance {
                assert_eq!(report.distance, distance, "{case}");
            }
        }
    }
    assert!(spared_checks >= 10, "{spared_checks}");
}
