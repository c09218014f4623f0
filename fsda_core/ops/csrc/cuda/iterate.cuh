// Iterating to convergence without asking the host.
//
// An algorithm has kPhases, run(phase) for a grid of any size, and blocks(phase) that it would
// like. Its last phase has one block, and sets *done after a barrier.
#pragma once

#include "common.cuh"

namespace fsda {

template <class Algorithm>
__global__ void __launch_bounds__(kThreads)
    all_in_one_block(Algorithm algorithm, int64_t max_iter) {
  for (int64_t iteration = 0; iteration < max_iter; ++iteration) {
    for (int phase = 0; phase < Algorithm::kPhases; ++phase) {
      algorithm.run(phase);
      __syncthreads();
    }
    if (*algorithm.done) return;
  }
}

template <class Algorithm>
__global__ void __launch_bounds__(kThreads) one_phase(Algorithm algorithm, int phase, bool first) {
  if (first || !*algorithm.done) algorithm.run(phase);
}

// `work` is about the multiplications of an iteration. At the sizes of training, launches would
// cost more than that. Larger problems queue every iteration, and those after the last do nothing.
template <class Algorithm>
void iterate(Context& context, const Algorithm& algorithm, int64_t max_iter, int64_t work) {
  if (work <= 1 << 17) return launch(context, all_in_one_block<Algorithm>, 1, algorithm, max_iter);
  for (int64_t iteration = 0; iteration < max_iter; ++iteration) {
    for (int phase = 0; phase < Algorithm::kPhases; ++phase) {
      launch(context, one_phase<Algorithm>, algorithm.blocks(phase), algorithm, phase,
             iteration == 0);
    }
  }
}

}  // namespace fsda
