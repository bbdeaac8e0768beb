// What the launchers of the passes over the rows share.
#pragma once

#include <numeric>

#include "cpu/launch.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace fk::cpu {

inline int64_t elements_of(const Inputs& in) { return in.batch * in.heads * in.classes; }

inline const Kernels& kernels_for(const Inputs& in) { return kernels(elements_of(in)); }

inline int64_t entry_parts(const Inputs& in) {
  return row_parts(in.entries(), in.joint_heads(), in.classes);
}

// Calls run(part, entries, scratch) for each of the entry_parts.
template <class Run>
void for_entries(int threads, const Inputs& in, Run run, int64_t more_scratch = 0) {
  const int64_t parts = entry_parts(in);
  const int64_t bytes = kernels_for(in).scratch_bytes(in, false) + more_scratch;
  for_tasks(threads, parts, elements_of(in), bytes, [&](int64_t part, void* scratch) {
    run(part, span_of(part, parts, in.entries(), row_step(in.classes)), scratch);
  });
}

// Calls run(image, band, scratch) for bands of an upsampled anchor's rows. Each costs a row more.
template <class Run>
void for_bands(int threads, const Inputs& in, Run run) {
  if (in.heads == 0) return;
  const int64_t height = in.upsampling.height, wanted = threads > 1 ? 2 * threads : 1;
  const int64_t bands = std::min(wanted / std::gcd(wanted, in.heads), (height + 3) / 4);
  const int64_t bytes = kernels_for(in).upsampling_scratch_bytes(in);
  for_tasks(threads, in.heads * bands, elements_of(in), bytes, [&](int64_t task, void* scratch) {
    run(task / bands, span_of(task % bands, bands, height, 1), scratch);
  });
}

inline int64_t counted_entries(const Inputs& in) {
  return in.mask ? std::count(in.mask, in.mask + in.entries(), true) : in.entries();
}

inline void prefer_huge_pages(const Inputs& in, const Gradients& out) {
  for (const View& view : {out.anchor, out.positive, out.negative}) {
    prefer_huge_pages(view, elements_of(in));
  }
}

// Makes every head of every row a row of its own, if nothing tells heads apart and they lie
// evenly in memory. Tiles are then fuller, and each is one run of memory.
inline void merge_heads(Inputs& in, Backward* call = nullptr) {
  if (in.heads == 1 || in.planes || has_joint(in.kind)) return;
  if (in.labels || in.mask || in.sample_weight) return;
  if (call &&
      (call->grad_outputs.supervised.row_stride || call->grad_outputs.supervised.head_stride)) {
    return;
  }
  View* const views[] = {&in.anchor, &in.positive, &in.negative, &in.targets};
  for (const View* view : views) {
    if (view->row_stride != in.heads * view->head_stride) return;
  }
  in.batch *= in.heads;
  in.heads = 1;
  for (View* view : views) view->row_stride = view->head_stride;
  if (!call) return;
  Gradients& out = call->gradients;
  out.anchor.row_stride = out.positive.row_stride = out.negative.row_stride = in.classes;
}

}  // namespace fk::cpu
