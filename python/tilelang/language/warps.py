"""Threads and warps: their indices, barriers, shuffles and votes."""

from __future__ import annotations

import math
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.allocate import alloc_var
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr, apply, is_static, operation, shared_value, static_int, to_ir, typed, wrap
from tilelang.language.kernel import current_launch
from tilelang.language.loops import serial
from tilelang.language.old_signatures import or_with_mask_first, or_with_offset_keyword
from tilelang.language.scalars import reinterpret
from tilelang.language.script_forms import Branch

__all__ = [
    "get_lane_idx", "get_warp_idx", "get_warp_group_idx", "shuffle_elect", "sync_threads", "tvm_storage_sync",
    "named_barrier_arrive", "sync_warp", "sync_grid", "syncthreads_count", "syncthreads_and", "syncthreads_or",
    "shfl_sync", "shfl_xor", "shfl_up", "shfl_down", "tvm_warp_shuffle", "tvm_warp_shuffle_up", "tvm_warp_shuffle_down",
    "tvm_warp_shuffle_xor", "any_sync", "all_sync", "ballot_sync", "activemask", "match_any_sync", "match_all_sync",
    "__fns", "warp_reduce_sum", "warp_reduce_max", "warp_reduce_min", "warp_reduce_bitand", "warp_reduce_bitor",
]  # fmt: skip

ALL_LANES = 0xFFFFFFFF
WARP_SIZE = 32

# ---- Indices ----


def _linear_thread() -> PrimExpr:
    launch = current_launch()
    index, stride = launch.threads[0], launch.thread_extents[0]
    for thread, extent in zip(launch.threads[1:], launch.thread_extents[1:], strict=True):
        if extent > 1:
            index, stride = index + thread * stride, stride * extent
    return index


def _lanes(warp_size: Any) -> Any:
    return operation("warp_lanes", "int32") if warp_size is None else warp_size


def get_lane_idx(warp_size: Any = None) -> PrimExpr:
    """The thread's place in its warp. By default `warp_size` is 64 on AMD's GPUs and 32 elsewhere."""
    return _linear_thread() % _lanes(warp_size)


def get_warp_idx(warp_size: Any = None) -> PrimExpr:
    """The warp's place in its block. By default `warp_size` is 64 on AMD's GPUs and 32 elsewhere."""
    return _linear_thread() // _lanes(warp_size)


def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> PrimExpr:
    """The place in the block of the thread's group of `warps_per_group` warps (4) of `warp_size` lanes."""
    return get_warp_idx(warp_size) // (4 if warps_per_group is None else warps_per_group)


def shuffle_elect(thread_extent: int) -> PrimExpr:
    """True in the first thread of each group of `thread_extent`; 0 stands for the whole block."""
    extent = static_int(thread_extent, "thread_extent")
    return (_linear_thread() % extent if extent else _linear_thread()) == 0


# ---- Barriers ----


def _named_barrier(op: str, barrier_id: Any, count: Any) -> None:
    if is_static(barrier_id):
        if barrier_id < 0:
            raise KernelValueError(f"a barrier's id is from 0 to 15, not {barrier_id}")
        barrier_id %= 16  # as ptxas does, which published kernels rely on
    if count is not None and is_static(count) and (count <= 0 or count % WARP_SIZE != 0):
        raise KernelValueError(f"a barrier counts whole warps, so {count} threads cannot meet at it")
    current().call(op, *(typed(value, "int32") for value in (barrier_id, count) if value is not None))


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """Waits for the whole block, or at the named barrier `barrier_id` for `arrive_count` threads.

    A block has 16 named barriers, and a larger constant id counts modulo 16.
    """
    if barrier_id is not None:
        _named_barrier("sync_threads", barrier_id, arrive_count)
    elif arrive_count is not None:
        raise KernelValueError("arrive_count needs a barrier_id")
    else:
        current().call("sync_threads")


def tvm_storage_sync(storage_scope: str) -> None:
    """An older spelling of `sync_threads` if `storage_scope` is "shared", and of `sync_warp` if it is "warp"."""
    if storage_scope not in ("shared", "shared.dyn", "warp"):
        raise KernelValueError(f'the scope of a barrier is "shared" or "warp", not {storage_scope!r}')
    current().call("sync_warp" if storage_scope == "warp" else "sync_threads")


def named_barrier_arrive(barrier_id: Any, thread_count: Any) -> None:
    """Arrives at the named barrier `barrier_id`, at which `thread_count` threads meet, without waiting."""
    _named_barrier("barrier_arrive", barrier_id, thread_count)


