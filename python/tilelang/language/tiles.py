"""Operations on whole tiles, which the threads that reach them share."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from tilelang import _core
from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, BufferLoad, as_access, as_buffer, as_region, tile
from tilelang.language.context import current
from tilelang.language.expr import NO_EXPR, irs, is_static, static_int, to_ir, typed
from tilelang.language.hints import Hints, annotated, one_of

_EVICTION_POLICIES = ("evict_normal", "evict_first", "evict_last")
_REDUCTIONS = ("sum", "max", "min", "abssum", "absmax", "bitand", "bitor", "bitxor")


# ---- Copies ----


def copy_tile(op: str, src: Any, dst: Any, more: list[Any], annotations: Hints, **options: Any) -> None:
    """One of the IR's copies. Entries of `annotations` override the `options` of the same name."""
    options = annotated(annotations, **options)
    policy = options.get("eviction_policy")
    policy = _EVICTION_POLICIES[policy] if policy in (0, 1, 2) else policy
    options["eviction_policy"] = one_of(policy, _EVICTION_POLICIES, "eviction_policy")
    builder = current().builder
    if isinstance(src, Buffer) and isinstance(dst, Buffer):
        builder.check_same_shape(src.handle, dst.handle)
    builder.copy(op, tile(src, "the source"), tile(dst, "the destination"), irs(more), options)


def thread_map(loop_layout: Any, annotations: Hints, *sides: Any) -> list[Any]:
    """The operand that says which thread copies each element, if the user has chosen."""
    loop_layout = (annotations or {}).get("parallel_loop_layout", loop_layout)
    if loop_layout is None:
        return []
    if not hasattr(loop_layout, "thread_map"):
        raise KernelTypeError(f"loop_layout must be a T.Fragment, but is {loop_layout!r}")
    shapes = [loop_layout.shape, *(as_region(side, "a side of a copy").shape for side in sides)]
    wanted, *copied = ([size for size in shape if not is_static(size) or size != 1] for shape in shapes)
    if len(wanted) != max(map(len, copied)):
        raise KernelValueError(f"the copy has {max(map(len, copied))} axes, but its loop_layout has {len(wanted)}")
    return [(loop_layout if len(wanted) == len(loop_layout.shape) else loop_layout.reshape(wanted)).thread_map()]


def copy(
    src: Any,
    dst: Any,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    *,
    prefer_instruction: str | None = None,
    annotations: Hints = None,
    loop_layout: Any = None,
) -> None:
    """Copies a tile between any two scopes, converting its elements. The options change only the speed.

    An element stands for the start of a tile as large as the other side. What lies outside the source reads as zero,
    and what lies outside the destination is skipped. A `T.Fragment` as `loop_layout` says which thread copies what.
    """
    copy_tile(
        "copy",
        src,
        dst,
        thread_map(loop_layout, annotations, src, dst),
        annotations,
        coalesced_width=coalesced_width,
        disable_tma=bool(disable_tma),
        eviction_policy=eviction_policy,
        prefer_instruction=one_of(prefer_instruction, ("tma", "cp_async", "sync"), "prefer_instruction"),
    )


def transpose(src: Any, dst: Any, annotations: Hints = None) -> None:
    """Copies a tile with its last two axes swapped."""
    annotated(annotations)
    current().builder.transpose(tile(src, "the source"), tile(dst, "the destination"))


def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    eviction_policy: str | None = None,
    annotations: Hints = None,
) -> None:
    """Fills `col` with tile (`nhw_step`, `c_step`) of the patch matrix of the NHWC image `img`."""
    annotated(annotations)
    image, patches = as_region(img, "img"), as_region(col, "col")
    if len(image.shape) != 4 or len(patches.shape) != 2:
        raise KernelValueError(
            f"T.im2col needs an NHWC image and a 2-D tile, but got {image.shape} and {patches.shape}"
        )
    sizes = {"kernel": kernel, "stride": stride, "dilation": dilation, "pad": pad}
    attrs = {name: static_int(size, name) for name, size in sizes.items()}
    if min(kernel, stride, dilation) < 1 or pad < 0:
        raise KernelValueError(f"T.im2col needs a positive kernel, stride and dilation and no negative pad: {attrs}")
    window = dilation * (kernel - 1) + 1
    if any(is_static(size) and size + 2 * pad < window for size in image.shape[1:3]):
        raise KernelValueError(f"a window of {window} does not fit the image {image.shape} with a pad of {pad}")
    steps = (_core.as_index(to_ir(step), "a step of T.im2col") for step in (nhw_step, c_step))
    current().call("im2col", image.bounds, patches.bounds, *steps, **attrs)


def fill(buffer: Any, value: Any, annotations: Hints = None) -> None:
    """Sets every element of a buffer or a region to `value`."""
    annotated(annotations)
    dtype = as_buffer(buffer, "what is filled").dtype
    current().builder.fill(tile(buffer, "what is filled"), typed(value, dtype))


def clear(buffer: Any, annotations: Hints = None) -> None:
    """Sets every element of a buffer or a region to zero."""
    fill(buffer, 0, annotations)


# ---- Matrix products ----


class GemmWarpPolicy(enum.IntEnum):
    """How the warps divide the result: in a balanced grid, by rows or by columns."""

    Square = 0
    FullRow = 1
    FullCol = 2

    @classmethod
    def from_warp_partition(cls, m_warp: int, n_warp: int) -> GemmWarpPolicy:
        """The policy that gives an `m_warp` by `n_warp` grid."""
        return cls.FullRow if n_warp == 1 and m_warp > 1 else cls.FullCol if m_warp == 1 and n_warp > 1 else cls.Square


