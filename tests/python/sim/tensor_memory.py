"""What the tests of tcgen05 share: wrappers of its instructions, and the manual's layouts in shared memory."""

import ml_dtypes
import numpy as np

# `GROUP` is the kernel's cta_group. It reaches the instructions' names as a constant operand.
TCGEN05 = r"""
#define TC(text, ...) asm volatile("tcgen05." text ";" :: "n"(GROUP), ##__VA_ARGS__ : "memory")
DEVICE void alloc(void* to, int columns) {
  TC("alloc.cta_group::%0.sync.aligned.shared::cta.b32 [%1], %2", "r"(at(to)), "r"(columns));
}
DEVICE void dealloc(u32 address, int columns) {
  TC("dealloc.cta_group::%0.sync.aligned.b32 %1, %2", "r"(address), "r"(columns));
}
DEVICE void commit(void* bar) {
  TC("commit.cta_group::%0.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%1], %2",
     "r"(at(bar)), "h"(2 * GROUP - 1));
}
DEVICE void before() { TC("fence::before_thread_sync"); }
DEVICE void after() { TC("fence::after_thread_sync"); }
DEVICE void wait_loads() { TC("wait::ld.sync.aligned"); }
DEVICE void wait_stores() { TC("wait::st.sync.aligned"); }
DEVICE void load(u32 address, u32* to) {
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]), "=r"(to[4]), "=r"(to[5]), "=r"(to[6]),
                 "=r"(to[7]) : "r"(address));
}
DEVICE void store(u32 address, const u32* v) {
  TC("st.sync.aligned.32x32b.x8.b32 [%1], {%2, %3, %4, %5, %6, %7, %8, %9}", "r"(address), "r"(v[0]), "r"(v[1]),
     "r"(v[2]), "r"(v[3]), "r"(v[4]), "r"(v[5]), "r"(v[6]), "r"(v[7]));
}
DEVICE u32 quarter() { return threadIdx.x / 32 % 4 * 32 << 16; }
"""

TYPES = {
    "f16": (np.float16, 16, 0),
    "bf16": (ml_dtypes.bfloat16, 16, 1),
    "tf32": (np.float32, 32, 2),
    "u8": (np.uint8, 8, 0),
    "s8": (np.int8, 8, 1),
    "e4m3": (ml_dtypes.float8_e4m3fn, 8, 0),
    "e5m2": (ml_dtypes.float8_e5m2, 8, 1),
    "e2m3": (ml_dtypes.float6_e2m3fn, 6, 3),
    "e3m2": (ml_dtypes.float6_e3m2fn, 6, 4),
    "e2m1": (ml_dtypes.float4_e2m1fn, 4, 5),
}  # NumPy's type, the width, and the number in an instruction descriptor


def small_numbers(rng, name, *shape):
    """Numbers whose products add up exactly."""
    return rng.integers(0 if name == "u8" else -3, 4, shape).astype(np.float32).astype(TYPES[name][0])


def packed(values, bits, padded=False):
    """The bytes of each row. Narrow elements lie side by side, and `padded` fills each 16 of them up to 16 bytes."""
    raw = np.ascontiguousarray(values).view(np.uint8)
    if bits >= 8:
        return raw
    groups = np.unpackbits(raw[..., None], axis=-1, bitorder="little")[..., :bits].reshape(len(raw), -1, 16 * bits)
    if padded:
        groups = np.pad(groups, [(0, 0), (0, 0), (0, 128 - 16 * bits)], constant_values=1)
    return np.packbits(groups, axis=-1, bitorder="little").reshape(len(raw), -1)


def in_bytes(values, bits):
    """One element to a byte, as the kinds f8f6f4 and mxf8f6f4 have them outside shared memory."""
    return np.ascontiguousarray(values).view(np.uint8) << (2 if bits == 4 else 0)


def place(image, start, rows, swizzle, mn_major=False, wide_atoms=False):
    """Writes rows of bytes into `image` in a canonical layout of the manual, and returns their descriptor.

    Its addresses count from the start of the image. The atoms lie apart, so that each stride matters.
    """
    width, height = swizzle or 16, 4 if wide_atoms else 8
    across = 2 * height * width
    down = across * -(-rows.shape[1] // width) + 1024
    row, byte = np.indices(rows.shape)
    address = start + row // height * down + row % height * width + byte // width * across + byte % width
    address ^= (address >> 7 & 3) << 5 if wide_atoms else (address >> 7 & width // 16 - 1) << 4
    image[address] = rows
    leading, stride = (down, across) if mn_major and not swizzle else (across, down)
    mode = 1 if wide_atoms else {0: 0, 128: 2, 64: 4, 32: 6}[swizzle]
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | 1 << 46 | mode << 61
