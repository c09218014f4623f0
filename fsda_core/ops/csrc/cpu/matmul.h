// Products of tiles that fit the cache. torch's BLAS is reachable too, but a call for each tile
// allocates, and costs more than the tile at the sizes of training.
#pragma once

#include <algorithm>
#include <array>

#include "vector_math.h"

namespace fsda {

// Matrices' rows and columns are padded to multiples of 16, which every vector width divides.
inline int64_t padded(int64_t size) { return (size + 15) / 16 * 16; }

// An odd number of those keeps the rows of a matrix from sharing the same few cache sets.
inline int64_t row_stride(int64_t size) { return padded(size) | 16; }

template <class T>
struct Strided {
  const T* data;
  int64_t row, column;  // the steps along each
};

// Four rows and `vectors` vectors of the product, held in registers.
template <int vectors, class T>
inline void multiply_add_block(int64_t inner, Strided<T> a, const T* b, int64_t b_row, T* c,
                               int64_t c_row) {
  using S = Simd<T>;
  typename S::Vector sums[4][vectors] = {};
  for (int64_t p = 0; p < inner; ++p) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      const auto part = S::load(b + p * b_row + v * S::lanes);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) sums[i][v] += a.data[i * a.row + p * a.column] * part;
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      T* to = c + i * c_row + v * S::lanes;
      S::store(to, S::load(to) + sums[i][v]);
    }
  }
}

// c [rows,columns] += a [rows,inner] b [inner,columns]. It may touch the padding after `rows`.
template <class T>
void multiply_add(int64_t rows, int64_t columns, int64_t inner, Strided<T> a, const T* b,
                  int64_t b_row, T* c, int64_t c_row) {
  constexpr int wide = kVectorBytes == 64 ? 4 : 2;  // half of the registers
  const std::array blocks{multiply_add_block<1, T>, multiply_add_block<2, T>,
                          multiply_add_block<3, T>, multiply_add_block<4, T>};
  for (int64_t j = 0; j < columns; j += wide * Simd<T>::lanes) {
    const auto block = blocks[std::min<int64_t>(wide, (columns - j) / Simd<T>::lanes) - 1];
    for (int64_t i = 0; i < rows; i += 4) {
      block(inner, {a.data + i * a.row, a.row, a.column}, b + j, b_row, c + i * c_row + j, c_row);
    }
  }
}

}  // namespace fsda
