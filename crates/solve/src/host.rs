//! Vectors in host memory, worked on by the threads of the current rayon pool.

use ndarray::{ArrayView3, ArrayViewMut3};
use rayon::prelude::*;
use sinoray_core::Result;

use crate::space::{DENOISING_STEPS, check_shape, out_of_scratch};
use crate::{Curve, Denoising, Factor, Map, Space, Vector};

pub struct HostVector<'a> {
    values: &'a mut [f32],
    shape: [usize; 3],
}

impl HostVector<'_> {
    pub fn values(&self) -> &[f32] {
        self.values
    }

    pub fn view(&self) -> ArrayView3<'_, f32> {
        ArrayView3::from_shape(self.shape, self.values).expect("the values were cut to the shape")
    }

    pub fn view_mut(&mut self) -> ArrayViewMut3<'_, f32> {
        ArrayViewMut3::from_shape(self.shape, self.values).expect("the values were cut to the shape")
    }

    /// Rows count on through the slices.
    fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.shape[2]..][..self.shape[2]]
    }

    fn rows_mut(&mut self) -> impl IndexedParallelIterator<Item = (usize, &mut [f32])> {
        self.values.par_chunks_mut(self.shape[2]).enumerate()
    }
}

impl Vector for HostVector<'_> {
    fn shape(&self) -> [usize; 3] {
        self.shape
    }
}

impl Factor<'_, HostVector<'_>> {
    /// The factor on a whole row of a stack whose slices have so many rows, and any weights for its values.
    fn of_row(&self, index: usize, rows: usize) -> (f32, Option<&[f32]>) {
        match *self {
            Self::Constant(constant) => (constant, None),
            Self::SquaredRatio { sign, top, bottom } => {
                let [top, bottom] = [top.values[index / rows], bottom.values[index / rows]];
                (if bottom > 0.0 { sign * (top / bottom).powi(2) } else { 0.0 }, None)
            }
            Self::Each(constant, weights) => (constant, Some(weights.row(index % (weights.shape[0] * rows)))),
        }
    }
}

pub struct Host<'a> {
    free: &'a mut [f32],
}

impl<'a> Host<'a> {
    pub fn new(scratch: &'a mut [f32]) -> Self {
        Self { free: scratch }
    }
}

impl<'a> Space for Host<'a> {
    type Vector = HostVector<'a>;

    /// Each row has its parts across, then down, then through the slices.
    const FIELD_FLOATS: usize = 3;

