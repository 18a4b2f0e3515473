// From tiles in tensor memory to tcgen05 instructions.
//
// Barriers order those instructions only together with a fence on each side (PTX manual, "Specialized Inter-thread
// Synchronization"). The fences merely keep instructions from moving, so each run of them brings its own:
//
//     fence::after_thread_sync;  ld ...;  wait::ld;  fence::before_thread_sync
//     fence::after_thread_sync;  mma ...;  commit, which is a fence too
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/copy/tma.h"
#include "backends/cuda/mma/descriptors.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/tensor/tiles.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t most_words = 32;  // that one instruction moves; they need consecutive registers
constexpr int64_t both_blocks = 0b11;

Stmt fence(Span span, std::string_view side) { return make_call(span, Op::tcgen05_fence, {}, {{attr::kind, side}}); }

// Roles that have finished wait here, while another may still be using the default barrier for itself.
Stmt last_barrier(const Kernel& kernel) {
  Ints taken;
  walk_exprs(kernel.body, [&](const Expr& call) {
    if ((call->op == Op::sync_threads || call->op == Op::barrier_arrive) && call->args.size() == 2)
      taken.push_back(as_int(call->args[0]).value_or(-1));
  });
  if (std::ranges::count(taken, 0) == 0) return make_call({}, Op::sync_threads);
  int64_t id = 15;
  while (id > 0 && std::ranges::count(taken, id) != 0) --id;
  return make_call({}, Op::sync_threads, make_ints({id, kernel.threads[0]}));
}

