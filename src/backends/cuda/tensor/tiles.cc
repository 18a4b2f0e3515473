#include "backends/cuda/tensor/tiles.h"

#include <bit>

#include "backends/cuda/mma/descriptors.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t widest_instruction = 256;

// From "Various combinations of .kind and shapes" in the PTX manual.
bool is_width(int64_t n, const Gemm& gemm) {
  const bool is_paired = gemm.attrs.flag(attr::paired);
  const bool is_coarse =
      (!gemm.b.k_major && gemm.b.buffer()->type.bits == 8) || (!gemm.c->type.is_float() && (is_paired || n > 32));
  return n % (int64_t{8} << (is_paired ? 1 : 0) << (is_coarse ? 1 : 0)) == 0;
}

bool takes_whole_bands(const Expr& region, int64_t band, const Analyzer& known) {
  return known.divisible(region_starts(region).end()[-2], band) && region->args.end()[-2]->integer % band == 0;
}

std::string obstacle_of_scales(const Gemm& gemm) {
  if (gemm.m != tensor_lanes || gemm.n > widest_instruction) return "with scales, M must be 128 and N at most 256";
  for (size_t side = 0; side < 2; ++side) {
    const Expr& scales = gemm.scales[side];
    const int64_t needed = ((side == 0 ? gemm.m : gemm.n) + 127) / 128 * 4;
    if (!in_tensor_memory(scales) || scales->buffer->type.bits != 32 || as_int(scales->args.back()) < needed)
      return format("{} must be {} columns of 32-bit words in tensor memory", scales->buffer->name, needed);
    if (gemm.k > 4 * gemm.attrs.integers(attr::scale_blocks)[side])
      return format("K spans more than the four scales in a word of {}", scales->buffer->name);
  }
  return "";
}

}  // namespace

TensorTile tile_of(const Buffer& buffer, const Attrs& allocation) {
  return {static_shape(buffer), allocation.integer(attr::cell_bits, buffer->type.total_bits()),
          allocation.integer(attr::parts, 1), allocation.integer(attr::first_column)};
}

int64_t tensor_columns_in(const Block& block) {
  int64_t columns = 0;
  walk(block, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && alloc->buffer->scope == Scope::tensor && !alloc->buffer->base)
      columns += tile_of(alloc->buffer, alloc->attrs).columns();
  });
  return columns;
}

int64_t allocated_columns(int64_t columns) {
  return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(columns, 32)));
}

Block with_allocations_first(const Block& block, const BufferSet& buffers) {
  Block result;
  const Block rest = rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || !buffers.has(alloc->buffer)) return std::nullopt;
    // Passes that duplicate code may allocate one buffer in several places.
    if (!allocations_in(result).contains(alloc->buffer)) result.push_back(stmt);
    return Block{};
  });
  append(result, rest);
  return result;
}

TensorGemm::TensorGemm(const Gemm& gemm, const TensorTile& sums, const Allocations& allocations, const Analyzer& known,
                       const Target& target) {
  obstacle = [&]() -> std::string {
    const std::optional<TensorInstruction> instruction = tensor_instruction(gemm.types(), target);
    if (!instruction) return gemm.places ? "A is sparse" : "it does not take these types";
    const bool is_paired = gemm.attrs.flag(attr::paired), is_one_wide = is_paired || sums.parts > 1;
    if (!takes_whole_bands(gemm.sums, sums.band(), known) || gemm.k % instruction->k != 0)
      return format("M and K are not multiples of {} and {}", sums.band(), instruction->k);
    if (!known.divisible(region_starts(gemm.sums).back(), 8))
      return format("this part of {} does not start at a multiple of 8 columns", gemm.c->name);
    columns = std::min(gemm.n, widest_instruction);
    while (columns > 0 && (gemm.n % columns != 0 || !is_width(columns, gemm))) --columns;
    const bool is_stationary = sums.parts > 1 && !is_paired;
    if (columns == 0 || (is_one_wide && columns != gemm.n) || (is_stationary && columns != 64 && columns % 128 != 0))
      return format("no instruction has M = {} and N = {} for this type", sums.band() * (is_paired ? 2 : 1), gemm.n);
    if (std::string found = gemm.scales.empty() ? "" : obstacle_of_scales(gemm); !found.empty()) return found;

    for (const auto& [operand, rows, span_bytes] :
         {std::tuple(&gemm.a, sums.band(), &a_span_bytes),
          std::tuple(&gemm.b, columns / (is_paired ? 2 : 1), &b_span_bytes)}) {
      const Buffer& buffer = operand->buffer();
      const auto allocation = allocations.find(storage(buffer));
      const Attrs attrs = allocation != allocations.end() ? allocation->second : Attrs();
      if (!operand->k_major &&
          (!instruction->takes_mn_major || in_tensor_memory(operand->region) || buffer->type == dtype::e2m1_padded))
        return format("K must be the last axis of {} here", buffer->name);
      if (!in_tensor_memory(operand->region)) {
        *span_bytes = span_for(*operand, attrs, rows, instruction->k, known);
        if (*span_bytes == 0) return format("{} cannot be swizzled, or this part of it is not aligned", buffer->name);
        continue;
      }
      const TensorTile tile = tile_of(buffer, attrs);
      if (operand == &gemm.b) return format("{} is not in shared memory", buffer->name);
      if (tile.cell_bits != buffer->type.bits) return format("{} is also the result of a gemm", buffer->name);
      if (sums.parts > 1 || tile.band() != rows || !takes_whole_bands(operand->region, rows, known) ||
          !known.divisible(region_starts(operand->region).back(), instruction->k))
        return format("this part of {} does not lie in the same lanes as {}, or K splits it", buffer->name,
                      gemm.c->name);
    }
    return "";
  }();
}

}  // namespace tw::cuda
