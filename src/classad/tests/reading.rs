//! Dumps in every form, sound and damaged.

use std::io::{Read, Write};

use crate::classad::{Ad, Expr, Name, Scope, fuzz, read_ads};

const FORMS: [&str; 5] = ["long", "new", "json", "xml", "restd.json"];

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/data/pool/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn read(text: &str) -> Vec<Ad> {
    read_ads(text.as_bytes(), "dump").unwrap()
}

fn refusal(text: &str) -> String {
    read_ads(text.as_bytes(), "dump").unwrap_err().to_string()
}

fn ads(texts: &[&str]) -> Vec<Ad> {
    texts.iter().map(|text| Ad::parse(text).unwrap()).collect()
}

#[test]
fn every_form_gives_the_same_ads() {
    for (kind, key, count) in [("slots", "Name", 12), ("jobs", "GlobalJobId", 8)] {
        let expected = read(&sample(&format!("{kind}.long")));
        assert_eq!(expected.len(), count);
        for form in FORMS {
            let found = read(&sample(&format!("{kind}.{form}")));
            assert_eq!(found.len(), count);
            for ad in &expected {
                let twin = found.iter().find(|twin| twin.get(key) == ad.get(key)).unwrap();
                assert_eq!(twin.iter().count(), ad.iter().count(), "{kind}.{form}");
                for (name, expr) in ad.iter() {
                    // The tools round reals differently for each form.
                    let number = |expr: &Expr| expr.as_literal()?.as_f64();
                    let other = twin.get(&name).unwrap();
                    let close =
                        number(expr).zip(number(other)).is_some_and(|(a, b)| (a - b).abs() < 1e-9);
                    assert!(close || expr == other, "{name} in {kind}.{form}: {expr} and {other}");
                }
            }
        }
    }
}

