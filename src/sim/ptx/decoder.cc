#include "sim/ptx/decoder.h"

#include <algorithm>
#include <cstdio>

#include "sim/cluster.h"
#include "sim/report.h"

namespace tw::sim {

std::byte* Address::resolve(const Frame& frame) const {
  const uint64_t value = frame[base] + frame[offset];
  const Memory& memory = frame.thread.cluster->memory();
  if (space == StateSpace::shared) return memory.own_shared(frame.thread, value);
  if (space == StateSpace::shared_cluster) return memory.cluster_shared(frame.thread, value);
  auto* address = reinterpret_cast<std::byte*>(value);
  if (space == StateSpace::global && memory.is_shared(address))
    fail(frame.thread, format("{} is given an address in shared memory", frame.instruction->name));
  return address;
}

Decoder::Decoder(const std::string& name, std::vector<Operand> operands, const Arch& arch, bool in_loop)
    : name_(name),
      opcode_(name.substr(0, name.find('.'))),
      operands_(std::move(operands)),
      arch_(arch),
      in_loop_(in_loop) {
  for (size_t at = opcode_.size() + 1; at < name.size(); at += words_.back().size() + 1)
    words_.push_back(name.substr(at, name.find('.', at) - at));
}

int Decoder::choose(Words words) {
  const auto found =
      std::ranges::find_first_of(words_, words, [](std::string_view a, std::string_view b) { return a == b; });
  if (found == words_.end()) return -1;
  const auto position = std::ranges::find(words, std::string_view(*found)) - words.begin();
  words_.erase(found);
  return static_cast<int>(position);
}

void Decoder::ignore(Words words) {
  while (choose(words) >= 0) {
  }
}

void Decoder::require(Words words) {
  for (const std::string_view word : words)
    if (!take(word)) unknown();
}

void Decoder::ignore_cache_hints() {
  ignore({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"});
  std::erase_if(words_, [](const std::string& word) { return word.starts_with("L1::") || word.starts_with("L2::"); });
}

const Type* Decoder::peek_type() const {
  for (const std::string& word : words_)
    if (const Type* type = find_type(word)) return type;
  return nullptr;
}

const Type& Decoder::type() {
  const Type* type = peek_type();
  if (!type) unknown();
  take(type->name);
  return *type;
}

StateSpace Decoder::space() {
  using enum StateSpace;
  constexpr std::array spaces = {generic, global, shared, shared, shared_cluster, generic, generic};
  const StateSpace space = spaces[choose({"global", "shared", "shared::cta", "shared::cluster", "const", "local"}) + 1];
  if (space == shared_cluster) needs(90);
  return space;
}

std::optional<Rounding> Decoder::rounding() {
  const int choice = choose({"rn", "rz", "rm", "rp", "rna"});
  return choice < 0 ? std::nullopt : std::optional(static_cast<Rounding>(choice));
}

Decoder::Shape Decoder::shape() {
  for (const std::string& word : words_)
    if (Shape shape; std::sscanf(word.c_str(), "m%dn%dk%d", &shape.m, &shape.n, &shape.k) >= 2) {
      take(std::string(word));
      return shape;
    }
  unknown();
}

const std::vector<Reg>& Decoder::regs(size_t operand) const {
  if (operand >= size() || operands_[operand].regs.empty())
    throw PtxError("`{}` needs a value as its operand {}", name_, operand + 1);
  return operands_[operand].regs;
}

const std::vector<Reg>& Decoder::regs(size_t operand, size_t count) const {
  if (regs(operand).size() != count)
    throw PtxError("`{}` needs {} registers as its operand {}, not {}", name_, count, operand + 1,
                   regs(operand).size());
  return regs(operand);
}

Address Decoder::address(size_t operand, StateSpace space) const {
  if (!is_address(operand)) throw PtxError("`{}` needs an address as its operand {}", name_, operand + 1);
  return {operands_[operand].base, operands_[operand].offset, space};
}

void Decoder::needs(int arch) const {
  if (arch_.number < arch) throw PtxError("`{}` needs sm_{}, and the kernel is for sm_{}", name_, arch, arch_.number);
}

void Decoder::needs_sm_90a() const {
  if (arch_.number != 90 || !arch_.specific)
    throw PtxError("`{}` needs sm_90a, and the kernel is for {}", name_, arch_.name);
}

void Decoder::needs_family(std::initializer_list<int> families) const {
  if (arch_.family && std::ranges::count(families, arch_.number / 10 * 10) > 0) return;
  std::vector<std::string> names;
  for (const int family : families) names.push_back(format("sm_{}a", family));
  throw PtxError("`{}` needs {}, and the kernel is for {}", name_, join(names, " or "), arch_.name);
}

void Decoder::unknown() const { throw PtxError("unknown instruction: the simulator has no model of `{}`", name_); }

void Decoder::finish() const {
  if (!words_.empty()) unknown();
}

Action decode_instruction(const std::string& name, std::vector<Operand> operands, const Arch& arch, bool in_loop) {
  Decoder in(name, std::move(operands), arch, in_loop);
  for (const auto model :
       {decode_floats, decode_integers, decode_conversions, decode_loads, decode_warps, decode_barriers,
        decode_mbarriers, decode_copies, decode_mma, decode_wgmma, decode_tcgen05, decode_launch_control})
    if (Action action = model(in)) {
      in.finish();
      return action;
    }
  in.unknown();
}

}  // namespace tw::sim
