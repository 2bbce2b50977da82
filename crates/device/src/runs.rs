//! Copies to device memory with gaps in it.

use cudarc::driver::sys;
use sinoray_core::limits::check_shape;
use sinoray_core::{Error, Result};

use crate::driver::call;
use crate::{DeviceSlice, Event, Function, Launch, Stream, args, embed_ptx};

/// As in `cuda/copy.cu`.
const THREADS: usize = 256;
const BYTES_PER_THREAD: usize = 16;

/// Runs of bytes, each `pitch` after the start of the last.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct DeviceRuns<'a> {
    /// From the first byte to the last.
    memory: DeviceSlice<'a, u8>,
    count: usize,
    bytes: usize,
    pitch: usize,
}

impl<'a> DeviceRuns<'a> {
    /// The driver's limit for an upload of several runs.
    pub const MAX_PITCH: usize = i32::MAX as usize;

    /// `count` runs of so many bytes, the first at `start` in `memory`.
    pub fn new(
        memory: DeviceSlice<'a, u8>,
        start: usize,
        [count, bytes]: [usize; 2],
        pitch: usize,
    ) -> Result<Self> {
        if count == 0 || bytes == 0 || bytes > pitch {
            return Err(Error::invalid(
                "runs of bytes",
                "neither empty nor overlapping",
                format!("{count} × {bytes}"),
            ));
        }
        Ok(Self { memory: memory.slice(start..start + (count - 1) * pitch + bytes)?, count, bytes, pitch })
    }
}

#[doc(hidden)]
impl Stream {
    /// [`upload_then`](Self::upload_then) from contiguous runs.
    pub fn upload_runs(&self, from: &[u8], to: DeviceRuns<'_>, done: Option<&mut Event>) -> Result<()> {
        if to.count == 1 || to.bytes == to.pitch {
            return self.upload_then(from, to.memory, done);
        }
        check_shape("the bytes to upload", &[to.count * to.bytes], &[from.len()])?;
        self.device().check_owns(to.memory.device())?;
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: from.as_ptr().cast(),
            srcDevice: 0,
            srcArray: std::ptr::null_mut(),
            srcPitch: to.bytes,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: std::ptr::null_mut(),
            dstDevice: to.memory.address(),
            dstArray: std::ptr::null_mut(),
            dstPitch: to.pitch,
            WidthInBytes: to.bytes,
            Height: to.count,
        };
        let _current = self.device().enter()?;
        // SAFETY: both sides hold these runs, and `from` stays borrowed until `finish` has waited.
        unsafe { call!(cuMemcpy2DAsync_v2(&copy, self.handle.0))? };
        self.finish(done)
    }

    /// Queues a copy within the GPU, between runs that do not overlap.
    pub fn copy_runs(&self, from: DeviceRuns<'_>, to: DeviceRuns<'_>) -> Result<()> {
        check_shape("the runs to copy to", &[from.count, from.bytes], &[to.count, to.bytes])?;
        self.device().check_owns(from.memory.device())?;
        self.device().check_owns(to.memory.device())?;
        let function = Function::load(self.device(), embed_ptx!("copy"), c"copy_runs", 0)?;
        let pieces = from.bytes.div_ceil(THREADS * BYTES_PER_THREAD);
        let launch = Launch { grid: [from.count * pieces, 1, 1], threads: THREADS };
        let [from_pitch, to_pitch, bytes] = [from.pitch, to.pitch, from.bytes].map(|bytes| bytes as i64);
        // SAFETY: the arguments follow `copy_runs`, and both memories hold these runs.
        unsafe {
            self.launch(
                function,
                launch,
                args![from.memory.address(), from_pitch, to.memory.address(), to_pitch, bytes, pieces as i32],
            )
        }
    }
}
