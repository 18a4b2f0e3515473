// Cluster launch control: a running cluster cancels one that has not started, and does its work instead.
//
// The hardware may refuse a request while clusters remain. Here each cluster is granted two to five, by the seed, so
// that a small grid has both clusters that loop and clusters that start afresh.
#include <cstring>

#include "sim/cluster.h"
#include "sim/ptx/barriers.h"
#include "sim/ptx/decoder.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

struct Response {
  runtime::Dim3 first_block{};
  uint32_t mark = 0;  // tells a response from other bytes
};
static_assert(sizeof(Response) == 16);
constexpr uint32_t refused = 0xC1C0'0000, granted = refused + 1;

Response request(Thread& thread) {
  Cluster& cluster = *thread.cluster;
  if (cluster.order().knows(thread.id, cluster.cancellations.refusal))
    fail(thread, "undefined behaviour: a try_cancel after the block has seen one fail");
  const bool may_succeed =
      cluster.cancellations.granted < static_cast<int>(2 + (cluster.run().seed + cluster.number()) % 4);
  const std::optional<uint64_t> number = may_succeed ? cluster.cancel_another() : std::nullopt;
  if (!number) return {.mark = refused};
  ++cluster.cancellations.granted;
  return {cluster.first_block_of(*number), granted};
}

Action decode_request(Decoder& in) {
  in.require({"async", "mbarrier::complete_tx::bytes"});
  const bool to_all = in.take("multicast::cluster::all");
  if (to_all) in.needs_blackwell_features();
  const StateSpace space = in.space();
  return [to_all, to = in.address(0, space), signal = in.address(1, space)](Frame& f) {
    Thread& thread = f.thread;
    Cluster& cluster = *thread.cluster;
    Memory& memory = cluster.memory();
    const Response response = request(thread);
    for (const Block& block : cluster.blocks()) {
      if (!to_all && &block != thread.block) continue;
      const auto in_block = [&](const Address& address) {
        const std::byte* own = address.resolve(f);
        if (!memory.is_shared(own)) fail(thread, "try_cancel needs addresses in shared memory");
        return block.shared + (own - memory.owner(own).shared);
      };
      Mbarrier& barrier = mbarrier_at(thread, in_block(signal), Effect::atomic_write);
      Actor writer = memory.actor(thread, Effect::write, Engine::tma,
                                  memory.shadow().new_operation({.signalled = barrier.current_phase()}));
      memory.access(thread, writer, in_block(to), sizeof response, sizeof response);
      std::memcpy(in_block(to), &response, sizeof response);
      if (response.mark == refused && &block == thread.block && cluster.cancellations.refusal.agent < 0)
        cluster.cancellations.refusal = barrier.current_phase();
      // Whoever sees the response comes after the request, which is how a scheduler knows that its slot is free.
      cluster.order().release(thread.id, barrier.signal);
      deliver_bytes(thread, barrier, sizeof response);
    }
  };
}

Response response_in(Frame& f, const std::vector<Reg>& halves) {
  const auto response = std::bit_cast<Response>(std::array{f[halves[0]], f[halves[1]]});
  if (response.mark != granted && response.mark != refused)
    fail(f.thread, "undefined behaviour: query_cancel is given bytes that no try_cancel wrote");
  return response;
}

Action decode_query(Decoder& in) {
  const std::vector<Reg>& halves = in.regs(1, 2);
  if (in.take("is_canceled")) {
    in.require({"pred"});
    return [halves, d = in.reg(0)](Frame& f) { f[d] = response_in(f, halves).mark == granted; };
  }
  const int axis = in.choose({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"});
  if (axis < 0) in.require({"get_first_ctaid", "v4"});
  in.require({"b32"});
  return [halves, first = std::max(axis, 0), d = in.regs(0, axis < 0 ? 4 : 1)](Frame& f) {
    // The block of a refusal is undefined. Kernels ask for it and then drop it, so it is only made absurd.
    const Response response = response_in(f, halves);
    for (size_t i = 0; i < d.size(); ++i)
      f[d[i]] = response.mark == granted && first + i < 3 ? response.first_block[first + i] : 0x7E7E'7E7E;
  };
}

}  // namespace

Action decode_launch_control(Decoder& in) {
  if (!in.is("clusterlaunchcontrol")) return {};
  in.needs(100);
  in.require({"b128"});
  if (in.take("try_cancel")) return decode_request(in);
  in.require({"query_cancel"});
  return decode_query(in);
}

}  // namespace tw::sim
