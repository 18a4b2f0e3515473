"""What the tests of Blackwell's instructions share. Inputs are small whole numbers, so results are exact."""

import ml_dtypes
import numpy as np
import tilelang


def target(arch="sm_100a"):
    return {"kind": "cuda", "arch": arch}


def simulated(program, arch="sm_100a", **configs):
    """The kernel, whose last parameter is its result."""
    return tilelang.compile(program, -1, target=target(arch), execution_backend="simulator", pass_configs=configs)


def source_of(program, arch="sm_100a", **configs):
    with tilelang.transform.PassContext(config=configs):
        return tilelang.lower(program, target(arch)).kernel_source


def remarks_of(kernel):
    return "\n".join(remark.text for remark in kernel.explain().remarks)


def small(rng, *shape, dtype="float16"):
    return rng.integers(0 if dtype == "uint8" else -2, 3, shape).astype(getattr(ml_dtypes, dtype, dtype))


def aligned(array):
    """A copy at a multiple of 32 bytes. NumPy promises only 16."""
    room = np.empty(array.nbytes + 32, "uint8")
    copy = room[-room.ctypes.data % 32 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def product(a, b):
    return a.astype("float64") @ b.astype("float64")
