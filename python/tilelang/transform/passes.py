"""Passes that can be called by hand. Each maps a module to a module, under the current `PassContext`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from tilelang import _core
from tilelang.instrumentation import PassContext, PassInfo
from tilelang.language import PrimFunc
from tilelang.language.module import IRModule
from tilelang.transform.pass_config import native_options, normalize_pass_configs


def native_pass_info(name: str) -> PassInfo:
    """How instruments know one of the compiler's passes: `expand_tiles` is `tl.ExpandTiles`."""
    return PassInfo(0, "tl." + "".join(word[:1].upper() + word[1:] for word in name.split("_")))


class Pass:
    """`transform(mod, context)`, with the hooks of the context's instruments around it."""

    def __init__(self, transform: Callable[[IRModule, PassContext], IRModule], info: PassInfo) -> None:
        self._transform, self.info = transform, info

    def __call__(self, mod: Any) -> Any:
        """Takes a `PrimFunc` too, and then gives one."""
        if isinstance(mod, PrimFunc):
            return self(IRModule.from_expr(mod))[mod.name]
        context = PassContext.current()
        if not context.should_run(mod, self.info):
            return mod
        context.before_pass(mod, self.info)
        result = self._transform(mod, context)
        context.after_pass(result, self.info)
        return result

    def __repr__(self) -> str:
        return f"Pass({self.info.name})"


class Sequential(Pass):
    """Runs, in order, the passes that are required or whose level the context's `opt_level` reaches."""

    def __init__(
        self, passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "sequential", required: Iterable[str] = ()
    ) -> None:
        super().__init__(self._run, PassInfo(opt_level, name, tuple(required or ())))
        self.passes = list(passes)

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if step.info.opt_level <= context.opt_level or step.info.name in context.required_pass:
                mod = step(mod)
        return mod


def module_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Iterable[str] = ()
) -> Any:
    """Makes a `Pass` of `pass_func(mod, context)`. Without it, gives a decorator."""
    if pass_func is None:
        return functools.partial(module_pass, opt_level=opt_level, name=name, required=required)
    return Pass(pass_func, PassInfo(opt_level, name or pass_func.__name__, tuple(required or ())))


def prim_func_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Iterable[str] = ()
) -> Any:
    """Makes a `Pass` that applies `pass_func(func, mod, context)` to each function. Without it, gives a decorator."""
    if pass_func is None:
        return functools.partial(prim_func_pass, opt_level=opt_level, name=name, required=required)

    def each_function(mod: IRModule, context: PassContext) -> IRModule:
        return IRModule({key: pass_func(func, mod, context) for key, func in mod.functions.items()}, mod.attrs)

    return module_pass(each_function, opt_level, name or pass_func.__name__, required)


def native_pass(name: str) -> Pass:
    """One of the compiler's passes that can run alone, and that do the same for every target."""

    def run(func: PrimFunc, _: IRModule, context: PassContext) -> PrimFunc:
        options = native_options(normalize_pass_configs(context.config))
        return func.with_ir(_core.run_named_passes(func.ir, [name], _core.cpu_target("generic"), options).function)

    return prim_func_pass(run, name=native_pass_info(name).name)


def Simplify(simplify_arguments: bool = False) -> Pass:
    """Puts indices and conditions in canonical form, and removes dead code and, if asked, unused tensors."""
    simplify = native_pass("simplify")
    if not simplify_arguments:
        return simplify
    drop = prim_func_pass(lambda func, _mod, _context: func.without_unused_tensors(), name="tl.DropUnusedTensors")
    return Sequential([simplify, drop])


def InlineIndices() -> Pass:
    """Replaces the names of index expressions by their values, and merges nested parallel loops."""
    return native_pass("inline_indices")


def ExpandTiles() -> Pass:
    """Turns copies, fills and the other element-wise tile operations into loops."""
    return native_pass("expand_tiles")


def GuardAccesses() -> Pass:
    """Adds a check to each access of a global tensor that may be out of range."""
    return native_pass("guard_accesses")


def apply_simplify(func: PrimFunc) -> PrimFunc:
    """The simplified function, which no longer takes the tensors that it does not use."""
    return Simplify()(func).without_unused_tensors()


def simplify_prim_func(make: Callable[..., PrimFunc]) -> Callable[..., PrimFunc]:
    """Decorates a function that returns a `PrimFunc`, so that it returns the simplified one."""

    @functools.wraps(make)
    def simplified(*args: Any, **kwargs: Any) -> PrimFunc:
        return apply_simplify(make(*args, **kwargs))

    return simplified
