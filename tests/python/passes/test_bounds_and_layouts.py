"""The target-neutral passes, judged by what kernels compute."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T


@pytest.mark.parametrize("start", [-3, -1, 0, 5, 7, 9, 10])
def test_a_vector_across_the_edge_keeps_its_lanes_inside(on, start):
    @T.prim_func
    def main(
        X: T.Tensor((2, 10), "float32"), Y: T.Tensor((2, 10), "float32"), Z: T.Tensor((4,), "float32"), at: T.int32
    ):
        with T.Kernel(1, threads=1):
            T.annotate_safe_value({X: -1})
            lanes = X[0, at : at + 4]
            Z[0:4] = lanes
            Y[0, at : at + 4] = lanes

    x, y, z = np.arange(1, 21, dtype=np.float32).reshape(2, 10), np.zeros((2, 10), np.float32), np.zeros(4, np.float32)
    on.run(on.compile(main), x, y, z, start)
    columns = range(start, start + 4)
    assert z.tolist() == [x[0, j] if 0 <= j < 10 else -1 for j in columns]
    assert y.tolist() == [[x[0, j] if j in columns else 0 for j in range(10)], [0] * 10]


def test_an_index_with_an_effect_is_evaluated_once(on):
    @T.prim_func
    def main(Next: T.Tensor((1,), "int32"), Slots: T.Tensor((20,), "int32")):
        with T.Kernel(1, threads=32):
            for _ in T.Parallel(32):
                Slots[T.atomic_add(Next[0], 1, return_prev=True)] = 1

    count, slots = np.zeros(1, np.int32), np.zeros(20, np.int32)
    on.run(on.compile(main), count, slots)
    assert count[0] == 32 and slots.all()


def test_hashes_wrap_in_conditions_indices_and_values(on):
    @T.prim_func
    def main(Table: T.Tensor((7,), "int32"), Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                mixed = i * 1103515245 + 12345
                Y[0, i] = Table[mixed % 7]
                Y[1, i] = T.if_then_else(mixed < 0, 1, 0)
                Y[2, i] = mixed // 65536

    mixed = np.arange(64, dtype=np.int32) * np.int32(1103515245) + np.int32(12345)
    result = on.run(on.compile(main, out_idx=[1]), np.arange(7, dtype=np.int32))
    np.testing.assert_array_equal(result, [mixed % 7, mixed < 0, mixed // 65536])


def test_a_hash_in_a_branch_is_no_signed_overflow_to_nvrtc(tmp_path):
    @T.prim_func
    def main(Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            if T.get_thread_binding() * 1103515245 < 0:
                Y[T.get_thread_binding()] = 1

    tilelang.compile(main, target={"kind": "cuda", "arch": "sm_80"}).export_ptx(tmp_path / "main.ptx")
    assert "1103515245" in (tmp_path / "main.ptx").read_text()


def test_vectors_on_tensors_that_start_anywhere(on):
    @T.prim_func
    def main(X: T.Tensor((32, 8), "float32"), Y: T.Tensor((32, 8), "float32")):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            Y[row, 0:4] = X[row, 4:8] * 2
            T.atomic_addx4(Y[row, 4], X[row, 0])

    x, y = np.arange(257, dtype=np.float32)[1:].reshape(32, 8), np.zeros(259, np.float32)[3:].reshape(32, 8)
    on.run(on.compile(main), x, y)
    np.testing.assert_array_equal(y, np.hstack([x[:, 4:] * 2, x[:, :4]]))


@pytest.mark.parametrize("rows", [8, 24])
def test_a_layout_on_a_dynamic_tensor_moves_its_elements(on, rng, rows):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 6), "float32"), Y: T.Tensor((n, 6), "float32")):
        with T.Kernel(T.ceildiv(n, 16), threads=32) as block:
            T.annotate_layout({Y: T.Layout((n, 6), lambda i, j: (j % 2, i // 8, j // 2, i % 8))})
            for i, j in T.Parallel(16, 6):
                Y[block * 16 + i, j] = X[block * 16 + i, j]

    x = rng.standard_normal((rows, 6), np.float32)
    expected = x.reshape(rows // 8, 8, 3, 2).transpose(3, 0, 2, 1).reshape(rows, 6)
    np.testing.assert_array_equal(on.run(on.compile(main, out_idx=[1]), x), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_a_view_of_another_width_follows_the_layout_of_its_base(on, rng, dtype):
    count = 8 * 8 * 2 // np.dtype(dtype).itemsize

    @T.prim_func
    def main(X: T.Tensor((8, 8), "uint16"), Y: T.Tensor((count,), dtype)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((8, 8), "uint16")
            T.annotate_layout({tile: T.Layout((8, 8), lambda i, j: i * 10 + (j // 2 ^ i % 4) * 2 + j % 2)})
            T.copy(X, tile)
            T.copy(T.view(tile, (count,), dtype), Y)

    x = rng.integers(0, 65536, (8, 8), np.uint16)
    np.testing.assert_array_equal(on.run(on.compile(main, out_idx=[1]), x), x.reshape(-1).view(dtype))


def test_nested_parallel_loops_with_dependent_extents(on, rng):
    @T.prim_func
    def main(X: T.Tensor((40, 40), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(40):
                first = X[i, 0]
                for j in T.Parallel(i + 1):
                    X[i, j] += first

    x = rng.integers(1, 100, (40, 40), np.int32)
    expected = x + np.tril(np.ones_like(x)) * x[:, :1]
    on.run(on.compile(main), x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("start", [3, 2**31 - 2, 2**32 - 9])
def test_unsigned_loop_bounds_pass_the_largest_int32(on, start):
    @T.prim_func
    def main(Bounds: T.Tensor((2,), "uint32"), Y: T.Tensor((2,), "int64")):
        with T.Kernel(1, threads=1):
            for i in T.serial(Bounds[0], Bounds[1]):
                Y[0] += i
            for i in T.serial(0, Bounds[1], 2**28):
                Y[1] += i

    y = np.zeros(2, np.int64)
    on.run(on.compile(main), np.array([start, start + 5], np.uint32), y)
    assert y.tolist() == [sum(range(start, start + 5)), sum(range(0, start + 5, 2**28))]


@pytest.mark.parametrize("window", [2**31 - 1, 2**31 - 4, 3])
def test_a_comparison_gains_no_overflow(on, window):
    @T.prim_func
    def main(Limit: T.Tensor((1,), "int32"), Y: T.Tensor((4, 16, 16), "int32"), size: T.int32):
        with T.Kernel(1):
            for i, j in T.Parallel(16, 16):
                Y[0, i, j], Y[1, i, j] = i - j < size, j > i - Limit[0]
                Y[2, i, j], Y[3, i, j] = not j - i - 5 >= size, Limit[0] < i - 1

    i, j = np.indices((16, 16))
    result = on.run(on.compile(main, out_idx=[1]), np.array([window], np.int32), window)
    np.testing.assert_array_equal(result, [i - j < window, j > i - window, j - i - 5 < window, window < i - 1])
