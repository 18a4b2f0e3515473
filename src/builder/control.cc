// The builder's branches, loops and kernels.
#include <algorithm>
#include <utility>

#include "builder/builder.h"
#include "builder/promotion.h"
#include "builder/scalars.h"
#include "ir/text.h"
#include "support/error.h"

namespace tw::build {
namespace {

constexpr int64_t huge_bound = int64_t{1} << 30;

std::string name_at(const std::vector<std::string>& names, size_t position, const char* otherwise) {
  return position < names.size() ? names[position] : otherwise;
}

Expr scalar_condition(const Expr& condition) {
  if (condition->type.lanes > 1) throw UserError({}, "a condition must be a scalar, not {}", condition->type);
  return truth(condition);
}

std::optional<Block> as_serial_loops(const Stmt& stmt) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr) return std::nullopt;
  return nest(stmt.span(), loop->vars, loop->extents, loop->body);
}

// Directly nested parallel loops become one. Any other inner one runs within an iteration of the outer.
void merge_inner_loops(Parallel& loop) {
  const auto is_index_name = [](const Stmt& stmt) { return stmt.as<Let>() && is_stable(stmt.as<Let>()->value); };
  const Parallel* inner = loop.body.empty() ? nullptr : loop.body.back().as<Parallel>();
  if (inner != nullptr && std::all_of(loop.body.begin(), loop.body.end() - 1, is_index_name)) {
    Block body(loop.body.begin(), loop.body.end() - 1);
    Exprs outer_names = loop.vars;
    for (const Stmt& stmt : body) outer_names.push_back(stmt.as<Let>()->var);
    if (std::ranges::none_of(inner->extents, [&](const Expr& extent) { return uses_any(extent, outer_names); })) {
      if (inner->map) {
        throw UserError(loop.body.back().span(), "loop_layout belongs on the outermost of nested T.Parallel loops");
      }
      loop.vars.insert(loop.vars.end(), inner->vars.begin(), inner->vars.end());
      loop.extents.insert(loop.extents.end(), inner->extents.begin(), inner->extents.end());
      for (const Attr& attr : inner->attrs) loop.attrs.set(attr);
      append(body, inner->body);
      loop.body = std::move(body);
    }
  }
  loop.body = rewrite(loop.body, [](const Stmt& stmt) { return as_serial_loops(stmt); });
}

// A barrier in a parallel loop separates what all iterations do before it from what they do after. Left inside, it
// would miss the threads that get no iteration.
Block split_at_barriers(const Parallel& loop, Span span) {
  const auto holds_state = [](const Stmt& stmt) {
    return stmt.as<Alloc>() != nullptr || (stmt.as<Let>() != nullptr && !is_stable(stmt.as<Let>()->value));
  };
  if (has_op(loop.body, Op::continue_loop)) return {make_stmt(span, loop)};
  Block result, names;
  Parallel part{loop.vars, loop.extents, {}, loop.map, loop.attrs};
  for (const Stmt& stmt : loop.body) {
    const Expr call = call_of(stmt, Op::sync_threads) ? call_of(stmt, Op::sync_threads) : call_of(stmt, Op::sync_grid);
    if (!call || !call->args.empty() || std::ranges::any_of(part.body, holds_state)) {
      part.body.push_back(stmt);
      if (stmt.as<Let>() != nullptr) names.push_back(stmt);
      continue;
    }
    append(result, {make_stmt(span, part), stmt});
    part.body = names;
  }
  result.push_back(make_stmt(span, std::move(part)));
  return result;
}

}  // namespace

void Builder::open(StmtNode node) {
  admit(Stmt(node));
  frames_.push_back(
      {.node = std::move(node), .known = known(), .number = ++frames_opened_, .changes_before = changes_});
}

Builder::Frame Builder::pop() {
  TW_CHECK(frames_.size() > 1);
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  apply_insertions(frame);
  for (const void* name : frame.names) in_scope_[name] = false;
  if (frame.in_else) join_reducers(frame);
  return frame;
}

void Builder::close() {
  Frame frame = pop();
  auto& node = frame.node.data;
  if (auto* branch = std::get_if<If>(&node)) {
    (frame.in_else ? branch->otherwise : branch->then) = std::move(frame.block);
  } else if (auto* loop = std::get_if<For>(&node)) {
    loop->body = std::move(frame.block);
  } else if (auto* repeat = std::get_if<While>(&node)) {
    repeat->body = std::move(frame.block);
  } else if (auto* parallel = std::get_if<Parallel>(&node)) {
    parallel->body = std::move(frame.block);
    merge_inner_loops(*parallel);
    append(frames_.back().block, split_at_barriers(*parallel, frame.node.span));
    return;
  } else if (auto* kernel = std::get_if<Kernel>(&node)) {
    kernel->body = std::move(frame.block);
    kernel->attrs = kernel_attrs_;
  }
  frames_.back().block.emplace_back(std::move(frame.node));
}

