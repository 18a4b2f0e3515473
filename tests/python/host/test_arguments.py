"""What a call checks, binds and returns."""

import ctypes
import sys

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from host_kernels import add, check_gemm, gemm, scale, two_steps
from tilelang.errors import ArgumentError, CompileError


def on_cpu(func, **options):
    return tilelang.compile(func, target="cpu", **options)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def test_any_length_and_alignment(on, rng):
    kernel = on.compile(scale(), out_idx=-1)
    data = rng.standard_normal(700, np.float32)
    for part in (data[:512], data[1:513], data[3:], data[:1], data[:0]):
        np.testing.assert_array_equal(on.run(kernel, part, 2), part * 2)


def test_tensor_maps_over_ragged_and_empty_tensors(on, rng):
    check_gemm(on, on.compile(gemm(), out_idx=2), rng)


def test_host_control_flow_and_scratch(on, rng):
    kernel = on.compile(two_steps())
    a = rng.integers(-9, 9, 5).astype(np.float32)
    for times in (0, 3, -1):
        b = np.full(5, 77, np.float32)
        assert on.run(kernel, a, 0.1, times, b) == []
        np.testing.assert_array_equal(b, (a + np.float16(0.1)) * 2**times if times >= 0 else 77)
    with pytest.raises(ArgumentError, match=r"n < 1000.*host_kernels\.py"):
        on.run(kernel, ones(1000), 0, 0, ones(1000))


