//! One small change to one piece of code.

use cuwhy_debuginfo::operator::{Operator, low_bytes};

use crate::graph::{Graph, Making};
use crate::kernel::DeviceInput;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Operator(Operator),
    /// The same with the operands the other way round, which a compiler may have put so.
    Mirrored(Operator),
    /// This is added to one operand.
    Operand {
        place: usize,
        added: i64,
    },
    /// This is added to the result.
    Offset(i64),
    Times(u64),
    Over(u64),
    RoundUp,
    Becomes(u64),
    /// Two arguments of a call, by their places.
    Swap([u8; 2]),
    /// A load reads this many bytes further on.
    ReadBeside(i64),
    /// The same for the second factor of a square.
    FactorBeside(i64),
    /// Another operand, in a kernel.
    Input {
        place: usize,
        other: DeviceInput,
    },
    /// This memory is left alone while a test has this outcome.
    HeedTest {
        outcome: u64,
        owner: u64,
    },
    /// No access is made once a value has reached this.
    StopFrom(u64),
    /// The faulty access is left out wherever it would leave its block.
    SkipOutside,
    /// The faulty access, and the compiler's copies of it, go this many bytes further on.
    MoveCopies(i64),
    /// The register that bounds a loop counts for 1 less.
    LowerBound(u32),
    /// A test has the other outcome.
    Negate,
    /// The grid takes the block's place.
    SwapShape,
    /// A size is multiplied by this, which the access depends on as well.
    Factor(u64),
    /// A value that was kept from an earlier call is worked out again, and comes to this.
    Afresh(u64),
}

impl Change {
    /// Such a change is made by a survey of the faulty launch, and at no one step.
    pub(crate) fn is_about_the_launch(self) -> bool {
        matches!(
            self,
            Self::SwapShape | Self::SkipOutside | Self::MoveCopies(_)
        )
    }

    pub(crate) fn is_about_a_test(self) -> bool {
        matches!(
            self,
            Self::Operator(Operator::And | Operator::Or | Operator::Compare { .. })
                | Self::HeedTest { .. }
                | Self::Negate
        )
    }

    /// The value of a changed node. One that does not compute has its value as its first operand.
    pub(crate) fn apply(
        self,
        graph: &Graph,
        making: Making,
        width: u8,
        mut operands: [u64; 3],
    ) -> Option<u64> {
        let mut making = making;
        match self {
            Self::Operator(other) => making = Making::Compute(other),
            Self::Mirrored(other) => {
                making = Making::Compute(other);
                operands.swap(0, 1);
            }
            Self::Operand { place, added } => {
                operands[place] = operands[place].wrapping_add_signed(added)
            }
            Self::RoundUp => {
                let divisor = match making {
                    Making::Compute(Operator::ShiftRight(_)) => {
                        1u64.checked_shl(operands[1] as u32)?
                    }
                    _ => operands[1],
                };
                operands[0] = operands[0].wrapping_add(divisor).wrapping_sub(1);
            }
            _ => {}
        }
        let computes = matches!(
            making,
            Making::Compute(_) | Making::Formula(_) | Making::Join | Making::Part(_)
        );
        let value = if computes {
            graph.apply(making, width, operands)?
        } else {
            operands[0]
        };
        let changed = match self {
            Self::Offset(added) => value.wrapping_add_signed(added),
            Self::Negate => value ^ 1,
            Self::Times(factor) | Self::Factor(factor) => value.wrapping_mul(factor),
            Self::Over(divisor) => value.checked_div(divisor)?,
            Self::Becomes(other) | Self::Afresh(other) => other,
            _ => value,
        };
        Some(low_bytes(changed, width))
    }
}