// ---- Branches ----

void Builder::open_if(const Expr& condition) {
  const Expr test = scalar_condition(with_parts_named(condition));
  open({If{test}, span_});
  frames_.back().before = reducers_;
}

void Builder::open_else() {
  Frame frame = pop();
  std::get<If>(frame.node.data).then = std::move(frame.block);
  frames_.push_back({.node = std::move(frame.node),
                     .known = known(),
                     .in_else = true,
                     .number = ++frames_opened_,
                     .before = frame.before,
                     .after_then = reducers_});
  for (const auto& [name, reducer] : frame.before) reducers_.at(name).state = reducer.state;
}

Expr Builder::close_choice(const Expr& then, const Expr& otherwise) {
  Frame frame = pop();
  If& branch = std::get<If>(frame.node.data);
  if (branch.then.empty() && frame.block.empty()) return apply(Op::select, {branch.condition, then, otherwise});
  const DType common = common_type(then->type, otherwise->type), type = type_of_choice(common, then, otherwise);
  const Buffer result = alloc("choice", type, Scope::local, {make_int(1)});
  branch.otherwise = std::move(frame.block);
  branch.then.push_back(make_stmt(span_, Store{result, {make_int(0)}, cast(type, then)}));
  branch.otherwise.push_back(make_stmt(span_, Store{result, {make_int(0)}, cast(type, otherwise)}));
  frames_.back().block.emplace_back(std::move(frame.node));
  return promoted(common, make_load(result, {make_int(0)}));
}

bool Builder::keeps_side(size_t depth) const {
  size_t loop_depth = depth;
  while (loop_depth > 0 && std::holds_alternative<If>(frames_.at(loop_depth).node.data)) --loop_depth;
  const auto* loop = std::get_if<For>(&frames_[loop_depth].node.data);
  if (loop_depth == 0 || loop == nullptr) return false;
  const Expr condition = expanded(std::get<If>(frames_[depth].node.data).condition);
  const auto is_set_in_loop = [&](const Expr& part) {
    return part != loop->var &&
           std::any_of(frames_.begin() + static_cast<ptrdiff_t>(loop_depth), frames_.end(),
                       [&](const Frame& frame) { return std::ranges::count(frame.names, part.get()) != 0; });
  };
  if (condition->op != Op::lt && condition->op != Op::le) return false;
  if (!is_stable(condition) || contains(condition, is_set_in_loop)) return false;
  const std::optional<Analyzer::Affine> excess = known().affine(condition->args[0] - condition->args[1], {loop->var});
  return excess && (frames_[depth].in_else ? excess->coefficients[0] >= 0 : excess->coefficients[0] <= 0);
}

// ---- Loops ----

size_t Builder::innermost_loop() const {
  const auto is_loop = [](const Frame& frame) {
    return std::holds_alternative<For>(frame.node.data) || std::holds_alternative<While>(frame.node.data);
  };
  const auto found = std::find_if(frames_.rbegin(), frames_.rend(), is_loop);
  return found == frames_.rend() ? 0 : found->number;
}

Expr Builder::new_index(const std::string& name, const Expr& extent) {
  Expr var = make_var(name, extent->type);
  introduce(var.get());
  known().bind_range(var, extent);
  return var;
}

Expr Builder::open_for(const std::string& name, const Expr& start, const Expr& stop, const Expr& step, LoopKind kind,
                       Attrs attrs) {
  const auto bound = [&](const Expr& value, const char* role) {
    const bool passes_int32 = value->type == dtype::u32 && known().range(cast(dtype::i64, value)).high > INT32_MAX;
    const Expr index = as_index(passes_int32 ? cast(dtype::i64, value) : value, "a loop bound");
    return is_stable(index) ? index : let(name + role, index);
  };
  const Expr first = bound(start, "_start"), last = bound(stop, "_stop"), stride = bound(step, "_step");
  if (is_int(stride, 0)) throw UserError(span_, "the step of a loop cannot be zero");
  if (kind == LoopKind::pipelined && in_parallel()) throw UserError(span_, "T.Pipelined cannot stand in T.Parallel");
  const bool is_plain = is_int(first, 0) && is_int(stride, 1);
  // Next to a huge constant, the distance between the bounds may not fit their type.
  const auto is_huge = [](const Expr& value) {
    return as_int(value).value_or(0) > huge_bound || as_int(value).value_or(0) < -huge_bound;
  };
  const bool is_far = !is_plain && (is_huge(first) || is_huge(last));
  const Expr end = is_far ? cast(dtype::i64, last) : last;
  const Expr trips =
      as_int(stride).value_or(0) < 0 ? count_of_steps(first - end, 0 - stride) : count_of_steps(end - first, stride);
  // A bound declared int64 makes the index int64, even if it is a small constant.
  const bool is_wide = std::max({start->type.bits, stop->type.bits, step->type.bits}) > 32 ||
                       std::max({first->type.bits, last->type.bits, stride->type.bits}) > 32;
  const Expr extent = cast(is_wide || is_far ? dtype::i64 : dtype::i32, simplify(trips));
  open({For{{}, extent, kind, {}, std::move(attrs)}, span_});
  const Expr counter = new_index(is_plain ? name : name + "_count", extent);
  std::get<For>(frames_.back().node.data).var = counter;
  return is_plain ? counter : let(name, cast(is_wide ? dtype::i64 : dtype::i32, first + counter * stride));
}

