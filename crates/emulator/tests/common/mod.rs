//! A program that exists only as a byte array, for giving the emulator PTX directly.
#![allow(dead_code, unreachable_pub, clippy::unwrap_used)]

use std::cell::RefCell;

use cuwhy_cuda::{Address, Arguments, Bytes, Callee, Release};
use cuwhy_emulator::{EmulatedCall, EmulatedSite, Emulator, Host, LaunchIncident, Progress, Step};
use zerocopy::IntoBytes;

/// Where the byte array is.
const BASE: u64 = 0x10_0000;
const FIRST_RESERVED: u64 = 1 << 40;

#[derive(Default)]
pub struct FakeHost {
    memory: RefCell<Vec<u8>>,
    reserved: u64,
    pub incidents: Vec<LaunchIncident>,
    /// Its kernels are known to end, so they are never interrupted on a busy machine.
    pub is_patient: bool,
    pub engine: Option<&'static str>,
}

fn offset_of(address: u64) -> usize {
    address.wrapping_sub(BASE) as usize
}

fn copy_what_fits(from: &[u8], to: &mut [u8]) -> usize {
    let length = from.len().min(to.len());
    to[..length].copy_from_slice(&from[..length]);
    length
}

impl Host for FakeHost {
    fn read_file(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn ptx_of(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn misuse(&mut self, _: cuwhy_emulator::LibraryMisuse) {
        unreachable!("these tests call no library");
    }

    fn thread_count(&self) -> Option<u32> {
        Some(1)
    }

    fn read(&self, Address(address): Address, buffer: &mut [u8]) -> usize {
        let memory = self.memory.borrow();
        let rest = memory.get(offset_of(address)..).unwrap_or_default();
        copy_what_fits(rest, buffer)
    }

    fn write(&self, Address(address): Address, bytes: &[u8]) -> usize {
        let mut memory = self.memory.borrow_mut();
        let rest = memory.get_mut(offset_of(address)..).unwrap_or_default();
        copy_what_fits(bytes, rest)
    }

    fn reserve(&mut self, Bytes(bytes): Bytes, _: Option<&str>) -> Option<Address> {
        let start = FIRST_RESERVED + self.reserved;
        self.reserved += bytes;
        Some(Address(start))
    }

    fn protect(&mut self, _: Address, _: Bytes, _: bool) -> bool {
        true
    }

    fn environment_variable(&self, name: &str) -> Option<String> {
        self.engine
            .filter(|_| name == "CUWHY_TEST_ENGINE")
            .map(String::from)
    }

    /// Damaged code may loop for ever.
    fn keep_going(&mut self, _: &str, _: Progress) -> bool {
        self.is_patient
    }

    fn unset_in(
        &self,
        _: Address,
        _: &[u8],
    ) -> Option<(Vec<std::ops::Range<usize>>, cuwhy_evidence::UnsetSource)> {
        None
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
    // A header of 16 bytes: the magic number, version 1, its own size, and that of the rest.
    let container = [0x0010_0001_ba55_ed50, 64 + size];
    // One of 64 bytes: kind 1, its own size, the text's size, and sm_90.
    let entry = [64 << 32 | 1, size, 0, 90 << 32, 0, 0, 0, 0];
    [container.as_bytes(), entry.as_bytes(), ptx].concat()
}

impl Program {
    pub fn store(&mut self, bytes: &[u8]) -> u64 {
        let memory = self.host.memory.get_mut();
        memory.resize(memory.len().next_multiple_of(8), 0);
        memory.extend(bytes);
        BASE + (memory.len() - bytes.len()) as u64
    }

    pub fn store_words(&mut self, words: &[u64]) -> u64 {
        self.store(words.as_bytes())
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
                return_slot: Address::NULL,
                thread: 1,
                callee: Callee::find(function.as_bytes(), Release::LATEST).unwrap(),
                arguments: Arguments(arguments),
                site: EmulatedSite::default(),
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
        // A `dim3` is passed in two words: x and y, and then z.
        let grid_xy = 1 << 32 | blocks;
        let block_xy = 1 << 32 | threads;
        let words = [kernel, grid_xy, 1, block_xy, 1, pointers, shared];
        self.call("cudaLaunchKernel", &words)
    }
}

/// Runs the kernel `main` of a fatbin, with a pointer to 256 bytes as its argument.
pub fn run_main(fatbin: &[u8]) -> (Step, Vec<LaunchIncident>) {
    let mut program = Program::default();
    let wrapper = program.wrap(fatbin);
    let kernel = program.register("__cudaRegisterFunction", wrapper, "main");
    let buffer = program.allocate(256);
    let step = program.launch(kernel, [2, 40, 64], &[buffer.to_le_bytes().into()]);
    (step, program.host.incidents)
}
