#include "passes/gpu/memory/shared_memory.h"

#include <algorithm>

#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

constexpr int64_t forever = Interval().high;
// Sharing storage costs barriers, which a smaller buffer is not worth unless the kernel would not fit.
constexpr int64_t smallest_worth_reusing = 2048;
constexpr std::string_view way_to_fit =
    "use smaller tiles, or shorten the time for which these buffers are in use together";

// In statements.
struct Period {
  int64_t first = forever, last = -1;

  void extend(int64_t from, int64_t to) { first = std::min(first, from), last = std::max(last, to); }
  bool meets(Period other) const { return first <= other.last && other.first <= last; }
};

struct Tenant {
  Buffer buffer;
  int64_t bytes, alignment, allocated_at;
  Period life{}, beside{};  // other threads may run the second while it is in use
  int64_t offset = 0;

  bool meets(const Tenant& other) const {
    return life.meets(other.life) || life.meets(other.beside) || beside.meets(other.life);
  }
};

class Lifetimes {
 public:
  // Without `reuse`, the user's buffers each keep their storage. Ours may still share.
  Lifetimes(const Kernel& kernel, bool reuse) : kernel_(kernel), reuse_(reuse) {
    visit(kernel.body);
    for (const size_t index : in_roles_) tenants_[index].life.extend(roles_begin_, roles_end_);
  }
  std::vector<Tenant> tenants() const { return tenants_; }

 private:
  void add(const Alloc& alloc) {
    if (has_run_time_size(alloc) || !numbers_.try_emplace(alloc.buffer, tenants_.size()).second) return;
    const int64_t bytes = size_bytes(alloc.buffer);
    const int64_t alignment = std::max<int64_t>(alloc.attrs.integer(attr::swizzle_bytes) * 8, bytes >= 128 ? 128 : 16);
    Tenant& tenant = tenants_.emplace_back(
        Tenant{alloc.buffer, bytes, std::max(alignment, alloc.attrs.integer(attr::alignment)), clock_});
    const bool always = alloc.attrs.text(attr::lifetime) == "always" || alloc.attrs.has(attr::arrivals) ||
                        (!reuse_ && !alloc.attrs.flag(attr::internal));
    if (alloc.attrs.has(attr::lifetime) || always) tenant.life.extend(0, always ? forever : 0);
  }

  void touch(const Buffer& buffer, int64_t until) {
    const auto number = numbers_.find(storage(buffer));
    if (number == numbers_.end()) return;
    tenants_[number->second].life.extend(clock_, until);
    touched_.push_back(number->second);
  }

  // Whether some threads may be in the `else` of a branch while others are in its `then`.
  bool has_sides_at_once(const Stmt& stmt) {
    const auto* branch = stmt.as<If>();
    if (branch == nullptr || branch->otherwise.empty()) return false;
    if (!uniformity_) uniformity_.emplace(kernel_);
    if (!has_collective({stmt})) return uniformity_->splits(stmt);
    const Active& all = uniformity_->everyone();
    return uses(branch->condition, kernel_.thread_vars[0]) || all.differ_by_row(uniformity_->control(stmt, all));
  }

  void visit(const Block& block) {
    for (const Stmt& stmt : block) {
      const int64_t begin = ++clock_;
      const size_t touched_before = touched_.size();
      const auto* alloc = stmt.as<Alloc>();
      if (alloc != nullptr && alloc->buffer->scope == Scope::shared && !alloc->buffer->base && !alloc->pointer)
        add(*alloc);
      if (const auto* store = stmt.as<Store>()) touch(store->buffer, clock_);
      for_each_operand(stmt, [&](const Expr& operand) {
        walk(operand, [&](const Expr& expr) {
          if (expr->buffer) touch(expr->buffer, clock_);
          if (expr->op == Op::address_of) touch(expr->args[0]->buffer, forever);
        });
      });
      size_t last_block = touched_.size();
      int64_t last_begins = clock_;
      for_each_block(stmt, [&](const Block& inner) {
        last_block = touched_.size(), last_begins = clock_;
        visit(inner);
      });
      if (last_block > touched_before && last_block < touched_.size() && has_sides_at_once(stmt)) {
        for (size_t i = last_block; i < touched_.size(); ++i) tenants_[touched_[i]].beside.extend(begin, last_begins);
      }

      const bool repeats = clock_ > begin && stmt.as<If>() == nullptr, role = is_role(stmt);
      for (size_t i = touched_before; i < touched_.size(); ++i) {
        Tenant& tenant = tenants_[touched_[i]];
        if (repeats && tenant.allocated_at < begin) tenant.life.extend(begin, clock_);
        if (role) in_roles_.push_back(touched_[i]);
      }
      if (role) roles_begin_ = std::min(roles_begin_, begin);
      if (role || (repeats && roles_end_ > begin)) roles_begin_ = std::min(roles_begin_, begin), roles_end_ = clock_;
    }
  }

  const Kernel& kernel_;
  bool reuse_;
  std::optional<Uniformity> uniformity_;
  std::vector<Tenant> tenants_;
  std::unordered_map<Buffer, size_t> numbers_;
  std::vector<size_t> touched_, in_roles_;
  int64_t clock_ = 0, roles_begin_ = forever, roles_end_ = -1;
};

