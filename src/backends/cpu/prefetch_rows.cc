// A block that loads a tile, works on it and stores it leaves memory idle in the middle and arithmetic idle at both
// ends. So a long loop of arithmetic asks, a cache line at a time, for what is stored after it, and for what the next
// block loads. That block usually runs on the same core.
//
//     for j: x[j] = X[block, j]        for j: x[j] = X[block, j]
//     for j: x[j] = exp(x[j])     ->   for line: prefetch(X[block + 1, line * 16]); prefetch(Y[block, line * 16])
//                                                for j in that line: x[j] = exp(x[j])
//     for j: Y[block, j] = x[j]        for j: Y[block, j] = x[j]
//
// A prefetch changes no value, and may name any address.
#include <algorithm>

#include "analysis/threads.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::cpu {
namespace {

constexpr int64_t least_lines = 16;         // in a row; a shorter loop ends before anything arrives
constexpr int64_t most_bytes = 128 * 1024;  // of one tile, so that all of them stay in the second-level cache
constexpr size_t most_streams = 4;          // a core has only so many loads in flight

// A SIMD loop and the loops around it, all of constant extent.
struct Nest {
  Stmt stmt;
  Exprs vars;
  Ints extents;
};

// Consecutive elements of a tensor, one for each lane of a nest.
struct Stream {
  Buffer buffer;
  Exprs indices;
  bool is_written = false;
};

void find_nests(const Block& block, const Exprs& vars, const Ints& extents, std::vector<Nest>& nests) {
  for (const Stmt& stmt : block) {
    if (stmt.as<If>() != nullptr) {
      for_each_block(stmt, [&](const Block& side) { find_nests(side, vars, extents, nests); });
    }
    const auto* loop = stmt.as<For>();
    const int64_t extent = loop != nullptr ? as_int(loop->extent).value_or(0) : 0;
    if (extent <= 0 || extent > most_bytes / product(extents)) continue;
    Nest nest{stmt, vars, extents};
    nest.vars.push_back(loop->var);
    nest.extents.push_back(extent);
    if (loop->kind == LoopKind::vectorized) {
      nests.push_back(std::move(nest));
    } else {
      find_nests(loop->body, nest.vars, nest.extents, nests);
    }
  }
}

bool is_long_arithmetic(const Block& body) {
  static constexpr Op costly[] = {Op::exp, Op::exp2, Op::log, Op::log2, Op::tanh};
  bool is_on_chip = true;
  walk_accesses(body, [&](const Expr& access, Access, Op) { is_on_chip &= access->buffer->scope != Scope::global; });
  return is_on_chip && std::ranges::any_of(costly, [&](Op op) { return has_op(body, op); });
}

class Planner {
 public:
  Planner(const Kernel& kernel, Analyzer known)
      : body_(kernel.body), block_(kernel.block_vars[0]), known_(std::move(known)) {
    find_nests(kernel.body, {}, {}, nests_);
    bound_ = bound_in(kernel.body);
    walk(kernel.body, [&](const Stmt& stmt) {
      if (const auto* alloc = stmt.as<Alloc>()) declared_.push_back(alloc->buffer);
    });
  }

  Block with_prefetches(PassContext& context) const {
    const auto host = std::ranges::find_if(nests_, [](const Nest& nest) { return is_long_arithmetic({nest.stmt}); });
    if (host == nests_.end()) return body_;
    // A pass that copies code may leave one statement in several places, inside different loops.
    int places = 0;
    walk(body_, [&](const Stmt& stmt) { places += stmt == host->stmt ? 1 : 0; });
    std::vector<Stream> streams;
    for (auto nest = nests_.begin(); nest != nests_.end(); ++nest) {
      if (nest->extents == host->extents) add_streams(*nest, *host, nest < host, streams);
    }
    if (streams.empty() || places > 1) return body_;
    std::string names;
    for (const Stream& stream : streams) names += (names.empty() ? "" : ", ") + stream.buffer->name;
    context.chose(host->stmt.span(), "schedule", format("rows of {} are prefetched under this loop", names));
    return rewrite(body_, [&](const Stmt& stmt) {
      return stmt == host->stmt ? std::optional(by_lines(stmt, streams)) : std::nullopt;
    });
  }

