#include <algorithm>
#include <cmath>
#include <vector>

#include "step_kernels.h"
#include "vector_math.h"

namespace fsda {
namespace {

struct Box {
  int64_t x0, y0, x1, y1;

  int64_t width() const { return x1 - x0; }
  int64_t height() const { return y1 - y0; }
};

// Along one axis of a box, for each byte: the two bytes of the other box that it lies between, the
// share of the second, and the mask's factor.
struct Axis {
  std::vector<int32_t> low, high;
  std::vector<float> share, mask;
  double mean_mask = 0;

  Axis(int64_t size, int64_t other_size, double sigma, int bytes)
      : low(size * bytes), high(size * bytes), share(size * bytes), mask(size * bytes) {
    for (int64_t i = 0; i < size; ++i) {
      const double centre = (i + 0.5) / size, z = (centre - 0.5) / sigma;
      const double place = std::clamp(centre * other_size - 0.5, 0.0, other_size - 1.0);
      const int64_t before = place, after = std::min(before + 1, other_size - 1);
      const float bell = exp_nonpositive<float>(-z * z / 2);
      mean_mask += double(bell) / size;
      for (int64_t b = 0, j = i * bytes; b < bytes; ++b, ++j) {
        low[j] = before * bytes + b;
        high[j] = after * bytes + b;
        share[j] = place - before;
        mask[j] = bell;
      }
    }
  }
};

// The other box's rows, stretched to the width of `columns`.
std::vector<float> stretched_rows(const BoxSwaps& s, const Box& other, const Axis& columns) {
  const int64_t count = columns.low.size();
  std::vector<float> rows(other.height() * count), source(3 * other.width());
  const int32_t *low = columns.low.data(), *high = columns.high.data();
  const float *share = columns.share.data(), *in = source.data();
  for (int64_t y = 0; y < other.height(); ++y) {
    std::copy_n(s.image + 3 * ((other.y0 + y) * s.width + other.x0), source.size(), source.begin());
    float* out = &rows[y * count];
    FSDA_SIMD
    for (int64_t j = 0; j < count; ++j) out[j] = in[low[j]] + share[j] * (in[high[j]] - in[low[j]]);
  }
  return rows;
}

// What one box of a pair receives. Both are read before either is written, as they may overlap.
struct Blend {
  Box own;
  Axis columns, rows;
  std::vector<float> incoming;

  Blend(const BoxSwaps& s, const Box& own, const Box& other, double sigma)
      : own(own),
        columns(own.width(), other.width(), sigma, 3),
        rows(own.height(), other.height(), sigma, 1),
        incoming(stretched_rows(s, other, columns)) {}

  // Returns whether the incoming object now prevails.
  bool apply(const BoxSwaps& s, double peak) const {
    const int64_t count = 3 * own.width();
    for (int64_t y = 0; y < own.height(); ++y) {
      const float *above = &incoming[rows.low[y] * count], *below = &incoming[rows.high[y] * count];
      const float share = rows.share[y], row_mask = peak * rows.mask[y];
      const float* mask = columns.mask.data();
      uint8_t* pixels = s.image + 3 * ((own.y0 + y) * s.width + own.x0);
      FSDA_SIMD
      for (int64_t j = 0; j < count; ++j) {
        const float original = pixels[j], other = above[j] + share * (below[j] - above[j]);
        pixels[j] = int32_t(original + row_mask * mask[j] * (other - original) + 0.5f);
      }
    }
    return peak * rows.mean_mask * columns.mean_mask > 0.5;
  }
};

}  // namespace

void swap_boxes(const BoxSwaps& s) {
  const Box* boxes = reinterpret_cast<const Box*>(s.boxes);
  for (int64_t i = 0; i < s.count; ++i) {
    const int64_t a = s.pairs[2 * i], b = s.pairs[2 * i + 1];
    const Blend into_a(s, boxes[a], boxes[b], s.sigmas[a]);
    const Blend into_b(s, boxes[b], boxes[a], s.sigmas[b]);
    const int64_t origin_a = s.origins[a], origin_b = s.origins[b];
    if (into_a.apply(s, s.peaks[i])) s.origins[a] = origin_b;
    if (into_b.apply(s, s.peaks[i])) s.origins[b] = origin_a;
  }
}

}  // namespace fsda
