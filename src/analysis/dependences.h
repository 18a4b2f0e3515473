// Which statements of a block must keep their order. Two depend on each other if one writes a region that the other
// touches, or binds a variable that the other uses. Nothing passes a barrier, a jump or code that we cannot see.
//
//     0  copy(x, tile[0 +: 64])
//     1  copy(y, tile[64 +: 64])       independent of 0: the regions are apart
//     2  gemm(tile[0 +: 64], w, sum)   depends on 0 alone
//
// The relation does not say which comes first, so it also holds between the iterations of a loop.
#pragma once

#include <unordered_map>
#include <vector>

#include "analysis/addressing.h"
#include "arith/analyzer.h"

namespace tw {

class DependenceGraph {
 public:
  // A node is a run of statements that stay together. `addresses` must outlive the graph.
  DependenceGraph(std::vector<Block> nodes, const gpu::Addresses& addresses);

  int size() const { return static_cast<int>(nodes_.size()); }
  const Block& statements(int node) const { return nodes_[node].statements; }
  const Effects& effects(int node) const { return nodes_[node].effects; }
  bool is_fence(int node) const { return nodes_[node].effects.is_fence(); }

  bool depends(int a, int b) const;
  // The same, if the two use different copies of these buffers.
  bool depends_apart_from(int a, int b, const BufferSet& buffers) const;

 private:
  using Box = std::vector<Interval>;  // empty for a whole buffer
  struct Node {
    Block statements;
    Effects effects;
    std::unordered_map<Buffer, Box> boxes;  // around all that it touches of each buffer
  };

  bool writes_what_it_touches(const Node& writer, const Node& other, const BufferSet& ignored) const;

  std::vector<Node> nodes_;
  const gpu::Addresses* addresses_;
  mutable std::vector<std::vector<int8_t>> answers_;  // rows are made when first needed
};

}  // namespace tw
