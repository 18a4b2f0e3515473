"""Draws a valid, race-free program from a seed. Its tiles' sides come from three sizes, so that they often fit.

Any seed can draw any kind of step. But a fault mostly needs several steps of a kind to meet, so each program has one or
two themes, whose steps are far more likely than the others.
"""

import itertools
import random
from collections.abc import Callable

from blackwell_steps import BlackwellSteps
from block_steps import BlockSteps
from decode_steps import DecodeSteps
from draft import ROOMS, Room
from grid_steps import GridSteps
from indirect_steps import IndirectSteps
from narrow_steps import NarrowSteps
from planned_steps import PlannedSteps
from program import Kernel, Program
from role_steps import RoleSteps
from row_steps import RowSteps
from scalar_steps import ScalarSteps
from stream_steps import StreamSteps
from tensor_steps import TensorSteps

SWITCHES = [f"tl.disable_{name}" for name in ("warp_specialized", "tma_lower", "wgmma", "shared_memory_reuse")]
SWITCHES += [f"tw.disable_{name}" for name in ("staged_epilogue", "rasterization", "loop_rotation", "mask_skipping")]
SWITCHES += ["tw.disable_persistent_blocks", "tw.disable_producer_gathers", "tirx.disable_vectorize"]
SWITCHES += [f"tw.disable_{name}" for name in ("store_role", "operand_forwarding", "deferred_sums", "narrow_teams")]
WALKS = ["", "", "", "", "row", "column", "persistent"]
GRIDS = [(1, 1), (2, 1), (3, 1), (6, 1), (9, 1), (2, 2), (3, 2), (2, 5), (2, 4), (3, 4), (5, 2), (3, 3), (4, 1)]
ROWS = [(32, 4, 1), (64, 2, 1), (128, 2, 1), (32, 2, 2), (64, 1, 3), (16, 4, 1), (16, 2, 3), (48, 2, 1), (96, 3, 1)]

# The steps of each theme, with their weights within it.
TILES = dict(load=4, reload=1, store=1, fill=1, copy=3, copy_part=1, transpose=1, compute=5, gemm=4, reduce=3, scan=1)
TILES |= dict(reverse_by_hand=1, loop=5, branch=1.5, compute_part=2, sum_by_hand=1, reshape=0.7, pick_element=0.7)
TILES |= dict(update_from_itself=1)
THEMES = {
    "products": dict(chain=6, prepared_product=6, tiled_product=8, gemm_from_slots=1, gemm_part=1, overwrite=2),
    "planned loops": dict(planned_loop=1),
    "decoding": dict(decode_loop=1),
    "aliases": dict(scale_groups=2, through_view=2, through_locals=1, shared_atomics=1, gemm_on_view=2, slide=2),
    "indices from memory": dict(gather=1, load_at_counter=1, through_global=1),
    "schedules": dict(scheduled_loop=2, async_load=2, tma_load=2, tma_store=1.5, async_gemm=2),
    "formulas": dict(formula_values=1, formula_gather=3, formula_scatter=2, formula_corner=1, three_axes=1),
    "scalar code": dict(scalar_code=3, row_code=3, update_tensor=1),
    "ranges of threads": dict(thread_range=3, one_thread_stores=1, loop=1),
    "roles": dict(warp_groups=1, hand_over=2),
    "rows of threads": dict(row_fragments=3, row_of_tile=2, across_rows=1),
    "clusters": dict(copy_to_neighbour=2, multicast=1, meet_in_global=2),
    "blocks that meet": dict(meet_in_grid=1, last_block=1),
    "narrow integers": dict(narrow_formula=4, unpack=1),
    "overlapping arguments": dict(through_two_names=2, update_in_place=2, recurrence=2),
    "streams": dict(stream=3, search=1),
    "several kernels": dict(load_earlier=3, overwrite_earlier=1),
}
TILE_SHARE, THEME_SHARE, OTHER_SHARE = 40, 25, 1


