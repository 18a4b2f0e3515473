"""NVIDIA's asynchronous units, for kernels that schedule them by hand."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import as_element, as_region
from tilelang.language.context import current
from tilelang.language.expr import Ir, PrimExpr, apply, is_static, is_value, operation, static_int, to_ir, typed
from tilelang.language.hints import Hints, annotated
from tilelang.language.kernel import current_launch
from tilelang.language.script_forms import Branch
from tilelang.language.tiles import GemmWarpPolicy, copy_tile, multiply, thread_map

WARP_GROUP_THREADS = 128


def _instruction(name: str, op: str, doc: str, **attrs: Any) -> Callable[[], None]:
    def function() -> None:
        current().call(op, **attrs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _pending(count: Any) -> int:
    if static_int(count, "the number of groups left in flight") < 0:
        raise KernelValueError(f"the number of groups left in flight cannot be {count}")
    return int(count)


# ---- cp.async ----


def async_copy(
    src: Any, dst: Any, *, coalesced_width: int | None = None, annotations: Hints = None, loop_layout: Any = None
) -> None:
    """Starts a copy from global to shared memory as one group, for `ptx_wait_group` to await."""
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
    """Starts this thread's copy of `num_elems` elements, or of `bytes` bytes. A false `predicate` fills zeros.

    The size must be 4, 8 or 16 bytes. A smaller copy is done at once.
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


ptx_commit_group = _instruction("ptx_commit_group", "cp_async_commit", "Ends a group of `ptx_cp_async` copies.")


def ptx_wait_group(num: int) -> None:
    """Waits until at most `num` groups of asynchronous copies remain."""
    current().call("cp_async_wait", _pending(num))


# ---- Barriers ----


def get_mbarrier(number: Any) -> Any:
    """One of the barriers of `create_list_of_mbarrier`."""
    barriers = current_launch().numbered_barriers
    if barriers is None:
        raise KernelTypeError(f"{number} is not a barrier", hint="allocate it with T.alloc_barrier")
    return barriers[number]


def _barrier(value: Any) -> Ir:
    if is_value(value) and not hasattr(value, "buffer") and to_ir(value).type.startswith("int"):
        value = get_mbarrier(value)
    element = as_element(value, "a barrier")
    if not element.buffer.scope().endswith("barrier"):
        raise KernelTypeError(f"{element.buffer.name} is not a barrier", hint="allocate it with T.alloc_barrier")
    return element.span().bounds


def cp_async_barrier_noinc(barrier: Any) -> None:
    """Arrives at `barrier` once this thread's asynchronous copies have landed."""
    current().call("cp_async_arrive", _barrier(barrier))


def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """One arrival for each thread that runs this, at the barrier of this block or of block `cta_id` of the cluster."""
    current().call("mbarrier_arrive", _barrier(mbarrier), *([] if cta_id is None else [typed(cta_id, "int32")]))


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Waits for the end of the phase with this parity: 0 for the first."""
    current().call("mbarrier_wait", _barrier(mbarrier), typed(parity, "int32"))


def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Adds `tx` bytes to what the phase awaits."""
    current().call("mbarrier_expect", _barrier(mbarrier), typed(tx, "int32"))


def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    """`mbarrier_expect_tx`, then an arrival."""
    current().call("mbarrier_expect", _barrier(mbarrier), typed(tx, "int32"), arrive=True)


fence_proxy_async = _instruction(
    "fence_proxy_async", "fence_proxy_async", "Orders ordinary writes to shared memory before TMA or WGMMA reads."
)

