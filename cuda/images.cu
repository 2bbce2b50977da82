// Between images and the grid. The 2D FFT is two of cuFFT's 1D ones with a transposition between
// them, which is faster than its own, and skips the rows that are not in the image.
#include "gridding.cuh"
#include "pairs.cuh"
#include "stack.cuh"

constexpr int TILE = 32;

// The grid's origin is the image's middle. A cell outside the image gives `pixels` or more.
__device__ inline int cell_of(int pixel, int pixels, int cells) { return pixel - pixels / 2 + (pixel < pixels / 2 ? cells : 0); }
__device__ inline int pixel_of(int cell, int pixels, int cells) { return (cell + pixels / 2) % cells; }

// Moves a tile of `lines × length` values that are read along the lines and written across them.
// Grid: (tiles along a line, tiles across, lanes).
template <class Read, class Write>
__device__ inline void transpose(int lines, int length, Read read, Write write) {
  __shared__ float2 tile[TILE][TILE + 1];
  constexpr int ROWS = THREADS / TILE;
  const int first_line = blockIdx.y * TILE, first = blockIdx.x * TILE, inner = threadIdx.x % TILE;
#pragma unroll
  for (int i = 0; i < TILE / ROWS; i++) {
    const int outer = threadIdx.x / TILE + i * ROWS;
    if (first_line + outer < lines && first + inner < length) tile[outer][inner] = read(first_line + outer, first + inner);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < TILE / ROWS; i++) {
    const int outer = threadIdx.x / TILE + i * ROWS;
    if (first_line + inner < lines && first + outer < length) write(first_line + inner, first + outer, tile[inner][outer]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
keep_rows(Gridding gridding, const float2* __restrict__ grid, float2* __restrict__ halfway) {
  transpose(
      gridding.columns, gridding.image_rows,
      [&](int x, int y) { return grid[gridding.cell(blockIdx.z, cell_of(y, gridding.image_rows, gridding.rows), x)]; },
      [&](int x, int y, float2 value) { halfway[gridding.halfway(blockIdx.z, y, x)] = value; });
}

extern "C" __global__ void __launch_bounds__(THREADS)
pad_rows(Gridding gridding, const float2* __restrict__ halfway, float2* __restrict__ grid) {
  transpose(
      gridding.rows, gridding.columns,
      [&](int row, int x) {
        const int y = pixel_of(row, gridding.image_rows, gridding.rows);
        return y < gridding.image_rows ? halfway[gridding.halfway(blockIdx.z, y, x)] : make_float2(0.f, 0.f);
      },
      [&](int row, int x, float2 value) { grid[gridding.cell(blockIdx.z, row, x)] = value; });
}

// Contiguous images: complex ones, or real ones in pairs.
struct Images {
  float* data;
  const int2* spans;  // the columns of each row inside the clip circle; null for no clipping
  Scales scales;
  int planes;  // real and imaginary parts in all
  int paired;
  float gain, fill;
};

// Takes the images out of the transformed rows. Grid: (rows, pieces of a row, lanes).
extern "C" __global__ void __launch_bounds__(THREADS) crop(Gridding gridding, const float2* __restrict__ halfway, Images images) {
  const int y = blockIdx.x, x = blockIdx.y * THREADS + threadIdx.x, lane = blockIdx.z;
  const int rows = gridding.image_rows, columns = gridding.image_columns;
  if (x >= columns) return;
  const float2 value = halfway[gridding.halfway(lane, y, cell_of(x, columns, gridding.columns))];
  const bool clipped = images.spans && (x < images.spans[y].x || x >= images.spans[y].y);
#pragma unroll
  for (int part = 0; part < 2; part++) {
    const int plane = 2 * lane + part;
    if (plane >= images.planes) return;
    const int64_t pixel = (int64_t(images.paired ? plane : lane) * rows + y) * columns + x;
    const float corrected = (part ? value.y : value.x) * gridding.correction(y, x);
    images.data[images.paired ? pixel : 2 * pixel + part] = clipped ? images.fill : corrected * images.gain * images.scales.after(plane);
  }
}

// Pads the rows of images with zeros. Complex ones come as real ones twice as wide.
// Grid: (rows, pieces of a padded row, lanes).
extern "C" __global__ void __launch_bounds__(THREADS)
embed(Gridding gridding, Stack images, int paired, Scales scales, float2* __restrict__ halfway) {
  const int y = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x, lane = blockIdx.z;
  if (column >= gridding.columns) return;
  const int x = pixel_of(column, gridding.image_columns, gridding.columns);
  float parts[2] = {};
#pragma unroll
  for (int part = 0; part < 2; part++) {
    const int slice = paired ? 2 * lane + part : lane;
    if (slice < images.slices && x < gridding.image_columns)
      parts[part] = AnyReader::at(images, images.row(slice, y), paired ? x : 2 * x + part) * scales.before(slice) * gridding.correction(y, x);
  }
  halfway[gridding.halfway(lane, y, column)] = make_float2(parts[0], parts[1]);
}
