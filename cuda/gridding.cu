// Between samples and the grid, which is complex [lane][column][row]. Samples on their way to it
// are [sample][lane], so that one load and one set of weights serve every lane.
#include "gridding.cuh"

// As in crates/fourier/src/cuda/bins.rs: the side of a bin in cells, and the longest list of a bin or piece.
constexpr int SIDE = 4, PIECE = 128;
constexpr int GATHER_THREADS = 128;

// Some entries of `order` for a bin, or for a split bin, its pieces.
struct Run {
  unsigned bin, start, end;
};

struct Bins {
  const unsigned* order;   // the samples, by the bin of their first cell; bins go down, then across
  const unsigned* starts;  // where each bin's begin
  const Run* pieces;
  const Run* split;
  unsigned piece_count, split_count;
};

// The samples that reach a bin: up to three runs of `order`, walked as one list.
struct List {
  unsigned total, ends[2], shifts[3];

  __device__ static List of(Run run) { return {run.end - run.start, {~0u, ~0u}, {run.start}}; }
  __device__ static List around(const Bins& bins, unsigned y, unsigned x, unsigned down, unsigned across, int reach) {
    List list = {};
#pragma unroll
    for (int i = 0; i < 3; i++) {
      if (i < reach) {
        const unsigned* after = bins.starts + (x >= i ? x - i : x - i + across) * down + y + 1;
        list.shifts[i] = after[-reach] - list.total;
        list.total += after[0] - after[-reach];
      }
      if (i < 2) list.ends[i] = list.total;
    }
    return list;
  }
  __device__ unsigned sample(const Bins& bins, unsigned at) const {
    return at < total ? bins.order[at + (at >= ends[1] ? shifts[2] : at >= ends[0] ? shifts[1] : shifts[0])] : 0;
  }
};

template <int LANES>
struct alignas(LANES > 1 ? 16 : 8) Sample {
  float2 lanes[LANES];
};

// Four threads fill a bin, each one row of it, and take four samples at a time. A bin whose list is
// long, as where all views cross, or wraps round, is split into pieces that `join` adds up. Every
// cell is written once, in a fixed order of sums, so there is no zeroing and no atomic.
template <int LANES>
__device__ inline void gather(const Gridding& gridding, const Bins& bins, const Sample<LANES>* __restrict__ samples,
                              float2* __restrict__ grid, float2* __restrict__ partial) {
  // Samples are shared in words of 16 bytes at most. A gap after 8 slots spreads the bins over the banks.
  constexpr int WORD = LANES > 1 ? 2 : 1, SLOTS = GATHER_THREADS * 9 / 8;
  __shared__ Sample<WORD> values[LANES / WORD][SLOTS];
  __shared__ Taps taps[SLOTS];
  __shared__ float4 by_columns[SLOTS];

  const int row = threadIdx.x % SIDE, slot = threadIdx.x + threadIdx.x / 8, first_slot = slot - row;
  const unsigned down = gridding.rows / SIDE, across = gridding.columns / SIDE;
  const unsigned turn = blockIdx.x * (GATHER_THREADS / SIDE) + threadIdx.x / SIDE;
  const bool is_piece = turn < bins.piece_count;
  const Run run = is_piece ? bins.pieces[turn] : Run{turn - bins.piece_count, 0, 0};
  const unsigned bin_y = run.bin % down, bin_x = run.bin / down;
  const int reach = gridding.stride / SIDE;
  const bool may_be_whole = !is_piece && bin_x < across && bin_y + 1 >= reach;
  List list = may_be_whole ? List::around(bins, bin_y, bin_x, down, across, reach) : List::of(run);
  const bool writes = is_piece || (may_be_whole && list.total <= PIECE);
  if (!writes) list.total = 0;

  float2 sums[SIDE][LANES] = {};
  unsigned next = list.sample(bins, row);
  for (unsigned at = row; __any_sync(~0u, at < list.total); at += SIDE) {
    const unsigned sample = next;
    next = list.sample(bins, at + SIDE);
    Sample<LANES> value = {};
    Taps own = {};
    if (at < list.total) {
      value = samples[sample];
      own = gridding.taps_at(gridding.positions[sample], bin_y * SIDE, bin_x * SIDE);
    }
    __syncwarp();
    taps[slot] = own;
#pragma unroll
    for (int word = 0; word < LANES / WORD; word++) values[word][slot] = reinterpret_cast<Sample<WORD>*>(&value)[word];
    __syncwarp();
    // Four threads share a line of the table, where a thread for each sample would touch four.
    float by_row[SIDE], by_column[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
      const Taps other = taps[first_slot + i];
      by_row[i] = gridding.weight(other.down, row);
      by_column[i] = gridding.weight(other.across, row);
    }
    by_columns[slot] = make_float4(by_column[0], by_column[1], by_column[2], by_column[3]);
    __syncwarp();
    float weights[SIDE][SIDE];
#pragma unroll
    for (int column = 0; column < SIDE; column++) {
      const float4 of_samples = by_columns[first_slot + column];
      weights[column][0] = of_samples.x * by_row[0];
      weights[column][1] = of_samples.y * by_row[1];
      weights[column][2] = of_samples.z * by_row[2];
      weights[column][3] = of_samples.w * by_row[3];
    }
#pragma unroll
    for (int i = 0; i < SIDE; i++)
#pragma unroll
      for (int word = 0; word < LANES / WORD; word++) {
        const Sample<WORD> other = values[word][first_slot + i];
#pragma unroll
        for (int cell = 0; cell < SIDE * WORD; cell++) {
          float2& sum = sums[cell / WORD][word * WORD + cell % WORD];
          sum.x += weights[cell / WORD][i] * other.lanes[cell % WORD].x;
          sum.y += weights[cell / WORD][i] * other.lanes[cell % WORD].y;
        }
      }
  }

  if (!writes) return;
  float2* out = is_piece ? partial + int64_t(turn) * LANES * SIDE * SIDE : grid + gridding.cell(0, bin_y * SIDE, bin_x * SIDE);
  const int64_t column_step = is_piece ? SIDE : gridding.rows, lane_step = is_piece ? SIDE * SIDE : gridding.cell(1, 0, 0);
#pragma unroll
  for (int lane = 0; lane < LANES; lane++)
#pragma unroll
    for (int column = 0; column < SIDE; column++) out[lane * lane_step + column * column_step + row] = sums[column][lane];
}

