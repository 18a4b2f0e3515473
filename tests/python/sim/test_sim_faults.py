"""Each kind of fault is named, and the kernel that differs only in the missing step runs clean.

In a source, `STEP(n, code)` marks a step that can be left out: the kernel's argument `omit` says which.
"""

import functools
import re

import numpy as np
import pytest
from bare_cuda import Map, aligned, fault_of, run, zeros
from tilelang.errors import ToolchainError

STEP = "#define STEP(n, ...) if (omit != n) { __VA_ARGS__; }\n"


fault = functools.partial(fault_of, run)


def numbers(*shape, dtype=np.int32):
    return aligned(np.arange(np.prod(shape)).astype(dtype).reshape(shape))


# ---- races ----

REVERSE = (
    STEP
    + """KERNEL(const int* A, int* B, int omit) {
  // shared unrelated: offset 0, 4096 bytes, 8-bit
  // shared tile: offset 256, 256 bytes, 32-bit
  int* tile = (int*)(smem + 256);
  for (int round = 0; round < 2; ++round) {
    // at reverse.py:7
    tile[threadIdx.x] = A[round * 64 + threadIdx.x];
    // at reverse.py:8
    STEP(1, __syncthreads())
    // at reverse.py:9
    B[round * 64 + threadIdx.x] = tile[63 - threadIdx.x];
    STEP(2, __syncthreads())
  }
}"""
)


def reverse(omit):
    return dict(A=numbers(2, 64), B=zeros(2, 64), omit=omit)


@pytest.mark.parametrize("seed", range(4))
def test_a_race_names_the_buffer_the_threads_and_both_lines(seed):
    run(REVERSE, arguments := reverse(0), block=64, shared=4096, seed=seed)
    np.testing.assert_array_equal(arguments["B"], arguments["A"][:, ::-1])
    for omit in (1, 2):
        message = fault(REVERSE, reverse(omit), block=64, shared=4096, seed=seed)
        element = int(re.match(r"data race on tile\[(\d+)\] in shared memory\n", message)[1])
        assert f"write by thread {element} of block (0, 0, 0)\n    reverse.py:7\n" in message
        assert f"read by thread {63 - element} of block (0, 0, 0)\n    reverse.py:9\n" in message
        assert f"seed {seed}" in message


NEIGHBOURS = """KERNEL(float* A, float* B, int how) {
  const int t = threadIdx.x, b = blockIdx.x, own = b * 32 + t;
  // at blocks.py:3
  if (how == 0) B[t] = A[t];
  if (how == 1) B[t] = b;
  if (how == 2) B[own] = A[(own + 32) % 128];
  if (how == 3 && b == 0) B[t] = 0;
  if (how == 4) A[t] = 1, atomicAdd(B + t, 1.f / (b + 3) + 1000 * (b == 1));
  if (how == 5) ((char*)B)[t * 4 + b] = b;
  if (how == 6 && t == 0) { B[1 + b] = b + 1; __threadfence(); if (atomicAdd(A, 1) == 3) B[0] = B[1] + B[4]; }
  // at blocks.py:9
  if (how == 2) A[own] = -1;
  if (how == 3) atomicAdd(B + t, 1);
}"""


@pytest.mark.parametrize("how", [0, 4, 5, 6])
def test_blocks_may_share_memory_if_their_order_does_not_matter(how):
    run(NEIGHBOURS, dict(A=numbers(128, dtype=np.float32), B=(b := zeros(128, dtype=np.float32)), how=how), grid=4)
    expected = {0: 0, 4: 1000 + 1 / 3 + 1 / 4 + 1 / 5 + 1 / 6, 5: np.uint32(0x03020100).view(np.float32), 6: 5}
    np.testing.assert_allclose(b[0], expected[how], rtol=1e-6)


