pub fn page(comparison: &crate::sim::Comparison, _: &str) -> String {
    maud::html! { pre { (super::table(comparison)) } }.into_string()
}
