"""The user's own C++, printing, assertions and random numbers."""

from __future__ import annotations

import os
import re
from typing import Any

from tilelang import _core
from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.allocate import alloc_shared
from tilelang.language.buffer import Buffer, BufferRegion, as_region
from tilelang.language.context import current
from tilelang.language.expr import Operators, PrimExpr, is_static, operation, to_ir, typed
from tilelang.language.hints import one_of
from tilelang.language.kernel import Kernel, current_launch
from tilelang.language.tiles import copy

_GENERATORS = ("curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t", "curandStateXORWOW_t")


def _call(op: str, args: tuple[Any, ...], dtype: Any) -> PrimExpr:
    if dtype is None:
        dtype, args = args[0], args[1:]
    if not args or not isinstance(args[0], str):
        raise KernelTypeError(f"T.{op} takes a result dtype, a function's name, and its arguments")
    operands = [
        arg.data if isinstance(arg, Buffer) else _core.make_string(arg) if isinstance(arg, str) else arg
        for arg in args[1:]
    ]
    return operation(op, dtype, *operands, name=args[0])


def call_extern(*args: Any, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`call_extern(dtype, name, *arguments)` calls a device function. A buffer is passed as its address."""
    return _call("call_extern", args, dtype)


def call_pure_extern(*args: Any, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`call_extern` for a function without effects."""
    return _call("call_pure_extern", args, dtype)


def import_source(source: str | None = None) -> None:
    """Puts C++ before the kernel."""
    if source:
        current().import_source(source)


def CUDASourceCodeKernel(
    *blocks: Any,
    threads: Any = None,
    source_code_or_path: Any,
    entry_name: str = "main_kernel",
    cluster_dims: Any = None,
    prelude: str | None = None,
) -> None:
    """Launches the `__global__` function `entry_name` of CUDA source, given as text or as a file."""
    source = os.fspath(source_code_or_path)
    if "__global__" not in source:
        try:
            with open(source, encoding="utf-8-sig") as file:
                source = file.read()
        except (OSError, UnicodeError) as error:
            raise KernelValueError(
                f"source_code_or_path is neither a CUDA kernel nor a readable file: {error}"
            ) from None
    entries = re.findall(r"__global__\s+(?:\w+\s+|__launch_bounds__\s*\([^)]*\)\s*)*(\w+)\s*\(", source)
    if entry_name not in entries:
        raise KernelValueError(f"the source has no kernel {entry_name}. Available entries: {', '.join(entries)}")
    with Kernel(*blocks, threads=threads, prelude=prelude, cluster_dims=cluster_dims):
        import_source(source)
        current().builder.set_kernel_attrs({"entry": entry_name})


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a line for a value, or for each element of a buffer.

    A shared buffer or a fragment is printed by the first thread of the chosen warp, anything else by every thread.
    """
    tracer = current()
    attrs = {"message": str(msg), "warp": warp_group_id * 4 + warp_id}
    if isinstance(obj, (Buffer, BufferRegion)):
        region = as_region(obj, "what is printed")
        if region.buffer.scope() == "local.fragment":
            tracer.names = (region.buffer.name,)
            staged = alloc_shared(region.shape, region.dtype)
            copy(region, staged)
            region = staged.whole()
        tracer.call("print", region.bounds, **attrs)
    elif isinstance(obj, Operators) or (obj is None and msg):
        tracer.call("print", *([] if obj is None else [obj]), **attrs)
    else:
        raise KernelValueError(f"T.print takes a buffer, a run-time value or msg=, not {obj!r}", hint="use print()")


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the kernel, with `msg` and this line, if `condition` does not hold."""
    current().call("check", _core.truth(to_ir(condition)), message=str(msg))


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = _GENERATORS[0]) -> None:
    """Seeds this thread's generator, whose streams are cuRAND's. By default no two threads of a grid share one."""
    launch = current_launch()
    if seq is None:
        seq = 0  # the thread's number in the grid
        axes = zip([*launch.threads, *launch.blocks], [*launch.thread_extents, *launch.grid], strict=False)
        for index, extent in reversed(list(axes)):
            if not (is_static(extent) and extent == 1):
                seq = seq * extent + index.astype("int64")
    operands = (typed(value, "uint64") for value in (seed, seq, off))
    current().call("rng_init", *operands, generator=one_of(generator, _GENERATORS, "generator"))


def rng_rand() -> PrimExpr:
    """The next random uint32."""
    return operation("rng_next", "uint32")


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> PrimExpr:
    """The next random float of 32 or 64 bits: "uniform" in (0, 1], or "normal"."""
    is_normal = one_of(dist, ("uniform", "normal"), "dist") == "normal"
    return operation("rng_next", f"float{one_of(bit, (32, 64), 'bit')}", normal=is_normal)
