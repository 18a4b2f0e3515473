"""The path to a real GPU, against a stand-in for the driver. A process loads one driver, so each test has its own."""

import importlib.util
import textwrap
from pathlib import Path

import pytest
from host_kernels import HERE, compile_cpp, run_python
from tilelang import _core
from tilelang.env import cuda_wheel_roots

PRELUDE = """
import ctypes, json, pytest
from tilelang import _core
from tilelang.env import cuda_wheel_roots
mock = ctypes.CDLL(os.environ["TILEWRIGHT_LIBCUDA"])
mock.mock_take_events.restype = ctypes.c_char_p

def events():
    assert mock.mock_context_depth() == 0
    return [json.loads(line) for line in mock.mock_take_events().splitlines()]

def expect_arguments(*sizes):
    mock.mock_expect_arguments((ctypes.c_int * len(sizes))(*sizes), len(sizes))

def array(*shape, dtype="float32", gpu=0):
    return _core.RawArray(dtype, shape, (), gpu)
"""


@pytest.fixture(scope="module")
def cuda_include():
    folders = [
        folder for folder in _core.find_cuda_toolkit(cuda_wheel_roots()).headers if Path(folder, "cuda.h").exists()
    ]
    return f"-I{folders[0]}" if folders else pytest.skip("needs cuda.h")


