"""What the pickle of a kernel holds: its IR and options, from which loading compiles it again, or else its library."""

from __future__ import annotations

import os
import pickle
from typing import Any

from tilelang import cache
from tilelang.backend.target import Target
from tilelang.engine.library import LibraryProgram
from tilelang.engine.param import extract_params
from tilelang.engine.program import Program, Settings
from tilelang.env import env
from tilelang.forks import holding_forks_off

FORMAT = 1
_OPTIONS = ("simulate", "pass_configs", "compile_flags", "verbose", "backend")


class SharedByCopies:
    """Keeps the module `copy` from going through pickling, which would compile again."""

    def __copy__(self) -> Any:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, _memo: Any) -> Any:
        """Compiled code never changes, so the copy of a model that holds a kernel shares it."""
        return self


def reduce_adapter(adapter: Any) -> tuple[Any, ...]:
    """The result of `__reduce__` for a `NativeKernelAdapter`."""
    program, func = adapter.mod, adapter.mod.func
    saved = {
        "format": FORMAT,
        "func": func,
        "params": None if func else adapter.params,
        "outputs": adapter.result_idx,
        "target": str(program.settings.target),
        "options": {name: getattr(program.settings, name) for name in _OPTIONS},
    }
    is_loaded = isinstance(program, LibraryProgram)
    if is_loaded or (program._uses_host_callback() or "_launchers" in vars(program)) and program._has_own_launcher():
        saved["library"] = program.library, program.source(), program.host_source()
    elif program.source() != program.lowered().generated.source:
        saved["edit"] = program.lowered().generated.source, program.source()
    return load_adapter, (type(adapter), saved)


@holding_forks_off
def load_adapter(kind: Any, saved: dict[str, Any]) -> Any:
    """Pickles name this function, so it must stay where it is. The loading process's callbacks are not applied."""
    if saved["format"] != FORMAT:
        raise pickle.UnpicklingError("this kernel was pickled by a later Tilewright\nhint: pip install -U tilewright")
    func, settings = saved["func"], Settings(Target(saved["target"]), **saved["options"], callbacks={})
    if "library" in saved:
        program = _from_library(func, settings, *saved["library"])
    else:
        generated, edited = saved.get("edit", (None, None))
        program = Program(func, settings, cache.disk_cache() if env.is_cache_enabled() else None, edited)
        if generated not in (None, program.lowered().generated.source):
            raise pickle.UnpicklingError(
                f"the source of the kernel {func.name} was edited, and this Tilewright generates other source for it\n"
                "hint: compile it again, or load it with the version that pickled it"
            )
    return kind.from_program(program, extract_params(func) if func else saved["params"], saved["outputs"])


def _from_library(func: Any, settings: Settings, library: bytes, *sources: str) -> Program:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "pickled.so"), "wb") as file:
            file.write(library)
        return LibraryProgram(func, settings, path, *sources)
