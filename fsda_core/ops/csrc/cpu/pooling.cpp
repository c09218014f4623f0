// An image whose boxes cover it many times over goes through a summed-area table, so that it never
// costs more than a few passes over the map and four cells a box. The table is of doubles, as its
// corners nearly cancel. In other images, and where a value is not finite and the table would carry
// it to other boxes, the cells are summed directly.
#include <memory>
#include <numeric>

#include "parallel.h"
#include "vector_math.h"

namespace fsda {
namespace {

// Some channels of one image, and its boxes from the top down.
struct Part {
  const Pooling& p;
  int64_t image, first_channel, end_channel;
  const Region *first_region, *end_region;

  const Region* begin() const { return first_region; }
  const Region* end() const { return end_region; }

  int64_t cell(int64_t y, int64_t x) const {
    return ((image * p.height + y) * p.width + x) * p.channels;
  }

  bool gains_from_table() const {
    int64_t area = 0;
    for (const Region& region : *this) area += region.area();
    return area > 8 * p.height * p.width + 12 * (end() - begin());
  }

  // Calls body(channel, size) for groups of channels. A constant size lets sums stay in registers.
  template <int most, class Body>
  void each_group(Body body) const {
    int64_t c = first_channel;
    for (; c + most <= end_channel; c += most) body(c, std::integral_constant<int, most>());
    for (; c + 16 <= end_channel; c += 16) body(c, std::integral_constant<int, 16>());
    for (; c < end_channel; ++c) body(c, std::integral_constant<int, 1>());
  }
};

template <class Body>
void each_part(const Pooling& p, Body body) {
  std::vector<Region> regions(p.count), sorted(p.count);
  std::vector<int64_t> starts(p.images * p.height + 2);  // a counting sort by line
  const auto line = [&](const Region& region) { return region.image * p.height + region.top; };
  for (int box = 0; box < p.count; ++box) ++starts[line(regions[box] = p.region(box)) + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (const Region& region : regions) sorted[starts[line(region) + 1]++] = region;

  // Whole cells are the quickest to read, so only a few images are cut by channel.
  const int64_t size = 64 * ceil_div(p.channels, 64 * ceil_div(16, p.images));
  const int64_t parts = ceil_div(p.channels, size);
  parallel_for(p.images * parts, [&](int64_t index) {
    const int64_t image = index / parts, channel = index % parts * size;
    const int64_t first = starts[image * p.height], end = starts[(image + 1) * p.height];
    body(Part{p, image, channel, std::min(channel + size, p.channels), sorted.data() + first,
              sorted.data() + end});
  });
}

// [height + 1,width + 1,size]
template <int size>
class Table {
 public:
  explicit Table(const Pooling& p) : p(p), values(new double[count()]) {}

  double* at(int64_t y, int64_t x) { return &values[(y * (p.width + 1) + x) * size]; }
  void clear(int64_t rows) { std::fill(at(0, 0), at(rows, 0), 0); }

  bool is_finite_at(int64_t y, int64_t x) {
    return std::isfinite(std::accumulate(at(y, x), at(y, x) + size, 0.0));
  }

 private:
  int64_t count() const { return (p.height + 1) * (p.width + 1) * size; }

  const Pooling& p;
  std::unique_ptr<double[]> values;
};

// `size` channels in registers, where a compiler would leave a plain array in memory.
template <class T, int size>
struct Channels {
  static constexpr int lanes = std::min(size, Simd<T>::lanes), count = size / lanes;
  typedef T Vector __attribute__((vector_size(lanes * sizeof(T)), aligned(sizeof(T)), may_alias));
  Vector vectors[count] = {};

  void add(const Channels& other) {
    for (int j = 0; j < count; ++j) vectors[j] += other.vectors[j];
  }
  void add(const T* from) {
    for (int j = 0; j < count; ++j) vectors[j] += ((const Vector*)from)[j];
  }
  void scale(T factor) {
    for (int j = 0; j < count; ++j) vectors[j] *= factor;
  }
  void add_to(T* to) const {
    for (int j = 0; j < count; ++j) ((Vector*)to)[j] += vectors[j];
  }
  void store(T* to) const {
    for (int j = 0; j < count; ++j) ((Vector*)to)[j] = vectors[j];
  }
};

template <class T>
constexpr int kInRegisters = 8 * Simd<T>::lanes;

template <class T>
void pool_directly(const Part& part, const T* map, T* means) {
  const int64_t channels = part.p.channels;
  for (const Region region : part) {
    const T share = T(1) / region.area();
    part.each_group<kInRegisters<T>>([&](int64_t c, auto size) {
      Channels<T, size> sum;
      for (int y = region.top; y < region.bottom; ++y) {
        Channels<T, size> row;  // summing by rows keeps a large box's rounding small
        const T* cell = map + part.cell(y, region.left) + c;
        for (int x = region.left; x < region.right; ++x, cell += channels) {
          row.add(cell);
        }
        sum.add(row);
      }
      sum.scale(share);
      sum.store(means + region.box * channels + c);
    });
  }
}

template <class T>
void spread_directly(const Part& part, const T* means, T* map) {
  const Pooling p = part.p;
  int64_t cleared = 0;  // rows; each just before its first box, so that it is still in the cache
  const auto clear_down_to = [&](int64_t y) {
    const int64_t size = part.end_channel - part.first_channel;
    const int64_t at_once = size == p.channels ? p.width : 1;
    for (; cleared < y; ++cleared) {
      for (int64_t x = 0; x < p.width; x += at_once) {
        std::fill_n(map + part.cell(cleared, x) + part.first_channel, at_once * size, 0);
      }
    }
  };
  for (const Region region : part) {
    clear_down_to(region.bottom);
    const T share = T(1) / region.area();
    part.each_group<kInRegisters<T>>([&](int64_t c, auto size) {
      Channels<T, size> term;
      term.add(means + region.box * p.channels + c);
      term.scale(share);
      for (int y = region.top; y < region.bottom; ++y) {
        T* cell = map + part.cell(y, region.left) + c;
        for (int x = region.left; x < region.right; ++x, cell += p.channels) {
          term.add_to(cell);
        }
      }
    });
  }
  clear_down_to(p.height);
}

// These two return whether every value was finite.
template <class T>
bool pool_by_table(const Part& part, const T* map, T* means) {
  const Pooling& p = part.p;
  bool finite = true;
  part.each_group<32>([&](int64_t c, auto size) {
    Table<size> table(p);
    table.clear(1);
    for (int64_t y = 0; y < p.height; ++y) {
      double row[size] = {};
      std::fill_n(table.at(y + 1, 0), size, 0);
      for (int64_t x = 0; x < p.width; ++x) {
        const T* cell = map + part.cell(y, x) + c;
        double *above = table.at(y, x + 1), *sum = table.at(y + 1, x + 1);
        FSDA_SIMD
        for (int j = 0; j < size; ++j) sum[j] = above[j] + (row[j] += cell[j]);
      }
    }
    finite &= table.is_finite_at(p.height, p.width);
    for (const Region& r : part) {
      const double *a = table.at(r.bottom, r.right), *b = table.at(r.bottom, r.left);
      const double *u = table.at(r.top, r.right), *v = table.at(r.top, r.left);
      const double share = 1.0 / r.area();
      T* mean = means + r.box * p.channels + c;
      FSDA_SIMD
      for (int j = 0; j < size; ++j) mean[j] = share * ((a[j] - b[j]) - (u[j] - v[j]));
    }
  });
  return finite;
}

template <class T>
bool spread_by_table(const Part& part, const T* means, T* map) {
  const Pooling& p = part.p;
  bool finite = true;
  part.each_group<32>([&](int64_t c, auto size) {
    Table<size> table(p);
    table.clear(p.height + 1);
    for (const Region& r : part) {
      const T share = T(1) / r.area(), *mean = means + r.box * p.channels + c;
      double term[size];
      for (int j = 0; j < size; ++j) term[j] = share * mean[j];
      add_scaled<double>(size, 1, term, table.at(r.top, r.left));
      add_scaled<double>(size, -1, term, table.at(r.top, r.right));
      add_scaled<double>(size, -1, term, table.at(r.bottom, r.left));
      add_scaled<double>(size, 1, term, table.at(r.bottom, r.right));
    }
    std::fill(table.at(p.height, 0), table.at(p.height + 1, 0), 0);  // holds the columns' sums
    for (int64_t y = 0; y < p.height; ++y) {
      double row[size] = {};
      for (int64_t x = 0; x < p.width; ++x) {
        T* cell = map + part.cell(y, x) + c;
        double *corner = table.at(y, x), *sum = table.at(p.height, x);
        FSDA_SIMD
        for (int j = 0; j < size; ++j) cell[j] = sum[j] += row[j] += corner[j];
      }
    }
    finite &= table.is_finite_at(p.height, p.width - 1);
  });
  return finite;
}

}  // namespace

template <class T>
void pool_regions(Context&, const Pooling& p, const T* map, T* means) {
  each_part(p, [&](const Part& part) {
    if (part.gains_from_table() && pool_by_table(part, map, means)) return;
    pool_directly(part, map, means);
  });
}

template <class T>
void spread_regions(Context&, const Pooling& p, const T* means, T* map) {
  each_part(p, [&](const Part& part) {
    if (part.gains_from_table() && spread_by_table(part, means, map)) return;
    spread_directly(part, means, map);
  });
}

template void pool_regions(Context&, const Pooling&, const float*, float*);
template void pool_regions(Context&, const Pooling&, const double*, double*);
template void spread_regions(Context&, const Pooling&, const float*, float*);
template void spread_regions(Context&, const Pooling&, const double*, double*);

}  // namespace fsda
