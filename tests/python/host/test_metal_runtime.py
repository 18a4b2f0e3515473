"""The path to an Apple GPU, against a stand-in for torch.mps."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from host_kernels import add, scale, two_steps
from tilelang.__main__ import main
from tilelang.autotuner import AutoTuner, set_autotune_inputs
from tilelang.engine import callback
from tilelang.errors import ArgumentError, Error, ToolchainError
from tilelang.jit.adapter.libgen import LibraryGenerator
from tilelang.profiler import do_bench
from tilelang.utils import device

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has the real one")
X = torch.arange(300.0)


@pytest.fixture
def mps(monkeypatch):
    from mock_mps import Mps

    monkeypatch.setattr(callback, "_registered", {})
    monkeypatch.setattr(device, "GPU_KINDS", ("metal",))
    return Mps(monkeypatch)


def compiled(func, out_idx=None):
    return tilelang.JITKernel(func, out_idx, "torch", "metal")


def test_without_a_gpu_there_is_source_but_no_call(tmp_path):
    kernel = tilelang.compile(add(), 2, target="metal")
    assert "kernel void add" in kernel.get_kernel_source(kernel_only=False) and kernel.execution_backend == "torch"
    assert kernel.resource_usage == {} and kernel.explain().kernels[0].threads == 32
    with pytest.raises(ToolchainError, match=r"(?s)torch\.mps, which is not available.*simulator"):
        kernel(torch.ones(4, 32), torch.ones(4, 32))
    with pytest.raises(Error, match="cannot be exported as a library"):
        kernel.export_library(tmp_path / "kernel.so")
    with pytest.raises(ValueError, match="a library cannot be built"):
        LibraryGenerator("metal").compile_lib()
    assert not list(tmp_path.iterdir())


def test_sizes_scalars_offsets_and_outputs(mps):
    kernel, x = tilelang.JITKernel(scale(), 2), X.to("mps")
    assert kernel.target.kind.name == "metal" and len(mps.compiled) == 1
    for part, variants in ((x, 1), (x[4:], 1), (x[1:], 2), (x[:0], 2)):
        result = kernel(part, 2)
        assert result.device.type == "mps" and torch.equal(result.cpu(), part.cpu() * 2)
        assert len(mps.compiled) == variants
    assert len(mps.launched) == 3

    assert compiled(scale())(x[:100], -1.0, x[200:]) == []  # two parts of one buffer
    assert torch.equal(x.cpu()[200:], -X[:100])
    with pytest.raises(ArgumentError, match="overlap for A and B"):
        compiled(scale())(x[:100], 1.0, x[4:104])
    assert compiled(two_steps(), 3)(x[:3], 0.5, 2).tolist() == [2, 6, 10]


def test_strides_and_a_tensor_that_is_left_out(mps):
    rows, step = T.dynamic("rows"), T.dynamic("step")

    @T.prim_func
    def pick(
        A: T.StridedTensor((rows,), (step,), "int32"),
        Unused: T.Tensor((4,), "float32"),
        flip: T.bool,
        wide: T.int64,
        B: T.Tensor((rows,), "int64"),
        C: T.Tensor((1,), "int32"),
    ):
        with T.Kernel(rows, threads=1) as i:
            B[i] = T.if_then_else(flip, -A[i], A[i]) + wide
            if i == 0:
                C[0] = rows

    b, c = compiled(pick, [4, 5])(torch.arange(12, dtype=torch.int32).to("mps")[1::4], None, True, 2**40)
    assert b.tolist() == [2**40 - 1, 2**40 - 5, 2**40 - 9] and c.tolist() == [3]


def test_bad_calls_launch_nothing(mps):
    kernel, x = compiled(scale(), 2), X.to("mps")
    for arguments, message in (
        ((X, 1), "A device_type expected metal, but got cpu"),
        ((X.numpy(), 1), "A device_type expected metal, but got cpu"),
        ((x.half(), 1), "A dtype expected float32, but got float16"),
        ((x[::2], 1), r"A strides\[0\] expected 1"),
        ((x,), "expected 2 inputs"),
    ):
        with pytest.raises(ArgumentError, match=message):
            kernel(*arguments)
    with pytest.raises(ArgumentError, match="a stream cannot be chosen"):
        kernel(x, 1, stream=7)
    mps.max_threads = 32
    with pytest.raises(ToolchainError, match="has 64 threads in a block"):
        kernel(x, 1)
    assert not mps.launched


def test_torch_gets_what_the_callback_returns(mps):
    callback.register_metal_postproc(lambda code, target: code.replace("17.0", "19.0"))
    callback.register_c_postproc(lambda code, target: pytest.fail("there is no launcher to edit"))
    kernel = compiled(scale(offset=17.0), 2)
    assert torch.equal(kernel(X.to("mps"), 1).cpu(), X + 19) and mps.compiled == [kernel.get_kernel_source()]
    callback.register_metal_postproc(lambda code, target: f"#error\n{code}")
    with pytest.raises(ToolchainError, match="the Metal compiler failed on the source above:\nprogram_source"):
        compiled(scale())


def test_timing_tuning_and_the_check(mps, monkeypatch, capsys):
    assert do_bench(lambda: None, _n_warmup=1, _n_repeat=3) > 0 and mps.waits >= 3
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DISABLE_CACHE", "1")
    tuner = AutoTuner(lambda offset: scale(offset=offset), {"offset": [0, 1]}).set_compile_args(2)
    with set_autotune_inputs(X.to("mps"), 2.0):
        result = tuner.set_profile_args(ref_prog=lambda a, s: a * s + 1).run(warmup=1, rep=1)
    assert result.config == {"offset": 1} and result.trials[1].failure
    np.testing.assert_array_equal(result.kernel(X.to("mps"), 2).cpu(), X * 2 + 1)

    assert main(["check", "--only", "bfloat16"]) == 0
    assert "- Device: Mock M1\n" in capsys.readouterr().out
