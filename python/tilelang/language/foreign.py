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

__all__ = [
    "call_extern", "call_pure_extern", "import_source", "CUDASourceCodeKernel", "print", "device_assert", "rng_init",
    "rng_rand", "rng_rand_float",
]  # fmt: skip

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
    """Calls a C++ device function, as in `T.call_extern("float32", "my_function", x, y)`.

    Args:
        *args: The dtype of the result, the function's name, and its arguments. A buffer is passed as its address.
        dtype: The dtype of the result, if it is not the first of `args`.
    """
    return _call("call_extern", args, dtype)


def call_pure_extern(*args: Any, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`call_extern(*args, dtype=dtype)` for a function without effects."""
    return _call("call_pure_extern", args, dtype)


def import_source(source: str | None = None) -> None:
    """Puts the C++ text `source` before the kernel, so that `call_extern` can call what it defines."""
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
    """Launches a kernel that is written in CUDA C++.

    Args:
        *blocks: The number of blocks along x, y and z: up to three sizes, which may be run-time values.
        threads: The number of threads in a block, or a tuple of them along x, y and z. The default is 128.
        source_code_or_path: The source, or the path of a file that holds it.
        entry_name: The `__global__` function to launch.
        cluster_dims: The number of blocks in a cluster, or a tuple of them along x, y and z.
        prelude: C++ to put before the source.
    """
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
    """Prints a line for a value, or for each element of a buffer, when the kernel runs.

    A shared buffer or a fragment is printed by the first thread of the chosen warp, anything else by every thread.

    Args:
        obj: A buffer, a region or a run-time value. Without it, only `msg` is printed.
        msg: Text to put in each line.
        warp_group_id: The group of four warps that prints.
        warp_id: The warp of that group.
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
    """Stops the kernel, with `msg` and this line, if `condition` does not hold. `no_stack_info` has no effect."""
    current().call("check", _core.truth(to_ir(condition)), message=str(msg))


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = _GENERATORS[0]) -> None:
    """Seeds this thread's random generator, whose streams are cuRAND's.

    Args:
        seed: A 64-bit seed.
        seq: The number of the stream. By default it is the thread's number in the grid, so no two threads share one.
        off: How far into the stream to start.
        generator: "curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t" or "curandStateXORWOW_t".
    """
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
    """The next random uint32, after `rng_init`."""
    return operation("rng_next", "uint32")


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> PrimExpr:
    """The next random float, of `bit` 32 or 64. `dist` is "uniform", in (0, 1], or "normal"."""
    is_normal = one_of(dist, ("uniform", "normal"), "dist") == "normal"
    return operation("rng_next", f"float{one_of(bit, (32, 64), 'bit')}", normal=is_normal)
