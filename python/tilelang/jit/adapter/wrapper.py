"""Adds a launcher, with `init`, `call` and `get_last_error`, to device source."""

from __future__ import annotations

import abc
from typing import Any

from tilelang import _core
from tilelang.backend.target import TargetLike, resolve_target
from tilelang.engine.callback import apply_callback
from tilelang.engine.lower import only_function
from tilelang.engine.program import Program, Settings


class BaseWrapper(abc.ABC):
    @abc.abstractmethod
    def wrap(self, *args: Any, **kwargs: Any) -> str:
        """The source with its launcher."""


class _SourceWrapper:
    """`lib_code` is `source` with a launcher. `host_mod` comes from the same `tilelang.lower` as the source.

    Given neither of the lowered modules, it lowers `scheduled_ir_module` for itself.
    """

    _key: str

    def __init__(
        self,
        scheduled_ir_module: Any,
        source: str,
        target: TargetLike,
        device_mod: Any = None,
        host_mod: Any = None,
        pass_configs: Any = None,
    ) -> None:
        self.mod, self.source, self.target = scheduled_ir_module, source, resolve_target(target)
        self.device_mod, self.host_mod, self.pass_configs = device_mod, host_mod, pass_configs
        if self._key not in self.target.keys:
            raise ValueError(f'{type(self).__name__} does not serve the target "{self.target}"')
        missing = [name for name in ("device_mod", "host_mod") if getattr(self, name) is None]
        if len(missing) == 1 or (missing and not getattr(scheduled_ir_module, "functions", True)):
            raise ValueError(f"a launcher needs the modules that tilelang.lower gives; missing: {', '.join(missing)}")
        func = only_function(scheduled_ir_module)
        program = Program(func, Settings.merged(func, self.target, pass_configs, None))
        host = program.lowered().generated.host if missing else only_function(host_mod).ir
        launcher = program.launcher_of([host])
        self.host_func = apply_callback(program.settings.callbacks.get("c"), launcher, self.target)
        self.lib_code = _core.wrap_source(source, self.host_func, program.native_target)


class TLCUDASourceWrapper(_SourceWrapper):
    _key = "cuda"


class TLHIPSourceWrapper(_SourceWrapper):
    _key = "hip"


class TLCPUSourceWrapper(_SourceWrapper):
    _key = "cpu"


class TLWrapper(BaseWrapper):
    """Collects the modules of one `tilelang.lower`, then wraps its source for the target."""

    scheduled_ir_module: Any = None
    pass_configs: Any = None
    host_mod: Any = None
    device_mod: Any = None

    def __init__(self, target: TargetLike) -> None:
        self.target = resolve_target(target)

    def assign_optimized_module(self, scheduled_ir_module: Any) -> None:
        self.scheduled_ir_module = scheduled_ir_module

    def assign_pass_configs(self, pass_configs: Any) -> None:
        self.pass_configs = pass_configs

    def assign_host_module(self, host_mod: Any) -> None:
        self.host_mod = host_mod

    def assign_device_module(self, device_mod: Any) -> None:
        self.device_mod = device_mod

    def wrap(self, c_source: str) -> str:
        if self.scheduled_ir_module is None:
            raise AssertionError("call assign_optimized_module before wrap")
        for wrapper in (TLCUDASourceWrapper, TLHIPSourceWrapper, TLCPUSourceWrapper):
            if wrapper._key in self.target.keys:
                modules = (self.device_mod, self.host_mod)
                return wrapper(self.scheduled_ir_module, c_source, self.target, *modules, self.pass_configs).lib_code
        raise ValueError(f'there is no launcher for the target "{self.target}"')
