#include "common.cuh"

namespace fsda {
namespace {

__device__ int64_t area(const Region& region) {
  return (region.right - region.left) * (region.bottom - region.top);
}

// A thread for each box and channel.
template <class T>
__global__ void pool(Pooling p, const T* map, T* means) {
  for (int64_t index = grid_thread(); index < p.count * p.channels; index += grid_threads()) {
    const Region region = p.regions[index / p.channels];
    T sum = 0;
    for (int64_t y = region.top; y < region.bottom; ++y) {
      const T* row =
          map + (region.image * p.height + y) * p.width * p.channels + index % p.channels;
      T row_sum = 0;
      for (int64_t x = region.left; x < region.right; ++x) row_sum += row[x * p.channels];
      sum += row_sum;
    }
    means[index] = sum / area(region);
  }
}

// A thread for each row of the map and channel, which takes the boxes in order.
template <class T>
__global__ void spread(Pooling p, const T* means, T* map) {
  const int64_t total = p.images * p.height * p.channels;
  for (int64_t index = grid_thread(); index < total; index += grid_threads()) {
    const int64_t channel = index % p.channels, line = index / p.channels;
    const int64_t image = line / p.height, y = line % p.height;
    T* row = map + line * p.width * p.channels + channel;
    for (int64_t x = 0; x < p.width; ++x) row[x * p.channels] = 0;
    for (int64_t box = 0; box < p.count; ++box) {
      const Region& region = p.regions[box];
      if (region.image != image || y < region.top || y >= region.bottom) continue;
      const T share = means[box * p.channels + channel] / area(region);
      for (int64_t x = region.left, end = region.right; x < end; ++x) row[x * p.channels] += share;
    }
  }
}

}  // namespace

template <class T>
void pool_regions(Context& context, const Pooling& p, const T* map, T* means) {
  launch(context, pool<T>, blocks_for(p.count * p.channels), p, map, means);
}

template <class T>
void spread_regions(Context& context, const Pooling& p, const T* means, T* map) {
  launch(context, spread<T>, blocks_for(p.images * p.height * p.channels), p, means, map);
}

template void pool_regions(Context&, const Pooling&, const float*, float*);
template void pool_regions(Context&, const Pooling&, const double*, double*);
template void spread_regions(Context&, const Pooling&, const float*, float*);
template void spread_regions(Context&, const Pooling&, const double*, double*);

}  // namespace fsda
