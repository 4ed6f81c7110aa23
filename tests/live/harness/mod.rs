//! A small HTCondor pool on loopback, with its jobs and its controller.

mod controller;
mod gate;
mod jobs;
mod pool;

use std::fmt::Debug;
use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use controller::*;
pub use gate::*;
pub use jobs::*;
pub use pool::*;

/// Far longer than anything takes, since the machine may be loaded. Only a failure waits it out.
pub const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, true, &mut holds);
}

/// Waits until `read` gives `wanted`, and says what it gave instead if it never does.
#[track_caller]
pub fn wait_for<W: Debug, T: Debug + PartialEq<W>>(
    what: &str,
    wanted: W,
    mut read: impl FnMut() -> T,
) {
    let start = Instant::now();
    loop {
        let found = read();
        if found == wanted {
            return println!("{:5.1} s for: {what}", start.elapsed().as_secs_f64());
        }
        assert!(start.elapsed() < PATIENCE, "waited for {what}: {found:?} is not {wanted:?}");
        std::thread::sleep(Duration::from_millis(700));
    }
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// A port for a process that has yet to bind it. The kernel hands out ports from 32768 up, and might
/// give one of those to another pool's daemon first, or while this one is stopped.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || std::process::id() * 307 + TAKEN.fetch_add(1, Ordering::Relaxed);
    let mut ports = std::iter::repeat_with(|| 12_000 + (next() % 20_000) as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Makes two tests of each function that takes a [`Format`].
#[allow(unused_macros)]
macro_rules! on_both_formats {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs HTCondor"]
            fn format_1() {
                super::$name(crate::harness::Format::One);
            }

            #[test]
            #[ignore = "needs HTCondor"]
            fn format_2() {
                super::$name(crate::harness::Format::Two);
            }
        }
    )*};
}
#[allow(unused_imports)]
pub(crate) use on_both_formats;