@pytest.fixture(scope="module")
def with_mock(cuda_include, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    compile_cpp(cuda_include, "-shared", "-fPIC", HERE / "mock_cuda.cc", "-o", folder / "libmock.so")
    return lambda script, **more: run_python(
        folder, PRELUDE + textwrap.dedent(script), TILEWRIGHT_LIBCUDA=folder / "libmock.so", **more
    )


def test_driver_declarations_match_cuda_h(cuda_include):
    compile_cpp(cuda_include, f"-I{HERE.parents[2]}/src", "-DCHECK_CUDA", "-fsyntax-only", HERE / "declarations.cc")


def test_dlpack_declarations_match_dlpack_h():
    torch = importlib.util.find_spec("torch") or pytest.skip("needs torch's copy of dlpack.h")
    compile_cpp(
        f"-I{Path(torch.origin).parent}/include", f"-I{HERE.parents[2]}/src", "-fsyntax-only", HERE / "declarations.cc"
    )


def test_a_missing_driver_is_named(tmp_path):
    script = """
        import pytest
        assert tilelang.compile(host_kernels.add()).target.kind.name == "c"
        with pytest.raises(RuntimeError, match="(?s)driver was not found.*simulator"):
            tilelang.compile(host_kernels.add(), [0, 1, 2], target="cuda")()
    """
    run_python(tmp_path, script, TILEWRIGHT_LIBCUDA="/nowhere")


def test_kernels_load_once_for_each_device_and_launch_there(with_mock):
    with_mock("""
        kernel = tilelang.compile(host_kernels.scale(), 2)
        assert kernel.target.arch == "sm_90a" and events() == []
        for gpu, calls in ((1, ["load", "launch"]), (1, ["launch"]), (0, ["load", "launch"])):
            assert kernel(array(1024, gpu=gpu), 2, stream=77).nbytes == 4096
            seen = events()
            assert [(event["call"], event["device"]) for event in seen] == [(call, gpu) for call in calls]
            assert (seen[-1]["grid"], seen[-1]["block"], seen[-1]["stream"]) == ([4, 1, 1], [64, 1, 1], 77)
        kernel(array(0), 2)
        assert events() == []
        with pytest.raises(RuntimeError, match="B device_id expected 0, like A, but got 1"):
            tilelang.compile(host_kernels.scale())(array(4), 2, array(4, gpu=1))

        tilelang.compile(host_kernels.scale(), 2, target="cuda -arch=sm_80")(array(4), 2)
        assert events()[0]["image"] == "ptx"
        with pytest.raises(RuntimeError, match="could not load code for sm_100a on device 0, an sm_90"):
            tilelang.compile(host_kernels.scale(), 2, target="cuda -arch=sm_100a")(array(4), 2)
    """)


def test_dropped_kernels_are_unloaded_unless_a_graph_has_them(with_mock):
    with_mock("""
        import gc
        func, CAPTURED = host_kernels.scale(), 99

        def use_once(gpu=0, streams=(77,)):
            tilelang.cache.clear_memory_cache()
            gc.collect()
            kernel = tilelang.compile(func, 2)
            for stream in streams:
                kernel(array(4, gpu=gpu), 2, stream=stream)
            return [event["device"] for event in events() if event["call"] == "unload"]

        kept = tilelang.compile(func, 2)
        kept(array(4), 2)
        assert not any(use_once(streams=(77, CAPTURED, 77)) for _ in range(40))
        assert [use_once() for _ in range(35)] == [[]] * 33 + [[0]] * 2
        assert use_once(gpu=1) == [] and use_once(streams=[CAPTURED]) == []
        assert use_once() == [0] and use_once(streams=[0]) == [0]
        kept(array(4), 2)
        assert [event["call"] for event in events()] == ["launch"]
    """)


def test_both_launchers_pass_attributes_and_tensor_maps(with_mock):
    with_mock('''
        host = _core.Function.parse("""
        func f[n: int32](A: global bfloat16[n, 128], h: float16, y: int32) {
          launch(multiprocessor_count:int32() * 2, y, 1,
                 tensor_map(address_of(A[...]), 128, n, 256, box=[64, 8], element="bfloat16", swizzle_bytes=128),
                 h, n * 3,
                 name="k", threads=[128, 2, 1], cluster=[2, 1, 1], shared_bytes=200000, cooperative=1, programmatic=1)
        }""")
        target = _core.cuda_target("sm_90a")
        settings = _core.BuildSettings(target, False, False, [], cuda_wheel_roots(), 0, 0)
        code = _core.Generated('extern "C" __global__ void k() {}', ["k"], host)
        runner = _core.load(code, _core.build(code, settings), settings)
        library = _core.build_library(_core.launcher_source([host], target, True), [code], settings, None)
        expect_arguments(8, 2, 4)
        for executable in (
            _core.Executable(_core.make_signature(host, code, [], settings), runner, lambda variant: runner),
            _core.load_library(library).executable(host, []),
        ):
            a = array(40, 128, dtype="bfloat16", gpu=1)
            executable.call((a, 1.5, 3), 5, True)
            executable.call((a, 1.5, 3), 5, True)
            load, encode, launch, again = events()
            assert encode == dict(call="encode", is_bf16=1, extents=[128, 40], strides=[256], box=[64, 8], is_128=1)
            assert launch == again == dict(
                call="launch", name="k", device=1, grid=[264, 3, 1], block=[128, 2, 1], cluster=[2, 1, 1],
                shared=200000, cooperative=1, programmatic=1, stream=5, arguments=[40, 0x3E00, 120])

            executable.call((array(0, 128, dtype="bfloat16", gpu=1), 0, 1), 5, True)
            own_wait, encode, launch = events()
            assert own_wait["stream"] not in (0, 5) and encode["extents"] == [1, 1]
            with pytest.raises(RuntimeError, match="(?s)could not launch k on 264 x 70000 x 1.*first axis"):
                executable.call((a, 0, 70000), 5, True)
    ''')


@pytest.mark.parametrize("mixed", [False, True])
def test_tuning_spreads_over_cards_of_one_kind(with_mock, mixed):
    """The mock's times are 1 ms on the first device and 2 ms on the second."""
    script = f"""
        from tilelang.autotuner import AutoTuner, set_autotune_inputs
        tuner = AutoTuner(lambda offset: host_kernels.scale(offset=offset), dict(offset=range(8))).set_compile_args(2)
        with set_autotune_inputs(np.ones(513, "float32")[1:], 2.0):
            result = tuner.run(warmup=1, rep=2, benchmark_devices=[0, 1])
        assert result.latency == 1 and not any(trial.failure for trial in result.trials)
        assert not {mixed} or all(trial.latency == 1 for trial in result.trials)
    """
    output = with_mock(script, TILELANG_AUTO_TUNING_DISABLE_CACHE=1, **({"MOCK_MIXED_CARDS": 1} if mixed else {}))
    assert ("times from Other GPU would not compare" in output) == mixed
