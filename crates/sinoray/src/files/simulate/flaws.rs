//! What may be wrong with a simulated scan's geometry and beam.

use ndarray::ArrayViewMut1;

use super::{Draw, Simulation, within};
use crate::Result;
use crate::phantom::Bead;

/// The flaws of a [`Simulation`], of which there are none by default. Lengths are in pixels.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Flaws {
    /// The lean of the axis in degrees, as [`Alignment::tilt`](crate::Alignment::tilt) takes it.
    pub tilt: f64,
    /// Each view is shifted at random by up to this much, across and down.
    pub jitter: [f64; 2],
    /// The image moves steadily by this much from the first view to the last, and is in place half way.
    pub drift: [f64; 2],
    /// From the axis to the source of a fan in each row.
    pub source_distance: Option<f64>,
    /// The views that are taken without beam.
    pub bad_views: Vec<usize>,
    /// The share of the beam that is lost by the last view.
    pub decay: f64,
    /// The count at which the detector saturates.
    pub full_scale: Option<u16>,
    /// The arc in degrees that the file states, in place of the true one.
    pub stated_range: Option<f64>,
}

impl Simulation {
    pub(super) fn check_flaws(&self) -> Result<()> {
        let Flaws { tilt, jitter, drift, source_distance, bad_views, decay, full_scale: _, stated_range } =
            &self.flaws;
        let half_width = self.width as f64 / 2.0;
        within("tilt", *tilt, -45.0, 45.0)?;
        for way in 0..2 {
            within("jitter", jitter[way], 0.0, half_width)?;
            within("drift", drift[way], -half_width, half_width)?;
        }
        within("source_distance", source_distance.unwrap_or(1e9), (1.2 * self.radius()).ceil(), 1e9)?;
        bad_views
            .iter()
            .try_for_each(|&view| within("bad_views", view as f64, 0.0, (self.views - 1) as f64))?;
        within("decay", *decay, 0.0, 1.0)?;
        within("stated_range", stated_range.unwrap_or(0.0), -1e6, 1e6)
    }

    /// How far through the scan a view is, from 0 to 1.
    fn time(&self, view: usize) -> f64 {
        view as f64 / (self.views - 1).max(1) as f64
    }

    /// How far the image of a view lies towards higher columns and rows.
    pub fn shift(&self, view: usize) -> [f64; 2] {
        let mut random = self.random(Draw::Jitter, view, 0);
        let Flaws { jitter, drift, .. } = self.flaws;
        [0, 1]
            .map(|way| jitter[way] * (2.0 * random.f64() - 1.0) + drift[way] * (self.time(view) - 0.5) + 0.0)
    }

    /// The beam of a view, as a share of the flats'.
    pub(super) fn strength(&self, view: usize) -> f32 {
        if self.flaws.bad_views.contains(&view) {
            0.0
        } else {
            (1.0 - self.flaws.decay * self.time(view)) as f32
        }
    }

    /// Whether each row sees one slice of the object, in parallel rays about one axis.
    pub(super) fn is_aligned(&self) -> bool {
        let Flaws { tilt, jitter, drift, source_distance, .. } = self.flaws;
        tilt == 0.0
            && jitter == [0.0; 2]
            && drift == [0.0; 2]
            && source_distance.is_none()
            && !self.is_solid()
    }

    /// The line integrals of one row of one view, ray by ray.
    pub(super) fn trace(&self, view: usize, angle: f64, row: usize, mut samples: ArrayViewMut1<'_, f32>) {
        if self.is_solid() {
            return self.trace_solid(view, angle, row, samples);
        }
        let [across, down] = self.shift(view);
        let (sin, cos) = self.flaws.tilt.to_radians().sin_cos();
        let first = -self.axis() - across;
        let height = row as f64 - (self.rows - 1) as f64 / 2.0 - down;
        // Where a column's ray passes the axis: beside it, and along it.
        let beside = |column: usize| (first + column as f64) * cos - height * sin;
        let along = |column: usize| (first + column as f64) * sin + height * cos;
        let column_at = |offset: f64| (offset + height * sin) / cos - first;
        let spread = self.flaws.source_distance.map_or(0.0, f64::recip);
        let mut sums = vec![0.0; self.width];
        let mut add = |density: f64, [x, y]: [f64; 2], size: f64, rise_at: &dyn Fn(f64) -> f64| {
            let offset = x * angle.cos() - y * angle.sin();
            let scale = 1.0 - spread * (x * angle.sin() + y * angle.cos());
            // Seen from the source, a disc has at most twice its width, as the source is well outside the object.
            let reach = if spread == 0.0 { size } else { 2.0 * size };
            let [from, to] = [-reach, reach].map(|side| column_at((offset + side) / scale));
            for (column, sum) in sums.iter_mut().enumerate().take((to + 1.0) as usize).skip(from as usize) {
                let ray = beside(column);
                let miss = (offset - ray * scale).powi(2) / (1.0 + (ray * spread).powi(2))
                    + rise_at(along(column)).powi(2);
                *sum += 2.0 * density * (size * size - miss).max(0.0).sqrt();
            }
        };
        add(1.0, [0.0; 2], self.radius(), &|_| 0.0);
        for bead in Bead::all(self.radius()) {
            add(bead.density, bead.middle, bead.size, &|height| bead.rise_at(height));
        }
        for (sample, sum) in samples.iter_mut().zip(sums) {
            *sample = sum as f32;
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;

    use super::*;

    #[test]
    fn rays_without_flaws_give_the_slices_own_integrals() {
        let scan = Simulation::new(10, 200, 9);
        let [mut traced, mut projected] = [(); 2].map(|()| Array1::zeros(200));
        scan.trace(3, 0.7, 2, traced.view_mut());
        scan.phantom(2).project(0.7, scan.axis(), projected.view_mut());
        assert!(projected[100] > 100.0 && (traced - projected).abs().iter().all(|&error| error < 1e-3));
    }
}
