//! Vo's method on a GPU. Nothing waits for the host.
#![allow(unsafe_code, reason = "launches the kernels of cuda/vo*.cu, cuda/sort.cu and cuda/medians.cu")]

use sinoray_core::Result;
use sinoray_device::{Device, DeviceBuffer, DeviceSlice, Function, Launch, Ptx, Stream, args, embed_ptx};

use super::decisions::{Vo, dropped_ranks};
use crate::steps::sinograms::SinogramsArg;
use crate::steps::{CudaStep, Domain, slices_per_group};

/// The shapes of the blocks, as in the kernels' sources.
const THREADS: usize = 256;
const TILE: usize = 32;
const SORTED_PER_THREAD: usize = 15;
const LONG_SORT_THREADS: usize = 1024;
const MEDIAN_THREADS: usize = 128;
const DECIDING_THREADS: usize = 1024;
const SEGMENT: usize = 256;

/// The compiled forms of the sort, by their threads, and of the medians, by their widest window.
const SORTS: [(usize, Ptx); 4] = [
    (64, embed_ptx!("sort64")),
    (128, embed_ptx!("sort128")),
    (256, embed_ptx!("sort256")),
    (512, embed_ptx!("sort512")),
];
const MEDIANS: [(usize, Ptx); 3] =
    [(21, embed_ptx!("medians21")), (51, embed_ptx!("medians51")), (101, embed_ptx!("medians101"))];

/// The scratch memory for each sample: its sorted value, its view and a median.
const BYTES_PER_SAMPLE: usize = 2 * size_of::<f32>() + size_of::<u32>();
/// And for each column: two numbers that are measured, and two that are decided.
const BYTES_PER_COLUMN: usize = 4 * size_of::<f32>();
/// A thread takes many medians in turn, so it needs this much scratch memory to fill a GPU.
const GROUP_BYTES: usize = 768 << 20;

/// Sinograms that are cleaned together. Only [`CudaVo::enqueue`] makes one. It holds `slices` sinograms of
/// the prepared shape, and the scratch memory has room for that many, which every launch relies on.
#[derive(Clone, Copy)]
struct SinogramGroup {
    arg: SinogramsArg,
    slices: usize,
}

/// Which medians are taken.
#[derive(Clone, Copy)]
enum Stripes {
    /// Those of the sorted columns, into `medians`.
    Large,
    /// Those of the levelled columns, back into the sinograms.
    Small,
}

struct VoKernels {
    roughness: Function,
    usual_roughness: Function,
    decide_bridges: Function,
    gather_columns: Function,
    sort_columns: Function,
    sort_threads: usize,
    large_medians: Function,
    column_levels: Function,
    decide_levellings: Function,
    small_medians: Function,
}

impl VoKernels {
    fn load(device: Device, vo: &Vo, views: usize) -> Result<Self> {
        let load = |name| Function::load(device, embed_ptx!("vo"), name, 0);
        let deciding = |name| Function::load(device, embed_ptx!("vo_decisions"), name, 0);
        let medians = |radius: usize| {
            let fitting = MEDIANS.into_iter().find(|&(window, _)| 2 * radius < window);
            Function::load(device, fitting.map_or(embed_ptx!("medians0"), |(_, ptx)| ptx), c"rank_medians", 0)
        };
        let fitting_sort = SORTS.into_iter().find(|&(threads, _)| views <= threads * SORTED_PER_THREAD);
        let (sort_threads, sort) = fitting_sort.unwrap_or((LONG_SORT_THREADS, embed_ptx!("vo")));
        Ok(Self {
            roughness: load(c"roughness")?,
            usual_roughness: deciding(c"usual_roughness")?,
            decide_bridges: deciding(c"decide_bridges")?,
            gather_columns: load(c"gather_columns")?,
            sort_columns: Function::load(device, sort, c"sort_columns", 0)?,
            sort_threads,
            large_medians: medians(vo.large_radius)?,
            column_levels: load(c"column_levels")?,
            decide_levellings: deciding(c"decide_levellings")?,
            small_medians: medians(vo.small_radius)?,
        })
    }
}

