"""Libraries that run without Python, the route by hand, the command line and the C++ package."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from host_kernels import HERE, add, check_gemm, compile_cpp, gemm, scale, two_steps
from tilelang import JITKernel, _core, installation
from tilelang.__main__ import main
from tilelang.errors import ToolchainError
from tilelang.jit.adapter import CachedTextSource, CythonKernelAdapter, TorchDLPackKernelAdapter, utils
from tilelang.jit.adapter.libgen import LibraryGenerator
from tilelang.jit.adapter.wrapper import TLWrapper

X = np.arange(40, dtype=np.float32)
ROOT = HERE.parents[2]


def output_of(*command):
    run = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_a_c_program_calls_the_library(tmp_path):
    tilelang.compile(two_steps(), target="cpu").export_library(tmp_path / "new folder/steps.so")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "new folder/steps.h"
        int main(void) {
          float a[3] = {1, 2, 3}, b[3];
          if (init() || call(a, 0.5f, 2, b, 3)) return 1;
          int status = call(a, 0.5f, 2, b, 1000);
          printf("%g %g %g %d %s", b[0], b[1], b[2], status, get_last_error());
        }
    """)
    library = tmp_path / "new folder/steps.so"
    output_of(_core.host_compiler().path, "-xc", tmp_path / "main.c", "-xnone", library, "-o", tmp_path / "main")
    printed = output_of(tmp_path / "main")
    assert printed.startswith("6 10 14 -1 ") and "n < 1000" in printed
    needed = [line.split()[0] for line in output_of("ldd", library).splitlines()]
    assert not [name for name in needed if "python" in name or "_core" in name]


def test_from_database_loads_an_exported_library(really, tmp_path, monkeypatch):
    kernel, path = really.compile(scale(), out_idx=2), str(tmp_path / "scale.so")
    kernel.export_library(path)
    (tmp_path / "device.cu").write_text("shown")
    rest = (path, kernel.params, kernel.target, None, [2], "tvm_ffi")
    monkeypatch.setenv("TILEWRIGHT_CXX", "/nowhere")
    monkeypatch.setenv("TILEWRIGHT_NVRTC", "/nowhere")
    new = JITKernel.from_database(scale(), "host", CachedTextSource(path=str(tmp_path / "device.cu")), *rest)
    for loaded in (
        new,
        JITKernel.from_database(scale(), "shown", *rest),
        JITKernel.from_database(None, None, "shown", *rest),
    ):
        assert loaded.get_kernel_source() == "shown"
        for data in (X, X[1:]):
            np.testing.assert_array_equal(really.run(loaded, data, 2), data * 2)
    with pytest.raises(RuntimeError, match="A dtype expected float32"):
        really.run(new, X.astype("int32"), 2)
    with pytest.raises(ToolchainError, match="other parameters"):
        JITKernel.from_database(add(), None, None, *rest)


def test_a_library_has_a_variant_for_any_alignment(really, tmp_path, rng):
    kernel, path = really.compile(gemm()), str(tmp_path / "gemm.so")
    kernel.export_library(path)
    check_gemm(really, JITKernel.from_database(gemm(), "", "", path, None, kernel.target, None, 2, "auto"), rng)


def test_a_kernel_that_needs_aligned_tensors_has_a_launcher_that_refuses_others():
    @T.prim_func
    def main(A: T.Tensor((8, 64), "float32"), B: T.Tensor((8, 64), "float32")):
        with T.Kernel(1):
            tile, loaded = T.alloc_shared((8, 64), "float32"), T.alloc_barrier(128)
            T.tma_copy(A, tile, barrier=loaded)
            T.mbarrier_arrive(loaded)
            T.mbarrier_wait_parity(loaded, 0)
            T.copy(tile, B)

    launcher = tilelang.compile(main, execution_backend="simulator").get_host_source()
    assert (
        "if (is_aligned) return run_0(" in launcher
        and "built for tensors whose addresses and rows are aligned" in launcher
    )


