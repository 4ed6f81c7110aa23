//! One binary for every target, since building it is the slow part. `$FUZZ_TARGET` chooses.

#![no_main]

use std::sync::LazyLock;

use slotwright::fuzz;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("expression") => fuzz::expression,
    Ok("dump") => fuzz::dump,
    Ok("verdict") => fuzz::verdict,
    Ok("files") => fuzz::files,
    _ => panic!("FUZZ_TARGET must be expression, dump, verdict or files"),
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
