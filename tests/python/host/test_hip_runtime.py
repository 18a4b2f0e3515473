"""The path to an AMD GPU, against a stand-in for the HIP runtime that runs each launch in the simulator.

A process loads one runtime, so each test has its own.
"""

import textwrap
from pathlib import Path

import pytest
from host_kernels import HERE, compile_cpp, run_python
from tilelang import _core

PRELUDE = """
import ctypes, json, pytest
from tilelang import _core
from tilelang.engine.callback import register_hip_postproc
mock = ctypes.CDLL(os.environ["MOCK_LIBRARY"])
mock.mock_take_events.restype = ctypes.c_char_p
X = np.arange(300, dtype="float32")

def events():
    assert _core.hip_current_device() == 0 and mock.hipGetLastError() == 0
    return [json.loads(line) for line in mock.mock_take_events().splitlines()]

def on_gpu(array, gpu=0, offset=0):
    raw = _core.RawArray(array.dtype.name, array.shape, (), gpu, offset, "hip")
    raw.write(array.tobytes())
    return raw

def fetched(raw):
    return np.frombuffer(raw.read(), raw.layout["dtype"]).reshape(raw.layout["shape"])

sources = []

def simulate_launches():
    '''The source that runs is the last one to be compiled for the kernel's name.'''
    register_hip_postproc(lambda code, target: sources.append((code, target.mcpu)) or code)
    mock.mock_on_launch(simulate)

sizes = ctypes.POINTER(ctypes.c_uint)
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, sizes, sizes, ctypes.c_uint, ctypes.POINTER(ctypes.c_void_p))
def simulate(name, grid, block, shared, arguments):
    name = name.decode()
    source, arch = next(entry for entry in reversed(sources) if f" {name}(" in entry[0])
    count = source.partition(f" {name}(")[2].partition(")")[0].count(",") + 1
    values = [ctypes.string_at(arguments[i], 8) for i in range(count)]
    _core.SimulatedSource(source, name, arch, []).launch(grid[:3], block[:3], (1, 1, 1), shared, values, [], True, 0)
    return 0
"""


@pytest.fixture(scope="module")
def hip_flags():
    roots = [root for root in ("/opt/rocm", "/usr") if Path(root, "include/hip/hip_runtime_api.h").exists()]
    if not roots:
        pytest.skip("needs HIP's headers (libamdhip64-dev)")
    return ["-D__HIP_PLATFORM_AMD__", f"-I{roots[0]}/include"]


@pytest.fixture(scope="module")
def with_mock(hip_flags, tmp_path_factory):
    if not _core.find_hip_compiler([], "gfx942").path:
        pytest.skip("needs a HIP compiler")
    folder = tmp_path_factory.mktemp("mock")
    library = folder / "libamdhip64.so"
    compile_cpp(*hip_flags, "-shared", "-fPIC", HERE / "mock_hip.cc", "-o", library)
    return lambda script, **more: run_python(
        folder, PRELUDE + textwrap.dedent(script), MOCK_LIBRARY=library, TILEWRIGHT_LIBCUDA="/nowhere", **more
    )


def test_declarations_match_the_headers_of_hip(hip_flags):
    compile_cpp(*hip_flags, f"-I{HERE.parents[2]}/src", "-DCHECK_HIP", "-fsyntax-only", HERE / "declarations.cc")


def test_a_missing_runtime_is_named(tmp_path):
    script = """
        import pytest
        from tilelang.__main__ import main
        from tilelang.backend.target import check_hip_availability, resolve_target
        assert resolve_target("hip").mcpu == "gfx942" and not check_hip_availability()
        if tilelang._core.find_hip_compiler([], "gfx942").path:
            with pytest.raises(RuntimeError, match="(?s)HIP runtime was not found.*simulator"):
                tilelang.compile(host_kernels.add(), [0, 1, 2], target="hip")()
        assert main(["check", "--target", "hip"]) == 1
    """
    assert "there is no hip GPU to check" in run_python(tmp_path, script, TILEWRIGHT_LIBAMDHIP="/nowhere")


