// Which thread runs which iteration of a parallel loop, and whether that suits the fragments that it touches.
//
// A loop can follow a fragment by running over the fragment's own elements. With x of 192 elements,
//
//     for i in Parallel(70): x[i + 8] = f(i)    becomes    for e in Parallel(192): if 8 <= e < 78: x[e] = f(e - 8)
//
// in the layout of x. A fragment can follow a loop by taking, in each thread, the elements that the thread touches.
#pragma once

#include <optional>
#include <vector>

#include "arith/enumerate.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {

// One access of a fragment inside a loop.
struct FragmentUse {
  Buffer buffer;
  Exprs indices;
  bool writes = false;
  bool is_partial = false;  // an update of a reducer, which each copy does for itself
  Exprs conditions;         // around it
  std::vector<Domain> serial_loops;
};
std::vector<FragmentUse> fragment_uses(const Block& body);

struct Placement {
  Parallel loop;
  Fragment layout;  // of the loop's iterations
};

// Whether the use's indices tell all iterations apart.
bool covers(const Parallel& loop, const FragmentUse& use);

// The loop, laid out so that each iteration runs where the element that `use` names is held.
std::optional<Placement> follow_fragment(const Parallel& loop, const FragmentUse& use, const Fragment& layout,
                                         const Analyzer& known);
// What other statements would like of a layout that is free to choose.
struct LayoutWishes {
  int64_t row_threads = 0;  // the most that should share a row, for reductions along the last axis; 0 for any
  Exprs in_thread;          // loop variables not to spread, since serial code steps along their axes
};
// The loop, laid out for its memory accesses alone.
Placement follow_memory(const Parallel& loop, ThreadRange threads, const Analyzer& known,
                        const LayoutWishes& wishes = {});
// The layout that the user gave the loop, if it has a form in digits.
std::optional<Placement> follow_user(const Parallel& loop, ThreadRange threads);

// A layout for the fragment of `use` that follows the loop.
std::optional<Fragment> follow_loop(const Placement& placement, const FragmentUse& use);

// Whether each thread holds the elements that it touches, and each holder of a written element writes it.
bool is_local(const Placement& placement, const FragmentUse& use, const Fragment& layout, const Expr& thread,
              const Analyzer& known);

}  // namespace tw::gpu
