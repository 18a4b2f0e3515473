#include "backends/common/run_time_shared.h"

#include <unordered_map>

#include "ir/rounding.h"
#include "ir/text.h"
#include "passes/gpu/memory/shared_memory.h"
#include "support/format.h"

namespace tw {
namespace {

constexpr int64_t alignment_bytes = 128;

// Rounded up to the alignment.
Expr bytes_taken(const Buffer& buffer) {
  Expr bits = make_int(buffer->type.total_bits(), dtype::i64);
  for (const Expr& extent : buffer->shape) bits = bits * maximum(make_cast(dtype::i64, extent), 0);
  return (bits + (8 * alignment_bytes - 1)) / (8 * alignment_bytes) * alignment_bytes;
}

}  // namespace

RunTimeShared place_run_time_shared(DeviceKernel& device, const SizeChecks& sizes) {
  Kernel& kernel = device.kernel;
  RunTimeShared result;
  std::unordered_map<Buffer, Expr> offsets;
  std::vector<std::string> names, descriptions;
  Expr end = make_int(0, dtype::i64);
  Span span;
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || !gpu::has_run_time_size(*alloc) || !offsets.try_emplace(alloc->buffer, end).second) return;
    const Buffer& buffer = alloc->buffer;
    end = end + bytes_taken(buffer);
    span = span ? span : stmt.span();
    names.push_back(buffer->name);
    descriptions.push_back(format("{} ({}) of {}", buffer->name, join(buffer->shape), buffer->type));
    append(result.checks, sizes.before_allocation(buffer, stmt.span()));
  });
  if (offsets.empty()) return result;

  const int64_t start = round_up(kernel.attrs.integer(attr::shared_bytes), alignment_bytes);
  const int64_t limit = kernel.attrs.integer(attr::shared_limit), room = std::max<int64_t>(limit - start, 0);
  const std::string failure = format(
      "this call needs more shared memory than the {} bytes that a block has: there are {} for {}; pass smaller "
      "sizes, or work in tiles of a fixed size",
      limit, room, join(descriptions, " and "));
  result.checks.push_back(make_call(span, Op::check, {less_equal(end, room)}, {{attr::message, failure}}));
  if (kernel.attrs.flag(attr::declares_all_shared)) {
    kernel.attrs.set({attr::shared_bytes, limit});
  } else {
    result.bytes = end + start;
    kernel.attrs.set({attr::shared_bytes, std::max(start, alignment_bytes)});
  }

  const Buffer rest = make_buffer(join(names, "_and_"), dtype::u8, Scope::shared, {make_int(room)}, span);
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || !offsets.contains(alloc->buffer)) return std::nullopt;
    const Expr first = element_region(rest, {make_cast(dtype::i32, offsets.at(alloc->buffer))});
    return Block{make_stmt(stmt.span(), Alloc{alloc->buffer, make_op(Op::address_of, dtype::handle, {first})})};
  });
  kernel.body.insert(kernel.body.begin(), make_stmt(span, Alloc{rest, {}, {{attr::offset_bytes, start}}}));
  return result;
}

}  // namespace tw
