"""Naming and writing the files of a trace."""

from __future__ import annotations

import re
from pathlib import Path


def file_name(name: str) -> str:
    """A name that is safe as one part of a path."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", name)[:120]
    return safe if safe.strip(".") else "_" * max(len(safe), 1)


def write_whole(path: Path, text: str) -> None:
    """Replaces a file in one step. Only one writer may have the path at a time."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", errors="backslashreplace")
    partial.replace(path)
