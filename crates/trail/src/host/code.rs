//! The program's functions: those that are followed, lifted once, and the libraries' by name.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use cuwhy_cuda::{Api, Callee, Release};
use cuwhy_debuginfo::lifted::{LiftedInstruction, MachineFlow, MachineInput};
use cuwhy_debuginfo::{CodeAddress, FileAddress, Loaded, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use super::library;
use crate::flow::{Exits, Flow};
use crate::history::LibraryFunction;

/// A larger function is run as a library's is.
const SIZE_LIMIT: u64 = 1 << 18;
/// How the names start of NVIDIA's libraries, which may be linked into the user's own file.
const LINKED_LIBRARIES: [&str; 9] = [
    "cublas", "cufft", "curand", "cusparse", "cusolver", "cudnn", "nccl", "nvrtc", "npp",
];

pub(super) struct LiftedFunction {
    pub instructions: Vec<LiftedInstruction>,
    flow: OnceCell<Flow>,
    /// For each instruction: the latest look-ahead that ran it, and how often.
    pub visits: Vec<Cell<(u32, u32)>>,
    pub gives_a_vectors_element: bool,
}

#[derive(Clone)]
pub(super) enum CalledCode {
    Followed(Rc<LiftedFunction>),
    Library(Rc<LibraryFunction>),
}

/// The few symbols of a file that matter here. Sorting all of them would take too long.
#[derive(Default)]
pub(super) struct Landmarks {
    nvidias: FxHashMap<FileAddress, &'static [u8]>,
    vector_accessors: FxHashSet<FileAddress>,
    /// The functions in which the compiler builds a file's global objects.
    pub constructors: Vec<FileAddress>,
    pub main: Option<FileAddress>,
}

#[derive(Default)]
pub(super) struct HostCode {
    by_address: FxHashMap<CodeAddress, CalledCode>,
    /// By the module's bias.
    landmarks: FxHashMap<u64, Rc<Landmarks>>,
    /// How many instructions have been lifted since this was last taken.
    pub newly_lifted: u64,
}

pub(super) fn is_followed(loaded: &Loaded) -> bool {
    let module = &loaded.module;
    loaded.is_users() && (module.has_section(".debug_line") || module.has_section(".gnu_debuglink"))
}

/// `[]`, `front`, `back` and `data` of the GNU library's `std::vector`, but for that of `bool`.
fn is_a_vector_accessor(symbol: &[u8]) -> bool {
    let Some(rest) = symbol
        .strip_prefix(b"_ZNSt6vectorI")
        .or_else(|| symbol.strip_prefix(b"_ZNKSt6vectorI"))
    else {
        return false;
    };
    let endings: [&[u8]; 4] = [b"EixEm", b"E5frontEv", b"E4backEv", b"E4dataEv"];
    !rest.starts_with(b"b") && endings.iter().any(|ending| rest.ends_with(ending))
}

fn library_function(name: &[u8]) -> CalledCode {
    CalledCode::Library(Rc::new(LibraryFunction {
        name: String::from_utf8_lossy(name).into_owned(),
        // The calls whose arguments are followed are the same in every release.
        cuda: Callee::find(name, Release::LATEST).or_else(|| Callee::find_served(name)),
    }))
}

impl LiftedFunction {
    pub(super) fn index_of(&self, address: CodeAddress) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, |instruction| instruction.address)
            .ok()
    }

    /// Of the instruction that an address lies in.
    pub(super) fn index_around(&self, address: CodeAddress) -> Option<usize> {
        let index = self
            .instructions
            .partition_point(|instruction| instruction.next <= address);
        (self.instructions.get(index)?.address <= address).then_some(index)
    }

    /// `None` until it has been needed, which it never is for straight code.
    pub(super) fn known_flow(&self) -> Option<&Flow> {
        self.flow.get()
    }
}

impl HostCode {
    /// An address may mean other code once a library has been unloaded.
    pub(super) fn forget(&mut self) {
        *self = Self::default();
    }

    pub(super) fn landmarks(&mut self, loaded: &Loaded) -> Rc<Landmarks> {
        let scan = || {
            let mut found = Landmarks::default();
            for symbol in loaded.module.symbols().filter(|symbol| symbol.is_function) {
                let name = symbol.name;
                if name == b"main" {
                    found.main = Some(symbol.address);
                } else if name.starts_with(b"_GLOBAL__sub_I_") {
                    found.constructors.push(symbol.address);
                } else if is_a_vector_accessor(name) {
                    found.vector_accessors.insert(symbol.address);
                } else if Api::of(name) != Api::CLibrary
                    || LINKED_LIBRARIES
                        .iter()
                        .any(|start| name.starts_with(start.as_bytes()))
                {
                    found.nvidias.insert(symbol.address, name);
                }
            }
            Rc::new(found)
        };
        self.landmarks
            .entry(loaded.bias)
            .or_insert_with(scan)
            .clone()
    }

    /// The code that a call or a jump to this address runs.
    pub(super) fn at(&mut self, space: Space, address: CodeAddress) -> CalledCode {
        if let Some(known) = self.by_address.get(&address) {
            return known.clone();
        }
        let found = self
            .find(space, address)
            .unwrap_or_else(|| library_function(b""));
        self.by_address.insert(address, found.clone());
        found
    }

