//! What must hold for any input. The fuzzer calls these, and so do the tests.

use super::{Ad, Expected, Expr, Scope, Wrapping, read_expected};

/// An expression prints as text that parses back equal, and its evaluation ends.
pub fn expression(data: &[u8]) {
    let Ok(expr) = Expr::parse(&String::from_utf8_lossy(data)) else { return };
    assert_eq!(Expr::parse(&expr.to_string()).as_ref(), Ok(&expr));
    let mut my =
        Ad::parse(r#"[ a = 1; s = "x,y"; l = { a, [ b = s ] } ]"#).expect("this ad is sound");
    my.set("e", expr);
    evaluate(&my);
}

/// A dump is refused, or its ads can be evaluated and printed.
pub fn dump(data: &[u8]) {
    let wrapping = [Wrapping::Unknown, Wrapping::Bare, Wrapping::Wrapped][data.len() % 3];
    let expected = Expected {
        wrapping,
        essential: Some(&["Owner"]),
        max_attributes: Some(20),
        owner: &["Owner"],
    };
    for ad in read_expected(data, "input", expected).unwrap_or_default() {
        assert_eq!(ad, ad.iter().map(|(name, expr)| (name, expr.clone())).collect());
        std::hint::black_box((ad.to_json(), ad.to_string()));
        evaluate(&ad);
    }
}

fn evaluate(ad: &Ad) {
    let scope = Scope { my: ad, target: Some(ad), now: 1_700_000_000 };
    for (name, expr) in ad.iter() {
        std::hint::black_box((
            expr.references(),
            expr.conjuncts(),
            scope.attr(name).map(|value| value.to_string()).ok(),
        ));
    }
}
