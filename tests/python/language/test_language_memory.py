"""Tensors, regions, copies and views."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.layout import make_linear_layout, make_swizzled_layout


def draw(rng, *shape, dtype=np.float32):
    return rng.integers(1, 100, shape).astype(dtype)


def test_how_a_copy_finds_its_extents(on, rng):
    @T.prim_func
    def main(Q: T.Tensor((2, 20, 12, 16), "float32"), Out: T.Tensor((7, 8, 16), "float16"), n: T.int32):
        with T.Kernel(1, threads=64) as b:
            S = T.alloc_shared((8, 16), "float32")
            F = T.alloc_fragment((8, 16), "float16")
            start, stop = (b + 1) * 8, (b + 2) * 8
            T.copy(Q[1, start:stop, 3, :], S)
            T.copy(S, Out[0, 0, 0])
            T.copy(Q[1, 2, 3, 0], S, disable_tma=True)
            T.copy(S, F)
            T.copy(F, Out[1, :, :], coalesced_width=2)
            T.copy(Q[0, 0, 7, 5], S, eviction_policy="evict_first")
            T.copy(S, Out[2, :, :])
            T.copy(S[:n, :], Out[3, :n, :])
            T.copy(S, Out[4, :n, :])
            T.copy(Q[0, -8:, -1, :], F)
            T.copy(F, Out[5, :, :])
            window = Q[0, 1, -2:6, :]
            T.copy(window, Out[6, :, :])

    q, out = draw(rng, 2, 20, 12, 16), draw(rng, 7, 8, 16, dtype=np.float16)
    edge = np.pad(q[0, 0, 7:, 5:], ((0, 3), (0, 5)))
    want = [q[1, 8:16, 3], q[1, 2, 3:11], edge, *(np.vstack([edge[:3], out[k, 3:]]) for k in (3, 4)), q[0, -8:, -1]]
    want.append(np.pad(q[0, 1, :6], ((2, 0), (0, 0))))
    on.run(on.compile(main), q, out, 3)
    assert_array_equal(out, want)


def test_elements_outside_a_tensor(on, rng):
    @T.prim_func
    def main(X: T.Tensor((4, 10), "int32"), Z: T.Tensor((4, 10), "int32"), Y: T.Tensor((3, 4, 12), "int32")):
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({Z: -1})
            for i, j in T.Parallel(4, 16):
                Y[0, i, j] = X[i, j - 1]
                Y[1, i, j] = Z[i + 1, j]
            for i in T.Parallel(4):
                for j in T.Parallel(10):
                    T.copy(X[-i - 1, j], Y[2, i, j])

    x, z, y = (draw(rng, *shape, dtype=np.int32) for shape in ((4, 10), (4, 10), (3, 4, 12)))
    want = [np.pad(x, ((0, 0), (1, 1))), np.pad(z[1:], ((0, 1), (0, 2)), constant_values=-1)]
    want.append(np.hstack([x[::-1], y[2, :, 10:]]))
    on.run(on.compile(main), x, z, y)
    assert_array_equal(y, want)


def test_local_buffers_vectors_and_fills(on, rng):
    @T.prim_func
    def main(
        X: T.Tensor((32, 8), "float32"), Y: T.Tensor((32, 16), "float32"), Z: T.Tensor((4, 40), "int32"), n: T.int32
    ):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            own = T.alloc_local((8,), "float32")
            total = T.alloc_var("float32")
            T.copy(X[t, :], own)
            T.reduce_sum(own, total, dim=0)
            for k in T.vectorized(4):
                Y[t, k] = own[k] + total
            quad = X[t, 4:8]
            Y[t, 4:8] = quad * 2
            Y[t, T.Ramp(8, 1, 4)] = X[t, T.Ramp(t % 4 - 2, 1, 4)]
            Y[t, 12:16] = 0.5
            T.fill(Z[0, :], 7.9)
            T.clear(Z[1:3, n : 2 * n])
            T.fill(Z[3, 5], n)

    x, y, z = draw(rng, 32, 8), draw(rng, 32, 16), draw(rng, 4, 40, dtype=np.int32)
    want = z.copy()
    want[0], want[1:3, 9:18], want[3, 5] = 7, 0, 9
    on.run(on.compile(main), x, y, z, 9)
    windows = [np.pad(row, (2, 0))[t % 4 :][:4] for t, row in enumerate(x)]
    assert_array_equal(y, np.hstack([x[:, :4] + x.sum(1, keepdims=True), x[:, 4:] * 2, windows, np.full((32, 4), 0.5)]))
    assert_array_equal(z, want)


def test_views(on, rng):
    @T.prim_func
    def main(
        X: T.Tensor((4, 64), "float32"),
        Bits: T.Tensor((4, 128), "uint16"),
        Peaks: T.Tensor((4, 2), "float32"),
        Turned: T.Tensor((16, 16), "float32"),
    ):
        square = T.Tensor((16, 16), "float32", X.data)
        with T.Kernel(1, threads=64):
            S = T.alloc_shared((4, 64), "float32")
            T.copy(X, S)
            T.copy(T.view(S, (4, 128), "uint16"), Bits)
            F = T.alloc_fragment((4, 64), "float32")
            peaks = T.alloc_fragment((4, 2), "float32")
            T.copy(X, F)
            T.reduce_max(T.reshape(F, [4, 2, 32]), peaks)
            T.copy(peaks, Peaks)
            before, after = T.alloc_shared((16, 16), "float32"), T.alloc_shared((16, 16), "float32")
            T.copy(square, before)
            T.transpose(before, after)
            T.copy(after, Turned)

    x, bits, peaks, turned = draw(rng, 4, 64), np.zeros((4, 128), np.uint16), draw(rng, 4, 2), draw(rng, 16, 16)
    on.run(on.compile(main), x, bits, peaks, turned)
    assert_array_equal(bits, x.view(np.uint16))
    assert_array_equal(peaks, x.reshape(4, 2, 32).max(2))
    assert_array_equal(turned, x.reshape(16, 16).T)


@pytest.mark.refused(metal="no pointers without an address space")
def test_tensors_over_pointers(on, rng):
    @T.prim_func
    def main(
        data: T.ptr,
        Table: T.Tensor((2,), T.ptr),
        Y: T.Tensor((2, 8), "float32"),
        unused: T.Tensor((3,), "int8"),
        n: T.int32,
    ):
        X = T.make_tensor(data, (2, n), "float32", strides=(16, 1))
        with T.Kernel(2, threads=1) as b:
            Table[b] = T.reinterpret(T.address_of(X[1 - b, 0]), "int64")
        with T.Kernel(2, threads=32) as b:
            row = T.make_tensor(Table[b], (n,), "float32")
            for i in T.Parallel(8):
                Y[b, i] = row[i]

    x, y = draw(rng, 2, 16), draw(rng, 2, 8)
    on.run(on.compile(main), x, np.zeros(2, np.int64), y, None, 5)
    assert_array_equal(y, np.pad(x[::-1, :5], ((0, 0), (0, 3))))


def test_dynamic_sizes_and_strides(on, rng):
    m, n, pitch = T.dynamic("m, n pitch")

    @T.prim_func
    def main(X: T.StridedTensor[(m, n * 2), (pitch, 1), T.float32], Y: T.Tensor[(m, n), T.float32]):
        rows, columns = Y.shape
        with T.Kernel(rows, T.ceildiv(columns, 16), threads=32) as (i, b):
            for j in T.Parallel(16):
                Y[i, b * 16 + j] = X[i, (b * 16 + j) * 2] + X.strides[0]

    kernel = on.compile(main)
    for rows, columns in ((3, 20), (2, 1), (0, 4)):
        x, y = draw(rng, rows, 50)[:, : columns * 2], draw(rng, rows, columns)
        on.run(kernel, x, y)
        assert_array_equal(y, x[:, ::2] + 50)


def test_elements_narrower_than_a_byte(on, rng):
    @T.prim_func
    def main(X: T.Tensor((4, 64), "int4"), Y: T.Tensor((4, 64), "int32"), Z: T.Tensor((4, 64), "int4")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(4, 64):
                Y[i, j] = X[i, j]
                Z[i, j] = X[i, j ^ 1]

    x = rng.integers(-128, 128, (4, 32), dtype=np.int8)
    y, z = np.zeros((4, 64), np.int32), np.zeros_like(x)
    on.run(on.compile(main), x, y, z)
    assert_array_equal(y, np.stack([x << 4 >> 4, x >> 4], -1).reshape(4, 64))
    assert_array_equal(z, x << 4 | x >> 4 & 15)


def test_layouts_move_global_elements_and_leave_tiles_alone(on, rng):
    @T.prim_func
    def main(X: T.Tensor((16, 64), "float16"), Y: T.Tensor((16, 64), "float16")):
        with T.Kernel(1, threads=64):
            swizzled, linear, turned = (T.alloc_shared((16, 64), "float16") for _ in range(3))
            F = T.alloc_fragment((16, 64), "float16")
            by_column = T.Fragment((16, 64), forward_fn=lambda i, j: (j, i))
            T.annotate_layout({swizzled: make_swizzled_layout(swizzled), linear: make_linear_layout(linear)})
            T.annotate_layout({turned: lambda i, j: [j, i], F: by_column})
            T.annotate_layout({Y: T.Layout(Y.shape, lambda i, j: [j // 8, i, j % 8])})
            T.use_swizzle(4)
            for source, destination in zip((X, swizzled, linear, turned), (swizzled, linear, turned, F), strict=True):
                T.copy(source, destination)
            for i, j in T.Parallel(16, 64, loop_layout=by_column):
                F[i, j] += T.get_thread_binding()
            T.copy(F, Y)

    x, y = draw(rng, 16, 64, dtype=np.float16), draw(rng, 16, 64, dtype=np.float16)
    if on.name == "cpu":
        pytest.skip("which thread runs an iteration is a GPU's matter")
    on.run(on.compile(main), x, y)
    assert_array_equal(y.reshape(8, 16, 8), (x + np.arange(64)).reshape(16, 8, 8).transpose(1, 0, 2))


def test_layout_algebra():
    def table(layout, *shape):
        return [[int(index) for index in layout(*at)] for at in np.ndindex(shape)]

    tiled = T.Layout((6, 4), lambda i, j: [i // 3, j, i % 3])
    assert tiled.get_output_shape() == [2, 4, 3]
    assert [[int(v) for v in tiled.inverse()(*at)] for at in table(tiled, 6, 4)] == list(map(list, np.ndindex(6, 4)))
    assert table(tiled.reshape((24,)), 24) == table(tiled, 6, 4)
    assert table(tiled.expand([2]), 2, 6, 4)[24:] == [[1, *at] for at in table(tiled, 6, 4)]
    assert tiled.repeat(1, 2)(4, 5) == [1, 1, 1, 1]
    assert tiled.is_equal(tiled.inverse().inverse()) and not tiled.is_equal(T.Layout((6, 4), lambda i, j: [i, j]))
    xored = T.Layout((8, 8), lambda i, j: [i, i ^ j])
    assert xored.inverse().is_equal(xored)

    base = T.Fragment((2, 4), forward_thread_fn=lambda i, j: j)
    assert base.map_forward_index([1, 3]) == [1] and base.get_thread_size() == 4
    assert base.is_equal(base.reshape((2, 4))) and not base.is_equal(T.Fragment((2, 4), lambda i, j: (3 - j, i)))
    wider = base.repeat([2, 3], repeat_on_thread=True, lower_dim_first=False)
    assert wider.map_forward_thread([3, 9]) == [21] and wider.get_thread_size() == 24
    assert base.repeat([2, 3]).map_forward_index([3, 9]) == [11]
    assert base.replicate(2).map_forward_thread([0, 1, 1]) == [5]
    doubled = T.Fragment((4,), forward_thread_fn=lambda i, replica: i + replica // 2 * 4, replicate=4)
    assert doubled.condense_rep_var().replicate_size == 2


def test_eager_style(on, rng):
    traced = []

    @tilelang.jit(**on.options)
    def scaled(X, scale, Bias: T.Tensor((8,), "float32"), tile: int = 4, dtype=T.float32):
        rows, pitch = T.const("rows, pitch")
        columns = T.dynamic("columns")
        X: T.StridedTensor((rows, columns), (pitch, 1), dtype)
        scale: T.float32
        traced.append(min(rows, 100))
        Sums = T.empty(rows, dtype=dtype)
        Y = T.empty((rows, columns), dtype)
        with T.Kernel(T.ceildiv(rows, tile), threads=32) as b:
            for i in T.Parallel(tile):
                total = T.alloc_var(dtype)
                for j in range(columns):
                    Y[b * tile + i, j] = X[b * tile + i, j] * scale + Bias[j]
                    total += X[b * tile + i, j]
                Sums[b * tile + i] = total
        return Y, Sums

    bias = draw(rng, 8)
    for rows, columns, scale in ((6, 8, 2.0), (6, 5, 3.0), (3, 5, 3.0)):
        x = draw(rng, rows, 10)[:, :columns]
        y, sums = on.run(scaled, x, scale, bias)
        assert_array_equal(y, x * scale + bias[:columns])
        assert_array_equal(sums, x.sum(1))
    assert traced == [6, 3]
    assert scaled.get_tir(rows=7, pitch=9).outputs == [4, 3]


def test_assumptions_about_arguments_are_checked(on):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), k: T.int32):
        T.assume(k > 0)
        with T.Kernel(1, threads=32):
            rest = n % 4
            T.assume(rest == 0)
            if k > 100:
                T.assume(n > 100)
            T.fill(X, k)

    kernel, x = on.compile(main), np.zeros(8, np.int32)
    on.run(kernel, x, 5)
    for tensor, k, broken in ((x[:6], 1, "rest == 0"), (x, 0, "0 < k")):
        with pytest.raises(RuntimeError, match=f"Assume: {broken}"):
            on.run(kernel, tensor, k)
    assert_array_equal(x, 5)


def test_a_layout_governs_the_views_of_its_buffer(on, rng):
    @T.prim_func
    def main(X: T.Tensor((16, 64), "uint16"), Y: T.Tensor((512,), "uint32")):
        with T.Kernel(1, threads=32):
            S = T.alloc_shared((16, 64), "uint16")
            T.annotate_layout({S: make_swizzled_layout(S)})
            T.copy(X, S)
            T.copy(T.view(S, (512,), "uint32"), Y)

    x, y = draw(rng, 16, 64, dtype=np.uint16), np.zeros(512, np.uint32)
    on.run(on.compile(main), x, y)
    assert_array_equal(y, x.ravel().view(np.uint32))
