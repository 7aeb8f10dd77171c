//! A program that exists only as a byte array, for giving the emulator PTX directly.
#![allow(dead_code, unreachable_pub, clippy::unwrap_used)]

use std::cell::RefCell;

use cuwhy_cuda::{Address, Arguments, Bytes, Callee, Release};
use cuwhy_emulator::{CallSite, EmulatedCall, Emulator, Host, LaunchIncident, Progress, Step};

const BASE: u64 = 0x10_0000;

#[derive(Default)]
pub struct FakeHost {
    memory: RefCell<Vec<u8>>,
    reserved: u64,
    pub incidents: Vec<LaunchIncident>,
}

impl Host for FakeHost {
    fn read(&self, Address(address): Address, buffer: &mut [u8]) -> usize {
        let memory = self.memory.borrow();
        let rest = memory
            .get(address.wrapping_sub(BASE) as usize..)
            .unwrap_or_default();
        buffer
            .iter_mut()
            .zip(rest)
            .map(|(to, from)| *to = *from)
            .count()
    }

    fn write(&self, Address(address): Address, bytes: &[u8]) -> usize {
        let mut memory = self.memory.borrow_mut();
        let rest = memory
            .get_mut(address.wrapping_sub(BASE) as usize..)
            .unwrap_or_default();
        rest.iter_mut()
            .zip(bytes)
            .map(|(to, from)| *to = *from)
            .count()
    }

    fn reserve(&mut self, Bytes(bytes): Bytes, _: Option<&str>) -> Option<Address> {
        self.reserved += bytes;
        Some(Address((1 << 40) + self.reserved - bytes))
    }

    fn protect(&mut self, _: Address, _: Bytes, _: bool) -> bool {
        true
    }

    fn environment_variable(&self, _: &str) -> Option<String> {
        None
    }

    /// Damaged code may loop for ever.
    fn keep_going(&mut self, _: &str, _: Progress) -> bool {
        false
    }

    fn may_allow(&self) -> bool {
        false
    }

    fn report(&mut self, incident: LaunchIncident) {
        self.incidents.push(incident);
    }

    fn allows(&mut self, _: LaunchIncident) -> bool {
        false
    }
}

#[derive(Default)]
pub struct Program {
    pub host: FakeHost,
    emulator: Emulator,
}

/// A container with one uncompressed entry of PTX.
pub fn fatbin(ptx: &[u8]) -> Vec<u8> {
    let size = ptx.len() as u64;
    let words = [
        0x0010_0001_ba55_ed50,
        64 + size,
        64 << 32 | 1,
        size,
        0,
        90 << 32,
        0,
        0,
        0,
        0,
    ];
    [words.map(u64::to_le_bytes).as_flattened(), ptx].concat()
}

impl Program {
    pub fn store(&mut self, bytes: &[u8]) -> u64 {
        let memory = self.host.memory.get_mut();
        memory.resize(memory.len().next_multiple_of(8), 0);
        memory.extend(bytes);
        BASE + (memory.len() - bytes.len()) as u64
    }

    pub fn store_words(&mut self, words: &[u64]) -> u64 {
        self.store(
            &words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
        )
    }

    pub fn load(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        assert_eq!(self.host.read(Address(address), &mut bytes), length);
        bytes
    }

    /// The call's last step.
    pub fn call(&mut self, function: &str, given: &[u64]) -> Step {
        let arguments = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        let mut step = self.emulator.begin(
            &EmulatedCall {
                thread: 1,
                callee: Callee::find(function.as_bytes(), Release::LATEST).unwrap(),
                arguments: Arguments(arguments),
                site: CallSite::default(),
            },
            &mut self.host,
        );
        while !matches!(step, Step::Return(_) | Step::EndRun | Step::Abandon(_)) {
            step = self.emulator.resume(1, &mut self.host);
        }
        step
    }

    pub fn allocate(&mut self, bytes: u64) -> u64 {
        let output = self.store_words(&[0]);
        self.call("cudaMalloc", &[output, bytes]);
        u64::from_le_bytes(self.load(output, 8).try_into().unwrap())
    }

    /// Returns the handle by which the kernel or the variable is known.
    pub fn register(&mut self, function: &str, wrapper: u64, name: &str) -> u64 {
        let name = self.store(format!("{name}\0").as_bytes());
        self.call(function, &[wrapper, name, name, name]);
        name
    }

    pub fn wrap(&mut self, fatbin: &[u8]) -> u64 {
        let address = self.store(fatbin);
        self.store_words(&[1 << 32, address, 0])
    }

    pub fn launch(
        &mut self,
        kernel: u64,
        [blocks, threads, shared]: [u64; 3],
        arguments: &[Vec<u8>],
    ) -> Step {
        let pointers: Vec<_> = arguments.iter().map(|bytes| self.store(bytes)).collect();
        let pointers = self.store_words(&pointers);
        self.call(
            "cudaLaunchKernel",
            &[
                kernel,
                1 << 32 | blocks,
                1,
                1 << 32 | threads,
                1,
                pointers,
                shared,
            ],
        )
    }
}

/// Runs the kernel `main` of a fatbin, with a pointer to 256 bytes as its argument.
pub fn run_main(fatbin: &[u8]) -> (Step, Vec<LaunchIncident>) {
    let mut program = Program::default();
    let wrapper = program.wrap(fatbin);
    let (kernel, buffer) = (
        program.register("__cudaRegisterFunction", wrapper, "main"),
        program.allocate(256),
    );
    (
        program.launch(kernel, [2, 40, 64], &[buffer.to_le_bytes().into()]),
        program.host.incidents,
    )
}