#[test]
fn printed_ads_read_back_equal() {
    let mut all = read(&sample("slots.new"));
    all.extend(ads(&[r#"[ a = "C:\\dir\\"; b = "/Expr(x)/"; c = { error, [ d = 0.1 ], x }; e = real("INF"); 'f g' = -1 ]"#]));
    assert_eq!(read(&all.iter().map(|ad| format!("{ad}\n")).collect::<String>()), all);
    assert_eq!(read(&all.iter().map(|ad| format!("{}\n", ad.to_json())).collect::<String>()), all);
}

#[test]
fn joined_files_and_crlf_change_nothing() {
    let texts = FORMS.map(|form| sample(&format!("slots.{form}")));
    let expected: Vec<Ad> =
        texts.iter().flat_map(|text| [read(text), read(text)].concat()).collect();
    let joined: String = texts
        .iter()
        .map(|text| format!("\n\n-- Schedd: s : <127.0.0.1:9618?a=b>\n{text}\u{feff}{text}"))
        .collect();
    assert_eq!(read(&joined), expected);
    assert_eq!(read(&joined.replace('\n', "\r\n")), expected);
}

#[test]
fn ads_that_share_storage_keep_their_own_attributes() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut ad = Ad::default();
    let mut expected = Vec::new();
    for number in 0..600 {
        for _ in 0..if rng.u8(..20) == 0 { 60 } else { 3 } {
            let name = Name::new(&format!("A{}", rng.u8(..40)));
            if rng.u8(..4) == 0 { ad.remove(name) } else { ad.set(name, rng.i64(0..12)) }
        }
        ad.set("Name", number);
        expected.push(ad.clone());
    }
    let forms: [fn(&Ad) -> String; 3] =
        [|ad| format!("{ad}\n"), |ad| format!("{ad:?}"), |ad| ad.to_json().to_string()];
    for form in forms {
        assert_eq!(read(&expected.iter().map(form).collect::<String>()), expected);
    }
}

#[test]
fn an_empty_result_is_no_ads() {
    for text in [
        "",
        "\n",
        "All queues are empty\n",
        "[]",
        "[\n]\n",
        "{\n}",
        "\n-- Schedd: s\n",
        "<classads>\n</classads>",
    ] {
        assert_eq!(read(text), [], "{text}");
    }
}

#[test]
fn old_dumps_and_history_files_are_read() {
    let text = "MyType = \"Job\"\nOk = TRUE\n# note\nPrio = 0\nPrio = 1\n*** Offset = 0 ClusterId = 1\nLoad=0.500000\n***\n";
    assert_eq!(read(text), ads(&["[ MyType = \"Job\"; Ok = true; Prio = 1 ]", "[ Load = 0.5 ]"]));
}

#[test]
fn backslashes_in_the_long_form_are_text() {
    let long = [
        r#"A = "C:\new\tmp\""#,
        r#"B = "say \"hi\"""#,
        r#"C = { "C:\", "D:\" }"#,
        r#"D = "\\host\d+""#,
    ];
    let new =
        r#"[ A = "C:\\new\\tmp\\"; B = "say \"hi\""; C = { "C:\\", "D:\\" }; D = "\\\\host\\d+" ]"#;
    assert_eq!(read(&long.join("\r\n")), ads(&[new]));
}

#[test]
fn the_rest_wrapper_adds_nothing_whatever_its_order() {
    let text = r#"[{"jobid": "1.0", "classad": {"a": 1}}, {"jobid": "1.0", "classad": {"a": 1, "b": null}, "type": "x"}]"#;
    assert_eq!(read(text), ads(&["a = 1", "a = 1\nb = undefined"]));
}

#[test]
fn one_bad_expression_is_unknown_and_loses_nothing_else() {
    for text in
        ["A = 1\nB = 2 +* 3\nC = A\n", r#"{"A": 1, "B": "\/Expr(2 +* 3)\/", "C": "\/Expr(A)\/"}"#]
    {
        let ads = read(text);
        let scope = Scope { my: &ads[0], target: None, now: 0 };
        assert_eq!(
            scope.attr("B").unwrap_err().to_string(),
            "the expression `2 +* 3` cannot be parsed"
        );
        assert!(scope.attr("C").unwrap().is_true());
    }
}

#[test]
fn a_cut_off_dump_is_refused() {
    for form in FORMS {
        let text = sample(&format!("jobs.{form}"));
        // The long form has no closing mark, so a cut in its first ad or at an ad's last line cannot be told.
        let start = if form == "long" { text.find("\n\n").unwrap() } else { 1 };
        let at_an_end = |cut: usize| {
            form == "long" && text[cut - 2..].chars().take(40).collect::<String>().contains("\n\n")
        };
        for cut in (start..text.trim_end().len()).step_by(211).filter(|&cut| !at_an_end(cut)) {
            assert!(read_ads(&text.as_bytes()[..cut], "dump").is_err(), "{form} cut at {cut}");
        }
        assert!(refusal(&text[..text.len() / 3]).contains("cut off"), "{form}");
        assert_eq!(read(text.trim_end()), read(&text));
    }
}

#[test]
fn what_is_not_a_dump_is_refused_with_its_line_and_cause() {
    for (text, expected) in [
        (
            "A = 1\n\n-- Failed to fetch ads from: <x>\n",
            "dump, line 3: the command that made this dump failed",
        ),
        ("[]\nError: communication error\n", "line 2: the command that made this dump failed"),
        ("{\"message\": \"Internal Server Error\"}", "an error from the REST service"),
        ("Name   OpSys   Arch   State\n", "-long or -json"),
        ("-- Schedd: s\nOWNER BATCH_NAME SUBMITTED DONE\n", "line 2: this is a table"),
        ("Name = \"a\"\nCpus = 1\nName = \"b\"\n", "line 3: one ad has two values for Name"),
        (
            "LOG = $(LOCAL_DIR)/log\nBIN = /usr/bin\nN = 1\n",
            "most lines before this cannot be parsed",
        ),
        ("<html><body>", "expected ClassAd XML"),
        ("[1, 2]", "expected `Name = value`"),
        ("[{\"a\": 1 \"b\": 2}]", "is not JSON"),
        ("A\0 \0=\0", "not text"),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
    assert!(refusal(&("A = 1\n\n".repeat(30_000) + "?")).contains("line 60001:"));
}

#[test]
fn damaged_dumps_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(5);
    for form in FORMS {
        let text = sample(&format!("jobs.{form}"));
        for _ in 0..40 {
            let mut bytes = text.clone().into_bytes();
            bytes[rng.usize(..text.len())] = rng.choice(*b"\"\\<>[]{},;=/\n\xff").unwrap();
            fuzz::dump(&bytes);
        }
    }
}

#[test]
fn files_are_unpacked_and_decoded() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let opened = |bytes: &[u8]| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        let mut text = String::new();
        crate::input::open(file.path()).unwrap().read_to_string(&mut text).map(|_| text)
    };
    let text = "Owner = \"José\"\n";
    let marked = format!("\u{feff}{text}");
    let utf16 =
        |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let members = [gzip(b"Owner"), gzip(&text.as_bytes()[5..])].concat();
    for bytes in [
        marked.clone().into_bytes(),
        utf16(u16::to_be_bytes),
        gzip(&utf16(u16::to_le_bytes)),
        members,
    ] {
        assert_eq!(opened(&bytes).unwrap(), text);
    }
    assert_eq!(opened(b"").unwrap(), "");
    assert_eq!(opened(b"Owner = \"Jos\xe9\"\n").unwrap(), "Owner = \"Jos\u{fffd}\"\n");
    let packed = gzip(text.as_bytes());
    assert!(opened(&packed[..packed.len() - 3]).is_err());
}
