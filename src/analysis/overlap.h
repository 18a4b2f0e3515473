// Whether two agents, which are threads or iterations of a parallel loop, may touch one element.
//
// An index is a sum of three kinds of term: those that can be evaluated for each agent, those that are the same for all
// of them, and the rest, of which only a divisor is known. So in
//
//     for k in range(n[tx]): S[base + k * 128 + tx] += 1
//
// thread `tx` stays on the elements that are `base + tx` modulo 128, whatever the number of iterations.
#pragma once

#include <functional>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "arith/enumerate.h"

namespace tw {

enum class Overlap : uint8_t {
  disjoint,
  unknown,
  conditional,  // the indices meet, under conditions that cannot be evaluated
  certain,
};

struct AccessSite {
  Expr access;    // with names replaced by their formulas
  Expr original;  // as it stands in the statement
  Access how;
  Op by;
  const StmtNode* stmt;
  const StmtNode* collective;  // that it is part of, if any
  Exprs conditions;
  Exprs loop_vars, loop_extents;
  bool in_loop = false;
  int64_t bits = 0;  // that an op on an element moves, if known
};

class Overlaps {
 public:
  // Each point of `agents` runs `code`, if `conditions` hold. `is_common` tells whether all agree on an expression that
  // has a value before `code` starts.
  Overlaps(const Block& code, std::vector<Domain> agents, const Exprs& conditions, Analyzer known,
           std::function<bool(const Expr&)> is_common, std::optional<Scope> only = {});

  const std::vector<AccessSite>& sites() const { return sites_; }  // in program order
  // Agents are numbered with the first domain fastest, and each `group` of neighbours counts as one.
  Overlap between(const AccessSite& a, const AccessSite& b, int64_t group = 1) const;

 private:
  struct Index;
  struct Side;

  void collect(const Block& block, AccessSite around, std::unordered_map<Expr, Expr>& formulas);
  bool is_fixed(const Expr& expr) const;
  Side side_of(const AccessSite& site, bool flat, bool unrolls) const;
  Overlap enumerate(Side a, Side b, int64_t group) const;
  bool is_proved_apart(const AccessSite& a, const AccessSite& b) const;

  std::vector<Domain> agents_;
  Analyzer known_;
  std::function<bool(const Expr&)> is_common_;
  std::optional<Scope> only_;  // whose accesses are collected
  BufferSet written_;
  Exprs bound_;  // the agents' variables, and those that the code binds
  std::vector<AccessSite> sites_;
};

// `conditions`, and what holds besides in one of the blocks of `stmt`.
Exprs conditions_inside(Exprs conditions, const Stmt& stmt, const Block& block);

}  // namespace tw
