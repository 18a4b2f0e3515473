"""Arithmetic on integers of 8 and 16 bits, over their whole range.

It is computed in int32, as in C, but keeps the type of its operands. A name narrows the value to that type, and a cast
or a store to theirs.
"""

from typing import NamedTuple

import numpy as np
from case import Tensor
from tile_steps import TileSteps

NARROW = ["int8", "uint8", "int16", "uint16"]  # of two types, the later is that of the result


class Term(NamedTuple):
    kernel: str
    numpy: str
    dtype: str
    bound: int  # of its magnitude


def element_of(kernel: str, numpy: str, dtype: str) -> Term:
    return Term(kernel, numpy, dtype, 1 << np.iinfo(dtype).bits)


def narrowed(kernel: str, term: Term, dtype: str) -> Term:
    return element_of(kernel, f'wrap({term.numpy}, "{dtype}")', dtype)


class NarrowSteps(TileSteps):
    def narrow_term(self, leaves: list[Term], depth: int) -> Term:
        if depth == 0:
            return self.pick(leaves)
        a, b = (self.narrow_term(leaves, self.pick([depth - 1, depth - 1, 0])) for _ in range(2))
        both, larger = max(a.dtype, b.dtype, key=[*NARROW, "int32"].index), max(a.bound, b.bound)
        shift, number = self.pick([1, 4, 7, 8, 12, 16]), self.pick([3, 7, 100])
        forms = [
            ("({} + {})", both, 2 * larger),
            ("({} - {})", both, 2 * larger),
            ("({} * {})", both, a.bound * b.bound),
            (f"({{}} {self.pick('&|^')} {{}})", both, 2 * larger),
            (f"T.{self.pick(['min', 'max'])}({{}}, {{}})", both, larger),
            (f"({{}} << {shift})", a.dtype, a.bound << shift),
            (f"({{}} >> {shift % 8})", a.dtype, a.bound),
            (f"({{}} & {number})", a.dtype, a.bound),
            (self.pick(["(-{})", "(~{})"]), a.dtype, a.bound + 1),
            (f"({{}} {self.pick(['+', '*', '//', '%'])} {number})", "int32", a.bound * number),
            (f"T.if_then_else({{}} {self.pick(['<', '>=', '=='])} {{}}, 1, 2)", "int32", 2),
        ]
        form, dtype, bound = self.pick(forms[:3] + forms)
        if bound > 1 << 31:  # it could overflow
            return a
        term = Term(
            form.format(a.kernel, b.kernel), form.replace("T.", "whole.").format(a.numpy, b.numpy), dtype, bound
        )
        cast = self.pick(NARROW)
        return narrowed(f'T.cast({term.kernel}, "{cast}")', term, cast) if self.chance(0.12) else term

    def narrow_formula(self) -> None:
        """From tensors or tiles, by way of names, to a tensor."""
        if self.loops:
            return
        shape = m, n = min(self.pick(self.sizes), 64), self.pick(self.sizes)
        whole, at, rows = (m * self.blocks, n), f"[b * {m} + i, j]", f"[b * {m} : b * {m} + {m}]"
        leaves, loads, body, numpy = [], [], [], []
        for dtype in self.pick([[self.pick(NARROW)] * 2, self.random.choices(NARROW, k=3)]):
            self.tensors.append(tensor := Tensor(f"N{next(self.names)}", whole, dtype, is_full_range=True))
            element = tensor.name + at
            if self.chance(0.5):
                tile = self.new_tile(shape, dtype)
                loads.append(f"T.copy({tensor.name}[b * {m}, 0], {tile.name})")
                element = self.element(tile)
            leaves.append(element_of(element, f"{tensor.name}{rows}.astype(np.int64)", dtype))
        for _ in range(self.pick([0, 1, 2])):
            name, term = f"e{next(self.names)}", self.narrow_term(leaves, self.pick([1, 2]))
            named = term if term.dtype == "int32" else narrowed(name, term, term.dtype)
            body.append(f"{name} = {term.kernel}")
            numpy.append(f"{name} = {named.numpy}")
            leaves += [named._replace(kernel=name, numpy=name)] * 2
        term = self.narrow_term(leaves, self.pick([1, 2, 3]))
        dtype = self.pick([*NARROW, "int32", "int32", "int64", "float32"])
        result = self.plain_tensor("R", whole, dtype).name
        body.append(f"{result}{at} = {term.kernel}")
        value = f"np.float32({term.numpy})" if dtype == "float32" else f'wrap({term.numpy}, "{dtype}")'
        kernel = "\n".join([*loads, self.parallel(shape, "\n    ".join(body))])
        self.emit(kernel, "\n".join([*numpy, f"{result}{rows} = {value}"]))
