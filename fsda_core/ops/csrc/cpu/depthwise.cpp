#include "parallel.h"
#include "step_kernels.h"

namespace fsda {

template <class T>
void depthwise_backward(const Depthwise& p, const T* x, const float* weight, const T* dy, T* dx,
                        float* dweight) {
  const int64_t c = p.channels, taps = p.size * p.size;
  std::vector<float> by_tap(taps * c);
  for (int64_t j = 0; j < c; ++j) {
    for (int64_t tap = 0; tap < taps; ++tap) by_tap[tap * c + j] = weight[j * taps + tap];
  }
  // Everything that one row of the input took part in. `sums` is [taps,channels].
  const auto visit_row = [&](int64_t image, int64_t y, float* line, float* sums) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t offset = y + p.padding - tap / p.size, row = offset / p.stride;
      if (offset < 0 || offset % p.stride || row >= p.rows) continue;
      const float* factor = &by_tap[tap * c];
      float* sum = sums + tap * c;
      for (int64_t column = 0, at = tap % p.size - p.padding; column < p.columns && at < p.width;
           ++column, at += p.stride) {
        if (at < 0) continue;
        const T* in = x + ((image * p.height + y) * p.width + at) * c;
        const T* out = dy + ((image * p.rows + row) * p.columns + column) * c;
        float* back = line + at * c;
        FSDA_SIMD
        for (int64_t j = 0; j < c; ++j) {
          const float gradient = widen(out[j]);
          sum[j] += widen(in[j]) * gradient;
          back[j] += factor[j] * gradient;
        }
      }
    }
  };
  const Chunks chunks(p.images * p.height, 32);
  const auto sums = chunks.sum<float>(taps * c, [&](int64_t index, int64_t end, float* partial) {
    const int64_t count = p.width * c;
    for (std::vector<float> line; index < end; ++index) {
      line.assign(count, 0);
      visit_row(index / p.height, index % p.height, line.data(), partial);
      for (int64_t j = 0; j < count; ++j) store(line[j], dx[index * count + j]);
    }
  });
  for (int64_t j = 0; j < c; ++j) {
    for (int64_t tap = 0; tap < taps; ++tap) dweight[j * taps + tap] = sums[tap * c + j];
  }
}

#define FSDA_INSTANTIATE(T) \
  template void depthwise_backward(const Depthwise&, const T*, const float*, const T*, T*, float*);
FSDA_INSTANTIATE(float)
FSDA_INSTANTIATE(Bfloat16)

}  // namespace fsda