Exprs Builder::open_parallel(const std::vector<std::string>& names, const Exprs& extents, const Expr& map,
                             Attrs attrs) {
  if (extents.empty()) throw UserError(span_, "T.Parallel needs at least one extent");
  Exprs counts = sizes(extents);
  for (Expr& count : counts) count = is_stable(count) ? count : let("extent", count);
  open({Parallel{{}, counts, {}, map, std::move(attrs)}, span_});
  Exprs vars;
  for (size_t axis = 0; axis < counts.size(); ++axis)
    vars.push_back(new_index(name_at(names, axis, "i"), counts[axis]));
  return std::get<Parallel>(frames_.back().node.data).vars = vars;
}

void Builder::open_while() { open({While{make_bool(true)}, span_}); }

void Builder::test_while(const Expr& condition) {
  const Expr test = scalar_condition(with_parts_named(condition));
  if (frames_.back().block.empty()) {
    size_.add(test, span_);
    check_names(test);
    std::get<While>(frames_.back().node.data).condition = test;
    return;
  }
  open_if(logical_not(test));
  call(Op::break_loop);
  close();
}

// ---- Kernels ----

Exprs Builder::open_kernel(const std::vector<std::string>& names, const Exprs& grid,
                           const std::array<int64_t, 3>& threads, const Attrs& attrs) {
  if (in_kernel()) throw UserError(span_, "a T.Kernel cannot stand inside another");
  if (grid.size() > 3) throw UserError(span_, "a grid has at most 3 axes, not {}", grid.size());
  Kernel kernel{.threads = threads};
  const Exprs counts = sizes(grid);
  for (size_t axis = 0; axis < 3; ++axis) kernel.grid[axis] = axis < counts.size() ? counts[axis] : make_int(1);
  open({kernel, span_});
  constexpr const char* block_names[] = {"bx", "by", "bz"};
  constexpr const char* thread_names[] = {"tx", "ty", "tz"};
  for (size_t axis = 0; axis < 3; ++axis) {
    kernel.block_vars[axis] = new_index(name_at(names, axis, block_names[axis]), cast(dtype::i32, kernel.grid[axis]));
    kernel.thread_vars[axis] = new_index(thread_names[axis], make_int(threads[axis]));
  }
  frames_.back().node.data = kernel;
  kernel_attrs_ = default_kernel_attrs_;
  set_kernel_attrs(attrs);
  return {kernel.block_vars.begin(), kernel.block_vars.end()};
}

Expr Builder::resize_axis(bool of_threads, size_t axis, const Expr& extent) {
  const auto is_kernel = [](const Frame& frame) { return std::holds_alternative<Kernel>(frame.node.data); };
  const auto frame = std::ranges::find_if(frames_, is_kernel);
  TW_CHECK(frame != frames_.end());
  auto& kernel = std::get<Kernel>(frame->node.data);
  const Expr count = sizes({extent})[0];
  check_names(count);
  if (of_threads && as_int(count).value_or(0) < 1)
    throw UserError(span_, "a thread count must be a positive constant, not {}", count);
  if (of_threads) kernel.threads.at(axis) = count->integer;
  if (!of_threads) kernel.grid.at(axis) = count;
  Expr& var = (of_threads ? kernel.thread_vars : kernel.block_vars).at(axis);
  retired_.push_back(var);
  in_scope_[var.get()] = false;
  return var = new_index(var->text, cast(dtype::i32, count));
}

const Kernel& Builder::kernel() const {
  const auto* kernel = innermost<Kernel>();
  if (kernel == nullptr) throw UserError(span_, "threads and blocks exist only inside T.Kernel");
  return *kernel;
}

void Builder::set_kernel_attrs(const Attrs& attrs) {
  for (const Attr& attr : attrs) (in_kernel() ? kernel_attrs_ : default_kernel_attrs_).set(attr);
}

void Builder::import_source(const std::string& source) {
  // A macro imports its source each time it is called, and C++ allows one definition.
  const std::string& before = (in_kernel() ? kernel_attrs_ : default_kernel_attrs_).text(attr::source);
  if (("\n" + before).find("\n" + source + "\n") == std::string::npos)
    set_kernel_attrs({{attr::source, before + source + "\n"}});
}

}  // namespace tw::build
