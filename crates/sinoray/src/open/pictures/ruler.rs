//! Places that keep their meaning whatever the binning, the region or the size of a slice.

/// Evenly spaced pixels along one axis, measured in unbinned pixels or in views.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ruler {
    /// The middle of the first pixel.
    pub first: f64,
    /// From one to the next. It may be negative.
    pub step: f64,
    /// How many there are; never 0.
    pub count: usize,
}

impl Ruler {
    /// Pixels whose places are their numbers.
    pub fn counting(count: usize) -> Self {
        Self { first: 0.0, step: 1.0, count }
    }

    /// The middle of a pixel.
    pub fn place(&self, index: usize) -> f64 {
        self.first + index as f64 * self.step
    }

    /// The pixel that is nearest to a place, or without one the middle pixel.
    pub fn nearest(&self, place: Option<f64>) -> usize {
        match place {
            // The cast takes what is negative to 0.
            Some(place) => (((place - self.first) / self.step).round() as usize).min(self.count - 1),
            None => self.count / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_beyond_the_ends_get_the_pixels_at_the_ends() {
        let falling = Ruler { first: 10.5, step: -2.0, count: 4 };
        let places = [Some(99.0), Some(8.6), Some(falling.place(2)), Some(-1e300), None];
        assert_eq!(places.map(|place| falling.nearest(place)), [0, 1, 2, 3, 2]);
    }
}
