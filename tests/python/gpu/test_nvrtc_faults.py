"""Forms that NVRTC 13.0 compiles wrongly. Only a card can show that, so the source is checked too."""

import operator

import numpy as np
import pytest
import tilelang
import tilelang.language as T


def cuda_source(func):
    return tilelang.lower(func, "cuda -arch=sm_90a").kernel_source


def bubble(form, dtype):
    @T.macro
    def order(A, at):
        if A[at + 33] < A[at + 32]:
            A[at + 33], A[at + 32] = A[at + 32], A[at + 33]

    @T.prim_func
    def main(A: T.Tensor((96,), "int32"), count: dtype):
        with T.Kernel(1, threads=1):
            for i in T.serial(count):
                if form == "difference":
                    for j in T.serial(i + 1):
                        order(A, i - j)
                elif form == "step":
                    for j in T.serial(i, -1, -1):
                        order(A, j)
                elif form == "rising":
                    for j in T.serial(count):
                        order(A, j + 40 - count)
                else:
                    j = T.alloc_var(dtype, i)
                    while j >= 0:
                        order(A, j)
                        j -= 1

    return main


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("form", ["difference", "step", "rising", "while"])
def test_a_loop_that_compares_neighbours(on, rng, form, dtype):
    a = rng.permutation(96).astype("int32")
    expected = a.copy()
    expected[32:73].sort()
    on.run(on.compile(bubble(form, dtype)), a, 40)
    np.testing.assert_array_equal(a, expected)
    assert "tw_hidden" in cuda_source(bubble(form, dtype))


def test_a_loop_on_one_element_at_a_time_keeps_its_indices():
    @T.prim_func
    def main(A: T.Tensor((96,), "int32"), count: T.int32):
        with T.Kernel(1, threads=1):
            for j in T.serial(count):
                if A[j] < 0:
                    A[j] = 0

    assert "tw_hidden" not in cuda_source(main)


@pytest.mark.parametrize("step", [2, 4])
def test_a_trip_count_that_halves_a_negated_number(on, step):
    @T.prim_func
    def main(A: T.Tensor((5, 16), "int32")):
        with T.Kernel(5, threads=32) as block:
            for k in T.serial(block, 2 * step + 1, step):
                T.sync_threads()
                if T.get_thread_binding() == 0:
                    A[block, k] += 1

    a, expected = np.zeros((2, 5, 16), "int32")
    for block in range(5):
        expected[block, block : 2 * step + 1 : step] = 1
    on.run(on.compile(main), a)
    np.testing.assert_array_equal(a, expected)
    assert "~((block - 1) >> " in cuda_source(main)


def clamped(form, relation):
    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), limit: T.int32, Y: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            x, held = X[i], T.alloc_var("int32")
            if form == "constant":
                held = T.max(0, T.min(x, 40))
            elif form == "run-time":
                held = T.max(T.min(limit, x), 0)
            elif form == "choices":
                below = x if x < limit else limit
                held = 0 if below < 0 else below
            else:
                held = x
                if held > limit:
                    held = limit
                if held < 0:
                    held = 0
            Y[0, i] = held
            Y[1, i] = relation(held, 40 if form == "constant" else limit)

    return main


@pytest.mark.parametrize(
    "relation", [operator.eq, operator.ne, lambda a, b: b - a == 0], ids=["eq", "ne", "difference"]
)
@pytest.mark.parametrize("form", ["constant", "run-time", "choices", "branches"])
def test_a_clamped_value_compared_with_its_limit(on, form, relation):
    x, y = np.arange(-30, 98, dtype="int32"), np.zeros((2, 128), "int32")
    on.run(on.compile(clamped(form, relation)), x, 40, y)
    np.testing.assert_array_equal(y, [x.clip(0, 40), relation(x.clip(0, 40), 40)])
    assert "tw_hidden" in cuda_source(clamped(form, relation))


