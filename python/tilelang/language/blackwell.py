"""The instructions of NVIDIA's Blackwell GPUs, for kernels that schedule them by hand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.allocate import alloc_buffer, alloc_local
from tilelang.language.asynchrony import barrier_of, block_rank_in_cluster
from tilelang.language.buffer import Buffer, as_buffer, as_region, tile
from tilelang.language.context import current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import PrimExpr, apply, as_tuple, is_static, operation, static_int, typed
from tilelang.language.hints import Hints, annotated, one_of
from tilelang.language.tiles import GemmWarpPolicy, in_tensor_memory, multiply
from tilelang.language.warps import get_lane_idx, sync_warp

__all__ = [
    "alloc_tmem", "deallocate_tmem", "tcgen05_gemm", "tcgen05_mma_arrive", "tcgen05_before_thread_sync",
    "tcgen05_after_thread_sync", "gemm_blockscaled", "tcgen05_gemm_blockscaled", "mma_gemm_blockscaled",
    "tcgen05_cp_warpx4", "tcgen05_sf_warp_transpose", "clc_try_cancel", "clc_try_cancel_multicast", "clc_is_canceled",
    "clc_get_first_ctaid_x", "clc_get_first_ctaid_y", "clc_get_first_ctaid_z", "tma_gather4", "tma_gather4_bytes",
    "tma_scatter4",
]  # fmt: skip

_CHUNK_WORDS = 128  # of scales, which one instruction copies


# ---- Tensor memory ----


def alloc_tmem(shape: Any, dtype: Any) -> Buffer:
    """An uninitialised tile in tensor memory, which gemms and `copy` reach. It lasts until the kernel ends.

    Args:
        shape: The size of each axis. The last two are a matrix of 32 rows, or of a multiple of 64.
        dtype: The type of the elements.
    """
    if len(as_tuple(shape)) < 2:
        raise KernelValueError(f"tensor memory holds matrices, but the shape is {shape}")
    return alloc_buffer(shape, dtype, "shared.tmem")


def deallocate_tmem(tmem: Buffer) -> None:
    """Says that the tile `tmem` is no longer needed. It has no effect: all tiles are freed when the kernel ends."""
    _check_tensor_memory(tmem, "what is freed")


def _check_tensor_memory(operand: Any, role: str) -> None:
    if not in_tensor_memory(operand, role):
        raise KernelTypeError(f"{role} must be in tensor memory", hint="allocate it with T.alloc_tmem")


def tcgen05_mma_arrive(mbar: Any, arrive_2cta: bool = False) -> None:
    """Makes one arrival when all the tcgen05 gemms that these threads have started have ended.

    Args:
        mbar: The barrier to arrive at.
        arrive_2cta: Whether to arrive in both blocks of the cluster.
    """
    current().call("mma_arrive", barrier_of(mbar), paired=bool(arrive_2cta))


def _arrive_after_gemm(mbar: Any, use_2cta: bool) -> None:
    if not use_2cta:
        return tcgen05_mma_arrive(mbar)
    current().open_if(apply("eq", block_rank_in_cluster(), 0))
    tcgen05_mma_arrive(mbar, True)
    current().close()


def tcgen05_before_thread_sync() -> None:
    """Keeps earlier work on tensor memory before the next barrier. Gemms and copies bring this fence themselves."""
    current().call("tcgen05_fence", kind="before")


def tcgen05_after_thread_sync() -> None:
    """Keeps later work on tensor memory after the last barrier. Gemms and copies bring this fence themselves."""
    current().call("tcgen05_fence", kind="after")


def tcgen05_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    mbar: Any = None,
    use_2cta: bool = False,
    annotations: Hints = None,
) -> None:
    """Starts `gemm` into tensor memory. One of the threads that reach it issues it, and none waits.

    Args:
        A: The left tile, (M, K), in shared or tensor memory.
        B: The right tile, (K, N), in shared memory.
        C: The accumulator, (M, N), in tensor memory. With a fragment and no `mbar`, this is a plain `gemm`.
        transpose_A: Whether `A` is stored as (K, M).
        transpose_B: Whether `B` is stored as (N, K).
        policy: It has no effect on a `C` in tensor memory.
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        mbar: The barrier that gets one arrival when `C` is ready, and `A` and `B` are free. With None, a later gemm
            or `tcgen05_mma_arrive` must tell.
        use_2cta: Whether the two blocks of a cluster compute twice the rows as one. Each holds its own `A` and `C`, and
            half the columns of `B`. The first block issues it, whether or not the second calls this, and `mbar` gets
            its arrival in both.
        annotations: Options by name, which override the arguments.
    """
    if mbar is not None or use_2cta:
        _check_tensor_memory(C, "C")
    flags: dict[str, Any] = {"transpose_a": transpose_A, "transpose_b": transpose_B, "paired": use_2cta}
    multiply(A, B, C, clear_accum, None, policy, annotations, unawaited=in_tensor_memory(C, "C"), **flags)
    if mbar is not None:
        _arrive_after_gemm(mbar, use_2cta)


# ---- Block scales ----


def _scales(SFA: Any, SFB: Any, k_start: Any, a_block: Any, b_block: Any, sf_layout: str | None) -> dict[str, Any]:
    """The arguments of `multiply` for a product with block scales."""
    blocks = [static_int(a_block, "sf_a_granularity_k"), static_int(b_block, "sf_b_granularity_k")]
    if min(blocks) < 1:
        raise KernelValueError(f"a scale must cover at least one element, but the granularities are {blocks}")
    layout = one_of(sf_layout, ("rowmajor", "blockscaled_chunk_kmajor"), "sf_layout")
    operands = [as_region(SFA, "SFA").bounds, as_region(SFB, "SFB").bounds, typed(k_start, "int32")]
    return {"scales": (operands, blocks), "scales_in_chunks": layout == "blockscaled_chunk_kmajor"}


def gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    mbar: Any = None,
    use_2cta: bool = False,
    sf_layout: str | None = None,
    annotations: Hints = None,
) -> None:
    """`C += (A * SFA) @ (B * SFB)`, where each scale covers a run of elements along K. It ends before it returns.

    A scale is a byte, and a uint32 holds four that follow each other along K. Scales are `float8_e8m0fnu`, except that
    those of `float4_e2m1fn` with a granularity of 16 are `float8_e4m3fn`.

    Args:
        A: The left tile, (M, K), of 8-bit or 4-bit floats in shared memory.
        B: The right tile, (K, N).
        C: The float32 accumulator: a fragment on sm_120a, and in tensor memory on sm_100a.
        SFA: The scales of `A`. On sm_120a they are (M, words) in shared memory. On sm_100a they are one word for each
            row, which `tcgen05_cp_warpx4` has put in tensor memory.
        SFB: The scales of the columns of `B`, likewise.
        transpose_A: Whether `A` is stored as (K, M).
        transpose_B: Whether `B` is stored as (N, K).
        policy: How the warps divide a fragment `C` among them.
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        k_start: Where this tile starts along the K of the whole product, which is a multiple of its own K. Column `k`
            takes scale `(k_start + k) // granularity`, counted round and round the scales of its row.
        sf_a_granularity_k: The number of elements of `A` that share a scale.
        sf_b_granularity_k: The same for `B`.
        mbar: With `C` in tensor memory, a barrier that gets one arrival.
        use_2cta: As for `tcgen05_gemm`.
        sf_layout: The order of scales in shared memory: "rowmajor", or "blockscaled_chunk_kmajor", in which word `w` of
            row `r` lies at `w * 128 + r % 32 * 4 + r // 32` for each 128 rows.
        annotations: Options by name, which override the arguments.
    """
    if use_2cta:
        _check_tensor_memory(C, "with use_2cta, C")
    scales = _scales(SFA, SFB, k_start, sf_a_granularity_k, sf_b_granularity_k, sf_layout)
    flags: dict[str, Any] = {"transpose_a": transpose_A, "transpose_b": transpose_B, "paired": use_2cta}
    multiply(A, B, C, clear_accum, None, policy, annotations, **scales, **flags)
    if mbar is not None and in_tensor_memory(C, "C"):
        _arrive_after_gemm(mbar, use_2cta)


def tcgen05_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA_tmem: Any,
    SFB_tmem: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = False,
    wg_wait: int = 0,
    mbar: Any = None,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    use_2cta: bool = False,
) -> None:
    """Starts `gemm_blockscaled` into tensor memory, as `tcgen05_gemm` starts `gemm`.

    Args:
        A: The left tile, (128, K), of 8-bit floats or `float4_e2m1_unpacked` in shared memory.
        B: The right tile, (K, N).
        C: The float32 accumulator in tensor memory.
        SFA_tmem: The scales of `A`, which `tcgen05_cp_warpx4` has put in tensor memory.
        SFB_tmem: The scales of `B`, likewise.
        transpose_A: Whether `A` is stored as (K, M).
        transpose_B: Whether `B` is stored as (N, K).
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        wg_wait: It has no effect.
        mbar: As for `tcgen05_gemm`.
        k_start: As for `gemm_blockscaled`.
        sf_a_granularity_k: The number of elements of `A` that share a scale: a multiple of 32.
        sf_b_granularity_k: The same for `B`.
        use_2cta: As for `tcgen05_gemm`.
    """
    _check_tensor_memory(C, "C")
    scales = _scales(SFA_tmem, SFB_tmem, k_start, sf_a_granularity_k, sf_b_granularity_k, None)
    flags: dict[str, Any] = {"transpose_a": transpose_A, "transpose_b": transpose_B, "paired": use_2cta}
    multiply(A, B, C, clear_accum, None, GemmWarpPolicy.Square, None, unawaited=True, **scales, **flags)
    if mbar is not None:
        _arrive_after_gemm(mbar, use_2cta)


def mma_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    sf_layout: str | None = None,
) -> None:
    """`gemm_blockscaled` into a fragment, with the MXFP8, MXFP4 and NVFP4 instructions of sm_120a.

    Args:
        A: The left tile, (M, K), of 8-bit floats or `float4_e2m1fn` in shared memory.
        B: The right tile, (K, N).
        C: The float32 fragment to add to.
        SFA: The scales of `A`, as (M, words) of uint32 in shared memory.
        SFB: The scales of `B`, as (N, words).
        transpose_A: Whether `A` is stored as (K, M).
        transpose_B: Whether `B` is stored as (N, K).
        policy: How the warps divide `C` among them.
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        k_start: As for `gemm_blockscaled`.
        sf_a_granularity_k: The number of elements of `A` that share a scale.
        sf_b_granularity_k: The same for `B`.
        sf_layout: As for `gemm_blockscaled`.
    """
    if in_tensor_memory(C, "C"):
        raise KernelTypeError("C must be a fragment", hint="T.gemm_blockscaled also adds into tensor memory")
    scales = _scales(SFA, SFB, k_start, sf_a_granularity_k, sf_b_granularity_k, sf_layout)
    multiply(A, B, C, clear_accum, None, policy, None, transpose_a=transpose_A, transpose_b=transpose_B, **scales)


def _scale_words(words: Any) -> tuple[Any, int]:
    """The region, which must be a run of whole chunks, and its length."""
    region = as_region(words, "the scales")
    count = math.prod(region.shape)
    if not is_static(count) or count % _CHUNK_WORDS or region.shape[-1] != count or region.dtype.bits != 32:
        raise KernelValueError(
            f"the scales must be a row of 32-bit words, a multiple of {_CHUNK_WORDS} long, but are {region.shape} "
            f"of {region.dtype}"
        )
    return region, int(count)


def tcgen05_sf_warp_transpose(smem_src: Any) -> None:
    """Reorders `smem_src`, a word of scales for each row, as `tcgen05_cp_warpx4` needs it. One warp calls this.

    In each 128 words, word `r` moves to `r % 32 * 4 + r // 32`.
    """
    region, count = _scale_words(smem_src)
    *row, first = (bound.min for bound in region.region)
    lane, words = get_lane_idx(), alloc_local(4, region.dtype)
    for chunk in range(0, count, _CHUNK_WORDS):
        for i in range(4):
            words[i] = region.buffer[(*row, first + chunk + i * 32 + lane)]
        sync_warp()
        for i in range(4):
            region.buffer[(*row, first + chunk + lane * 4 + i)] = words[i]


def tcgen05_cp_warpx4(smem_src: Any, tmem_dst: Any, tmem_col_offset: Any = 0, *, use_2cta: bool = False) -> None:
    """Starts to copy scales to tensor memory, in order with the gemms that the same threads start afterwards.

    Args:
        smem_src: A row of uint32 in shared memory, as `tcgen05_sf_warp_transpose` leaves it.
        tmem_dst: A tile of 128 rows in tensor memory, with 4 columns for each 128 words.
        tmem_col_offset: The first of those columns.
        use_2cta: Whether each of the two blocks of the cluster copies its own. Only the first calls this.
    """
    region, count = _scale_words(smem_src)
    _check_tensor_memory(tmem_dst, "the destination")
    target = as_region(tmem_dst, "the destination")
    *outer, first = (bound.min for bound in target.region)
    columns = target.buffer[(*outer, first + tmem_col_offset)].span(target.shape[-2], count // 32)
    current().call("tmem_copy_scales", region.bounds, columns.bounds, paired=bool(use_2cta))


# ---- Cluster launch control ----


def _answer(result: Any) -> Any:
    region = as_region(result, "the result")
    bits = math.prod(region.shape) * region.dtype.bits * region.dtype.lanes
    if region.buffer.scope() not in ("shared", "shared.dyn") or not is_static(bits) or bits != 128:
        raise KernelValueError(
            f"the result must be 16 bytes of shared memory, which {region.buffer.name} is not",
            hint='allocate it with T.alloc_shared(4, "uint32")',
        )
    return region.bounds


def clc_try_cancel(result: Any, mbarrier: Any) -> None:
    """Asks to take over the work of a cluster that has not started. One thread calls this.

    Args:
        result: 16 bytes of shared memory for the answer.
        mbarrier: The barrier that the answer completes on. It must expect 16 bytes.
    """
    current().call("cancel_cluster", _answer(result), barrier_of(mbarrier))


def clc_try_cancel_multicast(result: Any, mbarrier: Any) -> None:
    """`clc_try_cancel(result, mbarrier)` for the whole cluster: each of its blocks gets the answer."""
    current().call("cancel_cluster", _answer(result), barrier_of(mbarrier), to_cluster=True)


def clc_is_canceled(result: Any) -> PrimExpr:
    """1 if the answer in `result` gives this cluster the work of another, and else 0."""
    return operation("cancelled_cluster", "int32", _answer(result), kind="taken")


def clc_get_first_ctaid_x(result: Any) -> PrimExpr:
    """The x index of the first block of the cluster that `result` names, or 0 if it names none."""
    return operation("cancelled_cluster", "uint32", _answer(result), kind="x")


def clc_get_first_ctaid_y(result: Any) -> PrimExpr:
    """The y index of the first block of the cluster that `result` names, or 0 if it names none."""
    return operation("cancelled_cluster", "uint32", _answer(result), kind="y")


def clc_get_first_ctaid_z(result: Any) -> PrimExpr:
    """The z index of the first block of the cluster that `result` names, or 0 if it names none."""
    return operation("cancelled_cluster", "uint32", _answer(result), kind="z")


# ---- Four rows by TMA ----


def _four_rows(matrix: Any, shared: Any, col: Any, rows: Sequence[Any], barrier: Any, policy: str | None) -> None:
    """A load if there is a barrier, and else a store."""
    tensor, region = as_buffer(matrix, "the matrix"), as_region(shared, "the tile")
    if tensor.scope() != "global" or len(tensor.shape) != 2:
        raise KernelValueError(f"{tensor.name} must be a matrix in global memory")
    if len(rows) != 4 or len(region.shape) < 2 or region.shape[-2] != 4 or math.prod(region.shape[:-1]) != 4:
        raise KernelValueError(f"four rows are needed, but {len(rows)} are named and the tile is {region.shape}")
    sides = [tile(tensor, "the matrix"), region.bounds]
    places = [typed(index, "int32") for index in (col, *rows)]
    operands = [*reversed(sides), *places] if barrier is None else [*sides, *places, barrier_of(barrier)]
    policy = one_of(policy, ("evict_normal", "evict_first", "evict_last"), "eviction_policy")
    current().call("tma_rows", *operands, eviction_policy=policy)


def tma_gather4(
    src: Any,
    dst: Any,
    col: Any,
    rows: Sequence[Any],
    *,
    barrier: Any,
    swizzle: Any = None,
    eviction_policy: str | None = None,
    annotations: Hints = None,
) -> None:
    """Starts to load any four rows of a matrix. Each thread that runs this starts a load, and none arrives or waits.

    Args:
        src: The matrix in global memory. What lies outside it reads as zero.
        dst: Four whole rows of a tile in shared memory.
        col: The first column to load.
        rows: The numbers of the four rows.
        barrier: The mbarrier that the load completes on. It must expect `tma_gather4_bytes`.
        swizzle: It has no effect: the compiler chooses the layout of `dst`.
        eviction_policy: A hint for the L2 cache: "evict_normal", "evict_first" or "evict_last".
        annotations: Options by name, which override the arguments.
    """
    options = annotated(annotations, barrier=barrier, eviction_policy=eviction_policy)
    if options["barrier"] is None:
        raise KernelValueError("T.tma_gather4 needs barrier=")
    _four_rows(src, dst, col, rows, options["barrier"], options["eviction_policy"])


def tma_gather4_bytes(K_box: Any, dtype: Any) -> Any:
    """The bytes that `tma_gather4` loads for rows of `K_box` elements of `dtype`."""
    return 4 * K_box * DType(dtype).bits // 8


def tma_scatter4(
    src: Any,
    dst: Any,
    col: Any,
    rows: Sequence[Any],
    *,
    swizzle: Any = None,
    eviction_policy: str | None = None,
    annotations: Hints = None,
) -> None:
    """Starts to store any four rows of a matrix. Each thread that runs this starts a store, for `tma_store_arrive`.

    Args:
        src: Four whole rows of a tile in shared memory.
        dst: The matrix in global memory.
        col: The first column to store.
        rows: The numbers of the four rows, none of which may be negative.
        swizzle: It has no effect: the compiler chooses the layout of `src`.
        eviction_policy: A hint for the L2 cache: "evict_normal", "evict_first" or "evict_last".
        annotations: Options by name, which override the arguments.
    """
    _four_rows(dst, src, col, rows, None, annotated(annotations, eviction_policy=eviction_policy)["eviction_policy"])
