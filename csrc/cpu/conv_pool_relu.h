// A layer of the study's network: 3×3 convolution, max-pool (3, stride 2, padding 1) and ReLU.
//
// An image's maps stay in cache between the three. Only a window's winner has a gradient, and only
// if ReLU and dropout let it through, so a later layer's backward pass skips 9 positions in 10.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace fk::cpu::FK_LEVEL {

constexpr int kConvVectors = kConvMaps / kLanes;
constexpr int kConvPixels = 12 / kConvVectors;  // Twelve sums fit in any set's registers.

// Images and maps lie on one grid: rows end to end, a zero between them and a row of zeros above
// and below. The 3×3 window of the pixel at `place` then starts there, whatever the border.
struct Grid {
  int64_t pitch, places, size;

  FK_INLINE explicit Grid(const ConvPoolRelu& in)
      : pitch(in.width + 1),
        places(round_up(in.height * pitch, kConvPixels)),
        size(round_up(places + 2 * pitch + 8, 16)) {}
  FK_INLINE int64_t centre(int64_t place) const { return place + pitch + 1; }
};

struct Winner {
  int32_t place;
  float gradient;
};

FK_INLINE void clear(float* to, int64_t count) { __builtin_memset(to, 0, count * sizeof(float)); }

inline int64_t conv_pool_relu_scratch_bytes(const ConvPoolRelu& in) {
  return Grid(in).size * (2 * in.channels + kConvMaps) * sizeof(float);
}

FK_INLINE void lay_out(const ConvPoolRelu& in, const Grid& grid, int64_t image, float* padded) {
  const int64_t row = in.width * in.channels;
  for (int64_t y = 0; y < in.height; ++y) {
    __builtin_memcpy(padded + grid.centre(y * grid.pitch) * in.channels,
                     in.images + (image * in.height + y) * row, row * sizeof(float));
  }
}

// `maps` gets the kConvMaps maps from `first` on, with zeros around them, which ReLU ignores.
template <int kChannels>
FK_INLINE void convolve(const ConvPoolRelu& in, const Grid& grid, const float* padded,
                        const float* by_tap, const float* bias, int64_t first, float* maps) {
  for (int64_t place = 0; place < grid.places; place += kConvPixels) {
    Vec sums[kConvPixels][kConvVectors];
#pragma GCC unroll 12
    for (int n = 0; n < kConvPixels * kConvVectors; ++n) {
      sums[n / kConvVectors][n % kConvVectors] = load(bias + first + n % kConvVectors * kLanes);
    }
    const float* weights = by_tap + first * 9 * kChannels;
    for (int dy = 0; dy < 3; ++dy) {
      const float* pixels = padded + (place + dy * grid.pitch) * kChannels;
#pragma GCC unroll 1
      for (int tap = 0; tap < 3 * kChannels; ++tap, ++pixels, weights += kConvMaps) {
#pragma GCC unroll 12
        for (int n = 0; n < kConvPixels * kConvVectors; ++n) {
          const int pixel = n / kConvVectors, v = n % kConvVectors;
          sums[pixel][v] += pixels[pixel * kChannels] * load(weights + v * kLanes);
        }
      }
    }
    float* to = maps + grid.centre(place) * kConvMaps;
#pragma GCC unroll 12
    for (int n = 0; n < kConvPixels * kConvVectors; ++n) {
      store(to + n * kLanes, sums[n / kConvVectors][n % kConvVectors]);
    }
  }
  for (int64_t y = 2; y <= in.height; ++y) clear(maps + y * grid.pitch * kConvMaps, kConvMaps);
  clear(maps + (in.height + 1) * grid.pitch * kConvMaps, (grid.pitch + 1) * kConvMaps);
}

