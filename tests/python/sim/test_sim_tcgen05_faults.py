"""Each fault in the use of tensor memory is named, and the kernel that differs only in the missing step runs clean."""

import numpy as np
import pytest
from bare_cuda import fault_of, run, zeros
from tensor_memory import TCGEN05

PRODUCT = r"""
#define STEP(n, ...) if (omit != n) { __VA_ARGS__; }
// Both operands are the tile at the start of shared memory, and N is 16.
DEVICE u64 tile() { return at(smem) % (1 << 18) / 16 | 8 << 16 | 16ull << 32 | 1ull << 46; }
DEVICE u32 shape() { return 1 << 4 | 2 << 17 | 8 * GROUP << 24; }
DEVICE void product(u32 d, int accumulate) {
  TC("mma.cta_group::%0.kind::f16 [%1], %2, %2, %3, %4", "r"(d), "l"(tile()), "r"(shape()), "r"(accumulate));
}
DEVICE void product_of(u32 d, u32 a) {
  TC("mma.cta_group::%0.kind::f16 [%1], [%2], %3, %4, 0", "r"(d), "r"(a), "l"(tile()), "r"(shape()));
}
DEVICE void fill_tile(u32 halves) { for (int i = 0; i < 8; ++i) ((u32*)smem)[threadIdx.x * 8 + i] = halves; }
DEVICE void arrive_first(void* bar, bool relaxed = false) {
  if (relaxed) asm volatile("mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];" :: "r"(at(bar) % (1 << 24)));
  else asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(at(bar) % (1 << 24)));
}
"""

# Four warps write A to tensor memory and B to shared memory, a fifth multiplies them, and the four read the result.
ROLES = """KERNEL(u32* Out, int omit) {
  __shared__ u64 ready, done;
  __shared__ u32 slot;
  const int t = threadIdx.x;
  if (t < 32) alloc(&slot, 32);
  if (t == 0) init(&ready, 128 * GROUP), init(&done, 1);
  cluster_sync();
  const u32 d = slot, a = d + 16, ones[8] = {ONES, ONES, ONES, ONES, ONES, ONES, ONES, ONES};
  for (int round = 0; round < 2; ++round) {
    if (t < 128) {
      fill_tile(ONES + round * 0x04000400);
      STEP(1, proxy_fence())
      store(a + quarter(), ones);
      STEP(2, wait_stores())
      STEP(3, before())
      arrive_first(&ready);
      STEP(4, wait(&done, round))
      if (omit == 10) fill_tile(0);
      STEP(5, after())
      load(d + quarter(), Out + (blockIdx.x * 128 + t) * 8);
      STEP(6, wait_loads())
    } else if (t == 128 && blockIdx.x == 0) {
      STEP(7, wait(&ready, round))
      STEP(8, after())
      if (omit == 10) commit(&done);
      product_of(d, a);
      STEP(10, STEP(9, commit(&done)))
    }
  }
  STEP(11, cluster_sync())
  if (t < 32) STEP(12, dealloc(d, 32))
}"""


def launch(source, arguments, group=1, **how):
    how = dict(block=160, shared=4096, grid=group, cluster=group) | how
    run(TCGEN05 + PRODUCT + source, arguments, arch="sm_100a", flags=[f"-DGROUP={group}", "-DONES=0x3C003C00u"], **how)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_whole_kernel_runs_clean(group, seed):
    launch(ROLES, dict(Out=(out := zeros(group, 128, 8, dtype=np.float32)), omit=0), group, seed=seed)
    assert (out == 32).all()


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    "omit, start, detail",
    [
        (1, "missing proxy fence on", "tcgen05 read by thread 128"),
        (2, "missing tcgen05.wait on column", "tcgen05.wait::st"),
        (3, "missing tcgen05 fence on column", "fence::before_thread_sync belongs"),
        (4, "", "tcgen05"),
        (5, "missing tcgen05 fence on column", "fence::after_thread_sync belongs"),
        (6, "missing tcgen05.wait on column", "tcgen05.wait::ld"),
        (7, "", "tcgen05"),
        (8, "missing tcgen05 fence on column", "fence::after_thread_sync belongs"),
        (9, "deadlock", "which lacks 1 of 1 arrivals"),
        (10, "reuse of an asynchronous source before the wait", "tcgen05 read by thread 128"),
        (11, "", "tensor memory"),
        (12, "leak of tensor memory", "exits with 32 columns"),
    ],
)
def test_each_step_is_needed(omit, start, detail, group):
    message = fault_of(launch, ROLES, dict(Out=zeros(group, 128, 8), omit=omit), group=group)
    assert message.startswith(start) and detail in message, message


