"""Pipelined loops of GEMMs that depend on each other at random, which the planner reorders, rotates and unrolls."""

from control_steps import ControlSteps
from program import Tile

WIDTH = 64  # of every tile, so that any result can be the next operand


class PlannedSteps(ControlSteps):
    def gathered(self, rows: int) -> Tile:
        """Rows that a tensor of indices picks, some of them beyond their own tensor."""
        variable, trips, _ = self.loops[-1]
        tile, tensor = (
            self.new_tile((rows, WIDTH), "float16", "shared"),
            self.plain_tensor("A", (rows + 3, WIDTH), "float16"),
        )
        index = self.plain_tensor("I", (max(trips, 1), rows), "int32").name
        kernel = self.parallel(tile.shape, f"{tile.name}[i, j] = {tensor.name}[{index}[{variable}, i] + i, j]")
        row = f"load({tensor.name}, [int(at) + i, 0], ({WIDTH},))"
        return self.assign(kernel, tile, f"[{row} for i, at in enumerate({index}[{variable}])]")

    def add_scaled(self, total: Tile, part: Tile) -> None:
        variable, trips, _ = self.loops[-1]
        scales = self.plain_tensor("I", (total.shape[0], max(trips, 1)), "int32").name
        kernel = self.parallel(total.shape, f"{total.name}[i, j] += {part.name}[i, j] * {scales}[i, {variable}]")
        self.assign(kernel, total, f"{total.name} + {part.name} * {scales}[:, {variable}, None]")

    def add_row(self, part: Tile) -> None:
        """Adds a row that starts anywhere in its tensor, and so cannot be loaded by TMA."""
        variable, trips, _ = self.loops[-1]
        row, tensor = self.new_tile((WIDTH,), "float32", "shared"), self.plain_tensor("A", (WIDTH + trips,), "float32")
        start = f"[{variable} * 3]"
        self.assign(f"T.copy({tensor.name}{start}, {row.name})", row, f"load({tensor.name}, {start}, {row.shape})")
        self.assign(self.parallel(part.shape, f"{part.name}[i, j] += {row.name}[j]"), part, f"{part.name} + {row.name}")
        self.unseen = [tile for tile in self.unseen if tile is not row]

    def planned_loop(self) -> None:
        if self.loops or self.in_thread_branch or self.room.longest_side < 2 * WIDTH:
            return
        shape = (2 * WIDTH if self.threads == 256 and self.chance(0.7) else WIDTH, WIDTH)
        totals = [self.fill(self.new_tile(shape, "float32", "fragment")) for _ in range(self.pick([1, 1, 2]))]
        lefts = [self.load(self.new_tile(shape, "float16", "shared")) for _ in range(self.pick([0, 1]))]
        if (
            self.room.shared_bytes >= 100 << 10
            and self.room.has_tma
            and self.shared_bytes < 32 << 10
            and self.chance(0.5)
        ):
            # A producer gathers only where shared memory leaves room for few blocks.
            self.fill(self.new_tile((128, 128), "float32", "shared"))
            self.shared_bytes -= 48 << 10
        rights: list[Tile] = []
        parts: list[Tile] = []

        def loaded(tiles: list[Tile], rows: int) -> Tile:
            if not tiles or self.chance(0.4):
                is_gathered = self.chance(0.25)
                tiles.append(
                    self.gathered(rows) if is_gathered else self.load(self.new_tile((rows, WIDTH), "float16", "shared"))
                )
            return self.pick([tiles[-1], *tiles])

        def prepare() -> None:
            source = self.pick(parts) if parts and self.chance(0.7) else loaded(lefts, shape[0])
            tile = self.new_tile(shape, "float16", self.pick(["fragment", "fragment", "shared"]))
            kernel = self.parallel(shape, f"{tile.name}[i, j] = T.min(T.max({source.name}[i, j], -3), 2)")
            lefts.append(self.assign(kernel, tile, f"np.clip({source.name}, -3, 2)"))

        def multiply() -> None:
            a, b, clears = loaded(lefts, shape[0]), loaded(rights, WIDTH), self.chance(0.5)
            c = self.new_tile(shape, "float32", "fragment") if clears else self.pick(totals + parts[-1:])
            parts.extend([c] * clears)
            kernel = f"T.gemm({a.name}, {b.name}, {c.name}, clear_accum={clears})"
            self.assign(kernel, c, f"product({a.name}, {b.name}, {0 if clears else c.name})")

        def scale() -> None:
            if parts:
                self.add_scaled(self.pick(totals), self.pick(parts))

        with self.looping(self.pick([1, 2, 2, 3, 3, 4])):
            for _ in range(self.pick([1, 1, 2, 2, 3, 5])):
                for step in [prepare] * self.pick([0, 1]) + [multiply] + [scale] * self.pick([0, 1]):
                    step()
                if parts and self.chance(0.15):
                    self.add_row(self.pick(parts))
                if parts and self.chance(0.2):
                    self.store(self.pick(parts))
                if self.chance(0.05):
                    self.any_step()
            self.unseen = [tile for tile in self.unseen if tile not in lefts + rights]