// Of equal values the first wins, as in torch. Where ReLU gives 0 the winner is −1.
FK_INLINE void pool(const ConvPoolRelu& in, const Grid& grid, const float* maps, float* out,
                    int32_t* winners) {
  for (int64_t y = 0; y < in.height; y += 2) {
    for (int64_t x = 0; x < in.width; x += 2, out += in.maps, winners += in.maps) {
      const int64_t corner = y * grid.pitch + x;
      for (int lane = 0; lane < kConvMaps; lane += kLanes) {
        Vec best{};
        Ints winner{};
#pragma GCC unroll 9
        for (int n = 0; n < 9; ++n) {
          const int64_t step = n / 3 * grid.pitch + n % 3;
          const Vec values = load(maps + (corner + step) * kConvMaps + lane);
          winner = values > best ? int32_t(step) + Ints{} : winner;
          best = max(best, values);
        }
        store(out + lane, best);
        winner = best > 0.0f ? winner + int32_t(corner - grid.centre(0)) : Ints{} - 1;
        store(reinterpret_cast<float*>(winners + lane), (Vec)winner);
      }
    }
  }
}

template <int kChannels>
void conv_pool_relu_forward_of(const ConvPoolRelu& in, const float* by_tap, const float* bias,
                               float* out, Span images, float* padded) {
  const Grid grid(in);
  float* maps = padded + grid.size * kChannels;
  clear(padded, grid.size * (kChannels + kConvMaps));
  for (int64_t image = images.begin; image < images.end; ++image) {
    lay_out(in, grid, image, padded);
    for (int64_t first = 0; first < in.maps; first += kConvMaps) {
      convolve<kChannels>(in, grid, padded, by_tap, bias, first, maps);
      const int64_t start = image * in.pooled * in.maps + first;
      pool(in, grid, maps, out + start, in.winners + start);
    }
  }
}

// The reverse of `pool`: `maps` gets each gradient at its winner, and zeros elsewhere.
FK_INLINE void unpool(const ConvPoolRelu& in, const Grid& grid, const float* upstream,
                      const int32_t* winners, float* maps) {
  clear(maps, grid.size * kConvMaps);
  for (int64_t y = 0; y < in.height; y += 2) {
    for (int64_t x = 0; x < in.width; x += 2, upstream += in.maps, winners += in.maps) {
      const int64_t corner = y * grid.pitch + x;
      for (int lane = 0; lane < kConvMaps; lane += kLanes) {
        const Ints place = (Ints)load(reinterpret_cast<const float*>(winners + lane));
        const Vec gradient = place >= 0 ? load(upstream + lane) : Vec{};
        const Ints winner = place - int32_t(corner - grid.centre(0));
#pragma GCC unroll 9
        for (int n = 0; n < 9; ++n) {
          const int64_t step = n / 3 * grid.pitch + n % 3;
          float* at = maps + (corner + step) * kConvMaps + lane;
          store(at, winner == int32_t(step) ? load(at) + gradient : load(at));
        }
      }
    }
  }
}

// The gradients of the maps from `first` on. Over so few channels, visiting every position of all
// maps at once is quicker than visiting each map's winners.
template <int kChannels>
FK_INLINE void first_layer_gradients(const Grid& grid, const float* padded, const float* maps,
                                     int64_t first, const ConvPoolReluGradients& out) {
  for (int lane = 0; lane < kConvMaps; lane += kLanes) {
    for (int channel = 0; channel < kChannels; ++channel) {
      Vec sums[9] = {}, total{};
      for (int64_t place = 0; place < grid.places; ++place) {
        const Vec gradient = load(maps + grid.centre(place) * kConvMaps + lane);
        total += gradient;
#pragma GCC unroll 9
        for (int n = 0; n < 9; ++n) {
          sums[n] += gradient * padded[(place + n / 3 * grid.pitch + n % 3) * kChannels + channel];
        }
      }
      for (int n = 0; n < kLanes; ++n) {
        const int64_t map = first + lane + n;
        if (channel == 0) out.by_bias[map] += total[n];
        for (int tap = 0; tap < 9; ++tap) {
          out.by_weights[(map * 9 + tap) * kChannels + channel] += sums[tap][n];
        }
      }
    }
  }
}

