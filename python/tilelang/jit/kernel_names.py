"""How a torch graph refers to a kernel: by a hash of its contents and, if the graph may be saved, by its definition."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

from tilelang import _core, cache
from tilelang.backend.target import Target
from tilelang.engine.library import LibraryProgram
from tilelang.engine.program import Program, Settings
from tilelang.env import env
from tilelang.errors import ToolchainError
from tilelang.forks import cached_property
from tilelang.jit.handles import handle_for, handled
from tilelang.language import PrimFunc

FORMAT = 1  # of a definition

_in_graphs: dict[str, Entry] = {}  # a graph holds only the name, so its kernels are kept for good


class Entry:
    """A compiled function, and the parameters that it returns."""

    def __init__(self, program: Program, outputs: Sequence[int]) -> None:
        self.program = program
        self.outputs = list(outputs)
        self.executable = program.executable(outputs)
        self.handle = handle_for(self)

    @cached_property
    def without_outputs(self) -> Any:
        """The executable that takes a tensor for each output as well."""
        return self.program.executable([]) if self.outputs else self.executable

    @cached_property
    def written(self) -> list[bool]:
        return _core.written_parameters(self.program.ir)

    @cached_property
    def name(self) -> str:
        import hashlib

        program = self.program
        launcher = program.host_source() if self._has_own_launcher() and not isinstance(program, LibraryProgram) else ""
        code = program.library if isinstance(program, LibraryProgram) else (program.source() + launcher).encode()
        digest = hashlib.sha256(self._facts(program.ir.script()).encode() + code).hexdigest()
        return f"{program.ir.name}_{digest[:32]}"

    @cached_property
    def definition(self) -> str:
        """All that compiling it again takes; empty if its code did not come from its IR and source alone."""
        program = self.program
        if isinstance(program, LibraryProgram) or self._has_own_launcher():
            return ""
        edited = None if program.source() == program.lowered().generated.source else program.source()
        return base64.b64encode(zlib.compress(self._facts(program.ir.script(), edited).encode())).decode()

    def _has_own_launcher(self) -> bool:
        return "c" in self.program.settings.callbacks and self.program.has_launcher

    def _facts(self, ir: str, source: str | None = None) -> str:
        settings = self.program.settings
        facts = {"format": FORMAT, "ir": ir, "source": source, "outputs": self.outputs, "target": str(settings.target)}
        options = {name: getattr(settings, name) for name in ("simulate", "pass_configs", "compile_flags")}
        return json.dumps(facts | options, sort_keys=True, default=str)


def enter_graph(entry: Entry) -> str:
    """The name by which `find` gives this kernel from now on."""
    _in_graphs.setdefault(entry.name, entry)
    return entry.name


def find(name: str, definition: str) -> Entry:
    """The kernel of a graph, which may have been made in another process."""
    if name not in _in_graphs:
        _in_graphs[name] = _compiled(name, definition) if definition else _alive(name)
    return _in_graphs[name]


def _compiled(name: str, definition: str) -> Entry:
    facts = json.loads(zlib.decompress(base64.b64decode(definition)))
    if facts["format"] != FORMAT:
        raise ToolchainError(f"the kernel {name} was saved by a later Tilewright\nhint: pip install -U tilewright")
    options = {option: facts[option] for option in ("simulate", "pass_configs", "compile_flags")}
    settings = Settings(Target(facts["target"]), **options, callbacks={})
    func, store = PrimFunc.from_ir(_core.Function.parse(facts["ir"])), env.is_cache_enabled() and cache.disk_cache()
    return Entry(Program(func, settings, store or None, facts["source"]), facts["outputs"])


def _alive(name: str) -> Entry:
    for entry in [value for value in handled.values() if isinstance(value, Entry)]:
        if name.startswith(entry.program.ir.name) and entry.name == name:
            return entry
    raise ToolchainError(
        f"this graph calls the kernel {name}, which it does not carry and which this process has not compiled\n"
        "hint: compile or load the same kernel first, or make the graph with torch.export"
    )
