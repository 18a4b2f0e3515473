"""What each tcgen05 instruction computes. One kernel fills shared and tensor memory from images, runs the
instruction that an argument picks, and gives tensor memory back.
"""

import ml_dtypes
import numpy as np
import pytest
from bare_cuda import aligned, fault_of, run, zeros
from tensor_memory import TCGEN05, TYPES, in_bytes, packed, place, small_numbers

COLUMNS, SHARED_BYTES = 128, 64 << 10
A_COLUMN, A_SCALES, B_SCALES = 96, 104, 112
B_START = 48 << 10

KINDS = ["f16", "tf32", "f8f6f4", "i8"]
SCALED = [
    "mxf8f6f4.block_scale",
    "mxf4.block_scale",
    "mxf4nvf4.block_scale.scale_vec::4X",
    "mxf4nvf4.block_scale.block32",
]
COPIES = {
    "128x256b": np.arange(128),
    "128x128b": np.arange(128),
    "64x128b.warpx2::02_13": np.r_[0:64, 0:64],
    "64x128b.warpx2::01_23": np.r_[0:32, 0:32, 32:64, 32:64],
    "32x128b.warpx4": np.r_[0:32, 0:32, 0:32, 0:32],
    "128x128b.b8x16.b4x16_p64": np.arange(128),
    "128x128b.b8x16.b6x16_p32": np.arange(128),
}  # the row that each lane gets


def product_text(kind, a_in_tensor_memory=False, ws=False, tail="%8"):
    a = "[%2]" if a_in_tensor_memory else "%3"
    return f"mma{'.ws' * ws}.cta_group::%0.kind::{kind} [%1], {a}, %4, %5, {'[%6], [%7], ' * (kind in SCALED)}{tail}"


MASKED = product_text("f16", tail="{1, 0, 0, 0x80000000}, %8, 2")
INSTRUCTIONS = [
    *(product_text(kind, a) for kind in KINDS + SCALED for a in (False, True)),
    *(product_text("f16", a, ws=True) for a in (False, True)),
    *(f"cp.cta_group::%0.{shape} [%1], %3" for shape in COPIES),
    MASKED,
]
CASES = "\n".join(f'if (which == {i}) TC("{text}", OPERANDS);' for i, text in enumerate(INSTRUCTIONS))
SOURCE = f"""{TCGEN05}
#define OPERANDS "r"(base + (lane << 16)), "r"(base + (lane << 16) + {A_COLUMN}), "l"(a + at(smem) / 16), \\
  "l"(b + at(smem) / 16), "r"(description), "r"(base + {A_SCALES}), "r"(base + {B_SCALES}), "r"(accumulate)
KERNEL(const uint4* Shared, u32* Cells, int which, u64 a, u64 b, u32 description, int accumulate, int lane) {{
  __shared__ u64 done;
  __shared__ u32 slot;
  const int t = threadIdx.x, pieces = {SHARED_BYTES} / 16;
  if (t < 32) alloc(&slot, {COLUMNS});
  if (t == 0) init(&done, 1);
  for (int i = t; i < pieces; i += 128) ((uint4*)smem)[i] = Shared[blockIdx.x * pieces + i];
  proxy_fence();
  __syncthreads();
  const u32 base = slot;
  u32* row = Cells + (blockIdx.x * 128 + t) * {COLUMNS};
  for (int i = 0; i < {COLUMNS}; i += 8) store(base + quarter() + i, row + i);
  wait_stores(), before(), cluster_sync(), after();
  if (blockIdx.x == 0 && t == 0) {{
    {CASES}
    commit(&done);
  }}
  wait(&done, 0), after();
  for (int i = 0; i < {COLUMNS}; i += 8) load(base + quarter() + i, row + i);
  wait_loads(), cluster_sync();
  if (t < 32) dealloc(base, {COLUMNS});
}}"""


def execute(text, arguments, **how):
    group = len(arguments["Cells"])
    arguments["which"] = INSTRUCTIONS.index(text)
    how = (
        dict(arch="sm_100a", flags=[f"-DGROUP={group}"], grid=group, cluster=group, block=128, shared=SHARED_BYTES)
        | how
    )
    run(SOURCE, arguments, **how)
    return arguments["Cells"]


def blank(group=1):
    images = dict(Shared=zeros(group, SHARED_BYTES, dtype=np.uint8), Cells=zeros(group, 128, COLUMNS, dtype=np.uint32))
    return images | dict(which=0, a=np.uint64(0), b=np.uint64(0), description=np.uint32(0), accumulate=1, lane=0)


