"""Module paths that TileLang programs import, and the modules of ours that have their contents."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from typing import Any

# Our module, and its other paths below `tilelang`.
_PATHS = {
    "language": """cuda.language cpu.language rocm.language metal.language webgpu.language language.common
        language.tir language.tir.ir language.tir.op language.atomic language.builtin language.customize
        language.logical language.loop language.math_intrinsics language.proxy language.symbolics language.utils
        language.warp_specialize language.warpgroup tileop tileop.base""",
    "cuda.intrinsics": """cuda.language.intrinsics cuda.intrinsics.macro cuda.intrinsics.macro.mma_macro_generator
        cuda.intrinsics.layout cuda.intrinsics.layout.mma_layout cuda.intrinsics.layout.utils""",
    "intrinsics": "intrinsics.mma_macro_generator intrinsics.mma_layout intrinsics.utils",
    "backend": "cpu rocm metal webgpu",
    "backend.target": "cuda.target rocm.target metal.target",
    "carver.template": "carver.roller carver.roller.rasterization",
    "quantize": "quantize.quantization quantize.utils quantize.lop3 quantize.mxfp",
    "layout": "layout.layout layout.fragment",
    "language.swizzle": "layout.swizzle",
    "transform": "transform.simplify",
    "language.dtypes": "dtypes",
}
_HOMES = {f"tilelang.{path}": f"tilelang.{home}" for home, paths in _PATHS.items() for path in paths.split()}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        home = importlib.import_module(_HOMES[module.__name__])
        vars(module).update({name: value for name, value in vars(home).items() if not name.endswith("__")})
        module.__getattr__ = lambda name: getattr(home, name)


def install() -> None:
    """Makes the paths importable. A module that exists under one of them is found first."""
    sys.meta_path.append(_Finder())  # type: ignore[arg-type]
