// The tcgen05 instructions, and those that take over the launch of another cluster.
#include "backends/cuda/emit/instructions.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

// The two words of a descriptor, as one operand.
std::string descriptor(Asm& call, std::string_view name) {
  return call.input("l", format("(unsigned long long){0}_high << 32 | {0}", name));
}

class Speller {
 public:
  Speller(const Expr& expr, Emitter& emitter)
      : expr_(expr), attrs_(expr->attrs), emitter_(emitter), blocks_(attrs_.flag(attr::paired) ? 2 : 1) {}

  Code mma() {
    const bool has_descriptor = attrs_.has(attr::a_high), is_scaled = expr_->args.size() > 5;
    // In a pair of blocks, the shape alone cuts the sums into parts.
    const bool is_stationary = attrs_.has(attr::parts) && blocks_ == 1;
    const std::string& kind = attrs_.text(attr::kind);
    const std::string params =
        format("unsigned a, {}unsigned b, unsigned b_high, unsigned c, unsigned description, bool accumulate{}",
               has_descriptor ? "unsigned a_high, " : "", is_scaled ? ", unsigned a_scales, unsigned b_scales" : "");
    const std::string name =
        define(format("{}_{}{}", is_stationary ? "_ws" : "", kind, has_descriptor ? "" : "_from_tensor"), params,
               [&](Asm& call) {
                 std::string operands = format("[{}], ", call.input("r", "c"));
                 operands += has_descriptor ? descriptor(call, "a") : format("[{}]", call.input("r", "a"));
                 operands += ", " + descriptor(call, "b");
                 operands += ", " + call.input("r", "description");
                 for (const char* scales : {"a_scales", "b_scales"})
                   operands += is_scaled ? format(", [{}]", call.input("r", scales)) : "";
                 return format("{{.reg .pred p; setp.ne.u32 p, {}, 0; tcgen05.mma{}.cta_group::{}.kind::{}{} {}, p;}}",
                               call.input("r", "(unsigned)accumulate"), is_stationary ? ".ws" : "", blocks_, kind,
                               is_scaled ? ".block_scale" : "", operands);
               });
    const std::string a = has_descriptor ? with_high(0, attr::a_high) : emitter_.text(expr_->args[0]);
    const std::string b = with_high(1, attr::b_high);
    return {format("{}({}, {}, {})", name, a, b, emitter_.texts({expr_->args.begin() + 2, expr_->args.end()}))};
  }

  Code copy_scales() {
    const std::string name = define("", "unsigned a, unsigned a_high, unsigned address", [&](Asm& call) {
      const std::string address = call.input("r", "address");
      return format("tcgen05.cp.cta_group::{}.32x128b.warpx4 [{}], {};", blocks_, address, descriptor(call, "a"));
    });
    const std::string source = with_high(0, attr::a_high);
    return {format("{}({}, {})", name, source, emitter_.text(expr_->args[1]))};
  }

  Code commit() {
    const bool in_several = expr_->args.size() > 1;
    const std::string name =
        define(in_several ? "_multicast" : "",
               in_several ? "unsigned barrier, unsigned short ranks" : "unsigned barrier", [&](Asm& call) {
                 const std::string barrier = call.input("r", "barrier");
                 return format("tcgen05.commit.cta_group::{}.mbarrier::arrive::one.shared::cluster{}.b64 [{}]{};",
                               blocks_, in_several ? ".multicast::cluster" : "", barrier,
                               in_several ? ", " + call.input("h", "ranks") : "");
               });
    return {name + emitter_.expand(in_several ? "(@0, $1)" : "(@0)", expr_->args)};
  }

  Code move() {
    const bool loads = expr_->op == Op::tcgen05_ld;
    const Expr& registers = expr_->args[loads ? 1 : 0];
    const std::string& shape = attrs_.text(attr::shape);
    const int64_t count = attrs_.integer(attr::count);
    const int64_t repeats = count / (shape == "16x256b" ? 4 : shape == "16x128b" ? 2 : 1);
    const bool is_float = registers->buffer->type == dtype::f32;
    const std::string_view word = is_float ? "float" : "unsigned";
    const std::string name = define(format("_{}_x{}{}", shape, repeats, is_float ? "_f32" : ""),
                                    format("unsigned address, {}{}* r", loads ? "" : "const ", word), [&](Asm& call) {
                                      const std::string values =
                                          call.list(format("{}{}", loads ? "=" : "", is_float ? 'f' : 'r'), "r", count);
                                      const std::string address = format("[{}]", call.input("r", "address"));
                                      return format("tcgen05.{}.sync.aligned.{}.x{}.b32 {}, {};", loads ? "ld" : "st",
                                                    shape, repeats, loads ? values : address, loads ? address : values);
                                    });
    const std::string address = emitter_.text(expr_->args[loads ? 0 : 1]);
    return {format("{}({}, ({}*){})", name, address, word, emitter_.pointer(registers).text)};
  }

