"""A program while it is being drawn: its tiles and tensors, and which of them hold values."""

import itertools
import math
import random
from dataclasses import dataclass, replace

from case import Tensor
from program import Step, Tile
from reference import numpy_type

TYPES = ["float32"] * 4 + ["float16"] * 3 + ["bfloat16", "int32", "int8"]


@dataclass(frozen=True)
class Room:
    """What a target has space for. Changes of layout take shared memory too, so the tiles get only a part of it."""

    shared_bytes: int = 80 << 10
    longest_side: int = 256
    scalar_bytes: float = math.inf  # of the fragments in scalar code, which get copies in shared memory
    most_arguments: int = 1000
    has_amd_forms: bool = False
    has_async_copies: bool = True
    wide_types: tuple = ("int16", "int64", "float64")
    has_tma: bool = False
    gemm_by_hand: str = ""  # "wgmma", "tcgen05" or "scaled mma"
    has_named_barriers: bool = False
    has_grid_barriers: bool = True
    has_clusters: bool = False
    has_releases: bool = True


HOPPER = Room(100 << 10, has_tma=True, gemm_by_hand="wgmma", has_named_barriers=True, has_clusters=True)
ROOMS = {  # by a part of the place's name; the first that it has counts
    "hip": Room(24 << 10, 64, has_amd_forms=True, has_async_copies=False, has_grid_barriers=False),
    "metal": Room(
        10 << 10,
        48,
        most_arguments=31,
        has_async_copies=False,
        has_grid_barriers=False,
        has_releases=False,
        wide_types=("int16", "int64"),
    ),
    "80": Room(has_named_barriers=True),
    "100": replace(HOPPER, gemm_by_hand="tcgen05"),
    "120": replace(HOPPER, shared_bytes=40 << 10, longest_side=128, scalar_bytes=48 << 10, gemm_by_hand="scaled mma"),
    "cpu": Room(120 << 10, has_clusters=True),
    "sim": HOPPER,
    "cuda": HOPPER,
}


