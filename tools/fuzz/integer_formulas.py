"""Hunts faults of the vendor's compiler: random formulas of integer min, max, abs, select and compare, against NumPy.

    python tools/fuzz/integer_formulas.py 0:2000 --jobs 16          # on the installed NVIDIA GPU
    python tools/fuzz/integer_formulas.py 0:200 --machine-code      # with no GPU, looks for known bad instructions

The simulator cannot see such faults, since it runs the source. Each seed is one kernel of many small formulas. They
reuse a few operands and constants, as the patterns that a compiler fuses do, and the inputs lie around those constants.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import multiprocessing
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

FORMULAS = 16  # in a kernel
TYPES = ["int32"] * 6 + ["uint32", "int64", "int16", "int8", "uint8", "uint16"]
COMPARISONS = ["==", "==", "!=", "<", "<=", ">", ">="]
BAD_INSTRUCTIONS = r"VIMNMX\S* R\d+, P\d.*"  # with a predicate among its results
TARGETS = {"cuda": "cuda", "cuda80": "cuda -arch=sm_80", "sim": "cuda -arch=sm_90a", "cpu": "cpu"}


@dataclass(frozen=True)
class Term:
    """A value as kernel text, and what it is for each input."""

    text: str
    value: np.ndarray


class Program:
    """The kernel of one seed. Values are computed in int64, and wrapped wherever the kernel's type would wrap them."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.dtype = self.random.choice(TYPES)
        self.limit = self.random.choice([1, 3, 7, 8, 15, 16, 31, 40, 63, 64, 100])
        self.constants = [0, 0, 0, 1, self.limit, self.limit, self.limit - 1] + [-1, -self.limit] * self.is_signed
        near = sorted({c + step for c in (0, self.limit, -self.limit) for step in (-2, -1, 0, 1, 2)} | {-120, 5, 117})
        self.inputs = np.array(list(itertools.product(near, near, (-1, 0, 2, self.limit))), "int64").T
        self.inputs = np.ascontiguousarray(self.inputs.astype(self.dtype))
        self.expected = np.full((FORMULAS, 3, self.inputs.shape[1]), -77, "int64")
        self.bodies = [self.formula(number) for number in range(FORMULAS)]

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    def typed(self, text: str, value: Any) -> Term:
        cast = text if self.dtype in ("int32", "uint32", "int64") else f"T.{self.dtype}({text})"
        return Term(cast, np.asarray(value).astype(self.dtype).astype("int64"))

    def constant(self, value: int) -> Term:
        return Term(f"T.{self.dtype}({value})", np.int64(value))

    def leaf(self) -> Term:
        if self.random.random() < 0.35:
            return self.constant(self.random.choice(self.constants))
        return self.random.choice(self.names[-2:] if self.random.random() < 0.6 else self.names)

    def comparison(self, a: Term, b: Term) -> Term:
        op = self.random.choice(COMPARISONS)
        return Term(f"({a.text} {op} {b.text})", eval(f"a {op} b", {"a": a.value, "b": b.value}))

    def condition(self, a: Term) -> Term:
        """Mostly of `a` with one of the operands that made it."""
        first = self.comparison(a, self.random.choice(self.used) if self.random.random() < 0.7 else self.leaf())
        if self.random.random() < 0.8:
            return first
        second, op = self.comparison(self.random.choice([a, self.leaf()]), self.leaf()), self.random.choice("&|")
        text = f"({first.text} {'and' if op == '&' else 'or'} {second.text})"
        return Term(text, first.value & second.value if op == "&" else first.value | second.value)

    def step(self, a: Term) -> Term:
        b = self.leaf()
        self.used += [a, b]
        kind = self.random.choice(["min", "max"] * 4 + ["relu"] * 4 + ["abs", "select", "if", "sum", "sum", "scale"])
        if kind == "relu":
            kind, b = "max", self.constant(0)
        if kind in ("min", "max"):
            x, y = self.random.sample([a, b], 2)
            return Term(f"T.{kind}({x.text}, {y.text})", getattr(np, f"{kind}imum")(x.value, y.value))
        if kind == "abs":
            return self.typed(f"T.abs({a.text})", np.abs(a.value))
        if kind in ("select", "if"):
            test = self.comparison(a, b)
            x, y = self.random.sample([a, b if self.random.random() < 0.8 else self.leaf()], 2)
            value = np.where(test.value, x.value, y.value)
            if kind == "select":
                return Term(f"T.if_then_else({test.text}, {x.text}, {y.text})", value)
            name = f"v{self.number}_{len(self.lines)}"
            self.lines += [
                f'{name} = T.alloc_var("{self.dtype}", {y.text})',
                f"if {test.text}:",
                f"    {name} = {x.text}",
            ]
            return Term(name, value)
        if kind == "sum":
            op = self.random.choice("+--&|^")
            x, y = self.random.sample([a, b], 2)
            return self.typed(f"({x.text} {op} {y.text})", eval(f"x {op} y", {"x": x.value, "y": y.value}))
        op, by = self.random.choice([">>", "<<", "//", "%", "*"]), self.constant(self.random.choice([1, 2, 3, 4]))
        if self.random.random() < 0.4:
            a = self.typed(f"(-{a.text})", -a.value)
        return self.typed(f"({a.text} {op} {by.text})", eval(f"a {op} by", {"a": a.value, "by": by.value}))

    def formula(self, number: int) -> list[str]:
        """Sets the expected values of one row of the output, and gives the statements that compute it."""
        x, y, z = (Term(f"{name}{number}", row.astype("int64")) for name, row in zip("xyz", self.inputs, strict=True))
        self.number, self.used, self.names = number, [], [z, y, Term("limit", np.int64(self.limit)), x]
        # Each formula has its own loads, so that the compiler shares no work between two.
        self.lines = [f"{term.text} = X[{number}, {row}, i]" for row, term in enumerate((x, y, z))]
        result = x
        for depth in range(self.random.randint(1, 4)):
            result = self.step(result)
            if self.random.random() < 0.6:
                self.lines.append(f"t{number}_{depth} = {result.text}")
                result = Term(f"t{number}_{depth}", result.value)
                self.names.append(result)
        test, out, use = self.condition(result), self.expected[number], self.random.randrange(4)
        if use == 0:
            self.lines += [f"if {test.text}:", f"    Y[{number}, 0, i] = 1"]
            self.lines += ["else:", f"    Y[{number}, 1, i] = {result.text}"]
            out[0], out[1] = np.where(test.value, 1, out[0]), np.where(test.value, out[1], result.value)
        elif use == 1:
            self.lines += [f"Y[{number}, 0, i] = {test.text}", f"Y[{number}, 1, i] = {result.text}"]
            out[0], out[1] = test.value, result.value
        elif use == 2:
            other = self.leaf()
            self.lines.append(f"Y[{number}, 0, i] = T.if_then_else({test.text}, {other.text}, {result.text})")
            out[0] = np.where(test.value, other.value, result.value)
        else:
            self.lines += [f"Y[{number}, 0, i] = {test.text}", f"Y[{number}, 2, i] = 0"]
            self.lines += [f"for k in T.serial(T.int32(T.min({result.text}, {self.constant(9).text}))):"]
            self.lines += [f"    Y[{number}, 2, i] = Y[{number}, 2, i] * 3 + k + 1"]
            out[0], out[2] = test.value, 0
            for k in range(9):
                out[2] = np.where(k < result.value, out[2] * 3 + k + 1, out[2])
        return self.lines

    def source(self) -> str:
        count = self.inputs.shape[1]
        x, y = f'T.Tensor(({FORMULAS}, 3, {count}), "{self.dtype}")', f'T.Tensor(({FORMULAS}, 3, {count}), "int64")'
        head = [
            "import tilelang.language as T",
            "@T.prim_func",
            f"def main(X: {x}, limit: T.{self.dtype}, Y: {y}):",
            f"    with T.Kernel({count // 4}, threads=4) as block:",
            "        i = block * 4 + T.get_thread_binding()",
        ]
        return "\n".join(head + [f"        {line}" for body in self.bodies for line in body]) + "\n"


