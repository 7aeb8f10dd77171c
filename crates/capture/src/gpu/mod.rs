//! The supervisor's side of checking kernels on a GPU: it keeps track of the program's code, and makes the plans.

mod cache;
mod code;
mod faults;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use cuwhy_abi::kernels::Obstacle;
use cuwhy_abi::plan::{Plan, PlanAnswer, PlanQuestion, RootPlace};
use cuwhy_cuda::{Address, Bytes};
use cuwhy_debuginfo::{ReadMemory, demangle};
use cuwhy_evidence::Gap;
use cuwhy_ptx::rewrite::{Refusal, Rewritten, Variant, rewrite};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use crate::agent::Agent;
use crate::events::Allowances;
use crate::image::Image;
use crate::memory::Reader;
use crate::os::{Pid, ptrace};
use crate::{modules, procfs};
use cache::Cache;
use code::{Code, Ptx};

const NAME_LIMIT: usize = 1 << 20;
const NO_PTX: &str = "there is no PTX for this GPU; build with `-arch=native`, or add `-gencode arch=compute_XX,code=compute_XX`";

#[derive(Default)]
pub(crate) struct Checker {
    /// By the handle of a module or a library.
    code: HashMap<u64, Rc<Code>>,
    /// A plan's number is its index plus 1.
    plans: Vec<Planned>,
    reports_seen: u64,
    pub gaps: Vec<Gap>,
}

struct Planned {
    name: String,
    code: Option<Rc<Code>>,
    architecture: u32,
    /// As the driver gives it for its own code.
    ptx_architecture: u32,
    variant: Variant,
    parameter_sizes: Vec<u64>,
    /// Until it is compiled: its key in the cache, and what is kept with the code.
    to_cache: Option<(String, Summary)>,
}

/// What a launch needs to know of a rewritten kernel.
#[derive(Clone, Serialize, Deserialize)]
struct Summary {
    roots: Vec<[u32; 2]>,
    variables: Vec<String>,
    proof: Option<Vec<[u64; 2]>>,
    /// Otherwise the code is still PTX, since no launch has needed it.
    is_compiled: bool,
    needs_table: bool,
    /// Each completes a gap about the kernel.
    omissions: Vec<String>,
    optimisation: u8,
    cache_mode: u8,
    may_wait: bool,
}

/// One stop of one thread.
#[derive(Clone, Copy)]
pub(crate) struct Stop<'a> {
    pub thread: Pid,
    pub agent: Agent,
    pub image: &'a Image,
    pub memory: &'a Reader,
    pub allowances: &'a Allowances,
}

impl Summary {
    fn keep(&self, key: &str, code: &[u8]) -> Option<()> {
        Cache::open()?.put(
            key,
            &[&serde_json::to_vec(self).ok()?[..], b"\n", code].concat(),
        )
    }
}

impl Stop<'_> {
    /// Copies bytes into a new mapping in the program.
    fn hand_over(&self, bytes: &[u8]) -> Result<u64, Refusal> {
        let (protection, flags) = (
            (libc::PROT_READ | libc::PROT_WRITE) as u64,
            (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64,
        );
        let arguments = [0, bytes.len().max(1) as u64, protection, flags, u64::MAX, 0];
        let address = self
            .agent
            .system_call(self.thread, libc::SYS_mmap, arguments)
            .ok();
        let address = address
            .filter(|&address| ptrace::write_memory(self.thread, address, bytes) == bytes.len());
        address.ok_or_else(|| Refusal::Unsupported("could not be given memory".into()))
    }
}

impl Planned {
    fn ptx(&self, thread: Pid) -> Result<&Ptx, Refusal> {
        let unseen = || Refusal::Unsupported("was loaded in a way that cuwhy did not see".into());
        let ptx = self
            .code
            .as_ref()
            .ok_or_else(unseen)?
            .ptx(thread, self.architecture)?;
        if !ptx.architectures.is_empty() && !ptx.architectures.contains(&self.ptx_architecture) {
            return Err(Refusal::OtherPtx {
                missing: format!("compute_{}", self.ptx_architecture),
            });
        }
        Ok(ptx)
    }

    fn rewrite(&self, thread: Pid) -> Result<Rewritten, Refusal> {
        let ptx = self.ptx(thread)?;
        let variant = Variant {
            keeps_products_apart: ptx.options.keeps_products_apart,
            ..self.variant
        };
        rewrite(&ptx.units, &self.name, variant)
    }

