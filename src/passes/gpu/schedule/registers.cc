#include "passes/gpu/schedule/registers.h"

#include <algorithm>

#include "ir/rounding.h"
#include "ir/visit.h"

namespace tw::gpu {
namespace {

constexpr int64_t overhead = 32;

using Stretch = std::pair<int64_t, int64_t>;  // of statements

void number(const Block& block, int64_t& clock, std::unordered_map<Buffer, Stretch>& lives,
            std::vector<Stretch>& loops) {
  for (const Stmt& stmt : block) {
    const int64_t begin = ++clock;
    if (stmt.as<Parallel>() != nullptr || stmt.as<Eval>() != nullptr || stmt.as<Store>() != nullptr) {
      walk_accesses({stmt}, [&](const Expr& access, Access, Op) {
        lives.try_emplace(storage(access->buffer), begin, begin).first->second.second = begin;
      });
      continue;
    }
    for_each_block(stmt, [&](const Block& inner) { number(inner, clock, lives, loops); });
    if (is_loop(stmt)) loops.emplace_back(begin, clock);
  }
}

}  // namespace

int64_t estimate_registers(const Kernel& kernel, const Layouts& layouts) {
  const Block& body = kernel.body;
  int64_t clock = 0;
  std::unordered_map<Buffer, Stretch> lives;
  std::vector<Stretch> loops;
  number(body, clock, lives, loops);
  Ints change(clock + 2, 0);
  for (auto [buffer, life] : lives) {
    if (buffer->scope != Scope::local && buffer->scope != Scope::fragment) continue;
    // What is used both inside and outside a loop lives through it.
    for (const auto& [begin, end] : loops) {
      const bool is_inside = begin < life.first && life.second <= end;
      if (!is_inside && life.first <= end && begin <= life.second)
        life = {std::min(life.first, begin), std::max(life.second, end)};
    }
    const int64_t elements = layouts.contains(buffer) ? layouts.at(buffer).registers()
                                                      : ceil_div(product(static_shape(buffer)),
                                                                 buffer->scope == Scope::local ? 1 : kernel.threads[0]);
    const int64_t registers = ceil_div(elements * buffer->type.total_bits(), 32);
    change[life.first] += registers;
    change[life.second + 1] -= registers;
  }
  int64_t live = 0, peak = 0;
  for (const int64_t step : change) peak = std::max(peak, live += step);
  return peak + overhead;
}

}  // namespace tw::gpu
