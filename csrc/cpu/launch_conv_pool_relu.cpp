#include <vector>

#include "cpu/launch.h"
#include "cpu/levels.h"
#include "cpu/threads.h"

namespace fk::cpu {
namespace {

// Calls run(part, images, scratch). Each part has gradients of its own, so there are few.
constexpr int64_t kParts = 16;

template <class Run>
void for_images(int threads, const ConvPoolRelu& in, Run run) {
  for_tasks(
      threads, kParts, in.batch * in.pooled * in.maps, kernels().conv_pool_relu_scratch_bytes(in),
      [&](int64_t part, void* scratch) { run(part, span_of(part, kParts, in.batch, 1), scratch); });
}

}  // namespace

void conv_pool_relu_forward(int threads, const ConvPoolRelu& in, const float* bias, float* out) {
  const int64_t taps = 9 * in.channels;
  std::vector<float> by_tap(in.maps * taps);
  for (int64_t map = 0; map < in.maps; ++map) {
    float* group = by_tap.data() + map / kConvMaps * kConvMaps * taps + map % kConvMaps;
    for (int64_t tap = 0; tap < taps; ++tap) group[tap * kConvMaps] = in.weights[map * taps + tap];
  }
  for_images(threads, in, [&](int64_t, Span images, void* scratch) {
    kernels().conv_pool_relu_forward(in, by_tap.data(), bias, out, images, scratch);
  });
}

void conv_pool_relu_backward(int threads, const ConvPoolRelu& in,
                             const ConvPoolReluGradients& out) {
  const int64_t weights = in.maps * 9 * in.channels, size = weights + in.maps;
  std::vector<float> sums(kParts * size);
  for_images(threads, in, [&](int64_t part, Span images, void* scratch) {
    float* own = sums.data() + part * size;
    kernels().conv_pool_relu_backward(in, {out.upstream, out.by_images, own, own + weights}, images,
                                      scratch);
  });
  for (int64_t part = 1; part < kParts; ++part) {
    for (int64_t n = 0; n < size; ++n) sums[n] += sums[part * size + n];
  }
  std::copy_n(sums.data(), weights, out.by_weights);
  std::copy_n(sums.data() + weights, in.maps, out.by_bias);
}

}  // namespace fk::cpu
