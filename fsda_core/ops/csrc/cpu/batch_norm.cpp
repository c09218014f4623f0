// Batch norm and its activation in one pass, which keeps only the input for the backward pass.
#include <cmath>

#include "parallel.h"
#include "step_kernels.h"
#include "vector_math.h"

namespace fsda {
namespace {

inline float sigmoid(float z) {
  const float e = exp_nonpositive(-std::abs(z));
  return (z < 0 ? e : 1) / (1 + e);
}

template <Activation activation>
inline float activate(float z) {
  if (activation == Activation::relu) return z < 0 ? 0 : z;
  return activation == Activation::silu ? z * sigmoid(z) : z;
}

template <Activation activation>
inline float gradient_through(float z, float dy) {
  if (activation == Activation::relu) return z <= 0 ? 0 : dy;
  if (activation == Activation::identity) return dy;
  const float s = sigmoid(z);
  return dy * s * (1 + z * (1 - s));
}

template <class Body>
void for_activation(Activation activation, Body body) {
  using A = Activation;
  if (activation == A::silu) return body(std::integral_constant<A, A::silu>{});
  if (activation == A::relu) return body(std::integral_constant<A, A::relu>{});
  body(std::integral_constant<A, A::identity>{});
}

// A row of few channels makes a poor vector loop. A span is several whole rows, and per-channel
// values are repeated to its width.
struct Spans {
  int64_t channels, total, width;
  Chunks chunks;

  Spans(int64_t rows, int64_t channels)
      : channels(channels),
        total(rows * channels),
        width(channels * (channels % 32 ? 32 : ceil_div(512, channels))),
        chunks(ceil_div(total, width), 32) {}

  template <class Value>
  std::vector<float> repeated(Value value_of_channel) const {
    std::vector<float> values(width);
    for (int64_t j = 0; j < width; ++j) {
      values[j] = j < channels ? value_of_channel(j) : values[j - channels];
    }
    return values;
  }

  // Calls body(offset, count).
  template <class Body>
  void each(Body body) const {
    chunks.each([&](int64_t, int64_t span, int64_t end) {
      for (; span < end; ++span) body(span * width, std::min(width, total - span * width));
    });
  }

  // Calls body(offset, count, a, b), which adds to both. Returns a's sums by channel, then b's.
  template <class Body>
  std::vector<double> sum(Body body) const {
    const auto wide = chunks.sum<float>(2 * width, [&](int64_t span, int64_t end, float* sums) {
      for (; span < end; ++span) {
        body(span * width, std::min(width, total - span * width), sums, sums + width);
      }
    });
    std::vector<double> sums(2 * channels);
    for (int64_t row = 0; row < 2 * width; row += channels) {
      add_scaled(channels, 1.0, &wide[row], &sums[row < width ? 0 : channels]);
    }
    return sums;
  }
};

struct Affine {
  std::vector<float> mean, inverse_deviation, scale, bias;