@pytest.mark.parametrize(
    ("how", "cluster", "heading", "sides"),
    [
        (1, 1, "data race between blocks on B[0]", ["write by thread 0 of block (0", "write by thread 0 of block (1"]),
        (2, 1, "data race between blocks on A[0]", ["block (0, 0, 0)\n    blocks.py:9", "(3, 0, 0)\n    blocks.py:3"]),
        (3, 1, "data race between blocks on B[0]", ["write by thread 0 of block (0", "atomic update by thread 0"]),
        (1, 2, "data race on B[", ["of block (0", "of block (1"]),
    ],
)
def test_races_between_blocks(how, cluster, heading, sides):
    arguments = dict(A=numbers(128, dtype=np.float32), B=zeros(128, dtype=np.float32), how=how)
    message = fault(NEIGHBOURS, arguments, grid=4, cluster=cluster)
    assert message.startswith(heading) and all(side in message for side in sides), message


def test_a_seed_repeats_its_failure_and_others_take_other_orders():
    def messages():
        return [fault(REVERSE, reverse(1), block=64, shared=4096, seed=seed).split("\n")[0] for seed in range(6)]

    assert messages() == messages()
    assert len(set(messages())) > 1


def test_the_first_faulting_block_is_reported():
    source = "KERNEL(int* A) { if (blockIdx.y >= 3) A[blockIdx.x + 8 * blockIdx.y] = threadIdx.x; }"
    assert "block (0, 3, 0)" in fault(source, dict(A=zeros(400)), grid=(8, 50))


SHARING = """struct Half { u16 bits; };
DEVICE Half make(int x) { return {(u16)x}; }
DEVICE int take(Half h) { return h.bits; }
KERNEL(int* A, int what) {
  int t = threadIdx.x;
  char* bytes = (char*)smem;
  int* words = (int*)smem;
  Half* halves = (Half*)smem;
  words[t] = 0, __syncthreads();
  switch (what) {
    case 0: bytes[t] = t, A[t] = bytes[t]; break;
    case 1: words[0] = 7, A[t] = words[0]; break;
    case 2: atomicAdd(words, t), __syncthreads(), A[t] = words[0]; break;
    case 3: words[t] = t, __syncwarp(), A[t] = words[t ^ 1]; break;
    case 4: { int v = words[t ^ 1]; v = __shfl_xor_sync(~0u, v, 1); words[t] = v + t; break; }
    case 5: for (int old = A[0], seen; (seen = atomicCAS(A, old, old + 1)) != old;) old = seen; break;
    case 6:
      if (t == 40) words[1] = 5, __threadfence_block(), atomicExch(words, 1);
      if (t == 3) { while (!*(volatile int*)words) {} A[0] = words[1]; }
      break;
    case 7: if (t < 32) { words[t] = t; asm volatile("bar.arrive 1, 64;"); }
            else { asm volatile("bar.sync 1, 64;"); A[t] = words[t - 32]; }
      break;
    case 10: words[0] = t; break;
    case 11: A[t / 2] = t; break;
    case 12: atomicAdd(words, t), A[t] = words[0]; break;
    case 13: words[t] = t, __syncwarp(), A[t] = words[t ^ 32]; break;
    case 14: words[t] = t, __shfl_sync(~0u, t, 0), A[t] = words[t ^ 1]; break;
    case 15: halves[0] = make(t); break;
    case 16: if (t == 0) A[0] = take(halves[2]); else if (t == 1) words[1] = 1; break;
    case 17: if (t == 0) ((int4*)smem)[0] = make_int4(1, 2, 3, 4); else if (t == 33) A[0] = bytes[15]; break;
    case 18:
      if (t == 40) words[1] = 5, atomicExch(words, 1);
      if (t == 3) { while (!*(volatile int*)words) {} A[0] = words[1]; }
      break;
    case 19: words[t] = t, __syncwarp(t % 32 < 16 ? 0xFFFF : 0xFFFF0000), A[t] = words[t ^ 16]; break;
    case 20: memcpy(words, &t, 4); break;
  }
}"""
HARMLESS = ["own bytes", "one value", "atomics", "syncwarp", "read before a shuffle", "swap loop", "flag", "arrive"]
HARMFUL = ["two values", "global", "atomic and read", "other warp", "write before a shuffle", "returned struct"]
HARMFUL += ["passed struct", "vector", "flag with no fence", "half a warp", "memcpy"]


