"""scripts/check_folders.py finds each kind of breach, in a tree made for it."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "scripts/check_folders.py"
TREE = {
    "docs/architecture.md": "".join(
        f"| `src/{name}` | |\n" for name in ("ir", "layout", "analysis", "sim", "bindings")
    ),
    "src/ir/expr.h": "#include <vector>",
    "src/layout/fragment.h": '#include "ir/expr.h"',
    "src/analysis/threads.h": '#include "layout/fragment.h"',
    "src/sim/machine.h": '#include "ir/expr.h"',
    "src/bindings/module.cc": '#include <nanobind/nanobind.h>\n#include "sim/machine.h"',
    "python/tilelang/__init__.py": "from tilelang import jit",
    "python/tilelang/language/__init__.py": "from tilelang.language.loops import serial",
    "python/tilelang/language/loops.py": "import math\nfrom tilelang import _core\nfrom tilelang.language import new",
    "python/tilelang/language/new.py": "",
    "python/tilelang/jit/__init__.py": "import tilelang.language",
}


def check(folder, changes):
    for name, text in {**TREE, **changes}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "include", "report"),
    [
        ("src/ir/new.cc", '"expr.h"', ""),
        ("src/ir/new.cc", '"layout/fragment.h"', ":2: src/ir includes layout/fragment.h, which is below it"),
        ("src/ir/new.cc", '"../sim/machine.h"', ":2: src/ir includes ../sim/machine.h, which is below it"),
        ("src/sim/new.cc", '"analysis/threads.h"', ":2: src/sim reaches src/layout through analysis/threads.h"),
        ("src/sim/new.cc", "<Python.h>", ":2: only src/bindings may include Python.h"),
        ("src/other/new.cc", "<vector>", ": src/other is not in the table of docs/architecture.md"),
    ],
)
def test_breaches(tmp_path, file, include, report):
    run = check(tmp_path, {file: f"// A new file.\n#include {include}\n"})
    assert (run.returncode, run.stderr) == ((1, f"{file}{report}\n") if report else (0, ""))


@pytest.mark.parametrize(
    ("text", "report"),
    [
        ("from tilelang.errors import Error", ""),
        ("if TYPE_CHECKING:\n    from tilelang.language.loops import Loop", ""),
        ("from tilelang import jit", "new.py:1: tilelang.language imports tilelang.jit, which is not above it"),
        ("from ..jit import compile", "imports tilelang.jit,"),
        ("import tilelang", "imports tilelang,"),
        ("from tilelang.utils.tensor import span", "imports tilelang.utils.tensor,"),
        ("def later():\n    import tilelang.jit", "new.py:2: tilelang.language imports tilelang.jit,"),
        ("importlib.import_module('tilelang.jit')", "imports tilelang.jit,"),
        ("if TYPE_CHECKING:\n    import tilelang.jit", "imports tilelang.jit,"),
        ("def later():\n    from tilelang.language.loops import Loop", "language.new -> tilelang.language.loops"),
        ("from tilelang.language import serial", "an import cycle"),
    ],
)
def test_python_imports(tmp_path, text, report):
    run = check(tmp_path, {"python/tilelang/language/new.py": text})
    assert report in run.stderr and run.returncode == bool(report), run.stderr


def test_a_python_package_needs_a_layer(tmp_path):
    assert "tilelang.other is not in PYTHON_LAYERS" in check(tmp_path, {"python/tilelang/other.py": ""}).stderr
