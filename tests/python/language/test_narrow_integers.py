"""Integers of fewer than 32 bits compute in int32, and narrow only where they are stored, named or cast."""

import numpy as np
import pytest
import tilelang.language as T

COUNT = 64

# Each formula, and the same on Python's integers.
FORMULAS = {
    "join": (lambda a, b: (a << 8) + b, None),
    "difference": (lambda a, b: (a - b) * 3, None),
    "mean": (lambda a, b: (a + b) >> 1, None),
    "quotient": (lambda a, b: (a - b) // (b | 1), None),
    "remainder": (lambda a, b: (a + a + b) % (b | 1), None),
    "high nibble": (lambda a, b: (a & 0xF0) >> 4, None),
    "negative mask": (lambda a, b: (a + b) & -16, None),
    "complement": (lambda a, b: ~a >> 2, None),
    "negation": (lambda a, b: -a, None),
    "magnitude": (lambda a, b: abs(a - b), None),
    "order": (lambda a, b: a + b > a, None),
    "mixed order": (lambda a, b: a < b, None),
    "maximum": (lambda a, b: T.max(a + b, b), lambda a, b: max(a + b, b)),
    "choice": (lambda a, b: T.if_then_else(a > 3, a + a, b), lambda a, b: a + a if a > 3 else b),
    "ceiling": (lambda a, b: T.ceildiv(a + a, b | 1), lambda a, b: -(-2 * a // (b | 1))),
    "power": (lambda a, b: (a & 3) ** 14, None),
    "wider cast": (lambda a, b: T.cast(a << 12, "int64"), lambda a, b: a << 12),
    "float": (lambda a, b: (a - b) * 2.0, None),
    "narrow cast": (lambda a, b: T.cast(a + b, "uint8") >> 1, lambda a, b: (a + b) % 256 >> 1),
}
PAIRS = [("uint8", "uint8"), ("int8", "int8"), ("int8", "uint8"), ("uint16", "uint8"), ("int16", "uint16")]


def operands(rng, dtype):
    info = np.iinfo(dtype)
    return rng.permutation([info.min, info.max] * 4 + list(rng.integers(info.min, info.max, COUNT - 8))).astype(dtype)


def expected(a, b):
    return [
        [int((plain or f)(x, y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)] for f, plain in FORMULAS.values()
    ]


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_formulas_have_their_value_in_int32(on, rng, left, right):
    functions = [f for f, _ in FORMULAS.values()]

    @T.prim_func
    def main(A: T.Tensor((COUNT,), left), B: T.Tensor((COUNT,), right), Y: T.Tensor((len(functions), COUNT), "int32")):
        with T.Kernel(1, threads=8):
            for i in T.Parallel(COUNT):
                for row, f in enumerate(functions):
                    Y[row, i] = f(A[i], B[i])

    a, b, y = operands(rng, left), operands(rng, right), np.zeros((len(functions), COUNT), "int32")
    on.run(on.compile(main), a, b, y)
    assert dict(zip(FORMULAS, y.tolist(), strict=True)) == dict(zip(FORMULAS, expected(a, b), strict=True))


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_constants_fold_to_the_same_values(rng, left, right):
    a, b = operands(rng, left), operands(rng, right)
    pairs = [(T.dtype(left)(x), T.dtype(right)(y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    folded = [[int(T.int32(f(x, y))) for x, y in pairs] for f, _ in FORMULAS.values()]
    assert dict(zip(FORMULAS, folded, strict=True)) == dict(zip(FORMULAS, expected(a, b), strict=True))


def test_vectors_are_promoted_lane_by_lane(on, rng):
    @T.prim_func
    def main(A: T.Tensor((8, 8), "uint8"), Means: T.Tensor((8, 8), "uint8"), Words: T.Tensor((8, 8), "int32")):
        with T.Kernel(1, threads=8):
            t = T.get_thread_binding()
            Means[t, 0:8] = (A[t, 0:8] + A[7 - t, 0:8]) >> 1
            Words[t, 0:8] = (A[t, 0:8] << 8) + A[t, 0]

    a, means, words = operands(rng, "uint8").reshape(8, 8), np.zeros((8, 8), "uint8"), np.zeros((8, 8), "int32")
    on.run(on.compile(main), a, means, words)
    wide = a.astype("int32")
    np.testing.assert_array_equal(means, (wide + wide[::-1]) >> 1)
    np.testing.assert_array_equal(words, (wide << 8) + wide[:, :1])


def test_where_a_value_narrows(on):
    @T.macro
    def doubled(x):
        copy = x + 0
        return T.uint8(copy) + x

    @T.macro
    def stored_sum(A):
        A[0] = A[0]
        return A[0] + A[1]

    @T.prim_func
    def main(A: T.Tensor((2,), "uint8"), Table: T.Tensor((400,), "int32"), Y: T.Tensor((13,), "int32")):
        with T.Kernel(1, threads=1):
            total = A[0] + A[1]
            Y[0] = total
            Y[1] = T.reinterpret(A[0] + A[0], "int8")
            small = T.alloc_var("uint8")
            small = A[0] + A[1]
            Y[2] = small
            Y[3] = Table[A[0] + A[1]]
            Y[4] = doubled(A[0]) if A[1] > 0 else A[1]
            Y[5] = 256 < A[0] + A[1] < 400
            Y[6], Y[7] = A[0] + A[1], A[1] - A[0]
            T.fill(Y[8:9], A[0] + A[1])
            Y[9] = 0
            T.atomic_add(Y[9], A[0] + A[1])
            folded = T.uint8(200) + T.uint8(100)
            Y[10] = folded
            Y[11] = Y[12] = stored_sum(A) + stored_sum(A)

    y = np.zeros(13, "int32")
    on.run(on.compile(main), np.uint8([200, 100]), np.arange(400, dtype="int32"), y)
    assert y.tolist() == [44, -112, 44, 300, 400, 1, 300, -100, 300, 300, 44, 600, 600]


def test_a_shuffle_moves_the_full_value(on):
    @T.prim_func
    def main(A: T.Tensor((32,), "uint8"), Y: T.Tensor((2, 32), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Y[0, t] = T.shfl_xor(A[t] + A[t], 1)
            Y[1, t] = T.warp_reduce_sum(A[t])

    a, y = np.arange(200, 232, dtype="uint8"), np.zeros((2, 32), "int32")
    on.run(on.compile(main), a, y)
    assert y.tolist() == [[2 * int(a[t ^ 1]) for t in range(32)], [a.sum(dtype=int)] * 32]


def test_the_type_stays_narrow():
    assert (T.uint8(200) + T.uint8(100)).dtype == "uint8"
    assert (T.Var("x", "int16") << 20).dtype == "int16"
