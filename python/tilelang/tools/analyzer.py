"""A roofline estimate of a kernel's time."""

from __future__ import annotations

from dataclasses import dataclass

from tilelang import _core
from tilelang.carver.arch import CUDA
from tilelang.language import PrimFunc


@dataclass(frozen=True)
class AnalysisResult:
    """The work of one call, the device's peaks, and the seconds that the slower of the two would take."""

    total_flops: int
    total_global_bytes: int
    estimated_time: float
    expected_tflops: float | None
    expected_bandwidth_GBps: float


class Analyzer:
    """Counts the operations of matrix products, and the bytes of global memory accessed with no cache."""

    @classmethod
    def analysis(cls, fn: PrimFunc, device: CUDA) -> AnalysisResult:
        """The estimate for a function with static sizes."""
        work = _core.work_of(fn.ir, {})
        flops, moved = work.flops, work.global_bytes
        seconds = moved / (device.peak_bandwidth_GBps * 1e9)
        if device.peak_tflops:
            seconds = max(seconds, flops / (device.peak_tflops * 1e12))
        return AnalysisResult(int(flops), int(moved), seconds, device.peak_tflops, device.peak_bandwidth_GBps)
