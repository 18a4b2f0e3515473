"""Sharing an environment with the distribution tilelang-devkit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import tilelang
import tilelang_devkit
from tilelang.instrumentation import PassInstrumentationTool, compile_pass_instrumentation
from traced_kernels import add_constant


def test_the_distribution_is_used_while_it_is_installed_and_leaves_ours_whole(tmp_path):
    def run():
        code = "import sys, tilelang, tilelang_devkit as d\n"
        code += "print(d.__version__, 'tilelang.tools.lower_trace' in sys.modules)"
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "TL_LOWER_TRACE": "off"}
        command = [sys.executable, "-S", "-W", "error", "-c", code]  # -S keeps out the finder of an editable install
        return subprocess.check_output(command, env=environment, text=True).split()

    shutil.copy(tilelang_devkit.__file__, tmp_path)
    files = {
        "tilelang_devkit/__init__.py": "__version__ = '9'",
        "tilelang_devkit/lower_trace/__init__.py": "def activate(): print('activated')",
        "tilelang_devkit-9.dist-info/METADATA": "Name: tilelang-devkit\nVersion: 9",
        "tilelang_devkit-9.dist-info/entry_points.txt": "[tilelang.instrumentation_tools]\n"
        "lower_trace = tilelang_devkit.lower_trace:activate",
    }
    for name, text in files.items():
        Path(tmp_path, name).parent.mkdir(exist_ok=True)
        Path(tmp_path, name).write_text(text)
    assert run() == ["activated", "9", "False"]
    for name in files:  # an uninstaller may leave the folders
        Path(tmp_path, name).unlink()
    assert run() == ["0.2.0", "False"]


def test_a_tool_hands_back_an_edit_through_tvms_name():
    import tvm.runtime._ffi_api as ffi

    class Edit(PassInstrumentationTool):
        def run_codegen(self, event, next_call):
            assert event.role == "device"
            return ffi.CSourceModuleCreate(next_call().inspect_source().replace("1111", "2222"), "c", [], None)

    with compile_pass_instrumentation(tools=[Edit()]):
        kernel = tilelang.compile(add_constant(1111), [1], target="c")
    assert kernel(np.zeros(100, np.int32))[0] == 2222
