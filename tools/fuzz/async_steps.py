"""Schedules written by hand. Other steps run while an operation is in flight, and leave its tiles alone."""

from control_steps import ControlSteps
from program import Step


class AsyncSteps(ControlSteps):
    def in_flight(self, start, wait, numpy, busy):
        """One step, so that shrinking cannot part an operation from its wait."""
        self.live = [tile for tile in self.live if tile not in busy]
        held, self.held_loops = self.held_loops, len(self.loops)
        with self.nested(f"{start}\nif True:", f"{numpy}\nif True:", wait):
            self.emit("pass", "pass")
            for _ in range(self.pick([0, 1, 1, 2])):
                self.any_step()
        self.live, self.held_loops = self.live + busy, held

    def aligned_tile(self):
        """A shared tile that every copy engine can move, and a tensor with one for each block and trip."""
        rows, columns = self.pick(self.sizes), self.pick([16, 32, 64])
        tile = not self.in_thread_branch and self.plain_tile(
            (rows, columns), self.pick(["float16", "float32"]), "shared"
        )
        if not tile:
            return None, None, None
        variable, trips, _ = self.loops[-1] if self.loops else ("0", 1, 0)
        tensor = self.plain_tensor(
            "A", (rows * self.blocks - self.pick([0, 0, 1]), columns * max(trips, 1)), tile.dtype
        )
        return tile, tensor.name, f"[b * {rows}, {variable} * {columns}]"

    def load_by_hand(self, start, wait):
        tile, tensor, corner = self.aligned_tile()
        if tile:
            self.prologue += [f"full_{tile.name} = T.alloc_barrier({self.threads})"]
            self.prologue += [f"phase_{tile.name} = T.alloc_var('int32', 0)"]
            names = {"source": tensor + corner, "tile": tile.name}
            numpy = f"{tile.name}[...] = load({tensor}, {corner}, {tile.shape})"
            self.in_flight(start.format(**names), wait.format(**names), numpy, [tile])
            self.unseen.append(tile)

    def async_load(self):
        if self.room.has_async_copies:
            self.load_by_hand("T.async_copy({source}, {tile})", "T.ptx_wait_group(0)")

    def tma_load(self):
        if self.room.has_tma and self.rows == 1:
            # The second barrier keeps a quick thread from lapping a slow one.
            start = "T.tma_copy({source}, {tile}, barrier=full_{tile})\nT.mbarrier_arrive(full_{tile})"
            wait = (
                "T.mbarrier_wait_parity(full_{tile}, phase_{tile})\nphase_{tile} = 1 - phase_{tile}\nT.sync_threads()"
            )
            self.load_by_hand(start, wait)

    def tma_store(self):
        if not self.room.has_tma or self.rows > 1 or len(self.loops) > 1:
            return
        tile, tensor, corner = self.aligned_tile()
        if tile:
            self.compute(tile)
            start, numpy = (
                f"T.tma_copy({tile.name}, {tensor}{corner})",
                f"store({tensor}, {corner}, exact({tile.name}))",
            )
            self.in_flight(start, "T.tma_store_wait(0)\nT.sync_threads()", numpy, [tile])

    def async_gemm(self):
        if self.room.gemm_by_hand != "wgmma" or self.in_thread_branch or self.threads not in (128, 256):
            return
        m, (n, k) = self.threads // 2, (self.pick([16, 32, 64]) for _ in range(2))
        a, b = self.plain_tile((m, k), "float16", "shared"), self.plain_tile((k, n), "float16", "shared")
        if a and b:
            c = self.plain_tile((m, n), "float32", "fragment")
            self.load(a), self.load(b), self.fill(c)
            names = f"{a.name}, {b.name}, {c.name}"
            self.in_flight(f"T.wgmma_gemm({names})", "T.wait_wgmma(0)", f"{c.name}[...] = product({names})", [a, b, c])

    def scheduled_loop(self):
        """Two loads and a product, with stages and an order of the user's."""
        if self.loops:
            return
        (m, n, k), variable = (self.pick(self.sizes) for _ in range(3)), f"k{next(self.names)}"
        total, (trips, most) = (
            self.fill(self.new_tile((m, n), "float32", "fragment")),
            self.pick([("n", self.n), ("4", 4)]),
        )
        last = self.pick([1, 2])
        stage = [self.random.randint(0, last), self.random.randint(0, last), last]
        order = self.random.sample(range(3), 3) if max(stage[:2]) < last else [*self.random.sample(range(2), 2), 2]
        outer, live, self.steps = self.steps, list(self.live), []
        self.loops.append((variable, most, last + 1))
        a, b = (self.load(self.new_tile(shape, "float16", "shared")).name for shape in [(m, k), (k, n)])
        self.assign(f"T.gemm({a}, {b}, {total.name})", total, f"product({a}, {b}, {total.name})")
        self.loops.pop()
        loop = Step(
            f"for {variable} in T.Pipelined({trips}, stage={stage}, order={order}):",
            f"for {variable} in range({trips}):",
            tuple(self.steps),
        )
        self.steps, self.live = [*outer, Step("\n".join(loop.lines("kernel")), "\n".join(loop.lines("numpy")))], live
