// Static options of a call, a loop, a kernel or a function. attrs.def declares them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tw {

using Ints = std::vector<int64_t>;
struct Fragment;

enum class AttrId : uint8_t {
#define TW_ATTR_AS(key, name, type, places) key,
#include "ir/attrs.def"
#undef TW_ATTR_AS
};

// Names an attribute whose values are of type T.
template <class T>
struct AttrKey {
  AttrId id;
  constexpr operator AttrId() const { return id; }
};

namespace attr {
#define TW_ATTR_AS(key, name, type, places) inline constexpr AttrKey<type> key{AttrId::key};
#include "ir/attrs.def"
#undef TW_ATTR_AS
}  // namespace attr

// A value as IR text and Python write it: a flag is 0 or 1, and a layout is text.
using AttrLiteral = std::variant<int64_t, std::string, Ints>;

class Attr {
 public:
  Attr(AttrKey<bool> key, bool value);
  Attr(AttrKey<int64_t> key, int64_t value);
  Attr(AttrKey<std::string> key, std::string_view value);
  Attr(AttrKey<Ints> key, Ints value);
  Attr(AttrKey<Fragment> key, Fragment value);
  // A UserError unless the table has this name with a type that takes the value.
  static Attr from_literal(std::string_view name, const AttrLiteral& value);

  AttrId id() const { return id_; }
  std::string_view name() const;
  AttrLiteral literal() const;
  // `place` is the name of an op, or of a kind of node as attrs.def writes it.
  bool may_stand_on(std::string_view place) const;
  bool operator==(const Attr&) const;

 private:
  friend class Attrs;

  AttrId id_;
  std::variant<int64_t, std::string, Ints, std::shared_ptr<const Fragment>> value_;
};

// Sorted by name. A missing attribute reads as zero or empty.
class Attrs {
 public:
  Attrs();
  Attrs(std::initializer_list<Attr> items);
  Attrs(const Attrs&);
  Attrs(Attrs&&) noexcept;
  Attrs& operator=(const Attrs&);
  Attrs& operator=(Attrs&&) noexcept;
  ~Attrs();

  const Attr* find(AttrId id) const;
  bool has(AttrId id) const { return find(id) != nullptr; }
  bool flag(AttrKey<bool> key) const;
  int64_t integer(AttrKey<int64_t> key, int64_t otherwise = 0) const;
  const std::string& text(AttrKey<std::string> key) const;
  const Ints& integers(AttrKey<Ints> key) const;
  const Fragment& fragment(AttrKey<Fragment> key) const;  // it must be there

  void set(Attr attr);
  Attrs with(Attr attr) const;
  Attrs without(AttrId id) const;

  bool empty() const { return items_.empty(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  bool operator==(const Attrs&) const;

 private:
  std::vector<Attr> items_;
};

}  // namespace tw
