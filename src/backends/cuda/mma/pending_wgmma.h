// Products that are still in flight when their trip ends, and what the scheduler needs to know of any in flight.
#pragma once

#include <optional>

#include "ir/stmt.h"

namespace tw::cuda {

// A wgmma that is ours to wait for.
bool is_ours(const Stmt& stmt);
inline bool is_release(const Stmt& stmt) { return static_cast<bool>(call_of(stmt, Op::ring_release)); }
inline bool is_fill(const Stmt& stmt) { return static_cast<bool>(call_of(stmt, Op::ring_fill)); }
Stmt with_flag(const Stmt& call, AttrKey<bool> flag);

// Products of one shape into one accumulator run in order without a wait.
bool continues(const Stmt& earlier, const Stmt& later);
// What follows the wait for a product.
void retire(const Stmt& product, Block& out);

// In a loop of nothing but loads and products, each trip's products run on into the next. That holds a slot for longer,
// which starves a ring of two.
std::optional<Block> keep_in_flight(Span span, const For& loop);

// In a loop that prepares operands and then multiplies them, the products run under the next trip's preparation, up to
// its first statement that needs them done. A shared tile that it fills gets two slots, so that it does not.
std::optional<Block> prepare_in_flight(Span span, const For& loop, const Kernel& kernel);

}  // namespace tw::cuda
