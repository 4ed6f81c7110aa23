//! Results, as people read them: tables for a terminal, and pages.

pub mod demo;
pub mod doctor;
pub mod explain;
pub mod ledger;
pub mod pair;
pub mod plan;
mod plot;
pub mod simulation;

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// A whole HTML file, with its style in it.
fn document(title: &str, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main { (content) } }
        }
    };
    page.into_string()
}
