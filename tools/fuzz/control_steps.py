"""Loops and branches, with steps of any kind in their bodies."""

import contextlib

from program import Step
from tile_steps import OPERAND_TYPES, TileSteps


class ControlSteps(TileSteps):
    @contextlib.contextmanager
    def nested(self, kernel, numpy, after=""):
        """What the body allocates does not outlive it."""
        outer, live, self.steps = self.steps, list(self.live), []
        self.depth += 1
        yield
        for tile in [tile for tile in self.unseen if tile in self.live and tile not in live]:
            self.spend(tile, live)
        self.depth -= 1
        self.steps, self.live = outer + [Step(kernel, numpy, tuple(self.steps), after)] * bool(self.steps), live

    def spend(self, tile, outer):
        """Makes a value that is about to die count: add it to an outer tile, or store it."""
        totals = [t for t in outer if t.shape == tile.shape and t.dtype == "float32" and t in self.live]
        if totals and self.chance(0.7):
            total = self.pick(totals)
            kernel = self.parallel(tile.shape, f"{self.element(total)} += T.float32({self.element(tile)})")
            self.assign(kernel, total, f"{total.name} + {tile.name}")
        else:
            self.store(tile)

    @contextlib.contextmanager
    def looping(self, stages):
        counts = [*((str(n), n) for n in (1, 2, 3, 5)), ("n", self.n), ("n", self.n), ("b % 3", 2), ("b % 4 + 1", 4)]
        (trips, most), variable = self.pick(counts), f"k{next(self.names)}"
        header = f"T.Pipelined({trips}, num_stages={stages})" if stages or self.chance(0.3) else f"T.serial({trips})"
        if self.chance(0.4):  # some start past their end
            bounds = [("b % 7, 5, 2", 5), ("b % 4, n, 3", self.n), ("3, b % 6 - 1, -1", 4), ("b % 3, b % 4", 3)]
            trips, most = bounds[-1] if stages else self.pick(bounds)
            header = f"T.Pipelined({trips}, num_stages={stages})" if stages else f"T.serial({trips})"
        header = f"for {variable} in {header}:"
        if self.chance(0.25):  # a count from memory, perhaps negative
            trips, most = f"{self.plain_tensor('I', (self.blocks,), 'int32').name}[b] + 1", 4
            header, trips = f"for {variable} in T.Pipelined({trips}, num_stages={stages}):", f"int({trips})"
            if not stages:
                header = f"w{variable} = T.alloc_var('int32', 0)\nwhile w{variable} < {trips[3:]}:"
                header += f"\n    {variable} = w{variable}\n    w{variable} += 1"
        if stages in (0, 2) and self.chance(0.4):  # the compiler may choose two
            header, stages = header.replace(f", num_stages={stages}", ""), 2
        self.loops.append((variable, most, stages))
        with self.nested(header, f"for {variable} in range({trips}):"):
            yield
        self.loops.pop()

    def loop(self):
        if len(self.loops) == 2:
            return
        has_gemm = self.chance(0.6 if self.is_regular else 0.2)
        if has_gemm or self.chance(0.3):
            self.fill(self.accumulator())
        steps = [self.gemm] * has_gemm + [self.any_step] * self.pick([1 - has_gemm, 1, 2, 3])
        with self.looping(self.pick([0, 1, 2, 2, 3, 4])):
            for step in self.random.sample(steps, len(steps)):
                step()

    def chain(self):
        """Products in a pipelined loop, each fed by the last, with other work between: what the schedulers look for."""
        if self.loops:
            return
        m, (n, k, d), dtype = (
            min(self.pick([64, 128, self.sizes[0]]), self.room.longest_side),
            map(self.pick, [self.sizes] * 3),
            self.pick(OPERAND_TYPES[:-2]),
        )
        policy = self.pick([", policy=T.GemmWarpPolicy.FullRow", ""])
        is_double, first = self.chance(0.6), self.chance(0.6) and self.load(self.new_tile((m, k), dtype, "shared"))
        total = self.fill(self.new_tile((m, d if is_double else n), "float32", "fragment"))
        peak = self.fill(self.new_tile((m,), "float32", "fragment"))

        def multiply(a, b, c, clears=False):
            turned = b.shape != (a.shape[1], c.shape[1]) or (b.shape[0] == b.shape[1] and self.chance(0.5))
            kernel = f"T.gemm({a.name}, {b.name}, {c.name}, transpose_B={turned}, clear_accum={clears}{policy})"
            self.unseen = [tile for tile in self.unseen if tile not in (a, b)]
            self.assign(kernel, c, f"product({a.name}, {b.name}{'.T' * turned}, {0 if clears else c.name})")

        def then(result=None):
            while self.chance(0.15):
                self.any_step()
            return result

        def load(*shape):
            return then(self.load(self.new_tile(shape[:: self.pick([1, -1])], dtype, "shared")))

        with self.looping(self.pick([1, 2, 2, 3, 4])):
            left, right = first or self.load(self.new_tile((m, k), dtype, "shared")), load(k, n)
            early = is_double and self.chance(0.5) and load(n, d)
            scores = self.new_tile((m, n), "float32", "fragment") if is_double else total
            clears = is_double and (
                self.chance(0.6) or not (self.fill(scores) if self.chance(0.5) else self.compute(scores))
            )
            then(multiply(left, right, scores, clears))
            if is_double:
                if self.chance(0.6):
                    kind = self.pick(["max", "sum"])
                    kernel = f"T.reduce_{kind}({scores.name}, {peak.name}, dim=1, clear=False)"
                    self.assign(kernel, peak, f'reduce("{kind}", {scores.name}, 1, {peak.name})')
                weights = self.new_tile((m, n), dtype, "fragment" if self.chance(0.8) else "shared")
                self.unseen = [tile for tile in self.unseen if tile != scores]
                if self.chance(0.5):
                    then(self.assign(f"T.copy({scores.name}, {weights.name})", weights, scores.name))
                else:
                    self.unseen.append(scores)
                    then(self.compute(weights))
                if self.chance(0.5):
                    kernel = self.parallel(total.shape, f"{total.name}[i, j] -= {peak.name}[i]")
                    self.assign(kernel, total, f"{total.name} - {peak.name}[:, None]")
                then(multiply(weights, early or load(n, d), total))

    def prepared_product(self):
        """A loop of products whose operands the threads compute from what each trip loads."""
        if self.loops:
            return
        m, (n, k) = min(self.pick([64, 128]), self.room.longest_side), map(self.pick, [self.sizes] * 2)
        dtype, total = self.pick(OPERAND_TYPES[:-2]), self.fill(self.new_tile((m, n), "float32", "fragment"))

        def operand(shape, scope):
            tile, way = self.new_tile(shape, dtype, scope), self.random.randrange(4)
            if way < 2:
                return self.load(tile, is_negated=way == 1)
            raw = self.load(self.new_tile(shape, self.pick([dtype, "int8"]), "shared"))
            self.unseen.remove(raw)
            if way == 2:
                return self.assign(self.parallel(shape, f"{tile.name}[i, j] = -{raw.name}[i, j]"), tile, f"-{raw.name}")
            self.unseen.append(raw)
            return self.compute(tile)

        with self.looping(self.pick([1, 2, 2, 2, 3])):
            for _ in range(self.pick([1, 1, 2])):
                a, b = operand((m, k), self.pick(["shared", "fragment"])), operand((n, k), "shared")
                if self.chance(0.15):
                    self.any_step()
                self.unseen = [tile for tile in self.unseen if tile not in (a, b)]
                kernel = f"T.gemm({a.name}, {b.name}, {total.name}, transpose_B=True)"
                self.assign(kernel, total, f"product({a.name}, {b.name}.T, {total.name})")

    def condition_on_data(self):
        """One that all threads agree on, in the kernel and in NumPy."""
        variable, count, _ = self.pick([("b", self.blocks, 0), *self.loops * 3])
        if self.chance(0.4) and (tile := self.find(lambda t: t.dtype in ("float32", "int32"))):
            element = f"{tile.name}[{'0, ' * (len(tile.shape) - 1)}{variable} % {tile.shape[-1]}]"
        else:
            element = f"{self.plain_tensor('I', (max(count, 1),), 'int32').name}[{variable}]"
        return f"{element} >= 0", f"exact({element}) >= 0"

    def branch(self):
        jumps = self.loops and not self.in_thread_branch and self.chance(0.2) and len(self.loops) > self.held_loops
        condition = self.pick(
            [*(f"{v} % 2 == {self.pick([0, 1])}" for v in ["b", *(v for v, _, _ in self.loops)]), "n > 1"]
        )
        in_numpy = condition
        if self.chance(0.5):
            condition, in_numpy = self.condition_on_data()
        with self.nested(f"if {condition}:", f"if {in_numpy}:"):
            for _ in range(self.pick([1, 2])):
                self.any_step()
            if jumps:
                self.emit(*[self.pick(["break", "continue"])] * 2)
        if self.steps and self.steps[-1].kernel == f"if {condition}:" and self.chance(0.3):
            with self.nested("else:", "else:"):
                self.any_step()

    def gemm_from_slots(self):
        """Double buffering by hand, in a tile with a leading axis."""
        if self.loops or self.in_thread_branch:
            return
        (m, n, k), dtype = (self.pick(self.sizes) for _ in range(3)), self.pick(OPERAND_TYPES[:-2])
        slots = self.new_tile((2, m, k), dtype, "shared")
        if slots.scope != "shared":
            return
        total, tensor = (
            self.fill(self.new_tile((m, n), "float32", "fragment")),
            self.new_tensor("A", (m * self.blocks, 6 * k), dtype),
        )

        def load(trip):
            slot, corner = f"{slots.name}[({trip}) % 2, :, :]", f"[b * {m}, ({trip}) * {k}]"
            kernel = f"T.copy({tensor.name}[b * {m} : b * {m} + {m}, ({trip}) * {k} : ({trip}) * {k} + {k}], {slot})"
            self.emit(kernel, f"{slot} = load({tensor.name}, {corner}, {(m, k)})")

        load(0)
        with self.looping(self.pick([0, 0, 2])):
            trip = self.loops[-1][0]
            load(f"{trip} + 1")
            left, right = f"{slots.name}[{trip} % 2, :, :]", self.operand((k, n), dtype, "shared").name
            self.assign(f"T.gemm({left}, {right}, {total.name})", total, f"product({left}, {right}, {total.name})")
