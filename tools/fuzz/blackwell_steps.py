"""Products that name Blackwell's instructions."""

from async_steps import AsyncSteps


class BlackwellSteps(AsyncSteps):
    def async_gemm(self) -> None:
        steps = {"tcgen05": self.gemm_in_tensor_memory, "scaled mma": self.scaled_gemm}
        steps.get(self.room.gemm_by_hand, super().async_gemm)()

    def gemm_in_tensor_memory(self) -> None:
        """The sums, and at times the left operand, pass through tensor memory."""
        has_room = sum("alloc_tmem" in line for line in self.prologue) < 3
        if self.in_thread_branch or self.rows > 1 or self.threads not in (128, 256) or not has_room:
            return
        m, n, k = self.pick([64, 128]), self.pick([16, 32, 64, 128]), self.pick([16, 32, 64])
        a_is_moved = m == 128 and self.chance(0.3)
        turned = [not a_is_moved and self.chance(0.3), self.chance(0.5)]
        a = self.plain_tile((k, m) if turned[0] else (m, k), "float16", "shared")
        b = self.plain_tile((n, k) if turned[1] else (k, n), "float16", "shared")
        if not a or not b:
            return
        c = self.plain_tile((m, n), "float32", "fragment")
        self.load(a), self.load(b), self.fill(c)
        left, sums, done, phase = a.name, f"sums_{c.name}", f"done_{c.name}", f"phase_{c.name}"
        self.prologue += [f"{sums} = T.alloc_tmem({c.shape}, 'float32')", f"{done} = T.alloc_barrier(1)"]
        self.prologue += [f"{phase} = T.alloc_var('int32', 0)"]
        start = f"T.copy({c.name}, {sums})\n"
        if a_is_moved:
            left = f"left_{c.name}"
            self.prologue += [f"{left} = T.alloc_tmem({a.shape}, 'float16')"]
            start += f"T.copy({a.name}, {left})\n"
        start += f"T.tcgen05_gemm({left}, {b.name}, {sums}, {turned[0]}, {turned[1]}, mbar={done})"
        # The barrier keeps a quick thread from lapping a slow one.
        wait = f"T.mbarrier_wait_parity({done}, {phase})\n{phase} = 1 - {phase}\nT.sync_threads()\n"
        wait += f"T.copy({sums}, {c.name})"
        operands = f"{a.name}{'.T' * turned[0]}, {b.name}{'.T' * turned[1]}"
        self.in_flight(start, wait, f"{c.name}[...] = product({operands}, {c.name})", [a, b, c])

    def scaled_gemm(self) -> None:
        """MXFP8. Scales of 1 and 2 alternate along the rows and along K."""
        if self.in_thread_branch or self.rows > 1 or self.threads % 32:
            return
        m, n, k = self.pick(self.sizes), self.pick(self.sizes), self.pick([32, 64, 128])
        a, b = (self.plain_tile((rows, k), "float8_e4m3fn", "shared") for rows in (m, n))
        if not a or not b:
            return
        c = self.fill(self.new_tile((m, n), "float32", "fragment"))
        first, lines, scaled = k * self.random.randrange(4), [], []
        for tile in (self.load(a), self.load(b)):
            rows = tile.shape[0]
            self.prologue += [f"scales_{tile.name} = T.alloc_shared(({rows}, 1), 'uint32')"]
            lines += [
                f"for i in T.Parallel({rows}):\n    scales_{tile.name}[i, 0] = 0x7F7F7F7F + (0x10001 << i % 2 * 8)"
            ]
            scaled += [
                f"({tile.name} * 2 ** ((np.arange({rows})[:, None] + ({first} + np.arange({k})) // 32 + 1) % 2))"
            ]
        lines += [
            f"T.gemm_blockscaled({a.name}, {b.name}, {c.name}, scales_{a.name}, scales_{b.name}, transpose_B=True, "
            f"k_start={first}, sf_a_granularity_k=32, sf_b_granularity_k=32)"
        ]
        self.assign("\n".join(lines), c, f"product({scaled[0]}, {scaled[1]}.T, {c.name})")
