"""Races between blocks: each protocol runs clean, and is reported without any one of its steps.

In a source, `STEP(n, code)` marks a step that can be left out: the kernel's argument `omit` says which.
"""

import functools
import logging

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from bare_cuda import Map, aligned, fault_of, run, zeros
from tilelang.errors import SimulationError

HELPERS = r"""
#define STEP(n, ...) if (omit != n) { __VA_ARGS__; }
#define PROTOCOL KERNEL(int* data, int* flags, int* out, int omit)
#define t ((int)threadIdx.x)
#define b ((int)blockIdx.x)
#define blocks ((int)gridDim.x)
DEVICE int acquire(int* p) { int v; asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(v) : "l"(p)); return v; }
DEVICE void release(int* p, int v) { asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(p), "r"(v)); }
DEVICE void await(int* p, int v) { while (acquire(p) != v) {} }
"""
RACE = "data race between blocks on "
fault = functools.partial(fault_of, run)

# The body, how many steps it has, and what each element of `out` ends with.
PROTOCOLS = {
    "a flag": (
        """if (b == 4) { data[t] = 5; STEP(1, __syncthreads()) }
        if (b == 4 && t == 0) { STEP(2, __threadfence()) atomicExch(flags, 1); }
        if (b == 1) { if (t == 0) STEP(3, await(flags, 1)) STEP(4, __syncthreads()) out[t] = data[t]; }""",
        4,
        5,
    ),
    "a flag after every thread's fence": (
        """if (b == 0) { data[t] = 5; if (t == 0 || omit != 1) __threadfence(); }
        __syncthreads();
        if (b == 0 && t == 0) *(volatile int*)flags = 1;
        if (b == 2) { await(flags, 1); out[t] = data[63 - t]; }""",
        1,
        5,
    ),
    "a flag that its waiter resets": (
        """if (b == 0) { data[t] = 5; __syncthreads(); if (t == 0) __threadfence(), *(volatile int*)flags = 1; }
        if (b == 1) { if (t == 0) STEP(1, await(flags, 1)) __syncthreads(); out[t] = data[t]; }
        if (b == 1 && t == 9) *flags = 0;""",
        1,
        5,
    ),
    "flags passed on": (
        """if (b == 0) data[t] = 5;
        if (b > 0 && t == 0 && !(omit == 1 && b == 2)) await(flags + b - 1, 1);
        __syncthreads();
        if (t == 0) release(flags + b, 1);
        if (b == 4) out[t] = data[t];""",
        1,
        5,
    ),
    "the last block": (
        """__shared__ bool last;
        data[b * 64 + t] = b + 1;
        STEP(1, __syncthreads())
        if (t == 0) { STEP(2, __threadfence()) last = atomicAdd(flags, 1) == blocks - 1; }
        __syncthreads();
        if (last) { for (int i = 0; i < blocks; ++i) out[t] += data[i * 64 + t]; if (t == 5) *flags = 0; }""",
        2,
        15,
    ),
    "the last block after atomic sums": (
        """__shared__ bool last;
        atomicAdd(data + t, b + 1);
        STEP(1, __threadfence())
        __syncthreads();
        if (t == 0) last = atomicInc((unsigned*)flags, blocks - 1) == blocks - 1;
        __syncthreads();
        if (last) out[t] = data[t], data[t] = 0;""",
        1,
        15,
    ),
    "a lock": (
        """if (t == 0) STEP(1, while (atomicCAS(flags, 0, 1)) {})
        STEP(2, __syncthreads())
        out[t] += b + 1;
        STEP(3, __syncthreads())
        if (t == 0) { STEP(4, __threadfence()) atomicExch(flags, 0); }""",
        4,
        15,
    ),
    "a lock that each thread takes": (
        """while (atomicCAS(flags + t % 2, 0, 1)) {}
        for (int i = t % 2; i < 64; i += 2) ++out[i];
        STEP(1, __threadfence())
        atomicExch(flags + t % 2, 0);""",
        1,
        160,
    ),
    "split K in turn": (
        """if (t == 0) STEP(1, await(flags, b))
        __syncthreads();
        out[t] = (b ? out[t] : 0) + b + 1;
        STEP(2, __syncthreads())
        if (t == 0) release(flags, b + 1);""",
        2,
        15,
    ),
    "split K after the first block clears": (
        """if (b == 0) { out[t] = 0; __syncthreads(); if (t == 0) release(flags, 1); }
        STEP(1, await(flags, 1))
        atomicAdd(out + t, b + 1);""",
        1,
        15,
    ),
    "a grid barrier, twice": (
        """for (int round = 1; round <= 4; ++round) {
          if (round % 2) data[b * 64 + t] = round + b; else if (b == 0) out[t] += data[4 * 64 + t];
          __syncthreads();
          if (t == 0) { __threadfence(); atomicAdd(flags, 1); STEP(round, while (acquire(flags) < round * blocks) {}) }
          __syncthreads();
        }""",
        2,
        12,
    ),
    "a queue of work": (
        """__shared__ int item;
        while (true) {
          __syncthreads();
          if (t == 0) item = atomicAdd(flags, 1);
          __syncthreads();
          if (item >= 64) break;
          if (t == 0) out[item] = 3;
        }""",
        0,
        3,
    ),
}


