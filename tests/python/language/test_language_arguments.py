"""Every argument of the language is honoured, refused, or listed in docs/hints.md."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import CompileError

PACKAGE = Path(tilelang.__file__).parent
HINTS = Path(__file__).parents[3] / "docs/hints.md"


def unused_parameters(node, owner=None):
    """Pairs of a function and a parameter that it never reads. A constructor goes by the name of its class."""
    for child in ast.iter_child_nodes(node):
        yield from unused_parameters(child, node.name if isinstance(node, ast.ClassDef) else None)
    if not isinstance(node, ast.FunctionDef) or isinstance(node.body[-1], ast.Raise):
        return
    if ast.unparse(node.body[-1]) == "...":  # an overload
        return
    name = owner if node.name == "__init__" else node.name
    used = {part.id for statement in node.body for part in ast.walk(statement) if isinstance(part, ast.Name)}
    is_called_by_python = name.startswith("__") and name.endswith("__")
    for arg in ast.walk(node.args) if not is_called_by_python else ():
        if isinstance(arg, ast.arg) and arg.arg not in {*used, "self", "cls"}:
            # A leading underscore marks what a callback of ours is given and does not need.
            if not arg.arg.startswith("_") or arg in (node.args.vararg, node.args.kwarg):
                yield name, arg.arg


def test_no_function_swallows_an_argument():
    rows = [line.split("|")[1:3] for line in HINTS.read_text().splitlines() if line.startswith("| `")]
    listed = {
        (function, argument)
        for arguments, functions in rows
        for argument in re.findall(r"`(\w+)`", arguments)
        for function in re.findall(r"`([\w.]+)`", functions) or ["any"]
    }
    swallowed = [
        (path.name, function, argument)
        for folder in ("language", "layout", "cuda", "quantize", "transform")
        for path in (PACKAGE / folder).rglob("*.py")
        for function, argument in unused_parameters(ast.parse(path.read_text()))
        if not any((each, argument) in listed for each in (function, "any", f"tilelang.{folder}"))
    ]
    assert not swallowed


@pytest.mark.parametrize("offset", [0, 1, 8, "run-time"])
def test_an_alias_starts_at_its_offset(on, rng, offset):
    @T.prim_func
    def main(X: T.Tensor((4, 48), "int32"), Y: T.Tensor((3, 128), "int32"), n: T.int32):
        with T.Kernel(1, threads=32):
            first = n if offset == "run-time" else offset
            S = T.alloc_shared((4, 48), "int32")
            T.copy(X, S)
            of_tensor = T.Buffer((128,), "int32", data=X.data, elem_offset=first)
            of_tile = T.SharedBuffer((128,), "int32", S.data, None, first)
            strided = T.Buffer((128,), "int16", data=X.data, strides=(2,), elem_offset=first * 2)
            for i in T.Parallel(128):
                Y[0, i] = of_tensor[i]
            for i in T.Parallel(128):
                Y[1, i], Y[2, i] = of_tile[127 - i], strided[i]

    x = rng.integers(-99, 99, (4, 48), np.int32)
    want = x.ravel()[3 if offset == "run-time" else offset :][:128]
    assert_array_equal(on.run(on.compile(main, out_idx=1), x, 3), [want, want[::-1], want])


def test_arguments_that_are_honoured(on):
    @T.prim_func
    def main(X: T.Tensor((32,), "float32"), Y: T.Tensor((5,), "float32")):
        with T.Kernel(1, threads=32):
            x, top = T.alloc_fragment(32, "float32"), T.alloc_fragment(1, "float32")
            T.copy(X, x)
            T.reduce_max(x, top, dim=0, annotations={"nan_propagate": True, "my.label": 1})
            T.copy(top, Y[0:1])
            if T.get_thread_binding() == 0:
                a, b = T.int32(), T.float32()
                T.bind(X[1], var=a)
                Y[1], Y[2] = a, T.bind(X[1], "int32")
                Y[3], Y[4] = T.abs(X[1], dtype="int32"), T.let(b, X[1], b * 2)

    x = np.full(32, 2.5, np.float32)
    x[7] = np.nan
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), [np.nan, 2, 2, 2, 5])


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda X, S: T.copy(X, S, annotations={"barrier": S}), "annotation 'barrier'"),
        (lambda X, S: T.copy_cluster(X, S, remote_barrier=S), "needs a dst_block"),
        (lambda X, S: T.copy_cluster(S, S, dst_block=0, cluster_mask=3), "not both"),
        (lambda X, S: T.attr(0, "thread_extent", 4), "thread_extent"),
        (lambda X, S: T.Buffer((8,), "int32", data=X.data, scope="shared"), "which is in global"),
        (lambda X, S: T.Buffer((8,), "int4", data=X.data, elem_offset=1), "whole bytes"),
        (lambda X, S: T.Buffer((8,), "int32", buffer_type="auto_broadcast"), "buffer_type"),
        (lambda X, S: T.Layout((8,), lambda i: i).reshape((16,), 2, 1), "another size"),
        (lambda X, S: X.access_ptr("r", ptr_type="int32"), "ptr_type"),
    ],
)
def test_arguments_that_are_refused(use, words):
    with pytest.raises(CompileError, match=words):

        @T.prim_func
        def main(X: T.Tensor((8,), "int32")):
            with T.Kernel(1):
                use(X, T.alloc_shared(8, "int32"))


@pytest.mark.parametrize(
    "annotation", [T.Buffer((8,), elem_offset=4), T.Tensor((8,), scope="shared"), T.ptr(storage_scope="shared")]
)
def test_a_parameter_starts_at_its_address_in_global_memory(annotation):
    with pytest.raises(CompileError, match="the parameter X"):

        @T.prim_func
        def main(X: annotation):
            pass
