//! Reads, prints and evaluates ClassAds. Knows nothing of pools.

mod ad;
mod eval;
mod expr;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json;
mod lexer;
mod limits;
mod name;
mod operators;
mod parser;
mod print;
mod read;
mod references;
#[cfg(test)]
mod tests;
mod value;

pub use ad::Ad;
pub use eval::{Scope, Unknown};
pub use expr::Expr;
pub use lexer::ParseError;
pub use name::Name;
pub use print::quote;
pub use read::read_ads;
pub use references::Side;
pub use value::Value;