pub struct CudaVo {
    vo: Vo,
    views: usize,
    columns: usize,
    max_slices: usize,
    kernels: VoKernels,
    /// These three are `[slice][column][rank]`.
    values: DeviceBuffer<f32>,
    origins: DeviceBuffer<u32>,
    medians: DeviceBuffer<f32>,
    /// Each column's bridge, and later its levelling.
    by_column: DeviceBuffer<[f32; 2]>,
    /// One number for each column, twice, that the decisions work in.
    profiles: [DeviceBuffer<f32>; 2],
}

impl CudaVo {
    fn max_slices([slices, views, columns]: [usize; 3]) -> usize {
        slices_per_group(slices, BYTES_PER_SAMPLE * views * columns, GROUP_BYTES)
    }

    pub fn bytes(shape @ [_, views, columns]: [usize; 3]) -> usize {
        Self::max_slices(shape) * columns * (BYTES_PER_SAMPLE * views + BYTES_PER_COLUMN)
    }

    pub fn new(vo: Vo, device: Device, shape @ [_, views, columns]: [usize; 3]) -> Result<Self> {
        let max_slices = Self::max_slices(shape);
        Ok(Self {
            vo,
            views,
            columns,
            max_slices,
            kernels: VoKernels::load(device, &vo, views)?,
            values: DeviceBuffer::new(device, max_slices * views * columns)?,
            origins: DeviceBuffer::new(device, max_slices * views * columns)?,
            medians: DeviceBuffer::new(device, max_slices * views * columns)?,
            by_column: DeviceBuffer::new(device, max_slices * columns)?,
            profiles: [
                DeviceBuffer::new(device, max_slices * columns)?,
                DeviceBuffer::new(device, max_slices * columns)?,
            ],
        })
    }

    /// Removes the dead, the large and then all other stripes.
    fn clean(&self, stream: &Stream, group: SinogramGroup, domain: Domain) -> Result<()> {
        self.decide_bridges(stream, group)?;
        self.sort(stream, group)?;
        self.take_medians(stream, group, Stripes::Large)?;
        self.decide_levellings(stream, group, domain)?;
        self.take_medians(stream, group, Stripes::Small)
    }

    /// Measures the columns, and leaves the bridge of each in `by_column`.
    fn decide_bridges(&self, stream: &Stream, group: SinogramGroup) -> Result<()> {
        let Self { vo, columns, .. } = *self;
        let SinogramGroup { arg, slices } = group;
        let [roughness, usual] = self.profiles.each_ref().map(DeviceBuffer::address);
        let by_runs = Launch { grid: [columns.div_ceil(32), slices, 1], threads: 1024 };
        let by_columns = Launch { grid: [columns.div_ceil(THREADS), slices, 1], threads: THREADS };
        let by_slices = Launch { grid: [slices, 1, 1], threads: DECIDING_THREADS };
        // SAFETY: the arguments follow the three kernels, which stay within one entry of the profiles and of
        // `by_column` for each column of the group.
        unsafe {
            stream.launch(self.kernels.roughness, by_runs, args![arg, roughness])?;
            stream.launch(
                self.kernels.usual_roughness,
                by_columns,
                args![roughness, arg.columns, vo.large_radius as i32, usual],
            )?;
            stream.launch(
                self.kernels.decide_bridges,
                by_slices,
                args![roughness, usual, arg.columns, vo.snr, self.by_column.address()],
            )
        }
    }

