//! Checks kernels on a real GPU, by launching a rewritten copy of each in its place.
//!
//! The program's own modules are never changed, so whatever goes wrong here, the original kernel is launched instead.
//! Unlike the rest of the agent this part takes locks, which it may because it runs only inside CUDA calls.

mod driver;
mod held;
mod launch;
mod likeness;
mod loading;
mod memory;
mod prepare;
mod quiet;
mod spacing;

use super::x86_64::{self, cuwhy_peek};
use super::{CUWHY_LEDGER as LEDGER, Shared};
use cuwhy_abi::kernels::Import::{FuncGetModule, KernelGetLibrary};
use cuwhy_abi::ledger::Request;
use cuwhy_cuda::api::{Arguments, Function, Memory, Role, Size, Span};

pub(super) use memory::{allocated, freed, was_reset};

const INVALID_VALUE: u64 = 1;
const OUT_OF_MEMORY: u32 = 2;

/// Stands between any caller and one of the driver's functions.
pub(super) fn around(
    function: &Function,
    a: &Arguments,
    original: &dyn Fn(&Arguments) -> u64,
) -> u64 {
    let attempt = || match function.role {
        Role::Launch => launch::launch(function, a, original),
        Role::SetKernelNode(position) => launch::set_node(position, a, original),
        // Programs count on the alignment that pinned blocks happen to have, and read a pool's statistics.
        Role::Allocate(Memory::Device | Memory::Managed, Size::Argument(_))
            if !function.is_stream_ordered() =>
        {
            spacing::allocate(a, original)
        }
        Role::Free(Memory::Device) if !function.is_stream_ordered() => {
            spacing::before_free(a[0]);
            held::hold_back(a[0]).unwrap_or_else(|| original(a))
        }
        Role::Transfer(transfer) if transfer.spans(a).any(ends_in_an_added_byte) => INVALID_VALUE,
        Role::AskAboutPointer(question) => spacing::answer(question, a, original),
        Role::BeginCapture => quiet::begin_capture(|| original(a)),
        Role::EndCapture => quiet::end_capture(a[0], || original(a)),
        Role::EnqueueWait if !quiet::is_capturing(a[0]) => {
            launch::enqueue_wait(a[0], || original(a))
        }
        _ => original(a),
    };
    match function.role {
        Role::Transfer(transfer) => transfer
            .spans(a)
            .for_each(|span| held::release_if_covering(span.address)),
        Role::Reset => _ = held::release_all(),
        Role::MeasureMemory => held::release_if_idle(),
        _ => {}
    }
    let (launches, busy_stream) = (LEDGER.launch_count.get(), LEDGER.busy_stream.get());
    let mut result = attempt();
    if result as u32 == OUT_OF_MEMORY && held::release_all() {
        result = attempt();
    }
    if result as u32 == 0 {
        match function.role {
            Role::LoadCode { is_path } => x86_64::request(
                if is_path {
                    Request::LoadedFile
                } else {
                    Request::Loaded
                },
                cuwhy_peek(a[0]),
                a[1],
            ),
            Role::ModuleOfLibrary => x86_64::request(Request::Alias, cuwhy_peek(a[0]), a[1]),
            Role::FunctionOfKernel => {
                if let Some((module, library)) = driver::get(FuncGetModule, &[cuwhy_peek(a[0])])
                    .zip(driver::get(KernelGetLibrary, &[a[1]]))
                {
                    x86_64::request(Request::Alias, module, library);
                }
            }
            Role::UnloadCode => prepare::forget(Some(a[0])),
            Role::Reset => {
                prepare::forget(None);
                loading::forget_contexts();
                quiet::forget_contexts();
            }
            Role::GetKernelNode => launch::restore_node(a[1]),
            Role::SynchronizeStream if a[0].max(1) == busy_stream => {
                LEDGER.finished_launches.set(launches)
            }
            Role::Transfer(_) if busy_stream == 1 && function.name == "cuMemcpyDtoH_v2" => {
                LEDGER.finished_launches.set(launches)
            }
            Role::MapMemory => memory::trust(a[0], a[1]),
            _ => {}
        }
    }
    result
}

/// The driver would have refused such a copy.
fn ends_in_an_added_byte(span: Span) -> bool {
    span.length > 0
        && spacing::owner_of_added_byte(span.address.wrapping_add(span.length - 1)).is_some()
}

/// After each of the program's calls, so that it never sees what a stopped kernel left.
#[inline(always)]
pub(super) fn look_for_faults(function: &Function, status: u32) {
    let is_first_fault =
        matches!(status, 700 | 702 | 710 | 714..=719) && LEDGER.kernel_errors.bump() == 0;
    if is_first_fault || LEDGER.mailbox.has_news.get() != 0 {
        LEDGER.mailbox.has_news.set(0);
        x86_64::request(
            Request::KernelFault,
            if is_first_fault { status.into() } else { 0 },
            0,
        );
        if LEDGER.must_end.get() != 0 {
            super::errands::cuwhy_end_run(1);
        }
    } else if status == 0
        && (matches!(function.role, Role::SynchronizeDevice)
            || matches!(function.role, Role::Launch) && LEDGER.launches_block.get() != 0)
    {
        LEDGER.finished_launches.set(LEDGER.launch_count.get());
    }
}
