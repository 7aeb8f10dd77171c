//! Branches, calls, barriers, and what the lanes of a warp do together.

use cuwhy_ptx::{Instruction, Operand, Space};

use super::Lowering;
use crate::link::LinkedSymbol;
use crate::routine::{Action, Barrier, Builtin, Call, Callee, Collective, Exchange, Reduction};

/// What an instruction that is not emulated is used for.
pub(super) fn topic(instruction: &Instruction) -> &'static str {
    match instruction.name() {
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" => " (textures and surfaces)",
        "wmma" | "mma" | "wgmma" | "ldmatrix" | "stmatrix" | "movmatrix" | "tcgen05" => {
            " (tensor cores)"
        }
        "mbarrier" | "cp" => " (asynchronous barriers and bulk copies)",
        _ if instruction.words.contains("cluster") => " (thread block clusters)",
        _ => "",
    }
}

impl Lowering<'_> {
    pub(super) fn control(&mut self) -> Option<()> {
        let instruction = self.instruction;
        let label = |operand: &Operand| {
            if let Operand::Label(target) = operand {
                Some(*target)
            } else {
                None
            }
        };
        let action = match (instruction.name(), &instruction.operands[..]) {
            ("bra", [target]) => Action::Branch(label(target)?),
            ("brx", [index, Operand::List(table)]) => Action::Table(
                self.source(index, false)?,
                table.iter().map(label).collect::<Option<_>>()?,
            ),
            ("call", _) => self.call()?,
            ("ret", _) => Action::Return,
            ("exit", _) => Action::Exit,
            ("trap" | "brkpt", _) => Action::Trap,
            // Memory is always up to date here, and kernels never overlap.
            (
                "membar" | "fence" | "nanosleep" | "prefetch" | "prefetchu" | "pmevent"
                | "griddepcontrol" | "discard",
                _,
            ) => return Some(()),
            ("activemask", [result]) => Action::ActiveMask(self.result(result)?),
            ("bar" | "barrier", _) if instruction.has("cluster") => return None,
            ("bar" | "barrier", _) if !instruction.has("warp") => {
                Action::Barrier(self.barrier()?.into())
            }
            _ => Action::Collective(self.collective()?.into()),
        };
        self.emit(action)
    }

    fn call(&mut self) -> Option<Action> {
        let (results, callee, arguments) = self.instruction.call()?;
        let callee = match callee {
            Operand::Symbol(name, _) => {
                match (self.code.resolve(self.routine.function, name), &**name) {
                    (Some(LinkedSymbol::Function(function)), _)
                        if !self.code.function(function).is_kernel =>
                    {
                        Callee::Direct(function)
                    }
                    (_, "vprintf") => Callee::Builtin(Builtin::Printf),
                    (_, "malloc") => Callee::Builtin(Builtin::Malloc),
                    (_, "free") => Callee::Builtin(Builtin::Free),
                    (_, "__assertfail") => Callee::Builtin(Builtin::Assert),
                    _ => return Some(Action::Unsupported(format!("the device function `{name}`"))),
                }
            }
            pointer => Callee::Indirect(self.source(pointer, true)?),
        };
        match callee {
            Callee::Direct(function) => self.routine.callees.push(function),
            Callee::Indirect(_) => self.routine.calls_indirectly = true,
            Callee::Builtin(builtin) => {
                self.routine.communicates |= !matches!(builtin, Builtin::Assert)
            }
        }
        let objects = |operands: &[Operand]| {
            let object = |operand: &Operand| {
                if let Operand::Variable(index, 0) = operand {
                    Some(self.local(*index, 0)?.0)
                } else {
                    None
                }
            };
            operands.iter().map(object).collect::<Option<Vec<_>>>()
        };
        let stack_bytes = if self.function.is_kernel || matches!(callee, Callee::Builtin(_)) {
            0
        } else {
            self.least_stack()
        };
        Some(Action::Call(
            Call {
                callee,
                results: objects(results)?,
                arguments: objects(arguments)?,
                stack_bytes,
            }
            .into(),
        ))
    }

    /// The return address, the local arrays, and half of the values that the call must keep: ptxas decides the real
    /// size and may recompute some of them, and too high a guess would be a false alarm.
    fn least_stack(&self) -> u64 {
        const ANALYSED_INSTRUCTIONS: usize = 2000;
        let function = self.function;
        let arrays: u64 = function
            .variables
            .iter()
            .filter(|it| it.space == Space::Local)
            .map(|it| it.size)
            .sum();
        let kept = if function.instructions.len() <= ANALYSED_INSTRUCTIONS {
            function.kept_across(self.index)
        } else {
            Vec::new()
        };
        8 + arrays
            + kept
                .iter()
                .map(|&register| function.registers[register as usize].of_type.size())
                .sum::<u64>()
                / 2
    }

    fn barrier(&mut self) -> Option<Barrier> {
        let instruction = self.instruction;
        let (reduction, rest) = match &instruction.operands[..] {
            [result, rest @ .., predicate] if instruction.has("red") => {
                let reduction = [
                    ("popc", Reduction::Count),
                    ("and", Reduction::All),
                    ("or", Reduction::Any),
                ]
                .into_iter()
                .find(|it| instruction.has(it.0))?;
                (
                    Some((
                        reduction.1,
                        self.result(result)?,
                        self.source(predicate, false)?,
                    )),
                    rest,
                )
            }
            rest => (None, rest),
        };
        let threads = match rest.get(1) {
            Some(threads) => Some(self.source(threads, false)?),
            None => None,
        };
        Some(Barrier {
            number: self.source(rest.first()?, false)?,
            threads,
            waits: !instruction.has("arrive"),
            reduction,
        })
    }

    fn collective(&mut self) -> Option<Collective> {
        let instruction = self.instruction;
        let is_signed = instruction.has("s32");
        let exchange = match (
            instruction.name(),
            instruction
                .modifiers()
                .find(|it| *it != "sync")
                .filter(|_| instruction.has("sync"))?,
        ) {
            ("bar", "warp") => Exchange::Nothing,
            ("shfl", "up") => Exchange::Up,
            ("shfl", "down") => Exchange::Down,
            ("shfl", "bfly") => Exchange::Butterfly,
            ("shfl", "idx") => Exchange::Index,
            ("vote", "all") => Exchange::All,
            ("vote", "any") => Exchange::Any,
            ("vote", "uni") => Exchange::Uniform,
            ("vote", "ballot") => Exchange::Ballot,
            ("match", "any") => Exchange::MatchAny,
            ("match", "all") => Exchange::MatchAll,
            ("redux", _) if instruction.has("f32") => return None,
            ("redux", "add") => Exchange::Reduce(u32::wrapping_add),
            ("redux", "min") if is_signed => {
                Exchange::Reduce(|a, b| (a as i32).min(b as i32) as u32)
            }
            ("redux", "max") if is_signed => {
                Exchange::Reduce(|a, b| (a as i32).max(b as i32) as u32)
            }
            ("redux", "min") => Exchange::Reduce(u32::min),
            ("redux", "max") => Exchange::Reduce(u32::max),
            ("redux", "and") => Exchange::Reduce(|a, b| a & b),
            ("redux", "or") => Exchange::Reduce(|a, b| a | b),
            ("redux", "xor") => Exchange::Reduce(|a, b| a ^ b),
            _ => return None,
        };
        let (members, rest) = instruction.operands.split_last()?;
        let results = rest
            .first()
            .map_or(Some([self.sinks[0]; 2]), |result| self.result_pair(result))?;
        let mut operands = [self.zero(); 3];
        for (slot, operand) in operands.iter_mut().zip(rest.iter().skip(1)) {
            *slot = self.source(operand, instruction.has("b64"))?;
        }
        Some(Collective {
            exchange,
            members: self.source(members, false)?,
            operands,
            results,
        })
    }
}
