"""Work for some of a block's threads: ranges, warp groups, and a producer that hands tiles to consumers."""

import itertools

from control_steps import ControlSteps
from program import Tile

Span = tuple[int, int]  # the first thread and the end


class RoleSteps(ControlSteps):
    def steps_of(self, span: Span, header: str, numpy: str, tiles: list[Tile]) -> None:
        """Any steps under a branch on the thread. Fragments stay with their threads, so `tiles` are shared ones."""
        before = self.live, self.in_thread_branch, self.thread_span
        self.live, self.in_thread_branch, self.thread_span = list(tiles), True, span
        with self.nested(header, numpy):
            for _ in range(self.pick([1, 1, 2, 3])):
                self.any_step()
        self.live, self.in_thread_branch, self.thread_span = before

    def shared_tiles(self) -> list[Tile]:
        return [tile for tile in self.live if tile.scope == "shared"]

    def thread_range(self) -> None:
        """Any range, perhaps inside another, with a further condition or with an `else`."""
        outer = first, end = self.thread_span or (0, self.threads)
        cuts = [n for n in (20, 32, 33, 48, 64, 80, 96, 128, 160, 256) if first < n < end]
        if self.held_loops and self.in_thread_branch:  # inside a role, only whole warps can hold a barrier
            cuts = [n for n in cuts if n % 32 == 0]
        least = max(16, max(self.sizes) // 2)  # fewer threads could not hold the tiles
        spans = [
            (a, b) for a, b in itertools.combinations([first, *cuts, end], 2) if b - a >= least and (a, b) != outer
        ]
        if not spans:
            return
        low, high = self.pick(spans)
        further = self.pick(["", "", "", "n > 1", "b % 2 == 0"])
        tests = [f"tx >= {low}"] * (low > first) + [f"tx < {high}"] * (high < end) + [further] * bool(further)
        barrier = self.pick(["T.sync_threads()", "pass"])
        with self.nested(f"{barrier}\nif True:", "if True:", barrier):
            self.steps_of((low, high), f"if {' and '.join(tests)}:", f"if {further or True}:", self.shared_tiles())
            if self.steps and len(tests) == 1 and (end - first) - (high - low) >= least and self.chance(0.4):
                self.steps_of((high, end) if low == first else (first, low), "else:", "if True:", [])

    def one_thread_stores(self) -> None:
        """To an element of any tile, whichever threads hold it."""
        if self.in_thread_branch or (tile := self.source()).keeps_layout:
            return
        element = f"{tile.name}[{', '.join(self.pick(['0', str(n - 1), f'b % {n}']) for n in tile.shape)}]"
        self.emit(f"if tx == {self.pick([0, 5, self.threads - 1])}:\n    {element} = 3", f"{element} = 3")
        self.unseen += [tile] * (tile not in self.unseen)

    def role(self, span: Span) -> str:
        low, high = span
        if low % 128 == high % 128 == 0 and self.chance(0.7):
            return f"with T.ws({', '.join(map(str, range(low // 128, high // 128)))}):"
        return f"if {' and '.join([f'tx >= {low}'] * (low > 0) + [f'tx < {high}'] * (high < self.threads))}:"

    def two_roles(self, cuts: list[int]) -> list[Span]:
        """Empty if the block cannot be split at any of these threads."""
        cuts = [cut for cut in cuts if min(cut, self.threads - cut) >= max(32, max(self.sizes) // 4)]
        if not cuts or self.in_thread_branch or self.rows > 1 or self.threads % 32:
            return []
        cut = self.pick(cuts)
        return self.random.sample([(0, cut), (cut, self.threads)], 2)

    def warp_groups(self) -> None:
        """Two roles work side by side, and only one of them on the shared tiles from before."""
        spans = self.two_roles([128, 256])
        with self.nested("T.sync_threads()\nif True:", "if True:", "T.sync_threads()"):
            for span, tiles in zip(spans, [self.shared_tiles(), []], strict=False):
                self.steps_of(span, self.role(span), "if True:", tiles)

    def hand_over(self) -> None:
        """A producer fills a ring of shared tiles, which a consumer adds up or multiplies. It is one step, since no
        part of the protocol can be dropped."""
        spans = self.two_roles([32, 64, 128, 128, 128, 256, 256])
        if not spans or not self.room.has_named_barriers or any(stages for _, _, stages in self.loops):
            return
        producer, consumer = spans
        m, n, k = min(self.pick(self.sizes), 128), min(self.pick(self.sizes), 64), self.pick([16, 32, 64])
        slots, (trips, most) = (
            self.pick([2, 2, 3]),
            self.pick([("1", 1), ("4", 4), ("7", 7), ("n", self.n), ("b % 4", 3)]),
        )
        ring, right = self.plain_tile((slots, m, k), "float16", "shared"), self.plain_tile((k, n), "float16", "shared")
        if not ring or not right:
            return
        trip, uses_mbarriers = f"k{next(self.names)}", self.room.has_tma and self.chance(0.7)
        source = self.plain_tensor("A", (m * self.blocks, k * max(most, 1)), "float16").name
        corner = f"[b * {m}, {trip} * {k}]"
        signals = self.mbarrier_signals if uses_mbarriers else self.named_signals
        slot, before_filling, after_filling, before_use, after_use = signals(ring, spans, trip, trips)
        tile, value = f"{ring.name}[{slot}, :, :]", f"load({source}, {corner}, {(m, k)})"

        uses_tma = uses_mbarriers and m % 8 == 0  # which aligns the slots
        fills = [f"T.copy({source}{corner}, {tile})"]
        element = f"{source}[b * {m} + i, {trip} * {k} + j]"
        fills += [f"for i, j in T.Parallel({m}, {k}):\n    {ring.name}[{slot}, i, j] = {element}"]
        fills += [f"T.async_copy({source}{corner}, {tile})\nT.ptx_wait_group(0)"]
        fills += [f"T.tma_copy({source}{corner}, {tile}, barrier=full_{ring.name}[{slot}])"] * 3 * uses_tma

        self.unseen.remove(self.load(right))
        is_product = self.chance(0.6)
        total = self.plain_tile((m, n if is_product else k), "float32", "fragment")
        use = f"T.gemm({tile}, {right.name}, {total.name})"
        if is_product:
            value = f"product({value}, {right.name}, {total.name})"
        else:
            use = f"for i, j in T.Parallel({m}, {k}):\n    {total.name}[i, j] += {ring.name}[{slot}, {m - 1} - i, j]"
            value = f"{total.name} + {value}[::-1]"

        def work(span: Span, kernel: str, numpy: str) -> None:
            """A role's loop, perhaps with other steps on tiles of its own."""
            self.live, self.thread_span = [], span
            self.loops.append((trip, most, 0))
            with self.nested(f"for {trip} in T.serial({trips}):", f"for {trip} in range({trips}):"):
                self.emit(kernel, numpy)
                if self.chance(0.3):
                    self.any_step()
            self.loops.pop()

        before = self.steps, self.live, self.held_loops
        self.steps, self.in_thread_branch, self.held_loops = [], True, len(self.loops) + 1
        with self.nested(self.role(consumer), "if True:"):
            self.emit(f"T.clear({total.name})", f"{total.name}[...] = 0")
            work(consumer, f"{before_use}\n{use}\n{after_use}", f"{total.name}[...] = {value}")
            self.store(total)
        with self.nested(self.role(producer), "if True:"):
            work(producer, f"{before_filling}\n{self.pick(fills)}\n{after_filling}", "pass")
        roles = self.random.sample(self.steps, 2)
        self.steps, self.live, self.held_loops = before
        self.in_thread_branch, self.thread_span = False, None
        kernel, numpy = ("\n".join(line for role in roles for line in role.lines(text)) for text in ("kernel", "numpy"))
        self.emit(f"T.sync_threads()\n{kernel}\nT.sync_threads()", numpy)

    def mbarrier_signals(self, ring: Tile, spans: list[Span], trip: str, trips: str) -> tuple[str, ...]:
        """The slot, and what comes before and after it is filled and used. Phases go on from one visit to the next."""
        full, free, turn = (f"{what}_{ring.name}" for what in ("full", "free", "turn"))
        slots = ring.shape[0]
        for name, (low, high) in zip((full, free), spans, strict=True):
            self.prologue.append(f"{name} = T.alloc_barrier({[high - low] * slots})")
        self.prologue.append(f"{turn} = T.alloc_var('int32', 0)")
        slot, parity = f"{turn} % {slots}", f"{turn} // {slots} % 2"
        return (
            slot,
            f"T.mbarrier_wait_parity({free}[{slot}], {parity} ^ 1)",
            f"T.mbarrier_arrive({full}[{slot}])\n{turn} += 1",
            f"T.mbarrier_wait_parity({full}[{slot}], {parity})",
            f"T.mbarrier_arrive({free}[{slot}])\n{turn} += 1",
        )

    def named_signals(self, ring: Tile, spans: list[Span], trip: str, trips: str) -> tuple[str, ...]:
        """As `mbarrier_signals`. The producer fills the next slot while the consumer uses this one."""
        full, free = (f"{number}, {self.threads}" for number in self.pick([(1, 2), (4, 3), (15, 14)]))
        return (
            f"{trip} % {ring.shape[0]}",
            "pass",
            f"if {trip} > 0:\n    T.sync_threads({free})\nT.named_barrier_arrive({full})",
            f"T.sync_threads({full})",
            f"if {trip} + 1 < {trips}:\n    T.named_barrier_arrive({free})",
        )
