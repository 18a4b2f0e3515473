"""Tensors of more than 2**31 elements. On the host, their pages are untouched but for a few, so they take no memory."""

import mmap

import numpy as np
import pytest
import tilelang.language as T
from quickstart import matmul
from tilelang.errors import CompileError

ROWS, COLUMNS = 2**16 + 64, 2**16  # above 2**32 elements, so an unsigned offset would wrap too
FIRSTS = [0, 2**15 - 8, 2**15 + 16, ROWS - 64]


def sparse(shape, dtype):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE
    try:
        return np.ndarray(shape, dtype, mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize, flags))
    except OSError as error:
        pytest.skip(f"no address space: {error}")


@pytest.fixture
def host(on):
    if on.device != "cpu":
        pytest.skip("a GPU's memory is not sparse")
    return on


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
def test_tiles_elements_and_products(host, rng, sizes):
    shape = (ROWS, COLUMNS) if sizes == "static" else (T.dynamic("m"), T.dynamic("n"))

    @T.prim_func
    def read(
        A: T.Tensor(shape, "float16"), first: T.int32, C: T.Tensor((64, 64), "float32"), D: T.Tensor((64,), "float16")
    ):
        with T.Kernel(1, threads=128):
            a, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[first, COLUMNS - 128 + step * 64], a)
                T.gemm(a, a, total, transpose_B=True)
            T.copy(total, C)
            for i in T.Parallel(64):
                D[i] = A[first + i, COLUMNS - 1 - i]

    kernel, a = host.compile(read, out_idx=[2, 3]), sparse((ROWS, COLUMNS), "float16")
    for first in FIRSTS:
        a[first : first + 64, -128:] = tile = rng.integers(-3, 4, (64, 128))
        c, d = kernel(a, first)
        np.testing.assert_array_equal(c, tile @ tile.T)
        np.testing.assert_array_equal(d, tile[:, ::-1].diagonal())


def test_one_long_axis(host):
    n, stride = T.dynamic("n", "int64"), 2**26

    @T.prim_func
    def gather(A: T.Tensor((n,), "int8"), B: T.Tensor((2**32 + 5,), "int8"), C: T.Tensor((2, 66), "int8")):
        with T.Kernel(66, threads=1) as block:
            C[0, block] = A[block * stride + 1]
            C[1, block] = B[block * stride + 2]

    a = sparse((2**32 + 5,), "int8")
    a[1::stride], a[2::stride] = range(1, 66), range(-65, 0)
    assert host.compile(gather, out_idx=2)(a, a).tolist() == [[*range(1, 66), 0], [*range(-65, 0), 0]]


@pytest.mark.parametrize("length", [2**32 + 100, T.dynamic("n", "int64")], ids=["static", "dynamic"])
def test_names_tiles_and_conditions_on_a_long_axis(host, rng, length):
    @T.prim_func
    def rows(A: T.Tensor((length,), "int8"), Rows: T.Tensor((4,), "int32"), B: T.Tensor((4, 3, 128), "int8")):
        with T.Kernel(4, threads=32) as block:
            tile = T.alloc_shared((128,), "int8")
            first = Rows[block] * 128
            start = first
            T.copy(A[start : start + 128], tile)
            T.copy(tile, B[block, 0, :])
            for i in T.Parallel(128):
                at = first + i
                B[block, 1, i] = A[at] if at < length else 99
                B[block, 2, i] = T.min(length - first, 120)

    a, chosen = sparse((2**32 + 100,), "int8"), np.array([3, 2**24 - 1, 2**24 + 5, 2**25], "int32")
    expected = np.zeros((4, 3, 128), "int8")
    for row, want in zip(chosen.tolist(), expected, strict=True):
        part = a[row * 128 :][:128]
        want[1], want[2] = 99, min(len(part), 120)
        want[:2, : len(part)] = part[:] = rng.integers(1, 90, len(part))
    np.testing.assert_array_equal(host.compile(rows, out_idx=2)(a, chosen), expected)


