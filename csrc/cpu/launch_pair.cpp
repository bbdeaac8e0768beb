#include <cmath>
#include <numeric>

#include "common/terms.h"
#include "cpu/rows.h"
#include "cpu/values.h"

namespace fk::cpu {
namespace {

// Above this many classes in all heads, a tile of rows' probabilities would crowd the caches.
constexpr int64_t kMostKept = 2048;

void sum_with_joint(int threads, const Inputs& in, const Sums& out, const Kept& kept) {
  const Kernels& run = kernels_for(in);
  const int64_t heads = in.heads, k = in.classes;
  const int64_t joint_parts = Backend::parts(in, true).tallies / heads;
  for_tasks(threads, joint_parts * heads, in.batch * heads * k, run.scratch_bytes(in, true),
            [&](int64_t n, void* scratch) {
              const Task task{span_of(n / heads, joint_parts, in.batch),
                              {n % heads, n % heads + 1}};
              out.tallies[n] = run.pair_sums(in, out, kept, task, out.joints + n * k * k, scratch);
            });
}

// Returns the sum of inverse cross-entropy over the rows whose gradient it has a part in.
double differentiate(int threads, Inputs in, Backward call, const Kept& kept) {
  merge_heads(in, &call);
  const Kernels& run = kernels_for(in);
  const bool keeps = kept.views[0].data || kept.views[1].data;
  double losses[kMostParts];
  const auto differentiate_part = [&](int64_t part, Span rows, void* scratch) {
    losses[part] = run.pair_gradients(in, call, kept, rows, scratch).supervised;
  };
  for_entries(threads, in, differentiate_part, keeps ? 2 * 64 * in.heads * in.classes : 0);
  return std::accumulate(losses, losses + entry_parts(in), 0.0);
}

}  // namespace

Parts Backend::parts(const Inputs& in, bool with_joint) {
  const int64_t batch = in.batch, heads = in.heads, classes = in.classes;
  if (is_upsampled(in.kind)) return {heads * (in.upsampling.height + 1), 0};
  if (!with_joint) return {row_parts(batch * heads, 1, classes), 0};
  // Each part costs a k×k matrix a head, so parts hold at least 128 rows and twice k.
  const int64_t most = std::min(batch / std::max(kJointBlock, 2 * classes), 128 / heads);
  int64_t parts = 1;
  while (2 * parts <= most) parts *= 2;
  return {parts * heads, in.planes ? parts * heads : parts};
}

void pair::sums(int threads, const Inputs& given, const Sums& out) {
  Inputs in = given;
  merge_heads(in);
  check_labels(in);
  if (out.joints) return sum_with_joint(threads, in, out, {});
  const Kernels& run = kernels_for(in);
  // Unmerged heads can make fewer parts than there is room for.
  std::fill_n(out.tallies, Backend::parts(in, false).tallies, Tally{});
  prefer_huge_pages({out.intermediate}, 2 * elements_of(in));
  for_entries(threads, in, [&](int64_t part, Span rows, void* scratch) {
    out.tallies[part] = run.pair_sums(in, out, {}, {rows, {}}, nullptr, scratch);
  });
}

void pair::backward(int threads, const Inputs& in, const Backward& call) {
  check_labels(in);
  prefer_huge_pages(in, call.gradients);
  differentiate(threads, in, call, {});
}

void pair::forward_with_gradients(int threads, const Inputs& in, const Forward& call) {
  const Finish& finish = call.finish;
  const Gradients& out = call.gradients;
  check_labels(in);
  prefer_huge_pages(in, out);
  // The second pass finds inverse cross-entropy on the way to its gradient, unless it has none.
  const bool defers = has_negative(in.kind) && std::abs(value_of(finish.supervised_weight)) > 1e-20;
  Kept kept;
  Tally tally{};
  if (has_joint(in.kind)) {
    if (!in.planes && in.heads * in.classes <= kMostKept) kept = {{out.anchor, out.positive}};
    Inputs first = in;
    if (defers) first.kind = Kind::mutual_information, first.mask = nullptr;
    sum_with_joint(threads, first, call.sums, kept);
    tally = tally_of(threads, finish);
  }
  if (defers) tally.supervised_count = double(counted_entries(in) * in.joint_heads());
  write_terms(finish, tally);
  const float one = 1;
  const double inverse = differentiate(threads, in, {{finish.saved, &one, {}, {}, 1}, out}, kept);
  if (defers) tally.supervised = inverse;
  write_terms(finish, tally);
}

}  // namespace fk::cpu
