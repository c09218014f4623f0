// The parts of EM that depend on the kind of covariance. Both kinds have:
//   factorize(c): prepare component c, and return the log of its determinant.
//   distances(c, first, count, out): the points' squared Mahalanobis distances from it.
//   update(responsibilities [k,n], counts [k]): the M step, about the new means.
#pragma once

#include <cmath>

#include "matmul.h"
#include "parallel.h"

namespace fsda {

template <class T>
class DiagonalCovariances {
 public:
  DiagonalCovariances(const Em<T>& problem, T floor)
      : p(problem), floor(floor), precisions(p.k * p.d) {}

  double factorize(int64_t c) {
    const T* variances = p.covariances + c * p.d;
    for (int64_t j = 0; j < p.d; ++j) precisions[c * p.d + j] = 1 / variances[j];
    // Logarithms would take longer than a few points' E step. A double holds six floats' product.
    constexpr int64_t at_once = sizeof(T) == 4 ? 6 : 1;
    double log_determinant = 0;
    for (int64_t j = 0; j < p.d;) {
      double product = 1;
      for (const int64_t end = std::min(j + at_once, p.d); j < end; ++j) product *= variances[j];
      log_determinant += std::log(product);
    }
    return log_determinant;
  }

  void distances(int64_t c, int64_t first, int64_t count, T* out) const {
    const auto term = [](auto x, auto mean, auto scale) { return (x - mean) * (x - mean) * scale; };
    for (int64_t i = 0; i < count; ++i) {
      const T* point = p.points + (first + i) * p.d;
      out[i] = sum_of<T>(p.d, term, point, p.means + c * p.d, precisions.data() + c * p.d);
    }
  }

  void update(const T* responsibilities, const double* counts) const {
    const int64_t d = p.d;
    const auto sums = Chunks(p.n, 96).sum<T>(p.k * d, [&](int64_t first, int64_t end, T* partial) {
      for (int64_t i = first; i < end; ++i) {
        for (int64_t c = 0; c < p.k; ++c) {
          const T share = responsibilities[c * p.n + i];
          if (share == 0) continue;
          const T *x = p.points + i * d, *mean = p.means + c * d;
          T* sum = partial + c * d;
          FSDA_SIMD
          for (int64_t j = 0; j < d; ++j) sum[j] += share * (x[j] - mean[j]) * (x[j] - mean[j]);
        }
      }
    });
    for (int64_t c = 0; c < p.k; ++c) {
      for (int64_t j = c * d; j < (c + 1) * d; ++j) p.covariances[j] = sums[j] / counts[c] + floor;
    }
  }

 private:
  const Em<T>& p;
  const T floor;
  std::vector<T> precisions;
};

template <class T>
class FullCovariances {
 public:
  FullCovariances(const Em<T>& problem, T floor)
      : p(problem),
        floor(floor),
        width(padded(p.d)),
        stride(row_stride(p.d)),
        whiteners(p.k * width * stride) {}

  // With the Cholesky factor L, the whitener is the transpose of its inverse: upper triangular.
  double factorize(int64_t c) {
    const int64_t d = p.d;
    std::vector<T> factor(p.covariances + c * d * d, p.covariances + (c + 1) * d * d);
    T* whitener = &whiteners[c * width * stride];
    double log_determinant = 0;
    for (int64_t j = 0; j < d; ++j) {
      const T* row = &factor[j * d];
      const T pivot = std::sqrt(row[j] - dot(j, row, row));
      log_determinant += 2 * std::log(pivot);
      for (int64_t i = j + 1; i < d; ++i) {
        factor[i * d + j] = (factor[i * d + j] - dot(j, &factor[i * d], row)) / pivot;
      }
      whitener[j * stride + j] = 1 / pivot;
      for (int64_t i = 0; i < j; ++i) {
        whitener[i * stride + j] = -dot(j - i, row + i, whitener + i * stride + i) / pivot;
      }
    }
    return log_determinant;
  }

  void distances(int64_t c, int64_t first, int64_t count, T* out) const {
    const auto offsets = deviations(c, first, count, nullptr);
    std::vector<T> whitened(offsets.size());
    for (int64_t j = 0; j < width; j += kPanel) {
      const int64_t end = std::min(j + kPanel, width);
      multiply_add<T>(padded(count), end - j, end, {offsets.data(), stride, 1},
                      &whiteners[c * width * stride + j], stride, &whitened[j], stride);
    }
    for (int64_t i = 0; i < count; ++i) {
      out[i] = dot(width, &whitened[i * stride], &whitened[i * stride]);
    }
  }

  void update(const T* responsibilities, const double* counts) const {
    // Each chunk holds a whole matrix, so there are few of them.
    const Chunks chunks(p.n, std::max<int64_t>(96, p.n / 16));
    for (int64_t c = 0; c < p.k; ++c) {
      const auto sums = chunks.sum<T>(width * stride, [&](int64_t first, int64_t end, T* lower) {
        for (; first < end; first += kPanel) {
          const int64_t count = std::min(kPanel, end - first);
          const auto offsets = deviations(c, first, count, responsibilities + c * p.n);
          for (int64_t j = 0; j < width; j += kPanel) {
            multiply_add<T>(width - j, std::min(kPanel, width - j), count, {&offsets[j], 1, stride},
                            &offsets[j], stride, lower + j * stride + j, stride);
          }
        }
      });
      T* covariance = p.covariances + c * p.d * p.d;
      for (int64_t i = 0; i < p.d; ++i) {
        for (int64_t j = 0; j <= i; ++j) {
          covariance[i * p.d + j] = covariance[j * p.d + i] = sums[i * stride + j] / counts[c];
        }
        covariance[i * p.d + i] += floor;
      }
    }
  }

 private:
  static constexpr int64_t kPanel = 64;

  // Padded rows of point - mean, each times the root of its share if there are shares.
  std::vector<T> deviations(int64_t c, int64_t first, int64_t count, const T* shares) const {
    std::vector<T> rows(padded(count) * stride);
    for (int64_t i = 0; i < count; ++i) {
      const T scale = shares ? std::sqrt(shares[first + i]) : 1;
      const T *x = p.points + (first + i) * p.d, *mean = p.means + c * p.d;
      for (int64_t j = 0; j < p.d; ++j) rows[i * stride + j] = scale * (x[j] - mean[j]);
    }
    return rows;
  }

  const Em<T>& p;
  const T floor;
  const int64_t width, stride;
  std::vector<T> whiteners;
};

}  // namespace fsda
