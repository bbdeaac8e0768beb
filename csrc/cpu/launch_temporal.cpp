#include <atomic>
#include <vector>

#include "common/terms.h"
#include "cpu/rows.h"
#include "cpu/values.h"

namespace fk::cpu {
namespace {

// Which rows update an ensemble: a sample's only row at once, or its last after all have read.
struct Updates {
  std::unique_ptr<bool[]> immediately, afterwards;
  bool has_duplicates = false;

  Updates(const Inputs& in, int64_t batch)
      : immediately(new bool[batch]()), afterwards(new bool[batch]()) {
    const int64_t* samples = in.ensemble.index;
    int bits = 1;
    while ((int64_t{1} << bits) < 2 * batch) ++bits;
    std::vector<int64_t> last_rows(int64_t{1} << bits, -1);
    for (int64_t row = batch - 1; row >= 0; --row) {
      if (!in.counts(row)) continue;
      uint64_t slot = (uint64_t(samples[row]) * 0x9e3779b97f4a7c15u) >> (64 - bits);
      while (last_rows[slot] >= 0 && samples[last_rows[slot]] != samples[row]) {
        slot = (slot + 1) & (last_rows.size() - 1);
      }
      if (const int64_t last = last_rows[slot]; last < 0) {
        last_rows[slot] = row;
        immediately[row] = true;
      } else {
        immediately[last] = false;
        afterwards[last] = has_duplicates = true;
      }
    }
  }
};

void update_rows(int threads, const Inputs& in, const bool* updates) {
  const Kernels& run = kernels_for(in);
  for_entries(threads, in, [&](int64_t, Span rows, void* scratch) {
    run.ensemble_update(in, updates, rows, scratch);
  });
}

// Returns whether no target is negative.
bool sum_rows(int threads, const Inputs& in, const Sums& out, bool update,
              const Backward* gradient) {
  check_index(in);
  check_labels(in);
  const Kernels& run = kernels_for(in);
  prefer_huge_pages({out.intermediate}, elements_of(in));
  const Updates updates(in, update ? in.batch : 0);
  const bool* immediately = update ? updates.immediately.get() : nullptr;
  std::atomic<bool> are_probabilities = true;
  for_entries(threads, in, [&](int64_t part, Span rows, void* scratch) {
    const CheckedSums sums =
        run.temporal_sums(in, out.intermediate, immediately, gradient, rows, scratch);
    out.tallies[part] = sums.tally;
    if (sums.has_negative) are_probabilities = false;
  });
  if (updates.has_duplicates) update_rows(threads, in, updates.afterwards.get());
  return are_probabilities;
}

}  // namespace

void temporal::sums(int threads, const Inputs& in, const Sums& out) {
  sum_rows(threads, in, out, false, nullptr);
}

bool temporal::forward(int threads, const Inputs& in, const Forward& call) {
  const float one = 1;
  const Backward gradient{{call.finish.saved, &one, {}, {}, 1}, call.gradients};
  if (call.gradients.any()) {
    // The gradient needs the divisors alone, and they are known before the sums.
    int64_t labelled = 0;
    for (int64_t n = 0; n < in.entries(); ++n) labelled += in.is_labelled(n);
    write_terms(call.finish, {0, double(labelled), 0, double(counted_entries(in) * in.classes)});
    prefer_huge_pages(call.gradients.anchor, elements_of(in));
  }
  const bool are_probabilities =
      sum_rows(threads, in, call.sums, call.update, call.gradients.any() ? &gradient : nullptr);
  Backend::finish(threads, call.finish);
  return are_probabilities;
}

void temporal::backward(int threads, const Inputs& in, const Backward& call) {
  check_labels(in);
  prefer_huge_pages(call.gradients.anchor, elements_of(in));
  const Kernels& run = kernels_for(in);
  for_entries(threads, in, [&](int64_t, Span rows, void* scratch) {
    run.temporal_gradient(in, call, rows, scratch);
  });
}

void Backend::ensemble_update(int threads, const Inputs& in, void*) {
  check_index(in);
  const Updates updates(in, in.batch);
  for (int64_t row = 0; row < in.batch; ++row) updates.immediately[row] |= updates.afterwards[row];
  update_rows(threads, in, updates.immediately.get());
}

void Backend::ema(int threads, const Ema& given) {
  Ema in = given;
  check_steps(in.steps, in.rows);
  for (const View& out : {in.first_out, in.second_out})
    prefer_huge_pages(out, in.rows * in.columns);
  if (in.rows == 1 && !in.steps) {
    // Threads share out rows, so one long row becomes many of one element.
    std::swap(in.rows, in.columns);
    for (View* view : {&in.first, &in.second, &in.first_out, &in.second_out}) {
      view->row_stride = view->class_stride;
    }
  }
  const Kernels& run = kernels(in.rows * in.columns / 8);
  // An element costs a tenth of a loss's, so a thread needs more of them to pay.
  const int64_t elements = in.rows * in.columns / 8;
  const int64_t parts = std::clamp<int64_t>(elements / kElementsPerThread, 1, threads);
  for_tasks(threads, parts, elements, 0,
            [&](int64_t part, void*) { run.ema(in, span_of(part, parts, in.rows, 1)); });
}

}  // namespace fk::cpu
