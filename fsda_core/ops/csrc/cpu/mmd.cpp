// With weights w of 1/n in one set and -1/m in the other, MMD = sum_ij w_i w_j k(|z_i - z_j|^2),
// and its gradient in z_i is sum_j s_ij (z_j - z_i) with the slopes s_ij = -4 w_i w_j k'. Each pair
// of tiles is visited once, for the value and both tiles' gradients.
#include <array>

#include "matmul.h"
#include "moments.h"

namespace fsda {
namespace {

constexpr int64_t kLargestTile = 128;

// Consecutive points of one set. The arrays are padded with zeros.
template <class T>
struct Tile {
  int set;
  int64_t first, count;
  T* rows;      // [count,stride], centred so that the Gram formula does not cancel
  T* columns;   // [d,count]: the same, transposed
  T* gradient;  // [count,stride]: sum_j s_ij z_j; null if not wanted
  std::array<T, kLargestTile> norms{}, slope_sums{};
  double kernel_sums[2] = {};  // against each set, of the pairs that this tile leads
};

template <class T>
class TiledMmd {
 public:
  TiledMmd(Context& context, const Mmd<T>& problem) : p(problem), stride(row_stride(p.d)) {
    // Small tiles give the threads enough to share; large ones save trips to memory.
    const int64_t side = p.sizes[0] + p.sizes[1] < 2048 ? kLargestTile / 2 : kLargestTile;
    for (int set = 0; set < 2; ++set) {
      const int64_t size = p.sizes[set];
      T* rows = context.scratch<T>(padded(size) * stride);
      T* columns = context.scratch<T>(padded(size) * p.d);
      T* gradient = p.gradients[set] ? context.scratch<T>(padded(size) * stride) : nullptr;
      // Of nearly one size, so that the threads finish a round together.
      const int64_t count = ceil_div(size, side), units = padded(size) / 16;
      for (int64_t t = 0; t < count; ++t) {
        const int64_t i = units * t / count * 16, end = units * (t + 1) / count * 16;
        tiles.push_back({set, i, std::min(end, size) - i, rows + i * stride, columns + i * p.d,
                         gradient ? gradient + i * stride : nullptr});
      }
    }
    const int64_t n = p.sizes[0], total = n + p.sizes[1];
    const Moments<T> moments(total, p.d, [&](int64_t i) {
      return i < n ? p.sets[0] + i * p.d : p.sets[1] + (i - n) * p.d;
    });
    parallel_for(tiles.size(), [&](int64_t t) { fill(tiles[t], moments.mean.data()); });
    const double mean_distance = 2 * moments.mean_variance * p.d * total / (total - 1);
    const double unit = p.min_unit > 0 ? std::max(mean_distance, p.min_unit) : 1;
    for (int64_t b = 0; b < p.bandwidth_count; ++b) rates.push_back(1 / (unit * p.bandwidths[b]));
  }

  void run() {
    // A round holds the pairs whose indices have one sum. No tile is in two of them, so threads
    // never share a gradient, and each gradient's terms come in a fixed order.
    const int64_t count = tiles.size();
    for (int64_t round = 0; round < count; ++round) {
      std::vector<std::array<int64_t, 2>> pairs;
      for (int64_t a = 0; a < count; ++a) {
        if (const int64_t b = (round + count - a) % count; a <= b) pairs.push_back({a, b});
      }
      parallel_for(pairs.size(), [&](int64_t i) { visit(tiles[pairs[i][0]], tiles[pairs[i][1]]); });
    }
    parallel_for(count, [&](int64_t t) { write_gradient(tiles[t]); });

    double sums[3] = {};  // within x, between the sets, within y: they nearly cancel
    for (const auto& tile : tiles) {
      for (int set = tile.set; set < 2; ++set) sums[tile.set + set] += tile.kernel_sums[set];
    }
    const double n = p.sizes[0], m = p.sizes[1];
    *p.value = sums[0] / (n * n) - sums[1] / (n * m) + sums[2] / (m * m);
  }

