// Runs CUDA kernels on the CPU, in the place of csrc/cuda/launch.cuh.
//
// Blocks run one after another, each to its end or to a barrier of the whole grid. Each thread is a
// coroutine that runs until it must wait at a barrier or a shuffle, so a missing barrier gives a
// wrong result every time. Warps take turns in rising order in one launch and in falling order in
// the next. This checks indexing, reductions and barriers; it says nothing of speed or streams.
#pragma once

#include <ucontext.h>

#include <functional>
#include <stdexcept>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Dimension {
  unsigned x;
};
inline Dimension threadIdx, blockIdx, gridDim;

namespace emulator {

constexpr unsigned kLanes = 32;

struct Barrier {
  unsigned size = 0, waiting = 0, generation = 0;
};

struct Thread {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(64 << 10);
  bool finished = false;
  Barrier* barrier = nullptr;  // at which it waits for the generation after `seen`
  unsigned seen = 0, shuffles = 0;
  double offered[2];  // by turns, so that one barrier a shuffle is enough

  bool can_run() const { return !finished && (!barrier || barrier->generation != seen); }
};

inline ucontext_t scheduler;
inline std::vector<Thread> resident;  // the threads of all blocks that have begun
inline Thread* threads;               // those of the running block
inline std::vector<Barrier> warp_barriers;
inline Barrier block_barrier, grid_barrier;
inline std::function<void()> kernel_call;
inline bool falling = false;

inline void wait_at(Barrier& barrier) {
  Thread& self = threads[threadIdx.x];
  self.barrier = &barrier;
  self.seen = barrier.generation;
  if (++barrier.waiting == barrier.size) {
    barrier.waiting = 0;
    ++barrier.generation;
  }
  swapcontext(&self.context, &scheduler);
}

inline void run_thread() {
  kernel_call();
  threads[threadIdx.x].finished = true;
}

// Whether any of the warp's threads could run. It goes on until none can.
inline bool run_warp(unsigned warp) {
  bool any = false;
  for (bool ran = true; ran; any |= ran) {
    ran = false;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      threadIdx.x = warp * kLanes + (falling ? kLanes - 1 - lane : lane);
      if (!threads[threadIdx.x].can_run()) continue;
      swapcontext(&scheduler, &threads[threadIdx.x].context);
      ran = true;
    }
  }
  return any;
}

inline void start(unsigned count) {
  if (resident.size() < count) resident.resize(count);
  for (unsigned i = 0; i < count; ++i) {
    Thread& thread = resident[i];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, run_thread, 0);
    thread.finished = false;
    thread.barrier = nullptr;
    thread.shuffles = 0;
  }
}

// Whether any of the block's threads could run. It goes on until none can.
inline bool run_block(unsigned size) {
  const unsigned warps = size / kLanes;
  bool any = false;
  for (bool ran = true; ran; any |= ran) {
    ran = false;
    for (unsigned warp = 0; warp < warps; ++warp)
      ran |= run_warp(falling ? warps - 1 - warp : warp);
  }
  return any;
}

// Blocks `first` to `first + count - 1`, which can wait for one another.
inline void run_blocks(unsigned first, unsigned count, unsigned size) {
  start(count * size);
  grid_barrier = {count * size};
  block_barrier = {size};
  warp_barriers.assign(size / kLanes, {kLanes});
  for (bool ran = true; ran;) {
    ran = false;
    for (unsigned turn = 0; turn < count; ++turn) {
      const unsigned block = falling ? count - 1 - turn : turn;
      blockIdx.x = first + block;
      threads = &resident[block * size];
      ran |= run_block(size);
    }
  }
  for (unsigned i = 0; i < count * size; ++i) {
    if (!resident[i].finished) throw std::runtime_error("a barrier that not all threads reach");
  }
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait_at(emulator::block_barrier); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  using namespace emulator;
  const unsigned self = threadIdx.x, turn = threads[self].shuffles++ % 2;
  threads[self].offered[turn] = value;
  wait_at(warp_barriers[self / kLanes]);
  return threads[self ^ mask].offered[turn];
}

namespace fsda {

template <class... Parameters, class... Arguments>
void launch_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void*,
                 Arguments... arguments) {
  if (blocks == 0 || threads > 1024 || threads % emulator::kLanes) {
    throw std::runtime_error("invalid launch configuration");
  }
  emulator::kernel_call = [&] { kernel(arguments...); };
  emulator::falling = !emulator::falling;
  gridDim.x = blocks;
  for (unsigned block = 0; block < blocks; ++block) emulator::run_blocks(block, 1, threads);
}

// As a GPU that holds two blocks at once.
template <class Parameter>
void launch_together(void (*kernel)(Parameter), int, int threads, void*, Parameter argument) {
  emulator::kernel_call = [&] { kernel(argument); };
  emulator::falling = !emulator::falling;
  gridDim.x = 2;
  emulator::run_blocks(0, gridDim.x, threads);
}

inline void grid_sync() { emulator::wait_at(emulator::grid_barrier); }

}  // namespace fsda
