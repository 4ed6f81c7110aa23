//! A comparison of strategies, as a table and as a page.

mod charts;
mod page;
mod table;
mod words;

pub use page::page;
pub use table::table;
