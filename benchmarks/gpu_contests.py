"""The examples' kernels against NVIDIA's libraries, and against a plain copy where memory is the limit."""

import functools

import kernels
import tilelang
import tilelang.language as T
import torch
from attention import attention
from attention_backward import attention_backward
from quickstart import matmul
from race import Contest, require_close
from rms_norm import rms_norm
from softmax import softmax
from torch.nn.attention import SDPBackend, sdpa_kernel


def normal(*shape, dtype="float16"):
    return torch.randn(shape, device="cuda").to(getattr(torch, dtype))


def checked(ours, inputs, expected, tolerance=5e-3):
    """A launch of each kernel, once it has given the expected result."""
    launches = {}
    for name, kernel in ours.items():
        result = torch.full(expected.shape, torch.nan, device="cuda").to(expected.dtype)
        launches[name] = functools.partial(kernel, *inputs, result)
        launches[name]()
        require_close(name, result, expected, tolerance)
    return launches


def gemm(m, n, k, dtype="float16", b_transposed=False):
    a, b = normal(m, k, dtype=dtype), normal(*((n, k) if b_transposed else (k, n)), dtype=dtype)
    right = b.T if b_transposed else b
    expected = a @ right
    tiles = [(128, 256, 4, 256), (256, 128, 4, 256)] + [(128, 128, 6, 256)] * (m * n <= 1 << 23)
    ours = {
        f"{tile_m}x{tile_n}": matmul(m, n, k, tile_m, tile_n, 64, stages, threads, dtype, b_transposed)
        for tile_m, tile_n, stages, threads in tiles
    }
    rival = functools.partial(torch.matmul, a, right, out=torch.empty_like(expected))
    return Contest({"cuBLAS": rival, **checked(ours, (a, b), expected, 1e-2)}, 2 * m * n * k, "FLOP")


def attention_forward(batch, heads, length, dim, causal):
    inputs = [normal(batch, heads, length, dim) for _ in range(3)]

    def rival():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal)

    tiles = [(128, 128, 256)] + [(192, 128, 384), (64, 128, 128)] * (dim == 64)
    ours = {
        f"{queries}x{keys}": attention(batch, heads, length, dim, causal, queries, keys, threads=threads)
        for queries, keys, threads in tiles
    }
    work = 4 * batch * heads * length * length * dim / (2 if causal else 1)
    return Contest({"cuDNN": rival, **checked(ours, inputs, rival())}, work, "FLOP")


