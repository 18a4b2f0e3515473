"""Fixtures for tests that run kernels.

TILEWRIGHT_TEST_ON lists the places where they run (default "cpu,sim,sim80,simhip,simmetal"):

    cpu        the CPU target
    sim        sm_90a code in the simulator
    sim80      sm_80 code in the simulator
    sim100     sm_100a code in the simulator
    sim120     sm_120a code in the simulator
    simhip     gfx942 code in the simulator
    simhip90a  gfx90a code in the simulator
    simmetal   Metal code in the simulator
    cuda       the installed NVIDIA GPU
    cuda80     the installed NVIDIA GPU, running sm_80 code
    hip        the installed AMD GPU
    metal      the installed Apple GPU
"""

import os
import shutil
import tempfile
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

MARGIN = 1024  # bytes on each side of a tensor, which the kernel must leave alone
MARGIN_BYTE = 0x7F  # reads as NaN or a huge number in every type


class Fenced:
    """A copy of an array, with its strides and its offset from a 256-byte boundary, between two margins."""

    def __init__(self, array):
        self.array = array
        extent = sum((n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)) + array.itemsize
        owner = array.base if isinstance(array.base, np.ndarray) else array
        self.start = MARGIN + (array.ctypes.data - owner.ctypes.data) % 256
        size = -(-(self.start + (extent if array.size else 0) + MARGIN) // 256) * 256
        spare = np.full(size + 256, MARGIN_BYTE, np.uint8)
        self.bytes = spare[-spare.ctypes.data % 256 :][:size]
        self.view = np.ndarray(array.shape, array.dtype, self.bytes, self.start, array.strides)
        self.view[...] = array
        self.on_gpu = None

    def to_gpu(self, device):
        import torch

        self.on_gpu = torch.from_numpy(self.bytes).to(device)
        size = self.array.itemsize
        typed = self.on_gpu.view(getattr(torch, self.array.dtype.name, torch.uint8))
        return typed.as_strided(self.array.shape, [s // size for s in self.array.strides], self.start // size)

    def restore(self):
        """Copy the elements back. Returns whether all other bytes are as they were."""
        if self.on_gpu is not None:
            self.bytes[:] = self.on_gpu.cpu().numpy()
        if self.array.flags.writeable:
            self.array[...] = self.view
        raw = f"V{self.array.itemsize}"
        self.view.view(raw)[...] = np.full(self.array.itemsize, MARGIN_BYTE, np.uint8).view(raw)[0]
        return bool((self.bytes == MARGIN_BYTE).all())


def as_numpy(value):
    """A kernel's result, with NumPy arrays in place of torch tensors."""
    if isinstance(value, list | tuple):
        return type(value)(map(as_numpy, value))
    if not hasattr(value, "data_ptr"):
        return value
    import ml_dtypes
    import torch

    name = str(value.dtype).removeprefix("torch.")
    raw = value.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return raw.view(getattr(ml_dtypes, name, name)).reshape(value.shape)


def spoilt_outputs():
    """Fresh memory often holds the right answer already, from the same test at the place before."""
    from tilelang.utils.frameworks import NumPy

    def empty(*args, allocate=NumPy.empty):
        output = allocate(*args)
        output.base.fill(MARGIN_BYTE)
        return output

    return mock.patch.object(NumPy, "empty", empty)


@dataclass(frozen=True)
class Place:
    """Where a kernel is compiled for and run. `options` are keywords for `tilelang.compile` and `tilelang.jit`."""

    name: str
    options: dict
    device: str = "cpu"

    @property
    def kind(self):
        """Of the target: "cpu", "cuda", "hip" or "metal"."""
        target = self.options["target"]
        return target if isinstance(target, str) else target["kind"]

    def compile(self, func, **options):
        import tilelang

        return tilelang.compile(func, **{**self.options, **options})

    def run(self, kernel, *args, **keywords):
        """Call `kernel` on fenced copies of the NumPy arrays in `args`, then copy them back. Returns its outputs."""
        copies = {i: Fenced(arg) for i, arg in enumerate(args) if isinstance(arg, np.ndarray)}
        passed = list(args)
        for i, copy in copies.items():
            passed[i] = copy.view if self.device == "cpu" else copy.to_gpu(self.device)
        with spoilt_outputs():
            result = as_numpy(kernel(*passed, **keywords))
        for i, copy in copies.items():
            assert copy.restore(), f"the kernel wrote outside argument {i}"
        return result


def cuda(arch):
    return {"kind": "cuda", "arch": arch}


def hip(mcpu):
    return {"kind": "hip", "mcpu": mcpu}


PLACES = [
    Place("cpu", {"target": "cpu"}),
    Place("sim", {"target": cuda("sm_90a"), "execution_backend": "simulator"}),
    Place("sim80", {"target": cuda("sm_80"), "execution_backend": "simulator"}),
    Place("sim100", {"target": cuda("sm_100a"), "execution_backend": "simulator"}),
    Place("sim120", {"target": cuda("sm_120a"), "execution_backend": "simulator"}),
    Place("simhip", {"target": hip("gfx942"), "execution_backend": "simulator"}),
    Place("simhip90a", {"target": hip("gfx90a"), "execution_backend": "simulator"}),
    Place("simmetal", {"target": "metal", "execution_backend": "simulator"}),
    Place("cuda", {"target": "cuda"}, "cuda"),
    Place("cuda80", {"target": cuda("sm_80")}, "cuda"),
    Place("hip", {"target": "hip"}, "cuda"),
    Place("metal", {"target": "metal"}, "mps"),
]


def chosen_places():
    known = {place.name: place for place in PLACES}
    names = os.environ.get("TILEWRIGHT_TEST_ON", "cpu,sim,sim80,simhip,simmetal").replace(",", " ").split()
    if not names or not known.keys() >= set(names):
        raise pytest.UsageError(f"TILEWRIGHT_TEST_ON takes a comma-separated list of {', '.join(known)}")
    return [known[name] for name in names]


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long, and runs only in the full test command")
    config.addinivalue_line("markers", "refused(**words): for these kinds of target, compiling fails with these words")
    config.addinivalue_line("markers", "needs_cuda_source: has CUDA C++ in it, or judges the CUDA that is generated")
    config.addinivalue_line("markers", "fits: its tiles fit the shared memory of every target, so it is never skipped")
    # Set before collection, since a test module may compile as it is imported.
    folder = os.environ["TILELANG_CACHE_DIR"] = tempfile.mkdtemp(prefix="tilewright-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    place = pyfuncitem.funcargs.get("on") or pyfuncitem.funcargs.get("on_gpu")
    kind = place.kind if isinstance(place, Place) else None
    if kind in ("hip", "metal") and pyfuncitem.get_closest_marker("needs_cuda_source"):
        pytest.skip("about CUDA source")
    words = next((mark.kwargs[kind] for mark in pyfuncitem.iter_markers("refused") if kind in mark.kwargs), None)
    from tilelang.errors import CompileError

    if words is None:
        try:
            return (yield)
        except CompileError as error:
            if (
                kind in ("hip", "metal")
                and "bytes of shared memory" in str(error)
                and "fits" not in pyfuncitem.keywords
            ):
                pytest.skip("its tiles are for the shared memory of NVIDIA's GPUs")
            raise
    with pytest.raises(CompileError, match=words) as refusal:
        yield
    assert ".py:" in str(refusal.value), "the message names no line"
    return True


@pytest.fixture(params=chosen_places(), ids=lambda place: place.name)
def on(request):
    """Each chosen place."""
    return request.param


@pytest.fixture(params=[place for place in chosen_places() if place.name != "cpu"], ids=lambda place: place.name)
def on_gpu(request):
    """Each chosen place that runs GPU code, really or in the simulator."""
    return request.param


@pytest.fixture
def on_hopper(on_gpu):
    """Each chosen place that runs sm_90 code."""
    if on_gpu.name not in ("sim", "cuda"):
        pytest.skip("needs sm_90")
    return on_gpu


@pytest.fixture
def really(on):
    """Each chosen place but the simulators, which export no library and are called in the same way as the CPU."""
    if on.name.startswith("sim"):
        pytest.skip("needs a real device")
    return on


@pytest.fixture
def gpu(on):
    """Each chosen place that is a card under `torch.cuda`."""
    if on.device != "cuda":
        pytest.skip("needs a real GPU")
    return on


@pytest.fixture
def places():
    """Every place by name, chosen or not."""
    return {place.name: place for place in PLACES}


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


@pytest.fixture
def nvdisasm():
    from tilelang.engine.disassembly import disassemble
    from tilelang.errors import ToolchainError

    try:
        disassemble(b"", "--version")
    except ToolchainError as error:
        pytest.skip(str(error))
