"""Calls whose tensors share memory: they give the result of the program's statements in order, or are refused."""

import ctypes

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from host_kernels import add, scale
from tilelang.errors import ArgumentError

equal = np.testing.assert_array_equal
pytestmark = pytest.mark.fits


class Memory:
    """One allocation where kernels run. Views of it are made there by slicing `data`."""

    def __init__(self, place, *shape, dtype="float32"):
        self.before = np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)
        spare = np.empty(self.before.nbytes + 64, np.uint8)
        self.data = np.ndarray(shape, dtype, spare, -spare.ctypes.data % 64)
        self.data[...] = self.before
        if place.device != "cpu":
            import torch

            self.data = torch.from_numpy(self.data).to(place.device)

    @property
    def after(self):
        return np.array(self.data.tolist(), self.before.dtype)


def variants(kernel):
    """How many variants calls have asked for, besides the usual code."""
    return len(kernel._program._lowered) - 1


def elementwise(form):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        X: T.Tensor((rows, 96), "float32"), R: T.Tensor((rows, 96), "float32"), Y: T.Tensor((rows, 96), "float32")
    ):
        with T.Kernel(2, T.ceildiv(rows, 8), threads=64) as (bx, by):
            if form == "direct":
                for i, j in T.Parallel(8, 64):
                    value = X[by * 8 + i, bx * 64 + j]
                    Y[by * 8 + i, bx * 64 + j] = value * 2 + R[by * 8 + i, bx * 64 + j]
            elif form == "threads":
                column = bx * 64 + T.get_thread_binding()
                for i in T.serial(8):
                    Y[by * 8 + i, column] = X[by * 8 + i, column] * 2 + R[by * 8 + i, column]
            elif form == "flat":
                x, flat = T.alloc_fragment((8, 64), "float32"), T.alloc_fragment((512,), "float32")
                T.copy(X[by * 8, bx * 64], x)
                for i, j in T.Parallel(8, 64):
                    flat[i * 64 + j] = x[i, j] * 2
                for i, j in T.Parallel(8, 64):
                    Y[by * 8 + i, bx * 64 + j] = flat[i * 64 + j] * 1.5
            else:
                x, y = T.alloc_shared((8, 64), "float32"), T.alloc_fragment((8, 64), "float32")
                T.copy(X[by * 8, bx * 64], x)
                T.copy(R[by * 8, bx * 64], y)
                for i, j in T.Parallel(8, 64):
                    y[i, j] += x[i, j] * 2
                T.copy(y, Y[by * 8, bx * 64])

    return main


@pytest.mark.parametrize("form", ["direct", "threads", "flat", "tiles"])
def test_an_elementwise_kernel_runs_in_place_with_its_usual_code(on, form):
    kernel, x = on.compile(elementwise(form)), Memory(on, 20, 96)
    kernel(x.data, x.data, x.data)
    equal(x.after, x.before * 3)
    assert variants(kernel) == 0


def strided_copy():
    rows, pitches = T.dynamic("rows"), [T.dynamic(name) for name in ("x0", "x1", "y0", "y1")]

    @T.prim_func
    def main(
        X: T.StridedTensor((rows, 32), pitches[:2], "float32"), Y: T.StridedTensor((rows, 32), pitches[2:], "float32")
    ):
        with T.Kernel(rows, threads=32) as row:
            for j in T.Parallel(32):
                Y[row, j] = X[row, j] + 1

    return main


@pytest.mark.parametrize(
    "source, target",
    [
        (np.s_[:4, :32], np.s_[4:, :32]),
        (np.s_[:, :32], np.s_[:, 32:]),
        (np.s_[::2, 32:], np.s_[1::2, 32:]),
        (np.s_[:, ::2], np.s_[:, 1::2]),
    ],
    ids=["halves", "columns", "rows", "elements"],
)
def test_disjoint_views_need_no_variant_for_overlap(on, source, target):
    kernel, x = on.compile(strided_copy()), Memory(on, 8, 64)
    kernel(x.data[source], x.data[target])
    wanted = x.before.copy()
    wanted[target] = wanted[source] + 1
    equal(x.after, wanted)
    assert not any(variant & tilelang._core.LIBRARY_CASES[2] for variant in kernel._program._lowered)


