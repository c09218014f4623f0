#pragma once

#include <cmath>

#include "common.cuh"

namespace fsda {

// Of each dimension of some points.
template <class T>
struct Moments {
  int64_t d;
  T *mean, *variance;  // [d]

  Moments(Context& context, int64_t d)
      : d(d), mean(context.scratch<T>(2 * d)), variance(mean + d) {}

  // Of the n points that point(i) gives. A block for each dimension.
  template <class Point>
  __device__ void measure(int64_t n, Point point) const {
    for (int64_t j = blockIdx.x; j < d; j += gridDim.x) {
      const double pivot = point(0)[j];  // sums about one of the points do not cancel
      double sum = 0, square = 0;
      for (int64_t i = threadIdx.x; i < n; i += kThreads) {
        const double offset = point(i)[j] - pivot;
        sum += offset;
        square += offset * offset;
      }
      const double shift = block_sum(sum) / n, spread = block_sum(square) / n;
      if (threadIdx.x == 0) {
        mean[j] = pivot + shift;
        variance[j] = std::fmax(spread - shift * shift, 0.0);
      }
    }
  }

  // For a whole block.
  __device__ double mean_variance() const { return block_sum(variance, d) / d; }
};

}  // namespace fsda
