// Where the waits for WGMMAs go. A WGMMA runs until a statement depends on it, and a ring's release sinks to the wait
// that frees its tiles. WGMMAs end in order, so one wait retires all the older ones.
#pragma once

#include <optional>

#include "analysis/dependences.h"
#include "backends/cuda/schedule/plan.h"

namespace tw::cuda {

// A WGMMA that is ours to wait for.
bool is_ours(const Stmt& stmt);

// The statements of a block as a graph. A ring_wait forms one node with the producer's blocks before it.
class Sequence {
 public:
  enum class Kind : uint8_t { other, mma, ring_wait, ring_release };

  // Neighbouring iterations of the block use different slots of the `alternating` tiles.
  Sequence(const Block& block, const gpu::Addresses& addresses, BufferSet alternating = {});

  const DependenceGraph& graph() const { return graph_; }
  int size() const { return graph_.size(); }
  Kind kind(int node) const { return nodes_[node].kind; }
  int64_t ring(int node) const { return nodes_[node].ring; }
  int64_t slots(int node) const { return nodes_[node].slots; }  // of that ring
  std::vector<int> as_written() const;
  // Whether a statement other than a WGMMA touches the registers of this one.
  bool shares_registers(int mma) const { return nodes_[mma].shares_registers; }

  // Whether `node` must wait for `mma`, which has started in this iteration or is carried from the previous one.
  bool awaits(int node, int mma, bool is_carried) const;

 private:
  struct Node {
    Kind kind = Kind::other;
    int64_t ring = -1, slots = 0;
    bool awaits_all = false, awaits_none = false, shares_registers = false;
    std::vector<int> continues;  // the WGMMAs after which this one may start without a wait
  };

  DependenceGraph graph_;
  std::vector<Node> nodes_;
  BufferSet alternating_;
};

struct Step {
  enum class Kind : uint8_t { run, wait, retire };  // after a wait, each WGMMA that has ended is retired

  Kind kind;
  int node;
  bool is_carried = false;  // the node is that of the previous iteration
  bool lags = false;        // a release whose ring has moved on to the next slot

  bool operator==(const Step&) const = default;
};

struct Steps {
  std::vector<Step> each;   // iteration
  std::vector<Step> after;  // the last one
};

// Nothing if the order is to carry WGMMAs, and none can be carried in a way that ptxas follows.
std::optional<Steps> place_waits(const Sequence& sequence, const LoopOrder& order);

}  // namespace tw::cuda
