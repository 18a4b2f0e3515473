"""A mistake in a kernel names its line, and a kernel's source may be spelled in any way that Python reads."""

import pickle
import runpy
import textwrap

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import CompileError

KERNEL = """\
import tilelang.language as T

@T.prim_func
def main(A: T.Tensor((64, 64), "float16"), I: T.Tensor((64,), "int32")):
    with T.Kernel(1) as b:
        S = T.alloc_shared((64, 32), "float16")
        F = T.alloc_fragment((64, 64), "float32")
{}
"""

# The body, whose faulty line ends in "#"; a builtin type that the error also has; and part of its message.
MISTAKES = [
    ("T.gemm(S, S, F) #", RuntimeError, r"same K .* S has 32 and S has 64(?s:.*)pass transpose_B=True"),
    ("T.gemm(S, S, F[0:32, :], transpose_B=True) #", RuntimeError, r"is \(64, 64\), but F is \(32, 64\)"),
    ("T.gemm(F, A, F) #", RuntimeError, "F is float32 and A is float16"),
    ("T.gemm(S[0 : I[0], :], S, F) #", RuntimeError, "static sizes"),
    ("T.copy(A, S) #", RuntimeError, r"A is \(64, 64\) and S is \(64, 32\)"),
    ("T.copy(A[0:64, 0:48], S) #", RuntimeError, r"\(64, 48\) of A do not fit"),
    ("T.copy(A[0, :], S) #", RuntimeError, "do not pair"),
    ("T.copy(I[0], S) #", RuntimeError, "cannot start at an element of I"),
    ("T.copy(3, S) #", TypeError, "the source must be a buffer"),
    ("T.copy(A[0, 0], S, eviction_policy='soon') #", ValueError, "evict_first"),
    ("T.reduce_sum(S, F, dim=1) #", RuntimeError, r"gives \(64\), but F is \(64, 64\)"),
    ("T.reduce_max(S, I, dim=2) #", RuntimeError, "dim=2 is out of bounds for S"),
    ("T.fill(S[0:65, :], 0) #", RuntimeError, "exceed the shape"),
    ("T.reduce_sum(S[8:72, :], I) #", RuntimeError, r"8:72 leaves S, whose shape is \(64, 32\)"),
    ("T.gemm(A[:, :32], A[:32, :], F, transpose_A=b == 3) #", TypeError, "known at compile time"),
    ("T.im2col(T.reshape(A, (1, 8, 8, 64)), S, 0, 0, 3, 0, 1, 1) #", ValueError, "positive kernel, stride"),
    ("T.im2col(T.reshape(A, (1, 8, 8, 64)), S, 0, 0, 9, 1, 1, 0) #", ValueError, "window of 9 does not fit"),
    ("T.im2col(T.reshape(A, (1, 8, 8, 64)), S, 0.5, 0, 3, 1, 1, 1) #", RuntimeError, "must be an integer"),
    ("v = T.alloc_var('int32', I[0:2]) #", TypeError, "v holds one int32, but is given int32x2"),
    ("T.annotate_layout({S: lambda i, j: [i, j - 3]}) #", ValueError, "negative coordinates"),
    ("T.reshape(S, (64, 33)) #", AssertionError, "32768 bits"),
    ("S[0] = 1 #", IndexError, "S has 2 axes, but is given 1"),
    ("S[0, 0.5] = 1 #", RuntimeError, "an index must be an integer"),
    ("S[0, ::2] = 1 #", ValueError, "step 2"),
    ("S[:, :] = 1 #", RuntimeError, "use T.copy or T.fill"),
    ("S += 1 #", TypeError, "S is a buffer, not a value"),
    ("I[0] = I[1] / 2 #", RuntimeError, "write // to round down"),
    ("I[0] = A[0, 0] // 2 #", RuntimeError, "needs integers"),
    ("I[0] = I[1] % 0 #", RuntimeError, "divided by zero"),
    ("I[0] = I[1] << 32 #", RuntimeError, "shifted by 32"),
    ("I[0] = T.reinterpret(A[0, 0], 'int32') #", RuntimeError, "cannot reinterpret float16"),
    ("I[0] = sorted([b, 3])[0] #", ValueError, "use T.min"),
    ("I[0] = [1, 2][b] #", TypeError, "cannot index a Python list"),
    ("I[0] = T.dynamic('n') #", RuntimeError, "n has no value"),
    ("if I[0] > 0:\n    x = I[1]\nI[2] = x #", RuntimeError, "x is used after the end of the branch"),
    ("x = I[0]\nfor i in range(4):\n    x = i\nI[1] = x #", RuntimeError, "T.alloc_var"),
    ("kept = []\nfor i in range(4):\n    kept.append(i)\nI[0] = kept[0] #", RuntimeError, "i is used after the end"),
    ("if S: #\n    pass", TypeError, "not a condition"),
    ("if I[0] > 0:\n    return #", RuntimeError, "T.thread_return"),
    ("k = 0\nwhile k < 4: #\n    k += 1", RuntimeError, "never end"),
    ("for i in range(0, 4, 0): #\n    pass", RuntimeError, "step of a loop cannot be zero"),
    ("for i in T.Parallel(4):\n    T.clear(S) #", RuntimeError, "inside T.Parallel"),
    ("for i in T.Parallel(4):\n    break #", RuntimeError, "no order"),
    ("for i in [1, 2]:\n    if I[i] > 0:\n        break #", RuntimeError, "run-time condition"),
    ("for i, j in T.Parallel(4): #\n    pass", ValueError, "2 names, but is given 1"),
    ("S.shape = 3 #", RuntimeError, "attribute shape of S cannot be assigned"),
    ("L = T.alloc_local(I[0], 'int32') #", RuntimeError, "shape of L must be known"),
    ("L = T.alloc_shared(4, 'float8_e3m4') #", RuntimeError, "float8_e3m4 is unsupported"),
    ("L = T.alloc_tcgen05_smem_desc() #", NotImplementedError, "smem_desc is unsupported: use T.tcgen05_gemm"),
    ("with T.Kernel(1): #\n    pass", RuntimeError, "inside another"),
    ("with T.ws(1): #\n    pass", ValueError, "128 threads has no warp groups"),
    ("T.annotate_layout({S: lambda i, j: [i, j // 2]}) #", ValueError, "must be injective"),
    ("T.annotate_layout({F: lambda i, j: [i, j]}) #", TypeError, "must be a T.Fragment"),
    ("T.mbarrier_arrive(I[0]) #", TypeError, "I is not a barrier"),
    ("r = T.alloc_reducer(1, 'int32')\nT.reducer_init(r)\nI[0] = r[0] #", RuntimeError, "partial results"),
    (
        "r = T.alloc_reducer(1, 'int32') #\nT.reducer_init(r)\nfor i in T.Parallel(4): r[0] += i",
        RuntimeError,
        "missing its T.finalize_reducer",
    ),
    (
        "r = T.alloc_reducer(1, 'int32')\nT.clear(r)\nfor i in range(2):\n    T.finalize_reducer(r) #",
        RuntimeError,
        "same loop",
    ),
    ("n = T.const('n') #", RuntimeError, "eager"),
]


