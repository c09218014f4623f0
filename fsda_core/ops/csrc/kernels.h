// What a backend implements: cpu/ and cuda/ each define all of it, for float and double. Arrays are
// dense, row-major and on the backend's device. The Python wrappers define what the ops mean.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define FSDA_SHARED __host__ __device__
#else
#define FSDA_SHARED
#endif

namespace fsda {

class Context {
 public:
  void* stream = nullptr;  // a cudaStream_t

  // Not initialised, and valid until the op returns.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }

 private:
  virtual void* allocate(int64_t bytes) = 0;
};

// The cells of one box. The far edges are exclusive.
struct Region {
  int box, image, left, top, right, bottom;

  FSDA_SHARED int64_t area() const { return int64_t(right - left) * (bottom - top); }
};

struct Pooling {
  int64_t images, height, width, channels, count;
  const void* rois;  // [count,5]
  bool double_rois;
  double scale;

  // Neither empty nor off the map, whatever the box holds.
  FSDA_SHARED Region region(int box) const {
    return double_rois ? region(box, static_cast<const double*>(rois))
                       : region(box, static_cast<const float*>(rois));
  }

  template <class T>
  FSDA_SHARED Region region(int box, const T* all) const {
    const auto clip = [](T value, int low, int high) {
      return value > high ? high : value > low ? int(value) : low;
    };
    const T *roi = all + 5 * int64_t(box), s = scale;
    const int left = clip(roi[1] * s, 0, width - 1), top = clip(roi[2] * s, 0, height - 1);
    const int right = clip(std::ceil(roi[3] * s), left + 1, width);
    const int bottom = clip(std::ceil(roi[4] * s), top + 1, height);
    return {box, clip(roi[0], 0, images - 1), left, top, right, bottom};
  }
};

// Padded points come with the number of leading rows that are real, which only the device knows.
FSDA_SHARED inline int64_t rows_in_use(int64_t rows, const int64_t* used) {
  return !used || *used > rows ? rows : *used < 1 ? 1 : *used;
}

template <class T>
struct Lloyd {
  int64_t n, d, k, max_iter;
  double tol;
  const T* points;      // [n,d]
  const int64_t* used;  // [1] or null
  T* centers;           // [k,d]: the start, then the result
  int64_t* labels;      // [n]
  T* inertia;           // [1]
};

template <class T>
struct Em {
  int64_t n, d, k, max_iter;
  double tol, variance_floor;
  bool full;
  const T* points;      // [n,d]
  const int64_t* used;  // [1] or null
  T* weights;           // [k]
  T* means;             // [k,d]: the start, then the result
  T* covariances;       // [k,d] or, if full, [k,d,d]
};

template <class T>
struct Mmd {
  int64_t sizes[2], d, bandwidth_count;
  const T* sets[2];        // [size,d], neither empty
  const int64_t* used[2];  // [1] or null
  const T* bandwidths;
  // If positive, the bandwidths are multiples of the mean squared distance, but at least of this.
  double min_unit;
  T* value;         // [1]
  T* gradients[2];  // of the value in each set; null if not wanted
};

// [images,height,width,channels] -> [count,channels]
template <class T>
void pool_regions(Context& context, const Pooling& pooling, const T* map, T* means);

// The adjoint of pool_regions.
template <class T>
void spread_regions(Context& context, const Pooling& pooling, const T* means, T* map);

template <class T>
void run_lloyd(Context& context, Lloyd<T> problem);

template <class T>
void run_em(Context& context, Em<T> problem);

template <class T>
void run_mmd(Context& context, Mmd<T> problem);

constexpr double kLogTwoPi = 1.8378770664093453;

FSDA_SHARED inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace fsda