@pytest.mark.parametrize("what", range(len(HARMLESS)), ids=HARMLESS)
def test_ordered_or_harmless_sharing_is_no_race(what):
    t = np.arange(64)
    expected = [t, t * 0 + 7, t * 0 + t.sum(), t ^ 1, t * 0, (t == 0) * 64, (t == 0) * 5, np.maximum(t - 32, 0)][what]
    for seed in range(3):
        run(SHARING, dict(A=(a := zeros(64)), what=what), block=64, shared=256, seed=seed)
        np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("what", range(len(HARMFUL)), ids=HARMFUL)
def test_unordered_sharing_is_a_race(what):
    for seed in range(3):
        message = fault(SHARING, dict(A=zeros(64), what=10 + what), block=64, shared=256, seed=seed)
        assert message.startswith("data race on A[" if HARMFUL[what] == "global" else "data race on byte")


# ---- asynchronous work ----

CP_ASYNC = (
    STEP
    + """KERNEL(const int4* A, int4* B, int omit) {
  int4* tile = (int4*)smem;
  int t = threadIdx.x;
  copy16(tile + t, A + t), copy16(tile + 64 + t, A + 64 + t);
  STEP(1, copy_wait<1>())
  STEP(2, __syncthreads())
  B[t] = tile[63 - t];
  STEP(3, copy_wait<0>())
  B[64 + t] = tile[64 + t];
  STEP(4, __syncthreads())
  void* bar = tile + 128;
  if (t == 0) init(bar, 64);
  copy16(tile + t, A + 128 + t);
  __syncthreads();
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(at(bar)));
  STEP(5, wait(bar, 0))
  B[128 + t] = tile[63 - t];
}"""
)


def test_cp_async_needs_its_waits():
    a, b = numbers(3, 64, 4), zeros(3, 64, 4)
    run(CP_ASYNC, dict(A=a, B=b, omit=0), block=64, shared=2056, arch="sm_80")
    np.testing.assert_array_equal(b, [a[0, ::-1], a[1], a[2, ::-1]])
    for omit in range(1, 6):
        message = fault(CP_ASYNC, dict(A=a, B=b, omit=omit), block=64, shared=2056, arch="sm_80")
        assert "data race" in message and "cp.async write by thread" in message
        assert omit in (2, 4) or message.startswith("use of an asynchronous result before the wait")


TMA = (
    STEP
    + """KERNEL(MAP in, MAP out, int omit, int x, int y, int offset, int bytes) {
  int *loaded = (int*)(smem + offset), *stored = (int*)smem + 128, t = threadIdx.x;
  void* bar = smem + 1024;
  if (t == 0) { init(bar, 1); STEP(1, asm volatile("fence.mbarrier_init.release.cluster;")) }
  STEP(2, __syncthreads())
  for (int i = 0; i < 2; ++i) {
    if (t == 0) expect(bar, bytes), tma_load(loaded, in, bar, x, 4 * i);
    STEP(3, wait(bar, i))
    stored[t] = loaded[t] + 1;
    STEP(4, proxy_fence())
    STEP(5, __syncthreads())
    if (t == 0) { tma_store(out, stored, 0, y + 4 * i); STEP(6 + i, store_wait()) }
  }
  if (omit == 8 && t == 0) expect(bar, bytes), tma_load(loaded, in, bar, 0, 0);
}"""
)


def tma(**changes):
    maps = dict(source=Map(numbers(8, 16), (16, 4)), target=Map(zeros(8, 16), (16, 4)))
    return maps | dict(omit=0, x=0, y=0, offset=0, bytes=256) | changes