def sync_warp(mask: Any = None) -> None:
    """Waits for the lanes in `mask`, or the whole warp."""
    current().call("sync_warp", *([] if mask is None else [typed(mask, "uint32")]))


def sync_grid() -> None:
    """Waits for every block, which makes the launch cooperative."""
    current().call("sync_grid")


def _predicate(value: Any) -> Any:
    if wrap(to_ir(value)).dtype.is_float():
        raise KernelTypeError(f"a vote requires an integer or boolean predicate, but {value} is a float")
    return typed(value, "bool")


def syncthreads_count(predicate: Any) -> PrimExpr:
    """A block barrier that gives the number of threads in which `predicate` holds."""
    return operation("sync_vote", "int32", _predicate(predicate), kind="count")


def syncthreads_and(predicate: Any) -> PrimExpr:
    """A block barrier that gives non-zero if `predicate` holds in every thread."""
    return operation("sync_vote", "int32", _predicate(predicate), kind="and")


def syncthreads_or(predicate: Any) -> PrimExpr:
    """A block barrier that gives non-zero if `predicate` holds in some thread."""
    return operation("sync_vote", "int32", _predicate(predicate), kind="or")


# ---- Shuffles and votes ----


def _shuffle(kind: str, value: Any, lane: Any, width: Any, mask: Any) -> PrimExpr:
    width = WARP_SIZE if width is None else width
    if is_static(width) and width not in (1, 2, 4, 8, 16, 32, 64):
        raise KernelValueError(f"a shuffle's width is a power of two up to 32, or on AMD's GPUs 64, not {width}")
    operands = (typed(mask, "uint32"), to_ir(value), typed(lane, "int32"), typed(width, "int32"))
    return operation("shuffle", operands[1].type, *operands, kind=kind)


@or_with_mask_first
def shfl_sync(value: Any, srcLane: Any, width: Any = WARP_SIZE, mask: Any = ALL_LANES) -> PrimExpr:
    """The `value` of another lane. In an older form, a static mask comes first.

    Args:
        value: What this lane gives.
        srcLane: The lane to read.
        width: The warp is divided into groups of this many lanes, a power of two, which shuffle separately.
        mask: A bit for each lane that takes part.
    """
    return _shuffle("index", value, srcLane, width, mask)


@or_with_offset_keyword
def shfl_xor(value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = ALL_LANES) -> PrimExpr:
    """The `value` of the lane whose index differs from this one's in some bits.

    Args:
        value: What this lane gives.
        delta: Those bits.
        width: The warp is divided into groups of this many lanes, a power of two, which shuffle separately.
        mask: A bit for each lane that takes part.
    """
    return _shuffle("xor", value, delta, width, mask)


@or_with_offset_keyword
def shfl_up(value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = ALL_LANES) -> PrimExpr:
    """The `value` of a lower lane, or the thread's own if there is no such lane.

    Args:
        value: What this lane gives.
        delta: How much lower that lane is.
        width: The warp is divided into groups of this many lanes, a power of two, which shuffle separately.
        mask: A bit for each lane that takes part.
    """
    return _shuffle("up", value, delta, width, mask)


@or_with_offset_keyword
def shfl_down(value: Any, delta: Any, width: Any = WARP_SIZE, mask: Any = ALL_LANES) -> PrimExpr:
    """The `value` of a higher lane, or the thread's own if there is no such lane.

    Args:
        value: What this lane gives.
        delta: How much higher that lane is.
        width: The warp is divided into groups of this many lanes, a power of two, which shuffle separately.
        mask: A bit for each lane that takes part.
    """
    return _shuffle("down", value, delta, width, mask)


def tvm_warp_shuffle(mask: Any, value: Any, warp_id: Any, width: Any, warp_size: Any) -> PrimExpr:
    """An older spelling of `shfl_sync(value, warp_id, width, mask)`. `warp_size` has no effect."""
    return _shuffle("index", value, warp_id, width, mask)


def tvm_warp_shuffle_up(mask: Any, value: Any, offset: Any, width: Any, warp_size: Any) -> PrimExpr:
    """An older spelling of `shfl_up(value, offset, width, mask)`. `warp_size` has no effect."""
    return _shuffle("up", value, offset, width, mask)


def tvm_warp_shuffle_down(mask: Any, value: Any, offset: Any, width: Any, warp_size: Any) -> PrimExpr:
    """An older spelling of `shfl_down(value, offset, width, mask)`. `warp_size` has no effect."""
    return _shuffle("down", value, offset, width, mask)