// Grid: SIDE threads for each piece, then for each bin.
#define GATHER(LANES)                                                                                        \
  extern "C" __global__ void __launch_bounds__(GATHER_THREADS, LANES < 4 ? 8 : 5)                            \
  gather##LANES(Gridding gridding, Bins bins, const Sample<LANES>* samples, float2* grid, float2* partial) { \
    gather(gridding, bins, samples, grid, partial);                                                          \
  }
GATHER(1)
GATHER(2)
GATHER(4)

// In f64, since a cell may have a million terms. Grid: a thread for each cell and lane of the split bins.
extern "C" __global__ void __launch_bounds__(THREADS)
join(Gridding gridding, Bins bins, int lanes, const float2* __restrict__ partial, float2* __restrict__ grid) {
  const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  const int cells = lanes * SIDE * SIDE, cell = at % cells;
  if (at / cells >= bins.split_count) return;
  const Run run = bins.split[at / cells];
  double real = 0., imaginary = 0.;
  for (int64_t piece = run.start; piece < run.end; piece++) {
    const float2 term = partial[piece * cells + cell];
    real += term.x;
    imaginary += term.y;
  }
  const unsigned down = gridding.rows / SIDE;
  grid[gridding.cell(cell / (SIDE * SIDE), run.bin % down * SIDE + cell % SIDE, run.bin / down * SIDE + cell / SIDE % SIDE)] =
      make_float2(real, imaginary);
}

// Turns `count` rows of samples into lanes, with zeros in the others. Grid: pieces of the output.
extern "C" __global__ void __launch_bounds__(THREADS)
interleave(const float2* __restrict__ input, int count, const float* __restrict__ weights, int samples, int lanes,
           float2* __restrict__ output) {
  const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x, sample = at / lanes, lane = at % lanes;
  if (sample >= samples) return;
  const float weight = weights ? weights[sample] : 1.f;
  const float2 value = lane < count ? input[lane * samples + sample] : make_float2(0.f, 0.f);
  output[at] = make_float2(value.x * weight, value.y * weight);
}

// Interpolates the transformed grid, into samples[lane][sample]. Grid: pieces of the samples.
extern "C" __global__ void __launch_bounds__(THREADS)
degrid(Gridding gridding, const float2* __restrict__ grid, int lanes, float2* __restrict__ samples) {
  const int sample = blockIdx.x * THREADS + threadIdx.x;
  if (sample >= gridding.samples) return;
  const uint2 position = gridding.positions[sample];
  const uint2 y = gridding.first_cell(position.x, gridding.rows), x = gridding.first_cell(position.y, gridding.columns);
  const Tap first_down = gridding.tap(y.y, 0), first_across = gridding.tap(x.y, 0);
  float by_row[TAPS];
#pragma unroll
  for (int tap = 0; tap < TAPS; tap++) by_row[tap] = tap < gridding.width ? gridding.weight(first_down, tap) : 0.f;
  auto wrapped = [](int cell, int cells) { return cell >= cells ? cell - cells : cell; };
#pragma unroll 1
  for (int lane = 0; lane < lanes; lane++) {
    float2 value = make_float2(0.f, 0.f);
#pragma unroll 1
    for (int across = 0; across < gridding.width; across++) {
      const float by_column = gridding.weight(first_across, across);
      const float2* column = grid + gridding.cell(lane, 0, wrapped(x.x + across, gridding.columns));
      float2 sum = make_float2(0.f, 0.f);
#pragma unroll
      for (int down = 0; down < TAPS; down++) {
        const float2 cell = down < gridding.width ? column[wrapped(y.x + down, gridding.rows)] : make_float2(0.f, 0.f);
        sum.x += cell.x * by_row[down];
        sum.y += cell.y * by_row[down];
      }
      value.x += sum.x * by_column;
      value.y += sum.y * by_column;
    }
    samples[int64_t(lane) * gridding.samples + sample] = value;
  }
}