def test_tma_moves_boxes():
    run(TMA, arguments := tma(), block=64, shared=1032)
    np.testing.assert_array_equal(arguments["target"].array, arguments["source"].array + 1)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (dict(omit=1), "missing proxy fence on the mbarrier"),
        (dict(omit=2), "data race|used before it is initialised"),
        (dict(omit=3), "data race.*TMA write"),
        (dict(omit=4), "missing proxy fence on byte 512.*write by thread 0.*TMA read"),
        (dict(omit=5), "data race.*TMA read|missed mbarrier phase"),
        (dict(omit=6), "reuse of an asynchronous source before the wait.*TMA read"),
        (dict(omit=7), "exits before the wait for its TMA store"),
        (dict(omit=8), "exits before the wait for a TMA load"),
        (
            dict(target=Map(zeros(8, 16)[:, :15], (16, 4))),
            r"out-of-bounds access: 64 bytes at target\[112\].*TMA write",
        ),
        (dict(x=1), "hardware would fault on: its innermost coordinate, 1,"),
        (dict(y=-1), "hardware would fault on: a store at the negative coordinate -1"),
        (dict(offset=64), "hardware would fault on: its shared address"),
        (dict(offset=896), "out-of-bounds|data race"),
        (
            dict(bytes=272),
            "deadlock\n  threads 0-63 of block .0, 0, 0.: waiting for phase 0 .* 0 of 1 arrivals and 16 bytes",
        ),
        (dict(bytes=128), "deadlock.*got 128 bytes more than it expects"),
        (dict(source=Map(numbers(8, 16), (6, 4))), "would refuse this tensor map: the rows of its box have 24 bytes"),
        (dict(source=Map(numbers(8, 16), (16, 4), 32)), "would refuse this tensor map: .* more than its swizzle"),
        (dict(source=Map(numbers(8, 17)[:, :16], (16, 4))), "would refuse this tensor map: axis 1 has a stride of 68"),
        (dict(source=Map(numbers(2, 8, 16), (16, 4, 1))), "2 coordinates, and its tensor map 3 axes"),
    ],
    ids=str,
)
def test_tma_faults(change, pattern):
    assert re.search(pattern, fault(TMA, tma(**change), block=64, shared=1032), re.DOTALL)


REFILL = """KERNEL(MAP in, int* out, int fence) {
  int *loaded = (int*)smem, t = threadIdx.x;
  void* bar = smem + 1024;
  if (t == 0) init(bar, 1), proxy_fence();
  __syncthreads();
  for (int i = 0; i < 2; ++i) {
    if (t == 0) expect(bar, 256), tma_load(loaded, in, bar, 0, 4 * i);
    wait(bar, i);
    if (fence == 1) proxy_fence();
    out[64 * i + t] = loaded[t];
    if (fence == 2 || (fence == 3 && t < 32)) proxy_fence();
    __syncthreads();
    if (fence == 4 && t == 0) proxy_fence();
  }
}"""


@pytest.mark.parametrize(("fence", "serves"), [(0, False), (1, False), (2, True), (3, False), (4, True)])
def test_tma_overtakes_a_read_without_a_fence_on_either_side_of_the_barrier(fence, serves):
    arguments = dict(source=Map(numbers(8, 16), (16, 4)), out=zeros(8, 16), fence=fence)
    if serves:
        run(REFILL, arguments, block=64, shared=1032)
        np.testing.assert_array_equal(arguments["out"], arguments["source"].array)
    else:
        message = fault(REFILL, arguments, block=64, shared=1032)
        assert re.search("missing proxy fence.*read by thread.*TMA write.*overtake", message, re.DOTALL)