    fn gap(&self, reason: impl Into<String>) -> Gap {
        let name = demangle(self.name.as_bytes());
        Gap::UncheckedKernel {
            kernel: name
                .split('<')
                .next()
                .unwrap_or_default()
                .rsplit("::")
                .next()
                .unwrap_or_default()
                .into(),
            reason: reason.into(),
        }
    }
}

impl Checker {
    pub(crate) fn loaded(&mut self, stop: Stop, handle: u64, address: u64) {
        let owner = stop
            .image
            .modules
            .iter()
            .find(|it| it.extent().contains(&address));
        let code = Code::at(
            address,
            owner.filter(|it| !it.is_users()).map(|it| it.name()),
            owner.is_none(),
        );
        // The program may free its buffer as soon as the call returns.
        if owner.is_none() {
            code.parts(stop.thread);
        }
        self.code.insert(handle, code.into());
    }

    pub(crate) fn loaded_file(&mut self, stop: Stop, handle: u64, name: u64) {
        let path = procfs::as_seen_by(
            stop.thread,
            OsStr::from_bytes(&stop.memory.c_string(name, 4096)).as_ref(),
        );
        let bytes = path.is_file().then(|| std::fs::read(path).ok()).flatten();
        self.code
            .insert(handle, Code::of_file(bytes.unwrap_or_default()).into());
    }

    pub(crate) fn alias(&mut self, module: u64, library: u64) {
        self.code
            .extend(self.code.get(&library).cloned().map(|code| (module, code)));
    }

    pub(crate) fn plan(&mut self, stop: Stop, address: u64) {
        let mut bytes = [0; size_of::<PlanQuestion>()];
        stop.memory.read(address, &mut bytes);
        let Ok(question) = PlanQuestion::read_from_bytes(&bytes) else {
            return;
        };
        let name = stop.memory.c_string(question.name.0, NAME_LIMIT);
        let places = question.parameters().unwrap_or(&question.parameters);
        let mut planned = Planned {
            name: String::from_utf8_lossy(&name).into_owned(),
            code: self.code.get(&question.owner.0).cloned(),
            architecture: question.architecture,
            ptx_architecture: question.ptx_architecture,
            variant: Variant {
                is_for_graph: question.is_for_graph != 0,
                has_cache_hints: question.architecture >= 80,
                is_tolerant: stop.allowances.has_kernel_kinds(),
                ..Variant::default()
            },
            parameter_sizes: places.iter().map(|place| place.size.into()).collect(),
            to_cache: None,
        };
        let registers = [question.registers, question.original_registers];
        let mut answer = PlanAnswer::default();
        match planned.code.as_ref().and_then(|code| code.library.clone()) {
            Some(library) => self.gaps.push(Gap::LibraryKernels(library)),
            None if question.parameters().is_none() => self.gaps.push(planned.gap("it has more than 128 parameters")),
            None => match self.deliver(stop, &mut planned, registers) {
                Ok(delivered) => answer = delivered,
                Err(Refusal::NoPtx) if planned.code.as_ref().is_some_and(|it| it.is_made_at_run_time) => {
                    self.gaps.push(planned.gap("it was loaded from memory as machine code, with no PTX"))
                }
                Err(Refusal::NoPtx) => self.gaps.push(planned.gap(NO_PTX)),
                Err(Refusal::OtherPtx { missing }) => self.gaps.push(planned.gap(format!(
                    "its only PTX is for another GPU, and may be other code; add `-gencode arch={missing},code={missing}`"
                ))),
                Err(Refusal::Recursive(_)) => {
                    self.gaps.push(planned.gap("it is recursive, and checks could overflow its stack; use `--emulate`"))
                }
                Err(Refusal::Unsupported(what)) => self.gaps.push(planned.gap(format!("it {what}; try `--emulate`"))),
            },
        }
        answer.number = self.plans.len() as u64 + 1;
        ptrace::write_memory(
            stop.thread,
            address + offset_of!(Plan, answer) as u64,
            answer.as_bytes(),
        );
        self.plans.push(planned);
    }

