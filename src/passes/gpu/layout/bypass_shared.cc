// Many kernels copy a tensor to a shared tile and from there to a fragment, or the other way round. That pays if the
// fragment's layout would scatter the accesses of global memory. If it would not, each thread reads back only what it
// could have loaded itself, so the tile becomes a fragment, and its barriers and its trip through memory go away.
#include <algorithm>

#include "analysis/liveness.h"
#include "passes/gpu/layout/choose_placement.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/lower/expand_tiles.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

constexpr int64_t most_tile_bytes = 128;  // in each thread
constexpr int64_t line_bytes = 128;

// Narrower loads than this lose to cp.async, which moves 16 bytes and holds no register.
constexpr int64_t least_loaded_bytes = 8, least_stored_bytes = 4, widest_bytes = 16;

// Whether each thread's runs in a row are single accesses, and neighbouring threads fill a cache line or the row.
bool is_coalesced(const Fragment& layout, DType type, int64_t least_bytes) {
  const int last = static_cast<int>(layout.shape.size()) - 1;
  if (layout.thread.empty() || layout.copies() > 1 || layout.thread[0].axis != last) return false;
  const Digit& lanes = layout.thread[0];
  const int64_t run_bytes = lanes.stride * type.total_bits() / 8;
  const bool has_run = lanes.stride == 1 || (layout.reg[0].axis == last && layout.reg[0].stride == 1 &&
                                             layout.reg[0].extent == lanes.stride);
  return has_run && run_bytes >= least_bytes && run_bytes <= widest_bytes &&
         (lanes.extent * run_bytes >= line_bytes || lanes.extent * lanes.stride >= layout.shape[last]);
}

// Whether the user chose the copy's threads or its instruction, or counts it in a wait.
bool is_by_hand(const Expr& copy) {
  return copy->args.size() > 2 || copy->attrs.flag(attr::unawaited) ||
         !copy->attrs.text(attr::prefer_instruction).empty();
}

// The shared tiles that only parallel loops and plain copies use, and that no pipeline loads.
std::vector<Buffer> candidates_in(const Block& body) {
  std::vector<Buffer> tiles;
  BufferSet excluded = effects_of(body).escapes;
  const auto exclude = [&](const Expr& access, Access, Op) { excluded.add(storage(access->buffer)); };
  const auto visit = [&](const auto& self, const Block& block, bool is_pipelined) -> void {
    for (const Stmt& stmt : block) {
      const Expr copy = call_of(stmt, Op::copy);
      if (const auto* alloc = stmt.as<Alloc>()) {
        const Buffer& buffer = alloc->buffer;
        if (buffer->base || alloc->pointer || alloc->attrs.has(attr::user_layout) || alloc->attrs.flag(attr::fixed)) {
          excluded.add(storage(buffer));
        } else if (buffer->scope == Scope::shared && as_ints(buffer->shape) && buffer->type.lanes == 1) {
          tiles.push_back(buffer);
        }
      } else if (is_pipelined && loaded_buffer(stmt)) {
        excluded.add(loaded_buffer(stmt));
      } else if (const auto* loop = stmt.as<Parallel>()) {
        walk_accesses(loop->body, [&](const Expr& access, Access how, Op by) {
          if (by != Op::load || access->type.lanes > 1 || loop->map || loop->attrs.flag(attr::async))
            exclude(access, how, by);
        });
      } else if (!copy || is_by_hand(copy)) {
        for_each_access(stmt, exclude);
        for_each_block(stmt, [&](const Block& inner) { self(self, inner, is_pipelined || stages_of(stmt) > 0); });
      }
    }
  };
  visit(visit, body, false);
  std::erase_if(tiles, [&](const Buffer& tile) { return excluded.has(tile); });
  return tiles;
}

class Bypass {
 public:
  Bypass(const Kernel& kernel, const Buffer& tile, const Addresses& addresses, const Analyzer& known)
      : kernel_(kernel),
        tile_(tile),
        fragment_(make_buffer(tile->name, tile->type, Scope::fragment, tile->shape, tile->span)),
        addresses_(addresses),
        known_(known),
        layouts_(layouts_in(kernel.body)) {}

