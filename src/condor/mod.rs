//! The only code that knows HTCondor's commands, REST routes, attributes and config text.

pub mod act;
pub mod gate;
pub mod job;

pub mod poll;
pub mod probe;
pub mod read;
pub mod saved;
pub mod tools;

pub mod slot_types;
