//! The harmonics of the angle, made orthonormal over a scan's own angles, however uneven those are.

use std::sync::OnceLock;

use ndarray::{Array1, Array2, ArrayView2, s};

/// The finest level needs its own harmonics, and some beyond them to see what leaks there.
const MAX_FUNCTIONS: usize = 128;
/// At least this share of the views' freedom stays beyond the harmonics, and shows the noise.
const NOISE_SHARE: f64 = 0.2;

/// Which harmonics a moment may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parity {
    Even,
    Odd,
    /// A moment that is not taken about the axis has both.
    Any,
}

impl Parity {
    pub fn opposite(self) -> Self {
        match self {
            Self::Even => Self::Odd,
            Self::Odd => Self::Even,
            Self::Any => Self::Any,
        }
    }

    /// How many functions there are up to a harmonic.
    pub fn functions_up_to(self, harmonic: usize) -> usize {
        match self {
            Self::Even => harmonic | 1,
            Self::Odd => (harmonic + 1) & !1,
            Self::Any => 2 * harmonic + 1,
        }
    }
}

pub struct Harmonics {
    angles: Array1<f64>,
    bases: [OnceLock<Array2<f32>>; 3],
}

impl Harmonics {
    pub fn new(angles: &[f64]) -> Self {
        Self { angles: angles.iter().copied().collect(), bases: Default::default() }
    }

    /// At most `count` functions, from the lowest harmonic up, as `functions × views`.
    pub fn basis(&self, parity: Parity, count: usize) -> ArrayView2<'_, f32> {
        let basis = self.bases[parity as usize].get_or_init(|| self.orthonormalise(parity));
        basis.slice(s![..count.min(basis.nrows()), ..])
    }

    /// Whether higher harmonics would add nothing to the whole basis, as the directions repeat.
    pub fn is_exhausted(&self, parity: Parity) -> bool {
        self.basis(parity, MAX_FUNCTIONS).nrows() < self.max_functions()
    }

    fn max_functions(&self) -> usize {
        MAX_FUNCTIONS.min(((1.0 - NOISE_SHARE) * self.angles.len() as f64) as usize)
    }

    /// Each pair of functions is the pair before it times a cosine. The plain harmonics would be too nearly
    /// dependent on a short arc.
    fn orthonormalise(&self, parity: Parity) -> Array2<f32> {
        let views = self.angles.len();
        let [first, step] = match parity {
            Parity::Even => [2.0, 2.0],
            Parity::Odd => [1.0, 2.0],
            Parity::Any => [1.0, 1.0],
        };
        let raising = (&self.angles * step).cos();
        let mut basis = Array2::<f64>::zeros((self.max_functions(), views));
        let mut count = 0;
        let mut add = |mut function: Array1<f64>| {
            let length = function.dot(&function).sqrt();
            // The second pass removes what rounding has left of the earlier functions.
            for _ in 0..2 {
                for earlier in basis.slice(s![..count, ..]).rows() {
                    let share = earlier.dot(&function);
                    function.scaled_add(-share, &earlier);
                }
            }
            let rest = function.dot(&function).sqrt();
            if count == basis.nrows() || rest <= 1e-7 * length.max(1.0) {
                return None;
            }
            function /= rest;
            basis.row_mut(count).assign(&function);
            count += 1;
            Some(function)
        };
        if parity != Parity::Odd {
            add(Array1::ones(views));
        }
        let mut pair = vec![(&self.angles * first).cos(), (&self.angles * first).sin()];
        while !pair.is_empty() {
            pair = pair.into_iter().filter_map(&mut add).map(|function| function * &raising).collect();
        }
        basis.slice(s![..count, ..]).mapv(|value| value as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_functions_hold_the_low_harmonics_of_uneven_angles() {
        let angles: Vec<f64> = (0..90).map(|view| 2.2 * (f64::from(view) * 0.618).fract()).collect();
        let harmonics = Harmonics::new(&angles);
        for (parity, harmonic) in [(Parity::Even, 6), (Parity::Odd, 7), (Parity::Any, 5)] {
            let basis = harmonics.basis(parity, parity.functions_up_to(harmonic));
            let left = |harmonic: usize| {
                let wave: Array1<f32> =
                    angles.iter().map(|a| (harmonic as f64 * a + 1.0).sin() as f32).collect();
                (&wave - &basis.dot(&wave).dot(&basis)).pow2().sum().sqrt()
            };
            assert!(left(harmonic) < 1e-4 && left(harmonic + 12) > 0.1, "{parity:?}");
        }
    }
}
