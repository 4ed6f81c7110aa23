//! Seeded expressions over two fixed ads. Most are well typed, so that few end as a bare error.

use crate::classad::functions;

pub const MY: &str = concat!(
    r#"[ Cpus = 4; Memory = 8192; Load = 0.25; Arch = "X86_64"; Busy = false; Both = 1; Half = Memory / 2; "#,
    r#"Fits = TARGET.RequestMemory <= MY.Memory; Loop = Loop + 1; Ping = TARGET.Pong; Sizes = { 1, 2, Cpus }; "#,
    r#"Groups = "a, B,c"; Gpu0 = [ Capability = 7.5; Id = "g0"; Big = Memory > 100 ]; "#,
    r#"Gpu1 = [ Capability = 9.0; Id = "g1"; Memory = 40; Far = RequestCpus ]; Gpus = { Gpu0, Gpu1 }; "#,
    r#"Able = Capability >= Least ]"#
);
pub const TARGET: &str = concat!(
    r#"[ RequestCpus = 2; RequestMemory = ifThenElse(Usage =!= undefined, Usage, 2048); Owner = "alice"; Both = 2; "#,
    r#"Pong = TARGET.Ping; Mine = Both; Theirs = TARGET.Both; Least = 8; Wants = Capability >= Least; "#,
    r#"Found = countMatches(MY.Wants, TARGET.Gpus) ]"#
);

