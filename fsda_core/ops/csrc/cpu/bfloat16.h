// Activations are stored as float or Bfloat16, and computed with as float.
#pragma once

#include "vector_math.h"

namespace fsda {

struct Bfloat16 {
  uint16_t bits;
};

inline float widen(float x) { return x; }
inline float widen(Bfloat16 x) { return bit_cast<float>(uint32_t(x.bits) << 16); }
inline void store(float x, float& to) { to = x; }

// Ties go to even. The NaNs of arithmetic and of bfloat16 have no low bits to carry, so they stay.
inline void store(float x, Bfloat16& to) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  to.bits = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace fsda
