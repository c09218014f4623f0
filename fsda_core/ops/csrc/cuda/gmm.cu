#include <cmath>
#include <limits>

#include "moments.cuh"

namespace fsda {
namespace {

template <class T>
struct EmPhases {
  static constexpr double kLeastCount = 10 * std::numeric_limits<T>::epsilon();

  Em<T> p;
  Moments<T> moments;
  int64_t entries;        // of one covariance
  PointSums<T> sums;      // [k,d + 1]: each component's sum of offsets from the mean, then count
  PointSums<T> scatters;  // [k,entries]
  T* factors;             // [k,d,d] if full: the Cholesky factors
  T* whiteners;           // [k,entries]: precisions, or the transposed inverses of the factors
  T* responsibilities;    // [n,k]
  double* log_peaks;      // [k]
  double* counts;         // [k]
  double* log_densities;  // [n]

  __device__ void run() {
    sums.cover(p.n = rows_in_use(p.n, p.used));
    scatters.cover(p.n);
    moments.measure(p.n, [this](int64_t i) { return p.points + i * p.d; });
    grid_sync();
    const double variance = moments.mean_variance();
    const T floor = p.variance_floor * (variance > 0 ? variance : 1);
    start(floor);
    double previous = -INFINITY;
    for (int64_t iteration = 0; iteration < p.max_iter; ++iteration) {
      grid_sync();
      factorize();
      grid_sync();
      expect();
      grid_sync();
      sum();
      grid_sync();
      update_means();
      grid_sync();
      scatter();
      grid_sync();
      update_covariances_and_weights(floor);
      const double likelihood = block_sum(log_densities, p.n) / p.n;  // the same in every block
      if (std::fabs(likelihood - previous) < p.tol) break;
      previous = likelihood;
    }
  }

  __device__ bool on_diagonal(int64_t index) const {
    return !p.full || index % entries % (p.d + 1) == 0;
  }

  __device__ void start(T floor) const {
    for (int64_t index = grid_thread(); index < p.k * entries; index += grid_threads()) {
      p.covariances[index] = on_diagonal(index) ? moments.variance[index % p.d] + floor : 0;
      if (index < p.k) p.weights[index] = T(1) / p.k;
    }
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

  __device__ void update_covariances_and_weights(T floor) const {
    const double total = block_sum(counts, p.k);
    for (int64_t index = grid_thread(); index < p.k * entries; index += grid_threads()) {
      p.covariances[index] =
          scatters.total(index) / counts[index / entries] + (on_diagonal(index) ? floor : 0);
      if (index < p.k) p.weights[index] = counts[index] / total;
    }
  }
};

}  // namespace

template <class T>
void run_em(Context& context, Em<T> p) {
  const int64_t entries = p.full ? p.d * p.d : p.d;
  const EmPhases<T> phases{p,
                           Moments<T>(context, p.d),
                           entries,
                           PointSums<T>(context, p.n, p.k * (p.d + 1)),
                           PointSums<T>(context, p.n, p.k * entries),
                           p.full ? context.scratch<T>(p.k * entries) : nullptr,
                           context.scratch<T>(p.k * entries),
                           context.scratch<T>(p.n * p.k),
                           context.scratch<double>(p.k),
                           context.scratch<double>(p.k),
                           context.scratch<double>(p.n)};
  launch_phases(context, phases, std::max(p.n * kWarp, phases.scatters.threads()));
}

template void run_em(Context&, Em<float>);
template void run_em(Context&, Em<double>);

}  // namespace fsda
