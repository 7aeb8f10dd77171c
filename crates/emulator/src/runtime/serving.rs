//! One call in progress, and its way to the program's memory.

use cuwhy_cuda::{Address, Array, Bytes, CallingProgram, Error, Out, Plain};
use zerocopy::{Immutable, IntoBytes};

use super::host::{EmulatedSite, Host};
use super::refusal::{CallRefusal, Result, require};
use super::state::{CallingThread, DeviceContext, Emulator};
use super::work::StreamWork;

const NAME_LIMIT: usize = 1 << 20;

pub(super) struct Serving<'a> {
    pub emulator: &'a mut Emulator,
    pub host: &'a mut dyn Host,
    pub thread: i32,
    pub site: EmulatedSite,
    pub return_slot: Address,
}

impl CallingProgram for Serving<'_> {
    fn read<T: Plain>(&self, address: Address) -> Option<T> {
        self.get(address).ok()
    }

    fn element_size(&self, array: Array) -> Option<Bytes> {
        Some(Bytes(self.array(array).ok()?.image.format.size()))
    }
}

impl Serving<'_> {
    pub(super) fn caller(&mut self) -> &mut CallingThread {
        self.emulator.threads.entry(self.thread).or_default()
    }

    pub(super) fn context(&mut self) -> &mut DeviceContext {
        &mut self.emulator.context
    }

    /// Puts work behind what is waiting.
    pub(super) fn then(&mut self, work: StreamWork) {
        self.caller().work.push_back(work);
    }

    /// Puts work ahead of what is waiting.
    pub(super) fn first(
        &mut self,
        work: impl IntoIterator<Item = StreamWork, IntoIter: DoubleEndedIterator>,
    ) {
        for item in work.into_iter().rev() {
            self.caller().work.push_front(item);
        }
    }

    pub(super) fn get_bytes(&self, address: Address, length: usize) -> Result<Vec<u8>> {
        require(!address.is_null(), Error::InvalidValue)?;
        let mut bytes = vec![0; length];
        let done = self.host.read(address, &mut bytes);
        require_all(address, done, length, false)?;
        Ok(bytes)
    }

    pub(super) fn get<T: Plain>(&self, address: Address) -> Result<T> {
        let bytes = self.get_bytes(address, size_of::<T>())?;
        T::read_from_bytes(&bytes).map_err(|_| Error::InvalidValue.into())
    }

    pub(super) fn get_string(&self, address: Address) -> String {
        self.get_text(address, NAME_LIMIT)
    }

    pub(super) fn get_text(&self, address: Address, limit: usize) -> String {
        let mut text = Vec::new();
        let mut chunk = [0; 256];
        while text.len() < limit {
            let done = self
                .host
                .read(address + Bytes(text.len() as u64), &mut chunk);
            let length = chunk[..done]
                .iter()
                .position(|&byte| byte == 0)
                .unwrap_or(done);
            text.extend(&chunk[..length]);
            if length < chunk.len() {
                break;
            }
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    pub(super) fn put_bytes(&self, address: Address, bytes: &[u8]) -> Result {
        require(!address.is_null(), Error::InvalidValue)?;
        let done = self.host.write(address, bytes);
        require_all(address, done, bytes.len(), true)
    }

    pub(super) fn put<T: IntoBytes + Immutable>(&self, output: Out<T>, value: T) -> Result {
        self.put_bytes(output.address, value.as_bytes())
    }

    /// For an answer that the caller need not want.
    pub(super) fn put_optional<T: IntoBytes + Immutable>(
        &self,
        output: Out<T>,
        value: T,
    ) -> Result {
        if output.address.is_null() {
            return Ok(());
        }
        self.put(output, value)
    }
}

/// Of the bytes from `start` on, `done` could be moved.
pub(super) fn require_all(start: Address, done: usize, length: usize, writes: bool) -> Result {
    if done == length {
        return Ok(());
    }
    let address = start + Bytes(done as u64);
    Err(CallRefusal::BadPointer { address, writes })
}