def tvm_warp_shuffle_xor(mask: Any, value: Any, offset: Any, width: Any, warp_size: Any) -> PrimExpr:
    """An older spelling of `shfl_xor(value, offset, width, mask)`. `warp_size` has no effect."""
    return _shuffle("xor", value, offset, width, mask)


def any_sync(predicate: Any, mask: Any = ALL_LANES) -> PrimExpr:
    """Non-zero if `predicate` holds in some lane of `mask`."""
    return operation("vote", "int32", typed(mask, "uint32"), _predicate(predicate), kind="any")


def all_sync(predicate: Any, mask: Any = ALL_LANES) -> PrimExpr:
    """Non-zero if `predicate` holds in every lane of `mask`."""
    return operation("vote", "int32", typed(mask, "uint32"), _predicate(predicate), kind="all")


def ballot_sync(predicate: Any, mask: Any = ALL_LANES) -> PrimExpr:
    """A uint64 with a bit for each lane of `mask` in which `predicate` holds."""
    return operation("vote", "uint32", typed(mask, "uint32"), _predicate(predicate), kind="ballot").astype("uint64")


def activemask() -> PrimExpr:
    """A uint64 with a bit for each lane that runs this together."""
    return operation("active_mask", "uint32").astype("uint64")


def _match(kind: str, value: Any, mask: Any) -> PrimExpr:
    value = wrap(to_ir(value))
    if value.dtype.is_float() and value.dtype.bits < 32 and value.dtype.lanes == 1:
        value = reinterpret(value, f"uint{value.dtype.bits}").astype("uint32")
    return operation("vote", "uint32", typed(mask, "uint32"), value, kind=kind)


def match_any_sync(value: Any, mask: Any = ALL_LANES) -> PrimExpr:
    """A uint32 with a bit for each lane of `mask` that has the same `value`."""
    return _match("match_any", value, mask)


def match_all_sync(value: Any, mask: Any = ALL_LANES) -> PrimExpr:
    """`mask` if all its lanes have the same `value`, else 0."""
    return _match("match_all", value, mask)


def __fns(mask: Any, base: Any, offset: Any) -> PrimExpr:
    """The position of the `offset`-th set bit of `mask` from bit `base` on, as a uint32; all ones if there is none.

    A negative `offset` searches downwards, and 0 tests bit `base` alone.
    """
    mask, base, offset = (shared_value(typed(*each)) for each in ((mask, "uint32"), (base, "int32"), (offset, "int32")))
    names, current().names = current().names, ("found", "left")
    found, left = alloc_var("uint32", ALL_LANES), alloc_var("int32", apply("max", abs(offset), 1))
    current().names = names
    with serial(apply("select", offset == 0, 1, apply("select", offset < 0, base + 1, WARP_SIZE - base))) as distance:
        position = (base + apply("select", offset < 0, -distance, distance)).astype("uint32")
        with Branch((mask >> position & 1) != 0):
            left.assign(left - 1)
            found.assign(apply("select", left == 0, position, found))
    return found[0]


def _warp_reduce(op: str, value: Any) -> PrimExpr:
    value = shared_value(value, always=True)
    threads = math.prod(current_launch().thread_extents)
    if threads % WARP_SIZE == 0:
        for distance in (16, 8, 4, 2, 1):
            value = shared_value(apply(op, value, shfl_xor(value, distance)))
        return value
    # The last warp lacks some lanes. A lane whose partner is missing reads itself, and lane 0 collects the rest.
    thread = _linear_thread()
    for distance in (16, 8, 4, 2, 1):
        has_partner = (thread ^ distance) < threads
        other = shared_value(shfl_xor(value, apply("select", has_partner, distance, 0)))
        value = shared_value(apply("select", has_partner, apply(op, value, other), value), always=True)
    return shared_value(shfl_sync(value, 0))


def warp_reduce_sum(value: Any) -> PrimExpr:
    """The sum of `value` over each 32 lanes. Every lane gets the result."""
    return _warp_reduce("add", value)


def warp_reduce_max(value: Any) -> PrimExpr:
    """The maximum of `value` over each 32 lanes. Every lane gets the result."""
    return _warp_reduce("max", value)


def warp_reduce_min(value: Any) -> PrimExpr:
    """The minimum of `value` over each 32 lanes. Every lane gets the result."""
    return _warp_reduce("min", value)


def warp_reduce_bitand(value: Any) -> PrimExpr:
    """The bitwise and of `value` over each 32 lanes. Every lane gets the result."""
    return _warp_reduce("bit_and", value)


def warp_reduce_bitor(value: Any) -> PrimExpr:
    """The bitwise or of `value` over each 32 lanes. Every lane gets the result."""
    return _warp_reduce("bit_or", value)
