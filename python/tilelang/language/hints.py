"""The options of the language's functions, and the `annotations` that override them."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelValueError
from tilelang.language.context import current

Hints = dict[str, Any] | None

WSID = "tl.ws_op_id"
"""The key of `annotations` that labels an operation or a loop for a `WSSchedule`."""

# Keys that say what some operation does. Any other key is a hint for a pass of TileLang's, or the user's own label.
_KEYS_WITH_A_MEANING = (
    "barrier", "cluster_mask", "dst_block", "is_async_copy", "is_tma_copy", "memory_order", "nan_propagate",
)  # fmt: skip


def one_of(value: Any, choices: tuple[Any, ...], role: str) -> Any:
    """`value`, which must be None or among `choices`."""
    if value is not None and value not in choices:
        raise KernelValueError(f"{role} must be one of {', '.join(map(str, choices))}, but is {value!r}")
    return value


def annotated(annotations: Hints, **options: Any) -> dict[str, Any]:
    """`options`, where entries of `annotations` override those of the same name."""
    for key, value in (annotations or {}).items():
        if key in options:
            options[key] = value
        elif key == WSID:
            current().call("label", name=str(value), single=True)
        elif key in _KEYS_WITH_A_MEANING:
            raise KernelValueError(
                f"this operation cannot honour the annotation {key!r}",
                hint="use the function that has it as a parameter, such as T.tma_copy, T.async_copy or T.copy_cluster",
            )
    return options
