//! The parsed modules of a process, and the names that link them.

use std::collections::HashMap;

use cuwhy_ptx::ir::{Linkage, PtxFunction, PtxModule, PtxOperand, PtxVariable, StateSpace};

use crate::regions::FUNCTIONS;

/// The distance between the addresses of two functions.
const FUNCTION_SPACING: u64 = 16;

/// A function that has a body, numbered in the order of linking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(u32);

impl FunctionId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    /// What a pointer to the function holds.
    pub(crate) fn address(self) -> u64 {
        FUNCTIONS + FUNCTION_SPACING * u64::from(self.0)
    }
}

/// A `__shared__` variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SharedId {
    OfModule { module: usize, index: usize },
    OfFunction { function: FunctionId, index: usize },
}

/// What a module's name stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LinkedSymbol {
    Memory(u64),
    Shared(SharedId),
    Function(FunctionId),
}

type SymbolTable = HashMap<String, LinkedSymbol>;

struct LinkedModule {
    module: PtxModule,
    program: usize,
    /// The names that other modules can't see.
    own_names: SymbolTable,
}

/// The modules of one binary.
#[derive(Default)]
struct LinkedBinary {
    modules: Vec<usize>,
    /// The names that all of them can see.
    names: SymbolTable,
}

struct FunctionPlace {
    module: usize,
    index: usize,
}

#[derive(Default)]
pub(crate) struct ModuleLinker {
    programs: Vec<LinkedBinary>,
    modules: Vec<LinkedModule>,
    functions: Vec<FunctionPlace>,
}

/// The bits of a number in an instruction or an initialiser. A float takes the width of its use.
pub(crate) fn literal_bits(operand: &PtxOperand, is_wide: bool) -> Option<u64> {
    match *operand {
        PtxOperand::Integer(value) => Some(value),
        PtxOperand::Single(bits) if is_wide => Some(f64::from(f32::from_bits(bits)).to_bits()),
        PtxOperand::Single(bits) => Some(bits.into()),
        PtxOperand::Double(bits) if is_wide => Some(bits),
        PtxOperand::Double(bits) => Some((f64::from_bits(bits) as f32).to_bits().into()),
        _ => None,
    }
}

impl ModuleLinker {
    /// Links modules into one program, and returns its number. `place` gives each global variable
    /// its memory; if it fails, so does this.
    pub(crate) fn link(
        &mut self,
        modules: Vec<PtxModule>,
        mut place: impl FnMut(&PtxVariable) -> Option<u64>,
    ) -> Option<usize> {
        let program = self.programs.len();
        self.programs.push(LinkedBinary::default());
        for module in modules {
            let mut linked = LinkedModule {
                module,
                program,
                own_names: SymbolTable::new(),
            };
            self.name_variables(&mut linked, &mut place)?;
            self.name_functions(&mut linked);
            self.programs[program].modules.push(self.modules.len());
            self.modules.push(linked);
        }
        Some(program)
    }

    fn name_variables(
        &mut self,
        linked: &mut LinkedModule,
        place: &mut impl FnMut(&PtxVariable) -> Option<u64>,
    ) -> Option<()> {
        for (index, variable) in linked.module.variables.iter().enumerate() {
            let names = if variable.linkage == Linkage::Visible {
                &mut self.programs[linked.program].names
            } else {
                &mut linked.own_names
            };
            // Dynamic shared memory is declared `extern`, but is defined nowhere else.
            let is_dynamic_shared = variable.space == StateSpace::Shared && variable.size == 0;
            let is_defined_elsewhere = variable.linkage == Linkage::Extern && !is_dynamic_shared;
            if is_defined_elsewhere || names.contains_key(&variable.name) {
                continue;
            }
            let symbol = if variable.space == StateSpace::Shared {
                let module = self.modules.len();
                LinkedSymbol::Shared(SharedId::OfModule { module, index })
            } else {
                LinkedSymbol::Memory(place(variable)?)
            };
            names.insert(variable.name.clone(), symbol);
        }
        Some(())
    }

    fn name_functions(&mut self, linked: &mut LinkedModule) {
        let visible_names = &mut self.programs[linked.program].names;
        for (index, function) in linked.module.functions.iter().enumerate() {
            if !function.has_body {
                continue;
            }
            let symbol = LinkedSymbol::Function(FunctionId(self.functions.len() as u32));
            let module = self.modules.len();
            self.functions.push(FunctionPlace { module, index });
            let names = if function.linkage == Linkage::Internal {
                &mut linked.own_names
            } else {
                &mut *visible_names
            };
            names.entry(function.name.clone()).or_insert(symbol);
        }
        for alias in &linked.module.functions {
            if let Some(target) = &alias.alias_of
                && let Some(&symbol) = linked.own_names.get(target).or(visible_names.get(target))
            {
                visible_names.insert(alias.name.clone(), symbol);
            }
        }
    }