class Generator(
    BlackwellSteps,
    IndirectSteps,
    GridSteps,
    ScalarSteps,
    RoleSteps,
    RowSteps,
    BlockSteps,
    NarrowSteps,
    TensorSteps,
    StreamSteps,
    PlannedSteps,
    DecodeSteps,
):
    def __init__(self, seed: str, room: Room, themes: list[str]) -> None:
        super().__init__(seed, room)
        self.themes, self.has_layouts = themes, "decoding" not in themes or self.chance(0.3)

    def step_of(self, weights: dict[str, float]) -> Callable[[], None]:
        return getattr(self, self.random.choices(list(weights), list(weights.values()))[0])

    def any_step(self) -> None:
        shares = [TILE_SHARE, *(THEME_SHARE if theme in self.themes else OTHER_SHARE for theme in THEMES)]
        self.step_of(self.random.choices([TILES, *THEMES.values()], shares)[0])()

    def has(self, theme: str) -> bool:
        return theme in self.themes or self.chance(0.03)

    def block_threads(self) -> tuple[int, int, int]:
        if self.has("rows of threads"):
            return self.pick([threads for threads in ROWS if 2 * threads[0] >= max(self.sizes)] or [(128, 2, 1)])
        if "planned loops" in self.themes:
            return self.pick([128, 256]), 1, 1
        if "decoding" in self.themes:
            return self.pick([128, 256, 256]), 1, 1
        if "roles" in self.themes:
            return self.pick([64, 160, 256, 256, 256, 384, 384]), 1, 1
        counts = [64, 128, 128, 128, 256, 256, 384] if self.is_regular else [32, 48, 64, 96, 100, 128, 160, 256]
        return self.pick(counts), 1, 1

    def kernel(self, most_steps: int) -> Kernel:
        cluster = self.pick([2, 2, 3, 4]) if self.room.has_clusters and self.has("clusters") else 1
        grid, threads = self.pick([grid for grid in GRIDS if grid[0] % cluster == 0]), self.block_threads()
        self.begin_kernel(grid, threads, cluster)
        first_tensor = len(self.tensors)
        steps = [self.step_of(THEMES[theme]) for theme in self.themes]
        steps += [self.any_step] * self.random.randint(0, most_steps)
        for step in self.random.sample(steps, len(steps)):
            step()
        fallback = [None] * (not any(tensor.name[0] == "O" for tensor in self.tensors[first_tensor:]))
        for tile in [tile for tile in self.live if tile in self.unseen or self.chance(0.1)] or fallback:
            self.store(tile)
        return Kernel(
            grid,
            threads,
            tuple(self.tiles),
            tuple(self.steps),
            tuple(self.prologue),
            is_grid_dynamic=self.chance(0.6 if "planned loops" in self.themes else 0.15),
            walk=self.pick(WALKS) if cluster == 1 and not self.has_grid_barrier else "",
            has_layers=grid[1] % 2 == 0 and self.chance(0.5),
            cluster=cluster,
        )

    def program(self) -> Program:
        count = self.pick([2, 2, 3]) if self.has("several kernels") else 1
        kernels = tuple(self.kernel(self.pick([2, 3, 6]) // count) for _ in range(count))
        switches = self.random.sample(SWITCHES, self.pick([0, 0, 0, 1, 1, 2]))
        switches += ["tl.enable_fast_math"] * ("decoding" in self.themes and self.chance(0.6))
        if self.room.gemm_by_hand == "tcgen05":
            switches = ["tw.disable_tcgen05" if name == "tl.disable_wgmma" else name for name in switches]
        return Program(kernels, tuple(self.tensors), self.n, tuple(switches))


def room_of(place: str) -> Room:
    return next((room for kind, room in ROOMS.items() if kind in place), Room())


def themes_of(seed: int, place: str) -> list[str]:
    """They do not change from one attempt to the next, or those whose programs are often invalid would be rare."""
    draw = random.Random(seed)
    themes = [theme for theme in THEMES if theme != "clusters" or room_of(place).has_clusters]
    return draw.sample(themes, draw.choice([1, 2, 2]))


def generate(seed: int, place: str = "") -> Program:
    """The seed's first valid program that fits this place. With no place, it suits the CPU and any NVIDIA GPU."""
    room, themes = room_of(place), themes_of(seed, place)
    programs = (Generator(f"{seed} {attempt}", room, themes).program() for attempt in itertools.count())
    return next(
        program for program in programs if program.count_arguments() <= room.most_arguments and program.is_valid()
    )
