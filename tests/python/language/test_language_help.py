"""What `help` and an editor show of each public name. tests/typing has what a type checker must find."""

import inspect
import re
from pathlib import Path

import pytest
import tilelang
import tilelang.language as T
from tilelang.jit import JITImpl
from tilelang.language.buffer import Buffer

HOST = [tilelang.jit, tilelang.compile, tilelang.par_compile, tilelang.JITKernel, JITImpl]
PUBLIC = {*(getattr(T, name) for name in T.__all__), T.TensorCoreIntrinEmitter, *HOST}
PUBLIC |= {value for name, value in vars(tilelang.layout).items() if name.startswith("make_")}
FUNCTIONS = {value for value in PUBLIC if inspect.isfunction(value)}
CLASSES = {value for value in PUBLIC if inspect.isclass(value)}
METHODS = {
    getattr(member, "__func__", member)
    for cls in (*CLASSES, Buffer)
    for name, member in inspect.getmembers(cls, lambda each: inspect.isfunction(each) or inspect.ismethod(each))
    if not name.startswith("_") and member.__name__ == name and member.__module__.startswith("tilelang")
}
UNDESCRIBED = {"self", "cls", "span"}  # the package's docstring describes `span`
# These say whose arguments they take, or only Tilewright makes them.
BY_REFERENCE = {tilelang.JITKernel, JITImpl, T.SharedBuffer, T.FragmentBuffer, T.LocalBuffer}
BY_REFERENCE |= {T.GemmWarpPolicy, T.WSSyncKind}


def undescribed(function, doc):
    described = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`|^ +\**\w+:", doc or "", re.MULTILINE))))
    return set(inspect.signature(function).parameters) - described - UNDESCRIBED


def test_every_function_is_written_out():
    """One that a factory makes has no signature until it runs."""
    assert len(FUNCTIONS) > 250
    assert not [each.__name__ for each in FUNCTIONS if inspect.unwrap(each).__code__.co_name != each.__name__]


def test_every_name_has_a_docstring():
    assert not [each.__qualname__ for each in FUNCTIONS | CLASSES | METHODS if not inspect.getdoc(each)]


def test_docstrings_describe_every_parameter():
    missing = {each.__qualname__: undescribed(each, inspect.getdoc(each)) for each in FUNCTIONS | METHODS}
    for cls in CLASSES - BY_REFERENCE:
        constructor = cls.__init__ if inspect.isfunction(cls.__init__) else cls.__new__
        if inspect.isfunction(constructor):
            missing[cls.__name__] = undescribed(constructor, f"{cls.__doc__}\n{constructor.__doc__}")
    assert not {name: parameters for name, parameters in missing.items() if parameters}


def test_the_reference_has_every_module_of_the_language():
    pages = "".join(page.read_text() for page in (Path(__file__).parents[3] / "docs/reference").glob("*.md"))
    homes = {each.__module__ for each in FUNCTIONS | CLASSES if each.__module__.startswith("tilelang.language.")}
    assert homes <= set(re.findall(r"^::: (.*)", pages, re.MULTILINE))


def test_the_dtypes_that_are_written_out_are_all_there_are():
    assert all(getattr(T, name) is T.dtype(name) for name in tilelang.dtypes._all_dtypes)


def test_operands_have_names():
    x = T.Var("x", "float32")
    assert T.max(b=1.0, a=x).same_as(T.max(x, 1.0))
    assert T.ieee_add(x, y=x, rounding_mode="rz").same_as(T.ieee_add(x, x, "rz"))
    with pytest.raises(TypeError, match="exp"):
        T.exp(x, x)