    fn resolve_in_module(&self, module: usize, name: &str) -> Option<LinkedSymbol> {
        let linked = &self.modules[module];
        let visible_names = &self.programs[linked.program].names;
        let own = linked.own_names.get(name);
        own.or_else(|| visible_names.get(name)).copied()
    }

    /// What a name means inside a function.
    pub(crate) fn resolve(&self, user: FunctionId, name: &str) -> Option<LinkedSymbol> {
        self.resolve_in_module(self.functions[user.index()].module, name)
    }

    /// What a name that the host has registered means.
    pub(crate) fn find(&self, program: usize, name: &str) -> Option<LinkedSymbol> {
        let mut modules = self.programs[program].modules.iter();
        modules.find_map(|&module| self.resolve_in_module(module, name))
    }

    /// The address and the first bytes of each variable that has an initialiser.
    pub(crate) fn initial_values(&self, program: usize) -> Vec<(u64, Vec<u8>)> {
        let mut values = Vec::new();
        for &module in &self.programs[program].modules {
            for variable in &self.modules[module].module.variables {
                let symbol = self.resolve_in_module(module, &variable.name);
                if let Some(LinkedSymbol::Memory(address)) = symbol
                    && !variable.initial.is_empty()
                {
                    values.push((address, self.initial_bytes(module, variable)));
                }
            }
        }
        values
    }

    fn initial_bytes(&self, module: usize, variable: &PtxVariable) -> Vec<u8> {
        let size = variable.element.size() as usize;
        let mut bytes = Vec::new();
        for element in &variable.initial {
            let value = u128::from(self.initial_value(module, element, size == 8));
            bytes.extend(value.to_le_bytes().into_iter().take(size));
        }
        bytes
    }

    fn initial_value(&self, module: usize, element: &PtxOperand, is_wide: bool) -> u64 {
        match element {
            PtxOperand::ByteOf(address, byte) => {
                self.initial_value(module, address, is_wide) >> (8 * byte)
            }
            PtxOperand::Symbol(name, offset) => match self.resolve_in_module(module, name) {
                Some(LinkedSymbol::Memory(address)) => address.wrapping_add_signed(*offset),
                Some(LinkedSymbol::Function(function)) => function.address(),
                Some(LinkedSymbol::Shared(_)) | None => 0,
            },
            number => literal_bits(number, is_wide).unwrap_or(0),
        }
    }

    /// All the modules of the binary that defines a kernel.
    pub(crate) fn modules_with(&self, kernel: &str) -> Vec<&PtxModule> {
        let defines_it = |linked: &&LinkedModule| {
            let mut functions = linked.module.functions.iter();
            functions.any(|function| function.is_kernel && function.name == kernel)
        };
        let Some(owner) = self.modules.iter().find(defines_it) else {
            return Vec::new();
        };
        let modules = self.programs[owner.program].modules.iter();
        modules
            .map(|&module| &self.modules[module].module)
            .collect()
    }

    pub(crate) fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub(crate) fn module_of(&self, function: FunctionId) -> &PtxModule {
        &self.modules[self.functions[function.index()].module].module
    }

    pub(crate) fn function(&self, id: FunctionId) -> &PtxFunction {
        &self.module_of(id).functions[self.functions[id.index()].index]
    }

    fn anything_at(&self, address: u64) -> Option<FunctionId> {
        let number = address.wrapping_sub(FUNCTIONS) / FUNCTION_SPACING;
        let id = FunctionId(number.try_into().ok()?);
        (id.address() == address && id.index() < self.functions.len()).then_some(id)
    }

    /// The device function that a pointer points to.
    pub(crate) fn function_at(&self, address: u64) -> Option<FunctionId> {
        self.anything_at(address)
            .filter(|&id| !self.function(id).is_kernel)
    }

    pub(crate) fn kernel_at(&self, address: u64) -> Option<FunctionId> {
        self.anything_at(address)
            .filter(|&id| self.function(id).is_kernel)
    }

    /// The device functions of the program that holds a function: all that a pointer may lead to.
    pub(crate) fn device_functions_beside(&self, function: FunctionId) -> Vec<FunctionId> {
        let program_of = |id: FunctionId| self.modules[self.functions[id.index()].module].program;
        (0..self.functions.len() as u32)
            .map(FunctionId)
            .filter(|&id| program_of(id) == program_of(function) && !self.function(id).is_kernel)
            .collect()
    }

    pub(crate) fn shared_variable(&self, id: SharedId) -> &PtxVariable {
        match id {
            SharedId::OfModule { module, index } => &self.modules[module].module.variables[index],
            SharedId::OfFunction { function, index } => &self.function(function).variables[index],
        }
    }
}
