#include "backends/common/random.h"

#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr int state_bytes = 64;  // embedded/random.h checks that this is enough

constexpr std::pair<std::string_view, std::string_view> generators[] = {{"", "tw_philox"},
                                                                        {"curandStatePhilox4_32_10_t", "tw_philox"},
                                                                        {"curandStateXORWOW_t", "tw_xorwow"},
                                                                        {"curandStateMRG32k3a_t", "tw_mrg"}};

std::string_view generator_of(const Expr& init) {
  for (const auto& [name, helper] : generators) {
    if (name == init->attrs.text(attr::generator)) return helper;
  }
  throw UserError({}, "'{}' is not a known random generator", init->attrs.text(attr::generator))
      .hint("use {}, {} or {}", generators[1].first, generators[2].first, generators[3].first);
}

}  // namespace

Kernel lower_random(Kernel kernel) {
  if (!has_op(kernel.body, Op::rng_init) && !has_op(kernel.body, Op::rng_next)) return kernel;
  const Buffer state = make_buffer("random_state", dtype::u64, Scope::local, {make_int(state_bytes / 8)});
  const Expr address = make_op(Op::address_of, dtype::handle, {whole_region(state)});
  std::string_view generator;
  const Block body = rewrite_exprs(kernel.body, [&](const Expr& expr) {
    if (expr->op != Op::rng_init && expr->op != Op::rng_next) return expr;
    Exprs args{address};
    for (const Expr& arg : expr->args) args.push_back(make_cast(dtype::u64, arg));
    std::string_view action = "seed";
    if (expr->op == Op::rng_init) {
      generator = generator_of(expr);
    } else if (generator.empty()) {
      throw UserError({}, "a random number is drawn before the generator is seeded").hint("call T.rng_init first");
    } else if (expr->attrs.flag(attr::normal)) {
      action = expr->type.bits == 64 ? "normal64" : "normal32";
    } else {
      action = !expr->type.is_float() ? "bits" : expr->type.bits == 64 ? "uniform64" : "uniform32";
    }
    return make_op(Op::call_extern, expr->type, std::move(args),
                   {{attr::name, format("tw_random_{}<{}>", action, generator)}, {attr::helper, true}});
  });
  kernel.body = {make_stmt({}, Alloc{state})};
  append(kernel.body, body);
  return kernel;
}

}  // namespace tw
