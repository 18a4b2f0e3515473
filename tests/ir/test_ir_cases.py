"""Runs each pass on the cases in the file that is named for it. docs/extending.md describes those files.

`python tests/ir/test_ir_cases.py [FILE...]` rewrites their expected results.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from tilelang.errors import CompileError
from tilelang.transform.opt import pass_names, run_passes

FILES = sorted(Path(__file__).parent.rglob("*.tw"))
GPU_ARCHS = ("sm_90a", "gfx942", "metal")
RESULT, UNCHANGED = "// result:", "// result: unchanged"


@dataclass
class Case:
    name: str  # of the pass
    given: str
    expected: str

    def setting(self, key, default):
        found = re.search(rf"^// {key}: (.*)", self.given, re.MULTILINE)
        return found[1] if found else default

    def result(self):
        arch, any_arguments = self.setting("arch", "sm_90a"), self.setting("arguments", "") == "any"
        before, _ = run_passes(self.given, self.setting("after", "").split(), arch, any_arguments)
        try:
            after, remarks = run_passes(before, [self.name], arch, any_arguments)
        except CompileError as error:
            return "\n".join([f"{RESULT} refused", *(f"// {line}" for line in str(error).splitlines())])
        return "\n".join([UNCHANGED, *remarks] if after == before else [RESULT, after, *remarks])


def cases_in(file):
    head, *texts = re.split(r"^(?=// case: )", file.read_text(), flags=re.MULTILINE)
    assert not head.strip(), f"{file} must start with `// case: `"
    parts = (text.partition(RESULT) for text in texts)
    return [Case(file.stem, given.strip(), (marker + rest).strip()) for given, marker, rest in parts]


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=f"{file.stem}-{number}") for file in FILES for number, case in enumerate(cases_in(file), 1)],
)
def test_a_pass_gives_the_expected_ir(case):
    assert case.result() == case.expected, case.setting("case", "")


def test_each_gpu_pass_has_a_case_that_it_acts_on_and_one_that_it_leaves_alone():
    found = {(case.name, case.expected.startswith(UNCHANGED)) for file in FILES for case in cases_in(file)}
    names = {name for arch in GPU_ARCHS for name in pass_names(arch)}
    assert sorted(name for name in names if (name, False) not in found) == [], "no case that the pass acts on"
    assert sorted(name for name in names if (name, True) not in found) == [], "no case that the pass leaves alone"


if __name__ == "__main__":
    for path in list(map(Path, sys.argv[1:])) or FILES:
        path.write_text("\n".join(f"{case.given}\n{case.result()}\n" for case in cases_in(path)))