// Largest first, each at the lowest address that is free during its life. Returns the bytes used.
int64_t pack(std::vector<Tenant>& tenants, int64_t smallest_reused) {
  std::ranges::stable_sort(tenants, std::greater(),
                           [](const Tenant& tenant) { return std::pair(tenant.alignment, tenant.bytes); });
  int64_t total = 0;
  std::vector<const Tenant*> placed;  // by offset
  for (Tenant& tenant : tenants) {
    tenant.offset = 0;
    for (const Tenant* other : placed) {
      if (other->offset >= tenant.offset + tenant.bytes) break;
      const bool together = tenant.meets(*other) || tenant.bytes < smallest_reused || other->bytes < smallest_reused;
      if (together && tenant.offset < other->offset + other->bytes)
        tenant.offset = round_up(other->offset + other->bytes, tenant.alignment);
    }
    placed.insert(std::ranges::upper_bound(placed, tenant.offset, {}, &Tenant::offset), &tenant);
    total = std::max(total, tenant.offset + tenant.bytes);
  }
  return total;
}

[[noreturn]] void refuse(std::vector<Tenant> tenants, int64_t bytes, const Target& target) {
  std::ranges::stable_sort(tenants, std::greater(), &Tenant::bytes);
  std::vector<std::string> sizes;
  sizes.reserve(tenants.size());
  for (const Tenant& tenant : tenants) sizes.push_back(format("{} ({})", tenant.buffer->name, tenant.bytes));
  throw UserError(tenants[0].buffer->span, "the kernel needs {} bytes of shared memory, and {} has {}: {}", bytes,
                  target.arch, target.device.shared_bytes_per_block, join(sizes))
      .hint("{}", way_to_fit);
}

}  // namespace

int64_t least_shared_bytes(const Kernel& kernel, bool reuse) {
  std::vector<Tenant> tenants = Lifetimes(kernel, reuse).tenants();
  return pack(tenants, reuse ? 0 : forever);
}

std::unordered_map<const StmtNode*, BufferSet> live_shared_buffers(const Kernel& kernel) {
  const std::vector<Tenant> tenants = Lifetimes(kernel, true).tenants();
  std::unordered_map<const StmtNode*, BufferSet> live;
  int64_t clock = 0;
  walk(kernel.body, [&](const Stmt& stmt) {
    BufferSet& here = live[stmt.get()];
    ++clock;
    for (const Tenant& tenant : tenants) {
      if (tenant.life.meets({clock, clock}) || tenant.beside.meets({clock, clock})) here.add(tenant.buffer);
    }
  });
  return live;
}

bool is_lack_of_shared_memory(const UserError& error) { return error.hint_text() == way_to_fit; }

ByteRange bytes_of(const Buffer& buffer, const Attrs& allocation) {
  if (allocation.has(attr::run_time_slot)) {  // apart from all others
    const int64_t first = forever / 2 + allocation.integer(attr::run_time_slot);
    return {first, first + 1};
  }
  if (!allocation.has(attr::offset_bytes)) return {0, forever};
  return {allocation.integer(attr::offset_bytes), allocation.integer(attr::offset_bytes) + size_bytes(storage(buffer))};
}

Function plan_shared_memory(const Function& fn, PassContext& context) {
  const Target& target = context.target;
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    // Reuse only as much as lets more blocks share a multiprocessor.
    const int64_t most_blocks =
        std::min(kernel.attrs.integer(attr::most_blocks, 8),
                 target.device.resident.threads / product({kernel.threads.begin(), kernel.threads.end()}));
    const std::vector<Tenant> unplaced = Lifetimes(kernel, context.options.shared_reuse).tenants();
    std::vector<Tenant> best;
    int64_t best_bytes = 0, best_blocks = -1;
    for (const int64_t smallest_reused : {forever, smallest_worth_reusing, int64_t{0}}) {
      std::vector<Tenant> tenants = unplaced;
      const int64_t bytes = pack(tenants, smallest_reused);
      const int64_t blocks = std::min(most_blocks, target.device.blocks_with_shared(bytes));
      if (blocks > best_blocks || blocks == 0) best = tenants, best_bytes = bytes, best_blocks = blocks;
      if (!context.options.shared_reuse && blocks > 0) break;
    }
    if (best_bytes > target.device.shared_bytes_per_block) refuse(best, best_bytes, target);

    Allocations allocations = allocations_in(kernel.body);
    for (const Tenant& tenant : best) allocations[tenant.buffer].set({attr::offset_bytes, tenant.offset});
    Kernel result = kernel;
    int64_t slots = 0;
    walk(kernel.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || !has_run_time_size(*alloc)) return;
      allocations[alloc->buffer].set({attr::run_time_slot, slots++});
      result.attrs.set({attr::shared_limit, target.device.shared_bytes_per_block});
      // torch, which launches Metal's kernels, cannot set the length of threadgroup memory.
      if (target.kind == TargetKind::metal) result.attrs.set({attr::declares_all_shared, true});
    });
    result.body = with_allocations(kernel.body, allocations);
    // An element narrower than a word is updated through the whole word.
    result.attrs.set({attr::shared_bytes, round_up(best_bytes, 4)});
    return result;
  });
}

}  // namespace tw::gpu
