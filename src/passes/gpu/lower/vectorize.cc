// Widens the memory accesses of loops whose iterations are independent. Arithmetic stays scalar: a GPU has no use for
// more. A group of iterations, its lanes, goes through the body one statement at a time:
//
//     for r in 0..32: Y[base + r] = f(X[base + r])
//
//     for g in 0..8:
//       move 16 bytes from X[base + 4g] to x
//       for lane in 0..4: y[lane] = f(x[lane])
//       move 16 bytes from y to Y[base + 4g]
//
// Where a guard may differ between lanes, the wide access runs if it holds in all of them, and single ones otherwise.
#include <algorithm>
#include <bit>

#include "analysis/addressing.h"
#include "arith/quantify.h"
#include "ir/visit.h"
#include "passes/gpu/lower/bit_fields.h"
#include "passes/gpu/lower/operand_bytes.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/normalize/alignment.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

// Longer loops that index no registers are unrolled only in part. One that loads from global memory is unrolled
// further, since only the loads of one unrolled stretch are in flight together.
constexpr int64_t longest_unrolled = 16, longest_unrolled_gather = 32, partial_factor = 4, least_loading_factor = 16,
                  most_loading_factor = 64;
constexpr int64_t most_unrolled_nodes = 1500;

bool in_memory(const Buffer& buffer) { return buffer->scope == Scope::global || buffer->scope == Scope::shared; }

bool is_pure(const Expr& expr) {
  return !contains(expr, [](const Expr& part) { return info(part->op).effect != Effect::pure; });
}

// Whether the lanes get the same random numbers when they take each statement together.
bool draws_in_order(const Block& body) {
  int64_t drawing = 0;
  for (const Stmt& stmt : body) {
    if (!has_op({stmt}, Op::rng_next)) continue;
    if (++drawing > 1 || (stmt.as<Let>() == nullptr && stmt.as<Store>() == nullptr)) return false;
  }
  return drawing == 0 || !has_op(body, Op::rng_init);
}

bool is_half_arithmetic(const Expr& value) {
  return (value->type == dtype::f16 || value->type == dtype::bf16) &&
         (value->op == Op::add || value->op == Op::sub || value->op == Op::mul);
}

// How many such values are best made together, as one register: conversions and 16-bit arithmetic work on pairs.
int packing_of(const Expr& value) {
  const DType type = value->type;
  // One instruction widens a pair of these.
  if (value->op == Op::cast && (type == dtype::f16 || type == dtype::bf16) && value->args[0]->type == dtype::e4m3)
    return 2;
  const bool narrows = value->op == Op::cast && value->args[0]->type == dtype::f32 && type.is_float() &&
                       (type.bits == 16 || type.code == TypeCode::e4m3 || type.code == TypeCode::e5m2);
  if (type.lanes > 1 || !is_pure(value)) return 1;
  return narrows || is_half_arithmetic(value) ? 2 : unpacked_per_register(value);
}

class Vectorizer {
 public:
  Vectorizer(Span span, const For& loop, const Analyzer& known, const Addresses& addresses, PassContext& context,
             BufferSet tested = {})
      : span_(span),
        loop_(loop),
        outside_(known),
        addresses_(addresses),
        context_(context),
        tested_(std::move(tested)) {}

  Block run() {
    const int64_t extent = as_int(loop_.extent).value_or(0);
    const bool may_widen = extent > 0 && context_.options.vectorize && can_interleave();
    if (may_widen) choose_lanes(extent);
    For result = loop_;
    if (lanes_ > 1 || (may_widen && loop_.attrs.flag(attr::async))) {
      result.var = make_var(loop_.var->text);
      result.extent = make_int(extent / lanes_);
      Analyzer known = outside_;
      known.bind_range(result.var, result.extent);
      known.bind_range(lane_, make_int(lanes_));
      result.body = widen(substitute(loop_.body, {{loop_.var, result.var * lanes_ + lane_}}), known);
    }
    result.kind = LoopKind::unrolled;
    const int64_t longest = gathers(result.body) ? longest_unrolled_gather : longest_unrolled;
    if (extent == 0 || (extent / lanes_ > longest && !indexes_registers(result)))
      result.attrs.set({attr::factor, long_loop_factor()});
    return {make_stmt(span_, result)};
  }

