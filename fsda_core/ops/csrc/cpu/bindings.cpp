// torch's threads, and checks and allocation for step_kernels.h.
#include <atomic>

#include "../tensors.h"
#include "parallel.h"
#include "step_kernels.h"

namespace fsda {

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  // Tasks differ in cost, so each thread takes the next that is left.
  std::atomic<int64_t> next{0};
  torch::stable::parallel_for(0, count, 1, [&](int64_t, int64_t) {
    for (int64_t index = next++; index < count; index = next++) task(index);
  });
}

namespace {

template <class Body>
void for_storage(const Tensor& x, Body body) {
  STD_TORCH_CHECK(x.numel() > 0, "fsda: an input is empty");
  if (x.scalar_type() == ScalarType::BFloat16) return body(Bfloat16{});
  STD_TORCH_CHECK(x.scalar_type() == ScalarType::Float, "fsda: expected float32 or bfloat16");
  body(float{});
}

// [N,C,H,W], as rows of channels in memory.
Tensor by_pixels(const Tensor& x) {
  STD_TORCH_CHECK(x.dim() == 4 && x.numel() > 0, "fsda: expected a batch of maps");
  return torch::stable::contiguous(x, torch::headeronly::MemoryFormat::ChannelsLast);
}

// Keeps the tensors alive that a Normalization points into.
struct NormalizationInputs {
  Tensor x;
  std::vector<Tensor> vectors;
  Normalization norm;

  NormalizationInputs(const Tensor& input, std::initializer_list<Tensor> per_channel, double eps,
                      int64_t activation)
      : x(by_pixels(input)) {
    const int64_t c = x.size(1);
    for (const Tensor& vector : per_channel)
      vectors.push_back(dense(vector, x, ScalarType::Float, {c}));
    norm = {x.numel() / c,          c,
            Activation(activation), Data(vectors[0]),
            Data(vectors[1]),       Data(vectors[2]),
            Data(vectors[3]),       eps};
  }
};

std::tuple<Tensor, Tensor> moments(Tensor x) {
  x = by_pixels(x);
  const int64_t c = x.size(1);
  Tensor mean = new_empty(x, {c}, ScalarType::Float),
         variance = new_empty(x, {c}, ScalarType::Float);
  for_storage(x, [&](auto zero) {
    channel_moments<decltype(zero)>(x.numel() / c, c, Data(x), Data(mean), Data(variance));
  });
  return {mean, variance};
}

Tensor normalize(Tensor x, Tensor mean, Tensor variance, Tensor weight, Tensor bias, double eps,
                 int64_t activation) {
  const NormalizationInputs in(x, {mean, variance, weight, bias}, eps, activation);
  Tensor y = torch::stable::empty_like(in.x);
  for_storage(x,
              [&](auto zero) { normalize_forward<decltype(zero)>(in.norm, Data(in.x), Data(y)); });
  return y;
}

std::tuple<Tensor, Tensor, Tensor> normalize_gradients(Tensor dy, Tensor x, Tensor mean,
                                                       Tensor variance, Tensor weight, Tensor bias,
                                                       double eps, int64_t activation,
                                                       bool of_batch) {
  const NormalizationInputs in(x, {mean, variance, weight, bias}, eps, activation);
  STD_TORCH_CHECK(dy.sizes().equals(x.sizes()) && dy.scalar_type() == x.scalar_type(),
                  "fsda: the gradient does not fit the input");
  dy = by_pixels(dy);
  Tensor dx = torch::stable::empty_like(in.x);
  Tensor dweight = new_empty(weight, weight.sizes()), dbias = new_empty(bias, bias.sizes());
  for_storage(x, [&](auto zero) {
    normalize_backward<decltype(zero)>(in.norm, of_batch, Data(in.x), Data(dy), Data(dx),
                                       Data(dweight), Data(dbias));
  });
  return {dx, dweight, dbias};
}

std::tuple<Tensor, Tensor> depthwise_gradients(Tensor x, Tensor weight, Tensor dy, int64_t stride,
                                               int64_t padding) {
  STD_TORCH_CHECK(stride > 0, "fsda: the stride must be positive");
  const int64_t size = weight.size(2);
  const Depthwise conv{x.size(0), x.size(1), x.size(2), dy.size(1), dy.size(2),
                       x.size(3), size,      stride,    padding};
  x = dense(x, x, {conv.images, conv.height, conv.width, conv.channels});
  dy = dense(dy, x, {conv.images, conv.rows, conv.columns, conv.channels});
  weight = dense(weight, x, ScalarType::Float, {conv.channels, 1, size, size});
  Tensor dx = new_empty(x, x.sizes()), dweight = new_empty(weight, weight.sizes());
  for_storage(x, [&](auto zero) {
    depthwise_backward<decltype(zero)>(conv, Data(x), Data(weight), Data(dy), Data(dx),
                                       Data(dweight));
  });
  return {dx, dweight};
}

STABLE_TORCH_LIBRARY_IMPL(fsda, CPU, library) {
  library.impl("moments", TORCH_BOX(&moments));
  library.impl("normalize", TORCH_BOX(&normalize));
  library.impl("normalize_gradients", TORCH_BOX(&normalize_gradients));
  library.impl("depthwise_gradients", TORCH_BOX(&depthwise_gradients));
}

}  // namespace
}  // namespace fsda
