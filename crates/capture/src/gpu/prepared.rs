//! Remembers the kernels that a command has launched, and hands their plans over unasked when it is run again.
//!
//! A kernel's first launch would otherwise stop the program and load a copy, which takes as long as a hundred launches.

use std::collections::HashMap;
use std::mem::offset_of;
use std::path::PathBuf;
use std::rc::Rc;

use cuwhy_abi::ledger::Ledger;
use cuwhy_abi::plan::{CopyAnswer, PREPARED_PLANS, Plan, PlanQuestion, PreparedPlan};
use cuwhy_abi::proof::ProofParts;
use cuwhy_cuda::{Address, Bytes, OtherHandle};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use super::cache::{self, Cache};
use super::checker::{Checker, Planned, code_at};
use super::code::Code;
use super::stop::Stop;
use super::summary::KernelSummary;
use crate::observe::Observer;
use crate::procfs;

/// As it is kept in the cache, where all of their questions follow.
#[derive(Serialize, Deserialize)]
struct LaunchedKernel {
    /// The file that holds its code, and where in that.
    file: PathBuf,
    stamp: Option<[i64; 3]>,
    offset: u64,
    name: String,
    /// The parts of its proof that needed checks.
    checked: Option<u64>,
}

struct RememberedPlan {
    number: u64,
    question: PlanQuestion,
    checked: Option<ProofParts>,
}

struct HandedPlan {
    code: Rc<Code>,
    /// Where the agent reads its owners, and what they are.
    place: Address,
    owners: [OtherHandle; 2],
}

#[derive(Default)]
pub(super) struct PreparedPlans {
    /// The command's, once it has allocated something.
    key: Option<String>,
    handed: Vec<HandedPlan>,
    /// How often a library had been unloaded by then.
    generation: u64,
    remembered: Vec<RememberedPlan>,
    has_news: bool,
}

impl PreparedPlans {
    pub(super) fn remember(&mut self, number: u64, question: PlanQuestion) {
        if self.remembered.len() < PREPARED_PLANS {
            self.has_news = true;
            self.remembered.push(RememberedPlan {
                number,
                question,
                checked: None,
            });
        }
    }

    pub(super) fn remember_copy(&mut self, number: u64, checked: ProofParts) {
        if let Some(plan) = self
            .remembered
            .iter_mut()
            .find(|plan| plan.number == number)
        {
            self.has_news = true;
            plan.checked = Some(checked);
        }
    }

    /// Returns the code, if it is that of some of the plans.
    pub(super) fn note_loaded(
        &mut self,
        stop: Stop,
        owner: OtherHandle,
        image: Address,
    ) -> Option<Rc<Code>> {
        let mut found = None;
        for plan in &mut self.handed {
            if plan.code.address == image && self.generation == stop.image.generation {
                found = Some(plan.code.clone());
                plan.set_owners(stop, [owner; 2]);
            } else if plan.owners.contains(&owner) {
                // The handle has been given out again.
                plan.set_owners(stop, Default::default());
            }
        }
        found
    }

    pub(super) fn note_module(&mut self, stop: Stop, module: OtherHandle, library: OtherHandle) {
        for plan in &mut self.handed {
            if plan.owners[0] == library {
                plan.set_owners(stop, [library, module]);
            } else if plan.owners.contains(&module) {
                plan.set_owners(stop, Default::default());
            }
        }
    }
}

impl HandedPlan {
    fn set_owners(&mut self, stop: Stop, owners: [OtherHandle; 2]) {
        self.owners = owners;
        stop.write(self.place, owners.as_bytes());
    }
}

impl Checker {
    /// After an allocation. It does its work once.
    pub(crate) fn prepare(&mut self, stop: Stop, observer: &Observer) -> Option<()> {
        if self.prepared.key.is_some() {
            return None;
        }
        let program = procfs::executable(stop.thread);
        let command = (
            program.read_link().ok(),
            procfs::command_line(stop.thread),
            cache::stamp("/proc/self/exe".as_ref()),
        );
        let key = cache::hash(&[format!("{command:?}").as_bytes()]);
        let (kernels, questions) =
            Cache::recall::<Vec<LaunchedKernel>>(self.prepared.key.insert(key))?;
        if !self.plans.is_empty() {
            return None;
        }

        let (mut plans, mut codes) = (Vec::new(), Vec::new());
        let mut known_code = HashMap::new();
        let questions = questions.chunks_exact(size_of::<PlanQuestion>());
        for (kernel, question) in kernels.iter().zip(questions).take(PREPARED_PLANS) {
            let Some(address) = kernel.address(stop) else {
                continue;
            };
            let code: &Rc<Code> = known_code
                .entry(address)
                .or_insert_with(|| code_at(stop, address).into());
            let question = PlanQuestion::read_from_bytes(question).ok()?;
            if let Some(plan) = self.prepare_one(stop, observer, kernel, (code, question)) {
                plans.push(plan);
                codes.push(code.clone());
            }
        }
        let start = self.lasting.put(stop, plans.as_bytes())?;
        for (index, code) in codes.into_iter().enumerate() {
            let offset = index * size_of::<PreparedPlan>() + offset_of!(PreparedPlan, owners);
            self.prepared.handed.push(HandedPlan {
                code,
                place: start + Bytes(offset as u64),
                owners: Default::default(),
            });
        }
        self.prepared.generation = stop.image.generation;
        self.prepared.has_news = false;
        stop.set_in_ledger(
            offset_of!(Ledger, prepared_plans),
            &[start.0, plans.len() as u64],
        )
    }

