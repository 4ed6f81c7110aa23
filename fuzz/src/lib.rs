//! Only the ClassAd module, which builds far faster than the whole program.

#[path = "../../src/classad/mod.rs"]
pub mod classad;
