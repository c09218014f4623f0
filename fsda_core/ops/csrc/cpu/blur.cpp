#include "parallel.h"
#include "step_kernels.h"
#include "vector_math.h"

namespace fsda {

// One axis after the other. A row's pixels and channels are one long vector.
void blur_rows(const Blur& blur, const float* x, float* y) {
  const int64_t c = blur.channels, height = blur.height + 2 * blur.padding - 3;
  const int64_t in_row = blur.width * c, out_row = (blur.width + 2 * blur.padding - 3) * c;
  const std::vector<float> zeros(in_row);
  Chunks(blur.images * height, 16).each([&](int64_t, int64_t index, int64_t end) {
    std::vector<float> buffer(out_row + 3 * c);
    float *line = buffer.data(), *inside = line + blur.padding * c;
    for (; index < end; ++index) {
      const auto row = [&](int64_t tap) {
        const int64_t at = index % height - blur.padding + tap;
        return at < 0 || at >= blur.height ? zeros.data()
                                           : x + (index / height * blur.height + at) * in_row;
      };
      const float *r0 = row(0), *r1 = row(1), *r2 = row(2), *r3 = row(3);
      FSDA_SIMD
      for (int64_t j = 0; j < in_row; ++j) inside[j] = r0[j] + r3[j] + 3 * (r1[j] + r2[j]);
      float* out = y + index * out_row;
      FSDA_SIMD
      for (int64_t j = 0; j < out_row; ++j) {
        out[j] = (line[j] + line[j + 3 * c] + 3 * (line[j + c] + line[j + 2 * c])) / 64;
      }
    }
  });
}

}  // namespace fsda
