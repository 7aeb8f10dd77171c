//! Answers the agent's question about a kernel: with its proof and its pointers, or with nothing and a gap.

use std::mem::offset_of;
use std::path::Path;
use std::rc::Rc;

use cuwhy_abi::kernels::PARAMETERS;
use cuwhy_abi::plan::{Plan, PlanAnswer, PlanQuestion, RootPlace};
use cuwhy_cuda::{Address, Bytes};
use cuwhy_debuginfo::{CodeLanguage, KnownCode, demangle, is_users};
use cuwhy_evidence::Gap;
use cuwhy_ptx::rewrite::{Refusal, Variant};
use zerocopy::IntoBytes;

use super::authorship::{self, KernelAuthor};
use super::cache::{self, Cache};
use super::checker::{Checker, Planned};
use super::code::Code;
use super::stop::Stop;
use super::summary::{KernelSummary, RegisterUse};
use crate::modules;
use crate::observe::Observer;

const NAME_LIMIT: usize = 1 << 20;

impl Planned {
    pub(super) fn new(
        stop: Stop,
        code: Option<Rc<Code>>,
        name: String,
        question: &PlanQuestion,
    ) -> Self {
        let places = question.parameters().unwrap_or(&question.parameters);
        Self {
            name,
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
            registers: RegisterUse {
                original: question.original_registers,
                room: question.register_room,
            },
            may_wait: false,
        }
    }

    /// A hash of all but the kernel's name that decides what is made of it: the code, the GPU, the driver and cuwhy itself.
    pub(super) fn family(&self, stop: Stop) -> String {
        let mut modules = stop.image.modules.iter();
        let driver = modules.find(|module| modules::is_driver(module));
        let inputs = (
            self.code.as_ref().map(|code| code.hash(stop.thread)),
            [self.architecture, self.ptx_architecture],
            self.variant,
            driver.map(|driver| (driver.name(), cache::stamp(&driver.path))),
            cache::stamp(Path::new("/proc/self/exe")),
        );
        cache::hash(&[format!("{inputs:?}").as_bytes()])
    }

    /// Otherwise it is from a library of headers.
    pub(super) fn is_users(&self) -> bool {
        is_users(KnownCode {
            language: CodeLanguage::Device,
            function: Some(&demangle(self.name.as_bytes())),
            ..KnownCode::default()
        })
    }

    pub(super) fn cache_key(&self, stop: Stop) -> String {
        cache::hash(&[self.family(stop).as_bytes(), self.name.as_bytes()])
    }

    /// With the proof's steps, if it has any.
    fn summarise(&self, stop: Stop) -> Result<(KernelSummary, Vec<u8>), Refusal> {
        let key = self.cache_key(stop);
        if let Some(cached) = Cache::recall(&key) {
            return Ok(cached);
        }
        let rewritten = self.rewrite(stop.thread)?;
        let summary = KernelSummary::of(&rewritten);
        // With no accesses there are no steps, and the proof still holds.
        let steps = rewritten
            .proof
            .map(|steps| [&steps[..], &[[0, 0]]].concat());
        let steps = steps.unwrap_or_default();
        Cache::keep(&key, &summary, steps.as_bytes());
        Ok((summary, steps.as_bytes().to_vec()))
    }
}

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
        let name = String::from_utf8_lossy(&name).into_owned();
        let mut planned = Planned::new(stop, code, name, &question);

        let mut answer = PlanAnswer::default();
        planned.library = authorship::library_of(stop, &planned);
        if let Some(library) = &planned.library {
            self.gaps.push(Gap::LibraryKernels(library.clone()));
        } else if question.parameters().is_none() {
            self.gaps
                .push(planned.gap(format!("it has more than {PARAMETERS} parameters")));
        } else {
            match planned.summarise(stop) {
                Ok((summary, steps)) => {
                    let omissions = summary.omissions.iter();
                    self.gaps
                        .extend(omissions.map(|omission| planned.gap(omission)));
                    answer = self.answer(stop, observer, &mut planned, (&summary, &steps));
                }
                Err(refusal) => self.gaps.push(planned.gap(reason(refusal, &planned))),
            }
        }
        answer.number = self.add_plan(stop, planned);
        if answer.has_copies != 0 {
            self.prepared.remember(answer.number, question);
        }
        let place = plan + Bytes(offset_of!(Plan, answer) as u64);
        stop.write(place, answer.as_bytes());
    }

    /// Returns its number.
    pub(super) fn add_plan(&mut self, stop: Stop, planned: Planned) -> u64 {
        if self.plans.is_empty() {
            stop.image.overhear_driver(stop.thread);
        }
        self.plans.push(planned);
        self.plans.len() as u64
    }

    /// All of it but the number. It puts the proof in the program.
    pub(super) fn answer(
        &mut self,
        stop: Stop,
        observer: &Observer,
        planned: &mut Planned,
        (summary, steps): (&KernelSummary, &[u8]),
    ) -> PlanAnswer {
        planned.may_wait = summary.may_wait;
        let author = authorship::of_users_kernel(stop, observer, planned);
        let wants_previews = match author {
            KernelAuthor::Triton => false,
            KernelAuthor::Python => true,
            KernelAuthor::Other => planned.is_users(),
        };
        let mut answer = PlanAnswer {
            has_copies: 1,
            may_wait: summary.may_wait.into(),
            needs_table: summary.needs_table.into(),
            root_count: summary.roots.len() as u32,
            wants_previews: wants_previews.into(),
            takes_arrays: (author != KernelAuthor::Other).into(),
            ..PlanAnswer::default()
        };
        for (place, &[parameter, offset]) in answer.roots.iter_mut().zip(&summary.roots) {
            *place = RootPlace { parameter, offset };
        }
        if !steps.is_empty() {
            answer.proof = self.lasting.put(stop, steps).unwrap_or_default();
            answer.proof_steps = (steps.len() / size_of::<[u64; 2]>()) as u64;
        }
        answer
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
