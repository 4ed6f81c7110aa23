//! When each order is carried out.

/// Each order runs one tool at a time, so this is also the most processes that they start.
pub const MOST_AT_ONCE: usize = 32;