@pytest.mark.parametrize("body, kind, message", MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_names_its_line(tmp_path, body, kind, message):
    path = tmp_path / "kernel.py"
    path.write_text(KERNEL.format(textwrap.indent(body, " " * 8)))
    with pytest.raises(CompileError, match=message) as caught:
        runpy.run_path(str(path))
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, kind) and error.file == str(path)
    assert path.read_text().splitlines()[error.line - 1].endswith("#")


def test_an_error_shows_the_source_with_a_caret(tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(KERNEL.format("        größe = 1; T.copy(A, S)"), encoding="utf-8")
    with pytest.raises(CompileError) as caught:
        runpy.run_path(str(path))
    assert str(caught.value).splitlines()[1:5] == [
        f"  --> {path}:8:20",
        "  |",
        "8 |         größe = 1; T.copy(A, S)",
        "  |                    ^",
    ]


def test_mistakes_in_the_eager_style():
    @tilelang.jit(target="cpu")
    def halves(X, tile=4, keep=True):
        n = T.const("n")
        X: T.Tensor((n * 2,), "int32")
        Y = T.empty((n,), "int32")
        with T.Kernel(1):
            T.copy(X[0], Y)
        return Y if keep else None

    x = np.arange(8, dtype=np.int32)
    assert halves(x, n=4).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="n has no value"):
        halves(x)
    with pytest.raises(TypeError, match="unexpected keyword argument 'm'"):
        halves(x, n=4, m=1)
    with pytest.raises(TypeError, match="missing a required argument: 'X'"):
        halves(n=4)
    with pytest.raises(TypeError, match="tile selects a kernel"):
        halves(x, bytearray(), n=4)
    with pytest.raises(CompileError, match="does not return Y"):
        halves(x, keep=False, n=4)


def test_kernel_functions_outside_a_kernel():
    with pytest.raises(CompileError, match="while a kernel is traced"):
        T.alloc_shared(4, "int32")
    with pytest.raises(CompileError, match="source of main"):
        exec("@T.prim_func\ndef main(): pass", {"T": T})
    with pytest.raises(AttributeError):
        T.aloc_shared  # noqa: B018


PROGRAM = '''\
import tilelang
import tilelang.language as T

def build(n, dtype="int32"):
    width = n

    @tilelang.jit(
target="cpu")
    def übertrag(Maß: T.Tensor((n,), dtype)):
        """A docstring
that is not indented."""
        Y = T.empty((n,), "int32")
# nor is this comment
        with T.Kernel(1):
            for é in T.Parallel(n): größe = Maß[é]; Y[é] = größe + \\
1
        return Y

    @tilelang.jit(target="cpu")
    def doubled(X):
        X: T.Tensor((width,), dtype)
        with T.Kernel(1):
            for i in T.Parallel(n):
                X[i] *= 2

    return übertrag, doubled
'''
SPELLINGS = {
    "plain": PROGRAM.encode(),
    "crlf": PROGRAM.replace("\n", "\r\n").encode(),
    "bom": PROGRAM.encode("utf-8-sig"),
    "tabs": PROGRAM.replace("    ", "\t").encode(),
    "latin-1": ("# coding: latin-1\n" + PROGRAM).encode("latin-1"),
    "postponed": ("from __future__ import annotations\n" + PROGRAM).encode(),
    "form feed and no last newline": ("\f\n" + PROGRAM.rstrip()).encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_source_files_as_editors_save_them(tmp_path, spelling):
    path = tmp_path / "mein kern ü.py"
    path.write_bytes(SPELLINGS[spelling])
    plus_one, double = runpy.run_path(str(path))["build"](3)
    x = np.array([1, 2, 3], np.int32)
    double(x)
    assert plus_one(x).tolist() == [3, 5, 7]


def test_an_edited_file_is_read_again(tmp_path):
    path = tmp_path / "kernel.py"
    for value in (1, 22):
        path.write_text(KERNEL.format(f"        I[0] = {value}"))
        assert f"I[0] = {value}" in runpy.run_path(str(path))["main"].script()