 private:
  // Whether the access runs along a row, and can be written down anywhere that the nest's variables are bound.
  bool is_stream(const Expr& access, const Nest& nest) const {
    const Buffer& buffer = access->buffer;
    const int64_t bytes = buffer->type.bits < 8 || buffer->type.bytes() > line_bytes ? 0 : buffer->type.bytes();
    if (access->op != Op::load || buffer->scope != Scope::global || access->args.empty() ||
        std::ranges::count(declared_, buffer) != 0 || !is_int(strides_of(buffer).back(), 1) ||
        nest.extents.back() * bytes < least_lines * line_bytes || product(nest.extents) * bytes > most_bytes) {
      return false;
    }
    const auto is_elsewhere = [&](const Expr& part) {
      return part->op == Op::var && std::ranges::count(bound_, part) > 0 && std::ranges::count(nest.vars, part) == 0;
    };
    const auto is_unknown = [&](const Expr& index) { return !is_stable(index) || contains(index, is_elsewhere); };
    if (std::ranges::any_of(access->args, is_unknown) || !uses(access, block_)) return false;
    const std::optional<Analyzer::Affine> column = known_.affine(access->args.back(), {nest.vars.back()});
    return column && column->coefficients[0] == 1;
  }

  void add_streams(const Nest& nest, const Nest& host, bool is_past, std::vector<Stream>& streams) const {
    Substitution at_host;
    for (size_t i = 0; i < nest.vars.size(); ++i) at_host[nest.vars[i]] = make_cast(nest.vars[i]->type, host.vars[i]);
    if (is_past) at_host[block_] = block_ + 1;
    walk_accesses({nest.stmt}, [&](const Expr& access, Access how, Op) {
      if (streams.size() == most_streams || !is_stream(access, nest)) return;
      Stream stream{access->buffer, substitute(access->args, at_host), how != Access::read};
      const auto is_known = [&](const Stream& old) { return old.buffer == stream.buffer; };
      if (std::ranges::none_of(streams, is_known)) streams.push_back(std::move(stream));
    });
  }

  static Block by_lines(const Stmt& stmt, const std::vector<Stream>& streams) {
    const For& whole = *stmt.as<For>();
    int64_t lanes = line_bytes;
    for (const Stream& stream : streams) lanes = std::min(lanes, line_bytes / stream.buffer->type.bytes());
    const auto constant = [&](int64_t value) { return make_int(value, whole.var->type); };
    const auto part = [&](const Expr& first, int64_t count) {
      return loop(stmt.span(), LoopKind::vectorized, "lane", constant(count), [&](const Expr& lane) {
        return substitute(whole.body, {{whole.var, first + lane}});
      });
    };
    const int64_t extent = as_int(whole.extent).value_or(0), rest = extent % lanes;
    Block result{loop(stmt.span(), LoopKind::serial, "line", constant(extent / lanes), [&](const Expr& line) {
      Block body;
      for (const Stream& stream : streams) {
        const Expr element = element_region(stream.buffer, substitute(stream.indices, {{whole.var, line * lanes}}));
        body.push_back(make_call(stmt.span(), Op::prefetch, {element}, {{attr::write, stream.is_written}}));
      }
      body.push_back(part(line * lanes, lanes));
      return body;
    })};
    if (rest > 0) result.push_back(part(constant(extent - rest), rest));
    return result;
  }

  Block body_;
  Expr block_;
  Analyzer known_;
  std::vector<Nest> nests_;
  Exprs bound_;
  std::vector<Buffer> declared_;
};

}  // namespace

Function prefetch_rows(const Function& fn, PassContext& context) {
  if (!context.options.prefetch) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    kernel.body = Planner(kernel, known).with_prefetches(context);
    return kernel;
  });
}

}  // namespace tw::cpu
