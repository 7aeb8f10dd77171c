"""PyTorch, Triton, CuPy, Numba and JAX, which only a GPU can run. The first argument picks a scenario.

The comments are as in `scenario.h`. A scenario ends at its first empty line. One that is correct prints its results,
which must be the same under cuwhy.
"""

import hashlib
import os
import sys

import numpy
import torch
import triton
import triton.language as tl


def show(*arrays):
    for array in arrays:
        if isinstance(array, torch.Tensor):
            array = array.detach().float().cpu().numpy()
        print(hashlib.sha256(array.tobytes()).hexdigest())


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype).cuda()


@triton.jit
def negate(source, target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + at, mask=at < n)
    tl.store(target + at, -values)  # @cause @site


# expect kernel-out-of-bounds: only 0 to 2,999; a float16 tensor of shape (30, 100); mask=
def scenario_triton_tail_has_no_mask():
    source = random(30, 100, dtype=torch.float16)
    target = torch.empty_like(source)
    negate[(triton.cdiv(3000, 512),)](source, target, 3000, 512)
    show(target)


# expect nothing
def scenario_triton_blocks_fill_the_tensor():
    source = random(6, 512, dtype=torch.float16)
    target = torch.empty_like(source)
    negate[(6,)](source, target, 3072, 512)
    negate[(4,)](source[1:], target[2:], 2048, 512)
    show(target)


# expect kernel-out-of-bounds: only 0 to 2,999; a float32 tensor of shape (3000,)
def scenario_tensor_in_an_expandable_segment():
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    source, target, _neighbour = (random(3000) for _ in range(3))
    negate[(3,)](source, target, 3000, 1024)
    show(target)


