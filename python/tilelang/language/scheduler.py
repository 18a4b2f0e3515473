"""Tile schedulers for persistent kernels."""

from __future__ import annotations

from typing import Any

from tilelang.errors import CompileError
from tilelang.language.allocate import alloc_var
from tilelang.language.buffer import Variable
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr
from tilelang.language.scalars import ceildiv, clamp, max
from tilelang.utils.cuda_attributes import MULTIPROCESSORS, get_device_attribute

__all__ = ["BaseTileScheduler", "PersistentTileScheduler"]


class BaseTileScheduler:
    """A worker's place among the tiles: `m_idx`, `n_idx`, `linear_idx` and the count of steps, `current_iter`.

    A subclass sets `num_workers` and `_total_tiles`, and defines `coord`.

    Args:
        stateful: Whether to keep that place in variables. If not, only `coord` works.
        name: The start of those variables' names in generated code.
    """

    num_workers: Any
    _total_tiles: Any

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._is_stateful = stateful
        if stateful:
            prefix = name or current().take_name("scheduler")
            self.m_idx, self.n_idx, self.linear_idx, self.current_iter = (
                _state(f"{prefix}_{part}") for part in ("m_idx", "n_idx", "linear_idx", "current_iter")
            )

    def coord(self, tile_id: Any) -> tuple[Any, Any]:
        """The `(m_idx, n_idx)` of the tile with the number `tile_id`."""
        raise NotImplementedError

    def _move_to(self, tile_id: Any) -> None:
        self.linear_idx.assign(tile_id)
        for variable, value in zip((self.m_idx, self.n_idx), self.coord(self.linear_idx), strict=True):
            variable.assign(value)

    def init(self, worker_id: Any) -> None:
        """Goes to the first tile of the worker with the number `worker_id`."""
        if not self._is_stateful:
            raise CompileError("a scheduler with stateful=False only has coord()")
        self.current_iter.assign(0)
        self._move_to(worker_id)

    def valid(self) -> PrimExpr:
        """Whether the worker is at a tile, and not past the last."""
        return self.linear_idx < self._total_tiles

    def next_tile(self) -> None:
        """Goes to the worker's next tile."""
        self.current_iter.assign(self.current_iter + 1)
        self._move_to(self.linear_idx + self.num_workers)


def _state(name: str) -> Variable:
    current().names = (name,)
    variable = alloc_var("int32")
    variable.is_new = False
    return variable


class PersistentTileScheduler(BaseTileScheduler):
    """Divides a grid of tiles among workers: worker `w` takes the tiles `w`, `w + num_workers`, and so on.

    Args:
        num_m_tiles: The number of tiles along M.
        num_n_tiles: The number of tiles along N.
        num_workers: By default there is one for each multiprocessor, or for each `cluster_size` of them.
        swizzle_size: Tiles are numbered in panels this wide, across the panel first.
        column_major: Whether a panel's width is along N. If not, it is along M.
        cluster_size: `m_idx` counts clusters of this many rows of tiles.
        stateful: Whether to keep the worker's place in variables. If not, only `coord` works.
        name: The start of those variables' names in generated code.
    """

    _along: Any
    _across: Any

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful, name)
        if num_workers is None:
            num_workers = get_device_attribute(MULTIPROCESSORS) // cluster_size
        rows = ceildiv(num_m_tiles, cluster_size)
        self.num_workers, self._total_tiles = num_workers, rows * num_n_tiles
        self._along, self._across = (rows, num_n_tiles) if column_major else (num_n_tiles, rows)
        self._panel, self._column_major = swizzle_size, column_major

    def coord(self, tile_id: Any) -> tuple[Any, Any]:
        """The `(m_idx, n_idx)` of the tile with the number `tile_id`."""
        # The limits keep a worker past the last tile, or in an empty grid, from dividing by zero.
        panel_tiles = self._panel * max(self._along, 1)
        first, within = tile_id // panel_tiles * self._panel, tile_id % panel_tiles
        width = clamp(self._across - first, 1, self._panel) if self._panel > 1 else 1
        along, across = within // width, first + within % width
        return (along, across) if self._column_major else (across, along)