 private:
  // Whether it copies asynchronously from places that it reads from a tensor. Unrolled, it can read those ahead.
  static bool gathers(const Block& body) {
    const auto is_index = [](const Expr& part) { return part->op == Op::load && part->buffer->scope == Scope::global; };
    return contains_expr(
        body, [&](const Expr& call) { return call->op == Op::cp_async && contains(call->args[0], is_index); });
  }

  int64_t long_loop_factor() const {
    int64_t nodes = 0;
    walk_exprs(loop_.body, [&](const Expr&) { ++nodes; });
    const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
    // A pipeline waits for each stretch of a load that could not become asynchronous, in each of its iterations.
    const int64_t room = most_unrolled_nodes * (loop_.attrs.flag(attr::async) ? 2 : 1);
    const auto fitting =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(room / std::max<int64_t>(nodes, 1))));
    if (fitting < least_loading_factor || std::ranges::none_of(effects_of(loop_.body).reads, is_global))
      return partial_factor;
    return as_int(loop_.extent) ? std::min(fitting, most_loading_factor) : least_loading_factor;
  }

  bool is_aligned(const Buffer& buffer) const { return addresses_.is_aligned(buffer) || tested_.has(buffer); }

  // Lanes may pass each other unless they jump, exchange, or hand a register from one statement to another.
  bool can_interleave() {
    const Effects effects = effects_of(loop_.body);
    if (effects.is_fence() || has_op(loop_.body, Op::call_extern) || !effects.escapes.empty() ||
        has_op(loop_.body, Op::break_loop) || has_op(loop_.body, Op::continue_loop) || !draws_in_order(loop_.body) ||
        has_op(loop_.body, Op::shuffle)) {
      return false;
    }
    const Allocations own = allocations_in(loop_.body);
    if (std::ranges::any_of(own, [&](const auto& entry) {
          return entry.first->base || entry.first->scope != Scope::local || addresses_.is_raw(entry.first);
        })) {
      return false;
    }
    return std::ranges::all_of(effects.writes, [&](const Buffer& buffer) {
      if (in_memory(buffer) || own.contains(buffer)) return true;
      int statements = 0;
      bool apart = true;
      Expr first;
      walk(loop_.body, [&](const Stmt& stmt) {
        bool touches = false;
        for_each_access(stmt, [&](const Expr& access, Access, Op) {
          if (storage(access->buffer) != buffer) return;
          const Expr offset = element_offset(access->buffer, first_element(access));
          const auto affine = outside_.affine(offset, {loop_.var});
          if (!first) first = offset;
          apart &= affine && affine->coefficients[0] != 0 && same(offset, first);
          touches = true;
        });
        statements += touches ? 1 : 0;
      });
      shares_register_ |= !apart;
      return apart || statements == 1;
    });
  }

  // How many neighbouring values of `var`, of `count`, reach neighbouring elements from an aligned start.
  int64_t run_length(const Expr& access, const Expr& var, int64_t count, int64_t longest, const Analyzer& known) const {
    const Buffer& buffer = access->buffer;
    if (buffer->type.lanes > 1 || !is_aligned(buffer) || !uses(access, var)) return 1;
    if (access->op == Op::load && access->type.lanes > 1) return 1;
    const Expr offset = element_offset(buffer, first_element(access));
    for (int64_t length = std::min<int64_t>(longest, 128 / buffer->type.bits); length > 1; length /= 2) {
      if (count % length != 0) continue;
      const Expr group = make_var("group"), member = make_var("member");
      Analyzer inside = known;
      inside.bind_range(group, make_int(count / length));
      inside.bind_range(member, make_int(length));
      const auto affine = inside.affine(substitute(offset, {{var, group * length + member}}), {member});
      if (affine && affine->coefficients[0] == 1 && inside.divisible(affine->rest, length)) return length;
    }
    return 1;
  }

  int64_t longest_atomic(const Expr& call) const {
    const DType type = call->args[1]->type;
    const bool is_wide = context_.target.has_wide_atomics && call->args[0]->buffer->scope == Scope::global;
    if (!call->type.is_none() || call->attrs.text(attr::kind) != "add" || type.lanes > 1) return 1;
    return type == dtype::f32 && is_wide ? 4 : type == dtype::f16 || type == dtype::bf16 ? 2 : 1;
  }

  void choose_lanes(int64_t extent) {
    int64_t narrowest_bytes = 0;
    walk_with_facts(loop_.body, outside_, [&](const Stmt& stmt, const Analyzer& known) {
      const Expr atomic = call_of(stmt, Op::atomic);
      const auto* store = stmt.as<Store>();
      if (store != nullptr && extent % packing_of(store->value) == 0)
        lanes_ = std::max<int64_t>(lanes_, packing_of(store->value));
      for_each_access(stmt, [&](const Expr& access, Access, Op by) {
        if (!in_memory(access->buffer) || (by != Op::load && !(atomic && by == Op::atomic))) return;
        const int64_t length =
            run_length(access, loop_.var, extent, by == Op::load ? 32 : longest_atomic(atomic), known);
        lanes_ = std::max(lanes_, length);
        const int64_t bytes = std::max<int64_t>(length * access->buffer->type.total_bits() / 8, 1);
        if (access->buffer->scope == Scope::global && (narrowest_bytes == 0 || bytes < narrowest_bytes))
          narrowest_bytes = bytes;
      });
      return true;
    });
    if (narrowest_bytes != 0)
      context_.chose(span_, "vector", format("global accesses of {} bytes or more", narrowest_bytes));
  }

  // Runs `body` for `count` lanes, `step` apart, from `first`.
  Stmt each_lane(const Block& body, const Expr& first, int64_t count, int64_t step = 1) const {
    return make_unrolled(span_, "lane", count, [&](const Expr& lane) {
      return substitute(body, {{lane_, first + lane * step}});
    });
  }
  Stmt each_lane(const Block& body) const { return each_lane(body, make_int(0), lanes_); }

  // For each run of `length` lanes: `wide`, written for its first lane, if `condition` holds in them all; else
  // `narrow`.
  Stmt each_run(int64_t length, const Expr& condition, const Block& wide, const Block& narrow,
                const Analyzer& known) const {
    return make_unrolled(span_, "run", lanes_ / length, [&](const Expr& run) {
      const Expr all = in_whole_run(condition, run, length, known);
      return Block{make_stmt(span_, If{all, substitute(wide, {{lane_, run * length}}),
                                       narrow.empty() ? narrow : Block{each_lane(narrow, run * length, length)}})};
    });
  }

  // With `varies`, also tells whether the condition may differ within a run.
  Expr in_whole_run(const Expr& condition, const Expr& run, int64_t length, Analyzer known,
                    bool* varies = nullptr) const {
    const Expr member = make_var("member");
    known.bind_range(run, make_int(lanes_ / length));
    known.bind_range(member, make_int(length));
    const Expr in_run = known.simplify(substitute(condition, {{lane_, run * length + member}}));
    if (varies != nullptr) *varies = uses(in_run, member);
    return throughout(in_run, true, {member}, {length}, known);
  }

  // Moves loads that can be wide out of `expr`, into `out`. `path` is the condition under which `expr` is evaluated.
  Expr hoist_loads(const Expr& expr, const Expr& path, const Analyzer& known, Block& out) {
    const bool is_guarded =
        expr->op == Op::select && expr->args[1]->op == Op::load && expr->args[2]->op == Op::constant;
    const Expr& load = is_guarded ? expr->args[1] : expr;
    if (load->op == Op::load && in_memory(load->buffer) && is_pure(expr)) {
      const Expr condition = is_guarded ? logical_and(path, expr->args[0]) : path;
      const int64_t length = run_length(load, lane_, lanes_, lanes_, known);
      bool varies = false;
      if (length > 1 && !is_int(in_whole_run(condition, make_var("run"), length, known, &varies), 0)) {
        for (const auto& [earlier, value] : hoisted_) {
          if (same(earlier, expr) && is_int(path, 1)) return value;
        }
        const Buffer values =
            add_temporary(out, span_, load->buffer->name + "_values", load->type, Scope::local, {lanes_});
        const Expr fallback = is_guarded ? expr->args[2] : make_constant(0, load->type);
        const Expr target = make_load(values, {lane_});
        if (!varies && is_zero(fallback) && !is_int(condition, 1) && length * load->type.bits >= 32) {
          out.push_back(
              each_lane({move_or_clear(load, target, length, condition)}, make_int(0), lanes_ / length, length));
        } else {
          const Expr single = varies ? make_select(condition, load, fallback) : fallback;
          out.push_back(each_run(length, condition, {move(load, target, length)},
                                 {make_store(span_, values, {lane_}, single)}, known));
        }
        if (is_int(path, 1)) hoisted_.emplace_back(expr, make_load(values, {lane_}));
        return make_load(values, {lane_});
      }
    }
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    if (expr->op == Op::region || expr->op == Op::address_of || (is_lazy && !is_pure(expr->args[0]))) return expr;
    Exprs args;
    for (const Expr& arg : expr->args) {
      Expr inner = path;
      if (is_lazy && !args.empty()) {
        inner = logical_and(path, expr->op == Op::logical_or || args.size() == 2 ? logical_not(args[0]) : args[0]);
      }
      args.push_back(hoist_loads(arg, inner, known, out));
    }
    return with_args(expr, args);
  }

  Stmt move(const Expr& from, const Expr& to, int64_t length) const {
    const int64_t bytes = length * from->type.bits / 8;
    Attrs attrs{{attr::bytes, bytes}};
    if (bytes == alignment_bytes && tested_.has(to->buffer)) attrs.set({attr::whole, true});
    return make_call(span_, Op::move_bytes,
                     {element_region(from->buffer, from->args), element_region(to->buffer, to->args)}, attrs);
  }

  // Chooses between whole words. A branch that cleared each element would have narrow ones unpacked and packed again.
  Stmt move_or_clear(const Expr& from, const Expr& to, int64_t length, const Expr& condition) const {
    const DType words = dtype::u32.with_lanes(static_cast<int>(length * from->type.bits / 32));
    const Expr bits = make_op(Op::load_bits, words, {element_region(from->buffer, from->args), condition});
    return make_call(span_, Op::store_bits, {element_region(to->buffer, to->args), bits, make_bool(true)});
  }

  // `value` in `count` neighbouring lanes, if they are fields of bits that can be unpacked together.
  Expr unpacked(const Expr& value, int count, Analyzer known, Block& lets) const {
    const bool has_arithmetic = !value->type.is_float() || context_.target.kind == TargetKind::cuda;
    if (unpacked_per_register(value) != count || !has_arithmetic || !is_pure(value)) return {};
    const Expr group = make_var("group"), member = make_var("member");
    known.bind_range(group, make_int(lanes_ / count));
    Block own;
    Expr vector = unpack_together(span_, substitute(value, {{lane_, group * count + member}}), member, known, own);
    if (!vector) return {};
    context_.chose(span_, "vector", format("fields of bits are unpacked {} at a time", count));
    append(lets, substitute(own, {{group, lane_ / count}}));
    return substitute(vector, {{group, lane_ / count}});
  }

  // `value` in `count` neighbouring lanes. `lets` gets the bindings that it needs.
  Expr packed(const Expr& value, int count, const Analyzer& known, Block& lets) const {
    if (Expr vector = unpacked(value, count, known, lets)) return vector;
    const DType type = value->type.with_lanes(count);
    if (count == 2 && is_half_arithmetic(value)) {
      return make_op(value->op, type, {packed(value->args[0], 2, known, lets), packed(value->args[1], 2, known, lets)});
    }
    Exprs parts;
    for (int i = 0; i < count; ++i) parts.push_back(substitute(value, {{lane_, lane_ + i}}));
    return make_op(Op::make_vector, type, parts);
  }

  // Copied one by one, bytes would each be taken out of their word and put into another.
  bool copy_words(const Store& store, const Analyzer& known, Block& out) const {
    const Expr &source = store.value, target = make_load(store.buffer, store.indices);
    if (source->op != Op::load || source->buffer->scope != Scope::local || source->type.total_bits() != 8) return false;
    if (storage(source->buffer) == storage(store.buffer) || !is_pure(source) || !is_pure(target)) return false;
    const int64_t length =
        std::min(run_length(source, lane_, lanes_, lanes_, known), run_length(target, lane_, lanes_, lanes_, known));
    if (length >= 4) out.push_back(each_lane({move(source, target, length)}, make_int(0), lanes_ / length, length));
    return length >= 4;
  }

  void store_in_registers(const Store& store, const Analyzer& known, Block& out) const {
    if (copy_words(store, known, out)) return;
    const int count = packing_of(store.value);
    Block body;
    Expr vector;
    if (count > 1 && run_length(make_load(store.buffer, store.indices), lane_, lanes_, count, known) == count) {
      vector = unpacked_per_register(store.value) > 1 ? unpacked(store.value, count, known, body)
                                                      : packed(store.value, count, known, body);
    }
    if (!vector) return out.push_back(each_lane({make_stmt(span_, store)}));
    body.push_back(make_stmt(span_, Store{store.buffer, store.indices, vector}));
    out.push_back(each_lane(body, make_int(0), lanes_ / count, count));
  }

  // A copy from global to shared memory that need not pass through registers.
  bool copy_asynchronously(const Store& store, int64_t longest, const Analyzer& known, Block& out) const {
    // The user's mask stands around the guard of the tensor's bounds.
    Expr load = store.value, condition = make_bool(true);
    for (; load->op == Op::select && is_zero(load->args[2]); load = Expr(load->args[1]))
      condition = logical_and(condition, load->args[0]);
    if (store.buffer->scope != Scope::shared || load->op != Op::load || load->buffer->scope != Scope::global)
      return false;
    const int64_t length = run_length(load, lane_, lanes_, longest, known),
                  bytes = length * load->type.total_bits() / 8;
    if (bytes < 4 || !is_aligned(load->buffer)) return false;
    bool varies = false;
    in_whole_run(condition, make_var("run"), length, known, &varies);
    const Stmt copy = make_call(span_, Op::cp_async,
                                {element_region(load->buffer, load->args), element_region(store.buffer, store.indices),
                                 varies ? make_bool(true) : condition},
                                {{attr::bytes, bytes}});
    out.push_back(each_run(length, varies ? condition : make_bool(true), {copy}, {make_stmt(span_, store)}, known));
    return true;
  }

  void widen_store(Store store, const Analyzer& known, Block& out) {
    const bool is_scalar = store.value->type.lanes == 1;
    const Expr target = make_load(store.buffer, store.indices);
    const int64_t length = is_scalar && in_memory(store.buffer) ? run_length(target, lane_, lanes_, lanes_, known) : 1;
    if (loop_.attrs.flag(attr::async) && copy_asynchronously(store, length, known, out)) return;
    store.value = hoist_loads(store.value, make_bool(true), known, out);
    if (length == 1) {
      for (Expr& index : store.indices) index = hoist_loads(index, make_bool(true), known, out);
      if (in_memory(store.buffer)) {
        out.push_back(each_lane({make_stmt(span_, store)}));
      } else {
        store_in_registers(store, known, out);
      }
      return;
    }
    Expr values = store.value;
    if (std::ranges::none_of(hoisted_, [&](const auto& entry) { return same(entry.second, values); })) {
      values = make_load(
          add_temporary(out, span_, store.buffer->name + "_values", target->type, Scope::local, {lanes_}), {lane_});
      store_in_registers({values->buffer, {lane_}, store.value}, known, out);
    }
    out.push_back(each_lane({move(values, target, length)}, make_int(0), lanes_ / length, length));
  }

  void widen_atomic(const Expr& call, const Analyzer& known, Block& out) {
    const int64_t length = run_length(call->args[0], lane_, lanes_, std::min(lanes_, longest_atomic(call)), known);
    Expr value = hoist_loads(call->args[1], make_bool(true), known, out);
    Block body;
    if (length > 1) value = packed(value, static_cast<int>(length), known, body);
    body.push_back(make_stmt(span_, Eval{with_args(call, {call->args[0], value})}));
    out.push_back(each_lane(body, make_int(0), lanes_ / length, length));
  }

  void widen_branch(const Stmt& stmt, const Analyzer& known, Block& out) {
    const If& branch = *stmt.as<If>();
    const Expr condition = known.simplify(branch.condition);
    const Expr all = is_pure(condition) ? throughout(condition, true, {lane_}, {lanes_}, known) : make_bool(false);
    if (is_int(all, 0) && !is_int(condition, 0)) {
      out.push_back(each_lane({stmt}));
      return;
    }
    Analyzer taken = known;
    taken.assume(all);
    const Block otherwise = uses(condition, lane_) ? Block{each_lane({stmt})} : widen(branch.otherwise, known);
    out.push_back(make_stmt(stmt.span(), If{all, widen(branch.then, taken), otherwise}));
  }

  // Lanes that add to one register keep their order, so each runs the whole of an inner loop in its turn.
  bool goes_round_together(const For& inner) const {
    return lanes_ > 1 && !shares_register_ && is_stable(inner.extent) && !uses(inner.extent, lane_);
  }

  Block widen(Block body, Analyzer known) {
    Block out;
    for (size_t i = 0; i < body.size(); ++i) {
      const Stmt stmt = body[i];
      const auto change_rest = [&](FunctionRef<Block(const Block&)> change) {
        const Block rest = change(Block(body.begin() + static_cast<int>(i) + 1, body.end()));
        body.erase(body.begin() + static_cast<int>(i) + 1, body.end());
        append(body, rest);
      };
      span_ = stmt.span() ? stmt.span() : span_;
      hoisted_.clear();
      if (const auto* let = stmt.as<Let>()) {
        const Expr value = known.simplify(let->value);
        if (!uses(value, lane_) && is_pure(value)) {
          out.push_back(make_stmt(span_, Let{let->var, value}));
          known.learn(out.back());
          continue;
        }
        const Buffer values = add_temporary(out, span_, let->var->text, let->var->type, Scope::local, {lanes_});
        widen_store({values, {lane_}, let->value}, known, out);
        change_rest([&](const Block& rest) { return substitute(rest, {{let->var, make_load(values, {lane_})}}); });
      } else if (const auto* alloc = stmt.as<Alloc>()) {
        Ints shape = static_shape(alloc->buffer);
        shape.insert(shape.begin(), lanes_);
        const Buffer wide = add_temporary(out, span_, alloc->buffer->name, alloc->buffer->type, Scope::local, shape);
        change_rest([&](const Block& rest) { return with_leading_index(rest, alloc->buffer, wide, lane_); });
      } else if (const auto* store = stmt.as<Store>()) {
        widen_store(*store, known, out);
      } else if (const Expr atomic = call_of(stmt, Op::atomic)) {
        widen_atomic(atomic, known, out);
      } else if (stmt.as<If>() != nullptr) {
        widen_branch(stmt, known, out);
      } else if (const auto* loop = stmt.as<For>(); loop != nullptr && goes_round_together(*loop)) {
        For together = *loop;
        together.body = widen(loop->body, known.inside(stmt, loop->body));
        out.push_back(make_stmt(stmt.span(), together));
      } else {
        out.push_back(each_lane({stmt}));
      }
    }
    return out;
  }

  Span span_;
  const For& loop_;
  const Analyzer& outside_;
  const Addresses& addresses_;
  PassContext& context_;
  BufferSet tested_;  // tensors over pointers, which the code around the loop has found aligned
  Expr lane_ = make_var("lane");
  int64_t lanes_ = 1;
  bool shares_register_ = false;
  std::vector<std::pair<Expr, Expr>> hoisted_;  // in the current statement
};

