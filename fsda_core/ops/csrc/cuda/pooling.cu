// Small boxes are summed directly, and large ones through a summed-area table of doubles, as on the
// CPU. Only the device knows the boxes, so it makes that choice, and each direction is one launch.
#include "common.cuh"

namespace fsda {
namespace {

constexpr int kSmallArea = 32;
constexpr int kAtOnce = 8;  // values that a thread loads before it uses any, to hide their latency
constexpr int kSpan = 16;   // cells of a row whose gradients a thread sums together

struct Image {
  int first, count;  // its boxes in `listed`
  bool by_table;
};

struct Survey {
  Pooling p;
  Image* images;
  Region* listed;  // [count], by image and in their order
  double* table;   // the map's shape

  Survey(Context& context, const Pooling& p) : p(p) {
    const int64_t values = p.images * p.height * p.width * p.channels;
    table = context.scratch<double>(values);
    images = context.scratch<Image>(p.images);
    listed = context.scratch<Region>(p.count);
  }

  __device__ int64_t cell(int64_t image, int64_t y, int64_t x) const {
    return ((image * p.height + y) * p.width + x) * p.channels;
  }

  // A block for each image, which goes by table if its large boxes cover more than `most` cells.
  // Returns whether any image does.
  __device__ bool list_boxes(double most) const {
    const int first = p.count * threadIdx.x / kThreads,
              end = p.count * (threadIdx.x + 1) / kThreads;
    for (int image = blockIdx.x; image < p.images; image += gridDim.x) {
      int earlier = 0, own = 0;
      double large = 0;
      for (int box = first; box < end; ++box) {
        const Region region = p.region(box);
        earlier += region.image < image;
        own += region.image == image;
        large += region.image == image && region.area() > kSmallArea ? region.area() : 0;
      }
      const Share share = block_scan(own);
      const Image found{block_scan(earlier).total, share.total, block_sum(large) > most};
      if (threadIdx.x == 0) images[image] = found;
      for (int box = first, place = found.first + share.before; own && box < end; ++box) {
        if (const Region region = p.region(box); region.image == image) listed[place++] = region;
      }
    }
    grid_sync();
    int tables = 0;
    for (int image = threadIdx.x; image < p.images; image += kThreads) {
      tables += images[image].by_table;
    }
    return block_scan(tables).total > 0;
  }

  // Running sums along the rows or down the columns. A thread for each line and channel.
  template <class From, class To>
  __device__ void accumulate(bool down, const From* from, To* to) const {
    const int64_t lines = down ? p.width : p.height, length = down ? p.height : p.width;
    const int64_t step = down ? cell(0, 1, 0) : p.channels, each = lines * p.channels;
    for (int64_t index = grid_thread(); index < p.images * each; index += grid_threads()) {
      const int64_t image = index / each, line = index % each / p.channels;
      if (!images[image].by_table) continue;
      const int64_t start = cell(image, down ? 0 : line, down ? line : 0) + index % p.channels;
      double sum = 0;
      for (int64_t i = 0; i < length; i += kAtOnce) {
        From values[kAtOnce];
        for (int u = 0; u < kAtOnce; ++u)
          values[u] = i + u < length ? from[start + (i + u) * step] : 0;
        for (int u = 0; u < kAtOnce; ++u) {
          if (i + u < length) to[start + (i + u) * step] = sum += values[u];
        }
      }
    }
    grid_sync();
  }
};

template <class T>
struct Pool : Survey {
  const T* map;
  T* means;

  __device__ void run() const {
    if (list_boxes(0)) {
      accumulate(false, map, table);
      accumulate(true, table, table);
    }
    // A warp for each box. A lane has kAtOnce channels, a warp apart.
    for (int64_t box = grid_thread() / kWarp; box < p.count; box += grid_threads() / kWarp) {
      const Region region = p.region(box);
      for (int64_t c = threadIdx.x % kWarp; c < p.channels; c += kAtOnce * kWarp) {
        T sums[kAtOnce] = {};
        if (region.area() <= kSmallArea || !look_up(region, c, sums)) add_up(region, c, sums);
        for (int u = 0; u < kAtOnce; ++u) {
          if (c + u * kWarp < p.channels) {
            means[box * p.channels + c + u * kWarp] = sums[u] / region.area();
          }
        }
      }
    }
  }

  // Returns whether all are finite. If not, the cause may lie outside the box.
  __device__ bool look_up(const Region& r, int64_t c, T (&sums)[kAtOnce]) const {
    bool finite = true;
    for (int u = 0; u < kAtOnce; ++u, c += kWarp) {
      const auto corner = [&](int y, int x) {
        return y && x && c < p.channels ? table[cell(r.image, y - 1, x - 1) + c] : 0;
      };
      sums[u] = (corner(r.bottom, r.right) - corner(r.bottom, r.left)) -
                (corner(r.top, r.right) - corner(r.top, r.left));
      finite &= std::isfinite(sums[u]);
    }
    return finite;
  }

