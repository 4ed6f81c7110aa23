//! Parsing, printing and evaluating.

use std::sync::Arc;

use super::generate::{Generator, MY, TARGET};
use super::{NOW, show, show_in};
use crate::classad::{Ad, Expr, Name, Scope, Side, Value, fuzz, quote};

fn parse(text: &str) -> Expr {
    Expr::parse(text).unwrap()
}

fn check(cases: &[(&str, &str)]) {
    let (my, target) = (Ad::parse(MY).unwrap(), Ad::parse(TARGET).unwrap());
    for (text, expected) in cases {
        assert_eq!(show_in(&my, Some(&target), text), *expected, "{text}");
    }
}

#[test]
fn names_resolve_as_in_a_match() {
    check(&[
        ("Both", "1"),
        ("target.BOTH", "2"),
        ("other.Both", "2"),
        ("Owner", "\"alice\""),
        ("MY.Owner", "undefined"),
        ("{ Mine, Theirs }", "{ 2,1 }"),
        ("Fits", "true"),
        ("Gpu0.Big", "true"),
        ("Gpu1.Far", "undefined"),
        ("TARGET[\"owner\"]", "\"alice\""),
        ("{ Loop, Ping }", "{ undefined,undefined }"),
        ("CurrentTime - time()", "0"),
        ("time()", &NOW.to_string()),
    ]);
    assert_eq!(show("TARGET.Cpus"), "undefined");
}

#[test]
fn a_jobs_gpu_requirement_sees_each_gpu_and_the_job() {
    check(&[("Found", "1"), ("evalInEachContext(Capability >= Least, Gpus)", "{ false,true }")]);
}

#[test]
fn operators_follow_htcondor() {
    check(&[
        ("1 + 2 * 3 - 4 - 1", "2"),
        ("undefined && false", "false"),
        ("undefined || 0", "undefined"),
        ("\"a\" || true", "error"),
        ("{ \"a\" == \"A\", \"a\" =?= \"A\", 1 == 1.0, 1 =?= 1.0 }", "{ true,false,true,false }"),
        ("\"1\" == 1", "error"),
        ("{ 7 / 2, 7 / 2.0, 1 / 0, true + 1 }", "{ 3,3.5,error,2 }"),
        ("-Missing ?: 2", "-2"),
        ("1 ? : 2 + 3", "4"),
        ("-9223372036854775808 / -1", "9223372036854775807"),
    ]);
}

