// Decides which threads may hold each fragment: those of its narrowest use, if the wider uses all include them.
// Separate thread sets that each write a fragment get one each. Any other fragment moves to shared memory.
#include <algorithm>

#include "ir/visit.h"
#include "layout/user_map.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

struct ThreadUse {
  ThreadRange threads;
  bool written = false;
};

struct FragmentUses {
  std::vector<ThreadUse> uses;
  bool viewed = false;   // under another element width
  bool escapes = false;  // so that its layout shows
};

// Gives `change` each statement's own operands, or a whole statement that has nothing collective inside.
Block map_by_threads(const Block& block, const Kernel& kernel, Analyzer known,
                     FunctionRef<Block(const Block&, ThreadRange)> change) {
  Block result;
  for (const Stmt& stmt : block) {
    const ThreadRange threads = threads_at(kernel, known);
    if (is_collective(stmt) || (!has_collective({stmt}) && !effects_of(stmt).syncs)) {
      append(result, change({stmt}, threads));
    } else {
      const Stmt inner = map_blocks(
          stmt, [&](const Block& body) { return map_by_threads(body, kernel, known.inside(stmt, body), change); });
      result.push_back(map_operands(inner, [&](const Expr& operand) {
        return change({make_stmt(stmt.span(), Eval{operand})}, threads)[0].as<Eval>()->call;
      }));
    }
    known.learn(stmt);
  }
  return result;
}

class Assigner {
 public:
  Assigner(const Kernel& kernel, const Analyzer& known, PassContext& context)
      : kernel_(kernel), known_(known), context_(context), body_(kernel.body) {}

  Block run() {
    map_by_threads(body_, kernel_, known_, [&](const Block& part, ThreadRange threads) {
      walk_accesses(part, [&](const Expr& access, Access how, Op by) { note(access->buffer, how, by, threads); });
      return part;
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
          !alloc->attrs.has("threads")) {
        assign(alloc->buffer);
      }
    });
    return with_allocations(body_, decided_);
  }

  bool moved_any() const { return moved_any_; }

 private:
  void note(const Buffer& buffer, Access how, Op by, ThreadRange threads) {
    if (buffer->scope != Scope::fragment) return;
    FragmentUses& entry = fragments_[storage(buffer)];
    entry.viewed |= buffer->base != nullptr;
    entry.escapes |= by == Op::address_of;
    auto use = std::ranges::find(entry.uses, threads, &ThreadUse::threads);
    if (use == entry.uses.end()) use = entry.uses.insert(use, {threads});
    use->written |= writes(how);
  }

  void assign(const Buffer& buffer) {
    FragmentUses& entry = fragments_[buffer];
    if (entry.uses.empty()) entry.uses.push_back({{0, kernel_.threads[0]}});
    const ThreadRange narrowest =
        std::ranges::min(entry.uses, {}, [](const ThreadUse& use) { return use.threads.count; }).threads;
    const bool nested =
        std::ranges::all_of(entry.uses, [&](const ThreadUse& use) { return use.threads.contains(narrowest); });
    const bool separate = std::ranges::all_of(entry.uses, [&](const ThreadUse& use) {
      return use.written && std::ranges::count_if(entry.uses, [&](const ThreadUse& other) {
                              return other.threads.overlaps(use.threads);
                            }) == 1;
    });
    if (entry.viewed || (!nested && !separate)) {
      move_to_shared(buffer, entry);
    } else if (nested) {
      decide(buffer, buffer, narrowest);
    } else {
      split(buffer, entry);
    }
  }

  void decide(const Buffer& buffer, const Buffer& original, ThreadRange threads) {
    Attrs& attrs = decided_[buffer] = {{"threads", Ints{threads.first, threads.count}}};
    if (!maps_.contains(original)) return;
    if (const auto layout = fragment_from_map(maps_.at(original), static_shape(buffer), threads)) {
      attrs.set(layout_attr(*layout));
    } else if (fragments_[original].escapes) {
      throw UserError(buffer->span, "the layout given for {} is not supported on its {} threads", buffer->name,
                      threads.count)
          .hint("make its thread and slot sums of the indices' digits, such as i // 8 * 32 + i % 8 * 4 + j // 2");
    } else {
      context_.declined(buffer->span, "layout",
                        format("{} gets a layout of ours: the given one has no regular form", buffer->name));
    }
  }

  void replace_allocation(const Buffer& buffer, const std::vector<Buffer>& replacements) {
    body_ = rewrite(body_, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->buffer != buffer) return std::nullopt;
      Block block;
      for (const Buffer& added : replacements)
        block.push_back(make_stmt(stmt.span(), Alloc{added, {}, {{"internal", 1}}}));
      return block;
    });
  }

  void split(const Buffer& buffer, const FragmentUses& entry) {
    std::vector<Buffer> copies;
    for (const ThreadUse& use : entry.uses) {
      const Buffer& copy = copies.emplace_back(std::make_shared<const BufferNode>(*buffer));
      decide(copy, buffer, use.threads);
      body_ = map_by_threads(body_, kernel_, known_, [&](const Block& part, ThreadRange threads) {
        return threads == use.threads ? replace_buffer(part, buffer, copy) : part;
      });
    }
    replace_allocation(buffer, copies);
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
    const Buffer shared = make_buffer(buffer->name, buffer->type, Scope::shared, buffer->shape, buffer->span);
    std::vector<Buffer> moved{buffer};
    walk(body_, [&](const Stmt& stmt) {
      if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->base == buffer)
        moved.push_back(alloc->buffer);
    });
    for (const Buffer& old : moved) {
      BufferNode view = *old;
      view.scope = Scope::shared;
      view.base = shared;
      const Buffer replacement = old == buffer ? shared : std::make_shared<const BufferNode>(view);
      body_ = replace_buffer(body_, old, replacement);
      replace_allocation(old, {replacement});
    }
    moved_any_ = true;
  }

  const Kernel& kernel_;
  const Analyzer& known_;
  PassContext& context_;
  Block body_;
  std::unordered_map<Buffer, FragmentUses> fragments_;
  std::unordered_map<Buffer, Expr> maps_;
  Allocations decided_;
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
  // A gemm or a reduction on a fragment that moved now needs a fragment of its own, and its threads may race.
  return moved_any ? assign_threads(put_loops_in_step(prepare_tiles(result, context), context), context) : result;
}

}  // namespace tw::gpu
