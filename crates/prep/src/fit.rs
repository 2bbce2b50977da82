//! Least squares.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, s};

/// The straight line `y = intercept + slope·x`.
pub struct FittedLine {
    pub intercept: f64,
    pub slope: f64,
}

/// The least-squares line through points of x, y and weight. Its slope is 0 if they share one x.
pub fn line(points: impl Iterator<Item = (f64, f64, f64)> + Clone) -> FittedLine {
    let total_weight: f64 = points.clone().map(|(_, _, weight)| weight).sum();
    let mean = |term: &dyn Fn(f64, f64) -> f64| {
        points.clone().map(|(x, y, weight)| weight * term(x, y)).sum::<f64>() / total_weight
    };
    let mean_x = mean(&|x, _| x);
    let mean_y = mean(&|_, y| y);
    let spread = mean(&|x, _| (x - mean_x).powi(2));
    let slope = if spread > 1e-14 { mean(&|x, y| (x - mean_x) * (y - mean_y)) / spread } else { 0.0 };
    FittedLine { intercept: mean_y - slope * mean_x, slope }
}

pub struct Fitted {
    /// One for each term.
    pub factors: Array1<f64>,
    pub residuals: Vec<f64>,
}

/// The sum of a few terms that comes nearest to the values. A term that adds nothing gets next to no factor.
pub fn least_squares(terms: &[Vec<f64>], values: &[f64]) -> Fitted {
    let design = Array2::from_shape_fn((terms.len(), values.len()), |(term, index)| terms[term][index]);
    let values = ArrayView1::from(values);
    let mut normal = design.dot(&design.t());
    let ridge = 1e-10 * normal.diag().sum() + f64::MIN_POSITIVE;
    normal.diag_mut().mapv_inplace(|square| square + ridge);
    let factors = Cholesky::of(normal.view()).solve(design.dot(&values).view());
    Fitted { residuals: (&values - &factors.dot(&design)).to_vec(), factors }
}

/// A small symmetric, positive definite matrix, ready to solve with.
pub struct Cholesky(Array2<f64>);

impl Cholesky {
    pub fn of(matrix: ArrayView2<'_, f64>) -> Self {
        let mut lower = Array2::<f64>::zeros(matrix.dim());
        for row in 0..matrix.nrows() {
            for column in 0..=row {
                let known = lower.slice(s![row, ..column]).dot(&lower.slice(s![column, ..column]));
                let rest = matrix[[row, column]] - known;
                lower[[row, column]] = if row == column {
                    // Rounding may have taken a nearly singular matrix below zero.
                    rest.max(1e-9 * matrix[[row, row]]).sqrt()
                } else {
                    rest / lower[[column, column]]
                };
            }
        }
        Self(lower)
    }

    pub fn solve(&self, right: ArrayView1<'_, f64>) -> Array1<f64> {
        let lower = &self.0;
        let mut solution = right.to_owned();
        for row in 0..solution.len() {
            let known = lower.slice(s![row, ..row]).dot(&solution.slice(s![..row]));
            solution[row] = (solution[row] - known) / lower[[row, row]];
        }
        for row in (0..solution.len()).rev() {
            let known = lower.slice(s![row + 1.., row]).dot(&solution.slice(s![row + 1..]));
            solution[row] = (solution[row] - known) / lower[[row, row]];
        }
        solution
    }

    /// One element of the diagonal of the inverse.
    pub fn inverse_at(&self, index: usize) -> f64 {
        let unit = Array1::from_shape_fn(self.0.nrows(), |at| f64::from(at == index));
        self.solve(unit.view())[index]
    }
}
