"""Cases of Python in a kernel. Each has the meaning that Python gives it, or is refused at its marked line."""

import linecache

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import CompileError

X_VALUES = [3, -1, 4, -5]


def program(body):
    """`body(X, Y)` in one thread. X holds X_VALUES, and Y four zeros."""
    macro = body if body.__name__.startswith("test_plain") else T.macro(body)

    @T.prim_func
    def main(X: T.Tensor((4,), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            macro(X, Y)

    return main


def refused(body):
    """Turns `body` into a test that it is refused, with a hint, at the line that ends in `# refused`."""

    def test():
        with pytest.raises(CompileError) as refusal:
            program(body)
        error = refusal.value
        assert "# refused" in linecache.getline(error.file, error.line) and error.hint, str(error)

    return test


def gives(*values):
    """Turns `body` into a test that it leaves these values in Y."""

    def decorate(body):
        def test():
            y = np.zeros(4, np.int32)
            tilelang.compile(program(body), target="cpu")(np.int32(X_VALUES), y)
            assert y.tolist() == list(values), y

        return test

    return decorate
