"""Runs the examples on the GPU if PyTorch has one, and on the CPU with NumPy otherwise."""

import functools
import importlib.util

import numpy as np
import tilelang

_generator = np.random.default_rng(0)


@functools.cache
def has_gpu():
    if importlib.util.find_spec("torch") is not None:
        import torch

        if torch.cuda.is_available():
            return True
    tilelang.env.TILELANG_DEFAULT_TARGET = "cpu"
    return False


def random(*shape, dtype="float16"):
    return _generator.standard_normal(shape).astype(dtype)


def to_device(array):
    if not has_gpu():
        return array
    import torch

    # Through bytes, since PyTorch does not take NumPy's 8-bit floats.
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name)).cuda()


def check(kernel, inputs, *expected, dtype=None, tolerance=2e-3):
    """Run a kernel whose last parameters are its results, compare those, and return its arguments on the device."""
    blanks = [np.full(want.shape, np.nan, dtype or inputs[0].dtype) for want in expected]
    arguments: list = [to_device(array) for array in (*inputs, *blanks)]
    kernel(*arguments)
    results = [result.cpu().numpy() if has_gpu() else result for result in arguments[len(inputs) :]]
    error = np.max(
        [np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in zip(results, expected, strict=True)]
    )
    if not error < tolerance:
        raise SystemExit(f"wrong result: relative error {error:.1e}")
    print(f"correct on the {'GPU' if has_gpu() else 'CPU'}: relative error {error:.1e}")
    return arguments