def test_stores_and_atomics(host):
    if host.name != "cpu":
        pytest.skip("the simulator copies each tensor that is written")
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def write(A: T.Tensor((m, n), "int32"), first: T.int32):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((8, 32), "int32")
            T.fill(tile, first)
            T.copy(tile, A[first, n - 32])
            for i in T.Parallel(8):
                T.atomic_add(A[first + i, 0], first + i)

    kernel, a = host.compile(write), sparse((ROWS, COLUMNS), "int32")
    for first in FIRSTS:
        kernel(a, first)
    for first in FIRSTS:
        assert (a[first : first + 8, -32:] == first).all() and a[first : first + 8, 0].tolist() == [
            *range(first, first + 8)
        ]


def test_rows_counted_in_int64_keep_the_fast_paths(on, rng):
    m = T.dynamic("m", "int64")

    @T.prim_func
    def gram(A: T.Tensor((m, 128), "float16"), C: T.Tensor((m, 64), "float16")):
        with T.Kernel(T.ceildiv(m, 64), threads=128) as block:
            a, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[block * 64, step * 64], a)
                T.gemm(a, a, total, transpose_B=True)
            T.copy(total, C[block * 64, 0])

    kernel, a = on.compile(gram, out_idx=1), rng.integers(-2, 3, (128, 128)).astype("float16")
    np.testing.assert_array_equal(on.run(kernel, a), np.vstack([half @ half.T for half in (a[:64], a[64:])]))
    assert kernel.target.kind.name != "cuda" or "cp.async" in kernel.get_kernel_source()
    assert on.name != "sim" or "cp.async.bulk.tensor" in kernel.get_kernel_source()


def test_an_extent_that_its_symbol_cannot_hold_is_refused(host):
    n = T.dynamic("n")

    @T.prim_func
    def last(A: T.Tensor((n,), "int8"), B: T.Tensor((1,), "int8")):
        with T.Kernel(1, threads=1):
            B[0] = A[n - 1]

    with pytest.raises(ValueError, match="(?s)fit in int32.*int64"):
        host.compile(last, out_idx=1)(sparse((2**31 + 5,), "int8"))


@pytest.mark.slow
@pytest.mark.parametrize("length", [2**31 + 2**20 + 7, T.dynamic("n", "int64")], ids=["static", "dynamic"])
def test_a_grid_over_every_element(on, length):
    if on.name != "cpu":
        pytest.skip("too much work for the simulator")

    @T.prim_func
    def sums(A: T.Tensor((length,), "int8"), B: T.Tensor((T.ceildiv(length, 4096),), "int32")):
        with T.Kernel(T.ceildiv(length, 4096), threads=128) as block:
            tile, total = T.alloc_fragment((4096,), "int32"), T.alloc_fragment((1,), "int32")
            T.copy(A[block * 4096], tile)
            T.reduce_sum(tile, total, dim=0)
            B[block] = total[0]

    a = sparse((2**31 + 2**20 + 7,), "int8")
    a[[5, 2**31 - 1, 2**31, -1]] = 1, 2, 3, 4
    b = on.compile(sums, out_idx=1)(a)
    assert b[[0, 2**19 - 1, 2**19, -1]].tolist() == [1, 2, 3, 4] and b.sum() == 10


@pytest.fixture
def torch(gpu):
    import torch

    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GiB on the card")
    yield torch
    torch.cuda.empty_cache()


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
@pytest.mark.parametrize("huge", ["operand", "result"])
def test_a_product_on_a_card(gpu, torch, huge, sizes):
    m, n, k = (ROWS, 128, COLUMNS) if huge == "operand" else (ROWS, COLUMNS, 64)
    a, b = (torch.randint(-1, 2, shape, device="cuda", dtype=torch.float16) for shape in ((m, k), (k, n)))
    extents = (m, n, k) if sizes == "static" else map(T.dynamic, "mnk")
    c = torch.full((m, n), torch.nan, device="cuda", dtype=torch.float16)
    gpu.compile(matmul.get_tir(*extents, 128, 128, 64, 3, 128))(a, b, c)
    for rows, results in zip(a.split(1024), c.split(1024), strict=True):
        assert torch.equal(results, (rows.float() @ b.float()).half())