/// Templates by result, separated by ` | `. `@x` is an expression of kind x; `@?` is one of any kind.
/// The first list of each kind needs no further depth.
const GRAMMAR: &[(char, &str, &str)] = &[
    (
        'i',
        "0 | 1 | 2 | 3 | -1 | -7 | 10 | 64 | 128 | 6000 | 90061 | Cpus | MY.memory | Half | RequestCpus | TARGET.RequestMemory \
         | Both | TARGET.Both | other.Both | Mine | Theirs | Found | Gpu1.Memory | Gpu0.Memory | self.Cpus",
        "@i + @i | @i - @i | @i * @i | @i / @i | @i % @i | (@i) | -@i | ~@i | (@i & @i) | (@i ^ @i) | (@i|@i) | (@i << @i) \
         | (@i >> @i) | (@i >>> @i) | (@b ? @i : @i) | @? ?: (@i) | (@? ? : Cpus) | ifThenElse(@b, @i, @i) | int(@n) | int(@d) \
         | floor(@n) | ceil(@n) | ceiling(@d) | round(@n) | pow(@i, @i) | quantize(@i, @i) | size(@s) | size(@l) | size(@a) \
         | sum(@l) | min(@l) | max(@l) | @l[@i] | strcmp(@s, @s) | stricmp(@s, @s) | versioncmp(@v, @v) \
         | stringListSize(@L) | stringListSize(@L, @D) | countMatches(@g, @G) | [ a = @j + Cpus; b = a + 1 ].b \
         | [ a = @j + Cpus; b = [ a = 1; c = parent.a ] ].b.c | @a[\"id\"] | debug(@i) | int(@t) | getYear(@t) | getMonth(@t) \
         | getDayOfYear(@t) | getDayOfMonth(@t) | getDayOfWeek(@t) | getDays(@t) | getHours(@t) | getMinutes(@t) \
         | getSeconds(@t) | splitTime(@t).Hours | splitTime(@t).Seconds | eval(@e)",
    ),
    (
        'n',
        "0.0 | 0.5 | 1.5 | 2.5 | -2.5 | 3.0 | 1e3 | 1.25E-2 | .75 | 7 | Load | Gpu0.Capability | true",
        "@i | @n + @n | @n - @n | @n * @n | @n / @n | @n % @n | -@n | +@n | (@n) | real(@n) | real(@d) | pow(@n, @n) | avg(@l) \
         | quantize(@n, @n) | quantize(@n, @l) | stringListSum(@N) | stringListAvg(@N) | stringListMin(@N) \
         | stringListMax(@N, @D) | real(@t)",
    ),
    (
        'b',
        "true | false | TRUE | Busy | Fits | undefined | Missing | TARGET.Missing | MY.Owner | Loop | Ping | Gpu0.Big | Gpu1.Far",
        "@b && @b | @b || @b | !@b | (@b) | !(@b) | @b ? @b : @b | @n < @n | @n <= @n | @n > @n | @n >= @n | @n == @n | @n != @n \
         | @s == @s | @s != @s | @s < @s | @s >= @s | @n =?= @? | @? =!= @s | Sizes =?= { @i } | @b =?= @b | @a =!= @a | @n is @n | @s isnt @s | @t < @t | @t == @t \
         | 9223372036854775807 + @i > @i | isUndefined(@?) | isError(@?) | isBoolean(@?) | isInteger(@?) | isReal(@?) \
         | isString(@?) | isList(@?) | isClassAd(@?) | isAbsTime(@?) | isRelTime(@?) | bool(@?) | member(@?, @l) \
         | identicalMember(@?, @l) | anyCompare(@c, @l, @n) | allCompare(@c, @l, @n) | regexp(@p, @s) | regexp(@p, @s, @o) \
         | regexpMember(@p, @S) | regexpMember(@p, @S, @o) | stringList_regexpMember(@p, @L) \
         | stringList_regexpMember(@p, @L, @D, @o) | stringListMember(@s, @L) | stringListIMember(@s, @L, @D) \
         | stringListSubsetMatch(@L, @L) | stringListISubsetMatch(@L, @L, @D) | stringListsIntersect(@L, @L) \
         | stringListsIntersect(@L, @L, @D) | versionLT(@v, @v) | versionLE(@v, @v) | versionEQ(@v, @v) | versionGE(@v, @v) \
         | versionGT(@v, @v) | version_in_range(@v, @v, @v)",
    ),
    (
        's',
        r#""" | "a" | "A" | "b" | "abc" | "x86_64" | "slot1@a.lab" | "a b" | "True" | "q\"t" | "c:\\d" | "\101\t" | "a<b[&" | "a\.b" | "abc\n" | Arch | Owner"#,
        "strcat(@s, @?) | strcat(@s, @s, @i, @s) | string(@n) | string(@b) | string(@t) | string(@S) | toUpper(@s) | toLower(@s) \
         | substr(@s, @i) | substr(@s, @i, @i) | join(@s, @S) | join(@l) | join(@s, @s, @i, @s) | @S[@i] | @v | @L \
         | regexps(@p, @s, @r) | regexps(@p, @s, @r, @o) | replace(@p, @s, @r) | replaceAll(@p, @s, @r) | interval(@i) \
         | string({ !Busy, +Cpus, -Cpus, ~Cpus, @j }) | unparse(Half) | unparse(Missing) | unparse(Fits) | formatTime(absTime(@j, 7200)) | formatTime(@j, @f) | listToArgs(@S) \
         | envV1ToV2(@E) | mergeEnvironment(@E, @E) | (@b ? @s : @s)",
    ),
    (
        'l',
        "{} | { 1, 2, 3 } | { 128, 1024.0, 4096 } | Sizes | Gpus.Capability | { 1, undefined }",
        "{ @i } | { @n, @n } | { @i, @?, @n } | evalInEachContext(@g, @G) | @S",
    ),
    (
        'S',
        r#"{ "a", "b" } | { "", "ABC", undefined } | Gpus.Id"#,
        "split(@L) | split(@L, @D) | splitUserName(@s) | splitSlotName(@s) | argsToList(@s) | argsToList(@E)",
    ),
    ('a', "Gpu0 | Gpu1 | Gpus[1] | [] | [ Id = 3 ]", ""),
    (
        't',
        r#"absTime(86400, 3600) | absTime(1700000000) | relTime(3725) | relTime(-90061) | relTime(5)"#,
        "absTime(@j, -18000) | relTime(@j) | (@t + @t) | (@t - @t) | (relTime(@j) * 3) | (-@t)",
    ),
    (
        'g',
        "Able | MY.Able | (Capability) | Capability > Least | Memory > 100 | MY.Id == \"G1\" | (Big) | (RequestCpus)",
        "",
    ),
    // These change the scope for whatever follows them in HTCondor, so nothing does.
    ('w', "Found", "countMatches(@R, @G) | evalInEachContext(@R, @G)"),
    ('R', "Wants | TARGET.Wants | Capability | MY.Missing | RequestCpus", ""),
    ('G', "Gpus | MY.Gpus | { Gpu1, undefined } | { [ Capability = 8 ], 3 } | {} | Missing", ""),
    ('j', "0 | 1 | 59 | -61 | 3600 | 86399 | 1000000 | Memory | 2.0 | true | Missing", ""),
    ('c', r#""<" | "<=" | "==" | "!=" | ">" | ">=" | "is" | "isnt" | "=?=""#, ""),
    ('d', r#""12" | " 3.9" | "-2e2" | "7 GB" | "4K" | "x" | "" | "+.5" | "1e" | "0x1F""#, ""),
    (
        'v',
        r#""8.9.1" | "8.10.0" | "23.9.6" | "23.09" | "23.009" | "23" | "0" | "00" | "1a" | "10.0.2" | "v8""#,
        "",
    ),
    (
        'L',
        r#"Groups | "a" | "a,b" | "A; b ;c" | "" | " , " | ",a,,b, " | "a b\tc" | "a;,;b" | "a\nb\rc" | "abc,x86_64" | Missing"#,
        "",
    ),
    ('N', r#""1,2,4" | "1.5, 2" | "-3 -4" | "0" | "" | "1;2" | "2x" | "x""#, ""),
    ('D', r#""," | ";" | ";," | " " | """#, ""),
    (
        'p',
        r#""a" | "^a.*c$" | "[A-Z]+" | "(\\d+)_(\\d+)" | "(a)|(b)" | "^(?!a)." | "(.)\\1" | "\\<b" | "[[&]" | "\\w+@(.*)" | "b*" | "(" | "*a" | "[[:alpha:]]{2}" | "\\Qa.\\E" | "a b" | "\\h" | "a)" | "a{""#,
        "",
    ),
    ('o', r#""" | "i" | "I" | "x" | "ms" | "f" | "fg""#, ""),
    ('r', r#""" | "-" | "<\\0>" | "\\1" | "\\2\\1" | "\\x""#, ""),
    ('e', r#""1 + 2" | "Cpus" | "TARGET.Both" | "1 +" | "Owner" | strcat("Request", "Cpus")"#, ""),
    ('f', r#""%H:%M" | "%Y-%m-%d %j" | "%a %b %e" | "%x %X" | "%w%%" | "%A %B %I %p""#, ""),
    ('E', r#""a=1" | "b=2;a=x y" | "c='p q' a=" | "" | "a" | "d='it''s'""#, ""),
];

/// These read the clock, which the oracle's cannot be set to match.
const CLOCKS: [&str; 4] = ["time", "currentTime", "dayTime", "timeZoneOffset"];

pub struct Generator(fastrand::Rng);

impl Generator {
    pub fn new(seed: u64) -> Generator {
        Generator(fastrand::Rng::with_seed(seed))
    }

    pub fn expression(&mut self) -> String {
        let depth = self.0.usize(1..=4);
        let kind = if self.0.u8(..100) == 0 { 'w' } else { '?' };
        self.of_kind(kind, depth)
    }

    fn pick<T>(&mut self, items: impl Iterator<Item = T>) -> T {
        self.0.choice(items.collect::<Vec<_>>()).unwrap()
    }

    fn of_kind(&mut self, kind: char, depth: usize) -> String {
        let kind = if kind == '?' { self.pick("bbbiinssl".chars()) } else { kind };
        // Now and then an operand has the wrong type, except where `docs/development.md` lists a difference.
        if !"jgR".contains(kind) && self.0.u8(..30) == 0 {
            return self
                .pick(
                    ["undefined", "error", "true", "2", "1.5", "\"a\"", "{ 1 }", "[ a = 1 ]"]
                        .into_iter(),
                )
                .into();
        }
        let &(_, leaves, branches) = GRAMMAR.iter().find(|rule| rule.0 == kind).unwrap();
        if depth == 0 || branches.is_empty() || self.0.u8(..6) == 0 {
            return self.pick(leaves.split(" | ")).to_owned();
        }
        let mut pieces = self.pick(branches.split(" | ")).split('@');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            text += &self.of_kind(piece.chars().next().unwrap(), depth - 1);
            text += &piece[1..];
        }
        text
    }
}

#[test]
fn the_grammar_calls_every_function() {
    for name in functions::reproducible().filter(|name| !CLOCKS.contains(name)) {
        assert!(
            GRAMMAR.iter().any(|(_, _, branches)| branches.contains(&format!("{name}("))),
            "{name}"
        );
    }
}
