// The kinds of failure. Each becomes the Python exception of the same role in `tilelang.errors`.
#pragma once

#include <exception>
#include <string>
#include <utility>

#include "support/span.h"

namespace tw {

// To throw with a pattern, include support/error.h, which defines this and the templates below.
template <class... Args>
struct PatternFor;

class Error : public std::exception {
 public:
  explicit Error(std::string message) : text_(std::move(message)) {}
  template <class First, class... Args>
  Error(typename PatternFor<First, Args...>::type pattern, const First& first, const Args&... args);
  const char* what() const noexcept override { return text_.c_str(); }

 protected:
  std::string text_;
};

// A mistake in a kernel, or something it asks for that the target lacks. Names the line, the buffers, the numbers and
// a way out.
class UserError : public Error {
 public:
  template <class... Args>
  UserError(Span span, typename PatternFor<Args...>::type pattern, const Args&... args);
  template <class... Args>
  UserError hint(typename PatternFor<Args...>::type pattern, const Args&... args) const;
  // This error, placed at `span` if it has no place yet.
  UserError located(Span span) const;

  Span span() const { return span_; }
  const std::string& message() const { return message_; }
  const std::string& hint_text() const { return hint_; }

 private:
  UserError with_hint(std::string hint) const;
  void compose();

  Span span_;
  std::string message_;
  std::string hint_;
};

// A broken invariant: our bug. The pass manager adds the name of the pass.
class InternalError : public Error {
 public:
  using Error::Error;
};

// A missing or failing compiler, library or driver.
class ToolchainError : public Error {
 public:
  using Error::Error;
};

// An argument that does not match its parameter.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

// A fault that the simulator found in a kernel.
class SimulationError : public Error {
 public:
  using Error::Error;
};

}  // namespace tw
