// IR to text. It prints whatever it is given, valid or not, since it is also how a broken function gets looked at.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ir/limits.h"
#include "ir/rounding.h"
#include "ir/syntax.h"
#include "ir/text.h"
#include "support/format.h"
#include "support/read_real.h"

namespace tw {
namespace {

// Always ASCII, so that any bytes survive being stored as text.
std::string quoted(std::string_view text, char quote = '"') {
  std::string result(1, quote);
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == quote || c == '\\') {
      result += {'\\', c};
    } else if (c == '\n') {
      result += "\\n";
    } else if (byte < ' ' || byte > '~') {
      result += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    } else {
      result += c;
    }
  }
  return result + quote;
}

std::string spelled(const std::string& name) {
  const bool is_plain = !name.empty() && !syntax::is_digit(name[0]) &&
                        std::ranges::all_of(name, syntax::is_word_char) &&
                        std::ranges::count(syntax::keywords, name) == 0;
  return is_plain ? name : quoted(name, '`');
}

std::string real_text(double value, DType type) {
  if (std::isnan(value)) return std::signbit(value) ? "-nan" : "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  char digits[32];
  char* end = digits;
  double read = NAN;
  if (type.bits <= 32) {
    end = std::to_chars(digits, std::end(digits), static_cast<float>(value)).ptr;
    read = read_real({digits, end}).value_or(NAN);
  }
  if (round_float(read, type) != value) end = std::to_chars(digits, std::end(digits), value).ptr;
  const std::string text(digits, end);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string constant_text(const Expr& expr) {
  const DType type = expr->type;
  if (type == dtype::boolean) return text_of(expr->integer != 0);
  const std::string number = type.is_float()      ? real_text(expr->real, type)
                             : type == dtype::u64 ? text_of(static_cast<uint64_t>(expr->integer))
                                                  : text_of(expr->integer);
  return type == dtype::i32 || type == dtype::f32 ? number : format("{}({})", type, number);
}

std::string attrs_text(const Attrs& attrs) {
  std::vector<std::string> items;
  for (const Attr& attr : attrs) {
    const AttrLiteral value = attr.literal();
    const auto* number = std::get_if<int64_t>(&value);
    const auto* text = std::get_if<std::string>(&value);
    items.push_back(spelled(std::string(attr.name())) + "=" +
                    (number != nullptr ? text_of(*number)
                     : text != nullptr ? quoted(*text)
                                       : "[" + join(std::get<Ints>(value)) + "]"));
  }
  return join(items);
}

std::string with(const Attrs& attrs, std::string_view word = "with") {
  return attrs.empty() ? "" : format(" {}({})", word, attrs_text(attrs));
}

const syntax::Infix* infix_of(const Expr& expr) {
  const auto* infix = std::ranges::find(syntax::infixes, expr->op, &syntax::Infix::op);
  return infix != std::end(syntax::infixes) && expr->args.size() == 2 ? infix : nullptr;
}

class Printer {
 public:
  explicit Printer(PrintOptions options = {}) : options_(options) {}

  std::string function(const Function& fn) {
    std::vector<std::string> params;
    for (const Param& param : fn.params) {
      params.push_back(param.buffer ? declaration(param.buffer) : format("{}: {}", bind(param.var), param.var->type));
    }
    const std::string body = braces(fn.body, "");
    std::vector<std::string> free;
    for (const Expr& var : seen_) {
      if (!bound_.contains(var)) free.push_back(format("{}: {}", names_.at(var.get()), var->type));
    }
    return "func " + spelled(fn.name) + (free.empty() ? "" : "[" + join(free) + "]") + "(" + join(params) + ")" +
           with(fn.attrs) + place(" @", fn.span) + body + "\n";
  }

  std::string block(const Block& stmts, const std::string& indent) {
    std::string text;
    for (const Stmt& stmt : stmts) text += indent + statement(stmt, indent) + "\n";
    return text;
  }

  std::string expr(const Expr& e, int context = 0) {
    if (!e) return "<null>";
    if (!is_walkable(e)) return "<too large to print>";
    if (e->op == Op::constant) return constant_text(e);
    if (e->op == Op::string) return quoted(e->text);
    if (e->op == Op::var) {
      if (!names_.contains(e.get())) seen_.push_back(e);
      return name(e.get(), e->text);
    }
    if (e->buffer) return access(e);
    const bool is_complete = std::ranges::count(e->args, Expr()) == 0;
    const bool is_typical = is_complete && e->type == syntax::implied_type(e->op, e->args);
    if (is_complete && e->attrs.empty()) {
      if (const syntax::Infix* infix = infix_of(e); infix != nullptr && is_typical) {
        std::string text = expr(e->args[0], infix->precedence);
        text += format(" {} {}", infix->symbol, expr(e->args[1], infix->precedence + 1));
        // Few readers know how bit operations rank, so they always get parentheses.
        const bool is_bitwise = infix->precedence >= 4 && infix->precedence <= 7;
        return infix->precedence < context || (is_bitwise && context > 0) ? "(" + text + ")" : text;
      }
      if (e->args.size() == 1 && e->op == Op::logical_not && is_typical)
        return "!" + expr(e->args[0], syntax::tightest);
      if (e->args.size() == 1 && e->op == Op::cast && e->args[0]->op != Op::constant) {
        return format("{}({})", e->type, expr(e->args[0]));
      }
    }
    const std::string separator = e->args.empty() || e->attrs.empty() ? "" : ", ";
    return to_string(e->op) + (is_typical ? "" : ":" + to_string(e->type)) + "(" + list(e->args) + separator +
           attrs_text(e->attrs) + ")";
  }

 private:
  // Distinct things with one name become `i`, `i#1`, `i#2`.
  std::string name(const void* thing, const std::string& wanted) {
    const auto [entry, is_new] = names_.try_emplace(thing);
    if (is_new) {
      const int earlier = counts_[wanted]++;
      entry->second = spelled(wanted) + (earlier == 0 ? "" : "#" + text_of(earlier));
    }
    return entry->second;
  }
  std::string name(const Buffer& buffer) { return name(buffer.get(), buffer->name); }

  std::string bind(const Expr& var) {
    if (!names_.contains(var.get())) bound_.insert(var);  // one that was used before must be declared as free
    return expr(var);
  }

  std::string binder(const Expr& var, const Expr& extent) {
    const std::string bound = bind(var);
    const bool is_typical = !var || !extent || var->type == extent->type;
    return bound + (is_typical ? "" : ": " + to_string(var->type)) + " < " + expr(extent);
  }

  std::string list(const Exprs& exprs) {
    std::vector<std::string> items;
    for (const Expr& item : exprs) items.push_back(expr(item));
    return join(items);
  }

  std::string access(const Expr& e) {
    const std::string buffer = name(e->buffer);
    if (e->op == Op::load) {
      return buffer + "[" + list(e->args) + "]" + (e->type == e->buffer->type ? "" : ":" + to_string(e->type)) +
             with(e->attrs, "using");
    }
    if (same(e->args, whole_region(e->buffer)->args)) return buffer + "[...]" + with(e->attrs, "using");
    std::vector<std::string> axes;
    for (size_t axis = 0, rank = e->args.size() / 2; axis < rank; ++axis) {
      const std::string start = expr(e->args[axis]);
      axes.push_back(start + " +: " + expr(e->args[rank + axis]));
    }
    return buffer + "[" + join(axes) + "]" + with(e->attrs, "using");
  }

  std::string place(const std::string& prefix, Span span) const {
    return options_.spans && span ? format("{}{}:{}:{}", prefix, quoted(*span.file), span.line, span.column) : "";
  }

  std::string declaration(const Buffer& buffer) {
    std::string text = name(buffer);
    text += format(": {} {}[{}]", buffer->scope, buffer->type, list(buffer->shape));
    if (!buffer->strides.empty()) text += " strides(" + list(buffer->strides) + ")";
    if (buffer->base) text += " view " + name(buffer->base);
    return text + place(" from ", buffer->span);
  }

  std::string braces(const Block& stmts, const std::string& indent) {
    return " {\n" + block(stmts, indent + "  ") + indent + "}";
  }

  std::string statement(const Stmt& stmt, const std::string& indent) {
    std::string text = std::visit([&](const auto& node) { return header(node); }, stmt->data);
    text += place(" @", stmt.span());
    std::visit(
        [&](const auto& node) {
          if constexpr (requires { node.body; }) text += braces(node.body, indent);
        },
        stmt->data);
    if (const auto* branch = stmt.as<If>()) {
      text += braces(branch->then, indent);
      if (!branch->otherwise.empty()) text += " else" + braces(branch->otherwise, indent);
    }
    return text;
  }

  std::string header(const Let& let) {
    const std::string value = expr(let.value);
    const bool is_typical = !let.value || let.var->type == let.value->type;
    return "let " + bind(let.var) + (is_typical ? "" : ": " + to_string(let.var->type)) + " = " + value;
  }

  std::string header(const Alloc& alloc) {
    const std::string text = "alloc " + declaration(alloc.buffer);
    return text + (alloc.pointer ? " at " + expr(alloc.pointer) : "") + with(alloc.attrs);
  }

  std::string header(const Store& store) {
    return format("{}[{}] = {}", name(store.buffer), list(store.indices), expr(store.value));
  }

  std::string header(const Eval& eval) {
    return (eval.call && info(eval.call->op).effect != Effect::pure ? "" : "eval ") + expr(eval.call);
  }

  std::string header(const If& branch) { return "if " + expr(branch.condition) + with(branch.attrs); }
  std::string header(const While& loop) { return "while " + expr(loop.condition) + with(loop.attrs); }

  std::string header(const For& loop) {
    return format("{} {}{}", syntax::loop_words[static_cast<int>(loop.kind)], binder(loop.var, loop.extent),
                  with(loop.attrs));
  }

  std::string header(const Parallel& loop) {
    std::vector<std::string> axes;
    for (size_t i = 0; i < std::min(loop.vars.size(), loop.extents.size()); ++i) {
      axes.push_back(binder(loop.vars[i], loop.extents[i]));
    }
    return "parallel (" + join(axes) + ")" + (loop.map ? " map " + expr(loop.map) : "") + with(loop.attrs);
  }

  std::string header(const Kernel& kernel) {
    std::vector<std::string> blocks(3), threads(3);
    for (size_t i = 0; i < 3; ++i) blocks[i] = binder(kernel.block_vars[i], kernel.grid[i]);
    for (size_t i = 0; i < 3; ++i) threads[i] = binder(kernel.thread_vars[i], make_ints({kernel.threads[i]})[0]);
    return "kernel (" + join(blocks) + ") (" + join(threads) + ")" + with(kernel.attrs);
  }

  PrintOptions options_;
  std::unordered_map<const void*, std::string> names_;
  std::unordered_map<std::string, int> counts_;
  Exprs seen_;  // variables, in order of appearance
  std::unordered_set<Expr> bound_;
};

}  // namespace

std::string to_string(const Expr& expr) { return Printer().expr(expr); }
std::string to_string(const Block& block) { return Printer().block(block, ""); }
std::string to_string(const Function& fn, PrintOptions options) { return Printer(options).function(fn); }

}  // namespace tw
