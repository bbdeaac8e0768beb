#include <vector>

#include "common/terms.h"
#include "cpu/launch.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"
#include "cpu/values.h"

namespace fk::cpu {
namespace {

// Which rows update a memory: a sample's only row at once, or its last after all have read.
struct Updates {
  std::unique_ptr<bool[]> at_once, afterwards;
  bool has_duplicates = false;

  Updates(const int64_t* samples, int64_t batch)
      : at_once(new bool[batch]()), afterwards(new bool[batch]()) {
    int bits = 1;
    while ((int64_t{1} << bits) < 2 * batch) ++bits;
    std::vector<int64_t> last_rows(int64_t{1} << bits, -1);
    for (int64_t row = batch - 1; row >= 0; --row) {
      uint64_t slot = (uint64_t(samples[row]) * 0x9e3779b97f4a7c15u) >> (64 - bits);
      while (last_rows[slot] >= 0 && samples[last_rows[slot]] != samples[row]) {
        slot = (slot + 1) & (last_rows.size() - 1);
      }
      if (const int64_t last = last_rows[slot]; last < 0) {
        last_rows[slot] = row;
        at_once[row] = true;
      } else {
        at_once[last] = false;
        afterwards[last] = has_duplicates = true;
      }
    }
  }
};

void update_rows(int threads, const Temporal& in, const Memory& memory, const bool* updates) {
  const Kernels& run = kernels(in.batch * in.classes);
  for_rows(threads, in.batch, in.classes, run.scratch_bytes(in.classes, false),
           [&](int64_t, Span rows, void* scratch) {
             run.ensemble_update(in, memory, updates, rows, scratch);
           });
}

void sum_rows(int threads, const Temporal& in, const Memory& memory, const TemporalSums& out,
              const TemporalGradient* gradient) {
  check_index(memory, in.batch);
  check_labels(in.labels, in.batch, in.classes);
  const Kernels& run = kernels(in.batch * in.classes);
  prefer_huge_pages({out.differences}, in.batch * in.classes);
  const Updates updates(memory.samples, out.update ? in.batch : 0);
  const bool* at_once = out.update ? updates.at_once.get() : nullptr;
  for_rows(threads, in.batch, in.classes, run.scratch_bytes(in.classes, false),
           [&](int64_t part, Span rows, void* scratch) {
             out.tallies[part] =
                 run.temporal_sums(in, memory, out.differences, at_once, gradient, rows, scratch);
           });
  if (updates.has_duplicates) update_rows(threads, in, memory, updates.afterwards.get());
}

}  // namespace

void Backend::temporal_sums(int threads, const Temporal& in, const Memory& memory,
                            const TemporalSums& out) {
  sum_rows(threads, in, memory, out, nullptr);
}

void temporal_at_once(int threads, const Temporal& in, const Memory& memory,
                      const TemporalSums& sums, const Finish& finish, const View& out) {
  // The gradient needs the divisors alone, and they are known before the sums.
  const auto is_label = [](int64_t label) { return label >= 0; };
  const int64_t labelled = std::count_if(in.labels, in.labels + in.batch, is_label);
  write_terms(finish, {0, double(labelled), 0, double(in.batch) * double(in.classes)});
  prefer_huge_pages(out, in.batch * in.classes);
  const float one = 1;
  const TemporalGradient gradient{{finish.saved, &one, {}, {}, 1}, out};
  sum_rows(threads, in, memory, sums, &gradient);
  Backend::finish(threads, finish);
}

void Backend::ensemble_update(int threads, const Temporal& in, const Memory& memory) {
  check_index(memory, in.batch);
  const Updates updates(memory.samples, in.batch);
  for (int64_t row = 0; row < in.batch; ++row) updates.at_once[row] |= updates.afterwards[row];
  update_rows(threads, in, memory, updates.at_once.get());
}

void Backend::temporal_gradient(int threads, const Temporal& in, const Upstream& up,
                                const View& out) {
  prefer_huge_pages(out, in.batch * in.classes);
  const Kernels& run = kernels(in.batch * in.classes);
  for_rows(threads, in.batch, in.classes, run.scratch_bytes(in.classes, false),
           [&](int64_t, Span rows, void* scratch) {
             run.temporal_gradient(in, {up, out}, rows, scratch);
           });
}

void Backend::ema(int threads, const Ema& in) {
  check_steps(in.steps, in.rows);
  for (const View& out : {in.first_out, in.second_out})
    prefer_huge_pages(out, in.rows * in.columns);
  const Kernels& run = kernels(in.rows * in.columns / 8);
  // An element costs a tenth of a loss's, so a thread needs more of them to pay.
  const int64_t elements = in.rows * in.columns / 8;
  const int64_t parts = std::clamp<int64_t>(elements / kElementsPerThread, 1, threads);
  for_tasks(threads, parts, elements, 0,
            [&](int64_t part, void*) { run.ema(in, span_of(part, parts, in.rows, 1)); });
}

}  // namespace fk::cpu
