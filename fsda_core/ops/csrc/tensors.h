// What the bindings share. They and this file alone know torch, and only through its stable ABI.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <initializer_list>
#include <vector>

namespace fsda {

using torch::headeronly::ScalarType;
using torch::stable::new_empty;
using torch::stable::Tensor;

// A contiguous form of `tensor`, which must be on the device of `like`.
inline Tensor dense(const Tensor& tensor, const Tensor& like, ScalarType type,
                    std::initializer_list<int64_t> shape) {
  const auto sizes = tensor.sizes();
  STD_TORCH_CHECK(std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end()),
                  "fsda: an argument has the wrong shape");
  STD_TORCH_CHECK(tensor.scalar_type() == type, "fsda: an argument has the wrong dtype");
  STD_TORCH_CHECK(tensor.device() == like.device(), "fsda: the arguments' devices differ");
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

inline Tensor dense(const Tensor& tensor, const Tensor& like,
                    std::initializer_list<int64_t> shape) {
  return dense(tensor, like, like.scalar_type(), shape);
}

// Converts to a pointer of whichever type the kernel asks for.
struct Data {
  void* address;

  explicit Data(const Tensor& tensor) : address(tensor.numel() ? tensor.data_ptr() : nullptr) {}

  template <class T>
  operator T*() const {
    return static_cast<T*>(address);
  }
};

// Calls `body` with a float or a double.
template <class Body>
void for_dtype(const Tensor& tensor, Body body) {
  if (tensor.scalar_type() == ScalarType::Double) return body(double{});
  STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float, "fsda: expected float32 or float64");
  body(float{});
}

}  // namespace fsda
