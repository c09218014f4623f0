// Work is cut by the problem's size alone and partial results are merged in order, so that no
// result depends on the number of threads.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "../kernels.h"

namespace fsda {

// Runs task(0) to task(count - 1) on torch's threads.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

// `total` items in at most 64 runs, each of about `least` or more.
struct Chunks {
  int64_t total, count;

  Chunks(int64_t total, int64_t least)
      : total(total), count(std::clamp<int64_t>(total / least, 1, 64)) {}

  // Calls body(chunk, first, end).
  template <class Body>
  void each(Body body) const {
    parallel_for(count, [&](int64_t i) { body(i, total * i / count, total * (i + 1) / count); });
  }

  // Calls body(first, end, partial), which adds to `width` zeros, and sums the partials.
  template <class T, class Body>
  std::vector<double> sum(int64_t width, Body body) const {
    std::vector<std::vector<T>> partials(count);
    each([&](int64_t chunk, int64_t first, int64_t end) {
      partials[chunk].resize(width);
      body(first, end, partials[chunk].data());
    });
    std::vector<double> sums(width);
    for (const auto& partial : partials) {
      for (int64_t j = 0; j < width; ++j) sums[j] += partial[j];
    }
    return sums;
  }
};

}  // namespace fsda
