#include "target/mma.h"

#include <algorithm>
#include <array>
#include <span>

#include "ir/rounding.h"

namespace tw {
namespace {

using namespace dtype;

// One instruction. In each table the first row that applies is taken.
struct Row {
  DType input, accumulator;
  int64_t k;
  std::array<DType, 4> converted = {none, none, none, none};  // other inputs, which become `input` on the way
  bool Target::*needs = nullptr;
  bool takes_mn_major = false;
  DType scale = none;
  int64_t scale_block = 0;
};

constexpr std::array<DType, 4> from(DType a, DType b = none) { return {a, b, none, none}; }
constexpr std::array<DType, 4> any_float8{e4m3, e5m2, e4m3fnuz, e5m2fnuz};

constexpr Row mma_sync_rows[] = {
    {.input = e4m3, .accumulator = f32, .k = 32, .needs = &Target::has_fp8_mma},
    {.input = e5m2, .accumulator = f32, .k = 32, .needs = &Target::has_fp8_mma},
    {.input = f16, .accumulator = f32, .k = 16, .converted = any_float8},
    {.input = f16, .accumulator = f16, .k = 16, .converted = from(e4m3, e5m2)},
    {.input = bf16, .accumulator = f32, .k = 16},
    {.input = tf32, .accumulator = f32, .k = 8, .converted = from(f32)},
    {.input = i8, .accumulator = i32, .k = 32, .converted = from(i4)},
    {.input = u8, .accumulator = i32, .k = 32, .converted = from(u4)},
};
constexpr Row wgmma_rows[] = {
    {.input = e4m3, .accumulator = f32, .k = 32},
    {.input = e5m2, .accumulator = f32, .k = 32},
    {.input = e4m3, .accumulator = f16, .k = 32},
    {.input = e5m2, .accumulator = f16, .k = 32},
    {.input = f16, .accumulator = f32, .k = 16, .takes_mn_major = true},
    {.input = f16, .accumulator = f16, .k = 16, .takes_mn_major = true},
    {.input = bf16, .accumulator = f32, .k = 16, .takes_mn_major = true},
    {.input = tf32, .accumulator = f32, .k = 8, .converted = from(f32)},
    {.input = i8, .accumulator = i32, .k = 32},
    {.input = u8, .accumulator = i32, .k = 32},
};
// These keep 2 of 4 elements of A, or 1 of 2 with 32 bits, and so are twice as deep.
constexpr Row sparse_mma_rows[] = {
    {.input = e4m3, .accumulator = f32, .k = 64, .needs = &Target::has_fp8_mma},
    {.input = e5m2, .accumulator = f32, .k = 64, .needs = &Target::has_fp8_mma},
    {.input = f16, .accumulator = f32, .k = 32, .converted = any_float8},
    {.input = f16, .accumulator = f16, .k = 32, .converted = from(e4m3, e5m2)},
    {.input = bf16, .accumulator = f32, .k = 32},
    {.input = tf32, .accumulator = f32, .k = 16, .converted = from(f32)},
    {.input = i8, .accumulator = i32, .k = 64},
    {.input = u8, .accumulator = i32, .k = 64},
};
constexpr Row sparse_wgmma_rows[] = {
    {.input = e4m3, .accumulator = f32, .k = 64},
    {.input = e5m2, .accumulator = f32, .k = 64},
    {.input = e4m3, .accumulator = f16, .k = 64},
    {.input = e5m2, .accumulator = f16, .k = 64},
    {.input = f16, .accumulator = f32, .k = 32, .takes_mn_major = true},
    {.input = f16, .accumulator = f16, .k = 32, .takes_mn_major = true},
    {.input = bf16, .accumulator = f32, .k = 32, .takes_mn_major = true},
    {.input = tf32, .accumulator = f32, .k = 16, .converted = from(f32)},
    {.input = i8, .accumulator = i32, .k = 64},
    {.input = u8, .accumulator = i32, .k = 64},
};
// MXFP8, MXFP4 and NVFP4. A scale may also cover several of an instruction's blocks.
constexpr Row scaled_mma_rows[] = {
    {.input = e4m3, .accumulator = f32, .k = 32, .scale = e8m0, .scale_block = 32},
    {.input = e5m2, .accumulator = f32, .k = 32, .scale = e8m0, .scale_block = 32},
    {.input = e2m1, .accumulator = f32, .k = 64, .scale = e8m0, .scale_block = 32},
    {.input = e2m1, .accumulator = f32, .k = 64, .scale = e4m3, .scale_block = 16},
};
// gfx90a flushes subnormal inputs, and no 8-bit float is one in bfloat16. The deeper int8 form came with 8-bit floats.
constexpr Row mfma_rows[] = {
    {.input = e4m3fnuz, .accumulator = f32, .k = 32, .needs = &Target::has_fp8_mma},
    {.input = e5m2fnuz, .accumulator = f32, .k = 32, .needs = &Target::has_fp8_mma},
    {.input = f16, .accumulator = f32, .k = 16},
    {.input = f16, .accumulator = f16, .k = 16, .converted = from(e4m3, e5m2)},
    {.input = bf16, .accumulator = f32, .k = 16, .converted = any_float8},
    {.input = f32, .accumulator = f32, .k = 4, .converted = from(tf32)},
    {.input = i8, .accumulator = i32, .k = 32, .converted = from(i4, u4), .needs = &Target::has_fp8_mma},
    {.input = i8, .accumulator = i32, .k = 16, .converted = from(i4, u4)},
};
constexpr Row simdgroup_rows[] = {
    {.input = f16, .accumulator = f32, .k = 8, .converted = any_float8},
    {.input = f16, .accumulator = f16, .k = 8, .converted = from(e4m3, e5m2)},
    {.input = bf16, .accumulator = f32, .k = 8},
    {.input = f32, .accumulator = f32, .k = 8, .converted = from(tf32)},
};

// Of A, B and C in one warp. They also give the instruction's m and n.
using Layouts = std::array<Fragment, 3>;

// From "Matrix Fragments" under mma and wgmma in the PTX manual. Both lay a warp's 16 rows out in the same way.
Layouts nvidia_layouts(int64_t k) {
  const int64_t per_register = k / 8;
  const Digits lanes{{4, 1, per_register}, {8, 0, 1}};
  return {Fragment{{16, k}, lanes, {{per_register, 1, 1}, {2, 0, 8}, {2, 1, k / 2}}},
          Fragment{{8, k}, lanes, {{per_register, 1, 1}, {2, 1, k / 2}}},
          Fragment{{16, 8}, {{4, 1, 2}, {8, 0, 1}}, {{2, 1, 1}, {2, 0, 8}}}};
}

// The kept half of A lies as a dense A of half the depth does, and B takes twice the registers.
Layouts nvidia_sparse_layouts(int64_t k) {
  Layouts layouts = nvidia_layouts(k / 2);
  layouts[1].shape[1] = k;
  layouts[1].reg.back().extent *= 2;
  return layouts;
}

// From "Matrix Arithmetic Instructions" in AMD's CDNA guides. The hardware gives each lane four rows of one column of
// its result. We ask it for the transposed product, so that a lane holds four columns of one row, as it does of A: one
// product then feeds the next without moving.
Layouts amd_layouts(int64_t k) {
  const auto rows_in_runs = [](int64_t length) {
    return Fragment{{16, 4 * length}, {{16, 0, 1}, {4, 1, length}}, {{length, 1, 1}}};
  };
  return {rows_in_runs(k / 4), rows_in_runs(k / 4), rows_in_runs(4)};
}

// Apple's specification leaves this layout open. It is the one that Apple's MLX library relies on.
Layouts apple_layouts(int64_t /*k*/) {
  const Fragment matrix{{8, 8}, {{2, 1, 2}, {4, 0, 1}, {2, 1, 4}, {2, 0, 4}}, {{2, 1, 1}}};
  return {matrix, transposed(matrix), matrix};
}

// What the instructions of one table share.
struct Family {
  std::string_view name;
  std::span<const Row> rows;
  Layouts (*layouts)(int64_t k);
  int64_t warps = 1;
  bool reads_shared = false;
};

constexpr Family mma_sync{"mma.sync", mma_sync_rows, nvidia_layouts};
constexpr Family wgmma{
    .name = "WGMMA", .rows = wgmma_rows, .layouts = nvidia_layouts, .warps = 4, .reads_shared = true};
constexpr Family sparse_mma{"sparse mma.sync", sparse_mma_rows, nvidia_sparse_layouts};
constexpr Family sparse_wgmma{.name = "sparse WGMMA",
                              .rows = sparse_wgmma_rows,
                              .layouts = nvidia_sparse_layouts,
                              .warps = 4,
                              .reads_shared = true};
constexpr Family scaled_mma{"block-scaled mma.sync", scaled_mma_rows, nvidia_layouts};
constexpr Family mfma{"MFMA", mfma_rows, amd_layouts};
constexpr Family simdgroup{"simdgroup_matrix", simdgroup_rows, apple_layouts};

std::optional<MatrixInstruction> find_instruction(const Family& family, MmaTypes given, const Target& target,
                                                  int64_t k_pack = 1) {
  const auto row_for = [&](DType input) {
    return std::ranges::find_if(family.rows, [&](const Row& row) {
      return (row.input == input || std::ranges::count(row.converted, input) != 0) && row.accumulator == given.c &&
             (row.needs == nullptr || target.*row.needs) &&
             (row.scale_block == 0 || given.scale_block % row.scale_block == 0);
    });
  };
  const auto left = row_for(given.a), right = row_for(given.b);
  if (left == family.rows.end() || right == family.rows.end()) return std::nullopt;
  const bool may_mix = left->input.bits == 8 && right->input.bits == 8;
  if (left != right && !may_mix) return std::nullopt;
  auto [a, b, c] = family.layouts(left->k * k_pack);
  return MatrixInstruction{
      family.name,         {left->input, right->input, given.c, given.is_sparse, left->scale_block},
      std::move(a),        std::move(b),
      std::move(c),        family.warps,
      family.reads_shared, left->takes_mn_major,
      left->scale};
}

// One warp's `part`, with further digits for the warps and for the steps that each takes.
Fragment tiled(Fragment part, Ints shape, const WarpGrid& warps, Digit by_row, Digit by_column, const Digits& steps) {
  const int64_t spare_warps = warps.threads.count / part.threads().count / warps.rows / warps.columns;
  part.shape = std::move(shape);
  part.thread.insert(part.thread.end(), {by_row, by_column, {spare_warps}});
  part.reg.insert(part.reg.end(), steps.begin(), steps.end());
  part.first_thread = warps.threads.first;
  return part.normalized();
}

}  // namespace

Fragment MatrixInstruction::a_tile(int64_t rows, int64_t depth, const WarpGrid& warps) const {
  const int64_t band = m() * warps.rows;
  return tiled(a, {rows, depth}, warps, {warps.rows, 0, m()}, {warps.columns},
               {{depth / kept_k(), 1, kept_k()}, {ceil_div(rows, band), 0, band}});
}

// From "Matrix fragments for multiply-accumulate operation with sparse matrix A" in the PTX manual.
Fragment MatrixInstruction::places_tile(int64_t rows, int64_t words, const WarpGrid& warps) const {
  const Fragment part = selectors() == 2 ? Fragment{{}, {{4, 1, 1}, {8, 0, 1}}, {{2, 0, 8}}}
                                         : Fragment{{}, {{2, 0, 8}, {2, 1, 2}, {8, 0, 1}}, {{2, 1, 1}}};
  const int64_t band = m() * warps.rows;
  return tiled(part, {rows, words}, warps, {warps.rows, 0, m()}, {warps.columns},
               {{words / words_of_places, 1, words_of_places}, {ceil_div(rows, band), 0, band}});
}

Fragment MatrixInstruction::b_tile(int64_t columns, int64_t depth, const WarpGrid& warps) const {
  const int64_t steps = ceil_div(columns, n() * warps.columns);
  return tiled(b, {columns, depth}, warps, {warps.rows}, {warps.columns, 0, n() * steps},
               {{steps, 0, n()}, {depth / k(), 1, k()}});
}

// From "Block Scaling" under mma in the PTX manual, with thread selectors of 0. The other lanes hold copies.
Fragment MatrixInstruction::a_scales_tile(int64_t rows, const WarpGrid& warps) const {
  const int64_t band = m() * warps.rows;
  return tiled({{}, {{2, 0, 8}, {2}, {8, 0, 1}}, {}}, {rows}, warps, {warps.rows, 0, m()}, {warps.columns},
               {{ceil_div(rows, band), 0, band}});
}

Fragment MatrixInstruction::b_scales_tile(int64_t columns, const WarpGrid& warps) const {
  const int64_t steps = ceil_div(columns, n() * warps.columns);
  return tiled({{}, {{4}, {8, 0, 1}}, {}}, {columns}, warps, {warps.rows}, {warps.columns, 0, n() * steps},
               {{steps, 0, n()}});
}

Fragment MatrixInstruction::c_tile(int64_t rows, int64_t columns, const WarpGrid& warps) const {
  const int64_t band = m() * warps.rows, steps = ceil_div(columns, n() * warps.columns);
  return tiled(c, {rows, columns}, warps, {warps.rows, 0, m()}, {warps.columns, 1, n() * steps},
               {{steps, 1, n()}, {ceil_div(rows, band), 0, band}});
}

std::optional<MatrixInstruction> warp_instruction(MmaTypes types, const Target& target, int64_t k_pack) {
  if (types.is_sparse && target.kind != TargetKind::cuda) return std::nullopt;
  if (types.scale_block != 0) return target.has_scaled_mma ? find_instruction(scaled_mma, types, target) : std::nullopt;
  switch (target.kind) {
    case TargetKind::cuda: return find_instruction(types.is_sparse ? sparse_mma : mma_sync, types, target);
    case TargetKind::hip: return find_instruction(mfma, types, target, k_pack);
    case TargetKind::metal: return find_instruction(simdgroup, types, target);
    case TargetKind::cpu: break;
  }
  return std::nullopt;
}

std::optional<MatrixInstruction> warpgroup_instruction(MmaTypes types, const Target& target) {
  return find_instruction(types.is_sparse ? sparse_wgmma : wgmma, types, target);
}

MatrixInstruction nvidia_half_instruction() { return find_instruction(mma_sync, {f16, f16, f32}, {}).value(); }

Fragment transposed(Fragment layout) {
  std::swap(layout.shape[0], layout.shape[1]);
  for (Digits* digits : {&layout.thread, &layout.reg}) {
    for (Digit& digit : *digits) digit.axis = digit.axis == Digit::replicates ? digit.axis : 1 - digit.axis;
  }
  return layout;
}

}  // namespace tw