    fn zeros(&mut self, shape: [usize; 3]) -> Result<HostVector<'a>> {
        let values = self.free.split_off_mut(..shape.iter().product()).ok_or_else(out_of_scratch)?;
        values.par_chunks_mut(1 << 16).for_each(|part| part.fill(0.0));
        Ok(HostVector { values, shape })
    }

    fn combine(
        &self,
        a: Factor<'_, HostVector<'a>>,
        x: &HostVector<'a>,
        b: Factor<'_, HostVector<'a>>,
        y: &mut HostVector<'a>,
    ) -> Result<()> {
        check_shape(x, y.shape).and(a.check(y.shape)).and(b.check(y.shape))?;
        let [_, rows, columns] = y.shape;
        let ones = vec![1.0; columns];
        y.rows_mut().for_each(|(index, sums)| {
            let (on_x, x_weights) = a.of_row(index, rows);
            let (on_y, y_weights) = b.of_row(index, rows);
            let weights = x_weights.unwrap_or(&ones).iter().zip(y_weights.unwrap_or(&ones));
            for ((y, x), (x_weight, y_weight)) in sums.iter_mut().zip(x.row(index)).zip(weights) {
                *y = on_x * x_weight * x + on_y * y_weight * *y;
            }
        });
        Ok(())
    }

    fn map(
        &self,
        Map { offset, bounds: [low, high], curve }: Map,
        values: &mut HostVector<'a>,
    ) -> Result<()> {
        values.rows_mut().for_each(|(_, row)| {
            for value in row {
                let clamped = (*value + offset).max(low).min(high);
                *value = match curve {
                    Curve::Identity => clamped,
                    Curve::Reciprocal => clamped.recip(),
                    Curve::Exponential => clamped.exp(),
                };
            }
        });
        Ok(())
    }

    fn norms(&self, values: &HostVector<'a>, norms: &mut HostVector<'a>) -> Result<()> {
        let [slices, rows, columns] = values.shape;
        check_shape(norms, [slices, 1, 1])?;
        let of_row = |row: &[f32]| row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        let squares: Vec<f64> = values.values.par_chunks(columns).map(of_row).collect();
        for (norm, of_rows) in norms.values.iter_mut().zip(squares.chunks(rows)) {
            *norm = of_rows.iter().sum::<f64>().sqrt() as f32;
        }
        Ok(())
    }

    fn denoise(
        &self,
        denoising: Denoising,
        noisy: &HostVector<'a>,
        field: &mut HostVector<'a>,
        image: &mut HostVector<'a>,
    ) -> Result<()> {
        let [slices, rows, columns] = noisy.shape;
        check_shape(image, noisy.shape).and(check_shape(field, [slices, rows, 3 * columns]))?;
        for _ in 0..DENOISING_STEPS {
            add_divergence(denoising, noisy, field, image);
            add_gradient(denoising.step(slices), image, field);
        }
        Ok(())
    }

    fn read(&self, values: &HostVector<'a>) -> Result<Vec<f32>> {
        Ok(values.values.to_vec())
    }

    fn write(&self, values: &[f32], into: &mut HostVector<'a>) -> Result<()> {
        into.values.copy_from_slice(values);
        Ok(())
    }
}

/// Sets `image` to `noisy + weight · div field`, within its bound.
fn add_divergence(
    Denoising { weight, least }: Denoising,
    noisy: &HostVector<'_>,
    field: &HostVector<'_>,
    image: &mut HostVector<'_>,
) {
    let [_, rows, columns] = noisy.shape;
    let zeros = vec![0.0; columns];
    let part = |index: usize, axis: usize| &field.row(index)[axis * columns..][..columns];
    image.rows_mut().for_each(|(index, values)| {
        let [across, down, deep] = [0, 1, 2].map(|axis| part(index, axis));
        let above = if index % rows > 0 { part(index - 1, 1) } else { &zeros[..columns] };
        let behind = if index >= rows { part(index - rows, 2) } else { &zeros[..columns] };
        let noisy = &noisy.row(index)[..columns];
        let value = |column: usize, left: f32| {
            let divergence =
                across[column] - left + down[column] - above[column] + deep[column] - behind[column];
            (noisy[column] + weight * divergence).max(least)
        };
        let values = &mut values[..columns];
        values[0] = value(0, 0.0);
        for column in 1..columns {
            values[column] = value(column, across[column - 1]);
        }
    });
}

/// Adds `step · grad image` to `field`, and cuts each vector to length 1. Differences at the far edges are 0.
fn add_gradient(step: f32, image: &HostVector<'_>, field: &mut HostVector<'_>) {
    let [slices, rows, columns] = image.shape;
    field.rows_mut().for_each(|(index, parts)| {
        let (across, parts) = parts.split_at_mut(columns);
        let (down, deep) = parts.split_at_mut(columns);
        let deep = &mut deep[..columns];
        let own = &image.row(index)[..columns];
        let below = &image.row(if index % rows + 1 < rows { index + 1 } else { index })[..columns];
        let beyond = &image.row(if index / rows + 1 < slices { index + rows } else { index })[..columns];
        for (part, (right, left)) in across.iter_mut().zip(own[1..].iter().zip(own)) {
            *part += step * (right - left);
        }
        for column in 0..columns {
            down[column] += step * (below[column] - own[column]);
            deep[column] += step * (beyond[column] - own[column]);
            let square = across[column].powi(2) + down[column].powi(2) + deep[column].powi(2);
            let cut = square.max(1.0).sqrt().recip();
            across[column] *= cut;
            down[column] *= cut;
            deep[column] *= cut;
        }
    });
}
