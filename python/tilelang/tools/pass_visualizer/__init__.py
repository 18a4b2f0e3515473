"""The Pass Visualizer: a kernel's IR as a tree, after each pass. `viewer` is its command."""

from tilelang.tools.kernel_files import discover_jit_kernels, kernel_to_tir, load_user_module
from tilelang.tools.pass_visualizer.core import (
    PassStructureRecord,
    StructureTreePassInstrument,
    StructureTreePassTool,
    build_module,
)
from tilelang.tools.pass_visualizer.tree import capture_structure, inspect_structure

__all__ = [
    "PassStructureRecord",
    "StructureTreePassInstrument",
    "StructureTreePassTool",
    "build_module",
    "capture_structure",
    "discover_jit_kernels",
    "inspect_structure",
    "kernel_to_tir",
    "load_user_module",
]
