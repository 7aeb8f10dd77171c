//! Copies and fills, also as the nodes of a graph.

use super::shorthand::*;
use Effect::Transfer as Moves;
use Side::{Device, Either, Host};

const fn at(address: Arg<Address>, side: Side) -> TransferEnd {
    let pitch = None;
    TransferEnd::Pointer {
        address,
        side,
        pitch,
    }
}

const fn rows(address: Arg<Address>, pitch: Arg<Bytes>, side: Side) -> TransferEnd {
    let pitch = Some(pitch);
    TransferEnd::Pointer {
        address,
        side,
        pitch,
    }
}

const fn in_symbol(symbol: Arg<Address>, offset: Arg<Bytes>) -> TransferEnd {
    TransferEnd::Symbol { symbol, offset }
}

const fn array(array: Arg<Array>, x: Arg<Bytes>, y: Arg<u64>) -> TransferEnd {
    TransferEnd::Array {
        array,
        x,
        y: Some(y),
    }
}

const fn line(array: Arg<Array>, x: Arg<Bytes>) -> TransferEnd {
    TransferEnd::Array { array, x, y: None }
}

const fn one_row(
    destination: TransferEnd,
    source: TransferEnd,
    count: Arg<Bytes>,
) -> PlainTransfer {
    PlainTransfer {
        destination,
        source: TransferSource::Copy(source),
        count: count.cast(),
        unit: Bytes(1),
        rows: None,
        direction: None,
    }
}

const fn copy(destination: TransferEnd, source: TransferEnd, count: Arg<Bytes>) -> Effect {
    Moves(Transfer::Plain(one_row(destination, source, count)))
}

const fn directed(
    destination: TransferEnd,
    source: TransferEnd,
    count: Arg<Bytes>,
    kind: Arg<Direction>,
) -> Effect {
    let mut transfer = one_row(destination, source, count);
    transfer.direction = Some(kind);
    Moves(Transfer::Plain(transfer))
}

/// Between two pointers, of which only the direction says where they point.
const fn by_kind(
    to: Arg<Address>,
    from: Arg<Address>,
    count: Arg<Bytes>,
    kind: Arg<Direction>,
) -> Effect {
    directed(at(to, Either), at(from, Either), count, kind)
}

const fn copy_rows(
    destination: TransferEnd,
    source: TransferEnd,
    width: Arg<Bytes>,
    height: Arg<u64>,
    kind: Arg<Direction>,
) -> Effect {
    let mut transfer = one_row(destination, source, width);
    transfer.rows = Some(height);
    transfer.direction = Some(kind);
    Moves(Transfer::Plain(transfer))
}

const fn filling(
    destination: TransferEnd,
    value: Arg<u32>,
    count: Arg<u64>,
    unit: u64,
) -> PlainTransfer {
    PlainTransfer {
        destination,
        source: TransferSource::Value(value),
        count,
        unit: Bytes(unit),
        rows: None,
        direction: None,
    }
}

/// `unit` is the bytes of one value.
const fn fill(to: Arg<Address>, value: Arg<u32>, count: Arg<u64>, unit: u64) -> Effect {
    Moves(Transfer::Plain(filling(at(to, Device), value, count, unit)))
}

const fn fill_rows(
    to: Arg<Address>,
    pitch: Arg<Bytes>,
    value: Arg<u32>,
    width: Arg<u64>,
    height: Arg<u64>,
    unit: u64,
) -> Effect {
    let mut transfer = filling(rows(to, pitch, Device), value, width, unit);
    transfer.rows = Some(height);
    Moves(Transfer::Plain(transfer))
}

const fn batch(
    destinations: Arg<In<Address>>,
    sources: Arg<In<Address>>,
    sizes: Arg<In<Bytes>>,
    count: Arg<u64>,
) -> Effect {
    Moves(Transfer::Batch {
        destinations,
        sources,
        sizes,
        count,
    })
}

const fn volumes(copies: Arg<In<BatchCopy>>, count: Option<Arg<u64>>) -> Effect {
    Moves(Transfer::VolumeBatch { copies, count })
}

