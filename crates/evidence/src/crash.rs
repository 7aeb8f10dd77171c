//! The state of a thread at a fatal signal.

use cuwhy_cuda::{Address, Bytes, HostAddress};
use serde::{Deserialize, Serialize};

use crate::{Block, Call, Elements, Frame, Place, Stack, Trail, Variable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    Segv,
    Bus,
    Abort,
    Arithmetic,
    IllegalInstruction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Execute,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trigger {
    Memory {
        access: Access,
        address: HostAddress,
        place: Place,
    },
    Division {
        divisor: Option<u64>,
        name: Option<String>,
    },
    /// The process signalled itself, as `abort` does.
    Raised,
    /// Another process sent the signal.
    Sent,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    pub signal: Signal,
    pub trigger: Trigger,
    /// The program's own handler ran before the process ended.
    pub was_handled: bool,
    pub on_main_thread: bool,
    /// The innermost frames only, if it is deep.
    pub stack: Stack,
    /// The CUDA call or the C library's copy that the thread was in.
    pub call: Option<Call>,
    /// The pointer through which the bad address was reached.
    pub pointer: Option<Pointer>,
    pub overflow: Option<StackOverflow>,
    /// What the C library said as it aborted.
    pub abort_message: Option<String>,
    pub buffered_stdout: Option<String>,
    /// The last CUDA calls that finished, oldest first.
    pub recent_calls: Vec<Call>,
    /// `None` where CUDA calls could not be seen.
    pub calls: Option<u64>,
    pub launches: u64,
    /// The size of the last `malloc` that failed.
    pub failed_heap_size: Option<Bytes>,
    #[serde(default)]
    pub failed_heap_call: Stack,
    /// The integer variables of the innermost of the user's functions.
    #[serde(default)]
    pub numbers: Vec<(String, i64)>,
    /// The block that ends just before the bad address.
    #[serde(default)]
    pub block_before: Option<Block>,
    /// The block after which the heap's own records are damaged.
    #[serde(default)]
    pub overrun_block: Option<Block>,
    #[serde(default)]
    pub exception: Option<Exception>,
    /// The bad address was to give the function that is called next.
    #[serde(default)]
    pub is_virtual_call: bool,
    /// Which entry of a launch's array of arguments led to the bad address, and where that array is.
    #[serde(default)]
    pub launch_argument: Option<(usize, Place)>,
    #[serde(default, skip_serializing_if = "Trail::is_empty")]
    pub trail: Trail,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exception {
    pub type_name: String,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pointer {
    /// Before any index was added.
    pub value: Option<Address>,
    pub name: Option<String>,
    /// The addresses of the variables that it passed through.
    pub held_at: Vec<HostAddress>,
    pub origin: Origin,
    /// The library function that it was given to, and as which argument, counting from 0.
    pub passed_to: Option<(String, usize)>,
    /// All the names that it had on its way.
    #[serde(default)]
    pub names: Vec<String>,
    /// Where it was read from a global or from a block.
    #[serde(default)]
    pub read_at: Option<Frame>,
    /// What `value` points at.
    #[serde(default)]
    pub target: Place,
    #[serde(default)]
    pub pointee: Option<Elements>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Constant(Frame),
    Returned {
        function: Option<String>,
        at: Frame,
    },
    /// A local variable that nothing in its function writes on the way here.
    Unset(Option<Variable>),
    /// A global, or a local whose address was handed out.
    Stored(Option<Variable>),
    Element(Box<Table>),
    /// The NULL that ends `argv`.
    PastArguments,
    Unknown,
}

/// A block out of which a pointer was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub block: Block,
    pub name: Option<String>,
    pub type_name: Option<String>,
    /// Whether its type is "pointer to pointer to number"; `None` without debug info.
    pub holds_rows: Option<bool>,
    /// It was reached by an index or a loop, not at a fixed offset as a struct's member is.
    pub is_indexed: bool,
    /// How many of its first words were examined, and how many of those point at the start of a live block.
    pub words: u64,
    pub live_pointers: u64,
    /// Where in the block it was read, which may be outside it.
    #[serde(default)]
    pub offset: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StackOverflow {
    pub limit: Bytes,
    pub needed: Bytes,
    /// The stack was too deep to walk to its top.
    pub is_cut_short: bool,
    /// The frames that take the most, innermost first.
    pub users: Vec<StackUser>,
}

/// All the frames that are stopped at one instruction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackUser {
    pub frame: Frame,
    pub count: u64,
    pub bytes: Bytes,
    /// Of one such frame, largest first.
    pub variables: Vec<Variable>,
    /// Where the function last grew its frame by an amount known only at run time.
    pub grown_at: Option<Frame>,
}
