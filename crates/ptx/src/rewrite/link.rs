//! Finds all that a kernel needs from its program.

use std::collections::HashMap;

use super::outcome::Refusal;
use super::waiting;
use crate::ir::{
    CallOperands, Instruction, Linkage, Opcode, PtxFunction, PtxModule, PtxOperand, PtxVariable,
    StateSpace,
};

/// The driver provides these to every module.
const BUILTINS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];
const DEPTH_LIMIT: usize = 200;
/// How the mangled name of a table of virtual functions starts.
const VIRTUAL_TABLE: &str = "_ZTV";

/// A function or a variable: its module, and its place in that module's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct ItemId {
    pub unit: usize,
    pub index: usize,
}

#[derive(Clone, Copy)]
pub(super) enum LinkedItem {
    Function(ItemId),
    Variable(ItemId),
}

/// An entry of a table of virtual functions.
pub(super) struct VirtualCallee {
    pub table: ItemId,
    pub slot: usize,
    pub function: ItemId,
}

#[derive(Default)]
pub(super) struct KernelParts<'a> {
    units: &'a [PtxModule],
    /// By unit, or `None` for the names that units share.
    names: HashMap<(Option<usize>, &'a str), LinkedItem>,
    pub kernel: ItemId,
    pub functions: Vec<ItemId>,
    /// The shared variables, which each block has its own of anyway.
    pub copied: Vec<ItemId>,
    /// All other variables are the program's, reached by address.
    pub borrowed: Vec<ItemId>,
    pub may_wait: bool,
}

impl ItemId {
    /// In the copy, where the names of several modules meet.
    pub(super) fn variable_name(self) -> String {
        format!("cuwhy_g{}_{}", self.unit, self.index)
    }
}

fn unsupported<T>(what: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Unsupported(what.into()))
}

fn symbols(operands: &[PtxOperand]) -> Vec<&str> {
    let mut names = Vec::new();
    for operand in operands {
        operand.visit_leaves(&mut |leaf| {
            if let PtxOperand::Symbol(name, _) = leaf {
                names.push(&**name);
            }
        });
    }
    names
}

fn defined_names(units: &[PtxModule]) -> HashMap<(Option<usize>, &str), LinkedItem> {
    let mut names = HashMap::new();
    for (unit, module) in units.iter().enumerate() {
        let scope = |linkage| (linkage == Linkage::Internal).then_some(unit);
        for (index, variable) in module.variables.iter().enumerate() {
            let is_dynamic_shared = variable.size == 0 && variable.space == StateSpace::Shared;
            if variable.linkage != Linkage::Extern || is_dynamic_shared {
                names
                    .entry((scope(variable.linkage), variable.name.as_str()))
                    .or_insert(LinkedItem::Variable(ItemId { unit, index }));
            }
        }
        for (index, function) in module.functions.iter().enumerate() {
            if function.has_body || BUILTINS.contains(&function.name.as_str()) {
                names
                    .entry((scope(function.linkage), function.name.as_str()))
                    .or_insert(LinkedItem::Function(ItemId { unit, index }));
            }
        }
    }
    names
}

impl<'a> KernelParts<'a> {
    pub(super) fn new(units: &'a [PtxModule], kernel: &str) -> Result<Self, Refusal> {
        let mut program = Self {
            units,
            names: defined_names(units),
            ..Self::default()
        };
        let found = (0..units.len()).find_map(|unit| program.resolve(unit, kernel));
        let Some(LinkedItem::Function(kernel)) = found else {
            return Err(Refusal::NoPtx);
        };
        program.kernel = kernel;
        program.visit(kernel, &mut Vec::new())?;
        let mut functions = program.functions.iter();
        program.may_wait = functions.any(|&item| waiting::may_wait(program.function(item)));
        Ok(program)
    }

    pub(super) fn resolve(&self, unit: usize, name: &str) -> Option<LinkedItem> {
        if let Some(item) = self.defined(unit, name) {
            return Some(item);
        }
        let mut functions = self.units[unit].functions.iter();
        let alias = functions.find(|alias| alias.name == name && alias.alias_of.is_some())?;
        self.defined(unit, alias.alias_of.as_ref()?)
    }

    fn defined(&self, unit: usize, name: &str) -> Option<LinkedItem> {
        let own = self.names.get(&(Some(unit), name));
        own.or_else(|| self.names.get(&(None, name))).copied()
    }

