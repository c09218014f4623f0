// Kernels that shorten a training step on the CPU, and have no CUDA twin.
#pragma once

#include <cstdint>

#include "bfloat16.h"

namespace fsda {

enum class Activation : int64_t { identity, relu, silu };

// y = activation((x - mean) / deviation * weight + bias)
// x is [rows,channels], of float or Bfloat16.
struct Normalization {
  int64_t rows, channels;
  Activation activation;
  const float *mean, *variance, *weight, *bias;
  double eps;
};

// The variance is the biased one.
template <class T>
void channel_moments(int64_t rows, int64_t channels, const T* x, float* mean, float* variance);

template <class T>
void normalize_forward(const Normalization& norm, const T* x, T* y);

// `of_batch`: the mean and variance are those of x, and pass gradient to it.
template <class T>
void normalize_backward(const Normalization& norm, bool of_batch, const T* x, const T* dy, T* dx,
                        float* dweight, float* dbias);

// A square convolution of each channel alone, from [images,height,width,channels] to
// [images,rows,columns,channels].
struct Depthwise {
  int64_t images, height, width, rows, columns, channels, size, stride, padding;
};

// The weight is [channels,size,size].
template <class T>
void depthwise_backward(const Depthwise& conv, const T* x, const float* weight, const T* dy, T* dx,
                        float* dweight);

}  // namespace fsda