  // The kernel's body with a fragment in place of the tile, if that costs no loop anything.
  std::optional<Block> run() {
    const std::optional<Fragment> layout = layout_of_neighbours();
    const bool is_loaded = any_stmt(kernel_.body, [&](const Stmt& stmt) { return loaded_buffer(stmt) == tile_; });
    if (!layout || !is_coalesced(*layout, tile_->type, is_loaded ? least_loaded_bytes : least_stored_bytes) ||
        layout->registers() * tile_->type.bytes() > most_tile_bytes)
      return std::nullopt;
    layouts_[fragment_] = *layout;
    const Block expanded = rewrite_with_facts(kernel_.body, known_, [&](const Stmt& stmt, const Analyzer& known) {
      if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer == tile_)
        return std::optional(Block{make_stmt(stmt.span(), Alloc{fragment_, {}, {layout_attr(*layout)}})});
      return call_of(stmt, Op::copy) && effects_of(stmt).touches(tile_) ? expand_tile_op(stmt, known) : std::nullopt;
    });
    Block body = replace_buffer(expanded, tile_, fragment_);
    return suits_every_use(body) ? std::optional(std::move(body)) : std::nullopt;
  }

 private:
  // The layout that the first loop with both the tile and a fragment gives the tile.
  std::optional<Fragment> layout_of_neighbours() const {
    std::optional<Fragment> layout;
    bool has_looked = false;
    walk_with_facts(kernel_.body, known_, [&](const Stmt& stmt, const Analyzer& known) {
      const auto* loop = stmt.as<Parallel>();
      if (loop == nullptr || has_looked) return !has_looked;
      if (!effects_of(stmt).touches(tile_) || fragment_uses(loop->body).empty()) return false;
      has_looked = true;
      Placement placement = choose_placement(*loop, layouts_, kernel_, addresses_, known).placement;
      placement.loop.body = replace_buffer(placement.loop.body, tile_, fragment_);
      for (const FragmentUse& use : fragment_uses(placement.loop.body)) {
        if (use.buffer == fragment_ && !layout) layout = follow_loop(placement, use);
      }
      return false;
    });
    return layout;
  }

  bool suits_every_use(const Block& body) const {
    bool suits = true;
    walk_with_facts(body, known_, [&](const Stmt& stmt, const Analyzer& known) {
      if (!suits || !effects_of(stmt).touches(fragment_)) return false;
      const auto* loop = stmt.as<Parallel>();
      if (loop == nullptr) {
        for_each_access(stmt, [&](const Expr& access, Access, Op) { suits &= access->buffer != fragment_; });
        return true;
      }
      const Fragment& layout = layouts_.at(fragment_);
      const std::optional<Ints> extents = as_ints(loop->extents);
      suits = extents && product(*extents) == product(layout.shape) && threads_at(kernel_, known) == layout.threads();
      if (!suits) return false;
      const PlacementChoice choice = choose_placement(*loop, layouts_, kernel_, addresses_, known);
      suits = choice.foreign.empty() && choice.placement.layout.registers() == layout.registers() &&
              walks_along_memory(*loop, known);
      return false;
    });
    return suits;
  }

  // Whether the tile's rows lie along the rows of every tensor that `loop` uses. If not, the tile transposes.
  bool walks_along_memory(const Parallel& loop, const Analyzer& known) const {
    Expr column;
    walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
      if (access->buffer == fragment_) column = access->args.back();
    });
    if (std::ranges::count(loop.vars, column) == 0) return false;
    bool is_along = true;
    walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
      if (access->buffer->scope != Scope::global || !uses(access, column)) return;
      const auto offset = known.affine(element_offset(access->buffer, first_element(access)), {column});
      is_along &= offset && offset->coefficients[0] == 1;
    });
    return is_along;
  }

  const Kernel& kernel_;
  Buffer tile_, fragment_;
  const Addresses& addresses_;
  const Analyzer& known_;
  Layouts layouts_;
};

}  // namespace

Function bypass_shared(const Function& fn, PassContext& context) {
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    // Roles are given registers by hand, and rows of threads share a tile but not a fragment.
    if (kernel.threads[1] * kernel.threads[2] > 1 || hands_over(kernel.body)) return kernel;
    const int64_t budget = context.target.device.registers_for(kernel.threads[0]) * 3 / 4;
    for (const Buffer& tile : candidates_in(kernel.body)) {
      Kernel changed = kernel;
      const std::optional<Block> body = Bypass(kernel, tile, addresses, known).run();
      if (!body) continue;
      changed.body = *body;
      if (estimate_registers(changed) > budget) continue;
      context.chose(tile->span, "layout", format("{} stays in registers: no thread reads another's part", tile->name));
      kernel = std::move(changed);
    }
    return kernel;
  });
}

}  // namespace tw::gpu
