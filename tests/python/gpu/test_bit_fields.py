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
        assert kernel.get_kernel_source().count("const unsigned fields") >= 5
