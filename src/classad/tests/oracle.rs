//! Compares the evaluator with HTCondor's own on generated expressions. `scripts/oracle` runs this.

use std::io::{Seek, Write};
use std::process::Command;

use super::generate::{Generator, MY, TARGET};
use crate::classad::{Ad, Expr, Scope, Value};

/// The spelling that `scripts/oracle.py` gives to values.
fn canonical(value: &Value) -> String {
    match value {
        Value::Real(real) if real.is_nan() => "nan".to_owned(),
        Value::Real(real) => format!("real {:016x}", real.to_bits()),
        Value::Str(text) => serde_json::Value::from(&**text).to_string(),
        Value::List(items) => {
            format!("{{{}}}", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Value::Ad(_) => "ad".to_owned(),
        Value::AbsTime(..) | Value::RelTime(_) => "time".to_owned(),
        _ => value.to_string(),
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
#[ignore = "needs HTCondor's Python bindings: run scripts/oracle"]
fn agrees_with_htcondor_on_generated_expressions() {
    let count = setting("ORACLE_COUNT", 50_000) as usize;
    let mut generator = Generator::new(setting("ORACLE_SEED", 1));
    let mut seen = std::collections::HashSet::new();
    let texts: Vec<String> = std::iter::repeat_with(|| generator.expression())
        .filter(|text| seen.insert(text.clone()))
        .take(count)
        .collect();

    let mut questions = tempfile::tempfile().unwrap();
    writeln!(questions, "{MY}\n{TARGET}\n{}", texts.join("\n")).unwrap();
    questions.rewind().unwrap();
    let python = std::env::var("ORACLE_PYTHON").expect("scripts/oracle sets ORACLE_PYTHON");
    let output = Command::new(python).arg("scripts/oracle.py").stdin(questions).output().unwrap();
    let answers = String::from_utf8_lossy(&output.stdout);
    let answered = answers.lines().count();
    assert_eq!(
        answered,
        count,
        "stopped at {:?}: {}",
        texts.get(answered),
        String::from_utf8_lossy(&output.stderr)
    );

    let (my, target) = (Ad::parse(MY).unwrap(), Ad::parse(TARGET).unwrap());
    let (mut differing, mut unknown, mut errors) = (0, 0, 0);
    for (text, theirs) in texts.iter().zip(answers.lines()) {
        let scope = Scope { my: &my, target: Some(&target), now: 0 };
        let ours = match Expr::parse(text).map(|expr| scope.eval(&expr)) {
            Ok(Ok(value)) => canonical(&value),
            Ok(Err(reason)) => {
                unknown += 1;
                println!("{text}\n    {reason}");
                continue;
            }
            Err(_) => "unparsable".to_owned(),
        };
        errors += usize::from(["error", "undefined", "unparsable"].contains(&theirs));
        if ours != theirs {
            differing += 1;
            println!("{text}\n    ours {ours}, HTCondor's {theirs}");
        }
    }
    println!(
        "{count} expressions: {differing} differ, {unknown} unknown here, {errors} without a value in HTCondor"
    );
    assert_eq!((differing, unknown), (0, 0));
}
