"""Kernels and `@jit` functions in pickles."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.engine import callback
from tilelang.jit import pickling

SIMULATED = {"target": {"kind": "cuda", "arch": "sm_80"}, "execution_backend": "simulator"}
X = np.arange(40, dtype="float32")


def shifted(offset=5.0):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 32), threads=32) as block:
            T.annotate_compile_flags("-DONE")
            for i in T.Parallel(32):
                Y[block * 32 + i] = X[block * 32 + i] + offset

    return main


@tilelang.jit(target="cpu")
def doubled(X):
    X: T.Tensor((40,), "float32")
    Y = T.empty((40,), "float32")
    with T.Kernel(1):
        for i in T.Parallel(40):
            Y[i] = X[i] * 2
    return Y


@tilelang.autotune(configs=[{"offset": 1.0}])
@tilelang.jit(out_idx=1, target="cpu")
def tuned(offset):
    return shifted(offset)


class Layer:
    @tilelang.jit(out_idx=1, target="cpu")
    def build(self):
        return shifted()


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def callbacks(monkeypatch):
    monkeypatch.setattr(callback, "_registered", {})
    return callback._registered


def test_a_kernel_keeps_its_code_and_options(on):
    kernel = on.compile(shifted(), out_idx=1, pass_configs={"tl.enable_fast_math": True})
    loaded = again(copy.copy(kernel).update_tuner_result(0.5, {"offset": 5.0}, None))
    assert_array_equal(on.run(loaded, X), X + 5)
    for name in ("kernel_source", "target", "target_host", "execution_backend", "pass_configs", "compile_flags"):
        assert getattr(loaded, name) == getattr(kernel, name)
    assert (repr(loaded), loaded.config, kernel.config) == (repr(kernel), {"offset": 5.0}, None)


def test_another_process_runs_it_without_the_python_source(tmp_path):
    kernel = tilelang.compile(shifted(), 1, target="cpu")
    program = "import pickle, sys; kernel, x = pickle.load(sys.stdin.buffer); print(kernel(x)[-1])"
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(tilelang.__path__[0])}
    command, data = [sys.executable, "-c", program], pickle.dumps((kernel, X))
    assert subprocess.check_output(command, input=data, cwd=tmp_path, env=environment).split()[-1] == b"44.0"


def test_an_adapter_can_be_pickled():
    assert_array_equal(again(tilelang.jit(shifted(), out_idx=1, target="cpu"))(X), X + 5)


def test_edited_source_is_kept_and_not_edited_again(callbacks):
    plain = pickle.dumps(tilelang.compile(shifted(), 1, **SIMULATED))
    tilelang.register_cuda_postproc(lambda code, target: code.replace("7.0f", "9.0f").replace("5.0f", "7.0f"))
    edited = tilelang.compile(shifted(), 1, **SIMULATED)
    assert_array_equal(again(again(edited))(X), X + 7)
    assert_array_equal(pickle.loads(plain)(X), X + 5)

    load, (kind, saved) = edited.adapter.__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="generates other source"):
        load(kind, saved | {"func": shifted(6.0)})
    with pytest.raises(pickle.UnpicklingError, match="a later Tilewright"):
        load(kind, saved | {"format": pickling.FORMAT + 1})


def test_a_library_is_carried_whole(tmp_path, callbacks):
    tilelang.register_c_postproc(lambda code, target: code + "\n// edited\n")
    kernel = tilelang.compile(shifted(), 1, target="cpu")
    kernel.export_library(library := tmp_path / "kernel.so")
    callbacks.clear()
    bare = tilelang.JITKernel.from_database(None, None, None, library, kernel.params, "cpu", None, 1, "tvm_ffi")
    library.unlink()
    assert again(kernel).host_source.endswith("// edited\n")
    for each in (kernel, bare):
        assert_array_equal(again(each)(X), X + 5)
    assert "float32[n]" in repr(again(bare)) and "<table>" in bare._repr_html_()


def test_a_jit_function_is_pickled_by_name():
    for function in (doubled, tuned, tuned.jit_impl, Layer.build):
        assert again(function) is function
    assert_array_equal(again(Layer().build)()(X), X + 5)


def test_a_wrapper_without_a_name_is_pickled_with_its_options():
    assert_array_equal(again(tilelang.jit(shifted, out_idx=1, target="cpu"))(5.0)(X), X + 5)
    with pytest.raises((pickle.PicklingError, AttributeError), match="local object"):
        pickle.dumps(tilelang.jit(lambda: shifted()))


def test_copies_share_the_code():
    kernel = tilelang.compile(shifted(), 1, target="cpu")
    assert copy.deepcopy([kernel, kernel.adapter, doubled]) == [kernel, kernel.adapter, doubled]
    assert copy.copy(kernel).adapter is kernel.adapter
    twin = copy.copy(doubled)
    assert twin is not doubled and twin.func is doubled.func
