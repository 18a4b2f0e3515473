"""Hints and facts that a kernel states about itself."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, as_buffer
from tilelang.language.context import current
from tilelang.language.expr import is_static, static_int, to_ir, typed
from tilelang.language.hints import one_of
from tilelang.language.layouts import Fragment, Layout

__all__ = [
    "use_swizzle", "annotate_layout", "annotate_safe_value", "annotate_restrict_buffers",
    "annotate_host_mapped_buffers", "annotate_min_blocks_per_sm", "annotate_l2_hit_ratio",
    "annotate_producer_reg_dealloc", "annotate_consumer_reg_alloc", "no_set_max_nreg", "annotate_pass_configs",
    "annotate_compile_flags", "func_attr", "assume",
]  # fmt: skip


def _set(**attrs: Any) -> None:
    current().builder.set_kernel_attrs(attrs)


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Reorders the blocks of the grid into panels, so that blocks which run together share operands in the L2 cache.

    Args:
        panel_size: The width of a panel, in blocks.
        order: Whether a panel is made of rows ("row") or of columns ("column" or "col").
        enable: If false, the call does nothing.
    """
    by_column = one_of(order, ("row", "column", "col"), "order") != "row"
    if enable and static_int(panel_size, "panel_size") > 0:
        _set(swizzle_panel=panel_size, swizzle_by_column=by_column)


def annotate_layout(layout_map: dict[Any, Any]) -> None:
    """Fixes where the elements of buffers lie, for the whole kernel.

    Args:
        layout_map: A `T.Layout` for each buffer, or a `T.Fragment` for a fragment. A plain function of the indices
            stands for a `T.Layout`.
    """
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
    """Sets what a load outside a tensor gives in this kernel, in place of zero.

    Args:
        safe_value_map: The value for each tensor.
    """
    for key, value in safe_value_map.items():
        buffer = as_buffer(key, "what has a safe value")
        current().call("annotate_safe_value", buffer.whole().bounds, typed(value, buffer.dtype))


def annotate_restrict_buffers(*buffers: Any) -> None:
    """Declares that the parameters `buffers` may overlap, so that calls in which they do need no other variant."""
    current().may_alias += [as_buffer(buffer, "what may overlap") for buffer in buffers]


def annotate_host_mapped_buffers(*buffers: Any) -> None:
    """Declares that the parameters `buffers` are CPU tensors in pinned memory, which the GPU uses in place."""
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
    """A hint to keep tensors in the L2 cache. It is checked, and has no effect.

    Args:
        l2_hit_ratio_map: For each global tensor, the share of it to keep, from 0 to 1.
    """
    for key, ratio in l2_hit_ratio_map.items():
        if as_buffer(key, "what is cached").scope() != "global" or not 0 <= ratio <= 1:
            raise KernelValueError(f"an L2 hit ratio needs a global tensor and a value from 0 to 1, not {key}: {ratio}")


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None:
    """A hint to give producer threads `reg_count` registers. It has no effect: the compiler divides them."""
    _set(producer_registers=reg_count)


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None:
    """A hint to give the kernel's own threads `reg_count` registers. It has no effect: the compiler divides them."""
    _set(consumer_registers=reg_count)


def no_set_max_nreg() -> None:
    """A hint not to move registers between warp groups. It has no effect."""
    _set(keep_registers=True)


def annotate_pass_configs(configs: dict[Any, Any]) -> None:
    """Sets options for this function: `configs` is keyed by `PassConfigKey`. Those given to `jit` or `compile` win."""
    current().pass_configs.update({getattr(key, "value", key): value for key, value in configs.items()})


def annotate_compile_flags(flags: str | list[str]) -> None:
    """Gives `flags` to the device compiler, before those given to `jit` or `compile`."""
    current().compile_flags += [flags] if isinstance(flags, str) else flags


def func_attr(attrs: dict[str, Any]) -> None:
    """Adds the entries of the dict `attrs` to those of the function."""
    current().attrs.update(attrs)


def assume(cond: Any) -> None:
    """Promises that `cond` holds, which can remove checks. A promise about the arguments is checked at each call."""
    if is_static(cond) and not cond:
        raise KernelValueError("this assumption is never true")
    if not is_static(cond):
        current().builder.assume(to_ir(cond))