#[test]
fn functions_follow_htcondor() {
    check(&[
        ("{ quantize(6000, 128), quantize(3, { 2, 8 }), quantize(9, { 2, 8 }) }", "{ 6016,8,16 }"),
        ("{ max({ 0.0, 7 }), round(2.5), int(\"7 GB\") }", "{ 7.0,2,7 }"),
        ("{ stringListMember(\"b\", Groups), stringListIMember(\"b\", Groups) }", "{ false,true }"),
        ("stringListMember(\"a\", Missing)", "false"),
        ("split(\" a,,b c,\")", r#"{ "a","","b","c" }"#),
        ("splitSlotName(\"a.lab\")", r#"{ "","a.lab" }"#),
        ("versionGT(\"8.10.0\", \"8.9.1\")", "true"),
        ("strcat(1.5, true)", "\"1.500000000000000E+00true\""),
        ("eval(strcat(\"Request\", \"Cpus\"))", "2"),
        (r#"{ regexp("^(?!gpu)\\w+$", "node1\n"), regexp("*a", "a") }"#, "{ true,error }"),
        (
            r#"{ regexp("^.$", "é"), regexp("^é$", "é"), regexp("\\<a", "<a") }"#,
            "{ false,true,true }",
        ),
        (r#"replaceAll("(\\d)", "a1b2", "<\\1>")"#, "\"a<1>b<2>\""),
    ]);
}

#[test]
fn a_function_is_unknown_only_when_reached() {
    assert_eq!(show("false && siteCheck()"), "false");
    assert_eq!(show("ifThenElse(true, 1, random())"), "1");
    assert_eq!(show("isError(siteCheck())"), "unknown: the function siteCheck() is not known");
    assert_eq!(
        show("random(3) < 5"),
        "unknown: the function random() cannot be reproduced outside HTCondor"
    );
}

#[test]
fn expressions_print_as_text_that_parses_back_equal() {
    let mut generator = Generator::new(7);
    for _ in 0..2000 {
        let text = generator.expression();
        assert!(Expr::parse(&text).is_ok(), "{text}");
        fuzz::expression(text.as_bytes());
    }
    for text in ["'a b'.'true'", "- -1", "real(\"-INF\")", "1e300", "1e999", ".a", "\"\\001é\""] {
        assert_eq!(parse(&parse(text).to_string()), parse(text));
    }
    let awkward = "a\"b\\\n\u{1b}";
    assert_eq!(parse(&quote(awkward)).as_literal(), Some(awkward.into()));
}

#[test]
fn a_parse_error_gives_the_place_and_cause() {
    for (text, offset, message) in [
        ("Memory > ", 9, "expected a value, found the end"),
        ("Memory > 6GB", 10, "expected an operator, found `GB`"),
        ("f(1 2)", 4, "expected `,` or `)`, found `2`"),
        ("a == \"x", 5, "a quote is not closed"),
        ("a $ b", 2, "unexpected character '$'"),
    ] {
        let error = Expr::parse(text).unwrap_err();
        assert_eq!((error.offset, &*error.message), (offset, message));
    }
    assert_eq!(Ad::parse("A = 1\nB = 2 +\n").unwrap_err().offset, 13);
}

#[test]
fn references_reach_into_lists_ads_and_eval() {
    let found = parse(r#"MY.a + other.b + { c, [ x = TARGET["d"] ] }[0] + eval("TARGET.e") + C"#)
        .references();
    let expected = [
        (Side::My, "a"),
        (Side::Target, "b"),
        (Side::Unscoped, "c"),
        (Side::Target, "d"),
        (Side::Target, "e"),
    ];
    assert_eq!(found, expected.map(|(side, name)| (side, Name::new(name))));
    assert!(
        parse("eval(\"time()\") > 1").depends_on_time()
            && parse("MY.currenttime").depends_on_time()
    );
    assert!(!parse("formatTime(QDate) == Time").depends_on_time());
}

#[test]
fn conjuncts_flatten_through_parentheses() {
    assert_eq!(parse("((a) && (b || c)) && d").conjuncts(), ["a", "b || c", "d"].map(parse));
    assert_eq!(parse("a && b || c").conjuncts().len(), 1);
}

#[test]
fn an_ad_overrides_and_hides_what_it_inherits() {
    let base = Arc::new(Ad::parse("[ b = 1; A = 2; c = a + B ]").unwrap());
    let mut ad = Ad::over(base.clone());
    ad.set("B", 10);
    assert_eq!(Scope { my: &ad, target: None, now: 0 }.attr("c"), Ok(Value::Int(12)));
    ad.remove("a");
    assert_eq!(ad.to_string(), "B = 10\nc = a + B\n");
    assert_eq!(ad, Ad::parse("c = a + b\nb = 10").unwrap());
    assert_eq!(base.get("a"), Some(&2.into()));
}

#[test]
fn names_keep_their_spelling_and_sort_without_case() {
    let mut names = ["zz", "Ab", "aa", "AB"].map(Name::new);
    names.sort();
    assert_eq!(names.each_ref().map(Name::as_str), ["aa", "Ab", "AB", "zz"]);
}

#[test]
fn a_nul_in_quotes_is_refused_whether_raw_or_escaped() {
    for text in ["\"a\0c\"", r#""a\000c""#, "'a\0c'"] {
        assert!(Expr::parse(text).unwrap_err().message.contains("cannot hold"), "{text:?}");
    }
}
