"""A jitted function has a version for each set of compile-time arguments and of the other values that it reads."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tilelang.jit.reads import Reads, Start
from tilelang.log import logger

_KEPT = 16  # for one set of arguments


class Version(Reads):
    """Its kernels differ only in the values of `T.const`."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        super().__init__(tensors)
        self.plan: Any = None  # of an eager function
        self.cached_in: list[tuple[dict[Any, Any], Hashable]] = []  # where its kernels are, and by what keys


class Versions:
    """Those of one function. Several are kept, so a value that switches back and forth is not traced each time."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._by_arguments: dict[Hashable, tuple[Version, ...]] = {}
        self._has_warned = False

    def current(self, arguments: Hashable, start: Start) -> Version:
        """The version whose reads hold now, which may be a new one."""
        for version in self._by_arguments.get(arguments, ()):
            if version.hold_for(start.tensors):
                return version
        return self.add(arguments, Version(start.tensors))

    def add(self, arguments: Hashable, version: Version) -> Version:
        known = self._by_arguments.get(arguments, ())
        self._by_arguments[arguments] = (version, *known[: _KEPT - 1])
        for oldest in known[_KEPT - 1 :]:
            for cache, key in oldest.cached_in:
                cache.pop(key, None)
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "`%s` has been traced %d times, since %s keeps changing; if you can, pass it at run time",
                    self._name,
                    _KEPT,
                    known[0].change(),
                )
        return version