WGMMA = (
    STEP
    + r"""DEVICE void product(float* d, const u32* a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}
KERNEL(float* out, int omit) {
  const u32 ones = 0x3C003C00, t = threadIdx.x;
  float d[4] = {};
  u32 a[4] = {ones, ones, ones, ones};
  const u64 b = at(smem) >> 4 | 8 << 16;
  if (t < 64) ((u32*)smem)[t] = ones;
  STEP(1, proxy_fence())
  STEP(2, __syncthreads())
  if (omit == 11) proxy_fence();
  STEP(3, wgmma_fence())
  if (omit != 4 || t < 96) product(d, a, b);
  if (omit == 5) a[1] = 0;
  if (omit == 6) __syncthreads(), ((u32*)smem)[t] = 0;
  STEP(7, wgmma_wait())
  d[2] *= 2;
  STEP(8, wgmma_fence())
  if (omit == 9) a[3] = ones;
  product(d, a, b);
  wgmma_wait();
  out[t] = d[2];
}"""
)


def test_wgmma_runs_with_all_its_steps():
    run(WGMMA, dict(out=(out := zeros(128, dtype=np.float32)), omit=0), block=128, shared=512)
    assert (out == 48).all()
    fence_after_barrier = WGMMA.replace("STEP(1, proxy_fence())", "")
    run(fence_after_barrier, dict(out=out, omit=11), block=128, shared=512)


@pytest.mark.parametrize(
    ("omit", "pattern"),
    [
        (1, "missing proxy fence.*wgmma read by threads 0-127"),
        (2, "data race.*wgmma read"),
        (3, "missing wgmma fence: the first"),
        (4, "deadlock.*threads 0-95 .*the rest of its warpgroup"),
        (5, "use of an operand before the wait.*A operand.*write by thread"),
        (6, "reuse of an asynchronous source before the wait.*wgmma read"),
        (7, "use of an asynchronous result before the wait.*accumulator.*read by thread"),
        (8, "missing wgmma fence: .*accumulator"),
        (9, "missing wgmma fence: .*A operand"),
    ],
)
def test_wgmma_faults(omit, pattern):
    message = fault(WGMMA, dict(out=zeros(128, dtype=np.float32), omit=omit), block=128, shared=512)
    assert re.search(pattern, message, re.DOTALL)


CLUSTER = (
    STEP
    + """KERNEL(int* out, int omit) {
  int* own = (int*)smem;
  u32 other, t = threadIdx.x;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : "r"(at(own + t)), "r"(blockIdx.x % 2 ^ 1));
  own[t] = blockIdx.x;
  STEP(1, cluster_sync())
  if (blockIdx.x % 2 && omit == 2) while (clock64() < 90000) __activemask();
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(out[blockIdx.x * 32 + t]) : "r"(other));
  STEP(2, cluster_sync())
}"""
)


def test_blocks_of_a_cluster_need_its_barrier():
    how = dict(grid=4, cluster=2, shared=128)
    run(CLUSTER, dict(out=(out := zeros(4, 32)), omit=0), **how)
    assert (out.T == [1, 0, 3, 2]).all()
    assert "data race" in fault(CLUSTER, dict(out=out, omit=1), **how)
    assert "block (0, 0, 0), which has already exited" in fault(CLUSTER, dict(out=out, omit=2), **how)


# Warps 0 and 1 hand a value back and forth. Warp 2 waits for the same phases, but reads nothing.
BYSTANDER = (
    STEP
    + """KERNEL(int* out, int omit, int rounds) {
  // shared bars: offset 0, 16 bytes, 64-bit
  unsigned char *full = smem, *empty = smem + 8;
  int t = threadIdx.x, *slot = (int*)(smem + 16);
  if (t == 0) init(full, 1), init(empty, omit ? 1 : 2);
  __syncthreads();
  for (int round = 0; round < rounds; ++round) {
    if (t == 0) wait(empty, round % 2 ^ 1), *slot = round + 1, arrive(full);
    if (t == 32) wait(full, round % 2), out[round] = *slot, arrive(empty);
    if (t < 64) continue;
    // at bystander.py:5
    wait(full, round % 2);
    __syncwarp();
    STEP(1, if (t == 64) arrive(empty))
  }
}"""
)


