"""NVIDIA's asynchronous units, for kernels that schedule them by hand."""

from __future__ import annotations

import math
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import as_element, as_region
from tilelang.language.context import current
from tilelang.language.expr import Ir, PrimExpr, apply, is_static, is_value, operation, static_int, to_ir, typed
from tilelang.language.hints import Hints, annotated
from tilelang.language.kernel import current_launch
from tilelang.language.script_forms import Branch
from tilelang.language.tiles import GemmWarpPolicy, copy_tile, multiply, thread_map

__all__ = [
    "async_copy", "ptx_cp_async", "ptx_commit_group", "ptx_wait_group", "get_mbarrier", "cp_async_barrier_noinc",
    "mbarrier_arrive", "mbarrier_wait_parity", "mbarrier_expect_tx", "mbarrier_arrive_expect_tx", "fence_proxy_async",
    "ptx_fence_barrier_init", "tma_copy", "copy_cluster", "tma_store_arrive", "tma_store_wait", "wgmma_gemm",
    "wgmma_gemm_sp", "wait_wgmma", "warpgroup_wait", "warpgroup_arrive", "warpgroup_commit_batch",
    "warpgroup_fence_operand", "ws", "set_max_nreg", "inc_max_nreg", "dec_max_nreg", "cluster_arrive",
    "cluster_arrive_relaxed", "cluster_wait", "pdl_trigger", "pdl_sync", "cluster_sync", "block_rank_in_cluster",
]  # fmt: skip

WARP_GROUP_THREADS = 128


def _pending(count: Any) -> int:
    if static_int(count, "the number of groups left in flight") < 0:
        raise KernelValueError(f"the number of groups left in flight cannot be {count}")
    return int(count)


# ---- cp.async ----


def async_copy(
    src: Any, dst: Any, *, coalesced_width: int | None = None, annotations: Hints = None, loop_layout: Any = None
) -> None:
    """Starts a copy from global to shared memory as one group, for `ptx_wait_group` to await.

    Args:
        src: The tile in global memory, as for `copy`.
        dst: The tile in shared memory.
        coalesced_width: How many neighbouring elements each thread takes. By default the compiler chooses.
        annotations: Options by name, which override the arguments.
        loop_layout: A `T.Fragment` that says which thread copies each element.
    """
    threads = thread_map(loop_layout, annotations, src, dst)
    copy_tile("copy", src, dst, threads, annotations, coalesced_width=coalesced_width, unawaited=True)


def _stated_bits(pointer: Any) -> int | None:
    """The size of the region that a pointer covers, if that is a constant number of several elements."""
    region = as_region(pointer, "an address")
    count = math.prod(region.shape)
    return int(count) * region.dtype.bits * region.dtype.lanes if is_static(count) and count > 1 else None


