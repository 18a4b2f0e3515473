// Checks a call's arguments against the parameters, finds the values of symbolic sizes, and makes the outputs.
//
// For `A: (m, 64), B: (m + n, 64), C: (n,)`, with C an output: the first pass compares constants and reads m from A.
// The second solves `m + n` for the one symbol that is still unknown, then checks it. C is then allocated with n.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/stmt.h"
#include "runtime/call.h"
#include "runtime/overlap_check.h"

namespace tw::runtime {

// For each parameter, whether the function may write to it.
std::vector<bool> written_parameters(const Function& fn);

class Signature {
 public:
  struct Settings {
    std::vector<int> outputs;         // parameters that the caller leaves out, in the order of the results
    std::vector<bool> input_is_used;  // in the order of Inputs; an unused tensor may be None
    bool tests_alignment = false;     // `alignment_conditions`, for `failed_conditions`
    dlpack::DeviceType device = dlpack::DeviceType::cpu;
    // TileLang takes a float8 tensor of AMD's encoding for a parameter of the usual one. Where tensors really have it,
    // that would give wrong numbers.
    bool tells_fnuz_apart = false;
    bool list_tensors = false;  // fill BoundCall::tensors
    std::shared_ptr<OverlapCheck> overlap;
  };
  Signature(const Function& fn, Settings settings);

  size_t input_count() const { return formulas_.slot_count(); }
  dlpack::DeviceType device() const { return settings_.device; }
  void check_count(size_t arguments) const;
  // Whether the argument at this position is a tensor or a pointer.
  bool takes_memory(size_t position) const { return params_[passed_[position]].takes_memory; }
  bool is_written(size_t position) const { return params_[passed_[position]].is_written; }

  // Fills `call`, all but the stream; or throws ArgumentError. Without `validate`, only what binding needs is checked.
  void bind(std::span<const Argument> arguments, bool validate, Caller& caller, BoundCall& call) const;
  // The `alignment_bit` of each false condition, and the `overlap_bit` of each tensor that overlaps another. An
  // ArgumentError if no variant would be right.
  uint64_t failed_conditions(const BoundCall& call) const;

 private:
  // An extent or a stride.
  struct Size {
    int axis;
    bool is_stride;
    std::optional<int64_t> constant;
    int symbol = -1;  // its slot, if the size is just a variable
    Formulas::Id formula;
    std::vector<int> symbols, linear_in;
    std::string text;
  };
  struct Parameter {
    std::string name;
    DType type;
    dlpack::DataType exact_type;
    bool is_tensor, takes_memory, is_written;
    bool is_packed;  // its elements need not be those of the argument: they are narrower than a byte, or vectors
    bool is_host_mapped = false;  // a GPU kernel takes pinned memory of the host for it
    int rank = 0;
    std::vector<Size> sizes;  // the extents, then the strides if they are declared
    std::optional<int64_t> static_bits;
  };
  // An input should be a multiple of `divisor`, or 1 if that is 0; and the strides should not be negative.
  struct Condition {
    int slot;
    int64_t divisor;
    std::vector<Formulas::Id> strides;
  };
  class Binder;

  Size prepare_size(const Expr& size, int axis, bool is_stride);

  std::string name_;
  Settings settings_;
  Formulas formulas_;
  Exprs inputs_;
  std::vector<Parameter> params_;
  std::vector<int> passed_;         // the parameter of each argument
  std::vector<int> tensor_counts_;  // for each input, the tensors whose sizes it occurs in
  std::vector<Condition> conditions_;
};

}  // namespace tw::runtime
