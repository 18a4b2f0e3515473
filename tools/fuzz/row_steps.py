"""Steps that tell the rows of threads apart, which differ in y or z. Every other step is the same in all rows."""

from control_steps import ControlSteps
from program import Step, Tile


class RowSteps(ControlSteps):
    def has_rows(self) -> bool:
        return self.rows > 1 and not self.in_thread_branch

    def in_each_row(self, steps: list[tuple[str, str]]) -> None:
        """Steps that name `row`, perhaps for some rows only."""
        guards = ["True"] * 3 + [f"row < {self.rows - 1}", "row % 2 == 1", f"b * {self.rows} + row < {self.rows + 1}"]
        guard = self.pick(guards)
        numpy = f"for row in [row for row in range({self.rows}) if {guard}]:"
        self.steps.append(Step(f"if {guard}:", numpy, tuple(Step(*texts) for texts in steps), after="pass"))

    def fragment(self, shape: tuple[int, ...]) -> str:
        return self.plain_tile(shape, "float32", "fragment").name

    def row_fragments(self) -> None:
        """Each row loads fragments of its own, works on them, and stores them or adds them to those of the others."""
        if not self.has_rows() or self.loops:
            return
        shape = m, n = self.pick([2, 3, 8]), self.pick(self.sizes)
        own, place = self.fragment(shape), f"b * {self.rows} + row"
        source = self.new_tensor("A", (self.blocks * self.rows, m, n), self.pick(["float32", "float16"])).name
        steps = [(f"T.copy({source}[{place}, 0, 0], {own})", f"{own}[...] = load({source}, [{place}, 0, 0], {shape})")]
        for way in self.random.sample(range(4), self.pick([1, 2])):
            if way == 0:
                kernel = f"for i, j in T.Parallel{shape}:\n    {own}[i, j] += row - j % 2"
                steps.append((kernel, f"{own}[...] += row - np.arange({n}) % 2"))
            elif way == 1:
                kind, axis = self.pick(["cumsum", "cummax"]), self.pick([0, 1, 1])
                steps.append((f"T.{kind}({own}, dim={axis})", f'{own}[...] = scan("{kind}", {own}, {axis}, False)'))
            else:
                kind, axis = self.pick(["sum", "max"]), way - 2
                total = self.fragment((shape[1 - axis],))
                kernel = f"T.reduce_{kind}({own}, {total}, dim={axis})\n"
                kernel += f"for i, j in T.Parallel{shape}:\n    {own}[i, j] -= {total}[{'ji'[axis]}]"
                steps.append((kernel, f'{own}[...] -= np.expand_dims(reduce("{kind}", {own}, {axis}), {axis})'))

        way = self.random.randrange(3)
        if way == 0:
            name = self.new_tensor("O", (self.blocks * self.rows, m, n), "float32").name
            steps.append((f"T.copy({own}, {name}[{place}, 0, 0])", f"store({name}, [{place}, 0, 0], exact({own}))"))
        elif way == 1:
            name = self.new_tensor("O", shape, "float32").name
            steps.append((f"T.atomic_add({name}[0, 0], {own})", f"store({name}, [0, 0], exact({own}), np.add)"))
        elif tile := self.plain_tile((self.rows * m, n), "float32", "shared"):
            part = f"{self.fill(tile).name}[row * {m} : row * {m} + {m}, :]"
            steps.append((f"T.copy({own}, {part})", f"{part} = exact({own})"))
        self.in_each_row(steps)

    def tile_of_rows(self, columns: int) -> Tile | None:
        tile = self.find(lambda t: (t.shape, t.dtype, t.scope) == ((self.rows, columns), "float32", "shared"))
        if not tile and (tile := self.plain_tile((self.rows, columns), "float32", "shared")):
            self.compute(tile) if any(stages for _, _, stages in self.loops) else self.load(tile)
        return tile

    def row_of_tile(self) -> None:
        """Each row of threads has a row of a shared tile."""
        if not self.has_rows() or not (tile := self.tile_of_rows(columns := self.pick(self.sizes))):
            return
        part, copy = f"{tile.name}[row, :]", self.fragment((columns,))
        kind, value = self.pick(["cumsum", "cummax"]), self.pick([0, 2])
        ways = [
            (f"T.{kind}({part}, dim=-1)", f'{part} = scan("{kind}", {part}, 0, False)'),
            (f"T.fill({part}, row + {value})", f"{part} = row + {value}"),
            (f"for j in T.Parallel({columns}):\n    {tile.name}[row, j] += row", f"{part} += row"),
            (f"if tx == {self.pick([0, 5])}:\n    {tile.name}[row, 1] += 3", f"{tile.name}[row, 1] += 3"),
            (f"{tile.name}[row, 0] += {tile.name}[row, 1]", f"{tile.name}[row, 0] += {tile.name}[row, 1]"),
            (
                f"T.copy({part}, {copy})\nfor j in T.Parallel({columns}):\n"
                f"    {tile.name}[row, {columns - 1} - j] = {copy}[j]",
                f"{part} = {part}[::-1]",
            ),
        ]
        self.in_each_row(self.random.sample(ways, self.pick([1, 2])))
        self.unseen += [tile] * (tile not in self.unseen)

    def across_rows(self) -> None:
        """Each thread takes an element that a thread of another row has written."""
        if not self.has_rows() or not (source := self.tile_of_rows(self.threads)):
            return
        if target := self.plain_tile(source.shape, "float32", "shared"):
            shift = self.pick([0, 1, 17])
            value = f"{source.name}[(row + 1) % {self.rows}, (tx + {shift}) % {self.threads}]"
            kernel = f"{source.name}[row, tx] += row\n{target.name}[row, tx] = {value}"
            numpy = f"{source.name}[...] += np.arange({self.rows})[:, None]\n"
            self.assign(kernel, target, f"np.roll({source.name}, (-1, {-shift}), (0, 1))")
            self.steps[-1] = Step(kernel, numpy + self.steps[-1].numpy)
