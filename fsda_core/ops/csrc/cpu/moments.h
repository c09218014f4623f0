#pragma once

#include "parallel.h"

namespace fsda {

// Of each dimension of the n points that point(i) gives.
template <class T>
struct Moments {
  std::vector<T> mean, variance;
  double mean_variance = 0;

  template <class Point>
  Moments(int64_t n, int64_t d, Point point) : mean(d), variance(d) {
    const T* pivot = point(0);  // sums about one of the points do not cancel
    const auto sums = Chunks(n, 96).sum<double>(2 * d, [&](int64_t i, int64_t end, double* sum) {
      for (; i < end; ++i) {
        const T* x = point(i);
        for (int64_t j = 0; j < d; ++j) {
          const double offset = double(x[j]) - pivot[j];
          sum[j] += offset;
          sum[d + j] += offset * offset;
        }
      }
    });
    for (int64_t j = 0; j < d; ++j) {
      const double shift = sums[j] / n;
      mean[j] = pivot[j] + shift;
      variance[j] = std::max(sums[d + j] / n - shift * shift, 0.0);
    }
    for (const T value : variance) mean_variance += value;
    mean_variance /= d;
  }

  Moments(int64_t n, int64_t d, const T* points)
      : Moments(n, d, [=](int64_t i) { return points + i * d; }) {}
};

}  // namespace fsda
