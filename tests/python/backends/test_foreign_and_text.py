"""Users' C++, printing, assertions, random numbers, and names that C++ would misread."""

import ctypes

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_allclose, assert_array_equal

SOURCE = """
__device__ half_t halve(half_t x) { return half_t(float(x) / 2); }
__device__ void swap_pair(half_t* pair, uint* packed) { *packed = __pack_half2(pair[1], pair[0]); }
__device__ int value(int x) { return x + 1; }
"""


METAL_SOURCE = """
half halve(half x) { return x / 2; }
void swap_pair(device half* pair, device uint* packed) { *packed = as_type<uint>(half2(pair[1], pair[0])); }
int value(int x) { return x + 1; }
"""


def test_calls_into_imported_source(on, rng):
    @T.prim_func
    def main(X: T.Tensor((32, 2), "float16"), Y: T.Tensor((32, 2), "float16"), Packed: T.Tensor((32,), "uint32")):
        with T.Kernel(1, threads=32):
            T.import_source(METAL_SOURCE if on.kind == "metal" else SOURCE)
            t = T.get_thread_binding()
            value = T.call_pure_extern("float16", "halve", X[t, 0])
            Y[t, 0] = value
            Y[t, 1] = T.call_extern("int32", "value", t)
            T.call_extern("handle", "swap_pair", T.address_of(X[t, 0]), T.address_of(Packed[t]))

    x, y, packed = rng.standard_normal((32, 2)).astype("float16"), np.zeros((32, 2), "float16"), np.zeros(32, "uint32")
    on.run(on.compile(main), x, y, packed)
    assert_array_equal(y, np.stack([x[:, 0] / 2, np.arange(1, 33)], 1))
    assert_array_equal(packed.view("float16").reshape(32, 2), x[:, ::-1])


def test_names_that_mean_something_in_cxx(on, rng):
    @T.prim_func
    def größe(int: T.Tensor((32,), "float32"), smem: T.Tensor((32,), "float32"), linux: T.int32):
        with T.Kernel(1, threads=32) as blockIdx:
            threadIdx = T.alloc_shared((32,), "float32")
            for tw_exp in T.Parallel(32):
                expf = int[tw_exp]
                α = T.exp(expf)
                β = α + expf
                __LINE__ = β + linux
                NULL = __LINE__ + blockIdx
                threadIdx[tw_exp] = NULL
            for block_x in T.Parallel(32):
                smem[block_x] = threadIdx[31 - block_x]

    x, y = rng.random(32, "float32"), np.zeros(32, "float32")
    on.run(on.compile(größe), x, y, 3)
    assert_allclose(y, (np.exp(x) + x + 3)[::-1], rtol=1e-6)


MESSAGE = '100%d %s "é"??/ \\ */\n#error'


@pytest.mark.refused(metal="no T.print")
def test_print(on, capfd):
    @T.prim_func
    def main(X: T.Tensor((2,), "float16")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((2,), "float16")
            T.copy(X, tile)
            T.print(tile, msg="tile")
            if T.get_thread_binding() == 5:
                T.print(T.cast(X[1], "int32"), msg=MESSAGE)

    on.run(on.compile(main), np.array([1.5, -2], "float16"))
    ctypes.CDLL(None).fflush(None)
    out = capfd.readouterr().out
    place = "BlockIdx=(0, 0, 0), ThreadIdx=({}, 0, 0)"
    for index, value in enumerate(["1.500000", "-2.000000"]):
        assert out.count(f"msg='tile' {place.format(0)}: buffer=tile, index={index}, dtype=half_t value={value}\n") == 1
    assert out.count(f"msg='{MESSAGE}' {place.format(5)}: dtype=int value=-2\n") == 1


@pytest.mark.refused(metal="no assertions")
def test_device_assert(on, capfd):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32")):
        with T.Kernel(2, threads=32) as b:
            for i in T.Parallel(32):
                T.device_assert(X[b * 32 + i] >= 0, MESSAGE)

    kernel, x = on.compile(main), np.ones(64, "int32")
    on.run(kernel, x)
    if on.device == "cuda":
        return  # a trap would leave the GPU unusable for the other tests
    x[40] = -1
    with pytest.raises(RuntimeError) as failure:
        on.run(kernel, x)
    report = str(failure.value) + capfd.readouterr().out
    assert MESSAGE in report
    assert "test_foreign_and_text.py" in report


# What cuRAND gives for seed 0x1234567890, sequence 2^40 + 7 and offset 1001: curand three times, curand_uniform,
# curand_uniform_double, curand_normal twice, curand_normal_double twice.
CURAND = {
    "curandStatePhilox4_32_10_t": [
        3151176510,
        2389494861,
        1012225764,
        0.42583376169204712,
        0.94711823505349457,
        -1.132053,
        0.2856825,
        0.837722371224198,
        -0.981296166025372,
    ],
    "curandStateXORWOW_t": [
        2461453035,
        3971900553,
        1135300690,
        0.25879865884780884,
        0.92956993039396485,
        -0.1311728,
        0.8278022,
        -0.997564385079245,
        -1.20662839840569,
    ],
    "curandStateMRG32k3a_t": [
        253290459,
        1679124999,
        2876681172,
        0.060941949486732483,
        0.81038545942179885,
        0.5385633,
        0.7938639,
        -1.19999609791603,
        -0.399067885676539,
    ],
}


@pytest.mark.parametrize("generator", CURAND)
@pytest.mark.refused(metal="no cuRAND")
def test_random_numbers_follow_curand(on, generator):
    @T.prim_func
    def main(Out: T.Tensor((32, 9), "float64")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            T.rng_init(0x1234567890, T.cast(t, "int64") + 2**40, 1001, generator=generator)
            for k in T.serial(3):
                Out[t, k] = T.rng_rand()
            Out[t, 3] = T.rng_rand_float()
            Out[t, 4] = T.rng_rand_float(64)
            for k in T.serial(2):
                Out[t, 5 + k] = T.rng_rand_float(dist="normal")
            for k in T.serial(2):
                Out[t, 7 + k] = T.rng_rand_float(64, "normal")

    out = np.zeros((32, 9))
    on.run(on.compile(main), out)
    want = CURAND[generator]
    assert_array_equal(out[7, :5], want[:5])
    assert_allclose(out[7, 5:7], want[5:7], atol=1e-5)
    assert_allclose(out[7, 7:], want[7:], rtol=1e-12)
    assert len(np.unique(out[:, 0])) == 32


def test_source_that_needs_tilelangs_headers_is_told_so(tmp_path):
    header = tmp_path / "helper.h"
    header.write_text("#include <tl_templates/cuda/instruction/wgmma.h>\n")

    @T.prim_func
    def main(X: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            T.clear(X)

    with pytest.raises(tilelang.errors.ToolchainError, match="TileLang's private headers"):
        tilelang.compile(main, target="cuda -arch=sm_90a", compile_flags=["-include", str(header)])
