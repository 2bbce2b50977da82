// Turns and shifts projections in one resampling. crates/prep/src/alignment/cpu.rs is its twin.
#include <cstdint>

// As in crates/prep/src/alignment/.
constexpr int THREADS = 256, TAPS = 6;

struct Mapping {
  float cos_less_one, sin;
  float axis_column, middle_row;
};

// Keys's cubic kernel of six points, for the samples from 2 before a position to 3 after it.
__device__ inline void keys_weights(float f, float (&weights)[TAPS]) {
  constexpr float twelfth = 1.0f / 12;
  weights[0] = f * (1 + f * (-2 + f)) * twelfth;
  weights[1] = f * (-8 + f * (15 - 7 * f)) * twelfth;
  weights[2] = 1 + f * f * (-28 + 16 * f) * twelfth;
  weights[3] = f * (8 + f * (20 - 16 * f)) * twelfth;
  weights[4] = f * (-1 + f * (-6 + 7 * f)) * twelfth;
  weights[5] = f * f * (1 - f) * twelfth;
}

// `from` is [rows][views][columns], and begins at the detector's row `first_row`. `to` begins `skipped` rows later.
// Grid: (rows made, views). Neighbouring blocks read the same rows, which so stay in the cache.
extern "C" __global__ void __launch_bounds__(THREADS) resample(const float* __restrict__ from, float* __restrict__ to, Mapping mapping,
    const float2* __restrict__ shifts, int rows, int views, int columns, int first_row, int skipped, int first_view) {
  const int row = skipped + blockIdx.x, view = first_view + blockIdx.y;
  const float2 shift = shifts[view];
  const float down = float(first_row + row) - mapping.middle_row;
  from += int64_t(view) * columns;
  to += (int64_t(blockIdx.x) * views + view) * columns;
  for (int column = threadIdx.x; column < columns; column += THREADS) {
    const float across = float(column) - mapping.axis_column;
    const float x = across * mapping.cos_less_one + (down * mapping.sin + shift.x);
    const float y = (down * mapping.cos_less_one + shift.y) - across * mapping.sin;
    const float whole_x = floorf(x), whole_y = floorf(y);
    float along_row[TAPS], along_column[TAPS];
    keys_weights(x - whole_x, along_row);
    keys_weights(y - whole_y, along_column);
    int taps[TAPS];
#pragma unroll
    for (int i = 0; i < TAPS; i++) taps[i] = min(max(column + int(whole_x) - 2 + i, 0), columns - 1);
    float sum = 0;
#pragma unroll
    for (int j = 0; j < TAPS; j++) {
      const float* line = from + int64_t(min(max(row + int(whole_y) - 2 + j, 0), rows - 1)) * views * columns;
      float part = 0;
#pragma unroll
      for (int i = 0; i < TAPS; i++) part += along_row[i] * line[taps[i]];
      sum += along_column[j] * part;
    }
    to[column] = sum;
  }
}
