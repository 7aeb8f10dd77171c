//! What a function does, asked by its name. The answers come from the description in `cuwhy_cuda`,
//! so a function that is added there is known here.

use cuwhy_cuda::effect::{
    Allocation, AllocationForm, ContextChange, MemoryMapping, PlainTransfer, Question, Transfer,
    TransferEnd, TransferSource,
};
use cuwhy_cuda::{Api, Bytes, Effect, Memory, ParameterType, calls};

pub fn effect(name: &str) -> Option<Effect> {
    Some(calls::named(name).next()?.effect)
}

/// Of the runtime or the driver, whether it is described or not.
pub fn is_cudas(name: &str) -> bool {
    Api::of(name.as_bytes()) != Api::CLibrary
}

/// Which argument is the size in bytes, for an allocator, a copy or a fill that has one such.
pub fn size_argument(name: &str) -> Option<usize> {
    let function = calls::named(name).next()?;
    match function.effect {
        Effect::Allocate(allocation) => match allocation.form {
            AllocationForm::Plain { size, .. } => Some(size.position()),
            AllocationForm::Returned => {
                let mut parameters = function.parameters.iter();
                parameters.rposition(|parameter| parameter.of_type == ParameterType::Size)
            }
            _ => None,
        },
        Effect::Transfer(Transfer::Plain(transfer))
            if transfer.rows.is_none() && transfer.unit == Bytes(1) =>
        {
            Some(transfer.count.position())
        }
        _ => None,
    }
}

/// Which argument an allocator stores the new address through. `None` if it returns the address.
pub fn result_argument(name: &str) -> Option<usize> {
    let Effect::Allocate(allocation) = effect(name)? else {
        return None;
    };
    Some(allocation.output()?.position())
}

/// Whether it takes all of a device's memory with it.
pub fn is_reset(name: &str) -> bool {
    matches!(
        effect(name),
        Some(Effect::Context(
            ContextChange::End | ContextChange::Release(_)
        ))
    )
}

/// Whether all that it does is release memory, or destroy a handle or a context.
pub fn only_tidies(name: &str) -> bool {
    matches!(effect(name), Some(Effect::Free(_) | Effect::Destroy(_))) || is_reset(name)
}

pub(crate) fn unregisters(name: &str) -> bool {
    matches!(
        effect(name),
        Some(Effect::Map(MemoryMapping::Unregister(_)))
    )
}

pub fn gives_last_error(name: &str) -> bool {
    matches!(effect(name), Some(Effect::Ask(Question::LastError { .. })))
}

/// Whether a function that releases one kind of memory takes a block of the other.
pub fn can_release(takes: Memory, block: Memory) -> bool {
    takes == block || takes == Memory::Device && block == Memory::Managed
}

/// The function with which such memory is ordinarily released.
pub fn releaser(memory: Memory, api: Api) -> &'static str {
    calls::releaser(memory, api).map_or("", |function| function.public_name())
}

/// For one of the driver's plain allocators, the runtime's usual one for the same memory.
pub(crate) fn runtime_allocator_behind(name: &str) -> Option<&'static str> {
    let plain_memory = |effect| match effect {
        Effect::Allocate(Allocation {
            memory,
            form: AllocationForm::Plain { .. },
        }) => Some(memory),
        _ => None,
    };
    let driver = calls::named(name)
        .find(|function| function.api == Api::Driver && !function.timing.is_deferred())?;
    let memory = plain_memory(driver.effect)?;
    let mut runtimes = calls::all().filter(|function| function.api == Api::Runtime);
    Some(
        runtimes
            .find(|function| plain_memory(function.effect) == Some(memory))?
            .public_name(),
    )
}

fn plain_transfer(name: &str) -> Option<PlainTransfer> {
    match effect(name)? {
        Effect::Transfer(Transfer::Plain(transfer)) => Some(transfer),
        _ => None,
    }
}

pub(crate) fn copies_a_symbol(name: &str) -> bool {
    plain_transfer(name).is_some_and(|transfer| {
        matches!(transfer.destination, TransferEnd::Symbol { .. })
            || matches!(
                transfer.source,
                TransferSource::Copy(TransferEnd::Symbol { .. })
            )
    })
}

/// Whether it copies between two pointers, and has a direction that says where each points.
pub(crate) fn is_directed_copy(name: &str) -> bool {
    plain_transfer(name).is_some_and(|transfer| {
        transfer.direction.is_some()
            && matches!(transfer.destination, TransferEnd::Pointer { .. })
            && matches!(
                transfer.source,
                TransferSource::Copy(TransferEnd::Pointer { .. })
            )
    })
}

/// "solve" for `app::solve<float>`.
pub(crate) fn plain_function(name: &str) -> &str {
    name.split('<')
        .next()
        .unwrap_or_default()
        .rsplit("::")
        .next()
        .unwrap_or_default()
}

pub(crate) fn is_a_destructor(frame: &cuwhy_evidence::Frame) -> bool {
    frame
        .function
        .as_deref()
        .is_some_and(|name| name.contains("::~"))
}

/// The function of `std::vector` that the user's code has called, on the way to a stack's innermost frame.
pub(crate) fn vector_function(stack: &cuwhy_evidence::Stack) -> Option<&str> {
    let of_libraries = stack.0.iter().take_while(|frame| !frame.is_users);
    let name = of_libraries.last()?.function.as_deref()?;
    let (_, method) = name.strip_prefix("std::vector<")?.rsplit_once(">::")?;
    method.split('<').next()
}

/// The same, if it is one that may move the elements to a new block.
pub(crate) fn vector_growth(stack: &cuwhy_evidence::Stack) -> Option<&str> {
    const GROWERS: [&str; 7] = [
        "push_back",
        "emplace_back",
        "insert",
        "emplace",
        "resize",
        "reserve",
        "shrink_to_fit",
    ];
    vector_function(stack).filter(|function| GROWERS.contains(function))
}
