//! One program loaded in one process: getting the agent in, and keeping up with its libraries.

mod leak_check;
mod loader;
mod start;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::Instant;

use cuwhy_abi::kernels::IMPORTS;
use cuwhy_abi::ledger::{ALLOCATOR_WRAPPERS, Ledger, MODULES};
use cuwhy_cuda::api::{FUNCTIONS, Role};
use cuwhy_debuginfo::Loaded;
use cuwhy_evidence::{Gap, Limit};

use crate::agent::Agent;
use crate::inject::Preload;
use crate::memory::{PAGE, Reader, Writer};
use crate::modules::{self, Modules, Scanned};
use crate::os::{Pid, ptrace};
use crate::procfs::{self, Status};
use crate::sources::Sources;
use crate::x86_64::{self, Registers};
use crate::{Options, observe, unemulated};
pub(crate) use leak_check::LeakCheck;
use loader::{Change, Entry, Loader};
pub(crate) use start::Start;

/// What all the processes of a run share.
pub(crate) struct Shared {
    agent_path: String,
    pub modules: Modules,
    pub gaps: BTreeSet<Gap>,
    pub sources: Sources,
    pub options: Options,
    /// Why the run could not be emulated.
    pub abandoned: Option<String>,
    pub deadline: Option<Instant>,
}