read_only = ones(4, 32)
read_only.flags.writeable = False


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (ones(4, 32, dtype="float16"), "C dtype expected float32, but got float16"),
        (ones(4, 32, dtype=">f4"), "C dtype expected float32, but got >f4"),
        (ones(4, 32, dtype=ml_dtypes.bfloat16), "C dtype expected float32, but got bfloat16"),
        (ones(4, 32, dtype=object), "C dtype expected float32, but got object"),
        (ones(128), "C ndim expected 2, but got 1"),
        (ones(4, 33), r"C shape\[1\] expected 32, but got 33"),
        (ones(4, 64)[:, :32], r"C strides\[0\] expected 32, but got 64"),
        (ones(4, 32)[::-1], r"C strides\[0\] expected 32, but got -32"),
        (np.ndarray((4, 32), "float32", bytearray(513), 1), "C data expected a multiple of 4"),
        (read_only, "C expected a tensor that can be written"),
        (None, "C expected a non-NULL pointer"),
        (3, "C expected a tensor, but got the integer 3"),
        ([1.0], "C expected a tensor, but got list"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(wrong, message):
    with pytest.raises(ArgumentError, match="kernel add input " + message):
        on_cpu(add())(read_only, read_only, wrong)


def test_count_and_device_are_checked():
    with pytest.raises(ValueError, match="Kernel expected 2 inputs, but 3 are provided"):
        on_cpu(add(), out_idx=2)(read_only, read_only, read_only)
    for_gpu = tilelang.compile(add(), out_idx=2, target="cuda -arch=sm_80")
    with pytest.raises(RuntimeError, match="input A device_type expected cuda, but got cpu"):
        for_gpu(read_only, read_only)


def test_validation_can_be_skipped():
    result = on_cpu(add(), out_idx=2)(ones(4, 32).view("int32"), read_only, skip_tensor_validation=True, stream=-1)
    assert (result == 2).all()


@pytest.mark.parametrize(
    ("dtype", "values", "refused"),
    [
        ("int8", [-128, 127, True, np.int64(5)], [128, 1.0, "1", None, ones(1)]),
        ("uint64", [0, 2**64 - 1], [-1, 2**64]),
        ("int64", [-(2**63), 2**63 - 1], [2**63]),
        ("bool", [True, False, 1, np.True_], [0.5]),
        ("float64", [0.1, -3, True, 2**70, np.float32(0.1)], ["1"]),
        ("float16", [0.1, 65504, 1e6, 6e-8, -0.0, np.inf, np.nan, 2049], [None]),
        ("bfloat16", [0.1, -3e38, 1e-40, 257], []),
        ("float8_e4m3fn", [0.3, -448, 2**-9, np.nan], []),
        ("float8_e5m2", [0.3, 57344, 2**-16], []),
    ],
)
def test_scalars_arrive_in_their_type(dtype, values, refused):
    @T.prim_func
    def store(value: T.dtype(dtype), Like: T.Tensor((1,)), Out: T.Tensor((1,), dtype)):
        with T.Kernel(1, threads=1):
            Out[0] = value

    kernel = on_cpu(store, out_idx=2)
    for value in values:
        with np.errstate(over="ignore"):
            assert (
                kernel(value, ones(1)).tobytes() == np.array([value]).astype(getattr(ml_dtypes, dtype, dtype)).tobytes()
            ), value
    for value in refused:
        with pytest.raises(ArgumentError, match="kernel store scalar value expected"):
            kernel(value, ones(1))


def test_symbols_are_solved_and_cross_checked():
    m, n = T.dynamic("m, n")

    @T.prim_func
    def sizes(
        Both: T.Tensor((m + 2 * n,)), First: T.Tensor((m,)), Again: T.Tensor((m,)), Out: T.Tensor((n, m // 2), "int32")
    ):
        with T.Kernel(1, threads=1):
            Out[0, 0] = m * 100 + n

    kernel = on_cpu(sizes, out_idx=3)
    result = kernel(ones(11), ones(5), ones(5))
    assert (result.shape, result[0, 0]) == ((3, 2), 503)
    with pytest.raises(ArgumentError, match=r"Again shape\[0\] expected 5 \(m, as given by First\), but got 6"):
        kernel(ones(11), ones(5), ones(6))
    for length in (12, 3):
        with pytest.raises(ArgumentError, match=rf"Both shape\[0\] expected .*but got {length}"):
            kernel(ones(length), ones(5), ones(5))
    assert kernel(ones(11), None, ones(5))[0, 0] == 503
    with pytest.raises(ArgumentError, match="at least one non-null buffer among First, Again"):
        kernel(ones(11), None, None)
    with pytest.raises(ArgumentError, match="expected m to fit in int32"):
        kernel(np.broadcast_to(ones(1), (1,)), np.lib.stride_tricks.as_strided(ones(1), (2**31,), (4,)), None)


def test_a_symbol_that_nothing_gives_is_an_error():
    with pytest.raises(ArgumentError, match="cannot tell n from its arguments"):
        on_cpu(scale(), out_idx=[0, 2])(1.0)


def test_symbolic_strides(on, rng):
    rows, pitch, step = T.dynamic("rows, pitch, step")

    @T.prim_func
    def gather(A: T.StridedTensor((rows, 8), (pitch, step), "float32"), B: T.Tensor((rows, 8), "float32")):
        with T.Kernel(rows, threads=32) as row:
            for j in T.Parallel(8):
                B[row, j] = A[row, j]

    kernel, data = on.compile(gather, out_idx=1), rng.standard_normal((9, 17), np.float32)
    for view in (data[:, :8], data[:1, 1::2], data.T[:5, :8]):
        np.testing.assert_array_equal(on.run(kernel, view), view)


def test_outputs_come_in_the_order_asked_for(monkeypatch):
    for name in ("torch", "torch._dynamo"):  # a call without tensors would choose torch
        monkeypatch.delitem(sys.modules, name, raising=False)

    @T.prim_func
    def several(
        n: T.int32, A: T.Tensor((), "int32"), B: T.StridedTensor((2, 2), (5, 2), "bfloat16"), C: T.Tensor((6,), "int4")
    ):
        with T.Kernel(1, threads=1):
            A[()] = n
            B[1, 1] = n

    c, a, b = on_cpu(several, out_idx=[-1, 1, 2])(7)
    assert (a.shape, a[()], b.strides, b.dtype, b[1, 1]) == ((), 7, (10, 4), ml_dtypes.bfloat16, 7)
    assert (c.shape, c.dtype) == ((3,), np.int8)
    for out_idx in (4, -5, [1, 1], "1", 0):
        with pytest.raises(ValueError, match="out_idx|output index"):
            on_cpu(several, out_idx=out_idx)


def test_packed_types_take_any_type_of_the_same_size():
    n = T.dynamic("n")

    @T.prim_func
    def unpack(Fixed: T.Tensor((2, 8), "uint4"), Free: T.Tensor((n,), "uint4"), Out: T.Tensor((n,), "int32")):
        with T.Kernel(n, threads=1) as i:
            Out[i] = T.cast(Free[i], "int32") + T.cast(Fixed[1, 7], "int32")

    kernel, fixed = on_cpu(unpack, out_idx=2), np.array([0, 0x10000000], "int32")
    assert kernel(fixed, np.array([0x21, 0x43], "uint8")).tolist() == [2, 3, 4, 5]
    with pytest.raises(ArgumentError, match="Fixed size expected 64 bits of uint4, but got 32"):
        kernel(fixed[:1], ones(2, dtype="uint8"))


def test_a_pointer_takes_a_tensor_or_an_address():
    @T.prim_func
    def bump(p: T.ptr, n: T.int32):
        A = T.make_tensor(p, (n,), "float32")
        with T.Kernel(n, threads=1) as i:
            A[i] += 1

    kernel, data = on_cpu(bump), ones(3)
    kernel(data, 3)
    kernel(data.ctypes.data, 2)
    assert data.tolist() == [3, 3, 2]


class Foreign:
    """A library of which nothing is known but DLPack."""

    def __init__(self, array, old=False):
        self.array, self.old = array, old

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.old and options:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


def from_dlpack(tensor):
    return Foreign(np.from_dlpack(tensor))


@pytest.mark.parametrize("old", [False, True])
def test_any_dlpack_tensor_works_and_comes_back_as_its_kind(old):
    result = on_cpu(scale(), out_idx=2)(Foreign(ones(5), old), 3)
    assert isinstance(result, Foreign) and result.array.tolist() == [3] * 5


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_a_negative_stride_that_was_divided_as_unsigned(dtype):
    class LikeCuPy(Foreign):
        def __dlpack__(self):
            capsule = self.array.__dlpack__()
            pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            strides = ctypes.POINTER(ctypes.c_uint64).from_address(tensor + 32)
            for axis, stride in enumerate(self.array.strides):
                strides[axis] = stride % 2**64 // self.array.itemsize
            return capsule

    data, result = np.arange(32).astype(dtype).reshape(4, 8)[::-1], np.zeros((4, 8), dtype)
    for pitch in (T.dynamic("pitch"), -8):

        @T.prim_func
        def gather(A: T.StridedTensor((4, 8), (pitch, 1), dtype), B: T.Tensor((4, 8), dtype)):
            with T.Kernel(1):
                T.copy(A, B)

        result[:] = 0
        on_cpu(gather)(LikeCuPy(data), result)
        np.testing.assert_array_equal(result, data)


def test_reading_a_tensor_outside_a_kernel_is_refused():
    with pytest.raises(CompileError, match="outside"):

        @T.prim_func
        def peek(A: T.Tensor((1,), "int32")):
            with T.Kernel(A[0], threads=1):
                A[0] = 1

        tilelang.compile(peek, target="cuda -arch=sm_80")
