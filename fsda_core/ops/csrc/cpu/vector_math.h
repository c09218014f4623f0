// Inner loops. setup.py compiles them once for each instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#define FSDA_SIMD _Pragma("omp simd")

namespace fsda {

template <class To, class From>
inline To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// exp(x) for x <= 0 in a form that compilers vectorise, as they do not std::exp. It is accurate to
// a few units in the last place, and gives 0 in the place of denormal numbers.
template <class T>
inline T exp_nonpositive(T x) {
  constexpr bool single = std::is_same_v<T, float>;
  using Bits = std::conditional_t<single, uint32_t, uint64_t>;
  constexpr int mantissa = single ? 23 : 52, bias = single ? 127 : 1023, degree = single ? 7 : 13;
  constexpr T lowest = single ? -87 : -708;
  // x = n log 2 + r. Adding `shifter` rounds to an integer and leaves it in the lowest bits.
  constexpr T shifter = T(1.5) * T(Bits(1) << mantissa);
  const T shifted = x * T(1.4426950408889634) + shifter, n = shifted - shifter;
  const T r = x - n * T(0.693359375) + n * T(2.1219444005469058e-4);
  double coefficient = 1;
#pragma GCC unroll 16
  for (int i = 2; i <= degree; ++i) coefficient /= i;
  T series = T(coefficient);
#pragma GCC unroll 16
  for (int i = degree; i > 0; --i) {
    coefficient *= i;
    series = series * r + T(coefficient);
  }
  const T result = series * bit_cast<T>((bit_cast<Bits>(shifted) + bias) << mantissa);
  return x < lowest ? 0 : result;
}

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct Simd {
  static constexpr int lanes = kVectorBytes / sizeof(T);
  typedef T Vector __attribute__((vector_size(kVectorBytes)));

  static Vector load(const T* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  static void store(T* to, Vector vector) { std::memcpy(to, &vector, sizeof vector); }
};

template <int bytes, class T>
inline T sum_lanes(const void* vector) {
  T values[2];
  if constexpr (bytes == sizeof values) {
    std::memcpy(values, vector, bytes);
    return values[0] + values[1];
  } else {
    typedef T Half __attribute__((vector_size(bytes / 2)));
    Half halves[2];
    std::memcpy(halves, vector, bytes);
    const Half sum = halves[0] + halves[1];
    return sum_lanes<bytes / 2, T>(&sum);
  }
}

// The sum over j < count of term(a[j], b[j], ...). `term` takes vectors and scalars alike.
template <class T, class Term, class... Arrays>
inline T sum_of(int64_t count, Term term, Arrays... arrays) {
  using S = Simd<T>;
  typename S::Vector even{}, odd{};  // two chains hide the adder's latency
  int64_t j = 0;
  for (; j + 2 * S::lanes <= count; j += 2 * S::lanes) {
    even += term(S::load(arrays + j)...);
    odd += term(S::load(arrays + j + S::lanes)...);
  }
  if (j + S::lanes <= count) {
    even += term(S::load(arrays + j)...);
    j += S::lanes;
  }
  even += odd;
  T sum = j ? sum_lanes<kVectorBytes, T>(&even) : 0;
  for (; j < count; ++j) sum += term(arrays[j]...);
  return sum;
}

template <class T>
inline T dot(int64_t count, const T* a, const T* b) {
  return sum_of<T>(count, [](auto u, auto v) { return u * v; }, a, b);
}

// to += factor * from
template <class T>
inline void add_scaled(int64_t count, T factor, const T* from, T* to) {
  FSDA_SIMD
  for (int64_t j = 0; j < count; ++j) to[j] += factor * from[j];
}

// to += factor * (from - origin). Sums of such offsets stay exact for points far from zero.
template <class T>
inline void add_offset(int64_t count, T factor, const T* from, const T* origin, T* to) {
  FSDA_SIMD
  for (int64_t j = 0; j < count; ++j) to[j] += factor * (from[j] - origin[j]);
}

}  // namespace fsda
