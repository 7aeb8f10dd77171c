//! Finds all that a kernel needs from its program.

use std::collections::HashMap;

use super::{Refusal, Variant, waiting};
use crate::{Function, Instruction, Linkage, Module, Operand, Space, Variable};

/// The driver provides these to every module.
const BUILTINS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];
const DEPTH_LIMIT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Item {
    pub unit: usize,
    pub index: usize,
}

impl Item {
    pub(super) fn name(self, prefix: &str) -> String {
        format!("cuwhy_{prefix}{}_{}", self.unit, self.index)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Symbol {
    Function(Item),
    Variable(Item),
}

pub(super) struct Program<'a> {
    pub units: &'a [(Module, String)],
    /// By unit, or `None` for the names that units share.
    names: HashMap<(Option<usize>, &'a str), Symbol>,
    pub kernel: Item,
    pub functions: Vec<Item>,
    /// The shared variables, which each block has its own of anyway. All others are the program's, reached by address.
    pub copied: Vec<Item>,
    pub borrowed: Vec<Item>,
    pub may_wait: bool,
    pub keeps_products_apart: bool,
}

fn unsupported<T>(what: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Unsupported(what.into()))
}

fn symbols(operand: &Operand) -> Vec<&str> {
    match operand {
        Operand::Symbol(name, _) => vec![name],
        Operand::Address(inner, _) | Operand::ByteOf(inner, _) => symbols(inner),
        Operand::List(members) | Operand::Indexed(members) => {
            members.iter().flat_map(symbols).collect()
        }
        _ => Vec::new(),
    }
}

impl<'a> Program<'a> {
    pub(super) fn new(
        units: &'a [(Module, String)],
        kernel: &str,
        variant: Variant,
    ) -> Result<Self, Refusal> {
        let mut names = HashMap::new();
        for (unit, (module, _)) in units.iter().enumerate() {
            let scope = |linkage| (linkage == Linkage::Internal).then_some(unit);
            for (index, variable) in module.variables.iter().enumerate().filter(|(_, it)| {
                it.linkage != Linkage::Extern || it.size == 0 && it.space == Space::Shared
            }) {
                names
                    .entry((scope(variable.linkage), variable.name.as_str()))
                    .or_insert(Symbol::Variable(Item { unit, index }));
            }
            for (index, function) in module
                .functions
                .iter()
                .enumerate()
                .filter(|(_, it)| it.has_body || BUILTINS.contains(&&*it.name))
            {
                names
                    .entry((scope(function.linkage), function.name.as_str()))
                    .or_insert(Symbol::Function(Item { unit, index }));
            }
        }
        let mut program = Self {
            units,
            names,
            kernel: Item { unit: 0, index: 0 },
            functions: Vec::new(),
            copied: Vec::new(),
            borrowed: Vec::new(),
            may_wait: false,
            keeps_products_apart: variant.keeps_products_apart,
        };
        let Some(Symbol::Function(item)) =
            (0..units.len()).find_map(|unit| program.resolve(unit, kernel))
        else {
            return Err(Refusal::NoPtx);
        };
        program.kernel = item;
        program.visit(item, &mut Vec::new())?;
        program.may_wait = waiting::may_wait(&program);
        Ok(program)
    }

    pub(super) fn resolve(&self, unit: usize, name: &str) -> Option<Symbol> {
        let find = |name| {
            self.names
                .get(&(Some(unit), name))
                .or_else(|| self.names.get(&(None, name)))
                .copied()
        };
        find(name).or_else(|| {
            find(
                self.units[unit]
                    .0
                    .functions
                    .iter()
                    .find_map(|it| it.alias_of.as_deref().filter(|_| it.name == name))?,
            )
        })
    }

    pub(super) fn function(&self, item: Item) -> &'a Function {
        &self.units[item.unit].0.functions[item.index]
    }

