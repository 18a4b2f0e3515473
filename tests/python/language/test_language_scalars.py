"""Dtypes, promotion and scalar functions."""

import itertools
import math
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_allclose, assert_array_equal

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def elementwise(functions, x, y, dtype):
    """A kernel that fills row r of its output with functions[r](X, Y)."""

    @T.prim_func
    def main(
        X: T.Tensor(x.shape, x.dtype), Y: T.Tensor(y.shape, y.dtype), Out: T.Tensor((len(functions), len(x)), dtype)
    ):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(len(x)):
                for row, function in enumerate(functions):
                    Out[row, i] = function(X[i], Y[i])

    return main


def test_dtypes_are_strings_with_members():
    assert T.float16 == "float16" and {T.half: 1}["float16"] == 1 and type(str(T.half)) is str
    aliases = T.float, T.double, T.short, T.int, T.uint, T.long, T.dtype("ulong")
    assert aliases == ("float32", "float64", "int16", "int32", "uint32", "int64", "uint64")
    made = map(T.dtype, (int, float, bool, np.uint8, np.dtype("float16"), ml_dtypes.bfloat16, np.bool_))
    assert tuple(made) == ("int32", "float32", "bool", "uint8", "float16", "bfloat16", "bool")
    assert (T.float32x4.bits, T.float32x4.lanes, T.float32x4.bytes, T.int4.itemsize) == (32, 4, 16, 1)
    assert T.int8.with_lanes(4) is T.int8x4 is pickle.loads(pickle.dumps(T.int8x4))
    assert T.tfloat32 == "custom[tfloat32]" and T.float4_e2m1fn.is_float4()
    with pytest.raises(ValueError, match="float17"):
        T.dtype("float17")


@pytest.mark.parametrize(
    "left, op, right, result",
    [
        ("float16", "add", 1.0, "float32"),
        ("float16", "add", 1, "float16"),
        ("float64", "mul", 0.1, "float64"),
        ("uint8", "add", 1, "int32"),
        ("uint8", "and_", 1, "uint8"),
        ("uint8", "lshift", 1, "uint8"),
        ("uint32", "add", 1, "uint32"),
        ("uint32", "mul", 0x9E3779B9, "int64"),
        ("int8", "add", "int8", "int8"),
        ("int8", "add", "uint8", "uint8"),
        ("uint64", "add", "int32", "uint64"),
        ("int64", "add", "float16", "float16"),
        ("bfloat16", "add", "float16", "float16"),
        ("bfloat16", "add", "float8_e5m2", "bfloat16"),
        ("float8_e4m3fn", "add", "int32", "float8_e4m3fn"),
        ("bool", "add", "int8", "int8"),
        ("float16x2", "mul", "float32", "float32x2"),
        ("int64", "lt", 1.0, "bool"),
    ],
)
def test_promotion(left, op, right, result):
    a, b = (T.dynamic("v", each) if isinstance(each, str) else each for each in (left, right))
    assert getattr(operator, op)(a, b).dtype == getattr(operator, op)(b, a).dtype == result


def test_constants_act_as_numbers():
    assert [int(T.ceildiv(a, b)) for a, b in ((10, 4), (-10, 4), (10, -4), (-10, -4), (0, 3))] == [3, -2, -2, 3, 0]
    assert T.align_up(10, 8) == 16 and list(range(T.cdiv(5, 2))) == [0, 1, 2] and f"{T.max(3, 4):02}" == "04"
    assert T.uint8(200) + T.uint8(100) == 300 and T.int8(T.int8(64) << 1) == -128 and T.uint64(2**64 - 1) > 0
    assert T.float16(2049).value == 2048 and T.float64(0.1).value == 0.1 and T.int32(-2.7) == -2
    assert (T.max_value("int8"), T.min_value("int8"), T.max_value("float16")) == (127, -128, 65504)
    assert float(-T.infinity("bfloat16")) == -math.inf and 2 ** T.int32(5) == 32 and np.int64(3) * T.int32(2) == 6


