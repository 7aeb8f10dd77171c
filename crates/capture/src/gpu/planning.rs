//! Answers the agent's question about a kernel: with its checked copy and its proof, or with nothing and a gap.

use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cuwhy_abi::kernels::PARAMETERS;
use cuwhy_abi::plan::{Plan, PlanAnswer, PlanQuestion, RootPlace};
use cuwhy_cuda::{Address, Bytes};
use cuwhy_debuginfo::{CodeLanguage, KnownCode, demangle, is_users};
use cuwhy_evidence::Gap;
use cuwhy_ptx::rewrite::{Refusal, Variant};
use zerocopy::IntoBytes;

use super::authorship::{self, KernelAuthor};
use super::cache;
use super::checker::{Checker, Planned};
use super::stop::Stop;
use super::summary::Summary;
use crate::modules;
use crate::observe::Observer;
use crate::os::ptrace;

const NAME_LIMIT: usize = 1 << 20;

impl Checker {
    pub(crate) fn plan(&mut self, stop: Stop, observer: &Observer, plan: Address) {
        let Some(question) = stop.memory.value::<PlanQuestion>(plan) else {
            return;
        };
        let code = match observer.binary_of_current_launch() {
            Some(wrapper) => Some(self.registered_code(stop, wrapper)),
            None => self.code.get(&question.owner).cloned(),
        };
        let name = stop.memory.c_string(question.name.0, NAME_LIMIT);
        let places = question.parameters().unwrap_or(&question.parameters);
        let mut planned = Planned {
            name: String::from_utf8_lossy(&name).into_owned(),
            code,
            library: None,
            architecture: question.architecture,
            ptx_architecture: question.ptx_architecture,
            variant: Variant {
                is_for_graph: question.is_for_graph != 0,
                has_cache_hints: question.architecture >= 80,
                is_tolerant: stop.allowances.has_kernel_kinds(),
                ..Variant::default()
            },
            parameter_places: places
                .iter()
                .map(|place| place.offset as usize..place.offset as usize + place.size as usize)
                .collect(),
            to_cache: None,
        };

        let mut answer = PlanAnswer::default();
        if self.plans.is_empty() {
            stop.image.overhear_driver(stop.thread);
        }
        planned.library = authorship::library_of(stop, &planned);
        if let Some(library) = &planned.library {
            self.gaps.push(Gap::LibraryKernels(library.clone()));
        } else if question.parameters().is_none() {
            self.gaps
                .push(planned.gap(format!("it has more than {PARAMETERS} parameters")));
        } else {
            match self.deliver(stop, &mut planned, &question) {
                Ok(delivered) => {
                    let name = demangle(planned.name.as_bytes());
                    let is_users = is_users(KnownCode {
                        language: CodeLanguage::Device,
                        function: Some(&name),
                        ..KnownCode::default()
                    });
                    let author = authorship::of_users_kernel(stop, observer, &planned);
                    answer = PlanAnswer {
                        wants_previews: match author {
                            KernelAuthor::Triton => false,
                            KernelAuthor::Python => true,
                            KernelAuthor::Other => is_users,
                        }
                        .into(),
                        takes_arrays: (author != KernelAuthor::Other).into(),
                        ..delivered
                    };
                }
                Err(refusal) => self.gaps.push(planned.gap(reason(refusal, &planned))),
            }
        }
        self.plans.push(planned);
        answer.number = self.plans.len() as u64;
        let place = plan + Bytes(offset_of!(Plan, answer) as u64);
        ptrace::write_memory(stop.thread, place.0, answer.as_bytes());
    }

    /// Puts the kernel's code in the program.
    fn deliver(
        &mut self,
        stop: Stop,
        planned: &mut Planned,
        question: &PlanQuestion,
    ) -> Result<PlanAnswer, Refusal> {
        let key = cache_key(stop, planned, question);
        let (summary, code) = match Summary::recall(&key) {
            Some(cached) => cached,
            None => {
                let rewritten = planned.rewrite(stop.thread)?;
                let (summary, code) = Summary::of(rewritten, &planned.ptx(stop.thread)?.options);
                summary.keep(&key, &code);
                (summary, code)
            }
        };
        if !summary.is_compiled {
            planned.to_cache = Some((key, summary.clone()));
        }
        for omission in &summary.omissions {
            self.gaps.push(planned.gap(omission));
        }
        let answer = answer_with(stop, &summary, code);
        answer.ok_or_else(|| Refusal::Unsupported("could not be given memory".into()))
    }
}

/// It completes a gap about the kernel.
fn reason(refusal: Refusal, planned: &Planned) -> String {
    let is_made_at_run_time = planned
        .code
        .as_ref()
        .is_some_and(|code| code.is_made_at_run_time);
    match refusal {
        Refusal::NoPtx if is_made_at_run_time => {
            "it was loaded from memory as machine code, with no PTX; compile it with line info, if it is yours".into()
        }
        Refusal::NoPtx => "there is no PTX for this GPU; build with `-arch=native`, \
                           or add `-gencode arch=compute_XX,code=compute_XX`"
            .into(),
        Refusal::OtherPtx { missing } => format!(
            "its only PTX is for another GPU, and may be other code; add `-gencode arch={missing},code={missing}`"
        ),
        Refusal::Recursive(_) => {
            "it is recursive, and checks could overflow its stack; use `--emulate`".into()
        }
        Refusal::Unsupported(what) => format!("it {what}; try `--emulate`"),
    }
}

/// A hash of all that decides the compiled copy: the code, the GPU, the driver and cuwhy itself.
fn cache_key(stop: Stop, planned: &Planned, question: &PlanQuestion) -> String {
    let stamp = |path: &Path| {
        let file = path.metadata().ok()?;
        Some((file.len(), file.mtime(), file.mtime_nsec()))
    };
    let driver = stop
        .image
        .modules
        .iter()
        .find(|module| modules::is_driver(module));
    let inputs = (
        planned.code.as_ref().map(|code| code.hash(stop.thread)),
        [planned.architecture, planned.ptx_architecture],
        planned.variant,
        [question.registers, question.original_registers],
        driver.map(|driver| (driver.name(), stamp(&driver.path))),
        stamp(Path::new("/proc/self/exe")),
    );
    cache::hash(&[format!("{inputs:?}").as_bytes(), planned.name.as_bytes()])
}

fn answer_with(stop: Stop, summary: &Summary, code: Vec<u8>) -> Option<PlanAnswer> {
    let code_size = Bytes(code.len() as u64);
    let mut image = code;
    for name in &summary.variables {
        image.extend(name.bytes());
        image.push(0);
    }
    let mut answer = PlanAnswer {
        image: stop.hand_over(&image)?,
        image_size: Bytes(image.len() as u64),
        code_size,
        is_compiled: summary.is_compiled.into(),
        optimisation: summary.optimisation.into(),
        cache_mode: summary.cache_mode.into(),
        may_wait: summary.may_wait.into(),
        needs_table: summary.needs_table.into(),
        root_count: summary.roots.len() as u32,
        variable_count: summary.variables.len() as u64,
        ..PlanAnswer::default()
    };
    if let Some(steps) = &summary.proof {
        answer.proof = stop.hand_over(steps.as_bytes())?;
        answer.proof_steps = steps.len() as u64;
    }
    for (place, &[parameter, offset]) in answer.roots.iter_mut().zip(&summary.roots) {
        *place = RootPlace { parameter, offset };
    }
    Some(answer)
}