@pytest.fixture(autouse=True)
def logged(monkeypatch):
    monkeypatch.setattr(logging.getLogger("tilelang"), "propagate", True)


def arguments(omit=0):
    return dict(data=zeros(5 * 64), flags=zeros(8), out=zeros(64), omit=omit)


def protocol(body):
    return f"{HELPERS}PROTOCOL {{ {body} }}"


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_protocol_needs_each_of_its_steps(name, caplog):
    body, steps, expected = PROTOCOLS[name]
    for seed in range(2):
        run(protocol(body), given := arguments(), grid=5, block=64, seed=seed)
        assert (given["out"] == expected).all()
    assert not caplog.records
    for omit in range(1, steps + 1):
        for seed in range(2):
            message = fault(protocol(body), arguments(omit), grid=5, block=64, seed=seed)
            assert message.startswith("data race" if "each thread" in name else RACE), (omit, message)


SEND = "if (b == 0 && t == 0) {{ {} }} if (b == 1 && t == 0) {{ {}; out[0] = data[0]; }}"
RACES = {
    "updates that add up in any order": "out[t] += 1;",
    "the same first and last value": "out[t] = b == 2;",
    "beside a release": "release(flags + b, 1); out[t] = b;",
    "beside a fence and an atomic": "__threadfence(); atomicAdd(flags, 1); out[t] = b;",
    "a clear of what is zero already": "if (b == 0) out[t] = 0; atomicAdd(out + t, 1);",
    "a sum that is read too soon": "atomicAdd(data + t, 1); if (b == 4) out[t] = data[t];",
    "a maximum without an atomic": "out[t] = max(out[t], 9 - b);",
    "a flag that is read once": SEND.format("data[0] = 5; release(flags, 1);", "acquire(flags)"),
    "a fence of the block": SEND.format("data[0] = 5; __threadfence_block(); atomicExch(flags, 1);", "await(flags, 1)"),
    "a write after the fence": SEND.format("__threadfence(); data[0] = 5; atomicExch(flags, 1);", "await(flags, 1)"),
    "a write after the release": SEND.format("release(flags, 1); data[0] = 5;", "await(flags, 1)"),
    "another flag": SEND.format(
        "data[0] = 5; release(flags, 1); *(volatile int*)(flags + 1) = 1;", "await(flags + 1, 1)"
    ),
    "a plain store as a flag": SEND.format("data[0] = 5; __threadfence(); flags[0] = 1;", "await(flags, 1)"),
    "a flag that a third block overwrites": SEND.format("data[0] = 5; release(flags, 1);", "await(flags, 2)")
    + "if (b == 2 && t == 0) await(flags, 1), *(volatile int*)flags = 2;",
    "an index that strays in one order": SEND.format("flags[0] = 1 << 20;", "out[(1 << 20) - flags[0]] = 1"),
}


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found(name, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "1")
    assert fault(protocol(RACES[name]), arguments(), grid=5, block=64).startswith(RACE)


