// Builds a function statement by statement, as a front end meets them. It checks what can be checked without a target,
// and keeps what is known of the integers in scope, so that a slice such as `k * 64:(k + 1) * 64` has the extent 64.
//
//   Builder b;
//   b.declare({.buffer = x});
//   const Expr block = b.open_kernel({"block"}, {make_int(4)}, {128, 1, 1})[0];
//   const Expr i = b.open_parallel({"i"}, {make_int(256)})[0];
//   b.store(b.load(x, {block * 256 + i}), make_int(0));
//   b.close();
//   b.close();
//   const Function fn = b.finish("clear", {{.buffer = x}});
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "arith/analyzer.h"
#include "ir/limits.h"
#include "ir/stmt.h"
#include "ir/visit.h"

namespace tw::build {

class Builder {
 public:
  Builder();

  // The place of the statements that follow.
  void at(Span span) { span_ = span; }
  Span span() const { return span_; }

  // Parameters are declared before their first use, and listed in their final order at the end.
  void declare(const Param& param);
  Function finish(std::string name, std::vector<Param> params, Attrs attrs = {});

  // ---- Values ----
  // Evaluates `given` here, once. A region or an address keeps its form, with its indices evaluated.
  Expr let(const std::string& name, const Expr& given);
  // Gives a variable that was made earlier its value.
  void define(const Expr& var, const Expr& value);
  // Evaluates `value` here, for the front end's own use: unlike a name, this keeps all bits of a narrow result.
  Expr snapshot(const Expr& value);
  // `value`, safe to use several times in one statement.
  Expr once(const Expr& value);
  // An element or a region whose indices no later statement can change.
  Expr fix_indices(const Expr& access);
  // The integer `value` in canonical form; a constant, if the values of names show it to be one.
  Expr simplify(const Expr& value) const;
  bool proves(const Expr& condition) const;
  // `value` with its integer names replaced by their definitions.
  Expr expanded(const Expr& value) const;
  // Whether `value` is seen not to depend on the thread index.
  bool is_same_in_block(const Expr& value) const;

  // ---- Marks, for a front end that keeps an expression and uses it after other statements ----
  // Names the present point of the program, if what follows could change `value`.
  std::optional<size_t> mark(const Expr& value);
  // `value` as it was at the mark. An element or a region that `is_place` keeps its form, with its indices as they
  // were.
  Expr as_of(size_t mark, const Expr& value, bool is_place);
  // Grows with every statement and block.
  int64_t progress() const { return progress_; }
  // Grows with each statement that may change memory, and with each loop, which may hold such.
  int64_t changes() const { return changes_; }

  // ---- Memory ----
  Buffer alloc(std::string name, DType type, Scope scope, const Exprs& shape, Attrs attrs = {});
  Buffer view(std::string name, const Buffer& source, DType type, const Exprs& shape);
  Buffer tensor_at(std::string name, const Expr& pointer, DType type, Scope scope, const Exprs& shape,
                   const Exprs& strides);
  // Indices and bounds that are negative by their form count from the end. A null stop marks an index among slices.
  Expr load(const Buffer& buffer, const Exprs& indices) const;
  Expr slice(const Buffer& buffer, const Exprs& starts, const Exprs& stops) const;
  // `target` is an element, or a slice that vector_of accepts. `given` is cast.
  void store(const Expr& target, const Expr& given);

  // Runs `value` for its effects, if it has any.
  void evaluate(const Expr& value);
  // Promises a fact. One about the arguments alone, made on every path, is also checked at each call.
  void assume(const Expr& condition);
  void call(Op op, Exprs args = {}, Attrs attrs = {});

  // ---- Control flow: each `open` is matched by a `close` ----
  void open_if(const Expr& condition);
  void open_else();
  Expr open_for(const std::string& name, const Expr& start, const Expr& stop, const Expr& step, LoopKind kind,
                Attrs attrs = {});
  Exprs open_parallel(const std::vector<std::string>& names, const Exprs& extents, const Expr& map = {},
                      Attrs attrs = {});
  // The statements up to `test_while` are part of the condition.
  void open_while();
  void test_while(const Expr& condition);
  Exprs open_kernel(const std::vector<std::string>& names, const Exprs& grid, const std::array<int64_t, 3>& threads,
                    const Attrs& attrs = {});
  // Replaces a block or thread index of the open kernel, which nothing has used yet, by one with this extent.
  Expr resize_axis(bool of_threads, size_t axis, const Expr& extent);
  void close();
  // Ends an open_if and open_else that stood for a conditional expression. It is a `select`, unless an arm needed
  // statements.
  Expr close_choice(const Expr& then, const Expr& otherwise);

