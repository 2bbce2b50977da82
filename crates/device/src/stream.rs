use std::mem::ManuallyDrop;
use std::ptr;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use cudarc::driver::sys;
use sinoray_core::Result;

use crate::device::Handle;
use crate::driver::{call, check};
use crate::{Device, DeviceSlice};

/// A queue of work on one GPU, independent of the default stream.
#[derive(Debug)]
pub struct Stream {
    device: Device,
    pub(crate) handle: Handle<sys::CUstream_st>,
}

impl Stream {
    /// An empty queue.
    pub fn new(device: Device) -> Result<Self> {
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: a context is current.
        unsafe { call!(cuStreamCreate(&mut handle, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))? };
        Ok(Self { device, handle: Handle(handle) })
    }

    /// The GPU that it runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Waits for everything queued so far.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: the stream is alive.
        Ok(unsafe { call!(cuStreamSynchronize(self.handle.0)) }?)
    }

    /// Queues the zeroing of `slice`.
    pub fn zero<T: Pod>(&self, slice: DeviceSlice<'_, T>) -> Result<()> {
        self.device.check_owns(slice.device())?;
        let _current = self.device.enter()?;
        // SAFETY: the range is the slice's own.
        Ok(unsafe {
            call!(cuMemsetD8Async(slice.address(), 0, slice.len() * size_of::<T>(), self.handle.0))
        }?)
    }

    /// Queues a copy within the GPU.
    #[doc(hidden)]
    pub fn copy<T: Pod>(&self, from: DeviceSlice<'_, T>, to: DeviceSlice<'_, T>) -> Result<()> {
        self.device.check_owns(from.device())?;
        to.check(self.device, "elements to copy to", from.len())?;
        let _current = self.device.enter()?;
        let bytes = from.len() * size_of::<T>();
        // SAFETY: the lengths agree, and device memory waits for queued work before it is freed.
        Ok(unsafe { call!(cuMemcpyDtoDAsync_v2(to.address(), from.address(), bytes, self.handle.0)) }?)
    }

    /// Copies to the GPU after the work queued so far, and waits.
    pub fn upload<T: Pod>(&self, from: &[T], to: DeviceSlice<'_, T>) -> Result<()> {
        self.upload_then(from, to, None)
    }

    /// Copies from the GPU after the work queued so far, and waits.
    pub fn download<T: Pod>(&self, from: DeviceSlice<'_, T>, to: &mut [T]) -> Result<()> {
        self.download_then(from, to, None)
    }

    /// [`upload`](Self::upload) for threads that share the stream: with an event of its own, each
    /// waits for its own copy alone.
    pub fn upload_then<T: Pod>(
        &self,
        from: &[T],
        to: DeviceSlice<'_, T>,
        done: Option<&mut Event>,
    ) -> Result<()> {
        to.check(self.device, "elements to copy to", from.len())?;
        let _current = self.device.enter()?;
        // SAFETY: the lengths agree, and `from` stays borrowed until `finish` has waited.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(to.address(), from.as_ptr().cast(), size_of_val(from), self.handle.0))?
        };
        self.finish(done)
    }

    /// [`download`](Self::download) for threads that share the stream.
    pub fn download_then<T: Pod>(
        &self,
        from: DeviceSlice<'_, T>,
        to: &mut [T],
        done: Option<&mut Event>,
    ) -> Result<()> {
        from.check(self.device, "elements to copy from", to.len())?;
        let _current = self.device.enter()?;
        // SAFETY: the lengths agree, any bytes are a valid `T`, and `to` stays borrowed until `finish`
        // has waited.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(
                to.as_mut_ptr().cast(),
                from.address(),
                size_of_val(to),
                self.handle.0
            ))?
        };
        self.finish(done)
    }

    /// Waits for the copy that was just queued: through `done` if there is one, or else for the whole stream.
    pub(crate) fn finish(&self, done: Option<&mut Event>) -> Result<()> {
        let Some(event) = done else { return self.synchronize() };
        let waited = self.record(event).and_then(|()| event.wait());
        if waited.is_err() {
            // Even after a failure, the copy must not outlive the borrow of the host's memory.
            self.synchronize()?;
        }
        waited
    }

    /// Holds later work back until another stream has passed `event`. The host does not wait.
    #[doc(hidden)]
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: both handles are alive. An event that was never recorded holds nothing back.
        Ok(unsafe { call!(cuStreamWaitEvent(self.handle.0, event.handle.0, 0)) }?)
    }

    /// Another library's stream, which stays its own.
    ///
    /// # Safety
    /// `handle` must be 0 for the default stream, or a `CUstream` of the GPU's primary context that outlives
    /// the result.
    #[doc(hidden)]
    pub unsafe fn borrowed(device: Device, handle: usize) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { device, handle: Handle(handle as sys::CUstream) })
    }

    /// Makes `event` mark the end of the work queued so far.
    pub fn record(&self, event: &mut Event) -> Result<()> {
        let _current = self.device.enter()?;
        // SAFETY: both handles are alive; the driver refuses an event of another context.
        Ok(unsafe { call!(cuEventRecord(event.handle.0, self.handle.0)) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Ok(_current) = self.device.enter() {
            // SAFETY: the driver lets queued work finish before it frees the stream.
            unsafe { sys::cuStreamDestroy_v2(self.handle.0) };
        }
    }
}

/// A point in a [`Stream`].
#[derive(Debug)]
pub struct Event {
    device: Device,
    handle: Handle<sys::CUevent_st>,
    patience: Duration,
}

impl Event {
    /// An event that keeps the time. Waiting polls for `patience` and then sleeps, to free the core.
    pub fn timed(device: Device, patience: Duration) -> Result<Self> {
        Self::new(device, sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC, patience)
    }

    /// The cheapest event, for short waits: it keeps no time and raises no interrupt.
    pub fn quick(device: Device) -> Result<Self> {
        Self::new(device, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING, Duration::ZERO)
    }

    fn new(device: Device, flags: sys::CUevent_flags, patience: Duration) -> Result<Self> {
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: a context is current.
        unsafe { call!(cuEventCreate(&mut handle, flags as u32))? };
        Ok(Self { device, handle: Handle(handle), patience })
    }

    /// Waits until the stream has passed it.
    pub fn wait(&self) -> Result<()> {
        let _current = self.device.enter()?;
        let start = Instant::now();
        while start.elapsed() < self.patience {
            // SAFETY: the event is alive.
            match unsafe { sys::cuEventQuery(self.handle.0) } {
                sys::CUresult::CUDA_ERROR_NOT_READY => std::thread::yield_now(),
                status => return Ok(check("cuEventQuery", status)?),
            }
        }
        // SAFETY: the event is alive.
        Ok(unsafe { call!(cuEventSynchronize(self.handle.0)) }?)
    }

    /// The GPU's time between two events that it has passed.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        let _current = self.device.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive; the driver refuses ones that have not been passed.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, earlier.handle.0, self.handle.0))? };
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_current) = self.device.enter() {
            // SAFETY: the driver frees a pending event only once the stream has passed it.
            unsafe { sys::cuEventDestroy_v2(self.handle.0) };
        }
    }
}
