//! What the steps that remove stripes share.

use sinoray_device::DeviceSlice;

use super::mirrored;

/// `Sinograms` of `cuda/sinograms.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SinogramsArg {
    data: u64,
    views: i32,
    pub columns: i32,
}

impl SinogramsArg {
    pub fn new(data: DeviceSlice<'_, f32>, [views, columns]: [usize; 2]) -> Self {
        Self { data: data.address(), views: views as i32, columns: columns as i32 }
    }
}

/// Writes the median within `radius` of each value, with the ends mirrored.
pub fn running_median(values: &[f32], radius: usize, medians: &mut [f32]) {
    let radius = radius as isize;
    let at = |index: isize| values[mirrored(index, values.len())];
    let mut window: Vec<f32> = (-radius..=radius).map(at).collect();
    window.sort_by(f32::total_cmp);
    for (index, median) in (0..).zip(medians) {
        *median = window[radius as usize];
        let leaving = at(index - radius);
        let entering = at(index + radius + 1);
        // Counting vectorises, where a binary search would mispredict.
        let [from, to] =
            [leaving, entering].map(|level| window.iter().filter(|&&other| other < level).count());
        if to > from {
            window.copy_within(from + 1..to, from);
            window[to - 1] = entering;
        } else {
            window.copy_within(to..from, to + 1);
            window[to] = entering;
        }
    }
}
