//! Writes the IR as PTX. A function's registers, variables and labels are named by their numbers,
//! so that no scopes are needed.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::instruction::Instruction;
use super::module::{Linkage, ModuleHeader, PtxFunction, PtxModule, PtxVariable};
use super::opcode::Opcode;
use super::operand::PtxOperand;
use super::types::StateSpace;

/// With commas between them.
fn listed<T: Display>(members: impl IntoIterator<Item = T>) -> String {
    let members: Vec<_> = members
        .into_iter()
        .map(|member| member.to_string())
        .collect();
    members.join(", ")
}

fn with_offset(base: impl Display, offset: i64) -> String {
    if offset == 0 {
        base.to_string()
    } else {
        format!("{base}+{offset}")
    }
}

impl Display for PtxOperand {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Register(register) => write!(out, "%v{register}"),
            Self::Not(register) => write!(out, "!%v{register}"),
            Self::Selected(register, selector) => write!(out, "%v{register}.{selector}"),
            Self::Special(special) => write!(out, "{special}"),
            Self::Integer(value) => write!(out, "{}", *value as i64),
            Self::Single(bits) => write!(out, "0f{bits:08X}"),
            Self::Double(bits) => write!(out, "0d{bits:016X}"),
            Self::Variable(index, offset) => write!(out, "v{}", with_offset(index, *offset)),
            Self::Symbol(name, offset) => write!(out, "{}", with_offset(name, *offset)),
            Self::Sum(base, offset) => write!(out, "{}", with_offset(base, *offset)),
            Self::ByteOf(address, byte) => write!(out, "{:#x}({address})", 0xffu64 << (8 * byte)),
            Self::Address(base, offset) => write!(out, "[{}]", with_offset(base, *offset)),
            Self::List(members) => write!(out, "{{{}}}", listed(members)),
            Self::Indexed(members) => write!(out, "[{}]", listed(members)),
            Self::Pair(first, second) => write!(out, "{first}|{second}"),
            Self::Label(target) => write!(out, "L{target}"),
            Self::Sink => write!(out, "_"),
        }
    }
}

fn declaration(variable: &PtxVariable, name: impl Display) -> String {
    let PtxVariable {
        element, alignment, ..
    } = variable;
    let space = match variable.space {
        StateSpace::Generic | StateSpace::Global => "global",
        StateSpace::Constant => "const",
        StateSpace::Shared => "shared",
        StateSpace::Local => "local",
        StateSpace::Parameter => "param",
    };
    match variable.size / element.size() {
        1 if element.size() > 1 && *alignment == element.size() => {
            format!(".{space} .{element} {name}")
        }
        0 => format!(".{space} .align {alignment} .{element} {name}[]"),
        count => format!(".{space} .align {alignment} .{element} {name}[{count}]"),
    }
}

fn linkage_directive(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Internal => "",
        Linkage::Visible => ".visible ",
        Linkage::Extern => ".extern ",
    }
}

impl PtxFunction {
    fn own_declaration(&self, index: usize) -> String {
        declaration(
            &self.variables[index],
            PtxOperand::Variable(index as u32, 0),
        )
    }

    fn write_signature(&self, out: &mut Formatter) -> fmt::Result {
        let kind = if self.is_kernel { ".entry" } else { ".func" };
        write!(out, "{}{kind} ", linkage_directive(self.linkage))?;
        if !self.results.is_empty() {
            let results = self.results.clone();
            let results = results.map(|index| self.own_declaration(index));
            write!(out, "({}) ", listed(results))?;
        }
        let parameters = self.parameters.clone();
        let parameters = parameters.map(|index| self.own_declaration(index));
        write!(out, "{}({})", self.name, listed(parameters))?;
        for (name, numbers) in &self.directives {
            write!(out, " .{name} {}", listed(numbers))?;
        }
        Ok(())
    }

