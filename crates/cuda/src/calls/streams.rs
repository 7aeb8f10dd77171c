//! Streams and events: making them, ordering work with them, and waiting for them.

use super::shorthand::*;
use crate::arguments::SharedHandle;
use Effect::{Capture, Order, Poll, Wait};

const fn new_stream(
    stream: Arg<Out<Stream>>,
    flags: Option<Arg<u32>>,
    priority: Option<Arg<i32>>,
) -> Effect {
    Effect::Create(Creation::Stream {
        stream,
        flags,
        priority,
    })
}

const fn new_event(event: Arg<Out<Event>>, flags: Option<Arg<u32>>) -> Effect {
    Effect::Create(Creation::Event { event, flags })
}

const fn record(event: Arg<Event>) -> Effect {
    Order(Ordering::RecordEvent { event, flags: None })
}

const fn record_with(event: Arg<Event>, flags: Arg<u32>) -> Effect {
    Order(Ordering::RecordEvent {
        event,
        flags: Some(flags),
    })
}

const fn wait_for(event: Arg<Event>) -> Effect {
    Order(Ordering::WaitForEvent { event, flags: None })
}

const fn wait_with(event: Arg<Event>, flags: Arg<u32>) -> Effect {
    Order(Ordering::WaitForEvent {
        event,
        flags: Some(flags),
    })
}

const fn ask(stream: Arg<Stream>, question: StreamQuestion) -> Effect {
    Effect::Ask(Question::Stream(stream, question))
}

const WAIT_FOR_OUTSIDE: Effect = Order(Ordering::WaitForOutside);
const SIGNAL_OUTSIDE: Effect = Order(Ordering::SignalOutside);

