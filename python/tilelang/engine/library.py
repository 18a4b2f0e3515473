"""A function that runs from a shared library built earlier."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilelang import _core
from tilelang.engine.metal import MetalExecutable
from tilelang.engine.program import Program, Settings
from tilelang.errors import ToolchainError


@dataclass(frozen=True)
class CachedTextSource:
    """Source text, or the file that holds it."""

    text: str | None = None
    path: str | None = None

    def read(self) -> str:
        if self.text is not None or self.path is None:
            return self.text or ""
        with open(self.path, encoding="utf-8") as file:
            return file.read()


Shown = str | CachedTextSource | None


def _text(source: Shown) -> str:
    return source.read() if isinstance(source, CachedTextSource) else source or ""


class LibraryProgram(Program):
    """Launches through the library at `path`, and compiles nothing. The sources are only for display."""

    def __init__(
        self, func: Any, settings: Settings, path: str | os.PathLike[str], device_source: Shown, host_source: Shown
    ) -> None:
        super().__init__(func, settings)
        self.library = Path(path).read_bytes()
        try:
            self._loaded = _core.load_library(self.library)
        except ToolchainError as error:
            raise ToolchainError(f"{path}: {error}") from None
        self._shown = (device_source, host_source)
        built_for = "cuda" if self._loaded.arch.startswith("sm_") else "hip" if "gfx" in self._loaded.arch else "cpu"
        if built_for not in settings.target.keys:
            raise ValueError(f'{path} was built for {self._loaded.arch}, not for the target "{settings.target}"')

    @property
    def ir(self) -> _core.Function:
        return self._loaded.host if self.func is None else self.func.ir

    def source(self, variant: int = 0) -> str:
        return _text(self._shown[0]) or (super().source(variant) if self.func else "")

    def host_source(self) -> str:
        return _text(self._shown[1]) or (super().host_source() if self.func else "")

    def library_for(self, archs: Sequence[str], prefix: str) -> tuple[bytes, str]:
        if archs or prefix:
            raise ValueError("a loaded library cannot be given a prefix or architectures; compile the kernel again")
        return self.library, _core.launcher_header(self.ir, [_core.target_named(self._loaded.arch)], "")

    def executable(self, outputs: Sequence[int]) -> _core.Executable | MetalExecutable:
        if self.settings.simulate and self.func:  # the library holds code for a real GPU
            return super().executable(outputs)
        return self._loaded.executable(self.ir, list(outputs))
