"""`T.Kernel`, and the indices of blocks and threads."""

from __future__ import annotations

import math
import re
from typing import Any

from tilelang.errors import CompileError, KernelValueError
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr, as_tuple, irs, static_int, to_ir, wrap
from tilelang.language.hints import annotated
from tilelang.language.loops import Loop
from tilelang.language.tracer import Launch, Tracer

__all__ = [
    "Kernel", "ClusterKernel", "get_thread_binding", "get_thread_bindings", "get_block_binding", "get_block_bindings",
    "get_thread_extent", "get_thread_extents", "get_block_extent", "get_block_extents", "get_cluster_dims",
    "get_cluster_size", "get_cluster_id", "get_cluster_ids", "get_cluster_extent", "get_cluster_extents",
    "thread_binding", "launch_thread", "thread_return",
]  # fmt: skip


def _three(sizes: Any, role: str) -> list[int]:
    values = [static_int(size, role) for size in as_tuple(sizes)]
    if not 1 <= len(values) <= 3:
        raise KernelValueError(f"{role} takes one to three sizes, not {len(values)}")
    if min(values) <= 0:
        raise KernelValueError(f"{role} must be positive, but is {sizes}")
    return values + [1] * (3 - len(values))


def _normalize_threads(threads: Any) -> list[int]:
    return _three(128 if threads is None else threads, "threads")


