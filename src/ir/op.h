// What the table in ops.def says of each operation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

enum class Op : uint8_t {
#define TW_OP(name, ...) name,
#include "ir/ops.def"
#undef TW_OP
};

enum class Effect : uint8_t { pure, thread, sync, opaque, tile, jump, annotation, host };

enum class Access : uint8_t { none = 0, read = 1, write = 2, update = 3 };
constexpr bool reads(Access access) { return access == Access::read || access == Access::update; }
constexpr bool writes(Access access) { return access == Access::write || access == Access::update; }

struct Operand {
  std::string_view name;
  Access access = Access::none;
  bool optional = false;
  bool repeated = false;
  bool may_be_scalar = false;        // `access` holds if it is a region
  bool access_by_attribute = false;  // the call's [access] stands in for `access`
};

// The unit that does an op's work, or whose work the op commits or awaits.
enum class Engine : uint8_t { threads, cp_async, tma, wgmma, tcgen05 };

// The path by which an op reaches the memory of its regions (PTX manual, "Proxies"). With `none` it only names them.
enum class Proxy : uint8_t { generic, async, none };

// How a thread learns that an op's work has ended. An op that commits or awaits a group names that kind of group.
enum class Completion : uint8_t { at_once, copy_group, bulk_group, wgmma_group, mbarrier };

// The widest set of threads that an op waits for, signals to or passes data to. `stream` reaches other launches.
enum class SyncScope : uint8_t { thread, warp, block, cluster, grid, stream };

struct OpTraits {
  Engine engine = Engine::threads;
  Proxy proxy = Proxy::generic;
  Completion completion = Completion::at_once;
  SyncScope scope = SyncScope::thread;
  bool hands_over = false;      // it is one side of a hand-over between threads that run different code
  bool signals = false;         // another thread can learn from it that this one has come so far
  bool exchanges = false;       // its result depends on the registers of other threads, or on which of them run
  bool counts_threads = false;  // its meaning changes if the block is given more threads
  bool deterministic = false;   // despite its effect, what it leaves in registers follows from its operands
  bool droppable = false;       // it has nothing to do on a target where all work ends at once
  int slots = 8;                // about how many issue slots a warp spends on it; 1 is plain arithmetic
};

struct OpInfo : OpTraits {
  std::string_view name;
  Effect effect;
  std::vector<Operand> operands;

  // Whether it starts work that goes on after it.
  bool is_asynchronous() const { return completion != Completion::at_once && effect != Effect::sync; }
};

const OpInfo& info(Op op);
std::optional<Op> parse_op(std::string_view name);
std::string to_string(Op op);

}  // namespace tw