  // A block allocates once, so it lets the next block do so at once.
  Code allocate() {
    const bool takes = expr_->op == Op::tcgen05_alloc;
    const std::string name = define("", "unsigned address, unsigned columns", [&](Asm& call) {
      const std::string address = call.input("r", "address"), columns = call.input("r", "columns");
      if (!takes) return format("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 {}, {};", blocks_, address, columns);
      return format(
          "tcgen05.alloc.cta_group::{0}.sync.aligned.shared::cta.b32 [{1}], {2}; "
          "tcgen05.relinquish_alloc_permit.cta_group::{0}.sync.aligned;",
          blocks_, address, columns);
    });
    return {name + emitter_.expand(takes ? "(@0, " : "($0, ", expr_->args) +
            format("{})", attrs_.integer(attr::tensor_columns))};
  }

  Code order() {
    const std::string& kind = attrs_.text(attr::kind);
    return {define('_' + kind, "",
                   [&](Asm&) {
                     return expr_->op == Op::tcgen05_wait ? format("tcgen05.wait::{}.sync.aligned;", kind)
                                                          : format("tcgen05.fence::{}_thread_sync;", kind);
                   }) +
            "()"};
  }

  Code cancel() {
    const bool to_all = attrs_.flag(attr::to_cluster);
    const std::string name = define(to_all ? "_multicast" : "", "unsigned answer, unsigned barrier", [&](Asm& call) {
      const std::string answer = call.input("r", "answer");
      return format("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{}.b128 [{}], [{}];",
                    to_all ? ".multicast::cluster::all" : "", answer, call.input("r", "barrier"));
    });
    return {name + emitter_.expand("(@0, @1)", expr_->args)};
  }

  // The index is defined only if a cluster was taken, and we give 0 otherwise.
  Code answer() {
    const std::string& kind = attrs_.text(attr::kind);
    const std::string name = emitter_.define_helper("unsigned", "tw_cancelled_" + kind, "const void* answer", [&] {
      Asm call;
      const std::string result = call.output("=r", "result"), halves = call.list("l", "halves", 2);
      const std::string index =
          kind == "taken"
              ? ""
              : format(" @p clusterlaunchcontrol.query_cancel.get_first_ctaid::{}.b32.b128 {}, r;", kind, result);
      return format(
          "unsigned result;\n  unsigned long long halves[2];\n  memcpy(halves, answer, 16);\n  {}\n  return result;",
          call.pure(format("{{.reg .pred p; .reg .b128 r; mov.b128 r, {}; "
                           "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r; "
                           "selp.u32 {}, 1, 0, p;{}}}",
                           halves, result, index)));
    });
    return {name + emitter_.expand("(&0)", expr_->args)};
  }

 private:
  std::string define(const std::string& suffix, const std::string& params, FunctionRef<std::string(Asm&)> instruction) {
    const std::string name = format("tw_{}{}{}", expr_->op, suffix, blocks_ == 2 ? "_paired" : "");
    return emitter_.define_helper("void", name, params, [&] {
      Asm call;
      const std::string text = instruction(call);
      return call.statement(text);
    });
  }

  std::string with_high(size_t low, AttrKey<int64_t> high) {
    return format("{}, {:#x}u", emitter_.text(expr_->args[low]), static_cast<uint32_t>(attrs_.integer(high)));
  }

  const Expr& expr_;
  const Attrs& attrs_;
  Emitter& emitter_;
  int blocks_;
};

}  // namespace

std::optional<Code> spell_tensor_op(const Expr& expr, Emitter& emitter) {
  switch (expr->op) {
    case Op::tcgen05_mma: return Speller(expr, emitter).mma();
    case Op::tcgen05_cp: return Speller(expr, emitter).copy_scales();
    case Op::tcgen05_commit: return Speller(expr, emitter).commit();
    case Op::tcgen05_ld:
    case Op::tcgen05_st: return Speller(expr, emitter).move();
    case Op::tcgen05_alloc:
    case Op::tcgen05_dealloc: return Speller(expr, emitter).allocate();
    case Op::tcgen05_wait:
    case Op::tcgen05_fence: return Speller(expr, emitter).order();
    case Op::cancel_cluster: return Speller(expr, emitter).cancel();
    case Op::cancelled_cluster: return Speller(expr, emitter).answer();
    default: return std::nullopt;
  }
}

}  // namespace tw::cuda
