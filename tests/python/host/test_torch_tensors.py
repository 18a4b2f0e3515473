"""What the native launcher does with torch's tensors beyond their address, shape and strides."""

import contextlib

import pytest
import tilelang
import tilelang.language as T
import torch
from host_kernels import scale
from tilelang.errors import ArgumentError
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture(scope="module")
def kernel():
    return tilelang.compile(scale(), target="cpu")


@pytest.fixture(scope="module")
def call(kernel):
    """The native call, which no Python code stands before."""
    return kernel._program.executable([]).call


@pytest.fixture(scope="module")
def process_group():
    torch.distributed.init_process_group("gloo", rank=0, world_size=1, store=torch.distributed.HashStore())
    yield torch.distributed.group.WORLD
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("validate", [True, False])
def test_only_written_tensors_get_a_new_version(kernel, validate):
    x, whole = torch.ones(8), torch.zeros(16)
    kernel(x, 2, whole[8:], skip_tensor_validation=not validate)
    assert (x._version, whole._version) == (0, 1)
    with pytest.raises(ArgumentError):
        kernel(x, "2", whole[8:])
    assert whole._version == 1


def test_autograd_refuses_a_saved_tensor_that_a_kernel_overwrote(kernel):
    weight, saved = torch.ones(8, requires_grad=True), torch.ones(8)
    read, overwritten = (weight * saved).sum(), (weight * saved).sum()
    kernel(saved, 2, torch.empty(8))
    read.backward()
    kernel(torch.ones(8), 2, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        overwritten.backward()


def test_a_tensor_written_through_a_pointer_gets_a_new_version():
    @T.prim_func
    def main(source: T.ptr, target: T.ptr):
        X, Y = T.make_tensor(source, (8,), "float32"), T.make_tensor(target, (8,), "float32")
        with T.Kernel(1):
            T.copy(X, Y)

    x, y = torch.ones(8), torch.zeros(8)
    tilelang.compile(main, target="cpu")(x, y)
    assert (x._version, y._version, y.sum()) == (0, 1, 8)


def test_inference_tensors_have_no_version_to_change(kernel):
    with torch.inference_mode():
        y = torch.zeros(8)
        kernel(torch.ones(8), 2, y)
    kernel(y, 2, y)
    assert y.tolist() == [4] * 8


@pytest.mark.parametrize("start", [0, 4, 1 << 20])
@pytest.mark.parametrize("position", [0, 2])
def test_freed_storage_is_refused(kernel, start, position):
    whole, args = torch.ones(start + 8), [torch.ones(8), 2, torch.ones(8)]
    args[position] = whole[start:]
    whole.untyped_storage().resize_(0)
    with pytest.raises(ArgumentError, match=f"input {'A B'[position]} .* storage has been freed"):
        kernel(*args)
    whole.untyped_storage().resize_(4 * len(whole))
    kernel(*args)
    kernel(torch.ones(8)[8:], 2, torch.ones(0))


def test_a_contiguous_negated_view_is_refused(kernel):
    negated = torch._neg_view(torch.ones(8))
    for args in ((negated, 2, torch.ones(8)), (torch.ones(8), 2, negated)):
        with pytest.raises(ArgumentError, match="negated view"):
            kernel(*args)


def without_memory():
    with FakeTensorMode():
        fake = torch.ones(12)
        fake_slice = fake[4:]
    return {
        "fake": fake_slice,
        "meta": torch.ones(12, device="meta")[4:],
        "functional": torch._to_functional_tensor(torch.ones(12)[4:]),
        "zero": torch._efficientzerotensor(12)[4:],
    }


@pytest.mark.parametrize("kind", ["fake", "meta", "functional", "zero"])
def test_a_slice_without_memory_is_refused_or_diverted(call, kind):
    args = (without_memory()[kind], 2, torch.ones(8))
    with pytest.raises(ArgumentError, match="input A expected a tensor, but got .*memory"):
        call(args, None, True)
    assert call(args, 5, False, None, lambda *given: given) == (args, 5, False)
    assert args[2]._version == 0


def test_a_dispatch_mode_diverts_the_call(call):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    args = (torch.ones(8), 2, torch.nn.Parameter(torch.ones(8)))
    with Watching():
        assert call(args, None, True, None, lambda *given: "diverted") == "diverted"
        assert call(args, None, True) == []
    assert call(args, None, True, None, lambda *given: "diverted") == []


@pytest.mark.parametrize("by_mode", [False, True])
def test_function_hooks_see_nothing_of_a_launch(call, by_mode):
    seen = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs or {})

    x, y = torch.ones(8), torch.zeros(8) if by_mode else torch.zeros(8).as_subclass(Subclass)
    with Mode() if by_mode else contextlib.nullcontext():
        call((x, 2, y), None, True)
        assert seen == []
        total = y.sum()
        assert len(seen) == 1
    assert total == 16


