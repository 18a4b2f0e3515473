// Text to IR. A name means one variable or buffer throughout a function, however often it is bound.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "ir/lexer.h"
#include "ir/limits.h"
#include "ir/syntax.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "support/error.h"
#include "support/read_real.h"

namespace tw {
namespace {

using syntax::Token;
using Kind = Token::Kind;

// Stored text may be damaged, and everything that walks the IR recurses.
constexpr int64_t deepest = limits::expression_depth.most;

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(syntax::tokenize(text)) {}

  Function function() {
    Function fn;
    expect("func");
    fn.name = name().text;
    if (accept("[")) list("]", [&] { typed_var(); });
    expect("(");
    list(")", [&] { fn.params.push_back(scope_at(2) ? Param{.buffer = declaration()} : Param{.var = typed_var()}); });
    fn.attrs = attributes();
    fn.span = place("@");
    fn.body = block();
    if (peek().kind != Kind::end) fail("the end of the text");
    return fn;
  }

 private:
  // ---- Tokens ----
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

  bool at(std::string_view text, size_t ahead = 0) const {
    return (peek(ahead).kind == Kind::word || peek(ahead).kind == Kind::symbol) && peek(ahead).text == text;
  }

  [[noreturn]] void fail(std::string_view wanted) const {
    throw UserError(peek().span, "expected {}, but found {}", wanted,
                    peek().kind == Kind::end ? "the end of the text" : "`" + peek().text.substr(0, 40) + "`");
  }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    ++position_;
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail(format("`{}`", text));
  }

  const Token& take(Kind kind, std::string_view wanted) {
    if (peek().kind != kind) fail(wanted);
    return tokens_[position_++];
  }

  const Token& name() { return take(peek().kind == Kind::name ? Kind::name : Kind::word, "a name"); }
  static std::string key(const Token& token) { return token.suffix + " " + token.text; }

  template <class Item>
  void list(std::string_view close, const Item& item) {
    for (bool first = true; !accept(close); first = false) {
      if (!first) expect(",");
      item();
    }
  }

  template <class T>
  T number(bool negative) {
    const std::string text = (negative ? "-" : "") + peek().text;
    T value{};
    bool fits = false;
    if constexpr (std::is_floating_point_v<T>) {
      const std::optional<double> real = read_real(text);
      fits = real.has_value();
      if (fits) value = *real;
    } else {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      fits = error == std::errc() && end == text.data() + text.size();
    }
    if (peek().kind != Kind::number || !fits) fail("a number that fits");
    ++position_;
    return value;
  }
  int64_t integer() { return number<int64_t>(accept("-")); }

  void descend() {
    if (++depth_ > deepest) throw UserError(peek().span, "the text is nested more than {} deep", deepest);
  }

  // ---- Small parts ----
  DType type() {
    const std::optional<DType> parsed = peek().kind == Kind::word ? parse_dtype(peek().text) : std::nullopt;
    if (!parsed) fail("a type");
    ++position_;
    return *parsed;
  }

  std::optional<Scope> scope_at(size_t ahead) const {
    for (const Scope scope : {Scope::global, Scope::shared, Scope::fragment, Scope::local, Scope::tensor}) {
      if (at(to_string(scope), ahead)) return scope;
    }
    return std::nullopt;
  }

  Span place(std::string_view prefix) {
    if (!accept(prefix)) return {};
    const std::string& file = take(Kind::string, "a file name").text;
    expect(":");
    const int line = number<int>(accept("-"));
    expect(":");
    return Span::at(file, line, number<int>(accept("-")));
  }

  AttrLiteral attribute_value() {
    if (peek().kind == Kind::string) return take(Kind::string, "").text;
    if (!accept("[")) return integer();
    Ints values;
    list("]", [&] { values.push_back(integer()); });
    return values;
  }

  Attr attribute() {
    const Token& label = name();
    expect("=");
    const AttrLiteral value = attribute_value();
    try {
      return Attr::from_literal(label.text, value);
    } catch (const UserError& error) {
      throw UserError(label.span, "{}", error.message());
    }
  }

  Attrs attributes(std::string_view prefix = "with") {
    Attrs attrs;
    if (!accept(prefix)) return attrs;
    expect("(");
    list(")", [&] { attrs.set(attribute()); });
    return attrs;
  }

  Expr bind(const Token& token, DType var_type) {
    Expr& var = vars_[key(token)];
    if (!var || var->type != var_type) var = make_var(token.text, var_type);
    return var;
  }

