use super::*;
use crate::condor::read::Quota;

const REPORT: &str = r#"Ceiling12 = 10
ConcurrencyLimit_db_main = 2.0
ConcurrencyLimit_matlab2 = 4.0
HierWeightedResourcesUsed1 = 1523.0
IsAccountingGroup1 = true
IsAccountingGroup12 = false
IsAccountingGroup2 = true
Name1 = "group_Physics"
Name12 = "group_Physics.bob@lab"
Name2 = "group_Physics.hep"
NumSubmittors = 3
Priority1 = 500.0
Priority12 = 731.5
SubtreeQuota1 = 8.0
SurplusPolicy1 = "no"
WeightedResourcesUsed1 = 1.0
WeightedResourcesUsed12 = 4.0
WeightedResourcesUsed2 = 4.0
"#;

fn lost(accounting: &Accounting) -> Vec<Figure> {
    accounting.unread.iter().map(|it| it.what).collect()
}

#[test]
fn each_numbered_record_is_a_user_or_a_group_and_a_group_uses_what_its_subgroups_do() {
    let accounting = figures(REPORT, Ok(Vec::new()), &[]).unwrap();
    assert_eq!(accounting.priorities, [("group_Physics.bob@lab".into(), 731.5)].into());
    assert_eq!(accounting.ceilings, [("group_Physics.bob@lab".into(), 6.0)].into());
    assert_eq!(accounting.groups, [("group_physics".into(), Quota::Room(3.0))].into());
    assert_eq!(lost(&accounting), []);
}

#[test]
fn a_limit_is_its_own_knob_or_else_its_sets_default_or_else_the_pools() {
    let config = "# Parameters\nMATLAB2_LIMIT = 2 * 3\nCONCURRENCY_LIMIT_DEFAULT_DB = 1\n\
                  CONCURRENCY_LIMIT_DEFAULT = 50\nOTHER_LIMITS = \n";
    let limits = ["matlab2", "db.main", "db.spare", "other"].map(String::from);
    let rooms = figures(REPORT, Ok(config.into()), &limits).unwrap().limits;
    assert_eq!(limits.map(|limit| rooms[&limit]), [2.0, 0.0, 1.0, 50.0]);
}

#[test]
fn a_limit_is_unknown_without_the_config_and_that_is_said() {
    for config in [Ok(Vec::new()), Err(PoolError("refused".to_owned()))] {
        let accounting = figures(REPORT, config, &["matlab2".to_owned()]).unwrap();
        assert!(accounting.limits.is_empty() && !accounting.priorities.is_empty());
        assert_eq!(lost(&accounting), [Figure::Limits]);
    }
}

#[test]
fn a_report_that_is_not_understood_is_an_error_and_not_a_pool_without_users() {
    for report in ["", "User Name   Priority\nalice@lab   500.00\n", "Name = \"ann@lab\"\n"] {
        assert!(figures(report, Ok(Vec::new()), &[]).is_err(), "{report}");
    }
}

#[test]
fn a_negotiator_preempts_by_priority_unless_a_setting_rules_it_out() {
    let read = |considered: &str, requirements: &str| {
        let [a, b, c] = PREEMPTION_KNOBS;
        let found = preemption(format!("{a} = {considered}\n{b} = {requirements}\n{c} = 0").into());
        found.map(|it| (it.by_rank, it.by_priority, it.rank_first)).unwrap()
    };
    assert_eq!(read("true", "False"), (true, false, false));
    assert_eq!(read("true", "RemoteUserPrio > SubmitterUserPrio * 1.2"), (true, true, false));
    assert_eq!(read("true", ""), (true, true, false));
    assert_eq!(read("FALSE", "true"), (false, false, false));
    assert!(preemption(b"PREEMPTION_REQUIREMENTS = False".into()).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_is_said_only_once_the_last_is_old() {
    let (mut last, silence) = (None, || Err(PoolError("busy".to_owned())));
    assert_eq!(remember(&mut last, silence()), (0, silence().err()));
    assert_eq!(remember(&mut last, Ok(7)), (7, None));
    assert_eq!(remember(&mut last, silence()), (7, None));
    tokio::time::advance(ANSWER_LIFE).await;
    assert_eq!(remember(&mut last, silence()), (7, silence().err()));
}