INTEGER_OPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (T.truncdiv, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
    (T.truncmod, lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1)),
    (T.ceildiv, lambda a, b: -(-a // b)),
    (T.min, min),
    (T.max, max),
    *((f, f) for f in (operator.and_, operator.or_, operator.xor, operator.lt, operator.ge, operator.ne)),
    *((f, f) for f in (lambda a, b: a << (b & 7), lambda a, b: a >> (b & 7), lambda a, b: ~a, lambda a, b: -a)),
    (lambda a, b: T.abs(a), lambda a, b: abs(a)),
    (lambda a, b: T.pow(a, 3), lambda a, b: a**3),
]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_alike_when_folded_and_when_run(on, dtype):
    limits = np.iinfo(dtype)
    # Sizes are assumed not to overflow, so the signed index types stay away from their limits.
    edges = [limits.min, limits.max] if dtype not in ("int32", "int64") else [-1000, 1001]
    values = [v for v in (*edges, -7, -2, 1, 3, 8, 100) if limits.min <= v <= limits.max and v != 0]
    x, y = np.array(list(itertools.product(values, values)), dtype).T.copy()
    pairs = list(zip(x.tolist(), y.tolist(), strict=True))
    want = [[(int(f(a, b)) - limits.min) % 2**limits.bits + limits.min for a, b in pairs] for _, f in INTEGER_OPS]
    typed = T.dtype(dtype)
    assert [[int(typed(f(typed(a), typed(b)))) for a, b in pairs] for f, _ in INTEGER_OPS] == want
    out = np.zeros((len(INTEGER_OPS), len(x)), dtype)
    on.run(on.compile(elementwise([f for f, _ in INTEGER_OPS], x, y, dtype)), x, y, out)
    assert out.tolist() == want


def of_first(function):
    return lambda a, b: function(a)


UNARY = "exp exp2 log log2 log10 log1p sqrt abs sin cos tan sinh cosh tanh floor ceil trunc isnan isinf isfinite"
RENAMED = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "tanh")} | {"nearbyint": "rint"}
FLOAT_OPS = [
    *((of_first(getattr(T, n)), of_first(getattr(np, RENAMED.get(n, n)))) for n in (*UNARY.split(), *RENAMED)),
    *((getattr(T, n), getattr(np, n)) for n in ("hypot", "copysign", "fmod")),
    (operator.truediv, operator.truediv),
    (T.atan2, np.arctan2),
    (T.pow, np.power),
    (lambda a, b: T.pow(b, 5), lambda a, b: b**5),
    (lambda a, b: T.rsqrt(a), lambda a, b: a**-0.5),
    (lambda a, b: T.sigmoid(b), lambda a, b: 1 / (1 + np.exp(-b))),
    (lambda a, b: T.exp10(a), lambda a, b: 10**a),
    (lambda a, b: T.erf(b), lambda a, b: np.vectorize(math.erf)(b)),
    (lambda a, b: T.acosh(a + 1), lambda a, b: np.arccosh(a + 1)),
    (lambda a, b: T.clamp(b, -1, 0.5), lambda a, b: b.clip(-1, 0.5)),
    (lambda a, b: T.round(b), lambda a, b: np.rint(b)),
    (lambda a, b: T.round(b, "ties-away-from-zero"), lambda a, b: np.trunc(b + np.copysign(0.5, b))),
    (lambda a, b: T.ldexp(a, 3), lambda a, b: a * 8),
    (lambda a, b: T.__exp(a) + T.fast_rcp(a), lambda a, b: np.exp(a) + 1 / a),
    (lambda a, b: T.ieee_fmaf(a, b, T.ieee_fsqrt(a)), lambda a, b: a * b + np.sqrt(a)),
    (lambda a, b: T.max(-T.infinity(a.dtype), b), lambda a, b: b),
]  # fmt: skip


