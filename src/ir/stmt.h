// Statements and functions. Control flow is structured. A Let or an Alloc is visible to the end of its block.
#pragma once

#include <array>
#include <memory>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace tw {

struct StmtNode;

class Stmt {
 public:
  explicit Stmt(StmtNode node);
  template <class T>
  const T* as() const;
  const StmtNode* operator->() const { return node_.get(); }
  const StmtNode* get() const { return node_.get(); }
  Span span() const;
  bool operator==(const Stmt&) const = default;

 private:
  std::shared_ptr<const StmtNode> node_;
};
using Block = std::vector<Stmt>;

// Evaluates `value` once. Passes that duplicate code may bind one variable in several places.
struct Let {
  Expr var;
  Expr value;
};

// Declares a buffer, uninitialised. A view, or a buffer over `pointer`, takes no memory. Outside a kernel, a global
// buffer is scratch for one call.
struct Alloc {
  Buffer buffer;
  Expr pointer;
  Attrs attrs;
};

// `value` has the buffer's type, or more lanes of it, which go to neighbours along the last axis.
struct Store {
  Buffer buffer;
  Exprs indices;
  Expr value;
};

struct Eval {
  Expr call;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
  Attrs attrs;
};

enum class LoopKind : uint8_t {
  serial,
  unrolled,    // serial, with a hint
  pipelined,   // serial; loads may run ahead
  vectorized,  // independent iterations in one thread
};

// Runs `var` from 0 to `extent` - 1. The extent is evaluated once, and may be zero or negative.
struct For {
  Expr var;
  Expr extent;
  LoopKind kind = LoopKind::serial;
  Block body;
  Attrs attrs;
};

// Independent iterations, shared out among the threads that reach the loop. Each takes effect once.
struct Parallel {
  Exprs vars;
  Exprs extents;
  Block body;
  Expr map;  // the user's fragment_map, if any
  Attrs attrs;
};

struct While {
  Expr condition;
  Block body;
  Attrs attrs;
};

struct Kernel {
  std::array<Expr, 3> block_vars;
  std::array<Expr, 3> grid;
  std::array<Expr, 3> thread_vars;
  std::array<int64_t, 3> threads{1, 1, 1};
  Block body;
  Attrs attrs;
};

struct StmtNode {
  std::variant<Let, Alloc, Store, Eval, If, For, Parallel, While, Kernel> data;
  Span span;
};

template <class T>
const T* Stmt::as() const {
  return std::get_if<T>(&node_->data);
}
inline Span Stmt::span() const { return node_->span; }

Stmt make_stmt(Span span, Let node);
Stmt make_stmt(Span span, Alloc node);
Stmt make_stmt(Span span, Store node);
Stmt make_stmt(Span span, Eval node);
Stmt make_stmt(Span span, If node);
Stmt make_stmt(Span span, For node);
Stmt make_stmt(Span span, Parallel node);
Stmt make_stmt(Span span, While node);
Stmt make_stmt(Span span, Kernel node);
Stmt make_call(Span span, Op op, Exprs args = {}, Attrs attrs = {});

// `body` under `condition`; a constant condition leaves the body or nothing.
Block guarded(Span span, const Expr& condition, Block body);
// Serial loops around `body`, the last of kind `innermost`.
Block nest(Span span, const Exprs& vars, const Exprs& extents, Block body, LoopKind innermost = LoopKind::serial);
// A For or a While, whose iterations have an order.
bool is_loop(const Stmt& stmt);
// The call that `stmt` evaluates, if its op is `op`; else a null expression.
Expr call_of(const Stmt& stmt, Op op);
void append(Block& block, const Block& more);
// The attributes of a statement, or of the call that it evaluates. A Let and a Store have none.
const Attrs& attrs_of(const Stmt& stmt);
Stmt with_attr(const Stmt& stmt, const Attr& attr);

// A tensor or a scalar. Variables in a tensor's shape and strides are bound from the arguments.
struct Param {
  Buffer buffer;
  Expr var;
};

// The body runs on the host and launches its kernels in order.
struct Function {
  std::string name;
  std::vector<Param> params;
  Block body;
  Attrs attrs;
  Span span;
};

}  // namespace tw
