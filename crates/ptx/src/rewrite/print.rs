//! Writes parsed PTX out again. Registers, variables and labels are named by their numbers, so no scopes are needed.

use super::link::{Item, Program, Symbol};
use crate::{Class, Instruction, Linkage, Operand, Space, Type, Variable};

pub(super) fn type_name(of_type: Type) -> String {
    let class = match of_type.class {
        Class::Predicate => return "pred".into(),
        Class::Bits => "b",
        Class::Unsigned => "u",
        Class::Signed => "s",
        Class::Float => "f",
        Class::Brain => "bf",
        Class::Tensor => "tf",
    };
    format!(
        "{class}{}{}",
        of_type.bits,
        if of_type.is_pair { "x2" } else { "" }
    )
}

pub(super) fn declaration(variable: &Variable, name: &str) -> String {
    let element = variable.element;
    let space = match variable.space {
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Parameter => "param",
        _ => "global",
    };
    match variable.size / element.size() {
        1 if element.size() > 1 && variable.alignment == element.size() => {
            format!(".{space} .{} {name}", type_name(element))
        }
        0 => format!(
            ".{space} .align {} .{} {name}[]",
            variable.alignment,
            type_name(element)
        ),
        count => format!(
            ".{space} .align {} .{} {name}[{count}]",
            variable.alignment,
            type_name(element)
        ),
    }
}

pub(super) fn shared_variable(variable: &Variable, name: &str) -> String {
    let linkage = if variable.size == 0 { ".extern " } else { "" };
    format!("{linkage}{};\n", declaration(variable, name))
}

pub(super) fn signature(program: &Program, item: Item, added: Option<String>) -> String {
    let (function, name) = (program.function(item), program.function_name(item));
    let list = |range: std::ops::Range<usize>| {
        range.map(|index| declaration(&function.variables[index], &format!("v{index}")))
    };
    let results: String = list(function.results.clone())
        .map(|result| format!("({result}) "))
        .collect();
    let parameters: Vec<_> = list(function.parameters.clone()).chain(added).collect();
    let opening = match function.linkage {
        _ if function.is_kernel => ".visible .entry",
        Linkage::Extern => ".extern .func",
        _ => ".func",
    };
    let directive = |(name, numbers): &(String, Vec<u64>)| {
        format!(
            " .{name} {}",
            numbers
                .iter()
                .map(u64::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        )
    };
    // Launch bounds would override the limit on registers that keeps a waiting kernel's blocks resident.
    let is_kept = |name: &str| {
        name != "pragma" && !(program.may_wait && ["maxntid", "minnctapersm"].contains(&name))
    };
    let directives: String = function
        .directives
        .iter()
        .filter(|(name, _)| is_kept(name))
        .map(directive)
        .collect();
    format!(
        "{opening} {results}{name}({}){directives}",
        parameters.join(", ")
    )
}

fn may_be_fused(product: &Instruction) -> bool {
    product.types().any(Type::is_float)
        && !["rn", "rz", "rm", "rp"]
            .iter()
            .any(|rounding| product.has(rounding))
}

/// Prints one function's instructions.
pub(super) struct Printer<'a> {
    pub program: &'a Program<'a>,
    pub item: Item,
    pub text: String,
    fresh: usize,
}

impl<'a> Printer<'a> {
    pub(super) fn new(program: &'a Program<'a>, item: Item) -> Self {
        Self {
            program,
            item,
            text: String::new(),
            fresh: 0,
        }
    }

