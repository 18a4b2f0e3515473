"""An index counts from the end only if it is negative by its form, whatever the sizes are."""

import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_what_lies_before_the_start_is_zero(on, n):
    @T.prim_func
    def main(X: T.Tensor((8,), "int32"), Y: T.Tensor((n, 10), "int32"), Z: T.Tensor((8,), "int32")):
        with T.Kernel(n, threads=1) as t:
            back, window = t - 3, T.alloc_local(2, "int32")
            Y[t, 0], Y[t, 1], Y[t, 2] = X[t - 3], X[back], X[t // 4 - 1]
            T.copy(X[t - 3 : t - 1], window)
            Y[t, 3], Y[t, 4] = window[0], window[1]
            Y[t, 5:7] = X[T.Ramp(t - 3, 1, 2)]
            Y[t, 7] = X[t - n]
            for k in range(-3, n - 3):
                Y[t, 8] += X[k]
            T.assume(t < 6)
            Y[t, 9] = X[2 * t - 12]
            Z[t - 5] = 1

    x, y, z = np.arange(1, 9, dtype=np.int32), np.zeros((n, 10), np.int32), np.zeros(8, np.int32)
    on.run(on.compile(main), x, y, z)

    def at(index):
        return x[index] if index >= 0 else 0

    halo = sum(map(at, range(-3, n - 3)))
    want = [[*map(at, (t - 3, t - 3, t // 4 - 1, t - 3, t - 2, t - 3, t - 2)), 0, halo, 0] for t in range(n)]
    assert_array_equal(y, want)
    assert not z.any()


def test_what_is_negative_by_its_form_counts_from_the_end(on):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), Y: T.Tensor((3, 10), "int32")):
        with T.Kernel(3, threads=1) as t:
            back = -t - 1
            Y[t, 0], Y[t, 1], Y[t, 2] = X[-1], X[-t - 1], X[back]
            Y[t, 3], Y[t, 4], Y[t, 5] = X[-2 * t - 2], X[t % 2 - 2], X[-(t // 2) - 1]
            T.copy(X[-t - 2 : -t], Y[t, 6:8])
            for k in range(-3, 0):
                Y[t, 8] += X[k]
            for k in range(-1, -4, -1):
                Y[t, 9] += X[k]

    x, y = np.arange(1, 9, dtype=np.int32), np.zeros((3, 10), np.int32)
    on.run(on.compile(main), x, y)
    indices = [[-1, -t - 1, -t - 1, -2 * t - 2, t % 2 - 2, -(t // 2) - 1, -t - 2, -t - 1] for t in range(3)]
    assert_array_equal(y, [[*x[row], 21, 21] for row in indices])
