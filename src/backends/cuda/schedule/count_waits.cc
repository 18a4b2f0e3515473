// Our waits name the group that must end, by its token. The hardware's say how many younger groups may stay pending,
// which is the fewest that any path starts in between:
//
//     commit [token 0]; commit [token 1]; wait [token 0]    ->    wait(1)
#include <algorithm>
#include <map>

#include "analysis/hazards.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"

namespace tw::cuda {
namespace {

constexpr int64_t most_pending = 63;  // any fewer than the true number is safe

using Token = std::pair<Completion, int64_t>;

// For each token, how many groups have started since each of its last few, newest first.
struct Ages {
  std::map<Token, Ints> of;

  void merge(const Ages& other) {
    for (const auto& [token, theirs] : other.of) {
      Ints& mine = of[token];
      mine.resize(std::max(mine.size(), theirs.size()), most_pending);
      for (size_t i = 0; i < theirs.size(); ++i) mine[i] = std::min(mine[i], theirs[i]);
    }
  }
  bool operator==(const Ages&) const = default;
};

// The kind of group that a statement closes.
std::optional<Completion> group_of(const Stmt& stmt) {
  if (is_wgmma(stmt) || call_of(stmt, Op::wgmma_commit)) return Completion::wgmma_group;
  return call_of(stmt, Op::cp_async_commit) ? std::optional(Completion::copy_group) : std::nullopt;
}

class Counter : public ForwardWalk<Ages> {
 public:
  explicit Counter(const Block& body) {
    walk(body, [&](const Stmt& stmt) {
      if (!attrs_of(stmt).has(attr::token) || group_of(stmt)) return;
      size_t& kept = kept_[token_of(stmt, info(stmt.as<Eval>()->call->op).completion)];
      kept = std::max<size_t>(kept, attrs_of(stmt).integer(attr::back) + 1);
    });
  }

  bool has_work() const { return !kept_.empty(); }

 private:
  static Token token_of(const Stmt& stmt, Completion kind) { return {kind, attrs_of(stmt).integer(attr::token, -1)}; }

  void step(const Stmt& stmt, Ages& ages, Block& out) override {
    if (const std::optional<Completion> kind = group_of(stmt)) {
      for (auto& [token, counts] : ages.of) {
        for (int64_t& count : counts) count = std::min(count + (token.first == *kind ? 1 : 0), most_pending);
      }
      if (const auto kept = kept_.find(token_of(stmt, *kind)); kept != kept_.end()) {
        Ints& own = ages.of[kept->first];
        own.insert(own.begin(), 0);
        own.resize(std::min(own.size(), kept->second));
      }
      return out.push_back(stmt);
    }
    if (!attrs_of(stmt).has(attr::token))
      return out.push_back(stmt.as<Parallel>() != nullptr ? stmt : pass(stmt, ages));
    const Op op = stmt.as<Eval>()->call->op;
    const auto found = ages.of.find(token_of(stmt, info(op).completion));
    const auto back = static_cast<size_t>(attrs_of(stmt).integer(attr::back));
    const bool has_started = found != ages.of.end() && back < found->second.size();
    out.push_back(make_call(stmt.span(), op, {make_int(has_started ? found->second[back] : 0)}));
  }

  std::map<Token, size_t> kept_;  // how many groups of each token the waits look back
};

}  // namespace

Function count_waits(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](Kernel kernel) {
    Ages ages;
    if (Counter counter(kernel.body); counter.has_work()) kernel.body = counter.visit(kernel.body, ages);
    return kernel;
  });
}

}  // namespace tw::cuda