  Affine(const Spans& spans, const Normalization& n)
      : mean(spans.repeated([&](int64_t c) { return n.mean[c]; })),
        inverse_deviation(
            spans.repeated([&](int64_t c) { return float(1 / std::sqrt(n.variance[c] + n.eps)); })),
        scale(spans.repeated([&](int64_t c) { return n.weight[c] * inverse_deviation[c]; })),
        bias(spans.repeated([&](int64_t c) { return n.bias[c]; })) {}
};

}  // namespace

template <class T>
void channel_moments(int64_t rows, int64_t channels, const T* x, float* mean, float* variance) {
  // Sums about a rough mean do not cancel, however far that is from zero.
  const Spans spans(rows, channels);
  const auto pivots = spans.repeated([&](int64_t c) {
    float sum = 0;
    for (int64_t i = 0; i < 7; ++i) sum += widen(x[rows * (2 * i + 1) / 15 * channels + c]);
    return sum / 7;
  });
  const auto sums = spans.sum([&](int64_t offset, int64_t count, float* firsts, float* seconds) {
    const T* in = x + offset;
    const float* pivot = pivots.data();
    FSDA_SIMD
    for (int64_t j = 0; j < count; ++j) {
      const float deviation = widen(in[j]) - pivot[j];
      firsts[j] += deviation;
      seconds[j] += deviation * deviation;
    }
  });
  for (int64_t c = 0; c < channels; ++c) {
    const double shift = sums[c] / rows;
    mean[c] = pivots[c] + shift;
    variance[c] = std::max(sums[channels + c] / rows - shift * shift, 0.0);
  }
}

template <class T>
void normalize_forward(const Normalization& norm, const T* x, T* y) {
  const Spans spans(norm.rows, norm.channels);
  const Affine affine(spans, norm);
  for_activation(norm.activation, [&](auto activation) {
    spans.each([&](int64_t offset, int64_t count) {
      const float *mean = affine.mean.data(), *scale = affine.scale.data();
      const float* bias = affine.bias.data();
      const T* in = x + offset;
      T* out = y + offset;
      FSDA_SIMD
      for (int64_t j = 0; j < count; ++j) {
        const float z = (widen(in[j]) - mean[j]) * scale[j] + bias[j];
        store(activate<decltype(activation)::value>(z), out[j]);
      }
    });
  });
}

template <class T>
void normalize_backward(const Normalization& norm, bool of_batch, const T* x, const T* dy, T* dx,
                        float* dweight, float* dbias) {
  const int64_t channels = norm.channels;
  const Spans spans(norm.rows, channels);
  const Affine affine(spans, norm);
  // The first pass leaves the gradient before the activation in dx.
  std::vector<double> sums;
  for_activation(norm.activation, [&](auto activation) {
    sums = spans.sum([&](int64_t offset, int64_t count, float* plain, float* weighted) {
      const float *mean = affine.mean.data(), *scale = affine.scale.data();
      const float* bias = affine.bias.data();
      const T *in = x + offset, *incoming = dy + offset;
      T* out = dx + offset;
      FSDA_SIMD
      for (int64_t j = 0; j < count; ++j) {
        const float deviation = widen(in[j]) - mean[j], z = deviation * scale[j] + bias[j];
        const float dz = gradient_through<decltype(activation)::value>(z, widen(incoming[j]));
        plain[j] += dz;
        weighted[j] += dz * deviation;
        store(dz, out[j]);
      }
    });
  });
  for (int64_t c = 0; c < channels; ++c) {
    dbias[c] = sums[c];
    dweight[c] = sums[channels + c] * affine.inverse_deviation[c];
  }
  const float share = of_batch ? 1.0f / norm.rows : 0;
  const auto levels = spans.repeated([&](int64_t c) { return share * dbias[c]; });
  const auto tilts =
      spans.repeated([&](int64_t c) { return share * dweight[c] * affine.inverse_deviation[c]; });
  spans.each([&](int64_t offset, int64_t count) {
    const float *mean = affine.mean.data(), *scale = affine.scale.data();
    const float *level = levels.data(), *tilt = tilts.data();
    const T* in = x + offset;
    T* out = dx + offset;
    FSDA_SIMD
    for (int64_t j = 0; j < count; ++j) {
      store(scale[j] * (widen(out[j]) - level[j] - tilt[j] * (widen(in[j]) - mean[j])), out[j]);
    }
  });
}

#define FSDA_INSTANTIATE(T)                                                                    \
  template void channel_moments(int64_t, int64_t, const T*, float*, float*);                   \
  template void normalize_forward(const Normalization&, const T*, T*);                         \
  template void normalize_backward(const Normalization&, bool, const T*, const T*, T*, float*, \
                                   float*);
FSDA_INSTANTIATE(float)
FSDA_INSTANTIATE(Bfloat16)

}  // namespace fsda