    pub(super) fn function(&self, item: ItemId) -> &'a PtxFunction {
        &self.units[item.unit].functions[item.index]
    }

    pub(super) fn variable(&self, item: ItemId) -> &'a PtxVariable {
        &self.units[item.unit].variables[item.index]
    }

    /// In the copy. The kernel keeps its name, for profilers.
    pub(super) fn function_name(&self, item: ItemId) -> String {
        let function = self.function(item);
        if function.is_kernel || !function.has_body {
            function.name.clone()
        } else {
            format!("cuwhy_f{}_{}", item.unit, item.index)
        }
    }

    pub(super) fn language(&self) -> cuwhy_evidence::KernelLanguage {
        self.units[self.kernel.unit].language_of(self.function(self.kernel))
    }

    fn use_variable(&mut self, item: ItemId) {
        let list = if self.variable(item).space == StateSpace::Shared {
            &mut self.copied
        } else {
            &mut self.borrowed
        };
        if !list.contains(&item) {
            list.push(item);
        }
    }

    /// `callers` are the functions through which the kernel has reached this one.
    fn visit(&mut self, item: ItemId, callers: &mut Vec<ItemId>) -> Result<(), Refusal> {
        if self.functions.contains(&item) {
            return Ok(());
        }
        if callers.len() > DEPTH_LIMIT {
            return unsupported("nests calls more than 200 deep");
        }
        self.functions.push(item);
        callers.push(item);
        let function = self.function(item);
        for (index, instruction) in function.instructions.iter().enumerate() {
            let callees = self.use_operands(item, instruction)?;
            if callees.iter().any(|callee| callers.contains(callee)) {
                let frames = self.units[item.unit].source_frames(function, index);
                return Err(Refusal::Recursive(frames));
            }
            for callee in callees {
                self.visit(callee, callers)?;
            }
        }
        callers.pop();
        Ok(())
    }

    /// Notes the variables that an instruction uses, and returns the functions that it may call.
    fn use_operands(
        &mut self,
        user: ItemId,
        instruction: &Instruction,
    ) -> Result<Vec<ItemId>, Refusal> {
        let mut callees = Vec::new();
        let operands = match instruction.call_operands() {
            Some(call) if call.callee.register().is_some() => {
                for callee in self.virtual_callees(self.function(user), call)? {
                    self.use_variable(callee.table);
                    callees.push(callee.function);
                }
                return Ok(callees);
            }
            Some(call) => std::slice::from_ref(call.callee),
            None => &instruction.operands,
        };
        for name in symbols(operands) {
            match self.resolve(user.unit, name) {
                Some(LinkedItem::Variable(variable)) => self.use_variable(variable),
                Some(LinkedItem::Function(callee)) if instruction.opcode == Opcode::Call => {
                    callees.push(callee);
                }
                Some(LinkedItem::Function(_)) => return unsupported("takes a function's address"),
                None => return unsupported(format!("uses `{name}`, which has no PTX")),
            }
        }
        Ok(callees)
    }

    /// The entries of the program's tables of virtual functions that a call could reach.
    ///
    /// A pointer in memory is to the original function, which was compiled for another kernel's
    /// registers. So the call finds its copy by comparing the pointer with those entries, which
    /// works only if there are no other pointers.
    pub(super) fn virtual_callees(
        &self,
        caller: &PtxFunction,
        call: CallOperands,
    ) -> Result<Vec<VirtualCallee>, Refusal> {
        let mut callees = Vec::new();
        for (unit, module) in self.units.iter().enumerate() {
            if self.has_function_pointers(unit) {
                return unsupported("calls through function pointers");
            }
            for (index, table) in module.variables.iter().enumerate() {
                for (slot, entry) in table.initial.iter().enumerate() {
                    if let Some(function) = self.function_named_in(unit, entry)
                        && signature_fits(self.function(function), caller, call)
                    {
                        callees.push(VirtualCallee {
                            table: ItemId { unit, index },
                            slot,
                            function,
                        });
                    }
                }
            }
        }
        Ok(callees)
    }

    /// Whether a module takes a function's address other than for a table of virtual functions.
    fn has_function_pointers(&self, unit: usize) -> bool {
        let module = &self.units[unit];
        let names_function = |operands: &[PtxOperand]| {
            let mut operands = operands.iter();
            operands.any(|operand| self.function_named_in(unit, operand).is_some())
        };
        let functions = module.functions.iter();
        let mut instructions = functions.flat_map(|function| &function.instructions);
        let in_code =
            instructions.any(|copy| copy.opcode == Opcode::Mov && names_function(&copy.operands));
        let in_data = module.variables.iter().any(|variable| {
            !variable.name.starts_with(VIRTUAL_TABLE) && names_function(&variable.initial)
        });
        in_code || in_data
    }

    fn function_named_in(&self, unit: usize, operand: &PtxOperand) -> Option<ItemId> {
        let names = symbols(std::slice::from_ref(operand));
        match self.resolve(unit, names.first()?)? {
            LinkedItem::Function(item) => Some(item),
            LinkedItem::Variable(_) => None,
        }
    }
}

/// Whether a function's results and parameters have the sizes that a call gives them.
fn signature_fits(callee: &PtxFunction, caller: &PtxFunction, call: CallOperands) -> bool {
    let operands = call.results.iter().chain(call.arguments);
    let given = operands.map(|operand| match operand {
        PtxOperand::Variable(index, _) => caller.variables[*index as usize].size,
        _ => 0,
    });
    let declared = callee.variables[..callee.parameters.end].iter();
    callee.results.len() == call.results.len() && declared.map(|variable| variable.size).eq(given)
}
