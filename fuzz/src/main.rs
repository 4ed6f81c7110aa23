//! One binary for every target, since building it is the slow part. `$FUZZ_TARGET` chooses.

#![no_main]

use std::sync::LazyLock;

use slotwright::fuzz;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    fuzz::target(&name).expect("FUZZ_TARGET must name a file in fuzz/seeds")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
