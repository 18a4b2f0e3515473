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
        launcher = _core.launcher_source(host, [_core.LibraryPart(target, [host], [0] * 4)])
        library = _core.build_library(launcher, [(code, settings)], None)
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


def test_the_callers_context_is_kept(with_mock):
    with_mock('''
        host = _core.Function.parse("""
        func f(A: global float32[4]) {
          launch(multiprocessor_count:int32(), 1, 1, address_of(A[...]), name="k", threads=[32, 1, 1])
        }""")
        settings = _core.BuildSettings(_core.cuda_target("sm_90a"), False, False, [], cuda_wheel_roots(), 0, 0)
        code = _core.Generated('extern "C" __global__ void k() {}', ["k"], host)
        runner = _core.load(code, _core.build(code, settings), settings)
        executable = _core.Executable(_core.make_signature(host, code, [], settings), runner, lambda variant: runner)

        def launch_in(context, gpu):
            mock.cuCtxPushCurrent_v2(ctypes.c_void_p(context))
            executable.call((array(4, gpu=gpu),), None, True)
            mock.cuCtxPopCurrent_v2(None)
            return [event["grid"][0] if event["call"] == "launch" else event["call"] for event in events()]

        PRIMARY, GREEN = 1, 101
        assert launch_in(GREEN, 0) == ["load", 16] and launch_in(PRIMARY, 0) == ["load", 132]
        assert launch_in(GREEN, 0) == [16] and launch_in(PRIMARY, 0) == [132]
        assert launch_in(GREEN, 1) == ["load", 132]
    ''')


OTHER_LIBRARIES = """
        import contextlib, types, weakref
        tilelang.utils.frameworks.has_torch = lambda: False

        class Foreign:
            "NumPy's memory, which says that it is on the GPU."
            def __init__(self, count):
                self.array, self.told = np.ones(count, "float32"), []
            def __dlpack_device__(self):
                return 2, 0
            def __dlpack__(self, stream, max_version=None):
                self.told.append(stream)
                capsule, get = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
                get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
                ctypes.c_int.from_address(get(capsule, b"dltensor") + 8).value = 2
                return capsule
"""


def test_dlpack_inputs_are_kept_until_their_stream_has_run(with_mock):
    script = """
        import time
        kernel = tilelang.compile(host_kernels.two_steps())
        for stream, told, is_kept in ((None, 1, True), (77, 77, True), (99, 99, False)):  # the last is being captured
            x, y = Foreign(8), Foreign(8)
            memory = weakref.ref(x.array)
            mock.mock_keep_streams_busy(1)
            kernel(x, 1, 0, y, stream=stream)
            assert x.told == [told] and [event["stream"] for event in events()[-2:]] == [stream or 0] * 2
            del x, y
            time.sleep(0.02)
            assert (memory() is not None) == is_kept
            mock.mock_keep_streams_busy(0)
            host_kernels.wait_until(lambda: memory() is None)
        assert "torch" not in sys.modules
    """
    with_mock(OTHER_LIBRARIES + script)


def test_cupy_allocates_outputs_and_scratch_on_the_stream_of_the_launch(with_mock):
    script = """
        streams, taken = [5], []

        @contextlib.contextmanager
        def external(stream, device):
            streams.append(stream)
            yield
            streams.pop()

        def empty(shape, dtype):
            taken.append(streams[-1])
            return Array(shape[0])

        Array = type("ndarray", (Foreign,), {"__module__": "cupy"})
        current = lambda device: types.SimpleNamespace(ptr=streams[-1])
        cuda = types.SimpleNamespace(Device=contextlib.nullcontext, ExternalStream=external, get_current_stream=current)
        sys.modules["cupy"] = types.SimpleNamespace(empty=empty, cuda=cuda)
        kernel = tilelang.compile(host_kernels.two_steps(), 3)
        for x, stream, used in ((Array(8), None, 5), (Array(8), 77, 77)):
            assert isinstance(kernel(x, 1, 0, stream=stream), Array)
            assert taken[-2:] == [used, used] and events()[-1]["stream"] == used
        kernel(Foreign(8), 1, 0, stream=78)
        assert taken[-1] == 78 and events()[-1] == dict(call="free", stream=78)

        other = Foreign(8)
        tilelang.compile(host_kernels.scale())(Array(8), 1, other)
        assert other.told == [5] and "torch" not in sys.modules
    """
    with_mock(OTHER_LIBRARIES + script)


