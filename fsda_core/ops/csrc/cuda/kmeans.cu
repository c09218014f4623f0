#include "moments.cuh"

namespace fsda {
namespace {

template <class T>
struct LloydPhases {
  Lloyd<T> p;
  Moments<T> moments;
  PointSums<T> sums;  // [k,d + 1]: each cluster's sum of offsets from the mean, then its count
  T* distances;       // [n]
  T* shifts;          // [k,d], squared

  __device__ void run() {
    sums.cover(p.n = rows_in_use(p.n, p.used));
    moments.measure(p.n, [this](int64_t i) { return p.points + i * p.d; });
    assign();
    grid_sync();
    const double settled = p.tol * moments.mean_variance();
    for (int64_t iteration = 0; iteration < p.max_iter; ++iteration) {
      sum();
      grid_sync();
      move();
      grid_sync();
      assign();
      grid_sync();
      if (block_sum(shifts, p.k * p.d) <= settled) break;  // every block finds the same
    }
    if (blockIdx.x > 0) return;
    const double inertia = block_sum(distances, p.n);
    if (threadIdx.x == 0) *p.inertia = inertia;
  }

  // A warp for each point.
  __device__ void assign() const {
    const int lane = threadIdx.x % kWarp;
    for (int64_t i = grid_thread() / kWarp; i < p.n; i += grid_threads() / kWarp) {
      T least = 0;
      int64_t label = 0;
      for (int64_t c = 0; c < p.k; ++c) {
        T distance = 0;
        for (int64_t j = lane; j < p.d; j += kWarp) {
          const T gap = p.points[i * p.d + j] - p.centers[c * p.d + j];
          distance += gap * gap;
        }
        distance = warp_sum(distance);
        if (c == 0 || distance < least) {
          least = distance;
          label = c;
        }
      }
      if (lane == 0) {
        distances[i] = least;
        p.labels[i] = label;
      }
    }
  }

  __device__ void sum() const {
    sums.accumulate([this](int64_t output) {
      return [this, c = output / (p.d + 1), j = output % (p.d + 1)](int64_t i) -> T {
        const T term = j < p.d ? p.points[i * p.d + j] - moments.mean[j] : 1;
        return p.labels[i] == c ? term : 0;
      };
    });
  }

  __device__ void move() const {
    for (int64_t index = grid_thread(); index < p.k * p.d; index += grid_threads()) {
      const int64_t row = index / p.d * (p.d + 1), j = index % p.d;
      const double count = sums.total(row + p.d);
      const T before = p.centers[index];
      const T after = count > 0 ? moments.mean[j] + sums.total(row + j) / count : before;
      p.centers[index] = after;
      shifts[index] = (after - before) * (after - before);
    }
  }
};

}  // namespace

template <class T>
void run_lloyd(Context& context, Lloyd<T> p) {
  const LloydPhases<T> phases{p, Moments<T>(context, p.d),
                              PointSums<T>(context, p.n, p.k * (p.d + 1)), context.scratch<T>(p.n),
                              context.scratch<T>(p.k * p.d)};
  launch_phases(context, phases, std::max(p.n * kWarp, phases.sums.threads()));
}

template void run_lloyd(Context&, Lloyd<float>);
template void run_lloyd(Context&, Lloyd<double>);

}  // namespace fsda
