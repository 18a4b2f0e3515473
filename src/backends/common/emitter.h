// Writes thread IR as C++. What differs between targets comes from a Dialect, mostly as rows of a table.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/common/library.h"
#include "backends/common/offsets.h"
#include "backends/common/split.h"
#include "passes/pass.h"

namespace tw {

// How tightly an expression's text binds, loosest first.
enum class Binding : uint8_t { choice, logical, comparison, bitwise, sum, product, prefix, primary };

struct Code {
  std::string text;
  Binding binding = Binding::primary;

  // The text, in parentheses if it binds less tightly than `needed`.
  std::string at(Binding needed) const { return binding < needed ? '(' + text + ')' : text; }
};

// `text` is a call. In it, `$0` is the first operand, `&0` a pointer to it, and `@0` its address in shared memory.
struct Spelling {
  Op op;
  std::string_view text;
  DType type = dtype::none;  // of the first operand, if it matters. A row for two lanes works on their bits.
  // The text of the op's [kind], "fast" for fast math, or a flag of the op.
  std::variant<std::string_view, AttrKey<bool>> when = {};
};

class Emitter;

class Dialect {
 public:
  virtual ~Dialect() = default;
  // For what a row cannot say. Asked first.
  virtual std::optional<Code> spell(const Expr& expr, Emitter& emitter) const = 0;
  // Two floats as the bits of two lanes of `element`, if one instruction does that.
  virtual std::string pair_conversion(DType /*element*/) const { return {}; }
  virtual std::string loop_hint(const For& loop) const = 0;
  // `function` is C's name for float64.
  virtual std::string math_function(std::string_view function, DType type) const;
  // The type that users' C++ has for this one, or nothing if it is ours.
  virtual std::string_view foreign_type(DType type) const;

  std::string_view name;                // for messages
  std::span<const Spelling> spellings;  // the first row that matches counts
  std::string_view math_prefix;         // before `sinf`
  bool signed_overflow_wraps = false;
  bool is_gpu = false;  // has aligned vectors, 32-bit offsets and shared memory
  DType widest_float = dtype::f64;
  std::array<std::string_view, 4> address_spaces;  // what stands before a pointer into each Scope
  std::string_view aliasing;  // what lets a type reach memory of another, if the compiler needs telling
};

// One kernel's names, facts and text. Its member functions are in emit_*.cc.
class Emitter {
 public:
  Emitter(const Dialect& dialect, Library& library, PassContext& context, const DeviceKernel& kernel, Names names);

  // ---- Statements ----
  std::string declare(const KernelParam& param);  // "const float* __restrict__ A"
  // Binds those of the kernel's block or thread variables that it uses.
  void bind_indices(const std::array<Expr, 3>& vars, const std::array<std::string_view, 3>& values);
  void line(std::string_view text);
  void open(std::string_view head);
  void close();
  void write(const Block& block);
  const std::string& text() const { return text_; }

  // ---- Expressions ----
  Code code(const Expr& expr);
  std::string text(const Expr& expr) { return code(expr).text; }
  std::string texts(const Exprs& exprs);
  std::string type(DType type);
  std::string expand(std::string_view pattern, const Exprs& operands);
  // Defines a helper, unless it exists, whose parameters are the operands of `value`. Returns its name.
  std::string define_function(const std::string& name, const Expr& value);
  // Defines `result name(params) { body() }` unless it exists. Returns its name.
  std::string define_helper(std::string_view result, const std::string& name, std::string_view params,
                            FunctionRef<std::string()> body);
  Code bit_cast(DType to, DType from, const Code& value);

  // ---- Memory. `access` is a load or a region. ----
  Code pointer(const Expr& access);
  std::string pointer_type(Scope scope, std::string_view element) const;
  // For memory that is also reached as another type.
  std::string viewed_type(DType type);
  Code shared_address(const Expr& access);

  Library& library() { return library_; }
  Span span() const { return span_; }
  const PassContext& context() const { return context_; }
  const Analyzer& known() const { return known_; }
  const DeviceKernel& kernel() const { return kernel_; }

 private:
  struct Place {
    std::string name;
    std::optional<int64_t> offset_bytes;  // in shared memory
    bool is_scalar = false;               // a variable, not an array
    bool is_data = false;                 // of a variable: computed from memory, so not bounded as an index is
  };
  const Place& bind(const void* key, std::string_view wanted, Place place);
  const Place& place_of(const void* key, std::string_view name) const;

  // emit_statements.cc
  void write(const Stmt& stmt);
  void write_nested(const Stmt& owner, const Block& block);
  void write_branch(const Stmt& stmt);
  void write_call(const Expr& call);
  void mark_place(Span span);

  // emit_expressions.cc
  const Spelling* find_spelling(const Expr& expr, DType type) const;
  Code portable(const Expr& expr);
  Code infix(const Expr& expr);
  Code division(const Expr& expr);
  bool may_trap(const Expr& division) const;
  Code cast(DType to, const Expr& value);
  Code wrapped(DType type, const Code& value);
  Code math(const Expr& expr);
  Code external_call(const Expr& expr);
  std::optional<Code> in_order(const Expr& expr);
  bool is_data(const Expr& expr) const;

  // emit_vectors.cc
  Code vector_of(DType type, const Exprs& lanes);
  Code lane_of(const Expr& vector, const Expr& lane);
  Code lane_by_lane(const Expr& expr);
  Code each_lane(const Expr& expr);

  // emit_memory.cc
  void write_alloc(const Alloc& alloc);
  void write_store(const Store& store);
  Code load(const Expr& access);
  Code raw_access(const Expr& expr);
  Code element(const Buffer& buffer, const Exprs& indices, DType type);
  Code value_at(const Buffer& buffer, const Exprs& indices, DType seen);
  Code base_of(const Buffer& buffer);
  Expr offset_of(const Buffer& buffer, const Exprs& indices, std::optional<OffsetWidth> width = {}) const;
  Code index_code(const Expr& index);
  std::string stored_type(DType type);
  bool is_one_access(const Buffer& buffer, const Exprs& indices, int lanes);

  const Dialect& dialect_;
  Library& library_;
  PassContext& context_;
  const DeviceKernel& kernel_;
  Names names_;
  Analyzer known_;
  std::unordered_map<const void*, Place> places_;
  std::vector<std::pair<const void*, Place>> hidden_;  // bindings to bring back at the end of a block
  Exprs temporaries_;       // our own variables, kept so that no later one gets the same address
  std::deque<Block> kept_;  // likewise our own statements
  std::string text_;
  int depth_ = 1;
  Span span_;       // of the statement being written
  Span marked_;     // of the last comment
  Exprs counters_;  // of the loops of constant extent that have been entered
  bool in_index_ = false;
  bool in_mask_ = false;      // in a condition whose tests all run, so that their arithmetic must wrap
  bool has_effects_ = false;  // the statement's operands change memory, so their order matters
};

// For a loop that asks to be unrolled.
std::string unroll_pragma(const For& loop);
// Refuses an atomic on an element that no hardware can address.
void check_atomic(const Expr& atomic, const Target& target);
// The int32 that `expr` casts to int64, or else `expr`.
Expr without_widening(const Expr& expr);
// Whether evaluating `expr` may change what another expression reads.
bool changes_memory(const Expr& expr);
// Arithmetic on narrow floats, as arithmetic on float32 whose result is rounded. Any other expression is kept.
Expr widen_operation(const Expr& expr);
// The names of C's mathematical functions, which variables must not hide.
std::string math_function_names();

}  // namespace tw
