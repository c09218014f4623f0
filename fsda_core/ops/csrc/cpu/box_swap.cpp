#include <algorithm>
#include <vector>

#include "step_kernels.h"
#include "vector_math.h"

// A box's rows are short, so longer vectors would leave most of each to the scalar remainder.
#define FSDA_SHORT_SIMD _Pragma("omp simd simdlen(16)")

namespace fsda {
namespace {

struct Box {
  int64_t x0, y0, x1, y1;

  int64_t width() const { return x1 - x0; }
  int64_t height() const { return y1 - y0; }
};

// For each pixel along one axis of a box: the two of the other box that it lies between, the
// second's share, and the mask's factor.
struct Axis {
  std::vector<int32_t> low, high;
  std::vector<float> share, mask;
  double mean_mask = 0;

  void fit(int32_t size, int32_t other_size, float sigma) {
    low.resize(size), high.resize(size), share.resize(size), mask.resize(size);
    FSDA_SHORT_SIMD
    for (int32_t i = 0; i < size; ++i) {
      const float centre = (i + 0.5f) / size, z = (centre - 0.5f) / sigma;
      const float at = std::min(std::max(centre * other_size - 0.5f, 0.0f), other_size - 1.0f);
      low[i] = at;
      high[i] = std::min(int32_t(at) + 1, other_size - 1);
      share[i] = at - int32_t(at);
      mask[i] = exp_nonpositive(-z * z / 2);
    }
    mean_mask = sum_of<float>(size, [](auto factor) { return factor; }, mask.data()) / size;
  }
};

// What one box of a pair receives. Both are read before either is written, as they may overlap.
class Blend {
 public:
  void read(const BoxSwaps& s, const Box& into, const Box& other, double sigma) {
    own = into;
    columns.fit(own.width(), other.width(), sigma);
    rows.fit(own.height(), other.height(), sigma);
    const int64_t width = own.width(), count = 3 * other.width();
    // A pixel moves as four floats, and the next one overwrites the fourth.
    typedef float Pixel __attribute__((vector_size(16), aligned(4)));
    line.resize(count + 1);
    incoming.resize(std::max<size_t>(incoming.size(), 3 * width * other.height() + 1));
    float *in = line.data(), *out = incoming.data();
    const int32_t *low = columns.low.data(), *high = columns.high.data();
    const float* share = columns.share.data();
    for (int64_t y = other.y0; y < other.y1; ++y) {
      const uint8_t* bytes = s.image + 3 * (y * s.width + other.x0);
      FSDA_SHORT_SIMD
      for (int64_t j = 0; j < count; ++j) in[j] = bytes[j];
      for (int64_t x = 0; x < width; ++x, out += 3) {
        const Pixel left = *reinterpret_cast<Pixel*>(in + 3 * low[x]);
        const Pixel right = *reinterpret_cast<Pixel*>(in + 3 * high[x]);
        *reinterpret_cast<Pixel*>(out) = left + share[x] * (right - left);
      }
    }
  }

  // Returns whether the incoming object now prevails.
  bool write(const BoxSwaps& s, float peak) {
    const int64_t count = 3 * own.width();
    line.resize(count);
    float* mask = line.data();
    for (int64_t x = 0; x < own.width(); ++x) std::fill_n(mask + 3 * x, 3, columns.mask[x]);
    for (int64_t y = 0; y < own.height(); ++y) {
      const float *above = &incoming[rows.low[y] * count], *below = &incoming[rows.high[y] * count];
      const float share = rows.share[y], row_mask = peak * rows.mask[y];
      uint8_t* bytes = s.image + 3 * ((own.y0 + y) * s.width + own.x0);
      FSDA_SHORT_SIMD
      for (int64_t j = 0; j < count; ++j) {
        const float original = bytes[j], other = above[j] + share * (below[j] - above[j]);
        bytes[j] = int32_t(original + row_mask * mask[j] * (other - original) + 0.5f);
      }
    }
    return peak * rows.mean_mask * columns.mean_mask > 0.5;
  }

 private:
  Box own;
  Axis columns, rows;
  std::vector<float> incoming;  // the other box's rows, stretched to this one's width
  std::vector<float> line;
};

}  // namespace

void swap_boxes(const BoxSwaps& s) {
  const Box* boxes = reinterpret_cast<const Box*>(s.boxes);
  Blend into_a, into_b;
  for (int64_t i = 0; i < s.count; ++i) {
    const int64_t a = s.pairs[2 * i], b = s.pairs[2 * i + 1];
    into_a.read(s, boxes[a], boxes[b], s.sigmas[a]);
    into_b.read(s, boxes[b], boxes[a], s.sigmas[b]);
    const int64_t origin_a = s.origins[a], origin_b = s.origins[b];
    if (into_a.write(s, s.peaks[i])) s.origins[a] = origin_b;
    if (into_b.write(s, s.peaks[i])) s.origins[b] = origin_a;
  }
}

}  // namespace fsda
