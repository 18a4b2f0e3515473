// wgmma. The four warps meet, the product is worked out at once, and from then until the wait its operands are held: in
// shared memory by the race check, in registers by the thread's RegisterWatch.
#include "sim/embedded/abi.h"
#include "sim/ptx/matrices.h"
#include "sim/ptx/shared_operand.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

SharedOperand described(Thread& thread, uint64_t descriptor, bool mn_major) {
  if (descriptor >> 49 & 7) fail(thread, "the simulator has no model of a base offset in a wgmma descriptor");
  return {*thread.block, descriptor, std::array{16u, 128u, 64u, 32u}[descriptor >> 62], mn_major};
}

struct Operands {
  std::vector<Reg> d, a;  // a: one descriptor, or four registers
  Reg b, accumulate;
  Reg scale_a = -1, scale_b = -1, transpose_a = -1, transpose_b = -1;
  const Type* result;
  int n, k;
  bool saturate;
  Sparsity sparsity;

  bool is_sparse() const { return sparsity.metadata >= 0; }
  bool a_in_registers() const { return a.size() > 1; }
};

// Checks that the thread's registers are ready for a wgmma, and holds them. Neighbouring variables form one range.
void hold_registers(Frame& f, const std::vector<Reg>& regs, bool accumulator, Time wgmma, Site site) {
  Thread& thread = f.thread;
  const auto* top = reinterpret_cast<const std::byte*>(thread.self);
  // Variables of a helper function are gone before the wait. The frame above the simulator's is the helper's.
  const auto* frame = *static_cast<const void* const* const*>(thread.caller);
  const auto* lowest = reinterpret_cast<const std::byte*>(frame[0] == thread.self->entry_frame ? thread.caller : frame);
  for (size_t first = 0, last = 0; first < regs.size(); first = ++last) {
    const std::byte* begin = f.homes[regs[first]];
    while (begin && last + 1 < regs.size() && f.homes[regs[last + 1]] == begin + 4 * (last + 1 - first)) ++last;
    if (begin < lowest || begin >= top) continue;
    const size_t end = top - begin, start = end - 4 * (last - first + 1);
    if (thread.registers.accessed_since_fence(start, end, accumulator))
      fail(thread,
           format("missing wgmma fence: the registers of this wgmma's {} were accessed after the last wgmma.fence",
                  accumulator ? "accumulator" : "A operand"));
    const RegisterWatch::Hold* held = thread.registers.hold_against(start, end, accumulator);
    if (held && !(accumulator && held->accumulator))
      fail(thread,
           format("use of {} before the wait\n  wgmma, which holds these registers{}",
                  held->accumulator ? "an asynchronous result" : "an operand", place(*thread.cluster, held->site)));
    thread.registers.hold({start, end, wgmma, site, accumulator});
  }
}

template <class T>
void issue(Frame& f, const Operands& in, const std::array<ElementReader<T>, 3>& read, Warp* warps) {
  Thread& leader = *warps->lanes;
  Cluster& cluster = *leader.cluster;
  Memory& memory = cluster.memory();
  const Time number = ++leader.block->warpgroups[leader.index / 128].wgmmas;
  Actor actor =
      memory.actor(leader, Effect::read, Engine::wgmma,
                   memory.shadow().new_operation({.waited = {cluster.order().warpgroup_agent(leader.id), number}}));
  actor.observers = 4;
  for (int i = 0; i < 128; ++i) {
    Thread& thread = (&leader)[i];
    Frame& own = *thread.frame;
    if (own.instruction != f.instruction) fail(thread, "the warps of a warpgroup are at different wgmmas");
    if (own[in.b] != f[in.b] || (!in.a_in_registers() && own[in.a[0]] != f[in.a[0]]))
      fail(thread, "the threads of a warpgroup give different descriptors to a wgmma");
    if (!thread.registers.ever_fenced()) fail(thread, "missing wgmma fence: the first wgmma must follow a wgmma.fence");
    hold_registers(own, in.d, true, number, actor.access.site);
    if (in.a_in_registers()) hold_registers(own, in.a, false, number, actor.access.site);
    if (in.is_sparse()) hold_registers(own, {in.sparsity.metadata}, false, number, actor.access.site);
    if (thread.wgmmas.has_open_work()) thread.wgmmas.pending.pop_back();
    thread.wgmmas.add(number);
  }

  static thread_local std::vector<T> scratch(size_t{64} * 32 + size_t{64} * 256 + size_t{16} * 256 + size_t{16} * 64);
  T *const a = scratch.data(), *const b = a + 64 * 32, *const sums = b + 64 * 256, *const expanded = sums + 16 * 256;
  const int stored_k = in.is_sparse() ? in.k / 2 : in.k;
  const auto is_set = [&](Reg flag) { return flag >= 0 && f[flag] != 0; };
  const auto is_negative = [&](Reg scale) { return scale >= 0 && static_cast<int32_t>(f[scale]) < 0; };
  if (!in.a_in_registers())
    described(leader, f[in.a[0]], is_set(in.transpose_a)).read(leader, actor, read[1], 64, stored_k, a, stored_k, 1);
  described(leader, f[in.b], is_set(in.transpose_b)).read(leader, actor, read[2], in.n, in.k, b, 1, in.n);
  if (is_negative(in.scale_a) != is_negative(in.scale_b)) std::transform(b, b + in.n * in.k, b, std::negate());

  for (int w = 0; w < 4; ++w) {
    T* const rows = a + w * 16 * stored_k;
    if (in.a_in_registers()) gather_a(warps[w], in.a, read[1], rows, stored_k);
    if (in.is_sparse()) expand_sparse(warps[w], in.sparsity, read[1].type().bits, rows, expanded, in.k);
    if (frame_of(warps[w], 0)[in.accumulate]) {
      gather_c(warps[w], in.d, read[0], sums, in.n);
    } else {
      std::fill_n(sums, 16 * in.n, T{});
    }
    multiply_add(in.is_sparse() ? expanded : rows, b, sums, 16, in.n, in.k);
    scatter_d(warps[w], in.d, *in.result, in.saturate, sums, in.n);
  }
}

