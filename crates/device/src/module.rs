//! Embedded PTX, and launching its kernels.

use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::sys;
use sinoray_core::sync::lock;
use sinoray_core::{Error, Result};

use crate::device::Handle;
use crate::driver::call;
use crate::{Device, Stream};

/// PTX text that is part of the program. Each GPU compiles it when it is first used.
#[derive(Clone, Copy, Debug)]
pub struct Ptx {
    /// Tells modules apart in the cache.
    pub name: &'static str,
    /// The PTX itself.
    pub text: &'static str,
}

/// Embeds `ptx/<name>.ptx` of the calling crate.
#[doc(hidden)]
#[macro_export]
macro_rules! embed_ptx {
    ($name:literal) => {
        $crate::Ptx {
            name: concat!(env!("CARGO_PKG_NAME"), "/", $name),
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ptx/", $name, ".ptx")),
        }
    };
}

/// A kernel that is loaded on a GPU. Modules stay loaded until the process ends.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    device: Device,
    handle: Handle<sys::CUfunc_st>,
    shared_memory: usize,
}

impl Function {
    /// Finds a kernel that takes `shared_memory` bytes of dynamic shared memory.
    pub fn load(device: Device, ptx: Ptx, name: &CStr, shared_memory: usize) -> Result<Self> {
        let _current = device.enter()?;
        let module = match lock(&device.0.modules).entry(ptx.name) {
            Entry::Occupied(loaded) => *loaded.get(),
            Entry::Vacant(place) => {
                let text = CString::new(ptx.text).map_err(Error::external)?;
                let mut module = ptr::null_mut();
                // SAFETY: the text ends in NUL. Loading runs nothing.
                unsafe { call!(cuModuleLoadData(&mut module, text.as_ptr().cast()))? };
                *place.insert(Handle(module))
            }
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the module is never unloaded.
        unsafe {
            call!(cuModuleGetFunction(&mut handle, module.0, name.as_ptr()))?;
            if shared_memory > 0 {
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                call!(cuFuncSetAttribute(handle, attribute, shared_memory as i32))?;
            }
        }
        Ok(Self { device, handle: Handle(handle), shared_memory })
    }

    /// The same kernel, launched with less shared memory than it was loaded for.
    pub(crate) fn with_shared_memory(self, shared_memory: usize) -> Self {
        Self { shared_memory, ..self }
    }
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Blocks along x, y and z.
    pub grid: [usize; 3],
    /// Threads in a block.
    pub threads: usize,
}

/// A borrowed kernel argument.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Arg<'a>(*const c_void, PhantomData<&'a ()>);

impl<'a> Arg<'a> {
    /// Passes `value` by value.
    pub fn of<T: Copy>(value: &'a T) -> Self {
        Self(ptr::from_ref(value).cast(), PhantomData)
    }
}

/// A list of kernel arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! args {
    ($($value:expr),* $(,)?) => { &[$($crate::Arg::of(&$value)),*] };
}

impl Stream {
    /// Queues a kernel.
    ///
    /// # Safety
    /// The arguments must match the kernel's parameters in number and layout, and with this launch
    /// the kernel must stay within the device memory that they point to.
    pub unsafe fn launch(&self, function: Function, launch: Launch, arguments: &[Arg<'_>]) -> Result<()> {
        self.device().check_owns(function.device)?;
        let _current = self.device().enter()?;
        // A grid that is too large is the driver's to refuse.
        let [x, y, z] = launch.grid.map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let threads = launch.threads as u32;
        let shared = function.shared_memory as u32;
        let arguments = arguments.as_ptr().cast_mut().cast();
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        Ok(unsafe {
            call!(cuLaunchKernel(
                function.handle.0,
                x,
                y,
                z,
                threads,
                1,
                1,
                shared,
                self.handle.0,
                arguments,
                ptr::null_mut()
            ))
        }?)
    }
}