def ptx_cp_async(
    dst_access_ptr: Any, src_access_ptr: Any, num_elems: Any = None, predicate: Any = None, *, bytes: Any = None
) -> None:
    """Starts this thread's copy of 4, 8 or 16 bytes from global to shared memory. A smaller copy is done at once.

    Args:
        dst_access_ptr: The first element in shared memory, or its address.
        src_access_ptr: The first element in global memory, or its address.
        num_elems: The number of elements to copy.
        predicate: Where this is false, zeros are written and nothing is read.
        bytes: The number of bytes to copy, in place of `num_elems`.
    """
    dst, src = as_element(dst_access_ptr, "the destination"), as_element(src_access_ptr, "the source")
    if (num_elems is None) == (bytes is None):
        raise KernelTypeError("T.ptx_cp_async takes either a number of elements or bytes=")
    element_bits = dst.dtype.bits * dst.dtype.lanes
    bits = static_int(num_elems, "num_elems") * element_bits if bytes is None else static_int(bytes, "bytes") * 8
    count, rest = divmod(bits, element_bits)
    if rest:
        raise KernelValueError(f"{bytes} bytes are not a whole number of {dst.dtype} elements")
    hint = f"the count is of elements; if you mean bytes, write bytes={count}" if bytes is None else ""
    if bytes is None and _stated_bits(dst_access_ptr) == _stated_bits(src_access_ptr) == count * 8 < bits:
        raise KernelValueError(
            f"{count} of {dst.dtype} are more than the {count} bytes that the pointers cover", hint=hint
        )
    if 0 < bits < 32:
        dst.span(count).assign(apply("select", True if predicate is None else predicate, src.span(count), 0))
        return
    if bits not in (32, 64, 128):
        raise KernelValueError(
            f"cp.async moves 4, 8 or 16 bytes, but {count} of {dst.dtype} are {bits / 8:g}", hint=hint
        )
    if src.buffer.scope() != "global" or not dst.buffer.scope().startswith("shared"):
        raise KernelValueError(f"cp.async goes from global to shared memory, not from {src.buffer} to {dst.buffer}")
    source = src.span(max(bits // (src.dtype.bits * src.dtype.lanes), 1))
    condition = typed(True if predicate is None else predicate, "bool")
    current().call("cp_async", source.bounds, dst.span(count).bounds, condition, bytes=bits // 8)


def ptx_commit_group() -> None:
    """Ends a group of `ptx_cp_async` copies."""
    current().call("cp_async_commit")


def ptx_wait_group(num: int) -> None:
    """Waits until at most `num` groups of asynchronous copies remain."""
    current().call("cp_async_wait", _pending(num))


# ---- Barriers ----


def get_mbarrier(number: Any) -> Any:
    """The barrier of `create_list_of_mbarrier` that has this `number`."""
    barriers = current_launch().numbered_barriers
    if barriers is None:
        raise KernelTypeError(f"{number} is not a barrier", hint="allocate it with T.alloc_barrier")
    return barriers[number]


def barrier_of(value: Any) -> Ir:
    """The operand for an mbarrier, or for its number."""
    if is_value(value) and not hasattr(value, "buffer") and to_ir(value).type.startswith("int"):
        value = get_mbarrier(value)
    element = as_element(value, "a barrier")
    if not element.buffer.scope().endswith("barrier"):
        raise KernelTypeError(f"{element.buffer.name} is not a barrier", hint="allocate it with T.alloc_barrier")
    return element.span().bounds


def cp_async_barrier_noinc(barrier: Any) -> None:
    """Arrives at `barrier` once this thread's asynchronous copies have landed."""
    current().call("cp_async_arrive", barrier_of(barrier))


def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Makes one arrival at `mbarrier` for each thread that runs this. `cta_id` names another block of the cluster."""
    current().call("mbarrier_arrive", barrier_of(mbarrier), *([] if cta_id is None else [typed(cta_id, "int32")]))


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Waits for the end of the phase of `mbarrier` that has this `parity`: 0 for the first phase, then 1, then 0."""
    current().call("mbarrier_wait", barrier_of(mbarrier), typed(parity, "int32"))


def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Adds `tx` bytes of TMA transfers to what the current phase of `mbarrier` awaits."""
    current().call("mbarrier_expect", barrier_of(mbarrier), typed(tx, "int32"))


def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    """`mbarrier_expect_tx(mbarrier, tx)`, then an arrival."""
    current().call("mbarrier_expect", barrier_of(mbarrier), typed(tx, "int32"), arrive=True)


def fence_proxy_async() -> None:
    """Orders ordinary writes to shared memory before TMA or WGMMA reads."""
    current().call("fence_proxy_async")


def ptx_fence_barrier_init() -> None:
    """Makes initialised barriers visible to the cluster."""
    current().call("fence_barrier_init")


# ---- TMA ----


def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    eviction_policy: str | None = None,
    annotations: Hints = None,
) -> None:
    """Starts a copy between global and shared memory with the Tensor Memory Accelerator (TMA).

    A load adds its bytes to what `barrier` awaits, but neither arrives nor waits. A store is committed, for
    `tma_store_wait` to await.

    Args:
        src: The tile to read, as for `copy`.
        dst: The tile to write.
        barrier: The mbarrier that a load completes on. A store does not use it.
        cluster_mask: A bit for each block of the cluster that receives a load.
        leader_scope_threads: One thread of each group of this many starts the copy. It is a multiple of 32.
        eviction_policy: A hint for the L2 cache: "evict_normal", "evict_first" or "evict_last".
        annotations: Options by name, which override the arguments.
    """
    annotations = dict(annotations or {})
    barrier = annotations.pop("barrier", barrier)
    is_load = as_region(src, "the source").buffer.scope() == "global"
    if is_load and barrier is None:
        raise KernelValueError("a T.tma_copy from global memory needs barrier=")
    if leader_scope_threads is not None and (leader_scope_threads <= 0 or leader_scope_threads % 32):
        raise KernelValueError(f"leader_scope_threads must be a positive multiple of 32, not {leader_scope_threads}")
    options = {"cluster_mask": cluster_mask, "leader_threads": leader_scope_threads, "eviction_policy": eviction_policy}
    copy_tile("tma_copy", src, dst, [barrier_of(barrier)] if is_load else [], annotations, **options)


def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: int | None = None,
    remote_barrier: Any = None,
    eviction_policy: str | None = None,
    coalesced_width: int | None = None,
    annotations: Hints = None,
    loop_layout: Any = None,
) -> None:
    """Copies shared memory to another block of the cluster, or a global tile to several of its blocks.

    Args:
        src: The tile to read, as for `copy`.
        dst: The tile in shared memory to write.
        dst_block: The rank of the block whose `dst` is written. With it, the three hints below have no effect.
        cluster_mask: In place of `dst_block`, a bit for each block that receives a global tile. Each loads it itself.
        remote_barrier: An mbarrier of block `dst_block`, which gets one arrival when the copy is done.
        eviction_policy: A hint for the L2 cache: "evict_normal", "evict_first" or "evict_last".
        coalesced_width: How many neighbouring elements each thread takes. By default the compiler chooses.
        loop_layout: A `T.Fragment` that says which thread copies each element.
        annotations: Options by name, which override the arguments.
    """
    options = {"cluster_mask": cluster_mask, "eviction_policy": eviction_policy, "coalesced_width": coalesced_width}
    options = annotated(annotations, dst_block=dst_block, barrier=remote_barrier, **options)
    dst_block, remote_barrier = options.pop("dst_block"), options.pop("barrier")
    if dst_block is None:
        if remote_barrier is not None:
            raise KernelValueError("remote_barrier needs a dst_block", hint="T.tma_copy multicasts with a barrier")
        copy_tile("copy", src, dst, thread_map(loop_layout, annotations, src, dst), None, **options)
        return
    if options["cluster_mask"]:
        raise KernelValueError("T.copy_cluster takes a dst_block or a cluster_mask, not both")
    more = [typed(dst_block, "int32"), *([] if remote_barrier is None else [barrier_of(remote_barrier)])]
    copy_tile("cluster_copy", src, dst, more, None)


def tma_store_arrive() -> None:
    """Ends a group of TMA stores."""
    current().call("bulk_commit")


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until at most `count` groups of TMA stores remain; with `read`, only until their sources are free."""
    current().call("bulk_wait", _pending(count), read=bool(read))


# ---- WGMMA ----


def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    annotations: Hints = None,
) -> None:
    """Starts `gemm` with Hopper's WGMMA instructions. `C` is not ready, nor are `A` and `B` free, until `wait_wgmma`.

    Args:
        A: The left tile, (M, K), in shared memory or a fragment.
        B: The right tile, (K, N).
        C: The accumulator, (M, N), usually a float32 fragment.
        transpose_A: Whether `A` is stored as (K, M).
        transpose_B: Whether `B` is stored as (N, K).
        policy: How the warps divide `C` among them.
        clear_accum: Whether to overwrite `C` instead of adding to it. It may be a run-time condition.
        annotations: Options by name, which override the arguments.
    """
    multiply(
        A,
        B,
        C,
        clear_accum,
        None,
        policy,
        annotations,
        transpose_a=transpose_A,
        transpose_b=transpose_B,
        unawaited=True,
    )


def wgmma_gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    annotations: Hints = None,
) -> None:
    """Starts `gemm_sp`, for `wait_wgmma` to await.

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
        annotations: Options by name, which override the arguments.
    """
    flags: dict[str, Any] = {"transpose_a": transpose_A, "transpose_b": transpose_B, "transpose_e": transpose_E}
    multiply(A_sparse, B, C, clear_accum, E, policy, annotations, unawaited=True, **flags)


def wait_wgmma(id: int) -> None:
    """Waits until at most `id` batches of WGMMA instructions are pending."""
    current().call("wgmma_wait", _pending(id))


def warpgroup_wait(num_mma: int) -> None:
    """The same as `wait_wgmma(num_mma)`."""
    wait_wgmma(num_mma)


def warpgroup_arrive() -> None:
    """Orders earlier writes to registers before the WGMMA instructions that follow."""
    current().call("wgmma_fence")


def warpgroup_commit_batch() -> None:
    """Ends a batch of WGMMA instructions."""
    current().call("wgmma_commit")


def warpgroup_fence_operand(buffer_or_ptr: Any, offset: Any = 0, num_regs: Any = None, dtype: Any = None) -> None:
    """Keeps arithmetic on the registers of the buffer `buffer_or_ptr` from moving across this point.

    The fence covers the whole buffer, so `offset`, `num_regs` and `dtype` have no effect.
    """
    current().call("pin_registers", as_region(buffer_or_ptr, "the operand").buffer.whole().bounds)


# ---- Roles ----


def ws(*warp_group_idx: int) -> Branch:
    """`with T.ws(1):` runs its body in some warp groups only, which gives them a role of their own.

    Args:
        *warp_group_idx: The numbers of the groups. Each has 128 threads, counted along x, then y, then z.
    """
    groups = sorted({static_int(group, "a warp group") for group in warp_group_idx})
    launch = current_launch()
    (x, y, z), (width, height, depth) = launch.threads, launch.thread_extents
    threads, row = width * height * depth, y + z * height
    if not groups or groups[0] < 0 or groups[-1] * WARP_GROUP_THREADS >= threads:
        raise KernelValueError(f"a kernel of {threads} threads has no warp groups {warp_group_idx}")
    # Tile operations need a condition that is a range of x, a set of rows, or both.
    rows, start = divmod(groups[0] * WARP_GROUP_THREADS, width)
    end = (groups[-1] + 1) * WARP_GROUP_THREADS - rows * width
    if threads > width and end <= width and end - start == len(groups) * WARP_GROUP_THREADS:
        return Branch(apply("logical_and", apply("eq", row, rows), apply("logical_and", start <= x, x < end)))
    index, size = (x if threads == width else x + row * width), WARP_GROUP_THREADS
    if threads > width and size % width == 0:
        index, size = row, size // width
    firsts = [group for group in groups if group - 1 not in groups]
    lasts = [group for group in groups if group + 1 not in groups]
    condition: Any = False
    for first, last in zip(firsts, lasts, strict=True):
        inside = apply("logical_and", first * size <= index, index < (last + 1) * size)
        condition = apply("logical_or", condition, inside)
    return Branch(condition)


def set_max_nreg(reg_count: int, is_inc: int) -> None:
    """Gives each thread of the warp group another number of registers.

    Args:
        reg_count: The new number: a multiple of 8 from 24 to 256.
        is_inc: 1 if that is more than before, and 0 if it is fewer.
    """
    if static_int(reg_count, "reg_count") not in range(24, 257, 8):
        raise KernelValueError(f"reg_count must be a multiple of 8 from 24 to 256, not {reg_count}")
    current().call("set_max_registers", reg_count, increase=bool(is_inc))


def inc_max_nreg(reg_count: int) -> None:
    """Raises the number of registers of each thread of the warp group to `reg_count`."""
    set_max_nreg(reg_count, 1)


def dec_max_nreg(reg_count: int) -> None:
    """Lowers the number of registers of each thread of the warp group to `reg_count`."""
    set_max_nreg(reg_count, 0)


# ---- Clusters and dependent launches ----


def cluster_arrive() -> None:
    """Arrives at the cluster's barrier."""
    current().call("cluster_arrive")


def cluster_arrive_relaxed() -> None:
    """Arrives at the cluster's barrier, ordering no memory."""
    current().call("cluster_arrive", relaxed=True)


def cluster_wait() -> None:
    """Waits at the cluster's barrier."""
    current().call("cluster_wait")


def pdl_trigger() -> None:
    """Lets the next kernel start before this one ends."""
    current().call("pdl_trigger")


def pdl_sync() -> None:
    """Waits for the previous kernel."""
    current().call("pdl_sync")


def cluster_sync() -> None:
    """Waits for every thread of the cluster."""
    cluster_arrive()
    cluster_wait()


def block_rank_in_cluster() -> PrimExpr:
    """The block's place in its cluster."""
    return operation("cluster_rank", "int32")
