//! Owners for Reprise's handles, and Rust's closures as its callbacks, for float32 on the CPU.

use std::ffi::{c_void, CStr, CString};
use std::mem::{size_of, size_of_val, zeroed};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::ptr::{addr_of_mut, null, null_mut};

use crate::ffi::*;

pub type Result<T> = std::result::Result<T, String>;

fn check(status: Status) -> Result<()> {
    if status == OK {
        return Ok(());
    }
    let message = unsafe { CStr::from_ptr(reprise_last_error()) };
    Err(message.to_string_lossy().into_owned())
}

/// Runs a callback. Neither its error nor a panic may unwind into C.
fn status_of(callback: impl FnOnce() -> Result<()>) -> Status {
    let result = catch_unwind(AssertUnwindSafe(callback)).unwrap_or(Err("it panicked".into()));
    match result {
        Ok(()) => OK,
        Err(message) => unsafe { reprise_fail(CString::new(message).unwrap_or_default().as_ptr()) },
    }
}

unsafe extern "C" fn drop_box<T>(user_data: *mut c_void) {
    drop(Box::from_raw(user_data.cast::<T>()));
}

pub struct Owned {
    pub handle: Handle,
    release: unsafe extern "C" fn(Handle) -> Status,
}

impl Owned {
    fn new(
        release: unsafe extern "C" fn(Handle) -> Status,
        make: impl FnOnce(*mut Handle) -> Status,
    ) -> Result<Self> {
        let mut handle = null_mut();
        check(make(&mut handle))?;
        Ok(Self { handle, release })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { (self.release)(self.handle) };
    }
}

pub fn open_cpu() -> Result<Owned> {
    Owned::new(reprise_device_release, |device| unsafe {
        reprise_device_open(c"cpu".as_ptr(), null(), device)
    })
}

pub fn empty(device: Handle, count: usize) -> Result<Owned> {
    Owned::new(reprise_tensor_release, |tensor| unsafe {
        reprise_tensor_empty(device, FLOAT32, 1, &(count as i64), tensor)
    })
}

/// A tensor over the vector's own memory, through DLPack.
pub fn lend(device: Handle, values: Vec<f32>) -> Result<Owned> {
    #[repr(C)]
    struct Loan {
        managed: DLManagedTensorVersioned,
        shape: i64,
        stride: i64,
        values: Vec<f32>,
    }
    unsafe extern "C" fn end(managed: *mut DLManagedTensorVersioned) {
        drop_box::<Loan>(managed.cast());
    }
    unsafe {
        let loan = Box::into_raw(Box::new(Loan {
            managed: zeroed(),
            shape: values.len() as i64,
            stride: 1,
            values,
        }));
        (*loan).managed.version = [1, 0];
        (*loan).managed.deleter = Some(end);
        (*loan).managed.dl_tensor = DLTensor {
            data: (*loan).values.as_mut_ptr().cast(),
            device_type: DL_CPU,
            ndim: 1,
            type_code: DL_FLOAT,
            type_bits: 32,
            type_lanes: 1,
            shape: addr_of_mut!((*loan).shape),
            strides: addr_of_mut!((*loan).stride),
            ..zeroed()
        };
        Owned::new(reprise_tensor_release, |tensor| {
            reprise_tensor_from_dlpack(device, loan.cast(), null_mut(), tensor)
        })
        .inspect_err(|_| end(loan.cast()))
    }
}

pub fn download(tensor: Handle, values: &mut [f32]) -> Result<()> {
    let bytes = size_of_val(values);
    check(unsafe { reprise_tensor_download(tensor, values.as_mut_ptr().cast(), bytes) })
}

/// Issues `kernel`, which reads one tensor and writes another.
pub fn exec<Kernel: Fn(*const f32, *mut f32) + Send + Sync + 'static>(
    device: Handle,
    name: &CStr,
    (read, write): (Handle, Handle),
    flops: f64,
    kernel: Kernel,
) -> Result<()> {
    unsafe extern "C" fn call<Kernel: Fn(*const f32, *mut f32)>(
        kernel: *mut c_void,
        launch: *const Launch,
    ) -> Status {
        status_of(|| {
            let (from, to) = (*(*launch).reads, *(*launch).writes);
            (*kernel.cast::<Kernel>())(from.cast(), to.cast());
            Ok(())
        })
    }
    let closure = Closure {
        struct_size: size_of::<Closure>(),
        name: name.as_ptr(),
        function: Some(call::<Kernel>),
        user_data: Box::into_raw(Box::new(kernel)).cast(),
        release: Some(drop_box::<Kernel>),
        reads: &read,
        read_count: 1,
        writes: &write,
        write_count: 1,
        flops,
        capturable: 1,
        ..unsafe { zeroed() }
    };
    check(unsafe { reprise_exec(device, &closure) })
}

/// A program of one input and one output.
pub fn record<Step: Fn(Handle) -> Result<Owned> + 'static>(
    device: Handle,
    step: Step,
) -> Result<Owned> {
    unsafe extern "C" fn call<Step: Fn(Handle) -> Result<Owned>>(
        step: *mut c_void,
        inputs: *const Handle,
        outputs: Handle,
    ) -> Status {
        status_of(|| {
            let result = (*step.cast::<Step>())(*inputs)?;
            check(reprise_outputs_add(outputs, result.handle))
        })
    }
    let body = Body {
        struct_size: size_of::<Body>(),
        function: Some(call::<Step>),
        user_data: Box::into_raw(Box::new(step)).cast(),
        release: Some(drop_box::<Step>),
        input_count: 1,
        output_count: 1,
        ..unsafe { zeroed() }
    };
    Owned::new(reprise_program_release, |program| unsafe {
        reprise_record(device, &body, program)
    })
}

pub fn run(program: Handle, input: Handle) -> Result<Owned> {
    Owned::new(reprise_tensor_release, |output| unsafe {
        reprise_program_run(program, &input, 1, output, 1)
    })
}

pub fn attach_profiler(program: Handle) -> Result<Owned> {
    Owned::new(reprise_profiler_release, |profiler| unsafe {
        reprise_profiler_attach(program, null(), profiler)
    })
}

pub fn table(profiler: Handle) -> Result<String> {
    let profile = Owned::new(reprise_profile_release, |profile| unsafe {
        reprise_profiler_report(profiler, profile)
    })?;
    let mut text = null_mut();
    unsafe {
        check(reprise_profile_render(profile.handle, null(), &mut text))?;
        let table = CStr::from_ptr(text).to_string_lossy().into_owned();
        reprise_text_release(text);
        Ok(table)
    }
}
