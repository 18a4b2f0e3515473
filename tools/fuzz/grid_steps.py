"""Products as whole kernels have them: work for the order of blocks, persistence, masks and the staged epilogue."""

from dataclasses import replace

from control_steps import ControlSteps
from formula_steps import FormulaSteps, in_numpy
from tile_steps import OPERAND_TYPES


class GridSteps(ControlSteps, FormulaSteps):
    def tiled_product(self):
        """Each block owns a tile of the result. Its accumulator may be too large for any other step."""
        if self.loops or self.in_thread_branch:
            return
        shapes = [(64, 64), (64, 128), (128, 64), (128, 128), (128, 128), (128, 256), (256, 128), (192, 128)]
        is_large = self.is_regular and self.room.longest_side == 256 and self.threads >= 128
        (m, n), k = self.pick(shapes) if is_large else self.sides(), self.pick([16, 32, 64])
        dtype, stages = self.pick(OPERAND_TYPES[:-2]), self.pick([0, 1, 2, 3, 3, 4])
        total = self.tiles[-1] = replace(self.plain_tile((m, n), "float32", "fragment"), keeps_layout=True)
        self.live.remove(self.fill(total))
        trips, most = self.pick(
            [("3", 3), ("5", 5), ("n", self.n), ("x + 1", self.grid[0]), ("y // 2 + 1", self.grid[1])]
            + [(f"T.ceildiv({self.grid[0]} - x, 2)", self.grid[0]), ("T.min(x, n)", self.n)]
        )
        trip = f"k{next(self.names)}"
        self.loops.append((trip, most, stages))
        header = f"for {trip} in T.Pipelined({trips}, num_stages={stages}):"
        with self.nested(header, f"for {trip} in range({in_numpy(trips)}):"):
            a, b = self.panel("y", m, k, dtype), self.panel("x", n, k, dtype)
            if self.chance(0.3):
                self.mask(total, trip)
            kernel = f"T.gemm({a}, {b}, {total.name}, transpose_B=True)"
            self.emit(kernel, f"{total.name}[...] = product({a}, {b}.T, {total.name})")
            if self.chance(0.15):
                self.any_step()
        self.loops.pop()
        self.epilogue(total)

    def panel(self, block, rows, columns, dtype):
        (trip, most, _), tile = self.loops[-1], self.new_tile((rows, columns), dtype, "shared")
        name = self.new_tensor("A", (rows * self.grid["xy".index(block)], columns * max(most, 1)), dtype).name
        corner = f"[{block} * {rows}, {trip} * {columns}]"
        self.emit(f"T.copy({name}{corner}, {tile.name})", f"{tile.name}[...] = load({name}, {corner}, {tile.shape})")
        return tile.name

    def mask(self, tile, trip):
        """Causal, a window, or the end of a sequence; of the values, or of zeros that the product then adds to."""
        row, column = f"y * {tile.shape[0]} + i", f"{trip} * {tile.shape[1]} + j"
        tests = [f"({row} {self.pick(['>=', '>', '<', '<='])} {column} + {self.pick([0, 0, -40, 1, 'n'])})"]
        tests += [f"({row} - ({column}) < {self.pick([8, 100, 300])})", f"({column} < n * 50)"]
        test = self.pick([" & ", " & ", " | "]).join(self.random.sample(tests, self.pick([1, 1, 2])))
        arms = self.random.sample([self.pick([self.element(tile), "T.float32(0)"]), "T.float32(-2)"], 2)
        value = f"T.if_then_else({test}, {', '.join(arms)})"
        self.emit(self.parallel(tile.shape, f"{self.element(tile)} = {value}"), f"{tile.name}[...] = {in_numpy(value)}")
        self.with_indices(tile.shape)

    def epilogue(self, total):
        (m, n), way, dtype = total.shape, self.random.randrange(5), self.pick(["float16", "bfloat16", "float32"])
        name = self.new_tensor("O", (m * self.grid[1], n * self.grid[0]), "float32" if way == 0 else dtype).name
        corner, value, combine = f"[y * {m}, x * {n}]", total.name, None
        element = f"{name}[y * {m} + i, x * {n} + j]"
        if way == 0:
            kernel, dtype, combine = f"T.atomic_add({name}{corner}, {total.name})", "float32", "np.add"
        elif way == 1:
            bias = self.new_tensor("A", (n * self.grid[0],), "float32").name
            kernel = self.parallel((m, n), f"{element} = T.max({total.name}[i, j] + {bias}[x * {n} + j], 0)")
            value = f"np.maximum({total.name} + load({bias}, [x * {n}], ({n},)), 0)"
        elif way == 2 and (staged := self.plain_tile((m, n), dtype, "shared")):
            kernel = f"T.copy({total.name}, {staged.name})\nT.copy({staged.name}, {name}{corner})"
        else:
            kernel = f"T.copy({total.name}, {name}{corner})"
        self.emit(kernel, f'store({name}, {corner}, cast({value}, "{dtype}"), {combine})')

    def overwrite(self):
        """Trips store to places that may overlap, and the last one wins."""
        if self.in_thread_branch or len(self.loops) > 0:
            return
        total = self.fill(self.new_tile(self.sides(), "float32", "fragment"))
        (m, n), k, dtype = total.shape, self.pick(self.sizes), self.pick(["float16", "float32"])
        name = self.new_tensor("O", (self.blocks, 6 * m, n), dtype).name
        with self.looping(self.pick([0, 0, 2])):
            a, b = (self.operand(shape, "float16", "shared").name for shape in ((m, k), (k, n)))
            self.assign(f"T.gemm({a}, {b}, {total.name})", total, f"product({a}, {b}, {total.name})")
            source, trip = total.name, self.loops[-1][0]
            if self.chance(0.5):
                staged = self.new_tile((m, n), dtype, "shared")
                source = self.assign(f"T.copy({total.name}, {staged.name})", staged, total.name).name
            row = self.pick([f"{trip} // 2 * {m}", f"{trip} % 2 * {m}", f"{trip} * {m // 2}", f"{trip} * {m}"])
            kernel = f"T.copy({source}, {name}[b, {row}, 0])\nT.sync_threads()"
            self.emit(kernel, f'store({name}, [b, {row}, 0], cast({source}, "{dtype}"))')