def test_the_result_of_a_collective_is_awaited(call, process_group):
    from torch.distributed._functional_collectives import all_reduce

    reduced, y = all_reduce(torch.arange(12.0), "sum", process_group)[4:], torch.zeros(8)
    assert type(reduced).__name__ == "AsyncCollectiveTensor"
    call((reduced, 2, y), None, True)
    assert y.tolist() == list(range(8, 24, 2))


def test_a_distributed_tensor_is_refused_with_the_way_out(call, process_group):
    tensors = pytest.importorskip("torch.distributed.tensor")
    if not hasattr(tensors, "DTensor"):
        pytest.skip("DTensor is private in this torch")
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
    spread = tensors.DTensor.from_local(torch.ones(12), mesh, [tensors.Replicate()])[4:]
    with pytest.raises(ArgumentError, match=r"input A .* DTensor.*to_local\(\)"):
        call((spread, 2, torch.zeros(8)), None, True)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_8_bit_floats_need_no_support_in_torchs_dlpack(dtype, monkeypatch):
    """A class without the C interface takes the way that torch 2.8 and older take."""

    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    def export_wide_floats_only(tensor, export=torch.utils.dlpack.to_dlpack):
        assert not (tensor.is_floating_point() and tensor.element_size() == 1)
        return export(tensor)

    @T.prim_func
    def main(X: T.Tensor((8,), dtype), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            T.copy(X, Y)

    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", export_wide_floats_only)
    widen, x = tilelang.compile(main, 1, target="cpu"), torch.arange(8.0)
    assert widen(x.to(getattr(torch, dtype)).as_subclass(Older)).tolist() == x.tolist()
    with pytest.raises(ArgumentError, match="dtype expected .* but got uint8"):
        widen(x.to(torch.uint8).as_subclass(Older))


@pytest.mark.parametrize("rows, pitch", [(3, None), (0, None), (3, 16)])
def test_an_output_is_an_ordinary_tensor(on, rows, pitch):
    n = T.dynamic("n")
    result_type = T.StridedTensor((n, 8), (pitch, 1), "bfloat16") if pitch else T.Tensor((n, 8), "bfloat16")

    @T.prim_func
    def narrow(X: T.Tensor((n, 8), "float32"), Y: result_type):
        with T.Kernel(n, threads=32) as row:
            for j in T.Parallel(8):
                Y[row, j] = X[row, j]

    kernel, x = on.compile(narrow, out_idx=1), torch.arange(rows * 8.0, device=on.device).view(rows, 8)
    y = kernel(x)
    assert (type(y), y.dtype, y.device, y.stride()) == (torch.Tensor, torch.bfloat16, x.device, (pitch or 8, 1))
    assert torch.equal(y.float(), x) and y.untyped_storage().resizable() and not y.is_inference()
    with torch.inference_mode():
        assert kernel(x).is_inference()
    with torch.device("meta"):
        assert torch.equal(kernel(x), y)


def test_deterministic_mode_fills_what_a_kernel_leaves_unwritten():
    @T.prim_func
    def first(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1):
            Y[0] = X[0]

    kernel = tilelang.compile(first, 1, target="cpu")
    torch._C._set_deterministic_algorithms(True)  # the public function imports Inductor, which takes seconds
    try:
        y = kernel(torch.ones(8))
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert y[0] == 1 and y[1:].isnan().all()


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_the_tracer_diverts_a_call_and_keeps_nothing_of_the_test(call):
    def traced(x):
        assert call((x, 2, x), None, True, None, lambda *given: "diverted") == "diverted"
        return x.neg()

    graph = torch.jit.trace(traced, torch.ones(8), check_trace=False).graph
    assert [node.kind() for node in graph.nodes()] == ["aten::neg"]
