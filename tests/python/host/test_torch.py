"""Kernels on torch tensors: streams, graphs and torch.compile."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tilelang
import tilelang.language as T
from host_kernels import add, same, scale

torch = pytest.importorskip("torch")


def test_outputs_are_torch_tensors(really):
    kernel = really.compile(scale("bfloat16"), out_idx=2)
    x = torch.nn.Parameter(torch.randn(300, device=really.device).bfloat16())
    for part in (x, x[1:]):
        same(kernel(part, 2), part.detach() * 2)
    with pytest.raises(RuntimeError, match="A dtype expected bfloat16, but got float8_e5m2"):
        kernel(x.to(torch.float8_e5m2), 2)
    with pytest.raises(RuntimeError, match="scalar s expected float, but got Tensor"):
        kernel(x, torch.tensor(2.0))


def test_launches_follow_the_current_stream(gpu):
    kernel, x, stream = gpu.compile(scale(), out_idx=2), torch.zeros(4096, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):  # loading a kernel, or taking memory from the driver, may wait for the device
        torch.cuda.synchronize()
        torch.cuda._sleep(1)
        x += 0
        kernel(x, 1), kernel(x, 1)
    kernel(x, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(3_000_000_000)  # outlasts the host below, even on a busy machine
        x += 1
        first = kernel(x, 2)
    second = kernel(x, 3, stream=stream.cuda_stream)
    assert not stream.query()
    stream.synchronize()
    same(first + second, x * 5)


def test_even_a_first_launch_can_be_captured(gpu):
    kernel, x, graph = gpu.compile(scale(offset=5), out_idx=2), torch.zeros(513, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernel(kernel(x, 2)[1:], 3)
    x += 1
    graph.replay()
    same(y, torch.full_like(y, 26))


def use_once(place, *args):
    """Loads a kernel, queues it and drops it."""
    tilelang.cache.clear_memory_cache()
    return place.compile(scale(offset=7), out_idx=2)(*args)


def test_queued_and_captured_kernels_outlive_their_objects(gpu):
    x, graph = torch.ones(512, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = use_once(gpu, x, 2)
    torch.cuda._sleep(4_000_000_000)
    queued = [use_once(gpu, x, turn) for turn in range(80)]
    graph.replay()
    same(captured, x * 9)
    same(torch.stack(queued), x * torch.arange(7, 87, device="cuda")[:, None])


def test_unloading_spares_the_capture_of_another_thread(gpu):
    x, graph = torch.ones(512, device="cuda"), torch.cuda.CUDAGraph()
    y, stream = torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()

    def churn():
        for _ in range(80):
            tilelang.cache.clear_memory_cache()
            gpu.compile(scale())(x, 3, y, stream=stream.cuda_stream)

    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        doubled = x * 2
        pool.submit(churn).result()
    graph.replay()
    torch.cuda.synchronize()
    same(doubled + y, x * 5)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_inside_torch_compile(really, backend):
    returning, in_place = really.compile(scale(), out_idx=2), really.compile(add())
    lazy = tilelang.jit(out_idx=2, **really.options)(lambda offset: scale(offset=offset))

    @tilelang.jit(**really.options)
    def eager(A, by: T.float32, dtype=T.float32):
        n = T.const("n")
        A: T.Tensor((n,), dtype)
        B = T.empty((n,), dtype)
        with T.Kernel(n, threads=1) as i:
            B[i] = A[i] + by
        return B

    def model(x, block):
        total = torch.empty_like(block)
        in_place(block, block + 1, total)
        return eager(lazy(3)(returning(x + 1, 2.0), 4.0), by=0.5, dtype=T.float32) * 2, total

    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for length in (10, 300):
        x, block = (torch.randint(9, shape, device=really.device).float() for shape in ((length,), (4, 32)))
        same(compiled(x, block), ((((x + 1) * 2) * 4 + 3.5) * 2, block * 2 + 1))


def test_tuned_functions_inside_torch_compile(really, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tune = tilelang.autotune(configs={"threads": [32, 64]}, warmup=1, rep=1, ref_prog=lambda a: a + 3)

    @tune
    @tilelang.jit(**really.options)
    def eager(A, by, threads):
        n = T.const("n")
        A: T.Tensor((n,), "float32")
        B = T.empty((n,), "float32")
        with T.Kernel(1, threads=threads):
            for i in T.Parallel(n):
                B[i] = A[i] + by
        return B

    lazy = tune(tilelang.jit(**really.options)(lambda n, threads: eager.jit_impl.get_tir(by=3, threads=threads, n=n)))
    compiled = torch.compile(lambda x: lazy(len(x))(eager(x * 2, 3)), fullgraph=True, backend="aot_eager")
    for length in (10, 300):
        x = torch.randint(9, (length,), device=really.device).float()
        same(compiled(x), x * 2 + 6)
        assert eager.compile(x, 3).config["threads"] in (32, 64)
    assert len(eager._tuner_cache) == len(lazy._tuner_cache) == 2


def test_a_tensor_without_plain_memory_is_refused_by_name():
    kernel, x = tilelang.compile(add(), 2, target="cpu"), torch.ones(4, 32)
    for other in (x.to("meta"), x.to_sparse()):
        with pytest.raises(ValueError, match=r"^kernel add input B expected a tensor, but got one whose memory.*\)$"):
            kernel(x, other)


def test_a_negated_view_is_refused():
    @T.prim_func
    def main(A: T.StridedTensor((4,), (2,), "float32"), B: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            T.copy(A, B)

    kernel, z = tilelang.compile(main, 1, target="cpu"), torch.randn(4, dtype=torch.complex64)
    assert torch.equal(kernel(z.imag), z.imag)
    with pytest.raises(ValueError, match="input A .* negated view"):
        kernel(z.conj().imag)


def test_one_graph_serves_every_length_of_a_dynamic_kernel(really):
    kernel, graphs = really.compile(scale(), out_idx=2), []
    compiled = torch.compile(
        lambda x: kernel(x, 2.0)[1:],
        fullgraph=True,
        dynamic=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    for length in (10, 20, 333):
        x = torch.randn(length, device=really.device)
        same(compiled(x), x[1:] * 2)
    assert len(graphs) == 1


def test_inside_a_custom_op(really):
    kernel = really.compile(scale(), out_idx=2)

    @torch.library.custom_op(f"tilewright_tests::triple_{really.name}", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return kernel(x, 3)

    triple.register_fake(torch.empty_like)
    x = torch.randn(10, device=really.device)
    same(torch.compile(lambda x: triple(x) + 1, fullgraph=True, backend="aot_eager")(x), x * 3 + 1)
