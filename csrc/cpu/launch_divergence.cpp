#include <atomic>
#include <cmath>

#include "common/terms.h"
#include "cpu/rows.h"
#include "cpu/values.h"

namespace fk::cpu {
namespace {

// Returns whether no target or sample weight is negative. Python looks at those of upsampled rows.
bool pass_over_rows(int threads, Inputs in, const Sums& out, Backward* call) {
  const int64_t parts = out.tallies ? Backend::parts(in, false).tallies : 0;
  std::fill_n(out.tallies, parts, Tally{});
  const Kernels& run = kernels_for(in);
  std::atomic<bool> is_valid = true;
  if (is_upsampled(in.kind)) {
    for_bands(threads, in, [&](int64_t image, Span band, void* scratch) {
      run.upsampled_cross_entropy(in, out, call, image, band, scratch);
    });
  } else {
    if (call) prefer_huge_pages(in, call->gradients);
    merge_heads(in, call);
    const auto kernel = in.labels ? run.cross_entropy_rows : run.divergence_rows;
    for_entries(threads, in, [&](int64_t part, Span rows, void* scratch) {
      const CheckedSums sums = kernel(in, out.rows, call, rows, scratch);
      if (out.tallies) out.tallies[part] = sums.tally;
      if (sums.has_negative) is_valid = false;
    });
  }
  const auto is_nan = [](const Tally& tally) { return std::isnan(tally.supervised); };
  if (std::any_of(out.tallies, out.tallies + parts, is_nan)) check_labels(in);
  return is_valid;
}

double divisor_of(int threads, Inputs in) {
  if (has_teacher(in.kind)) return double(counted_entries(in) * in.joint_heads());
  merge_heads(in);
  const Kernels& run = kernels_for(in);
  const int64_t parts = in.labels ? row_parts(in.entries(), 1, 1) : entry_parts(in);
  double weights[kMostParts];
  if (in.labels) {
    for_tasks(threads, parts, in.entries(), 0, [&](int64_t part, void*) {
      weights[part] = run.label_weight(in, span_of(part, parts, in.entries())) * in.joint_heads();
    });
  } else {
    for_entries(threads, in, [&](int64_t part, Span rows, void* scratch) {
      weights[part] = run.labelled_weight(in, rows, scratch);
    });
  }
  return std::accumulate(weights, weights + parts, 0.0);
}

}  // namespace

bool divergence::forward(int threads, const Inputs& in, const Forward& call) {
  const auto is_negative = [](float weight) { return weight < 0; };
  if (in.class_weight && std::any_of(in.class_weight, in.class_weight + in.classes, is_negative)) {
    return false;
  }
  const auto is_within = [](const Setting& setting, float lowest, float highest) {
    return lowest <= setting.get() && setting.get() <= highest;
  };
  if (!is_within(in.temperature, 1e-30f, 1e30f) || !is_within(in.threshold, 0, 1) ||
      !is_within(in.student_temperature, 1e-30f, 1e30f)) {
    return false;
  }
  const float one = 1;
  Backward gradient{{call.finish.saved, &one, {}, {}, 1}, call.gradients};
  if (call.gradients.any()) {
    write_terms(call.finish, {0, call.finish.average ? divisor_of(threads, in) : 0, 0, 0});
  }
  const bool is_valid =
      pass_over_rows(threads, in, call.sums, call.gradients.any() ? &gradient : nullptr);
  Backend::finish(threads, call.finish);
  return is_valid;
}

void divergence::sums(int threads, const Inputs& in, const Sums& out) {
  pass_over_rows(threads, in, out, nullptr);
}

void divergence::backward(int threads, const Inputs& in, const Backward& given) {
  Backward call = given;
  pass_over_rows(threads, in, {nullptr, nullptr, call.rows, nullptr}, &call);
}

void Backend::top_classes(int threads, const Inputs& in, const TopClasses& out) {
  const Kernels& run = kernels_for(in);
  if (is_upsampled(in.kind)) {
    return for_bands(threads, in, [&](int64_t image, Span band, void* scratch) {
      run.upsampled_top_classes(in, out, image, band, scratch);
    });
  }
  for_entries(threads, in,
              [&](int64_t, Span rows, void* scratch) { run.top_classes(in, out, rows, scratch); });
}

}  // namespace fk::cpu