class Draft:
    def __init__(self, seed, room):
        self.random, self.room = random.Random(seed), room
        self.is_regular = self.chance(0.65)
        sizes = (
            [16, 32, 32, 48, 64, 64, 64, 64, 96, 128, 128]
            if self.is_regular
            else [2, 3, 7, 8, 12, 16, 17, 24, 32, 33, 40, 64, 100]
        )
        self.sizes = [self.pick(sizes) for _ in range(3)]
        if self.is_regular and self.chance(0.1):
            self.sizes[0] = self.pick([192, 256])
        self.sizes = [
            size if size <= room.longest_side else self.pick([16, 32, room.longest_side]) for size in self.sizes
        ]
        self.has_layouts = True  # an annotated layout rules out some of the compiler's steps
        self.types = TYPES + list(room.wide_types)
        self.n, self.tensors, self.names = self.pick([0, 1, 2, 3, 5]), [], itertools.count()

    def begin_kernel(self, grid: tuple[int, int], threads: tuple[int, int, int], cluster: int) -> None:
        self.grid, self.blocks, self.cluster = grid, math.prod(grid), cluster
        self.threads, self.rows = threads[0], threads[1] * threads[2]  # steps share their work among the first
        self.earlier = list(self.tensors)  # those of earlier kernels that this one has not touched
        self.tiles, self.steps, self.prologue = [], [], []
        self.depth = 0  # how many loops and branches are open
        self.live = []  # tiles that hold values here
        self.loops = []  # (variable, most trips, stages)
        self.unseen = []  # tiles whose latest values no other step has read
        self.in_thread_branch = False
        self.thread_span = None  # the first and the end, inside a `thread_range`
        self.held_loops = 0  # how many of the loops no jump may leave, since it would skip a wait
        self.shared_bytes, self.has_grid_barrier = 0, False

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(choices)

    def emit(self, kernel, numpy):
        self.steps.append(Step(kernel, numpy))

    def assign(self, kernel, tile, value, part="..."):
        self.emit(kernel, f'{tile.name}[{part}] = cast({value}, "{tile.dtype}")')
        self.live += [tile] * (tile not in self.live)
        self.unseen += [tile] * (tile not in self.unseen)
        return tile

    # ---- tiles and tensors ----

    def shape(self):
        return tuple(self.pick(self.sizes) for _ in range(self.pick([1, 2, 2, 2, 2, 2])))

    def new_tile(self, shape, dtype=None, scope=None):
        dtype, scope = dtype or self.pick(self.types), scope or self.pick(["shared", "fragment"])
        size = math.prod(shape) * numpy_type(dtype).itemsize * max([1, *(stages for _, _, stages in self.loops)])
        if scope == "shared" and self.shared_bytes + size > self.room.shared_bytes:
            scope = "fragment"
        self.shared_bytes += size * (scope == "shared")
        name, layout = f"{scope[0]}{next(self.names)}", ""
        if scope == "shared" and len(shape) == 2 and self.chance(0.08):
            rows, columns = shape
            layouts = [f"lambda i, j: i * {columns + self.pick([1, 8])} + j", "lambda i, j: (j, i)"]
            layout = f"T.Layout({shape}, {self.pick(layouts)})"
            if rows % 8 == 0 and columns % 32 == 0 and self.chance(0.6):
                layout = f"tilelang.layout.make_swizzled_layout({name})"
        if scope == "fragment" and self.has_layouts and not self.in_thread_branch and self.chance(0.1):
            layout = self.fragment_layout(shape)
        self.tiles.append(Tile(name, shape, dtype, scope, layout))
        return self.tiles[-1]

    def fragment_layout(self, shape):
        """Runs of elements, dealt to the threads in turn."""
        copies, run = self.pick([1, 1, 1, 2]), self.pick([1, 1, 2, 4, 8])
        threads, indices = self.threads // copies, ", ".join("ijk"[: len(shape)])
        at = "i" if len(shape) == 1 else self.pick([f"(i * {shape[1]} + j)"] * 2 + [f"(j * {shape[0]} + i)"])
        if len(shape) == 3:
            at = self.pick([f"({at} * {shape[2]} + k)", f"(k * {shape[0] * shape[1]} + {at})"])
        thread, slot = f"{at} // {run} % {threads}", f"{at} // {run * threads} * {run} + {at} % {run}"
        if copies > 1:
            indices, thread = f"{indices}, copy", self.pick([f"{thread} * 2 + copy", f"{thread} + copy * {threads}"])
        if self.chance(0.5):
            return f"T.Fragment({shape}, forward_thread_fn=lambda {indices}: {thread}, replicate={copies})"
        return f"T.Fragment({shape}, forward_fn=lambda {indices}: ({thread}, {slot}), replicate={copies})"

    def plain_tile(self, shape, dtype, scope):
        """A tile with no annotation, or None if it does not fit that scope."""
        tile = self.tiles[-1] = replace(self.new_tile(shape, dtype, scope), layout="")
        return tile if tile.scope == scope else None

    def find(self, fits):
        """A tile that holds values, preferably ones that nothing has used."""
        found = [tile for tile in self.live if fits(tile)]
        fresh = [tile for tile in found if tile in self.unseen]
        if not found:
            return None
        tile = self.pick(fresh if fresh and self.chance(0.7) else found)
        self.unseen = [other for other in self.unseen if other != tile]
        return tile

    def target(self, shape, other_than=None, dtype=None):
        """A tile to overwrite."""
        old = [t for t in self.live if t.shape == shape and t != other_than and dtype in (None, t.dtype)]
        return self.pick(old) if old and self.chance(0.3) else self.new_tile(shape, dtype)

    def new_tensor(self, prefix, shape, dtype):
        shape = [max(1, n - self.pick([1, 3, 8, 16])) if self.chance(0.15) else n for n in shape]
        padding = self.pick([1, 8, -shape[-1] % 16]) if len(shape) > 1 and self.chance(0.12) else 0
        dynamic = tuple(axis for axis in range(len(shape)) if not padding and self.chance(0.12))
        self.tensors.append(Tensor(f"{prefix}{next(self.names)}", tuple(shape), dtype, padding, dynamic))
        return self.tensors[-1]

    def plain_tensor(self, prefix, shape, dtype):
        self.tensors.append(Tensor(f"{prefix}{next(self.names)}", tuple(shape), dtype))
        return self.tensors[-1]

    def parallel(self, shape, statement):
        extents = ", ".join(map(str, shape))
        if self.has_layouts and not self.in_thread_branch and "n" not in extents and self.chance(0.08):
            extents += f", loop_layout={self.fragment_layout(shape)}"
        return f"for {', '.join('ij'[: len(shape)])} in T.Parallel({extents}):\n    {statement}"

    @staticmethod
    def element(tile):
        return f"{tile.name}[{', '.join('ij'[: len(tile.shape)])}]"

    def tensor_element(self, tensor, corner, rank):
        indices = [*corner[:-rank], *(f"{at} + {index}" for at, index in zip(corner[-rank:], "ij", strict=False))]
        return f"{tensor.name}[{', '.join(indices)}]"