@pytest.mark.parametrize(
    "dtype, tolerance", [("float32", 1e-5), ("float16", 4e-3), ("bfloat16", 3e-2), ("float64", 1e-5)]
)
def test_float_functions(on, rng, dtype, tolerance):
    x, y = rng.uniform(0.1, 0.9, 32).astype(dtype), (rng.choice([-5, -3, -1, 1, 2, 5], 32) / 2).astype(dtype)
    if on.kind == "metal" and dtype == "float64":
        pytest.skip("Metal has no float64")
    out = np.zeros((len(FLOAT_OPS), 32), np.float32 if on.kind == "metal" else np.float64)
    on.run(on.compile(elementwise([f for f, _ in FLOAT_OPS], x, y, out.dtype.name)), x, y, out)
    want = [f(x.astype(np.float64), y.astype(np.float64)) for _, f in FLOAT_OPS]
    assert_allclose(out, want, rtol=tolerance, atol=tolerance)


@pytest.mark.refused(metal="no float64")
def test_casts_nans_and_bits(on):
    x = np.array([2.75, -2.75, 2049, 1000, 0.3, 0, 17, -500], np.float32)
    y = np.array([np.nan, 1, np.nan, 2, 0.25, np.inf, -1, 0], np.float32)
    functions = [
        (lambda a, b: T.cast(a, "int32"), np.trunc(x)),
        (lambda a, b: a.astype("float16"), x.astype(np.float16)),
        (lambda a, b: T.Cast("bfloat16", a), x.astype(ml_dtypes.bfloat16)),
        (lambda a, b: T.float8_e4m3fn(a), x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)),
        (lambda a, b: T.float8_e5m2(a), x.astype(ml_dtypes.float8_e5m2)),
        (lambda a, b: T.float4_e2m1fn(a), x.astype(ml_dtypes.float4_e2m1fn)),
        (lambda a, b: T.bool(a), x != 0),
        (lambda a, b: T.reinterpret(a, "uint32"), x.view(np.uint32)),
        (lambda a, b: T.popcount(T.reinterpret("uint32", a)), [bin(v).count("1") for v in x.view(np.uint32)]),
        (lambda a, b: T.clz(T.int32(a)), [32 - (int(v) % 2**32).bit_length() for v in x]),
        (T.max, np.fmax(x, y)),
        (T.min, np.fmin(x, y)),
        (lambda a, b: T.clamp(b, 0.5, 1.5), np.fmin(np.fmax(y, 0.5), 1.5)),
        (lambda a, b: T.float64(a) * 0.1, x.astype(np.float64) * 0.1),
        (lambda a, b: T.extract_lane(T.add2(T.float32x2(b, a), T.Broadcast(a, 2)), 1), x * 2),
    ]
    out = np.zeros((len(functions), len(x)), np.float64)
    on.run(on.compile(elementwise([f for f, _ in functions], x, y, "float64")), x, y, out)
    assert_array_equal(out, [np.asarray(want).astype(np.float64) for _, want in functions])


def test_a_plain_function_that_reuses_its_value_in_many_rounds(on, rng):
    def scrambled(x, _):
        for _ in range(20):
            x ^= x << 13
            x ^= x >> 17
            x ^= x << 5
        return x

    x, out = rng.integers(0, 2**32, 32, dtype=np.uint32), np.zeros((1, 32), np.uint32)
    on.run(on.compile(elementwise([scrambled], x, x, "uint32")), x, x.copy(), out)
    assert_array_equal(out[0], scrambled(x.copy(), None))