def test_overlap_of_strided_views_is_decided_exactly():
    """Against counting, for a kernel in which any shared element is a race."""
    shape, strides = [T.dynamic(name) for name in "ab"], [T.dynamic(name) for name in "cdef"]

    @T.prim_func
    def main(X: T.StridedTensor(shape, strides[:2], "int16"), Y: T.StridedTensor(shape, strides[2:], "int16")):
        with T.Kernel(1, threads=1):
            for i, j in T.grid(*shape):
                Y[i, j] = X[i, j]

    rng, memory = np.random.default_rng(1), np.arange(200, dtype="int16")
    program = tilelang.compile(main, target="cpu")._program
    signature = tilelang._core.make_signature(program.ir, program.lowered().generated, [], program.build_settings)
    record = tilelang._core.Executable(signature, program._runner(0), lambda variant: program._runner(0)).record
    for _ in range(1000):
        extents = rng.integers(1, 5, 2)
        x, y = (
            np.lib.stride_tricks.as_strided(memory[rng.integers(90, 110) :], extents, 2 * rng.integers(-9, 10, 2))
            for _ in range(2)
        )
        if len(set(y.flat)) < y.size:
            with pytest.raises(ArgumentError, match="writes Y, but several of its elements have one address"):
                record((x, y), True, tilelang.utils.frameworks.NumPy())
        elif not np.array_equal(x, y):
            variant = record((x, y), True, tilelang.utils.frameworks.NumPy())[1]
            assert bool(variant & tilelang._core.LIBRARY_CASES[2]) == bool(set(x.flat) & set(y.flat))


def test_an_expanded_tensor_may_be_read_or_added_to_atomically(on):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(X: T.StridedTensor((4, 32), (0, 1), "float32"), Y: T.StridedTensor((4, 32), (pitch, 1), "float32")):
        with T.Kernel(4, threads=32) as row:
            for j in T.Parallel(32):
                T.atomic_add(Y[row, j], X[row, j])

    def expanded(row):
        return np.lib.stride_tricks.as_strided(row, (4, 32), (0, 4)) if on.device == "cpu" else row.expand(4, 32)

    x, y = Memory(on, 32), Memory(on, 32)
    on.compile(main)(expanded(x.data), expanded(y.data))
    equal(y.after, 5 * y.before)


def test_statements_keep_their_order_through_two_names(on):
    @T.prim_func
    def main(X: T.Tensor((512,), "float32"), O: T.Tensor((512,), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(2, threads=64) as block:
            for i in T.Parallel(256):
                O[block * 256 + i] = X[block * 256 + i] + 1
                Y[block * 256 + i] = X[block * 256 + i] * 2

    kernel, x, y = on.compile(main), Memory(on, 512), Memory(on, 512)
    kernel(x.data, x.data, y.data)
    equal(y.after, (x.before + 1) * 2)
    kernel(x.data, y.data, y.data)
    equal(y.after, (x.before + 1) * 2)


def test_two_tensors_are_swapped_in_place(on):
    Row = T.Tensor((256,), "float32")

    @T.prim_func
    def main(A: Row, B: Row, new_a: Row, new_b: Row):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                a, b = A[i], B[i]
                new_a[i] = b
                new_b[i] = a

    kernel, both = on.compile(main), Memory(on, 2, 256)
    kernel(*both.data, *both.data)
    equal(both.after, both.before[::-1])
    assert variants(kernel) == 1


def turn_tiles():
    """Reverses each row of X. A block reads all of its row before it writes."""
    rows = T.dynamic("rows")

    @T.prim_func
    def turn(X: T.Tensor((rows, 2, 128), "float32"), Y: T.Tensor((rows, 2, 128), "float32")):
        with T.Kernel(rows, threads=128) as row:
            held = T.alloc_fragment((128,), "float32")
            for half in T.serial(2):
                T.copy(X[row, half, :], held)
                for i in T.Parallel(128):
                    Y[row, half, 127 - i] = held[i]

    return turn


def test_a_block_that_reads_before_it_writes_gets_a_barrier(on):
    kernel, x = on.compile(turn_tiles()), Memory(on, 3, 2, 128)
    kernel(x.data, x.data)
    equal(x.after, x.before[:, :, ::-1])
    with pytest.raises(ArgumentError, match="one block"):
        kernel(x.data[1:], x.data[:-1])


def test_threads_load_before_a_lone_store(on):
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            Y[thread] = X[127 - thread]

    x = Memory(on, 128)
    on.compile(main)(x.data, x.data)
    equal(x.after, x.before[::-1])


def test_rows_are_normalised_in_place(on):
    @T.prim_func
    def main(X: T.Tensor((6, 256), "float32"), Y: T.Tensor((6, 256), "float32")):
        with T.Kernel(3, threads=64) as block:
            rows, top = T.alloc_fragment((2, 256), "float32"), T.alloc_fragment((2,), "float32")
            T.copy(X[block * 2, 0], rows)
            T.reduce_max(rows, top, dim=1)
            for i, j in T.Parallel(2, 256):
                Y[block * 2 + i, j] = X[block * 2 + i, j] - top[i]

    x = Memory(on, 6, 256)
    on.compile(main)(x.data, x.data)
    equal(x.after, x.before - x.before.max(1, keepdims=True))


def test_a_tile_that_many_threads_hold_is_loaded_before_it_is_overwritten(on):
    @T.prim_func
    def main(X: T.Tensor((4,), "float32"), Y: T.Tensor((4,), "float32"), Z: T.Tensor((4, 512), "float32")):
        with T.Kernel(1, threads=128):
            held, wide = T.alloc_fragment((4,), "float32"), T.alloc_fragment((4, 512), "float32")
            T.copy(Z, wide)
            T.reduce_max(wide, held, dim=1)
            for i in T.Parallel(4):
                held[i] = X[i]
                Y[i] = held[i] + 1
            for i, j in T.Parallel(4, 512):
                Z[i, j] = wide[i, j] + held[i]

    x, z = Memory(on, 4), Memory(on, 4, 512)
    on.compile(main)(x.data, x.data, z.data)
    equal(x.after, x.before + 1)
    equal(z.after, z.before + x.before[:, None])


def product(columns):
    Square = T.Tensor((128, 128), "float16")

    @T.prim_func
    def main(A: Square, B: Square, R: Square, C: Square):
        with T.Kernel(2 * 128 // columns, threads=128) as block:
            by, bx = block % 2, block // 2
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, columns), "float16")
            total = T.alloc_fragment((64, columns), "float32")
            T.copy(R[by * 64, bx * columns], total)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[by * 64, k * 32], a)
                T.copy(B[k * 32, bx * columns], b)
                T.gemm(a, b, total)
            T.copy(total, C[by * 64, bx * columns])

    return main


