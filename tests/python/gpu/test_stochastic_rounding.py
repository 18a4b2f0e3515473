"""`T.cast(..., round="rs")`."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from blackwell import simulated, source_of, target
from tilelang.errors import CompileError

COUNT = 4096
STEPS = {"float16": 2**-10, "bfloat16": 2**-7, "float8_e4m3fn": 2**-3, "float8_e5m2": 2**-2, "float4_e2m1fn": 2**-1}


def rounding(dtype, sharing=1):
    @T.prim_func
    def main(X: T.Tensor((COUNT,), "float32"), R: T.Tensor((COUNT,), "uint32"), Y: T.Tensor((COUNT,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(COUNT):
                Y[i] = T.cast(X[i], dtype, round="rs", rbits=R[i // sharing])

    return main


@pytest.mark.parametrize("dtype", STEPS)
def test_neighbours_that_share_bits_round_apart_and_without_bias(rng, dtype):
    step, sharing = STEPS[dtype], 2 if "16" in dtype else 4
    x = np.repeat([1 + step / 4, -1 - step / 4], COUNT // 2).astype("float32")
    x[:4] = 1, 3e38, -np.inf, 0
    y = simulated(rounding(dtype, sharing))(x, rng.integers(0, 2**32, COUNT, "uint32"))
    largest = float(ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype)).max)
    assert (y[0], y[2], y[3]) == (1, -largest, 0) and y[1] <= largest
    went_up = np.abs(y[4:]) > 1
    np.testing.assert_array_equal(y[4:], np.sign(x[4:]) * (1 + step * went_up))
    np.testing.assert_allclose(went_up.reshape(-1, sharing).mean(0), 1 / 4, atol=0.05)
    assert np.mean(went_up[::2] & went_up[1::2]) < 1 / 8


def test_a_value_with_bits_of_its_own_adds_the_lower_ones(rng):
    x, bits = rng.standard_normal(COUNT, "float32"), rng.integers(0, 2**16, COUNT, "uint32")
    expected = ((x.view("uint32") + bits) & 0xFFFF0000).view("float32")
    np.testing.assert_array_equal(simulated(rounding("bfloat16"))(x, bits), expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", STEPS)
def test_it_compiles_to_a_cubin(dtype):
    assert "Used" in tilelang.compile(rounding(dtype, 4), target=target()).compile_log


def test_other_targets_and_types_are_refused():
    with pytest.raises(CompileError, match="sm_90a has no stochastic rounding"):
        source_of(rounding("float16"), "sm_90a")
    with pytest.raises(TypeError, match="stochastic rounding gives no int8"):
        rounding("int8")
