//! Denies a cgroup access to device files. In cgroup v2 this requires a small eBPF program.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::hardware::DeviceNumber;

// From <linux/bpf.h>.
const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
const DEVICE_CHAR: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const JUMP_IF_NOT_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

const RETURN_REGISTER: u8 = 0;
const CONTEXT_REGISTER: u8 = 1;
const TYPE_REGISTER: u8 = 2;
const MAJOR_REGISTER: u8 = 3;
const MINOR_REGISTER: u8 = 4;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: u32,
}

#[repr(C)]
struct ProgramLoadAttributes {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
}

pub fn deny_devices(cgroup: BorrowedFd<'_>, devices: &[DeviceNumber]) -> io::Result<()> {
    let program = build_program(devices);
    let attributes = ProgramLoadAttributes {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        instruction_count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        license: c"MIT".as_ptr() as u64,
    };
    // SAFETY: the pointers in `attributes` outlive the call, which returns a new descriptor.
    let program_fd = unsafe { OwnedFd::from_raw_fd(call_bpf(PROG_LOAD, &attributes)?) };
    let (cgroup, program_fd) = (cgroup.as_raw_fd() as u32, program_fd.as_raw_fd() as u32);
    // SAFETY: these are the first four `bpf_attr` fields of `PROG_ATTACH`, and none is a pointer.
    unsafe { call_bpf(PROG_ATTACH, &[cgroup, program_fd, ATTACH_CGROUP_DEVICE, ALLOW_MULTI]) }
        .map(drop)
}

/// Builds a program that returns 0 (deny) for the character devices in `devices`, and 1 (allow)
/// otherwise.
fn build_program(devices: &[DeviceNumber]) -> Vec<Instruction> {
    let op = |code, target: u8, source: u8, offset, immediate| {
        let is_little_endian = cfg!(target_endian = "little");
        let registers = if is_little_endian { source << 4 | target } else { target << 4 | source };
        Instruction { code, registers, offset, immediate }
    };
    let emit_return =
        |return_value| [op(MOVE, RETURN_REGISTER, 0, 0, return_value), op(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        op(LOAD_WORD, TYPE_REGISTER, CONTEXT_REGISTER, 0, 0),
        op(AND, TYPE_REGISTER, 0, 0, 0xffff),
        op(LOAD_WORD, MAJOR_REGISTER, CONTEXT_REGISTER, 4, 0),
        op(LOAD_WORD, MINOR_REGISTER, CONTEXT_REGISTER, 8, 0),
    ];
    for device in devices {
        program.push(op(JUMP_IF_NOT_EQUAL, TYPE_REGISTER, 0, 4, DEVICE_CHAR));
        program.push(op(JUMP_IF_NOT_EQUAL, MAJOR_REGISTER, 0, 3, device.major));
        program.push(op(JUMP_IF_NOT_EQUAL, MINOR_REGISTER, 0, 2, device.minor));
        program.extend(emit_return(0));
    }
    program.extend(emit_return(1));
    program
}

/// # Safety
/// `attributes` must be a prefix of the `bpf_attr` of `command`, and its pointers must be valid.
unsafe fn call_bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: guaranteed by the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