def test_kernels_run_on_the_device_of_their_tensors(with_mock):
    """The script only loads the stand-in, as torch loads its own copy."""
    with_mock("""
        from tilelang.carver.arch import auto_infer_current_arch
        simulate_launches()
        kernel = tilelang.compile(host_kernels.scale(), 2)
        assert str(kernel.target) == "hip -mcpu=gfx942" and events() == []
        for offset, calls in ((0, ["load", "launch"]), (0, ["launch"]), (4, ["load", "launch"])):
            np.testing.assert_array_equal(fetched(kernel(on_gpu(X, offset=offset), 2, stream=77)), X * 2)
            seen = events()
            assert [event["call"] for event in seen] == calls
            assert (seen[-1]["grid"], seen[-1]["block"], seen[-1]["stream"]) == ([2, 1, 1], [64, 1, 1], 77)
        kernel(on_gpu(X[:0]), 2)
        assert events() == []

        with pytest.raises(RuntimeError, match="could not load code for gfx942 on device 1, a gfx90a"):
            kernel(on_gpu(X, gpu=1), 2)
        older = tilelang.compile(host_kernels.two_steps(), 3, target="hip -mcpu=gfx90a")
        np.testing.assert_array_equal(fetched(older(on_gpu(X[:3], gpu=1), 0.5, 1)), [1, 3, 5])
        assert {event["device"] for event in events()} == {1}

        with pytest.raises(RuntimeError, match="A device_type expected rocm, but got cpu"):
            kernel(X, 2)
        with pytest.raises(RuntimeError, match="A device_type expected cuda, but got rocm:0"):
            tilelang.compile(host_kernels.scale(), 2, target="cuda")(on_gpu(X), 2)
        card = auto_infer_current_arch()
        assert (card.name, card.warp_size, card.compute_max_core, card.smem_cap) == ("Mock gfx942", 64, 304, 65536)
    """)


def test_dropped_kernels_are_unloaded(with_mock):
    with_mock("""
        import gc
        func = host_kernels.scale()
        for _ in range(35):
            tilelang.cache.clear_memory_cache()
            gc.collect()
            tilelang.compile(func, 2)(on_gpu(X), 2, stream=77)
        calls = [event["call"] for event in events()]
        assert (calls.count("load"), calls.count("unload")) == (35, 2)
    """)


def test_foreign_tensors_are_asked_for_the_stream_as_rocm_spells_it(with_mock):
    with_mock("""
        class Foreign:
            def __dlpack_device__(self):
                return 10, 0
            def __dlpack__(self, stream, max_version):
                streams.append(stream)
                capsule = X.__dlpack__()
                address = ctypes.pythonapi.PyCapsule_GetPointer
                address.restype, address.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
                ctypes.c_int.from_address(address(capsule, b"dltensor") + 8).value = 10
                return capsule

        streams, kernel = [], tilelang.compile(host_kernels.scale())
        kernel(Foreign(), 1, Foreign())
        kernel(Foreign(), 1, Foreign(), stream=9)
        assert streams == [0, 0, 9, 9] and [event["stream"] for event in events() if "stream" in event] == [0, 9]
    """)


