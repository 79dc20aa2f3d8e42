//! Links the guest statically under plain `cargo build` and `cargo install`.
//!
//! `+crt-static` cannot be set for one package. Instead, each shared library that Rust's standard
//! library asks for is shadowed by a linker script that names the static archives.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    if setting("CARGO_CFG_TARGET_ENV") != "gnu" || setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        return;
    }
    let folder = PathBuf::from(setting("OUT_DIR"));
    for library in ["c", "gcc_s", "m", "util", "rt", "pthread", "dl"] {
        fs::write(
            folder.join(format!("lib{library}.so")),
            "GROUP(-l:libc.a -l:libm.a -l:libgcc_eh.a -l:libgcc.a)",
        )
        .expect("cannot write to OUT_DIR");
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=dlsym");
}
