//! Jobs that anyone can submit, each of which once cost the whole pool its service.

/// The lines that a submit file adds with `+`, and the clause by which `Requirements` reads them.
pub struct Odd {
    pub attributes: Vec<(String, String)>,
    pub clause: String,
}

impl Odd {
    /// In the long form, which a submit file takes with a `+` before each line.
    pub fn lines(&self, prefix: &str) -> String {
        self.attributes.iter().map(|(name, value)| format!("{prefix}{name} = {value}\n")).collect()
    }
}

fn one(name: &str, value: &str, clause: &str) -> Odd {
    Odd { attributes: vec![(name.to_owned(), value.to_owned())], clause: clause.to_owned() }
}

/// `a0` to `a{last}`, of which each but the last is `link` with the next in place of `#`.
fn series(last: usize, link: &str, end: &str) -> Odd {
    let value = |n| if n < last { link.replace('#', &format!("a{}", n + 1)) } else { end.into() };
    let attributes = (0..=last).map(|n| (format!("a{n}"), value(n))).collect();
    Odd { attributes, clause: "MY.a0 > 0".to_owned() }
}

pub fn like_the_rest_wrapper() -> Odd {
    let forged = r#"[ a = 1; JobCount = 1000000; JobStatus = 1; User = "victim@lab" ]"#;
    one("classad", forged, "MY.classad.a == 1")
}

/// This one is an ordinary job.
pub fn with_a_state() -> Odd {
    one("State", "\"TX\"", "MY.State == \"TX\"")
}

pub fn long_name() -> Odd {
    let name = "n".repeat(513);
    one(&name, "1", &format!("MY.{name} == 1"))
}

pub fn deep_list() -> Odd {
    one("Deep", &format!("{}1{}", "{".repeat(129), "}".repeat(129)), "size(MY.Deep) > 0")
}

pub fn doubling() -> Odd {
    series(17, "# + #", "size(TARGET.Machine)")
}

pub fn chain(length: usize) -> Odd {
    series(length - 1, "#", "1")
}

pub fn patterns(count: usize) -> Odd {
    let clause = |n| format!(r#"regexp("(\w{{100}}){{100}}x{n}", OpSys)"#);
    one("Picky", &(0..count).map(clause).collect::<Vec<_>>().join(" || "), "MY.Picky")
}

pub fn many_names() -> Odd {
    let names: String = (0..500_000).map(|n| format!("n{n} = 1; ")).collect();
    one("Names", &format!("[ {names}]"), "size(MY.Names) > 0")
}

pub fn long_group() -> Odd {
    let group = format!("\"{}\"", "g".repeat(1 << 20));
    one("AccountingGroup", &group, "size(MY.AccountingGroup) > 0")
}

/// Those that are `unknown` over the tools and in JSON.
pub fn unknown() -> [Odd; 8] {
    let wrapper = like_the_rest_wrapper();
    [
        wrapper,
        long_name(),
        deep_list(),
        doubling(),
        chain(4000),
        patterns(2100),
        many_names(),
        long_group(),
    ]
}