ptx_fence_barrier_init = _instruction(
    "ptx_fence_barrier_init", "fence_barrier_init", "Makes initialised barriers visible to the cluster."
)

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
    """Starts a TMA copy. A load adds its bytes to `barrier`, but neither arrives nor waits. A store is committed."""
    annotations = dict(annotations or {})
    barrier = annotations.pop("barrier", barrier)
    is_load = as_region(src, "the source").buffer.scope() == "global"
    if is_load and barrier is None:
        raise KernelValueError("a T.tma_copy from global memory needs barrier=")
    if leader_scope_threads is not None and (leader_scope_threads <= 0 or leader_scope_threads % 32):
        raise KernelValueError(f"leader_scope_threads must be a positive multiple of 32, not {leader_scope_threads}")
    options = {"cluster_mask": cluster_mask, "leader_threads": leader_scope_threads, "eviction_policy": eviction_policy}
    copy_tile("tma_copy", src, dst, [_barrier(barrier)] if is_load else [], annotations, **options)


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
    """Copies shared memory to block `dst_block` of the cluster, or a global tile to the blocks in `cluster_mask`."""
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
    more = [typed(dst_block, "int32"), *([] if remote_barrier is None else [_barrier(remote_barrier)])]
    copy_tile("cluster_copy", src, dst, more, None)


tma_store_arrive = _instruction("tma_store_arrive", "bulk_commit", "Ends a group of TMA stores.")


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
    """Starts `gemm`. `C` is not ready, nor are `A` and `B` free, until `wait_wgmma`."""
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
    """Starts `gemm_sp`, for `wait_wgmma` to await."""
    flags = {"transpose_a": transpose_A, "transpose_b": transpose_B, "transpose_e": transpose_E}
    multiply(A_sparse, B, C, clear_accum, E, policy, annotations, unawaited=True, **flags)


def wait_wgmma(id: int) -> None:
    """Waits until at most `id` batches of matrix products remain."""
    current().call("wgmma_wait", _pending(id))


def warpgroup_wait(num_mma: int) -> None:
    """The same as `wait_wgmma`."""
    wait_wgmma(num_mma)


warpgroup_arrive = _instruction("warpgroup_arrive", "wgmma_fence", "Orders register writes before matrix products.")
warpgroup_commit_batch = _instruction("warpgroup_commit_batch", "wgmma_commit", "Ends a batch of matrix products.")


def warpgroup_fence_operand(buffer_or_ptr: Any, offset: Any = 0, num_regs: Any = None, dtype: Any = None) -> None:
    """Keeps arithmetic on a buffer's registers, all of them, from moving across this point."""
    current().call("pin_registers", as_region(buffer_or_ptr, "the operand").buffer.whole().bounds)


# ---- Roles ----


def ws(*warp_group_idx: int) -> Branch:
    """`with T.ws(1):` runs its body in these groups of 128 threads, which are counted along x, then y, then z."""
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
    """Raises or lowers the number of registers of each thread of the warp group."""
    if static_int(reg_count, "reg_count") not in range(24, 257, 8):
        raise KernelValueError(f"reg_count must be a multiple of 8 from 24 to 256, not {reg_count}")
    current().call("set_max_registers", reg_count, increase=bool(is_inc))


def inc_max_nreg(reg_count: int) -> None:
    """Raises the number of registers of each thread of the warp group."""
    set_max_nreg(reg_count, 1)


def dec_max_nreg(reg_count: int) -> None:
    """Lowers the number of registers of each thread of the warp group."""
    set_max_nreg(reg_count, 0)


# ---- Clusters and dependent launches ----

cluster_arrive = _instruction("cluster_arrive", "cluster_arrive", "Arrives at the cluster's barrier.")
cluster_arrive_relaxed = _instruction(
    "cluster_arrive_relaxed", "cluster_arrive", "Arrives at the cluster's barrier, ordering no memory.", relaxed=True
)
cluster_wait = _instruction("cluster_wait", "cluster_wait", "Waits at the cluster's barrier.")
pdl_trigger = _instruction("pdl_trigger", "pdl_trigger", "Lets the next kernel start before this one ends.")
pdl_sync = _instruction("pdl_sync", "pdl_sync", "Waits for the previous kernel.")


def cluster_sync() -> None:
    """Waits for every thread of the cluster."""
    cluster_arrive()
    cluster_wait()


def block_rank_in_cluster() -> PrimExpr:
    """The block's place in its cluster."""
    return operation("cluster_rank", "int32")
