#include "cpu/rows.h"

namespace fk::cpu {

void Backend::window_sums(int threads, const Inputs& in, const Windows& windows) {
  const Kernels& run = kernels_for(in);
  prefer_huge_pages({windows.out}, elements_of(in));
  for_entries(threads, in, [&](int64_t, Span rows, void* scratch) {
    run.write_probabilities(in, windows.out, rows, scratch);
  });
  if (windows.radius == 0) return;
  for_tasks(threads, in.heads * in.classes, elements_of(in), run.window_scratch_bytes(windows),
            [&](int64_t plane, void* scratch) { run.sum_windows(windows, plane, scratch); });
}

void multiply_spectra(int threads, const Spectra& of) {
  constexpr int64_t kParts = 8;
  for_tasks(threads, kParts, of.rows * of.columns * of.frequencies,
            of.terms * kSpectralColumns * 64, [&](int64_t part, void* scratch) {
              kernels().multiply_spectra(of, span_of(part, kParts, of.frequencies), scratch);
            });
}

void add_shifted_joints(int threads, const Shifted& in, const float* own, double* joints) {
  for_tasks(threads, in.side() * in.classes, in.images * in.classes * in.length, 0,
            [&](int64_t task, void*) { kernels().add_shifted_joints(in, own, joints, task); });
}

void pull_shifted(int threads, const Shifted& in, const float* couplings, float* out) {
  for_tasks(threads, in.images * in.length / kPulledPixels, in.images * in.classes * in.length, 0,
            [&](int64_t task, void*) { kernels().pull_shifted(in, couplings, out, task); });
}

}  // namespace fk::cpu
