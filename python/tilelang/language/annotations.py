"""Hints and facts that a kernel states about itself."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, as_buffer
from tilelang.language.context import current
from tilelang.language.expr import is_static, static_int, to_ir, typed
from tilelang.language.hints import one_of
from tilelang.language.layouts import Fragment, Layout


def _set(**attrs: Any) -> None:
    current().builder.set_kernel_attrs(attrs)


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Walks the grid in panels of `panel_size`, so that neighbouring blocks share operands in the L2 cache."""
    by_column = one_of(order, ("row", "column", "col"), "order") != "row"
    if enable and static_int(panel_size, "panel_size") > 0:
        _set(swizzle_panel=panel_size, swizzle_by_column=by_column)


def annotate_layout(layout_map: dict[Any, Any]) -> None:
    """Fixes the layout of each buffer for the whole kernel. A plain function stands for a `T.Layout`."""
    for key, layout in layout_map.items():
        buffer = as_buffer(key, "what has a layout")
        if not isinstance(layout, Layout):
            if not callable(layout):
                raise KernelTypeError(f"the layout of {buffer.name} must be a T.Layout or a function, not {layout!r}")
            layout = Layout(buffer.shape, layout)
        if buffer.scope() in ("local", "local.var") and isinstance(layout, Fragment):
            continue  # TileLang ignores it, and programs that began with a fragment there have kept it
        if (buffer.scope() == "local.fragment") != isinstance(layout, Fragment):
            wanted = "T.Layout" if isinstance(layout, Fragment) else "T.Fragment"
            raise KernelTypeError(f"{buffer.name} is in {buffer.scope()}, so its layout must be a {wanted}")
        layout = layout.fitted_to(buffer)
        layout.check_injective(buffer)
        if isinstance(layout, Fragment):
            current().call("annotate_fragment", buffer.whole().bounds, layout.thread_map())
        else:
            indices = layout.over_axes(layout.index)
            current().call("annotate_layout", buffer.whole().bounds, *indices, swizzle_bytes=layout.swizzle_bytes)


def annotate_safe_value(safe_value_map: dict[Any, Any]) -> None:
    """Gives each tensor the value that loads outside it yield in this kernel, in place of zero."""
    for key, value in safe_value_map.items():
        buffer = as_buffer(key, "what has a safe value")
        current().call("annotate_safe_value", buffer.whole().bounds, typed(value, buffer.dtype))


def annotate_restrict_buffers(*buffers: Any) -> None:
    """Declares that these parameters may overlap."""
    current().may_alias += [as_buffer(buffer, "what may overlap") for buffer in buffers]


def annotate_host_mapped_buffers(*buffers: Any) -> None:
    """Declares that these parameters are CPU tensors in pinned memory, which the GPU reads and writes in place."""
    tracer = current()
    for buffer in buffers:
        if not isinstance(buffer, Buffer) or not any(buffer is param for param in tracer.params.values()):
            raise KernelValueError(f"only a tensor that the caller passes can be in host memory, not {buffer!r}")
    tracer.host_mapped += buffers


def annotate_min_blocks_per_sm(n: int) -> None:
    """Limits the kernel's registers so that `n` blocks fit on a multiprocessor."""
    if static_int(n, "the number of blocks") < 1:
        raise KernelValueError(f"the number of blocks must be positive, but is {n}")
    _set(min_blocks=n)


def annotate_l2_hit_ratio(l2_hit_ratio_map: dict[Any, float]) -> None:
    """A hint to keep tensors in the L2 cache. It is checked, and has no effect."""
    for key, ratio in l2_hit_ratio_map.items():
        if as_buffer(key, "what is cached").scope() != "global" or not 0 <= ratio <= 1:
            raise KernelValueError(f"an L2 hit ratio needs a global tensor and a value from 0 to 1, not {key}: {ratio}")


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None:
    """A hint for the registers of the producer warps. It has no effect: the compiler divides the registers."""
    _set(producer_registers=reg_count)


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None:
    """A hint for the registers of the kernel's own threads. It has no effect: the compiler divides the registers."""
    _set(consumer_registers=reg_count)


def no_set_max_nreg() -> None:
    """A hint not to move registers between warp groups. It has no effect."""
    _set(keep_registers=True)


def annotate_pass_configs(configs: dict[Any, Any]) -> None:
    """Compiler options for this function. Those given to `jit` or `compile` win."""
    current().pass_configs.update({getattr(key, "value", key): value for key, value in configs.items()})


def annotate_compile_flags(flags: str | list[str]) -> None:
    """Flags for the device compiler, put before those given to `jit` or `compile`."""
    current().compile_flags += [flags] if isinstance(flags, str) else flags


def func_attr(attrs: dict[str, Any]) -> None:
    """Adds entries to the function's `attrs`."""
    current().attrs.update(attrs)


def assume(cond: Any) -> None:
    """Promises that `cond` holds, which can remove checks. A promise about the arguments is checked at each call."""
    if is_static(cond) and not cond:
        raise KernelValueError("this assumption is never true")
    if not is_static(cond):
        current().builder.assume(to_ir(cond))
