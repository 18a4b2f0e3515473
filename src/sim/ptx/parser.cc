// Reads the text of an asm statement: declarations, labels, guards and operands. What an instruction means is up to
// the models (decoder.h).
#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <map>
#include <mutex>

#include "sim/cluster.h"
#include "sim/embedded/abi.h"
#include "sim/ptx/decoder.h"
#include "sim/report.h"
#include "sim/tokens.h"

namespace tw::sim {
namespace {

uint64_t shared_size(Thread& t, int) { return t.cluster->run().launch.shared_bytes; }
uint64_t workspace(Thread& t) {
  const Run& run = t.cluster->run();
  if (!run.launch.cooperative) fail(t, "a grid barrier needs a cooperative launch");
  return reinterpret_cast<uintptr_t>(&run.workspace);
}
uint64_t tick(Thread& t, int) { return t.cluster->ticks += 1000; }

const std::map<std::string_view, uint64_t (*)(Thread&, int)> special_registers = {
    {"%tid", [](Thread& t, int axis) -> uint64_t { return t.self->thread_idx[axis]; }},
    {"%ntid", [](Thread& t, int axis) -> uint64_t { return t.self->block_dim[axis]; }},
    {"%ctaid", [](Thread& t, int axis) -> uint64_t { return t.self->block_idx[axis]; }},
    {"%nctaid", [](Thread& t, int axis) -> uint64_t { return t.self->grid_dim[axis]; }},
    {"%laneid", [](Thread& t, int) -> uint64_t { return t.lane; }},
    {"%warpid", [](Thread& t, int) -> uint64_t { return t.index / 32; }},
    {"%smid", [](Thread& t, int) -> uint64_t { return t.cluster->number() % 4; }},
    {"%nsmid", [](Thread&, int) -> uint64_t { return 4; }},
    {"%lanemask_eq", [](Thread& t, int) -> uint64_t { return t.bit(); }},
    {"%lanemask_lt", [](Thread& t, int) -> uint64_t { return t.bit() - 1; }},
    {"%lanemask_le", [](Thread& t, int) -> uint64_t { return 2 * t.bit() - 1; }},
    {"%lanemask_ge", [](Thread& t, int) -> uint64_t { return ~(t.bit() - 1); }},
    {"%lanemask_gt", [](Thread& t, int) -> uint64_t { return ~(2 * t.bit() - 1); }},
    {"%clusterid", [](Thread& t, int a) -> uint64_t { return t.self->block_idx[a] / t.cluster->run().cluster[a]; }},
    {"%nclusterid", [](Thread& t, int a) -> uint64_t { return t.self->grid_dim[a] / t.cluster->run().cluster[a]; }},
    {"%cluster_ctaid", [](Thread& t, int a) -> uint64_t { return t.self->block_idx[a] % t.cluster->run().cluster[a]; }},
    {"%cluster_nctaid", [](Thread& t, int axis) -> uint64_t { return t.cluster->run().cluster[axis]; }},
    {"%cluster_ctarank", [](Thread& t, int) -> uint64_t { return t.block->rank; }},
    {"%cluster_nctarank", [](Thread& t, int) -> uint64_t { return t.cluster->blocks().size(); }},
    {"%dynamic_smem_size", shared_size},
    {"%envreg1", [](Thread& t, int) -> uint64_t { return workspace(t) >> 32; }},
    {"%envreg2", [](Thread& t, int) -> uint64_t { return static_cast<uint32_t>(workspace(t)); }},
    {"%clock", tick},
    {"%clock64", tick},
    {"%globaltimer", tick},
    {"WARP_SZ", [](Thread&, int) -> uint64_t { return 32; }},
};

// Words hold dots, double colons and percent signs. Anything else is a token by itself.
std::vector<std::string> split(std::string_view text) {
  std::vector<std::string> tokens;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("//") || rest.starts_with("/*")) {
      const size_t end = rest.find(rest[1] == '/' ? "\n" : "*/");
      at = end == std::string_view::npos ? text.size() : at + end + (rest[1] == '/' ? 1 : 2);
      continue;
    }
    std::string word;
    while (at < text.size()) {
      const std::string_view pair = text.substr(at, 2);
      if (pair == "::" || pair == "%=" || pair == "%%") {
        word += pair == "%%" ? "%" : pair;
        at += 2;
      } else if (is_word_character(text[at]) || text[at] == '.' || text[at] == '%') {
        word += text[at++];
      } else {
        break;
      }
    }
    if (word.empty()) word = text[at++];
    if (!std::isspace(static_cast<unsigned char>(word[0]))) tokens.push_back(word);
  }
  return tokens;
}

