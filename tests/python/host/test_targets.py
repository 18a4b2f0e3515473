"""What users do with each kind of GPU before they have one: name it, edit its source, and run the check."""

import os
import time

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang_devkit.lower_trace as lt
from host_kernels import run_python, scale
from tilelang.__main__ import main
from tilelang.backend.target import Target, resolve_backend
from tilelang.check.blackwell_cases import blackwell_cases
from tilelang.engine import callback
from tilelang.jit.adapter import CythonKernelAdapter, utils
from tilelang.utils import determine_fp8_type

X = np.arange(40, dtype=np.float32)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("hip", "hip -mcpu=gfx942"),
        ("rocm -mcpu=gfx90a", "hip -mcpu=gfx90a"),
        ({"kind": "hip", "arch": "gfx90a"}, "hip -mcpu=gfx90a"),
        ("metal", "metal"),
    ],
)
def test_spellings(given, meant):
    target, backend = resolve_backend(given, "simulator")
    assert (str(target), backend) == (meant, "simulator")
    assert (utils.is_hip_target(target), utils.is_metal_target(target)) == (meant != "metal", meant == "metal")


def test_the_float8_of_gfx942_is_a_type_of_its_own():
    with Target("hip -mcpu=gfx942"):
        name = str(determine_fp8_type())
    with Target("hip -mcpu=gfx90a"):
        assert (name, determine_fp8_type()) == ("float8_e4m3fnuz", "float8_e4m3fn")
    x = X[:8].astype(ml_dtypes.float8_e4m3fnuz)
    doubled = tilelang.compile(scale(name), 2, "simulator", "hip")(x, 2)
    assert doubled.dtype == x.dtype and doubled.astype("float32").tolist() == (X[:8] * 2).tolist()
    with pytest.raises(RuntimeError, match=r"A dtype expected float8_e4m3.*, but got float8_e4m3fnuz"):
        tilelang.compile(scale("float8_e4m3fn"), 2, "simulator", "hip")(x, 2)


def test_other_amd_architectures_are_refused():
    with pytest.raises(tilelang.errors.CompileError, match=r"(?s)'gfx1100' is not supported.*gfx90a or gfx942"):
        tilelang.lower(scale(), "hip -mcpu=gfx1100")


@pytest.mark.parametrize("kind", ["hip", "metal"])
def test_an_edit_is_what_runs(kind, monkeypatch, tmp_path):
    def result(func):
        return tilelang.compile(func, 2, "simulator", kind)(X, 1)

    monkeypatch.setattr(callback, "_registered", {})
    callback.register_cuda_postproc(lambda code, target: pytest.fail("this is not CUDA"))
    register, decorate = (getattr(callback, f"register_{kind}_postproc{suffix}") for suffix in ("", "_callback"))
    func = scale(offset=17.0)
    for number, form in enumerate((decorate(override=False), register, decorate, decorate()), 20):
        form(lambda code, target, number=number: code.replace("17.0", f"{number}.0") * (target.kind.name == kind))
        np.testing.assert_array_equal(result(func), X + number)

    monkeypatch.setattr(callback, "_registered", {})
    monkeypatch.setenv("TILELANG_EXECUTION_BACKEND", "simulator")
    artifact = tilelang.lower(func, kind)
    edited = artifact.kernel_source.replace("17.0", "18.0")
    adapter = CythonKernelAdapter(artifact.params, -1, kind, func, device_kernel_source=edited)
    np.testing.assert_array_equal(adapter(X, 1), X + 18)

    lt.enable(mode="terminal", trace_dir=tmp_path, codegen_output=tmp_path / "kernel.txt")
    try:
        result(func)
        (tmp_path / "kernel.txt").write_text((tmp_path / "kernel.txt").read_text().replace("17.0", "19.0"))
        np.testing.assert_array_equal(result(func), X + 19)
    finally:
        lt.disable()


@pytest.mark.parametrize("target", ["hip", "metal", pytest.param("hip -mcpu=gfx90a", marks=pytest.mark.slow)])
def test_the_check_passes_in_the_simulator(target, capsys):
    assert main(["check", "--target", target, "--simulate"]) == 0, capsys.readouterr().out
    printed = capsys.readouterr().out
    assert "the simulator, not hardware" in printed and printed.count("| ok ") == (20 if target == "hip" else 18)


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "count"), [("sm_100a", 37), ("sm_120a", 24)])
def test_the_check_has_cases_for_blackwell(arch, count, capsys):
    assert main(["check", "--target", f"cuda -arch={arch}", "--simulate"]) == 0, capsys.readouterr().out
    assert capsys.readouterr().out.count("| ok ") == count


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_100a", "sm_120a"])
def test_the_cases_for_blackwell_compile_to_cubins(arch):
    for name, make in blackwell_cases(arch):
        kernel = tilelang.compile(make(np.random.default_rng(0)).func, target=f"cuda -arch={arch}")
        assert "Used" in kernel.compile_log, name


def test_the_check_reports_wrong_values_and_errors(monkeypatch, capsys):
    monkeypatch.setattr(callback, "_registered", {})
    command = ["check", "--target", "hip", "--simulate", "--only", "math"]
    callback.register_hip_postproc(lambda code, target: code.replace("tanh_f32", "atan_f32"))
    assert main(command) == 1 and "| WRONG " in capsys.readouterr().out
    callback.register_hip_postproc(lambda code, target: code + "\n#error spoilt")
    assert main(command) == 1 and "spoilt" in capsys.readouterr().out.partition("| ERROR ")[2]
    assert main([*command[:-1], "nothing"]) == 1 and "no check has 'nothing'" in capsys.readouterr().err


def test_temporary_folders_do_not_pile_up(tmp_path):
    folder, long_ago = tmp_path / "tmp", time.time() - 2 * 24 * 3600
    for name in ("tilewright-tmp-killed", "tilewright-tmp-in-use", "tilewright-kept", "other"):
        (folder / name / "cuda").mkdir(parents=True)
    (folder / "tilewright-tmp-killed/link").symlink_to(folder / "other")
    for name in ("tilewright-tmp-killed", "tilewright-kept", "other"):
        os.utime(folder / name, (long_ago, long_ago))
    source = '#include <cuda_fp16.h>\nextern "C" __global__ void k() {}'
    script = f"tilelang._core.SimulatedSource({source!r}, 'k', 'sm_80', [])"
    run_python(tmp_path, script, TILELANG_TMP_DIR=folder)
    assert sorted(path.parent.name for path in folder.glob("*/cuda")) == sorted(path.name for path in folder.iterdir())
    assert {path.name for path in folder.iterdir()} == {"tilewright-tmp-in-use", "tilewright-kept", "other"}
