#include "iterate.cuh"
#include "moments.cuh"

namespace fsda {
namespace {

template <class T>
struct LloydPhases {
  enum { kAssign, kSum, kMove, kCheck, kPhases };

  Lloyd<T> p;
  Moments<T> moments;
  PointSums<T> sums;  // [k,d + 1]: each cluster's sum of offsets from the mean, then its count
  T* distances;       // [n]
  T* shifts;          // [k,d], squared
  bool* done;

  int64_t blocks(int phase) const {
    const int64_t threads[kPhases] = {p.n * kWarp, sums.threads(), p.k * p.d, 1};
    return blocks_for(threads[phase]);
  }

  __device__ void run(int phase) const {
    if (phase == kAssign) assign();
    if (phase == kSum) sum();
    if (phase == kMove) move();
    if (phase == kCheck) {
      const double shift = block_sum(shifts, p.k * p.d), variance = moments.mean_variance();
      if (threadIdx.x == 0) *done = shift <= p.tol * variance;
    }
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
        if (p.labels[i] != c) return 0;
        return j < p.d ? p.points[i * p.d + j] - moments.mean[j] : 1;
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

template <class T>
__global__ void add_distances(LloydPhases<T> phases) {
  const double inertia = block_sum(phases.distances, phases.p.n);
  if (threadIdx.x == 0) *phases.p.inertia = inertia;
}

}  // namespace

template <class T>
void run_lloyd(Context& context, const Lloyd<T>& p) {
  using Phases = LloydPhases<T>;
  const Phases phases{p,
                      measure(context, p.d, p.points, p.n),
                      PointSums<T>(context, p.n, p.k * (p.d + 1)),
                      context.scratch<T>(p.n),
                      context.scratch<T>(p.k * p.d),
                      context.scratch<bool>(1)};
  iterate(context, phases, p.max_iter, p.n * p.k * std::max<int64_t>(p.d, kWarp));
  launch(context, one_phase<Phases>, phases.blocks(Phases::kAssign), phases, Phases::kAssign, true);
  launch(context, add_distances<T>, 1, phases);
}

template void run_lloyd(Context&, const Lloyd<float>&);
template void run_lloyd(Context&, const Lloyd<double>&);

}  // namespace fsda