@pytest.mark.parametrize("length", [2**32 + 100, T.dynamic("n", "int64")], ids=["static", "dynamic"])
def test_every_element_on_a_card(gpu, torch, length):
    @T.prim_func
    def mirror(A: T.Tensor((length,), "int8"), B: T.Tensor((length,), "int8")):
        with T.Kernel(T.ceildiv(length, 4096), threads=128) as block:
            for i in T.Parallel(4096):
                B[block * 4096 + i] = A[length - 1 - (block * 4096 + i)] + 1

    a = torch.randint(0, 100, (2**32 + 100,), device="cuda", dtype=torch.int8)
    b = torch.zeros_like(a)
    gpu.compile(mirror)(a, b)
    for first in range(0, len(a), 2**28):
        last = min(first + 2**28, len(a))
        assert torch.equal(b[first:last], a[len(a) - last : len(a) - first].flip(0) + 1)


def test_a_uint32_index_spans_a_long_axis(host, rng):
    @T.prim_func
    def gather(A: T.Tensor((2**32 + 100,), "int8"), At: T.Tensor((3,), "uint32"), B: T.Tensor((3, 65), "int8")):
        with T.Kernel(3, threads=32) as block:
            T.copy(A[At[block]], B[block, :64])
            B[block, 64] = A[At[block]]

    a, starts = sparse((2**32 + 100,), "int8"), [7, 2**31 + 7, 2**32 - 7]
    tiles = rng.integers(1, 90, (3, 64))
    for start, tile in zip(starts, tiles, strict=True):
        a[start : start + 64] = tile
    b = host.compile(gather, out_idx=2)(a, np.array(starts, "uint32"))
    np.testing.assert_array_equal(b, np.hstack([tiles, tiles[:, :1]]))


def sized_by_a_product(what, kind):
    """Each form adds one to the last of m * n elements, of which it is told by another kind of size."""
    m, n = T.dynamic("m", kind), T.dynamic("n", kind)

    @T.prim_func
    def main(A: T.Tensor((m, n), "int8"), B: T.Tensor((m * n if what == "output" else 1,), "int8")):
        count = m * n
        if what == "scratch":
            S = T.alloc_global((count,), "int8")
        with T.Kernel(T.ceildiv(count, 2**24) if what == "grid" else 1, threads=1) as block:
            if what == "scratch":
                S[count - 1] = A[m - 1, n - 1] + 1
                B[0] = S[count - 1]
            elif what == "output":
                B[count - 1] = A[m - 1, n - 1] + 1
            elif what == "grid":
                if block == (T.int64(m) * n - 1) // 2**24:
                    B[0] = A[m - 1, n - 1] + 1
            elif what == "loop":
                for step in T.serial(T.ceildiv(count - block, 2**20)):
                    if step == (T.int64(m) * n - 1) // 2**20:
                        B[0] = A[m - 1, n - 1] + 1
            elif what == "condition":
                if A[0, 0] + 2**22 * (m // 16 % 300) < count:
                    B[0] = A[m - 1, n - 1] + 1
            else:
                flat = T.reshape(A, (count,)) if what == "view" else T.Tensor((count,), "int8", A.data)
                B[0] = flat[count - A[0, 0] - 1] + 1

    return main


@pytest.mark.parametrize("what", ["output", "scratch", "grid", "loop", "condition", "view", "pointer"])
def test_a_size_that_wraps_is_refused(host, what):
    small, huge = np.zeros((3, 5), "int8"), sparse((ROWS, COLUMNS), "int8")
    small[-1, -1] = huge[-1, -1] = 6
    kernel = host.compile(sized_by_a_product(what, "int32"), out_idx=1)
    assert kernel(small)[-1] == 7
    with pytest.raises(ValueError, match=r"m \* n.* does not fit in int32.*int64.*test_huge_tensors.py"):
        kernel(huge)
    if host.name == "cpu":
        assert host.compile(sized_by_a_product(what, "int64"), out_idx=1)(huge)[-1] == 7


def test_a_long_view_of_int32_symbols_takes_an_int64_index(host):
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((m, n), "int8"), at: T.int64, B: T.Tensor((1,), "int8")):
        with T.Kernel(1, threads=1):
            B[0] = T.reshape(A, (m * n,))[at]

    a = sparse((ROWS, COLUMNS), "int8")
    a[-1, -1] = 6
    assert host.compile(main, out_idx=2)(a, a.size - 1)[0] == 6


