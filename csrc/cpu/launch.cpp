#include "cpu/launch.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "common/information.h"
#include "common/terms.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"
#include "cpu/values.h"

namespace fk::cpu {
namespace {

constexpr int64_t kMostParts = 256;

// A part has a tile of rows at least, and enough elements to be worth claiming.
int64_t row_parts(int64_t batch, int64_t row_size) {
  return std::clamp<int64_t>(std::min(batch / 16, batch * row_size / 1024), 1, kMostParts);
}

// Makes every head of every row a row of its own, if nothing tells heads apart and they lie
// evenly in memory. Tiles are then fuller, and each is one run of memory.
void merge_heads(Pair& pair, PairGradients* out = nullptr) {
  const auto is_even = [&](const View& view) {
    return view.row_stride == pair.heads * view.head_stride;
  };
  if (pair.heads == 1 || pair.two_views || pair.mask) return;
  if (!is_even(pair.anchor) || !is_even(pair.negative)) return;
  pair.batch *= pair.heads;
  pair.heads = 1;
  for (View* view : {&pair.anchor, &pair.negative}) view->row_stride = view->head_stride;
  if (out) out->anchor.row_stride = out->negative.row_stride = pair.classes;
}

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

// Calls run(part, rows, scratch) over the rows of a batch.
template <class Run>
void for_rows(int threads, int64_t batch, int64_t row_size, int64_t scratch_bytes, Run run) {
  const int64_t parts = row_parts(batch, row_size);
  for_tasks(threads, parts, batch * row_size, scratch_bytes,
            [&](int64_t part, void* scratch) { run(part, span_of(part, parts, batch), scratch); });
}

void update_rows(int threads, const Temporal& in, const Memory& memory, const bool* updates) {
  const Kernels& run = kernels();
  for_rows(threads, in.batch, in.classes, run.scratch_bytes(in.classes, false),
           [&](int64_t, Span rows, void* scratch) {
             run.ensemble_update(in, memory, updates, rows, scratch);
           });
}

double differentiate(int threads, Pair pair, const Upstream& up, PairGradients out) {
  if (!up.supervised.row_stride && !up.supervised.head_stride) merge_heads(pair, &out);
  const int64_t row_size = pair.heads * pair.classes;
  for (const View& view : {out.anchor, out.positive, out.negative}) {
    prefer_huge_pages(view, pair.batch * row_size);
  }
  const Kernels& run = kernels();
  double losses[kMostParts];
  for_rows(threads, pair.batch, row_size, run.scratch_bytes(pair.classes, false),
           [&](int64_t part, Span rows, void* scratch) {
             losses[part] = run.pair_gradients(pair, up, out, rows, scratch).supervised;
           });
  return std::accumulate(losses, losses + row_parts(pair.batch, row_size), 0.0);
}

// The information loss of each head; also writes the coupling matrices.
std::vector<Information> information(int threads, const Finish& in) {
  const Kernels& run = kernels();
  const int64_t k = in.classes, head_size = k * k + 5 * k;
  const std::unique_ptr<double[]> memory(new double[in.heads * head_size]);
  std::vector<Information> heads(in.heads);
  for (int64_t n = 0; n < in.heads; ++n) {
    double* own = memory.get() + n * head_size;
    Information& head = heads[n];
    head.classes = k;
    head.joint = in.joints + n * k * k;
    head.parts = in.joint_parts;
    head.part_stride = in.heads * k * k;
    for (double** array : {&head.row_masses, &head.log_marginals, &head.marginal_slopes,
                           &head.row_losses, &head.row_slopes, &head.entries}) {
      *array = own;
      own += k;
    }
    head.log_floor = in.log_floor;
    head.coupling = coupling_of(in.saved) + n * k * k;
  }
  const int64_t parts = std::max<int64_t>(k / 24, 1);
  const auto sweep = [&](void (*step)(const Information&, Span)) {
    for_tasks(threads, in.heads * parts, in.heads * k * k, 0, [&](int64_t task, void*) {
      step(heads[task / parts], span_of(task % parts, parts, k, 8));
    });
  };
  sweep(run.symmetrise);
  const double weight = value_of(in.marginal_weight);
  for (Information& head : heads) {
    double mass = 0;
    for (int64_t i = 0; i < k; ++i) mass += head.row_masses[i];
    head.inverse_mass = inverse_mass(mass);
    for (int64_t i = 0; i < k; ++i) {
      const double marginal = head.row_masses[i] * head.inverse_mass;
      head.log_marginals[i] = weight * std::log(floored(marginal, in.log_floor));
      head.marginal_slopes[i] = weight * floor_slope(marginal, in.log_floor);
    }
  }
  sweep(run.row_information);
  for (Information& head : heads) {
    for (int64_t i = 0; i < k; ++i) {
      head.loss += head.row_losses[i];
      head.mean_slope += head.row_slopes[i];
    }
  }
  sweep(run.couple);
  return heads;
}

}  // namespace

Parts Backend::parts(int64_t batch, int64_t heads, int64_t classes, bool with_joint) {
  if (!with_joint) return {row_parts(batch * heads, classes), 0};
  // Each part costs a k×k matrix a head, so parts hold at least 128 rows and twice k.
  const int64_t most = std::min(batch / std::max(kJointBlock, 2 * classes), 128 / heads);
  int64_t parts = 1;
  while (2 * parts <= most) parts *= 2;
  return {parts * heads, parts};
}

void Backend::pair_sums(int threads, const Pair& given, const PairSums& out) {
  Pair pair = given;
  merge_heads(pair);
  check_labels(pair.labels, pair.batch, pair.classes);
  const Kernels& run = kernels();
  const int64_t heads = pair.heads, k = pair.classes;
  if (!out.joints) {
    // Unmerged heads can make fewer parts than there is room for.
    std::fill_n(out.tallies, parts(pair.batch, heads, k, false).tallies, Tally{});
    prefer_huge_pages({out.probabilities}, 2 * pair.batch * heads * k);
    for_rows(threads, pair.batch, heads * k, run.scratch_bytes(k, false),
             [&](int64_t part, Span rows, void* scratch) {
               out.tallies[part] = run.pair_sums(pair, out, {rows, {0, heads}}, nullptr, scratch);
             });
    return;
  }
  const int64_t joint_parts = parts(pair.batch, heads, k, true).joints;
  for_tasks(threads, joint_parts * heads, pair.batch * heads * k, run.scratch_bytes(k, true),
            [&](int64_t n, void* scratch) {
              const Task task{span_of(n / heads, joint_parts, pair.batch),
                              {n % heads, n % heads + 1}};
              out.tallies[n] = run.pair_sums(pair, out, task, out.joints + n * k * k, scratch);
            });
}

void Backend::finish(int threads, const Finish& in) {
  Tally tally{};
  for (int64_t part = 0; part < in.tally_parts; ++part) add(tally, in.tallies[part]);
  if (in.joints) {
    float* per_head = in.per_head ? in.unsupervised : nullptr;
    for (const Information& head : information(threads, in)) {
      add(tally, {0, 0, head.loss, 1});
      if (per_head) *per_head++ = float(head.loss);
    }
  }
  write_terms(in, tally);
}

void Backend::pair_gradients(int threads, const Pair& pair, const Upstream& up,
                             const PairGradients& out) {
  check_labels(pair.labels, pair.batch, pair.classes);
  differentiate(threads, pair, up, out);
}

float Backend::inverse_in_one_pass(int threads, const Pair& pair, bool average, float scale,
                                   const PairGradients& out) {
  const int64_t rows = pair.mask ? std::count(pair.mask, pair.mask + pair.batch, true) : pair.batch;
  const double share = average && rows > 0 ? 1 / double(rows * pair.heads) : 1;
  const Saved saved{float(share), 0, 0, 0};
  return float(share * differentiate(threads, pair, {&saved, nullptr, {&scale}, {}, 1}, out));
}

void Backend::temporal_sums(int threads, const Temporal& in, const Memory& memory,
                            const TemporalSums& out) {
  check_index(memory, in.batch);
  check_labels(in.labels, in.batch, in.classes);
  const Kernels& run = kernels();
  prefer_huge_pages({out.differences}, in.batch * in.classes);
  const Updates updates(memory.samples, out.update ? in.batch : 0);
  const bool* at_once = out.update ? updates.at_once.get() : nullptr;
  for_rows(threads, in.batch, in.classes, run.scratch_bytes(in.classes, false),
           [&](int64_t part, Span rows, void* scratch) {
             out.tallies[part] =
                 run.temporal_sums(in, memory, out.differences, at_once, rows, scratch);
           });
  if (updates.has_duplicates) update_rows(threads, in, memory, updates.afterwards.get());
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
  const Kernels& run = kernels();
  for_rows(threads, in.batch, in.classes, run.scratch_bytes(in.classes, false),
           [&](int64_t, Span rows, void* scratch) {
             run.temporal_gradient(in, up, out, rows, scratch);
           });
}

void Backend::ema(int threads, const Ema& in) {
  check_steps(in.steps, in.rows);
  for (const View& out : {in.first_out, in.second_out})
    prefer_huge_pages(out, in.rows * in.columns);
  const Kernels& run = kernels();
  // An element costs a tenth of a loss's, so a thread needs more of them to pay.
  const int64_t elements = in.rows * in.columns / 8;
  const int64_t parts = std::clamp<int64_t>(elements / kElementsPerThread, 1, threads);
  for_tasks(threads, parts, elements, 0,
            [&](int64_t part, void*) { run.ema(in, span_of(part, parts, in.rows, 1)); });
}

}  // namespace fk::cpu
