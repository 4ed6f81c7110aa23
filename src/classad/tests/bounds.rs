//! Huge and hostile input ends quickly, on a small stack.

use std::io::Read;

use super::{show, show_in};
use crate::classad::{
    Ad, Expected, Expr, Meter, Scope, Wrapping, fuzz, limits, quote, read_expected,
};
use crate::input;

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
            for depth in [limits::MAX_NESTING / 2 - 1, limits::MAX_NESTING - 1] {
                fuzz::expression(nested(shape, "e", depth).as_bytes());
            }
            assert!(Expr::parse(&nested(shape, "e", limits::MAX_NESTING / 2 - 1)).is_ok());
            assert!(Expr::parse(&nested(shape, "e", 20_000)).unwrap_err().is_limit(), "{shape:?}");
        }
    });
}

#[test]
fn evaluation_through_many_attributes_stops_at_the_depth_limit() {
    on_a_small_stack(|| {
        for shape in SHAPES.into_iter().filter(|shape| !["[b=", "a?1:"].contains(&shape.0)) {
            let link = |i| format!("a{i} = {}\n", nested(shape, &format!("a{}", i + 1), 1));
            let ad = Ad::parse(&(0..limits::MAX_EVAL_DEPTH).map(link).collect::<String>()).unwrap();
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

const BOUNDED: Expected = Expected {
    wrapping: Wrapping::Unknown,
    essential: Some(&["Id", "Owner"]),
    max_attributes: None,
    owner: &["Owner"],
};

fn read_bounded(text: &str) -> Vec<Ad> {
    read_expected(text.as_bytes(), "f", BOUNDED).unwrap()
}

#[test]
fn endless_input_is_refused() {
    for start in ["A = \"", "[{\"A\": \"", "[ A = \"", "<c><a n=\"A\"><s>"] {
        let endless = input::limited(start.as_bytes().chain(std::io::repeat(b'x')), 1 << 20);
        let error = read_expected(endless, "f", BOUNDED).unwrap_err();
        assert!(error.to_string().contains("limit of 1 MB"), "{error}");
    }
    assert!(Expr::parse(&"n".repeat(limits::MAX_NAME_BYTES + 1)).unwrap_err().is_limit());
}

#[test]
fn an_attribute_beyond_a_limit_is_unknown_and_its_neighbours_are_read() {
    on_a_small_stack(|| {
        let long = r#"],;}\"'"#.repeat(limits::MAX_ATTRIBUTE_BYTES / 2);
        let xml = |value: &str| format!("<c><a n=\"A\">{value}</a><a n=\"B\"><i>1</i></a></c>");
        for text in [
            format!("[{{\"A\": {}, \"B\": 1}}]", nested(("[", "]"), "1", 20_000)),
            format!("[{{\"A\": [\"{long}\"], \"B\": 1}}]"),
            r#"[{"A": "\ud800", "B": 1}]"#.to_owned(),
            format!("[ A = {}; B = 1 ]", nested(("{", "}"), "1", 20_000)),
            format!("[ A = {{ \"{long}\" }}; B = 1 ]"),
            format!("A = \"{long}\"\nB = 1\n\n"),
            xml(&nested(("<c><a n=\"b\">", "</a></c>"), "<un/>", 2000)),
            xml(&nested(("<c><a n=\"b\">", "</a></c>"), "<un/>", 20_000)),
        ] {
            let ads = read_bounded(&text.repeat(2));
            assert_eq!(ads.len(), 2, "{text:.20}");
            assert!(show_in(&ads[1], None, "A").starts_with("unknown"), "{text:.20}");
            assert_eq!(show_in(&ads[1], None, "B"), "1", "{text:.20}");
            assert!(read_expected(&text.as_bytes()[..text.len() / 2], "f", BOUNDED).is_err());
        }
        let wrappers = read_bounded(&nested(("{\"classad\":", "}"), "1", 20_000));
        assert!(show_in(&wrappers[0], None, "classad").starts_with("unknown"));
    });
}

#[test]
fn a_name_too_long_to_hold_is_passed_over() {
    let name = "n".repeat(2 * limits::MAX_ATTRIBUTE_BYTES);
    for text in [
        format!("{name} = 2\nB = 1\n"),
        format!("[ {name} = 2; B = 1 ]"),
        format!("{{\"{name}\": 2, \"B\": 1}}"),
        format!("<c><a n=\"{name}\"><i>2</i></a><a n=\"B\"><i>1</i></a></c>"),
    ] {
        assert_eq!(read_bounded(&text), [Ad::parse("B = 1").unwrap()]);
    }
}

#[test]
fn an_owner_whose_ads_take_too_much_has_only_their_own_heavy_ones_set_aside() {
    let heavy = |owner: &str, id: usize| {
        format!("A = {}{id}\nId = {id}\nOwner = \"{owner}\"\n\n", "x + ".repeat(30_000))
    };
    let text: String = (0..9).map(|id| heavy("eve", id)).collect();
    let ads = read_bounded(&(text + &heavy("ann", 9) + "A = 1\nId = 10\nOwner = \"eve\"\n"));
    let aside: Vec<_> = ads.iter().filter(|ad| ad.why_too_large().is_some()).collect();
    let ids: Vec<_> = aside.iter().map(|ad| show_in(ad, None, "{ Id, A }")).collect();
    assert_eq!(ids, [6, 7, 8].map(|id| format!("{{ {id},undefined }}")));
    assert_eq!(ads.len(), 11);
}

#[test]
fn a_pattern_costs_a_meter_the_same_whether_or_not_it_is_cached() {
    let test = Expr::parse(r#"regexp("^[a-z]{1,40}only here$", "x")"#).unwrap();
    let scope = Scope { my: &Ad::default(), target: None, now: 0 };
    let costs = [(); 2].map(|()| {
        let meter = Meter::new(100_000);
        [(); 2].map(|()| scope.eval_within(&test, &meter).map(|_| meter.spent()).unwrap())
    });
    assert_eq!(costs[0], costs[1]);
    assert!(costs[0][1] - costs[0][0] < costs[0][0] / 10, "{costs:?}");
    assert!(show(r#"regexp("(a{200}){200}", "x")"#).contains("limit of 30000 states"));
}
