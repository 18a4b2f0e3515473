#include "runtime/overlap_check.h"

#include <atomic>
#include <mutex>

#include "runtime/call.h"
#include "runtime/embedded/overlap_races.h"
#include "runtime/overlap_plan.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

// A plan that is ready to be evaluated.
class Prepared {
 public:
  explicit Prepared(OverlapPlan plan) : table(std::move(plan.table)) {
    for (const Expr& var : plan.slots) formulas_.slot(var);
    for (const Expr& formula : plan.formulas) {
      const bool is_leaf = formula->op == Op::var || as_int(formula);
      entries_.push_back({formula->op == Op::var ? formulas_.slot(formula) : none,
                          is_leaf ? none : formulas_.add(formula), formula->integer});
    }
  }

  int64_t operator()(overlap::Formula formula, const int64_t* frame) const {
    const auto& [slot, id, constant] = entries_[formula];
    return slot != none ? frame[slot]
           : id == none ? constant
                        : formulas_.integer(id, reinterpret_cast<const Value*>(frame));
  }

  const overlap::Table table;

 private:
  static constexpr int none = -1;
  // Most formulas are an input or a constant.
  struct Entry {
    int slot;
    Formulas::Id id;
    int64_t constant;
  };

  Formulas formulas_;
  std::vector<Entry> entries_;
};

// The accesses are analysed only once a call has needed them.
class LazyCheck : public OverlapCheck {
 public:
  LazyCheck(Function fn, Target target, std::vector<int> outputs, OverlapPlan ranges)
      : fn_(std::move(fn)), target_(std::move(target)), outputs_(std::move(outputs)), quick_(std::move(ranges)) {}

  uint64_t variant(std::span<const Value> inputs) override {
    const auto* frame = reinterpret_cast<const int64_t*>(inputs.data());
    ShortArray<overlap::Range, 32> ranges(quick_.table.arguments);
    if (!overlap::may_overlap(quick_.table, quick_, frame, ranges.data())) return 0;
    Detail& detail = this->detail();
    const auto [bits, refusal] = detail.judge(detail.plan.table, detail.plan, frame, ranges.data());
    if (!refusal.empty()) throw ArgumentError(refusal);
    return bits;
  }

 private:
  struct Detail {
    Prepared plan;
    overlap::Judge judge;
  };

  Detail& detail() {
    if (is_detailed_) return *detail_;
    const std::lock_guard lock(mutex_);
    if (!detail_) detail_.reset(new Detail{Prepared(plan_overlap(fn_, target_, outputs_, OverlapDetail::accesses))});
    is_detailed_ = true;
    return *detail_;
  }

  Function fn_;
  Target target_;
  std::vector<int> outputs_;
  Prepared quick_;
  std::mutex mutex_;
  std::unique_ptr<Detail> detail_;
  std::atomic<bool> is_detailed_ = false;
};

}  // namespace

std::shared_ptr<OverlapCheck> make_overlap_check(const Function& fn, const Target& target, std::vector<int> outputs) {
  OverlapPlan ranges = plan_overlap(fn, target, outputs, OverlapDetail::ranges);
  if (!ranges.has_work()) return nullptr;
  return std::make_shared<LazyCheck>(fn, target, std::move(outputs), std::move(ranges));
}

}  // namespace tw::runtime