def test_other_comparisons_stay_visible():
    @T.prim_func
    def main(X: T.Tensor((100,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            Y[i] = X[i] == 40 or T.max(X[i], 0) < 7

    assert "tw_hidden" not in cuda_source(main)


@pytest.mark.parametrize("dtype", ["int16", "int8"])
def test_a_narrow_maximum_compared_with_its_operand(on, dtype):
    @T.prim_func
    def main(X: T.Tensor((128,), dtype), Y: T.Tensor((3, 128), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            x, zero = X[i], T.cast(0, dtype)
            low = T.min(x, zero)
            Y[0, i] = T.max(low, zero) == low
            Y[1, i] = x if T.max(x, zero) != zero else 77
            Y[2, i] = low

    x, y = np.arange(-64, 64, dtype=dtype), np.zeros((3, 128), "int32")
    on.run(on.compile(main), x, y)
    np.testing.assert_array_equal(y, [x >= 0, np.where(x > 0, x, 77), x.clip(max=0)])
    assert "tw_max<int>" in cuda_source(main)


def test_a_negated_int16_wraps_before_it_is_widened(on):
    @T.prim_func
    def main(X: T.Tensor((2,), "int16"), Y: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=2):
            negated = -X[T.get_thread_binding()]
            Y[T.get_thread_binding()] = negated

    y = np.zeros(2, "int32")
    on.run(on.compile(main), np.int16([-32768, 5]), y)
    assert y.tolist() == [-32768, -5]
    assert "(short)tw_hidden(" in cuda_source(main)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_the_operands_of_a_float8_product_are_never_constants(dtype):
    @T.prim_func
    def main(A: T.Tensor((16, 48), dtype), B: T.Tensor((8, 48), dtype), C: T.Tensor((16, 8), "float32")):
        with T.Kernel(1, threads=32):
            c = T.alloc_fragment((16, 8), "float32")
            T.gemm(A, B, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    assert cuda_source(main).count("] ^ tw_unknown_zero())") == 6


def test_no_parameter_is_restricted_where_two_overlap():
    @T.prim_func
    def main(A: T.Tensor((128,), "int32"), B: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            A[i] = i
            T.sync_threads()
            Y[i] = B[127 - i]

    kernel = tilelang.compile(main, target="cuda -arch=sm_90a", execution_backend="simulator")
    a, y = np.zeros((2, 128), "int32")
    kernel(a, a, y)
    assert y.tolist() == list(range(128))[::-1]
    assert ["__restrict__" in kernel._program.source(each) for each in kernel._program._lowered] == [True, False]


def running_products(loop, starts_loaded):
    """Stores the sum so far after each of three GEMMs. The kernel has no branch, so it is one basic block."""

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 16), "float16"), Y: T.Tensor((4, 64, 16), "float16")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 16), "float16")
            total, halves = T.alloc_fragment((64, 16), "float32"), T.alloc_shared((64, 16), "float16")
            T.copy(A, a)
            T.copy(B, b)
            T.clear(total)
            if starts_loaded:
                T.copy(Y[3, :, :], total)
            for step in loop(3):
                T.gemm(a, b, total)
                T.copy(total, halves)
                T.copy(halves, Y[step, :, :], disable_tma=True)

    return main


@pytest.mark.parametrize("starts_loaded", [False, True])
@pytest.mark.parametrize("loop", [T.serial, T.unroll], ids=["serial", "unroll"])
class TestAnAccumulatorThatIsReadAfterEachGemm:
    def test_results(self, on, rng, loop, starts_loaded):
        a, b, y = (rng.integers(-2, 3, shape).astype("float16") for shape in ((64, 64), (64, 16), (4, 64, 16)))
        expected = [a @ b * count + y[3] * starts_loaded for count in (1, 2, 3)]
        on.run(on.compile(running_products(loop, starts_loaded)), a, b, y)
        np.testing.assert_array_equal(y[:3], expected)

    def test_machine_code(self, nvdisasm, tmp_path, loop, starts_loaded):
        kernel = tilelang.compile(running_products(loop, starts_loaded), target="cuda -arch=sm_90a")
        kernel.export_sass(tmp_path / "kernel.sass")
        sass = (tmp_path / "kernel.sass").read_text()
        assert (sass.count("HGMMA"), sass.count("F2FP.F16.F32"), sass.count("WARPGROUP.ARRIVE")) == (12, 12, 3)


@pytest.mark.parametrize(
    "trips, work, remedy",
    [
        (4, "none", ""),
        (4, "scale", ""),
        (4, "read", "fence"),
        (4, "mix", "fence"),
        (8, "read", "rolled"),
        (8, "twice", "fence"),
    ],
)
def test_only_an_accumulator_that_is_read_twice_in_a_basic_block_gets_a_fence(trips, work, remedy):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((2, 64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), "float16")
            c, peaks = (T.alloc_fragment((64, 64), "float32") for _ in range(2))
            T.copy(A, a)
            T.clear(c)
            T.clear(peaks)
            for _step in T.serial(trips):
                for _ in T.unroll(2 if work == "twice" else 1):
                    T.gemm(a, a, c)
                    for i, j in T.Parallel(64, 64):
                        if work == "scale":
                            c[i, j] *= 3
                        elif work == "mix":
                            c[i, j] = peaks[i, j]
                        elif work != "none":
                            peaks[i, j] = T.max(peaks[i, j], c[i, j])
            T.copy(c, C[0, :, :])
            T.copy(peaks, C[1, :, :])

    source = cuda_source(main)
    assert ("tw_assembler_fence" in source) == (remedy == "fence")
    assert ("#pragma unroll 1\n" in source) == (remedy == "rolled")
