"""From the arguments of a call to its kernel, quickly if arguments of that form were seen before."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pickle
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

from tilelang._core import call_form, call_jitted, call_jitted_directly, has_dispatch_mode
from tilelang.errors import ArgumentError
from tilelang.forks import forks_held_off
from tilelang.jit.dynamo import is_tracing, trace_jit
from tilelang.jit.function import JITFunction, Key
from tilelang.jit.handles import handle_for
from tilelang.jit.kernel import JITKernel
from tilelang.jit.pickling import SharedByCopies
from tilelang.language.tracebacks import showing_user_frames

_CALL_FORMS = 16384  # each size of a dynamic tensor is a form


class Dispatcher(SharedByCopies):
    """A wrapper whose call gives a kernel (lazy) or launches one (eager). A subclass says which kernel."""

    func: JITFunction
    signature: inspect.Signature
    mode: str

    __class_getitem__: Any = classmethod(types.GenericAlias)  # type: ignore[arg-type]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__call__ is Dispatcher._unwrapped_call:
            call_jitted_directly(cls)

    def __init__(self, func: JITFunction, mode: str) -> None:
        self.func, self.signature, self.mode = func, func.signature, mode
        self._handle = handle_for(self)
        self._kernel_cache: dict[Key, JITKernel] = {}
        # Arguments as they were spelled; their key, and whether what it was traced from is unchanged.
        # src/bindings/direct_calls.cc reads this, `_kernel_cache`, `_passed_on` and `mode`.
        self._call_form_cache: dict[Hashable, tuple[Key, Callable[[], bool]]] = {}
        self._misses = 0
        self._passed_on = 0  # how many arguments go to an eager kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return trace_jit(self._handle, args, kwargs)
        return call_jitted(self, args, kwargs)

    _unwrapped_call = __call__  # serving frameworks wrap the other

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As any function is, it is pickled by name."""
        function = self.func.orig_func
        name, module = getattr(function, "__qualname__", ""), sys.modules.get(function.__module__)
        with contextlib.suppress(AttributeError):
            named = functools.reduce(getattr, name.split("."), module)
            if named is self:
                return name
            if getattr(named, "jit_impl", None) is self:  # under @autotune
                return getattr, (named, "jit_impl")
        return self._reduce_unnamed()

    def _reduce_unnamed(self) -> tuple[Any, ...]:
        raise pickle.PicklingError(f"cannot pickle {self.func.orig_func!r}: its name does not lead to this wrapper")

    @property
    def __code__(self) -> types.CodeType:
        """Torch asks for this of a module's `forward`."""
        return self.func.__code__

    def runtime_parameters(self) -> list[str]:
        """The parameters that an eager kernel takes when it is launched; none until the mode is settled."""
        names = list(self.signature.parameters)
        return [names[position] for position in self.func._runtime_positions] if self.mode == "eager" else []

    @showing_user_frames
    def _call_unseen(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if has_dispatch_mode():
            with forks_held_off:
                from tilelang.jit.torch_selection import select

            _, kernel, runtime_args = select(self, args, kwargs)
        else:
            misses = self._misses
            key, kernel, runtime_args = self._select(args, kwargs)
            if self._misses == misses:  # else tracing ran, and may have changed an argument since its key was made
                self._note_form(args, kwargs, key, len(runtime_args))
        if self.mode == "lazy":
            return kernel
        try:
            return kernel(*runtime_args)
        except ArgumentError:
            self._check_complete(kernel, args, kwargs)
            raise

    def _note_form(self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Key, passed: int) -> None:
        """The quick way serves calls whose leading positional arguments are just those that the kernel takes."""
        runtime = self.runtime_parameters()
        self._passed_on = len(runtime)
        is_leading = passed == len(runtime) <= len(args) and runtime == [*self.signature.parameters][:passed]
        if is_leading and not key.version.arguments:
            if len(self._call_form_cache) >= _CALL_FORMS:
                self._call_form_cache.clear()
            with contextlib.suppress(TypeError):  # a tensor that is not cheap to read
                self._call_form_cache[call_form(args, kwargs, passed)] = key, key.version.hold

    def _remember(self, key: Key, kernel: JITKernel) -> JITKernel:
        """Gives the kernel that serves the key: of two threads' kernels, the first."""
        self._misses += 1
        if not key.version.hold():  # something changed meanwhile, so this kernel may be of the new values
            return kernel
        key.version.cached_in.append((self._kernel_cache, key))
        return self._kernel_cache.setdefault(key, kernel)

    def _select(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Key, JITKernel, list[Any]]:
        """Settles the mode. Gives a call's key in `_kernel_cache`, its kernel, and the arguments that this takes."""
        raise NotImplementedError

    def _check_complete(self, kernel: JITKernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raises `TypeError` if the call lacks an argument that this kernel takes."""
        self.func.check_complete(*args, **kwargs)
