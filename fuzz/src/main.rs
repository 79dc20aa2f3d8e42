//! The target that `TARGET` names, under libFuzzer. `scripts/fuzz` runs it.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use boxlink_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("TARGET names no target")
});

fn plant_seeds() {
    let corpus = env::var("CORPUS").expect("CORPUS is not set");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
