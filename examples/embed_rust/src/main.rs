//! A host in Rust with one kernel of its own. It lends a vector through DLPack, records a step,
//! replays it, checks the result against the kernel alone, and prints the profile.

mod bridge;
mod ffi;

use std::ffi::CStr;
use std::slice;

use bridge::{Owned, Result};
use ffi::Handle;

const CELLS: usize = 1 << 14;
const STEPS: usize = 20;

/// The mean of each cell and of the one that lies `shift` further round a ring.
fn smooth(from: &[f32], to: &mut [f32], shift: usize) {
    for (i, cell) in to.iter_mut().enumerate() {
        *cell = (from[i] + from[(i + shift) % from.len()]) / 2.0;
    }
}

fn issue_smooth(device: Handle, name: &CStr, field: Handle, shift: usize) -> Result<Owned> {
    let out = bridge::empty(device, CELLS)?;
    let kernel = move |from, to| unsafe {
        let to = slice::from_raw_parts_mut(to, CELLS);
        smooth(slice::from_raw_parts(from, CELLS), to, shift);
    };
    let flops = 2.0 * CELLS as f64;
    bridge::exec(device, name, (field, out.handle), flops, kernel)?;
    Ok(out)
}

fn main() -> Result<()> {
    let mut expected: Vec<f32> = (0..CELLS).map(|i| (i * i % 101) as f32).collect();

    let cpu = bridge::open_cpu()?;
    let device = cpu.handle;
    let step = bridge::record(device, move |field| {
        let half = issue_smooth(device, c"right", field, 1)?;
        issue_smooth(device, c"left", half.handle, CELLS - 1)
    })?;
    let profiler = bridge::attach_profiler(step.handle)?;
    let mut field = bridge::lend(device, expected.clone())?;
    for _ in 0..STEPS {
        field = bridge::run(step.handle, field.handle)?;
    }
    println!("{}", bridge::table(profiler.handle)?);

    let mut half = vec![0.0; CELLS];
    for _ in 0..STEPS {
        smooth(&expected, &mut half, 1);
        smooth(&half, &mut expected, CELLS - 1);
    }
    let mut found = vec![0.0; CELLS];
    bridge::download(field.handle, &mut found)?;
    if found != expected {
        return Err("the replay and the kernel alone differ".into());
    }
    println!("The replay and the kernel alone agree.");
    Ok(())
}