class Product:
    """Random operands in their places, and what the accumulator must then hold."""

    def __init__(
        self, kind="f16", a="f16", b=None, d=np.float32, m=128, n=32, *, group=1, swizzle=0, a_major="k", b_major="k",
        ws=False, lane=0, flags=0, scale_type="ue8m0", scale_bytes=(0, 0),
    ):  # fmt: skip
        rng, b = np.random.default_rng(0), b or a
        pads, rows = "f8f6f4" in kind, m // group
        k = 32 if pads else 256 // TYPES[a][1]
        left, right = small_numbers(rng, a, m, k), small_numbers(rng, b, n, k)
        self.text, self.arguments = product_text(kind, a_major == "tensor", ws), blank(group)
        self.dtype, self.start = np.dtype(d), rng.integers(-9, 9, (m, n)).astype(d)
        cells = self.arguments["Cells"]

        # The layouts of D: "Data Path Layout Organization" in the manual.
        row, column = np.indices((m, n))
        uses_half, part = rows == 64 and group == 1 and not ws, n * rows // 128
        lanes = lane + row // 16 * 32 + row % 16 if uses_half else row % rows + column // part * rows
        self.places = row // rows, lanes, column if uses_half else column % part
        cells[self.places] = self.start.view(f"u{self.dtype.itemsize}")

        for name, values, type_name, major, start in ("a", left, a, a_major, 0), ("b", right, b, b_major, B_START):
            bits = TYPES[type_name][1]
            if major == "tensor":
                words = (in_bytes(values, bits) if pads else packed(values, bits)).view(np.uint32)
                cells[row // rows, lanes, A_COLUMN : A_COLUMN + 8] = words[row]
                continue
            for image, own in zip(self.arguments["Shared"], np.split(values, group), strict=True):
                data = packed(own.T if major == "mn" else own, bits, pads)
                descriptor = place(image, start, data, swizzle, major == "mn", major == "mn" and bits == 32)
            self.arguments[name] = np.uint64(descriptor)

        left, right = left.astype(float), right.astype(float)
        numbers = [1, 1] if kind.startswith("mxf4") else [TYPES[a][2], TYPES[b][2]]
        flags |= numbers[0] << 7 | numbers[1] << 10 | (a_major == "mn") << 15 | (b_major == "mn") << 16
        if kind in SCALED:
            count = 1 if pads else 4 if "4X" in kind else 2
            flags |= (scale_type == "ue8m0") << 23 | scale_bytes[0] << 29 | scale_bytes[1] << 4
            codes = [self.scale(rng, values, count, scale_type) for values in (left, right)]
            for block, quarter in np.ndindex(group, 4):
                own = codes[0][block * rows :][:rows], codes[1][quarter * 32 // rows * part :][:part]
                for first, byte, scales in zip((A_SCALES, B_SCALES), scale_bytes, own, strict=True):
                    i, s = np.indices(scales.shape)
                    cells.view(np.uint8)[block, 32 * quarter + i % 32, 4 * (first + i // 32) + byte + s] = scales
        else:
            flags |= ["float16", "float32", "int32"].index(self.dtype.name) << 4
        self.arguments |= dict(description=np.uint32(flags | n >> 3 << 17 | m >> 4 << 24), lane=lane)
        self.product = left @ right.T

    @staticmethod
    def scale(rng, values, count, scale_type):
        """Scales `values` in place, and returns the codes of the scales."""
        dtype, choices = (
            (ml_dtypes.float8_e8m0fnu, [0.5, 1, 4]) if scale_type == "ue8m0" else (TYPES["e4m3"][0], [0.75, 1, 5])
        )
        scales = rng.choice(choices, (len(values), count))
        values *= np.repeat(scales, values.shape[1] // count, axis=1)
        return scales.astype(dtype).view(np.uint8)

    def check(self, expected=None):
        """No other cell may change."""
        cells = self.arguments["Cells"].copy()
        expected = self.start + self.product if expected is None else expected
        cells[self.places] = expected.astype(self.dtype).view(f"u{self.dtype.itemsize}")
        np.testing.assert_array_equal(execute(self.text, self.arguments), cells)


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("major", ["k", "mn"])
@pytest.mark.parametrize("kind, name", [("f16", "bf16"), ("f8f6f4", "e4m3")])
def test_each_descriptor_mode(kind, name, major, swizzle):
    Product(kind, name, swizzle=swizzle, a_major=major, b_major=major).check()


def test_mn_major_tf32_has_a_swizzle_of_its_own():
    Product("tf32", "tf32", swizzle=128, a_major="mn", b_major="mn").check()


@pytest.mark.parametrize("a_major", ["k", "tensor"])
@pytest.mark.parametrize(
    "kind, a, b, d",
    [
        ("f16", "f16", "f16", np.float16),
        ("tf32", "tf32", "tf32", np.float32),
        ("i8", "u8", "s8", np.int32),
        ("f8f6f4", "e2m1", "e5m2", np.float32),
        ("f8f6f4", "e3m2", "e2m1", np.float16),
        ("f8f6f4", "e2m3", "e3m2", np.float32),
    ],
)
def test_each_type(kind, a, b, d, a_major):
    Product(kind, a, b, d, a_major=a_major).check()


@pytest.mark.parametrize("a_major", ["k", "tensor"])
@pytest.mark.parametrize(
    "how",
    [
        dict(m=64),
        dict(m=64, lane=16),
        dict(m=64, ws=True),
        dict(m=32, ws=True),
        dict(m=256, group=2),
        dict(m=128, group=2),
    ],
    ids=str,
)
def test_each_layout_of_the_accumulator(how, a_major):
    Product(n=64, a_major=a_major, **how).check()


@pytest.mark.parametrize("m, group, a_major", [(128, 1, "k"), (128, 1, "tensor"), (256, 2, "k"), (128, 2, "k")])
@pytest.mark.parametrize(
    "kind, a, scale_type, scale_bytes",
    [
        (SCALED[0], "e4m3", "ue8m0", (3, 1)),
        (SCALED[1], "e2m1", "ue8m0", (0, 2)),
        (SCALED[2], "e2m1", "ue4m3", (0, 0)),
        (SCALED[3], "e2m1", "ue8m0", (2, 0)),
    ],
)
def test_block_scales(kind, a, scale_type, scale_bytes, m, group, a_major):
    how = dict(group=group, a_major=a_major, scale_type=scale_type, scale_bytes=scale_bytes)
    Product(kind, a, "e2m1", m=m, n=80, **how).check()


def test_clearing_negating_saturating_and_masking():
    cleared = Product(flags=1 << 13)
    cleared.arguments["accumulate"] = 0
    cleared.check(0 - cleared.product)

    full = Product("i8", "s8", d=np.int32, flags=1 << 3)
    full.arguments["Cells"][full.places] = 2**31 - 5
    full.check(np.minimum(2**31 - 5 + full.product, 2**31 - 1))

    masked = Product()
    masked.text = MASKED
    masked.check(np.vstack([masked.start[:1], (masked.start / 4 + masked.product)[1:-1], masked.start[-1:]]))


@pytest.mark.parametrize(
    "argument, flipped, problem",
    [
        ("a", 1 << 46, "bits 46 to 48 must hold 1"),
        ("b", 3 << 61, "its swizzle does not exist"),
        ("b", 1 << 61, "is for MN-major tf32"),
        ("description", 1 << 6, "a reserved bit is set"),
        ("description", 1 << 7, "its types do not go with the instruction's kind"),
        ("description", 2 << 24, "no shape with M = 160 and N = 32"),
        ("description", 16 << 17, "out-of-bounds access"),
        ("lane", 16, "cannot start at lane 16"),
    ],
)
def test_what_the_hardware_would_refuse(argument, flipped, problem):
    case = Product()
    case.arguments[argument] ^= type(case.arguments[argument])(flipped)
    assert problem in fault_of(execute, case.text, case.arguments)


def test_scales_must_be_in_every_quarter():
    case = Product(SCALED[0], "e4m3")
    case.arguments["Cells"][0, 96:, A_SCALES] = 0
    assert "the same in all four quarters" in fault_of(execute, case.text, case.arguments)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100", "sm_120a"])
def test_other_architectures_have_no_tensor_memory(arch):
    source = TCGEN05 + "KERNEL() { after(); }"
    message = fault_of(run, source, {}, arch=arch, flags=["-DGROUP=1"])
    assert f"needs sm_100a or sm_110a, and the kernel is for {arch}" in message


@pytest.mark.parametrize("shape, group", [*((shape, 1) for shape in COPIES), ("32x128b.warpx4", 2)])
def test_copies(shape, group):
    arguments, rng = blank(group), np.random.default_rng(0)
    bits = 4 if "b4x16" in shape else 6 if "b6x16" in shape else 8
    data = rng.integers(0, 1 << bits, (group, COPIES[shape].max() + 1, 32 if "256b" in shape else 16), np.uint8)
    expected = arguments["Cells"].copy().view(np.uint8)
    for block in range(group):
        arguments["a"] = np.uint64(place(arguments["Shared"][block], 0, packed(data[block], bits, padded=True), 0))
        expected[block, :, : data.shape[2]] = in_bytes(data[block], bits)[COPIES[shape]]
    np.testing.assert_array_equal(execute(f"cp.cta_group::%0.{shape} [%1], %3", arguments).view(np.uint8), expected)


# For each shape, the strides of the lane and the column, for each bit of the thread's number and then the register's.
SHAPES = {
    "32x32b.x4": ([1, 2, 4, 8, 16, 0, 0], [0, 0, 0, 0, 0, 1, 2]),
    "16x32bx2.x4": ([1, 2, 4, 8, 0, 0, 0], [0, 0, 0, 0, 8, 1, 2]),
    "16x64b.x4": ([8, 0, 1, 2, 4, 0, 0], [0, 1, 0, 0, 0, 2, 4]),
    "16x128b.x2": ([0, 0, 1, 2, 4, 8, 0], [1, 2, 0, 0, 0, 0, 4]),
    "16x256b.x1": ([0, 0, 1, 2, 4, 0, 8], [2, 4, 0, 0, 0, 1, 0]),
}


def move_text(shape, in_halves):
    split, regs = ", 8" * ("bx2" in shape), "{%0, %1, %2, %3}"
    return (
        f"tcgen05.ld.sync.aligned.{shape}{'.pack::16b' * in_halves}.b32 {regs}, [%4]{split};"
        "tcgen05.wait::ld.sync.aligned;"
        f"tcgen05.st.sync.aligned.{shape}{'.unpack::16b' * in_halves}.b32 [%4 + 16]{split}, {regs};"
    )


MOVES = [move_text(shape, in_halves) for shape in SHAPES for in_halves in (False, True)]
MOVE_CASES = "\n".join(
    f'if (which == {i}) asm volatile("{text}" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(corner));'
    for i, text in enumerate(MOVES)
)
MOVE_SOURCE = f"""#define GROUP 1
{TCGEN05}
KERNEL(u32* Cells, u32* Registers, int which, int lane) {{
  __shared__ u32 slot;
  if (threadIdx.x < 32) alloc(&slot, 32);
  __syncthreads();
  u32 own = slot + quarter(), *row = Cells + threadIdx.x * 32, *r = Registers + threadIdx.x * 4;
  for (int i = 0; i < 32; i += 8) store(own + i, row + i);
  wait_stores();
  const u32 corner = own + (lane << 16);
  {MOVE_CASES}
  if (which < 0) asm volatile("tcgen05.ld.red.sync.aligned.32x32b.x2.max.s32 {{%0, %1}}, %2, [%3];"
                              : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]) : "r"(own));
  wait_stores();
  for (int i = 0; i < 32; i += 8) load(own + i, row + i);
  wait_loads();
  __syncthreads();
  if (threadIdx.x < 32) dealloc(slot, 32);
}}"""


def move(which, lane=0):
    cells = np.random.default_rng(0).integers(0, 2**32, (128, 32), np.uint32)
    arguments = dict(Cells=aligned(cells), Registers=zeros(4, 32, 4, dtype=np.uint32), which=which, lane=lane)
    run(MOVE_SOURCE, arguments, arch="sm_103a", block=128)
    return cells, arguments["Registers"], arguments["Cells"]


@pytest.mark.parametrize("in_halves", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_loads_and_stores(shape, in_halves):
    first_lane = 16 * shape.startswith("16")
    cells, registers, stored = move(MOVES.index(move_text(shape, in_halves)), first_lane)
    warp, thread, register = np.indices(registers.shape)
    bits = (thread + 32 * register)[..., None] >> np.arange(7) & 1
    lane, column = 32 * warp + first_lane + bits @ SHAPES[shape][0], bits @ SHAPES[shape][1]
    expected = cells.copy()
    if in_halves:
        column += column % 8  # the second half of 16x32bx2 starts where it did
        low, high = cells[lane, column] & 0xFFFF, cells[lane, column + 1] & 0xFFFF
        np.testing.assert_array_equal(registers, low | high << 16)
        expected[lane, 16 + column], expected[lane, 17 + column] = low, high
    else:
        np.testing.assert_array_equal(registers, cells[lane, column])
        expected[lane, 16 + column] = registers
    np.testing.assert_array_equal(stored, expected)


def test_a_load_that_reduces():
    cells, registers, _ = move(-1)
    np.testing.assert_array_equal(registers.view(np.int32)[..., 2].ravel(), cells.view(np.int32)[:, :2].max(axis=1))
