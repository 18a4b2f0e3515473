"""Every scalar operation and cast, on every dtype: the constant folder and each target agree with NumPy."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T

COUNT = 256
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "int4"]
SMALL_FLOATS = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def bits_of(values):
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def from_bits(bits, name):
    return bits.astype(f"u{numpy_type(name).itemsize}").view(numpy_type(name))


def rounded(values, name):
    """float64 values in a float type, by one rounding. Types of 8 bits and fewer saturate."""
    if name in ("float64", "float32", "float16"):
        return values.astype(name)
    info = ml_dtypes.finfo(numpy_type(name))
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant)
    values = np.rint(values / step) * step
    return (np.clip(values, -float(info.max), float(info.max)) if name in SMALL_FLOATS else values).astype(info.dtype)


def wrapped(values, name):
    """Python integers in an integer type."""
    return from_bits(np.array([int(v) % 2 ** T.dtype(name).bits for v in values], np.uint64), name)


def samples(rng, name):
    """The type's edges, then moderate values, then any bits."""
    if name == "bool":
        return rng.random(COUNT) < 0.5
    anything = from_bits(rng.integers(0, 2 ** T.dtype(name).bits, COUNT, np.uint64), name)
    if name in INTEGERS:
        info = ml_dtypes.iinfo(numpy_type(name))
        chosen = wrapped([0, 1, -1, info.min, info.max, *rng.integers(-40, 40, 100)], name)
    else:
        info = ml_dtypes.finfo(numpy_type(name))
        edges = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, info.max, info.min, info.smallest_subnormal, math.inf, -math.inf]
        near_ties = [1 + 2.0**-k + d for k in (2, 3, 4, 8, 11) for d in (0, 2.0**-22, 2.0**-40, -(2.0**-40))]
        moderate = rng.standard_normal(150) * 10 ** rng.uniform(-2, 2, 150)
        chosen = rounded(
            np.array([*edges, *near_ties, *moderate, 0 if name == "float4_e2m1fn" else math.nan], float), name
        )
    anything[: len(chosen)] = chosen
    return rng.permutation(anything)


@dataclass
class Case:
    label: str
    function: Any
    operands: list
    want: np.ndarray
    where: Any = True  # the elements for which a result is defined
    ulps: int = 0

    def check(self, got, where=True):
        assert got.dtype == self.want.dtype, self.label
        if self.want.dtype.name in FLOATS + SMALL_FLOATS + ["float8_e8m0fnu"]:
            a, b, info = got.astype(float), self.want.astype(float), ml_dtypes.finfo(got.dtype)
            if self.ulps:  # one step above the largest value is infinity
                a, b = np.clip([a, b], float(info.min), float(info.max))
            slack = self.ulps * np.maximum(np.abs(b) * float(info.eps), float(info.smallest_subnormal))
            good = (a == b) | (np.isnan(a) & np.isnan(b)) | (np.isfinite(b) & (np.abs(a - b) <= slack))
        else:
            good = got == self.want
        for i in np.flatnonzero(~good & self.where & where)[:1]:
            pytest.fail(f"{self.label}{tuple(x[i] for x in self.operands)} gave {got[i]}, not {self.want[i]}")


