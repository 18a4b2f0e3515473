// Decides which threads may hold each fragment: those of its narrowest use, if the wider uses all include them.
// Any other fragment moves to shared memory.
#include <algorithm>

#include "ir/visit.h"
#include "layout/user_map.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

struct FragmentUses {
  std::vector<ThreadRange> uses;
  bool viewed = false;   // under another element width
  bool escapes = false;  // so that its layout shows
};

class Assigner {
 public:
  Assigner(const Kernel& kernel, const Analyzer& known, PassContext& context)
      : kernel_(kernel), known_(known), context_(context), body_(kernel.body) {}

  Block run() {
    walk_with_facts(body_, known_, [&](const Stmt& stmt, const Analyzer& known) {
      const ThreadRange threads = threads_at(kernel_, known);
      const auto note_use = [&](const Expr& access, Access, Op by) { note(access->buffer, by, threads); };
      const bool is_one_use = is_one_team(stmt);
      is_one_use ? walk_accesses({stmt}, note_use) : for_each_access(stmt, note_use);
      return !is_one_use;
    });
    body_ = rewrite(body_, [&](const Stmt& stmt) -> std::optional<Block> {
      const Expr call = call_of(stmt, Op::annotate_fragment);
      if (!call) return std::nullopt;
      maps_[call->args[0]->buffer] = call->args[1];
      return Block{};
    });
    walk(Block(body_), [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc != nullptr && alloc->buffer->scope == Scope::fragment && !alloc->buffer->base &&
          !alloc->attrs.has(attr::threads)) {
        if (alloc->attrs.flag(attr::per_thread)) per_thread_.add(alloc->buffer);
        assign(alloc->buffer);
      }
    });
    return with_allocations(body_, decided_);
  }

  bool moved_any() const { return moved_any_; }

 private:
  void note(const Buffer& buffer, Op by, ThreadRange threads) {
    if (buffer->scope != Scope::fragment) return;
    FragmentUses& entry = fragments_[storage(buffer)];
    entry.viewed |= buffer->base != nullptr;
    entry.escapes |= by == Op::address_of;
    entry.uses.push_back(threads);
  }

  void assign(const Buffer& buffer) {
    FragmentUses& entry = fragments_[buffer];
    if (entry.uses.empty()) entry.uses.push_back({0, kernel_.threads[0]});
    const ThreadRange narrowest = std::ranges::min(entry.uses, {}, &ThreadRange::count);
    const bool nested = std::ranges::all_of(entry.uses, [&](ThreadRange use) { return use.contains(narrowest); });
    if (entry.viewed || !nested) {
      move_to_shared(buffer, entry);
    } else {
      decide(buffer, narrowest);
    }
  }

  void decide(const Buffer& buffer, ThreadRange threads) {
    Attrs& attrs = decided_[buffer] = {{attr::threads, Ints{threads.first, threads.count}}};
    if (per_thread_.has(buffer)) attrs.set({attr::per_thread, true});
    if (!maps_.contains(buffer)) return;
    if (const auto layout = fragment_from_map(maps_.at(buffer), static_shape(buffer), threads)) {
      attrs.set(layout_attr(*layout));
    } else if (fragments_[buffer].escapes) {
      throw UserError(buffer->span, "the layout given for {} is not supported on its {} threads", buffer->name,
                      threads.count)
          .hint("make its thread and slot sums of the indices' digits, such as i // 8 * 32 + i % 8 * 4 + j // 2");
    } else {
      context_.declined(buffer->span, "layout",
                        format("{} gets a layout of ours: the given one has no regular form", buffer->name));
    }
  }

  void move_to_shared(const Buffer& buffer, const FragmentUses& entry) {
    const std::string why =
        entry.viewed ? "is viewed with another element width" : "is used by thread sets that do not nest";
    context_.declined(buffer->span, "layout", format("{} lives in shared memory: it {}", buffer->name, why));
    if (entry.escapes) {
      throw UserError(buffer->span, "the address of {} is taken, but it cannot stay in registers: it {}", buffer->name,
                      why)
          .hint("copy it into a fragment of its own for that use");
    }
    body_ = with_fragment_in(body_, buffer, Scope::shared);
    moved_any_ = true;
  }

  const Kernel& kernel_;
  const Analyzer& known_;
  PassContext& context_;
  Block body_;
  std::unordered_map<Buffer, FragmentUses> fragments_;
  std::unordered_map<Buffer, Expr> maps_;
  Allocations decided_;
  BufferSet per_thread_;
  bool moved_any_ = false;
};

}  // namespace

Function assign_threads(const Function& fn, PassContext& context) {
  bool moved_any = false;
  Function result = rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Assigner assigner(kernel, known, context);
    Kernel assigned = kernel;
    assigned.body = assigner.run();
    moved_any |= assigner.moved_any();
    return assigned;
  });
  // A gemm or a reduction on a fragment that moved now needs a fragment of its own.
  return moved_any ? assign_threads(prepare_tiles(result, context), context) : result;
}

}  // namespace tw::gpu
