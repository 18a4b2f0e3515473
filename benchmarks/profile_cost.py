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

TURNS, CALLS = 20, 4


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


def cold(call: Callable[[], Any]) -> float:
    """With the L2 cache flushed, so that the code too comes from memory."""
    return do_bench(call, _n_warmup=1, _n_repeat=CALLS)


def warm(call: Callable[[], Any]) -> float:
    """One call after another, as in a profile."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(1_000_000)  # so that the host is ahead of the card
    call()
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS


def milliseconds(timer: Callable[..., float], calls: Sequence[Callable[..., Any]], args: Sequence[Any]) -> list[float]:
    """Timed in turns, since the card's clock drifts by more than the difference."""
    times = {call: list[float]() for call in calls}
    for turn in range(TURNS):
        for call in calls[::-1] if turn % 2 else calls:
            times[call].append(timer(lambda: call(*args)))
    return [statistics.median(each) for each in times.values()]


def main() -> None:
    tilelang.set_log_level("ERROR")
    print(torch.cuda.get_device_name())
    for name, kernel, shapes in cases():
        *inputs, output = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in shapes)
        profiled = torch.empty_like(output)
        kernel(*inputs, output)
        marked = instrumented(kernel)
        marked(*inputs, profiled)
        assert torch.equal(output, profiled)
        for timer in (warm, cold):
            before, after = milliseconds(timer, [kernel, marked], [*inputs, output])
            print(f"{name:32} {timer.__name__} {before:.4f} ms, instrumented {after / before - 1:+.1%}", flush=True)


if __name__ == "__main__":
    main()
