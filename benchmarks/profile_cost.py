"""How much slower the instrumented build of `kernel.profile` is, on GEMM and attention. Its results must be equal."""

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import tilelang
import torch
from attention import attention
from quickstart import matmul
from tilelang.profiler import do_bench
from tilelang.profiler.lines.build import ENTRIES, MarkedProgram

TURNS = 10


def cases() -> Iterator[tuple[str, Any, list[tuple[int, ...]]]]:
    for size, tile in ((2048, (128, 128)), (4096, (128, 256)), (8192, (128, 256))):
        kernel = matmul(size, size, size, *tile, 64, 4, 256)
        yield f"GEMM {size}, tiles of {tile[0]} x {tile[1]}", kernel, [(size, size)] * 3
    for length, dim, causal in ((2048, 128, False), (8192, 128, False), (4096, 128, True), (4096, 64, False)):
        name = f"attention {length} x {dim}{', causal' * causal}"
        yield name, attention(1, 32, length, dim, causal), [(1, 32, length, dim)] * 4


def instrumented(kernel: tilelang.JITKernel) -> Callable[..., Any]:
    """The build that `profile` runs, without the reading of its record."""
    executable = MarkedProgram(kernel._program, **kernel.profile.__kwdefaults__).executable(kernel.out_idx)
    record = torch.empty(ENTRIES + 1, 2, dtype=torch.uint32, device="cuda")
    return lambda *args: executable.call((*args, record), None, True)


def milliseconds(calls: Sequence[Callable[..., Any]], args: Sequence[Any]) -> list[float]:
    """Timed in turns, since the card's clock drifts by more than the difference."""
    times = {call: list[float]() for call in calls}
    for turn in range(TURNS):
        for call in calls[::-1] if turn % 2 else calls:
            times[call].append(do_bench(lambda: call(*args), _n_warmup=1, _n_repeat=4))
    return [statistics.median(each) for each in times.values()]


def main() -> None:
    tilelang.set_log_level("ERROR")
    print(torch.cuda.get_device_name())
    for name, kernel, shapes in cases():
        *inputs, output = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in shapes)
        profiled = torch.empty_like(output)
        kernel(*inputs, output)
        notes = kernel.profile(*inputs, profiled).notes
        assert torch.equal(output, profiled)
        plain, marked = milliseconds([kernel, instrumented(kernel)], [*inputs, output])
        print(f"{name:32} {plain:.4f} ms, instrumented {marked:.4f} ms: {marked / plain - 1:+.1%}", *notes, flush=True)


if __name__ == "__main__":
    main()
