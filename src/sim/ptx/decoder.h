// Hands one instruction to its model. A model takes the qualifiers it understands and returns what the instruction
// does; if a qualifier is left over, the instruction is unknown. The models follow NVIDIA's "Parallel Thread Execution
// ISA".
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "sim/ptx/numbers.h"
#include "sim/ptx/statement.h"
#include "support/error.h"

namespace tw::sim {

class PtxError : public Error {
 public:
  using Error::Error;
};

// `a`, `a|p`, `{a, b}`, `[base + offset]` or `[base, {x, y}]`. A register of 128 bits counts as `{low, high}`.
struct Operand {
  std::vector<Reg> regs;
  Reg base = -1, offset = -1;
  bool is_predicate = false;
};

enum class StateSpace : uint8_t { generic, global, shared, shared_cluster };

struct Address {
  Reg base, offset;
  StateSpace space;

  std::byte* resolve(const Frame& frame) const;
};

class Decoder {
 public:
  using Words = std::initializer_list<std::string_view>;

  Decoder(const std::string& name, std::vector<Operand> operands, const Arch& arch, bool in_loop);

  bool is(std::string_view opcode) const { return opcode_ == opcode; }
  const std::string& opcode() const { return opcode_; }
  bool in_loop() const { return in_loop_; }  // the statement branches back

  bool take(std::string_view word) { return choose({word}) == 0; }
  // The position in `words` of the first qualifier that is among them, or -1.
  int choose(Words words);
  void ignore(Words words);
  void require(Words words);
  // Cache operators, eviction priorities and prefetch sizes.
  void ignore_cache_hints();
  void ignore_scope() { choose({"cta", "cluster", "gpu", "sys"}); }
  const Type* peek_type() const;
  const Type& type();
  StateSpace space();
  std::optional<Rounding> rounding();
  struct Shape {
    int m = 0, n = 0, k = 0;
  };
  Shape shape();

  size_t size() const { return operands_.size(); }
  Reg reg(size_t operand) const { return regs(operand)[0]; }
  const std::vector<Reg>& regs(size_t operand) const;
  const std::vector<Reg>& regs(size_t operand, size_t count) const;
  bool is_predicate(size_t operand) const { return operands_[operand].is_predicate; }
  bool is_address(size_t operand) const { return operand < size() && operands_[operand].base >= 0; }
  Address address(size_t operand, StateSpace space) const;

  void needs(int arch) const;
  void needs_sm_90a() const;
  // For what only some families have, and only with the suffix `a` or `f`: 100 stands for sm_100a, sm_103f and so on.
  void needs_family(std::initializer_list<int> families) const;
  void needs_blackwell_features() const { needs_family({100, 110, 120}); }
  const Arch& arch() const { return arch_; }
  [[noreturn]] void unknown() const;
  void finish() const;

 private:
  std::string name_, opcode_;
  std::vector<std::string> words_;
  std::vector<Operand> operands_;
  const Arch& arch_;
  bool in_loop_;
};

Action decode_instruction(const std::string& name, std::vector<Operand> operands, const Arch& arch, bool in_loop);

// Each returns an empty action, and takes nothing, for an instruction that is not its own.
Action decode_floats(Decoder& in);
Action decode_integers(Decoder& in);
Action decode_conversions(Decoder& in);
Action decode_loads(Decoder& in);
Action decode_warps(Decoder& in);
Action decode_barriers(Decoder& in);
Action decode_mbarriers(Decoder& in);
Action decode_copies(Decoder& in);
Action decode_mma(Decoder& in);
Action decode_wgmma(Decoder& in);
Action decode_tcgen05(Decoder& in);
Action decode_launch_control(Decoder& in);

inline void do_nothing(Frame& /*frame*/) {}

}  // namespace tw::sim
