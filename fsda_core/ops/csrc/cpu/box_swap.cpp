#include <algorithm>
#include <memory>
#include <utility>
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

// Red, green, blue and a spare. Boxes' rows are too short for longer vectors.
typedef float Pixel __attribute__((vector_size(16)));
typedef int32_t WholePixel __attribute__((vector_size(16)));

Pixel load(const uint8_t* rgb) {
  return __builtin_convertvector((WholePixel{rgb[0], rgb[1], rgb[2], 0}), Pixel);
}

// One axis of a box.
struct Axis {
  // The two pixels of the other box that one lies between, the second's share, and its mask.
  struct Place {
    int32_t low, high;
    float share, mask;
  };
  std::vector<Place> places;
  double mean_mask = 0;

  Axis(int32_t size, int32_t other_size, float sigma) : places(size) {
    for (int32_t i = 0; i < size; ++i) {
      const float centre = (i + 0.5f) / size, z = (centre - 0.5f) / sigma;
      const float at = std::clamp(centre * other_size - 0.5f, 0.0f, other_size - 1.0f);
      const int32_t low = at;
      places[i] = {low, std::min(low + 1, other_size - 1), at - low, exp_nonpositive(-z * z / 2)};
      mean_mask += places[i].mask;
    }
    mean_mask /= size;
  }
};

// What one box of a pair receives. Both are read before either is written, as they may overlap.
struct Blend {
  Box own;
  Axis columns, rows;
  std::unique_ptr<Pixel[]> incoming;  // the other box's rows, stretched to this one's width

  Blend(const BoxSwaps& s, const Box& own, const Box& other, double sigma)
      : own(own),
        columns(own.width(), other.width(), sigma),
        rows(own.height(), other.height(), sigma),
        incoming(new Pixel[other.height() * own.width()]) {
    std::vector<Pixel> row(other.width());
    Pixel* out = incoming.get();
    for (int64_t y = other.y0; y < other.y1; ++y) {
      const uint8_t* rgb = s.image + 3 * (y * s.width + other.x0);
      for (Pixel& pixel : row) pixel = load(std::exchange(rgb, rgb + 3));
      for (const auto& x : columns.places)
        *out++ = row[x.low] + x.share * (row[x.high] - row[x.low]);
    }
  }

  // Returns whether the incoming object now prevails.
  bool apply(const BoxSwaps& s, float peak) const {
    const int64_t width = own.width();
    const Axis::Place* across = columns.places.data();
    for (int64_t y = 0; y < own.height(); ++y) {
      const Axis::Place row = rows.places[y];
      const Pixel *above = &incoming[row.low * width], *below = &incoming[row.high * width];
      uint8_t* rgb = s.image + 3 * ((own.y0 + y) * s.width + own.x0);
      for (int64_t x = 0; x < width; ++x, rgb += 3) {
        const Pixel original = load(rgb), other = above[x] + row.share * (below[x] - above[x]);
        const Pixel mixed = original + peak * row.mask * across[x].mask * (other - original);
        const WholePixel rounded = __builtin_convertvector(mixed + 0.5f, WholePixel);
        for (int c = 0; c < 3; ++c) rgb[c] = rounded[c];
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
