// No kernel uses atomics: every output has one writer, which adds its terms in a fixed order.
#pragma once

#include <algorithm>

#include "../kernels.h"
#ifdef __CUDACC__
#include "launch.cuh"
#endif

namespace fsda {

constexpr int kThreads = 256, kWarp = 32;

// Kernels loop over their work in strides of the grid, so it need not cover it.
inline int64_t blocks_for(int64_t threads) {
  return std::clamp<int64_t>(ceil_div(threads, kThreads), 1, 4096);
}

template <class... Parameters, class... Arguments>
void launch(Context& context, void (*kernel)(Parameters...), int64_t blocks,
            Arguments... arguments) {
  launch_grid(kernel, unsigned(blocks), kThreads, context.stream, arguments...);
}

template <class Phases>
__global__ void __launch_bounds__(kThreads) run_phases(Phases phases) {
  phases.run();
}

// `phases.run()` works on a grid of any size, with grid_sync between its phases.
template <class Phases>
void launch_phases(Context& context, const Phases& phases, int64_t threads) {
  const int blocks = std::max<int>(blocks_for(threads), 64);  // for the moments of few points
  launch_together(run_phases<Phases>, blocks, kThreads, context.stream, phases);
}

__device__ inline int64_t grid_thread() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }
__device__ inline int64_t grid_threads() { return int64_t(gridDim.x) * kThreads; }

// Every lane gets the same sum.
template <class T>
__device__ T warp_sum(T value) {
  for (int mask = kWarp / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(0xFFFFFFFF, value, mask);
  return value;
}

// Every thread of the block must call this, and gets the same sum.
__device__ inline double block_sum(double value) {
  __shared__ double warps[kThreads / kWarp];
  value = warp_sum(value);
  __syncthreads();  // the previous call's readers are done
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  double sum = 0;
  for (const double part : warps) sum += part;
  return sum;
}

struct Share {
  int before, total;
};

// The sum of `value` over the block's earlier threads and over all. Every thread must call this.
__device__ inline Share block_scan(int value) {
  __shared__ int warps[kThreads / kWarp];
  Share share{0, 0};
  for (int mask = 1; mask < kWarp; mask *= 2) {
    const int other = __shfl_xor_sync(0xFFFFFFFF, value, mask);
    share.before += threadIdx.x & mask ? other : 0;
    value += other;
  }
  __syncthreads();  // the previous call's readers are done
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  for (unsigned warp = 0; warp < kThreads / kWarp; ++warp) {
    share.before += warp < threadIdx.x / kWarp ? warps[warp] : 0;
    share.total += warps[warp];
  }
  return share;
}

template <class T>
__device__ double block_sum(const T* values, int64_t count) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < count; i += kThreads) sum += values[i];
  return block_sum(sum);
}

// Many sums over the same points, each in chunks so that few sums still fill the device.
template <class T>
struct PointSums {
  int64_t outputs, points, chunks;
  T* partials;

  PointSums(Context& context, int64_t most_points, int64_t outputs) : outputs(outputs) {
    cover(most_points);
    partials = context.scratch<T>(chunks * outputs);
  }

  FSDA_SHARED void cover(int64_t count) {
    const int64_t most = outputs < 512 ? 256 : ceil_div(1 << 17, outputs);
    points = count;
    chunks = count < 16 * most ? ceil_div(count, 16) : most;
  }

  int64_t threads() const { return chunks * outputs; }

  // terms_of(output) gives the function from a point to its term.
  template <class Terms>
  __device__ void accumulate(Terms terms_of) const {
    for (int64_t index = grid_thread(); index < chunks * outputs; index += grid_threads()) {
      const int64_t chunk = index / outputs, end = points * (chunk + 1) / chunks;
      const auto term = terms_of(index % outputs);
      T sum = 0;
      for (int64_t i = points * chunk / chunks; i < end; ++i) sum += term(i);
      partials[index] = sum;
    }
  }

  __device__ double total(int64_t output) const {
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) sum += partials[chunk * outputs + output];
    return sum;
  }
};

}  // namespace fsda