def multiply(
    a: Any,
    b: Any,
    c: Any,
    clear_accum: Any,
    metadata: Any,
    policy: Any,
    annotations: Hints,
    k_pack: int = 1,
    **flags: Any,
) -> None:
    """One of the IR's matrix products."""
    operands = [tile(a, "A"), tile(b, "B"), tile(c, "C"), to_ir(clear_accum)]
    if not all(map(is_static, flags.values())):
        raise KernelTypeError("whether an operand of T.gemm is transposed must be known at compile time")
    attrs = {"policy": int(one_of(policy, (0, 1, 2), "policy")), **{name: bool(flag) for name, flag in flags.items()}}
    k_pack = annotated(annotations, k_pack=k_pack)["k_pack"]
    if k_pack in (2, 4):  # a hint for AMD's matrix units
        attrs["k_pack"] = int(k_pack)
    current().builder.gemm([*operands, NO_EXPR if metadata is None else tile(metadata, "E")], attrs)


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    mbar: Any = None,
    annotations: Hints = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` where `clear_accum` holds, which may be a run-time condition.

    It is complete on return whatever `wg_wait` is: the compiler puts the wait before the first use of `C`.
    """
    multiply(A, B, C, clear_accum, None, policy, annotations, k_pack, transpose_a=transpose_A, transpose_b=transpose_B)


def gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    annotations: Hints = None,
) -> None:
    """`gemm` with a 2:4 sparse left side: `A_sparse` holds the kept half of each row, and `E` their positions."""
    flags = {"transpose_a": transpose_A, "transpose_b": transpose_B, "transpose_e": transpose_E}
    multiply(A_sparse, B, C, clear_accum, E, policy, annotations, k_pack, **flags)


# ---- Reductions and scans ----


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int,
    clear: bool,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """Combines `buffer` along `dim` into `out`. Without `clear`, the old `out` counts once."""
    nan_propagate = annotated(annotations, nan_propagate=nan_propagate)["nan_propagate"]
    nan_propagate = nan_propagate or batch is True  # which was the place of that argument in TileLang 0.1.9
    attrs = {
        "kind": one_of(reduce_type, _REDUCTIONS, "reduce_type"),
        "dim": static_int(dim, "dim"),
        "clear": bool(static_int(clear, "clear")),
        "propagate_nan": bool(nan_propagate),
    }
    current().builder.reduce(tile(buffer, "what is reduced"), tile(out, "out"), attrs)


def _reduction(kind: str, result: str) -> Callable[..., None]:
    def function(
        buffer: Any,
        out: Any,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Hints = None,
    ) -> None:
        reduce(buffer, out, kind, dim, clear, batch, nan_propagate, annotations)

    function.__name__ = function.__qualname__ = f"reduce_{kind}"
    function.__doc__ = f"Puts {result} of `buffer` along `dim` in `out`. Without `clear`, the old `out` counts once."
    return function


reduce_sum = _reduction("sum", "the sum")
reduce_max = _reduction("max", "the maximum")
reduce_min = _reduction("min", "the minimum")
reduce_absmax = _reduction("absmax", "the largest magnitude")
reduce_bitand = _reduction("bitand", "the bitwise and")
reduce_bitor = _reduction("bitor", "the bitwise or")
reduce_bitxor = _reduction("bitxor", "the bitwise exclusive or")


def reduce_abssum(buffer: Any, out: Any, dim: int = -1, batch: int = 1, annotations: Hints = None) -> None:
    """Puts the sum of the magnitudes of `buffer` along `dim` in `out`."""
    reduce(buffer, out, "abssum", dim, True, batch, annotations=annotations)


def _scan(kind: str, src: Any, dst: Any, dim: int, reverse: bool, annotations: Hints) -> None:
    annotated(annotations)
    attrs = {
        "kind": kind,
        "dim": static_int(dim, "dim"),
        "reverse": bool(reverse if is_static(reverse) else static_int(reverse, "reverse")),
    }
    current().builder.scan(tile(src, "the source"), tile(src if dst is None else dst, "the destination"), attrs)


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Hints = None) -> None:
    """Inclusive running sums along `dim`, in place unless `dst` is given."""
    _scan("sum", src, dst, dim, reverse, annotations)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Hints = None) -> None:
    """Inclusive running maxima along `dim`, in place unless `dst` is given."""
    _scan("max", src, dst, dim, reverse, annotations)


def reducer_init(reducer: Buffer, init: Any = None) -> None:
    """Starts a reducer. `init` counts once in each element of the result."""
    reducer = as_buffer(reducer, "the reducer")
    current().builder.init_reducer(reducer.handle, NO_EXPR if init is None else typed(init, reducer.dtype))


def reducer_update(target: Any, value: Any) -> None:
    """Combines `value` into an element of a reducer, once for each iteration of the `T.Parallel` around it."""
    element = as_access(target, "the target")
    if not isinstance(element, BufferLoad):
        raise KernelTypeError(f"T.reducer_update needs an element, as in {element.buffer.name}[i]")
    current().builder.update_reducer(element.access, typed(value, element.dtype))


def finalize_reducer(reducer: Buffer, dst: Buffer | None = None, batch: int = 1, annotations: Hints = None) -> None:
    """Combines a reducer across threads into the fragment `dst`, or in place."""
    annotated(annotations)
    if batch < 1:
        raise KernelValueError(f"batch must be >= 1, but is {batch}")
    reducer = as_buffer(reducer, "the reducer")
    current().builder.finalize_reducer(reducer.handle, (reducer if dst is None else as_buffer(dst, "dst")).handle)
