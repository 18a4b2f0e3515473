"""Kernels that are bound by memory or by scalar work: tiles that only pass data on, updates in place, searches."""

import textwrap

from control_steps import ControlSteps


class StreamSteps(ControlSteps):
    def stream(self) -> None:
        """Pieces of a tensor go through a shared tile and a fragment, to another tensor or back into their own."""
        if self.in_thread_branch or self.loops or self.rows > 1:
            return
        m, k = self.pick([1, 2, 4, 8]), self.pick([self.threads * width for width in (1, 2, 4)] + [64])
        dtype = self.pick(["float16", "float32"])
        source = self.plain_tensor("M", (m * self.blocks, 7 * k), dtype).name
        target = self.pick([source, self.plain_tensor("O", (m * self.blocks, 7 * k), dtype).name])
        with self.looping(self.pick([0, 1, 2, 2, 3])):
            tile, values = self.new_tile((m, k), dtype, "shared"), self.new_tile((m, k), "float32", "fragment")
            trip, column = self.loops[-1][0], self.pick(["j", "j", "j", f"{k - 1} - j", "j ^ 1"])
            here, there = (f"[b * {m}, ({trip} + {distance}) * {k}]" for distance in (0, self.pick([0, 0, 0, 1])))
            kernel, numpy = [f"T.copy({source}{here}, {tile.name})"], [f"piece = load({source}, {here}, {(m, k)})"]
            if self.chance(0.2):
                kernel.append(self.parallel((m, k), f"{source}[b * {m} + i, {trip} * {k} + {k - 1} - j] = 1"))
                numpy.append(f"store({source}, {here}, np.ones({(m, k)}))")
            kernel.append(self.parallel((m, k), f"{values.name}[i, j] = {tile.name}[i, {column}] + 1"))
            out = self.pick([values, tile, self.new_tile((m, k), dtype, "shared")])
            kernel += [f"T.copy({values.name}, {out.name})"] * (out != values)
            kernel.append(f"T.copy({out.name}, {target}{there})")
            numpy.append(f"store({target}, {there}, piece[:, [{column} for j in range({k})]] + 1)")
            self.emit("\n".join(kernel), "\n".join(numpy))

    def search(self) -> None:
        """Each thread passes over a few values in its registers, with a nest of branches on them."""
        if self.in_thread_branch or self.loops or self.rows > 1:
            return
        shape, number = (self.blocks, self.threads, 4), next(self.names)
        source, result = (self.plain_tensor(prefix, shape, "int32").name for prefix in "AO")
        row, at = f"row{number}", f"at{number}"
        places = [f"{row}[{at}]", f"{row}[({at} + 1) % 4]", f"{row}[0]", f"{row}[3]"]

        def statement(depth: int) -> str:
            if depth == 0 or (depth == 1 and self.chance(0.3)):
                return f"{self.pick(places)} = {self.pick([*places, at, '0'])} + {self.pick([-1, 0, 1])}"
            test = f"{self.pick(places)} {self.pick(['<', '==', '>='])} {self.pick([*places, '1'])}"
            test = self.pick([test, test, f"{at} > 0 and {row}[{at} - 1] > 0"])
            text = f"if {test}:\n{textwrap.indent(statement(depth - 1), '    ')}"
            return text + f"\nelse:\n{textwrap.indent(statement(depth - 1), '    ')}" * self.chance(0.7)

        body = textwrap.indent(statement(2), "    ")
        kernel = f"{row} = T.alloc_local((4,), 'int32')\nT.copy({source}[b, tx, :], {row})\n"
        kernel += f"for {at} in T.unroll(4):\n{body}\nT.copy({row}, {result}[b, tx, :])"
        numpy = f"{row} = {source}[b, tx].copy()\nfor {at} in range(4):\n{body}\n{result}[b, tx] = {row}"
        self.emit(kernel, f"for tx in range({self.threads}):\n{textwrap.indent(numpy, '    ')}")