impl Shared {
    pub(crate) fn new(agent_path: String, options: Options) -> Self {
        Self {
            agent_path,
            modules: Modules::default(),
            gaps: BTreeSet::new(),
            sources: Sources {
                map: options.source_map.clone(),
                ..Sources::default()
            },
            deadline: options
                .timeout
                .and_then(|it| Instant::now().checked_add(it)),
            options,
            abandoned: None,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Image {
    pub name: String,
    pub modules: Vec<Loaded>,
    pub agent: Option<Agent>,
    /// From an instruction's address in an island to its own.
    pub moved: HashMap<u64, u64>,
    /// Whether blocks have glibc's headers, which can confirm the ledger.
    pub has_glibc_heap: bool,
    pub has_stripped_runtime: bool,
    /// The runtime unloads a driver that is too old for it.
    pub has_loaded_driver: bool,
    /// The functions that can't be emulated, each with a breakpoint and a sentence about it.
    pub unemulated: HashMap<u64, String>,
    loader: Option<Loader>,
    pub leak_check: LeakCheck,
    /// These two are set until the loader has loaded the agent.
    preload: Option<Preload>,
    inherited_trap: Option<TrapSettings>,
    has_sanitizer: bool,
    has_gpu_code: bool,
    links_driver: bool,
    has_own_allocator: bool,
    allocator_wrappers: Vec<[u64; 2]>,
    generation: u64,
}

/// What a program has inherited for SIGTRAP, which the kernel resets at a breakpoint.
#[derive(Clone, Copy)]
struct TrapSettings {
    is_blocked: bool,
    is_ignored: bool,
}

impl TrapSettings {
    fn of(thread: Pid) -> Self {
        let status = Status::of(thread);
        Self {
            is_blocked: status.has("SigBlk", libc::SIGTRAP),
            is_ignored: status.has("SigIgn", libc::SIGTRAP),
        }
    }

    fn restore(self, thread: Pid, writer: &Writer, agent: Agent) -> io::Result<()> {
        if self.is_blocked {
            ptrace::swap_signal_mask(
                thread,
                ptrace::signal_mask(thread)? | 1 << (libc::SIGTRAP - 1),
            )?;
        }
        if self.is_ignored {
            let action = Registers::of(thread)?.scratch(32);
            writer.words(action, &[libc::SIG_IGN as u64, 0, 0, 0])?;
            agent.system_call(
                thread,
                libc::SYS_rt_sigaction,
                [libc::SIGTRAP as u64, action, 0, 8, 0, 0],
            )?;
        }
        Ok(())
    }
}

type NewModule = (Loaded, Rc<Scanned>);

impl Image {
    /// Why the program can't run in the emulator at all.
    pub(crate) fn obstacle_to_emulation(&self) -> Option<String> {
        let name = &self.name;
        if self.has_stripped_runtime {
            Some(format!(
                "`{name}` is stripped, so its CUDA calls can't be found; build it without `-s` or `strip`, or with `-cudart shared`"
            ))
        } else if self.links_driver {
            Some(format!(
                "`{name}` is linked with the driver API (`-lcuda`), which is not emulated"
            ))
        } else {
            (self.has_gpu_code && self.loader.is_none()).then(|| {
                format!("cuwhy can't get inside `{name}`; link it dynamically, with glibc")
            })
        }
    }

    /// A framework that gives out parts of large blocks hides where its arrays end.
    pub(crate) fn caching_allocators(&self, thread: Pid) -> impl Iterator<Item = Gap> {
        let has = |part: &str| {
            self.modules
                .iter()
                .any(|it| it.path.to_string_lossy().contains(part))
        };
        let is_on = || {
            procfs::environment_variable(thread, "PYTORCH_NO_CUDA_MEMORY_CACHING")
                .is_none_or(|it| it == "0")
        };
        (has("/libc10_cuda.") && is_on())
            .then_some(Gap::TorchAllocator)
            .into_iter()
            .chain(has("/cupy/cuda/memory.").then_some(Gap::CupyAllocator))
    }

    pub(crate) fn is_loader_breakpoint(&self, address: u64) -> bool {
        self.loader
            .as_ref()
            .is_some_and(|loader| loader.is_breakpoint(address))
    }

    /// The loader has yet to open the agent, for which cuwhy must stay alive.
    pub(crate) fn is_starting(&self) -> bool {
        self.loader.is_some() && self.modules.is_empty()
    }

    pub(crate) fn on_loader_event(&mut self, thread: Pid, shared: &mut Shared) -> io::Result<()> {
        let memory = Reader::new(thread);
        let Some(change) = self.loader.as_mut().map(|loader| loader.change(&memory)) else {
            return Ok(());
        };
        let (is_first, generation) = (self.modules.is_empty(), self.generation);
        let added = match change {
            Change::Unfinished => return Ok(()),
            Change::Added(entries) => {
                match self.add_modules(thread, &memory, &entries, &mut shared.modules) {
                    Some(added) => added,
                    None => self.refresh_modules(thread, &mut shared.modules),
                }
            }
            Change::Removed(biases) => {
                self.keep_modules(|loaded| !biases.contains(&loaded.bias));
                Vec::new()
            }
            Change::Unknown => self.refresh_modules(thread, &mut shared.modules),
        };
        let writer = Writer::new(thread)?;
        if let Some(preload) = self.preload.take() {
            preload.withdraw(&memory, &writer)?;
        }
        if is_first {
            self.welcome_agent(thread, &writer, &added)?;
        }
        let Some(agent) = self.agent else {
            shared.gaps.insert(Gap::OutOfReach(self.name.clone()));
            return Ok(());
        };
        let has_lost_some = self.generation != generation;
        let first_new = if has_lost_some {
            0
        } else {
            self.modules.len() - added.len()
        };
        agent.describe(&writer, &self.modules, first_new, self.generation)?;
        if self.modules.len() > MODULES {
            shared.gaps.insert(Gap::LimitReached(Limit::Libraries));
        }
        for (loaded, scanned) in &added {
            self.instrument(thread, &writer, agent, loaded, scanned, shared)?;
        }
        agent.set(
            &writer,
            offset_of!(Ledger, allocator_wrappers),
            self.allocator_wrappers.as_flattened(),
        )?;
        if let Some((python, layout)) = added
            .iter()
            .find_map(|(it, _)| observe::interpreter(std::slice::from_ref(it)))
        {
            match layout.zip(python.address_of("PyGILState_GetThisThreadState")) {
                Some((layout, function)) => agent.set(
                    &writer,
                    offset_of!(Ledger, python),
                    &[layout.minor, function],
                )?,
                None => _ = shared.gaps.insert(Gap::UnknownPython),
            }
        }
        let driver = added
            .iter()
            .map(|(loaded, _)| loaded)
            .find(|loaded| modules::is_driver(loaded));
        self.has_loaded_driver |= driver.is_some();
        let has_lost_driver =
            has_lost_some && self.has_loaded_driver && !self.modules.iter().any(modules::is_driver);
        if shared.options.emulates {
            agent.set(&writer, offset_of!(Ledger, emulates), &[1])?;
        } else if driver.is_some() || has_lost_driver {
            connect_driver(thread, &writer, agent, driver, shared)?;
        }
        if is_first {
            agent.watch(&writer, true, !self.has_own_allocator)
        } else {
            Ok(())
        }
    }

    /// Once the libraries that the program starts with are there, and before any of their code runs.
    fn welcome_agent(
        &mut self,
        thread: Pid,
        writer: &Writer,
        added: &[NewModule],
    ) -> io::Result<()> {
        self.agent = self
            .modules
            .iter()
            .find(|loaded| modules::is_agent(loaded))
            .and_then(Agent::locate);
        let allocates = |(loaded, scanned): &NewModule| {
            scanned.defines_malloc
                && !modules::is_agent(loaded)
                && !modules::is_c_library(loaded)
                && !loaded.name().starts_with("ld-")
        };
        self.has_glibc_heap = !added.iter().any(allocates);
        // In a stripped program, a `malloc` of its own is all that shows of a sanitizer.
        if self.has_own_allocator {
            self.leak_check.watch(thread, writer, &self.modules)?;
        }
        if let (Some(agent), Some(loader)) = (self.agent, &mut self.loader) {
            loader.redirect(writer, agent.loader_event)?;
            self.inherited_trap
                .take()
                .map_or(Ok(()), |settings| settings.restore(thread, writer, agent))?;
        }
        Ok(())
    }

    /// Returns them, or `None` if the loader's names don't say which files they are.
    fn add_modules(
        &mut self,
        thread: Pid,
        memory: &Reader,
        entries: &[Entry],
        files: &mut Modules,
    ) -> Option<Vec<NewModule>> {
        let mut added = Vec::new();
        for entry in entries {
            added.push(files.load_named(
                thread,
                OsStr::from_bytes(&entry.path(memory)).as_ref(),
                entry.bias,
            )?);
        }
        self.modules
            .extend(added.iter().map(|(loaded, _)| loaded.clone()));
        Some(added)
    }

    fn keep_modules(&mut self, is_kept: impl Fn(&Loaded) -> bool) {
        let before = self.modules.len();
        self.modules.retain(is_kept);
        self.generation += u64::from(self.modules.len() < before);
    }

    /// Goes by the process's mappings. Returns the modules that are new.
    pub(crate) fn refresh_modules(&mut self, thread: Pid, files: &mut Modules) -> Vec<NewModule> {
        let executable = procfs::mappings(thread)
            .into_iter()
            .filter(|mapping| mapping.executable);
        // By the address of each one's last page.
        let mut code: BTreeMap<_, _> = executable
            .map(|mapping| (mapping.range.end - PAGE, mapping))
            .collect();
        let pages_of = |loaded: &Loaded, code: &BTreeMap<u64, procfs::Mapping>| -> Vec<u64> {
            let extent = loaded.extent();
            // A file that is replaced while it runs gets a suffix.
            let is_its = |mapping: &procfs::Mapping| {
                mapping
                    .path
                    .as_os_str()
                    .as_bytes()
                    .starts_with(loaded.path.as_os_str().as_bytes())
            };
            let inside = code.range(extent.start..extent.end.max(extent.start));
            inside
                .filter(|(_, mapping)| is_its(mapping))
                .map(|(&page, _)| page)
                .collect()
        };
        self.keep_modules(|loaded| !pages_of(loaded, &code).is_empty());
        let claim = |loaded: &Loaded, code: &mut BTreeMap<_, _>| {
            for page in pages_of(loaded, code) {
                code.remove(&page);
            }
        };
        for loaded in &self.modules {
            claim(loaded, &mut code);
        }
        let mut added = Vec::new();
        while let Some((_, mapping)) = code.pop_first() {
            if let Some((loaded, scanned)) = files.load(thread, &mapping) {
                claim(&loaded, &mut code);
                self.modules.push(loaded.clone());
                added.push((loaded, scanned));
            }
        }
        added
    }

    fn instrument(
        &mut self,
        thread: Pid,
        writer: &Writer,
        agent: Agent,
        loaded: &Loaded,
        scanned: &Scanned,
        shared: &mut Shared,
    ) -> io::Result<()> {
        let room = ALLOCATOR_WRAPPERS - self.allocator_wrappers.len();
        let wrappers = scanned.allocator_wrappers.iter().take(room);
        self.allocator_wrappers.extend(wrappers.map(|it| {
            [
                loaded.address(it.address),
                loaded.address(it.address + it.size),
            ]
        }));

        // Other libraries define the driver's names as forwarders, with other signatures.
        let (gaps, emulates) = (&mut shared.gaps, shared.options.emulates);
        let belongs = |(index, _): &&(usize, _)| match &FUNCTIONS[*index] {
            function if function.is_driver() => modules::is_driver(loaded) && !emulates,
            function => {
                !modules::is_driver(loaded)
                    && (emulates || !matches!(function.role, Role::Internal))
            }
        };
        let functions: Vec<_> = scanned
            .cuda_functions
            .iter()
            .filter(belongs)
            .copied()
            .collect();
        let patched = agent.patch(thread, writer, loaded, &functions)?;
        self.moved.extend(patched.moved);
        gaps.extend(
            patched
                .left_alone
                .into_iter()
                .map(|index| Gap::UnpatchedFunction(FUNCTIONS[index].public_name().into())),
        );

        let links_runtime = || {
            loaded
                .module
                .needed_libraries()
                .iter()
                .any(|name| name.starts_with(b"libcudart."))
        };
        if functions.is_empty()
            && modules::is_users(loaded)
            && loaded.module.has_section(".nvFatBinSegment")
            && !links_runtime()
        {
            self.has_stripped_runtime = true;
            gaps.insert(Gap::StrippedRuntime(loaded.name()));
        }
        if emulates {
            for (address, sentence) in unemulated::functions(loaded, scanned) {
                writer.bytes(address, &[x86_64::BREAKPOINT])?;
                self.unemulated.insert(address, sentence);
            }
            if let Some((_, symbol)) = functions
                .iter()
                .find(|(index, _)| FUNCTIONS[*index].name == "cudaMemGetInfo")
            {
                agent.set(
                    writer,
                    offset_of!(Ledger, memory_info),
                    &[loaded.address(symbol.address)],
                )?;
            }
        }
        Ok(())
    }

    /// Removes everything that needs a supervisor.
    pub(crate) fn release(&self, thread: Pid) -> io::Result<()> {
        let writer = Writer::new(thread)?;
        if let Some(loader) = &self.loader {
            loader.release(&writer)?;
        }
        self.leak_check.release(&writer)?;
        let Some(agent) = self.agent else {
            return Ok(());
        };
        agent.retire(&writer)?;
        if self.has_own_allocator {
            agent.forget_arguments(thread, &writer)
        } else {
            Ok(())
        }
    }
}

/// Gives the agent the driver's functions, or takes them away when the driver has been unloaded.
fn connect_driver(
    thread: Pid,
    writer: &Writer,
    agent: Agent,
    driver: Option<&Loaded>,
    shared: &mut Shared,
) -> io::Result<()> {
    let address_of = |name: &str| {
        driver
            .and_then(|driver| driver.address_of(name))
            .unwrap_or(0)
    };
    agent.set(
        writer,
        offset_of!(Ledger, memory_info),
        &[address_of("cuMemGetInfo_v2")],
    )?;
    let imports = IMPORTS.map(address_of);
    let checks_kernels = shared.options.checks_kernels && !imports.contains(&0);
    agent.set(writer, offset_of!(Ledger, imports), &imports)?;
    agent.set(
        writer,
        offset_of!(Ledger, checks_kernels),
        &[checks_kernels.into()],
    )?;
    let launches_block =
        procfs::environment_variable(thread, "CUDA_LAUNCH_BLOCKING").is_some_and(|it| it == "1");
    agent.set(
        writer,
        offset_of!(Ledger, launches_block),
        &[launches_block.into()],
    )?;
    if driver.is_some() && !checks_kernels {
        shared.gaps.insert(if shared.options.checks_kernels {
            Gap::OldDriver
        } else {
            Gap::KernelChecksOff
        });
    }
    Ok(())
}