const fn store(address: Arg<Address>, value: Arg<u64>, size: u64) -> Effect {
    let size = Bytes(size);
    Moves(Transfer::Store {
        address,
        value,
        size,
    })
}

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    cudaMemcpy(to: Address, from: Address, count: Bytes, kind: Direction) => by_kind(to, from, count, kind), Blocking;
    cudaMemcpyAsync(to: Address, from: Address, count: Bytes, kind: Direction, stream: Stream)
        => by_kind(to, from, count, kind), InStream(stream);
    cudaMemcpyWithAttributesAsync(to: Address, from: Address, count: Bytes, attributes: In<Opaque>, stream: Stream)
        => copy(at(to, Either), at(from, Either), count), InStream(stream);
    cudaMemcpyPeer(to: Address, to_device: DeviceNumber, from: Address, from_device: DeviceNumber, count: Bytes)
        => copy(at(to, Device), at(from, Device), count), Blocking;
    cudaMemcpyPeerAsync(
        to: Address, to_device: DeviceNumber, from: Address, from_device: DeviceNumber, count: Bytes, stream: Stream,
    ) => copy(at(to, Device), at(from, Device), count), InStream(stream);
    cudaMemcpyToSymbol(symbol: Address, from: Address, count: Bytes, offset: Bytes, kind: Direction)
        => directed(in_symbol(symbol, offset), at(from, Either), count, kind), Blocking;
    cudaMemcpyToSymbolAsync(symbol: Address, from: Address, count: Bytes, offset: Bytes, kind: Direction, stream: Stream)
        => directed(in_symbol(symbol, offset), at(from, Either), count, kind), InStream(stream);
    cudaMemcpyFromSymbol(to: Address, symbol: Address, count: Bytes, offset: Bytes, kind: Direction)
        => directed(at(to, Either), in_symbol(symbol, offset), count, kind), Blocking;
    cudaMemcpyFromSymbolAsync(to: Address, symbol: Address, count: Bytes, offset: Bytes, kind: Direction, stream: Stream)
        => directed(at(to, Either), in_symbol(symbol, offset), count, kind), InStream(stream);

    cuMemcpy(to: Address, from: Address, count: Bytes) => copy(at(to, Either), at(from, Either), count), Blocking;
    cuMemcpyAsync(to: Address, from: Address, count: Bytes, stream: Stream)
        => copy(at(to, Either), at(from, Either), count), InStream(stream);
    cuMemcpyWithAttributesAsync(to: Address, from: Address, count: Bytes, attributes: In<Opaque>, stream: Stream)
        => copy(at(to, Either), at(from, Either), count), InStream(stream);
    cuMemcpyHtoD_v2(to: Address, from: Address, count: Bytes) => copy(at(to, Device), at(from, Host), count), Blocking;
    cuMemcpyHtoDAsync_v2(to: Address, from: Address, count: Bytes, stream: Stream)
        => copy(at(to, Device), at(from, Host), count), InStream(stream);
    cuMemcpyDtoH_v2(to: Address, from: Address, count: Bytes) => copy(at(to, Host), at(from, Device), count), Blocking;
    cuMemcpyDtoHAsync_v2(to: Address, from: Address, count: Bytes, stream: Stream)
        => copy(at(to, Host), at(from, Device), count), InStream(stream);
    cuMemcpyDtoD_v2(to: Address, from: Address, count: Bytes) => copy(at(to, Device), at(from, Device), count), Blocking;
    cuMemcpyDtoDAsync_v2(to: Address, from: Address, count: Bytes, stream: Stream)
        => copy(at(to, Device), at(from, Device), count), InStream(stream);
    cuMemcpyPeer(to: Address, to_context: OtherHandle, from: Address, from_context: OtherHandle, count: Bytes)
        => copy(at(to, Device), at(from, Device), count), Blocking;
    cuMemcpyPeerAsync(
        to: Address, to_context: OtherHandle, from: Address, from_context: OtherHandle, count: Bytes, stream: Stream,
    ) => copy(at(to, Device), at(from, Device), count), InStream(stream);

    // Rows and slices.
    cudaMemcpy2D(
        to: Address, to_pitch: Bytes, from: Address, from_pitch: Bytes, width: Bytes, height: u64, kind: Direction,
    ) => copy_rows(rows(to, to_pitch, Either), rows(from, from_pitch, Either), width, height, kind), Blocking;
    cudaMemcpy2DAsync(
        to: Address, to_pitch: Bytes, from: Address, from_pitch: Bytes, width: Bytes, height: u64, kind: Direction,
        stream: Stream,
    ) => copy_rows(rows(to, to_pitch, Either), rows(from, from_pitch, Either), width, height, kind), InStream(stream);
    cuMemcpy2D_v2(copy: In<DriverRowsCopy>) => Moves(Transfer::DriverRows(copy)), Blocking;
    cuMemcpy2DUnaligned_v2(copy: In<DriverRowsCopy>) => Moves(Transfer::DriverRows(copy)), Blocking;
    cuMemcpy2DAsync_v2(copy: In<DriverRowsCopy>, stream: Stream) => Moves(Transfer::DriverRows(copy)), InStream(stream);
    cudaMemcpy3D(copy: In<VolumeCopy>) => Moves(Transfer::Volume(copy)), Blocking;
    cudaMemcpy3DAsync(copy: In<VolumeCopy>, stream: Stream) => Moves(Transfer::Volume(copy)), InStream(stream);
    cudaMemcpy3DPeer(copy: In<PeerVolumeCopy>) => Moves(Transfer::PeerVolume(copy)), Blocking;
    cudaMemcpy3DPeerAsync(copy: In<PeerVolumeCopy>, stream: Stream)
        => Moves(Transfer::PeerVolume(copy)), InStream(stream);
    cuMemcpy3D_v2(copy: In<DriverVolumeCopy>) => Moves(Transfer::DriverVolume(copy)), Blocking;
    cuMemcpy3DAsync_v2(copy: In<DriverVolumeCopy>, stream: Stream)
        => Moves(Transfer::DriverVolume(copy)), InStream(stream);
    cuMemcpy3DPeer(copy: In<DriverVolumeCopy>) => Moves(Transfer::DriverVolume(copy)), Blocking;
    cuMemcpy3DPeerAsync(copy: In<DriverVolumeCopy>, stream: Stream)
        => Moves(Transfer::DriverVolume(copy)), InStream(stream);

    // Arrays.
    cudaMemcpyToArray(to: Array, x: Bytes, y: u64, from: Address, count: Bytes, kind: Direction)
        => directed(array(to, x, y), at(from, Either), count, kind), Blocking;
    cudaMemcpyToArrayAsync(to: Array, x: Bytes, y: u64, from: Address, count: Bytes, kind: Direction, stream: Stream)
        => directed(array(to, x, y), at(from, Either), count, kind), InStream(stream);
    cudaMemcpyFromArray(to: Address, from: Array, x: Bytes, y: u64, count: Bytes, kind: Direction)
        => directed(at(to, Either), array(from, x, y), count, kind), Blocking;
    cudaMemcpyFromArrayAsync(to: Address, from: Array, x: Bytes, y: u64, count: Bytes, kind: Direction, stream: Stream)
        => directed(at(to, Either), array(from, x, y), count, kind), InStream(stream);
    cudaMemcpyArrayToArray(
        to: Array, to_x: Bytes, to_y: u64, from: Array, from_x: Bytes, from_y: u64, count: Bytes, kind: Direction,
    ) => directed(array(to, to_x, to_y), array(from, from_x, from_y), count, kind), Blocking;
    cudaMemcpy2DToArray(
        to: Array, x: Bytes, y: u64, from: Address, pitch: Bytes, width: Bytes, height: u64, kind: Direction,
    ) => copy_rows(array(to, x, y), rows(from, pitch, Either), width, height, kind), Blocking;
    cudaMemcpy2DToArrayAsync(
        to: Array, x: Bytes, y: u64, from: Address, pitch: Bytes, width: Bytes, height: u64, kind: Direction,
        stream: Stream,
    ) => copy_rows(array(to, x, y), rows(from, pitch, Either), width, height, kind), InStream(stream);
    cudaMemcpy2DFromArray(
        to: Address, pitch: Bytes, from: Array, x: Bytes, y: u64, width: Bytes, height: u64, kind: Direction,
    ) => copy_rows(rows(to, pitch, Either), array(from, x, y), width, height, kind), Blocking;
    cudaMemcpy2DFromArrayAsync(
        to: Address, pitch: Bytes, from: Array, x: Bytes, y: u64, width: Bytes, height: u64, kind: Direction,
        stream: Stream,
    ) => copy_rows(rows(to, pitch, Either), array(from, x, y), width, height, kind), InStream(stream);
    cudaMemcpy2DArrayToArray(
        to: Array, to_x: Bytes, to_y: u64, from: Array, from_x: Bytes, from_y: u64, width: Bytes, height: u64,
        kind: Direction,
    ) => copy_rows(array(to, to_x, to_y), array(from, from_x, from_y), width, height, kind), Blocking;
    cuMemcpyHtoA_v2(to: Array, offset: Bytes, from: Address, count: Bytes)
        => copy(line(to, offset), at(from, Host), count), Blocking;
    cuMemcpyHtoAAsync_v2(to: Array, offset: Bytes, from: Address, count: Bytes, stream: Stream)
        => copy(line(to, offset), at(from, Host), count), InStream(stream);
    cuMemcpyAtoH_v2(to: Address, from: Array, offset: Bytes, count: Bytes)
        => copy(at(to, Host), line(from, offset), count), Blocking;
    cuMemcpyAtoHAsync_v2(to: Address, from: Array, offset: Bytes, count: Bytes, stream: Stream)
        => copy(at(to, Host), line(from, offset), count), InStream(stream);
    cuMemcpyDtoA_v2(to: Array, offset: Bytes, from: Address, count: Bytes)
        => copy(line(to, offset), at(from, Device), count), Blocking;
    cuMemcpyAtoD_v2(to: Address, from: Array, offset: Bytes, count: Bytes)
        => copy(at(to, Device), line(from, offset), count), Blocking;
    cuMemcpyAtoA_v2(to: Array, to_offset: Bytes, from: Array, from_offset: Bytes, count: Bytes)
        => copy(line(to, to_offset), line(from, from_offset), count), Blocking;

    // Batches.
    #[until(Cuda12)]
    cudaMemcpyBatchAsync(
        to: In<Address>, from: In<Address>, sizes: In<Bytes>, copies: u64, attributes: In<Opaque>, firsts: In<u64>,
        attribute_count: u64, failed: Out<u64>, stream: Stream,
    ) => batch(to, from, sizes, copies), InStream(stream);
    #[since(Cuda13)]
    cudaMemcpyBatchAsync(
        to: In<Address>, from: In<Address>, sizes: In<Bytes>, copies: u64, attributes: In<Opaque>, firsts: In<u64>,
        attribute_count: u64, stream: Stream,
    ) => batch(to, from, sizes, copies), InStream(stream);
    cuMemcpyBatchAsync(
        to: In<Address>, from: In<Address>, sizes: In<Bytes>, copies: u64, attributes: In<Opaque>, firsts: In<u64>,
        attribute_count: u64, failed: Out<u64>, stream: Stream,
    ) => batch(to, from, sizes, copies), InStream(stream);
    cuMemcpyBatchAsync_v2(
        to: In<Address>, from: In<Address>, sizes: In<Bytes>, copies: u64, attributes: In<Opaque>, firsts: In<u64>,
        attribute_count: u64, stream: Stream,
    ) => batch(to, from, sizes, copies), InStream(stream);
    #[until(Cuda12)]
    cudaMemcpy3DBatchAsync(copy_count: u64, copies: In<BatchCopy>, failed: Out<u64>, flags: u64, stream: Stream)
        => volumes(copies, Some(copy_count)), InStream(stream);
    #[since(Cuda13)]
    cudaMemcpy3DBatchAsync(copy_count: u64, copies: In<BatchCopy>, flags: u64, stream: Stream)
        => volumes(copies, Some(copy_count)), InStream(stream);
    cuMemcpy3DBatchAsync(copy_count: u64, copies: In<BatchCopy>, failed: Out<u64>, flags: u64, stream: Stream)
        => volumes(copies, Some(copy_count)), InStream(stream);
    cuMemcpy3DBatchAsync_v2(copy_count: u64, copies: In<BatchCopy>, flags: u64, stream: Stream)
        => volumes(copies, Some(copy_count)), InStream(stream);
    cudaMemcpy3DWithAttributesAsync(copy: In<BatchCopy>, flags: u64, stream: Stream)
        => volumes(copy, None), InStream(stream);
    cuMemcpy3DWithAttributesAsync(copy: In<BatchCopy>, flags: u64, stream: Stream)
        => volumes(copy, None), InStream(stream);
    cuMemBatchDecompressAsync(jobs: In<Opaque>, job_count: u64, flags: u32, failed: Out<u64>, stream: Stream)
        => Effect::Unfollowed, InStream(stream);
    cuFabricCpyBatchAsync(copy_count: u64, copies: In<Opaque>, flags: u64, stream: Stream)
        => Effect::Unfollowed, InStream(stream);

    // Fills.
    cudaMemset(to: Address, value: u32, count: u64) => fill(to, value, count, 1), InDefaultStream;
    cudaMemsetAsync(to: Address, value: u32, count: u64, stream: Stream) => fill(to, value, count, 1), InStream(stream);
    cudaMemset2D(to: Address, pitch: Bytes, value: u32, width: u64, height: u64)
        => fill_rows(to, pitch, value, width, height, 1), InDefaultStream;
    cudaMemset2DAsync(to: Address, pitch: Bytes, value: u32, width: u64, height: u64, stream: Stream)
        => fill_rows(to, pitch, value, width, height, 1), InStream(stream);
    cudaMemset3D(pointer: PitchedPointer, value: u32, extent: Extent)
        => Moves(Transfer::VolumeFill { pointer, value, extent }), InDefaultStream;
    cudaMemset3DAsync(pointer: PitchedPointer, value: u32, extent: Extent, stream: Stream)
        => Moves(Transfer::VolumeFill { pointer, value, extent }), InStream(stream);
    cuMemsetD8_v2(to: Address, value: u32, count: u64) => fill(to, value, count, 1), InDefaultStream;
    cuMemsetD8Async(to: Address, value: u32, count: u64, stream: Stream) => fill(to, value, count, 1), InStream(stream);
    cuMemsetD2D8_v2(to: Address, pitch: Bytes, value: u32, width: u64, height: u64)
        => fill_rows(to, pitch, value, width, height, 1), InDefaultStream;
    cuMemsetD2D8Async(to: Address, pitch: Bytes, value: u32, width: u64, height: u64, stream: Stream)
        => fill_rows(to, pitch, value, width, height, 1), InStream(stream);
    cuMemsetD16_v2(to: Address, value: u32, count: u64) => fill(to, value, count, 2), InDefaultStream;
    cuMemsetD16Async(to: Address, value: u32, count: u64, stream: Stream) => fill(to, value, count, 2), InStream(stream);
    cuMemsetD2D16_v2(to: Address, pitch: Bytes, value: u32, width: u64, height: u64)
        => fill_rows(to, pitch, value, width, height, 2), InDefaultStream;
    cuMemsetD2D16Async(to: Address, pitch: Bytes, value: u32, width: u64, height: u64, stream: Stream)
        => fill_rows(to, pitch, value, width, height, 2), InStream(stream);
    cuMemsetD32_v2(to: Address, value: u32, count: u64) => fill(to, value, count, 4), InDefaultStream;
    cuMemsetD32Async(to: Address, value: u32, count: u64, stream: Stream) => fill(to, value, count, 4), InStream(stream);
    cuMemsetD2D32_v2(to: Address, pitch: Bytes, value: u32, width: u64, height: u64)
        => fill_rows(to, pitch, value, width, height, 4), InDefaultStream;
    cuMemsetD2D32Async(to: Address, pitch: Bytes, value: u32, width: u64, height: u64, stream: Stream)
        => fill_rows(to, pitch, value, width, height, 4), InStream(stream);
    cuStreamWriteValue32(stream: Stream, to: Address, value: u32, flags: u32)
        => store(to, value.cast(), 4), InStream(stream);
    cuStreamWriteValue64(stream: Stream, to: Address, value: u64, flags: u32)
        => store(to, value, 8), InStream(stream);
    cuStreamWriteValue32_v2(stream: Stream, to: Address, value: u32, flags: u32)
        => store(to, value.cast(), 4), InStream(stream);
    cuStreamWriteValue64_v2(stream: Stream, to: Address, value: u64, flags: u32)
        => store(to, value, 8), InStream(stream);

    // Nodes.
    cudaGraphAddMemcpyNode1D(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64,
        to: Address, from: Address, count: Bytes, kind: Direction,
    ) => by_kind(to, from, count, kind), added(node, graph, after, after_count);
    cudaGraphMemcpyNodeSetParams1D(node: Node, to: Address, from: Address, count: Bytes, kind: Direction)
        => by_kind(to, from, count, kind), changed(node);
    cudaGraphExecMemcpyNodeSetParams1D(
        executable: Executable, node: Node,
        to: Address, from: Address, count: Bytes, kind: Direction,
    ) => by_kind(to, from, count, kind), changed_in(executable, node);
    cudaGraphAddMemcpyNodeToSymbol(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64,
        symbol: Address, from: Address, count: Bytes, offset: Bytes, kind: Direction,
    ) => directed(in_symbol(symbol, offset), at(from, Either), count, kind), added(node, graph, after, after_count);
    cudaGraphMemcpyNodeSetParamsToSymbol(
        node: Node,
        symbol: Address, from: Address, count: Bytes, offset: Bytes, kind: Direction,
    ) => directed(in_symbol(symbol, offset), at(from, Either), count, kind), changed(node);
    cudaGraphExecMemcpyNodeSetParamsToSymbol(
        executable: Executable, node: Node,
        symbol: Address, from: Address, count: Bytes, offset: Bytes, kind: Direction,
    ) => directed(in_symbol(symbol, offset), at(from, Either), count, kind), changed_in(executable, node);
    cudaGraphAddMemcpyNodeFromSymbol(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64,
        to: Address, symbol: Address, count: Bytes, offset: Bytes, kind: Direction,
    ) => directed(at(to, Either), in_symbol(symbol, offset), count, kind), added(node, graph, after, after_count);
    cudaGraphMemcpyNodeSetParamsFromSymbol(
        node: Node,
        to: Address, symbol: Address, count: Bytes, offset: Bytes, kind: Direction,
    ) => directed(at(to, Either), in_symbol(symbol, offset), count, kind), changed(node);
    cudaGraphExecMemcpyNodeSetParamsFromSymbol(
        executable: Executable, node: Node,
        to: Address, symbol: Address, count: Bytes, offset: Bytes, kind: Direction,
    ) => directed(at(to, Either), in_symbol(symbol, offset), count, kind), changed_in(executable, node);
    cudaGraphAddMemcpyNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, copy: In<VolumeCopy>)
        => Moves(Transfer::Volume(copy)), added(node, graph, after, after_count);
    cudaGraphMemcpyNodeSetParams(node: Node, copy: In<VolumeCopy>) => Moves(Transfer::Volume(copy)), changed(node);
    cudaGraphExecMemcpyNodeSetParams(executable: Executable, node: Node, copy: In<VolumeCopy>)
        => Moves(Transfer::Volume(copy)), changed_in(executable, node);
    cudaGraphAddMemsetNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, fill: In<FillNode>)
        => Moves(Transfer::FillNode(fill)), added(node, graph, after, after_count);
    cudaGraphMemsetNodeSetParams(node: Node, fill: In<FillNode>) => Moves(Transfer::FillNode(fill)), changed(node);
    cudaGraphExecMemsetNodeSetParams(executable: Executable, node: Node, fill: In<FillNode>)
        => Moves(Transfer::FillNode(fill)), changed_in(executable, node);
    cuGraphAddMemcpyNode(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64,
        copy: In<DriverVolumeCopy>, context: OtherHandle,
    ) => Moves(Transfer::DriverVolume(copy)), added(node, graph, after, after_count);
    cuGraphMemcpyNodeSetParams(node: Node, copy: In<DriverVolumeCopy>)
        => Moves(Transfer::DriverVolume(copy)), changed(node);
    cuGraphExecMemcpyNodeSetParams(executable: Executable, node: Node, copy: In<DriverVolumeCopy>, context: OtherHandle)
        => Moves(Transfer::DriverVolume(copy)), changed_in(executable, node);
    cuGraphAddMemsetNode(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64,
        fill: In<FillNode>, context: OtherHandle,
    ) => Moves(Transfer::FillNode(fill)), added(node, graph, after, after_count);
    cuGraphMemsetNodeSetParams(node: Node, fill: In<FillNode>) => Moves(Transfer::FillNode(fill)), changed(node);
    cuGraphExecMemsetNodeSetParams(executable: Executable, node: Node, fill: In<FillNode>, context: OtherHandle)
        => Moves(Transfer::FillNode(fill)), changed_in(executable, node);
};
