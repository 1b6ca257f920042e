//! The processors that we package for, and what building for another one takes.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
    Ppc64le,
    Riscv64,
    S390x,
}

impl Architecture {
    pub fn native() -> Result<Self> {
        Self::of(&env::current_exe()?)
    }

    /// Reads `e_machine` in an ELF header, which s390x alone has in big-endian order.
    pub fn of(binary: &Path) -> Result<Self> {
        let mut header = [0; 20];
        let read = File::open(binary).and_then(|mut file| file.read_exact(&mut header));
        read.with_context(|| format!("cannot read {}", binary.display()))?;
        Ok(match (header.starts_with(b"\x7fELF\x02"), header) {
            (true, [.., 62, 0]) => Self::Amd64,
            (true, [.., 183, 0]) => Self::Arm64,
            (true, [.., 21, 0]) => Self::Ppc64le,
            (true, [.., 243, 0]) => Self::Riscv64,
            (true, [.., 0, 22]) => Self::S390x,
            _ => bail!("{} is no Linux program for a processor that we know", binary.display()),
        })
    }

    /// As images and Kubernetes name it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// As GCC names it.
    fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
            Self::Ppc64le => "powerpc64le",
            Self::Riscv64 => "riscv64",
            Self::S390x => "s390x",
        }
    }

    fn target(self) -> String {
        let extensions = if self == Self::Riscv64 { "gc" } else { "" };
        format!("{}{extensions}-unknown-linux-gnu", self.processor())
    }

    /// Cargo's variable for the linker, and the C compiler that it names or that is usual.
    fn compiler(self) -> (String, String) {
        let target = self.target().to_uppercase().replace('-', "_");
        let variable = format!("CARGO_TARGET_{target}_LINKER");
        let usual = |_| format!("{}-linux-gnu-gcc", self.processor());
        let compiler = env::var(&variable).unwrap_or_else(usual);
        (variable, compiler)
    }

    /// Has cargo build for this architecture on another.
    pub fn cross_compile(self, cargo: &mut Command) {
        let (linker, compiler) = self.compiler();
        let for_c = format!("CC_{}", self.target().replace('-', "_"));
        if env::var_os(&for_c).is_none() {
            cargo.env(for_c, &compiler);
        }
        cargo.env(linker, compiler).args(["--target", &self.target()]);
    }

    /// Names all that [`Self::cross_compile`] would lack, which cargo finds only after minutes.
    pub fn check_cross_tools(self) -> Result<()> {
        let (name, target, (variable, compiler)) = (self.name(), self.target(), self.compiler());
        let mut missing = String::new();
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        let libraries = output(rustc.args(["--print=target-libdir", "--target", &target]))?;
        if !Path::new(String::from_utf8(libraries)?.trim()).is_dir() {
            missing += &format!("\n- Rust's standard library: rustup target add {target}");
        }
        // For a file that it does not have, GCC prints the bare name.
        match output(Command::new(&compiler).arg("-print-file-name=libc.a")) {
            Ok(path) if path.starts_with(b"/") => {}
            Ok(_) => missing += &format!("\n- a static glibc (Debian: libc6-dev-{name}-cross)"),
            Err(_) => {
                let package = format!("gcc-{}-linux-gnu", self.processor().replace('_', "-"));
                missing += &format!(
                    "\n- the C compiler {compiler} (Debian: {package}), or another in {variable}"
                );
            }
        }
        let native = Self::native()?.name();
        ensure!(
            missing.is_empty(),
            "building for {name} needs:{missing}\nTo do without it, pass --arch {native}."
        );
        Ok(())
    }
}
