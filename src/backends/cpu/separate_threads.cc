// A CPU block has one array for each fragment. That is not enough where threads, or rows of them, keep their own
// values.
#include <algorithm>

#include "analysis/threads.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"
#include "passes/temporaries.h"
#include "passes/threads/thread_rows.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

// Every thread runs each loop that writes `fragment` whole, for its own copy.
Block with_copy_in_each_thread(const Block& body, const Buffer& fragment) {
  const Block serial = rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const Effects effects = is_collective(stmt) ? effects_of(stmt) : Effects{};
    if (!effects.writes.has(fragment)) return std::nullopt;
    const auto* parallel = stmt.as<Parallel>();
    const auto is_updated = [&](const Buffer& other) {
      return other != fragment && other->scope != Scope::local && effects.reads.has(other);
    };
    if (parallel == nullptr || std::ranges::any_of(effects.writes, is_updated)) {
      throw UserError({}, "{} is used as one tile here, but elsewhere each thread stores its own values in it",
                      fragment->name)
          .hint("keep the threads' own values in a buffer from T.alloc_local");
    }
    return nest(stmt.span(), parallel->vars, parallel->extents, parallel->body, LoopKind::serial);
  });
  return with_fragment_in(serial, fragment, Scope::local);
}

}  // namespace

Function separate_threads(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (!tells_threads_apart(kernel)) return kernel;
    walk(Block(kernel.body), [&](const Stmt& stmt) {
      if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->attrs.flag(attr::per_thread))
        kernel.body = with_copy_in_each_thread(kernel.body, alloc->buffer);
    });
    kernel.body = separate_rows(kernel, gpu::Addresses(fn), {.has_registers = false});
    return kernel;
  });
}

}  // namespace tw::cpu
