// Checks and allocation for the ops of kernels.h, on whichever backend this is linked with.
#include "kernels.h"
#include "regions.h"
#include "tensors.h"

#ifdef USE_CUDA
#include <torch/csrc/stable/accelerator.h>
#endif

namespace fsda {
namespace {

class TorchContext final : public Context {
 public:
  explicit TorchContext(const Tensor& input) : input_(input) {
#ifdef USE_CUDA
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(input.get_device_index(), &stream));
#endif
  }

 private:
  // torch's allocator orders reuse by stream, so these may be freed while kernels are queued.
  void* allocate(int64_t bytes) override {
    return buffers_.emplace_back(new_empty(input_, {bytes}, ScalarType::Byte)).data_ptr();
  }

  const Tensor input_;
#ifdef USE_CUDA
  torch::stable::accelerator::DeviceGuard guard_{input_.get_device_index()};
#endif
  std::vector<Tensor> buffers_;
};

Tensor region_means(Tensor map, Tensor regions) {
  const int64_t n = map.size(0), height = map.size(1), width = map.size(2), c = map.size(3);
  const int64_t count = regions.size(0);
  map = dense(map, map, {n, height, width, c});
  regions = dense(regions, map, ScalarType::Long, {count, 5});
  TorchContext context(map);
  Tensor means = new_empty(map, {count, c});
  if (means.numel() == 0) return means;
  for_dtype(map, [&](auto zero) {
    const Pooling pooling{n, height, width, c, count, Data(regions)};
    pool_regions<decltype(zero)>(context, pooling, Data(map), Data(means));
  });
  return means;
}

Tensor spread_means(Tensor means, Tensor regions, int64_t n, int64_t height, int64_t width) {
  const int64_t count = means.size(0), c = means.size(1);
  means = dense(means, means, {count, c});
  regions = dense(regions, means, ScalarType::Long, {count, 5});
  TorchContext context(means);
  Tensor map = new_empty(means, {n, height, width, c});
  if (map.numel() == 0) return map;
  for_dtype(means, [&](auto zero) {
    const Pooling pooling{n, height, width, c, count, Data(regions)};
    spread_regions<decltype(zero)>(context, pooling, Data(means), Data(map));
  });
  return map;
}

using Triple = std::tuple<Tensor, Tensor, Tensor>;

using Count = std::optional<Tensor>;

const int64_t* address(const Count& used, const Tensor& points) {
  if (!used) return nullptr;
  return Data(dense(*used, points, ScalarType::Long, {1}));
}

// The kernels do not touch the rows of padding.
Tensor rows_for(const Count& used, Tensor result) {
  return used ? torch::stable::zero_(result) : result;
}

Triple lloyd(Tensor points, Count used, Tensor centers, int64_t max_iter, double tol) {
  const int64_t n = points.size(0), d = points.size(1), k = centers.size(0);
  STD_TORCH_CHECK(n > 0 && d > 0 && k > 0, "fsda: nothing to cluster");
  points = dense(points, points, {n, d});
  centers = torch::stable::clone(dense(centers, points, {k, d}));
  TorchContext context(points);
  Tensor labels = rows_for(used, new_empty(points, {n}, ScalarType::Long));
  Tensor inertia = new_empty(points, {});
  for_dtype(points, [&](auto zero) {
    run_lloyd<decltype(zero)>(context, {n, d, k, max_iter, tol, Data(points), address(used, points),
                                        Data(centers), Data(labels), Data(inertia)});
  });
  return {centers, labels, inertia};
}

Triple em(Tensor points, Count used, Tensor means, bool full, int64_t max_iter, double tol,
          double floor) {
  const int64_t n = points.size(0), d = points.size(1), k = means.size(0);
  STD_TORCH_CHECK(n > 0 && d > 0 && k > 0, "fsda: nothing to cluster");
  points = dense(points, points, {n, d});
  means = torch::stable::clone(dense(means, points, {k, d}));
  Tensor weights = new_empty(points, {k});
  Tensor covariances = full ? new_empty(points, {k, d, d}) : new_empty(points, {k, d});
  TorchContext context(points);
  for_dtype(points, [&](auto zero) {
    run_em<decltype(zero)>(context, {n, d, k, max_iter, tol, floor, full, Data(points),
                                     address(used, points), Data(weights), Data(means),
                                     Data(covariances)});
  });
  return {weights, means, covariances};
}

Triple mmd(Tensor x, Tensor y, Count x_used, Count y_used, Tensor bandwidths, double min_unit,
           bool for_x, bool for_y) {
  const int64_t n = x.size(0), m = y.size(0), d = x.size(1), count = bandwidths.size(0);
  STD_TORCH_CHECK(n > 0 && m > 0 && d > 0 && count > 0, "fsda: an argument of mmd is empty");
  x = dense(x, x, {n, d});
  y = dense(y, x, {m, d});
  bandwidths = dense(bandwidths, x, {count});
  TorchContext context(x);
  Tensor value = new_empty(x, {});
  Tensor dx = rows_for(x_used, new_empty(x, {for_x ? n : 0, d}));
  Tensor dy = rows_for(y_used, new_empty(x, {for_y ? m : 0, d}));
  for_dtype(x, [&](auto zero) {
    run_mmd<decltype(zero)>(context, {{n, m},
                                      d,
                                      count,
                                      {Data(x), Data(y)},
                                      {address(x_used, x), address(y_used, x)},
                                      Data(bandwidths),
                                      min_unit,
                                      Data(value),
                                      {Data(dx), Data(dy)}});
  });
  return {value, dx, dy};
}

#ifdef USE_CUDA
STABLE_TORCH_LIBRARY_IMPL(fsda, CUDA, library) {
#else
STABLE_TORCH_LIBRARY_IMPL(fsda, CPU, library) {
  library.impl("regions", TORCH_BOX(&to_regions));
#endif
  library.impl("region_means", TORCH_BOX(&region_means));
  library.impl("spread_means", TORCH_BOX(&spread_means));
  library.impl("lloyd", TORCH_BOX(&lloyd));
  library.impl("em", TORCH_BOX(&em));
  library.impl("mmd", TORCH_BOX(&mmd));
}

}  // namespace
}  // namespace fsda
