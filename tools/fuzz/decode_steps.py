"""Loops as in attention with few queries: deep GEMMs of few rows, quantised operands, running sums, masked stores."""

from control_steps import ControlSteps
from program import Tile


class DecodeSteps(ControlSteps):
    def used(self, *tiles: Tile) -> None:
        self.unseen = [tile for tile in self.unseen if tile not in tiles]

    def widened(self, shape: tuple[int, int]) -> Tile:
        """A shared operand that is converted from a narrower shared tile, perhaps with scales or in another order."""
        packed = self.load(self.new_tile(shape, self.pick(["int8", "float8_e4m3fn"]), "shared"))
        tile, value, in_numpy = self.new_tile(shape, "float16", "shared"), f"{packed.name}[i, j]", packed.name
        self.used(packed)
        if self.chance(0.4):
            return self.assign(f"T.copy({packed.name}, {tile.name})", tile, packed.name)
        if self.chance(0.2):
            value, in_numpy = f"{packed.name}[i, j // 2]", f"{packed.name}[:, np.arange({shape[1]}) // 2]"
        value = f"T.float16({value})"
        if self.chance(0.5):
            scales = self.plain_tensor("A", shape[:1], "float16").name
            value, in_numpy = f"{value} * {scales}[i]", f"{in_numpy} * {scales}[:, None]"
        return self.assign(self.parallel(shape, f"{tile.name}[i, j] = {value}"), tile, in_numpy)

    def running_sums(self, scores: Tile, sums: list[Tile], axis: int) -> Tile:
        """Updates some of `sums` from the scores, by formulas that are mostly linear. Gives their factor."""
        part, factor = (self.new_tile(sums[0].shape, "float32", "fragment") for _ in range(2))
        kernel = f"T.reduce_max({scores.name}, {factor.name}, dim={axis})\n"
        kernel += self.parallel(factor.shape, f"{factor.name}[i] = T.max({factor.name}[i] - 3 + b % 4, -1)")
        self.assign(kernel, factor, f"np.maximum({scores.name}.max({axis}) - 3 + b % 4, -1)")
        self.assign(f"T.reduce_sum({scores.name}, {part.name}, dim={axis})", part, f"{scores.name}.sum({axis})")
        for _ in range(self.pick([1, 1, 2, 3])):
            total, other = self.pick(sums), self.pick([part, *sums])
            if self.chance(0.15):
                kernel = f"T.reduce_sum({scores.name}, {total.name}, dim={axis}, clear=False)"
                self.assign(kernel, total, f"{total.name} + {scores.name}.sum({axis})")
                continue
            forms = [
                "{0} + {1}",
                "{0} + {1}",
                "{1} - {0}",
                "{0} * {2} + {1}",
                "{0} + {1} * {2}",
                "{1}",
                "{0} + {1} + 1",
            ]
            form, tiles = self.pick(forms), (total, other, factor)
            kernel = self.parallel(total.shape, f"{self.element(total)} = {form.format(*map(self.element, tiles))}")
            self.assign(kernel, total, form.format(*(tile.name for tile in tiles)))
        self.used(part, factor)
        return factor

    def store_masked(self, tile: Tile) -> None:
        """Only the rows before a length are stored or added, as at the end of a sequence."""
        rows, columns = tile.shape
        adds = bool(self.loops) or self.chance(0.3)
        tensor = self.plain_tensor("O", (rows * self.blocks, columns), "float32").name
        length = self.pick([f"n * {rows} + 5", f"{rows * self.blocks - 3}", f"b * {rows} + n * 16", f"2 * {rows}"])
        place, value = f"{tensor}[b * {rows} + i, j]", f"{tile.name}[i, j]"
        write = f"T.atomic_add({place}, {value})" if adds else f"{place} = {value}"
        kept = f"{tile.name}[: max({length} - b * {rows}, 0)]"
        self.emit(
            self.parallel(tile.shape, f"if b * {rows} + i < {length}:\n        {write}"),
            f"store({tensor}, [b * {rows}, 0], exact({kept}){', np.add' * adds})",
        )
        self.used(tile)

    def decode_loop(self) -> None:
        if self.loops or self.in_thread_branch or self.room.longest_side < 256:
            return
        m, n, depth = self.pick(
            [(64, 64, 256), (64, 32, 256), (64, 64, 256), (64, 64, 64), (16, 128, 64), (32, 64, 128), (128, 64, 64)]
        )
        width, axis = self.pick([64, 128]), self.pick([1, 1, 1, 0])
        policy = f"policy=T.GemmWarpPolicy.{self.pick(['FullCol', 'FullCol', 'FullRow', 'Square'])}"
        taken, self.shared_bytes = self.shared_bytes, -(1 << 18)  # the compiler must drop the stages that do not fit
        queries = self.load(self.new_tile((m, depth), "float16", "shared"))
        out = self.fill(self.new_tile((m, width), "float32", "fragment"))
        sums = [self.fill(self.new_tile(((n, m)[axis],), "float32", "fragment")) for _ in range(self.pick([1, 1, 2]))]

        def operand(*shape: int) -> Tile:
            is_quantised = self.chance(0.6 if m < 64 else 0.1)
            return self.widened(shape) if is_quantised else self.load(self.new_tile(shape, "float16", "shared"))

        def multiply(a: Tile, b: Tile, c: Tile, is_first: bool) -> None:
            kernel = f"T.gemm({a.name}, {b.name}, {c.name}, transpose_B={is_first}, clear_accum={is_first}, {policy})"
            self.used(a, b)
            self.assign(kernel, c, f"product({a.name}, {b.name}{'.T' * is_first}, {0 if is_first else c.name})")
            if self.chance(0.07):
                self.any_step()

        with self.looping(self.pick([0, 1, 2, 2, 3])):
            scores = self.new_tile((m, n), "float32", "fragment")
            multiply(queries, operand(n, depth), scores, True)
            if self.chance(0.25):
                self.store_masked(scores)
            kernel = self.parallel((m, n), f"{scores.name}[i, j] = T.min(T.max({scores.name}[i, j], -3), 2)")
            self.assign(kernel, scores, f"np.clip({scores.name}, -3, 2)")
            factor = self.running_sums(scores, sums, axis)
            if self.chance(0.1):
                jump = f"if {self.loops[-1][0]} == b % 3:\n    {self.pick(['break', 'continue'])}"
                self.emit(jump, jump)
            weights = self.new_tile((m, n), "float16", self.pick(["shared", "shared", "fragment"]))
            self.assign(f"T.copy({scores.name}, {weights.name})", weights, scores.name)
            self.used(scores)
            if axis == 1 and self.chance(0.6):
                kernel = self.parallel(out.shape, f"{out.name}[i, j] *= {factor.name}[i]")
                self.assign(kernel, out, f"{out.name} * {factor.name}[:, None]")
            multiply(weights, operand(n, width), out, False)
        if axis == 1 and self.chance(0.5):
            kernel = self.parallel(out.shape, f"{out.name}[i, j] += {sums[0].name}[i]")
            self.assign(kernel, out, f"{out.name} + {sums[0].name}[:, None]")
        if self.chance(0.6):
            self.store_masked(out)
        self.shared_bytes = taken + (32 << 10)