  Expr typed_var() {
    const Token& token = name();
    expect(":");
    return bind(token, type());
  }

  // `name [: type] <separator> value`
  Let binding(std::string_view separator) {
    const Token& token = name();
    const std::optional<DType> declared = accept(":") ? std::optional(type()) : std::nullopt;
    expect(separator);
    Expr value = expr();
    return {bind(token, declared.value_or(value->type)), value};
  }

  Buffer buffer() {
    const auto found = buffers_.find(key(peek()));
    if (found == buffers_.end()) fail("a buffer");
    name();
    return found->second;
  }

  Buffer declaration() {
    const Token& token = name();
    BufferNode node{.name = token.text};
    expect(":");
    const std::optional<Scope> scope = scope_at(0);
    if (!scope) fail("a scope");
    ++position_;
    node.scope = *scope;
    if (at("void")) fail("an element type");
    node.type = type();
    expect("[");
    node.shape = exprs("]");
    if (accept("strides")) {
      expect("(");
      node.strides = exprs(")");
    }
    if (accept("view")) node.base = buffer();
    node.span = place("from");
    Buffer& known = buffers_[key(token)];
    const bool is_repeat = known && known->type == node.type && known->scope == node.scope &&
                           known->base == node.base && same(known->shape, node.shape) &&
                           same(known->strides, node.strides);
    if (!is_repeat) known = std::make_shared<const BufferNode>(std::move(node));
    return known;
  }

  // ---- Expressions ----
  Exprs exprs(std::string_view close) {
    Exprs items;
    list(close, [&] { items.push_back(expr()); });
    return items;
  }

  Expr expr(int weakest = 0) {
    descend();
    Expr left = primary();
    for (;;) {
      const auto* infix =
          std::ranges::find_if(syntax::infixes, [&](const syntax::Infix& row) { return at(row.symbol); });
      if (infix == std::end(syntax::infixes) || infix->precedence < weakest) break;
      ++position_;
      Exprs args{left, expr(infix->precedence + 1)};
      const DType result = syntax::implied_type(infix->op, args);
      left = make_op(infix->op, result, std::move(args));
    }
    --depth_;
    return left;
  }

  // The number of tokens in the literal that starts `ahead`, or 0.
  size_t literal_length(size_t ahead) const {
    const size_t sign = at("-", ahead) ? 1 : 0;
    return peek(ahead + sign).kind == Kind::number || at("inf", ahead + sign) || at("nan", ahead + sign) ? sign + 1 : 0;
  }

  Expr literal(std::optional<DType> declared) {
    const bool negative = accept("-");
    const bool is_real = peek().kind != Kind::number || peek().text.find_first_of(".e") != std::string::npos;
    const DType result = declared.value_or(is_real ? dtype::f32 : dtype::i32);
    if (result.is_float()) {
      const double size = accept("inf") ? INFINITY : accept("nan") ? NAN : number<double>(false);
      return make_float(negative ? -size : size, result);
    }
    if (result.is_none()) fail("a value");
    const int64_t value =
        result == dtype::u64 ? static_cast<int64_t>(number<uint64_t>(negative)) : number<int64_t>(negative);
    return declared ? make_int(value, result) : make_int_like(value, result);
  }

  Expr primary() {
    if (literal_length(0) != 0) return literal(std::nullopt);
    if (peek().kind == Kind::string) return make_string(take(Kind::string, "").text);
    if (accept("true")) return make_bool(true);
    if (accept("false")) return make_bool(false);
    if (accept("!")) {
      const Expr operand = expr(syntax::tightest);
      return make_op(Op::logical_not, operand->type, {operand});
    }
    if (accept("(")) {
      Expr inner = expr();
      expect(")");
      return inner;
    }
    if (at("[", 1)) return access();
    if (peek().kind == Kind::word && (at("(", 1) || at(":", 1)))
      return parse_dtype(peek().text) ? conversion() : call();
    const auto found = vars_.find(key(peek()));
    if (found == vars_.end()) fail("an expression");
    name();
    return found->second;
  }

  Expr conversion() {
    const DType result = type();
    expect("(");
    const size_t length = literal_length(0);
    Expr value = length != 0 && at(")", length) ? literal(result) : make_op(Op::cast, result, {expr()});
    expect(")");
    return value;
  }