# Thread 0 issues a product, and `what` says what follows it.
SEQUENCES = """KERNEL(u32* Out, int what, int omit) {
  __shared__ u64 passed, done;
  __shared__ u32 slot;
  const int t = threadIdx.x;
  if (t < 32) alloc(&slot, 64);
  if (t == 0) init(&passed, 1), init(&done, 1);
  fill_tile(ONES), proxy_fence(), __syncthreads();
  const u32 d = slot;
  if (t == 0) {
    product(d, what == 1);
    if (what == 2) product(d + 8, 0);
    if (what == 3) product_of(d + 16, d);
    if (what == 4) product_of(d + 16, d + 16);
    if (what == 5) {
      TC("cp.cta_group::%0.128x256b [%1], %2", "r"(d + 32), "l"(tile()));
      product_of(d, d + 32), product(d + 32, 0);
    }
    if (what == 6) STEP(1, before())
    what == 6 ? arrive_first(&passed, true) : commit(&done);
  }
  if (t == 32 && what == 6) {
    wait(&passed, 0);
    STEP(2, after())
    product(d, 1), commit(&done);
  }
  if (what == 7) __syncthreads(); else wait(&done, 0);
  after();
  load(d + (what == 8 ? 32 << 16 : what == 9 ? 0 : quarter()), Out + t * 8);
  wait_loads(), __syncthreads();
  if (t / 32 == 2) dealloc(d, 64);
}"""


@pytest.mark.parametrize("what", [0, 5, 9])
def test_what_needs_no_more_ordering(what):
    """A product; a copy that products read and then overwrite; a load whose address leaves out its quarter."""
    launch(SEQUENCES, dict(Out=(out := zeros(128, 8, dtype=np.float32)), what=what, omit=0), block=128)
    assert (out == 16).all()


@pytest.mark.parametrize(
    "what, omit, start",
    [
        (1, 0, "read of uninitialised tensor memory: nothing wrote column 448, lanes 0-15"),
        (2, 0, "use of an asynchronous result before the wait: data race on column 456"),
        (3, 0, "use of an asynchronous result before the wait: data race on column 448"),
        (
            4,
            0,
            "column 464, lanes 0-15, of the tensor memory of block (0, 0, 0) is both an operand and the accumulator",
        ),
        (6, 1, "use of an asynchronous result before the wait"),
        (6, 2, "missing tcgen05 fence"),
        (7, 0, "use of an asynchronous result before the wait"),
        (8, 0, "out-of-bounds access: lanes 32-63 of tensor memory, where this warp may use lanes"),
    ],
)
def test_what_may_not_follow_a_product(what, omit, start):
    message = fault_of(launch, SEQUENCES, dict(Out=zeros(128, 8), what=what, omit=omit), block=128)
    assert message.startswith(start), message


ALLOCATION = """KERNEL(u32* Out, int what) {
  __shared__ u32 slots[2];
  alloc(slots, what == 1 ? 48 : what == 2 ? 512 : 64);
  if (what == 3) TC("relinquish_alloc_permit.cta_group::%0.sync.aligned");
  if (what == 8) asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
  alloc(slots + 1, what == 4 ? 128 : 32);
  Out[0] = slots[0], Out[1] = slots[1];
  dealloc(slots[0], what == 5 ? 32 : 64);
  u32 values[8];
  if (what == 6) load(slots[0], values);
  if (what == 7 && blockIdx.x == 0) cluster_sync();
  dealloc(slots[1], 32);
  if (what == 7 && blockIdx.x == 1) cluster_sync();
}"""


@pytest.mark.parametrize("shared, addresses", [(4096, [448, 416]), (200 << 10, [0, 64])])
def test_columns_start_at_zero_only_where_one_block_fits(shared, addresses):
    launch(ALLOCATION, dict(Out=(out := zeros(2)), what=0), 2, block=32, shared=shared)
    assert out.tolist() == addresses


@pytest.mark.parametrize(
    "what, problem",
    [
        (1, "a power of two from 32 to 512 columns, not 48"),
        (2, "waiting for 32 free columns of tensor memory"),
        (3, "tcgen05.alloc after the block's tcgen05.relinquish_alloc_permit"),
        (4, "allocations may not grow"),
        (5, "which is no allocation of tensor memory"),
        (6, "is not allocated"),
        (7, "waiting for a warp of the other block of its pair to reach tcgen05.dealloc"),
        (8, "must have the same cta_group"),
    ],
)
def test_faults_of_allocation(what, problem):
    assert problem in fault_of(launch, ALLOCATION, dict(Out=zeros(2), what=what), group=2, block=32)


def test_a_pair_needs_a_cluster_of_pairs():
    message = fault_of(launch, ALLOCATION, dict(Out=zeros(2), what=0), group=2, block=32, cluster=1)
    assert message.startswith("cta_group::2 needs pairs of blocks, and the cluster has 1")
