"""Quantised weights are unpacked several at a time, however the unpacking is spelled."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal


def field(word, place, bits):
    return word >> (place * bits) & (1 << bits) - 1


def signed_by_shifts(word, place, bits):
    raised = T.cast(T.cast(word >> place * bits, "uint8") << T.uint8(8 - bits), "uint8")
    return T.reinterpret(raised, "int8") >> T.int8(8 - bits)


# The kernel's spelling, and what it makes of the plain field.
SPELLINGS = {
    "plain": (field, lambda x, bits: x),
    "offset": (lambda w, p, bits: T.int32(field(w, p, bits)) - (1 << bits - 1), lambda x, bits: x - (1 << bits - 1)),
    "raised": (lambda w, p, bits: T.int32(field(w, p, bits)) + 3, lambda x, bits: x + 3),
    "flipped": (lambda w, p, bits: T.int32(field(w, p, bits)) ^ 1, lambda x, bits: x ^ 1),
    "signed": (signed_by_shifts, lambda x, bits: (x ^ 1 << bits - 1) - (1 << bits - 1)),
    # These wrap or mix bits, and must not be taken for fields.
    "wraps": (lambda w, p, bits: T.uint8(T.uint8(field(w, p, bits)) - T.uint8(1)), lambda x, bits: (x - 1) % 256),
    "holed": (lambda w, p, bits: T.int32(field(w, p, bits)) & 5, lambda x, bits: x & 5),
}


@pytest.mark.parametrize(
    ("storage", "bits", "dtype"),
    [
        ("uint8", 4, "int8"),
        ("int8", 2, "uint8"),
        ("int32", 4, "float16"),
        ("uint8", 4, "bfloat16"),
        ("uint8", 8, "float16"),
        ("uint64", 1, "int8"),
    ],
)
def test_each_spelling_gives_its_own_values(on_gpu, rng, storage, bits, dtype):
    per_word, length = np.dtype(storage).itemsize * 8 // bits, 1024

    @T.prim_func
    def main(W: T.Tensor((length // per_word,), storage), Y: T.Tensor((len(SPELLINGS), length), dtype)):
        with T.Kernel(1, threads=64):
            words = T.alloc_shared(W.shape, storage)
            T.copy(W, words)
            for row, (spelling, _) in enumerate(SPELLINGS.values()):
                for j in T.Parallel(length):
                    Y[row, j] = spelling(words[j // per_word], j % per_word, bits)

    packed = rng.integers(0, 256, length * bits // 8, np.uint8)
    fields = (packed[:, None].astype(int) >> np.arange(0, 8, bits) & (1 << bits) - 1).ravel()
    y = np.zeros((len(SPELLINGS), length), getattr(ml_dtypes, dtype, dtype))
    kernel = on_gpu.compile(main)
    on_gpu.run(kernel, packed.view(storage), y)
    assert_array_equal(y, [meaning(fields, bits).astype(y.dtype) for _, meaning in SPELLINGS.values()])
    if on_gpu.kind == "cuda" and storage != "uint64":
        source = kernel.get_kernel_source()
        assert source.count("const unsigned fields") + source.count("__byte_perm") >= 5


def fed_to_a_gemm(spelling, storage, dtype, depth=128, steps=2, rows=64):
    per_word = np.dtype(storage).itemsize * 2

    @T.prim_func
    def main(
        W: T.Tensor((rows, steps * depth // per_word), storage),
        X: T.Tensor((16, steps * depth), dtype),
        Y: T.Tensor((rows, 16), "float32"),
    ):
        with T.Kernel(1, threads=2 * rows):
            words, x = T.alloc_shared((rows, depth // per_word), storage), T.alloc_shared((16, depth), dtype)
            weights, y = T.alloc_fragment((rows, depth), dtype), T.alloc_fragment((rows, 16), "float32")
            T.clear(y)
            for step in T.Pipelined(steps, num_stages=3):
                T.copy(W[0, step * depth // per_word], words)
                T.copy(X[0, step * depth], x)
                for i, j in T.Parallel(rows, depth):
                    weights[i, j] = spelling(words[i, j // per_word], j % per_word, 4)
                T.gemm(weights, x, y, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            T.copy(y, Y)

    return main


def check_product(place, rng, program, meaning, storage, dtype, rows, length):
    packed = rng.integers(0, 256, (rows, length // 2), np.uint8)
    fields = (packed[..., None].astype(int) >> [0, 4] & 15).reshape(rows, length)
    x, y = rng.integers(-2, 3, (16, length)), np.zeros((rows, 16), np.float32)
    kernel = place.compile(program)
    place.run(kernel, packed.view(storage), x.astype(getattr(ml_dtypes, dtype, dtype)), y)
    assert_array_equal(y, meaning(fields, 4) @ x.T)
    return kernel


@pytest.mark.parametrize(
    ("name", "storage", "dtype", "depth", "is_wide"),
    [
        *((name, "uint8", "float16", 128, name not in ("wraps", "holed")) for name in SPELLINGS),
        *(("offset", storage, "float16", 64, True) for storage in ("int8", "int16", "uint16", "int32", "uint32")),
        ("plain", "uint8", "float16", 16, False),
        ("plain", "uint8", "bfloat16", 128, False),
    ],
)
def test_lanes_pick_their_bytes_from_whole_words(on_gpu, rng, name, storage, dtype, depth, is_wide):
    spelling, meaning = SPELLINGS[name]
    program = fed_to_a_gemm(spelling, storage, dtype, depth)
    kernel = check_product(on_gpu, rng, program, meaning, storage, dtype, 64, 2 * depth)
    if on_gpu.name in ("sim", "cuda"):
        assert ("words_words" in kernel.get_kernel_source()) == is_wide
        assert ("__byte_perm" in kernel.get_kernel_source()) == is_wide


@pytest.mark.parametrize("steps", [3, 9])
def test_a_long_loop_around_a_narrow_gemm_is_unrolled(on_hopper, rng, steps):
    program = fed_to_a_gemm(field, "uint8", "float16", 256, steps, rows=256)
    kernel = check_product(on_hopper, rng, program, SPELLINGS["plain"][1], "uint8", "float16", 256, 256 * steps)
    assert ("#pragma unroll 4" in kernel.get_kernel_source()) == (steps == 9)
