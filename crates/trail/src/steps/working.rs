//! Writes out one line's arithmetic, with the run's values.

use cuwhy_debuginfo::operator::{NumberKind, Operator, float, signed};
use cuwhy_evidence::StepValue;

use crate::graph::{Graph, Making, NodeId};

/// With more numbers than this, it would say less than the line itself.
const NUMBER_LIMIT: usize = 9;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Comparison,
    Sum,
    Product,
    Whole,
}

fn makes_a_float(graph: &Graph, id: NodeId) -> bool {
    match graph[graph.maker_of(id)].making {
        Making::Compute(
            Operator::Convert { to, .. }
            | Operator::Divide(to)
            | Operator::Min(to)
            | Operator::Max(to),
        ) => to == NumberKind::Float,
        Making::Compute(operator) => matches!(
            operator,
            Operator::AddFloats | Operator::SubtractFloats | Operator::MultiplyFloats
        ),
        _ => false,
    }
}

pub(super) fn value_of(graph: &Graph, id: NodeId) -> Option<StepValue> {
    let node = graph[id];
    let bits = node.value?;
    Some(match node.width {
        4 | 8 if makes_a_float(graph, id) => {
            StepValue::Float(Some(float(bits, node.width)).filter(|value| value.is_finite())?)
        }
        8 if (1 << 40..1 << 57).contains(&bits) => StepValue::Pointer,
        // An optimiser keeps two numbers in one register.
        8 if graph[graph.maker_of(id)].making == Making::Join
            || (1 << 32..1 << 40).contains(&bits)
                && graph[graph.maker_of(id)].making == Making::Constant =>
        {
            return None;
        }
        1 | 2 => StepValue::Integer(bits as i64),
        width => StepValue::Integer(signed(bits, width)),
    })
}

struct Writer<'w> {
    graph: &'w Graph,
    is_on_the_line: &'w mut dyn FnMut(NodeId) -> bool,
    numbers: usize,
}

/// `None` for what a compiler has made unlike the source, such as a division by a constant.
pub(super) fn working(
    graph: &Graph,
    id: NodeId,
    is_on_the_line: &mut dyn FnMut(NodeId) -> bool,
) -> Option<String> {
    let mut writer = Writer {
        graph,
        is_on_the_line,
        numbers: 0,
    };
    let (text, _) = writer.write(id, true)?;
    (writer.numbers > 1).then_some(text)
}

impl Writer<'_> {
    fn number(&mut self, id: NodeId) -> Option<(String, Binding)> {
        self.numbers += 1;
        match value_of(self.graph, id)? {
            StepValue::Integer(number)
                if self.numbers <= NUMBER_LIMIT && number.unsigned_abs() < 1 << 40 =>
            {
                Some((number.to_string(), Binding::Whole))
            }
            _ => None,
        }
    }

    fn operand(&mut self, id: NodeId, least: Binding) -> Option<String> {
        let (text, binding) = self.write(id, false)?;
        Some(if binding < least {
            format!("({text})")
        } else {
            text
        })
    }

    fn write(&mut self, id: NodeId, is_first: bool) -> Option<(String, Binding)> {
        let node = self.graph[id];
        if node.making.only_resizes() {
            return self.write(node.inputs[0]?, is_first);
        }
        let (Making::Compute(operator), [Some(left), Some(right), None]) =
            (node.making, node.inputs)
        else {
            return self.number(id);
        };
        if !is_first && !(self.is_on_the_line)(id) {
            return self.number(id);
        }
        let literal = (self.graph[right].making == Making::Constant).then(|| {
            signed(
                self.graph[right].value.unwrap_or(0),
                self.graph[right].width,
            )
        });
        let with_literal = |writer: &mut Self, symbol: &str, number: u64, binding: Binding| {
            writer.numbers += 1;
            Some((
                format!("{} {symbol} {number}", writer.operand(left, binding)?),
                binding,
            ))
        };
        let (symbol, binding, right_binding) = match (operator, literal) {
            (Operator::Add, Some(0)) => return self.write(left, is_first),
            (Operator::Add, Some(number @ ..0)) => {
                return with_literal(self, "-", number.unsigned_abs(), Binding::Sum);
            }
            (Operator::ShiftLeft, Some(bits @ 0..32)) => {
                return with_literal(self, "*", 1 << bits, Binding::Product);
            }
            // That is how a compiler doubles.
            (Operator::Add, None) if left == right => {
                return with_literal(self, "*", 2, Binding::Product);
            }
            (Operator::Add, _) => ("+", Binding::Sum, Binding::Sum),
            (Operator::Subtract, _) => ("-", Binding::Sum, Binding::Product),
            (Operator::Multiply, literal)
                if literal.is_none_or(|number| number.unsigned_abs() < 1 << 24) =>
            {
                ("*", Binding::Product, Binding::Whole)
            }
            (Operator::Divide(kind), _) if kind != NumberKind::Float => {
                ("/", Binding::Product, Binding::Whole)
            }
            (Operator::Remainder(_), _) => ("%", Binding::Product, Binding::Whole),
            (Operator::Min(kind) | Operator::Max(kind), _) if kind != NumberKind::Float => {
                let name = if let Operator::Min(_) = operator {
                    "min"
                } else {
                    "max"
                };
                let text = format!(
                    "{name}({}, {})",
                    self.operand(left, Binding::Sum)?,
                    self.operand(right, Binding::Sum)?
                );
                return Some((text, Binding::Whole));
            }
            // It is written as it held, since a compiler may have turned it round.
            (Operator::Compare { relation, kind, .. }, _)
                if is_first && kind != NumberKind::Float =>
            {
                let held = if node.value? == 0 {
                    relation.negated()
                } else {
                    relation
                };
                let [(left, _), (right, _)] = [self.number(left)?, self.number(right)?];
                return Some((
                    format!("{left} {} {right}", held.symbol()),
                    Binding::Comparison,
                ));
            }
            _ => return None,
        };
        Some((
            format!(
                "{} {symbol} {}",
                self.operand(left, binding)?,
                self.operand(right, right_binding)?
            ),
            binding,
        ))
    }
}
