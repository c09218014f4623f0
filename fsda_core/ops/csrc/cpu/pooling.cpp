// Direct sums. A summed-area table pays only where boxes cover the map many times over, loses
// precision, and lets one NaN reach every box.
#include "parallel.h"
#include "vector_math.h"

namespace fsda {
namespace {

int64_t area(const Region& region) {
  return (region.right - region.left) * (region.bottom - region.top);
}

}  // namespace

template <class T>
void pool_regions(Context&, const Pooling& p, const T* map, T* means) {
  Chunks(p.count, 16).each([&](int64_t, int64_t first, int64_t end) {
    std::vector<T> row_sum(p.channels);  // summing by rows keeps a large box's rounding small
    for (int64_t box = first; box < end; ++box) {
      const Region region = p.regions[box];
      T* mean = means + box * p.channels;
      std::fill_n(mean, p.channels, 0);
      for (int64_t y = region.top; y < region.bottom; ++y) {
        const T* row = map + (region.image * p.height + y) * p.width * p.channels;
        std::copy_n(row + region.left * p.channels, p.channels, row_sum.data());
        for (int64_t x = region.left + 1; x < region.right; ++x) {
          add_scaled<T>(p.channels, 1, row + x * p.channels, row_sum.data());
        }
        add_scaled<T>(p.channels, T(1) / area(region), row_sum.data(), mean);
      }
    }
  });
}

template <class T>
void spread_regions(Context&, const Pooling& p, const T* means, T* map) {
  std::vector<std::vector<int64_t>> boxes_of_image(p.images);
  for (int64_t box = 0; box < p.count; ++box) boxes_of_image[p.regions[box].image].push_back(box);
  // Each row of the map has one writer, which takes the boxes in order.
  const auto fill_row = [&](int64_t index) {
    const int64_t y = index % p.height;
    T* row = map + index * p.width * p.channels;
    std::fill_n(row, p.width * p.channels, 0);
    for (const int64_t box : boxes_of_image[index / p.height]) {
      const Region region = p.regions[box];
      if (y < region.top || y >= region.bottom) continue;
      const T share = T(1) / area(region);
      for (int64_t x = region.left; x < region.right; ++x) {
        add_scaled(p.channels, share, means + box * p.channels, row + x * p.channels);
      }
    }
  };
  Chunks(p.images * p.height, 8).each([&](int64_t, int64_t index, int64_t end) {
    for (; index < end; ++index) fill_row(index);
  });
}

template void pool_regions(Context&, const Pooling&, const float*, float*);
template void pool_regions(Context&, const Pooling&, const double*, double*);
template void spread_regions(Context&, const Pooling&, const float*, float*);
template void spread_regions(Context&, const Pooling&, const double*, double*);

}  // namespace fsda
