"""`tilelang.tools.pass_timing`, `compile_only` and `pass_visualizer`."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import tilelang
from tilelang.instrumentation import compile_pass_instrumentation
from tilelang.tools import compile_only, pass_timing, pass_visualizer
from tilelang.tools.pass_visualizer import viewer
from tilelang.transform import PassConfigKey, PassContext, Sequential, Simplify, module_pass
from traced_kernels import add_constant, matmul

KERNELS = """
import tilelang
import tilelang.language as T
from beside import STEP

@tilelang.jit(pass_configs={"tl.disable_safe_memory_legalize": True})
def shift(n=100, dtype="int32"):
    @T.prim_func
    def main(Y: T.Tensor((n,), dtype)):
        with T.Kernel(4, threads=32) as block:
            for i in T.Parallel(32):
                Y[block * 32 + i] += STEP
    return main

@tilelang.autotune(configs=[{"value": 1}, {"value": 2}])
@tilelang.jit
def fill(value=777):
    Y = T.empty((8,), "int32")
    with T.Kernel(1, threads=1):
        Y[0] = value
    return Y

assert __name__ != "__main__"
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside.py").write_text("STEP = 4321")
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def test_a_pass_has_a_time_with_and_without_those_nested_in_it(monkeypatch):
    ticks = iter([0.0, 1.0, 3.0, 3.5, 3.75, 8.0])
    monkeypatch.setattr(pass_timing, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    timing = pass_timing.TileLangPassTimingInstrument(threshold_ms=1000)
    with PassContext(instruments=[timing.instrument]):
        Sequential([Simplify(), module_pass(lambda mod, _: mod, name="quick")], name="both")(add_constant(1))
    assert timing.total_duration_s == 8
    assert timing.records == [
        pass_timing.PassTimingRecord("both", 8, 0, 5.75, 0, "main"),
        pass_timing.PassTimingRecord("tl.Simplify", 2, 1, 2, 1, "main"),
        pass_timing.PassTimingRecord("quick", 0.25, 1, 0.25, 2, "main"),
    ]
    assert timing.report("mine").splitlines()[-3:] == [
        " 8000.000 ms  5750.000 ms 100.0%  both(main)",
        " 2000.000 ms  2000.000 ms  25.0%    tl.Simplify(main)",
        "1 passes skipped, each below 1000 ms",
    ]


def test_the_timing_tool_logs_each_compile_of_its_session(monkeypatch):
    logged = []
    monkeypatch.setattr(tilelang.logger, "info", lambda pattern, *args: logged.append(pattern % args))
    assert pass_timing.create_pass_timing_tool(None) is None
    tool = pass_timing.create_pass_timing_tool({PassConfigKey.TL_PASS_PROFILE: True})
    with compile_pass_instrumentation(tools=[tool]):
        for _ in range(2):
            tilelang.compile(add_constant(1), target="c")
    assert len(tool.records) == 2 * len(tool.timings[0].records) > 10
    assert logged[-1].count("Context: stage=jit-lower, kernel=main") == logged[-1].count("tl.CheckProgram(main)") == 2


@pytest.mark.parametrize(
    "given, arch", [(" CUDA ", "sm_80"), ('{"kind": "cuda"}', "sm_80"), ("cuda -arch=sm_90a", "sm_90a")]
)
def test_a_cuda_target_does_not_depend_on_the_machine(given, arch):
    assert compile_only.resolve_target(given) == {"kind": "cuda", "arch": arch}


def test_compile_only_writes_source_that_names_its_python_lines(script):
    command = [sys.executable, "-m", "tilelang.tools.compile_only", "--target", "cuda", "--output_file", "k.cu", script]
    subprocess.run(command, check=True, env={"PYTHONPATH": ":".join(sys.path), "TILEWRIGHT_NVRTC": "none"})
    source = script.with_name("k.cu").read_text()
    assert "__global__" in source and "4321" in source and f'#line 12 "{script}"' in source and "if (" not in source

    for options, word in [("--set dtype=float64 --set n=128", "double"), ("--factory fill", "777")]:
        assert compile_only.cli_main([*options.split(), "--output_file", "k.cc", "kernels.py"]) == 0
        assert word in script.with_name("k.cc").read_text()


@pytest.mark.parametrize("main, option", [(compile_only.cli_main, "--output_file"), (viewer.main, "--out")])
@pytest.mark.parametrize(
    "output, arguments, words",
    [
        ("kept", "beside.py", "no @tilelang.jit function"),
        ("kept", "missing.py", "No such file"),
        ("kept", "kernels.py --factory other", "['shift', 'fill']"),
        ("kept", "kernels.py --set m=1", "'m'"),
        ("kept", "kernels.py --target quantum", "quantum"),
        ("link", "kernels.py", "is the input file"),
    ],
)
def test_a_command_that_fails_says_why_and_changes_no_file(script, capsys, main, option, output, arguments, words):
    script.with_name("kept").write_text("kept")
    script.with_name("link").symlink_to(script)
    assert main([option, output, *arguments.split()]) == 1
    assert words in capsys.readouterr().err
    assert script.read_text() == KERNELS and script.with_name("kept").read_text() == "kept"


def test_the_tree_has_a_line_for_each_operand_and_attribute():
    tree = pass_visualizer.capture_structure(matmul())
    assert tree[:2] == ["PrimFunc main", "│ · A: global float16[256, 256]"] and "│ │ │ · stages = 3" in tree
    start = tree.index("│ │ │ gemm")
    assert tree[start + 1 : start + 4] == [
        f"│ │ │ │ · {field}" for field in ("a = a[...]", "b = b[...]", "c = acc[...]")
    ]
    assert "│ │ │ │ · src = A[by * 128 +: 128, k * 64 +: 64]" in tree


def test_the_visualizer_follows_the_passes_under_the_kernels_own_options(script):
    name, stages = viewer.build_pass_data(str(script), None, "cuda", {}, KERNELS)
    assert name == "shift" and [stage["name"] for stage in stages[:3]] == [
        "source code",
        "(input)",
        "[01] ApplyWarpSchedules",
    ]
    flags = {stage["name"].split()[-1]: stage["flag"] for stage in stages}
    assert (flags["GuardAccesses"], flags["Distribute"]) == ("no-op", "changed")
    assert "\n- │ │ parallel (i < 32)" in viewer.emit_txt(name, stages)


def test_the_tree_instrument_keeps_outer_passes_and_names_one_that_failed():
    instrument = pass_visualizer.StructureTreePassInstrument()
    with pytest.raises(ZeroDivisionError), PassContext(instruments=[instrument]):
        module_pass(lambda mod, _: 1 / 0, name="bad")(Sequential([Simplify()], name="outer")(add_constant(1)))
    assert [record.name for record in instrument.ordered_records()] == ["outer"]
    assert instrument.incomplete_passes == ["bad"] and instrument.input_lines[0] == "PrimFunc main"
