// Sums of probabilities over each pixel's window: down the columns, and then along the rows.
#include "cuda/row.cuh"

namespace fk::cuda {
namespace {

constexpr int kThreads = 256, kRun = 8, kHeight = kWarp, kWidth = kRun * kThreads / kHeight;

// A thread has a pixel. It finds the pixel's classes again in the first cache.
__global__ void __launch_bounds__(kThreads) plane_probabilities(const Inputs in, float* out) {
  const int64_t entry = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (entry >= in.entries()) return;
  const int64_t image = entry / in.batch, pixel = entry - image * in.batch;
  const View& view = in.anchor;
  const bool counts = in.counts(entry);
  out += image * in.classes * in.batch + pixel;
  with_type(view.type, [&](auto element) {
    const auto* first = static_cast<const typename decltype(element)::Bits*>(view.data) +
                        (image * view.head_stride + pixel * view.row_stride);
    const auto each = [&](auto step) {
      const auto* at = first;
#pragma unroll 4
      for (int c = 0; c < int(in.classes); ++c, at += view.class_stride) step(element.widen(*at));
    };
    float largest = -INFINITY, sum = 0;
    if (in.from_logits) {
      each([&](float logit) { largest = fmaxf(largest, logit); });
      each([&](float logit) { sum += Math::exp(logit - largest); });
    }
    const float scale = 1 / sum;
    each([&](float score) {
      const float p = in.from_logits ? Math::exp(score - largest) * scale : score;
      *out = counts ? p : 0.0f;
      out += in.batch;
    });
  });
}

// sums[n] = at(n) + … + at(n + side − 1). A run's windows share their middle, and nothing is
// subtracted, which would leave the rounding of large values in the place of small ones.
template <class At>
FK_DEVICE Row<kRun> run_of_sums(int side, At at) {
  Row<kRun> sums{};
  if (side < kRun) {
#pragma unroll 1
    for (int u = 0; u < side; ++u) {
#pragma unroll
      for (int n = 0; n < kRun; ++n) sums[n] += at(u + n);
    }
    return sums;
  }
  float before = 0, after = 0;
#pragma unroll 2
  for (int u = kRun - 1; u < side; ++u) before += at(u);
  sums[kRun - 1] = before;
#pragma unroll
  for (int n = kRun - 2; n >= 0; --n) sums[n] = before += at(n);
#pragma unroll
  for (int n = 1; n < kRun; ++n) sums[n] += after += at(side - 1 + n);
  return sums;
}

struct Plane {
  int height, width, radius, across, blocks;

  // Odd, so that the threads of a column read different banks.
  FK_INLINE int pitch() const { return kWidth + 2 * radius + 1; }
};

__global__ void __launch_bounds__(kThreads)
    sum_windows(const float* from, float* out, const Plane plane) {
  float* const columns = reinterpret_cast<float*>(shared_memory());
  const int pitch = plane.pitch(), side = 2 * plane.radius + 1, own = int(threadIdx.x);
  const int number = blockIdx.x % plane.blocks;
  const int top = number / plane.across * kHeight, left = number % plane.across * kWidth;
  const int64_t start = int64_t{blockIdx.x / plane.blocks} * plane.height * plane.width;
  const int band = own / kWidth * kRun;
#pragma unroll 1
  for (int column = own % kWidth; column < pitch - 1; column += kWidth) {
    const int x = left + column - plane.radius, y = top + band - plane.radius;
    const unsigned rows = unsigned(x) < unsigned(plane.width) ? plane.height : 0;
    const float* first = from + (start + int64_t{y} * plane.width + x);
    const Row<kRun> sums = run_of_sums(side, [&](int u) {
      return unsigned(y + u) < rows ? first[int64_t{u} * plane.width] : 0.0f;
    });
#pragma unroll
    for (int n = 0; n < kRun; ++n) columns[(band + n) * pitch + column] = sums[n];
  }
  __syncthreads();
  float* const run = columns + own % kHeight * pitch + own / kHeight * kRun;
  const Row<kRun> sums = run_of_sums(side, [&](int u) { return run[u]; });
  __syncthreads();
#pragma unroll
  for (int n = 0; n < kRun; ++n) run[n] = sums[n];
  __syncthreads();
  const int x = left + own % kWidth, rows = x < plane.width ? plane.height - top - band : 0;
  out += start + int64_t{top + band} * plane.width + x;
#pragma unroll
  for (int n = 0; n < kRun; ++n) {
    if (n < rows) out[int64_t{n} * plane.width] = columns[(band + n) * pitch + own % kWidth];
  }
}

}  // namespace

int64_t Backend::window_workspace(const Inputs& in, int radius) {
  return radius ? in.entries() * in.classes * int64_t{sizeof(float)} : 0;
}

void Backend::window_sums(Place place, const Inputs& in, const Windows& windows) {
  if (windows.height > INT32_MAX / 2 || windows.width > INT32_MAX / 2) {
    throw std::invalid_argument("the images are too large for a radius");
  }
  float* const probabilities =
      windows.radius ? static_cast<float*>(windows.workspace) : windows.out;
  launch(place, {divide_up(in.entries(), kThreads), kThreads}, plane_probabilities, in,
         probabilities);
  if (windows.radius == 0) return;
  const int across = int(divide_up(windows.width, kWidth));
  const Plane plane{int(windows.height), int(windows.width), windows.radius, across,
                    across * int(divide_up(windows.height, kHeight))};
  launch(place,
         {in.heads * in.classes * plane.blocks, kThreads,
          kHeight * plane.pitch() * int{sizeof(float)}},
         sum_windows, probabilities, windows.out, plane);
}

}  // namespace fk::cuda