class Kernel:
    """`with T.Kernel(*blocks, threads=128) as (bx, by)` runs its body in each block of a grid.

    It gives the block's index on each axis of `blocks`.

    Args:
        *blocks: The number of blocks along x, y and z: up to three sizes, which may be run-time values.
        threads: The number of threads in a block, or a tuple of them along x, y and z. The default is 128.
        prelude: C++ to put before the kernel.
        cluster_dims: The number of blocks in a cluster, or a tuple of them along x, y and z.
        name: The name of the device function. It gets a suffix if it is taken.
        is_cpu: Makes one thread the default. The target decides where the kernel runs.
    """

    def __init__(
        self,
        *blocks: Any,
        threads: Any = None,
        prelude: str | None = None,
        cluster_dims: Any = None,
        name: str | None = None,
        is_cpu: bool = False,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise KernelValueError(f"a kernel's name must be an ASCII identifier, but is {name!r}")
        self._tracer = current()
        self._blocks, self._prelude, self._name = blocks, prelude, name
        self._has_default_threads = threads is None
        self._threads = _normalize_threads(1 if is_cpu and threads is None else threads)
        self._cluster = _three(1 if cluster_dims is None else cluster_dims, "cluster_dims")

    def __enter__(self) -> Any:
        tracer, builder = self._tracer, self._tracer.builder
        names = tracer.names if len(tracer.names) == len(self._blocks) else ()
        indices = [wrap(index) for index in builder.open_kernel(names, irs(self._blocks), self._threads)]
        grid = [wrap(builder.simplify(to_ir(size))) for size in (*self._blocks, 1, 1, 1)[:3]]
        tracer.enter_kernel(Launch(indices[:3], grid, indices[3:], self._threads, self._cluster))
        if self._cluster != [1, 1, 1]:
            builder.set_kernel_attrs({"cluster": self._cluster})
        if self._has_default_threads:
            builder.set_kernel_attrs({"default_threads": 1})
        if self._name:
            builder.set_kernel_attrs({"name": self._name})
        if self._prelude:
            tracer.import_source(self._prelude)
        return indices[0] if len(self._blocks) <= 1 else tuple(indices[: len(self._blocks)])

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is None:
            self._tracer.close()


def ClusterKernel(
    *blocks: Any, cluster_dims: Any, threads: Any = None, prelude: str | None = None, name: str | None = None
) -> Kernel:
    """`Kernel` with its blocks grouped into clusters, which can reach each other's shared memory.

    Args:
        *blocks: The number of blocks, not of clusters, along x, y and z.
        cluster_dims: The number of blocks in a cluster, or a tuple of them along x, y and z.
        threads: The number of threads in a block, or a tuple of them along x, y and z. The default is 128.
        prelude: C++ to put before the kernel.
        name: The name of the device function. It gets a suffix if it is taken.
    """
    return Kernel(*blocks, threads=threads, prelude=prelude, cluster_dims=cluster_dims, name=name)


def current_launch() -> Launch:
    """The open kernel."""
    launch = current().launch
    if launch is None:
        raise CompileError("threads and blocks exist only inside T.Kernel")
    return launch


def get_thread_binding(dim: int = 0) -> PrimExpr:
    """The thread's index in its block, as CUDA's `threadIdx`. `dim` is 0, 1 or 2 for x, y or z."""
    return current_launch().threads[dim]


def get_thread_bindings() -> list[PrimExpr]:
    """The thread's x, y and z index."""
    return list(current_launch().threads)


def get_block_binding(dim: int = 0) -> PrimExpr:
    """The block's index in the grid, as CUDA's `blockIdx`. `dim` is 0, 1 or 2 for x, y or z."""
    return current_launch().blocks[dim]


def get_block_bindings() -> list[PrimExpr]:
    """The block's x, y and z index."""
    return list(current_launch().blocks)


def get_thread_extent(dim: int = 0) -> int:
    """The number of threads in the block, as CUDA's `blockDim`. `dim` is 0, 1 or 2 for x, y or z."""
    return current_launch().thread_extents[dim]


def get_thread_extents() -> list[int]:
    """The numbers of threads along x, y and z."""
    return list(current_launch().thread_extents)


def get_block_extent(dim: int = 0) -> Any:
    """The number of blocks in the grid, as an int if it is static. `dim` is 0, 1 or 2 for x, y or z."""
    size = current_launch().grid[dim]
    return getattr(size, "value", size)


def get_block_extents() -> list[Any]:
    """The numbers of blocks along x, y and z."""
    return [get_block_extent(dim) for dim in range(3)]


def get_cluster_dims() -> list[int]:
    """The numbers of blocks in a cluster along x, y and z."""
    return list(current_launch().cluster)


def get_cluster_size() -> int:
    """The number of blocks in a cluster."""
    return math.prod(get_cluster_dims())


def get_cluster_id(dim: int = 0) -> PrimExpr:
    """The cluster's index in the grid. `dim` is 0, 1 or 2 for x, y or z."""
    return get_block_binding(dim) // get_cluster_dims()[dim]


def get_cluster_ids() -> list[PrimExpr]:
    """The cluster's x, y and z index."""
    return [get_cluster_id(dim) for dim in range(3)]


def get_cluster_extent(dim: int = 0) -> Any:
    """The number of clusters in the grid. `dim` is 0, 1 or 2 for x, y or z."""
    return get_block_extent(dim) // get_cluster_dims()[dim]


def get_cluster_extents() -> list[Any]:
    """The numbers of clusters along x, y and z."""
    return [get_cluster_extent(dim) for dim in range(3)]


class ThreadBinding(Loop, PrimExpr):
    """A thread or block index, which is also a loop of one trip over itself.

    A loop outside `T.Kernel` starts a kernel, whose other sizes the bindings inside it give.
    """

    def __init__(self, start: Any, extent: Any, thread: str) -> None:
        super().__init__(self._open)
        self._start, self._extent, self._thread = start, extent, thread

    def _open(self, tracer: Tracer, _names: tuple[str, ...]) -> PrimExpr:
        if tracer.launch is None:
            Kernel(threads=1).__enter__()
            current_launch().is_implicit = True
        return wrap(self.ir)

    @property
    def ir(self) -> Any:  # type: ignore[override]
        launch, of_threads, dim = current_launch(), self._thread.startswith("thread"), "xyz".index(self._thread[-1])
        indices, extents = (launch.threads, launch.thread_extents) if of_threads else (launch.blocks, launch.grid)
        if extents[dim] != self._extent:
            if not launch.is_implicit or extents[dim] != 1:
                raise KernelValueError(f"{self._thread} is bound to {self._extent}, but the kernel has {extents[dim]}")
            indices[dim] = wrap(current().builder.resize_axis(of_threads, dim, to_ir(self._extent)))
            extents[dim] = int(self._extent) if of_threads else self._extent
        return to_ir(self._start + indices[dim])


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, *, annotations: Any = None) -> PrimExpr:
    """A thread or block index, for use in a `for` or as a value.

    Args:
        start: The value in the first thread or block. Given alone, it is their number, and the values start at 0.
        stop: One more than the value in the last.
        thread: CUDA's name for the index, such as "threadIdx.x" or "blockIdx.y".
        annotations: Labels for other tools. They have no effect.
    """
    annotated(annotations)
    start, stop = (0, start) if stop is None else (start, stop)
    if thread is None or not re.fullmatch(r"(thread|block)Idx\.[xyz]", thread):
        raise KernelValueError(f'thread must be like "threadIdx.x" or "blockIdx.y", but is {thread!r}')
    return ThreadBinding(start, stop - start if start else stop, thread)


def launch_thread(thread: str, extent: Any) -> PrimExpr:
    """The same as `thread_binding(extent, thread=thread)`."""
    return thread_binding(extent, thread=thread)


def thread_return(span: Any = None) -> None:
    """Ends the thread."""
    current().call("thread_return")
