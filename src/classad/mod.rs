//! Reads, prints and evaluates ClassAds. Knows nothing of pools.

mod ad;
mod cells;
mod eval;
mod expr;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json;
mod lexer;
mod limits;
mod meter;
mod name;
mod operators;
mod ordering;
mod parser;
mod parts;
mod print;
mod read;
mod reduce;
mod references;
mod table;
#[cfg(test)]
mod tests;
mod value;

pub use ad::Ad;
pub use eval::{Scope, Unknown};
pub use expr::Expr;
pub use functions::forget_unused_patterns;
pub use lexer::ParseError;
pub use meter::Meter;
pub use name::{Key, Name};
pub use ordering::Collation;
pub use print::quote;
pub use read::{Expected, SET_ASIDE, Wrapping, read_ads, read_expected};
pub use reduce::{Premises, Reducer, Residue};
pub use references::Side;
pub use value::Value;
