#include <cmath>
#include <numeric>

#include "common/terms.h"
#include "cpu/launch.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"
#include "cpu/values.h"

namespace fk::cpu {
namespace {

// Above this many classes in all heads, a tile of rows' probabilities would crowd the caches.
constexpr int64_t kMostKept = 2048;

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

const Kernels& kernels_for(const Pair& pair) {
  return kernels(pair.batch * pair.heads * pair.classes);
}

void sum_with_joint(int threads, const Pair& pair, const PairSums& out, const Kept& kept) {
  const Kernels& run = kernels_for(pair);
  const int64_t heads = pair.heads, k = pair.classes;
  const int64_t joint_parts = Backend::parts(pair.batch, heads, k, true).joints;
  for_tasks(
      threads, joint_parts * heads, pair.batch * heads * k, run.scratch_bytes(k, true),
      [&](int64_t n, void* scratch) {
        const Task task{span_of(n / heads, joint_parts, pair.batch), {n % heads, n % heads + 1}};
        out.tallies[n] = run.pair_sums(pair, out, kept, task, out.joints + n * k * k, scratch);
      });
}

void prefer_huge_pages(const Pair& pair, const PairGradients& out) {
  for (const View& view : {out.anchor, out.positive, out.negative}) {
    cpu::prefer_huge_pages(view, pair.batch * pair.heads * pair.classes);
  }
}

// Returns the sum of inverse cross-entropy over the rows whose gradient it has a part in.
double differentiate(int threads, Pair pair, const Upstream& up, PairGradients out,
                     const Kept& kept) {
  if (!up.supervised.row_stride && !up.supervised.head_stride) merge_heads(pair, &out);
  const int64_t row_size = pair.heads * pair.classes;
  const Kernels& run = kernels_for(pair);
  const bool keeps = kept.views[0].data || kept.views[1].data;
  const int64_t bytes = run.scratch_bytes(pair.classes, false) + (keeps ? 2 * 64 * row_size : 0);
  double losses[kMostParts];
  for_rows(threads, pair.batch, row_size, bytes, [&](int64_t part, Span rows, void* scratch) {
    losses[part] = run.pair_gradients(pair, up, out, kept, rows, scratch).supervised;
  });
  return std::accumulate(losses, losses + row_parts(pair.batch, row_size), 0.0);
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
  if (out.joints) return sum_with_joint(threads, pair, out, {});
  const Kernels& run = kernels_for(pair);
  const int64_t heads = pair.heads, k = pair.classes;
  // Unmerged heads can make fewer parts than there is room for.
  std::fill_n(out.tallies, parts(pair.batch, heads, k, false).tallies, Tally{});
  prefer_huge_pages({out.probabilities}, 2 * pair.batch * heads * k);
  for_rows(threads, pair.batch, heads * k, run.scratch_bytes(k, false),
           [&](int64_t part, Span rows, void* scratch) {
             out.tallies[part] = run.pair_sums(pair, out, {}, {rows, {0, heads}}, nullptr, scratch);
           });
}

void Backend::pair_gradients(int threads, const Pair& pair, const Upstream& up,
                             const PairGradients& out) {
  check_labels(pair.labels, pair.batch, pair.classes);
  prefer_huge_pages(pair, out);
  differentiate(threads, pair, up, out, {});
}

void pair_at_once(int threads, const Pair& pair, const PairSums& sums, const Finish& finish,
                  const PairGradients& out) {
  check_labels(pair.labels, pair.batch, pair.classes);
  prefer_huge_pages(pair, out);
  // The second pass finds inverse cross-entropy on the way to its gradient, unless it has none.
  const bool defers = pair.negative.data && std::abs(value_of(finish.supervised_weight)) > 1e-20;
  Kept kept;
  Tally tally{};
  if (pair.two_views) {
    if (pair.heads * pair.classes <= kMostKept) kept = {{out.anchor, out.positive}};
    Pair first = pair;
    if (defers) first.negative = {}, first.mask = nullptr;
    sum_with_joint(threads, first, sums, kept);
    tally = tally_of(threads, finish);
  }
  if (defers) {
    const int64_t rows =
        pair.mask ? std::count(pair.mask, pair.mask + pair.batch, true) : pair.batch;
    tally.supervised_count = double(rows * pair.heads);
  }
  write_terms(finish, tally);
  const float one = 1;
  const double inverse = differentiate(threads, pair, {finish.saved, &one, {}, {}, 1}, out, kept);
  if (defers) tally.supervised = inverse;
  write_terms(finish, tally);
}

}  // namespace fk::cpu
