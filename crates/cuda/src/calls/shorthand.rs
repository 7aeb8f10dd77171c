//! The names that every table uses.

pub(super) use crate::arguments::{Arg, In, Out};
pub(super) use crate::effect::Timing::*;
pub(super) use crate::effect::*;
pub(super) use crate::function::{CudaFunction, functions};
pub(super) use crate::handles::*;
pub(super) use crate::memory::{Direction, Memory, Side};
pub(super) use crate::structs::*;
pub(super) use crate::units::{Address, Bytes};

use crate::arguments::ArgumentType;

/// A struct whose fields cuwhy does not need, or that differs between releases.
pub(super) type Opaque = ();

pub(super) const OTHER_SETTING: Effect = Effect::Set(Setting::Other);
pub(super) const TUNING: Effect = Effect::Set(Setting::Tuning);

pub(super) const fn create<T: ArgumentType>(handle: Arg<Out<T>>) -> Effect {
    Effect::Create(Creation::Other(HandleArgument::answered(handle)))
}

pub(super) const fn destroy<T: ArgumentType>(handle: Arg<T>) -> Effect {
    Effect::Destroy(HandleArgument::given(handle))
}

/// As a new node of a graph.
pub(super) const fn added(
    node: Arg<Out<Node>>,
    graph: Arg<Graph>,
    after: Arg<In<Node>>,
    after_count: Arg<u64>,
) -> Timing {
    NewNode {
        node,
        graph,
        after,
        after_count,
    }
}

/// In the place of a graph's node.
pub(super) const fn changed(node: Arg<Node>) -> Timing {
    ChangedNode {
        executable: None,
        node,
    }
}

/// In the place of an executable graph's node.
pub(super) const fn changed_in(executable: Arg<Executable>, node: Arg<Node>) -> Timing {
    ChangedNode {
        executable: Some(executable),
        node,
    }
}
