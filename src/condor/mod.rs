//! The only code that knows HTCondor's commands, REST routes, attributes and config text.

pub mod act;
pub mod config;
pub mod gate;
pub mod job;

pub mod poll;
pub mod probe;
pub mod read;
pub mod saved;
pub mod tools;
pub mod version;

pub mod slot_types;
