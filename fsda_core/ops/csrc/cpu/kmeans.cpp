#include "moments.h"
#include "vector_math.h"

namespace fsda {
namespace {

// Sets the point's label, and returns its squared distance from that centre.
template <class T>
T assign(const Lloyd<T>& p, int64_t point) {
  const auto squared_gap = [](auto u, auto v) { return (u - v) * (u - v); };
  T least = 0;
  for (int64_t c = 0; c < p.k; ++c) {
    const T distance = sum_of<T>(p.d, squared_gap, p.points + point * p.d, p.centers + c * p.d);
    if (c == 0 || distance < least) {
      least = distance;
      p.labels[point] = c;
    }
  }
  return least;
}

}  // namespace

template <class T>
void run_lloyd(Context&, Lloyd<T> p) {
  p.n = rows_in_use(p.n, p.used);
  const Chunks chunks(p.n, 96);
  const Moments<T> moments(p.n, p.d, p.points);
  const T* origin = moments.mean.data();
  for (int64_t iteration = 0; iteration < p.max_iter; ++iteration) {
    // Each cluster's sum of offsets, then each one's count.
    const auto sums = chunks.sum<T>(p.k * (p.d + 1), [&](int64_t first, int64_t end, T* partial) {
      for (int64_t i = first; i < end; ++i) {
        assign(p, i);
        add_offset<T>(p.d, 1, p.points + i * p.d, origin, partial + p.labels[i] * p.d);
        partial[p.k * p.d + p.labels[i]] += 1;
      }
    });
    double shift = 0;
    for (int64_t c = 0; c < p.k; ++c) {
      const double count = sums[p.k * p.d + c];
      if (count == 0) continue;
#pragma omp simd reduction(+ : shift)
      for (int64_t j = c * p.d; j < (c + 1) * p.d; ++j) {
        const T center = origin[j - c * p.d] + sums[j] / count;
        shift += (center - p.centers[j]) * (center - p.centers[j]);
        p.centers[j] = center;
      }
    }
    if (shift <= p.tol * moments.mean_variance) break;
  }
  *p.inertia = chunks.sum<double>(1, [&](int64_t first, int64_t end, double* partial) {
    for (int64_t i = first; i < end; ++i) *partial += assign(p, i);
  })[0];
}

template void run_lloyd(Context&, Lloyd<float>);
template void run_lloyd(Context&, Lloyd<double>);

}  // namespace fsda
