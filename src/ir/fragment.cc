#include "ir/fragment.h"

#include <algorithm>
#include <charconv>

#include "ir/rounding.h"
#include "support/error.h"

namespace tw {
namespace {

int64_t span_of(const Digits& digits) {
  int64_t result = 1;
  for (const Digit& digit : digits) result *= digit.extent;
  return result;
}

// Calls `visit` with each digit and its value in `number`, an integer or an expression.
template <class Number, class Visit>
void for_each_digit(const Digits& digits, const Number& number, const Visit& visit) {
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    visit(digit, &digit == &digits.back() ? number / weight : number / weight % digit.extent);
    weight *= digit.extent;
  }
}

template <class Number>
void add_offsets(const Digits& digits, const Number& number, std::vector<Number>& element) {
  for_each_digit(digits, number, [&](const Digit& digit, const Number& value) {
    if (digit.axis != Digit::replicates) element[digit.axis] = element[digit.axis] + value * digit.stride;
  });
}

// How far the digits of an axis count, or 0 if they leave gaps or overlap.
int64_t reach(const Fragment& fragment, int axis) {
  Digits digits;
  for (const Digits* list : {&fragment.thread, &fragment.reg}) {
    for (const Digit& digit : *list) {
      if (digit.axis == axis && digit.extent > 1) digits.push_back(digit);
    }
  }
  std::ranges::sort(digits, {}, &Digit::stride);
  int64_t covered = 1;
  for (const Digit& digit : digits) covered = digit.stride == covered ? covered * digit.extent : 0;
  return covered;
}

Expr value_in(const Fragment& fragment, const Digit& digit, const Exprs& element) {
  const Expr steps = make_cast(dtype::i32, element[digit.axis]) / digit.stride;
  return digit.stride * digit.extent == reach(fragment, digit.axis) ? steps : steps % digit.extent;
}

Digits merged(const Digits& digits) {
  Digits result;
  for (const Digit& digit : digits) {
    if (digit.extent == 1) continue;
    if (!result.empty() && result.back().axis == digit.axis &&
        result.back().stride * result.back().extent == digit.stride) {
      result.back().extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

}  // namespace

Expr ThreadRange::has(const Expr& thread) const { return logical_and(less_equal(first, thread), less(thread, end())); }

ThreadRange Fragment::threads() const { return {first_thread, span_of(thread)}; }

int64_t Fragment::registers() const { return span_of(reg); }

int64_t Fragment::copies() const {
  int64_t result = 1;
  for (const Digit& digit : thread) result *= digit.axis == Digit::replicates ? digit.extent : 1;
  return result;
}

bool Fragment::is_valid() const {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (reach(*this, axis) < std::max<int64_t>(shape[axis], 1)) return false;
  }
  return std::ranges::count(reg, Digit::replicates, &Digit::axis) == 0;
}

bool Fragment::is_ragged() const { return threads().count / copies() * registers() != product(shape); }

bool Fragment::spreads(int axis) const {
  return std::ranges::any_of(thread, [&](const Digit& digit) { return digit.axis == axis && digit.extent > 1; });
}

Ints Fragment::element(int64_t thread_number, int64_t register_number) const {
  Ints result(shape.size(), 0);
  add_offsets(thread, thread_number - first_thread, result);
  add_offsets(reg, register_number, result);
  return result;
}

Exprs Fragment::element(const Expr& thread_number, const Expr& register_number) const {
  Exprs result(shape.size(), make_int(0));
  add_offsets(thread, thread_number - first_thread, result);
  add_offsets(reg, register_number, result);
  return result;
}

Expr Fragment::in_shape(const Exprs& element) const {
  Expr result = make_bool(true);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (reach(*this, axis) > shape[axis]) result = logical_and(result, less(element[axis], shape[axis]));
  }
  return result;
}

Expr Fragment::slot(const Exprs& element) const {
  Expr result = make_int(0);
  int64_t weight = 1;
  for (const Digit& digit : reg) {
    result = result + value_in(*this, digit, element) * weight;
    weight *= digit.extent;
  }
  return result;
}

Expr Fragment::owns(const Expr& thread_number, const Exprs& element) const {
  Expr result = threads().has(thread_number);
  for_each_digit(thread, thread_number - first_thread, [&](const Digit& digit, const Expr& value) {
    if (digit.axis != Digit::replicates) result = logical_and(result, equal(value_in(*this, digit, element), value));
  });
  return result;
}

Expr Fragment::is_first_copy(const Expr& thread_number) const {
  Expr result = make_bool(true);
  for_each_digit(thread, thread_number - first_thread, [&](const Digit& digit, const Expr& value) {
    if (digit.axis == Digit::replicates) result = logical_and(result, equal(value, 0));
  });
  return result;
}

bool Fragment::copies_agree_in(const Fragment& other) const {
  if (copies() == 1) return true;
  if (!other.threads().contains(threads())) return false;
  for (int64_t number = 0; number < threads().count; ++number) {
    int64_t first_copy = 0, weight = 1;
    for_each_digit(thread, number, [&](const Digit& digit, int64_t value) {
      if (digit.axis != Digit::replicates) first_copy += value * weight;
      weight *= digit.extent;
    });
    if (other.element(first_thread + number, 0) != other.element(first_thread + first_copy, 0)) return false;
  }
  return true;
}

Fragment Fragment::normalized() const { return {shape, merged(thread), merged(reg), first_thread}; }

Fragment Fragment::reduced(int axis) const {
  Fragment result = *this;
  result.shape[axis] = 1;
  std::erase_if(result.reg, [&](const Digit& digit) { return digit.axis == axis; });
  for (Digit& digit : result.thread) {
    if (digit.axis == axis) digit = {digit.extent};
  }
  return result.normalized();
}

std::optional<Fragment> Fragment::completed() const {
  Fragment result = *this;
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    const int64_t covered = reach(*this, axis);
    if (covered == 0) return std::nullopt;
    result.reg.push_back({std::max<int64_t>(ceil_div(shape[axis], covered), 1), axis, covered});
  }
  return result.normalized();
}

