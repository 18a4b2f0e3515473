"""Ordinary code on the elements of tiles: in every thread, taking effect once, or once for each row."""

import math

from control_steps import ControlSteps
from program import Step
from reference import numpy_type


class ScalarSteps(ControlSteps):
    row = None  # inside a T.Parallel, the index of the row that each iteration keeps to

    def scalar_code(self):
        tiles = [self.source(), self.source()]
        size = sum(math.prod(t.shape) * numpy_type(t.dtype).itemsize for t in set(tiles) if t.scope == "fragment")
        if any(tile.keeps_layout for tile in tiles) or size > self.room.scalar_bytes:
            return
        self.steps += self.scalar_block(tiles, ["b", "n"], 2)
        self.unseen += [tile for tile in dict.fromkeys(tiles) if tile not in self.unseen]

    def row_code(self):
        first = self.source(2)
        second = self.find(lambda tile: tile.shape[0] == first.shape[0]) or first
        if first.keeps_layout or second.keeps_layout:
            return
        self.row, rows = "r", first.shape[0]
        body = self.scalar_block([first, second], ["b", "r"], 2)
        self.steps.append(Step(f"for r in T.Parallel({rows}):", f"for r in range({rows}):", tuple(body)))
        self.row = None
        self.unseen += [tile for tile in dict.fromkeys([first, second]) if tile not in self.unseen]

    def update_tensor(self) -> None:
        """All threads add to an element of a tensor, which takes effect once."""
        if not self.in_thread_branch:
            name, value = self.plain_tensor("R", (self.blocks,), "int32").name, self.pick(["1", "n", "b"])
            self.emit(f"{name}[b] += {value}\nT.sync_threads()", f"{name}[b] += {value}")

    def scalar_block(self, tiles, names, depth):
        kinds = [self.scalar_store] * 4 + [self.scalar_swap, self.scalar_name]
        kinds += [self.scalar_loop, self.scalar_loop, self.scalar_branch, self.scalar_search] * (depth > 0)
        kinds += [self.scalar_variable] * 2 + [self.scalar_assign] * 3 * any(name[0] == "v" for name in names)
        kinds += [self.scalar_while] * (depth > 0) + [self.scalar_spread] * 2 * (not self.row)
        names = list(names)
        return [self.pick(kinds)(tiles, names, depth) for _ in range(self.pick([1, 1, 2, 3]))]

    def scalar_index(self, tiles, names, size, may_load=True):
        """These give a kernel's text and NumPy's. Indices are kept small, so that statements often meet."""
        if may_load and self.chance(0.15):
            kernel, numpy = self.scalar_element(self.pick(tiles), tiles, names, False)
            return f"T.int32({kernel}) % {min(size, 3)}", f"int(exact({numpy})) % {min(size, 3)}"
        name = self.pick(names[-2:])
        text = self.pick(["0", "0", "1", str(size - 1), f"{name} % {size}", f"({name} + 1) % {size}"])
        return text, text

    def scalar_element(self, tile, tiles, names, may_load=True):
        indices = [self.scalar_index(tiles, names, size, may_load) for size in tile.shape]
        if self.row:
            indices[0] = self.row, self.row
        return tuple(f"{tile.name}[{', '.join(texts)}]" for texts in zip(*indices, strict=True))

    def scalar_value(self, tiles, names):
        if self.chance(0.3):
            return (self.pick([*names, "1", "2"]),) * 2
        kernel, numpy = self.scalar_element(self.pick(tiles), tiles, names)
        return f"T.int32({kernel})", f"int(exact({numpy}))"

    def scalar_store(self, tiles, names, _):
        tile = self.pick(tiles)
        (place, slot), (value, number) = self.scalar_element(tile, tiles, names), self.scalar_value(tiles, names)
        if self.chance(0.3):
            return Step(f"{place} = {value} - 1", f'{slot} = cast({number} - 1, "{tile.dtype}")')
        sign = self.pick("+-")
        return Step(f"{place} {sign}= {value} % 4", f'{slot} = cast({slot} {sign} {number} % 4, "{tile.dtype}")')

    def scalar_swap(self, tiles, names, _):
        tile = self.pick(tiles)
        pairs = zip(*(self.scalar_element(tile, tiles, names, False) for _ in range(2)), strict=True)
        return Step(*(f"{first}, {second} = {second}, {first}" for first, second in pairs))

    def scalar_name(self, tiles, names, _):
        values, name = self.scalar_value(tiles, names), f"e{next(self.names)}"
        names.append(name)
        return Step(*(f"{name} = {value}" for value in values))

    def scalar_variable(self, tiles, names, depth):
        (value, number), name = self.scalar_value(tiles, names), f"v{next(self.names)}"
        names.append(name)
        return Step(f'{name} = T.alloc_var("int32", {value})', f"{name} = {number}")

    def scalar_assign(self, tiles, names, _):
        name, sign = self.pick([name for name in names if name[0] == "v"]), self.pick(["=", "+=", "-="])
        return Step(*(f"{name} {sign} {value} % 5" for value in self.scalar_value(tiles, names)))

    def scalar_spread(self, tiles, names, _):
        """All threads work on a tile between scalar statements."""
        tile, name = self.pick(tiles), self.pick(names[-2:])
        kernel = self.parallel(tile.shape, f"{self.element(tile)} += {name} % 3")
        return Step(kernel, f'{tile.name}[...] = cast({tile.name} + {name} % 3, "{tile.dtype}")')

    def scalar_while(self, tiles, names, depth):
        name, (value, number) = f"c{next(self.names)}", self.scalar_value(tiles, names)
        starts = f'T.alloc_var("int32", {value} % 3)', f"{number} % 3"
        headers = zip(starts, self.scalar_value(tiles, [*names, name]), strict=True)
        texts = [f"{name} = {start}\nwhile {name} < 4:\n    {name} += 1 + {step} % 2" for start, step in headers]
        return Step(*texts, tuple(self.scalar_block(tiles, [*names, name], depth - 1)))

    def scalar_loop(self, tiles, names, depth):
        name, (value, number) = f"t{next(self.names)}", self.scalar_value(tiles, names)
        trips = self.pick(["2", "3", "5"])
        kernel, numpy = (f"T.serial({value} % 4)", f"{number} % 4") if self.chance(0.3) else (None, trips)
        kernel = kernel or f"T.{self.pick(['serial', 'unroll'])}({trips})"
        body = self.scalar_block(tiles, [*names, name], depth - 1)
        return Step(f"for {name} in {kernel}:", f"for {name} in range({numpy}):", tuple(body))

    def scalar_branch(self, tiles, names, depth):
        tests, bound = self.scalar_value(tiles, names), self.pick([-1, 0, 1])
        return Step(*(f"if {test} > {bound}:" for test in tests), tuple(self.scalar_block(tiles, names, depth - 1)))

    def scalar_search(self, tiles, names, depth):
        """A loop that an element ends."""
        name = f"t{next(self.names)}"
        body = self.scalar_block(tiles, [*names, name], depth - 1)
        jump = self.pick(["break", "continue"])
        leave = Step(*(f"if {test} > 1:\n    {jump}" for test in self.scalar_value(tiles, [*names, name])))
        body.insert(self.pick([0, len(body)]), leave)
        return Step(f"for {name} in T.serial(4):", f"for {name} in range(4):", tuple(body))
