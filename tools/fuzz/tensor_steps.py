"""Tensors that something else uses too: another parameter with the same memory, or another kernel of the function."""

from dataclasses import replace

from case import Tensor
from control_steps import ControlSteps


class TensorSteps(ControlSteps):
    def views(self, shape: tuple[int, int], dtype: str, corners: list[tuple[int, int]]) -> list[str]:
        """Parameters of one shape that start at these places of one new tensor."""
        rows, columns = (n + max(corner[axis] for corner in corners) for axis, n in enumerate(shape))
        storage = self.plain_tensor("M", (rows, columns), dtype).name
        self.tensors += [
            Tensor(f"V{next(self.names)}", shape, dtype, columns - shape[1], storage=storage, corner=corner)
            for corner in corners
        ]
        return [tensor.name for tensor in self.tensors[-len(corners) :]]

    def through_two_names(self) -> None:
        """A block stores and loads its own rows by way of two parameters, which may be a few rows apart."""
        if self.in_thread_branch:
            return
        source = self.source(2)
        (m, n), shift, dtype = source.shape, self.pick([0, 0, 1, 8]), self.pick([source.dtype, "float16"])
        names = self.views(((m + shift) * self.blocks, n), dtype, [(0, 0), (shift, 0)])
        corner = f"[b * {m + shift}, 0]"
        for is_store, name in zip(self.random.sample([True, False, self.chance(0.5)], 3), names * 2, strict=False):
            if is_store:
                kernel = f"T.sync_threads()\nT.copy({source.name}, {name}{corner})\nT.sync_threads()"
                self.emit(kernel, f'store({name}, {corner}, cast({source.name}, "{dtype}"))')
            else:
                tile = self.new_tile((m, n), dtype)
                self.assign(f"T.copy({name}{corner}, {tile.name})", tile, f"load({name}, {corner}, {tile.shape})")

    def update_in_place(self) -> None:
        """An iteration writes an element and reads it under another name, which may be the other half of its row."""
        if self.in_thread_branch or self.loops or self.rows > 1:
            return
        (m, n), dtype = (self.pick(self.sizes) for _ in range(2)), self.pick(["float32", "float16", "int32"])
        shape = (m * self.blocks, n)
        first, second = self.views(shape, dtype, [(0, 0), (0, self.pick([0, 0, 0, n]))])
        other, result = (self.plain_tensor(prefix, shape, dtype).name for prefix in "AO")
        forms = [
            f"{second}@ = {first}@ + {other}@",
            f"{result}@ = {first}@ * 2",
            f"{first}@ -= 1",
            f"{result}@ += {second}@",
        ]
        forms = forms[:1] + self.random.sample(forms[1:], self.pick([0, 1, 2, 3]))
        kernel = self.parallel((m, n), "\n    ".join(forms).replace("@", f"[b * {m} + i, j]"))
        self.emit(kernel, "\n".join(forms).replace("@", f"[b * {m} : b * {m} + {m}]"))

    def recurrence(self) -> None:
        """Each trip of a pipelined loop loads what an earlier one stored under another name."""
        if self.in_thread_branch or self.loops:
            return
        m, k, distance = min(self.pick(self.sizes), 128), self.pick([16, 32, 64]), self.pick([0, 1, 1, 2])
        loaded, stored = self.views((m * self.blocks, 8 * k), "float16", [(0, 0), (0, 0)])
        right = self.load(self.new_tile((k, k), "float16", "shared"))
        self.unseen.remove(right)
        with self.looping(self.pick([0, 2, 2, 3])):
            left, total = self.new_tile((m, k), "float16", "shared"), self.new_tile((m, k), "float32", "fragment")
            trip = self.loops[-1][0]
            here, there = f"[b * {m}, {trip} * {k}]", f"[b * {m}, ({trip} + {distance}) * {k}]"
            kernel = f"T.copy({loaded}{here}, {left.name})\n"
            kernel += f"T.gemm({left.name}, {right.name}, {total.name}, clear_accum=True)\n"
            kernel += self.parallel((m, k), f"{total.name}[i, j] = T.min(T.max({total.name}[i, j], -3.0), 3.0)")
            kernel += f"\nT.sync_threads()\nT.copy({total.name}, {stored}{there})\nT.sync_threads()"
            value = f"product(load({loaded}, {here}, {(m, k)}), {right.name}, 0).clip(-3, 3)"
            self.emit(kernel, f"store({stored}, {there}, {value})")

    def take_earlier(self, prefix: str) -> Tensor | None:
        found = [t for t in self.earlier if t.name[0] == prefix and len(t.shape) == 2 and not t.is_full_range]
        if not found or not any(t.dtype in self.types for t in found):
            return None
        self.earlier.remove(tensor := self.pick([t for t in found if t.dtype in self.types]))
        return tensor

    def load_earlier(self) -> None:
        """Any part of what an earlier kernel's blocks stored, perhaps in scratch memory."""
        if not (tensor := self.take_earlier("O")):
            return
        if not tensor.dynamic and not tensor.padding and self.chance(0.4):
            self.tensors = [replace(t, is_scratch=True) if t.name == tensor.name else t for t in self.tensors]
        tile = self.new_tile((self.pick(self.sizes), self.pick(self.sizes)), tensor.dtype)
        mover = self.pick(["b", f"({self.blocks} - b)", *(variable for variable, _, _ in self.loops)])
        corner = f"[{mover} * {tile.shape[0]} % {tensor.shape[0]}, 0]"
        self.assign(f"T.copy({tensor.name}{corner}, {tile.name})", tile, f"load({tensor.name}, {corner}, {tile.shape})")

    def overwrite_earlier(self) -> None:
        """A store over what an earlier kernel loaded or stored."""
        if self.loops or not (tensor := self.take_earlier(self.pick("AO"))):
            return
        tile = self.source(2)
        corner = f"[b * {tile.shape[0]}, 0]"
        kernel = f"T.copy({tile.name}, {tensor.name}{corner})"
        self.emit(kernel, f'store({tensor.name}, {corner}, cast({tile.name}, "{tensor.dtype}"))')
