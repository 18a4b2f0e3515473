"""The plan of each CUDA kernel as plain data, for the lower trace to draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilelang import _core
from tilelang.engine.listings import statement_at

if TYPE_CHECKING:
    from tilelang.engine.program import Program


def _line(place: tuple[str, int]) -> dict[str, Any]:
    return {"file": place[0], "number": place[1], "source": statement_at(*place)}


def _role(role: _core.DrawnRole) -> dict[str, Any]:
    rows = [
        {
            "depth": row.depth,
            "text": row.text,
            "kind": "loop" if row.is_loop else row.activity.name,
            "ring": row.ring,
            "lines": [*map(_line, row.lines)],
            "in_flight": row.in_flight,
        }
        for row in role.rows
    ]
    return {"branch": _line(role.place) if role.place[1] else None, "is_taken": role.is_taken, "rows": rows}


def plan_drawings(program: Program, variant: int) -> list[dict[str, Any]]:
    """src/backends/cuda/profile/drawing.h explains the parts. Other targets have none."""
    if program.settings.target.kind.name != "cuda":
        return []
    return [
        {
            "kernel": _line(drawing.place),
            "rings": [{"tiles": ring.tiles, "slots": ring.slots} for ring in drawing.rings],
            "roles": [*map(_role, drawing.roles)],
        }
        for drawing in _core.draw_plans(program.lowered(variant).device)
    ]
