//! The loaded modules, and the names that link them.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use cuwhy_ptx::{Function, Linkage, Module, Operand, Space, Variable};

use crate::lower;
use crate::memory::FUNCTIONS;
use crate::routine::Routine;

pub(crate) type FunctionId = u32;

/// A `__shared__` variable: its module, its function if it has one, and its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SharedId(pub usize, pub Option<usize>, pub usize);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Symbol {
    Memory(u64),
    Shared(SharedId),
    Function(FunctionId),
}

struct Unit {
    module: Module,
    /// The first unit of the binary that it was linked into.
    program: usize,
    own_names: HashMap<String, Symbol>,
    /// Kept in the program's first unit.
    linked_names: HashMap<String, Symbol>,
}

#[derive(Default)]
pub(crate) struct Code {
    units: Vec<Unit>,
    functions: Vec<(usize, usize, OnceLock<Routine>)>,
}

/// What is known of a kernel and of all that it may call.
pub(crate) struct Kernel {
    pub function: FunctionId,
    pub shared: Vec<SharedId>,
    pub static_shared: u64,
    /// Its blocks affect each other or print, so that their order matters.
    pub communicates: bool,
    /// Its last launch was worth sharing among cores.
    pub was_slow: AtomicBool,
}

pub(crate) fn function_address(function: FunctionId) -> u64 {
    FUNCTIONS + 16 * u64::from(function)
}

impl Code {
    /// Links modules into one program, and returns its number. `place` gives each global variable its memory.
    pub(crate) fn link(
        &mut self,
        modules: Vec<Module>,
        mut place: impl FnMut(&Variable) -> Option<u64>,
    ) -> Option<usize> {
        let program = self.units.len();
        for module in modules {
            let number = self.units.len();
            let mut linked = self
                .units
                .get_mut(program)
                .map(|it| std::mem::take(&mut it.linked_names))
                .unwrap_or_default();
            let mut own = HashMap::new();
            for (index, variable) in module.variables.iter().enumerate() {
                let names = if variable.linkage == Linkage::Visible {
                    &mut linked
                } else {
                    &mut own
                };
                let symbol = match variable.space {
                    _ if names.contains_key(&variable.name) => continue,
                    Space::Shared if variable.linkage != Linkage::Extern || variable.size == 0 => {
                        Symbol::Shared(SharedId(number, None, index))
                    }
                    _ if variable.linkage == Linkage::Extern => continue,
                    _ => Symbol::Memory(place(variable)?),
                };
                names.insert(variable.name.clone(), symbol);
            }
            for (index, function) in module
                .functions
                .iter()
                .enumerate()
                .filter(|(_, it)| it.has_body)
            {
                let names = if function.linkage == Linkage::Internal {
                    &mut own
                } else {
                    &mut linked
                };
                names
                    .entry(function.name.clone())
                    .or_insert(Symbol::Function(self.functions.len() as FunctionId));
                self.functions.push((number, index, OnceLock::new()));
            }
            for (alias, target) in module
                .functions
                .iter()
                .filter_map(|it| Some((&it.name, it.alias_of.as_ref()?)))
            {
                let symbol = own.get(target).or(linked.get(target)).copied();
                linked.extend(symbol.map(|symbol| (alias.clone(), symbol)));
            }
            self.units.push(Unit {
                module,
                program,
                own_names: own,
                linked_names: HashMap::new(),
            });
            self.units[program].linked_names = linked;
        }
        Some(program)
    }

    fn units_of(&self, program: usize) -> impl Iterator<Item = usize> {
        (program..self.units.len()).take_while(move |&unit| self.units[unit].program == program)
    }

    pub(crate) fn resolve(&self, unit: usize, name: &str) -> Option<Symbol> {
        let unit = &self.units[unit];
        unit.own_names
            .get(name)
            .or(self.units[unit.program].linked_names.get(name))
            .copied()
    }

    /// By the name that the host registered.
    pub(crate) fn find(&self, program: usize, name: &str) -> Option<Symbol> {
        self.units_of(program)
            .find_map(|unit| self.resolve(unit, name))
    }