  // Whether the branch that is open at `depth`, once it takes its present side, does so in the rest of its loop.
  bool keeps_side(size_t depth) const;

  bool in_kernel() const { return innermost<Kernel>() != nullptr; }
  bool in_parallel() const { return innermost<Parallel>() != nullptr; }
  // The open kernel, without its body; a UserError if there is none.
  const Kernel& kernel() const;
  const Attrs& kernel_attrs() const { return kernel_attrs_; }
  // These hold for the open kernel or, outside one, for all that follow.
  void set_kernel_attrs(const Attrs& attrs);
  void import_source(const std::string& source);

  // ---- Reducers. Between the first and the last step, the buffer only names the partial results. ----
  Buffer alloc_reducer(const std::string& name, DType type, const Exprs& shape, const std::string& kind);
  bool is_reducer(const Buffer& buffer) const { return reducers_.contains(buffer.get()); }
  void init_reducer(const Buffer& reducer, const Expr& init);
  void update_reducer(const Expr& element, const Expr& value);
  // Without `dst`, the reducer becomes a fragment that holds the result.
  void finalize_reducer(const Buffer& reducer, const Buffer& dst);

 private:
  struct Reducer {
    enum class State : uint8_t { idle, accumulating, readable };
    Buffer partials;
    std::string kind;
    State state = State::idle;
    size_t loop = 0;  // the innermost one around the first step
    bool ever_readable = false;
  };
  using Reducers = std::unordered_map<const void*, Reducer>;
  struct Frame {
    StmtNode node;  // the open statement; its block is filled in on closing
    Block block;
    Analyzer known;
    std::vector<const void*> names;  // variables and buffers that end with the block
    bool in_else = false;
    size_t number = 0;            // tells frames apart
    Reducers before, after_then;  // of a branch
    int64_t changes_before = 0;
    std::multimap<size_t, Stmt> insertions;  // each goes before the statement at that position
  };
  struct Mark {
    size_t frame, position;  // a frame's number, and a place in its block
    int64_t changes;
    Span span;
  };

  template <class T>
  const T* innermost() const {
    for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
      if (const T* node = std::get_if<T>(&frame->node.data)) return node;
    }
    return nullptr;
  }
  Analyzer& known() { return frames_.back().known; }
  const Analyzer& known() const { return frames_.back().known; }
  void open(StmtNode node);
  Frame pop();
  void admit(const Stmt& stmt);
  void emit(const Stmt& stmt);
  void introduce(const void* name);
  Expr new_index(const std::string& name, const Expr& extent);
  Buffer add_buffer(BufferNode node, const Expr& pointer, Attrs attrs);
  Expr with_parts_named(const Expr& given);
  Expr with_effects_named(const Expr& value);
  Expr name_part(const Expr& part);
  bool is_symbol(const Expr& var) const;
  size_t innermost_loop() const;
  Exprs sizes(const Exprs& values) const;
  bool is_negative_by_form(const Expr& index) const;
  Expr from_end(const Expr& index, const Expr& size) const;
  static void apply_insertions(Frame& frame);
  void check_evaluated_once(const Stmt& stmt);
  void check_names(const Expr& expr);
  void check_buffer(const Buffer& buffer) const;
  void check_placement(Op op) const;

  Reducer& reducer_of(const Buffer& buffer);
  bool store_to_reducer(const Expr& element, const Expr& value);
  void join_reducers(const Frame& branch);
  Block finish_reducers(const Block& body) const;

  Span span_;
  std::vector<Frame> frames_;
  size_t frames_opened_ = 0;
  int64_t progress_ = 0, changes_ = 0;
  std::vector<Mark> marks_;
  std::unordered_set<Expr> evaluated_;  // atomics and random numbers
  SizeCounter size_;
  std::unordered_map<const void*, bool> in_scope_;
  Exprs retired_;                               // kept, so that no other variable takes their address
  Substitution definitions_;                    // of integer names that read no memory
  std::vector<std::pair<Expr, Span>> symbols_;  // variables that only the arguments can define, where first used
  Reducers reducers_;
  Attrs kernel_attrs_, default_kernel_attrs_;
};

// A region along the last axis, of static length, as a vector load.
Expr vector_of(const Expr& region);

}  // namespace tw::build