std::string describe_wait(const Thread& thread) {
  const int first = thread.index / 128 * 128;
  return format("the rest of its warpgroup, threads {}-{}, to reach this wgmma", first, first + 127);
}

template <class T>
Action product(const Operands& in, const Type& a, const Type& b) {
  return [in, read = std::array{ElementReader<T>(*in.result), ElementReader<T>(a), ElementReader<T>(b)}](Frame& f) {
    Thread& thread = f.thread;
    Cluster& cluster = *thread.cluster;
    if (thread.index / 128 >= thread.block->threads / 128) fail(thread, "wgmma needs a whole warpgroup of 128 threads");
    if (!cluster.meet(thread, f.instruction, all_lanes, Cluster::Exited::missed)) return;
    int& arrived = thread.block->warpgroups[thread.index / 128].warps_arrived;
    if (++arrived < 4) {
      for (int lane = 0; lane < 32; ++lane) thread.warp->lanes[lane].wait = {describe_wait};
      return cluster.block(thread, {describe_wait});
    }
    arrived = 0;
    Warp* warps = thread.warp - thread.warp->id % 4;
    issue(f, in, read, warps);
    for (int w = 0; w < 4; ++w)
      cluster.wake(warps[w], warps + w == thread.warp ? all_lanes & ~thread.bit() : all_lanes);
  };
}

Action decode_product(Decoder& in) {
  const bool is_sparse = in.take("sp");
  const size_t next = is_sparse ? 5 : 3;  // the operand after those of the matrices
  const Decoder::Shape shape = in.shape();
  const Type &d = in.type(), &a = in.type(), &b = in.type();
  const bool known_types = a.bits == b.bits && a.bits >= 8 && a.is_float() == b.is_float() && d.bits <= 32 &&
                           (a.is_float() ? d.name == "f32" || d.name == "f16" : d.name == "s32" && a.bits == 8);
  const bool known_n = shape.n >= 8 && shape.n <= 256 && shape.n % (a.is_float() || shape.n <= 24 ? 8 : 16) == 0;
  if (!known_types || !known_n || shape.m != 64 || shape.k * a.bits != (is_sparse ? 512 : 256)) in.unknown();
  Operands operands{.d = in.regs(0, shape.n * d.bits / 64),
                    .a = in.regs(1, in.regs(1).size() == 1 ? 1 : 4),
                    .b = in.reg(2),
                    .accumulate = in.reg(next),
                    .result = &d,
                    .n = shape.n,
                    .k = shape.k,
                    .saturate = in.take("satfinite"),
                    .sparsity = is_sparse ? Sparsity{in.reg(3), in.reg(4)} : Sparsity()};
  if (!a.is_float()) return product<int64_t>(operands, a, b);
  operands.scale_a = in.reg(next + 1);
  operands.scale_b = in.reg(next + 2);
  if (a.bits == 16) {
    operands.transpose_a = operands.a_in_registers() ? -1 : in.reg(next + 3);
    operands.transpose_b = in.reg(next + (operands.a_in_registers() ? 3 : 4));
  }
  return product<float>(operands, a, b);
}

}  // namespace

Action decode_wgmma(Decoder& in) {
  if (!in.is("wgmma")) return {};
  in.needs_sm_90a();
  in.require({"sync", "aligned"});
  if (in.take("mma_async")) return decode_product(in);
  const auto converge = [](Frame& f) { with_whole_warp(f, [](Warp&) {}); };
  if (in.take("fence")) {
    return [converge](Frame& f) {
      converge(f);
      f.thread.self->watch_stack = true;
      f.thread.registers.fence();
    };
  }
  if (in.take("commit_group")) {
    return [converge](Frame& f) {
      converge(f);
      ++f.thread.wgmmas.committed;
    };
  }
  in.require({"wait_group"});
  return [converge, left = in.reg(0)](Frame& f) {
    converge(f);
    f.thread.wgmmas.wait(f[left], [&](Time number) {
      f.thread.registers.finish(number);
      f.thread.cluster->order().finish_wgmmas(f.thread.id, number);
    });
  };
}

}  // namespace tw::sim
