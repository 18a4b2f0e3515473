// Buffers and the accesses to them.
#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "backends/common/c_types.h"
#include "backends/common/emitter.h"
#include "ir/rounding.h"
#include "passes/bounds.h"
#include "support/error.h"

namespace tw {
namespace {

bool is_packed(DType type) { return type.total_bits() < 8; }

// Before CUDA 12.9, ptxas runs WGMMA one instruction at a time (C7515) if an accumulator starts undefined, as one does
// whose clearing is folded into its first product. Later versions are spared the stores.
constexpr std::string_view accumulator_start = R"(#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#define tw_accumulator_start = {}
#else
#define tw_accumulator_start
#endif
)";

bool is_wgmma_accumulator(const Buffer& buffer, const Block& body) {
  return any_stmt(body, [&](const Stmt& stmt) {
    const Expr call = call_of(stmt, Op::wgmma);
    return call && storage(call->args[2]->buffer) == buffer;
  });
}

}  // namespace

std::string Emitter::stored_type(DType element) { return is_packed(element) ? "unsigned char" : type(element); }

std::string Emitter::pointer_type(Scope scope, std::string_view element) const {
  return format("{}{}*", dialect_.address_spaces[static_cast<size_t>(scope)], element);
}

// Vectors have the attribute already, and bytes need none.
std::string Emitter::viewed_type(DType element) {
  if (dialect_.aliasing.empty() || element.lanes > 1 || is_packed(element)) return stored_type(element);
  std::string name = "tw_any_" + type_tag(element);
  library_.define(name, format("typedef {} {} {};\n", type(element), dialect_.aliasing, name));
  return name;
}

void Emitter::write_alloc(const Alloc& alloc) {
  const Buffer& buffer = alloc.buffer;
  if (buffer->base) return;
  const std::string element = stored_type(buffer->type);
  const auto view = [&] { return pointer_type(buffer->scope, viewed_type(buffer->type)); };
  if (alloc.pointer) {
    const std::string address = code(alloc.pointer).at(Binding::prefix);
    return line(format("{} const {} = ({}){};", view(), bind(buffer.get(), buffer->name, {}).name, view(), address));
  }
  const int64_t bytes = size_bytes(buffer);
  if (alloc.attrs.has(attr::offset_bytes)) {
    const int64_t offset = alloc.attrs.integer(attr::offset_bytes);
    const std::string& name = bind(buffer.get(), buffer->name, {.offset_bytes = offset}).name;
    if (dialect_.is_gpu) {
      line(format("// shared {}: offset {}, {} bytes, {}-bit", comment_text(buffer->name), offset, bytes,
                  buffer->type.bits));
    }
    return line(format("{} const {} = ({})(smem + {});", view(), name, view(), offset));
  }
  if (dialect_.is_gpu && buffer->scope != Scope::local) {
    throw InternalError("{}: the {} buffer {} has no place in memory", span_, buffer->scope, buffer->name);
  }
  const int64_t count = ceil_div(bytes, buffer->type.bytes());
  const bool is_scalar = count == 1 && !is_packed(buffer->type);
  const std::string& name = bind(buffer.get(), buffer->name, {.is_scalar = is_scalar}).name;
  if (is_scalar) return line(format("{} {};", element, name));
  const int alignment = dialect_.is_gpu || bytes < 64 ? 16 : 64;
  const bool accumulates = context_.target.has_wgmma && is_wgmma_accumulator(buffer, kernel_.kernel.body);
  if (accumulates) library_.define("tw_accumulator_start", std::string(accumulator_start));
  line(format("alignas({}) {} {}[{}]{};", alignment, element, name, std::max<int64_t>(count, 1),
              accumulates ? " tw_accumulator_start" : ""));
}

