"""A generated program: its text as a kernel, its text as a NumPy reference, and its smaller relatives."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np
import reference


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    dtype: str
    padding: int = 0  # elements after each row
    dynamic: tuple = ()  # axes

    def declaration(self):
        shape = [
            f'T.dynamic("{self.name}_{axis}")' if axis in self.dynamic else str(n) for axis, n in enumerate(self.shape)
        ]
        if not self.padding:
            return f'{self.name}: T.Tensor(({", ".join(shape)},), "{self.dtype}")'
        strides = tuple(stride // self.draw().itemsize for stride in self.draw().strides)
        return f'{self.name}: T.StridedTensor(({", ".join(shape)},), {strides}, "{self.dtype}")'

    def draw(self):
        shape = (*self.shape[:-1], self.shape[-1] + self.padding)
        values = np.random.default_rng(list(self.name.encode())).integers(-3, 4, shape)
        return values.astype(np.float32).astype(reference.numpy_type(self.dtype))[..., : self.shape[-1]]


@dataclass(frozen=True)
class Tile:
    name: str
    shape: tuple
    dtype: str
    scope: str  # "shared" or "fragment"
    layout: str = ""
    keeps_layout: bool = False  # no step could need it in another


@dataclass(frozen=True)
class Step:
    """The same thing said twice. With a body, the last line of each text opens it."""

    kernel: str
    numpy: str
    body: tuple = ()
    after: str = ""  # a kernel statement that follows the body

    def lines(self, language):
        yield from getattr(self, language).splitlines()
        yield from ("    " + line for step in self.body for line in step.lines(language))
        if self.after and language == "kernel":
            yield from self.after.splitlines()


def without_one(steps):
    """Each way of dropping a step, or of putting its body in its place."""
    for at in reversed(range(len(steps))):
        before, step, after = steps[:at], steps[at], steps[at + 1 :]
        yield before + after
        if step.body and not step.after:
            yield before + step.body + after
        yield from ((*before, replace(step, body=body), *after) for body in without_one(step.body) if body)


@dataclass(frozen=True)
class Program:
    grid: tuple  # (columns, rows); the kernel knows its block as x, y and b
    is_grid_dynamic: bool
    threads: int
    n: int  # the kernel's scalar argument
    tensors: tuple
    tiles: tuple
    steps: tuple
    switches: tuple = field(default=())
    walk: str = ""  # the order of `T.use_swizzle`, or "persistent": two blocks share the grid's work
    has_layers: bool = False  # the rows are launched in pairs, on a third axis

    def used(self, items, steps=None):
        words = set(re.findall(r"\w+", " ".join(line for step in steps or self.steps for line in step.lines("kernel"))))
        return [item for item in items if item.name in words]

    def source(self):
        body, allocated = [], []
        for at, step in enumerate(self.steps):
            has_else = at + 1 < len(self.steps) and self.steps[at + 1].kernel == "else:"
            for tile in self.used(self.tiles, self.steps[at : at + 1 + has_else]):
                if tile not in allocated:
                    allocated.append(tile)
                    body.append(f'{tile.name} = T.alloc_{tile.scope}({tile.shape}, "{tile.dtype}")')
                    body += [f"T.annotate_layout({{{tile.name}: {tile.layout}}})"] * bool(tile.layout)
            body += step.lines("kernel")
        words = set(re.findall(r"\w+", " ".join(body)))
        if "tx" in words:
            body.insert(0, "tx = T.get_thread_binding()")
        columns, rows = self.grid
        body.insert(0, f"b = y * {columns} + x" if rows > 1 else "b = x")
        body[:0] = ["y = 0"] * (rows == 1 and "y" in words and self.walk != "persistent")
        grid = f"{columns} + n - {self.n}" if self.is_grid_dynamic else str(columns)
        launch = (
            f"{grid}, {rows}, threads={self.threads}) as (x, y)"
            if rows > 1
            else f"{grid}, threads={self.threads}) as x"
        )
        if self.has_layers and self.walk != "persistent":
            launch = f"{grid}, 2, {rows // 2}, threads={self.threads}) as (x, odd, z)"
            body.insert(0, "y = z * 2 + odd")
        if self.walk == "persistent":
            launch = f"2, threads={self.threads}) as worker"
            body = [f"for y, x in T.Persistent([{rows}, {columns}], 2, worker):", *(f"    {line}" for line in body)]
        elif self.walk:
            body.insert(0, f'T.use_swizzle(2, order="{self.walk}")')
        for name in (tile.name for tile in allocated if f"full_{tile.name}" in words):
            body[:0] = [f"full_{name} = T.alloc_barrier({self.threads})", f"phase_{name} = T.alloc_var('int32', 0)"]
        parameters = "".join(f"    {tensor.declaration()},\n" for tensor in self.used(self.tensors))
        return (
            f"# n = {self.n}, pass_configs = {dict.fromkeys(self.switches, True)}\n"
            f"@T.prim_func\ndef main(\n{parameters}    n: T.int32,\n):\n"
            f"    with T.Kernel({launch}:\n" + "".join(f"        {line}\n" for line in body)
        )

    def expected(self):
        """Each tensor after the launch. Raises `reference.Invalid`."""
        tensors = {tensor.name: tensor.draw().astype(float) for tensor in self.used(self.tensors)}
        text = "\n".join(line for step in self.steps for line in step.lines("numpy"))
        for block in range(math.prod(self.grid)):
            y, x = divmod(block, self.grid[0])
            tiles = {tile.name: np.full(tile.shape, np.nan) for tile in self.used(self.tiles)}
            try:
                exec(text, {**vars(reference), **tensors, **tiles, "b": block, "x": x, "y": y, "n": self.n})
            except (NameError, SyntaxError) as error:  # a loop has gone, but not its variable or its `break`
                raise reference.Invalid from error
        return tensors

    def simpler(self):
        yield from (replace(self, steps=steps) for steps in without_one(self.steps) if steps)
        yield from (replace(self, switches=tuple(s for s in self.switches if s != gone)) for gone in self.switches)
        yield from [replace(self, is_grid_dynamic=False)] * self.is_grid_dynamic
        yield from [replace(self, has_layers=False)] * self.has_layers
        yield from [replace(self, walk="")] * bool(self.walk)
        for tile in (tile for tile in self.used(self.tiles) if tile.layout):
            yield replace(self, tiles=tuple(replace(t, layout="") if t == tile else t for t in self.tiles))
        for tensor in self.used(self.tensors):
            if tensor.dynamic or tensor.padding:
                plain = replace(tensor, dynamic=(), padding=0)
                yield replace(self, tensors=tuple(plain if other == tensor else other for other in self.tensors))

    def count_arguments(self):
        """Of the launch: the tensors, their dynamic sizes, and `n`."""
        return 1 + sum(1 + len(tensor.dynamic) for tensor in self.used(self.tensors))

    def is_valid(self):
        # A change of layout takes a whole fragment through shared memory, so large ones may rightly be refused.
        fragments = [tile for tile in self.used(self.tiles) if tile.scope == "fragment" and not tile.keeps_layout]
        if any(
            math.prod(tile.shape) * max(reference.numpy_type(tile.dtype).itemsize, 4) > 64 << 10 for tile in fragments
        ):
            return False
        if any(1 in tile.shape for tile in self.used(self.tiles)):  # steps take parts of at least 2
            return False
        try:
            self.expected()
        except reference.Invalid:
            return False
        return True


def shrink(program, still_fails):
    """A program with the same failure, from which nothing more can be taken."""
    progress = True
    while progress:
        progress, position = False, 0
        while position < len(candidates := list(program.simpler())):
            if candidates[position].is_valid() and still_fails(candidates[position]):
                program, progress = candidates[position], True
            else:
                position += 1
    return program
