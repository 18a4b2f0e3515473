// Which threads run a statement, and which values they agree on.
#pragma once

#include <optional>
#include <unordered_set>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "layout/fragment.h"

namespace tw {

// The threads, by x index, that can reach a point where `known` holds. Exact around collectives once
// `normalize_thread_branches` has run.
ThreadRange threads_at(const Kernel& kernel, const Analyzer& known);

// The threads of `among` for which a condition on the x index alone is `value`; nothing if they are not one run.
std::optional<ThreadRange> threads_where(const Kernel& kernel, const Expr& condition, bool value, ThreadRange among);

// A branch on the thread index that waits for other threads: it runs beside its sibling branches, not after them.
bool is_role(const Stmt& stmt, const Kernel& kernel);

// Whether threads on different sides of a branch on the thread index each have a plain barrier. Without automatic
// barriers these are one barrier of the whole block, as in CUDA C++.
bool branches_have_own_barriers(const Kernel& kernel, const Analyzer& known);

// Variables and local buffers whose values may differ between the threads of a block.
class Divergence {
 public:
  // A fragment has one value for all threads, but that cannot be seen once it has become their registers.
  explicit Divergence(const Kernel& kernel, bool fragments_vary = false);
  bool varies(const Expr& expr) const;
  // Whether threads that enter this branch or loop together may part inside it.
  bool splits(const Stmt& stmt) const;

 private:
  void visit(const Block& block, bool divergent);
  bool jumps_apart(const Block& block, bool apart = false) const;

  std::unordered_set<Expr> vars_;
  BufferSet buffers_;
  bool fragments_vary_;
  bool grew_ = true;
};

// `rewrite_with_facts` inside each kernel, which is given as it was before.
using KernelRewriter = FunctionRef<std::optional<Block>(const Stmt&, const Analyzer&, const Kernel&)>;
Function rewrite_in_kernels(const Function& fn, KernelRewriter change);
// Replaces each kernel, given what is known at the top of its body.
Function rewrite_kernels(const Function& fn, FunctionRef<Kernel(const Kernel&, const Analyzer&)> change);
// Parents first, with what is known just before each statement. `visit` says whether to go inside.
void walk_with_facts(const Block& block, Analyzer known, FunctionRef<bool(const Stmt&, const Analyzer&)> visit);

}  // namespace tw