pub(super) const FUNCTIONS: &[CudaFunction] = functions! {
    cudaStreamCreate(stream: Out<Stream>) => new_stream(stream, None, None);
    cudaStreamCreateWithFlags(stream: Out<Stream>, flags: u32) => new_stream(stream, Some(flags), None);
    cuStreamCreate(stream: Out<Stream>, flags: u32) => new_stream(stream, Some(flags), None);
    cudaStreamCreateWithPriority(stream: Out<Stream>, flags: u32, priority: i32)
        => new_stream(stream, Some(flags), Some(priority));
    cuStreamCreateWithPriority(stream: Out<Stream>, flags: u32, priority: i32)
        => new_stream(stream, Some(flags), Some(priority));
    cudaExecutionCtxStreamCreate(stream: Out<Stream>, context: OtherHandle, flags: u32, priority: i32) => create(stream);
    cuGreenCtxStreamCreate(stream: Out<Stream>, context: OtherHandle, flags: u32, priority: i32) => create(stream);
    cudaStreamDestroy(stream: Stream) => destroy(stream);
    cuStreamDestroy_v2(stream: Stream) => destroy(stream);

    cudaEventCreate(event: Out<Event>) => new_event(event, None);
    cudaEventCreateWithFlags(event: Out<Event>, flags: u32) => new_event(event, Some(flags));
    cuEventCreate(event: Out<Event>, flags: u32) => new_event(event, Some(flags));
    cudaIpcOpenEventHandle(event: Out<Event>, handle: SharedHandle) => create(event);
    cuIpcOpenEventHandle(event: Out<Event>, handle: SharedHandle) => create(event);
    cudaEventDestroy(event: Event) => destroy(event);
    cuEventDestroy_v2(event: Event) => destroy(event);

    cudaEventRecord(event: Event, stream: Stream) => record(event), InStream(stream);
    cuEventRecord(event: Event, stream: Stream) => record(event), InStream(stream);
    cudaEventRecordWithFlags(event: Event, stream: Stream, flags: u32) => record_with(event, flags), InStream(stream);
    cuEventRecordWithFlags(event: Event, stream: Stream, flags: u32) => record_with(event, flags), InStream(stream);
    cudaStreamWaitEvent(stream: Stream, event: Event, flags: u32) => wait_with(event, flags), InStream(stream);
    cuStreamWaitEvent(stream: Stream, event: Event, flags: u32) => wait_with(event, flags), InStream(stream);
    cudaExecutionCtxRecordEvent(context: OtherHandle, event: Event) => record(event), InAllStreams;
    cudaExecutionCtxWaitEvent(context: OtherHandle, event: Event) => wait_for(event), InAllStreams;
    cuCtxRecordEvent(context: OtherHandle, event: Event) => record(event), InAllStreams;
    cuCtxWaitEvent(context: OtherHandle, event: Event) => wait_for(event), InAllStreams;
    cuGreenCtxRecordEvent(context: OtherHandle, event: Event) => record(event), InAllStreams;
    cuGreenCtxWaitEvent(context: OtherHandle, event: Event) => wait_for(event), InAllStreams;
    cudaGraphAddEventRecordNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, event: Event)
        => record(event), added(node, graph, after, after_count);
    cudaGraphEventRecordNodeSetEvent(node: Node, event: Event) => record(event), changed(node);
    cudaGraphExecEventRecordNodeSetEvent(executable: Executable, node: Node, event: Event)
        => record(event), changed_in(executable, node);
    cuGraphAddEventRecordNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, event: Event)
        => record(event), added(node, graph, after, after_count);
    cuGraphEventRecordNodeSetEvent(node: Node, event: Event) => record(event), changed(node);
    cuGraphExecEventRecordNodeSetEvent(executable: Executable, node: Node, event: Event)
        => record(event), changed_in(executable, node);
    cudaGraphAddEventWaitNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, event: Event)
        => wait_for(event), added(node, graph, after, after_count);
    cudaGraphEventWaitNodeSetEvent(node: Node, event: Event) => wait_for(event), changed(node);
    cudaGraphExecEventWaitNodeSetEvent(executable: Executable, node: Node, event: Event)
        => wait_for(event), changed_in(executable, node);
    cuGraphAddEventWaitNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, event: Event)
        => wait_for(event), added(node, graph, after, after_count);
    cuGraphEventWaitNodeSetEvent(node: Node, event: Event) => wait_for(event), changed(node);
    cuGraphExecEventWaitNodeSetEvent(executable: Executable, node: Node, event: Event)
        => wait_for(event), changed_in(executable, node);

    cuStreamWaitValue32(stream: Stream, address: Address, value: u32, flags: u32) => WAIT_FOR_OUTSIDE, InStream(stream);
    cuStreamWaitValue64(stream: Stream, address: Address, value: u64, flags: u32) => WAIT_FOR_OUTSIDE, InStream(stream);
    cuStreamBatchMemOp(stream: Stream, step_count: u32, steps: In<Opaque>, flags: u32)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cuStreamWaitValue32_v2(stream: Stream, address: Address, value: u32, flags: u32)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cuStreamWaitValue64_v2(stream: Stream, address: Address, value: u64, flags: u32)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cuStreamBatchMemOp_v2(stream: Stream, step_count: u32, steps: In<Opaque>, flags: u32)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cuGraphAddBatchMemOpNode(node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, steps: In<Opaque>)
        => WAIT_FOR_OUTSIDE, added(node, graph, after, after_count);
    cuGraphBatchMemOpNodeSetParams(node: Node, steps: In<Opaque>) => WAIT_FOR_OUTSIDE, changed(node);
    cuGraphExecBatchMemOpNodeSetParams(executable: Executable, node: Node, steps: In<Opaque>)
        => WAIT_FOR_OUTSIDE, changed_in(executable, node);
    cudaWaitExternalSemaphoresAsync(semaphores: In<OtherHandle>, values: In<Opaque>, total: u32, stream: Stream)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cudaWaitExternalSemaphoresAsync_v2(semaphores: In<OtherHandle>, values: In<Opaque>, total: u32, stream: Stream)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cuWaitExternalSemaphoresAsync(semaphores: In<OtherHandle>, values: In<Opaque>, total: u32, stream: Stream)
        => WAIT_FOR_OUTSIDE, InStream(stream);
    cudaGraphAddExternalSemaphoresWaitNode(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, semaphores: In<Opaque>,
    ) => WAIT_FOR_OUTSIDE, added(node, graph, after, after_count);
    cudaGraphExternalSemaphoresWaitNodeSetParams(node: Node, semaphores: In<Opaque>) => WAIT_FOR_OUTSIDE, changed(node);
    cudaGraphExecExternalSemaphoresWaitNodeSetParams(executable: Executable, node: Node, semaphores: In<Opaque>)
        => WAIT_FOR_OUTSIDE, changed_in(executable, node);
    cuGraphAddExternalSemaphoresWaitNode(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, semaphores: In<Opaque>,
    ) => WAIT_FOR_OUTSIDE, added(node, graph, after, after_count);
    cuGraphExternalSemaphoresWaitNodeSetParams(node: Node, semaphores: In<Opaque>) => WAIT_FOR_OUTSIDE, changed(node);
    cuGraphExecExternalSemaphoresWaitNodeSetParams(executable: Executable, node: Node, semaphores: In<Opaque>)
        => WAIT_FOR_OUTSIDE, changed_in(executable, node);
    cudaSignalExternalSemaphoresAsync(semaphores: In<OtherHandle>, values: In<Opaque>, total: u32, stream: Stream)
        => SIGNAL_OUTSIDE, InStream(stream);
    cudaSignalExternalSemaphoresAsync_v2(semaphores: In<OtherHandle>, values: In<Opaque>, total: u32, stream: Stream)
        => SIGNAL_OUTSIDE, InStream(stream);
    cuSignalExternalSemaphoresAsync(semaphores: In<OtherHandle>, values: In<Opaque>, total: u32, stream: Stream)
        => SIGNAL_OUTSIDE, InStream(stream);
    cudaGraphAddExternalSemaphoresSignalNode(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, semaphores: In<Opaque>,
    ) => SIGNAL_OUTSIDE, added(node, graph, after, after_count);
    cudaGraphExternalSemaphoresSignalNodeSetParams(node: Node, semaphores: In<Opaque>) => SIGNAL_OUTSIDE, changed(node);
    cudaGraphExecExternalSemaphoresSignalNodeSetParams(executable: Executable, node: Node, semaphores: In<Opaque>)
        => SIGNAL_OUTSIDE, changed_in(executable, node);
    cuGraphAddExternalSemaphoresSignalNode(
        node: Out<Node>, graph: Graph, after: In<Node>, after_count: u64, semaphores: In<Opaque>,
    ) => SIGNAL_OUTSIDE, added(node, graph, after, after_count);
    cuGraphExternalSemaphoresSignalNodeSetParams(node: Node, semaphores: In<Opaque>) => SIGNAL_OUTSIDE, changed(node);
    cuGraphExecExternalSemaphoresSignalNodeSetParams(executable: Executable, node: Node, semaphores: In<Opaque>)
        => SIGNAL_OUTSIDE, changed_in(executable, node);

    cudaDeviceSynchronize() => Wait(Awaited::Device);
    cudaThreadSynchronize() => Wait(Awaited::Device);
    cuCtxSynchronize() => Wait(Awaited::Device);
    cuCtxSynchronize_v2(context: OtherHandle) => Wait(Awaited::Device);
    cudaExecutionCtxSynchronize(context: OtherHandle) => Wait(Awaited::Other);
    cudaDeviceFlushGPUDirectRDMAWrites(target: u32, scope: u32) => Wait(Awaited::Other);
    cuFlushGPUDirectRDMAWrites(target: u32, scope: u32) => Wait(Awaited::Other);
    cudaStreamSynchronize(stream: Stream) => Wait(Awaited::Stream(stream));
    cuStreamSynchronize(stream: Stream) => Wait(Awaited::Stream(stream));
    cudaEventSynchronize(event: Event) => Wait(Awaited::Event(event));
    cuEventSynchronize(event: Event) => Wait(Awaited::Event(event));
    cudaStreamQuery(stream: Stream) => Poll(Awaited::Stream(stream));
    cuStreamQuery(stream: Stream) => Poll(Awaited::Stream(stream));
    cudaEventQuery(event: Event) => Poll(Awaited::Event(event));
    cuEventQuery(event: Event) => Poll(Awaited::Event(event));

    cudaStreamBeginCapture(stream: Stream, mode: u32) => Capture(StreamCapture::Begin { stream, mode: Some(mode) });
    cuStreamBeginCapture_v2(stream: Stream, mode: u32) => Capture(StreamCapture::Begin { stream, mode: Some(mode) });
    cuStreamBeginCapture(stream: Stream) => Capture(StreamCapture::Begin { stream, mode: None });
    cudaStreamBeginCaptureToGraph(
        stream: Stream, graph: Graph, after: In<Node>, edges: In<Opaque>, after_count: u64, mode: u32,
    ) => Capture(StreamCapture::BeginInGraph(stream));
    cuStreamBeginCaptureToGraph(
        stream: Stream, graph: Graph, after: In<Node>, edges: In<Opaque>, after_count: u64, mode: u32,
    ) => Capture(StreamCapture::BeginInGraph(stream));
    cudaStreamBeginRecaptureToGraph(stream: Stream, mode: u32, graph: Graph, callback: Address)
        => Capture(StreamCapture::BeginInGraph(stream));
    cuStreamBeginRecaptureToGraph(stream: Stream, mode: u32, graph: Graph, callback: Address, data: Address)
        => Capture(StreamCapture::BeginInGraph(stream));
    cuStreamBeginCaptureToCig(stream: Stream, target: In<Opaque>) => Capture(StreamCapture::BeginInGraph(stream));
    cudaStreamEndCapture(stream: Stream, graph: Out<Graph>)
        => Capture(StreamCapture::End { stream, graph: Some(graph) });
    cuStreamEndCapture(stream: Stream, graph: Out<Graph>) => Capture(StreamCapture::End { stream, graph: Some(graph) });
    cuStreamEndCaptureToCig(stream: Stream) => Capture(StreamCapture::End { stream, graph: None });

    cudaStreamGetFlags(stream: Stream, flags: Out<u32>) => ask(stream, StreamQuestion::Flags(flags));
    cudaStreamGetPriority(stream: Stream, priority: Out<i32>) => ask(stream, StreamQuestion::Priority(priority));
    cudaStreamGetDevice(stream: Stream, device: Out<i32>) => ask(stream, StreamQuestion::Device(device));
    cudaStreamIsCapturing(stream: Stream, status: Out<u32>) => ask(stream, StreamQuestion::IsCapturing(status));
    cudaStreamSetAttribute(stream: Stream, attribute: u32, value: In<Opaque>) => TUNING;
    cudaEventElapsedTime(milliseconds: Out<f32>, start: Event, end: Event)
        => Effect::Ask(Question::ElapsedTime { milliseconds, start, end });
    cudaEventElapsedTime_v2(milliseconds: Out<f32>, start: Event, end: Event)
        => Effect::Ask(Question::ElapsedTime { milliseconds, start, end });
};