@triton.jit
def add_one(values, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(values + at, 1.0, mask=at < n)  # @site


# expect kernel-out-of-bounds: only 0 to 999; 40 bytes into it
# no cause
def scenario_view_is_given_the_whole_length():
    values = random(1000)
    add_one[(4,)](values[10:], 1000, 256)
    show(values)


@triton.jit
def softmax(source, target, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns
    values = tl.load(source + row + at, mask=at < columns, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(target + row + at, powers / tl.sum(powers, 0), mask=at < columns)


@triton.jit
def matmul(a, b, c, M, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, 64):
        inner = start + tl.arange(0, 64)
        left = tl.load(a + rows * K + inner[None, :], mask=(rows < M) & (inner[None, :] < K), other=0.0)
        right = tl.load(b + inner[:, None] * N + columns, mask=(inner[:, None] < K) & (columns < N), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total.to(tl.float16), mask=(rows < M) & (columns < N))


@triton.jit
def attend(queries, keys, values, target, length, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    width = tl.arange(0, 64)
    query = tl.load(queries + rows * 64 + width[None, :], mask=rows < length, other=0.0)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    weight = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, 64), tl.float32)
    for start in range(0, length, BLOCK):
        others = start + tl.arange(0, BLOCK)
        key = tl.load(keys + others[None, :] * 64 + width[:, None], mask=others[None, :] < length, other=0.0)
        value = tl.load(values + others[:, None] * 64 + width[None, :], mask=others[:, None] < length, other=0.0)
        scores = tl.where(others[None, :] < length, tl.dot(query, key) * 0.125, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers = tl.exp(scores - new_peak[:, None])
        fading = tl.exp(peak - new_peak)
        weight = weight * fading + tl.sum(powers, 1)
        total = tl.dot(powers.to(tl.float16), value, total * fading[:, None])
        peak = new_peak
    tl.store(target + rows * 64 + width[None, :], total / weight[:, None], mask=rows < length)


# expect nothing
def scenario_triton_softmax_matmul_and_attention():
    scores, weights = random(300, 781), torch.empty(300, 781, device="cuda")
    softmax[(300,)](scores, weights, 781, 1024)
    a, b, c = (random(*shape, dtype=torch.float16) for shape in [(400, 336), (336, 272), (400, 272)])
    matmul[(4, 3)](a, b, c, 400, 272, 336, 128)
    queries, keys, values = random(3, 1000, 64, dtype=torch.float16)
    attended = torch.empty(1000, 64, device="cuda")
    attend[(16,)](queries, keys, values, attended, 1000, 64)
    show(weights, c, attended)


def train_compiled(mode):
    torch.manual_seed(1)
    layers = [torch.nn.Linear(100, 250), torch.nn.LayerNorm(250), torch.nn.GELU(), torch.nn.Linear(250, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    compiled = torch.compile(model, mode=mode)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimiser.zero_grad()
        result = compiled(random(37, 100))
        add_one[(2,)](result.detach(), 370, 256)
        result.square().mean().backward()
        optimiser.step()
    show(*model.parameters())


# expect nothing
def scenario_compiled_model_trains():
    train_compiled("default")


# expect nothing
def scenario_compiled_model_trains_in_graphs():
    train_compiled("reduce-overhead")


# expect nothing
def scenario_out_of_memory_is_caught():
    try:
        torch.empty(1 << 45, device="cuda")
    except torch.OutOfMemoryError:
        show(random(100) * 2)


# expect device-assert: t >= 0 && t < n_classes; nll_loss_forward
def scenario_label_is_the_number_of_classes():
    scores = random(8, 5).requires_grad_()
    loss = torch.nn.functional.nll_loss(scores, torch.arange(8, device="cuda"))  # @cause
    loss.backward()
    show(scores.grad + 1)


# expect device-assert: out of bounds
def scenario_index_is_past_the_end():
    values, places = random(50), torch.arange(60, device="cuda")
    doubled = values * 2
    picked = doubled[places]  # @cause
    show((picked + 1).cumsum(0))


# expect stream-race: a float32 tensor of shape (512, 512); wait_stream
def scenario_product_is_not_awaited():
    weights, side = random(512, 512), torch.cuda.Stream()
    with torch.cuda.stream(side):
        product = weights @ weights
    show(product + 1)  # @cause


# expect stream-race: an int64 tensor of shape (4096,)
def scenario_upload_is_not_awaited():
    batch = torch.arange(4096).pin_memory()
    with torch.cuda.stream(torch.cuda.Stream()):
        batch = batch.cuda(non_blocking=True)
    show(batch.sum())  # @cause


# expect nothing
def scenario_streams_are_awaited_in_each_way():
    weights, side, third = random(512, 512), torch.cuda.Stream(), torch.cuda.Stream()
    main = torch.cuda.current_stream()
    waits = [
        lambda: main.wait_stream(side),
        lambda: side.record_event().synchronize(),
        lambda: (third.wait_stream(side), main.wait_stream(third)),
        side.synchronize,
        torch.cuda.synchronize,
    ]
    for wait in waits:
        with torch.cuda.stream(side):
            product = weights @ weights
        unrelated = weights.sum()
        wait()
        show(product + 1, unrelated)
    halves = torch.empty(2, 512, 512, device="cuda")
    for half, stream in zip(halves, [side, third]):
        with torch.cuda.stream(stream):
            torch.matmul(weights, weights, out=half)
    torch.cuda.synchronize()
    show(halves)


COUNT_UP = r"""
extern "C" __global__ void count_up(long long *numbers, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) numbers[i] = i; // @site
}
"""


# expect kernel-out-of-bounds: `numbers` is an int32 array of shape (20, 30); dtype
def scenario_cupy_array_is_too_narrow():
    import cupy
    numbers = cupy.zeros((20, 30), cupy.int32)  # @cause
    cupy.RawKernel(COUNT_UP, "count_up")((3,), (256,), (numbers, cupy.int32(600)))
    show(numbers.get())


# expect use-after-free: an int64 tensor of shape (600,)
def scenario_address_outlives_its_tensor():
    import cupy
    numbers = torch.zeros(600, dtype=torch.int64, device="cuda")
    address = numpy.uint64(numbers.data_ptr())
    del numbers  # @cause
    cupy.RawKernel(COUNT_UP, "count_up")((3,), (256,), (address, cupy.int32(600)))
    torch.cuda.synchronize()


# expect nothing
def scenario_cupy_kernels_and_library():
    import cupy
    numbers = cupy.zeros((20, 30), cupy.int64)
    cupy.RawKernel(COUNT_UP, "count_up")((3,), (256,), (numbers, cupy.int32(600)))
    mirror = cupy.ElementwiseKernel("raw T x", "T y", "y = x[_ind.size() - 1 - i]", "mirror")
    norm = cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squared_norm")
    mirrored = mirror(numbers[::-1], cupy.empty_like(numbers))
    show(mirrored.get(), norm(numbers, axis=1).get(), cupy.sort(mirrored).cumsum().get(), cupy.where(numbers > 7)[0].get())


def numba_cuda():
    numpy.row_stack = numpy.vstack  # numba-cuda still names it, and NumPy 2.5 has dropped it
    from numba import cuda
    return cuda


# expect kernel-out-of-bounds: only 0 to 499; if i >= array.size
def scenario_numba_grid_is_rounded_up():
    cuda = numba_cuda()
    @cuda.jit(lineinfo=True)
    def square(values):
        i = cuda.grid(1)
        values[i] = i * i  # @cause @site
    values = cuda.device_array(500, numpy.float32)
    square[4, 128](values)
    show(values.copy_to_host())


# expect nothing
# not checked nothing
def scenario_numba_sums_with_no_lines():
    cuda = numba_cuda()
    @cuda.jit
    def add_up(values, sums):
        tile = cuda.shared.array(128, numpy.float32)
        own, i = cuda.threadIdx.x, cuda.grid(1)
        tile[own] = values[i] if i < values.size else 0
        for half in (64, 32, 16, 8, 4, 2, 1):
            cuda.syncthreads()
            if own < half:
                tile[own] += tile[own + half]
        if own == 0:
            sums[cuda.blockIdx.x] = tile[0]
    sums = cuda.device_array(4, numpy.float32)
    add_up[4, 128](cuda.to_device(numpy.arange(500, dtype=numpy.float32)), sums)
    show(sums.copy_to_host())


# expect nothing
def scenario_jax_takes_a_gradient():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    values = jax.numpy.linspace(0, 1, 1000)
    slope = jax.jit(jax.grad(lambda x: jax.nn.softmax(jax.numpy.tanh(x) * 3)[7]))
    show(numpy.asarray(slope(values)))


if __name__ == "__main__":
    globals()["scenario_" + sys.argv[1]]()
