//! The code that a process has loaded. Each function is lowered when a kernel first needs it.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use cuwhy_ptx::ir::{PtxModule, PtxVariable};

use crate::link::{FunctionId, ModuleLinker, SharedId};
use crate::lower::lower;
use crate::native::NativeKernel;
use crate::operation::WarpOperation;
use crate::order_traces::OrderTraces;
use crate::routine::{BlockConstant, Routine, RowConstant};

#[derive(Default)]
pub(crate) struct LoadedCode {
    linker: ModuleLinker,
    /// By function.
    routines: Vec<OnceLock<Routine>>,
}

/// What is known of a kernel, and of all that it may call.
pub(crate) struct LoadedKernel {
    pub function: FunctionId,
    pub shared: Vec<SharedId>,
    pub static_shared: u64,
    pub uses_reserved_shared: bool,
    pub uses_clusters: bool,
    /// Its blocks may wait for each other, or learn what another has done.
    pub communicates: bool,
    pub traces: OrderTraces,
    /// It has fences or volatile accesses that reach beyond a block, and may keep its own order with other work.
    pub may_signal: bool,
    /// Its last launch was worth sharing among cores.
    pub was_slow: AtomicBool,
    pub compiled: CompiledVersions,
}

/// What runs kernels. The last two are for holding one against the other, and watch for no races,
/// since compiled code runs only unwatched.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Engine {
    /// Hot kernels are compiled.
    #[default]
    Both,
    Interpreter,
    Compiler,
}

/// All that compiled code takes as fixed.
#[derive(PartialEq)]
pub(crate) struct Specialisation {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u64,
    pub workspace: u64,
    pub parameters: Vec<u8>,
}

/// `None` for a kernel that can't be compiled.
pub(crate) type CompiledVersion = Option<Arc<NativeKernel>>;

/// A kernel's latest, since programs launch it in a few ways again and again.
#[derive(Default)]
pub(crate) struct CompiledVersions(Mutex<VecDeque<(Specialisation, CompiledVersion)>>);

impl CompiledVersions {
    const MOST: usize = 8;

    pub(crate) fn has(&self, key: &Specialisation) -> bool {
        self.0
            .lock()
            .is_ok_and(|versions| versions.iter().any(|(other, _)| other == key))
    }

    pub(crate) fn get_or_make(
        &self,
        key: Specialisation,
        make: impl FnOnce() -> CompiledVersion,
    ) -> CompiledVersion {
        let mut versions = self.0.lock().ok()?;
        if let Some((_, version)) = versions.iter().find(|(other, _)| *other == key) {
            return version.clone();
        }
        let version = make();
        versions.push_front((key, version.clone()));
        versions.truncate(Self::MOST);
        version
    }
}

impl LoadedCode {
    /// Links modules into one program, and returns its number. `place` gives each global variable
    /// its memory; if it fails, so does this.
    pub(crate) fn link(
        &mut self,
        modules: Vec<PtxModule>,
        place: impl FnMut(&PtxVariable) -> Option<u64>,
    ) -> Option<usize> {
        let program = self.linker.link(modules, place);
        self.routines
            .resize_with(self.linker.function_count(), OnceLock::new);
        program
    }

    pub(crate) fn linker(&self) -> &ModuleLinker {
        &self.linker
    }

    pub(crate) fn routine(&self, function: FunctionId) -> &Routine {
        self.routines[function.index()].get_or_init(|| lower(&self.linker, function))
    }

    pub(crate) fn kernel(&self, function: FunctionId) -> LoadedKernel {
        let routines = self.reachable_from(function);
        let mut shared = Vec::new();
        let mut seen = HashSet::new();
        let mut static_shared = 0u64;
        for &id in routines.iter().flat_map(|routine| &routine.shared) {
            if !seen.insert(id) {
                continue;
            }
            shared.push(id);
            let variable = self.linker.shared_variable(id);
            if variable.size > 0 {
                static_shared = static_shared.next_multiple_of(variable.alignment) + variable.size;
            }
        }
        let mut of_blocks = routines.iter().flat_map(|routine| &routine.block_constants);
        let uses_clusters = routines.iter().any(|routine| routine.uses_clusters)
            || of_blocks.any(|row| matches!(row.constant, BlockConstant::Cluster(_)));
        LoadedKernel {
            function,
            uses_clusters,
            traces: OrderTraces::of(&self.linker, &routines),
            shared,
            static_shared,
            uses_reserved_shared: routines
                .iter()
                .flat_map(|routine| &routine.constants)
                .any(|row| row.constant == RowConstant::ReservedShared),
            communicates: uses_clusters || routines.iter().any(|routine| routine.communicates),
            may_signal: routines
                .iter()
                .flat_map(|routine| &routine.operations)
                .any(WarpOperation::may_signal),
            was_slow: AtomicBool::new(false),
            compiled: CompiledVersions::default(),
        }
    }

    /// The kernel's own routine, and each one that it may call.
    fn reachable_from(&self, kernel: FunctionId) -> Vec<&Routine> {
        let mut routines = Vec::new();
        let mut pending = vec![kernel];
        let mut seen = HashSet::from([kernel]);
        let mut has_added_all = false;
        while let Some(function) = pending.pop() {
            let routine = self.routine(function);
            routines.push(routine);
            let mut callees = routine.callees.clone();
            if routine.calls_indirectly && !has_added_all {
                callees.extend(self.linker.device_functions_beside(kernel));
                has_added_all = true;
            }
            for callee in callees {
                if seen.insert(callee) {
                    pending.push(callee);
                }
            }
        }
        routines
    }
}
