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
void merge_heads(Inputs& in, Gradients* out = nullptr) {
  const auto is_even = [&](const View& view) {
    return view.row_stride == in.heads * view.head_stride;
  };
  if (in.heads == 1 || has_joint(in.kind) || in.mask) return;
  if (!is_even(in.anchor) || !is_even(in.negative)) return;
  in.batch *= in.heads;
  in.heads = 1;
  for (View* view : {&in.anchor, &in.negative}) view->row_stride = view->head_stride;
  if (out) out->anchor.row_stride = out->negative.row_stride = in.classes;
}

const Kernels& kernels_for(const Inputs& in) { return kernels(in.batch * in.heads * in.classes); }

void sum_with_joint(int threads, const Inputs& in, const Sums& out, const Kept& kept) {
  const Kernels& run = kernels_for(in);
  const int64_t heads = in.heads, k = in.classes;
  const int64_t joint_parts = Backend::parts(in, true).joints;
  for_tasks(threads, joint_parts * heads, in.batch * heads * k, run.scratch_bytes(k, true),
            [&](int64_t n, void* scratch) {
              const Task task{span_of(n / heads, joint_parts, in.batch),
                              {n % heads, n % heads + 1}};
              out.tallies[n] = run.pair_sums(in, out, kept, task, out.joints + n * k * k, scratch);
            });
}

void prefer_huge_pages(const Inputs& in, const Gradients& out) {
  for (const View& view : {out.anchor, out.positive, out.negative}) {
    cpu::prefer_huge_pages(view, in.batch * in.heads * in.classes);
  }
}

// Returns the sum of inverse cross-entropy over the rows whose gradient it has a part in.
double differentiate(int threads, Inputs in, Backward call, const Kept& kept) {
  const GradOutput& by_row = call.grad_outputs.supervised;
  if (!by_row.row_stride && !by_row.head_stride) merge_heads(in, &call.gradients);
  const int64_t row_size = in.heads * in.classes;
  const Kernels& run = kernels_for(in);
  const bool keeps = kept.views[0].data || kept.views[1].data;
  const int64_t bytes = run.scratch_bytes(in.classes, false) + (keeps ? 2 * 64 * row_size : 0);
  double losses[kMostParts];
  for_rows(threads, in.batch, row_size, bytes, [&](int64_t part, Span rows, void* scratch) {
    losses[part] = run.pair_gradients(in, call, kept, rows, scratch).supervised;
  });
  return std::accumulate(losses, losses + row_parts(in.batch, row_size), 0.0);
}

}  // namespace

Parts Backend::parts(const Inputs& in, bool with_joint) {
  const int64_t batch = in.batch, heads = in.heads, classes = in.classes;
  if (!with_joint) return {row_parts(batch * heads, classes), 0};
  // Each part costs a k×k matrix a head, so parts hold at least 128 rows and twice k.
  const int64_t most = std::min(batch / std::max(kJointBlock, 2 * classes), 128 / heads);
  int64_t parts = 1;
  while (2 * parts <= most) parts *= 2;
  return {parts * heads, parts};
}

void pair::sums(int threads, const Inputs& given, const Sums& out) {
  Inputs in = given;
  merge_heads(in);
  check_labels(in.labels, in.batch, in.classes);
  if (out.joints) return sum_with_joint(threads, in, out, {});
  const Kernels& run = kernels_for(in);
  const int64_t heads = in.heads, k = in.classes;
  // Unmerged heads can make fewer parts than there is room for.
  std::fill_n(out.tallies, Backend::parts(in, false).tallies, Tally{});
  prefer_huge_pages({out.intermediate}, 2 * in.batch * heads * k);
  for_rows(threads, in.batch, heads * k, run.scratch_bytes(k, false),
           [&](int64_t part, Span rows, void* scratch) {
             out.tallies[part] = run.pair_sums(in, out, {}, {rows, {0, heads}}, nullptr, scratch);
           });
}

void pair::backward(int threads, const Inputs& in, const Backward& call) {
  check_labels(in.labels, in.batch, in.classes);
  prefer_huge_pages(in, call.gradients);
  differentiate(threads, in, call, {});
}

void pair::forward_with_gradients(int threads, const Inputs& in, const Forward& call) {
  const Finish& finish = call.finish;
  const Gradients& out = call.gradients;
  check_labels(in.labels, in.batch, in.classes);
  prefer_huge_pages(in, out);
  // The second pass finds inverse cross-entropy on the way to its gradient, unless it has none.
  const bool defers = has_negative(in.kind) && std::abs(value_of(finish.supervised_weight)) > 1e-20;
  Kept kept;
  Tally tally{};
  if (has_joint(in.kind)) {
    if (in.heads * in.classes <= kMostKept) kept = {{out.anchor, out.positive}};
    Inputs first = in;
    if (defers) first.kind = Kind::mutual_information, first.mask = nullptr;
    sum_with_joint(threads, first, call.sums, kept);
    tally = tally_of(threads, finish);
  }
  if (defers) {
    const int64_t rows = in.mask ? std::count(in.mask, in.mask + in.batch, true) : in.batch;
    tally.supervised_count = double(rows * in.heads);
  }
  write_terms(finish, tally);
  const float one = 1;
  const double inverse = differentiate(threads, in, {{finish.saved, &one, {}, {}, 1}, out}, kept);
  if (defers) tally.supervised = inverse;
  write_terms(finish, tally);
}

}  // namespace fk::cpu
