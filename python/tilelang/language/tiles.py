"""Operations on whole tiles, which the threads that reach them share."""

from __future__ import annotations

import enum
from typing import Any

from tilelang import _core
from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, as_buffer, as_element, as_region, tile
from tilelang.language.context import current
from tilelang.language.expr import NO_EXPR, irs, is_static, static_int, to_ir, typed
from tilelang.language.hints import Hints, annotated, one_of

__all__ = ["copy", "transpose", "im2col", "fill", "clear", "GemmWarpPolicy", "gemm", "gemm_sp"]

_EVICTION_POLICIES = ("evict_normal", "evict_first", "evict_last")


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
    """Copies a tile between any two kinds of memory, converting its elements. The options change only the speed.

    What lies outside the source reads as zero, and what lies outside the destination is skipped.

    Args:
        src: A buffer or a region. An element, as in `A[row, column]`, starts a tile as large as the other side.
        dst: A buffer, a region or an element, likewise.
        coalesced_width: How many neighbouring elements each thread takes. By default the compiler chooses.
        disable_tma: Whether to keep this copy from using the Tensor Memory Accelerator (TMA).
        eviction_policy: A hint for the L2 cache: "evict_normal", "evict_first" or "evict_last".
        prefer_instruction: The way to copy, where it is possible: "tma", "cp_async" or "sync".
        annotations: Options by name, which override the arguments.
        loop_layout: A `T.Fragment` that says which thread copies each element.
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
    """Copies the tile `src` to `dst` with its last two axes swapped. `annotations` have no effect."""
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
    """Loads a tile of the patch matrix of an image, which turns a convolution into a matrix product.

    Args:
        img: The image, with the axes N, H, W and C.
        col: The 2-D tile to fill. Each row is an output pixel, and each column a position in the window and a channel.
        nhw_step: The number of the tile along the rows of the patch matrix.
        c_step: The number of the tile along its columns.
        kernel: The height and width of the window.
        stride: The distance between neighbouring windows, in pixels.
        dilation: The distance between neighbouring pixels of a window.
        pad: The number of zeros around each side of the image.
        eviction_policy: It has no effect.
        annotations: Labels for other tools. They have no effect.
    """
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
    """Sets every element of `buffer`, which may be a region, to `value`. `annotations` have no effect."""
    annotated(annotations)
    dtype = as_buffer(buffer, "what is filled").dtype
    current().builder.fill(tile(buffer, "what is filled"), typed(value, dtype))


def clear(buffer: Any, annotations: Hints = None) -> None:
    """Sets every element of `buffer`, which may be a region, to zero. `annotations` have no effect."""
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


def in_tensor_memory(operand: Any, role: str) -> bool:
    """Whether a buffer, or the region of one, is in tensor memory."""
    return as_buffer(operand, role).scope() == "shared.tmem"


def multiply(
    a: Any,
    b: Any,
    c: Any,
    clear_accum: Any,
    metadata: Any,
    policy: Any,
    annotations: Hints,
    k_pack: int = 1,
    scales: tuple[list[Any], list[int]] | None = None,
    **flags: Any,
) -> None:
    """One of the IR's matrix products. `scales` are the operands of block scales, and the sizes of the blocks."""
    operands = [tile(a, "A"), tile(b, "B"), tile(c, "C"), to_ir(clear_accum)]
    if not all(map(is_static, flags.values())):
        raise KernelTypeError("whether an operand of T.gemm is transposed must be known at compile time")
    attrs: dict[str, Any] = {
        "policy": int(one_of(policy, (0, 1, 2), "policy")),
        **{name: bool(flag) for name, flag in flags.items()},
    }
    k_pack = annotated(annotations, k_pack=k_pack)["k_pack"]
    if k_pack in (2, 4):  # a hint for AMD's matrix units
        attrs["k_pack"] = int(k_pack)
    more, attrs["scale_blocks"] = scales or ([], None)
    current().builder.gemm([*operands, NO_EXPR if metadata is None else tile(metadata, "E"), *more], attrs)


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
    """The matrix product `C += A @ B`, on tensor cores where the target has them. All sizes are static.

    Args:
        A: The left tile, (M, K), in shared memory or a fragment.
        B: The right tile, (K, N).
        C: The accumulator, (M, N), usually a float32 fragment. It may be in tensor memory.
        transpose_A: Whether `A` is stored as (K, M).
        transpose_B: Whether `B` is stored as (N, K).
        policy: How the warps divide `C` among them.
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        k_pack: On AMD's GPUs, 2 or 4 instructions share one wider read.
        wg_wait: It has no effect: the compiler puts the wait before the first use of `C`.
        mbar: With `C` in tensor memory, a barrier that gets one arrival. Otherwise it has no effect.
        annotations: Options by name, which override the arguments.
    """
    multiply(A, B, C, clear_accum, None, policy, annotations, k_pack, transpose_a=transpose_A, transpose_b=transpose_B)
    if mbar is not None and in_tensor_memory(C, "C"):
        current().call("mma_arrive", as_element(mbar, "mbar").span().bounds)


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
    """`gemm` with a left side that is 2:4 sparse.

    Args:
        A_sparse: The two kept elements of each four of the left tile, (M, K / 2).
        E: Their positions, in 4 bits for each group of four.
        B: The right tile, (K, N).
        C: The accumulator, (M, N).
        transpose_A: Whether `A_sparse` is stored transposed.
        transpose_E: Whether `E` is stored transposed.
        transpose_B: Whether `B` is stored as (N, K).
        policy: How the warps divide `C` among them.
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        k_pack: As for `gemm`.
        wg_wait: It has no effect.
        annotations: Options by name, which override the arguments.
    """
    flags: dict[str, Any] = {"transpose_a": transpose_A, "transpose_b": transpose_B, "transpose_e": transpose_E}
    multiply(A_sparse, B, C, clear_accum, E, policy, annotations, k_pack, **flags)
