"""Sessions: the tools of one compile, from its first pass to its last line of source."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from tilelang.forks import forks_held_off
from tilelang.instrumentation.context import PassContext
from tilelang.instrumentation.events import holding, pass_phase

_Tool = TypeVar("_Tool", bound="PassInstrumentationTool")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class CodegenEvent:
    """One step from IR to source. `name` is `target.build.` and the generator's name.

    `role` is "device" for the kernels, "host" for their launcher, and None if the caller did not say.
    """

    name: str
    mod: Any
    target: Any
    role: str | None = None


class PassInstrumentationTool:
    """What a tool can do in one compile. Override any of the hooks."""

    pass_instrument_priority = 0
    """Instruments with lower numbers are called first."""

    def create_pass_instrument(self) -> object | None:
        """A fresh instrument for one `PassContext`, or None."""
        return None

    def pipeline_scope(self, base_phase: str) -> AbstractContextManager[None]:
        """A context that is entered around a back end's list of passes."""
        return nullcontext()

    def run_codegen(self, event: CodegenEvent, next_call: Callable[[], Any]) -> Any:
        """Wraps the making of source. What is compiled is the `inspect_source()` of what this returns."""
        return next_call()

    def finish(self, error: BaseException | None) -> None:
        """Called when the session ends, with the exception that ends it."""


class CompilePassInstrumentationSession:
    """The tools of one compile."""

    def __init__(self, tools: Sequence[PassInstrumentationTool], *, name: str | None = None) -> None:
        self.name = name
        self.tools = tuple(tools)

    def create_pass_instruments(self, *, context: str | None = None) -> list[object]:
        """Fresh instruments for one `PassContext`, by priority. The tools can read `context` while they make them."""
        ordered = sorted(self.tools, key=lambda tool: tool.pass_instrument_priority)
        with holding(_instrument_context, context):
            return [made for tool in ordered if (made := tool.create_pass_instrument()) is not None]

    @contextmanager
    def pipeline_scope(self, base_phase: str) -> Iterator[None]:
        """Enters each tool's scope, the first tool's outermost."""
        with ExitStack() as scopes:
            for tool in self.tools:
                scopes.enter_context(tool.pipeline_scope(base_phase))
            yield

    def run_codegen(self, event: CodegenEvent, call: Callable[[], Any]) -> Any:
        """Runs `call` inside each tool's `run_codegen`, the first tool's outermost."""
        for tool in reversed(self.tools):
            call = functools.partial(tool.run_codegen, event, call)
        return call()

    def finish(self, error: BaseException | None) -> None:
        """Finishes every tool, last first, and then raises the first exception that any of them raised."""
        failures = []
        for tool in reversed(self.tools):
            try:
                tool.finish(error)
            except BaseException as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

    def find_tool(self, tool_type: type[_Tool]) -> _Tool | None:
        """The first tool of that type, or of a subclass."""
        return next((tool for tool in self.tools if isinstance(tool, tool_type)), None)


_session: ContextVar[CompilePassInstrumentationSession | None] = ContextVar("tilelang_session", default=None)
_instrument_context: ContextVar[str | None] = ContextVar("tilelang_instrument_context", default=None)

# Replaced, never changed, so that readers need no lock. The token tells one registration from the next.
_factories: dict[str, tuple[Callable[[], PassInstrumentationTool], object]] = {}
_registering = threading.Lock()


def register_pass_instrumentation_tool(name: str, factory: Callable[[], PassInstrumentationTool]) -> None:
    """Adds `factory()` to each session opened from now on. A name used before keeps its place in the order.

    The tool sees each kernel once, even one that is in the disk cache. If the factory has a true attribute
    `always_compile`, it also sees a kernel that this process has compiled before.
    """
    global _factories
    if not callable(factory):
        raise TypeError(f"the factory of the tool {name!r} must be callable, not {factory!r}")
    with forks_held_off, _registering:
        _factories = {**_factories, name: (factory, object())}


def unregister_pass_instrumentation_tool(name: str) -> None:
    """Leaves the tool out of sessions opened from now on. An unknown name does nothing."""
    global _factories
    with forks_held_off, _registering:
        _factories = {other: entry for other, entry in _factories.items() if other != name}


def tools_key() -> tuple[Hashable, ...] | None:
    """Tells one set of registered tools from another. None if the tools must see every compile, even a repeated one."""
    entries = _factories.values()
    if _session.get() is not None or any(getattr(factory, "always_compile", False) for factory, _ in entries):
        return None
    return tuple(token for _, token in entries)


def current_compile_pass_instrumentation() -> CompilePassInstrumentationSession | None:
    """The active session. A new thread starts with none."""
    return _session.get()


def current_pass_instrument_context() -> str | None:
    """Inside a tool's `create_pass_instrument`, what the instrument is for."""
    return _instrument_context.get()


@contextmanager
def compile_pass_instrumentation(
    name: str | None = None,
    *,
    tools: Sequence[PassInstrumentationTool] = (),
    include_default_tools: bool = True,
    reuse_existing: bool = True,
) -> Iterator[CompilePassInstrumentationSession]:
    """Opens a session with the registered tools and then `tools`, or joins the one that is active."""
    active = _session.get()
    if active is not None and reuse_existing:
        if tools or not include_default_tools:
            raise ValueError(
                "the tools of an active session cannot be changed; pass reuse_existing=False for a new one"
            )
        yield active
        return
    defaults = [factory() for factory, _ in _factories.values()] if include_default_tools else []
    session = CompilePassInstrumentationSession([*defaults, *tools], name=name)
    with holding(_session, session):
        try:
            yield session
        except BaseException as error:
            with suppress(Exception):
                session.finish(error)
            raise
        session.finish(None)


def create_pass_instruments(*, context: str | None = None) -> list[object]:
    """Fresh instruments from the active session's tools; none without a session."""
    session = _session.get()
    return [] if session is None else session.create_pass_instruments(context=context)


@contextmanager
def instrument_current_pass_context() -> Iterator[None]:
    """Adds the active session's instruments to the current `PassContext` for a block."""
    with PassContext.current().adding(create_pass_instruments()):
        yield


def run_codegen_with_instrumentation(
    name: str, mod: Any, target: Any, call: Callable[[], _Result], *, role: str | None = None
) -> _Result:
    """Runs `call`, which makes the source of `mod`, through the active session's tools."""
    session = _session.get()
    return call() if session is None else session.run_codegen(CodegenEvent(name, mod, target, role), call)


@contextmanager
def pass_pipeline(name: str) -> Iterator[None]:
    """Runs a block in the phase `pipeline_<name>`, and inside the scopes of the active session's tools."""
    phase, session = f"pipeline_{name}", _session.get()
    with pass_phase(phase), nullcontext() if session is None else session.pipeline_scope(phase):
        yield