def test_a_product_may_overwrite_its_residual_and_rows_that_are_its_own(on):
    for columns, source in ((64, 2), (128, 0)):
        kernel, m = on.compile(product(columns)), Memory(on, 3, 128, 128, dtype="float16")
        m.data //= 4
        a, b, r = m.after.astype("float32")
        kernel(*m.data, m.data[source])
        equal(m.after[source], a @ b + r)
        with pytest.raises(
            ArgumentError, match=r"(?s)overlap for B and C: one block .*\.py:\d+.*hint: pass a separate"
        ):
            kernel(*m.data, m.data[1])
    with pytest.raises(ArgumentError, match="overlap for A and C: one block"):
        on.compile(product(64))(*m.data, m.data[0])


RACES = {
    "reversed": lambda i, n, ids: n - 1 - i,
    "neighbour": lambda i, n, ids: T.max(i, 1) - 1,
    "pairs": lambda i, n, ids: i ^ 1,
    "transposed": lambda i, n, ids: i % 64 * (n // 64) + i // 64,
    "first": lambda i, n, ids: 0,
    "gathered": lambda i, n, ids: ids[i],
}


@pytest.mark.parametrize("blocks", [1, 4096])
@pytest.mark.parametrize("kind", RACES)
def test_a_race_is_refused_before_anything_is_written(kind, blocks):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), ids: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "int32")):
        with T.Kernel(T.ceildiv(n, 256)) as block:
            for i in T.Parallel(256):
                Y[block * 256 + i] = X[RACES[kind](block * 256 + i, n, ids)]

    x = np.arange(blocks * 256, dtype="int32")
    with pytest.raises(ArgumentError, match="overlap for X and Y: one (block|thread or parallel iteration)"):
        tilelang.compile(main, target="cpu")(x, x[::-1].copy(), x)
    equal(x, np.arange(len(x)))


@pytest.mark.parametrize("shift", [1, -1, 256, -700, 99_999, -99_999])
def test_shifted_views_are_refused(shift):
    kernel, x = tilelang.compile(scale(), target="cpu"), np.zeros(300_000, "float32")
    with pytest.raises(ArgumentError, match="overlap for A and B"):
        kernel(x[100_000:200_000], 2, x[100_000 + shift :][:100_000])
    kernel(x[100_000:200_000], 2, x[200_000:])


