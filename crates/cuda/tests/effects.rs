//! What the descriptions make of a call's words.
#![cfg(test)]

use cuwhy_cuda::effect::{GivenAs, LaunchForm};
use cuwhy_cuda::structs::{BatchCopy, DriverRowsCopy, Extent, PitchedPointer, VolumeCopy};
use cuwhy_cuda::{
    Address, Api, Arguments, Array, Bytes, Callee, CallingProgram, Effect, Invocation, Memory,
    Plain, Release, Side, Stream, Unknown, calls,
};
use zerocopy::IntoBytes;

const STRUCT: u64 = 0x5000;
const FLOAT_ARRAY: Array = Array(0xa0);

/// A program whose only memory lies at [`STRUCT`].
#[derive(Default)]
struct Program(Vec<u8>);

impl CallingProgram for Program {
    fn read<T: Plain>(&self, address: Address) -> Option<T> {
        let offset = address.0.checked_sub(STRUCT)?;
        let (value, _rest) = T::read_from_prefix(self.0.get(offset as usize..)?).ok()?;
        Some(value)
    }

    fn element_size(&self, array: Array) -> Option<Bytes> {
        (array == FLOAT_ARRAY).then_some(Bytes(4))
    }
}

impl Program {
    fn call_in(&self, release: Release, symbol: &str, words: &[u64]) -> Invocation {
        let mut arguments = Arguments::default();
        arguments.0[..words.len()].copy_from_slice(words);
        Invocation::new(
            Callee::find(symbol.as_bytes(), release).unwrap(),
            arguments,
            self,
        )
    }

    fn call(&self, symbol: &str, words: &[u64]) -> Invocation {
        self.call_in(Release::LATEST, symbol, words)
    }

    /// The address, the length and the side of each.
    fn spans(&self, symbol: &str, words: &[u64]) -> Vec<(u64, u64, Side)> {
        let call = self.call(symbol, words);
        let Effect::Transfer(transfer) = call.effect else {
            panic!("`{symbol}` is no transfer");
        };
        let spans = transfer.spans(&call.arguments, self);
        spans
            .map(|span| (span.address.0, span.length.0, span.side))
            .collect()
    }
}

fn pitched(address: u64, pitch: u64, height: u64) -> PitchedPointer {
    PitchedPointer {
        address: Address(address),
        pitch: Bytes(pitch),
        width: pitch,
        height,
    }
}

#[test]
fn the_direction_decides_the_sides_whatever_its_upper_half_holds() {
    let program = Program::default();
    let download = program.spans("cudaMemcpy_ptds", &[16, 32, 8, 0xdead_0000_0002]);
    assert_eq!(download, [(16, 8, Side::Host), (32, 8, Side::Device)]);
    let inferred = program.spans("cudaMemcpy", &[16, 32, 8, 4]);
    assert_eq!(inferred, [(16, 8, Side::Either), (32, 8, Side::Either)]);
}

#[test]
fn the_last_row_of_a_pitched_copy_has_no_padding() {
    let program = Program::default();
    let three_rows = program.spans("cudaMemcpy2D", &[16, 512, 32, 40, 40, 3, 1]);
    assert_eq!(
        three_rows,
        [(16, 1064, Side::Device), (32, 120, Side::Host)]
    );
    let no_rows = program.spans("cudaMemcpy2D", &[16, 512, 32, 40, 40, 0, 1]);
    assert_eq!(no_rows, [(16, 0, Side::Device), (32, 0, Side::Host)]);
}

