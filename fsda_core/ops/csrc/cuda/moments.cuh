#pragma once

#include <cmath>

#include "common.cuh"

namespace fsda {

// Of each dimension of some points, which may lie in two arrays.
template <class T>
struct Moments {
  int64_t n, d, in_first;
  const T *first, *second;
  T *mean, *variance;  // [d]

  __device__ const T* point(int64_t i) const {
    return i < in_first ? first + i * d : second + (i - in_first) * d;
  }

  // For a whole block.
  __device__ double mean_variance() const { return block_sum(variance, d) / d; }
};

// A block for each dimension.
template <class T>
__global__ void sum_moments(Moments<T> moments) {
  for (int64_t j = blockIdx.x; j < moments.d; j += gridDim.x) {
    const double pivot = moments.first[j];  // sums about one of the points do not cancel
    double sum = 0, square = 0;
    for (int64_t i = threadIdx.x; i < moments.n; i += kThreads) {
      const double offset = moments.point(i)[j] - pivot;
      sum += offset;
      square += offset * offset;
    }
    const double shift = block_sum(sum) / moments.n, spread = block_sum(square) / moments.n;
    if (threadIdx.x == 0) {
      moments.mean[j] = pivot + shift;
      moments.variance[j] = std::fmax(spread - shift * shift, 0.0);
    }
  }
}

template <class T>
Moments<T> measure(Context& context, int64_t d, const T* first, int64_t in_first,
                   const T* second = nullptr, int64_t in_second = 0) {
  T* results = context.scratch<T>(2 * d);
  const Moments<T> moments{in_first + in_second, d, in_first, first, second, results, results + d};
  launch(context, sum_moments<T>, blocks_for(d * kThreads), moments);
  return moments;
}

}  // namespace fsda