    /// Bridges the dead columns, and sorts all into `values` and `origins`.
    fn sort(&self, stream: &Stream, group: SinogramGroup) -> Result<()> {
        let Self { views, columns, .. } = *self;
        let SinogramGroup { arg, slices } = group;
        let values = self.values.address();
        let launch =
            Launch { grid: [views.div_ceil(TILE), columns.div_ceil(TILE), slices], threads: THREADS };
        // SAFETY: the arguments follow `gather_columns`, which writes a value for each sample of the group.
        // `clean` has just left a bridge for each column, and a bridge names columns of its own row.
        unsafe {
            stream.launch(
                self.kernels.gather_columns,
                launch,
                args![arg, self.by_column.address(), values],
            )?
        };

        let launch = Launch { grid: [slices * columns, 1, 1], threads: self.kernels.sort_threads };
        // SAFETY: the arguments follow `sort_columns`, which stays within those values and as many origins.
        unsafe {
            stream.launch(
                self.kernels.sort_columns,
                launch,
                args![values, self.origins.address(), views as i32],
            )
        }
    }

    /// Measures the sorted columns, and leaves the levelling of each in `by_column`.
    fn decide_levellings(&self, stream: &Stream, group: SinogramGroup, domain: Domain) -> Result<()> {
        let Self { vo, views, columns, .. } = *self;
        let SinogramGroup { arg, slices } = group;
        let values = self.values.address();
        let medians = self.medians.address();
        let dropped = dropped_ranks(views) as i32;
        let table = self.by_column.address();
        let launch = Launch { grid: [columns.div_ceil(THREADS / 32), slices, 1], threads: THREADS };
        // SAFETY: the arguments follow `column_levels`, which reads the group's values and medians and writes
        // two f32 for each of its columns.
        unsafe {
            stream.launch(self.kernels.column_levels, launch, args![arg, values, medians, dropped, table])?;
        }

        let [excesses, sorted] = self.profiles.each_ref().map(DeviceBuffer::address);
        let transmission = i32::from(domain == Domain::Transmission);
        let launch = Launch { grid: [slices, 1, 1], threads: DECIDING_THREADS };
        // SAFETY: the arguments follow `decide_levellings`, and each table has an entry for each column.
        unsafe {
            stream.launch(
                self.kernels.decide_levellings,
                launch,
                args![table, excesses, sorted, arg.columns, vo.snr, transmission],
            )
        }
    }

    fn take_medians(&self, stream: &Stream, group: SinogramGroup, stripes: Stripes) -> Result<()> {
        let Self { vo, views, columns, .. } = *self;
        let SinogramGroup { arg, slices } = group;
        let (function, radius, levellings) = match stripes {
            Stripes::Large => (self.kernels.large_medians, vo.large_radius, 0),
            Stripes::Small => (self.kernels.small_medians, vo.small_radius, self.by_column.address()),
        };
        let values = self.values.address();
        let origins = self.origins.address();
        let medians = self.medians.address();
        let grid = [views.div_ceil(MEDIAN_THREADS), columns.div_ceil(SEGMENT), slices];
        let launch = Launch { grid, threads: MEDIAN_THREADS };
        // SAFETY: the arguments follow `rank_medians`. `clean` has sorted this group, so each origin names one
        // of its views, and the levellings are null or have an entry for each column.
        unsafe {
            stream.launch(function, launch, args![arg, values, origins, medians, levellings, radius as i32])
        }
    }
}

impl CudaStep for CudaVo {
    fn enqueue(
        &mut self,
        stream: &Stream,
        data: DeviceSlice<'_, f32>,
        rows: usize,
        domain: Domain,
    ) -> Result<()> {
        let samples = self.views * self.columns;
        for first in (0..rows).step_by(self.max_slices) {
            let slices = self.max_slices.min(rows - first);
            let data = data.slice(first * samples..(first + slices) * samples)?;
            let arg = SinogramsArg::new(data, [self.views, self.columns]);
            self.clean(stream, SinogramGroup { arg, slices }, domain)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sinoray_device::abi::assert_parameter;

    use super::*;

    #[test]
    fn the_sinograms_match_the_ptx() {
        assert_parameter::<SinogramsArg>(
            embed_ptx!("vo"),
            &["roughness", "gather_columns", "column_levels"],
            0,
        );
        for (_, ptx) in MEDIANS {
            assert_parameter::<SinogramsArg>(ptx, &["rank_medians"], 0);
        }
    }
}
