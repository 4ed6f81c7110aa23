//! A residue stands for its expression.

use super::generate::{Generator, MY, TARGET};
use super::*;
use crate::classad::{Meter, Name, Premises, Reducer};

fn is_open(name: &Name) -> bool {
    name.is("Memory")
}

#[test]
fn a_residue_has_its_expressions_value_in_any_ad_that_agrees_on_what_it_kept() {
    let [my, target] = [MY, TARGET].map(|text| Ad::parse(text).unwrap());
    // What the other ad reads back is not the residue's to keep.
    let read_back = ["Ping", "Both", "Gpus", "Gpu0", "Gpu1", "Memory"].map(Name::new);
    let mut generator = Generator::new(13);
    let mut settled = 0;
    for round in 0..3000 {
        let expr = Expr::parse(&generator.expression()).unwrap();
        let (now, other_has) =
            ((round % 2 == 0).then_some(NOW), &|name: &Name| target.get(name).is_some());
        let mut reducer = Reducer::new(Premises { is_open: &is_open, other_has, now });
        let residue = reducer.reduce(&my, &expr, &Meter::new(1_000_000));
        let shared = read_back.iter().map(|name| (name.clone(), my.get(name).unwrap().clone()));
        let bare: Ad = shared.chain(residue.kept.iter().cloned()).collect();
        let value = |my, expr| {
            Scope { my, target: Some(&target), now: NOW }.eval(expr).map(|it| it.to_string())
        };
        assert_eq!(value(&my, &residue.expr), value(&my, &expr), "{expr} left {}", residue.expr);
        if !expr.to_string().contains("self") {
            assert_eq!(
                value(&bare, &residue.expr),
                value(&my, &expr),
                "{expr} left {}",
                residue.expr
            );
        }
        settled += usize::from(residue.expr.is_literal());
    }
    assert!((500..2500).contains(&settled), "{settled}");
}

#[test]
fn what_is_never_reached_is_left_out() {
    let my = Ad::parse("[Idle = 5; Limit = Memory / 2]").unwrap();
    let mut reducer = Reducer::new(Premises { is_open: &is_open, other_has: &|_| true, now: None });
    for (text, left) in [
        ("Idle > 9 && Owner == \"x\"", "false"),
        ("ifThenElse(Idle > 9, GlobalJobId, Size < Limit)", "TARGET.Size < MY.Memory / 2"),
        ("time() < Idle + 1", "time() < 6"),
        ("eval(strcat(\"Id\", \"le\")) + Size", "5 + TARGET.Size"),
    ] {
        let residue = reducer.reduce(&my, &Expr::parse(text).unwrap(), &Meter::new(1000));
        assert_eq!(residue.expr, Expr::parse(left).unwrap(), "{text}");
    }
}