def test_scratch_that_int64_cannot_count_is_refused(on):
    @T.prim_func
    def main(A: T.Tensor((1,), "float32"), n: T.int64):
        S = T.alloc_global((n,), "float32")
        with T.Kernel(1, threads=1):
            S[n // 2] = 3
            A[0] = S[n // 2]

    kernel, a = on.compile(main), np.zeros(1, "float32")
    on.run(kernel, a, 1000)
    assert a[0] == 3
    with pytest.raises(ValueError, match="S is too large"):
        on.run(kernel, a, 2**62 + 1)


@pytest.mark.parametrize("what", ["tile", "view", "scratch"])
def test_a_static_size_that_wraps_is_refused(what):
    size = 2**59 + 8  # in bits, as many as 8 elements modulo 2**64
    with pytest.raises(CompileError, match="(?s)overflows.*test_huge_tensors.py"):

        @T.prim_func
        def main(A: T.Tensor((8,), "float32")):
            T.alloc_global((size if what == "scratch" else 8,), "float32")
            with T.Kernel(1):
                T.view(T.alloc_shared((size if what == "tile" else 8,), "float32"), (size if what == "view" else 8,))


@pytest.mark.parametrize("rows", [70_000, T.dynamic("rows", "int64")], ids=["static", "dynamic"])
@pytest.mark.parametrize("step", [1_000_003, 2**25 + 6])
def test_a_count_of_elements_is_cut_into_short_indices(host, rng, rows, step):
    columns, group = 65_500, 100_003
    a, scales = sparse((70_000, columns), "int8"), rng.integers(1, 100, 70_000 * columns // group, "int32")
    counts = np.arange(a.size // step // 32 * 32) * step
    a.reshape(-1)[counts] = rng.integers(1, 100, counts.size)

    @T.prim_func
    def main(
        A: T.Tensor((rows, columns), "int8"), S: T.Tensor(scales.shape, "int32"), B: T.Tensor((6, counts.size), "int64")
    ):
        with T.Kernel(rows * columns // step // 32, threads=32) as block:
            for i in T.Parallel(32):
                at = block * 32 + i
                count = at * step
                row = count // columns
                B[0, at] = A[count // columns, count % columns]
                B[1, at] = A[row, count - row * columns] * S[count // group]
                B[2, at] = count
                B[3, at] = T.if_then_else(count < 2_000_000_000, 1, 2)
                B[4, at] = (count >> 3) % 1000
                B[5, at] = (count * 1103515245 + 12345) >> 16  # a hash still wraps

    values, hashes = a.reshape(-1)[counts], (counts * 1103515245 + 12345).astype("int32") >> 16
    scaled = values * np.append(scales, 0)[counts // group]
    expected = [values, scaled, counts, 1 + (counts >= 2e9), (counts >> 3) % 1000, hashes]
    np.testing.assert_array_equal(host.compile(main, out_idx=2)(a, scales), expected)


def test_a_flat_count_on_a_card(gpu, torch):
    rows, columns = 70_000, 65_500

    @T.prim_func
    def shift(A: T.Tensor((rows, columns), "int8"), Bias: T.Tensor((columns,), "int8")):
        with T.Kernel(T.ceildiv(rows * columns, 4096), threads=256) as block:
            for i in T.Parallel(4096):
                count = block * 4096 + i
                A[count // columns, count % columns] += Bias[count % columns]

    a = torch.zeros(rows, columns, device="cuda", dtype=torch.int8)
    bias = torch.randint(1, 100, (columns,), device="cuda", dtype=torch.int8)
    gpu.compile(shift)(a, bias)
    assert torch.equal(a.amin(0), bias) and torch.equal(a.amax(0), bias)
