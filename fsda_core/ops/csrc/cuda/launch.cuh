// The only launch syntax in the project. The tests put an emulator in the place of this file.
#pragma once

#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

namespace fsda {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <class... Parameters, class... Arguments>
void launch_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void* stream,
                 Arguments... arguments) {
  kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  check(cudaGetLastError());
}

// At most `blocks`, and no more than can run at once, so that they may call grid_sync. A whole
// iterative algorithm is then one launch, which stops when it converges without asking the host.
template <class Parameter>
void launch_together(void (*kernel)(Parameter), int blocks, int threads, void* stream,
                     Parameter argument) {
  int device, processors, each;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, 0));
  void* arguments[] = {&argument};
  check(cudaLaunchCooperativeKernel(kernel, std::min(blocks, processors * each), threads, arguments,
                                    0, static_cast<cudaStream_t>(stream)));
}

__device__ inline void grid_sync() { cooperative_groups::this_grid().sync(); }

}  // namespace fsda