    /// The followed function that an address lies in.
    pub(super) fn around(
        &mut self,
        space: Space,
        address: CodeAddress,
    ) -> Option<Rc<LiftedFunction>> {
        let loaded = space
            .module_at(address)
            .filter(|loaded| is_followed(loaded))?;
        match self.at(space, loaded.function_range(address)?.start) {
            CalledCode::Followed(function) => function.index_around(address).map(|_| function),
            CalledCode::Library(_) => None,
        }
    }

    fn find(&mut self, space: Space, address: CodeAddress) -> Option<CalledCode> {
        let loaded = space.module_at(address)?;
        if !is_followed(loaded) {
            return Some(library_function(
                loaded.module.symbol_at(loaded.in_file(address))?.name,
            ));
        }
        if let Some(name) = self.landmarks(loaded).nvidias.get(&loaded.in_file(address)) {
            return Some(library_function(name));
        }
        if let Some(slot) = loaded.slot_of_stub(address)
            && let Some(name) = loaded.module.import_at(loaded.in_file(slot))
        {
            return Some(self.imported(space, loaded, name));
        }
        let range = loaded.function_range(address)?;
        if range.start != address {
            return Some(self.at(space, range.start));
        }
        if u64::from(range.end).wrapping_sub(range.start.into()) > SIZE_LIMIT {
            return None;
        }
        let instructions = loaded.lift(range).filter(|code| !code.is_empty())?;
        self.newly_lifted += instructions.len() as u64;
        Some(CalledCode::Followed(Rc::new(LiftedFunction {
            visits: vec![Cell::default(); instructions.len()],
            instructions,
            flow: OnceCell::new(),
            gives_a_vectors_element: self
                .landmarks(loaded)
                .vector_accessors
                .contains(&loaded.in_file(address)),
        })))
    }

    /// The loader may not have bound the name yet, so it is looked up as the loader would.
    fn imported(&mut self, space: Space, importer: &Loaded, name: &[u8]) -> CalledCode {
        let followed: Vec<_> = space
            .modules
            .iter()
            .filter(|loaded| is_followed(loaded))
            .collect();
        let is_alone = followed.len() == 1 && followed[0].bias == importer.bias;
        if !is_alone {
            for loaded in followed {
                let Some(defined) = loaded.module.exported_function(name) else {
                    continue;
                };
                let address = CodeAddress(loaded.address(defined));
                // Stubs that stand for each other must not lead round and round.
                if loaded.slot_of_stub(address).is_none() {
                    return self.at(space, address);
                }
            }
        }
        library_function(name)
    }

    pub(super) fn flow<'f>(&mut self, space: Space, function: &'f LiftedFunction) -> &'f Flow {
        function.flow.get_or_init(|| {
            self.newly_lifted += function.instructions.len() as u64;
            let mut exits: Vec<_> = (0..function.instructions.len())
                .map(|index| exits_of(space, function, index))
                .collect();
            add_tables_of_jumps(function, &mut exits);
            Flow::new(&exits)
        })
    }
}

fn never_returns(space: Space, target: CodeAddress) -> bool {
    let name = || {
        let loaded = space.module_at(target)?;
        loaded
            .module
            .import_at(loaded.in_file(loaded.slot_of_stub(target)?))
    };
    name().is_some_and(library::never_returns)
}

fn exits_of(space: Space, function: &LiftedFunction, index: usize) -> Exits {
    let mut exits = Exits::default();
    match function.instructions[index].flow {
        MachineFlow::Jump(MachineInput::Address(target)) => {
            exits.next.extend(function.index_of(CodeAddress(target)));
            exits.returns = exits.next.is_empty();
        }
        MachineFlow::Branch { target, .. } => {
            exits.next.push(index + 1);
            exits.next.extend(function.index_of(target));
        }
        MachineFlow::Jump(_) | MachineFlow::Return(_) => exits.returns = true,
        MachineFlow::Call(MachineInput::Address(target))
            if never_returns(space, CodeAddress(target)) => {}
        MachineFlow::Stop => {}
        _ => exits.next.push(index + 1),
    }
    exits
}

/// A `switch` may go to any instruction to which nothing else does.
fn add_tables_of_jumps(function: &LiftedFunction, exits: &mut [Exits]) {
    const TABLE_LIMIT: usize = 8;
    let mut is_reached = vec![false; exits.len() + 1];
    for &target in exits.iter().flat_map(|exits| &exits.next) {
        is_reached[target] = true;
    }
    let cases: Vec<_> = (1..exits.len())
        .filter(|&index| !is_reached[index])
        .collect();
    let is_table = |instruction: &LiftedInstruction| {
        matches!(instruction.flow, MachineFlow::Jump(MachineInput::Slot(_)))
    };
    let tables = exits
        .iter_mut()
        .zip(&function.instructions)
        .filter(|(_, instruction)| is_table(instruction));
    for (exits, _) in tables.take(TABLE_LIMIT) {
        exits.next = cases.clone();
        exits.returns = cases.is_empty();
    }
}
