"""Keeps a forked child from inheriting a lock that another thread held.

Whatever may import a module or write to a stream belongs in `with forks_held_off`. Traces, compiles, launches and all
native code are in it already; src/bindings/fork_gate.h explains the gate.
"""

from __future__ import annotations

# The fork handlers of this module and of `logging`, which it imports, take locks that our threads use. Those registered
# last run first, so ours come after the import.
import concurrent.futures.thread  # noqa: F401
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from tilelang._core import ForkGate

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

forks_held_off = ForkGate()

os.register_at_fork(
    before=ForkGate.before_fork,
    after_in_parent=ForkGate.after_fork_in_parent,
    after_in_child=ForkGate.after_fork_in_child,
)


def holding_forks_off(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """A decorator that runs the function in `with forks_held_off`."""

    @functools.wraps(function)
    def held(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        with forks_held_off:
            return function(*args, **kwargs)

    return held


if TYPE_CHECKING:
    cached_property = functools.cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """Without the lock that, before Python 3.12, all instances share. Of two threads, the first to finish wins."""

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            with forks_held_off:
                return vars(instance).setdefault(self.attrname, self.func(instance))
