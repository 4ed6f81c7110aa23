//! Ads that a dump stores together are each what they would be alone.

use std::collections::HashSet;

use crate::classad::{Ad, Expected, Expr, Name, limits, read_ads, read_expected};

/// On both sides of each test for a plain value: as an expression, in JSON and in XML.
const VALUES: &[[&str; 3]] = &[
    ["7", "7", "<i>7</i>"],
    ["-70", "-70", "<i>-70</i>"],
    ["999999999999999999", "999999999999999999", "<i>999999999999999999</i>"],
    ["9223372036854775807", "9223372036854775807", "<i>9223372036854775807</i>"],
    ["7.0", "7.0", "<r>7</r>"],
    ["-0.0", "-0.0", "<r>-0.0</r>"],
    ["7e2", "7E+02", "<r>7.0E+02</r>"],
    ["0.0012239315885553051", "0.0012239315885553051", "<r>1.2239315885553051e-3</r>"],
    ["7 + 7", r#""\/Expr(7 + 7)\/""#, "<e>7 + 7</e>"],
    ["B", r#""/Expr(B)/""#, "<e>B</e>"],
    ["true", "true", r#"<b v="t"/>"#],
    [r#""7""#, r#""7""#, "<s>7</s>"],
    [r#""77""#, r#""77""#, "<s>77</s>"],
    [r#""é7é""#, r#""é7é""#, "<s>é7é</s>"],
    [r#""è7©""#, r#""è7©""#, "<s>è7©</s>"],
    [r#""""#, r#""""#, "<s></s>"],
    [r#"" é, ]; ""#, r#"" é, ]; ""#, "<s> é, ]; </s>"],
    [r#""<a&b>""#, r#""<a&b>""#, "<s>&lt;a&amp;b&gt;</s>"],
    [r#""a&b""#, r#""a\u0026b""#, "<s>a&amp;b</s>"],
    [r#""a\"b""#, r#""a\"b""#, "<s>a&quot;b</s>"],
    [r#""a" == "b""#, r#""/Expr(\"a\" == \"b\")/""#, r#"<e>"a" == "b"</e>"#],
    ["{ 7 }", "[ 7 ]", "<l><i>7</i></l>"],
];

/// Each ad as its names and the places of their values. Most are much like the one before.
fn drifting(seed: u64) -> Vec<Vec<(String, usize)>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut all: Vec<_> = (0..12).map(|n| (format!("A{n}"), Some(0))).collect();
    let ad = |_| {
        for _ in 0..rng.u8(..4) {
            let value = (rng.u8(..6) > 0).then(|| rng.usize(..VALUES.len()));
            // The last few never change.
            all.iter_mut().filter(|it| it.0.as_str() < "A7").nth(rng.usize(..9)).unwrap().1 = value;
        }
        if rng.u8(..30) == 0 {
            rng.shuffle(&mut all);
        }
        all.iter().filter_map(|(name, value)| Some((name.clone(), (*value)?))).collect()
    };
    (0..500).map(ad).collect()
}

fn parsed(ad: &[(String, usize)]) -> Ad {
    ad.iter().map(|(name, at)| (Name::new(name), Expr::parse(VALUES[*at][0]).unwrap())).collect()
}

fn printed(ads: &[Vec<(String, usize)>], form: &str) -> String {
    let ad = |ad: &Vec<(String, usize)>| {
        let join = |member: fn(&str, [&str; 3]) -> String, between| {
            ad.iter().map(|(name, at)| member(name, VALUES[*at])).collect::<Vec<_>>().join(between)
        };
        match form {
            "long" => join(|name, it| format!("{name} = {}\n", it[0]), "") + "\n",
            "new" => format!("[ {} ]\n", join(|name, it| format!("{name} = {}", it[0]), "; ")),
            "json" => format!("{{{}}}\n", join(|name, it| format!("{name:?}: {}", it[1]), ",\n ")),
            _ => {
                format!("<c>{}</c>", join(|name, it| format!("<a n={name:?}>{}</a>", it[2]), "\n"))
            }
        }
    };
    ads.iter().map(ad).collect()
}

fn read(ads: &[Vec<(String, usize)>], form: &str) -> Vec<Ad> {
    read_ads(printed(ads, form).as_bytes(), "dump").unwrap()
}

#[test]
fn a_value_means_what_the_parser_says_whatever_came_before_it() {
    let ads = drifting(1);
    for form in ["long", "new", "json", "xml"] {
        let found = read(&ads, form);
        assert_eq!(found.len(), ads.len());
        for (found, expected) in found.iter().zip(ads.iter().map(|ad| parsed(ad))) {
            for name in (0..13).map(|n| format!("a{n}")) {
                assert_eq!(found.get(&name), expected.get(&name), "{name} in {form}");
            }
            assert_eq!(*found, expected, "{form}");
        }
    }
}

#[test]
fn an_ad_shows_its_own_expressions_through_any_changes() {
    let ads = drifting(2);
    for (mut found, ad) in read(&ads, "long").into_iter().zip(&ads) {
        let mut expected = parsed(ad);
        assert!(found.beneath_literals().expressions().eq(expected.expressions()));
        for ad in [&mut found, &mut expected] {
            ad.remove("A1");
            *ad = Ad::over(ad.clone().into());
            ad.set("A2", 1);
            ad.set("C", Expr::parse("A3").unwrap());
        }
        assert!(found.expressions().eq(expected.expressions()));
        assert_eq!(found, expected);
    }
}

#[test]
fn a_survey_finds_the_names_and_expressions_of_the_ads_given_and_of_no_neighbour() {
    let note = |all: &mut HashSet<_>, name: &Name, expr: &Expr| {
        all.insert((name.clone(), None));
        all.insert((name.clone(), Some(expr.clone()).filter(|it| !it.is_literal())));
    };
    let (all, mut rng) = (read(&drifting(3), "long"), fastrand::Rng::with_seed(3));
    for count in 1..40 {
        let some = rng.choose_multiple(all.iter().cloned(), count);
        let (mut found, mut expected) = Default::default();
        Ad::survey(&some, |name, expr| note(&mut found, name, expr));
        some.iter().flat_map(Ad::iter).for_each(|(name, expr)| note(&mut expected, &name, expr));
        assert_eq!(found, expected);
    }
}

#[test]
fn repacked_ads_are_the_same_and_hold_nothing_of_their_neighbours() {
    let mut ads = drifting(4);
    // Too long a name for a thread to remember.
    let name = "N".repeat(100);
    ads[1].push((name.clone(), 0));
    // With few expressions, most columns stay text.
    let is_plain = |at: usize| !VALUES[at][0].contains(['+', 'B', 't', '{', '\\', '=', '8']);
    ads.iter_mut().for_each(|ad| ad.retain(|(name, at)| name == "A0" || is_plain(*at)));
    let three = read(&ads[..3], "long");
    let is_held = three[1].iter().find(|it| it.0.is(&name)).unwrap().0.watch();
    let mut first = three.into_iter().next().unwrap();
    assert!(is_held());
    Ad::repack([&mut first].into_iter());
    assert!(!is_held());

    let mut kept: Vec<_> = read(&ads, "long").into_iter().step_by(3).collect();
    let mut expected: Vec<_> = ads.iter().step_by(3).map(|ad| parsed(ad)).collect();
    for ads in [&mut kept, &mut expected] {
        ads[5].set("A1", "changed");
        Ad::repack(ads.iter_mut().skip(1));
    }
    assert_eq!(kept, expected);
}

fn set_aside(text: &str) -> usize {
    let expected =
        Expected { essential: Some(&["Owner"]), owner: &["Owner"], ..Default::default() };
    let ads = read_expected(text.as_bytes(), "dump", expected).unwrap();
    ads.iter().filter(|ad| ad.why_too_large().is_some()).count()
}

#[test]
fn an_owner_is_charged_for_plain_values_by_their_bytes() {
    let ad = |attributes, value: String| {
        let lines = (0..attributes).map(|n| format!("A{n} = \"{value}\"\n"));
        lines.collect::<String>() + "Owner = \"ann\"\n\n"
    };
    let unlike = |attributes, width| [1, 2].map(|n| ad(attributes, format!("{n:width$}"))).concat();
    let pairs = |attributes| limits::MAX_OWNER_TERMS / attributes;
    assert_eq!(set_aside(&unlike(600, 20).repeat(pairs(600))), 0);
    assert!(set_aside(&unlike(2_000, 250).repeat(pairs(2_000) * 2 / 3)) > 0);
}
