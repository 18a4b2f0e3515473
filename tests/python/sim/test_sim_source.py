"""The CUDA that the simulator accepts, and how it runs a grid."""

import mmap
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from bare_cuda import PRELUDE, aligned, build, launch, run
from tilelang.errors import SimulationError

SHARED_VARIABLES = r"""
__shared__ int at_file_scope;
__device__ const int table[3] = {10, 20, 30};
DEVICE int through_parameter(const unsigned char* smem) { return smem[0]; }
template <class T, int N> DEVICE T total(T x) {
  __shared__ T parts[N], unused;
  parts[threadIdx.x] = x;
  __syncthreads();
  T sum = 0;
  for (T part : parts) sum += part;
  __syncthreads();
  return sum;
}
#define ADD(suffix, x) asm("add." #suffix " %0, %0, %1; // comment" : "+r"(x) : "n"(1 + 1))
KERNEL(int* out) {
  struct Pair { int smem, b; } pair = {1, 2};
  alignas(128) static __shared__ struct { int x[2]; } aligned_struct;
  extern __shared__ float as_floats[];
  const unsigned char one = 1;
  if (threadIdx.x == 0) at_file_scope = blockIdx.x, aligned_struct.x[1] = 4, as_floats[0] = 2.f;
  __syncthreads();
  int value = total<int, 32>(threadIdx.x) + total<double, 32>(0.5) + [] { return at_file_scope; }();
  value += aligned_struct.x[1] + at(&aligned_struct) % 128 + through_parameter(&one) + pair.smem + smem[3] + table[1];
  ADD(s32, value);
  out[blockIdx.x * 32 + threadIdx.x] = value + FROM_FLAG;
}"""


def check_shared_variables(module):
    launch(module, dict(out=(out := np.zeros((3, 32), np.int32))), grid=3, shared=4)
    assert (out == np.arange(3)[:, None] + 496 + 16 + 4 + 1 + 1 + 0x40 + 20 + 2 + 1000).all()