def test_a_wider_result_in_the_memory_of_its_input_is_refused():
    @T.prim_func
    def main(X: T.Tensor((1024,), "float16"), Y: T.Tensor((1024,), "float32")):
        with T.Kernel(4) as block:
            T.copy(X[block * 256 : block * 256 + 256], Y[block * 256 : block * 256 + 256])

    y = np.zeros(1024, "float32")
    with pytest.raises(ArgumentError, match="overlap for X and Y"):
        tilelang.compile(main, target="cpu")(y.view("float16")[:1024], y)


def test_tensors_behind_pointers_are_tested_too():
    @T.prim_func
    def main(source: T.ptr, target: T.ptr, n: T.int32):
        X, Y = T.make_tensor(source, (n,), "float32"), T.make_tensor(target, (n,), "float32")
        with T.Kernel(T.ceildiv(n, 64)) as block:
            for i in T.Parallel(64):
                Y[block * 64 + i] = X[block * 64 + i] + 1

    kernel, x = tilelang.compile(main, target="cpu"), np.zeros(257, "float32")
    kernel(x, x.ctypes.data, 256)
    assert x.sum() == 256
    with pytest.raises(ArgumentError, match="overlap for X and Y"):
        kernel(x, x[1:], 256)


def test_a_dummy_may_stand_for_what_the_call_does_not_use(on):
    Row = T.Tensor((256,), "float32")

    @T.prim_func
    def main(X: Row, unused: Row, bias: Row, has_bias: T.bool, Y: Row, first: Row, second: Row):
        with T.Kernel(2, threads=64) as block:
            for i in T.Parallel(128):
                Y[block * 128 + i] = X[block * 128 + i] + T.if_then_else(has_bias, bias[255 - i], 1)
                if has_bias:
                    first[block * 128 + i] = 1
                    second[255 - block * 128 - i] = 2

    kernel, x, y = on.compile(main), Memory(on, 256), Memory(on, 256)
    kernel(x.data, y.data, y.data, False, y.data, y.data, x.data)
    equal(y.after, x.before + 1)
    assert variants(kernel) == 0
    with pytest.raises(ArgumentError, match="overlap for bias and Y"):
        kernel(x.data, y.data, y.data, True, y.data, Memory(on, 256).data, Memory(on, 256).data)


def test_slots_of_one_pool_are_updated_in_place(on):
    Pool = T.Tensor((8, 64), "float32")

    @T.prim_func
    def main(old: Pool, slots: T.Tensor((3,), "int32"), new: Pool):
        with T.Kernel(3, threads=64) as block:
            state = T.alloc_fragment((64,), "float32")
            T.copy(old[slots[block], :], state)
            for i in T.Parallel(64):
                new[slots[block], 63 - i] = state[i]

    pool, slots = Memory(on, 8, 64), Memory(on, 3, dtype="int32")
    slots.data[0], slots.data[1], slots.data[2] = 5, 0, 2
    on.compile(main)(pool.data, slots.data, pool.data)
    pool.before[[5, 0, 2]] = pool.before[[5, 0, 2], ::-1]
    equal(pool.after, pool.before)


def test_separate_kernels_of_one_function_may_share_memory(on):
    Row = T.Tensor((256,), "float32")

    @T.prim_func
    def main(X: Row, Y: Row):
        middle = T.alloc_global((256,), "float32")
        with T.Kernel(256, threads=1) as i:
            middle[i] = X[i]
        with T.Kernel(256, threads=1) as i:
            Y[i] = middle[255 - i]

    kernel, x = on.compile(main), Memory(on, 256)
    kernel(x.data, x.data)
    equal(x.after, x.before[::-1])
    assert variants(kernel) == 0


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("source, target", [((0, 0), (1, 0)), ((2, 0), (0, 0)), ((1, 3), (1, 0)), ((0, 3), (1, 0))])
def test_a_copy_between_overlapping_parts_of_one_tensor(on, rows, source, target):
    def part(corner):
        return np.s_[corner[0] : corner[0] + rows, corner[1] : corner[1] + 125]

    @T.prim_func
    def main(X: T.Tensor((42, 128), "float32")):
        with T.Kernel(1, threads=64):
            T.copy(X[part(source)], X[part(target)])

    x = Memory(on, 42, 128)
    on.compile(main)(x.data)
    x.before[part(target)] = x.before[part(source)].copy()
    equal(x.after, x.before)