  __device__ void add_up(const Region& r, int64_t c, T (&sums)[kAtOnce]) const {
    for (T& sum : sums) sum = 0;
    for (int y = r.top; y < r.bottom; ++y) {
      T row[kAtOnce] = {};
      for (int x = r.left; x < r.right; ++x) {
        const T* values = map + cell(r.image, y, x) + c;
        for (int u = 0; u < kAtOnce; ++u)
          row[u] += c + u * kWarp < p.channels ? values[u * kWarp] : 0;
      }
      for (int u = 0; u < kAtOnce; ++u) sums[u] += row[u];
    }
  }
};

template <class T>
struct Spread : Survey {
  const T* means;
  T* map;

  FSDA_SHARED int64_t spans() const { return p.images * p.height * ceil_div(p.width, kSpan); }

  __device__ void run() const {
    const bool tables = list_boxes(16 * p.height * p.width);
    each_span([this](int image, int y, int x) {
      images[image].by_table ? gather<true>(image, y, x, table) : gather<false>(image, y, x, map);
    });
    if (!tables) return;
    grid_sync();
    accumulate(false, table, table);
    accumulate(true, table, table);
    // A value that is not finite reaches the table's last cell, and cells outside its box.
    each_span([this](int image, int y, int x) {
      if (!images[image].by_table) return;
      const double* last = table + cell(image, p.height - 1, p.width - 1);
      if (!std::isfinite(block_sum(last, p.channels))) return gather<false>(image, y, x, map);
      const int64_t end = cell(image, y, x + kSpan < p.width ? x + kSpan : p.width);
      for (int64_t i = cell(image, y, x) + threadIdx.x; i < end; i += kThreads) map[i] = table[i];
    });
  }

  // A block for each.
  template <class Body>
  __device__ void each_span(Body body) const {
    const int across = ceil_div(p.width, kSpan), height = p.height;
    for (int span = blockIdx.x; span < spans(); span += gridDim.x) {
      body(span / across / height, span / across % height, span % across * kSpan);
    }
  }

  // A box adds its share to its cells, or with alternating signs to its corners.
  template <bool corners>
  __device__ static int weight(int at, int low, int high) {
    return corners ? (at == low) - (at == high) : at >= low && at < high;
  }

  // A thread for each channel. The block first picks the boxes that touch the span.
  template <bool corners, class Sum>
  __device__ void gather(int image, int y, int x, Sum* to) const {
    __shared__ struct {
      int box, left, right;
      T share;
    } picked[kThreads];
    const Image boxes = images[image];
    for (int64_t c = threadIdx.x; c - threadIdx.x < p.channels; c += kThreads) {
      Sum sums[kSpan] = {};
      for (int i = threadIdx.x; i - int(threadIdx.x) < boxes.count; i += kThreads) {
        const Region r = i < boxes.count ? listed[boxes.first + i] : Region{};
        const int sign = weight<corners>(y, r.top, r.bottom);
        const bool touches = sign && (corners ? weight<false>(r.left, x, x + kSpan) ||
                                                    weight<false>(r.right, x, x + kSpan)
                                              : r.left < x + kSpan && r.right > x);
        const Share pick = block_scan(touches);
        if (touches) picked[pick.before] = {r.box, r.left - x, r.right - x, T(sign) / r.area()};
        __syncthreads();
        for (int first = 0; first < pick.total && c < p.channels; first += kAtOnce) {
          T terms[kAtOnce];
          for (int u = 0; u < kAtOnce; ++u) {
            terms[u] = first + u < pick.total ? means[picked[first + u].box * p.channels + c] : 0;
          }
          for (int u = 0; u < kAtOnce; ++u) {
            if (terms[u] == 0) continue;  // as all of the padding's are
            const auto box = picked[first + u];
            const Sum term = terms[u] * box.share;
            for (int v = 0; v < kSpan; ++v) {
              const int side = weight<corners>(v, box.left, box.right);
              if (side) sums[v] += side > 0 ? term : -term;
            }
          }
        }
      }
      for (int v = 0; v < kSpan; ++v) {
        if (x + v < p.width && c < p.channels) to[cell(image, y, x + v) + c] = sums[v];
      }
    }
  }
};

}  // namespace

template <class T>
void pool_regions(Context& context, const Pooling& p, const T* map, T* means) {
  const int64_t threads = std::max(p.count * kWarp, p.images * p.height * p.channels);
  launch_phases(context, Pool<T>{Survey(context, p), map, means}, threads);
}

template <class T>
void spread_regions(Context& context, const Pooling& p, const T* means, T* map) {
  const Spread<T> spread{Survey(context, p), means, map};
  launch_phases(context, spread, spread.spans() * kThreads);
}

template void pool_regions(Context&, const Pooling&, const float*, float*);
template void pool_regions(Context&, const Pooling&, const double*, double*);
template void spread_regions(Context&, const Pooling&, const float*, float*);
template void spread_regions(Context&, const Pooling&, const double*, double*);

}  // namespace fsda
