#include "backends/common/diagnostics.h"

#include "backends/common/c_types.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

struct Printed {
  DType as;
  std::string_view conversion;
};

Printed printed_form(DType type) {
  if (type.is_float()) return {dtype::f64, "%f"};
  if (type == dtype::handle) return {type, "%p"};
  return type.code == TypeCode::uint ? Printed{dtype::u64, "%llu"} : Printed{dtype::i64, "%lld"};
}

// The names that TileLang prints are C's.
std::string printed_type(DType type) {
  constexpr std::pair<DType, std::string_view> names[] = {
      {dtype::f32, "float"}, {dtype::f64, "double"}, {dtype::i32, "int"},  {dtype::u32, "uint"},
      {dtype::i16, "short"}, {dtype::i64, "long"},   {dtype::u64, "ulong"}};
  for (const auto& [known, name] : names) {
    if (known == type) return std::string(name);
  }
  return type.lanes == 1 && !foreign_c_type(type).empty() ? std::string(foreign_c_type(type)) : to_string(type);
}

// Adds to a format and its arguments.
void add_value(const Expr& value, std::string& pattern, Exprs& args) {
  const DType element = value->type.element();
  const Printed form = printed_form(element);
  pattern += format("dtype={} value=", printed_type(value->type));
  for (int lane = 0; lane < value->type.lanes; ++lane) {
    const Expr part = value->type.lanes == 1 ? value : make_op(Op::extract_lane, element, {value, make_int(lane)});
    pattern += format("{}{}", lane == 0 ? "" : ",", element.is_bool() ? "%s" : form.conversion);
    args.push_back(element.is_bool() ? make_select(part, make_string("true"), make_string("false"))
                                     : make_cast(form.as, part));
  }
}

Stmt print_line(Span span, const Expr& print, const Exprs& place, std::string_view printer) {
  std::string pattern = "msg='%s' BlockIdx=(%d, %d, %d), ThreadIdx=(%d, %d, %d)";
  Exprs args{make_string(print->attrs.text(attr::message))};
  for (const Expr& index : place) args.push_back(make_cast(dtype::i32, index));
  if (!print->args.empty()) pattern += ": ";
  if (print->args.size() > 1) {
    pattern += "buffer=%s, index=%d, ";
    args.insert(args.end(), {make_string(print->attrs.text(attr::buffer)), make_cast(dtype::i32, print->args[1])});
  }
  if (!print->args.empty()) add_value(print->args[0], pattern, args);
  args.insert(args.begin(), make_string(pattern + '\n'));
  return make_call(span, Op::call_extern, std::move(args), {{attr::name, printer}, {attr::helper, true}});
}

}  // namespace

Kernel lower_prints(Kernel kernel, const Exprs& thread, std::string_view printer) {
  Exprs place(kernel.block_vars.begin(), kernel.block_vars.end());
  place.insert(place.end(), thread.begin(), thread.end());
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr print = call_of(stmt, Op::print);
    const Span span = stmt.span();
    if (!print) return std::nullopt;
    if (print->args.empty() || print->args[0]->op != Op::region) return Block{print_line(span, print, place, printer)};

    const Expr& region = print->args[0];
    const Exprs extents = region_extents(region);
    Exprs indices = region_starts(region);
    const Expr index = make_var("index");
    Expr count = make_int(1);
    for (size_t axis = extents.size(); axis-- > 0;) {
      indices[axis] = indices[axis] + (axis == 0 ? index / count : index / count % extents[axis]);
      count = count * extents[axis];
    }
    const Expr one = make_op(Op::print, dtype::none, {make_load(region->buffer, indices), index},
                             print->attrs.with({attr::buffer, region->buffer->name}));
    Block loop{make_stmt(
        span, For{index, make_cast(dtype::i32, count), LoopKind::serial, {print_line(span, one, place, printer)}})};
    const bool is_tile = region->buffer->scope == Scope::shared || region->buffer->scope == Scope::fragment;
    const Expr linear = thread[0] + (thread[1] + thread[2] * kernel.threads[1]) * kernel.threads[0];
    if (!is_tile || as_int(linear)) return loop;
    return guarded(span, equal(linear, 32 * print->attrs.integer(attr::warp)), std::move(loop));
  });
  return kernel;
}

std::string failure_message(const Expr& check, Span span) {
  const std::string& message = check->attrs.text(attr::message);
  return format("{}device assertion failed{}", span ? format("{}:{}: ", *span.file, span.line) : "",
                message.empty() ? "" : ": " + message);
}

}  // namespace tw
