"""A guess at a candidate's time, from lowering alone. It only decides what a search with a time budget tries first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilelang import _core
from tilelang.engine.program import Program
from tilelang.language.dtypes import dtype

# An H100's multiprocessor stands for every GPU's, since only ratios between candidates matter.
_MULTIPROCESSORS = 132
_REGISTERS = 65536
_THREADS = 2048
_SHARED_BYTES = 228 * 1024
_L2_BYTES_PER_CYCLE = 48
_FLOPS_PER_CYCLE = 1024  # if the target's table has no rate
_HIDING_BYTES = 64 * 1024  # each such amount of buffered tiles hides about two thirds of the remaining waits
_ITERATION_CYCLES = 100  # for the barriers and waits of a main loop
_DECLINED_COSTS = {"gemm": 1.5}  # by the remark's topic


def predicted_cycles(program: Program, sizes: Mapping[str, int]) -> float:
    """The roofline of the busiest multiprocessor, raised for spills, shallow buffers and declined fast paths.

    `sizes` gives the symbolic extents. Raises `Error` or `ValueError` if the work cannot be counted.
    """
    lowered, target = program.lowered(), program.native_target
    body = _specialized(program.ir.body, sizes)
    flops, moved = _core.make_function(program.ir.name, program.ir.params, body, {}).work()
    kernels = [stmt for stmt in _walk(body) if stmt.kind == "kernel"]
    blocks = max([1, *(math.prod(_core.evaluate_size(size, {}) for size in each.operands) for each in kernels)])
    is_gpu = "gpu" in program.settings.target.keys
    waves = math.ceil(blocks / (_MULTIPROCESSORS if is_gpu else _core.cpu_threads()))
    bounds = flops / (target.matrix_flops_per_cycle or _FLOPS_PER_CYCLE), moved / _L2_BYTES_PER_CYCLE
    if not is_gpu:
        return sum(bounds) * waves / blocks

    used = max(_core.resources_of(lowered.generated.host, target, None), key=lambda each: each.shared_bytes)
    registers = max(map(_fragment_registers, kernels)) + 32 * used.threads
    shares = used.shared_bytes / _SHARED_BYTES, used.threads / _THREADS, registers / _REGISTERS
    resident = max(min(waves, int(1 / max(shares))), 1)
    exposed = math.exp(-resident * used.shared_bytes / _HIDING_BYTES)
    spills = max(registers / _REGISTERS, 1) ** 4
    topics = {remark.topic for remark in lowered.remarks if remark.declined}
    declined = math.prod(_DECLINED_COSTS.get(topic, 1.1) for topic in topics)
    loops = [stmt for kernel in kernels for stmt in kernel.blocks[0] if stmt.kind == "for"]
    overhead = _ITERATION_CYCLES * sum(map(_iterations, loops)) / resident
    return ((max(bounds) + exposed * min(bounds)) / blocks + overhead) * waves * spills * declined


def _walk(block: Sequence[Any]) -> Iterator[Any]:
    for stmt in block:
        yield stmt
        for inner in stmt.blocks:
            yield from _walk(inner)


def _specialized(block: Sequence[Any], sizes: Mapping[str, int]) -> list[Any]:
    """The statements with numbers for the symbols in their grids and loop extents."""

    def expression(ir: Any) -> Any:
        if ir.op == "var" and ir.text in sizes:
            return _core.make_int(sizes[ir.text], ir.type)
        return ir.with_args(list(map(expression, ir.args))) if ir.args else ir

    def statement(stmt: Any) -> Any:
        if stmt.kind not in ("kernel", "for", "parallel", "if", "let"):
            return stmt
        return stmt.rebuilt(list(map(expression, stmt.operands)), [_specialized(each, sizes) for each in stmt.blocks])

    return list(map(statement, block) if sizes else block)


def _iterations(loop: Any) -> int:
    """0 if the number differs from block to block."""
    try:
        return _core.evaluate_size(loop.operands[0], {})
    except ValueError:
        return 0


def _fragment_registers(kernel: Any) -> float:
    """Of the whole block, as if all fragments were alive at once."""
    buffers = [stmt.buffer for stmt in _walk([kernel]) if stmt.kind == "alloc" and stmt.buffer.scope == "fragment"]
    return sum(math.prod(size.value for size in each.shape) * dtype(each.type).bits / 32 for each in buffers)