def by_rows(factory, reference, width, *extra_shapes):
    """A kernel that reads and writes 1 GiB of float16."""
    x = normal((1 << 29) // width, width)
    inputs = [x, *(normal(*shape) for shape in extra_shapes)]
    ours = {f"{threads} threads": factory(*x.shape, threads=threads) for threads in (128, 256, 512)}
    rival = functools.partial(torch.empty_like(x).copy_, x)
    return Contest({"copy": rival, **checked(ours, inputs, reference(*inputs))}, 2 * x.nbytes, "B")


def gemm_fp8(size):
    a, b = (normal(size, size, dtype="float8_e4m3fn") for _ in range(2))
    one = torch.ones((), device="cuda")
    rival = functools.partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    ours = {
        f"{m}x{n}": matmul(size, size, size, m, n, 128, 4, 256, "float8_e4m3fn", True, "bfloat16")
        for m, n in ((128, 256), (256, 128))
    }
    return Contest({"cuBLASLt": rival, **checked(ours, (a, b), rival(), 1e-2)}, 2 * size**3, "FLOP")


def attention_gradients(batch, heads, length, dim, causal):
    q, k, v = (normal(batch, heads, length, dim).requires_grad_() for _ in range(3))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    d_out = normal(*out.shape)
    rival = functools.partial(torch.autograd.grad, out, (q, k, v), d_out, retain_graph=True)
    inputs = [x.detach() for x in (q, k, v, out)]
    mask = torch.full((length, length), -torch.inf if causal else 0.0, device="cuda").triu(1)
    pairs = zip(inputs[0].flatten(0, 1), inputs[1].flatten(0, 1), strict=True)
    log_sum = torch.stack([(x.float() @ y.float().T / dim**0.5 + mask).logsumexp(-1) for x, y in pairs])
    launches = {"cuDNN": rival}
    for queries, keys, stages in [(64, 128, 3)] + [(128, 128, 2), (64, 64, 2)] * (dim == 64):
        results = [torch.full_like(d_out, torch.nan) for _ in range(3)]
        kernel = attention_backward(batch, heads, length, dim, causal, queries, keys, stages, 2 * keys)
        launch = launches[f"{queries}x{keys}"] = functools.partial(
            kernel, *inputs, log_sum.view(out.shape[:3]), d_out, *results
        )
        launch()
        for result, expected in zip(results, rival(), strict=True):
            require_close("a gradient", result.flatten(2), expected.flatten(2), 1e-2)
    return Contest(launches, 10 * batch * heads * length * length * dim / (2 if causal else 1), "FLOP")


def streaming(factory, reference):
    """A kernel that reads 1 GiB of float16, against a copy of as many bytes as it reads and writes."""
    x = normal(1 << 16, 1 << 13)
    expected = reference(x)
    moved = x.nbytes + expected.nbytes
    source = torch.empty(moved // 2, dtype=torch.uint8, device="cuda").random_()
    rival = functools.partial(torch.empty_like(source).copy_, source)
    return Contest({"copy": rival, **checked({"ours": factory(*x.shape)}, (x,), expected, 2e-2)}, moved, "B")


def against_itself(name, rival_kernel, kernel, inputs, result_shape, work, unit="FLOP"):
    expected = torch.empty(result_shape, dtype=torch.float16, device="cuda")
    rival = functools.partial(rival_kernel, *inputs, expected)
    rival()
    return Contest({name: rival, **checked({"ours": kernel}, inputs, expected)}, work, unit)


def with_dynamic_sizes(factory, sizes, dynamic, input_shapes, work, unit="FLOP"):
    """The same kernel with the sizes at the positions `dynamic` left to run time."""
    symbols = [T.dynamic(f"size{i}") if i in dynamic else size for i, size in enumerate(sizes)]
    kernel = tilelang.compile(factory.get_tir(*symbols), pass_configs=factory.pass_configs)
    inputs = [normal(*shape) for shape in input_shapes]
    return against_itself("static", factory(*sizes), kernel, inputs, input_shapes[0], work, unit)


def variant(program, input_shapes, work):
    """A kernel that no pass was written for, with and without the scheduling steps."""
    fast_math = {"tl.enable_fast_math": True}
    steps = ("staged_epilogue", "rasterization", "loop_rotation", "mask_skipping", "persistent_blocks")
    plain = tilelang.compile(program(), pass_configs={**fast_math, **{f"tw.disable_{step}": True for step in steps}})
    inputs = [normal(*shape) for shape in input_shapes]
    return against_itself(
        "unscheduled", plain, tilelang.compile(program(), pass_configs=fast_math), inputs, input_shapes[0], work
    )


def contests():
    """Each contest's name, and a function that sets it up."""
    for size in (2048, 4096, 8192):
        yield f"gemm fp16 {size}^3", functools.partial(gemm, size, size, size)
    yield "gemm bf16 4096^3", functools.partial(gemm, 4096, 4096, 4096, "bfloat16")
    for m, n, k, dtype in [
        (8192, 8192, 8192, "bfloat16"),
        (4096, 14336, 4096, "bfloat16"),
        (4096, 4096, 14336, "bfloat16"),
        (8192, 8192, 1024, "float16"),
        (3000, 8192, 4096, "float16"),
    ]:
        yield f"gemm {dtype.replace('loat', '')} {m}x{n}x{k} B(n,k)", functools.partial(gemm, m, n, k, dtype, True)
    for dim in (128, 64):
        for batch, length in ((16, 1024), (4, 4096), (1, 16384)):
            for causal in (False, True):
                name = f"attention {batch}x32x{length}x{dim} {'causal' if causal else 'full'}"
                yield name, functools.partial(attention_forward, batch, 32, length, dim, causal)

    def normalized(x, gain):
        return torch.nn.functional.rms_norm(x, gain.shape, gain, 1e-6)

    for width in (4096, 8192):
        yield f"rms_norm 1 GiB x{width}", functools.partial(by_rows, rms_norm, normalized, width, (width,))
        yield f"softmax 1 GiB x{width}", functools.partial(by_rows, softmax, lambda x: x.softmax(-1), width)
    yield "cast 1 GiB", functools.partial(streaming, kernels.cast, lambda x: x.bfloat16())
    yield "quantise 1 GiB", functools.partial(streaming, kernels.quantize, kernels.quantized)
    yield "transpose 1 GiB", functools.partial(streaming, kernels.transpose, lambda x: x.T.contiguous())

    for size in (4096, 8192):
        yield f"fp8 gemm {size}^3", functools.partial(gemm_fp8, size)
    for dim in (128, 64):
        for causal in (False, True):
            name = f"backward 4x16x4096x{dim} {'causal' if causal else 'full'}"
            yield name, functools.partial(attention_gradients, 4, 16, 4096, dim, causal)

    square, heads, rows = (4096, 4096), (4, 32, 4096, 128), (1 << 17, 4096)
    products, scores = 2 * 4096**3, 4 * 4 * 32 * 4096 * 4096 * 128
    yield "dynamic gemm", functools.partial(with_dynamic_sizes, matmul, (4096,) * 3, (0, 1, 2), [square] * 2, products)
    yield "dynamic attention", functools.partial(with_dynamic_sizes, attention, heads, (0, 1, 2), [heads] * 3, scores)
    yield (
        "dynamic rms_norm",
        functools.partial(with_dynamic_sizes, rms_norm, rows, (0,), [rows, rows[1:]], 1 << 31, "B"),
    )
    for kind, share in (("bias", 1), ("soft cap", 1), ("window", 1 / 4)):
        program = functools.partial(kernels.attention_variant, *heads, kind)
        yield (
            f"variant attention, {kind}",
            functools.partial(variant, program, [heads] * 3 + [heads[1:3]], scores * share),
        )
    program = functools.partial(kernels.gemm_with_epilogue, 4096)
    yield "variant gemm, bias and SiLU", functools.partial(variant, program, [square, square, square[:1]], products)
