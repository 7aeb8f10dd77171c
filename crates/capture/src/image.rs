//! One program loaded in one process: getting the agent in, and keeping up with its libraries.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::Instant;

use cuwhy_agent::api::{FUNCTIONS, Role};
use cuwhy_agent::kernels::IMPORTS;
use cuwhy_agent::ledger::{ALLOCATOR_WRAPPERS, Ledger};
use cuwhy_debuginfo::{Loaded, Memory};
use cuwhy_evidence::Gap;

use crate::agent::Agent;
use crate::inject::{self, InitialStack};
use crate::memory::{PAGE, Reader, Writer};
use crate::modules::{self, Modules, Scanned};
use crate::os::Pid;
use crate::procfs::{self, Status};
use crate::sources::Sources;
use crate::x86_64::{self, Registers};
use crate::{Options, observe, unemulated};

/// The leak checker uses ptrace itself, and dies when the program is already traced.
const SANITIZER_OPTIONS: &str = "verify_asan_link_order=0:detect_leaks=0";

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
            sources: Sources { map: options.source_map.clone(), ..Sources::default() },
            deadline: options.timeout.and_then(|it| Instant::now().checked_add(it)),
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
    /// Where `LD_PRELOAD` was added to the environment, while it is there.
    preload_entry: Option<u64>,
    has_gpu_code: bool,
    links_driver: bool,
    has_own_allocator: bool,
    allocator_wrappers: Vec<[u64; 2]>,
    generation: u64,
}

/// The dynamic loader calls an empty function whenever its list of libraries changes.
#[derive(Clone, Copy)]
struct Loader {
    breakpoint: u64,
    replaced_byte: u8,
    state: u64,
}

impl Loader {
    fn find(thread: Pid, memory: &Reader, pc: u64, modules: &mut Modules) -> Option<Self> {
        const R_STATE: u64 = 24;
        let mapping = procfs::mappings(thread).into_iter().find(|mapping| mapping.range.contains(&pc))?;
        let (loaded, _) = modules.load(thread, &mapping)?;
        // Only glibc's loader has this. A static program has the other two symbols, and can't preload.
        loaded.module.symbol("__tls_get_addr").filter(|_| loaded.name().starts_with("ld-"))?;
        let breakpoint = loaded.address_of("_dl_debug_state")?;
        Some(Loader {
            breakpoint,
            replaced_byte: memory.integer(breakpoint, 1)? as u8,
            state: loaded.address_of("_r_debug")? + R_STATE,
        })
    }
}

pub(crate) enum Start {
    Traced(Box<Image>),
    /// It is about to exec itself, with other settings.
    Again,
    /// It is about to exec itself, and must be let go first.
    Untraced,
}

impl Image {
    /// For a thread that has just come out of `exec`.
    pub(crate) fn start(thread: Pid, shared: &mut Shared) -> io::Result<Start> {
        let path = procfs::executable(thread).read_link().unwrap_or_default();
        let name = match path.file_name() {
            Some(name) => name.to_string_lossy().into_owned(),
            None => Status::of(thread).field("Name").unwrap_or_default().into(),
        };
        let mut image = Self { name: name.clone(), ..Self::default() };
        let (registers, memory) = (Registers::of(thread)?, Reader::new(thread));
        let stack = InitialStack::read(&memory, registers.stack_pointer()).filter(|_| registers.is_64_bit());
        let (Some(mut stack), Some(program), Ok(writer)) =
            (stack, shared.modules.open(&procfs::executable(thread)), Writer::new(thread))
        else {
            shared.gaps.insert(Gap::OutOfReach(name));
            return Ok(Start::Traced(image.into()));
        };

        if lost_privileges(thread, &stack) {
            registers.exec_again(thread, &writer, &stack.rewrite(&writer, &[], path.as_os_str().as_bytes())?)?;
            shared.gaps.insert(Gap::PrivilegedProgram(name));
            return Ok(Start::Untraced);
        }
        let is_sanitizer = |name: &&[u8]| {
            [&b"libasan."[..], b"liblsan.", b"libtsan.", b"libclang_rt."].iter().any(|it| name.starts_with(it))
        };
        let sanitizer = program.module.needed_libraries().into_iter().find(is_sanitizer);
        if sanitizer.is_some() || program.defines_sanitizer {
            let variable =
                if sanitizer.is_some_and(|it| it.starts_with(b"liblsan.")) { "LSAN_OPTIONS" } else { "ASAN_OPTIONS" };
            // A sanitizer reads /proc/self/environ, which only another exec can change.
            let own = stack.variable(&memory, variable).unwrap_or_default();
            if !own.ends_with(SANITIZER_OPTIONS.as_bytes()) {
                let entry = [variable.as_bytes(), b"=", &own, b":", SANITIZER_OPTIONS.as_bytes()].concat();
                stack.unset(&memory, variable);
                registers.exec_again(
                    thread,
                    &writer,
                    &stack.rewrite(&writer, &[&entry], path.as_os_str().as_bytes())?,
                )?;
                return Ok(Start::Again);
            }
            shared.gaps.insert(Gap::Sanitizer(name.clone()));
            image.has_own_allocator = true;
        } else if program.defines_malloc && program.module.interpreter().is_some() {
            shared.gaps.insert(Gap::OwnAllocator(name.clone()));
            image.has_own_allocator = true;
        }

        image.has_gpu_code = program.module.has_section(".nvFatBinSegment");
        image.links_driver = program.module.needed_libraries().iter().any(|name| name.starts_with(b"libcuda.so"));
        let loader = Loader::find(thread, &memory, registers.pc(), &mut shared.modules);
        match loader {
            Some(loader) if procfs::shares_our_view(thread) => {
                let own = stack.variable(&memory, "LD_PRELOAD");
                let libraries: Vec<_> =
                    [sanitizer, Some(shared.agent_path.as_bytes()), own.as_deref()].into_iter().flatten().collect();
                let rewritten = stack.preload(&writer, &libraries.join(&b':'))?;
                registers.move_stack(thread, rewritten.stack_pointer)?;
                writer.bytes(loader.breakpoint, &[x86_64::BREAKPOINT])?;
                (image.loader, image.preload_entry) = (Some(loader), Some(rewritten.added));
            }
            // Such as `ldconfig`, which scripts run.
            None if modules::is_installed(&path) && !image.has_gpu_code => {}
            Some(_) => _ = shared.gaps.insert(Gap::OutOfReach(name)),
            None if program.module.interpreter().is_some() => _ = shared.gaps.insert(Gap::OtherCLibrary(name)),
            None => _ = shared.gaps.insert(Gap::StaticProgram(name)),
        }
        Ok(Start::Traced(image.into()))
    }

