// The formulas are those of cpu/mmd.cpp. Here distances come from differences, which need no
// centring, and a block writes only its own tile's gradient, so every pair is visited twice.
#include <cmath>

#include "moments.cuh"

namespace fsda {
namespace {

// A block is kSide x kSide threads, and each has kEach x kEach pairs of a tile, kSide apart.
constexpr int kSide = 16, kEach = 4, kTile = kSide * kEach;
constexpr int kDepth = 8;  // dimensions staged in shared memory at once
static_assert(kSide * kSide == kThreads);

template <class T>
struct Tile {
  int set, count;  // none, in a tile of padding
  int64_t first;   // among the points of both sets
  const T* points;
};

template <class T>
struct Plan {
  Mmd<T> p;
  Moments<T> moments;  // of both sets
  int64_t total, x_tiles, tiles;
  int64_t splits;       // blocks that share a tile's partners
  T* rates;             // 1 / bandwidth
  double* kernel_sums;  // [2,tiles,splits]: against each set
  T* gradients;         // [splits,total,d]

  // Not indices into p's arrays: a parameter indexed at run time is copied to local memory.
  __device__ int64_t size(int set) const {
    return set ? rows_in_use(p.sizes[1], p.used[1]) : rows_in_use(p.sizes[0], p.used[0]);
  }
  __device__ const T* point(int set, int64_t i) const {
    return (set ? p.sets[1] : p.sets[0]) + i * p.d;
  }
  __device__ T* gradient(int set) const { return set ? p.gradients[1] : p.gradients[0]; }