Expr Emitter::offset_of(const Buffer& buffer, const Exprs& indices, std::optional<OffsetWidth> width) const {
  const int bits = context_.options.index_bits;
  const bool is_wide = buffer->scope == Scope::global && (bits == 64 || (bits == 0 && may_be_huge(buffer)));
  const OffsetWidth usual = !dialect_.is_gpu ? OffsetWidth::wide : is_wide ? OffsetWidth::mixed : OffsetWidth::narrow;
  const Expr offset = flat_offset(buffer, indices, known_, width.value_or(usual), counters_);
  return is_wide && bits == 64 && !width ? make_cast(dtype::i64, offset) : offset;
}

Code Emitter::index_code(const Expr& index) {
  const bool outer = std::exchange(in_index_, true);
  const std::optional<int64_t> number = as_int(index);
  Code result = code(number ? make_int_like(*number, dtype::i32) : without_widening(index));
  in_index_ = outer;
  return result;
}

Code Emitter::base_of(const Buffer& buffer) {
  const Buffer& base = storage(buffer);
  const Place& place = place_of(base.get(), base->name);
  Code start = place.is_scalar ? Code{'&' + place.name, Binding::prefix} : Code{place.name};
  if (stored_type(base->type) == stored_type(buffer->type)) return start;
  return {format("({}){}", pointer_type(base->scope, viewed_type(buffer->type)), start.text), Binding::prefix};
}

// The memory at `indices`, seen as a value of type `seen`.
Code Emitter::element(const Buffer& buffer, const Exprs& indices, DType seen) {
  const Buffer& base = storage(buffer);
  const Place& place = place_of(base.get(), base->name);
  if (place.is_scalar && base->type == seen) return {place.name};
  Expr offset = offset_of(buffer, indices);
  if (is_packed(buffer->type)) offset = dialect_.is_gpu ? known_.simplify(offset / 2) : offset / 2;
  Code first{format("{}[{}]", base_of(buffer).at(Binding::primary), index_code(offset).text)};
  if (seen == buffer->type) return first;
  return {format("*({})&{}", pointer_type(base->scope, viewed_type(seen)), first.text), Binding::prefix};
}

// Where address spaces are part of a type, a vector in memory must be copied before `?:` can pair it with another.
Code Emitter::value_at(const Buffer& buffer, const Exprs& indices, DType seen) {
  Code place = element(buffer, indices, seen);
  if (seen.lanes == 1 || buffer->scope == Scope::local || dialect_.address_spaces[0].empty()) return place;
  return {format("{}({})", type(seen), place.text)};
}

Code Emitter::pointer(const Expr& access) {
  const Exprs indices = first_element(access);
  if (std::ranges::all_of(indices, is_zero)) return base_of(access->buffer);
  return {'&' + element(access->buffer, indices, access->buffer->type).text, Binding::prefix};
}

Code Emitter::shared_address(const Expr& access) {
  if (access->op == Op::address_of) return shared_address(access->args[0]);
  if (!access->buffer) return {format("(unsigned)__cvta_generic_to_shared({})", text(access)), Binding::prefix};
  const Buffer& buffer = access->buffer;
  const std::optional<int64_t> start = place_of(storage(buffer).get(), buffer->name).offset_bytes;
  if (!start) return {format("(unsigned)__cvta_generic_to_shared({})", pointer(access).text), Binding::prefix};
  const Expr offset = make_cast(dtype::i32, offset_of(buffer, first_element(access)));
  const Expr bytes = known_.simplify((is_packed(buffer->type) ? offset / 2 : offset * buffer->type.bytes()) + *start);
  if (is_int(bytes, 0)) return {"smem_base"};
  return {"smem_base + " + index_code(bytes).at(Binding::product), Binding::sum};
}