@pytest.mark.parametrize("seed", range(8))
def test_a_warp_that_can_miss_a_phase_is_found_under_every_seed(seed):
    how = dict(block=96, shared=32, seed=seed)
    run(BYSTANDER, dict(out=(out := zeros(2)), omit=0, rounds=2), **how)
    assert out.tolist() == [1, 2]
    run(BYSTANDER, dict(out=out, omit=1, rounds=1), **how)  # with no second phase, none can be missed
    message = fault(BYSTANDER, dict(out=out, omit=1, rounds=2), **how)
    # A warp that is late from the start never sees a phase end, and only hangs.
    assert re.match(r"missed mbarrier phase: phase 1 of the mbarrier at bars\[0\]|deadlock\n", message), message
    assert "bystander.py:5" in message


# ---- one thread's mistakes, and deadlocks ----

MISTAKES = r"""extern "C" __global__ void __launch_bounds__(384, 1) kernel(int* A, int what, int zero) {
  // shared bars: offset 0, 64 bytes, 64-bit
  __shared__ int fixed[4];
  int t = threadIdx.x, local[4] = {};
  if (t == 0) init(smem + 8, 2);
  __syncthreads();
  switch (what) {
    case 0: if (t < 64) __syncthreads(); break;
    case 1: if (t != 5) __syncthreads(); break;
    case 2: if (t % 2) __syncthreads(); else { A[t] = 0; __syncthreads(); } break;
    case 3: if (t < 64) asm volatile("bar.sync 3, 96;"); break;
    case 4: asm volatile("bar.sync 3, %0;" ::"r"(t < 32 ? 64 : 384)); break;
    case 5: if (t == 0) arrive(smem + 8); if (t >= 128) wait(smem + 8, 0); break;
    case 6: if (t == 7) while (atomicAdd(A + 9, 0) == 0) {} break;
    case 7: if (t == 3) __syncthreads(); else __shfl_sync(~0u, t, 0); break;
    case 8: A[t + 1] = 0; break;
    case 9: if (t == 2) A[0] = A[zero - 1]; break;
    case 10: if (t == 2) A[0] = *(int*)(smem + 64); break;
    case 11: if (t == 2) (fixed + zero)[4] = 1; break;
    case 12: A[t] = local[t % 5]; break;
    case 13: if (t == 2) A[0] = ((int4*)(A + 2))->x + (*(int4*)local = *(int4*)(A + 2)).y; break;
    case 14: if (t == 2) copy16(smem + 24, A); break;
    case 15: A[t] = t / zero; break;
    case 16: asm volatile("wmma.load.a.sync.aligned;"); break;
    case 17: asm volatile("add.magic.s32 %0, %0, 1;" : "+r"(t)); break;
    case 18: if (t == 9) printf("negative size %d\n", -t), __trap(); break;
    case 19: wait(smem + 16, 0); break;
    case 20: if (t == 0) smem[9] = 0, arrive(smem + 8); break;
    case 21: if (t < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
             else asm volatile("setmaxnreg.inc.sync.aligned.u32 240;"); break;
    case 22: __shfl_sync(1, t, 0); break;
    case 23: *(int*)(u64)zero = 1; break;
    case 24: assert(t < 383); break;
  }
}"""
MISTAKE_MESSAGES = [
    r"deadlock at a barrier that only some threads reach.*threads 0-63 .*64 of 384.*threads 64-383 .*: exited",
    "deadlock at a barrier that only some threads reach.*which thread 5 of the same warp must reach too",
    "a barrier that only some threads reach: the lanes of a warp are at different barriers",
    "deadlock.*waiting for barrier 3, where 64 of 96 threads have arrived",
    "barrier 3 is given a count of (64|384) threads, while others",
    r"deadlock.*threads 128-383 .*phase 0 of the mbarrier at bars\[1\] in shared memory, which lacks 1 of 2 arrivals",
    r"deadlock.*thread 7 .*waiting for a change of A\[9\]",
    "deadlock.*waiting for shfl.sync.idx.b32, which thread 3",
    r"out-of-bounds access: 4 bytes at A\[384\] in global memory; A has 384 elements\n  write by thread 383",
    r"out-of-bounds access: 4 bytes at A\[-1\].*read by thread 2",
    "out-of-bounds access: 4 bytes at byte 64 of shared memory; the block has 64 bytes",
    "out-of-bounds access: 4 bytes at byte 16 of the shared variable fixed",
    r"out-of-bounds access: index 4 of an array of type 'int ?\[4\]'",
    r"misaligned access: 16 bytes at A\[2\] in global memory, whose address is 8 past a multiple of 16",
    r"misaligned access: 16 bytes at bars\[3\].*cp.async write",
    "integer division by zero",
    "unknown instruction: .*`wmma.load.a.sync.aligned`",
    "unknown instruction: .*`add.magic.s32`",
    "trapped after printing: negative size -9\n  thread 9",
    r"the mbarrier at bars\[2\] in shared memory is used before it is initialised",
    "has been overwritten",
    "deadlock.*waiting for 72 more registers",
    "run by a lane that its member mask leaves out",
    "out-of-bounds access: 4 bytes at address 0, which is in no tensor",
    "assertion failed: t < 383",
]