template <int kChannels>
void first_layer_backward(const ConvPoolRelu& in, const ConvPoolReluGradients& out, Span images,
                          float* padded) {
  const Grid grid(in);
  float* maps = padded + grid.size * kChannels;
  clear(padded, grid.size * kChannels);
  for (int64_t image = images.begin; image < images.end; ++image) {
    lay_out(in, grid, image, padded);
    for (int64_t first = 0; first < in.maps; first += kConvMaps) {
      const int64_t start = image * in.pooled * in.maps + first;
      unpool(in, grid, out.upstream + start, in.winners + start, maps);
      first_layer_gradients<kChannels>(grid, padded, maps, first, out);
    }
  }
}

// One map's gradients over the maps of an earlier layer: of its weights, and of those maps.
FK_INLINE void later_layer_gradients(const Grid& grid, const Winner* winners, int64_t count,
                                     const float* padded, const float* weights, float* by_weights,
                                     float* by_padded) {
  constexpr int kRow = 3 * kConvMaps, kVectors = kLanes == 4 ? 6 : kRow / kLanes;
  for (int tap = 0; tap < 3 * kRow; tap += kVectors * kLanes) {
    const int64_t offset = tap / kRow * grid.pitch * kConvMaps + tap % kRow;
    Vec sums[kVectors], own[kVectors];
#pragma GCC unroll 6
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = load(by_weights + tap + v * kLanes);
      own[v] = load(weights + tap + v * kLanes);
    }
    for (const Winner* each = winners; each < winners + count; ++each) {
      const int64_t start = int64_t(each->place) * kConvMaps + offset;
      const Vec gradient = splat(each->gradient);
#pragma GCC unroll 6
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = start + v * kLanes;
        sums[v] += gradient * load(padded + at);
        store(by_padded + at, load(by_padded + at) + gradient * own[v]);
      }
    }
#pragma GCC unroll 6
    for (int v = 0; v < kVectors; ++v) store(by_weights + tap + v * kLanes, sums[v]);
  }
}

inline void later_layer_backward(const ConvPoolRelu& in, const ConvPoolReluGradients& out,
                                 Span images, float* padded) {
  constexpr int kChannels = kConvMaps;
  const Grid grid(in);
  float* by_padded = padded + grid.size * kChannels;
  Winner* winners = reinterpret_cast<Winner*>(by_padded + grid.size * kChannels);
  const int64_t row = in.width * kChannels;
  clear(padded, grid.size * kChannels);
  for (int64_t image = images.begin; image < images.end; ++image) {
    lay_out(in, grid, image, padded);
    clear(by_padded, grid.size * kChannels);
    for (int64_t map = 0; map < in.maps; ++map) {
      int64_t count = 0;
      for (int64_t n = 0, at = image * in.pooled * in.maps + map; n < in.pooled;
           ++n, at += in.maps) {
        const Winner each{in.winners[at], out.upstream[at]};
        winners[count] = each;
        count += (each.place >= 0) & (each.gradient != 0);
      }
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t n = 0; n < count; ++n) sum += winners[n].gradient;
      out.by_bias[map] += sum;
      float* by_weights = out.by_weights + map * 9 * kChannels;
      later_layer_gradients(grid, winners, count, padded, in.weights + map * 9 * kChannels,
                            by_weights, by_padded);
    }
    for (int64_t y = 0; y < in.height; ++y) {
      __builtin_memcpy(out.by_images + (image * in.height + y) * row,
                       by_padded + grid.centre(y * grid.pitch) * kChannels, row * sizeof(float));
    }
  }
}

inline void conv_pool_relu_forward(const ConvPoolRelu& in, const float* by_tap, const float* bias,
                                   float* out, Span images, void* scratch) {
  const auto run = in.channels == 1   ? conv_pool_relu_forward_of<1>
                   : in.channels == 3 ? conv_pool_relu_forward_of<3>
                                      : conv_pool_relu_forward_of<kConvMaps>;
  run(in, by_tap, bias, out, images, static_cast<float*>(scratch));
}

inline void conv_pool_relu_backward(const ConvPoolRelu& in, const ConvPoolReluGradients& out,
                                    Span images, void* scratch) {
  const auto run = in.channels == 1   ? first_layer_backward<1>
                   : in.channels == 3 ? first_layer_backward<3>
                                      : later_layer_backward;
  run(in, out, images, static_cast<float*>(scratch));
}

}  // namespace fk::cpu::FK_LEVEL