    /// Only from the cache, and only if it brings no gap: it may not be launched this time.
    fn prepare_one(
        &mut self,
        stop: Stop,
        observer: &Observer,
        kernel: &LaunchedKernel,
        (code, mut question): (&Rc<Code>, PlanQuestion),
    ) -> Option<PreparedPlan> {
        let mut planned = Planned::new(stop, Some(code.clone()), kernel.name.clone(), &question);
        let (summary, steps) = Cache::recall::<KernelSummary>(&planned.cache_key(stop))?;
        if !summary.omissions.is_empty() {
            return None;
        }
        question.name = self
            .lasting
            .put(stop, format!("{}\0", kernel.name).as_bytes())?;
        let mut answer = self.answer(stop, observer, &mut planned, (&summary, &steps));
        let checked = kernel.checked.map(ProofParts);
        let mut cached = checked.and_then(|checked| planned.cached_copy(stop, checked));
        if checked.is_some() && cached.is_none() && !planned.is_users() {
            cached = planned.cached_copy(stop, ProofParts::ALL);
        }
        answer.number = self.add_plan(stop, planned);
        self.prepared.remember(answer.number, question.clone());

        let mut copy = None;
        if let Some(found) = cached.filter(|found| found.summary.omissions.is_empty()) {
            self.prepared.remember_copy(answer.number, found.checked);
            let is_early = found.summary.variables.is_empty();
            copy = Some(self.issue(stop, answer.number, found)?);
            self.copies.last_mut()?.is_early = is_early;
        }
        Some(PreparedPlan {
            owners: Default::default(),
            plan: Plan { question, answer },
            copy: copy.unwrap_or(CopyAnswer::NONE),
        })
    }

    /// For a process that is about to end.
    pub(crate) fn keep_launched_kernels(&mut self, stop: Stop) {
        let mut kernels: Vec<LaunchedKernel> = Vec::new();
        let mut questions: Vec<PlanQuestion> = Vec::new();
        // Of two that are alike the earlier was handed over, and did not fit.
        for plan in self.prepared.remembered.iter().rev() {
            let Some(kernel) = self.launched_kernel(stop, plan) else {
                continue;
            };
            let mut kept = kernels.iter().zip(&questions);
            let is_kept = kept.any(|(other, question)| {
                (&other.name, other.offset) == (&kernel.name, kernel.offset)
                    && question.is_like(&plan.question)
            });
            if !is_kept {
                kernels.push(kernel);
                questions.push(plan.question.clone());
            }
        }
        let has_news = std::mem::take(&mut self.prepared.has_news);
        if let Some(key) = self
            .prepared
            .key
            .as_ref()
            .filter(|_| has_news && !kernels.is_empty())
        {
            Cache::keep(key, &kernels, questions.as_bytes());
        }
    }

    /// `None` unless its code is in one of the program's files, and was seen to be loaded.
    fn launched_kernel(&self, stop: Stop, plan: &RememberedPlan) -> Option<LaunchedKernel> {
        let planned = self.planned(plan.number)?;
        let code = planned.code.as_ref()?;
        if !self.code.values().any(|loaded| Rc::ptr_eq(loaded, code)) {
            return None;
        }
        let mut modules = stop.image.modules.iter();
        let module = modules.find(|module| module.extent().contains(&code.address.0))?;
        Some(LaunchedKernel {
            file: module.path.clone(),
            stamp: cache::stamp(&module.path),
            offset: code.address.0 - module.extent().start,
            name: planned.name.clone(),
            checked: plan.checked.map(|checked| checked.0),
        })
    }
}

impl LaunchedKernel {
    /// Of its code, if the file is loaded and has not changed.
    fn address(&self, stop: Stop) -> Option<Address> {
        let mut modules = stop.image.modules.iter();
        let module = modules.find(|module| module.path == self.file)?;
        let is_same = self.stamp.is_some() && self.stamp == cache::stamp(&module.path);
        is_same.then(|| Address(module.extent().start) + Bytes(self.offset))
    }
}