@pytest.mark.parametrize(("what", "pattern"), list(enumerate(MISTAKE_MESSAGES)))
def test_mistakes_are_named(what, pattern):
    message = fault(MISTAKES, dict(A=zeros(384), what=what, zero=0), block=384, shared=64)
    assert re.search(pattern, message, re.DOTALL), message
    assert f"case {what}:" in message or what == 21


def test_launches_that_the_driver_refuses():
    arguments = dict(A=zeros(384), what=-1, zero=0)
    assert "a block of (512, 1, 1) threads" in fault(MISTAKES, arguments, block=512, shared=64)
    assert "bytes of shared memory, where sm_90a has 232448" in fault(MISTAKES, arguments, shared=228 << 10)
    assert "a grid of (1, 65536, 1)" in fault(MISTAKES, arguments, grid=(1, 65536), shared=64)
    assert "no multiple of its clusters" in fault(MISTAKES, arguments, grid=3, cluster=2, shared=64)


def test_an_instruction_of_a_later_architecture_is_refused():
    assert "needs sm_90, and the kernel is for sm_80" in fault("KERNEL() { proxy_fence(); }", {}, arch="sm_80")


def test_a_compile_error_names_the_line():
    with pytest.raises(ToolchainError, match=r"kernel.cu:\d+.*nonsense"):
        run("KERNEL() { nonsense(); }", {})


# ---- shared memory that nothing wrote ----

PADDING = """KERNEL(float* A, int what) {
  // shared tile: offset 0, 128 bytes, 32-bit
  float* tile = (float*)smem;
  int t = threadIdx.x;
  if (t < 31) tile[t] = t;
  // at padding.py:3
  const float x = tile[t];
  if (t == 0) printf("ran\\n");
  A[t] += what == 0 ? (t < 31 ? x : 0) : what == 1 ? x * 0 : what == 2 ? fmaxf(x, 1) : fminf(x, -1);
}"""


def test_an_unwritten_read_that_changes_nothing_is_harmless(capfd):
    run(PADDING, dict(A=(a := numbers(32, dtype=np.float32)), what=0), shared=128)
    assert a.tolist() == [*range(0, 62, 2), 31]
    assert capfd.readouterr().out == "ran\n"


@pytest.mark.parametrize("what", [1, 2, 3], ids=["times zero", "maximum", "minimum"])
def test_an_unwritten_read_that_changes_a_result_is_reported(what):
    message = fault(PADDING, dict(A=zeros(32, dtype=np.float32), what=what), shared=128)
    assert message.startswith("read of uninitialised shared memory: nothing wrote tile[31]")
    assert "read by thread 31 of block (0, 0, 0)\n    padding.py:3" in message
    assert "A[31] comes out differently" in message
