"""Draws a valid, race-free program from a seed. Its tiles' sides come from three sizes, so that they often fit."""

import itertools
from dataclasses import replace

from async_steps import AsyncSteps
from draft import ROOMS, Room
from grid_steps import GridSteps
from indirect_steps import IndirectSteps
from program import Program
from scalar_steps import ScalarSteps

SWITCHES = [f"tl.disable_{name}" for name in ("warp_specialized", "tma_lower", "wgmma", "shared_memory_reuse")]
SWITCHES += [f"tw.disable_{name}" for name in ("staged_epilogue", "rasterization", "loop_rotation", "mask_skipping")]
SWITCHES += ["tw.disable_persistent_blocks", "tirx.disable_vectorize"]
SERIES_SEEDS = 10_000  # new kinds of step start a series, so that lower seeds keep their programs
WALKS = ["", "", "", "", "row", "column", "persistent"]


class Generator(AsyncSteps, IndirectSteps, GridSteps, ScalarSteps):
    def any_step(self):
        weights = {self.load: 4, self.reload: 1, self.store: 1, self.fill: 1, self.copy: 3, self.copy_part: 1}
        weights |= {self.transpose: 1, self.compute: 5, self.gemm: 4, self.reduce: 3, self.scan: 1}
        weights |= {
            self.reverse_by_hand: 1,
            self.loop: 2 if self.loops else 7,
            self.chain: 6 if self.is_regular else 1,
            self.branch: 1.5,
            self.thread_branch: 1,
        }
        weights |= {
            self.compute_part: 2,
            self.sum_by_hand: 1,
            self.gemm_from_slots: 1,
            self.reshape: 0.7,
            self.pick_element: 0.7,
        }
        if self.room.series >= 1:
            weights |= {self.unpack: 3}
        if self.room.series >= 3:
            weights |= {self.gather: 2, self.load_at_counter: 2, self.through_global: 2, self.scale_groups: 2}
            weights |= {self.through_view: 1.5, self.through_locals: 1, self.shared_atomics: 1, self.gemm_part: 2}
            weights |= {self.scheduled_loop: 2, self.async_load: 2, self.tma_load: 2, self.tma_store: 1.5}
            weights |= {self.async_gemm: 2, self.gemm_on_view: 2, self.slide: 1.5}
        if self.room.series >= 5:
            weights |= {self.prepared_product: 14 if self.is_regular else 3}
        if self.room.series >= 6:
            weights |= {self.formula_values: 4, self.formula_gather: 12, self.formula_scatter: 8}
            weights |= {self.formula_corner: 4, self.three_axes: 4, self.tiled_product: 20, self.overwrite: 4}
        if self.room.series >= 7:
            weights |= {self.scalar_code: 45}
        if self.room.series >= 8:
            weights |= {self.row_code: 45}
        if self.room.series >= 9:
            weights |= {self.thread_branch: 80, self.loop: 4 if self.loops else 25, self.tiled_product: 2}
            weights |= {self.scalar_code: 8, self.row_code: 4}
        if self.room.series >= 10:
            weights |= {self.thread_branch: 0, self.thread_range: 12 if self.in_thread_branch else 50}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def program(self):
        for _ in range(self.pick([1, 1, 2, 3, 4] if self.room.series >= 6 else [1, 2, 3, 4, 6, 8])):
            self.any_step()
        fallback = [None] * (self.room.series < 6 or not any(tensor.name[0] == "O" for tensor in self.tensors))
        for tile in [tile for tile in self.live if tile in self.unseen or self.chance(0.1)] or fallback:
            self.store(tile)
        switches = self.random.sample(SWITCHES, self.pick([0, 0, 0, 1, 1, 2]))
        return Program(
            self.grid,
            self.chance(0.15),
            self.threads,
            self.n,
            tuple(self.tensors),
            tuple(self.tiles),
            tuple(self.steps),
            tuple(switches),
            self.pick(WALKS) if self.room.series >= 3 else "",
            self.room.series >= 6 and self.grid[1] % 2 == 0 and self.chance(0.5),
        )


def generate(seed, place=""):
    """The first valid program of this seed's series, among those that fit the target of this place."""
    room = next((room for kind, room in ROOMS.items() if kind in place), Room())
    room = replace(room, series=seed // SERIES_SEEDS, is_hopper=place in ("sim", "cuda"))
    if room.series >= 3 and "80" in place:  # annotations and views send more fragments through shared memory
        room = replace(room, shared_bytes=80 << 10)
    programs = (Generator(f"{seed} {attempt}", room).program() for attempt in itertools.count())
    return next(
        program for program in programs if program.count_arguments() <= room.most_arguments and program.is_valid()
    )
