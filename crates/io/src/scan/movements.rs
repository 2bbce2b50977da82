//! What a file says of how the sample moved during the scan.

use sinoray_core::Remark;

use super::span;

const ADVICE: &str = "`shifts=stored` applies it, if it describes the image";

/// The positions of a motor, one for each of a scan's views.
pub(super) struct Movement {
    pub places: Vec<f64>,
    pub units: Option<String>,
    /// The side of a pixel in those units, if it is known.
    pub pixel: Option<f64>,
}

impl Movement {
    /// The text of a warning, if it moves by more than half a pixel.
    pub fn complaint(&self, name: &str) -> Option<String> {
        let moved = format!("{} {}", span(&self.places) as f32, self.units.as_deref().unwrap_or_default());
        let text = format!("{name} changes by {} during the scan, which is not applied", moved.trim());
        match self.pixel {
            Some(pixel) => (span(&self.places) > pixel / 2.0).then(|| format!("{text}; {ADVICE}")),
            None => (span(&self.places) > 0.0).then_some(text),
        }
    }

    /// In pixels, if it is known and not constant.
    pub fn in_pixels(&self) -> Option<Vec<f64>> {
        let is_usable = span(&self.places) > 0.0 && self.places.iter().all(|place| place.is_finite());
        self.pixel.filter(|_| is_usable).map(|pixel| self.places.iter().map(|place| place / pixel).collect())
    }
}

/// Whether a remark is void once shifts are given.
pub(super) fn asks_for_shifts(remark: &Remark) -> bool {
    remark.text.ends_with(ADVICE)
}

/// How the views that are used lie among all of the scan's.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct StoredViews {
    /// How many the scan has.
    pub count: usize,
    /// The number of each that is used.
    pub chosen: Vec<usize>,
    /// For each motor that moved, its position in pixels at each view that is used.
    pub movements: Vec<Vec<f64>>,
    /// The shifts that the file states for those views; empty if there are none.
    pub shifts: Vec<[f64; 2]>,
}

impl StoredViews {
    /// Of a scan that is used whole, and says nothing of motors.
    pub fn all(count: usize) -> Self {
        Self { count, chosen: (0..count).collect(), ..Self::default() }
    }
}
