"""What to trace, and where to put it."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilelang.env import env

MODES = ("terminal", "html", "both")
KEEP: Any = ...
"""The value of an argument that was left out, where None means something else."""


def parse_mode(value: object) -> str | None:
    """One of `MODES`, or None for off. Any other word means "html"."""
    word = str(value).strip().lower()
    if value is None or word in ("", "0", "false", "no", "off"):
        return None
    return word if word in MODES else "html"


def codegen_name(role: str | None) -> str:
    """The name of the record, and of the file to edit, for a source with this role."""
    return f"codegen_{role}" if role in ("device", "host") else "codegen"


def environment_mode() -> str | None:
    """The mode that `TL_LOWER_TRACE` asks for."""
    return parse_mode(env.TL_LOWER_TRACE)


@dataclass(frozen=True)
class Settings:
    """The arguments of `enable`, and what follows from them."""

    mode: Any = KEEP
    trace_dir: Any = None
    codegen_output: Any = KEEP

    def chosen_mode(self) -> str | None:
        """The mode given, else the environment's."""
        return environment_mode() if self.mode is KEEP else parse_mode(self.mode)

    def base_directory(self) -> str:
        """The folder of all traces."""
        return os.path.abspath(self.trace_dir or env.TL_LOWER_TRACE_DIR or "tmp/lower_trace_dir")

    def script_directory(self) -> str:
        """The folder of this script's traces."""
        stem = os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]
        return os.path.join(self.base_directory(), stem if stem.strip(".") else "kernel")

    def source_path(self, role: str | None) -> Path | None:
        """Where the generated source of the "device" or the "host" is kept for editing, if it is."""
        if self.codegen_output is None or (self.codegen_output is KEEP and self.chosen_mode() == "terminal"):
            return None
        if self.codegen_output is KEEP:
            return Path(self.script_directory(), f"{codegen_name(role)}.cpp")
        path = Path(os.path.abspath(self.codegen_output))
        return path.with_stem(f"{path.stem}_host") if role == "host" else path