def test_host_mapped_parameters_take_pinned_memory(with_mock):
    with_mock("""
        import tilelang.language as T

        @T.prim_func
        def main(flags: T.Tensor((4,), "float32"), Y: T.Tensor((4,), "float32")):
            T.annotate_restrict_buffers(flags)
            with T.Kernel(1):
                T.copy(flags, Y)

        main = main.with_ir(_core.Function.parse(main.script().replace("may_alias", "host_mapped")))
        kernel, pinned = tilelang.compile(main), np.ones(4, "float32")
        expect_arguments(8)
        kernel(pinned, array(4, gpu=1))
        launch = events()[-1]
        assert (launch["device"], launch["arguments"]) == (1, [pinned.ctypes.data + 4096])
        with pytest.raises(ValueError, match="(?s)flags expected pinned memory, but got pageable.*pin_memory"):
            kernel(np.zeros(4, "float32"), array(4))
        with pytest.raises(ValueError, match="flags is mapped from the host, so it cannot be an output"):
            tilelang.compile(main, 0)
    """)


def test_code_for_another_gpu_is_refused_with_the_reason(with_mock):
    script = """
        import tilelang.language as T

        @T.prim_func
        def large(A: T.Tensor((32768,), "float32")):
            with T.Kernel(1):
                tile = T.alloc_shared((32768,), "float32")
                T.copy(A, tile)
                T.copy(tile, A)

        with pytest.raises(RuntimeError, match="(?s)sm_90a on device 0, an sm_120: .* runs on no other.*target="):
            tilelang.compile(host_kernels.scale(), 2, target="cuda -arch=sm_90a")(array(4), 2)
        with pytest.raises(RuntimeError, match="(?s)needs 131072 bytes of shared memory, and this sm_120 has 101376"):
            tilelang.compile(large, target="cuda -arch=sm_80")(array(32768))
    """
    with_mock(script, MOCK_SM_120=1)


@pytest.mark.slow
def test_a_library_runs_the_newest_architecture_that_suits_the_gpu(with_mock, tmp_path):
    # A launch shows the architecture: only sm_90a has a producer, and sm_86 has room for only three stages.
    path = tmp_path / "gemm.so"
    prelude = f"""
        import tilelang.language as T

        @T.prim_func
        def gemm(A: T.Tensor((128, 1024), "float16"), C: T.Tensor((128, 128), "float32")):
            with T.Kernel(1):
                a, c = T.alloc_shared((128, 128), "float16"), T.alloc_fragment((128, 128), "float32")
                T.clear(c)
                for k in T.Pipelined(8, num_stages=4):
                    T.copy(A[0, k * 128], a)
                    T.gemm(a, a, c, transpose_B=True)
                T.copy(c, C)

        def launch(path={str(path)!r}):
            kernel = tilelang.JITKernel.from_database(gemm, None, None, path, None, "cuda", None, 1, "auto")
            kernel(array(128, 1024, dtype="float16"))
            last = events()[-1]
            return last["block"][0], last["shared"] >> 15
    """
    export = f"""
        tilelang.compile(gemm).export_library({str(path)!r}, archs=["sm_86", "sm_90a", "sm_80", "sm_100"])
        assert launch() == (256, 4)
    """
    with_mock(prelude + export)
    refuse = """
        assert launch() == (128, 3)
        tilelang.compile(gemm, target="cuda").export_library("other.so", archs=["sm_90a", "sm_100a"])
        with pytest.raises(RuntimeError, match="has code for sm_90a, sm_100a, and none of it runs on sm_120"):
            launch("other.so")
    """
    with_mock(prelude + refuse, MOCK_SM_120=1)


def test_an_older_driver_gets_an_nvrtc_that_it_can_run(with_mock):
    script = """
        for root, major in (("new", 13), ("old", 12)):
            os.makedirs(f"{root}/lib", exist_ok=True), os.makedirs(f"{root}/include", exist_ok=True)
            open(f"{root}/lib/libnvrtc.so.{major}", "w").close()
        found, is_old = _core.find_cuda_toolkit(["new", "old"]), os.environ["MOCK_DRIVER_VERSION"] < "13"
        assert found.nvrtc == ("old/lib/libnvrtc.so.12" if is_old else "new/lib/libnvrtc.so.13")
        assert found.headers[0] == ("old/include" if is_old else "new/include")
        if is_old and _core.find_cuda_toolkit(cuda_wheel_roots()).nvrtc_version() > "13":
            with pytest.raises(RuntimeError, match=r"(?s)compiled by CUDA 13.*only CUDA 12.4.*tilewright.cuda12"):
                tilelang.compile(host_kernels.scale(), 2)(array(4), 2)
    """
    for version in (12040, 13000):
        with_mock(script, MOCK_DRIVER_VERSION=version, TILEWRIGHT_NVRTC="")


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
