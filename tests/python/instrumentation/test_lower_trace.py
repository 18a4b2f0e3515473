import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tilelang
import tilelang.tools.lower_trace as lt
from tilelang import tvm
from tilelang.engine.instrumented import GeneratedSource
from tilelang.instrumentation import compile_pass_instrumentation, run_codegen_with_instrumentation
from tilelang.tools.lower_trace import edits, recorder
from tilelang.tools.pass_descriptions import DESCRIPTIONS
from tilelang.transform import ExpandTiles, GuardAccesses, PassContext, Simplify, module_pass
from tilelang.transform.opt import pass_names
from traced_kernels import SM80, add_constant, too_many_threads


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The folder of the script `job.py`."""
    monkeypatch.setattr(sys, "argv", ["some/job.py"])
    monkeypatch.setenv("TL_LOWER_TRACE_DIR", str(tmp_path))
    monkeypatch.delenv("TL_LOWER_TRACE", raising=False)
    yield tmp_path / "job"
    lt.disable()


def new_process():
    edits._taken.clear()


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def added_by(place, func):
    return int(place.run(place.compile(func, out_idx=[1]), np.zeros(100, np.int32))[0])


def test_the_environment_variable_traces_a_script_through_the_plugin(folder, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import sys, tilelang_devkit, tilelang_devkit.lower_trace as lt\n"
        "assert 'tilelang' not in sys.modules\n"
        "import tilelang, traced_kernels, tilelang.tools.lower_trace as own\n"
        "from tvm.ir.transform import PassContext\n"
        "from tvm.ir.instrument import pass_instrument\n"
        "assert own.enable is lt.enable and lt.__version__ == tilelang_devkit.__version__ == '0.2.0'\n"
        "tilelang.lower(traced_kernels.add_constant(1), target='c')\n"
    )
    environment = {**os.environ, "TL_LOWER_TRACE": "both", "PYTHONPATH": os.pathsep.join(sys.path)}
    out = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True).stdout
    assert re.search(r"\[lower_trace] pipeline_c/\d\d_CheckProgram: NO-OP", out) and re.search(
        r"codegen/\d+_codegen_device: CODEGEN", out
    )
    assert "GuardAccesses: CHANGED" in out and "\n+" in out and "\033" not in out
    (run,) = (folder / ".run_records").iterdir()
    assert re.fullmatch(r"run_\d{8}_\d{6}_\d{6}_\d+_[0-9a-f]{8}", run.name)
    assert (folder / "report.html").resolve() == run / "report.html"
    assert next(run.glob("pipeline_c/00_*_before.tir")).read_text() == add_constant(1).script()
    assert (
        next((run / "codegen").glob("*_codegen_device_after.cpp")).read_text()
        == (folder / "codegen_device.cpp").read_text()
    )


def test_modes(folder):
    lt.enable()
    tilelang.lower(add_constant(1), target="c")
    assert not folder.exists()
    with lt.trace():
        tilelang.lower(add_constant(1), target="c")
    tilelang.lower(add_constant(1), target="c")
    assert len(list((folder / ".run_records").iterdir())) == 1 and not list(folder.rglob("*.html"))
    lt.enable(codegen_output=None)
    lt.enable(mode="anything")
    tilelang.lower(add_constant(1), target="c")
    assert (folder / "report.html").exists() and not (folder / "codegen_device.cpp").exists()


def test_a_session_numbers_its_pipelines_and_can_be_reset(folder):
    lt.enable(mode="terminal")
    with compile_pass_instrumentation() as session, PassContext(instruments=session.create_pass_instruments()):
        records = session.tools[0].recorder.records
        for _ in range(2):
            tilelang.lower(add_constant(1), target="c")
        assert list(dict.fromkeys(record.phase for record in records)) == ["pipeline_c", "codegen", "run2_pipeline_c"]
        assert [record.index for record in records] == list(range(len(records)))
        lt.reset()
        Simplify()(add_constant(1))
        assert [(record.phase, record.index) for record in records] == [("unscoped", 0)]


def test_a_failed_pass_is_recorded(capsys):
    instrument = lt.create_pass_instrument()
    with pytest.raises(tilelang.errors.CompileError), PassContext(instruments=[instrument]):
        tilelang.lower(too_many_threads(), target=SM80)
    last = instrument.records[-1]
    assert (last.status, last.after_text) == (lt.STATUS_FAILED, "") and "4096 threads" in last.error_msg
    assert "CheckProgram: FAILED" in capsys.readouterr().out


def test_a_standalone_instrument_keeps_odd_phases_inside_its_folder(tmp_path):
    instrument = lt.create_pass_instrument(mode="html", trace_dir=tmp_path)
    with tvm.ir.transform.PassContext(instruments=[instrument]):
        for name in ("a/../b", ".."):
            with lt.phase(name):
                Simplify()(add_constant(1))
    instrument.finish()
    assert sorted(path.name for path in (tmp_path / "tvm").iterdir()) == ["__", "a_.._b", "report.html"]


def test_a_trace_that_cannot_be_written_only_warns(tmp_path):
    (tmp_path / "file").touch()
    lt.enable(mode="html", trace_dir=tmp_path / "file")
    with pytest.warns(RuntimeWarning, match="cannot write"):
        assert tilelang.lower(add_constant(1), target="c").kernel_source


def test_a_chain_of_passes(tmp_path):
    first, second = lt.lower_trace(add_constant(1), [ExpandTiles(), ("guards", GuardAccesses())])
    assert (first["name"], first["changed"], first["diff_lines"]) == ("ExpandTiles", False, [])
    assert (second["name"], second["insertions"], second["deletions"]) == ("guards", 3, 1)
    assert second["before_script"] == first["after_script"] and "< 100" in second["after_script"]
    with pytest.raises(ValueError, match="mode"):
        lt.lower_trace(add_constant(1), Simplify(), mode="pdf")
    with pytest.raises(ZeroDivisionError):
        lt.lower_trace(add_constant(1), ("bad", lambda mod: 1 / 0), mode="html", html_path=tmp_path / "r.html")
    assert "division by zero" in (tmp_path / "r.html").read_text()


def test_edits_run_for_each_kernel_in_any_order(on, folder):
    lt.enable(mode="html")
    assert [added_by(on, add_constant(amount)) for amount in (1111, 2222)] == [1111, 2222]
    edit(folder / "codegen_device.cpp", "1111", "1112")
    assert added_by(on, add_constant(1111)) == 1112
    edit(folder / "codegen_device.2.cpp", "2222", "2223")
    new_process()
    assert [added_by(on, add_constant(amount)) for amount in (2222, 1111)] == [2223, 1112]
    lt.disable()
    assert added_by(on, add_constant(1111)) == 1111


def test_an_edit_to_the_launcher_runs(folder, capfd):
    lt.enable(mode="html")
    tilelang.compile(add_constant(1), target="c", execution_backend="tvm_ffi")
    with (folder / "codegen_host.cpp").open("a") as file:
        file.write('\n#include <unistd.h>\nstatic const long mark = write(1, "edited launcher", 15);\n')
    kernel = tilelang.compile(add_constant(1), [1], target="c", execution_backend="tvm_ffi")
    assert kernel(np.zeros(100, np.int32))[0] == 1 and "edited launcher" in capfd.readouterr().out


def test_each_role_has_its_own_record_and_file(folder, tmp_path):
    for output, files in [
        (..., [folder / name for name in ("codegen_device.cpp", "codegen_host.cpp", "codegen.cpp")]),
        (tmp_path / "k.a.cpp", [tmp_path / "k.a.cpp", tmp_path / "k.a_host.cpp"]),
    ]:
        lt.enable(mode="html", codegen_output=output)
        with compile_pass_instrumentation() as session:
            for role in ("device", "host", None)[: len(files)]:
                run_codegen_with_instrumentation("g", "ir", None, lambda: GeneratedSource(str(role)), role=role)
        assert [path.read_text() for path in files] == ["device", "host", "None"][: len(files)]
        assert [record.name for record in session.tools[0].recorder.records] == [
            "codegen_device",
            "codegen_host",
            "codegen",
        ][: len(files)]


def test_a_pass_is_not_charged_for_being_recorded(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(recorder, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def taking(seconds, result):
        clock[0] += seconds
        return result

    monkeypatch.setattr(recorder, "say", lambda text: taking(100, None))
    inner = module_pass(lambda mod, _: taking(2, mod), name="inner")
    instrument = lt.create_pass_instrument(mode="terminal")
    with PassContext(instruments=[instrument]):
        module_pass(lambda mod, _: taking(1, inner(mod)), name="outer")(add_constant(1))
    assert [(record.name, record.seconds) for record in instrument.records] == [("outer", 3), ("inner", 2)]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80", "gfx942", "metal", "avx2"])
def test_every_pass_has_a_sentence(arch):
    missing = [name for name in pass_names(arch) if not DESCRIPTIONS.get(name, "").endswith(".")]
    assert missing == [], "describe these in python/tilelang/tools/pass_descriptions.py"


def test_no_row_of_the_table_loses_an_edit(folder, capsys):
    copy = folder / "codegen_device.cpp"

    def run(amount, tag):
        new_process()
        source = tilelang.lower(add_constant(amount), target="c").kernel_source
        assert re.findall("INIT-BACKUP|REGENERATED|PATCHED|SYNCED|CONFLICT", capsys.readouterr().out) == tag.split()
        assert str(amount) in (folder / "codegen_device.cpp.latest").read_text()
        return source

    lt.enable(mode="html")
    folder.mkdir()
    copy.write_text("// mine")
    run(1001, "INIT-BACKUP")
    copy.write_text(copy.read_text() + "\n \n")
    run(1001, "")
    assert "1002" in run(1002, "REGENERATED")
    edit(copy, "1002", "1003")
    assert "1003" in run(1002, "PATCHED")
    for path in (copy, folder / "codegen_device.cpp.original"):  # as if the script had been elsewhere
        edit(path, "traced_kernels.py:", "moved.py:1")
    assert "1003" in run(1002, "PATCHED")
    run(1003, "SYNCED")
    for amount in (1004, 1005):
        copy.write_text(copy.read_text() + f"// before {amount}")
        assert run(amount, "CONFLICT") == copy.read_text()
    endings = [(folder / f"codegen_device.cpp.bak{suffix}").read_text().split("// ")[-1] for suffix in (".1", ".2", "")]
    assert endings == ["mine", "before 1004", "before 1005"]
    assert "1004" in (folder / "codegen_device.cpp.original.bak").read_text()


def test_parallel_compiles_get_a_slot_and_a_run_each(folder):
    lt.enable(mode="html")
    tilelang.par_compile([add_constant(amount) for amount in (1111, 2222, 3333)], target="c", num_workers=3)
    assert len(list(folder.glob(".run_records/*/report.html"))) == 3
    assert (folder / "index.html").read_text().count(">compiled") == 3
    assert len({path.read_text() for path in folder.glob("codegen*.cpp")}) == 3
