//! Loads, stores, atomic operations and addresses.

use cuwhy_ptx::{Class, Operand, Space};

use super::Lowering;
use super::float::format_of;
use super::integer::Range;
use crate::lanes::Slot;
use crate::memory::{HEAP, LOCAL, PARAMETERS, REGION, SHARED};
use crate::routine::{Access, Action, Atomic, Constant};
use crate::softfloat::{DOUBLE, Exact, Rounding, SINGLE};

impl Lowering<'_> {
    fn access(
        &mut self,
        space: Space,
        address: &Operand,
        element: u64,
        values: Vec<Slot>,
    ) -> Option<Access> {
        let Operand::Address(base, offset) = address else {
            return None;
        };
        let instruction = self.instruction;
        let may_poll = matches!(instruction.name(), "atom" | "red")
            || ["volatile", "relaxed", "acquire", "cg", "cv"]
                .iter()
                .any(|it| instruction.has(it));
        self.routine.communicates |=
            may_poll && !instruction.has("cg") && matches!(space, Space::Generic | Space::Global);
        let is_plain = element >= 4 && values.iter().all(|slot| slot.is_wide == (element == 8));
        let is_signed = instruction
            .types()
            .next_back()
            .is_some_and(|it| it.class == Class::Signed);
        let base = self.source(base, space != Space::Shared)?;
        (values.len().is_power_of_two() && values.len() as u64 * element <= 32).then_some(Access {
            space,
            base,
            offset: *offset,
            element,
            is_signed,
            values,
            is_plain,
            may_poll,
        })
    }

    pub(super) fn load_or_store(&mut self) -> Option<()> {
        let instruction = self.instruction;
        let described = instruction.access()?;
        let (address, value) = match &instruction.operands[..] {
            [address, value, ..] if described.writes() => (address, value),
            [value, address, ..] => (address, value),
            _ => return None,
        };
        let element = described.element.size().min(8);
        let slot = |part: &Operand| match part {
            Operand::Sink => Some(self.sinks[usize::from(element == 8)]),
            _ if described.writes() => self.source(part, element == 8),
            _ => self.result(part),
        };
        let values = match described.element.bits {
            128 => self.halves(value)?.into(),
            _ => value.parts().into_iter().map(slot).collect::<Option<_>>()?,
        };
        let access = self
            .access(described.space, address, element, values)?
            .into();
        self.emit(if described.writes() {
            Action::Store(access)
        } else {
            Action::Load(access)
        })
    }

    /// The copy is made at once, so that there is nothing to wait for.
    pub(super) fn asynchronous_copy(&mut self) -> Option<()> {
        let instruction = self.instruction;
        match (instruction.modifiers().nth(1)?, &instruction.operands[..]) {
            ("commit_group" | "wait_group" | "wait_all", _) => Some(()),
            ("ca" | "cg", [to, from, Operand::Integer(size @ (4 | 8 | 16)), rest @ ..])
                if rest.iter().all(|it| *it == Operand::Integer(*size)) =>
            {
                let values: Vec<_> = (0..size / 4).map(|_| self.row(false)).collect();
                let (load, store) = (
                    self.access(Space::Global, from, 4, values.clone())?,
                    self.access(Space::Shared, to, 4, values)?,
                );
                self.emit(Action::Load(load.into()))?;
                self.emit(Action::Store(store.into()))
            }
            _ => None,
        }
    }

    pub(super) fn atomic(&mut self) -> Option<()> {
        let instruction = self.instruction;
        let described = instruction
            .access()
            .filter(|it| it.count == 1 && it.size() <= 8)?;
        let (of_type, is_wide) = (described.element, described.size() == 8);
        let (result, rest) = match instruction.operands.split_first()? {
            (result, rest) if instruction.name() == "atom" => (self.result(result)?, rest),
            _ => (self.sinks[0], &instruction.operands[..]),
        };
        let operands = [
            self.source(rest.get(1)?, is_wide)?,
            self.source(rest.get(2).unwrap_or(&Operand::Integer(0)), is_wide)?,
        ];
        let range = Range::of(of_type);
        let value = move |bits| range.value(bits);
        let names = [
            "add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max",
        ];
        let update: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync> = match (
            instruction.modifiers().find(|it| names.contains(it))?,
            format_of(of_type),
        ) {
            ("add", Some(format)) => {
                let flushes = format == SINGLE && described.space != Space::Shared;
                let flush = move |bits| if flushes { format.flushed(bits) } else { bits };
                let nan = move |a, b| {
                    [a, b]
                        .into_iter()
                        .find_map(|it| DOUBLE.nan_from(DOUBLE, it))
                        .filter(|_| format == DOUBLE)
                };
                let sum = move |a, b| {
                    Exact::from(format.value(flush(a)))
                        .plus(format.value(flush(b)), Rounding::Nearest)
                };
                let add = move |a, b| {
                    nan(a, b).unwrap_or_else(|| flush(format.round(sum(a, b), Rounding::Nearest)))
                };
                Box::new(move |old, a, _| {
                    if of_type.is_pair {
                        add(old, a) | add(old >> 16, a >> 16) << 16
                    } else {
                        add(old, a)
                    }
                })
            }
            (_, Some(_)) => return None,
            ("add", _) => Box::new(|old, a, _| old.wrapping_add(a)),
            ("and", _) => Box::new(|old, a, _| old & a),
            ("or", _) => Box::new(|old, a, _| old | a),
            ("xor", _) => Box::new(|old, a, _| old ^ a),
            ("exch", _) => Box::new(|_, a, _| a),
            ("cas", _) => Box::new(move |old, a, b| if value(old) == value(a) { b } else { old }),
            ("inc", _) => Box::new(move |old, a, _| {
                if value(old) >= value(a) {
                    0
                } else {
                    old.wrapping_add(1)
                }
            }),
            ("dec", _) => Box::new(move |old, a, _| {
                if value(old) == 0 || value(old) > value(a) {
                    a
                } else {
                    old.wrapping_sub(1)
                }
            }),
            ("min", _) => Box::new(move |old, a, _| value(old).min(value(a)) as u64),
            _ => Box::new(move |old, a, _| value(old).max(value(a)) as u64),
        };
        let access = self.access(
            described.space,
            rest.first()?,
            described.size(),
            vec![result],
        )?;
        self.emit(Action::Atomic(
            Atomic {
                access,
                operands,
                update,
            }
            .into(),
        ))
    }

    /// Only shared memory has addresses of its own; every other space uses generic ones.
    pub(super) fn convert_address(&mut self) -> Option<()> {
        match (self.instruction.space(), self.instruction.has("to")) {
            (Space::Shared, true) => self.rows1(|address: u64| {
                if address & REGION == SHARED {
                    address & 0xffff_ffff
                } else {
                    0
                }
            }),
            (Space::Shared, false) => self.rows1(|address: u64| SHARED | address & 0xffff_ffff),
            _ => self.rows1(|address: u64| address),
        }
    }

    pub(super) fn test_space(&mut self) -> Option<()> {
        let regions = match self.instruction.space() {
            Space::Shared => [SHARED; 2],
            Space::Local => [LOCAL; 2],
            Space::Parameter => [PARAMETERS & REGION; 2],
            Space::Global => [0, HEAP],
            _ => return None,
        };
        self.rows1(move |address: u64| regions.contains(&(address & REGION)))
    }

    pub(super) fn zero(&mut self) -> Slot {
        self.constant(Constant::Value(0), false)
    }
}
