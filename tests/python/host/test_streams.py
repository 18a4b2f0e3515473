"""Streams, contexts and other libraries' tensors, on a real GPU."""

import weakref

import numpy as np
import pytest
import tilelang.language as T
import torch
from host_kernels import run_python, scale, two_steps, wait_until

BUSY_CYCLES = 400_000_000  # about 0.2 s, so that the host is well ahead of the stream
SM_ID = '__device__ int sm() { int id; asm volatile("mov.u32 %0, %%smid;" : "=r"(id)); return id; }'


def keep_busy(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)


def test_an_output_takes_no_memory_that_another_stream_still_writes(gpu):
    kernel, x, side = gpu.compile(scale(), out_idx=2), torch.ones(1 << 16, device="cuda"), torch.cuda.Stream()
    kernel(x, 1, stream=side.cuda_stream)
    torch.cuda.synchronize()
    keep_busy(torch.cuda.current_stream())
    freed = torch.full_like(x, 7)
    address = freed.data_ptr()
    del freed
    y = kernel(x, 2, stream=side.cuda_stream)
    torch.cuda.synchronize()
    assert y.data_ptr() != address and bool((y == 2).all())


def test_a_dropped_output_or_scratch_overwrites_no_later_tensor(gpu):
    kernel, x, side = gpu.compile(two_steps(), out_idx=3), torch.ones(512, device="cuda"), torch.cuda.Stream()
    kernel(x, 1, 1, stream=side.cuda_stream)
    torch.cuda.synchronize()
    keep_busy(side)
    kernel(x, 1, 1, stream=side.cuda_stream)
    later = [torch.full_like(x, 7) for _ in range(4)]
    torch.cuda.synchronize()
    assert all(bool((tensor == 7).all()) for tensor in later)


def test_an_input_outlives_a_kernel_on_another_stream_and_no_more(gpu):
    kernel, side = gpu.compile(scale()), torch.cuda.Stream()
    x, y = torch.ones(4096, device="cuda"), torch.zeros(4096, device="cuda")
    kernel(x, 1, y)
    torch.cuda.synchronize()
    keep_busy(side)
    kernel(x, 2, y, stream=side.cuda_stream)
    alive = weakref.ref(x)
    del x
    later = torch.full_like(y, 7)
    torch.cuda.synchronize()
    assert bool((y == 2).all()) and bool((later == 7).all())
    wait_until(lambda: alive() is None)


def test_a_chosen_stream_can_be_captured(gpu):
    kernel, side, graph = gpu.compile(scale()), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    x, y = torch.ones(4096, device="cuda"), torch.zeros(4096, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        kernel(x, 3, y, stream=side.cuda_stream)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert bool((y == 3).all())


def test_a_negative_row_stride_takes_no_tensor_map(on):
    if on.device != "cpu" and on.kind != "cuda":
        pytest.skip("torch has no negative strides")
    pitch = T.dynamic("pitch")

    def reversed_rows(stride):
        @T.prim_func
        def main(
            A: T.StridedTensor((64, 128), (stride, 1), "float16"),
            B: T.Tensor((128, 64), "float16"),
            C: T.Tensor((64, 64), "float32"),
        ):
            with T.Kernel(1, threads=128):
                a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
                total = T.alloc_fragment((64, 64), "float32")
                T.clear(total)
                for step in T.Pipelined(2, num_stages=2):
                    T.copy(A[0, step * 64], a)
                    T.copy(B[step * 64, 0], b)
                    T.gemm(a, b, total)
                T.copy(total, C)

        return on.compile(main, out_idx=2)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float16") for shape in ((64, 128), (128, 64)))
    arrays = np if on.device == "cpu" else pytest.importorskip("cupy")
    for stride in (pitch, -128):
        c = reversed_rows(stride)(arrays.asarray(a)[::-1], arrays.asarray(b))
        np.testing.assert_array_equal(c.tolist(), a[::-1].astype("float32") @ b)


def test_a_green_context_is_kept(gpu, tmp_path):
    script = f"""
        import torch, tilelang.language as T
        from cuda.bindings import driver

        def checked(answer):
            assert answer[0] == driver.CUresult.CUDA_SUCCESS, answer[0]
            return answer[1] if len(answer) == 2 else answer[1:]

        @T.prim_func
        def where(ids: T.Tensor((4096,), "int32")):
            with T.Kernel(4096, threads=32) as block:
                T.import_source({SM_ID!r})
                ids[block] = T.call_extern("int32", "sm")

        kernel, ids = tilelang.compile(where, **{gpu.options}), torch.zeros(4096, dtype=torch.int32, device="cuda")
        kernel(ids)
        everywhere = len(set(ids.tolist()))
        device = checked(driver.cuDeviceGet(torch.cuda.current_device()))
        whole = checked(driver.cuDeviceGetDevResource(device, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
        part = checked(driver.cuDevSmResourceSplitByCount(1, whole, 0, 16))[0][0]
        flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
        green = checked(driver.cuGreenCtxCreate(checked(driver.cuDevResourceGenerateDesc([part], 1)), device, flags))
        checked(driver.cuCtxPushCurrent(checked(driver.cuCtxFromGreenCtx(green))))
        kernel(ids)
        checked(driver.cuCtxSynchronize())
        checked(driver.cuCtxPopCurrent())
        assert len(set(ids.tolist())) <= part.sm.smCount < everywhere, (set(ids.tolist()), everywhere)
        kernel(ids)
        assert len(set(ids.tolist())) > part.sm.smCount
    """
    pytest.importorskip("cuda.bindings.driver")
    run_python(tmp_path, script)


def test_cupy_needs_no_torch_for_outputs_or_scratch(gpu, tmp_path):
    pytest.importorskip("cupy")
    script = f"""
        tilelang.utils.frameworks.has_torch = lambda: False
        import cupy
        kernel = tilelang.compile(host_kernels.two_steps(), 3, **{gpu.options})
        x, side = cupy.arange(100, dtype="float32"), cupy.cuda.Stream(non_blocking=True)
        for stream in (None, side.ptr):
            y = kernel(x, 1, 2, stream=stream)
            cupy.cuda.runtime.deviceSynchronize()
            assert isinstance(y, cupy.ndarray) and y.tolist() == [(i + 1) * 4 for i in range(100)]
        assert "torch" not in sys.modules
    """
    run_python(tmp_path, script)


def test_a_jax_input_outlives_the_kernel(gpu, tmp_path):
    pytest.importorskip("jax")
    script = f"""
        import jax, jax.numpy as jnp, torch
        if jax.default_backend() != "gpu":
            sys.exit(0)
        kernel, side = tilelang.compile(host_kernels.scale(), 2, **{gpu.options}), torch.cuda.Stream()
        kernel(jnp.ones(1 << 16), 1).block_until_ready(), jnp.full(1 << 16, 7.0).block_until_ready()
        for stream in (torch.cuda.default_stream(), side):
            with torch.cuda.stream(stream):
                torch.cuda._sleep({BUSY_CYCLES})
            y = kernel(jnp.ones(1 << 16), 2, stream=stream.cuda_stream or None)
            later = [jnp.full(1 << 16, 7.0) for _ in range(8)]
            assert isinstance(y, jax.Array) and float(y.min()) == float(y.max()) == 2
    """
    run_python(tmp_path, script, XLA_PYTHON_CLIENT_PREALLOCATE="false")
