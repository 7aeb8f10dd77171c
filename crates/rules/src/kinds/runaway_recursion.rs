use cuwhy_evidence::{Crash, StackUser};

use crate::diagnosis::Context;
use crate::words::{number, quoted, size};
use crate::{Finding, Kind};

pub(super) const EXPLANATION: &str = "\
Functions keep calling each other until the stack is used up.

Each call takes a little stack, and gives it back only when it returns. Either the case that should end the
recursion is never reached, or the recursion is correct and just too deep.

    int depth(int n) { return n == 0 ? 0 : 1 + depth(n - 2); }   // never ends for an odd n

Check that every call is given a smaller problem than its caller had, and that the test for the smallest one
can't be stepped over. If the depth grows with the input, use a loop and a list of pending work instead.";

/// With fewer calls than this, it is their size that fills the stack.
const DEEP: u64 = 200;

pub(crate) fn explain(context: &Context, crash: &Crash) -> Option<Finding> {
    let overflow = crash.overflow.as_ref()?;
    let most = overflow
        .users
        .iter()
        .map(|user| user.count)
        .max()
        .filter(|&count| count >= DEEP / 4)?;
    let cycle: Vec<&StackUser> = overflow
        .users
        .iter()
        .rev()
        .filter(|user| user.count >= most / 16)
        .collect();
    let total = |of: fn(&StackUser) -> u64| {
        cycle
            .iter()
            .map(|user| of(user))
            .fold(0, u64::saturating_add)
    };
    let (calls, bytes) = (total(|user| user.count), total(|user| user.bytes));
    if calls < DEEP || bytes < overflow.needed / 2 && !overflow.is_cut_short {
        return None;
    }

    let name = |user: &StackUser| quoted(user.frame.function.as_deref(), "a function");
    let main = cycle
        .iter()
        .rev()
        .max_by_key(|user| (user.frame.is_users, user.count))?;
    let mut names: Vec<String> = Vec::new();
    for user in cycle
        .iter()
        .filter(|user| user.frame.is_users || !main.frame.is_users)
    {
        names.extend(Some(name(user)).filter(|name| !names.contains(name)));
    }
    let depth = format!(
        "{}{} calls deep",
        if overflow.is_cut_short { "over " } else { "" },
        number(calls)
    );
    let message = match names.as_slice() {
        [only] => format!("{only} keeps calling itself: the stack ran out {depth}"),
        _ => format!(
            "{} keep calling each other: the stack ran out {depth}",
            crate::words::list(names.clone())
        ),
    };
    let mut finding = Finding::new(Kind::RunawayRecursion, message, &crash.stack);
    let callees: Vec<_> = cycle
        .iter()
        .filter_map(|user| {
            user.frame
                .function
                .as_deref()?
                .split('<')
                .next()?
                .rsplit("::")
                .next()
        })
        .collect();
    let label = |user: &StackUser| {
        let text = format!("this call is on the stack {} times", number(user.count));
        context.sources.label(
            user.frame.location.as_ref().filter(|_| user.frame.is_users),
            &callees,
            text,
        )
    };
    finding.blame(label(main));
    cycle.iter().for_each(|user| finding.mark(label(user)));
    finding.note(format!(
        "the cycle is {} -> {}",
        names.join(" -> "),
        names.first()?
    ));
    finding.note(format!(
        "a call takes {} on average, and this thread has {} of stack",
        size(bytes / calls),
        size(overflow.limit)
    ));
    finding.stack.0.truncate(
        cycle.len() * 2
            + crash
                .stack
                .0
                .iter()
                .take_while(|frame| !frame.is_users)
                .count(),
    );
    Some(finding.helped(
        "make sure that each call gets closer to the case that ends the recursion; if it must go this deep, use a loop",
    ))
}
