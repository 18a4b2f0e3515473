"""Compiling functions into kernels, and calling them."""

import importlib
import sys

from tilelang.jit import adapter, env, kernel
from tilelang.jit.compiling import compile, par_compile
from tilelang.jit.decorator import JITImpl, jit
from tilelang.jit.kernel import JITKernel

__all__ = ["JITImpl", "JITKernel", "adapter", "compile", "env", "jit", "kernel", "par_compile"]

# `tilelang.jit` is the decorator, which hides this package; so it carries the package's names.
vars(jit).update({name: globals()[name] for name in __all__})

# So that torch.export.load finds the operators. That name is new in torch 2.7, the oldest that can export a kernel.
if hasattr(sys.modules.get("torch.compiler"), "is_exporting"):
    importlib.import_module("tilelang.jit.torch_ops")