def test_a_move_of_run_time_length_and_direction(on):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), source: T.int32, target: T.int32, count: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(X[source : source + count], X[target : target + count])

    kernel = on.compile(main)
    for source, target, count in ((0, 7, 4500), (400, 1, 4500), (0, 3000, 10), (5, 6, 0)):
        x = Memory(on, 5000)
        kernel(x.data, source, target, count)
        x.before[target : target + count] = x.before[source : source + count].copy()
        equal(x.after, x.before)


def test_each_thread_shifts_its_own_row_and_a_tile_is_transposed_in_place(on):
    @T.prim_func
    def main(X: T.Tensor((32, 9), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            T.copy(X[row, 0:8], X[row, 1:9])
            T.transpose(Y, Y)

    x, y = Memory(on, 32, 9), Memory(on, 32, 32)
    on.compile(main)(x.data, y.data)
    equal(x.after[:, 1:], x.before[:, :8])
    equal(y.after, y.before.T)


def test_an_exported_library_tests_its_arguments(on, tmp_path):
    if on.name not in ("cpu", "cuda"):
        pytest.skip("libraries hold code for real processors")
    on.compile(turn_tiles()).export_library(str(tmp_path / "turn.so"))
    library, x = ctypes.CDLL(str(tmp_path / "turn.so")), Memory(on, 3, 2, 128)
    library.get_last_error.restype = ctypes.c_char_p
    address = x.data.ctypes.data if on.device == "cpu" else x.data.data_ptr()
    stream = [] if on.device == "cpu" else [None]
    assert library.call(ctypes.c_void_p(address), ctypes.c_void_p(address), 3, *stream) == 0
    equal(x.after, x.before[:, :, ::-1])
    assert library.call(ctypes.c_void_p(address), ctypes.c_void_p(address + 1024), 2, *stream) != 0
    assert b"overlap for X and Y: one block" in library.get_last_error()


def test_a_library_from_before_the_test_opens_and_takes_no_overlap(tmp_path):
    func, path = turn_tiles(), tmp_path / "turn.so"
    library = tilelang.compile(func, target="cpu")._program.library
    path.write_bytes(library.replace(b"tilewright_checks_overlap", b"tilewright_lacks_the_test"))
    kernel = tilelang.JITKernel.from_database(func, None, None, str(path), None, "cpu", None, None, "auto")
    x, y = np.arange(256, dtype="float32").reshape(1, 2, 128), np.zeros((1, 2, 128), "float32")
    kernel(x, y)
    equal(y, x[:, :, ::-1])
    with pytest.raises(ArgumentError, match="(?s)tensors that do not overlap.*export it again"):
        kernel(x, x)


def test_given_source_serves_only_the_overlap_that_it_was_written_for():
    from tilelang.engine.program import Program

    x = np.ones((4, 2, 128), "float32")
    for func, args in ((add(), [x[0].reshape(-1)[:128].reshape(4, 32)] * 3), (turn_tiles(), [x, x])):
        usual = tilelang.compile(func, target="cpu")._program
        edited = Program(func, usual.settings, source=usual.source() + "// edited\n")
        if func.name == "add":
            edited(*args)
            assert args[0].sum() == 256
        else:
            with pytest.raises(ArgumentError, match="serves only separate tensors"):
                edited(*args)


@pytest.mark.parametrize("reloads", [False, True])
def test_a_value_with_a_second_use_is_not_loaded_again_after_it_was_replaced(on, reloads):
    tile = T.Tensor((18, 16), "float32")

    @T.prim_func
    def main(X: tile, Y: tile, Step: tile, Total: tile, blocks: T.int32):
        with T.Kernel(blocks, threads=32) as b:
            for i, j in T.Parallel(3, 16):
                value = X[b * 3 + i, j] + Step[b * 3 + i, j]
                Y[b * 3 + i, j] = value
                Total[b * 3 + i, j] += Y[b * 3 + i, j] if reloads else value

    kernel, (x, step, total) = on.compile(main), (Memory(on, 18, 16) for _ in range(3))
    kernel(x.data, x.data, step.data, total.data, 6)
    equal(x.after, x.before + step.before)
    equal(total.after, total.before + x.after)
    assert variants(kernel)
