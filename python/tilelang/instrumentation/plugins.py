"""Tools that other distributions install."""

from __future__ import annotations

import importlib.metadata
import warnings

ENTRY_POINT_GROUP = "tilelang.instrumentation_tools"

# A checkout on PYTHONPATH has no installed metadata. tilelang-devkit declares the same entry, which is called once.
_BUNDLED = importlib.metadata.EntryPoint("lower_trace", "tilelang_devkit.lower_trace:activate", ENTRY_POINT_GROUP)


def load_instrumentation_plugins() -> None:
    """Calls each entry point of the group, in order of name. One that fails gives a warning."""
    entries = {
        (each.name, each.value): each for each in (_BUNDLED, *importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))
    }
    for _, entry in sorted(entries.items()):
        try:
            entry.load()()
        except Exception as error:
            warnings.warn(f"the instrumentation plug-in {entry.name!r} failed: {error!r}", RuntimeWarning, stacklevel=2)
