//! Prints the solver's table of `docs/results.md`. Needs Linux, for the thread's CPU time.

use super::instances::{self, MODES, Pool};
use super::oracle::{changes, check, served};
use super::{PATIENT, gap};
use crate::solve::{Problem, greedy, solve};

fn timed<T>(run: impl FnOnce() -> T) -> (T, f64) {
    let now = || {
        // The kernel brings the count up to date when the thread gives way.
        std::thread::yield_now();
        let stat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };
    let start = now();
    (run(), now() - start)
}

fn peak_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

/// The least budget with which the solver reaches `objective`, to a part in 100.
fn changes_to_reach(mut problem: Problem, objective: f64, enough: usize) -> usize {
    let (mut low, mut high) = (0, enough);
    while high - low > 1 + enough / 100 {
        problem.budget = (low + high) / 2;
        *(if solve(&problem, PATIENT).objective >= objective { &mut high } else { &mut low }) =
            problem.budget;
    }
    high
}

fn row(name: &str, pool: Pool) {
    let problem = pool.problem(1);
    let (solution, seconds) = timed(|| solve(&problem, PATIENT));
    let (plain, plain_seconds) = timed(|| greedy(&problem));
    check(&problem, &solution);
    check(&problem, &plain);
    let more = |ours: f64, theirs: f64| 100.0 * (ours / theirs - 1.0);
    let needed = (pool.groups == 1 && pool.named == 0 && pool.budget < pool.nodes).then(|| {
        let needed = changes_to_reach(problem, plain.objective, changes(&solution));
        format!("{needed} / {}", changes(&plain))
    });
    println!(
        "| {name} | {} | {seconds:.2} | {:.2}% | {plain_seconds:.2} | {:+.1}% | {:+.1}% | {} |",
        format!("{:?}", pool.mode).to_lowercase(),
        100.0 * gap(&solution),
        more(solution.objective, plain.objective),
        more(served(&solution) as f64, served(&plain) as f64),
        needed.unwrap_or_default(),
    );
}

#[test]
#[ignore = "a benchmark: run it in a release build"]
fn print_figures() {
    for nodes in [1000, 10_000] {
        for mode in MODES {
            solve(&Pool { budget: nodes, ..Pool::new(mode, nodes) }.problem(1), PATIENT);
        }
        println!("Peak memory with {nodes} nodes, problem included: {} MB", peak_megabytes());
    }

    println!("\n| pool | mode | seconds | gap | greedy's seconds | objective | jobs | changes |");
    for mode in MODES {
        row("1,000 nodes", Pool::new(mode, 1000));
    }
    type Variant = fn(Pool) -> Pool;
    let variants: [(&str, Variant); 8] = [
        ("10,000 nodes", |pool| pool),
        ("all may change", |pool| Pool { budget: pool.nodes, ..pool }),
        ("all may change, 100,000 jobs", |pool| Pool { budget: pool.nodes, jobs: 100_000, ..pool }),
        ("one may change", |pool| Pool { budget: 1, ..pool }),
        ("30 eligibility groups", |pool| Pool { groups: 30, ..pool }),
        ("100 eligibility groups", |pool| Pool { groups: 100, ..pool }),
        ("3,000 more classes name a node", |pool| Pool { named: 3000, ..pool }),
        ("only those 3,000", |pool| Pool { named: 3000, classes: 0, ..pool }),
    ];
    for (name, vary) in variants {
        MODES.into_iter().for_each(|mode| row(name, vary(Pool::new(mode, 10_000))));
    }

    println!("\n| nodes | mode | mean ms | mean gap |");
    for (nodes, runs) in [(16, 100), (100, 1000), (1024, 100)] {
        for mode in MODES {
            let problems: Vec<_> = (0..runs).map(|s| instances::cycle(mode, nodes, s)).collect();
            let run = |problem| gap(&solve(problem, PATIENT)).max(0.0);
            let (gaps, seconds) = timed(|| problems.iter().map(run).sum::<f64>());
            println!(
                "| {nodes} | {} | {:.2} | {:.2}% |",
                format!("{mode:?}").to_lowercase(),
                1e3 * seconds / runs as f64,
                100.0 * gaps / runs as f64,
            );
        }
    }

    let all_served = |&seed: &u64| {
        let problem = instances::hidden_packing(seed);
        served(&solve(&problem, PATIENT))
            == problem.wants.iter().map(|w| u64::from(w.count)).sum::<u64>()
    };
    println!("\nHidden packings served in full: {} of 1000", (0..1000).filter(all_served).count());
}