def test_both_launchers_refuse_what_the_runtime_would_get_wrong(with_mock):
    with_mock('''
        host = _core.Function.parse("""
        func f(y: int32) {
          launch(multiprocessor_count:int32() * y, 1, 1, y,
                 name="k", threads=[256, 2, 1], shared_bytes=64, cooperative=1)
        }""")
        target = _core.hip_target("gfx942")
        settings = _core.BuildSettings(target, False, False, [], [], 0, 0)
        code = _core.Generated('extern "C" __attribute__((global)) void k(int) {}', ["k"], host)
        runner = _core.load(code, _core.build(code, settings), settings)
        launcher = _core.launcher_source(host, [_core.LibraryPart(target, [host], [0] * 4)])
        library = _core.build_library(launcher, [(code, settings)], None)
        for executable in (
            _core.Executable(_core.make_signature(host, code, [], settings), runner, lambda variant: runner),
            _core.load_library(library).executable(host, []),
        ):
            executable.call((1,), 5, True)
            assert events()[1] == dict(
                call="launch", name="k", device=0, grid=[304, 1, 1], block=[256, 2, 1],
                shared=64, cooperative=1, stream=5)
            with pytest.raises(RuntimeError, match="(?s)could not launch k on 608 x 1 x 1 blocks.*resident at once"):
                executable.call((2,), 5, True)
            with pytest.raises(RuntimeError, match="fewer than 2.32 threads"):
                executable.call((60000,), 5, True)
            assert events() == []
    ''')


def test_edited_source_becomes_a_library(with_mock):
    with_mock("""
        from tilelang.jit.adapter.libgen import LibraryGenerator
        from tilelang.jit.adapter.wrapper import TLHIPSourceWrapper
        simulate_launches()
        func = host_kernels.scale(offset=17.0)
        artifact = tilelang.lower(func, "hip")
        edited = artifact.kernel_source.replace("17.0", "19.0")
        generator = LibraryGenerator("hip")
        modules = artifact.device_mod, artifact.host_mod
        wrapper = TLHIPSourceWrapper(tilelang.tvm.IRModule.from_expr(func), edited, "hip", *modules)
        generator.update_lib_code(wrapper.lib_code)
        generator.compile_lib()
        library, result = generator.load_lib(), np.zeros(400, "float32")
        assert generator.get_source_path().endswith(".hip") and library.init() == 0
        nineteen = np.float32(19).tobytes()
        assert nineteen in open(generator.get_lib_path(), "rb").read()

        sources.append((edited, "gfx942"))
        a, b = (ctypes.c_void_p(array.ctypes.data) for array in (X, result))
        assert library.call(a, ctypes.c_float(2), b, len(X), ctypes.c_void_p(3)) == 0, library.get_last_error()
        np.testing.assert_array_equal(result[: len(X)], X * 2 + 19)
        assert events()[-1]["stream"] == 3

        def load(target):
            return tilelang.JITKernel.from_database(func, None, None, generator.libpath, None, target, None, 2, "auto")

        np.testing.assert_array_equal(fetched(load("hip")(on_gpu(X), 3)), X * 3 + 19)
        with pytest.raises(ValueError, match="was built for gfx942"):
            load("cpu")
    """)


def test_the_commands_and_the_tuner_find_the_card(with_mock):
    """The mock's times are 1 ms on the first device and 2 ms on the second."""
    script = """
        from tilelang.__main__ import main
        from tilelang.autotuner import AutoTuner, set_autotune_inputs
        assert main(["info"]) == 0
        assert main(["check", "--only", "elementwise"]) == 1  # nothing runs yet
        simulate_launches()
        assert main(["check", "--only", "atomic add int32"]) == 0

        os.environ["TILEWRIGHT_LIBAMDHIP"] = os.environ["MOCK_LIBRARY"]  # for the workers
        tuner = AutoTuner(lambda offset: host_kernels.scale(offset=offset), dict(offset=range(3))).set_compile_args(2)
        with set_autotune_inputs(np.ones(512, "float32"), 2.0):
            result = tuner.run(warmup=1, rep=2, benchmark_multi_gpu=True)
        assert result.latency == 1 and not any(trial.failure for trial in result.trials)
        assert result.kernel.target.mcpu == "gfx942"
    """
    output = with_mock(script, TILELANG_AUTO_TUNING_DISABLE_CACHE=1, MOCK_EQUAL_CARDS=1)
    assert "Mock gfx942 (gfx942)" in output and "HIP 6.4" in output and "- Device: Mock gfx942" in output
    assert "| WRONG  | nan, 3001 of 3001 wrong |" in output and "1 of 1 passed" in output
