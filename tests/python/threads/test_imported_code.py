"""Loads run ahead of a call of imported C++ only if it is proved to be plain arithmetic."""

import pytest
import tilelang
import tilelang.language as T
from tilelang.quantize import get_lop3_intrin_group, get_mxfp_intrin_group


def source_with(code, in_loop=False, arch="sm_90a", name="f"):
    @T.prim_func
    def main(A: T.Tensor((128, 512), "float16"), Flag: T.Tensor((1,), "int32"), C: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=128):
            T.import_source(code)
            a, c = T.alloc_shared((128, 64), "float16"), T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            if not in_loop:
                T.call_extern("handle", name, T.access_ptr(Flag[0], "r"))
            for k in T.Pipelined(8, num_stages=2):
                if in_loop:
                    T.call_extern("handle", name, T.access_ptr(Flag[0], "r"))
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    return tilelang.lower(main, f"cuda -arch={arch}").kernel_source


def has_producer(code, **options):
    return "cp.async.bulk.tensor.2d.shared" in source_with(code, **options)


def function(body, before=""):
    return f"{before}\n__device__ void f(const int* p) {{ {body} }}"


OPAQUE = {
    "volatile": function("for (int i = 0; *(volatile int*)p == 0; ++i) {}"),
    "plain wait": function("while (*p == 0) {}"),
    "wait in a for": function("for (;;) if (*p) break;"),
    "through a helper": function("g(p);", "__device__ int g(const int* p) { return __ldcv(p); }"),
    "through a macro": function("for (int i = 0; *(V int*)p == 0; ++i) {}", "#define V vola\\\ntile"),
    "through a type": function("for (int i = 0; *(word*)p == 0; ++i) {}", "typedef volatile int word;"),
    "through a constructor": function("S s;", "struct S { __device__ S() { __nanosleep(9); } };"),
    "through an operator": function("half a; a % a;", "__device__ int operator%(half a, half b) { __threadfence(); }"),
    "through a pointer": function("auto g = __threadfence; g();"),
    "pasted": function("J(__thread, fence)();", "#define J(a, b) a##b"),
    "assembly load": function(
        'int v; asm volatile("mov.b32 %0, 0; " "ld.relaxed.gpu.b32 %0, [%1];" : "=r"(v) : "l"(p));'
    ),
    "special register": function('int v; asm("mov.u32 %0, %%nctaid.x;" : "=r"(v));'),
    "assembly in a macro": function("asm volatile(WAIT);", '#define WAIT "griddepcontrol.wait;"'),
    "block index": function("int v = 2 * blockIdx.x;"),
    "device variable": function("for (int i = 0; flag == 0; ++i) {}", "__device__ int flag = 0;"),
    "static variable": function("static int calls = 0; ++calls;"),
    "only declared": "__device__ void f(const int* p);",
    "in a header": function("", "#include <my_own.h>"),
    "named in a comment": "// f is elsewhere",
}

HARMLESS = {
    "words in names": function("int shared_exponent = *p, unsynced = 1; /* __syncthreads() */"),
    "unused neighbour": function("", "__device__ void g() { __syncthreads(); }"),
    "assembly": function(
        'uint h[2], m; asm volatile("{ .reg .b32 t; lop3.b32 t, %1, 1, 2, 0xea;\\n" "sub.f16x2 %0, t, %1; }"'
        ' : "=r"(h[0]) : "r"(m));'
    ),
    "helpers and tables": function(
        "Pair q; q.low = lib::twice<float, 2>(__half2float(__float2half_rn(LEVELS[LOW(*p)])));",
        """#include <cuda_fp16.h>
        #define LOW(x) ((x) & 1)
        __constant__ float LEVELS[2] = {-1.f, 1e-3f};
        struct Pair { float low, high; };
        namespace lib {
        template <typename V, int N = 1> static __device__ __forceinline__ V twice(V v) { return V(N) * fabsf(v); }
        }""",
    ),
    "union": function(
        "union { uint bits; float real; } u; u.bits = *p; auto g = [&](int k) { return u.real * k; }; g(1);"
    ),
}


@pytest.mark.parametrize("kind", OPAQUE)
def test_code_that_may_wait_keeps_the_loads_behind_it(kind):
    assert not has_producer(OPAQUE[kind])


@pytest.mark.parametrize("kind", HARMLESS)
def test_arithmetic_keeps_the_producer(kind):
    assert has_producer(HARMLESS[kind], in_loop=True)


@pytest.mark.parametrize(
    "decoder",
    [get_lop3_intrin_group("float16", with_scaling=True, with_zeros=True), get_mxfp_intrin_group(use_twiddling=True)],
    ids=["int4", "fp4"],
)
def test_our_decoders_keep_the_producer(decoder):
    assert has_producer(decoder["c_source"], in_loop=True, name=decoder["func_name"])


@pytest.mark.parametrize(("code", "is_ahead"), [(OPAQUE["volatile"], False), (HARMLESS["assembly"], True)])
def test_a_wait_in_a_loop_keeps_each_trips_copy_behind_it(code, is_ahead):
    body = source_with(code, in_loop=True, arch="sm_80").partition("main_kernel")[2]
    assert (body.index("cp_async") < body.index(" f(")) == is_ahead
    assert ("__restrict__ A" in body) == is_ahead
