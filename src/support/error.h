// Throwing errors: the kinds in support/exceptions.h, with formatted messages, and TW_CHECK.
#pragma once

#include "support/exceptions.h"
#include "support/format.h"

namespace tw {

template <class First, class... Args>
Error::Error(typename PatternFor<First, Args...>::type pattern, const First& first, const Args&... args)
    : text_(format(pattern, first, args...)) {}

template <class... Args>
UserError::UserError(Span span, typename PatternFor<Args...>::type pattern, const Args&... args)
    : Error(""), span_(span), message_(format(pattern, args...)) {
  compose();
}

template <class... Args>
UserError UserError::hint(typename PatternFor<Args...>::type pattern, const Args&... args) const {
  return with_hint(format(pattern, args...));
}

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

}  // namespace tw

#define TW_CHECK(condition) ((condition) ? void() : ::tw::fail_check(#condition, __FILE__, __LINE__))