def test_ceildiv_and_loops_at_the_limits_of_int32(on):
    top = 2**31 - 1
    loops = [(0, top, 2**29), (-top - 1, top, 2**30), (5, -top - 1, 1), (top, -top, -(2**30))]

    @T.prim_func
    def main(A: T.Tensor((2,), "int32"), Out: T.Tensor((8,), "int64"), n: T.int32):
        with T.Kernel(1, threads=1):
            Out[4], Out[5], Out[6] = T.ceildiv(A[0], 128), T.ceildiv(A[1], A[0]), T.ceildiv(n, 128)
            Out[7] = T.ceildiv(n, n - 1)
            for k, bounds in enumerate(loops):
                for i in range(*bounds):
                    Out[k] += i

    out = np.zeros(8, np.int64)
    on.run(on.compile(main), np.array([top, -top - 1], np.int32), out, top)
    assert out.tolist() == [*(sum(range(*bounds)) for bounds in loops), 2**24, -1, 2**24, 2]


def test_a_value_that_is_used_twice_takes_effect_once(on):
    @T.macro
    def draw(state: T.Ref):
        state += 1
        return state * 2

    @T.prim_func
    def main(Count: T.Tensor((1,), "int32"), Out: T.Tensor((8,), "int32")):
        def ticket():
            return T.atomic_add(Count[0], 1, return_prev=True)

        with T.Kernel(1, threads=1):
            Out[0] = ticket() * 100 + T.align_up(7, ticket())
            Out[1:5] = T.int32x4(0, 1, 2, 3) + ticket()
            Out[5], Out[6] = T.index_to_coordinates(ticket(), (9, 4))
            state = T.alloc_var("int32")
            Out[7] = draw(state) * 10 + draw(state)

    count, out = np.array([2], np.int32), np.zeros(8, np.int32)
    on.run(on.compile(main), count, out)
    assert count[0] == 6 and out.tolist() == [209, 4, 5, 6, 7, 1, 1, 24]


def test_floats_saturate_in_integers(on):
    if on.kind not in ("cpu", "cuda"):
        pytest.skip("only NVIDIA defines it")
    values, types = [np.inf, -np.inf, 1e20, -1e20, 2.0**31, -2.5, np.nan], ["int32", "uint32", "int64", "uint64"]

    @T.prim_func
    def main(A: T.Tensor((7,), "float32"), Out: T.Tensor((2, 4, 7), "uint64")):
        with T.Kernel(1):
            for i in T.Parallel(7):
                for row, dtype in enumerate(types):
                    Out[0, row, i], Out[1, row, i] = A[i].astype(dtype), A[i].astype("float64").astype(dtype)

    out = on.run(on.compile(main, out_idx=1), np.array(values, np.float32))
    for is_double, row in np.ndindex(2, 4):
        info = np.iinfo(types[row])
        of_nan = 2 ** (info.bits - 1) if is_double or info.bits == 64 else 0
        want = [int(min(max(value, info.min), info.max)) for value in values[:-1]] + [
            info.min or of_nan if of_nan else 0
        ]
        assert out[is_double, row].astype(types[row]).tolist() == want


def test_a_shift_by_the_width_or_more_moves_every_bit_out(on):
    types, counts = ["int8", "int32", "uint32", "int64", "uint64"], [3, 31, 32, 33, 63, 64, 100]

    @T.prim_func
    def main(Counts: T.Tensor((7,), "int32"), Out: T.Tensor((5, 2, 7), "int64")):
        with T.Kernel(1):
            for i in T.Parallel(7):
                for row, dtype in enumerate(types):
                    value, count = T.cast(-77, dtype), T.cast(Counts[i], dtype)
                    Out[row, 0, i], Out[row, 1, i] = value << count, value >> count

    out = on.run(on.compile(main, out_idx=1), np.array(counts, np.int32))
    for row, dtype in zip(out, types, strict=True):
        value, by = np.array(-77).astype(dtype), np.array(counts, dtype)
        np.testing.assert_array_equal(row.astype(dtype), [value << by, value >> by])


def test_lanes_match_on_narrow_floats(on):
    @T.prim_func
    def main(Out: T.Tensor((32,), "uint32")):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            Out[lane] = T.match_any_sync(T.cast(lane % 2 * 0.5, "float16"))

    assert on.run(on.compile(main, out_idx=0)).tolist() == [0x55555555, 0xAAAAAAAA] * 16
