// How a row is padded for the filter's FFT.
#pragma once

// The order of sinoray_core::Padding.
enum Padding : int { ZEROS, EDGE, REFLECT, SYMMETRIC, WRAP };

// The row starts at index 0 and its left padding wraps round to the end, which a circular
// convolution cannot tell from the centred arrangement.
struct Layout {
  int length;     // of the FFT
  int columns;    // of a row with its half-tomo extension
  int extension;  // zeros before the detector's first column
  int right_end;  // where the right padding ends and the left one begins
  Padding padding;
};

__device__ inline int modulo(int value, int period) { return (value % period + period) % period; }

// The column of the extended row that a padded index repeats, or -1 for zero.
__device__ inline int source_column(const Layout& layout, int index) {
  const int n = layout.columns, at = index < layout.right_end ? index : index - layout.length;
  if (unsigned(at) < unsigned(n)) return at;
  if (layout.padding == ZEROS) return -1;
  if (layout.padding == EDGE) return at < 0 ? 0 : n - 1;
  if (layout.padding == WRAP) return modulo(at, n);
  const int period = layout.padding == REFLECT ? max(2 * n - 2, 1) : 2 * n, folded = modulo(at, period);
  return folded < n ? folded : period - folded - (layout.padding == SYMMETRIC);
}
