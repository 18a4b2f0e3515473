"""A generated program: its kernels and their steps, from which its two texts come, and its smaller relatives."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import reference
from case import Case, Tensor


@dataclass(frozen=True)
class Tile:
    name: str
    shape: tuple
    dtype: str
    scope: str  # "shared" or "fragment"
    layout: str = ""
    keeps_layout: bool = False  # no step could need it in another, but for a loop with a `loop_layout`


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


def words_of(steps: Iterable[Step]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(line for step in steps for line in step.lines("kernel"))))


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


@dataclass(frozen=True)
class Kernel:
    grid: tuple[int, int]  # (columns, rows); the kernel knows its block as x, y and b
    threads: tuple[int, int, int]  # it knows a thread as tx, and its row of threads as `row`
    tiles: tuple[Tile, ...]
    steps: tuple[Step, ...]
    prologue: tuple[str, ...] = ()  # assignments that come before all steps, if a step uses their name
    is_grid_dynamic: bool = False
    walk: str = ""  # the order of `T.use_swizzle`, or "persistent": two blocks share the grid's work
    has_layers: bool = False  # the rows are launched in pairs, on a third axis
    cluster: int = 1

    @functools.cached_property  # noqa: TID251 (the fuzzer never forks)
    def words(self) -> set[str]:
        return words_of(self.steps)

    @property
    def used_tiles(self) -> list[Tile]:
        return [tile for tile in self.tiles if tile.name in self.words]

    def body(self) -> list[str]:
        lines, unallocated = [], self.used_tiles
        for at, step in enumerate(self.steps):
            has_else = at + 1 < len(self.steps) and self.steps[at + 1].kernel == "else:"
            words = words_of(self.steps[at : at + 1 + has_else])
            for tile in (tile for tile in unallocated if tile.name in words):
                lines.append(f'{tile.name} = T.alloc_{tile.scope}({tile.shape}, "{tile.dtype}")')
                lines += [f"T.annotate_layout({{{tile.name}: {tile.layout}}})"] * bool(tile.layout)
            unallocated = [tile for tile in unallocated if tile.name not in words]
            lines += step.lines("kernel")
        return lines

    def source(self, n: int) -> list[str]:
        (columns, rows), (_, ny, nz) = self.grid, self.threads
        lines = ["y = 0"] * (rows == 1 and "y" in self.words and self.walk != "persistent")
        lines += [f"b = y * {columns} + x" if rows > 1 else "b = x"]
        lines += ["tx = T.get_thread_binding()"] * ("tx" in self.words)
        if "row" in self.words:
            lines += [f"row = {f'T.get_thread_binding(2) * {ny} + ' * (nz > 1)}T.get_thread_binding(1)"]
        lines += self.body()
        first = f"{columns} + n - {n}" if self.is_grid_dynamic else str(columns)
        grid, names = (f"{first}, {rows}", "(x, y)") if rows > 1 else (first, "x")
        if self.walk == "persistent":
            grid, names = "2", "worker"
            lines = [f"for y, x in T.Persistent([{rows}, {columns}], 2, worker):", *indented(lines)]
        elif self.has_layers:
            grid, names = f"{first}, 2, {rows // 2}", "(x, odd, z)"
            lines.insert(0, "y = z * 2 + odd")
        if self.walk not in ("", "persistent"):
            lines.insert(0, f'T.use_swizzle(2, order="{self.walk}")')
        lines[:0] = [line for line in self.prologue if line.split()[0] in self.words]
        options = f"threads={self.threads if ny * nz > 1 else self.threads[0]}"
        options += f", cluster_dims={self.cluster}" * (self.cluster > 1)
        return [f"with T.{'Cluster' * (self.cluster > 1)}Kernel({grid}, {options}) as {names}:", *indented(lines)]

    def numpy(self) -> list[str]:
        lines = [f"{tile.name} = unwritten({tile.shape})" for tile in self.used_tiles]
        lines += [line for step in self.steps for line in step.lines("numpy")]
        return ["def block(x, y, b):", *indented(lines), f"launch(block, {self.grid})"]

    def simpler(self) -> Iterator["Kernel"]:
        yield from (replace(self, steps=steps) for steps in without_one(self.steps) if steps)
        yield from [replace(self, is_grid_dynamic=False)] * self.is_grid_dynamic
        yield from [replace(self, has_layers=False)] * self.has_layers
        yield from [replace(self, walk="")] * bool(self.walk)
        if self.cluster > 1 and not any("cluster" in word for word in self.words):
            yield replace(self, cluster=1)
        if math.prod(self.threads[1:]) > 1 and not self.words & {"row", "ws"}:
            yield replace(self, threads=(self.threads[0], 1, 1))
        for tile in (tile for tile in self.used_tiles if tile.layout):
            yield replace(self, tiles=tuple(replace(t, layout="") if t == tile else t for t in self.tiles))

    def fits(self) -> bool:
        """A change of layout takes a whole fragment through shared memory, so large ones may rightly be refused."""
        text = "\n".join(line for step in self.steps for line in step.lines("kernel"))
        in_annotated_loops = set(re.findall(r"\w+", " ".join(re.findall(r"loop_layout=.*\n(.*)", text))))
        fragments = [
            tile
            for tile in self.used_tiles
            if tile.scope == "fragment" and (not tile.keeps_layout or tile.name in in_annotated_loops)
        ]
        sizes = [math.prod(tile.shape) * max(reference.numpy_type(tile.dtype).itemsize, 4) for tile in fragments]
        has_unit_side = any(1 in tile.shape for tile in self.used_tiles)  # steps take parts of at least 2
        return max(sizes, default=0) <= 64 << 10 and not has_unit_side


@dataclass(frozen=True)
class Program:
    kernels: tuple[Kernel, ...]
    tensors: tuple[Tensor, ...]
    n: int  # the function's scalar argument
    switches: tuple[str, ...] = ()

    @functools.cached_property  # noqa: TID251 (the fuzzer never forks)
    def case(self) -> Case:
        names = set().union(*(kernel.words for kernel in self.kernels))
        names |= {tensor.storage for tensor in self.tensors if tensor.name in names}
        tensors = tuple(tensor for tensor in self.tensors if tensor.name in names)
        numpy = "\n".join(line for kernel in self.kernels for line in kernel.numpy())
        case = Case("", numpy, tensors, self.n, self.switches)
        lines = [f"# n = {self.n}, pass_configs = {dict.fromkeys(self.switches, True)}"]
        lines += [f"# {t.name} starts at {t.storage}{list(t.corner)}" for t in tensors if t.storage]
        lines += ["@T.prim_func", "def main(", *indented(f"{t.declaration()}," for t in case.parameters)]
        lines += ["    n: T.int32,", "):", *indented(tensor.declaration() for tensor in tensors if tensor.is_scratch)]
        lines += indented(line for kernel in self.kernels for line in kernel.source(self.n))
        return replace(case, source="\n".join(lines) + "\n")

    def simpler(self) -> Iterator["Program"]:
        for at, kernel in enumerate(self.kernels):
            before, after = self.kernels[:at], self.kernels[at + 1 :]
            yield from [replace(self, kernels=before + after)] * (len(self.kernels) > 1)
            yield from (replace(self, kernels=(*before, smaller, *after)) for smaller in kernel.simpler())
        yield from (replace(self, switches=tuple(s for s in self.switches if s != gone)) for gone in self.switches)
        for tensor in self.case.tensors:
            plain = replace(tensor, dynamic=(), padding=tensor.padding if tensor.storage else 0, is_scratch=False)
            if plain != tensor:
                yield replace(self, tensors=tuple(plain if other == tensor else other for other in self.tensors))

    def count_arguments(self) -> int:
        """No launch has more: the tensors, their dynamic sizes, and `n`."""
        return 1 + sum(1 + len(tensor.dynamic) for tensor in self.case.tensors)

    def is_valid(self) -> bool:
        try:
            return all(kernel.fits() for kernel in self.kernels) and bool(self.case.expected)
        except reference.Invalid:
            return False


def shrink(program: Program, still_fails: Callable[[Program], object]) -> Program:
    """A program with the same failure, from which nothing more can be taken."""
    progress = True
    while progress:
        progress, position, candidates = False, 0, list(program.simpler())
        while position < len(candidates):
            candidate = replace(candidates[position])  # a copy, so that its results are not kept
            if candidate.is_valid() and still_fails(candidate):
                program, progress, candidates = candidate, True, list(candidate.simpler())
            else:
                position += 1
    return program
