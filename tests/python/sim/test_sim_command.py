"""`python -m tilelang simulate` runs programs that were written for a GPU."""

import importlib.util
import subprocess
import sys

import pytest

GPU_TESTS = """
import subprocess, sys, threading
import pytest, torch, torch.utils.checkpoint
import tilelang, tilelang.language as T, tilelang.testing


@tilelang.jit(out_idx=[1])
def double(n):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=n):
            i = T.get_thread_binding()
            B[i] = A[i]
            A[i] *= 2

    return main


@tilelang.testing.requires_cuda
@tilelang.testing.requires_cuda_compute_version_ge(9)
def test_a_kernel():
    on_host = torch.randn(64)
    a = on_host.cuda()
    kernel = double(64)
    b = kernel(a)
    torch.cuda.synchronize()
    assert "__global__" in kernel.get_kernel_source() and b.is_cuda and not on_host.is_cuda
    torch.testing.assert_close(b, on_host.to("cuda"))
    torch.testing.assert_close(a.cpu(), 2 * on_host)


def test_a_benchmark_calls_once():
    double(64).get_profiler(tilelang.TensorSupplyType.Zero).assert_allclose(lambda a: a)
    calls = []
    tilelang.profiler.do_bench(lambda: calls.append(1))
    assert calls == [1]


def test_queries():
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    assert torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count == 132
    with pytest.raises(tilelang.errors.Error, match="no device cuda:1"):
        torch.ones(1, device="cuda:1")


def test_devices_follow_tensors():
    a = torch.ones(4, 4, device="cuda", dtype=torch.float16)
    for derived in (a[1], a @ a, torch.empty_like(a), torch.zeros(2, device=a.device), a.max(0).indices, a.new_ones(1)):
        assert derived.device == torch.device("cuda:0")
    assert (a @ a).dtype == torch.float16 and a.to("cuda") is a and a.to("cpu", torch.int32).device.type == "cpu"
    assert not torch.zeros(4, 4).copy_(a).is_cuda
    assert torch.ones(1).type_as(a).is_cuda and not a.type_as(torch.ones(1).half()).is_cuda
    layer = torch.nn.Linear(4, 4).to("cuda")
    layer(a.float()).sum().backward()
    assert layer.weight.is_cuda and layer.weight.grad.is_cuda
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
    torch.set_default_device("cuda")
    assert torch.arange(3).is_cuda and torch.get_default_device().type == "cuda"
    torch.set_default_device(None)


def test_autocast_narrows_products_on_the_gpu():
    a = torch.full((1, 1), 1 + 2**-10, device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16):
        narrow, linear = a @ a, torch.nn.Linear(1, 1).cuda()(a.half())
        on_cpu, doubles = a.cpu() @ a.cpu(), a.double() @ a.double()
    assert narrow.is_cuda and narrow.item() == 1 and narrow.dtype == linear.dtype == torch.bfloat16
    assert on_cpu.dtype == (a @ a).dtype == torch.float32 and doubles.dtype == torch.float64


def test_narrow_normal_draws_have_their_tails():
    torch.manual_seed(0)
    x = torch.randn(1 << 20, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    assert x.is_cuda and x.is_leaf and x.dtype == torch.bfloat16
    for draws in (x, torch.randn_like(x), torch.empty_like(x).normal_(0, std=4) / 4):
        assert 4 < draws.max() < 7 and (draws == 0).sum() < 10


def test_generators_streams_and_threads():
    draws = [torch.randn(3, device="cuda", generator=torch.Generator("cuda").manual_seed(1)) for _ in range(2)]
    assert torch.equal(*draws) and isinstance(torch.default_generator, torch.Generator)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.record_event().synchronize()
        draws[0].record_stream(stream)
    assert torch._C._cuda_getCurrentRawStream(0) == torch.cuda.current_stream().cuda_stream
    torch.accelerator.synchronize()
    torch.cuda.set_per_process_memory_fraction(0.5)
    torch.cuda.manual_seed(7)
    assert torch.cuda.initial_seed() == 7
    (thread := threading.Thread(target=lambda: draws.append(torch.ones(1).cuda()))).start()
    thread.join()
    assert draws[2].is_cuda


@pytest.mark.parametrize("devices", [None, "cuda"])
def test_a_custom_operator(devices):
    @torch.library.custom_op(f"simulated::on_{devices}", mutates_args=(), device_types=devices)
    def through_kernel(a: torch.Tensor) -> torch.Tensor:
        assert a.is_cuda
        return double(64)(a.clone()) + torch.ones(64, device=a.device)

    result = through_kernel(torch.ones(64, device="cuda"))
    assert result.is_cuda and (result == 2).all()


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_backward_pass(device):
    class Shifted(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x + torch.ones(4, device=device)

        @staticmethod
        def backward(context, gradient):
            assert gradient.device.type == context.saved_tensors[0].device.type == device
            return gradient + torch.ones(4, device=device)

    x = torch.ones(4, device=device, requires_grad=True)
    again = torch.utils.checkpoint.checkpoint(Shifted.apply, x, use_reentrant=False)
    (3 * again).sum().backward()
    (direct,) = torch.autograd.grad((3 * Shifted.apply(x)).sum(), x)
    assert x.grad.device == direct.device == x.device and x.grad.tolist() == direct.tolist() == [4] * 4


def test_a_child_process():
    subprocess.run([sys.executable, "-c", "import torch, tilelang; assert torch.ones(1).cuda().is_cuda"], check=True)
"""


