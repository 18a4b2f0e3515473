"""What the statements of a generated program mean, in NumPy.

All values are whole numbers held in float64, and small enough that any order of summing gives the same result. What
nothing has written is NaN. A program that leaves these bounds is invalid, and is no test of the compiler.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace

import ml_dtypes
import numpy as np


class Invalid(Exception):
    """The program has no single right result."""


LIMITS = {"int8": 128, "int16": 2**15, "float16": 60000}
LIMITS |= {"float8_e4m3fn": 448, "float8_e4m3fnuz": 240, "float8_e5m2fnuz": 57344}


@functools.cache
def numpy_type(dtype):
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


def unwritten(shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, np.nan)


def launch(block: Callable[[int, int, int], None], grid: tuple[int, int]) -> None:
    for number, (y, x) in enumerate(np.ndindex(grid[::-1])):
        block(x, y, number)


def exact(values, limit=2**24):
    if not (abs(values) < limit if isinstance(values, int | float) else (np.abs(values) < limit).all()):
        raise Invalid
    return values


def cast(values, dtype):
    if isinstance(values, int | float) and abs(values) <= 8:  # every type holds these; scalar code has millions
        return float(values)
    return (
        exact(np.asarray(values), LIMITS.get(dtype, 2**24)).astype(np.float32).astype(numpy_type(dtype)).astype(float)
    )


def wrap(values: np.ndarray, dtype: str) -> np.ndarray:
    """The low bits of integers, as a narrow type reads them."""
    return np.asarray(values).astype(np.int64).astype(dtype).astype(np.int64)


def overlap(tensor, corner, shape):
    """The slices of a tensor, and of a tile at `corner`, that meet."""
    spans = [
        (min(max(at, 0), size), min(max(at + n, 0), size))
        for at, n, size in zip(corner, shape, tensor.shape, strict=True)
    ]
    in_tile = [
        slice(max(low - at, 0), max(low - at, 0) + high - low) for at, (low, high) in zip(corner, spans, strict=True)
    ]
    return tuple(slice(*span) for span in spans), tuple(in_tile)


def padded(shape, rank):
    return (1,) * (rank - len(shape)) + tuple(shape)


def load(tensor, corner, shape):
    """Zero beyond the tensor."""
    tile = np.zeros(padded(shape, tensor.ndim))
    inside, part = overlap(tensor, corner, tile.shape)
    tile[part] = tensor[inside]
    return tile.reshape(shape)


def store(tensor, corner, tile, combine=None):
    """What lies beyond the tensor is dropped."""
    tile = tile.reshape(padded(tile.shape, tensor.ndim))
    inside, part = overlap(tensor, corner, tile.shape)
    tensor[inside] = exact(combine(tensor[inside], tile[part]), 2**20) if combine else tile[part]


def product(a, b, c, limit=2**24):
    """The operands must be exact in every type that a tensor core takes."""
    exact(np.abs(exact(a, 1024)) @ np.abs(exact(b, 1024)) + np.abs(c), limit)
    return a @ b + c


def reduce(kind, values, axis, start=None):
    values = np.abs(values) if kind.startswith("abs") else values
    if start is not None:
        values = np.concatenate([values, np.expand_dims(start, axis)], axis)
    exact(np.abs(values).sum(axis))
    return getattr(values, kind.removeprefix("abs"))(axis)


def scan(kind, values, axis, reverse):
    exact(np.abs(values).sum(axis))
    turned = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    return turned((np.add if kind == "cumsum" else np.maximum).accumulate(turned(values), axis))


def contains(tensor, rows, columns):
    """Which of these places a tensor has. An index that is negative throughout might count from the end."""
    if np.max(rows) < 0 or np.max(columns) < 0:
        raise Invalid
    return (rows >= 0) & (rows < tensor.shape[0]) & (columns >= 0) & (columns < tensor.shape[1])


def gather(tensor, rows, columns):
    return np.where(contains(tensor, rows, columns), tensor[rows % tensor.shape[0], columns % tensor.shape[1]], 0)


def scatter(tensor, rows, columns, values, condition):
    rows, columns, values = np.broadcast_arrays(rows, columns, exact(values))
    chosen = contains(tensor, rows, columns) & condition
    tensor[rows[chosen], columns[chosen]] = values[chosen]


# The language's functions of whole numbers, under its names.
whole = SimpleNamespace(
    min=np.minimum,
    max=np.maximum,
    abs=np.abs,
    if_then_else=np.where,
    truncmod=np.fmod,
    truncdiv=lambda a, b: (a - np.fmod(a, b)) // b,
    ceildiv=lambda a, b: -(-a // b),
    int32=np.int64,
    int64=np.int64,
    float32=float,
)