def traced(program: Program, folder: Path) -> Any:
    path = folder / "formulas.py"
    path.write_text(program.source())
    spec = importlib.util.spec_from_file_location("formulas", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.main


def wrong_values(program: Program, folder: Path, place: str) -> list[str]:
    import tilelang
    import torch

    backend = "simulator" if place == "sim" else None
    kernel = tilelang.compile(traced(program, folder), target=TARGETS[place], execution_backend=backend)
    device = "cuda" if place.startswith("cuda") else "cpu"
    x = torch.from_numpy(np.stack([program.inputs] * FORMULAS)).to(device)
    y = torch.full(program.expected.shape, -77, device=device)
    kernel(x, program.limit, y)
    result, reports = y.cpu().numpy(), []
    for number in np.flatnonzero((result != program.expected).any((1, 2))):
        at = np.flatnonzero((result[number] != program.expected[number]).any(0))[0]
        values = f"{result[number, :, at]}, not {program.expected[number, :, at]}"
        where = f"{program.dtype}, limit {program.limit}, inputs {program.inputs[:, at]}"
        reports.append("\n    ".join([f"{values} ({where})", *program.bodies[number]]))
    return reports


def bad_instructions(program: Program, folder: Path, disassembler: str) -> list[str]:
    import tilelang

    options = {"cuda.kernels_output_dir": str(folder)}
    tilelang.compile(traced(program, folder), target=TARGETS["sim"], pass_configs=options)
    command = [disassembler, "-c", next(folder.rglob("*.cubin"))]
    return re.findall(BAD_INSTRUCTIONS, subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def try_seed(options: argparse.Namespace, seed: int) -> list[str]:
    import tilelang

    tilelang.disable_cache()
    places = options.on.split(",")
    with tempfile.TemporaryDirectory() as folder:
        if options.machine_code:
            reports = bad_instructions(Program(seed), Path(folder), options.machine_code)
        else:
            reports = wrong_values(Program(seed), Path(folder), places[seed % len(places)])
    return [f"seed {seed}: {report}" for report in reports]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", help="a range, as 0:1000")
    parser.add_argument("--on", default="cuda", help=f"places that the seeds take in turn, of {', '.join(TARGETS)}")
    parser.add_argument("--machine-code", nargs="?", const="nvdisasm", metavar="NVDISASM", help="disassemble, not run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    options = parser.parse_args()
    seeds, start, done, failed = range(*map(int, options.seeds.split(":"))), time.monotonic(), 0, 0
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        results = pool.imap_unordered(partial(try_seed, options), seeds)
        while done < len(seeds) and time.monotonic() - start < options.seconds:
            reports = results.next(timeout=120)  # a kernel that hangs ends the run
            done, failed = done + 1, failed + len(reports)
            for report in reports:
                print(report, flush=True)
    print(f"{done * FORMULAS} formulas in {done} kernels, {failed} wrong")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
