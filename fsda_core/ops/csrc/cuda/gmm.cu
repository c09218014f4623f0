#include <cmath>
#include <limits>

#include "iterate.cuh"
#include "moments.cuh"

namespace fsda {
namespace {

template <class T>
struct EmPhases {
  enum { kFactorize, kExpect, kSum, kMeans, kScatter, kCovariances, kCheck, kPhases };
  static constexpr double kLeastCount = 10 * std::numeric_limits<T>::epsilon();

  Em<T> p;
  Moments<T> moments;
  int64_t entries;        // of one covariance
  PointSums<T> sums;      // [k,d + 1]: each component's sum of offsets from the mean, then count
  PointSums<T> scatters;  // [k,entries]
  T* factors;             // [k,d,d] if full: the Cholesky factors
  T* whiteners;           // [k,entries]: precisions, or the transposed inverses of the factors
  T* responsibilities;    // [n,k]
  T* floor;               // [1]
  double* log_peaks;      // [k]
  double* counts;         // [k]
  double* log_densities;  // [n]
  double* likelihood;     // [1], of the previous iteration
  bool* done;

  int64_t blocks(int phase) const {
    const int64_t threads[kPhases] = {p.k * kThreads,
                                      p.n * kWarp,
                                      sums.threads(),
                                      p.k * p.d,
                                      scatters.threads(),
                                      p.k * entries,
                                      1};
    return blocks_for(threads[phase]);
  }

  __device__ bool on_diagonal(int64_t index) const {
    return !p.full || index % entries % (p.d + 1) == 0;
  }

  // For one block.
  __device__ void start() const {
    const double variance = moments.mean_variance();
    const T least = p.variance_floor * (variance > 0 ? variance : 1);
    for (int64_t index = threadIdx.x; index < p.k * entries; index += kThreads) {
      p.covariances[index] = on_diagonal(index) ? moments.variance[index % p.d] + least : 0;
      if (index < p.k) p.weights[index] = T(1) / p.k;
    }
    if (threadIdx.x == 0) {
      *floor = least;
      *likelihood = -INFINITY;
    }
  }

  __device__ void run(int phase) const {
    if (phase == kFactorize) factorize();
    if (phase == kExpect) expect();
    if (phase == kSum) sum();
    if (phase == kMeans) update_means();
    if (phase == kScatter) scatter();
    if (phase == kCovariances) update_covariances();
    if (phase == kCheck) check();
  }

  // A block for each component.
  __device__ void factorize() const {
    for (int64_t c = blockIdx.x; c < p.k; c += gridDim.x) {
      const T* covariance = p.covariances + c * entries;
      T* whitener = whiteners + c * entries;
      if (p.full) invert_cholesky(covariance, factors + c * entries, whitener);
      double log_determinant = 0;
      for (int64_t j = threadIdx.x; j < p.d; j += kThreads) {
        if (!p.full) whitener[j] = 1 / covariance[j];
        log_determinant -= p.full ? 2 * std::log(whitener[j * p.d + j]) : std::log(whitener[j]);
      }
      log_determinant = block_sum(log_determinant);
      if (threadIdx.x == 0) {
        log_peaks[c] = std::log(p.weights[c]) - (log_determinant + p.d * kLogTwoPi) / 2;
      }
    }
  }

  // Thread t owns rows t, t + kThreads and so on of both results.
  __device__ void invert_cholesky(const T* covariance, T* factor, T* whitener) const {
    const int64_t d = p.d;
    for (int64_t j = 0; j < d; ++j) {
      const T* row = factor + j * d;
      T pivot = covariance[j * d + j];
      for (int64_t q = 0; q < j; ++q) pivot -= row[q] * row[q];
      pivot = std::sqrt(pivot);
      for (int64_t i = threadIdx.x; i < d; i += kThreads) {
        T* own = (i > j ? factor : whitener) + i * d;
        T value = i > j ? covariance[j * d + i] : i == j;
        for (int64_t q = i > j ? 0 : i; q < j; ++q) value -= own[q] * row[q];
        own[j] = value / pivot;
      }
      __syncthreads();
    }
  }

