//! Puts a change in the terms of the source.

use cuwhy_debuginfo::operator::{Operator, signed};
use cuwhy_evidence::{Bytes, NamedValue, Slip, SlipChange};

use super::candidates::{Candidate, factor};
use super::evaluate::{fellow_arguments, value_beside};
use super::{Change, FaultyAccess, Misfit, likelihood};
use crate::graph::{Making, NodeId};
use crate::inquiry::Inquiry;
use crate::kernel::DeviceInput;

fn symbol(operator: Operator) -> &'static str {
    match operator {
        Operator::Add | Operator::AddFloats => "+",
        Operator::Subtract | Operator::SubtractFloats => "-",
        Operator::Multiply | Operator::MultiplyFloats | Operator::ShiftLeft => "*",
        Operator::Divide(_) | Operator::ShiftRight(_) => "/",
        Operator::Remainder(_) => "%",
        Operator::Min(_) => "min",
        Operator::Max(_) => "max",
        Operator::And => "&&",
        _ => "||",
    }
}

impl Candidate {
    pub(super) fn describe(
        &self,
        inquiry: &mut Inquiry,
        misfit: &Misfit,
        fits_exactly: bool,
    ) -> Slip {
        let node = inquiry.graph()[self.node];
        let number = |id: NodeId| signed(inquiry.value(id).unwrap_or(0), inquiry.graph()[id].width);
        let old_factor = factor(inquiry.graph(), &node)
            .map(|(factor, _)| factor)
            .filter(|_| self.likelihood == likelihood::WRONG_UNIT);
        let change = match (self.change, node.making) {
            (Change::Operator(Operator::Compare { .. }) | Change::LowerBound(_), _) => {
                SlipChange::Strictness
            }
            // A compiler turns tests round, so which of the two the source has is not known.
            (
                Change::Operator(Operator::And | Operator::Or)
                | Change::HeedTest { .. }
                | Change::Negate,
                _,
            ) => SlipChange::HeedTest,
            (Change::SkipOutside, _) => SlipChange::SkipEdge,
            (Change::SwapShape, _) => SlipChange::SwapShape,
            (Change::Factor(factor), _) => SlipChange::Factor(factor),
            (Change::Afresh(value), _) => SlipChange::Afresh(value as i64),
            (Change::Operator(new) | Change::Mirrored(new), Making::Compute(old)) => {
                SlipChange::Operator {
                    old: symbol(old).into(),
                    new: symbol(new).into(),
                }
            }
            (Change::Times(times), _) if let Some(old) = old_factor => SlipChange::Number {
                old,
                new: old * times as i64,
            },
            (Change::Over(over), _) if let Some(old) = old_factor => SlipChange::Number {
                old,
                new: old / over as i64,
            },
            (Change::Times(unit), _) => SlipChange::TimesElement(Bytes(unit)),
            (Change::Over(unit), _) => SlipChange::OverElement(Bytes(unit)),
            (Change::Operand { added, .. }, Making::Compute(Operator::ShiftRight(_))) => {
                SlipChange::Number {
                    old: 1 << added.unsigned_abs(),
                    new: 1,
                }
            }
            (Change::Operand { place, added }, making) => {
                let is_taken_away = place == 1 && making == Making::Compute(Operator::Subtract);
                let unit = if added % misfit.element.max(1) as i64 == 0 && misfit.element > 2 {
                    misfit.element as i64
                } else {
                    1
                };
                SlipChange::Offset(if is_taken_away { -added } else { added } / unit)
            }
            (Change::Offset(added) | Change::MoveCopies(added), _) => SlipChange::Offset(added),
            (Change::Becomes(size), _) => SlipChange::Enlarge(Bytes(size)),
            (Change::StopFrom(bound), _) => SlipChange::StopThreads { bound },
            (Change::Swap(places), _) => {
                let fellows = fellow_arguments(inquiry.graph(), self.node);
                let other = fellows
                    .iter()
                    .find(|(place, _)| *place == places[1])
                    .map_or(0, |&(_, fellow)| number(fellow));
                let own = number(self.node);
                SlipChange::Swap(if places[0] < places[1] {
                    [own, other]
                } else {
                    [other, own]
                })
            }
            (Change::ReadBeside(distance), _) => other_variable(inquiry, self.node, distance),
            (Change::FactorBeside(distance), _) => {
                other_variable(inquiry, node.inputs[0].unwrap_or(self.node), distance)
            }
            (Change::Input { place, other }, making) => {
                let operand = if let Making::Thread(_) = making {
                    self.node
                } else {
                    node.inputs[place].unwrap_or(self.node)
                };
                let name = match inquiry.graph()[operand].making {
                    Making::Thread(number) => Some(number.name()),
                    _ => None,
                };
                SlipChange::Variable {
                    old: NamedValue {
                        name,
                        value: number(operand),
                    },
                    new: named_input(misfit, other),
                }
            }
            (Change::RoundUp | Change::Operator(_) | Change::Mirrored(_), _) => SlipChange::RoundUp,
        };
        Slip {
            at: self.at.clone(),
            topic: self.topic,
            change,
            fits_exactly,
        }
    }
}

fn named_input(misfit: &Misfit, input: DeviceInput) -> NamedValue {
    match (input, &misfit.access) {
        (DeviceInput::Parameter(address), FaultyAccess::Kernel { launch, .. }) => {
            let whole = |back: u64| {
                Some(launch.parameters.get(&(address - back))?.held.value.bits >> (8 * back))
            };
            NamedValue {
                name: None,
                value: signed(whole(0).or_else(|| whole(4)).unwrap_or(0), 4),
            }
        }
        (DeviceInput::Thread(number), _) => NamedValue {
            name: Some(number.name()),
            value: 0,
        },
        _ => NamedValue {
            name: None,
            value: 0,
        },
    }
}

fn other_variable(inquiry: &mut Inquiry, load: NodeId, distance: i64) -> SlipChange {
    let width = inquiry.graph()[load].width;
    let values = [
        (0, inquiry.value(load)),
        (distance, value_beside(inquiry, load, distance)),
    ];
    let [old, new] = values.map(|(distance, value)| NamedValue {
        name: inquiry.name_beside(load, distance).map(|named| named.text),
        value: signed(value.unwrap_or(0), width),
    });
    SlipChange::Variable { old, new }
}
