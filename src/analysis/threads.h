// Which threads run a statement.
#pragma once

#include <optional>

#include "analysis/uniformity.h"
#include "arith/analyzer.h"
#include "ir/fragment.h"

namespace tw {

// The threads, by x index, that can reach a point where `known` holds. Exact around collectives once
// `normalize_thread_branches` has run.
ThreadRange threads_at(const Kernel& kernel, const Analyzer& known);

// The threads of `among` for which a condition on the x index alone is `value`; nothing if they are not one run.
std::optional<ThreadRange> threads_where(const Kernel& kernel, const Expr& condition, bool value, ThreadRange among);

// Whether these statements wait for, or signal to, threads that run other code.
bool hands_over(const Block& block);
inline bool is_role(const Stmt& stmt) { return attrs_of(stmt).flag(attr::role); }
// The number of the added role that runs this block of statements; 0 for any other statement.
int64_t delegated_to(const Stmt& stmt);

// Whether threads on different sides of a branch on the thread index each have a plain barrier. Without automatic
// barriers these are one barrier of the whole block, as in CUDA C++.
bool branches_have_own_barriers(const Kernel& kernel, const Analyzer& known);

// Whether a kernel uses its threads' indices, or passes values between them.
bool names_threads(const Kernel& kernel);
// Likewise, or draws random numbers or runs atomics in each of them.
bool tells_threads_apart(const Kernel& kernel);
bool is_exchange(const Expr& expr);

// Whether all threads that reach `stmt` count as users of the fragments in it: nothing inside is for just some of them.
bool is_one_team(const Stmt& stmt);

// The number of the thread's row: y + z * (threads along y).
Expr row_of(const Kernel& kernel);

// `rewrite_with_facts` inside each kernel, which is given as it was before.
using KernelRewriter = FunctionRef<std::optional<Block>(const Stmt&, const Analyzer&, const Kernel&)>;
Function rewrite_in_kernels(const Function& fn, KernelRewriter change);
// Replaces each kernel, given what is known at the top of its body.
Function rewrite_kernels(const Function& fn, FunctionRef<Kernel(const Kernel&, const Analyzer&)> change);
// Parents first, with what is known just before each statement. `visit` says whether to go inside.
void walk_with_facts(const Block& block, Analyzer known, FunctionRef<bool(const Stmt&, const Analyzer&)> visit);

}  // namespace tw
