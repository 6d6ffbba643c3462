//! The program that holds LLVM, and the CPUs that it compiles for.

use std::env;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, Request, child};

const PROGRAM: &str = "warpstep-llvm";

/// A level of the x86-64 instruction set. Code for one runs on any CPU that has it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
)]
pub enum Cpu {
    /// With AVX-512.
    #[strum(serialize = "x86-64-v4")]
    V4,
    /// With AVX2 and FMA.
    #[strum(serialize = "x86-64-v3")]
    V3,
}

impl Cpu {
    /// Those that this host has, best first.
    pub fn of_host() -> &'static [Cpu] {
        match warpstep_numerics::host_vector_level() {
            0 => &[],
            1 => &[Cpu::V3],
            _ => &[Cpu::V4, Cpu::V3],
        }
    }
}

/// The LLVM engine of this installation.
pub struct Llvm {
    program: PathBuf,
}

impl Llvm {
    /// The variable that names the program.
    pub const VARIABLE: &str = "WARPSTEP_LLVM";

    /// Looks beside the library or command that holds this code, unless `WARPSTEP_LLVM` names the program.
    pub fn find() -> Result<Self, Error> {
        let places = match env::var_os(Self::VARIABLE).filter(|path| !path.is_empty()) {
            Some(named) => vec![named.into()],
            None => {
                let beside_library = own_file().map(|file| file.with_file_name(PROGRAM));
                let by_command = env::current_exe()
                    .ok()
                    .map(|file| file.with_file_name("../lib/warpstep").join(PROGRAM));
                beside_library.into_iter().chain(by_command).collect()
            }
        };
        let program = places
            .into_iter()
            .find(|path| path.is_file())
            .and_then(|path| path.canonicalize().ok());
        program.map(|program| Self { program }).ok_or_else(|| {
            let remedy = "install LLVM 19 (Debian: llvm-19-dev; conda-forge: llvmdev=19) and run `cargo xtask install` again";
            Error(format!("this installation has no LLVM engine; {remedy}, or use --engine cranelift"))
        })
    }

    /// Gives `llvm-ir`, `asm`, an `object`, or the `flat` code that a [`crate::Store`] holds.
    pub fn compile(&self, request: &Request, stage: &str, cpu: Cpu) -> Result<Vec<u8>, Error> {
        let failure = |why: &dyn std::fmt::Display| {
            Error(format!("{} failed: {why}", self.program.display()))
        };
        let mut command = Command::new(&self.program);
        command.args([stage, cpu.into()]);
        let output =
            child::output(&mut command, &request.bytes).map_err(|error| failure(&error))?;
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(failure(&format_args!(
                "{}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            ))),
        }
    }
}

/// The library or the command that this function is in.
pub fn own_file() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is only pointers, so all zeros is valid. The name is read only if the loader has filled it
    // in; it is then a C string that lives as long as this code.
    unsafe {
        let mut answer: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(own_file as *const _, &mut answer) != 0 && !answer.dli_fname.is_null()).then(
            || {
                Path::new(OsStr::from_bytes(
                    CStr::from_ptr(answer.dli_fname).to_bytes(),
                ))
                .into()
            },
        )
    }
}
