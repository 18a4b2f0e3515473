// What the two halves of the uniformity analysis share.
#pragma once

#include "analysis/uniformity.h"

namespace tw {

struct Uniformity::Query {
  const void* place;  // from `key_of`
  const Active& active;
};

// A branch or a loop keeps its header when a pass rewrites its blocks.
inline const void* key_of(const Stmt& stmt) {
  if (const auto* branch = stmt.as<If>()) return branch->condition.get();
  if (const auto* loop = stmt.as<For>()) return loop->extent.get();
  if (const auto* loop = stmt.as<While>()) return loop->condition.get();
  return stmt.get();
}

inline bool is_jump(const Stmt& stmt) {
  return stmt.as<Eval>() != nullptr && info(stmt.as<Eval>()->call->op).effect == Effect::jump;
}

}  // namespace tw
