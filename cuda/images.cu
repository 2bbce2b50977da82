// Between images and the grid. The 2D FFT is two 1D ones with a transposition between
// them, which is faster than cuFFT's own, and skips the rows that are not in the image.
#include "gridding.cuh"
#include "pairs.cuh"
#include "row_fft.cuh"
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

// One row of a lane's image, or of its pair of images.
struct ImageRow {
  float* parts[2];  // null for an absent one
  float gains[2];
  int step;
  int2 span;
  float row_correction, fill;
  const float* column_corrections;

  __device__ ImageRow(const Gridding& gridding, const Images& images, int lane, int y)
      : step(images.paired ? 1 : 2),
        span(images.spans ? images.spans[y] : make_int2(0, gridding.image_columns)),
        row_correction(gridding.corrections[y]),
        fill(images.fill),
        column_corrections(gridding.corrections + gridding.image_rows) {
#pragma unroll
    for (int part = 0; part < 2; part++) {
      const int plane = 2 * lane + part;
      const int64_t pixel = (int64_t(images.paired ? plane : lane) * gridding.image_rows + y) * gridding.image_columns;
      parts[part] = plane < images.planes ? images.data + (images.paired ? pixel : 2 * pixel + part) : nullptr;
      gains[part] = plane < images.planes ? images.scales.after(plane) : 0.f;
    }
  }
  __device__ void store(int x, float2 value, float gain) const {
    const float2 corrected = value * (row_correction * __ldg(column_corrections + x));
    const bool clipped = x < span.x || x >= span.y;
    if (parts[0]) parts[0][x * step] = clipped ? fill : corrected.x * gain * gains[0];
    if (parts[1]) parts[1][x * step] = clipped ? fill : corrected.y * gain * gains[1];
  }
};

// Takes the images out of the transformed rows. Grid: (rows, pieces of a row, lanes).
extern "C" __global__ void __launch_bounds__(THREADS) crop(Gridding gridding, const float2* __restrict__ halfway, Images images) {
  const int y = blockIdx.x, x = blockIdx.y * THREADS + threadIdx.x, lane = blockIdx.z;
  if (x >= gridding.image_columns) return;
  const float2 value = halfway[gridding.halfway(lane, y, cell_of(x, gridding.image_columns, gridding.columns))];
  ImageRow(gridding, images, lane, y).store(x, value, images.gain);
}

// `keep_rows`, the inverse FFT along the rows and `crop` in one. A block takes 1, 2 or 4 neighbouring rows,
// which share the grid's sectors. `columns` says which belongs at each place of a row before the FFT.
// Grid: (groups of rows, lanes).
extern "C" __global__ void __launch_bounds__(MAX_FFT_THREADS)
grid_to_images(Gridding gridding, const float2* __restrict__ grid, RowFft fft, const unsigned* __restrict__ columns, int block_rows,
               Images images) {
  constexpr int IN_FLIGHT = 8;
  const int lane = blockIdx.y, first_row = blockIdx.x * block_rows;
  const SharedRow row = {fft.run_bits};

  const int places_per_warp = 32 / block_rows, own_row = threadIdx.x % 32 / places_per_warp, step = blockDim.x / block_rows;
  const int own_y = min(first_row + own_row, gridding.image_rows - 1);
  const float2* cells = grid + gridding.cell(lane, cell_of(own_y, gridding.image_rows, gridding.rows), 0);
  for (int start = threadIdx.x / 32 * places_per_warp + threadIdx.x % places_per_warp; start < gridding.columns; start += IN_FLIGHT * step) {
    float2 values[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      values[i] = __ldcg(cells + uint64_t(columns[min(start + i * step, gridding.columns - 1)]) * unsigned(gridding.rows));
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (start + i * step < gridding.columns) row[own_row * gridding.columns + start + i * step] = swapped(values[i]);
  }

  transform_reordered(fft);

  for (int i = 0; i < min(block_rows, gridding.image_rows - first_row); i++) {
    const ImageRow out(gridding, images, lane, first_row + i);
#pragma unroll 4
    for (int x = threadIdx.x; x < gridding.image_columns; x += blockDim.x)
      out.store(x, swapped(row[i * gridding.columns + cell_of(x, gridding.image_columns, gridding.columns)]), images.gain);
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