// `block` in a loop of one iteration, which takes over `attrs`, so that later passes still see one statement.
Block as_one_statement(Span span, const Block& block, const Attrs& attrs) {
  return {make_unrolled(
      span, "once", 1, [&](const Expr&) { return block; }, attrs)};
}

// Nothing is known of a pointer that the kernel loads or computes. The loop gets a second form for where its tensors
// turn out to be aligned, if that form has wider or asynchronous accesses to them.
Block vectorize_loop(Span span, const For& loop, const Analyzer& known, const Addresses& addresses,
                     PassContext& context) {
  const Allocations own = allocations_in(loop.body);
  BufferSet unknown, widened;
  walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
    const Buffer& buffer = storage(access->buffer);
    if (buffer->scope == Scope::global && addresses.is_raw(buffer) && !own.contains(buffer)) unknown.add(buffer);
  });
  Block wide = Vectorizer(span, loop, known, addresses, context, unknown).run();
  if (unknown.empty()) return wide;
  walk_accesses(wide, [&](const Expr& access, Access, Op by) {
    if (unknown.has(access->buffer) && by != Op::load) widened.add(access->buffer);
  });
  if (widened.empty()) return wide;
  Expr bits = make_int(0, dtype::i64);
  for (const Buffer& buffer : widened) {
    const Expr address = make_op(Op::address_of, dtype::handle, {whole_region(buffer)}, {{attr::access, 1}});
    bits = make_binary(Op::bit_or, bits, make_op(Op::reinterpret, dtype::i64, {address}));
  }
  const size_t remarks = context.remarks.size();
  Block narrow = Vectorizer(span, loop, known, addresses, context).run();
  context.remarks.resize(remarks);
  for (Block* form : {&wide, &narrow}) {
    For inner = *form->front().as<For>();
    inner.attrs = inner.attrs.without(attr::collective);
    *form = {make_stmt(span, inner)};
  }
  const Stmt choice = make_stmt(span, If{equal(bits % alignment_bytes, 0), wide, narrow});
  return as_one_statement(span, {choice}, loop.attrs);
}

}  // namespace

Function vectorize(const Function& fn, PassContext& context) {
  const Addresses addresses(fn);
  return rewrite_in_kernels(
      fn, [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
        const auto* loop = stmt.as<For>();
        if (loop == nullptr || loop->kind != LoopKind::vectorized) return std::nullopt;
        For inlined = *loop;
        inlined.body = with_fields_inlined(loop->body, addresses);
        Block parts;
        if (context.options.vectorize && context.target.has_wgmma && is_collective(stmt) &&
            has_op(inlined.body, Op::shift_right) && threads_at(kernel, known).made_of(4) &&
            is_bound_by_unpacking(kernel)) {
          inlined = with_bytes_from_words(stmt.span(), inlined, kernel.thread_vars[0], known, addresses, parts);
        }
        if (parts.empty()) return vectorize_loop(stmt.span(), inlined, known, addresses, context);
        context.chose(stmt.span(), "vector", "packed weights are loaded 16 bytes at a time");
        inlined.attrs = inlined.attrs.without(attr::collective);
        append(parts, vectorize_loop(stmt.span(), inlined, known, addresses, context));
        return as_one_statement(stmt.span(), parts, loop->attrs);
      });
}

}  // namespace tw::gpu