def test_two_libraries_with_prefixes_serve_one_program(tmp_path):
    tilelang.compile(two_steps(), target="cpu").export_library(tmp_path / "steps.so", prefix="steps_")

    @T.prim_func
    def negate(X: T.Tensor((3,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(3):
                X[i] = -X[i]

    tilelang.compile(negate, target="cpu").export_library(tmp_path / "negate.so", prefix="negate_")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "negate.h"
        #include "steps.h"
        int main(void) {
          float a[3] = {1, 2, 3}, b[3];
          if (steps_init() || negate_init() || steps_call(a, 0.5f, 2, b, 3) || negate_call(b)) return 1;
          steps_call(a, 0.5f, 2, b, 1000);
          printf("%g %g [%s] %s", b[0], b[2], negate_get_last_error(), steps_get_last_error());
        }
    """)
    libraries = tmp_path / "negate.so", tmp_path / "steps.so"
    output_of(_core.host_compiler().path, "-xc", tmp_path / "main.c", "-xnone", *libraries, "-o", tmp_path / "main")
    printed = output_of(tmp_path / "main")
    assert printed.startswith("-6 -14 [] ") and "n < 1000" in printed
    kernel, x = (
        JITKernel.from_database(negate, None, None, libraries[0], None, "cpu", None, None, "auto"),
        np.ones(3, "f"),
    )
    kernel(x)
    assert (x == -1).all()
    with pytest.raises(ValueError, match="a loaded library"):
        kernel.export_library(tmp_path / "again.so", prefix="again_")


@pytest.mark.skipif(_core.cpu_target("").arch not in ("avx2", "avx512"), reason="needs AVX2")
def test_a_library_runs_the_widest_simd_set_that_the_processor_has(tmp_path):
    @T.prim_func
    def widest(X: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            T.import_source("""
                #if defined(__AVX512F__)
                static int vector_bits() { return 512; }
                #elif defined(__AVX2__)
                static int vector_bits() { return 256; }
                #else
                static int vector_bits() { return 128; }
                #endif
            """)
            X[0] = T.call_extern("int32", "vector_bits")

    path = tmp_path / "widest.so"
    tilelang.compile(widest, target="cpu").export_library(path, archs=["generic", "avx512", "avx2"])
    assert "compiled for generic, avx512, avx2" in path.with_suffix(".h").read_text()
    bits = JITKernel.from_database(widest, None, None, path, None, "cpu", None, 0, "auto")()
    assert bits[0] == {"avx2": 256, "avx512": 512}[_core.cpu_target("").arch]


@pytest.mark.parametrize(
    "archs, words", [(["avx2", "sm_80"], "sm_80 is not an arch"), (["avx2"] * 2, "must differ"), (["x"], "not a known")]
)
def test_the_architectures_of_a_library_must_go_together(tmp_path, archs, words):
    with pytest.raises(ValueError, match=words):
        tilelang.compile(add(), target="cpu").export_library(tmp_path / "add.so", archs=archs)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("prefix", ["a b", "1st", "x(); int y", "tilewright_", "é"])
def test_a_prefix_must_be_an_identifier(tmp_path, prefix):
    with pytest.raises(ValueError, match="C identifier"):
        tilelang.compile(add(), target="cpu").export_library(tmp_path / "add.so", prefix=prefix)
    assert not list(tmp_path.iterdir())


def test_names_that_mean_something_in_c_stay_names(tmp_path):
    size = T.dynamic('a"b*/')

    @T.prim_func
    def init(call: T.Tensor((size,)), restrict: T.int32, errno: T.int32, module: T.bool, run: T.float32):
        with T.Kernel(1, threads=1):
            call[0] = restrict + errno + module + run + size

    tilelang.compile(init, target="cpu").export_library(tmp_path / "init.so")
    output_of(_core.host_compiler().path, "-xc", "-fsyntax-only", tmp_path / "init.h")
    result = np.zeros(2, np.float32)
    JITKernel.from_database(init, "", "", str(tmp_path / "init.so"), None, "cpu", None, None, "auto")(
        result, 1, 2, True, 4
    )
    assert result[0] == 10


def test_the_two_launchers_compute_the_same_on_the_host(tmp_path, rng):
    @T.prim_func
    def sums(a: T.int32, b: T.int64, c: T.uint32, x: T.float32, h: T.bfloat16, Out: T.Tensor((12,), "float64")):
        v0, v1, v2, v3 = a // b, a % b, T.truncdiv(a, b) * 1000 + T.truncmod(a, b), (c << 7) ^ ~c >> 3
        v4, v5, v6 = T.min(a, b) - T.abs(a), T.cast(a * 1000, "int8"), T.if_then_else(a < 0 or x > 1, b, -b)
        v7, v8, v9 = T.exp2(x) / T.max(x, 0.5), T.cast(x * 100, "int32"), T.cast(x, "float16")
        v10, v11 = h * h, T.floor(x) + T.cast(c, "float32")
        with T.Kernel(1, threads=1):
            Out[0], Out[1], Out[2], Out[3], Out[4], Out[5] = v0, v1, v2, v3, v4, v5
            Out[6], Out[7], Out[8], Out[9], Out[10], Out[11] = v6, v7, v8, v9, v10, v11

    kernel = tilelang.compile(sums, -1, target="cpu")
    kernel.export_library(tmp_path / "sums.so")
    loaded = JITKernel.from_database(sums, None, None, str(tmp_path / "sums.so"), None, "cpu", None, -1, "auto")
    for _ in range(100):
        a, b = rng.integers(-50, 50), rng.choice([-7, -1, 3, 2**40])
        args = (a, b, rng.integers(2**32), *rng.normal(0, 3, 2))
        assert kernel(*args)[:2].tolist() == [a // b, a % b]
        np.testing.assert_array_equal(loaded(*args), kernel(*args))


def test_the_route_by_hand(really):
    func, target = scale(offset=17.0), really.options["target"]
    artifact = tilelang.lower(func, target, enable_host_codegen=True)
    np.testing.assert_array_equal(
        really.run(TorchDLPackKernelAdapter(artifact.rt_mod, artifact.params, 2), X, 1), X + 17
    )
    edited = artifact.kernel_source.replace("17.0", "19.0")
    adapter = CythonKernelAdapter(artifact.params, -1, target, func, device_kernel_source=edited)
    np.testing.assert_array_equal(really.run(adapter, X, 1), X + 19)

    wrapper = TLWrapper(target)
    with pytest.raises(AssertionError):
        wrapper.wrap(edited)
    wrapper.assign_optimized_module(tilelang.tvm.IRModule.from_expr(func))
    wrapper.assign_host_module(artifact.host_mod)
    with pytest.raises(ValueError, match="missing: device_mod"):
        wrapper.wrap(edited)
    wrapper.assign_device_module(artifact.device_mod)
    generator = LibraryGenerator(target)
    generator.update_lib_code(wrapper.wrap(edited))
    generator.compile_lib()
    library = generator.load_lib()

    def call(a, b):
        a, b = (ctypes.c_void_p(t.data_ptr() if really.device == "cuda" else t.ctypes.data) for t in (a, b))
        assert library.init() == 0 and library.call(a, ctypes.c_float(2), b, len(X), None) == 0, (
            library.get_last_error()
        )

    result = np.zeros_like(X)
    really.run(call, X, result)
    np.testing.assert_array_equal(result, X * 2 + 19)
    generator.remove_lib()
    assert generator.get_lib_path() is None and Path(generator.get_source_path()).read_text() == generator.lib_code


def test_a_foreign_or_newer_library_is_refused():
    generator = LibraryGenerator("cpu")
    for code, message in (
        ("int x;", "not exported by Tilewright"),
        ('extern "C" int tilewright_format() { return 2; }', "format 2"),
    ):
        generator.update_lib_code(code)
        generator.compile_lib()
        with pytest.raises(ToolchainError, match=message):
            JITKernel.from_database(add(), None, None, generator.libpath, None, "cpu", None, None, "auto")
    generator.update_lib_code("not C++")
    with pytest.raises(RuntimeError, match="error"):
        generator.compile_lib()


def library_of_format_1(path, name, arch, body=""):
    """Has just the symbols that the first release's libraries have, and the host function that it printed."""
    path.with_suffix(".cc").write_text(f"""
        extern "C" {{
        int init() {{ return 0; }}
        const char* get_last_error() {{ return ""; }}
        int tilewright_format() {{ return 1; }}
        const char* tilewright_target() {{ return "{arch}"; }}
        const char* tilewright_function() {{ return R"text({(HERE / f"format_1/{name}.txt").read_text()})text"; }}
        union Input {{ long long integer; double real; float* tensor; }};
        int tilewright_call(const Input* in, int device, void* stream) {{ {body} return 0; }}
        }}
    """)
    compile_cpp("-shared", "-fPIC", path.with_suffix(".cc"), "-o", path)
    return str(path)


def test_libraries_of_the_first_release_open_and_run(tmp_path):
    body = "for (int i = 0; i < in[4].integer; ++i) in[3].tensor[i] = (in[0].tensor[i] + in[1].real) * in[2].integer;"
    path = library_of_format_1(tmp_path / "steps.so", "two_steps", "avx512", body)
    kernel = JITKernel.from_database(two_steps(), None, None, path, None, "cpu", None, 3, "auto")
    np.testing.assert_array_equal(kernel(X, 0.5, 2), (X + 0.5) * 2)
    path = library_of_format_1(tmp_path / "gemm.so", "gemm", "sm_90a")
    kernel = JITKernel.from_database(gemm(), None, None, path, None, "cuda -arch=sm_90a", None, 2, "auto")
    with pytest.raises(RuntimeError, match="A device_type expected cuda"):
        kernel(*np.ones((2, 64, 64), "float16"))


def test_a_library_whose_copy_stopped_early_is_refused(tmp_path):
    path = tmp_path / "add.so"
    tilelang.compile(add(), target="cpu").export_library(path)
    whole, absent = path.read_bytes(), CachedTextSource(path=str(tmp_path / "absent"))
    arguments = (add(), absent, absent, path, None, "cpu", None, 2, "auto")
    assert JITKernel.from_database(*arguments)(*np.ones((2, 4, 32), "float32"))[0, 0] == 2
    for kept in (0, 40, 500, 5000, len(whole) // 2):
        for size in (kept, len(whole)) if kept > 500 else (kept,):
            path.write_bytes(whole[:kept].ljust(size, b"\0"))
            with pytest.raises(ToolchainError, match="add.so: (the end of this library is missing|this is not a)"):
                JITKernel.from_database(*arguments)


def test_kernels_are_found_in_source():
    source = (
        "// x\n__global__ void first(int);\n  __global__ void __launch_bounds__(128, 1) second(\nint32_t third(int a)"
    )
    assert utils.match_global_kernel(source) == utils.match_declare_kernel(source) == 5
    assert utils.match_declare_kernel(source, "second(") == source.index("__global__ void __launch")
    assert utils.match_declare_kernel_cpu(source) == source.index("int32_t")
    with pytest.raises(ValueError):
        utils.match_declare_kernel(source, "third(")
    own = tilelang.lower(add(), "cpu").kernel_source
    assert own[utils.match_declare_kernel_cpu(own) :].startswith("void add_kernel(")
    device, host = utils.get_annotated_mod(add(), "cpu")
    assert "launch(" in str(host) and "launch(" not in str(device)


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))
    kernel = f"{HERE}/host_kernels.py:scale"
    output = "-o", str(tmp_path / "k.so"), "--prefix", "k_"
    assert main(["compile", kernel, "dtype=float16", "offset=3", "--arch", "sm_89", *output]) == 0
    assert "int k_call(" in (tmp_path / "k.h").read_text()
    assert "void* stream" in (tmp_path / "k.h").read_text() and b"sm_89" in (tmp_path / "k.so").read_bytes()
    assert main(["cache", "list"]) == 0 and "binary sm_89 scale" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0 and "0 entries" in capsys.readouterr().out
    assert main(["compile", kernel + "s"]) == 1 and "does not define scales" in capsys.readouterr().err
    monkeypatch.setenv("TILEWRIGHT_NVRTC", "/nowhere")
    assert main(["info"]) == 0
    report = capsys.readouterr().out
    assert "missing: NVRTC" in report and "pip install" in report and _core.host_compiler().path in report


def test_compiling_ahead_says_when_nothing_was_kept(tmp_path, capsys, monkeypatch):
    script = tmp_path / "model.py"
    script.write_text("import argparse\nfrom host_kernels import scale\nargparse.ArgumentParser().parse_args()")
    monkeypatch.setattr(sys, "argv", ["tilelang", "compile"])
    command = ["compile", f"{script}:scale", "--target", "cpu", "offset=3"]
    assert main(command) == 0 and "scale for the CPU: in the cache" in capsys.readouterr().out
    assert main([*command[:2], "--arch", "H100"]) == 1 and "such as sm_90a" in capsys.readouterr().err
    assert main([*command, "-o", f"{tmp_path}/new/"]) == 1 and "folder" in capsys.readouterr().err
    assert main([*command, "-o", "/proc/k.so"]) == 1 and "'/proc/k.so'" in capsys.readouterr().err
    assert main([*command, "-o", str(tmp_path / ("k" * 250 + ".so"))]) == 0
    for name, value, words in (("CACHE_DIR", script, "did not take it"), ("DISABLE_CACHE", 1, "switched off")):
        monkeypatch.setenv(f"TILELANG_{name}", str(value))
        assert main(command) == 1 and words in capsys.readouterr().err


def test_the_other_tilelang_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "__file__", str(tmp_path / "tilelang/installation.py"))
    record = tmp_path / "tilelang-0.1.15.dist-info/RECORD"
    record.parent.mkdir()
    record.write_text("tilelang-0.1.15.dist-info/METADATA,,\n")  # a stand-in that only satisfies a dependency
    assert installation.conflict() is None
    record.write_text("tilelang/__init__.py,,\n")
    with pytest.warns(RuntimeWarning, match="tilewright repair"):
        installation.warn_of_conflicts()


@pytest.mark.parametrize("when", ["installed last", "installed first", "uninstalled"])
def test_the_other_tilelang_is_named_even_if_its_files_break_ours(tmp_path, when):
    theirs = "errors/__init__.py" if when == "installed first" else "__init__.py"
    package = shutil.copytree(tilelang.__path__[0], tmp_path / "tilelang", copy_function=lambda a, b: os.symlink(a, b))
    (tmp_path / "tilewright").symlink_to(Path(tilelang.__path__[0]).with_name("tilewright"))
    (package / theirs).unlink(missing_ok=True)
    if when != "uninstalled":
        (package / theirs).parent.mkdir(exist_ok=True)
        (package / theirs).write_text("cache = None")
        (tmp_path / "tilelang-0.1.15.dist-info").mkdir()
        (tmp_path / "tilelang-0.1.15.dist-info/RECORD").write_text(f"tilelang/{theirs},,\n")
    done = subprocess.run(
        [sys.executable, "-BES", "-m", "tilelang", "info"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "To mend it: run `tilewright repair`" in done.stderr
    assert when == "installed first" or "Traceback" not in done.stderr  # there, `import tilelang` itself fails


def test_a_cpp_program_builds_against_the_installed_package(tmp_path):
    builds = [os.environ["TILEWRIGHT_BUILD_DIR"]] if "TILEWRIGHT_BUILD_DIR" in os.environ else ROOT.glob("build/*")
    build = next((folder for folder in map(Path, builds) if (folder / "TilewrightConfig.cmake").exists()), None)
    if build is None or not shutil.which("cmake"):
        pytest.skip("needs cmake, and a build under build/ or in TILEWRIGHT_BUILD_DIR")
    output_of("cmake", "--install", build, "--component", "cpp", "--prefix", tmp_path / "prefix")
    compiler = f"-DCMAKE_CXX_COMPILER={_core.host_compiler().path}"
    output_of(
        "cmake", "-S", ROOT / "examples/cpp", "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", compiler
    )
    output_of("cmake", "--build", tmp_path / "b")
    assert output_of(tmp_path / "b/scale") == "sum = 1001000\n"