    /// Why the program can't run in the emulator at all.
    pub(crate) fn obstacle_to_emulation(&self) -> Option<String> {
        let name = &self.name;
        if self.has_stripped_runtime {
            Some(format!(
                "`{name}` is stripped, so its CUDA calls can't be found; build it without `-s` or `strip`, or with `-cudart shared`"
            ))
        } else if self.links_driver {
            Some(format!("`{name}` is linked with the driver API (`-lcuda`), which is not emulated"))
        } else {
            (self.has_gpu_code && self.loader.is_none())
                .then(|| format!("cuwhy can't get inside `{name}`; link it dynamically, with glibc"))
        }
    }

    /// A framework that gives out parts of large blocks hides where its arrays end.
    pub(crate) fn caching_allocators(&self, thread: Pid) -> impl Iterator<Item = Gap> {
        let has = |part: &str| self.modules.iter().any(|it| it.path.to_string_lossy().contains(part));
        let is_on =
            || procfs::environment_variable(thread, "PYTORCH_NO_CUDA_MEMORY_CACHING").is_none_or(|it| it == "0");
        (has("/libc10_cuda.") && is_on())
            .then_some(Gap::TorchAllocator)
            .into_iter()
            .chain(has("/cupy/cuda/memory.").then_some(Gap::CupyAllocator))
    }

    pub(crate) fn is_loader_breakpoint(&self, address: u64) -> bool {
        self.loader.is_some_and(|loader| loader.breakpoint == address)
    }

    /// The loader has yet to open the agent, for which cuwhy must stay alive.
    pub(crate) fn is_starting(&self) -> bool {
        self.loader.is_some() && self.modules.is_empty()
    }

