#include <limits>

#include "covariances.h"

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
void iterate(Context& context, const Em<T>& p, Covariances covariances) {
  const Chunks chunks(p.n, 96);
  T* responsibilities = context.scratch<T>(p.k * p.n);
  std::vector<double> log_peaks(p.k), counts(p.k), log_densities(p.n);
  double previous = -std::numeric_limits<double>::infinity();
  for (int64_t iteration = 0; iteration < p.max_iter; ++iteration) {
    parallel_for(p.k, [&](int64_t c) {
      log_peaks[c] = std::log(p.weights[c]) - (covariances.factorize(c) + p.d * kLogTwoPi) / 2;
    });
    // Each component's weighted sum of points, then each one's total weight.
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
            add_scaled(p.d, share, p.points + i * p.d, partial + c * p.d);
            partial[p.k * p.d + c] += share;
          }
        }
      }
    });

    double total = 0, likelihood = 0;
    for (int64_t c = 0; c < p.k; ++c) {
      total += counts[c] = sums[p.k * p.d + c] + 10 * std::numeric_limits<T>::epsilon();
      for (int64_t j = c * p.d; j < (c + 1) * p.d; ++j) p.means[j] = sums[j] / counts[c];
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
void run_em(Context& context, const Em<T>& problem) {
  if (problem.full) {
    iterate(context, problem, FullCovariances<T>(problem));
  } else {
    iterate(context, problem, DiagonalCovariances<T>(problem));
  }
}

template void run_em(Context&, const Em<float>&);
template void run_em(Context&, const Em<double>&);

}  // namespace fsda
