"""Integer formulas as values, indices and conditions: work for the simplifier, the guards and the vectoriser."""

from program import Step
from tile_steps import TileSteps

FACTORS = [2, 2, 3, 4, 4, 5, 8, 8, 16, 32, -1, -2, -4]
FORMS = ["({a} + {b})"] * 4 + ["({a} - {b})", "({a} + {c})", "({a} * {c})", "({a} * {c})"]
FORMS += ["({a} // {c})", "({a} % {c})"] * 2 + ["T.min({a}, {b})", "T.max({a}, {c})", "T.abs({a})"]
FORMS += ["T.truncdiv({a}, {c})", "T.truncmod({a}, {c})", "T.ceildiv({a}, {c})", "T.int32(T.int64({a}) // {c})"]
FORMS += ["({a} >> 2)", "({a} << 2)", "({a} & 7)", "({a} & -8)", "({a} ^ {b})", "({a} | {c})"]
FORMS += ["({a} // (n + 1))", "({a} % (b + 2))", "T.if_then_else({test}, {a}, {b})"]


def in_numpy(text):
    return text.replace("T.", "whole.")


class FormulaSteps(TileSteps):
    def formula(self, indices="", depth=None):
        """Shallow enough that it cannot overflow."""
        depth = self.pick([1, 2, 2, 3]) if depth is None else depth
        if depth == 0:
            return self.pick([*indices * 3, "b", "n", *(variable for variable, _, _ in self.loops)])
        form = self.pick(FORMS)
        a, b = (self.formula(indices, self.pick([depth - 1, depth - 1, 0])) for _ in range(2))
        test = self.comparison(indices, depth - 1) if "test" in form else ""
        return form.format(a=a, b=b, c=self.pick(FACTORS), test=test)

    def comparison(self, indices, depth=None):
        other = self.pick([self.formula(indices, 1), 0, 1, 7, 16, 40])
        return f"({self.formula(indices, depth)} {self.pick(['<', '<', '<=', '>', '>=', '==', '!='])} {other})"

    def condition(self, indices):
        first, second = self.comparison(indices), self.comparison(indices)
        return self.pick([first, first, f"({first} & {second})", f"({first} | {second})"])

    def assign_each(self, statement, tile, value):
        self.assign(self.parallel(tile.shape, statement), tile, in_numpy(value))
        self.with_indices(tile.shape)

    def with_indices(self, shape):
        last = self.steps[-1]
        self.steps[-1] = Step(last.kernel, f"i, j = np.indices({shape})\n{last.numpy}")

    def sides(self):
        return self.pick(self.sizes), self.pick(self.sizes)

    def formula_values(self):
        tile, value = self.new_tile(self.sides(), "int32"), self.formula("ij", 3)
        self.assign_each(f"{tile.name}[i, j] = {value}", tile, value)

    def near(self, index):
        """An index that often runs along its axis for a while, so that wide accesses are tempting."""
        shift, run = self.formula("" if self.chance(0.6) else "i"), self.pick([2, 4, 8])
        return self.pick(
            [index, f"{index} + {shift}", f"{index} + {shift} * {run}", f"{index} ^ {shift} * {run}"]
            + [f"{self.formula([f'({index} // {run})'])} * {run} + {index} % {run}", self.formula("ij")]
        )

    def formula_gather(self):
        """From a tensor, in part beyond it; or from a tile, wrapped round."""
        row, column = self.near("i"), self.near("j")
        if self.chance(0.6):
            tile = self.new_tile(self.sides())
            name = self.new_tensor("A", [side * 2 for side in tile.shape], tile.dtype).name
            read, value = f"{name}[{row}, {column}]", f"gather({name}, {row}, {column})"
        else:
            source = self.source(2)
            tile = self.new_tile(self.pick([source.shape, self.sides()]), source.dtype)
            read = value = f"{source.name}[({row}) % {source.shape[0]}, ({column}) % {source.shape[1]}]"
        if self.chance(0.3):
            test = self.condition("ij")
            read, value = (f"T.if_then_else({test}, {text}, 1)" for text in (read, value))
        self.assign_each(f"{tile.name}[i, j] = {read}", tile, value)

    def permuted(self, index, size):
        shift = self.formula("i" * (index == "j"))
        ways = [index, index, f"({index} + {shift}) % {size}", f"{size - 1} - {index}"]
        ways += [f"({index} + {shift} * 8) % {size}"]
        if size % 8 == 0:
            ways += [f"{index} ^ {shift} % 2 * 4", f"{index} % 2 * {size // 2} + {index} // 2"]
        return self.pick(ways)

    def formula_scatter(self):
        """Each element goes to a place of its own, perhaps only under a condition."""
        source = self.source(2)
        (rows, columns), test = source.shape, self.condition("ij") if self.chance(0.6) else "True"
        row, column = self.permuted("i", rows), self.permuted("j", columns)
        target = self.find(lambda t: (t.shape, t.dtype) == (source.shape, source.dtype) and t != source)
        if target:
            self.unseen.append(target)
        elif self.loops or self.in_thread_branch:
            return
        else:
            target, row = self.new_tensor("O", (rows * self.blocks, columns), source.dtype), f"b * {rows} + ({row})"
        statement = f"if {test}:\n        {target.name}[{row}, {column}] = {source.name}[i, j]"
        numpy = in_numpy(f"scatter({target.name}, {row}, {column}, {source.name}, {test})")
        self.emit(self.parallel(source.shape, statement), numpy)
        self.with_indices(source.shape)

    def formula_corner(self):
        """A copy from anywhere. With `n` in it, no start is provably negative, which would count from the end."""
        tile = self.new_tile(self.sides(), scope=self.pick(["shared", "shared", "fragment"]))
        name = self.new_tensor("A", [side * 3 for side in tile.shape], tile.dtype).name
        corner = ", ".join(f"({self.formula()} % 9 + n - 4) * {self.pick([1, 4, 8, 16, 16])}" for _ in tile.shape)
        self.assign(f"T.copy({name}[{corner}], {tile.name})", tile, in_numpy(f"load({name}, [{corner}], {tile.shape})"))

    def three_axes(self):
        """A tile of three axes is loaded, perhaps turned and shifted, and reduced along one."""
        shape = [*self.sides(), self.pick([2, 3, 4, 8])]
        self.random.shuffle(shape)
        if shape[0] * shape[1] * shape[2] > self.room.longest_side * 32:
            return
        cube = self.new_tile(tuple(shape), self.pick(["float32", "float16", "int32"]))
        name = self.new_tensor("A", (shape[0] * self.blocks, *shape[1:]), cube.dtype).name
        corner, axis, order = f"[b * {shape[0]}, 0, 0]", self.random.randrange(3), self.random.sample(range(3), 3)
        self.emit(f"T.copy({name}{corner}, {cube.name})", f"{cube.name}[...] = load({name}, {corner}, {cube.shape})")
        if self.chance(0.5):
            turned, at = self.new_tile(tuple(shape[n] for n in order), "float32"), ", ".join("ijl"[n] for n in order)
            kernel = f"for i, j, l in T.Parallel{cube.shape}:\n    {turned.name}[{at}] = {cube.name}[i, j, l] + l % 3"
            self.emit(kernel, f"{turned.name}[...] = ({cube.name} + np.arange({shape[2]}) % 3).transpose({order})")
            cube = turned
        target = self.new_tile(cube.shape[:axis] + cube.shape[axis + 1 :], "float32")
        kind = self.pick(["sum", "max", "min"])
        kernel = f"T.reduce_{kind}({cube.name}, {target.name}, dim={axis})"
        self.assign(kernel, target, f'reduce("{kind}", {cube.name}, {axis})')
