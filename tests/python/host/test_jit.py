"""`compile`, `jit`, `lower`, the kernel object, and their options."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from host_kernels import add, run_python, scale
from tilelang import PassConfigKey
from tilelang.backend.target import Target, determine_target
from tilelang.engine import callback
from tilelang.errors import CompileError, ToolchainError
from tilelang.transform import pass_config

X = np.arange(40, dtype=np.float32)
SM80 = {"kind": "cuda", "arch": "sm_80"}


def test_a_lazy_function_gives_one_kernel_for_each_set_of_arguments():
    @tilelang.jit(out_idx=-1, target="cpu")
    def make(offset, dtype="float32", unused=()):
        return scale(dtype, offset)

    first = make(1)
    assert make.is_lazy_mode() and first is make(offset=1) is make(1, "float32") is make(1)
    assert make(2) is not first and make(1, unused=[1, {2: 3}]) is make(1, unused=[1, {2: 3}])
    np.testing.assert_array_equal(make(2)(X, 2), X * 2 + 2)
    assert make.compile(1) is first and make.get_kernel_source(1) == first.kernel_source
    assert make.__name__ == make.func.__name__ == "make" and "def make" in make.func_source
    make._kernel_cache.clear()
    make.out_idx = None
    assert make(1).out_idx == []
    for args in ((), (1, 2, 3, 4), (bytearray(),)):
        with pytest.raises(TypeError):
            make(*args)


def test_arguments_that_are_equal_but_not_the_same_get_their_own_kernels(tmp_path):
    traced = []

    @tilelang.jit(target="cpu", debug_root_path=str(tmp_path))
    def make(value):
        traced.append(repr(value))
        return scale()

    values = [0, 0.0, -0.0, False, (1, 2), (1.0, 2), ((True,),), ((1,),)]
    values += [kind(zero) for kind in (np.float16, np.float32, np.float64) for zero in (0.0, -0.0)]
    values += [np.int32(1), np.int32(2), np.int64(1), np.bool_(True), np.bool_(False), (np.int32(1),), (np.int32(2),)]
    for value in values * 2:
        make(value), make(value=value)
    assert traced == list(map(repr, values))
    (tmp_path / "tilelang_jit_kernel_make.c").unlink()
    assert make.par_compile([(5,)])[0].kernel_source == (tmp_path / "tilelang_jit_kernel_make.c").read_text()


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"pass_configs": ["tl.enable_fast_math"]}, TypeError, "pass_configs is a dict"),
        ({"compile_flags": ["-O", 3]}, TypeError, "a string or a list of strings"),
        ({"compile_flags": "-DX='a"}, ValueError, "-DX='a.* cannot be split"),
        ({"target": "cuda -arhc=sm_80"}, AssertionError, "no attribute 'arhc'"),
    ],
)
def test_a_malformed_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        tilelang.compile(scale(), **{"target": "cpu", **options})


def test_unusual_spellings_of_options(tmp_path, monkeypatch):
    header = tmp_path / "with space.h"
    header.write_text("")
    for name in ("TILELANG_SIMULATOR_SEED", "TILELANG_CACHE_LIMIT"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("TILELANG_TMP_DIR", str(tmp_path / "kept"))
    monkeypatch.setenv("TILELANG_CLEANUP_TEMP_FILES", "Off")
    kernel = tilelang.compile(scale(), 2, target="llvm -num-cores=4", compile_flags=["-include", header])
    assert kernel(X, 2)[1] == 2 and list(tmp_path.glob("kept/*/kernel.cc"))
    with pytest.raises(TypeError, match=r"^scale\(\) got an unexpected keyword argument 'A'"):
        kernel(A=X, s=2)
    with pytest.raises(TypeError, match=r"out_idx=\[2\]"):
        tilelang.jit([2])
    monkeypatch.setenv("TILELANG_SIMULATOR_SEED", "any")
    with pytest.raises(ValueError, match="TILELANG_SIMULATOR_SEED must be a whole number"):
        tilelang.compile(scale(), target="cpu")


def test_build_dates_are_numbers_and_the_classes_are_generic():
    assert 20250101 < tilelang.build_date() < 99991231 and tilelang.build_date("0.1.7") is None
    assert tilelang.build_date("0.1.7+cuda.d20250304.git1a2b") == 20250304
    for generic in (tilelang.JITKernel, tilelang.jit.JITImpl, tilelang.autotuner.tuner.AutoTuneImpl):
        assert generic[..., int].__origin__ is generic


def test_an_eager_function_runs(on, tmp_path):
    @tilelang.jit(**on.options, debug_root_path=str(tmp_path))
    def shift(A, by: T.float32, twice: bool = False):
        n = T.const("n")
        A: T.Tensor((n,), "float32")
        B = T.empty((n,), "float32")
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                B[i] = A[i] + by * (2 if twice else 1)
        return B

    np.testing.assert_array_equal(on.run(shift, X, 1), X + 1)
    np.testing.assert_array_equal(on.run(shift, X, by=3), X + 3)
    np.testing.assert_array_equal(on.run(shift, X[:8], 1, twice=True), X[:8] + 2)
    for part, by in ((X, 5), (X[:8], 6), (X, 7), (X[:8], 8)):  # spellings that have been seen
        np.testing.assert_array_equal(on.run(shift, part, by, len(part) == 8), part + by * (1 + (len(part) == 8)))
    assert shift.mode == "eager" and len(shift._kernel_cache) == 2
    assert shift.compile(n=8, twice=True).kernel_source == (tmp_path / "tilelang_jit_kernel_shift.c").read_text()
    with pytest.raises(TypeError, match="by") as caught:
        on.run(shift, X)
    assert not isinstance(caught.value.__context__, KeyError)
    with pytest.raises(ValueError, match="out_idx"):
        tilelang.jit(shift.__wrapped__, out_idx=0)(X, 1)
    with pytest.raises(ValueError, match="out_idx"):
        on.compile(shift.get_tir(n=8), out_idx=2)


def test_what_serving_frameworks_wrap_is_on_the_real_path(monkeypatch):
    seen = []

    def spy(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **keywords: seen.append(name) or real(*args, **keywords))

    @tilelang.jit(target="cpu")
    def fill(A: T.Tensor((40,), "float32"), value):
        with T.Kernel(1):
            T.fill(A, value)

    spy(tilelang.jit.adapter.BaseKernelAdapter, "_legalize_result_idx")
    spy(tilelang.JITKernel, "__init__")
    spy(type(fill), "__call__")
    key, arguments = fill.func.parse_args(a := np.zeros(40, "float32"), value=12.5)
    assert key not in fill._kernel_cache and list(arguments) == ["A"] == list(fill.signature.parameters)[:1]
    fill(a, 12.5)
    assert seen == ["__call__", "__init__", "_legalize_result_idx"] and fill.mode == "eager" and (a == 12.5).all()
    assert fill._kernel_cache[key].adapter.kernels == ["fill_kernel"]


def test_jit_on_a_prim_func_gives_the_adapter():
    adapter = tilelang.jit(out_idx=2, target="cpu")(scale())
    assert isinstance(adapter, tilelang.jit.adapter.BaseKernelAdapter) and "scale" in adapter.get_kernel_source()
    np.testing.assert_array_equal(adapter(X, 3), X * 3)
    with pytest.raises(AssertionError, match="not supported"):
        tilelang.jit(target="gpu")
    with pytest.raises(AssertionError, match="PrimFunc"):
        tilelang.compile(scale)


@pytest.mark.parametrize("backend", ["auto", "TVM_FFI", "nvrtc", "cython", "ctypes", "dlpack", "torch"])
def test_every_backend_name_works(backend):
    kernel = tilelang.compile(scale(), 2, backend, "llvm")
    for call in (kernel, kernel.adapter, kernel.torch_function):
        np.testing.assert_array_equal(call(X, 2), X * 2)


def test_a_repeated_call_runs_no_python_code(tmp_path):
    """In a process of its own, since a class whose `__call__` was ever patched keeps the slower way."""
    script = """
        import tilelang.language as T

        @tilelang.jit(target="cpu")
        def double(A, B):
            A: T.Tensor((40,), "float32")
            B: T.Tensor((40,), "float32")
            with T.Kernel(40, threads=1) as i:
                B[i] = A[i] * 2

        kernel, frames = tilelang.compile(host_kernels.scale(), target="cpu"), []
        x, y = np.ones(40, "float32"), np.zeros(40, "float32")
        double(x, x.copy()), double(x, x.copy())
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
        double(x, y)
        kernel(y, 3, y)
        kernel.adapter(y, 1, y)
        sys.setprofile(None)
        assert frames == [] and y.tolist() == [6] * 40, frames
    """
    run_python(tmp_path, script)


def test_a_call_follows_what_replaces_the_kernels_function(monkeypatch):
    class Negating(tilelang.JITKernel):
        def __call__(self, *args):
            return -super().__call__(*args)

    np.testing.assert_array_equal(Negating(scale(), 2, target="cpu")(X, 2), X * -2)
    kernel = tilelang.JITKernel(scale(), 2, target="cpu")
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "torch_function", lambda *args, **keywords: (args, keywords))
        assert kernel(1) == ((1,), {}) and kernel(stream=2) == ((), {"stream": 2})
    np.testing.assert_array_equal(kernel(X, 2), X * 2)


def test_targets(monkeypatch):
    assert Target("cuda -arch=sm_80") == Target(SM80) == Target("nvidia/nvidia-a100") == Target(str(Target(SM80)))
    assert Target("cpu", host="llvm").host.kind.name == "llvm" and "gpu" in Target("hip -mcpu=gfx90a").keys
    with Target(SM80):
        assert determine_target("auto").attrs["arch"] == "sm_80"
    assert Target.current() is None
    with pytest.raises(ValueError, match="list"):
        Target({"kind": "cuda", "code": "sm_90"})
    with pytest.raises(CompileError, match="webgpu.*not supported"):
        tilelang.compile(add(), target="webgpu")
    for backend in ("triton", "simulator"):
        with pytest.raises(ValueError, match=backend):
            tilelang.compile(add(), target="cpu", execution_backend=backend)
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", '{"kind": "cuda", "arch": "sm_89"}')
    assert tilelang.compile(add()).target.arch == "sm_89"
    monkeypatch.setattr(tilelang.env, "TILELANG_DEFAULT_TARGET", "{")
    with pytest.raises(ValueError, match="JSON"):
        tilelang.compile(add())


def test_undoing_an_override_lets_the_environment_through_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tilelang.env, "TILELANG_VERBOSE", "1")
        assert tilelang.env.get_default_verbose()
    assert not tilelang.env.get_default_verbose()
    monkeypatch.setenv("TILELANG_VERBOSE", "yes")
    assert tilelang.env.get_default_verbose()


def test_pass_configs_are_checked_and_reach_the_compiler():
    switches = {name for name in dir(tilelang._core.Options) if not name.startswith("_")} - {"index_bits", "unaligned"}
    assert switches == {switch for switch, _ in pass_config._SWITCHES.values()}
    configs = {
        PassConfigKey.TL_ENABLE_FAST_MATH: True,
        "tir.disable_vectorize": True,
        "tl.ptxas_register_usage_level": 3,
    }
    kernel = tilelang.compile(scale(), target=SM80, pass_configs=configs)
    assert kernel.pass_configs["tirx.disable_vectorize"] and ".ftz." in kernel._program.binary().ptx
    assert 0 < kernel.n_regs <= 255 and kernel.n_spills == 0 and "\0" not in kernel.compile_log
    with pytest.raises(ValueError, match="did you mean 'tl.enable_fast_math'"):
        tilelang.compile(scale(), target="cpu", pass_configs={"tl.enable_fastmath": True})
    with pytest.raises(TypeError, match="takes bool"):
        tilelang.compile(scale(), target="cpu", pass_configs={"tl.enable_fast_math": "yes"})


@pytest.fixture
def no_callbacks(monkeypatch):
    monkeypatch.setattr(callback, "_registered", {})


def test_nvcc_flags_are_translated(no_callbacks, tmp_path):
    (tmp_path / "extra.h").write_text("#define FROM_HEADER 1\n")
    test = "\n#include <extra.h>\nstatic_assert(A1 + B2 + FROM_HEADER == 4 && sizeof(half_t) == 2);"
    tilelang.register_cuda_postproc(lambda code, target: code + test)
    flags = [
        "-O3 -Wno-deprecated -DA1=1",
        "-D B2=2",
        f"-I '{tmp_path}'",
        "--expt-relaxed-constexpr",
        "--ptxas-options=-v,-O2",
    ]
    assert tilelang.compile(scale(), target=SM80, compile_flags=flags).kernel_source.endswith(test)
    with pytest.raises(ToolchainError, match=r"(?s)__global__.*static assertion failed.*command: nvrtc.*-DA1=5"):
        tilelang.compile(scale(), target=SM80, compile_flags=["-DA1=5 -DB2=0", f"-I{tmp_path}"])


@pytest.mark.needs_cuda_source
def test_a_cuda_callback_edits_what_runs(on_gpu, no_callbacks):
    @callback.register_cuda_postproc_callback
    def flip(code, target):
        assert target.kind.name == "cuda"
        return code.replace("17.0", "19.0")

    np.testing.assert_array_equal(on_gpu.run(on_gpu.compile(scale(offset=17.0), out_idx=2), X, 1), X + 19)
    with pytest.raises(RuntimeError, match="already registered"):
        callback.register_cuda_postproc_callback(False)(flip)
    tilelang.register_cuda_postproc(lambda code, target: None)
    with pytest.raises(TypeError, match="must return"):
        tilelang.lower(scale(), SM80)


def test_the_c_callback_edits_the_launcher_that_runs(no_callbacks):
    tilelang.register_c_postproc(lambda code, target: code.replace("context.launch(", "s += 1; context.launch("))
    kernel = tilelang.compile(scale(), 2, target="cpu")
    assert "s += 1" in kernel.get_host_source() and "s += 1" in kernel.get_kernel_source(kernel_only=False)
    np.testing.assert_array_equal(kernel(X, 2), X * 3)


def test_par_compile_keeps_order_and_can_ignore_errors():
    kernels = tilelang.par_compile(iter([scale(offset=1), None, scale(offset=2)]), 2, target="cpu", ignore_error=True)
    assert [kernel and kernel(X, 0)[0] for kernel in kernels] == [1, None, 2]
    with pytest.raises(AssertionError):
        tilelang.par_compile([None], target="cpu")
    make = tilelang.jit(out_idx=2, target="cpu")(lambda offset: scale(offset=offset))
    assert [kernel(X, 0)[0] for kernel in make.par_compile([(1,), {"offset": 2}], executor="process")] == [1, 2]
    with pytest.raises(ValueError, match="executor"):
        make.par_compile([(1,)], executor="fibre")


def test_threads_compile_and_call_side_by_side():
    def work(offset):
        kernel = tilelang.compile(scale(offset=offset % 3 + 0.25), 2, target="cpu")
        return all((kernel(X, s) == X * s + offset % 3 + 0.25).all() for s in range(200))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_import_starts_nothing(tmp_path):
    script = "assert 'torch' not in sys.modules and 'libcuda' not in open('/proc/self/maps').read()"
    run_python(tmp_path, script, TILELANG_CACHE_DIR=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_missing_tools_are_named(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NVRTC", "/nowhere")
    with pytest.raises(ToolchainError, match=r"(?s)NVRTC.*pip install"):
        tilelang.JITKernel(add(), target=SM80)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(ToolchainError, match=r"(?s)no C\+\+ compiler.*install g\+\+"):
        tilelang.JITKernel(add(), target="cpu")


def test_a_compiler_that_hangs_is_stopped(monkeypatch, tmp_path):
    (tmp_path / "cxx").write_text(f"#!{sys.executable}\nimport time\ntime.sleep(100)\n")
    (tmp_path / "cxx").chmod(0o755)
    monkeypatch.setenv("TILEWRIGHT_CXX", str(tmp_path / "cxx"))
    monkeypatch.setenv("TILELANG_COMPILE_TIMEOUT_SECONDS", "0.2")
    with pytest.raises(RuntimeError, match="timed out after 0.2"):
        tilelang.JITKernel(add(), target="cpu")
    monkeypatch.setenv("TILELANG_COMPILE_TIMEOUT_SECONDS", "-1")
    with pytest.raises(ValueError, match="non-negative"):
        tilelang.JITKernel(add(), target="cpu")


def test_sources_and_code_can_be_shown(tmp_path, capsys):
    kernel = tilelang.compile(scale(), [2], target=SM80)
    assert [p.is_scalar() for p in kernel.params] == [False, True, False] and kernel.out_idx == [2]
    kernel.export_sources(tmp_path / "a/kernel.cu", tmp_path / "a/host.cc")
    kernel.export_ptx(tmp_path / "kernel.ptx")
    assert (tmp_path / "a/kernel.cu").read_text() == kernel.artifact.kernel_source
    assert "int call(" in (tmp_path / "a/host.cc").read_text() and ".entry" in (tmp_path / "kernel.ptx").read_text()
    kernel.show_source("both")
    assert kernel.kernel_source in capsys.readouterr().out
    for refuse in (kernel.export_sources, kernel.get_tuner_result, lambda: kernel.export_sass("")):
        with pytest.raises(ValueError):
            refuse()


def test_an_export_that_fails_raises(tmp_path, monkeypatch):
    kernel, on_cpu = tilelang.compile(scale(), [2], target=SM80), tilelang.compile(scale(), [2], target="cpu")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("tilelang.engine.disassembly.cuda_wheel_roots", list)
    with pytest.raises(tilelang.errors.ToolchainError, match="nvdisasm"):
        kernel.export_sass(tmp_path / "kernel.sass")
    with pytest.raises(ValueError, match="only CUDA"):
        on_cpu.export_ptx(tmp_path / "kernel.ptx")
    assert not list(tmp_path.iterdir())
    with pytest.raises(IsADirectoryError):
        kernel.export_sources(tmp_path)


def test_pass_configs_may_be_keywords():
    def configs_of(**options):
        return tilelang.jit(target="cpu", **options)(scale)().pass_configs

    fast = {"tl.enable_fast_math": True}
    assert configs_of(tl_enable_fast_math=True) == configs_of(**fast) == configs_of(config=fast) == fast
    stated = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: False, "tl.disable_wgmma": True}
    assert configs_of(pass_configs=stated, tl_enable_fast_math=True) == {"tl.disable_wgmma": True, **fast}
    assert tilelang.jit(scale(), target="cpu", tl_enable_fast_math=True).mod.settings.options().fast_math
    for wrong, words in (({"outidx": 1}, "did you mean 'out_idx'"), ({"tl_disable_wgmma": "no"}, "takes bool")):
        with pytest.raises(TypeError, match=words):
            tilelang.jit(**wrong)
    with pytest.raises(ValueError, match="unknown pass config"):
        tilelang.jit(**{"tl.fast": True})


def test_a_function_can_be_pickled():
    func = scale(offset=5.0)
    again = pickle.loads(pickle.dumps(func))
    assert (again.script(), again.attrs) == (func.script(), func.attrs)
    np.testing.assert_array_equal(tilelang.compile(again, target="cpu", out_idx=2)(X, 1), X + 5)
