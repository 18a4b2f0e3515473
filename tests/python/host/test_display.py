"""What a user sees in a terminal, in a pipe and in a notebook."""

import math
import traceback
from math import sqrt

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import CompileError


def mapping(function):
    @T.macro
    def step(X, Y, i):
        Y[i] = function(X[i])

    @T.prim_func
    def main(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                step(X, Y, i)

    return main


def too_large():
    @T.prim_func
    def main(X: T.Tensor((1024, 1024), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((1024, 1024), "float32")
            T.copy(X, tile)
            T.copy(tile, X)

    return main


@tilelang.jit(target="cpu")
def eager(X):
    X: T.Tensor((8,), "float32")
    with T.Kernel(1):
        T.copy(X, 3)


def frames_of(call, kind=CompileError):
    with pytest.raises(kind) as caught:
        call()
    frames = traceback.extract_tb(caught.tb)[2:]  # without this function and `call`
    return [frame.name for frame in frames if frame.name != "__call__"]  # which is there once any test has wrapped it


def test_a_mistake_shows_the_users_frames():
    cuda = {"kind": "cuda", "arch": "sm_80"}
    assert frames_of(lambda: mapping(T.clear)) == ["mapping", "entry_point", "main", "step"]
    assert frames_of(lambda: tilelang.jit(mapping)(T.clear)) == ["entry_point", "mapping", "main", "step"]
    assert frames_of(lambda: eager(np.ones(8, "float32"))) == ["entry_point", "eager"]
    assert frames_of(lambda: eager.get_kernel_source(np.ones(8, "float32"))) == ["entry_point", "eager"]
    assert frames_of(lambda: tilelang.compile(too_large(), target=cuda)) == ["entry_point"]
    assert frames_of(lambda: tilelang.par_compile([too_large()], target=cuda)) == ["entry_point"]
    assert frames_of(lambda: mapping(T.max), TypeError) == ["mapping", "entry_point", "main", "step"]


def test_our_frames_are_kept_for_what_may_be_our_bug_and_on_request(monkeypatch):
    assert frames_of(lambda: mapping(lambda x: T.isnullptr(None)), AttributeError)[-1] == "isnullptr"
    monkeypatch.setenv("TILELANG_VERBOSE", "1")
    assert "as_access" in frames_of(lambda: eager(np.ones(8, "float32")))


def test_pythons_mathematics_points_to_ours():
    for function, words in (
        (T.macro(by_module), "(?s)math.exp runs in Python.*hint: write T.exp$"),
        (sqrt, "(?s)math.sqrt runs in Python.*hint: write T.sqrt$"),
        (T.macro(by_numpy), "(?s)numpy.tanh runs in Python.*hint: write T.tanh$"),
        (by_module, "T.exp"),
    ):
        with pytest.raises(CompileError, match=words):
            mapping(function)
    assert "4.0" in mapping(T.macro(on_known_values)).script()


def by_module(x):
    return math.exp(x)


def by_numpy(x):
    return np.tanh(x)


def on_known_values(x):
    return x * (math.sqrt(T.float32(4.0)) * np.sqrt(4.0))


def test_no_progress_bar_goes_to_a_pipe(capfd):
    assert len(tilelang.par_compile([mapping(T.exp)], target="cpu")) == 1
    assert capfd.readouterr().err == ""


def test_a_kernel_shows_its_signature_and_its_source():
    n = T.dynamic("n")

    @T.prim_func
    def scaled(Y: T.Tensor((n, 4), "float32"), X: T.Tensor((n, 4), "float16"), factor: T.float32):
        with T.Kernel(n) as row:
            T.import_source("// </pre><script>")
            for i in T.Parallel(4):
                Y[row, i] = X[row, i] * factor

    kernel = tilelang.compile(scaled, 0, target="cpu")
    assert repr(kernel) == "<JITKernel scaled(X: float16[n, 4], factor: float32) -> (Y: float32[n, 4]) for the CPU>"
    page = kernel._repr_html_()
    assert "float16[n, 4]" in page and "&lt;/pre&gt;&lt;script&gt;" in page and "<script>" not in page
    assert "Tuned" not in page
    assert "0.25 ms with <code>{&#x27;tile&#x27;: 4}" in kernel.update_tuner_result(0.25, {"tile": 4}, 1)._repr_html_()
    assert repr(eager) == "<@tilelang.jit eager(X)>"
