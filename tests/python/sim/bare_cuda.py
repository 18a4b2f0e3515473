"""Runs hand-written CUDA in the simulator, on NumPy arrays."""

import functools
from dataclasses import dataclass

import numpy as np

ELEMENTS = [
    "uint8",
    "uint16",
    "uint32",
    "int32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "u4",
    "u4_padded",
    "u6_padded",
]

PRELUDE = r"""
typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
struct alignas(64) TensorMap { u64 opaque[16]; };
#define KERNEL extern "C" __global__ void kernel
#define MAP const __grid_constant__ TensorMap
#define DEVICE static __device__ __forceinline__
extern __shared__ __align__(1024) unsigned char smem[];
DEVICE u32 at(const void* p) { return __cvta_generic_to_shared(p); }
DEVICE void proxy_fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
DEVICE void init(void* bar, int n) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at(bar)), "r"(n) : "memory");
}
DEVICE void arrive(void* bar) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(bar)) : "memory"); }
DEVICE void expect(void* bar, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at(bar)), "r"(bytes) : "memory");
}
DEVICE void wait(void* bar, int parity) {
  asm volatile("{ .reg .pred p; L: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }"
               ::"r"(at(bar)), "r"(parity) : "memory");
}
DEVICE void tma_load(void* to, const TensorMap& map, void* bar, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(at(to)), "l"(&map), "r"(at(bar)), "r"(x), "r"(y) : "memory");
}
DEVICE void tma_store(const TensorMap& map, void* from, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1]; cp.async.bulk.commit_group;"
               ::"l"(&map), "r"(at(from)), "r"(x), "r"(y) : "memory");
}
DEVICE void store_wait() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }
DEVICE void copy16(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group;" ::"r"(at(to)), "l"(from) : "memory");
}
template <int N> DEVICE void copy_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory"); }
DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_wait() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
"""


@dataclass
class Map:
    """A tensor map over `array`. The box is listed innermost first, as the hardware wants it."""

    array: np.ndarray
    box: tuple
    swizzle: int = 0
    width: int | None = None  # of a row, if the rest of it is padding or its elements are packed
    element: str | None = None  # if it is not the array's

    def fields(self):
        array = self.array
        extents = self.width or array.shape[-1], *array.shape[-2::-1]
        return ELEMENTS.index(self.element or array.dtype.name), extents, array.strides[::-1], self.box, self.swizzle


def aligned(array):
    """A copy at a multiple of 256 bytes, as on a GPU."""
    array = np.asarray(array)
    storage = np.empty(array.nbytes + 256, np.uint8)
    start = -storage.ctypes.data % 256
    copy = storage[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def zeros(*shape, dtype=np.int32):
    return aligned(np.zeros(shape, dtype))


def dim3(value):
    return (*np.atleast_1d(value).tolist(), 1, 1)[:3]


@functools.cache
def build(source, name="kernel", arch="sm_90a", flags=()):
    from tilelang import _core

    return _core.SimulatedSource(source, name, arch, list(flags))


def launch(module, arguments, *, grid=1, block=32, cluster=1, shared=0, seed=0, follows_pointers=False):
    """`arguments` maps names to arrays, tensor maps, NumPy scalars or 32-bit integers."""
    values, tensors = [], []
    for name, value in arguments.items():
        array = value.array if isinstance(value, Map) else value
        if not isinstance(array, np.ndarray):
            values.append((np.int32(value) if isinstance(value, int) else value).tobytes())
            continue
        span = sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True))
        tensors.append((name, array.ctypes.data, span + array.itemsize, 8 * array.itemsize))
        if isinstance(value, Map):
            element, *axes, swizzle = value.fields()
            padded = [(*axis, 0, 0, 0, 0)[:5] for axis in axes]
            values.append(module.encode(array.ctypes.data, element, array.ndim, *padded, swizzle))
        else:
            values.append(np.uint64(array.ctypes.data).tobytes())
    module.launch(dim3(grid), dim3(block), dim3(cluster), shared, values, tensors, follows_pointers, seed)


def run(source, arguments, *, arch="sm_90a", flags=(), **how):
    launch(build(PRELUDE + source, "kernel", arch, tuple(flags)), arguments, **how)


def fault_of(runner, source, arguments, **how):
    """What the simulator reports of this run, which must fail."""
    import pytest
    from tilelang.errors import SimulationError

    with pytest.raises(SimulationError) as caught:
        runner(source, arguments, **how)
    return str(caught.value)
