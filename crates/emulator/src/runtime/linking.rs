//! The driver's linker, for one piece of PTX. What it gives back is that text, which a module can be loaded from.

use cuwhy_cuda::effect::LinkerCall;
use cuwhy_cuda::{Bytes, Error, OtherHandle};

use super::library::ArgumentReader;
use super::loading::TEXT_LIMIT;
use super::refusal::{Result, unsupported};
use super::serving::Serving;

/// `CU_JIT_INPUT_PTX`
const PTX: u32 = 1;

impl Serving<'_> {
    pub(super) fn serve_linker(&mut self, call: LinkerCall, arguments: &ArgumentReader) -> Result {
        let linker: OtherHandle = arguments.at(0);
        let input = self.emulator.linkers.get(&linker).cloned();
        match (call, input) {
            (LinkerCall::Create, _) => {
                let linker = OtherHandle(self.new_handle());
                self.emulator.linkers.insert(linker, None);
                self.put(arguments.at(3), linker)
            }
            (_, None) => Err(Error::InvalidResourceHandle.into()),
            (LinkerCall::Add, Some(None)) if arguments.at::<u32>(1) == PTX => {
                let text = self.get_text(
                    arguments.at(2),
                    TEXT_LIMIT.min(arguments.at::<u64>(3) as usize),
                );
                self.emulator.linkers.insert(linker, Some(text));
                Ok(())
            }
            (LinkerCall::Complete, Some(Some(text))) => {
                self.put_optional(arguments.at(2), Bytes(text.len() as u64 + 1))?;
                let place = self.lasting_text(text)?;
                self.put(arguments.at(1), place)
            }
            (LinkerCall::Add | LinkerCall::Complete, _) => Err(unsupported(
                "the driver's linker is emulated only for one piece of PTX",
            )),
            (LinkerCall::Destroy, _) => {
                self.emulator.linkers.remove(&linker);
                Ok(())
            }
        }
    }
}
