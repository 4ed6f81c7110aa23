//! How long jobs will run, and so when room will be free.

mod forecast;
mod punctuality;
mod requests;
mod runtimes;

pub use forecast::{Forecast, Wait};
pub use runtimes::{Evidence, LIKELY, RuntimeModel};
