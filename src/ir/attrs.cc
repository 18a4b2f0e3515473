#include "ir/attrs.h"

#include <algorithm>
#include <utility>

#include "ir/fragment.h"
#include "support/error.h"

namespace tw {
namespace {

enum class Type : uint8_t { flag, integer, text, integers, layout };
constexpr std::string_view type_names[] = {"0 or 1", "an integer", "a string", "a list of integers", "a layout"};

constexpr Type type_of(AttrKey<bool>) { return Type::flag; }
constexpr Type type_of(AttrKey<int64_t>) { return Type::integer; }
constexpr Type type_of(AttrKey<std::string>) { return Type::text; }
constexpr Type type_of(AttrKey<Ints>) { return Type::integers; }
constexpr Type type_of(AttrKey<Fragment>) { return Type::layout; }

struct Row {
  AttrId id;
  std::string_view name;
  Type type;
  std::string_view places;  // with a space on each side of each
};

constexpr Row rows[] = {
#define TW_ATTR_AS(key, name, type, places) {AttrId::key, name, type_of(attr::key), " " places " "},
#include "ir/attrs.def"
#undef TW_ATTR_AS
};

const Row& row_of(AttrId id) { return rows[static_cast<size_t>(id)]; }

using SharedFragment = std::shared_ptr<const Fragment>;

}  // namespace

Attr::Attr(AttrKey<bool> key, bool value) : id_(key), value_(int64_t{value}) {}
Attr::Attr(AttrKey<int64_t> key, int64_t value) : id_(key), value_(value) {}
Attr::Attr(AttrKey<std::string> key, std::string_view value) : id_(key), value_(std::string(value)) {}
Attr::Attr(AttrKey<Ints> key, Ints value) : id_(key), value_(std::move(value)) {}

Attr::Attr(AttrKey<Fragment> key, Fragment value) : id_(key) {
  // The stride of a digit that replicates is not printed, so it may not tell two values apart.
  for (Digits* digits : {&value.thread, &value.reg}) {
    for (Digit& digit : *digits) digit.stride = digit.axis == Digit::replicates ? 0 : digit.stride;
  }
  value_ = std::make_shared<const Fragment>(std::move(value));
}

Attr Attr::from_literal(std::string_view name, const AttrLiteral& value) {
  const auto* number = std::get_if<int64_t>(&value);
  const auto* text = std::get_if<std::string>(&value);
  const auto* list = std::get_if<Ints>(&value);
  std::vector<std::string_view> wanted;
  for (const Row& row : rows) {
    if (row.name != name) continue;
    if (row.type == Type::flag && number != nullptr && (*number == 0 || *number == 1))
      return {AttrKey<bool>{row.id}, *number == 1};
    if (row.type == Type::integer && number != nullptr) return {AttrKey<int64_t>{row.id}, *number};
    if (row.type == Type::text && text != nullptr) return {AttrKey<std::string>{row.id}, *text};
    if (row.type == Type::integers && list != nullptr) return {AttrKey<Ints>{row.id}, *list};
    if (row.type == Type::layout && text != nullptr) return {AttrKey<Fragment>{row.id}, parse_fragment(*text)};
    wanted.push_back(type_names[static_cast<size_t>(row.type)]);
  }
  if (wanted.empty()) throw UserError({}, "there is no attribute named `{}`", name);
  throw UserError({}, "`{}` must be {}", name, join(wanted, " or "));
}

std::string_view Attr::name() const { return row_of(id_).name; }

AttrLiteral Attr::literal() const {
  if (const auto* number = std::get_if<int64_t>(&value_)) return *number;
  if (const auto* text = std::get_if<std::string>(&value_)) return *text;
  if (const auto* list = std::get_if<Ints>(&value_)) return *list;
  return to_string(*std::get<SharedFragment>(value_));
}

bool Attr::may_stand_on(std::string_view place) const {
  return row_of(id_).places.find(format(" {} ", place)) != std::string_view::npos;
}

bool Attr::operator==(const Attr& other) const {
  if (id_ != other.id_) return false;
  const auto* layout = std::get_if<SharedFragment>(&value_);
  return layout != nullptr ? **layout == *std::get<SharedFragment>(other.value_) : value_ == other.value_;
}

Attrs::Attrs() = default;
Attrs::Attrs(const Attrs&) = default;
Attrs::Attrs(Attrs&&) noexcept = default;
Attrs& Attrs::operator=(const Attrs&) = default;
Attrs& Attrs::operator=(Attrs&&) noexcept = default;
Attrs::~Attrs() = default;
bool Attrs::operator==(const Attrs&) const = default;

Attrs::Attrs(std::initializer_list<Attr> items) {
  for (const Attr& item : items) set(item);
}

const Attr* Attrs::find(AttrId id) const {
  const auto found = std::ranges::find(items_, id, &Attr::id_);
  return found == items_.end() ? nullptr : &*found;
}

bool Attrs::flag(AttrKey<bool> key) const { return integer({key.id}) != 0; }

int64_t Attrs::integer(AttrKey<int64_t> key, int64_t otherwise) const {
  const Attr* attr = find(key);
  return attr != nullptr ? std::get<int64_t>(attr->value_) : otherwise;
}

const std::string& Attrs::text(AttrKey<std::string> key) const {
  static const std::string nothing;
  const Attr* attr = find(key);
  return attr != nullptr ? std::get<std::string>(attr->value_) : nothing;
}

const Ints& Attrs::integers(AttrKey<Ints> key) const {
  static const Ints nothing;
  const Attr* attr = find(key);
  return attr != nullptr ? std::get<Ints>(attr->value_) : nothing;
}

const Fragment& Attrs::fragment(AttrKey<Fragment> key) const {
  const Attr* attr = find(key);
  TW_CHECK(attr != nullptr);
  return *std::get<SharedFragment>(attr->value_);
}

void Attrs::set(Attr attr) {
  const auto place = std::ranges::lower_bound(items_, attr.name(), {}, &Attr::name);
  if (place != items_.end() && place->name() == attr.name()) {
    *place = std::move(attr);
  } else {
    items_.insert(place, std::move(attr));
  }
}

Attrs Attrs::with(Attr attr) const {
  Attrs result = *this;
  result.set(std::move(attr));
  return result;
}

Attrs Attrs::without(AttrId id) const {
  Attrs result = *this;
  std::erase_if(result.items_, [&](const Attr& attr) { return attr.id_ == id; });
  return result;
}

}  // namespace tw
