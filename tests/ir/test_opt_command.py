"""`python -m tilelang opt`."""

import io

import pytest
from tilelang.__main__ import main

TEXT = "func f(Y: global float32[100]) { kernel (bx < 1) (tx < 128) { let i = tx Y[i] = 0.0 } }"


@pytest.fixture
def opt(capsys, monkeypatch):
    def run(*arguments, text=TEXT, status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        assert main(["opt", *map(str, arguments)]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


@pytest.mark.parametrize("arch", ["sm_80", "gfx942", "metal", "avx2"])
def test_passes_run_on_a_file_and_the_output_reads_back(opt, tmp_path, arch):
    (tmp_path / "f.tw").write_text(TEXT)
    output = opt(tmp_path / "f.tw", "InlineIndices", "GuardAccesses", "--arch", arch)
    assert "if tx < 100 {\n      Y[tx] = 0.0" in output
    script, remark = output.split("// ")
    assert remark.startswith("chose (guard): ")
    assert opt("-", text=output) == script


def test_a_range_is_that_part_of_the_list(opt):
    names = opt("--list").split()
    middle = names.index("GuardAccesses")
    assert opt("-", "..GuardAccesses") == opt("-", *names[: middle + 1]) != opt("-", *names[:middle])
    assert opt("-", "..") == opt("-", *names) == opt("-", "..GuardAccesses", f"{names[middle + 1]}..")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-", "Simplfy"], "sm_90a has no pass named 'Simplfy'\nhint: --list"),
        (["-", "Schedule", "--arch", "metal"], "metal has no pass named 'Schedule'"),
        (["-", "Vectorize..CheckProgram"], "no pass named 'CheckProgram' after Vectorize"),
        (["missing.tw"], "missing.tw"),
    ],
)
def test_mistakes_are_named(opt, arguments, words):
    assert words in opt(*arguments, status=1)


def test_malformed_text_is_refused_at_its_place(opt):
    assert "<ir>:2:" in opt("-", text="func f() {\n  kernel {", status=1)