HARMLESS = {
    "one value, read back": ("data[t] = 7; __syncthreads(); out[t] = data[63 - t];", 7),
    "a neighbour's rows, dropped": (
        "int v = data[(b * 32 + t) % 160]; __syncthreads(); if (t < 32) data[b * 32 + t] = v + 1; out[t] = 2;",
        2,
    ),
    "a test before an atomic maximum": ("if (b * 7 % 5 > out[t]) atomicMax(out + t, b * 7 % 5);", 4),
    "a swap loop": ("for (int old = out[t], seen; (seen = atomicCAS(out + t, old, old + 1)) != old;) old = seen;", 5),
    "a flag with a payload": (
        """if (b == 0 && t == 0) __threadfence(), atomicExch(flags, 6);
        if (b == 3 && t == 0) { while (!atomicAdd(flags, 0)) {} for (int i = 0; i < 64; ++i) out[i] = flags[0]; }""",
        6,
    ),
    "a counter that its last user resets": ("if (t == 0 && atomicAdd(out, 1) == blocks - 1) out[0] = 0;", 0),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_sharing_is_no_race(name):
    body, expected = HARMLESS[name]
    run(protocol(body), given := arguments(), grid=5, block=64)
    assert (given["out"] == expected).all()


def test_the_report_names_the_read_that_matters():
    body = """int dropped = data[(b + 1) % 5 * 64 + t];
    int used = flags[(b + 1) % 5];
    data[b * 64 + t] = 1;
    if (t == 0) out[b] = used;
    __syncthreads();
    if (t == 0) flags[b] = 1;"""
    message = fault(protocol(body), arguments(), grid=5, block=64)
    assert message.startswith(RACE + "flags[0]") and "int used" in message


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_flag_orders_only_what_came_before_its_own_fence(cluster):
    """The same in a cluster as between clusters."""
    send = "if (b == 0 && t == 0) { data[0] = 1; __threadfence(); %s } if (b == 1 && t == 0) { %s; out[0] = data[0]; }"
    how = dict(grid=2, cluster=cluster)
    run(protocol(send % ("atomicExch(flags, 1);", "await(flags, 1); flags[0] = 0")), arguments(), **how)
    late = send % ("data[0] = 2; atomicExch(flags, 1);", "await(flags, 1)")
    assert fault(protocol(late), arguments(), **how).startswith("data race")
    other = """if (b == 0 && t == 0) data[0] = 1, release(flags, 1);
    if (b == 1 && t == 0) { while (clock64() < 9000) acquire(flags + 1); out[0] = data[0]; }"""
    assert fault(protocol(other), arguments(), **how).startswith("data race")


def with_map(omit):
    rest = arguments(omit)
    return dict(map=Map(rest["data"].reshape(-1, 16), (16, 4)), **rest)


def test_a_flag_needs_the_wait_for_a_tma_store():
    source = (
        HELPERS
        + """KERNEL(MAP map, int* data, int* flags, int* out, int omit) {
      if (b == 0) {
        ((int*)smem)[t] = 5; proxy_fence(); __syncthreads();
        if (t == 0) {
          tma_store(map, smem, 0, 0);
          asm volatile("cp.async.bulk.wait_group.read 0;");
          STEP(1, store_wait())
          release(flags, 1);
        }
      } else { await(flags, 1); out[t] = data[t]; }
    }"""
    )
    run(source, clean := with_map(0), grid=2, block=64, shared=256)
    assert (clean["out"] == 5).all()
    message = fault(source, with_map(1), grid=2, block=64, shared=256)
    assert message.startswith(RACE + "map[0], which is also data[0]") and "TMA write" in message


def test_a_tma_load_of_another_blocks_data_needs_a_proxy_fence():
    source = (
        HELPERS
        + """KERNEL(MAP map, int* data, int* flags, int* out, int omit) {
      void* bar = smem + 256;
      if (t == 0) { init(bar, 1); asm volatile("fence.mbarrier_init.release.cluster;"); }
      if (b == 0) data[t] = 5;
      __syncthreads();
      if (b == 0) { if (t == 0) release(flags, 1); return; }
      if (t == 0) { await(flags, 1); STEP(1, proxy_fence()) expect(bar, 256); tma_load(smem, map, bar, 0, 0); }
      wait(bar, 0);
      out[t] = ((int*)smem)[t];
    }"""
    )
    run(source, clean := with_map(0), grid=2, block=64, shared=264)
    assert (clean["out"] == 5).all()
    assert fault(source, with_map(1), grid=2, block=64, shared=264).startswith("missing proxy fence on map[")


COPY = (
    HELPERS
    + """KERNEL(const int4* A, int4* B, int shift, int omit) {
  int4* tile = (int4*)smem;
  copy16(tile + t, A + (b + shift) % blocks * 32 + t);
  if (omit == 1) B[b * 32 + t] = make_int4(1, 2, 3, 4);
  copy_wait<0>();
  int4 v = tile[t];
  v.x += 1;
  B[b * 32 + t] = v;
}"""
)


def test_overlapping_arguments_are_followed_by_address():
    def whole():
        return aligned(np.arange(5 * 128, dtype=np.int32))

    x = whole()
    run(COPY, dict(A=x, B=x, shift=0, omit=0), grid=4, shared=512)
    assert (x[:512] == np.arange(512) + (np.arange(512) % 4 == 0)).all()
    message = fault(COPY, dict(A=x, B=x, shift=1, omit=0), grid=4, shared=512)
    assert message.startswith(RACE + "A[0], which is also B[0]") and "cp.async read" in message
    x = whole()
    assert "A[128], which is also B[0]" in fault(COPY, dict(A=x[:512], B=x[128:], shift=0, omit=0), grid=4, shared=512)
    message = fault(COPY, dict(A=x, B=x, shift=0, omit=1), shared=512)
    assert message.startswith("reuse of an asynchronous source before the wait")


def test_device_variables_are_checked_and_restored():
    source = (
        HELPERS
        + """__device__ int count, partial[5];
    PROTOCOL {
      if (t > 0) return;
      partial[b] = b + 1;
      STEP(1, __threadfence())
      if (atomicAdd(&count, 1) == blocks - 1) for (int i = 0; i < blocks; ++i) out[0] += partial[i];
    }"""
    )
    run(source, given := arguments(), grid=5)
    assert given["out"][0] == 15
    assert fault(source, arguments(1), grid=5).startswith(RACE + "a __device__ variable")


def test_raw_addresses_are_checked_for_races_but_not_for_bounds(caplog):
    source = HELPERS + "KERNEL(int* p, int what) { p[what == 1 ? t : b * 32 + t] += what == 2 ? *(int*)smem : 1; }"
    hidden, how = zeros(128), dict(grid=4, shared=16, follows_pointers=True)
    address = np.uint64(hidden.ctypes.data)
    with caplog.at_level(logging.WARNING, "tilelang"):
        run(source, dict(p=address, what=0), **how)
    assert (hidden == 1).all()
    assert "could not check the bounds of accesses through raw addresses" in caplog.text
    assert fault(source, dict(p=address, what=1), **how).startswith(RACE)
    assert fault(source, dict(p=address, what=2), **how).startswith("read of uninitialised shared memory")


def test_it_says_when_the_opposite_order_cannot_be_tried(caplog):
    source = protocol("if (t == 0) await(flags, b), ++out[0], release(flags, b + 1);")
    with caplog.at_level(logging.WARNING, "tilelang"):
        run(source, given := arguments(), grid=300, block=1)
    assert given["out"][0] == 300
    assert "could not check races that show only when later blocks start first" in caplog.text


@pytest.mark.parametrize("waits_first", [True, False])
def test_it_says_when_the_previous_launch_may_still_run(waits_first, places, caplog):
    @T.prim_func
    def main(A: T.Tensor((32,), "int32"), B: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            if waits_first:
                T.pdl_sync()
            x = A[T.get_thread_binding()]
            T.pdl_sync()
            B[T.get_thread_binding()] = x

    kernel = places["sim"].compile(main)
    with caplog.at_level(logging.WARNING, "tilelang"):
        for _ in range(2):
            kernel(zeros(32), zeros(32))
    assert caplog.text.count("could not check races with the previous launch") == (not waits_first)


@pytest.mark.parametrize("order", ["acq_rel", "relaxed"])
@pytest.mark.parametrize("name", ["sim", "sim80", "simhip"])
def test_the_last_block_of_a_tile_program(places, name, order):
    @T.prim_func
    def main(
        A: T.Tensor((6, 64), "float32"),
        Partial: T.Tensor((6, 64), "float32"),
        Count: T.Tensor((1,), "int32"),
        Sum: T.Tensor((64,), "float32"),
    ):
        with T.Kernel(6, threads=128) as block:
            ticket = T.alloc_shared((1,), "int32")
            parts, total = T.alloc_fragment((6, 64), "float32"), T.alloc_fragment((64,), "float32")
            for i in T.Parallel(64):
                Partial[block, i] = A[block, i] * 2
            T.sync_threads()
            if T.get_thread_binding() == 0:
                ticket[0] = T.atomic_add(Count[0], 1, memory_order=order, return_prev=True)
            if ticket[0] == 5:
                T.copy(Partial, parts)
                T.reduce_sum(parts, total, dim=0)
                T.copy(total, Sum)

    kernel = tilelang.compile(main, **places[name].options)
    a, total = aligned(np.ones((6, 64), np.float32)), zeros(64, dtype=np.float32)
    call = functools.partial(kernel, a, zeros(6, 64, dtype=np.float32), zeros(1), total)
    if order == "relaxed":
        with pytest.raises(SimulationError, match=RACE + r"Partial\["):
            call()
    else:
        call()
        assert (total == 12).all()