class Lowering {
 public:
  Lowering(const Kernel& kernel, const Target& target)
      : kernel_(kernel), target_(target), allocations_(allocations_in(kernel.body)) {
    if (kernel.attrs.flag(attr::paired)) group_.set({attr::paired, true});
    walk(kernel.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc != nullptr && alloc->buffer->scope == Scope::tensor) tiles_.add(alloc->buffer);
    });
  }

  Kernel run(const Analyzer& outside) {
    if (tiles_.empty() && !has_op(kernel_.body, Op::mma_arrive)) return kernel_;
    const int64_t columns = place_tiles();
    const Block body =
        rewrite_with_facts(kernel_.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
          const Span span = stmt.span();
          if (call_of(stmt, Op::thread_return) ||
              (is_collective(stmt) && kernel_.threads[1] * kernel_.threads[2] > 1)) {
            throw UserError(span, "a kernel with tensor memory needs one row of threads, all of which reach its end")
                .hint("give `threads` as one number, and put the rest of the kernel under an `if`");
          }
          if (const Expr call = call_of(stmt, Op::tmem_copy)) return lower_copy(span, call, known);
          if (const Expr call = call_of(stmt, Op::tmem_copy_scales))
            return by_one(span, known, lower_scales(span, call));
          if (const Expr call = call_of(stmt, Op::mma_arrive))
            return by_one(span, known, {commit(span, call->args[0], call->attrs.flag(attr::paired))});
          return is_tensor_gemm(stmt) ? std::optional(lower_gemm(span, Gemm(stmt.as<Eval>()->call), known))
                                      : std::nullopt;
        });
    if (!tiles_.empty()) {
      // The prologue takes these two.
      const Buffer first = add_temporary(storage_, {}, "first_column", dtype::u32, Scope::shared, {1},
                                         {{attr::lifetime, "always"}, {attr::first_column, 0}});
      storage_.push_back(
          make_call({}, Op::tcgen05_alloc, {whole_region(first)}, group_.with({attr::tensor_columns, columns})));
    }
    Kernel result = kernel_;
    result.body = storage_;
    append(result.body, with_allocations_first(with_allocations(body, allocations_), tiles_));
    if (tiles_.empty()) return result;
    result.attrs.set({attr::tensor_columns, columns});
    append(result.body, group_.empty() ? Block{last_barrier(kernel_)}
                                       : Block{make_call({}, Op::cluster_arrive), make_call({}, Op::cluster_wait)});
    const Stmt release = make_call({}, Op::tcgen05_dealloc, {address(*tiles_.begin(), make_int(0), Access::none)},
                                   group_.with({attr::tensor_columns, columns}));
    append(result.body, guarded({}, equal(warp_index(kernel_), 0), {release}));
    return result;
  }

 private:
  TensorTile tile(const Buffer& buffer) const { return tile_of(buffer, allocations_.at(storage(buffer))); }

  // The roundest widths come first, so that each tile is aligned to its own.
  int64_t place_tiles() {
    std::vector<Buffer> order(tiles_.begin(), tiles_.end());
    std::ranges::stable_sort(order, std::greater(),
                             [&](const Buffer& buffer) { return std::gcd(tile(buffer).columns(), int64_t{32}); });
    int64_t columns = 0;
    std::vector<std::string> sizes;
    for (const Buffer& buffer : order) {
      allocations_.at(buffer).set({attr::first_column, columns});
      columns += tile(buffer).columns();
      sizes.push_back(format("{} ({})", buffer->name, tile(buffer).columns()));
    }
    if (columns > most_tensor_columns) {
      throw UserError(order[0]->span, "the kernel needs {} columns of tensor memory, and a block has {}: {}", columns,
                      most_tensor_columns, join(sizes))
          .hint("use smaller tiles, or one tile for values that are not needed together");
    }
    return allocated_columns(columns);
  }

  static Expr address(const Buffer& buffer, const Expr& offset, Access access) {
    return make_op(Op::tmem_address, dtype::u32, {whole_region(buffer), offset},
                   {{attr::access, static_cast<int>(access)}});
  }
  Expr address(const Expr& region, const Exprs& offsets, Access access) const {
    return address(region->buffer, tile(region->buffer).address(element_at(region, offsets)), access);
  }

  Block by_one(Span span, const Analyzer& known, Block work) const {
    return guarded(span, is_leader(kernel_, threads_at(kernel_, known)), std::move(work));
  }

  Stmt commit(Span span, const Expr& barrier, bool in_both) const {
    return make_call(span, Op::tcgen05_commit, in_both ? Exprs{barrier, make_int(both_blocks)} : Exprs{barrier},
                     group_);
  }

  Block lower_copy(Span span, const Expr& call, const Analyzer& known) const {
    const bool loads = in_tensor_memory(call->args[0]);
    const Expr &region = call->args[loads ? 0 : 1], &registers = call->args[loads ? 1 : 0];
    const Fragment& layout = layout_of(allocations_.at(registers->buffer));
    const ThreadRange threads = threads_at(kernel_, known);
    const std::vector<TensorAccess> ways = tile(region->buffer).accesses(layout.shape, threads);
    const auto way = std::ranges::find(ways, layout, &TensorAccess::layout);
    TW_CHECK(way != ways.end());

    Block block{fence(span, "after")};
    const int64_t per_shape = way->words * 32 / registers->buffer->type.total_bits();
    for (int64_t done = 0, count = 0; done * per_shape < layout.registers(); done += count) {
      count = static_cast<int64_t>(
          std::bit_floor(static_cast<uint64_t>(std::min(way->run - done % way->run, most_words / way->words))));
      const Expr own = element_region(registers->buffer, make_ints(layout.element(threads.first, done * per_shape)));
      const Exprs corner = layout.element(warp_index(kernel_) * warp_threads, make_int(done * per_shape));
      const Expr place = address(region, corner, loads ? Access::read : Access::write);
      block.push_back(make_call(span, loads ? Op::tcgen05_ld : Op::tcgen05_st,
                                loads ? Exprs{place, own} : Exprs{own, place},
                                {{attr::shape, way->shape}, {attr::count, count * way->words}}));
    }
    block.push_back(make_call(span, Op::tcgen05_wait, {}, {{attr::kind, loads ? "ld" : "st"}}));
    if (loads) block.push_back(make_call(span, Op::pin_registers, {registers}));
    block.push_back(fence(span, "before"));
    return guarded(span, layout.threads() == threads ? make_bool(true) : layout.threads().has(kernel_.thread_vars[0]),
                   block);
  }

  // Each instruction takes 32 rows of 16 bytes, which lie one after the other.
  Block lower_scales(Span span, const Expr& call) const {
    const Expr& source = call->args[0];
    const Attrs attrs = group_.with({attr::a_high, descriptor_high(Engine::tcgen05, 128, 0)});
    Block block{fence(span, "after")};
    for (int64_t word = 0; word < source->args.back()->integer; word += tensor_lanes) {
      const Expr words = element_region(source->buffer, element_at(source, {make_int(word)}));
      block.push_back(make_call(span, Op::tcgen05_cp,
                                {make_op(Op::matrix_descriptor, dtype::u32, {words}),
                                 address(call->args[1], {make_int(word / 32)}, Access::write)},
                                attrs));
    }
    block.push_back(fence(span, "before"));
    return block;
  }

  Block issue(Span span, const Gemm& gemm) const {
    const TensorInstruction instruction = tensor_instruction(gemm.types(), target_).value();
    const TensorTile sums = tile(gemm.c);
    const int64_t rows = sums.band(), columns = gemm.attrs.integer(attr::n);
    Block block;
    const auto describe = [&](const GemmOperand& operand) {
      const int64_t span_bytes = allocations_.at(operand.buffer()).integer(attr::swizzle_bytes);
      return Descriptor(span, Engine::tcgen05, operand, make_int(0), span_bytes, block);
    };
    const std::optional<Descriptor> a =
        in_tensor_memory(gemm.a.region) ? std::nullopt : std::optional(describe(gemm.a));
    const Descriptor b = describe(gemm.b);
    Attrs attrs = group_.with({attr::kind, instruction.kind}).with({attr::b_high, b.high()});
    if (a) attrs.set({attr::a_high, a->high()});
    if (sums.parts > 1) attrs.set({attr::parts, sums.parts});
    const Expr shape =
        make_int(instruction.description(group_.empty() ? rows : 2 * rows, columns, gemm.a.k_major, gemm.b.k_major));

    const auto multiply = [&](const Expr& k, const Expr& row, const Expr& column) {
      Exprs args{a ? a->low(row, k) : address(gemm.a.region, {row, k}, Access::read), b.low(column, k),
                 address(gemm.sums, {row, column}, Access::update), shape,
                 logical_or(less(0, k), logical_not(gemm.clear))};
      if (!gemm.scales.empty()) {
        const auto byte = [&](size_t side) {
          return make_cast(dtype::i32, (gemm.first_k + k) / gemm.attrs.integers(attr::scale_blocks)[side] % 4);
        };
        args[3] = shape + TensorInstruction::scale_fields(byte(0), byte(1));
        for (const Expr& scales : gemm.scales) args.push_back(address(scales, {}, Access::read));
      }
      return Block{make_call(span, Op::tcgen05_mma, args, attrs)};
    };
    block.push_back(make_unrolled(span, "k", gemm.k / instruction.k, [&](const Expr& k) {
      return Block{make_unrolled(span, "m", gemm.m / rows, [&](const Expr& m) {
        return Block{make_unrolled(span, "n", gemm.n / columns,
                                   [&](const Expr& n) { return multiply(k * instruction.k, m * rows, n * columns); })};
      })};
    }));
    return block;
  }

  // A gemm that nobody else awaits is awaited here. The barrier before it also keeps the thread that issues it from
  // getting two phases ahead of another. Of a pair of blocks, the first issues it for both.
  Block lower_gemm(Span span, const Gemm& gemm, const Analyzer& known) {
    const bool is_paired = gemm.attrs.flag(attr::paired);
    const Expr issues = is_paired ? equal(make_op(Op::cluster_rank, dtype::i32), 0) : make_bool(true);
    Block work = guarded(span, issues, issue(span, gemm));
    if (gemm.attrs.flag(attr::by_one_thread)) return work;  // its role has the fences
    work.insert(work.begin(), fence(span, "after"));
    if (gemm.attrs.flag(attr::unawaited)) {
      work.push_back(fence(span, "before"));
      return by_one(span, known, work);
    }
    const Buffer barrier = add_temporary(storage_, span, gemm.c->name + "_done", dtype::u64, Scope::shared, {1},
                                         {{attr::arrivals, Ints{1}}});
    const Expr done = whole_region(barrier), phase = add_variable(storage_, span, gemm.c->name + "_phase", make_int(0));
    append(work, guarded(span, issues, {commit(span, done, is_paired)}));
    Block block{make_call(span, Op::sync_threads, {}, {{attr::for_team, true}})};
    append(block, by_one(span, known, work));
    append(block, {make_call(span, Op::mbarrier_wait, {done, phase}), assign(span, phase, phase ^ 1)});
    return block;
  }

  const Kernel& kernel_;
  const Target& target_;
  Allocations allocations_;
  BufferSet tiles_;
  Attrs group_;  // of every instruction
  Block storage_;
};

}  // namespace

Function lower_tensor_memory(const Function& fn, PassContext& context) {
  if (!context.target.has_tensor_memory) return fn;
  return rewrite_kernels(
      fn, [&](const Kernel& kernel, const Analyzer& known) { return Lowering(kernel, context.target).run(known); });
}

}  // namespace tw::cuda
