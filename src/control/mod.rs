//! The loop, and what it remembers.
