"""Questions about vendors' tools."""

from tilelang.contrib import nvcc

__all__ = ["nvcc"]
