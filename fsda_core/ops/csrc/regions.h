// Boxes to cells. This runs on the CPU whichever device pools, so that a bad box can raise at once.
#pragma once

#include <cmath>

#include "kernels.h"
#include "tensors.h"

namespace fsda {

// Returns no rows if any box is invalid. The Python reference then says what is wrong.
inline Tensor to_regions(Tensor rois, int64_t images, int64_t height, int64_t width,
                         double spatial_scale) {
  const int64_t count = rois.size(0);
  rois = dense(rois, rois, {count, 5});
  Tensor result = new_empty(rois, {count, 5}, ScalarType::Long);
  bool valid = true;
  for_dtype(rois, [&](auto zero) {
    using T = decltype(zero);
    const auto span = [scale = T(spatial_scale)](T low, T high, int64_t size) {
      const int64_t near = std::clamp<T>(std::floor(low * scale), 0, size - 1);
      return std::pair<int64_t, int64_t>(near,
                                         std::clamp<T>(std::ceil(high * scale), near + 1, size));
    };
    const T* roi = Data(rois);
    Region* region = Data(result);
    for (int64_t i = 0; i < count; ++i, roi += 5) {
      valid = std::all_of(roi, roi + 5, [](T value) { return std::isfinite(value); }) &&
              roi[0] >= 0 && roi[0] < images && roi[0] == std::floor(roi[0]);
      if (!valid) return;
      const auto [left, right] = span(roi[1], roi[3], width);
      const auto [top, bottom] = span(roi[2], roi[4], height);
      region[i] = {int64_t(roi[0]), left, top, right, bottom};
    }
  });
  return valid ? result : new_empty(result, {0, 5});
}

}  // namespace fsda
