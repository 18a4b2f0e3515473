// From a traced function to source text.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/common/backend.h"
#include "toolchain/cache.h"

namespace tw::driver {

Backend backend_for(TargetKind kind);

struct Lowered {
  Generated generated;
  std::vector<Remark> remarks;
  std::optional<Function> device;  // the IR after the last pass; the cache does not keep it
};

Lowered lower(const Function& fn, const Target& target, const Options& options,
              std::span<Instrument* const> instruments = {});

// Equal keys give equal results.
std::string lowering_key(const Function& fn, const Target& target, const Options& options);

Lowered lower_cached(const Function& fn, const Target& target, const Options& options, const toolchain::Cache& cache);

}  // namespace tw::driver
