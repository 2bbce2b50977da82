//! What is particular to batches on the CPU: two kernels that must agree, and transfers beside the work.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use ndarray::{Array3, ArrayView3, ArrayViewMut3, Axis, s};
use sinoray::{Backend, Block, Error, Geometry, Job, Kernel, Plan, Sink, Source};

use super::noisy_stack;
use crate::harness::Suite;
use crate::register;

pub fn register(suite: &mut Suite) {
    register!(suite.on_cpu_kernels: a_slice_has_the_same_bits_in_any_batch, a_bright_slice_leaves_its_neighbours_alone);
    register!(suite.test: a_batch_is_read_before_the_last_is_written, batches_before_a_bad_read_are_written);
    register!(suite.test: a_failed_write_is_not_counted);
}

fn a_slice_has_the_same_bits_in_any_batch(kernel: Kernel) -> Result<()> {
    let geometries = [
        Geometry::builder(70, 101).center(47.3),
        Geometry::builder(33, 50).slice_shape(131, 53).center(3.0),
        Geometry::builder(41, 62).center(50.6).half_tomo(true),
        Geometry::builder(1, 3),
    ];
    for geometry in geometries {
        let builder = Plan::builder(geometry.build()?).kernel(kernel);
        let plan = builder.clone().build()?;
        let stack = noisy_stack(plan.geometry(), 47);
        let alone = stack.outer_iter().map(|sinogram| plan.slice(sinogram)).collect::<Result<Vec<_>, _>>()?;
        // A whole group; one with empty lanes; a group and slices left over; and several batches.
        for (part, threads) in [(5..21, 1), (2..17, 2), (7..25, 3), (0..47, 2)] {
            let made =
                builder.clone().threads(threads).build()?.stack(stack.slice(s![part.clone(), .., ..]))?;
            ensure!(made.outer_iter().eq(&alone[part.clone()]), "slices {part:?} of {plan:?}");
        }
    }
    Ok(())
}

fn a_bright_slice_leaves_its_neighbours_alone(kernel: Kernel) -> Result<()> {
    let plan = Plan::builder(Geometry::builder(40, 60).build()?).kernel(kernel).build()?;
    let mut stack = Array3::<f32>::zeros((16, 40, 60));
    stack.index_axis_mut(Axis(0), 7).fill(1e30);
    for (slice, made) in plan.stack(&stack)?.outer_iter().enumerate() {
        ensure!(made.iter().all(|&value| value == 0.0) == (slice != 7), "slice {slice}");
    }
    Ok(())
}

/// A source and sink of 96 small slices, which is three batches.
#[derive(Default)]
struct Disk {
    unreadable: Option<usize>,
    unwritable: Option<usize>,
    /// Nothing may be written until this slice has been read.
    read_first: Option<usize>,
    read_up_to: Mutex<usize>,
    marks: Mutex<Vec<usize>>,
}

impl Disk {
    fn stream(&self) -> sinoray::Result<()> {
        let plan =
            Plan::builder(Geometry::builder(9, 9).build()?).backend(Backend::Cpu).threads(1).build()?;
        plan.stream(self, self, Job::new()).map(drop)
    }

    fn marks(&self) -> Vec<usize> {
        self.marks.lock().unwrap().clone()
    }
}

impl Source for Disk {
    type Sample = f32;

    fn shape(&self) -> [usize; 3] {
        [96, 9, 9]
    }

    fn read(&self, block: &Block, mut into: ArrayViewMut3<'_, f32>) -> sinoray::Result<()> {
        if self.unreadable.is_some_and(|slice| block.slices.contains(&slice)) {
            return Err(Error::external("a bad sector"));
        }
        into.fill(1.0);
        *self.read_up_to.lock().unwrap() = block.slices.end;
        Ok(())
    }
}

impl Sink for Disk {
    fn write(&self, block: &Block, _: ArrayView3<'_, f32>) -> sinoray::Result<()> {
        if self.unwritable.is_some_and(|slice| block.slices.contains(&slice)) {
            return Err(Error::external("a full disk"));
        }
        if self.read_first.is_some_and(|slice| *self.read_up_to.lock().unwrap() <= slice) {
            return Err(Error::external("nothing was read ahead"));
        }
        Ok(())
    }

    fn written_up_to(&self, end: usize) -> sinoray::Result<()> {
        self.marks.lock().unwrap().push(end);
        Ok(())
    }
}

fn a_batch_is_read_before_the_last_is_written() -> Result<()> {
    let disk = Disk { read_first: Some(40), ..Disk::default() };
    disk.stream()?;
    ensure!(disk.marks() == [32, 64, 96]);
    Ok(())
}

fn batches_before_a_bad_read_are_written() -> Result<()> {
    for (slice, marks) in [(0, &[][..]), (40, &[32]), (95, &[32, 64])] {
        let disk = Disk { unreadable: Some(slice), ..Disk::default() };
        ensure!(disk.stream().is_err_and(|error| error.to_string() == "a bad sector"));
        ensure!(disk.marks() == marks, "slice {slice}: {:?}", disk.marks());
    }
    Ok(())
}

fn a_failed_write_is_not_counted() -> Result<()> {
    for (slice, marks) in [(0, &[][..]), (40, &[32]), (95, &[32, 64])] {
        let disk = Disk { unwritable: Some(slice), ..Disk::default() };
        ensure!(disk.stream().is_err_and(|error| error.to_string() == "a full disk"));
        ensure!(disk.marks() == marks, "slice {slice}: {:?}", disk.marks());
    }
    Ok(())
}