    pub(super) fn variable(&self, item: Item) -> &'a Variable {
        &self.units[item.unit].0.variables[item.index]
    }

    /// The kernel keeps its name, for profilers.
    pub(super) fn function_name(&self, item: Item) -> String {
        let function = self.function(item);
        if function.is_kernel || !function.has_body {
            function.name.clone()
        } else {
            item.name("f")
        }
    }

    fn use_variable(&mut self, item: Item) {
        let list = if self.variable(item).space == Space::Shared {
            &mut self.copied
        } else {
            &mut self.borrowed
        };
        if !list.contains(&item) {
            list.push(item);
        }
    }

    fn visit(&mut self, item: Item, path: &mut Vec<Item>) -> Result<(), Refusal> {
        if self.functions.contains(&item) {
            return Ok(());
        } else if path.len() > DEPTH_LIMIT {
            return unsupported("nests calls more than 200 deep");
        }
        self.functions.push(item);
        path.push(item);
        for (index, instruction) in self.function(item).instructions.iter().enumerate() {
            let mut callees = Vec::new();
            let operands = match instruction.call() {
                Some((_, Operand::Register(_), _)) => {
                    for (table, _, callee) in
                        self.virtual_callees(self.function(item), instruction)?
                    {
                        self.use_variable(table);
                        callees.push(callee);
                    }
                    &[]
                }
                Some((_, callee, _)) => std::slice::from_ref(callee),
                None => &instruction.operands[..],
            };
            for name in operands.iter().flat_map(symbols) {
                match self.resolve(item.unit, name) {
                    Some(Symbol::Variable(variable)) => self.use_variable(variable),
                    Some(Symbol::Function(callee)) if instruction.name() == "call" => {
                        callees.push(callee)
                    }
                    Some(Symbol::Function(_)) => return unsupported("takes a function's address"),
                    None => return unsupported(format!("uses `{name}`, which has no PTX")),
                }
            }
            if callees.iter().any(|callee| path.contains(callee)) {
                return Err(Refusal::Recursive(
                    self.units[item.unit]
                        .0
                        .source_frames(self.function(item), index),
                ));
            }
            callees
                .into_iter()
                .try_for_each(|callee| self.visit(callee, path))?;
        }
        path.pop();
        Ok(())
    }

    /// The entries of the program's tables of virtual functions that a call could reach: table, slot and function.
    ///
    /// A pointer in memory is to the original function, which was compiled for another kernel's registers. So the call
    /// finds its copy by comparing the pointer with those entries, which works only if there are no other pointers.
    pub(super) fn virtual_callees(
        &self,
        caller: &Function,
        call: &Instruction,
    ) -> Result<Vec<(Item, usize, Item)>, Refusal> {
        let Some((results, _, arguments)) = call.call() else {
            return Ok(Vec::new());
        };
        let size = |operand: &Operand| {
            if let Operand::Variable(index, _) = operand {
                caller.variables[*index as usize].size
            } else {
                0
            }
        };
        let signature: Vec<_> = results.iter().chain(arguments).map(size).collect();
        let mut callees = Vec::new();
        for (unit, (module, _)) in self.units.iter().enumerate() {
            let function_in = |operand| match self.resolve(unit, symbols(operand).first()?) {
                Some(Symbol::Function(item)) => Some(item),
                _ => None,
            };
            let mut moves = module
                .functions
                .iter()
                .flat_map(|it| &it.instructions)
                .filter(|it| it.name() == "mov");
            let mut others = module
                .variables
                .iter()
                .filter(|it| !it.name.starts_with("_ZTV"))
                .flat_map(|it| &it.initial);
            if moves.any(|it| it.operands.iter().any(|it| function_in(it).is_some()))
                || others.any(|it| function_in(it).is_some())
            {
                return unsupported("calls through function pointers");
            }
            for (index, table) in module.variables.iter().enumerate() {
                let fits = |item: &Item| {
                    let callee = self.function(*item);
                    callee.results.len() == results.len()
                        && callee.variables[..callee.parameters.end]
                            .iter()
                            .map(|it| it.size)
                            .eq(signature.iter().copied())
                };
                let entries = table
                    .initial
                    .iter()
                    .enumerate()
                    .filter_map(|(slot, it)| Some((slot, function_in(it).filter(fits)?)));
                callees.extend(entries.map(|(slot, callee)| (Item { unit, index }, slot, callee)));
            }
        }
        Ok(callees)
    }
}
