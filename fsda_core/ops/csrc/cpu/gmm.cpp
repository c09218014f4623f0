#include <limits>

#include "covariances.h"
#include "moments.h"

namespace fsda {
namespace {

constexpr int64_t kPointsAtOnce = 32;  // they stay in the cache from the E step to their sums

// Turns one point's distances, p.n apart, into responsibilities. Returns its log-density.
template <class T>
double normalize(const Em<T>& p, const double* log_peaks, T* values) {
  constexpr T eps = std::numeric_limits<T>::epsilon();
  const auto log_joint = [&](int64_t c) { return log_peaks[c] - values[c * p.n] / 2.0; };
  double top = log_joint(0), total = 0;
  for (int64_t c = 1; c < p.k; ++c) top = std::max(top, log_joint(c));
  for (int64_t c = 0; c < p.k; ++c) {
    const T share = exp_nonpositive<T>(log_joint(c) - top);
    // Negligible shares would lead to denormal products, which are slow.
    total += values[c * p.n] = share < eps * eps ? 0 : share;
  }
  for (int64_t c = 0; c < p.k; ++c) values[c * p.n] /= total;
  return top + std::log(total);
}

template <class T, class Covariances>
void iterate(Context& context, const Em<T>& p, const T* origin, Covariances covariances) {
  const Chunks chunks(p.n, 96);
  T* responsibilities = context.scratch<T>(p.k * p.n);
  std::vector<double> log_peaks(p.k), counts(p.k), log_densities(p.n);
  double previous = -std::numeric_limits<double>::infinity();
  for (int64_t iteration = 0; iteration < p.max_iter; ++iteration) {
    Chunks(p.k, p.full ? 1 : 16).each([&](int64_t, int64_t c, int64_t end) {
      for (; c < end; ++c) {
        log_peaks[c] = std::log(p.weights[c]) - (covariances.factorize(c) + p.d * kLogTwoPi) / 2;
      }
    });
    // Each component's weighted sum of offsets, then each one's total weight.
    const auto sums = chunks.sum<T>(p.k * (p.d + 1), [&](int64_t first, int64_t end, T* partial) {
      for (; first < end; first += kPointsAtOnce) {
        const int64_t count = std::min(kPointsAtOnce, end - first);
        for (int64_t c = 0; c < p.k; ++c) {
          covariances.distances(c, first, count, responsibilities + c * p.n + first);
        }
        for (int64_t i = first; i < first + count; ++i) {
          log_densities[i] = normalize(p, log_peaks.data(), responsibilities + i);
          for (int64_t c = 0; c < p.k; ++c) {
            const T share = responsibilities[c * p.n + i];
            if (share == 0) continue;
            add_offset(p.d, share, p.points + i * p.d, origin, partial + c * p.d);
            partial[p.k * p.d + c] += share;
          }
        }
      }
    });

    double total = 0, likelihood = 0;
    for (int64_t c = 0; c < p.k; ++c) {
      total += counts[c] = sums[p.k * p.d + c] + 10 * std::numeric_limits<T>::epsilon();
      for (int64_t j = 0; j < p.d; ++j) {
        p.means[c * p.d + j] = origin[j] + sums[c * p.d + j] / counts[c];
      }
    }
    for (int64_t c = 0; c < p.k; ++c) p.weights[c] = counts[c] / total;
    covariances.update(responsibilities, counts.data());

    for (const double log_density : log_densities) likelihood += log_density;
    likelihood /= p.n;
    if (std::abs(likelihood - previous) < p.tol) break;
    previous = likelihood;
  }
}

}  // namespace

template <class T>
void run_em(Context& context, Em<T> p) {
  p.n = rows_in_use(p.n, p.used);
  const Moments<T> moments(p.n, p.d, p.points);
  const T floor = p.variance_floor * (moments.mean_variance > 0 ? moments.mean_variance : 1);
  const int64_t entries = p.full ? p.d * p.d : p.d, diagonal_step = p.full ? p.d + 1 : 1;
  std::fill_n(p.weights, p.k, T(1) / p.k);
  std::fill_n(p.covariances, p.k * entries, 0);
  for (int64_t c = 0; c < p.k; ++c) {
    for (int64_t j = 0; j < p.d; ++j) {
      p.covariances[c * entries + j * diagonal_step] = moments.variance[j] + floor;
    }
  }
  if (p.full) {
    iterate(context, p, moments.mean.data(), FullCovariances<T>(p, floor));
  } else {
    iterate(context, p, moments.mean.data(), DiagonalCovariances<T>(p, floor));
  }
}

template void run_em(Context&, Em<float>);
template void run_em(Context&, Em<double>);

}  // namespace fsda
