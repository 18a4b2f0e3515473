"""The links from SASS to PTX, to source, to IR and to Python."""

import linecache
import re
import runpy

import pytest
import tilelang
from tilelang.engine import listings
from tilelang.engine.disassembly import disassemble
from tilelang.errors import ToolchainError
from tilelang.instrumentation import PassInstrumentationTool, compile_pass_instrumentation
from tilelang.tools.lower_trace.places import places_of, python_around
from tilelang.transform import PassContext
from traced_kernels import SM80, SM90, add_constant, matmul


class Stages(PassInstrumentationTool):
    def __init__(self, edit=None):
        self.edit = edit

    def run_codegen(self, event, next_call):
        if event.role == "host":
            return next_call()
        self.mod, self.device = event.mod, next_call()
        return self.edit(self.device.text) if self.edit else self.device

    def pairs(self):
        """Each line of source that has an origin, with that line of IR."""
        source, ir = self.device.listing(), self.mod.script().splitlines()
        assert source.problem == ""
        return [(line.strip(), ir[at - 1].strip()) for line, at in zip(source.lines, source.origins, strict=True) if at]

    def python_of(self, word):
        """The lines of Python behind the lines with this word in the last stage."""
        *earlier, last = self.device.listing(), *self.device.assembly()
        numbers = [at for line, at in zip(last.lines, last.origins, strict=True) if word in line]
        for stage in reversed(earlier):
            numbers = [stage.origins[at - 1] for at in numbers]
        return {linecache.getline(*places_of(self.mod)[at - 1]).strip() for at in numbers}


def stages_of(func, target, edit=None, **config):
    with compile_pass_instrumentation(tools=[stages := Stages(edit)]), PassContext(config=config):
        tilelang.lower(func, target=target)
    return stages


@pytest.mark.parametrize("target", [SM90, SM80, "hip -mcpu=gfx942", "metal", "c"], ids=str)
def test_each_branch_and_loop_of_the_source_comes_from_one_in_the_ir(target):
    pairs = stages_of(matmul(size=200), target).pairs()
    branches = [ir for line, ir in pairs if line.startswith("if (")]
    loops = [ir for line, ir in pairs if line.startswith("for (") and ir.endswith("{")]
    assert sum(ir.startswith("if ") for ir in branches) >= 2 and len(loops) >= 2
    assert not any(ir.startswith(("if ", "}")) for ir in loops)
    assert all(line.startswith("}") for line, ir in pairs if ir.startswith("}"))


@pytest.mark.parametrize("config", [{}, {"tl.emit_line_directives": True}], ids=str)
def test_instructions_lead_back_to_their_python_lines(config, nvdisasm):
    stages = stages_of(matmul(), SM80, **config)
    assert stages.python_of("HMMA") == {"T.gemm(a, b, acc)"}
    assert stages.python_of("LDGSTS") == {"T.copy(A[by * 128, k * 64], a)", "T.copy(B[k * 64, bx * 128], b)"}


def test_the_sass_shown_is_that_of_the_kernel(nvdisasm):
    with compile_pass_instrumentation(tools=[stages := Stages()]):
        artifact = tilelang.lower(matmul(), target=SM90, enable_host_codegen=True)

    def instructions(text):
        return re.findall(r"/\*[0-9a-f]{4}\*/ +([^`;\n]*[^`;\n ])", text)

    real = instructions(disassemble(artifact.rt_mod.device_binary().image, "--print-code"))
    assert instructions("\n".join(stages.device.assembly()[1].lines)) == real and len(real) > 100


def test_an_edited_source_keeps_the_links_of_the_lines_that_it_has_not_gained(nvdisasm):
    stages = stages_of(add_constant(4321), SM80, lambda source: "// mine\n\n\n" + source.replace("4321", "4660"))
    assert [ir for line, ir in stages.pairs() if "4660" in line][0].endswith("+ 4321")
    assert stages.device.listing().origins[0] == 0
    (python,) = stages.python_of("0x1234")
    assert "+ amount" in python


def test_what_cannot_be_made_says_why(monkeypatch):
    (ptx,) = stages_of(add_constant(1), SM80, lambda source: source + "not_cuda").device.assembly()
    assert "not_cuda" in ptx.problem and ptx.lines == []

    def missing(*arguments):
        raise ToolchainError("nvdisasm was not found")

    monkeypatch.setattr(listings, "disassemble", missing)
    ptx, sass = stages_of(add_constant(1), SM80).device.assembly()
    assert any(ptx.origins) and "nvdisasm" in sass.problem


def test_only_the_kernel_and_its_macros_are_quoted_whatever_the_file_is_called(tmp_path):
    script = tmp_path / 'é "a" @"b":1:1\\.py'
    script.write_text(
        "import tilelang.language as T\nTOKEN = 'private'\n"
        "@T.macro\ndef store(Y):\n    Y[0] = 1\n"
        "@T.prim_func\ndef main(Y: T.Tensor((8,), 'int32')):\n    with T.Kernel(1):\n        store(Y)\n"
    )
    places = set(places_of(tilelang.tvm.IRModule.from_expr(runpy.run_path(str(script))["main"])))
    assert {path for path, _ in places} == {str(script)}
    assert {number for place in places for number in python_around(place)} == {3, 4, 5, 6, 7, 8, 9}