    pub(crate) fn on_loader_event(&mut self, thread: Pid, registers: Registers, shared: &mut Shared) -> io::Result<()> {
        const CONSISTENT: u64 = 0;
        registers.return_zero(thread)?;
        let writer = Writer::new(thread)?;
        if let Some(entry) = self.preload_entry.take() {
            inject::withdraw(&writer, entry)?;
        }
        if self.loader.and_then(|loader| Reader::new(thread).integer(loader.state, 4)) != Some(CONSISTENT) {
            return Ok(());
        }
        let is_first = self.modules.is_empty();
        let added = self.refresh_modules(thread, &mut shared.modules);
        if is_first {
            self.agent = self.modules.iter().find(|it| modules::is_agent(it)).and_then(Agent::locate);
            let allocates = |(loaded, scanned): &(Loaded, Rc<Scanned>)| {
                scanned.defines_malloc
                    && !modules::is_agent(loaded)
                    && !modules::is_c_library(loaded)
                    && !loaded.name().starts_with("ld-")
            };
            self.has_glibc_heap = !added.iter().any(allocates);
        }
        let Some(agent) = self.agent else {
            shared.gaps.insert(Gap::OutOfReach(self.name.clone()));
            return Ok(());
        };
        agent.describe(&writer, &self.modules, self.generation)?;
        for (loaded, scanned) in &added {
            self.instrument(thread, &writer, agent, loaded, scanned, shared)?;
        }
        agent.set(&writer, offset_of!(Ledger, allocator_wrappers), self.allocator_wrappers.as_flattened())?;
        if let Some((python, layout)) = added.iter().find_map(|(it, _)| observe::interpreter(std::slice::from_ref(it)))
        {
            match layout.zip(python.address_of("PyGILState_GetThisThreadState")) {
                Some((layout, function)) => {
                    agent.set(&writer, offset_of!(Ledger, python), &[layout.minor, function])?
                }
                None => _ = shared.gaps.insert(Gap::UnknownPython),
            }
        }
        let driver = self.modules.iter().find(|loaded| modules::is_driver(loaded));
        self.has_loaded_driver |= driver.is_some();
        if shared.options.emulates {
            agent.set(&writer, offset_of!(Ledger, emulates), &[1])?;
        } else if driver.is_none() || added.iter().any(|(loaded, _)| modules::is_driver(loaded)) {
            let address = driver.and_then(|driver| driver.address_of("cuMemGetInfo_v2"));
            agent.set(&writer, offset_of!(Ledger, memory_info), &[address.unwrap_or(0)])?;
            let imports = IMPORTS.map(|name| driver.and_then(|driver| driver.address_of(name)).unwrap_or(0));
            let checks_kernels = shared.options.checks_kernels && !imports.contains(&0);
            agent.set(&writer, offset_of!(Ledger, imports), &imports)?;
            agent.set(&writer, offset_of!(Ledger, checks_kernels), &[checks_kernels.into()])?;
            let launches_block =
                procfs::environment_variable(thread, "CUDA_LAUNCH_BLOCKING").is_some_and(|it| it == "1");
            agent.set(&writer, offset_of!(Ledger, launches_block), &[launches_block.into()])?;
            if driver.is_some() && !checks_kernels {
                shared.gaps.insert(if shared.options.checks_kernels { Gap::OldDriver } else { Gap::KernelChecksOff });
            }
        }
        if is_first { agent.watch(&writer, true, !self.has_own_allocator) } else { Ok(()) }
    }

    /// Returns the modules that are new.
    pub(crate) fn refresh_modules(&mut self, thread: Pid, files: &mut Modules) -> Vec<(Loaded, Rc<Scanned>)> {
        let code: Vec<_> = procfs::mappings(thread).into_iter().filter(|mapping| mapping.executable).collect();
        let holds = |loaded: &Loaded, mapping: &procfs::Mapping| {
            // A file that is replaced while it runs gets a suffix.
            loaded.extent().contains(&(mapping.range.end - PAGE))
                && mapping.path.as_os_str().as_bytes().starts_with(loaded.path.as_os_str().as_bytes())
        };
        let before = self.modules.len();
        self.modules.retain(|loaded| code.iter().any(|mapping| holds(loaded, mapping)));
        self.generation += u64::from(self.modules.len() < before);
        let mut added = Vec::new();
        for mapping in &code {
            if !self.modules.iter().any(|loaded| holds(loaded, mapping))
                && let Some((loaded, scanned)) = files.load(thread, mapping)
            {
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
        self.allocator_wrappers
            .extend(wrappers.map(|it| [loaded.address(it.address), loaded.address(it.address + it.size)]));

        // Other libraries define the driver's names as forwarders, with other signatures.
        let (gaps, emulates) = (&mut shared.gaps, shared.options.emulates);
        let belongs = |(index, _): &&(usize, _)| match &FUNCTIONS[*index] {
            function if function.is_driver() => modules::is_driver(loaded) && !emulates,
            function => !modules::is_driver(loaded) && (emulates || !matches!(function.role, Role::Internal)),
        };
        let functions: Vec<_> = scanned.cuda_functions.iter().filter(belongs).copied().collect();
        let patched = agent.patch(thread, writer, loaded, &functions)?;
        self.moved.extend(patched.moved);
        gaps.extend(
            patched.left_alone.into_iter().map(|index| Gap::UnpatchedFunction(FUNCTIONS[index].public_name().into())),
        );

        let links_runtime = || loaded.module.needed_libraries().iter().any(|name| name.starts_with(b"libcudart"));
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
            if let Some((_, symbol)) = functions.iter().find(|(index, _)| FUNCTIONS[*index].name == "cudaMemGetInfo") {
                agent.set(writer, offset_of!(Ledger, memory_info), &[loaded.address(symbol.address)])?;
            }
        }
        Ok(())
    }

    /// Removes everything that needs a supervisor.
    pub(crate) fn release(&self, thread: Pid) -> io::Result<()> {
        let writer = Writer::new(thread)?;
        self.loader.map_or(Ok(()), |loader| writer.bytes(loader.breakpoint, &[loader.replaced_byte]))?;
        self.agent.map_or(Ok(()), |agent| agent.retire(&writer))
    }
}

/// The kernel withholds a set-user-ID or set-group-ID program's privileges while it is traced.
fn lost_privileges(thread: Pid, stack: &InitialStack) -> bool {
    let Ok(file) = procfs::executable(thread).metadata() else { return false };
    let differs = |bit, id: u32, kind| file.mode() & bit != 0 && stack.auxiliary(kind) != Some(id.into());
    differs(libc::S_ISUID, file.uid(), libc::AT_UID) || differs(libc::S_ISGID, file.gid(), libc::AT_GID)
}