def test_shared_variables_templates_macros_and_flags():
    check_shared_variables(build(PRELUDE + SHARED_VARIABLES, flags=("-O3", "--use_fast_math", "-D", "FROM_FLAG=1000")))


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang_as_the_host_compiler(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CXX", "clang++")
    check_shared_variables(build(PRELUDE + SHARED_VARIABLES, flags=("--define-macro=FROM_FLAG=1000",)))
    with pytest.raises(SimulationError, match=r"(?s)data race.*\.py:2"):
        run("KERNEL() {\n// at clang.py:2\n*(int2*)smem = make_int2(threadIdx.x, 0); }", {}, shared=8)


def test_nvidias_headers_have_stand_ins(tmp_path):
    (tmp_path / "mine.h").write_text("#include <cuda_fp8.h>\n#include <type_traits>\n#define SCALE 3\n")
    x = np.linspace(-5, 5, 32).astype(np.float16)
    out = np.zeros((32, 5), np.float32)
    source = """#include <cuda_fp16.h>
      #include <cuda_bf16.h>
      #include <cstdint>
      #include <math.h>
      #include "mine.h"
      KERNEL(const half* x, float* out) {
        static_assert(std::is_trivially_copyable<half2>::value && sizeof(uint64_t) == 8);
        const half h = x[threadIdx.x];
        const half2 pair = __hfma2(__half2half2(h), __floats2half2_rn(2, SCALE), half2{half(1), half(0.f)});
        out += 5 * threadIdx.x;
        out[0] = __low2float(pair);
        out[1] = __shfl_xor_sync(~0u, __hmax(h, -h), 1);
        out[2] = __bfloat162float(__nv_bfloat16(float(h)) * __float2bfloat16(SCALE));
        out[3] = float(__nv_fp8_e4m3(h));
        out[4] = h < half(0) ? -INFINITY : __half2int_rd(h);
      }"""
    run(source, dict(x=x, out=out), flags=[f"-I{tmp_path}"])
    wide, bfloat16 = x.astype(np.float32), ml_dtypes.bfloat16
    expected = [(2 * wide + 1).astype(np.float16), abs(x)[np.arange(32) ^ 1], wide.astype(bfloat16) * bfloat16(3)]
    expected += [wide.astype(ml_dtypes.float8_e4m3fn), np.where(x < 0, -np.inf, np.floor(wide))]
    np.testing.assert_array_equal(out.T, [column.astype(np.float32) for column in expected])


def test_three_dimensions_and_a_ragged_warp():
    source = """KERNEL(int* out) {
      const int t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
      const int b = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
      out[b * 42 + t] = b * 1000 + __syncthreads_count(t % 2) + __popc(__ballot_sync(~0u, 1));
    }"""
    run(source, dict(out=(out := np.zeros((24, 42), np.int32))), grid=(2, 3, 4), block=(7, 3, 2))
    np.testing.assert_array_equal(out, np.arange(24)[:, None] * 1000 + 21 + np.where(np.arange(42) < 32, 32, 10))


def test_blocks_that_wait_for_later_blocks_make_progress():
    source = """KERNEL(int* turn, int* order) {
      if (threadIdx.x == 0) while (*(volatile int*)turn != gridDim.x - 1 - blockIdx.x) {}
      __syncthreads();
      if (threadIdx.x == 33) order[blockIdx.x] = atomicAdd(turn, 1);
    }"""
    run(source, dict(turn=np.zeros(1, np.int32), order=(order := np.zeros(20, np.int32))), grid=20, block=64)
    assert order.tolist() == list(range(19, -1, -1))


def test_pointers_beyond_the_tensors_need_permission():
    source = "KERNEL(int** table) { table[0][threadIdx.x] = 1; }"
    target = np.zeros(32, np.int32)
    arguments = dict(table=np.array([target.ctypes.data]))
    with pytest.raises(SimulationError, match="out-of-bounds"):
        run(source, arguments)
    run(source, arguments, follows_pointers=True)
    assert target.all()
    with pytest.raises(SimulationError, match="address 0x40, which is in no tensor"):
        run(source, dict(table=np.array([64])), follows_pointers=True)


def test_a_null_pointer_is_not_blamed_on_a_tensor_at_a_low_address():
    low_addresses = 0x40  # MAP_32BIT
    table = np.frombuffer(mmap.mmap(-1, 8, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | low_addresses), np.int64)
    with pytest.raises(SimulationError, match="address 0, which is in no tensor"):
        run("KERNEL(int** table) { *table[0] = 1; }", dict(table=table))


def test_a_pipelined_mma_sync_gemm():
    source = r"""KERNEL(const u16* A, const u16* B, float* C, int K) {
      u16 (*tiles)[2][16][24] = (u16(*)[2][16][24])smem;
      const int t = threadIdx.x;
      auto load = [&](int k) {
        copy16(&tiles[k % 2][0][t / 2][t % 2 * 8], A + t / 2 * K + k * 16 + t % 2 * 8);
        copy16(&tiles[k % 2][1][t / 2][t % 2 * 8], B + (k * 16 + t / 2) * 16 + t % 2 * 8);
      };
      float c[2][4] = {};
      load(0);
      for (int k = 0; k < K / 16; ++k) {
        copy_wait<0>(), __syncthreads();
        if (k + 1 < K / 16) load(k + 1);
        u32 a[4], b[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(at(&tiles[k % 2][0][t % 16][t / 16 * 8])));
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(at(&tiles[k % 2][1][t % 16][t / 16 * 8])));
        for (int n = 0; n < 2; ++n)
          asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
              : "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
              : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * n]), "r"(b[2 * n + 1]));
      }
      for (int i = 0; i < 8; ++i) C[(t / 4 + i / 2 % 2 * 8) * 16 + i / 4 * 8 + t % 4 * 2 + i % 2] = c[i / 4][i % 4];
    }"""
    rng = np.random.default_rng(0)
    a, b = (aligned(rng.integers(-9, 9, shape).astype(np.float16)) for shape in [(16, 80), (80, 16)])
    run(source, dict(A=a, B=b, C=(c := np.zeros((16, 16), np.float32)), K=80), shared=3072, arch="sm_80")
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


def test_an_endless_kernel_can_be_interrupted(request):
    # A process started in the background inherits SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    module = build(PRELUDE + "KERNEL(int* n) { while (true) ++n[blockIdx.x]; }")
    n, over = np.zeros(8, np.int32), threading.Event()
    request.addfinalizer(over.set)

    def interrupt_once_it_runs():
        while not over.wait(0.01):
            if n.any():
                return os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_it_runs).start()
    with pytest.raises(KeyboardInterrupt):
        launch(module, dict(n=n), grid=8, block=1)


def test_arithmetic_within_words():
    source = """KERNEL(u32* x) {
      x += 2 * threadIdx.x;
      const u32 a = x[0], b = x[1];
      x[0] = __vsubss4(a, b), x[1] = __vaddus2(a, b);
    }"""
    x = np.random.default_rng(0).integers(0, 2**32, (32, 2), np.uint32)
    signed, halves = x.view(np.int8).astype(int), x.view(np.uint16).astype(int)
    run(source, dict(x=x))
    np.testing.assert_array_equal(x.view(np.int8)[:, :4], np.clip(signed[:, :4] - signed[:, 4:], -128, 127))
    np.testing.assert_array_equal(x.view(np.uint16)[:, 2:], np.minimum(halves[:, :2] + halves[:, 2:], 65535))


def test_memory_does_not_grow_with_the_grid():
    script = """
import resource, numpy as np
from bare_cuda import run
source = "KERNEL(int* n) { smem[threadIdx.x] = 1; __syncthreads(); atomicAdd(n, smem[31 - threadIdx.x]); }"
for blocks in (100, 20000):
    run(source, dict(n=(n := np.zeros(1, np.int32))), grid=blocks, shared=32)
    assert n == 32 * blocks
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    prefix = f"import sys; sys.path[:0] = {[str(Path(__file__).parent), *sys.path]!r}"
    small, large = map(int, subprocess.check_output([sys.executable, "-c", prefix + script]).split())
    assert large - small < 4096  # KiB
