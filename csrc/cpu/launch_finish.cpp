#include <cmath>
#include <vector>

#include "common/information.h"
#include "common/terms.h"
#include "cpu/launch.h"
#include "cpu/levels.h"
#include "cpu/threads.h"

namespace fk::cpu {
namespace {

// The information loss of each head; also writes the coupling matrices.
std::vector<Information> information(int threads, const Finish& in) {
  const int64_t k = in.classes, head_size = k * k + 5 * k;
  const Kernels& run = kernels(4 * in.heads * k * k);  // An entry costs what four elements do.
  const std::unique_ptr<double[]> memory(new double[in.heads * head_size]);
  std::vector<Information> heads(in.heads);
  for (int64_t n = 0; n < in.heads; ++n) {
    double* own = memory.get() + n * head_size;
    Information& head = heads[n];
    head.classes = k;
    head.joint = in.joints + n * k * k;
    head.parts = in.parts.joints;
    head.part_stride = in.heads * k * k;
    for (double** array : {&head.row_masses, &head.log_marginals, &head.marginal_slopes,
                           &head.row_losses, &head.row_slopes, &head.entries}) {
      *array = own;
      own += k;
    }
    head.log_floor = in.log_floor;
    head.coupling = coupling_of(in.saved) + n * k * k;
    head.summed = head.coupling;  // It is free until the last sweep.
  }
  const int64_t parts = std::max<int64_t>(k / 24, 1);
  const auto sweep = [&](void (*step)(const Information&, Span)) {
    for_tasks(threads, in.heads * parts, in.heads * k * k, 0, [&](int64_t task, void*) {
      step(heads[task / parts], span_of(task % parts, parts, k, 8));
    });
  };
  if (in.parts.joints != 1) sweep(run.add_parts);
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

Tally tally_of(int threads, const Finish& in) {
  Tally tally{};
  for (int64_t part = 0; part < in.parts.tallies; ++part) add(tally, in.tallies[part]);
  if (in.joints) {
    float* per_head = in.per_head ? in.unsupervised : nullptr;
    for (const Information& head : information(threads, in)) {
      add(tally, {0, 0, head.loss, 1});
      if (per_head) *per_head++ = float(head.loss);
    }
  }
  return tally;
}

void Backend::finish(int threads, const Finish& in) { write_terms(in, tally_of(threads, in)); }

}  // namespace fk::cpu
