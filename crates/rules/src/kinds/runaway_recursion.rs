use cuwhy_cuda::Bytes;
use cuwhy_evidence::{Crash, StackUser};

use crate::context::RunContext;
use crate::functions::plain_function;
use crate::words::{self, number, size};
use crate::{Finding, Kind, Picture, Text};

pub(super) const EXPLANATION: &str = "\
Functions keep calling each other until the stack is used up.

Each call takes a little stack, and gives it back only when it returns. Either the case that should end the
recursion is never reached, or the recursion is correct and just too deep.

    int depth(int n) { return n == 0 ? 0 : 1 + depth(n - 2); }   // never ends for an odd n

Check that every call is given a smaller problem than its caller had, and that the test for the smallest one
can't be stepped over. If the depth grows with the input, use a loop and a list of pending work instead.";

/// With fewer calls than this, it is their size that fills the stack.
const DEEP: u64 = 200;

pub(crate) fn explain(context: &RunContext, crash: &Crash) -> Option<Finding> {
    let overflow = crash.overflow.as_ref()?;
    let most = overflow.users.iter().map(|user| user.count).max()?;
    if most < DEEP / 4 {
        return None;
    }
    let cycle: Vec<&StackUser> = overflow
        .users
        .iter()
        .rev()
        .filter(|user| user.count >= most / 16)
        .collect();
    let calls = cycle
        .iter()
        .map(|user| user.count)
        .fold(0, u64::saturating_add);
    let bytes = cycle.iter().fold(Bytes::ZERO, |sum, user| sum + user.bytes);
    let fills_the_stack = bytes >= overflow.needed.divided_by(2) || overflow.is_cut_short;
    if calls < DEEP || !fills_the_stack {
        return None;
    }

    let busiest = cycle
        .iter()
        .rev()
        .max_by_key(|user| (user.frame.is_users, user.count))?;
    let mut names = Vec::new();
    for user in &cycle {
        let name = words::quoted_function(user.frame.function.as_deref(), "a function");
        // A library's functions are named only if the cycle has none of the user's.
        if user.frame.is_users == busiest.frame.is_users && !names.contains(&name) {
            names.push(name);
        }
    }
    let over = if overflow.is_cut_short { "over " } else { "" };
    let outcome = text!("the stack ran out {over}{} calls deep", number(calls));
    let message = match names.as_slice() {
        [only] => text!("{only} keeps calling itself: {outcome}"),
        _ => text!(
            "{} keep calling each other: {outcome}",
            words::list(names.clone())
        ),
    };
    let mut finding = Finding::new(Kind::RunawayRecursion, message, &crash.stack);

    let functions = cycle
        .iter()
        .filter_map(|user| user.frame.function.as_deref());
    let callees: Vec<_> = functions.map(plain_function).collect();
    let label = |user: &StackUser| {
        if !user.frame.is_users {
            return None;
        }
        let text = text!("this call is on the stack {} times", number(user.count));
        context
            .sources
            .label(user.frame.location.as_ref(), &callees, text)
    };
    finding.blame(label(busiest));
    for user in &cycle {
        finding.mark(label(user));
    }
    finding.note(text!(
        "the cycle is {} -> {}",
        Text::joined(names.clone(), " -> "),
        names.first()?
    ));
    finding.note(text!(
        "a call takes {} on average, and this thread has {} of stack",
        size(bytes.divided_by(calls).0),
        size(overflow.limit.0)
    ));
    let outermost_first = overflow.users.iter().rev();
    finding.pictures.push(Picture::stack(
        overflow.limit,
        overflow.needed,
        outermost_first,
    ));
    // Two turns of the cycle show all that the rest would.
    let library_frames = crash
        .stack
        .0
        .iter()
        .take_while(|frame| !frame.is_users)
        .count();
    finding.stack.0.truncate(library_frames + 2 * cycle.len());
    Some(finding.helped(
        "make sure that each call gets closer to the case that ends the recursion; if it must go this deep, use a loop",
    ))
}