  Expr call() {
    const std::optional<Op> op = parse_op(peek().text);
    if (!op || *op == Op::constant || *op == Op::var || *op == Op::string || *op == Op::load || *op == Op::region) {
      fail("an op");
    }
    ++position_;
    const bool is_typed = accept(":");
    const DType declared = is_typed ? type() : dtype::none;
    expect("(");
    Exprs args;
    Attrs attrs;
    list(")", [&] { at("=", 1) ? attrs.set(attribute()) : args.push_back(expr()); });
    const DType result = is_typed ? declared : syntax::implied_type(*op, args);
    return make_op(*op, result, std::move(args), std::move(attrs));
  }

  Expr access() {
    const Buffer target = buffer();
    expect("[");
    Expr result;
    if (accept("...")) {
      expect("]");
      result = whole_region(target);
    } else {
      Exprs starts, extents;
      list("]", [&] {
        starts.push_back(expr());
        if (accept("+:")) extents.push_back(expr());
      });
      if (!extents.empty() && extents.size() != starts.size()) fail("an extent on every axis of the region before");
      result = extents.empty() ? make_load(target, std::move(starts)) : make_region(target, std::move(starts), extents);
    }
    ExprNode node = *result.get();
    if (node.op == Op::load && accept(":")) node.type = type();
    node.attrs = attributes("using");
    return Expr(std::move(node));
  }

  // ---- Statements ----
  Block block() {
    descend();
    expect("{");
    Block stmts;
    while (!accept("}")) stmts.push_back(statement());
    --depth_;
    return stmts;
  }

  template <class Node>
  Stmt finish(Node node) {
    if constexpr (requires { node.attrs; }) node.attrs = attributes();
    const Span span = place("@");
    if constexpr (requires { node.body; }) node.body = block();
    if constexpr (requires { node.then; }) {
      node.then = block();
      if (accept("else")) node.otherwise = block();
    }
    return make_stmt(span, std::move(node));
  }

  std::vector<Let> indices() {
    std::vector<Let> result;
    expect("(");
    list(")", [&] { result.push_back(binding("<")); });
    return result;
  }

  Stmt parallel() {
    Parallel loop;
    for (const auto& [var, extent] : indices()) {
      loop.vars.push_back(var);
      loop.extents.push_back(extent);
    }
    if (accept("map")) loop.map = expr();
    return finish(std::move(loop));
  }

  // Axes that are left out have one block or thread.
  Stmt kernel() {
    Kernel node;
    const std::vector<Let> blocks = indices(), threads = indices();
    if (blocks.size() > 3 || threads.size() > 3) fail("at most three axes before");
    for (size_t axis = 0; axis < 3; ++axis) {
      const auto index = [&](const std::vector<Let>& given, char prefix) {
        return axis < given.size() ? given[axis] : Let{make_var({prefix, "xyz"[axis]}), make_int(1)};
      };
      const Let block_index = index(blocks, 'b'), thread_index = index(threads, 't');
      const std::optional<int64_t> count = as_int(thread_index.value);
      if (!count) fail("constant thread counts before");
      node.block_vars[axis] = block_index.var;
      node.grid[axis] = block_index.value;
      node.thread_vars[axis] = thread_index.var;
      node.threads[axis] = *count;
    }
    return finish(std::move(node));
  }

  Stmt statement() {
    if (accept("let")) return finish(binding("="));
    if (accept("if")) return finish(If{expr()});
    if (accept("while")) return finish(While{expr()});
    if (accept("eval")) return finish(Eval{expr()});
    if (accept("parallel")) return parallel();
    if (accept("kernel")) return kernel();
    if (accept("alloc")) {
      Alloc alloc{declaration()};
      if (accept("at")) alloc.pointer = expr();
      return finish(std::move(alloc));
    }
    for (size_t kind = 0; kind < std::size(syntax::loop_words); ++kind) {
      if (!accept(syntax::loop_words[kind])) continue;
      const auto [var, extent] = binding("<");
      return finish(For{var, extent, static_cast<LoopKind>(kind)});
    }
    if (!at("[", 1)) return finish(Eval{call()});
    Store store{buffer()};
    expect("[");
    store.indices = exprs("]");
    expect("=");
    store.value = expr();
    return finish(std::move(store));
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  std::unordered_map<std::string, Expr> vars_;
  std::unordered_map<std::string, Buffer> buffers_;
};

}  // namespace

Function parse_function(std::string_view text) {
  Function fn = Parser(text).function();
  verify_given(fn);
  return fn;
}

}  // namespace tw
