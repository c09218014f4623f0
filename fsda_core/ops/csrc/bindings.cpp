// Checks and allocation for the ops of kernels.h, on whichever backend this is linked with.
#include "kernels.h"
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

using torch::stable::transpose;

// Makes `rois` dense, and points into it.
Pooling pooling_of(Tensor& rois, double scale, const Tensor& like, int64_t n, int64_t c,
                   int64_t height, int64_t width) {
  const bool wide = rois.scalar_type() == ScalarType::Double;
  rois = dense(rois, like, wide ? ScalarType::Double : ScalarType::Float, {rois.size(0), 5});
  STD_TORCH_CHECK(rois.size(0) == 0 || n * height * width > 0, "fsda: the map is empty");
  return {n, height, width, c, rois.size(0), Data(rois), wide, scale};
}

Tensor region_means(Tensor map, Tensor rois, double scale) {
  const Pooling p =
      pooling_of(rois, scale, map, map.size(0), map.size(1), map.size(2), map.size(3));
  map =
      dense(transpose(transpose(map, 1, 2), 2, 3), map, {p.images, p.height, p.width, p.channels});
  TorchContext context(map);
  Tensor means = new_empty(map, {p.count, p.channels});
  if (means.numel() == 0) return means;
  for_dtype(map,
            [&](auto zero) { pool_regions<decltype(zero)>(context, p, Data(map), Data(means)); });
  return means;
}

Tensor spread_means(Tensor means, Tensor rois, double scale, int64_t n, int64_t height,
                    int64_t width) {
  const Pooling p = pooling_of(rois, scale, means, n, means.size(1), height, width);
  means = dense(means, means, {p.count, p.channels});
  TorchContext context(means);
  Tensor map = new_empty(means, {n, height, width, p.channels});
  if (map.numel() > 0) {
    for_dtype(means, [&](auto zero) {
      spread_regions<decltype(zero)>(context, p, Data(means), Data(map));
    });
  }
  return transpose(transpose(map, 2, 3), 1, 2);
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
    run_em<decltype(zero)>(
        context, {n, d, k, max_iter, tol, floor, full, Data(points), address(used, points),
                  Data(weights), Data(means), Data(covariances)});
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
// In torch's operators this would take as long as pooling a batch.
bool are_valid_rois(Tensor rois, int64_t images) {
  rois = dense(rois, rois, {rois.size(0), 5});
  bool valid = true;
  for_dtype(rois, [&](auto zero) {
    const decltype(zero)* roi = Data(rois);
    for (int64_t left = rois.size(0); valid && left > 0; --left, roi += 5) {
      valid = std::all_of(roi, roi + 5, [](auto value) { return std::isfinite(value); }) &&
              roi[0] >= 0 && roi[0] < images && roi[0] == std::floor(roi[0]);
    }
  });
  return valid;
}

STABLE_TORCH_LIBRARY_IMPL(fsda, CPU, library) {
  library.impl("are_valid_rois", TORCH_BOX(&are_valid_rois));
#endif
  library.impl("region_means", TORCH_BOX(&region_means));
  library.impl("spread_means", TORCH_BOX(&spread_means));
  library.impl("lloyd", TORCH_BOX(&lloyd));
  library.impl("em", TORCH_BOX(&em));
  library.impl("mmd", TORCH_BOX(&mmd));
}

}  // namespace
}  // namespace fsda
