//! Policy files as people write them, and as they get them wrong.

use std::io::Write;
use std::process::{Command, Output};

const GOOD: &str = r#"[control]
interval = "30s"

[[slot_type]]
name = "slim"
cpus = 1
memory = "2GB"

[[slot_type]]
name = "fat"
cpus = 1
memory = "6GB"

[[group]]
name = "workers"
mode = "static"
match = 'Machine != "c.lab"'
home = { slim = 4 }
"#;

/// `node-config` prints all that a policy says of a group, and needs no pool.
fn node_config(policy: &[u8]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.toml"), policy).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    command.args(["node-config", "--group", "workers", "--policy", "p.toml"]);
    command.current_dir(folder.path()).output().unwrap()
}

fn changed(from: &str, to: &str) -> String {
    assert!(GOOD.contains(from), "{from}");
    GOOD.replacen(from, to, 1)
}

fn refusal(policy: &str) -> String {
    let output = node_config(policy.as_bytes());
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{output:?}\n{policy}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn other_spellings_and_encodings_give_the_same_result() {
    let expected = node_config(GOOD.as_bytes());
    assert!(expected.status.success(), "{expected:?}");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(GOOD.as_bytes()).unwrap();
    let texts = [
        changed("\"6GB\"", "6144"),
        changed("6GB", "6 gib"),
        changed("cpus = 1", "cpus = \"1\""),
        changed("cpus = 1", "cpus = 1.0"),
        changed("static", "Static"),
        changed("\"30s\"", "30\nmax_changing = 3\nurgency = 0.5"),
        changed("home = { slim = 4 }", "[group.home]\nslim = 4\nfat = 0"),
        format!("format = 1\n{GOOD}"),
        format!("\u{feff}{}", GOOD.replace('\n', "\r\n")),
        GOOD.replace('\n', "\r"),
    ];
    let utf16 = format!("\u{feff}{GOOD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# caf\xe9\n", GOOD.as_bytes()].concat();
    for file in
        texts.map(String::into_bytes).into_iter().chain([utf16, latin1, gzip.finish().unwrap()])
    {
        assert_eq!(node_config(&file), expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_mistake_is_shown_in_its_line_with_a_suggestion() {
    assert_eq!(
        refusal(&changed("memory = \"6GB\"", "memroy = \"6GB\"")),
        "error: p.toml:12:1: unknown key `memroy`\n \
         12 | memroy = \"6GB\"\n    | ^^^^^^\nhelp: did you mean `memory`?\n"
    );
}

#[test]
fn every_kind_of_mistake_is_refused_at_its_place() {
    let home = "home = { slim = 4 }";
    for (from, to, place, says) in [
        ("[control]", "format = 2\nnew_key = 1", "1:10", "upgrade Slotwright"),
        ("[control]\n", "", "1:1", "`interval` belongs under [control]"),
        ("[control]", "[[control]]", "1:3", "the line [control]"),
        ("[[group]]", "[group]", "14:2", "the line [[group]]"),
        ("[[group]]", "[[groups]]", "14:3", "did you mean `group`?"),
        ("interval", "min-wait", "2:1", "did you mean `min_wait`?"),
        ("\"30s\"", "30s", "2:12", "in quotes"),
        ("30s", "-1s", "2:12", "negative"),
        ("30s", "0s", "2:12", "too short"),
        ("\"30s\"", "\"30s\"\nlease = \"1m\"", "3:9", "at least \"1m 30s\""),
        ("\"30s\"", "\"30s\"\nmax_changing = 0.1", "3:16", "\"10%\""),
        ("\"30s\"", "\"30s\"\nurgency = nan", "3:11", "above 0"),
        ("\"30s\"", "\"30s\"\nmax_idle_cores = -1", "3:18", "\"5%\""),
        ("\"30s\"", "\"30s\"\nmax_idle_gpus = \"few\"", "3:17", "\"5%\""),
        ("\"30s\"", "\"30s\"\nlimit_attributes = [\"a || true\"]", "3:21", "name alone"),
        ("\"30s\"", "\"30s\"\nkeep_spares = 2", "3:15", "true or false"),
        ("\"30s\"", "\"30s\"\ninterval = 5", "3:1", "may appear once"),
        ("cpus = 1", "cores = 1", "6:1", "did you mean `cpus`?"),
        ("cpus = 1", "cpus = 0", "6:8", "from 1"),
        ("cpus = 1", "cpus = 0.5", "6:8", "whole number"),
        ("cpus = 1\n", "", "4:1", "`cpus` is missing"),
        ("\"6GB\"", "-6144", "12:10", "above zero"),
        ("\"6GB\"", "[6144]", "12:10", "text or a number"),
        ("6GB", "6 gigs", "12:10", "as in \"6GB\""),
        ("6GB", "auto", "12:10", "stops the startd"),
        ("6GB", "2048", "10:8", "`fat` and `slim` have the same size"),
        ("\"fat\"", "\"SLIM\"", "10:8", "already taken"),
        ("\"fat\"", "\"$(fat)\"", "10:8", "not safe"),
        ("\"fat\"", "\"\"", "10:8", "not safe"),
        ("\"fat\"", "“fat”", "10:8", "straight quotes"),
        ("\"workers\"", "\"a\\nSTART = true\"", "15:8", "not safe"),
        ("static", "partionable", "16:8", "did you mean `partitionable`?"),
        ("mode = \"static\"\n", "", "14:1", "`mode` is missing"),
        ("!= \"c.lab\"", "!= && true", "17:21", "not a ClassAd expression"),
        ("Machine != \"c.lab\"", "\"c.lab\"", "17:9", "only a string"),
        ("'Machine != \"c.lab\"'", "\"Machine != \"c.lab\"\"", "17:22", "single quotes"),
        (home, "types = \"slim\"", "18:1", "write a list"),
        (home, "types = []", "18:9", "no slot types"),
        (home, "types = [\"slim\", \"fta\"]", "18:18", "did you mean `fat`?"),
        (home, "types = [\"slim\", \"slim\"]", "18:18", "listed twice"),
        (home, "types = [\"slim\"]\nmax = { fat = 1 }", "19:9", "not one of this group's types"),
        (home, "home = 4", "18:1", "a count for each type"),
        (home, "home = { thin = 4 }", "18:10", "choose from: slim, fat"),
        (home, "home = { slim = -4 }", "18:17", "whole number"),
        (home, "home = {}", "18:8", "no slots"),
        (home, "min = { fat = 2 }\nmax = { fat = 1 }", "18:15", "above the `max` of 1"),
        (home, "home = { slim = 4 }\nmax = { slim = 3 }", "18:17", "above the `max` of 3"),
        (home, "home = { slim = 4 }\nmin = { fat = 1 }", "18:8", "below the `min` of 1"),
        (home, "max = { slim = 0, fat = 0 }", "18:7", "no slot at all"),
        (home, "[[group]]\nname = \"workers\"\nmode = \"overlay\"", "19:8", "already taken"),
        ("4 }\n", "", "18:", "help: "),
    ] {
        let error = refusal(&changed(from, to));
        let placed = error.starts_with(&format!("error: p.toml:{place}"));
        assert!(placed && error.contains(says) && error.contains(" | "), "{to}:\n{error}");
    }
}

#[test]
fn a_huge_or_deeply_nested_file_is_refused_briefly() {
    assert!(refusal(&"#\n".repeat(3 << 20)).contains("over 4 MB"));
    for deep in [format!("x = {}", "[".repeat(100_000)), changed("Machine", &"(".repeat(100_000))] {
        assert!(refusal(&deep).len() < 1000);
    }
}

#[test]
fn the_published_schema_is_current() {
    let output = Command::new(env!("CARGO_BIN_EXE_slotwright")).arg("schema").output().unwrap();
    assert!(
        output.stdout == include_bytes!("../docs/policy.schema.json"),
        "run: cargo run -- schema > docs/policy.schema.json"
    );
}