def integer_cases(rng, name):
    a, b, width = samples(rng, name), samples(rng, name), T.dtype(name).bits
    divisor = wrapped([d if d not in (0, -1) else 3 for d in map(int, b)], name)
    shift = wrapped(rng.integers(0, width, COUNT), name)
    constant = T.dtype(name)

    def toward_zero(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    rows = [
        *((f.__name__, f, f, [a, b]) for f in (operator.add, operator.sub, operator.mul)),
        *((f.__name__, f, f, [a, b]) for f in (operator.and_, operator.or_, operator.xor)),
        *((f.__name__, f, f, [a, divisor]) for f in (operator.floordiv, operator.mod)),
        *((f.__name__, f, f, [a, shift]) for f in (operator.lshift, operator.rshift)),
        *((f.__name__, f, f, [a]) for f in (operator.neg, operator.invert)),
        *((f"// {d}", lambda x, d=d: x // constant(d), lambda x, d=d: x // d, [a]) for d in (4, 7)),
        *((f"% {d}", lambda x, d=d: x % constant(d), lambda x, d=d: x % d, [a]) for d in (4, 7)),
        ("truncdiv", T.truncdiv, toward_zero, [a, divisor]),
        ("truncmod", T.truncmod, lambda x, y: x - y * toward_zero(x, y), [a, divisor]),
        ("min", T.min, min, [a, b]),
        ("max", T.max, max, [a, b]),
        ("abs", T.abs, abs, [a]),
        ("popcount", lambda x: T.popcount(x).astype(name), lambda x: (x % 2**width).bit_count(), [a]),
        ("clz", lambda x: T.clz(x).astype(name), lambda x: width - (x % 2**width).bit_length(), [a]),
    ]
    for label, function, reference, operands in rows:
        want = wrapped([reference(*map(int, xs)) for xs in zip(*operands, strict=True)], name)
        yield Case(f"{name} {label}", function, operands, want)
    for f in (operator.lt, operator.ge, operator.eq):
        yield Case(f"{name} {f.__name__}", f, [a, b], f(a, b))
    product = wrapped([int(x) * int(y) for x, y in zip(a, b, strict=True)], name if width >= 32 else "int32")
    yield Case(f"{name} square's sign", lambda x, y: T.cast(x * y, "float32") < 0, [a, b], product.astype(float) < 0)


def float_cases(rng, name):
    a, b = samples(rng, name), samples(rng, name)
    x, y = a.astype(float), b.astype(float)
    away = np.where(np.abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))
    rows = [
        *((f, [a, b], f(x, y), 0) for f in (operator.add, operator.sub, operator.mul)),
        (operator.neg, [a], -x, 0),
        (T.min, [a, b], np.fmin(x + 0, y + 0), 0),
        (T.max, [a, b], np.fmax(x + 0, y + 0), 0),
        (T.abs, [a], np.abs(x), 0),
    ]
    if name in FLOATS:
        exact = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "nearbyint": np.rint, "sqrt": np.sqrt}
        close = {"exp10": lambda v: 10**v, "rsqrt": lambda v: 1 / np.sqrt(v), "erf": np.vectorize(math.erf)}
        close |= {
            f: getattr(np, f)
            for f in ["exp", "exp2", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
        }
        close |= {f"a{f}": getattr(np, f"arc{f}") for f in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
        rows += [(getattr(T, f), [a], reference(x), 0) for f, reference in exact.items()]
        rows += [(getattr(T, f), [a], reference(x), 4) for f, reference in close.items()]
        rows += [
            (operator.truediv, [a, b], x / y, 0),
            (lambda v: T.round(v, "ties-away-from-zero"), [a], away, 0),
            (T.fmod, [a, b], np.fmod(x, y), 0),
            (T.copysign, [a, b], np.copysign(x, y), 0),
            (T.nextafter, [a, b], np.nextafter(a, b).astype(float), 0),
            (T.atan2, [a, b], np.arctan2(x, y), 4),
            (T.hypot, [a, b], np.hypot(x + 0, y + 0), 4),
            (T.pow, [a, b], np.power(x + 0, y + 0), 4),
            (T.ieee_mul, [a, b], x * y, 0),
            (T.ieee_fdiv, [a, b], x / y, 0),
        ]
    # A signalling NaN may or may not be skipped, and which sign a NaN has is open.
    quiet = ~np.isnan(x) & ~np.isnan(y) | (bits_of(a) == bits_of(rounded(np.array([math.nan]), name)))
    for function, operands, want, ulps in rows:
        where = quiet if function in (T.min, T.max, T.hypot, T.pow, T.copysign) else True
        yield Case(f"{name} {function.__name__}", function, operands, rounded(want, name), where, ulps)
    for f in (operator.lt, operator.le, operator.gt, operator.eq, operator.ne):
        yield Case(f"{name} {f.__name__}", f, [a, b], f(x, y))
    for f in ("isnan", "isinf", "isfinite"):
        yield Case(f"{name} {f}", getattr(T, f), [a], getattr(np, f)(x))


def cast_cases(rng, source):
    a = samples(rng, source)
    x = a.astype(float)
    for name in ["bool", *INTEGERS, *FLOATS, *SMALL_FLOATS]:
        where = True
        if name == source:
            want = a
        elif name == "bool":
            want = x != 0
        elif name not in INTEGERS:
            # Integers reach the narrow floats through float32.
            through = a.astype("float32").astype(float) if source in INTEGERS and name != "float64" else x
            want, where = rounded(through, name), ~np.isnan(x) | (name != "float4_e2m1fn")
        elif source in INTEGERS:
            want = wrapped(a, name)
        else:
            info = ml_dtypes.iinfo(numpy_type(name))
            where = (x > float(info.min) - 1) & (x < float(info.max))
            want = wrapped(np.where(where, x, 0), name)
        yield Case(f"{source} to {name}", lambda v, name=name: T.cast(v, name), [a], want, where)


def scale_cases(rng, name):
    every = from_bits(np.arange(COUNT), name)
    yield Case("e8m0 to float32", lambda v: T.cast(v, "float32"), [every], every.astype("float32"))
    sizes = np.exp2(rng.uniform(-125, 126, COUNT)).astype("float32")
    yield Case("float32 to e8m0", lambda v: T.cast(v, name), [sizes], sizes.astype(every.dtype))


def cases_of(rng, names):
    for name in names:
        if name == "float8_e8m0fnu":
            yield from scale_cases(rng, name)
            continue
        yield from cast_cases(rng, name)
        if name != "bool":
            yield from (integer_cases if name in INTEGERS else float_cases)(rng, name)


@T.macro
def put(Out, row, i, value):
    Out[row, i] = value


def evaluate(on, cases, **options):
    """Run all cases in one kernel. Values cross in and out as their bits, so any dtype can."""
    if on.kind == "metal":
        cases = [case for case in cases if all(x.dtype != np.float64 for x in (case.want, *case.operands))]
    inputs = list({id(x): x for case in cases for x in case.operands}.values())
    rows = {id(x): row for row, x in enumerate(inputs)}

    def unsigned(dtype):
        return f"uint{T.dtype(dtype).bits}"

    def operand(In, x, i):
        bits, name = In[rows[id(x)], i], x.dtype.name
        return bits != 0 if name == "bool" else T.reinterpret(T.cast(bits, unsigned(name)), name)

    def compute(In, Out, i):
        for row, case in enumerate(cases):
            value = case.function(*(operand(In, x, i) for x in case.operands))
            assert value.dtype == case.want.dtype.name, case.label
            put(Out, row, i, value if value.dtype == "bool" else T.reinterpret(value, unsigned(value.dtype)))

    @T.prim_func
    def main(In: T.Tensor((len(inputs), COUNT), "uint64"), Out: T.Tensor((len(cases), COUNT), "uint64")):
        with T.Kernel(1, threads=COUNT):
            compute(In, Out, T.get_thread_binding())

    out = np.zeros((len(cases), COUNT), np.uint64)
    on.run(on.compile(main, **options), np.stack([bits_of(x) for x in inputs]), out)
    for case, bits in zip(cases, out, strict=True):
        case.check(from_bits(bits, case.want.dtype.name))


GROUPS = {
    "narrow_integers": ["bool", "int4", "int8", "uint8", "int16", "uint16"],
    "wide_integers": ["int32", "uint32", "int64", "uint64"],
    "small_floats": [*SMALL_FLOATS, "float8_e8m0fnu"],
    "halves": ["float16", "bfloat16"],
    "floats": ["float32", "float64"],
}


@pytest.mark.parametrize("group", GROUPS)
def test_kernels_agree_with_numpy(on, rng, group):
    evaluate(on, list(cases_of(rng, GROUPS[group])))


@pytest.mark.parametrize("group", GROUPS)
def test_folded_constants_agree_with_numpy(rng, group):
    folded = 0
    for case in cases_of(rng, GROUPS[group]):
        got, known = case.want.copy(), np.zeros(COUNT, bool)
        for i in np.flatnonzero(np.broadcast_to(case.where, COUNT))[:24]:
            result = case.function(*(T.dtype(x.dtype.name)(x[i].item()) for x in case.operands))
            if hasattr(result, "value"):
                got[i], known[i] = result.astype(result.dtype).value, True
        case.check(got, known)
        folded += known.sum()
    assert folded > 0


def test_literals_keep_their_bits(on, rng):
    cases = []
    for name in ["int4", "int8", "int32", "int64", "uint64", *FLOATS, *SMALL_FLOATS]:
        info = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(numpy_type(name))
        edges = [] if name in INTEGERS else [float(info.smallest_subnormal), -1.5]
        edges += [math.inf, -math.inf, math.nan] if name in FLOATS else []
        for value in np.array([info.min, info.max, *edges], numpy_type(name)):
            constant = T.dtype(name)(value.item())
            cases.append(
                Case(f"{name} {value}", lambda _, c=constant: c, [samples(rng, "bool")], np.full(COUNT, value))
            )
    evaluate(on, cases)


def test_directed_rounding(on, rng):
    a, b = rng.uniform(1, 2, (2, COUNT)).astype("float32")
    exact, near = a.astype(float) * b, a * b
    below = np.where(near > exact, np.nextafter(near, np.float32(0)), near)
    above = np.where(near < exact, np.nextafter(near, np.float32(9)), near)
    cases = [
        Case(mode, lambda x, y, mode=mode: T.ieee_mul(x, y, mode), [a, b], want)
        for mode, want in {"rn": near, "rz": below, "rd": below, "ru": above}.items()
        if mode == "rn" or on.kind in ("cpu", "cuda")
    ]
    cases.append(Case("unfused", lambda x, y, z: T.ieee_sub(T.ieee_mul(x, y), z), [a, b, near], near * 0))
    cases.append(Case("fused", lambda x, y, z: T.ieee_fmaf(x, y, -z), [a, b, near], (exact - near).astype("float32")))
    evaluate(on, cases)


def test_fast_math_stays_close(on, rng):
    a = rng.uniform(2, 8, COUNT).astype("float32")
    cases = [Case(f, getattr(T, f), [a], getattr(np, f)(a), ulps=16) for f in ("exp", "exp2", "log", "log2", "log10")]
    cases.append(Case("fast_rcp", T.fast_rcp, [a], 1 / a, ulps=2))
    evaluate(on, cases, pass_configs={"tl.enable_fast_math": True})