// Whether `lanes` lanes from `indices` on lie side by side, at an address that one vector access may have.
bool Emitter::is_one_access(const Buffer& buffer, const Exprs& indices, int lanes) {
  const DType vector = buffer->type.with_lanes(lanes);
  if (vector.total_bits() % 8 != 0 || !is_int(strides_of(buffer).back(), 1)) return false;
  const int alignment_bits = dialect_.is_gpu ? 8 * natural_alignment(vector) : 8;
  const int multiple = std::max(1, alignment_bits / buffer->type.total_bits());
  if (multiple == 1 || known_.divisible(offset_of(buffer, indices, OffsetWidth::narrow), multiple)) return true;
  context_.declined(span_, "vector",
                    format("{} lanes of {} are moved one by one: their offset may not be a multiple of {}", lanes,
                           buffer->name, multiple));
  return false;
}

Code Emitter::load(const Expr& access) {
  const Buffer& buffer = access->buffer;
  const DType result = access->type;
  if (result.lanes > buffer->type.lanes && !is_one_access(buffer, access->args, result.lanes)) {
    Exprs lanes;
    for (int lane = 0; lane < result.lanes; ++lane) {
      const Expr part = make_load(buffer, neighbour(access->args, lane / buffer->type.lanes));
      const Expr within = make_int(lane % buffer->type.lanes);
      lanes.push_back(buffer->type.lanes == 1 ? part : make_op(Op::extract_lane, result.element(), {part, within}));
    }
    return vector_of(result, lanes);
  }
  if (!is_packed(result)) return value_at(buffer, access->args, result);
  const std::string offset = index_code(offset_of(buffer, access->args)).text;
  return bit_cast(result, dtype::u4, {format("tw_load_nibble({}, {})", base_of(buffer).text, offset)});
}

Code Emitter::raw_access(const Expr& expr) {
  const Exprs& args = expr->args;
  const auto at = [&](const Expr& region, DType seen) {
    return element(region->buffer, first_element(region), seen).text;
  };
  if (expr->op == Op::move_bytes) {
    const DType words = words_for(static_cast<int>(expr->attrs.integer(attr::bytes)));
    const std::string value = at(args[0], words);
    return {format("{} = {}", at(args[1], words), value), Binding::choice};
  }
  const std::string condition = is_int(args.back(), 1) ? "" : code(args.back()).at(Binding::logical);
  if (expr->op == Op::store_bits) {
    const std::string value = text(args[1]), store = format("{} = {}", at(args[0], args[1]->type), value);
    return {condition.empty() ? store : format("if ({}) {}", condition, store), Binding::choice};
  }
  const std::string value = value_at(args[0]->buffer, first_element(args[0]), expr->type).text;
  const Expr zero({.op = Op::constant, .type = expr->type});
  return {condition.empty() ? value : format("{} ? {} : {}", condition, value, text(zero)), Binding::choice};
}

void check_atomic(const Expr& atomic, const Target& target) {
  const Buffer& buffer = atomic->args[0]->buffer;
  if (buffer->scope == Scope::local && target.is_gpu()) {
    throw UserError({}, "an atomic needs global or shared memory, but {} is in registers", buffer->name)
        .hint("no other thread can reach it, so update it with an ordinary assignment");
  }
  if (buffer->type.bits < 8) {
    throw UserError({}, "{} holds {}, and an atomic needs elements of at least a byte", buffer->name, buffer->type);
  }
}

void Emitter::write_store(const Store& store) {
  const Buffer& buffer = store.buffer;
  const DType stored = store.value->type;
  if (stored.lanes > buffer->type.lanes && !is_one_access(buffer, store.indices, stored.lanes)) {
    return write(kept_.emplace_back(store_by_lanes(store, span_)));
  }
  const Code value = code(store.value);
  if (!is_packed(stored)) return line(format("{} = {};", element(buffer, store.indices, stored).text, value.text));
  // Another thread may be writing the other half of the byte.
  const bool contested = dialect_.is_gpu ? buffer->scope != Scope::local : buffer->scope == Scope::global;
  line(format("{}({}, {}, (unsigned){});", contested ? "tw_store_nibble_atomically" : "tw_store_nibble",
              base_of(buffer).text, index_code(offset_of(buffer, store.indices)).text, value.at(Binding::prefix)));
}

}  // namespace tw