// A name may hold constant operands, as in `cta_group::%2`, and each instance of a template gives them other values.
Action decode_when_run(std::vector<Operand> operands, size_t constants, const Arch& arch, bool in_loop) {
  struct Known {
    std::mutex mutex;
    std::map<std::string, Action> actions;
  };
  return [operands = std::move(operands), constants, &arch, in_loop, known = std::make_shared<Known>()](Frame& f) {
    std::string name = f.instruction->name;
    for (size_t at = 0; (at = name.find('%', at)) != std::string::npos; ++at) {
      char* end = nullptr;
      const size_t index = std::strtoul(&name[at + 1], &end, 10), length = end - &name[at];
      if (length > 1 && index < constants) name.replace(at, length, text_of(f[static_cast<Reg>(index)]));
    }
    const Action* action = nullptr;
    try {
      const std::lock_guard lock(known->mutex);
      Action& found = known->actions[name];
      if (!found) found = decode_instruction(name, operands, arch, in_loop);
      action = &found;
    } catch (const PtxError& error) {
      fail(f.thread, error.what());
    }
    std::string().swap(name);  // a fault in another thread drops this stack without unwinding it
    (*action)(f);
  };
}

class Parser {
 public:
  Parser(std::string_view text, const Arch& arch, Statement& statement)
      : tokens_(split(text)), arch_(arch), out_(statement) {}

  void parse() {
    while (at_ < tokens_.size()) {
      if (accept(";") || accept("{") || accept("}")) continue;
      if (peek(1) == ":") {
        labels_[take()] = out_.instructions.size();
        expect(":");
      } else if (peek().starts_with(".reg")) {
        declaration();
      } else {
        instruction();
      }
    }
    for (const auto& [index, label] : branches_) {
      if (!labels_.contains(label))
        throw PtxError("the label {} is not in the same asm statement as its branch", label);
      out_.instructions[index].action = [target = labels_[label]](Frame& frame) { frame.next = target; };
    }
  }

 private:
  std::string_view peek(size_t ahead = 0) const {
    return at_ + ahead < tokens_.size() ? std::string_view(tokens_[at_ + ahead]) : ";";
  }
  std::string take() {
    std::string token(peek());
    ++at_;
    return token;
  }
  bool accept(std::string_view token) { return peek() == token && ++at_; }
  void expect(std::string_view token) {
    if (!accept(token)) throw PtxError("cannot read this PTX: expected `{}` and found `{}`", token, peek());
  }

  Reg add_register(uint64_t value = 0) {
    out_.initial.push_back(value);
    return static_cast<Reg>(out_.initial.size() - 1);
  }

  void declaration() {
    std::string type;
    while (peek().starts_with('.')) type = take();
    const auto declare = [&](const std::string& name) {
      const Reg reg = names_[name] = add_register();
      if (type.ends_with(".pred")) predicates_.push_back(reg);
      if (type.ends_with(".b128")) upper_halves_[reg] = add_register();
    };
    do {
      const std::string name = take();
      if (accept("<")) {
        for (long i = std::min(std::strtol(take().c_str(), nullptr, 10), 1024L); i-- > 0;) declare(name + text_of(i));
        expect(">");
      } else {
        declare(name);
      }
    } while (accept(","));
    expect(";");
  }

  Reg constant(const std::string& text, bool negative) {
    if (text.size() > 2 && text[0] == '0' && std::string_view("fFdD").find(text[1]) != std::string_view::npos)
      return add_register(std::strtoull(text.c_str() + 2, nullptr, 16));
    if (text.find('.') != std::string::npos) {
      const double value = std::strtod(text.c_str(), nullptr) * (negative ? -1 : 1);
      return add_register(name_.ends_with(".f64") ? std::bit_cast<uint64_t>(value)
                                                  : std::bit_cast<uint32_t>(static_cast<float>(value)));
    }
    const uint64_t value =
        text.starts_with("0b") ? std::strtoull(text.c_str() + 2, nullptr, 2) : std::strtoull(text.c_str(), nullptr, 0);
    return add_register(negative ? -value : value);
  }

