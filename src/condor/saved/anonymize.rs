//! Replaces names.