 private:
  void fill(Tile<T>& tile, const T* mean) const {
    const int64_t height = padded(tile.count), d = p.d;
    std::fill_n(tile.rows, height * stride, 0);
    if (tile.gradient) std::fill_n(tile.gradient, height * stride, 0);
    for (int64_t i = 0; i < tile.count; ++i) {
      const T* point = p.sets[tile.set] + (tile.first + i) * d;
      T* row = tile.rows + i * stride;
      for (int64_t j = 0; j < d; ++j) row[j] = point[j] - mean[j];
      tile.norms[i] = dot(d, row, row);
    }
    for (int64_t j = 0; j < d; ++j) {
      for (int64_t i = 0; i < height; ++i) tile.columns[j * height + i] = tile.rows[i * stride + j];
    }
  }

  void visit(Tile<T>& a, Tile<T>& b) const {
    const int64_t height = padded(a.count), width = padded(b.count), d = padded(p.d);
    const bool itself = &a == &b;
    const T weight = (a.set == b.set ? 4.0 : -4.0) / p.sizes[a.set] / p.sizes[b.set];
    std::vector<T> block(height * width);  // dot products, then slopes
    multiply_add<T>(a.count, width, p.d, {a.rows, stride, 1}, b.columns, width, block.data(),
                    width);
    for (int64_t i = 0; i < a.count; ++i) {
      T* slopes = &block[i * width];
      T distances[kLargestTile];
      for (int64_t j = 0; j < width; ++j) {
        const T distance = a.norms[i] + b.norms[j] - 2 * slopes[j];
        distances[j] = distance < 0 ? 0 : distance;
      }
      if (itself) distances[i] = 0;
      a.kernel_sums[b.set] += (itself ? 1 : 2) * kernel(distances, b.count, weight, slopes);
      if (itself) slopes[i] = 0;
      a.slope_sums[i] += sum_of<T>(b.count, [](auto slope) { return slope; }, slopes);
      if (!itself) add_scaled<T>(b.count, 1, slopes, b.slope_sums.data());
    }
    if (a.gradient) {
      multiply_add<T>(a.count, d, b.count, {block.data(), width, 1}, b.rows, stride, a.gradient,
                      stride);
    }
    if (b.gradient && !itself) {
      multiply_add<T>(b.count, d, a.count, {block.data(), 1, width}, a.rows, stride, b.gradient,
                      stride);
    }
  }

  // Returns the kernel's sum over a row of distances, and writes `weight` times its fall at each.
  double kernel(const T* distances, int64_t count, T weight, T* slopes) const {
    const int64_t width = padded(count);
    T terms[kLargestTile], values[kLargestTile];
    for (int64_t j = 0; j < width; ++j) values[j] = slopes[j] = 0;
    for (size_t b = 0; b < rates.size(); ++b) {
      const T rate = rates[b];
      // Half the bandwidth squares the term. That doubles its error too, so start afresh at times.
      if (b % 5 && rate == 2 * rates[b - 1]) {
        for (int64_t j = 0; j < width; ++j) terms[j] *= terms[j];
      } else {
        FSDA_SIMD
        for (int64_t j = 0; j < width; ++j) terms[j] = exp_nonpositive(-rate * distances[j]);
      }
      add_scaled<T>(width, 1, terms, values);
      add_scaled<T>(width, weight * rate, terms, slopes);
    }
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < count; ++j) sum += values[j];
    return sum;
  }

  void write_gradient(const Tile<T>& tile) const {
    if (!tile.gradient) return;
    for (int64_t i = 0; i < tile.count; ++i) {
      T* out = p.gradients[tile.set] + (tile.first + i) * p.d;
      std::copy_n(tile.gradient + i * stride, p.d, out);
      add_scaled(p.d, -tile.slope_sums[i], tile.rows + i * stride, out);
    }
  }

  const Mmd<T>& p;
  const int64_t stride;
  std::vector<Tile<T>> tiles;
  std::vector<T> rates;  // 1 / bandwidth
};

}  // namespace

template <class T>
void run_mmd(Context& context, Mmd<T> p) {
  for (int set = 0; set < 2; ++set) p.sizes[set] = rows_in_use(p.sizes[set], p.used[set]);
  TiledMmd<T>(context, p).run();
}

template void run_mmd(Context&, Mmd<float>);
template void run_mmd(Context&, Mmd<double>);

}  // namespace fsda