  Reg value() {
    if (accept("!")) {
      const Reg predicate = value(), inverse = add_register();
      predicates_.push_back(inverse);
      out_.instructions.push_back({.name = "not", .action = [=](Frame& f) { f[inverse] = !f[predicate]; }});
      return inverse;
    }
    const bool negative = accept("-");
    const std::string text = take();
    if (std::isdigit(static_cast<unsigned char>(text[0]))) return constant(text, negative);
    if (negative) throw PtxError("cannot read this PTX: `-{}`", text);
    if (text == "_") return add_register();
    if (text[0] == '%' && std::isdigit(static_cast<unsigned char>(text[1]))) {
      const size_t index = std::strtoul(text.c_str() + 1, nullptr, 10);
      if (index >= out_.operands.size()) throw PtxError("the asm statement has no operand {}", text);
      out_.operands[index].used = true;
      return static_cast<Reg>(index);
    }
    if (names_.contains(text)) return names_[text];
    const size_t dot = text.find('.');
    const auto special = special_registers.find(std::string_view(text).substr(0, dot));
    if (special == special_registers.end()) throw PtxError("unknown PTX register `{}` in `{}`", text, name_);
    out_.specials.push_back(
        {add_register(), special->second, dot == text.npos ? 0 : std::clamp(text.back() - 'x', 0, 2)});
    return out_.specials.back().reg;
  }

  std::vector<Reg> list() {
    std::vector<Reg> regs;
    do regs.push_back(value());
    while (accept(","));
    expect("}");
    return regs;
  }

  Operand operand() {
    if (accept("{")) return {.regs = list()};
    if (accept("[")) {
      Operand address{.base = value()};
      address.offset = accept("+") || peek() == "-" ? value() : add_register();
      if (accept(",")) {
        expect("{");
        address.regs = list();
      }
      expect("]");
      return address;
    }
    Operand plain{.regs = {value()}};
    plain.is_predicate = std::ranges::count(predicates_, plain.regs[0]) > 0;
    if (upper_halves_.contains(plain.regs[0])) plain.regs.push_back(upper_halves_[plain.regs[0]]);
    if (accept("|")) plain.regs.push_back(value());
    return plain;
  }

  void instruction() {
    Instruction result;
    if (accept("@")) {
      result.guard_negated = accept("!");
      result.guard = value();
    }
    for (name_ = take(); peek().starts_with('.');) name_ += take();
    result.name = name_;
    if (name_ == "bra" || name_ == "bra.uni") {
      branches_.emplace_back(out_.instructions.size(), take());
    } else {
      std::vector<Operand> operands;
      while (peek() != ";" && (operands.empty() || accept(","))) operands.push_back(operand());
      const bool in_loop =
          !labels_.empty() && std::ranges::any_of(tokens_, [](auto& t) { return t.starts_with("bra"); });
      result.action = name_.find('%') == std::string::npos
                          ? decode_instruction(name_, std::move(operands), arch_, in_loop)
                          : decode_when_run(std::move(operands), out_.operands.size(), arch_, in_loop);
      out_.asynchronous |= name_.starts_with("wgmma.mma_async");
    }
    expect(";");
    out_.instructions.push_back(std::move(result));
  }

  std::vector<std::string> tokens_;
  size_t at_ = 0;
  const Arch& arch_;
  Statement& out_;
  std::string name_;  // of the instruction being read
  std::map<std::string, Reg> names_;
  std::vector<Reg> predicates_;
  std::map<Reg, Reg> upper_halves_;  // of the registers of 128 bits
  std::map<std::string, size_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

// "=r", "+f" or "l" as in CUDA; "&r" is an input that is passed by its address.
Statement::Operand read_constraint(std::string_view constraint) {
  using Passing = Statement::Operand::Passing;
  constexpr std::string_view kinds = "hrlfdn";
  constexpr std::array<uint8_t, 6> bytes = {2, 4, 8, 4, 8, 8};
  const size_t kind = kinds.find(constraint.back());
  if (kind == std::string_view::npos) throw PtxError("unknown asm constraint \"{}\"", constraint);
  const Passing by_value = constraint == "f" ? Passing::single : constraint == "d" ? Passing::twice : Passing::integer;
  return {.passing = constraint.size() > 1 ? Passing::address : by_value,
          .bytes = bytes[kind],
          .input = constraint[0] != '=',
          .output = constraint[0] == '=' || constraint[0] == '+'};
}

}  // namespace

Statement parse_statement(std::string_view text, const Arch& arch) {
  Statement statement;
  try {
    for (; text[0] != '\n'; text.remove_prefix(text.find(',') + 1))
      statement.operands.push_back(read_constraint(text.substr(0, text.find(','))));
    statement.initial.resize(statement.operands.size());
    Parser(text, arch, statement).parse();
    const std::vector<Statement::Operand>& operands = statement.operands;
    for (size_t end = 1; end <= operands.size(); ++end)
      if (end == operands.size() || operands[end] != operands[end - 1]) statement.run_ends.push_back(end);
  } catch (const PtxError& error) {
    statement.error = error.what();
  }
  return statement;
}

}  // namespace tw::sim
