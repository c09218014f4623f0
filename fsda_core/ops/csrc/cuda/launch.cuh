// The only launch syntax in the project. The tests put an emulator in the place of this file.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

namespace fsda {

template <class... Parameters, class... Arguments>
void launch_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void* stream,
                 Arguments... arguments) {
  kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(error));
  }
}

}  // namespace fsda
