//! The HTCondor Team's own test cases, read from the folder `CLASSAD_CASES`.

use std::collections::HashMap;

use super::show_in;
use crate::classad::lexer::{Escapes, Lexer, Token};
use crate::classad::{Ad, Expr, Scope, Value};

fn cases(file: &str) -> String {
    let folder = std::env::var("CLASSAD_CASES").expect("CLASSAD_CASES is set");
    std::fs::read_to_string(format!("{folder}/{file}")).unwrap()
}

/// Cases that HTCondor 25.14 fails too, with what it gives for the left side.
const OUTDATED: [(&str, &str); 3] = [
    ("$x[\"c\"], error", "undefined"),
    ("sum($list0), undefined", "0"),
    ("avg($list0), undefined", "0"),
];

/// Evaluates text in which `$name` is a variable.
fn evaluate(text: &str, variables: &Ad) -> Value {
    let text = text.trim().trim_end_matches(';').replace('$', "var_");
    // A few cases end in a stray parenthesis, which HTCondor's tester ignores.
    let expr = Expr::parse(&text).or_else(|_| Expr::parse(&format!("({text}"))).unwrap();
    Scope { my: variables, target: None, now: 0 }.eval(&expr).unwrap()
}

#[test]
#[ignore = "needs CLASSAD_CASES, the folder src/classad of HTCondor's source"]
fn the_functional_cases_pass() {
    let text = cases("functional_tests.txt");
    let mut variables = Ad::default();
    let (mut lines, mut checked) = (text.lines(), 0);
    while let Some(line) = lines.next() {
        match line.split_once(' ') {
            Some(("eval", assignment)) => {
                let (name, start) = assignment.split_once(" = ").unwrap();
                let mut source = start.to_owned();
                while Expr::parse(&source.replace('$', "")).is_err() {
                    source += lines.next().unwrap();
                }
                let value = evaluate(&source, &variables);
                variables.set(&format!("var_{name}"), value);
            }
            Some(("readxml", _)) => {
                // We write no XML, so this is the two ads as HTCondor writes them.
                let xml = r#"<c><a n="a"><i>1</i></a><a n="b"><r>2.0E+00</r></a><a n="c"><s>alain</s></a>
                    <a n="d"><b v="t"/></a><a n="atime"><at>2004-01-01</at></a><a n="rtime"><rt>2+25:14:16.123</rt></a>
                    <a n="l"><l><i>1</i><i>1</i><i>2</i><i>3</i><i>5</i></l></a><a n="e"><er/></a><a n="u"><un/></a></c>
                    <c><a n="a"><i>2</i></a><a n="b"><s>Lisp rocks</s></a></c>"#;
                let ads = crate::classad::read_ads(xml.as_bytes(), "xml").unwrap();
                variables.set(
                    "var_z",
                    Expr::parse(&format!("{{ {:?}, {:?} }}", ads[0], ads[1])).unwrap(),
                );
            }
            Some((verb @ ("same" | "diff"), pair)) => {
                let mut splits =
                    pair.match_indices(',').map(|(at, _)| (&pair[..at], &pair[at + 1..]));
                let (left, right) =
                    splits.find(|(left, _)| Expr::parse(&left.replace('$', "")).is_ok()).unwrap();
                let right = OUTDATED
                    .iter()
                    .find(|(case, _)| *case == pair)
                    .map_or(right, |(_, today)| today);
                let same = match (evaluate(left, &variables), evaluate(right, &variables)) {
                    (Value::Real(a), Value::Real(b)) => a == b,
                    (a, b) => a == b,
                };
                assert_eq!(same, verb == "same", "{line}");
                checked += 1;
            }
            _ => {}
        }
    }
    assert_eq!(
        checked,
        text.lines().filter(|line| line.starts_with("same ") || line.starts_with("diff ")).count()
    );
}

#[test]
#[ignore = "needs CLASSAD_CASES, the folder src/classad of HTCondor's source"]
fn the_lexer_and_matching_cases_pass() {
    let text = cases("tests.txt");
    let mut ads = HashMap::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["test-lexer-one-token", .., kind] => {
                let mut lexer = Lexer::new(
                    line["test-lexer-one-token".len()..].trim_end_matches(kind),
                    Escapes::New,
                );
                let token = lexer.next();
                assert_eq!(token.is_err(), kind == "LEX_TOKEN_ERROR", "{line}");
                assert_eq!(
                    matches!(token, Ok(Token::Literal(_))),
                    kind.ends_with("_VALUE"),
                    "{line}"
                );
                assert_eq!(matches!(token, Ok(Token::Name(_))), kind == "LEX_IDENTIFIER", "{line}");
                assert!(token.is_err() || lexer.next() == Ok(Token::End), "{line}");
            }
            ["begin-classad", name] => {
                let body: Vec<_> =
                    lines.by_ref().take_while(|line| !line.starts_with("end-classad")).collect();
                ads.insert(name, Ad::parse(&body.join("\n")).unwrap());
            }
            ["test-match", _, left, right, expected] => {
                let accepts =
                    |my, target| show_in(&ads[my], Some(&ads[target]), "Requirements") == "true";
                assert_eq!(
                    accepts(left, right) && accepts(right, left),
                    expected == "ExpectMatch",
                    "{line}"
                );
            }
            _ => {}
        }
    }
    // The file gives no answers for its `evaluate` lines. These are HTCondor 25.14's.
    for (ad, text, expected) in [
        ("Motherboard", "have_match", "true"),
        ("Misc", "{ Self.rank, Set, Sum, Average, Min, Max }", "{ 15,{ 1,2,3 },6,2.0,1,3 }"),
        (
            "Misc",
            "{ AllSmall, AllBig, AnyTwo, AllTwo, C, D }",
            "{ true,false,true,false,false,false }",
        ),
        ("Misc", "{ R1, R2, R3, R4, R5, R6 }", "{ true,true,false,false,true,true }"),
        ("List-Eval", "a[0]", "1"),
        ("Octal", "a", "\"A$$\\001\""),
        ("policy", "access_times[\"globus\"]", "[ end = 2100; start = 1900 ]"),
    ] {
        assert_eq!(show_in(&ads[ad], None, text), expected, "{text}");
    }
}