    /// The address and the first bytes of each variable that has an initialiser.
    pub(crate) fn initial_values(&self, program: usize) -> Vec<(u64, Vec<u8>)> {
        let of_variable = |unit: usize, variable: &Variable| {
            let Symbol::Memory(address) = self
                .resolve(unit, &variable.name)
                .filter(|_| !variable.initial.is_empty())?
            else {
                return None;
            };
            let size = variable.element.size() as usize;
            let bytes = |operand| {
                u128::from(self.initial_value(unit, operand, variable))
                    .to_le_bytes()
                    .into_iter()
                    .take(size)
            };
            Some((address, variable.initial.iter().flat_map(bytes).collect()))
        };
        let of_unit = |unit: usize| {
            self.units[unit]
                .module
                .variables
                .iter()
                .filter_map(move |it| of_variable(unit, it))
        };
        self.units_of(program).flat_map(of_unit).collect()
    }

    fn initial_value(&self, unit: usize, operand: &Operand, variable: &Variable) -> u64 {
        match operand {
            Operand::ByteOf(address, byte) => {
                self.initial_value(unit, address, variable) >> (8 * byte)
            }
            Operand::Symbol(name, offset) => match self.resolve(unit, name) {
                Some(Symbol::Memory(address)) => address.wrapping_add_signed(*offset),
                Some(Symbol::Function(function)) => function_address(function),
                _ => 0,
            },
            number => lower::literal(number, variable.element.size() == 8).unwrap_or(0),
        }
    }

    /// Its unit's number, its module, and itself.
    pub(crate) fn function(&self, id: FunctionId) -> (usize, &Module, &Function) {
        let (unit, index, _) = self.functions[id as usize];
        (
            unit,
            &self.units[unit].module,
            &self.units[unit].module.functions[index],
        )
    }

    pub(crate) fn own_shared(&self, id: FunctionId, variable: usize) -> SharedId {
        let (unit, index, _) = self.functions[id as usize];
        SharedId(unit, Some(index), variable)
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<FunctionId> {
        let id = FunctionId::try_from(address.wrapping_sub(FUNCTIONS) / 16).ok()?;
        (address.is_multiple_of(16)
            && (id as usize) < self.functions.len()
            && !self.function(id).2.is_kernel)
            .then_some(id)
    }

    pub(crate) fn routine(&self, id: FunctionId) -> &Routine {
        self.functions[id as usize]
            .2
            .get_or_init(|| lower::lower(self, id))
    }

    pub(crate) fn shared_variable(&self, SharedId(unit, function, index): SharedId) -> &Variable {
        let module = &self.units[unit].module;
        &function.map_or(&module.variables, |function| {
            &module.functions[function].variables
        })[index]
    }

    pub(crate) fn kernel(&self, function: FunctionId) -> Kernel {
        let mut kernel = Kernel {
            function,
            shared: Vec::new(),
            static_shared: 0,
            communicates: false,
            was_slow: false.into(),
        };
        let (mut pending, mut seen, mut has_all) =
            (vec![function], HashSet::from([function]), false);
        let program = self.units[self.function(function).0].program;
        while let Some(id) = pending.pop() {
            let routine = self.routine(id);
            kernel.communicates |= routine.communicates;
            let new: Vec<_> = routine
                .shared
                .iter()
                .filter(|it| !kernel.shared.contains(it))
                .collect();
            kernel.shared.extend(new);
            pending.extend(
                routine
                    .callees
                    .iter()
                    .filter(|&&callee| seen.insert(callee)),
            );
            if routine.calls_indirectly && !std::mem::replace(&mut has_all, true) {
                let may_be_called = |&id: &FunctionId| {
                    let (unit, _, function) = self.function(id);
                    self.units[unit].program == program && !function.is_kernel
                };
                pending.extend(
                    (0..self.functions.len() as FunctionId)
                        .filter(may_be_called)
                        .filter(|&id| seen.insert(id)),
                );
            }
        }
        let place = |end: u64, variable: &Variable| {
            if variable.size > 0 {
                end.next_multiple_of(variable.alignment) + variable.size
            } else {
                end
            }
        };
        kernel.static_shared = kernel
            .shared
            .iter()
            .map(|&id| self.shared_variable(id))
            .fold(0, place);
        kernel
    }
}