#[test]
fn a_volume_starts_at_its_position_and_ends_with_its_last_row() {
    let mut copy = VolumeCopy::default();
    copy.source.pointer = pitched(0x1000, 512, 4);
    copy.source.position.y = 1;
    copy.destination.pointer = pitched(0x9000, 64, 4);
    copy.extent = Extent {
        width: 64,
        height: 3,
        depth: 2,
    };
    copy.direction = 2;
    let expected = [
        (0x9000, 256 + 128 + 64, Side::Host),
        (0x1200, 2048 + 1024 + 64, Side::Device),
    ];
    assert_eq!(
        Program(copy.as_bytes().into()).spans("cudaMemcpy3D", &[STRUCT]),
        expected
    );

    // The same copy as a node of any type: its type, flags and context come first.
    let node = [[1u64, 0, 0, 0].as_bytes(), copy.as_bytes()].concat();
    assert_eq!(
        Program(node).spans("cudaGraphAddNode", &[0, 0, 0, 0, 0, STRUCT]),
        expected
    );
}

#[test]
fn beside_an_array_a_width_counts_elements_and_is_never_guessed() {
    let mut copy = VolumeCopy::default();
    copy.source.pointer = pitched(0x1000, 40, 1);
    copy.destination.array = FLOAT_ARRAY;
    copy.extent = Extent {
        width: 10,
        height: 1,
        depth: 1,
    };
    copy.direction = 1;
    let program = Program(copy.as_bytes().into());
    assert_eq!(
        program.spans("cudaMemcpy3D", &[STRUCT]),
        [(0x1000, 40, Side::Host)]
    );

    copy.destination.array = Array(0xb0);
    let program = Program(copy.as_bytes().into());
    let call = program.call("cudaMemcpy3D", &[STRUCT]);
    let Effect::Transfer(transfer) = call.effect else {
        panic!()
    };
    let piece = transfer.pieces(&call.arguments, &program).next().unwrap();
    assert_eq!(piece.unwrap_err(), Unknown::ArrayElement);
}

#[test]
fn the_drivers_memory_type_says_which_pointer_counts() {
    let mut copy = DriverRowsCopy::default();
    copy.source.place.memory_type = 1;
    copy.source.place.host = Address(0x1000);
    copy.source.place.device = Address(0xbad);
    copy.source.pitch = Bytes(100);
    copy.destination.place.memory_type = 3;
    copy.width = Bytes(80);
    copy.height = 2;
    let spans = Program(copy.as_bytes().into()).spans("cuMemcpy2D_v2", &[STRUCT]);
    assert_eq!(spans, [(0x1000, 180, Side::Host)]);
}

#[test]
fn a_batch_has_a_piece_for_each_copy_until_its_arrays_end() {
    let program = Program([0x10u64, 0x20, 0x30, 0x40, 5, 6].as_bytes().into());
    let spans = program.spans(
        "cudaMemcpyBatchAsync",
        &[STRUCT, STRUCT + 16, STRUCT + 32, u64::MAX],
    );
    let places: Vec<_> = spans
        .iter()
        .map(|&(address, length, _)| (address, length))
        .collect();
    assert_eq!(places, [(0x10, 5), (0x30, 5), (0x20, 6), (0x40, 6)]);

    let mut copy = BatchCopy::default();
    copy.source.address_or_array = 0x1000;
    copy.destination.address_or_array = 0x2000;
    copy.destination.row_length = 16;
    copy.extent = Extent {
        width: 8,
        height: 2,
        depth: 2,
    };
    let spans = Program(copy.as_bytes().into()).spans("cudaMemcpy3DBatchAsync", &[1, STRUCT]);
    assert_eq!(
        spans,
        [(0x2000, 56, Side::Either), (0x1000, 32, Side::Either)]
    );
}

#[test]
fn structs_of_more_than_two_words_come_on_the_stack() {
    let program = Program::default();
    // The value and the stream are in registers; the pointer and the extent follow all six.
    let words = [7, 0x77, 0, 0, 0, 0, 0x1000, 512, 64, 4, 64, 4, 2];
    assert_eq!(
        program.spans("cudaMemset3DAsync", &words),
        [(0x1000, 2048 + 1536 + 64, Side::Device)]
    );
    let call = program.call("cudaMemset3DAsync", &words);
    assert_eq!(call.stream_of_effect(&program), Some(Stream(0x77)));

    let call = program.call(
        "cudaLaunchKernel",
        &[9, 2 << 32 | 1, 3, 5 << 32 | 4, 6, 0x100, 48, 0],
    );
    let Effect::Launch(LaunchForm::Kernel(kernel)) = call.effect else {
        panic!()
    };
    let shape = kernel.read(&call.arguments, &program).unwrap().shape;
    assert_eq!(
        (shape.grid, shape.block, shape.dynamic_shared),
        ([1, 2, 3], [4, 5, 6], Bytes(48))
    );
}

