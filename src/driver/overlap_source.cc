#include "driver/overlap_source.h"

#include "backends/common/c_text.h"
#include "support/format.h"

namespace tw::driver {
namespace {

using namespace runtime::overlap;

std::string literal(int value) { return text_of(value); }
std::string literal(bool value) { return text_of(value); }
std::string literal(uint64_t value) { return text_of(value) + "u"; }
std::string literal(const std::string& value) { return string_literal(value); }
std::string literal(const Tensor& tensor);
std::string literal(const Pair& pair);
std::string literal(const Loop& loop);
std::string literal(const runtime::overlap::Access& access);

template <class T>
std::string literal(const std::vector<T>& values) {
  std::vector<std::string> items;
  items.reserve(values.size());
  for (const T& value : values) items.push_back(literal(value));
  return format("{{{}}}", join(items, sizeof(T) > sizeof(Pair) ? ",\n       " : ", "));
}

template <class... Fields>
std::string record(const Fields&... fields) {
  return format("{{{}}}", join(std::vector<std::string>{literal(fields)...}));
}

std::string literal(const Tensor& tensor) {
  const auto& [name, address, bits, extents, strides, variant_bit, is_used, is_written] = tensor;
  return record(name, address, bits, extents, strides, variant_bit, is_used, is_written);
}

std::string literal(const Pair& pair) { return record(pair.written, pair.other, pair.may_be_identical); }
std::string literal(const Loop& loop) { return record(loop.slot, loop.extent); }

std::string literal(const runtime::overlap::Access& access) {
  const auto& [argument, view, writes, is_atomic, is_indirect, place, kernel, blocks_talk, statement, vector_loop,
               loops, conditions, indices, block, iteration, lane, vector_lane] = access;
  return record(argument, view, writes, is_atomic, is_indirect, place, kernel, blocks_talk, statement, vector_loop,
                loops, conditions, indices, block, iteration, lane, vector_lane);
}

}  // namespace

std::string overlap_source(const runtime::OverlapPlan& plan, const std::vector<std::string>& formulas) {
  const Table& table = plan.table;
  std::string cases;
  for (size_t i = 0; i < formulas.size(); ++i) cases += format("    case {}: return int64_t({});\n", i, formulas[i]);
  return format(R"(static int64_t overlap_formula(int formula, const int64_t* frame) {{
  switch (formula) {{
{}  }}
  return 0;
}}

static uint64_t overlap_variant(const int64_t* inputs) {{
  static const overlap::Table& table = *new overlap::Table{{
      {}, {}, {}, {},
      {},
      {},
      {},
      {}}};
  static overlap::Judge judge;
  overlap::Range ranges[{}];
  if (!overlap::may_overlap(table, overlap_formula, inputs, ranges)) return 0;
  const auto [variant, refusal] = judge(table, overlap_formula, inputs, ranges);
  if (!refusal.empty()) fail_launch(refusal);
  return variant;
}}

)",
                cases, literal(table.function), table.inputs, table.slots, table.arguments, literal(table.tensors),
                literal(table.pairs), literal(table.accesses), literal(table.scalars), table.arguments);
}

}  // namespace tw::driver