  __device__ Tile<T> tile(int64_t index) const {
    const int set = index >= x_tiles;
    const int64_t start = (index - set * x_tiles) * kTile, left = size(set) - start;
    const int64_t first = set * p.sizes[0] + start;
    return {set, int(left < 0 ? 0 : left < kTile ? left : kTile), first, point(set, start)};
  }
};

template <class T>
__global__ void measure_sets(Plan<T> plan) {
  const int64_t n = plan.size(0);
  plan.moments.measure(n + plan.size(1),
                       [&](int64_t i) { return plan.point(i >= n, i < n ? i : i - n); });
}

template <class T>
__global__ void choose_rates(Plan<T> plan) {
  const int64_t count = plan.size(0) + plan.size(1);
  const double distance = 2 * plan.moments.mean_variance() * plan.p.d * count / (count - 1);
  const double unit = plan.p.min_unit > 0 ? std::fmax(distance, plan.p.min_unit) : 1;
  for (int64_t b = threadIdx.x; b < plan.p.bandwidth_count; b += kThreads) {
    plan.rates[b] = 1 / (unit * plan.p.bandwidths[b]);
  }
}

template <class T>
__device__ void add_distances(const Tile<T>& a, const Tile<T>& b, int64_t d,
                              T (&to)[kEach][kEach]) {
  __shared__ T of_a[kDepth][kTile + 1], of_b[kDepth][kTile + 1];
  const int row = threadIdx.x / kSide, column = threadIdx.x % kSide;
  for (int64_t start = 0; start < d; start += kDepth) {
    __syncthreads();
    for (int index = threadIdx.x; index < kTile * kDepth; index += kThreads) {
      const int i = index / kDepth, q = index % kDepth;
      of_a[q][i] = i < a.count && start + q < d ? a.points[i * d + start + q] : 0;
      of_b[q][i] = i < b.count && start + q < d ? b.points[i * d + start + q] : 0;
    }
    __syncthreads();
    for (int q = 0; q < kDepth; ++q) {
      for (int u = 0; u < kEach; ++u) {
        for (int v = 0; v < kEach; ++v) {
          const T gap = of_a[q][row + u * kSide] - of_b[q][column + v * kSide];
          to[u][v] += gap * gap;
        }
      }
    }
  }
}

// gradient [a.count,d] += sum_j s_ij (b_j - a_i), or is set to that if `fresh`.
template <class T>
__device__ void add_gradient(const Tile<T>& a, const Tile<T>& b, int64_t d,
                             const T (&slopes)[kTile][kTile + 1], bool fresh, T* gradient) {
  const int row = threadIdx.x / kSide;
  for (int64_t start = threadIdx.x % kSide; start < d; start += kTile) {
    T own[kEach][kEach], sums[kEach][kEach] = {};
    for (int u = 0; u < kEach; ++u) {
      for (int v = 0; v < kEach; ++v) {
        const int64_t i = row + u * kSide, q = start + v * kSide;
        own[u][v] = i < a.count && q < d ? a.points[i * d + q] : 0;
      }
    }
    for (int j = 0; j < b.count; ++j) {
      for (int v = 0; v < kEach; ++v) {
        const T other = start + v * kSide < d ? b.points[j * d + start + v * kSide] : 0;
        for (int u = 0; u < kEach; ++u)
          sums[u][v] += slopes[row + u * kSide][j] * (other - own[u][v]);
      }
    }
    for (int u = 0; u < kEach; ++u) {
      for (int v = 0; v < kEach; ++v) {
        const int64_t i = row + u * kSide, q = start + v * kSide;
        if (i < a.count && q < d)
          gradient[i * d + q] = sums[u][v] + (fresh ? 0 : gradient[i * d + q]);
      }
    }
  }
}

// A block for each tile and split.
template <class T>
__global__ void __launch_bounds__(kThreads) visit_pairs(Plan<T> plan) {
  __shared__ T slopes[kTile][kTile + 1];
  const int64_t split = blockIdx.x % plan.splits, d = plan.p.d;
  const Tile<T> a = plan.tile(blockIdx.x / plan.splits);
  double against_x = 0, against_y = 0;
  for (int64_t partner = split; a.count && partner < plan.tiles; partner += plan.splits) {
    const Tile<T> b = plan.tile(partner);
    if (!b.count && partner != split) continue;  // the first also clears this split's gradient
    const T weight = (a.set == b.set ? 4.0 : -4.0) / plan.size(a.set) / plan.size(b.set);
    T distances[kEach][kEach] = {}, kernel_sum = 0;
    add_distances(a, b, d, distances);  // its barriers also wait for the last slopes' readers
    for (int u = 0; u < kEach; ++u) {
      for (int v = 0; v < kEach; ++v) {
        const int i = threadIdx.x / kSide + u * kSide, j = threadIdx.x % kSide + v * kSide;
        T slope = 0;
        for (int64_t r = 0; r < plan.p.bandwidth_count && i < a.count && j < b.count; ++r) {
          const T term = std::exp(-plan.rates[r] * distances[u][v]);
          kernel_sum += term;
          slope += plan.rates[r] * term;
        }
        slopes[i][j] = weight * slope;
      }
    }
    (b.set ? against_y : against_x) += kernel_sum;
    if (plan.gradient(a.set)) {
      __syncthreads();
      T* gradient = plan.gradients + (split * plan.total + a.first) * d;
      add_gradient(a, b, d, slopes, partner == split, gradient);
    }
  }
  against_x = block_sum(against_x);
  against_y = block_sum(against_y);
  if (threadIdx.x == 0) {
    plan.kernel_sums[blockIdx.x] = against_x;
    plan.kernel_sums[gridDim.x + blockIdx.x] = against_y;
  }
}

template <class T>
__global__ void merge_splits(Plan<T> plan) {
  const int64_t entries = plan.total * plan.p.d, x_entries = plan.p.sizes[0] * plan.p.d;
  for (int64_t index = grid_thread(); index < entries; index += grid_threads()) {
    const int set = index >= x_entries;
    if (!plan.gradient(set) || index - set * x_entries >= plan.size(set) * plan.p.d) continue;
    T sum = 0;
    for (int64_t split = 0; split < plan.splits; ++split)
      sum += plan.gradients[split * entries + index];
    plan.gradient(set)[index - set * x_entries] = sum;
  }
  if (blockIdx.x > 0) return;
  const int64_t of_x = plan.x_tiles * plan.splits, of_all = plan.tiles * plan.splits;
  const double n = plan.size(0), m = plan.size(1);
  const double within_x = block_sum(plan.kernel_sums, of_x);
  const double between = block_sum(plan.kernel_sums + of_all, of_x);
  const double within_y = block_sum(plan.kernel_sums + of_all + of_x, of_all - of_x);
  if (threadIdx.x == 0) {
    *plan.p.value = within_x / (n * n) - 2 * between / (n * m) + within_y / (m * m);
  }
}

}  // namespace

template <class T>
void run_mmd(Context& context, Mmd<T> p) {
  const int64_t total = p.sizes[0] + p.sizes[1], x_tiles = ceil_div(p.sizes[0], kTile);
  const int64_t tiles = x_tiles + ceil_div(p.sizes[1], kTile);
  // A few hundred blocks fill a large GPU. Each split costs a copy of the gradient.
  const int64_t splits = std::min(tiles, ceil_div(256, tiles));
  const bool with_gradient = p.gradients[0] || p.gradients[1];
  const Plan<T> plan{p,
                     Moments<T>(context, p.d),
                     total,
                     x_tiles,
                     tiles,
                     splits,
                     context.scratch<T>(p.bandwidth_count),
                     context.scratch<double>(2 * tiles * splits),
                     with_gradient ? context.scratch<T>(splits * total * p.d) : nullptr};
  launch(context, measure_sets<T>, blocks_for(p.d * kThreads), plan);
  launch(context, choose_rates<T>, 1, plan);
  launch(context, visit_pairs<T>, tiles * splits, plan);
  launch(context, merge_splits<T>, with_gradient ? blocks_for(total * p.d) : 1, plan);
}

template void run_mmd(Context&, Mmd<float>);
template void run_mmd(Context&, Mmd<double>);

}  // namespace fsda