def simulate(*arguments, cwd=None):
    command = [sys.executable, "-m", "tilelang", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_gpu_test_suite_passes(tmp_path):
    (tmp_path / "test_on_gpu.py").write_text(GPU_TESTS)
    result = simulate("-m", "pytest", "-qs", tmp_path, cwd=tmp_path)
    assert result.returncode == 0 and "12 passed" in result.stdout, result.stdout + result.stderr
    assert "meaningless" in result.stdout


OTHER_VENDOR = """
import sys, torch, tilelang, tilelang.language as T

@tilelang.jit(out_idx=[1], execution_backend="torch")
def reverse(n):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=n):
            B[T.get_thread_binding()] = A[n - 1 - T.get_thread_binding()]

    return main

a = torch.arange(64.0).to(sys.argv[1])
b = reverse(64)(a)
torch.testing.assert_close(b, torch.arange(63.0, -1, -1, device=a.device))
print(reverse(64).target, b.device, bool(torch.version.hip), torch.backends.mps.is_available())
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize(
    ("target", "device", "printed"),
    [
        pytest.param("gfx90a", "cuda", "hip -mcpu=gfx90a cuda:0 True False", marks=pytest.mark.slow),
        ("metal", "mps", "metal mps:0 False True"),
    ],
)
def test_another_vendors_gpu(target, device, printed, tmp_path):
    (tmp_path / "script.py").write_text(OTHER_VENDOR)
    result = simulate(f"--target={target}", "--seed", 3, tmp_path / "script.py", device)
    assert result.stdout.endswith(printed + "\n"), result.stdout + result.stderr


QUERIES = """
import tilelang.carver.arch.driver as driver, torch
from tilelang.backend.target import resolve_backend
gpu = torch.cuda.get_device_properties()
assert (gpu.multi_processor_count, gpu.shared_memory_per_block_optin) == (
    driver.get_num_sms(), driver.get_max_dynamic_shared_size_bytes())
print(gpu.name, torch.cuda.get_device_capability(), driver.get_num_sms(), gpu.shared_memory_per_block_optin // 1024,
      resolve_backend(None, None)[0].arch)
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize(
    ("options", "printed"),
    [
        (["--target=cuda", "--arch=sm_100a"], "NVIDIA B200 (simulated) (10, 0) 148 227 sm_100a"),
        pytest.param(
            ["--arch", "sm_120a"], "NVIDIA GeForce RTX 5090 (simulated) (12, 0) 170 99 sm_120a", marks=pytest.mark.slow
        ),
    ],
)
def test_queries_answer_as_the_chosen_card(options, printed):
    result = simulate(*options, "-c", QUERIES)
    assert result.stdout == printed + "\n", result.stdout + result.stderr


def test_a_script_gets_its_arguments_its_folder_and_its_exit_status(tmp_path):
    (tmp_path / "beside.py").write_text("import sys, tilelang")
    (tmp_path / "script.py").write_text(
        "from beside import *\n"
        "print(__name__, sys.argv[1:], tilelang.env.TILELANG_SIMULATOR_SEED, 'torch' in sys.modules)\n"
        "sys.exit(7)"
    )
    result = simulate("--seed", 5, tmp_path / "script.py", "--seed", "-h")
    assert (result.returncode, result.stdout) == (7, "__main__ ['--seed', '-h'] 5 False\n")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "name a program"),
        (["--seed", "x", "a.py"], "whole number"),
        (["absent.py"], "no file 'absent.py'"),
        (["--target", "cpu", "a.py"], "'cpu' is not a GPU"),
        (["--target=gfx1100", "a.py"], "gfx1100"),
        (["--target"], "--target: "),
        (["--arch", "sm_75", "a.py"], "the choices are sm_90a, sm_100a, sm_120a"),
    ],
)
def test_bad_commands_are_refused(arguments, problem, capsys):
    from tilelang.__main__ import main

    assert main(["simulate", *arguments]) == 2
    assert problem in capsys.readouterr().err
