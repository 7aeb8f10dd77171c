//! cuBLAS: its handles here, a call in `calls` and `arguments`, and the arithmetic in `jobs`.

mod arguments;
mod calls;
mod jobs;
mod operands;

use cuwhy_cuda::effect::BlasHandleCall;
use cuwhy_cuda::{OtherHandle, Stream};

use super::library::ArgumentReader;
use super::refusal::{CallRefusal, Result};
use super::serving::Serving;

pub(super) use jobs::BlasJob;
pub(super) use operands::append_element;

/// `cublasStatus_t`
const NOT_INITIALISED: u32 = 1;
const INVALID_VALUE: u32 = 7;

const VERSION: u32 = 130_000;

#[derive(Clone, Copy, Default)]
pub(super) struct BlasHandle {
    stream: Stream,
    /// Its pointer mode.
    has_scalars_on_gpu: bool,
    math_mode: u32,
}

impl Serving<'_> {
    fn blas_handle(&mut self, arguments: &ArgumentReader) -> Result<BlasHandle> {
        let known = self.emulator.libraries.blas.get(&arguments.at(0)).copied();
        known.ok_or_else(|| self.refuse_handle(arguments, NOT_INITIALISED))
    }

    pub(super) fn serve_blas_handle(
        &mut self,
        kind: BlasHandleCall,
        arguments: ArgumentReader,
    ) -> Result {
        let mut key: OtherHandle = arguments.at(0);
        let mut handle = BlasHandle::default();
        // Programs destroy a NULL handle as they free a NULL pointer.
        if kind == BlasHandleCall::Destroy && key == OtherHandle(0) {
            return Err(CallRefusal::Status(NOT_INITIALISED));
        }
        if !matches!(kind, BlasHandleCall::Create | BlasHandleCall::Version) {
            handle = self.blas_handle(&arguments)?;
        }
        match kind {
            BlasHandleCall::Create => {
                key = OtherHandle(self.new_handle());
                self.put(arguments.at(0), key)?;
            }
            BlasHandleCall::Destroy => {
                self.emulator.libraries.blas.remove(&key);
                return Ok(());
            }
            BlasHandleCall::Version => return self.put(arguments.at(1), VERSION),
            BlasHandleCall::SetStream => handle.stream = arguments.at(1),
            BlasHandleCall::GetStream => self.put(arguments.at(1), handle.stream)?,
            BlasHandleCall::SetPointerMode if arguments.at::<u32>(1) > 1 => {
                return Err(CallRefusal::Status(INVALID_VALUE));
            }
            BlasHandleCall::SetPointerMode => {
                handle.has_scalars_on_gpu = arguments.at::<u32>(1) == 1
            }
            BlasHandleCall::GetPointerMode => {
                self.put(arguments.at(1), u32::from(handle.has_scalars_on_gpu))?
            }
            BlasHandleCall::SetMathMode => handle.math_mode = arguments.at(1),
            BlasHandleCall::GetMathMode => self.put(arguments.at(1), handle.math_mode)?,
            BlasHandleCall::Tuning => {}
        }
        self.emulator.libraries.blas.insert(key, handle);
        Ok(())
    }
}
