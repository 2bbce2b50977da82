// From raw frames to line integrals: reducing flats and darks, normalising, binning, the logarithm.
#include "order.cuh"
#include "stack.cuh"

constexpr int THREADS = 256;

// Where a view lies in a series of reference frames.
struct Mix {
  int frame;
  float towards_next;
};

// Reference frames as [frame][row][column], starting at the batch's first row. Null for none.
struct Reference {
  const float* frames;
  const Mix* mixes;
  int64_t frame_stride;

  __device__ float at(int view, int64_t pixel, float otherwise) const {
    if (!frames) return otherwise;
    const Mix mix = mixes[view];
    const float* value = frames + mix.frame * frame_stride + pixel;
    return mix.towards_next == 0.f ? value[0] : value[0] + mix.towards_next * (value[frame_stride] - value[0]);
  }
};

struct Correction {
  Reference darks, flats;
  const float* exposures;  // one for each view, or null
  const float* floors;     // for each binned row, the transmission that the logarithm clips to
  int bin;
  int exponential, transmission, logarithm;  // line integrals come in; transmissions are averaged; line integrals go out
  int counted_start, counted_end;            // the rows that go into the tally
  int air_start, air_end;  // binned columns
};

struct Tally {
  unsigned long long unusable, not_positive;
};

// What one thread has met.
struct Met {
  int unusable = 0, not_positive = 0;
  bool clipped = false;
};

// One binned line integral, or NaN if none of its pixels is usable.
template <typename Reader>
__device__ inline float line_integral(const Stack& raw, const Correction& correction, int slice, int view, int column, Met& met) {
  const float exposure = correction.exposures ? correction.exposures[view] : 1.f;
  float sum = 0.f;
  int count = 0;
  for (int row = slice * correction.bin; row < (slice + 1) * correction.bin; row++)
    for (int x = column * correction.bin; x < (column + 1) * correction.bin; x++) {
      const int64_t pixel = int64_t(row) * raw.columns + x;
      const float dark = correction.darks.at(view, pixel, 0.f), beam = correction.flats.at(view, pixel, 1.f) - dark;
      float value = (Reader::at(raw, raw.row(row, view), x) - dark) / (beam * exposure);
      if (correction.exponential) value = expf(-value);
      if (usable(value) && beam > 0.f) sum += value, count++, met.not_positive += correction.transmission && value <= 0.f;
      else met.unusable++;
    }
  if (count == 0) return NAN;
  float mean = sum / count;
  if (!correction.logarithm) return mean;
  if (mean <= 0.f) mean = correction.floors[slice], met.clipped = true;
  return 0.f - logf(mean);  // negating would give air a negative zero
}

static __device__ __noinline__ float peek(const Stack raw, const Correction correction, int slice, int view, int column) {
  Met ignored;
  return line_integral<AnyReader>(raw, correction, slice, view, column, ignored);
}

// The mean line integral over the air columns of a row; 0 if there are none. A warp calls it together.
__device__ inline float air_level(const Stack& raw, const Correction& correction, int slice, int view) {
  if (correction.air_start == correction.air_end) return 0.f;
  float sum = 0.f, count = 0.f;
  for (int column = correction.air_start + threadIdx.x % 32; column < correction.air_end; column += 32) {
    const float value = peek(raw, correction, slice, view, column);
    if (usable(value)) sum += value, count++;
  }
  for (int offset = 16; offset; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset), count += __shfl_xor_sync(~0u, count, offset);
  return count > 0.f ? sum / count : 0.f;
}

// One row of the references, as they are at one view.
struct ReferenceRow {
  const float *values, *next;
  float towards_next;

  __device__ ReferenceRow(const Reference& reference, int view, int64_t first_pixel) : values(), next(), towards_next() {
    if (!reference.frames) return;
    const Mix mix = reference.mixes[view];
    values = reference.frames + mix.frame * reference.frame_stride + first_pixel;
    next = values + reference.frame_stride;
    towards_next = mix.towards_next;
  }
  __device__ float at(int column, float otherwise) const {
    const float value = values ? values[column] : otherwise;
    return towards_next == 0.f ? value : value + towards_next * (next[column] - value);
  }
};