    /// Puts the kernel's code in the program.
    fn deliver(
        &mut self,
        stop: Stop,
        planned: &mut Planned,
        registers: [u32; 2],
    ) -> Result<PlanAnswer, Refusal> {
        let stamp = |path: &Path| {
            path.metadata()
                .ok()
                .map(|it| (it.len(), it.mtime(), it.mtime_nsec()))
        };
        let driver = stop
            .image
            .modules
            .iter()
            .find(|it| modules::is_driver(it))
            .map(|it| (it.name(), stamp(&it.path)));
        let inputs = (
            planned.code.as_ref().map(|it| it.hash(stop.thread)),
            planned.architecture,
            planned.ptx_architecture,
            planned.variant,
            registers,
            driver,
            stamp(Path::new("/proc/self/exe")),
        );
        let key = cache::hash(&[format!("{inputs:?}").as_bytes(), planned.name.as_bytes()]);
        let cached = Cache::open()
            .and_then(|cache| cache.get(&key))
            .and_then(|bytes| {
                let (summary, code) =
                    bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
                Some((serde_json::from_slice(summary).ok()?, code.to_vec()))
            });
        let (summary, mut image): (Summary, _) = match cached {
            Some(cached) => cached,
            None => {
                const FULL_OPTIMISATION: u8 = 4;
                let Rewritten {
                    text,
                    roots,
                    variables,
                    proof,
                    needs_table,
                    omissions,
                    is_debug,
                    may_wait,
                    ..
                } = planned.rewrite(stop.thread)?;
                let options = &planned.ptx(stop.thread)?.options;
                let summary = Summary {
                    roots,
                    variables,
                    proof,
                    is_compiled: false,
                    needs_table,
                    omissions: omissions.iter().map(ToString::to_string).collect(),
                    optimisation: if is_debug {
                        0
                    } else {
                        options.optimisation.unwrap_or(FULL_OPTIMISATION)
                    },
                    cache_mode: options.load_cache as u8,
                    may_wait,
                };
                let code = (text + "\0").into_bytes();
                summary.keep(&key, &code);
                (summary, code)
            }
        };
        planned.to_cache = (!summary.is_compiled).then(|| (key, summary.clone()));
        for omission in &summary.omissions {
            self.gaps.push(planned.gap(omission));
        }

        let code_bytes = image.len() as u64;
        image.extend(
            summary
                .variables
                .iter()
                .flat_map(|name| name.bytes().chain([0])),
        );
        let mut answer = PlanAnswer {
            image: Address(stop.hand_over(&image)?),
            image_size: Bytes(image.len() as u64),
            code_size: Bytes(code_bytes),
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
            answer.proof = Address(stop.hand_over(steps.as_bytes())?);
            answer.proof_steps = steps.len() as u64;
        }
        for (place, &[parameter, offset]) in answer.roots.iter_mut().zip(&summary.roots) {
            *place = RootPlace { parameter, offset };
        }
        Ok(answer)
    }

    fn planned(&self, number: u64) -> Option<&Planned> {
        self.plans.get((number as usize).checked_sub(1)?)
    }

    pub(crate) fn compiled(&mut self, stop: Stop, number: u64, range: u64) -> Option<()> {
        let (key, summary) = self
            .plans
            .get_mut((number as usize).checked_sub(1)?)?
            .to_cache
            .take()?;
        let mut code =
            vec![0; stop.memory.word(range + 8).filter(|&size| size < 1 << 30)? as usize];
        (ptrace::read_memory(stop.thread, stop.memory.word(range)?, &mut code) == code.len())
            .then_some(())?;
        Summary {
            is_compiled: true,
            ..summary
        }
        .keep(&key, &code)
    }

    pub(crate) fn not_loaded(&mut self, stop: Stop, number: u64, log: u64) {
        let log = stop.memory.c_string(log, 256);
        let first_line = String::from_utf8_lossy(&log)
            .lines()
            .next()
            .map(|line| format!(" ({})", line.trim()));
        let reason = format!(
            "the driver would not load its checked copy{}; try `--emulate`",
            first_line.unwrap_or_default()
        );
        self.gaps
            .extend(self.planned(number).map(|planned| planned.gap(reason)));
    }

    pub(crate) fn not_checked(&mut self, number: u64, obstacle: u64) {
        let reason = match Obstacle::from_word(obstacle) {
            Some(Obstacle::BusyDevice) => {
                "a launch ran unchecked, since checking it meant waiting for other work on the GPU; \
                 call `cudaDeviceSynchronize` before it, or try `--emulate`"
            }
            Some(Obstacle::Residency) => {
                "fewer blocks of its checked copy fit on the GPU at once, and blocks may wait for each other; try `--emulate`"
            }
            Some(Obstacle::Attributes) => {
                "the driver would not give its checked copy the same attributes"
            }
            Some(Obstacle::Resources) | None => {
                "its checked copy needs more of the GPU than the launch leaves; try `--emulate`"
            }
        };
        self.gaps
            .extend(self.planned(number).map(|planned| planned.gap(reason)));
    }
}