#[test]
fn a_symbol_is_not_taken_for_a_pointer() {
    let program = Program::default();
    let call = program.call("cudaMemcpyFromSymbol", &[16, 32, 8, 4, 2]);
    let Effect::Transfer(transfer) = call.effect else {
        panic!()
    };
    let source = transfer.spans(&call.arguments, &program).last().unwrap();
    assert_eq!(
        (source.given, source.address),
        (GivenAs::Symbol(1), Address(36))
    );
}

#[test]
fn stream_0_means_what_the_form_of_the_function_says() {
    let program = Program::default();
    let stream = |symbol| program.call(symbol, &[]).stream_of_effect(&program);
    assert_eq!(stream("cudaMemcpy"), Some(Stream::LEGACY));
    assert_eq!(stream("cudaMemcpy_ptds"), Some(Stream::PER_THREAD));
    assert_eq!(stream("cuLaunchKernel_ptsz"), Some(Stream::PER_THREAD));
    assert_eq!(stream("cudaMalloc"), None);
}

#[test]
fn a_signature_is_that_of_the_release() {
    let program = Program::default();
    let stream = |release| {
        let call = program.call_in(release, "cudaMemPrefetchAsync", &[0, 0, 0, 30, 40]);
        call.stream_of_effect(&program)
    };
    assert_eq!(stream(Release::Cuda12), Some(Stream(30)));
    assert_eq!(stream(Release::Cuda13), Some(Stream(40)));
}

#[test]
fn each_symbol_has_one_description_and_survives_the_ledger() {
    for function in calls::all().filter(|function| function.api != Api::CLibrary) {
        assert!(
            !calls::is_inert(function.name.as_bytes()),
            "{}",
            function.name
        );
        for release in Release::ALL
            .into_iter()
            .filter(|&release| function.releases.contains(release))
        {
            let callee =
                Callee::find(format!("{}_ptsz", function.name).as_bytes(), release).unwrap();
            assert!(
                std::ptr::eq(callee.function(), function),
                "{}",
                function.name
            );
            assert!(callee.to_word() < Callee::WORD_LIMIT);
            assert_eq!(Callee::from_word(callee.to_word()), Some(callee));
        }
    }
    assert_eq!(Callee::from_word(0xff), None);
    assert_eq!(Callee::from_word(u64::MAX), None);
    let own = [
        Callee::MALLOC,
        Callee::CALLOC,
        Callee::REALLOC,
        Callee::ALIGNED_ALLOC,
        Callee::FREE,
        Callee::EXIT,
    ];
    assert_eq!(
        own.map(|callee| callee.function().name),
        [
            "malloc",
            "calloc",
            "realloc",
            "aligned_alloc",
            "free",
            "exit"
        ]
    );
}

#[test]
fn the_32_bit_driver_forms_are_not_mistaken_for_the_v2_forms() {
    assert_eq!(Callee::find(b"cuMemAlloc", Release::LATEST), None);
    assert_eq!(
        calls::named("cuMemAlloc").next().unwrap().name,
        "cuMemAlloc_v2"
    );
}

#[test]
fn each_memory_has_its_releaser() {
    let name = |memory, api| calls::releaser(memory, api).unwrap().public_name();
    assert_eq!(name(Memory::Managed, Api::Runtime), "cudaFree");
    assert_eq!(name(Memory::Pinned, Api::Driver), "cuMemFreeHost");
    assert_eq!(name(Memory::Heap, Api::Runtime), "free");
}