std::optional<Fragment> Fragment::prefix(int axis, int64_t extent) const {
  Fragment result = *this;
  result.shape[axis] = extent;
  const auto passes = [&](const Digit& digit) { return digit.axis == axis && digit.stride * digit.extent > extent; };
  for (Digit& digit : result.reg) {
    if (!passes(digit)) continue;
    const int64_t kept = ceil_div(extent, digit.stride);
    if (digit.stride < extent ? extent % digit.stride != 0 || digit.extent % kept != 0 : digit.stride % extent != 0)
      return std::nullopt;
    digit.extent = kept;
  }
  return std::ranges::any_of(thread, passes) ? std::nullopt : std::optional(result.normalized());
}

Fragment replicated_fragment(const Ints& shape, ThreadRange threads) {
  return *Fragment{shape, {{threads.count}}, {}, threads.first}.completed();
}

std::optional<Digits> fit_digits(int64_t count, FunctionRef<Ints(int64_t)> element) {
  const Ints origin = element(0);
  const auto offset = [&](int64_t number) {
    Ints result = element(number);
    for (size_t axis = 0; axis < result.size(); ++axis) result[axis] -= origin[axis];
    return result;
  };
  Digits digits;
  for (int64_t weight = 1; weight < count; weight *= digits.back().extent) {
    const Ints step = offset(weight);
    Digit digit{2};
    for (int axis = 0; axis < std::ssize(step); ++axis) {
      if (step[axis] != 0) digit = {2, axis, step[axis]};
    }
    const auto continues = [&] {
      Ints expected = step;
      for (int64_t& value : expected) value *= digit.extent;
      return offset(weight * digit.extent) == expected;
    };
    while (weight * digit.extent < count && continues()) ++digit.extent;
    if (digit.stride < 0 || count % (weight * digit.extent) != 0) return std::nullopt;
    digits.push_back(digit);
  }
  for (int64_t number = 0; number < count; ++number) {
    Ints expected(origin.size(), 0);
    add_offsets(digits, number, expected);
    if (offset(number) != expected) return std::nullopt;
  }
  return digits;
}

std::string to_string(const Fragment& fragment) {
  std::string text = format("{} from {}", join(fragment.shape, "x"), fragment.first_thread);
  for (const Digits* digits : {&fragment.thread, &fragment.reg}) {
    text += digits == &fragment.thread ? " thread" : " register";
    for (const auto& [extent, axis, stride] : *digits) {
      text += axis == Digit::replicates ? format(" {}", extent) : format(" {}@{}*{}", extent, axis, stride);
    }
  }
  return text;
}

Fragment parse_fragment(std::string_view text) {
  const auto require = [whole = text](bool condition) {
    if (!condition) throw UserError({}, "'{}' is not a layout", whole);
  };
  const auto accept = [&](std::string_view word) {
    const bool found = text.starts_with(word);
    if (found) text.remove_prefix(word.size());
    return found;
  };
  const auto number = [&] {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    require(error == std::errc() && value >= 0);
    text.remove_prefix(end - text.data());
    return value;
  };
  Fragment result;
  while (!accept(" from ")) {
    result.shape.push_back(number());
    accept("x");
  }
  result.first_thread = number();
  require(accept(" thread"));
  for (Digits* digits = &result.thread; !text.empty();) {
    if (accept(" register")) {
      digits = &result.reg;
      continue;
    }
    require(accept(" "));
    Digit& digit = digits->emplace_back(Digit{number()});
    if (!accept("@")) continue;
    const int64_t axis = number();
    require(axis < std::ssize(result.shape) && accept("*"));
    digit.axis = static_cast<int>(axis);
    digit.stride = number();
  }
  return result;
}

}  // namespace tw