// `line_integral` for a thread's columns of an unbinned row, with several loads in flight. It gives up and
// returns false if one is unusable or not positive, or needs an exponential.
template <typename T>
__device__ inline bool correct_plain_row(const Stack& raw, const Correction& correction, int slice, int view, float air,
                                         float* __restrict__ out) {
  constexpr int IN_FLIGHT = 4;
  if (correction.bin != 1 || correction.exponential || raw.column_stride != 1) return false;
  const T* __restrict__ samples = static_cast<const T*>(raw.data) + raw.row(slice, view);
  const ReferenceRow darks(correction.darks, view, int64_t(slice) * raw.columns), flats(correction.flats, view, int64_t(slice) * raw.columns);
  const float exposure = correction.exposures ? correction.exposures[view] : 1.f;
  const bool must_be_positive = correction.transmission || correction.logarithm;
  bool is_plain = true;
  for (int start = threadIdx.x; start < raw.columns; start += IN_FLIGHT * THREADS) {
    float signals[IN_FLIGHT], beams[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const int column = min(start + i * THREADS, raw.columns - 1);
      const float dark = darks.at(column, 0.f);
      signals[i] = samples[column] - dark;
      beams[i] = flats.at(column, 1.f) - dark;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const float value = 0.f + signals[i] / (beams[i] * exposure);  // as a sum of one, which is never a negative zero
      is_plain &= usable(value) && beams[i] > 0.f && (value > 0.f || !must_be_positive);
      if (start + i * THREADS < raw.columns) out[start + i * THREADS] = (correction.logarithm ? 0.f - logf(value) : value) - air;
    }
  }
  return is_plain;
}

// Writes [slice][view][column]. Grid: (views, binned rows).
extern "C" __global__ void __launch_bounds__(THREADS)
correct(Stack raw, Correction correction, float* __restrict__ out, Tally* tally) {
  const int view = blockIdx.x, slice = blockIdx.y, columns = raw.columns / correction.bin;
  const float air = air_level(raw, correction, slice, view);
  // Where repair finds nothing, nothing attenuates.
  const float transparent = correction.transmission && !correction.logarithm ? 1.f : 0.f;
  float* row = out + (int64_t(slice) * raw.views + view) * columns;
  Met met;
  const bool is_done = raw.type == U16   ? correct_plain_row<uint16_t>(raw, correction, slice, view, air, row)
                       : raw.type == F32 ? correct_plain_row<float>(raw, correction, slice, view, air, row)
                                         : false;
  for (int column = threadIdx.x; column < columns && !is_done; column += THREADS) {
    float value = raw.type == U16 ? line_integral<Reader<uint16_t>>(raw, correction, slice, view, column, met)
                                  : line_integral<AnyReader>(raw, correction, slice, view, column, met);
    if (!usable(value))
      value = stand_in(view, raw.views, column, columns, [&](int v, int c) { return peek(raw, correction, slice, v, c); }, transparent);
    row[column] = value - air;
  }
  // What lies just above 0 beside a clipped value must not come out denser than it.
  if (__syncthreads_or(met.clipped)) {
    const float ceiling = -logf(correction.floors[slice]) - air;
    for (int column = threadIdx.x; column < columns; column += THREADS) row[column] = fminf(row[column], ceiling);
  }
  if (slice < correction.counted_start || slice >= correction.counted_end) return;
  if (met.unusable) atomicAdd(&tally->unusable, met.unusable);
  // Most threads meet zeros in a scan of few photons, so each warp adds its own up first.
  for (int offset = 16; offset; offset /= 2) met.not_positive += __shfl_xor_sync(~0u, met.not_positive, offset);
  if (met.not_positive && threadIdx.x % 32 == 0) atomicAdd(&tally->not_positive, met.not_positive);
}

// The value with `rank` usable ones below it, found a bit at a time so that nothing is sorted or stored.
template <typename Sample>
__device__ inline float ranked(int rank, int frames, Sample sample) {
  uint32_t found = 0;
  for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
    int below = 0;
    for (int frame = 0; frame < frames; frame++) {
      const float value = sample(frame);
      below += usable(value) && ordered(value) < (found | bit);
    }
    if (below <= rank) found |= bit;
  }
  return from_ordered(found);
}

// The mean or median over frames, which are the stack's slices, leaving out unusable samples.
// Grid: (rows, pieces of a row).
extern "C" __global__ void __launch_bounds__(THREADS) reduce(Stack frames, int median, float* __restrict__ out) {
  const int row = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= frames.columns) return;
  auto sample = [&](int frame) { return AnyReader::at(frames, frames.row(frame, row), column); };
  double sum = 0;
  int count = 0;
  for (int frame = 0; frame < frames.slices; frame++) {
    const float value = sample(frame);
    if (usable(value)) sum += value, count++;
  }
  float result = sum / count;
  if (median && count) result = 0.5f * (ranked((count - 1) / 2, frames.slices, sample) + ranked(count / 2, frames.slices, sample));
  out[int64_t(row) * frames.columns + column] = result;
}