    fn write_body(&self, out: &mut Formatter) -> fmt::Result {
        for (number, register) in self.registers.iter().enumerate() {
            writeln!(out, ".reg .{} %v{number};", register.of_type)?;
        }
        for index in self.parameters.end..self.variables.len() {
            writeln!(out, "{};", self.own_declaration(index))?;
        }
        let count = self.instructions.len();
        let targets: BTreeSet<_> = (0..count).flat_map(|index| self.targets(index)).collect();
        let not_unrolled: BTreeSet<_> = self.not_unrolled.iter().collect();
        // A label may follow the last instruction.
        for index in 0..=count {
            if targets.contains(&index) {
                writeln!(out, "L{index}:")?;
            }
            if not_unrolled.contains(&index) {
                writeln!(out, ".pragma \"nounroll\";")?;
            }
            if let Some(instruction) = self.instructions.get(index) {
                self.write_instruction(instruction, index, out)?;
            }
        }
        Ok(())
    }

    /// A table of labels or a prototype that it needs is declared before it, named by its index.
    fn write_instruction(
        &self,
        instruction: &Instruction,
        index: usize,
        out: &mut Formatter,
    ) -> fmt::Result {
        let mut operands = Vec::new();
        if let Some(call) = instruction.call_operands() {
            if !call.results.is_empty() {
                operands.push(format!("({})", listed(call.results)));
            }
            operands.push(call.callee.to_string());
            operands.push(format!("({})", listed(call.arguments)));
            if call.callee.register().is_some() {
                let results = self.prototype_list(call.results);
                let arguments = self.prototype_list(call.arguments);
                writeln!(out, "P{index}: .callprototype ({results}) _ ({arguments});")?;
                operands.push(format!("P{index}"));
            }
        } else if instruction.opcode == Opcode::BrxIdx
            && let [choice, PtxOperand::List(table)] = &instruction.operands[..]
        {
            writeln!(out, "T{index}: .branchtargets {};", listed(table))?;
            operands.push(choice.to_string());
            operands.push(format!("T{index}"));
        } else {
            operands.extend(instruction.operands.iter().map(PtxOperand::to_string));
        }
        if let Some(guard) = instruction.guard {
            let negation = if guard.is_negated { "!" } else { "" };
            write!(out, "@{negation}%v{} ", guard.register)?;
        }
        writeln!(out, "{} {};", instruction.mnemonic(), listed(operands))
    }

    fn prototype_list(&self, operands: &[PtxOperand]) -> String {
        listed(operands.iter().map(|operand| match *operand {
            PtxOperand::Variable(index, _) => declaration(&self.variables[index as usize], "_"),
            PtxOperand::Register(register) => format!(".reg .{} _", self.register_type(register)),
            _ => ".reg .b32 _".into(),
        }))
    }
}

impl Display for ModuleHeader {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [major, minor] = self.version;
        let mut target = vec![format!(
            "sm_{}{}",
            self.architecture, self.architecture_suffix
        )];
        target.extend(self.options.iter().cloned());
        if self.is_debug {
            target.push("debug".into());
        }
        writeln!(out, ".version {major}.{minor}")?;
        writeln!(out, ".target {}", listed(target))?;
        writeln!(out, ".address_size 64")
    }
}

/// Its declarations and its code. Debug information, aliases and the first values of variables are
/// left out, since a checked copy uses the original's variables.
impl Display for PtxModule {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}", self.header)?;
        for variable in &self.variables {
            let linkage = linkage_directive(variable.linkage);
            writeln!(out, "{linkage}{};", declaration(variable, &variable.name))?;
        }
        // A function must be declared before its first call.
        for function in &self.functions {
            if !function.is_kernel && function.alias_of.is_none() {
                function.write_signature(out)?;
                writeln!(out, ";")?;
            }
        }
        for function in &self.functions {
            if function.has_body {
                function.write_signature(out)?;
                writeln!(out, "\n{{")?;
                function.write_body(out)?;
                writeln!(out, "}}")?;
            }
        }
        Ok(())
    }
}
