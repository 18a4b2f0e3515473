"""Blocks exchange tiles: in a cluster, across a grid barrier, or through a counter.

The reference runs one block after another, so what a block sends is always a function of an input, which the reference
of the receiver works out for itself.
"""

import contextlib
from collections.abc import Iterator

from control_steps import ControlSteps
from program import Tile


class BlockSteps(ControlSteps):
    def can_meet(self) -> bool:
        """Whether all the blocks of a cluster come here."""
        return self.cluster > 1 and self.depth == 0

    @contextlib.contextmanager
    def rounds(self) -> Iterator[tuple[str, int]]:
        """Perhaps a loop, which all blocks go round equally often. Gives its variable and its most trips."""
        if self.chance(0.5):
            yield "0", 1
            return
        variable, (trips, most) = f"k{next(self.names)}", self.pick([("3", 3), ("n", max(self.n, 1))])
        self.loops.append((variable, most, 0))
        with self.nested(f"for {variable} in T.serial({trips}):", f"for {variable} in range({trips}):"):
            yield variable, most
            self.held_loops, held = len(self.loops), self.held_loops
            if self.chance(0.4):
                self.any_step()
            self.held_loops = held
        self.loops.pop()

    def neighbour(self, distance: int) -> str:
        return f"(b - x % {self.cluster} + (x + {distance}) % {self.cluster})"

    def exchanged_tile(self) -> Tile | None:
        shape = self.pick(self.sizes), self.pick([16, 32, 64])
        return self.plain_tile(shape, self.pick(["float16", "float32"]), "shared")

    def copy_to_neighbour(self) -> None:
        if not self.can_meet() or not self.room.has_tma or not (own := self.exchanged_tile()):
            return
        if not (theirs := self.plain_tile(own.shape, own.dtype, "shared")):
            return
        m, n = own.shape
        with self.rounds() as (trip, trips):
            source = self.plain_tensor("A", (m * self.blocks, n * trips), own.dtype).name
            copy = (
                f"T.copy_cluster({own.name}, {theirs.name}, dst_block=(T.block_rank_in_cluster() + 1) % {self.cluster}"
            )
            wait = ")\nT.cluster_sync()"
            if self.rows == 1 and self.chance(0.5):
                full, phase = f"full_{own.name}", f"phase_{own.name}"
                self.prologue += [f"{full} = T.alloc_cluster_barrier(1)", f"{phase} = T.alloc_var('int32', 0)"]
                wait = f", remote_barrier={full}[0])\nT.mbarrier_wait_parity({full}, {phase})\n{phase} = 1 - {phase}"
            kernel = f"T.copy({source}[b * {m}, {trip} * {n}], {own.name})\nT.cluster_sync()\n{copy}{wait}"
            self.assign(kernel, theirs, f"load({source}, [{self.neighbour(-1)} * {m}, {trip} * {n}], {own.shape})")

    def multicast(self) -> None:
        if not self.can_meet() or not self.room.has_tma or not (tile := self.exchanged_tile()):
            return
        (m, n), mask = tile.shape, (1 << self.cluster) - 1
        with self.rounds() as (trip, trips):
            source = self.plain_tensor("A", (m * self.blocks // self.cluster, n * trips), tile.dtype).name
            corner = f"[b // {self.cluster} * {m}, {trip} * {n}]"
            kernel = f"T.cluster_sync()\nT.copy_cluster({source}{corner}, {tile.name}, cluster_mask={mask})"
            self.assign(f"{kernel}\nT.cluster_sync()", tile, f"load({source}, {corner}, {tile.shape})")

    def meet_in_global(self) -> None:
        if self.can_meet():
            self.exchange("T.cluster_sync()", self.neighbour(1))

    def meet_in_grid(self) -> None:
        if self.room.has_grid_barriers and self.cluster == 1 and self.depth == 0:
            self.has_grid_barrier = True
            self.exchange("T.sync_grid()", f"((b + {self.pick([1, 2])}) % {self.blocks})")

    def exchange(self, barrier: str, other: str) -> None:
        """Each block stores a tile, and loads that of another."""
        shape = m, n = self.pick(self.sizes), self.pick(self.sizes)
        own, theirs = (self.new_tile(shape, "float32") for _ in range(2))
        with self.rounds() as (trip, trips):
            source = self.plain_tensor("A", (m * self.blocks, n * trips), "float32").name
            middle = self.plain_tensor("S", (m * self.blocks, n), "float32").name
            kernel = f"T.copy({source}[b * {m}, {trip} * {n}], {own.name})\nT.copy({own.name}, {middle}[b * {m}, 0])\n"
            kernel += f"{barrier}\nT.copy({middle}[{other} * {m}, 0], {theirs.name})\n{barrier}"
            numpy = f"store({middle}, [b * {m}, 0], load({source}, [b * {m}, {trip} * {n}], {shape}))\n"
            self.emit(kernel, f"{numpy}{theirs.name}[...] = load({source}, [{other} * {m}, {trip} * {n}], {shape})")
            self.live.append(theirs)
            self.unseen.append(theirs)

    def last_block(self) -> None:
        """Each block stores or adds a tile and takes a ticket. The one with the last ticket sums up, as in split K."""
        if self.depth > 0 or self.rows > 1 or not self.room.has_releases:
            return
        source = self.source(2)
        (m, n), adds = source.shape, self.chance(0.4)
        count = 1 if adds else self.blocks
        parts, result = (
            self.plain_tensor(prefix, (m * k, n), "float32").name for prefix, k in (("S", count), ("R", 1))
        )
        counter = self.plain_tensor("S", (1,), "int32")
        ticket, first = f"ticket_{parts}", int(counter.draw()[0])
        if adds:
            self.emit(f"T.atomic_add({parts}[0, 0], {source.name})", f"store({parts}, [0, 0], {source.name}, np.add)")
        else:
            self.emit(
                f"T.copy({source.name}, {parts}[b * {m}, 0])", f"store({parts}, [b * {m}, 0], exact({source.name}))"
            )
        part, total = self.new_tile((m, n), "float32"), self.new_tile((m, n), "float32", "fragment")
        kernel = f"""{ticket} = T.alloc_shared((1,), "int32")
T.sync_threads()
if tx == {self.pick([0, self.threads - 1])}:
    {ticket}[0] = T.atomic_add({counter.name}[0], 1, memory_order="acq_rel", return_prev=True)
if {ticket}[0] == {first + self.blocks - 1}:
    T.clear({total.name})
    for part in T.Pipelined({count}, num_stages={self.pick([0, 2])}):
        T.copy({parts}[part * {m}, 0], {part.name})
        for i, j in T.Parallel({m}, {n}):
            {total.name}[i, j] += {part.name}[i, j]
    T.copy({total.name}, {result})"""
        numpy = f"{counter.name}[0] += 1\nif b == {self.blocks - 1}:\n"
        self.emit(kernel, (f"{numpy}    {result}[...] = exact({parts}.reshape(-1, {m}, {n}), 2**20).sum(0)"))
