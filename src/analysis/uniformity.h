// What each value of a kernel depends on: the thread's x, y and z, the block, and the iteration of a loop. Values are
// followed through lets, variables, local buffers, fragments and the branches that decide which store is made.
//
// Dependence on x is kept as the places where a value may change from one thread to the next. With 256 threads,
//
//     group = tx // 128            changes at 128
//     if tx < 64: k = 1            k changes at 64
//     n = Lengths[group]           changes at 128
//
// so `n` is uniform under `if tx < 128`, and `k` is not. Threads with equal y and z form a row.
#pragma once

#include <bitset>
#include <unordered_map>
#include <vector>

#include "analysis/effects.h"
#include "ir/fragment.h"

namespace tw {

using ThreadBits = std::bitset<1024>;

// Some x indices, or some rows.
class ThreadSet {
 public:
  explicit ThreadSet(ThreadRange range = {});
  explicit ThreadSet(const ThreadBits& members);

  const ThreadBits& members() const { return members_; }
  const ThreadBits& boundaries() const { return boundaries_; }  // the places between its first and its last member
  ThreadRange hull() const { return hull_; }
  int64_t count() const { return static_cast<int64_t>(members_.count()); }
  bool contains(const ThreadSet& other) const { return (other.members_ & ~members_).none(); }
  bool overlaps(const ThreadSet& other) const { return (other.members_ & members_).any(); }
  bool operator==(const ThreadSet& other) const { return members_ == other.members_; }

 private:
  ThreadBits members_, boundaries_;
  ThreadRange hull_;
};

struct Dependence {
  enum Source : uint16_t {
    y = 1,
    z = 2,
    row = y | z,
    block = 4,
    trip = 8,            // the iteration of a serial loop, or the time of a load
    iteration = 16,      // of the enclosing parallel loop
    share = 32,          // which iterations of a parallel loop fell to this thread
    fragment = 64,       // it is read from one, so it will seem to vary once fragments are registers
    thread_state = 128,  // a thread index or a thread's own storage is needed to compute it, even if all agree
    mixed = 256,         // a butterfly of shuffles may have made it uniform again
  };

  ThreadBits changes;  // bit t: it may differ between threads t - 1 and t
  // Those changes that follow from the thread index. The result of a shuffle or of foreign code may well be uniform.
  ThreadBits evident;
  uint16_t sources = 0;

  bool has(uint16_t source) const { return (sources & source) != 0; }
  bool differs(const ThreadSet& among) const { return (changes & among.boundaries()).any(); }
  bool evidently_differs(const ThreadSet& among) const { return (evident & among.boundaries()).any() && !has(mixed); }
  Dependence& operator|=(const Dependence& other);
  bool operator==(const Dependence&) const = default;
};

// The threads that may reach a statement.
struct Active {
  ThreadSet threads, rows;
  Dependence guard;  // of the conditions around it that those two sets do not express

  bool differ_by_row(const Dependence& value) const { return value.has(Dependence::row) && rows.count() > 1; }
  bool differ_in(const Dependence& value) const { return value.differs(threads) || differ_by_row(value); }
};

class Uniformity {
 public:
  // After `converge_tile_ops`, the threads that share a tile operation take the branches around it together, though
  // later passes may hide the proof.
  enum class Collectives : uint8_t { converged, unchecked };

  explicit Uniformity(const Kernel& kernel, Collectives collectives = Collectives::converged);

  const Kernel& kernel() const { return kernel_; }
  const Active& everyone() const { return everyone_; }
  Active inside(const Active& active, const Stmt& stmt, const Block& block) const;
  Active after(const Active& active, const Stmt& stmt) const;  // without those that have jumped

  // Of `expr` where `stmt` evaluates it, among the threads that do.
  Dependence of(const Expr& expr, const Stmt& stmt, const Active& active) const;
  Dependence of_operands(const Stmt& stmt, const Active& active) const;
  // Of whether a thread enters the blocks of `stmt`, and how often.
  Dependence control(const Stmt& stmt, const Active& active) const;
  // Of whether a thread leaves `block` by one of these jumps.
  Dependence of_jumps(const Block& block, std::initializer_list<Op> jumps, const Active& active) const;
  // Of all that a local buffer, a fragment or a [per_row] shared buffer ever holds.
  Dependence contents(const Buffer& buffer) const;

  // Between any threads of the block, wherever it is evaluated.
  Dependence of(const Expr& expr) const;
  bool varies(const Expr& expr) const { return everyone_.differ_in(of(expr)); }
  // Whether threads that enter this branch or loop together may part inside it.
  bool splits(const Stmt& stmt) const;

  // An equal expression, with each of its conjuncts in the x index alone where that is known.
  Expr exactly(const Expr& expr, const Stmt& stmt) const;

  // For the variables that a pass adds. A local buffer that it adds counts as varying.
  void define(const Stmt& let);

 private:
  struct Value {
    Dependence dependence;
    Expr formula;  // in the x index alone, if there is one
    bool join(const Value& other);
  };
  struct Query;
  class Walker;

  Expr gather(const Expr& expr, const Query& query, Dependence& into) const;
  Expr gather_shuffle(const Expr& call, const Query& query, Dependence& into) const;
  Expr gather_access(const Expr& access, const Query& query, Dependence& into) const;
  void add_formula(const Expr& formula, const ThreadSet& among, Dependence& into) const;
  std::optional<int64_t> evaluate(const Expr& formula, int64_t thread) const;
  Value value_of(const Expr& expr, const Query& query) const;
  Dependence by_groups(const Dependence& value, int64_t lanes) const;
  Dependence per_thread(bool is_evident) const;
  bool is_tracked(const Buffer& buffer) const;
  Active narrowed(Active active, const Stmt& branch, bool taken) const;

  Kernel kernel_;
  Collectives collectives_;
  Active everyone_;
  Effects effects_;
  BufferSet per_row_, per_iteration_;
  std::unordered_map<Expr, Value> names_;
  std::unordered_map<Buffer, Dependence> contents_, pointers_;
  std::unordered_map<const void*, std::vector<std::pair<Expr, Value>>> loads_;  // of tracked buffers, by statement
  // The values of formulas, by `identity` and then by thread, as far as they have been needed.
  mutable std::unordered_map<uint64_t, std::pair<Expr, std::vector<std::optional<int64_t>>>> evaluated_;
};

// Parents first, with the threads that may reach each statement. `visit` says whether to go inside.
void walk_with_threads(const Block& block, const Uniformity& uniformity, Active active,
                       FunctionRef<bool(const Stmt&, const Active&)> visit);
// Likewise parents first. `change` gives the statements that replace one, or nothing to go inside it.
Block rewrite_with_threads(const Block& block, const Uniformity& uniformity, Active active,
                           FunctionRef<std::optional<Block>(const Stmt&, const Active&)> change);

}  // namespace tw