    pub(super) fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend([line.as_ref(), "\n"]);
    }

    pub(super) fn number(&mut self) -> usize {
        self.fresh += 1;
        self.fresh
    }

    /// Declares a register.
    pub(super) fn register(&mut self, of_type: &str) -> String {
        let name = format!("%c{}", self.number());
        self.line(format!(".reg .{of_type} {name};"));
        name
    }

    /// Declares a register and computes it: `make("b64", "add.s64", "%a, 4")`.
    pub(super) fn make(&mut self, of_type: &str, opcode: &str, sources: impl AsRef<str>) -> String {
        let name = self.register(of_type);
        self.line(format!("{opcode} {name}, {};", sources.as_ref()));
        name
    }

    pub(super) fn variable_name(&mut self, item: Item) -> String {
        match self.program.borrowed.iter().position(|it| *it == item) {
            Some(index) => self.make(
                "b64",
                "ld.const.u64",
                format!(
                    "[cuwhy_links+{}]",
                    8 * (cuwhy_abi::kernels::FIXED_LINKS + index)
                ),
            ),
            None => item.name("g"),
        }
    }

    fn list(&mut self, members: &[Operand]) -> String {
        members
            .iter()
            .map(|member| self.operand(member))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub(super) fn operand(&mut self, operand: &Operand) -> String {
        let plus = |name: String, offset: i64| {
            if offset == 0 {
                name
            } else {
                format!("{name}+{offset}")
            }
        };
        match operand {
            Operand::Register(register) => format!("%v{register}"),
            Operand::Not(register) => format!("!%v{register}"),
            Operand::Variable(index, offset) => plus(format!("v{index}"), *offset),
            Operand::Symbol(name, offset) => match self.program.resolve(self.item.unit, name) {
                Some(Symbol::Function(item)) => self.program.function_name(item),
                Some(Symbol::Variable(item)) => match self.variable_name(item) {
                    register if register.starts_with('%') && *offset != 0 => {
                        self.make("b64", "add.s64", format!("{register}, {offset}"))
                    }
                    name => plus(name, *offset),
                },
                None => name.to_string(),
            },
            Operand::Address(base, offset) => format!("[{}]", plus(self.operand(base), *offset)),
            Operand::List(members) => format!("{{{}}}", self.list(members)),
            Operand::Indexed(members) => format!("[{}]", self.list(members)),
            Operand::Pair(first, second) => {
                format!("{}|{}", self.operand(first), self.operand(second))
            }
            Operand::Label(target) => format!("L{target}"),
            other => other.to_string(),
        }
    }

    pub(super) fn guard(instruction: &Instruction) -> String {
        instruction
            .guard
            .map(
                |crate::ir::Guard {
                     register,
                     is_negated,
                 }| {
                    format!("@{}%v{register} ", if is_negated { "!" } else { "" })
                },
            )
            .unwrap_or_default()
    }

    /// The program's constants are not in this module's constant bank, so they are read as global memory.
    pub(super) fn instruction(&mut self, instruction: &Instruction) {
        let opcode = match instruction.name() {
            "ld" => instruction.words.replace(".const", ".global.nc"),
            // A rounding that is spelled out keeps ptxas from fusing it with a sum.
            "mul" if self.program.keeps_products_apart && may_be_fused(instruction) => {
                instruction.words.replacen("mul", "mul.rn", 1)
            }
            _ => instruction.words.replace(".const", ".global"),
        };
        let operands = match (instruction.call(), &instruction.operands[..]) {
            (Some((results, callee, arguments)), _) => {
                let (callee, prototype) = match callee {
                    Operand::Register(_) => {
                        self.virtual_call(instruction, callee, results, arguments)
                    }
                    _ => (self.operand(callee), String::new()),
                };
                let results = if results.is_empty() {
                    String::new()
                } else {
                    format!("({}), ", self.list(results))
                };
                format!("{results}{callee}, ({}){prototype}", self.list(arguments))
            }
            (_, [index, Operand::List(table)]) if instruction.name() == "brx" => {
                let (number, table) = (self.number(), self.list(table));
                self.line(format!("T{number}: .branchtargets {table};"));
                format!("{}, T{number}", self.operand(index))
            }
            (_, operands) => self.list(operands),
        };
        self.line(format!("{}{opcode} {operands};", Self::guard(instruction)));
    }

    fn virtual_call(
        &mut self,
        call: &Instruction,
        pointer: &Operand,
        results: &[Operand],
        arguments: &[Operand],
    ) -> (String, String) {
        let (function, pointer) = (self.program.function(self.item), self.operand(pointer));
        let mut target = pointer.clone();
        for (table, slot, callee) in self
            .program
            .virtual_callees(function, call)
            .unwrap_or_default()
        {
            let table = self.variable_name(table);
            let entry = self.make("b64", "ld.global.nc.u64", format!("[{table}+{}]", 8 * slot));
            let is_it = self.make("pred", "setp.eq.u64", format!("{entry}, {pointer}"));
            let copy = self.make("b64", "mov.u64", self.program.function_name(callee));
            target = self.make("b64", "selp.b64", format!("{copy}, {target}, {is_it}"));
        }
        let declared = |operand: &Operand| {
            if let Operand::Variable(index, _) = operand {
                declaration(&function.variables[*index as usize], "_")
            } else {
                String::new()
            }
        };
        let [results, arguments] = [results, arguments]
            .map(|list| list.iter().map(declared).collect::<Vec<_>>().join(", "));
        let number = self.number();
        self.line(format!(
            "P{number}: .callprototype ({results}) _ ({arguments});"
        ));
        (target, format!(", P{number}"))
    }
}
