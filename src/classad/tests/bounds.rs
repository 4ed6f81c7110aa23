//! Huge and hostile input ends quickly, on a small stack.

use std::io::Read;

use super::{show, show_in};
use crate::classad::{Ad, Expr, fuzz, limits, quote, read_ads};

/// Leaves the caller a quarter of a spawned thread's 2 MB.
fn on_a_small_stack(work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(1536 << 10).spawn(work).unwrap().join().unwrap();
}

const SHAPES: [(&str, &str); 12] = [
    ("(", ")"),
    ("!", ""),
    ("{", "}"),
    ("{a,", "}"),
    ("[b=", "]"),
    ("size(", ")"),
    ("a?1:", ""),
    ("", ".b"),
    ("l[", "]"),
    ("u?:strcat(", ")"),
    ("ifThenElse(", ",1,2)"),
    ("countMatches(!", ",{[]})"),
];

fn nested((open, close): (&str, &str), core: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn nesting_is_handled_up_to_the_limit_and_refused_beyond() {
    on_a_small_stack(|| {
        for shape in SHAPES {
            for depth in [limits::NESTING / 2 - 1, limits::NESTING - 1] {
                fuzz::expression(nested(shape, "e", depth).as_bytes());
            }
            assert!(Expr::parse(&nested(shape, "e", limits::NESTING / 2 - 1)).is_ok());
            assert!(Expr::parse(&nested(shape, "e", 20_000)).unwrap_err().is_limit(), "{shape:?}");
        }
    });
}

#[test]
fn evaluation_through_many_attributes_stops_at_the_depth_limit() {
    on_a_small_stack(|| {
        for shape in SHAPES.into_iter().filter(|shape| !["[b=", "a?1:"].contains(&shape.0)) {
            let link = |i| format!("a{i} = {}\n", nested(shape, &format!("a{}", i + 1), 1));
            let ad = Ad::parse(&(0..limits::EVAL_DEPTH).map(link).collect::<String>()).unwrap();
            assert!(show_in(&ad, None, "a0").contains("deeper than the limit"), "{shape:?}");
        }
        for inner in [
            nested(("size(", ")"), "1", 50),
            format!("regexp({}, s)", quote(&nested(("(", ")"), "a", 30))),
        ] {
            let ad =
                Ad::parse(&format!("[ s = {} ]", quote(&format!("strcat({inner} is 1, eval(s))"))))
                    .unwrap();
            assert!(show_in(&ad, None, "eval(s)").contains("deeper than the limit"));
        }
    });
}

#[test]
fn a_chain_of_thousands_of_machines_is_ordinary() {
    on_a_small_stack(|| {
        let text =
            (0..20_000).map(|i| format!("(Machine == \"n{i}\")")).collect::<Vec<_>>().join(" || ");
        assert_eq!(show_in(&Ad::parse("Machine = \"N19999\"").unwrap(), None, &text), "true");
        assert_eq!(Expr::parse(&text).unwrap().to_string(), text);
    });
}

#[test]
fn doubling_work_or_size_stops_at_the_step_limit() {
    for step in [
        "# + #",
        "{ #, # }",
        "strcat(#, #)",
        "regexps(\"^.+\", #, \"\\\\0\\\\0\")",
        "join(#, \"a\", \"b\", \"c\")",
    ] {
        let link = |i| format!("a{i} = {};", step.replace('#', &format!("a{}", i + 1)));
        let last = if step.contains('(') { quote(&"x".repeat(20)) } else { "1".to_owned() };
        let ad = Ad::parse(&format!("[ {} a60 = {last} ]", (0..60).map(link).collect::<String>()))
            .unwrap();
        assert!(show_in(&ad, None, "a0").contains("steps"), "{step}");
    }
    assert!(
        show(&format!(r#"regexp("^(a|aa)+\\1(?=b)", "{}")"#, "a".repeat(60)))
            .starts_with("unknown")
    );
}

#[test]
fn an_endless_attribute_is_refused() {
    for start in ["A = \"", "[{\"A\": \"", "[ A = \"", "<c><a n=\"A\"><s>"] {
        let error = read_ads(start.as_bytes().chain(std::io::repeat(b'x')), "f").unwrap_err();
        assert!(error.to_string().contains("limit of 16 MB"), "{error}");
    }
    assert!(Expr::parse(&"n".repeat(limits::NAME_BYTES + 1)).unwrap_err().is_limit());
}

#[test]
fn deep_nesting_in_a_dump_is_refused() {
    on_a_small_stack(|| {
        for text in [
            format!("[{{\"A\": {}}}]", nested(("[", "]"), "1", 20_000)),
            nested(("{\"classad\":", "}"), "1", 20_000),
            format!("[ A = {} ]", nested(("{", "}"), "1", 20_000)),
            format!(
                "<c><a n=\"A\">{}</a></c>",
                nested(("<c><a n=\"b\">", "</a></c>"), "<un/>", 20_000)
            ),
        ] {
            assert!(read_ads(text.as_bytes(), "f").unwrap_err().to_string().contains("limit"));
        }
    });
}
