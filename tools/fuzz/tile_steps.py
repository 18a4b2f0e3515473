"""Statements on whole tiles.

Each load has a tensor of its own, and so has each store, in which each block and trip writes to a place of its own.
"""

import math

from case import Tensor
from draft import TYPES, Draft
from program import Step

OPERAND_TYPES = ["float16"] * 6 + ["bfloat16"] * 2 + ["float32", "float8_e4m3fn"]


class TileSteps(Draft):
    def source(self, rank=None):
        return self.find(lambda tile: rank in (None, len(tile.shape))) or self.load(
            self.new_tile(tuple(self.sizes[: rank or 2]))
        )

    def load(self, tile=None, is_negated=False):
        tile = tile or self.new_tile(self.shape(), scope=self.pick(["shared", "shared", "fragment"]))
        block = self.pick([("b", self.blocks), *zip("xy", self.grid, strict=True)][: 3 if self.grid[1] > 1 else 1])
        movers = [block, *((variable, trips) for variable, trips, _ in self.loops)]
        self.random.shuffle(movers)
        sides = [1] * (len(movers) > len(tile.shape) or self.chance(0.15)) + list(tile.shape)
        corner, extents = ["0"] * len(sides), list(sides)
        for (variable, count), axis in zip(movers, self.random.sample(range(len(sides)), len(sides)), strict=False):
            corner[axis], extents[axis] = f"{variable} * {sides[axis]}", sides[axis] * max(count, 1)
            if self.chance(0.1):
                corner[axis] += self.pick([" + 1", " + 8", " + n"])
            elif self.chance(0.05):  # a gather, some of it beyond the tensor
                self.tensors.append(table := Tensor(f"I{next(self.names)}", (max(count, 1),), "int32"))
                corner[axis] = f"{table.name}[{variable}] * {sides[axis]}"
        tensor = self.new_tensor("A", extents, tile.dtype if self.chance(0.85) else self.pick(TYPES))
        kernel = f"T.copy({tensor.name}[{', '.join(corner)}], {tile.name})"
        sign = "-" * is_negated
        if is_negated or self.chance(0.15):
            kernel = self.parallel(
                tile.shape, f"{self.element(tile)} = {sign}{self.tensor_element(tensor, corner, len(tile.shape))}"
            )
        return self.assign(
            kernel, tile, f"{sign}load({tensor.name}, [{', '.join(f'int({at})' for at in corner)}], {tile.shape})"
        )

    def reload(self):
        # After a pipelined loop, what its loads left in shared memory is unspecified.
        is_staged = any(stages for _, _, stages in self.loops)
        self.load(self.find(lambda tile: tile.scope == "fragment" or not is_staged))

    def store(self, tile=None):
        tile = tile or self.source()
        rank, turn, turns = len(tile.shape), "0", 1
        for variable, trips, _ in self.loops:
            turn, turns = variable if turn == "0" else f"({turn}) * {trips} + {variable}", turns * max(trips, 1)
        corner, extents, axis = ["0"] * rank, list(tile.shape), self.random.randrange(rank)
        if self.chance(0.12):
            kind = self.pick(["add", "add", "max"])
            tensor = self.new_tensor("O", extents, "int32" if tile.dtype.startswith("int") else "float32")
            kernel = f"T.atomic_{kind}({tensor.name}[{', '.join(corner)}], {tile.name})"
            if self.chance(0.5):
                kernel = self.parallel(
                    tile.shape, f"T.atomic_{kind}({self.tensor_element(tensor, corner, rank)}, {self.element(tile)})"
                )
            combine = "np.add" if kind == "add" else "np.maximum"
            return self.emit(kernel, f"store({tensor.name}, [{', '.join(corner)}], exact({tile.name}), {combine})")
        corner[axis], extents[axis] = f"b * {extents[axis]}", extents[axis] * self.blocks
        if self.loops:
            corner, extents = [turn, *corner], [turns, *extents]
        tensor = self.new_tensor("O", extents, self.pick([tile.dtype, tile.dtype, "float32", "float16"]))
        kernel, value = f"T.copy({tile.name}, {tensor.name}[{', '.join(corner)}])", tile.name
        if self.chance(0.2):
            kernel = self.parallel(tile.shape, f"{self.tensor_element(tensor, corner, rank)} = {self.element(tile)}")
        elif self.chance(0.1):
            rows = self.pick([f"T.min(n, {tile.shape[0]})", str(max(tile.shape[0] // 2, 2))])
            kernel = f"T.copy({tile.name}[:{rows}{', :' * (rank - 1)}], {tensor.name}[{', '.join(corner)}])"
            value += f"[:{rows.removeprefix('T.')}]"
        self.emit(kernel, f'store({tensor.name}, [{", ".join(corner)}], cast({value}, "{tensor.dtype}"))')

    def fill(self, tile=None):
        tile, value = tile or self.target(self.shape()), self.pick([0, 0, 1, -2])
        return self.assign(f"T.fill({tile.name}, {value})", tile, value)

    def copy(self):
        source = self.source()
        target = self.target(source.shape, source, self.pick([source.dtype, "float32", "float16"]))
        self.assign(f"T.copy({source.name}, {target.name})", target, source.name)

    def copy_part(self):
        source = self.source(2)
        target = self.find(lambda tile: len(tile.shape) == 2 and tile != source and tile.dtype != "int8")
        if not target:
            return
        sides = [min(a, b) for a, b in zip(source.shape, target.shape, strict=True)]
        sides = [max(2, side // self.pick([1, 2])) for side in sides]

        def part(tile):
            starts = [self.pick([0, size - side]) for size, side in zip(tile.shape, sides, strict=True)]
            return ", ".join(f"{start}:{start + side}" for start, side in zip(starts, sides, strict=True))

        read, written = f"{source.name}[{part(source)}]", part(target)
        self.assign(f"T.copy({read}, {target.name}[{written}])", target, read, written)

    def transpose(self):
        source = self.source(2)
        target = self.target(source.shape[::-1], source, source.dtype)
        kernel = self.parallel(target.shape, f"{target.name}[i, j] = {source.name}[j, i]")
        if source.scope == target.scope == "shared" and self.chance(0.5):
            kernel = f"T.transpose({source.name}, {target.name})"
        self.assign(kernel, target, f"{source.name}.T")

    def term(self, target):
        """A value for each element of `target`, in the kernel and in NumPy."""
        shape, kind = target.shape, self.random.randrange(8)
        tile = None
        if kind < 2 and len(shape) == 2 and (tile := self.find(lambda t: t.shape == (shape[kind],))):
            texts = f"{tile.name}[{'ij'[kind]}]", f"{tile.name}[{'ij'[kind]}]"
        elif kind == 2 and (tile := self.find(lambda t: t.shape == shape and t != target)):
            last = "ij"[len(shape) - 1]
            moved = self.pick([f"{last} // 2", f"{shape[-1] - 1} - {last}", f"({last} + 1) % {shape[-1]}"])
            texts = (f"{tile.name}[{'i, ' * (len(shape) - 1)}{moved}]",) * 2
        elif kind == 3 and (tile := self.find(lambda t: t.shape == shape and t != target)):
            axis, step = self.random.randrange(len(shape)), self.pick([-1, 1, 2])
            moved = [f"{index} + {step}" if index == "ij"[axis] else index for index in "ij"[: len(shape)]]
            inside = f"({moved[axis]} >= 0) & ({moved[axis]} < {shape[axis]})"
            value = f"T.if_then_else({inside}, T.float32({tile.name}[{', '.join(moved)}]), T.float32(1))"
            texts = value, f"np.where({inside}, np.roll({tile.name}, {-step}, {axis}), 1)"
        elif kind < 7 and (tile := self.find(lambda t: t.shape == shape)):
            texts = (self.element(tile),) * 2
        else:
            texts = (f"({self.pick(['i', 'b', *(v for v, _, _ in self.loops)])} + {'ij'[len(shape) - 1]}) % 3",) * 2
        return f"T.float32({texts[0]})", f"exact({texts[1]}, 4000)"

    def compute(self, target=None):
        target = target or self.target(self.source().shape if self.chance(0.5) else self.shape())
        (a, numpy_a), (c, numpy_c) = self.term(target), self.term(target)
        last, movers = "ij"[len(target.shape) - 1], ["b", "n", *(variable for variable, _, _ in self.loops)]
        mask = f"{self.pick(movers)} * {target.shape[-1]} + {last} <= {self.pick(movers)} * {target.shape[0]} + i"
        form = self.pick(["{} + {}", "{} - {}", "{} * {}", "T.max({}, {})", f"T.if_then_else({mask}, {{}}, {{}})"])
        if self.chance(0.15):
            form = f"T.if_then_else({mask}, {{}}, T.float32(-2))"
        if target.dtype != "float32" or self.chance(0.3):
            form = f"T.min(T.max({form}, -4.0), 4.0)"
        value = form.format(numpy_a, numpy_c)
        for name, in_numpy in dict(
            max="np.maximum", min="np.minimum", if_then_else="np.where", float32="float"
        ).items():
            value = value.replace(f"T.{name}", in_numpy)
        self.assign(self.parallel(target.shape, f"{self.element(target)} = {form.format(a, c)}"), target, value)
        grid = f"{', '.join('ij'[: len(target.shape)])}, = np.indices({target.shape})\n"
        self.steps[-1] = Step(self.steps[-1].kernel, grid + self.steps[-1].numpy)
        return target

    def operand(self, shape, dtype, scope):
        if self.chance(0.5) and (tile := self.find(lambda t: (t.shape, t.dtype) == (shape, dtype))):
            return tile
        if self.chance(0.5) and any(tile.shape == shape for tile in self.live):
            return self.compute(self.new_tile(shape, dtype, self.pick(["fragment", scope])))
        return self.load(self.new_tile(shape, dtype, scope))

    def accumulator(self):
        dtype = "int32" if self.chance(0.1) else "float32"
        return self.new_tile((self.pick(self.sizes), self.pick(self.sizes)), dtype, "fragment")

    def gemm(self):
        old = self.find(lambda t: t.scope == "fragment" and len(t.shape) == 2 and t.dtype in ("float32", "int32"))
        c = old if old and self.chance(0.75) else self.accumulator()
        (m, n), k = c.shape, self.pick(self.sizes)
        dtype = "int8" if c.dtype == "int32" else self.pick(OPERAND_TYPES)
        if self.room.has_amd_forms and dtype != "int8" and self.chance(0.15):
            dtype = self.pick(["float8_e4m3fnuz", "float8_e5m2fnuz"])
        turned = [self.chance(0.15), self.chance(0.5)]
        a = self.operand((k, m) if turned[0] else (m, k), dtype, "shared" if self.chance(0.8) else "fragment")
        b = self.operand((n, k) if turned[1] else (k, n), dtype, "shared" if self.chance(0.95) else "fragment")
        if c in (a, b):
            return
        texts = [a.name, b.name]
        if k % 2 == 0 and k > 2 and self.chance(0.15):
            half = self.pick([f"0:{k // 2}", f"{k // 2}:{k}"])
            texts = [f"{a.name}[{half}, :]" if turned[0] else f"{a.name}[:, {half}]"]
            texts += [f"{b.name}[:, {half}]" if turned[1] else f"{b.name}[{half}, :]"]
        clears = self.pick(["False", "False", "False", "True", *(f"{variable} == 0" for variable, _, _ in self.loops)])
        if c not in self.live:
            clears = "True" if self.chance(0.5) else self.fill(c) and "False"
        options = f", transpose_A={turned[0]}, transpose_B={turned[1]}, clear_accum={clears}"
        options += self.pick(["", "", ", policy=T.GemmWarpPolicy.FullRow", ", policy=T.GemmWarpPolicy.FullCol"])
        options += ", k_pack=2" * (self.room.has_amd_forms and self.chance(0.3))
        limit = 2**12 if dtype.startswith("float8") else 2**24  # Hopper keeps few bits of such sums
        operands = ", ".join(text + ".T" * turn for text, turn in zip(texts, turned, strict=True))
        self.assign(
            f"T.gemm({', '.join(texts)}, {c.name}{options})",
            c,
            f"product({operands}, 0 if {clears} else {c.name}, {limit})",
        )

    def reduce(self):
        source, axis, kind = (
            self.source(2),
            self.pick([0, 1, 1]),
            self.pick(["sum", "sum", "max", "max", "min", "absmax"]),
        )
        target = self.target((source.shape[1 - axis],), dtype="int32" if source.dtype.startswith("int") else "float32")
        clears = target not in self.live or kind == "absmax" or self.chance(0.3)
        value = f'reduce("{kind}", {source.name}, {axis}, {None if clears else target.name})'
        self.assign(f"T.reduce_{kind}({source.name}, {target.name}, dim={axis}, clear={clears})", target, value)

    def scan(self):
        if tile := self.find(lambda t: t.dtype in ("float32", "int32")):
            kind, axis, reverse = (
                self.pick(["cumsum", "cummax"]),
                self.random.randrange(len(tile.shape)),
                self.chance(0.3),
            )
            value = f'scan("{kind}", {tile.name}, {axis}, {reverse})'
            self.assign(f"T.{kind}({tile.name}, dim={axis}, reverse={reverse})", tile, value)

    def reverse_by_hand(self):
        """Thread-level code, which needs its barriers too."""
        source = self.find(lambda t: t.scope == "shared" and len(t.shape) == 2)
        target = source and not self.in_thread_branch and self.new_tile(source.shape, source.dtype, "shared")
        if target and target.scope == "shared":
            (rows, columns), at = source.shape, f"(t * {self.threads} + tx)"
            kernel = (
                f"for t in T.serial({-(-rows * columns // self.threads)}):\n    if {at} < {rows * columns}:\n        "
            )
            row, column = f"{at} // {columns}", f"{at} % {columns}"
            kernel += f"{target.name}[{row}, {column}] = {source.name}[{rows - 1} - {row}, {column}]"
            self.assign(kernel, target, f"{source.name}[::-1]")

    def compute_part(self):
        """Some of a tile's elements, by a short loop, an offset or a condition."""
        source = self.source(2)
        if not (target := self.find(lambda t: t.shape == source.shape and t != source and t.dtype == "float32")):
            return
        (rows, columns), value = source.shape, f"T.float32({source.name}[i, j])"
        half, variable = columns // 2, self.pick(["b", "n", *(v for v, _, _ in self.loops)])
        shape, statement, part, read = self.pick(
            [
                ((f"T.min(n, {rows})", columns), f"[i, j] += {value}", ":n", ":n"),
                ((rows, half), f"[i, {columns - half} + j] += {value}", f":, {columns - half}:", f":, :{half}"),
                ((rows, half), f"[i, 2 * j + 1] += {value}", ":, 1::2", f":, :{half}"),
                (
                    (rows, half),
                    f"[i, {variable} % 2 * {half} + j] += {value}",
                    f":, {variable} % 2 * {half} :][:, :{half}",
                    f":, :{half}",
                ),
                ((rows // 2, columns), f"[i * 2, j] += {value}", f":{rows // 2 * 2}:2", f":{rows // 2}"),
            ]
        )
        kernel = self.parallel(shape, target.name + statement)
        self.assign(kernel, target, f"{target.name}[{part}] + {source.name}[{read}]", part)

    def update_from_itself(self) -> None:
        """Iterations read elements that others write, and get the old values."""
        if not (tile := self.find(lambda t: len(t.shape) == 2 and t.dtype in ("float32", "int32"))):
            return
        rows, columns = tile.shape
        other = f"{tile.name}[{self.pick(['i, 0', '0, j', f'i, {columns - 1} - j', f'(i + 1) % {rows}, j'])}]"
        kernel = self.parallel(tile.shape, f"{tile.name}[i, j] -= {other}")
        self.assign(kernel, tile, f"{tile.name} - {other}")
        self.steps[-1] = Step(kernel, f"i, j = np.indices({tile.shape})\n{self.steps[-1].numpy}")

    def sum_by_hand(self):
        source, axis = self.source(2), self.pick([0, 1, 1])
        target = self.new_tile((source.shape[1 - axis],), "float32", "fragment")
        element, kind = f"T.float32({source.name}[{'i, j' if axis else 'j, i'}])", self.random.randrange(3)
        rows, columns = target.shape[0], source.shape[axis]
        if kind == 0:
            kernel = f"r_{target.name} = T.alloc_reducer({target.shape}, 'float32')\nT.reducer_init(r_{target.name})\n"
            kernel += self.parallel((rows, columns), f"T.reducer_update(r_{target.name}[i], {element})")
            kernel += f"\nT.finalize_reducer(r_{target.name}, {target.name})"
        else:
            total = f"{target.name}[i]" if kind == 1 else f"v_{target.name}"
            body = [f"{total} = 0" if kind == 1 else f"{total} = T.alloc_var('float32', 0)"]
            body += [f"for j in T.serial({columns}):", f"    {total} += {element}"]
            kernel = self.parallel((rows,), "\n    ".join(body + [f"{target.name}[i] = {total}"] * (kind == 2)))
        self.assign(kernel, target, f'reduce("sum", {source.name}, {axis})')

    def reshape(self):
        if (source := self.source(2)).layout:
            return
        shape = self.pick([source.shape[::-1], (math.prod(source.shape),)])
        target = self.target(shape, source, source.dtype)
        self.assign(
            f"T.copy(T.reshape({source.name}, {shape}), {target.name})", target, f"{source.name}.reshape({shape})"
        )

    def unpack(self):
        """Fields of bits, as of quantised weights."""
        bits, (rows, columns) = self.pick([2, 4, 4]), (self.pick(self.sizes) for _ in range(2))
        count, offset = 8 // bits, self.pick([0, 0, 1 << bits - 1, 3])
        source = self.load(self.new_tile((rows, -(-columns // count)), "int8"))
        target = self.target((rows, columns), source, self.pick(["int8", "float16", "bfloat16"]))
        place = self.pick([f"j % {count}", f"j % {count}", f"({count - 1} - j % {count})"])
        value = f"(({{}}[i, j // {count}] >> {place} * {bits}) & {(1 << bits) - 1}) - {offset}"
        kernel = self.parallel(target.shape, f"{self.element(target)} = {value.format(source.name)}")
        self.assign(kernel, target, value.format(f"exact({source.name}).astype(int)"))
        self.steps[-1] = Step(kernel, f"i, j = np.indices({target.shape})\n{self.steps[-1].numpy}")

    def pick_element(self):
        """Every thread reads one element, wherever it is held."""
        source = self.source()
        target = self.target(self.shape(), source, "float32")
        element = f"{source.name}[{', '.join(self.pick(['0', str(n - 1), f'b % {n}']) for n in source.shape)}]"
        self.assign(f"T.fill({target.name}, {element})", target, element)