  // This lane's part of the squared Mahalanobis distance.
  __device__ T distance_part(const T* point, int64_t c) const {
    const T *mean = p.means + c * p.d, *whitener = whiteners + c * entries;
    T part = 0;
    for (int64_t j = threadIdx.x % kWarp; j < p.d; j += kWarp) {
      if (p.full) {
        T whitened = 0;
        for (int64_t q = 0; q <= j; ++q) whitened += (point[q] - mean[q]) * whitener[q * p.d + j];
        part += whitened * whitened;
      } else {
        part += (point[j] - mean[j]) * (point[j] - mean[j]) * whitener[j];
      }
    }
    return part;
  }

  // A warp for each point.
  __device__ void expect() const {
    const bool leads = threadIdx.x % kWarp == 0;
    for (int64_t i = grid_thread() / kWarp; i < p.n; i += grid_threads() / kWarp) {
      T* shares = responsibilities + i * p.k;
      double top = -INFINITY, total = 0;
      for (int64_t c = 0; c < p.k; ++c) {
        const T distance = warp_sum(distance_part(p.points + i * p.d, c));
        top = std::fmax(top, log_peaks[c] - distance / 2.0);
        if (leads) shares[c] = distance;
      }
      if (!leads) continue;
      for (int64_t c = 0; c < p.k; ++c) {
        total += shares[c] = std::exp(T(log_peaks[c] - shares[c] / 2.0 - top));
      }
      for (int64_t c = 0; c < p.k; ++c) shares[c] /= total;
      log_densities[i] = top + std::log(total);
    }
  }

  __device__ void sum() const {
    sums.accumulate([this](int64_t output) {
      return [this, c = output / (p.d + 1), j = output % (p.d + 1)](int64_t i) -> T {
        return responsibilities[i * p.k + c] *
               (j < p.d ? p.points[i * p.d + j] - moments.mean[j] : 1);
      };
    });
  }

  __device__ void update_means() const {
    for (int64_t index = grid_thread(); index < p.k * p.d; index += grid_threads()) {
      const int64_t c = index / p.d, j = index % p.d;
      const double count = sums.total(c * (p.d + 1) + p.d) + kLeastCount;
      p.means[index] = moments.mean[j] + sums.total(c * (p.d + 1) + j) / count;
      if (j == 0) counts[c] = count;
    }
  }

  __device__ void scatter() const {
    scatters.accumulate([this](int64_t output) {
      const int64_t c = output / entries, b = output % p.d, a = p.full ? output % entries / p.d : b;
      return [this, c, a, b](int64_t i) -> T {
        const T *point = p.points + i * p.d, *mean = p.means + c * p.d;
        return responsibilities[i * p.k + c] * ((point[a] - mean[a]) * (point[b] - mean[b]));
      };
    });
  }

  __device__ void update_covariances() const {
    for (int64_t index = grid_thread(); index < p.k * entries; index += grid_threads()) {
      p.covariances[index] =
          scatters.total(index) / counts[index / entries] + (on_diagonal(index) ? *floor : 0);
    }
  }

  __device__ void check() const {
    const double total = block_sum(counts, p.k), mean = block_sum(log_densities, p.n) / p.n;
    for (int64_t c = threadIdx.x; c < p.k; c += kThreads) p.weights[c] = counts[c] / total;
    if (threadIdx.x == 0) {
      *done = std::fabs(mean - *likelihood) < p.tol;
      *likelihood = mean;
    }
  }
};

template <class T>
__global__ void start_mixture(EmPhases<T> phases) {
  phases.start();
}

}  // namespace

template <class T>
void run_em(Context& context, const Em<T>& p) {
  const int64_t entries = p.full ? p.d * p.d : p.d;
  const EmPhases<T> phases{p,
                           measure(context, p.d, p.points, p.n),
                           entries,
                           PointSums<T>(context, p.n, p.k * (p.d + 1)),
                           PointSums<T>(context, p.n, p.k * entries),
                           p.full ? context.scratch<T>(p.k * entries) : nullptr,
                           context.scratch<T>(p.k * entries),
                           context.scratch<T>(p.n * p.k),
                           context.scratch<T>(1),
                           context.scratch<double>(p.k),
                           context.scratch<double>(p.k),
                           context.scratch<double>(p.n),
                           context.scratch<double>(1),
                           context.scratch<bool>(1)};
  launch(context, start_mixture<T>, 1, phases);
  iterate(context, phases, p.max_iter, p.n * p.k * std::max<int64_t>(entries, kWarp));
}

template void run_em(Context&, const Em<float>&);
template void run_em(Context&, const Em<double>&);

}  // namespace fsda
