"""Each of torch's tracers and modes sees a kernel, and a saved program runs its own."""

import pytest
import tilelang
import tilelang.language as T
from host_kernels import add, run_python, same, scale
from tilelang.engine import callback
from tilelang.errors import ArgumentError, ToolchainError
from tilelang.jit import kernel_names

torch = pytest.importorskip("torch")


def model_on(place):
    """A kernel that returns, one that writes in place, and an eager function that does both."""
    returning, in_place = place.compile(scale(), out_idx=2), place.compile(scale(offset=1))

    @tilelang.jit(**place.options)
    def both(A, Unused, flip: T.bool, seed: T.uint64, by):
        n = T.const("n")
        A: T.Tensor((n,), "float32")
        Unused: T.Tensor((n,), "float32")
        B = T.empty((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            B[i] = T.if_then_else(flip, -A[i], A[i]) + T.cast(seed >> 62, "float32")
            A[i] += by
        return B

    def model(x):
        y = torch.empty_like(x)
        in_place(returning(x, 2.0), 3, y)
        return both(y, None, True, 3 << 62, 5) * y

    return model, lambda x: (2 - x * 6) * (x * 6 + 6)


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def made_by_fx(model, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(model, **options)(x)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


TRACERS = {
    "make_fx": made_by_fx,
    "symbolic": lambda model, x: made_by_fx(model, x, tracing_mode="symbolic"),
    "pre_dispatch": lambda model, x: made_by_fx(model, x, pre_dispatch=True),
    "export": lambda model, x: torch.export.export(Wrapped(model), (x,)).module(),
    "functional": lambda model, x: torch.export.export(Wrapped(model), (x,)).run_decompositions({}).module(),
    "strict": lambda model, x: torch.export.export(Wrapped(model), (x,), strict=True).module(),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "inductor": lambda model, x: torch.compile(model, fullgraph=True),
}


@pytest.mark.parametrize(
    "tracer", [pytest.param(name, marks=[pytest.mark.slow] * (name == "inductor")) for name in TRACERS]
)
def test_a_tracer_keeps_the_kernels(really, tracer):
    model, reference = model_on(really)
    graph = TRACERS[tracer](model, torch.ones(8, device=really.device))
    x = torch.arange(8.0, device=really.device)
    same(graph(x), reference(x))


def test_a_module_whose_forward_is_jitted():
    class Layer(torch.nn.Module):
        gain = 2

        @tilelang.jit(target="cpu")
        def forward(self, A):
            A: T.Tensor((4,), "float32")
            B = T.empty((4,), "float32")
            with T.Kernel(4) as i:
                B[i] = A[i] * self.gain
            return B

    layer, x = Layer(), torch.arange(4.0)
    same(torch.export.export(layer, (x + 1,), strict=False).module()(x), x * 2)
    compiled = torch.compile(lambda x: layer(x + 1) + 1, backend="aot_eager")
    for layer.gain in (2, 3):
        same(compiled(x), (x + 1) * layer.gain + 1)


def test_a_dispatch_mode_sees_each_kernel_and_nothing_of_its_compile(really):
    seen = []

    class Listing(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.name())
            return func(*args, **kwargs or {})

    (model, reference), x = model_on(really), torch.arange(8.0, device=really.device)
    on_host = tilelang.compile(scale(), out_idx=2, target="cpu")
    array = x.cpu().numpy()
    with Listing():
        result, of_array = model(x), on_host(array, 2)
    same(result, reference(x))
    assert [name for name in seen if "tilewright" in name] == ["tilewright::call", *["tilewright::launch"] * 2]
    assert (of_array == array * 2).all()


def test_a_chosen_stream_under_a_mode(gpu):
    from torch.utils.flop_counter import FlopCounterMode

    kernel, x, stream = gpu.compile(scale(), out_idx=2), torch.zeros(64, device="cuda"), torch.cuda.Stream()
    kernel(x, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        x += 1
    with FlopCounterMode(display=False):
        y = kernel(x, 3, stream=stream.cuda_stream)
    torch.cuda.synchronize()
    same(y, x * 3)


def test_fake_and_meta_tensors_give_their_like(really):
    from torch._subclasses import FakeTensor, FakeTensorMode

    model, kernel = model_on(really)[0], really.compile(scale(), out_idx=2)
    with FakeTensorMode():
        fake = torch.empty(12, device=really.device)[4:]
        inside = model(fake)
    for result in (inside, kernel(fake, 2)):
        assert isinstance(result, FakeTensor) and result.shape == (8,) and result.device == fake.device
    result = model(torch.empty(12, device="meta")[3:])
    assert result.is_meta and result.shape == (9,)
    with pytest.raises(ArgumentError, match="input A expected a tensor of 1 axes"):
        kernel(torch.empty(2, 2, device="meta"), 2)


def test_function_transforms_see_the_kernel_or_raise():
    kernel, writing = tilelang.compile(scale(), 2, target="cpu"), tilelang.compile(scale(), target="cpu")
    x = torch.arange(8.0).view(2, 4)

    def in_place(row):
        result = torch.zeros_like(row)
        writing(row, 2, result)
        return result

    same(torch.func.functionalize(lambda row: kernel(row.clone().add_(1), 2))(x[0]), x[0] * 2 + 2)
    for function in (lambda row: kernel(row, 2), in_place):
        with pytest.raises(RuntimeError, match="Batching rule not implemented"):
            torch.vmap(function)(x)
    with pytest.raises(RuntimeError, match="unctionaliz"):
        torch.func.functionalize(in_place)(x[0])
    with pytest.raises(ArgumentError, match="autograd.Function"):
        torch.func.grad(lambda row: (kernel(row, 2) + row).sum())(x[0])


def test_distributed_tensors_work_or_are_refused(places):
    import torch.distributed as dist
    from torch.distributed._functional_collectives import AsyncCollectiveTensor, all_reduce
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    model, reference = model_on(places["cpu"])
    x = torch.arange(8.0)
    dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        pending = all_reduce(x, "sum", dist.group.WORLD)
        assert isinstance(pending, AsyncCollectiveTensor)
        same(model(pending), reference(x))
        with pytest.raises(ArgumentError, match="to_local"):
            model(DTensor.from_local(x, DeviceMesh("cpu", [0]), [Shard(0)]))
    finally:
        dist.destroy_process_group()


def test_a_kernel_that_a_graph_would_drop_is_refused():
    @T.prim_func
    def scatter(Table: T.Tensor((1,), T.ptr)):
        with T.Kernel(1):
            T.make_tensor(Table[0], (1,), "float32")[0] = 1

    kernel = tilelang.compile(scatter, target="cpu")
    with pytest.raises(ArgumentError, match="would drop it"):
        torch.export.export(Wrapped(lambda table: (kernel(table), table + 1)[1]), (torch.zeros(1, dtype=torch.int64),))


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_saved_program_carries_its_kernels(really, tmp_path, monkeypatch):
    model, reference = model_on(really)
    x = torch.arange(8.0, device=really.device)
    torch.export.save(torch.export.export(Wrapped(model), (x,)), tmp_path / "model.pt2")
    returning = really.compile(scale(), out_idx=2)
    torch.jit.trace(lambda x: returning(x, 3.0) + 1, x + 1).save(f"{tmp_path}/model.pt")
    with pytest.raises(ArgumentError, match="torch.jit.trace would drop"):
        torch.jit.trace(model, x)
    script = f"""
import torch, tilelang.jit.torch_ops
x = torch.arange(8.0, device="{really.device}")
assert torch.export.load(r"{tmp_path}/model.pt2").module()(x).tolist() == {reference(x).tolist()}
assert torch.equal(torch.jit.load(r"{tmp_path}/model.pt")(x), x * 3 + 1)
"""
    run_python(tmp_path, script)


def test_a_name_covers_the_options_and_the_edited_source(monkeypatch):
    monkeypatch.setattr(callback, "_registered", {})
    simulated = {"target": "cuda -arch=sm_80", "execution_backend": "simulator", "out_idx": 2}
    kernels = [tilelang.compile(scale(offset=17.0), **simulated, compile_flags=flags) for flags in (None, "-DUNUSED")]
    tilelang.register_cuda_postproc(lambda code, target: code.replace("17.0", "19.0"))
    kernels += [tilelang.compile(scale(offset=17.0), **simulated), tilelang.compile(add(), **simulated)]
    assert len({kernel.adapter.entry.name for kernel in kernels}) == 4
    program = torch.export.export(Wrapped(lambda x: kernels[2](x, 1.0)), (torch.ones(4),))
    monkeypatch.setattr(callback, "_registered", {})
    monkeypatch.setattr(kernel_names, "_in_graphs", {})  # as in another process
    assert program.module()(torch.ones(4)).tolist() == [20] * 4


def test_a_graph_without_a_definition_finds_its_kernel_by_contents_or_fails(monkeypatch):
    kernel = tilelang.compile(scale(offset=4.0), 2, target="cpu")
    graph = made_by_fx(lambda x: kernel(x, 1.0), torch.ones(4))
    monkeypatch.setattr(kernel_names, "_in_graphs", {})
    assert graph(torch.ones(4)).tolist() == [5] * 4
    monkeypatch.setattr(kernel_names, "_in_graphs", {})
    monkeypatch.setattr(kernel_names, "handled", {})
    with pytest.raises(ToolchainError, match="has not compiled"):
        graph(torch.ones(4))
