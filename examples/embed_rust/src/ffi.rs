//! What the example uses of reprise/c_api.h and of DLPack 1.

use std::ffi::{c_char, c_void};

pub type Status = i32;
pub const OK: Status = 0;
pub const FLOAT32: i32 = 0;

/// Of any type: Reprise checks that it is the right one.
pub type Handle = *mut c_void;
pub type Release = unsafe extern "C" fn(user_data: *mut c_void);

#[repr(C)]
pub struct Launch {
    pub struct_size: usize,
    pub reads: *const *const c_void,
    pub read_count: usize,
    pub writes: *const *mut c_void,
    pub write_count: usize,
    pub scratch: *mut c_void,
    pub scratch_bytes: usize,
    pub stream: *mut c_void,
}

#[repr(C)]
pub struct Closure {
    pub struct_size: usize,
    pub name: *const c_char,
    pub function: Option<unsafe extern "C" fn(*mut c_void, *const Launch) -> Status>,
    pub user_data: *mut c_void,
    pub release: Option<Release>,
    pub reads: *const Handle,
    pub read_count: usize,
    pub writes: *const Handle,
    pub write_count: usize,
    pub scratch_bytes: usize,
    pub flops: f64,
    pub arithmetic: *const c_char,
    pub file: *const c_char,
    pub line: usize,
    pub phase: i32,
    pub capturable: i32,
}

#[repr(C)]
pub struct Body {
    pub struct_size: usize,
    pub function: Option<unsafe extern "C" fn(*mut c_void, *const Handle, Handle) -> Status>,
    pub user_data: *mut c_void,
    pub release: Option<Release>,
    pub input_count: usize,
    pub output_count: usize,
    pub max_plans: usize,
    pub serial: i32,
    pub fixed: i32,
}

pub const DL_CPU: i32 = 1;
pub const DL_FLOAT: u8 = 2;

#[repr(C)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub type_code: u8,
    pub type_bits: u8,
    pub type_lanes: u16,
    pub shape: *mut i64,
    pub strides: *mut i64,
    pub byte_offset: u64,
}

#[repr(C)]
pub struct DLManagedTensorVersioned {
    pub version: [u32; 2],
    pub manager_ctx: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    pub flags: u64,
    pub dl_tensor: DLTensor,
}

extern "C" {
    pub fn reprise_last_error() -> *const c_char;
    pub fn reprise_fail(message: *const c_char) -> Status;
    pub fn reprise_text_release(text: *mut c_char);

    pub fn reprise_device_open(
        name: *const c_char,
        options: *const c_void,
        device: *mut Handle,
    ) -> Status;
    pub fn reprise_device_release(device: Handle) -> Status;

    pub fn reprise_tensor_empty(
        device: Handle,
        dtype: i32,
        rank: usize,
        shape: *const i64,
        tensor: *mut Handle,
    ) -> Status;
    pub fn reprise_tensor_from_dlpack(
        device: Handle,
        foreign: *mut DLManagedTensorVersioned,
        producer: *mut c_void,
        tensor: *mut Handle,
    ) -> Status;
    pub fn reprise_tensor_download(tensor: Handle, values: *mut c_void, bytes: usize) -> Status;
    pub fn reprise_tensor_release(tensor: Handle) -> Status;

    pub fn reprise_exec(device: Handle, closure: *const Closure) -> Status;

    pub fn reprise_outputs_add(outputs: Handle, tensor: Handle) -> Status;
    pub fn reprise_record(device: Handle, body: *const Body, program: *mut Handle) -> Status;
    pub fn reprise_program_run(
        program: Handle,
        inputs: *const Handle,
        input_count: usize,
        outputs: *mut Handle,
        output_count: usize,
    ) -> Status;
    pub fn reprise_program_release(program: Handle) -> Status;

    pub fn reprise_profiler_attach(
        program: Handle,
        options: *const c_void,
        profiler: *mut Handle,
    ) -> Status;
    pub fn reprise_profiler_report(profiler: Handle, profile: *mut Handle) -> Status;
    pub fn reprise_profiler_release(profiler: Handle) -> Status;
    pub fn reprise_profile_render(
        profile: Handle,
        options: *const c_void,
        text: *mut *mut c_char,
    ) -> Status;
    pub fn reprise_profile_release(profile: Handle) -> Status;
}
