// Hands each kind of loss to its kernels.
#include "cuda/ensemble.cuh"
#include "cuda/pair.cuh"
#include "cuda/streamed_row.cuh"

namespace fk::cuda {
namespace {

constexpr int kThreads = 256, kMostCounts = 256;

__global__ void __launch_bounds__(kThreads) count_rows(const Inputs in, StoredCounts* counts) {
  Counts own{};
#pragma unroll 4
  for (int64_t entry = blockIdx.x * kThreads + threadIdx.x; entry < in.entries();
       entry += gridDim.x * kThreads) {
    own = own + counts_at(in, entry);
  }
  own = Group(kThreads).sum(own);
  if (threadIdx.x == 0) counts[blockIdx.x] = {own};
}

bool is_long(const Inputs& in) { return in.entries() > kShortBatch; }

void pass_over_rows(Place place, const Inputs& in, const RowPass& pass) {
  if (is_divergence(in.kind)) return divergence_pass(place, in, pass);
  (is_temporal(in.kind) ? temporal_pass : inverse_pass)(place, in, pass);
}

void forward_without_joint(Place place, const Inputs& in, const Forward& call) {
  RowPass pass;
  pass.sums = call.sums, pass.gradients = call.gradients;
  pass.supervised_weight = call.finish.supervised_weight;
  pass.unsupervised_weight = call.finish.unsupervised_weight;
  pass.average = call.finish.average;
  auto* const counts = static_cast<StoredCounts*>(call.finish.workspace);
  if (is_long(in) && call.gradients.any() && must_count(in)) {
    pass.partial_counts = counts;
    pass.count_parts = int(std::min<int64_t>(divide_up(in.entries(), 4 * kThreads), kMostCounts));
    launch(place, {pass.count_parts, kThreads}, count_rows, in, counts);
  }
  if (is_long(in) && call.update) {
    Mark* const marks = reinterpret_cast<Mark*>(counts + kMostCounts);
    mark_samples(place, in, marks);
    pass.marks = marks;
  }
  pass_over_rows(place, in, pass);
  // Its own launch, since a sample's duplicates in other blocks must all read the old target.
  if (call.update) update_samples(place, in, pass.marks, is_long(in));
}

}  // namespace

Parts Backend::parts(const Inputs& in, bool with_joint) {
  if (with_joint) {
    const int64_t joints = joint_parts(in);
    return {joints * in.heads, in.planes ? joints * in.heads : joints};
  }
  if (has_joint(in.kind)) return {wide_grid(in).blocks, 0};
  return {(is_streamed(in) ? streamed_grid(in, false) : RowPass().grid(row_plan(in))).blocks, 0};
}

int64_t Backend::update_workspace(const Inputs& in) {
  return is_long(in) ? in.ensemble.samples * int64_t{sizeof(Mark)} : 0;
}

int64_t Backend::forward_workspace(const Inputs& in, bool update) {
  if (has_joint(in.kind)) return finish_workspace(in.joint_heads(), in.classes);
  return is_long(in) ? kMostCounts * sizeof(Counts) + (update ? update_workspace(in) : 0) : 0;
}

bool Backend::forward(Place place, const Inputs& in, const Forward& call) {
  if (has_joint(in.kind)) {
    sums(place, in, call.sums);
  } else {
    forward_without_joint(place, in, call);
  }
  finish(place, call.finish);
  return true;
}

void Backend::sums(Place place, const Inputs& in, const Sums& out) {
  if (has_joint(in.kind)) return (in.classes > widest_joint ? sum_wide : sum_joint)(place, in, out);
  RowPass pass;
  pass.sums = out;
  pass_over_rows(place, in, pass);
}

void Backend::backward(Place place, const Inputs& in, const Backward& call) {
  if (in.batch == 0) return;
  if (has_joint(in.kind)) {
    return (call.intermediate ? differentiate_wide : differentiate_joint)(place, in, call);
  }
  RowPass pass;
  pass.gradients = call.gradients, pass.grad_outputs = call.grad_outputs;
  pass.differences = call.intermediate, pass.precomputed = call.precomputed;
  pass.sums.rows = call.rows;
  pass_over_rows(place, in, pass);
}

void Backend::ensemble_update(Place place, const Inputs& in, void* workspace) {
  Mark* const marks = static_cast<Mark*>(workspace);
  if (marks) mark_samples(place, in, marks);
  update_samples(place, in, marks, false);
}

}  // namespace fk::cuda
