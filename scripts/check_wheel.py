"""Checks the installed wheel. RELEASE_TAG and RELEASE_COMMIT, if set, are what it must have been built from."""

import os
import sys
import tempfile
from importlib import metadata, resources
from pathlib import Path
from unittest import mock

import tilelang_devkit.lower_trace as lt
from packaging.version import Version

assert "tilelang" not in sys.modules, "the devkit must not import tilelang"

import numpy as np  # noqa: E402
import tilelang  # noqa: E402
import tilelang.language as T  # noqa: E402
from tilelang import _version  # noqa: E402

version = metadata.version("tilewright")
assert Path(tilelang.__file__).is_relative_to(sys.prefix), "this is not the installed package"
assert _version.version == version
assert Version(version) == Version(os.environ.get("RELEASE_TAG", version)), f"the wheel has the version {version}"
assert _version.commit_id, "the wheel does not know its commit"
commit = _version.commit_id.removeprefix("g")
assert os.environ.get("RELEASE_COMMIT", commit).startswith(commit), f"the wheel was built from {commit}"

(entry,) = metadata.entry_points(group="tilelang.instrumentation_tools", name="lower_trace")
assert entry.load() is lt.activate
assert (resources.files("tilelang") / "py.typed").is_file(), "the package has no py.typed"
assert (resources.files("tilewright") / "spare-files/tilelang/__init__.py").is_file(), "there is nothing to repair from"


@T.prim_func
def twice(X: T.Tensor((100,), "float32"), Y: T.Tensor((100,), "float32")):
    with T.Kernel(4) as block:
        for i in T.Parallel(32):
            Y[block * 32 + i] = X[block * 32 + i] * 2


@T.prim_func
def race(X: T.Tensor((100,), "float32"), Y: T.Tensor((100,), "float32")):
    with T.Kernel(2) as block:
        Y[0] = X[block]


tilelang.disable_cache()
x = np.arange(100, dtype=np.float32)

with mock.patch.dict(os.environ, clear=True, PATH=os.path.dirname(sys.executable)):  # no compiler and no toolkit
    assert tilelang.compile(twice, target="cuda -arch=sm_90a").n_regs

# An exception passes from the wheel's own C++ library through code that the system's compiler built.
simulated = {"out_idx": [1], "target": "cuda -arch=sm_90a", "execution_backend": "simulator"}
np.testing.assert_array_equal(tilelang.compile(twice, **simulated)(x), x * 2)
with np.testing.assert_raises_regex(tilelang.errors.SimulationError, "race"):
    tilelang.compile(race, **simulated)(x)

with tempfile.TemporaryDirectory() as folder:
    lt.enable(mode="html", trace_dir=folder)
    np.testing.assert_array_equal(tilelang.compile(twice, out_idx=[1], target="cpu")(x), x * 2)
    assert "Simplify" in Path(folder, "check_wheel", "report.html").read_text(encoding="utf-8")
print(f"tilewright {version} ({commit}) is in order under Python {sys.version.split()[0]}")
