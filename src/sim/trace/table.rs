//! Jobs and nodes from CSV.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::cells::Cell;
use super::sheet::{Column, Sheet};
use super::{Fault, MAX_NODES, Skip, Trace};
use crate::sim::inputs::{Job, Machine};
use crate::units::{Size, UserName};

const TIME_UNITS: &[&str] =
    &["ms", "s", "sec", "secs", "seconds", "min", "mins", "minutes", "h", "hrs", "hours", "days"];
const MEMORY_UNITS: &[&str] = &["kb", "kib", "mb", "mib", "gb", "gib", "tb", "tib"];

const CPUS: Column = Column {
    names: &["cpus", "cpu", "cores", "ncpus", "requestcpus", "totalcpus"],
    units: &[],
    required: true,
};
const MEMORY: Column = Column {
    names: &["memory", "mem", "ram", "requestmemory", "totalmemory"],
    units: MEMORY_UNITS,
    required: true,
};
const GPUS: Column = Column {
    names: &["gpus", "gpu", "ngpus", "requestgpus", "totalgpus"],
    units: &[],
    required: false,
};

const JOB_COLUMNS: [Column; 9] = [
    Column {
        names: &["submit", "submittime", "submitted", "qdate"],
        units: TIME_UNITS,
        required: true,
    },
    Column {
        names: &["runtime", "duration", "elapsed", "remotewallclocktime"],
        units: TIME_UNITS,
        required: true,
    },
    CPUS,
    MEMORY,
    GPUS,
    Column { names: &["user", "username", "userid", "owner"], units: &[], required: false },
    Column { names: &["limit", "timelimit", "maxruntime"], units: TIME_UNITS, required: false },
    Column { names: &["group"], units: &[], required: false },
    Column { names: &["wait"], units: TIME_UNITS, required: false },
];

const NODE_COLUMNS: [Column; 4] = [
    Column { names: &["count", "nodes", "machines", "quantity"], units: &[], required: true },
    CPUS,
    MEMORY,
    GPUS,
];

pub fn has_jobs(head: &str) -> bool {
    Sheet::find(head, &JOB_COLUMNS).is_some()
}

pub fn has_nodes(head: &str) -> bool {
    Sheet::find(head, &NODE_COLUMNS).is_some()
}

pub fn jobs(text: &str) -> Result<Trace, Fault> {
    let sheet = Sheet::find(text, &JOB_COLUMNS).ok_or_else(|| {
        Fault::whole(
            "is not SWF, a condor_history dump, or CSV with the header submit,runtime,cpus,memory_mb",
        )
    })?;
    let mut trace = Trace::default();
    let mut users = FxHashMap::<String, UserName>::default();
    let mut in_days = Some(false);
    sheet.for_each(|[submit, runtime, cpus, memory, gpus, user, limit, group, wait]| {
        if !submit.is_missing() {
            in_days =
                in_days.zip(submit.as_spreadsheet_date()).map(|(any, is_fine)| any || is_fine);
        }
        let (submit, runtime, limit) = (submit.instant()?, runtime.span()?, limit.span()?);
        let (cpus, memory, gpus) = (cpus.count()?, memory.memory()?, gpus.count()?);
        let waited = wait.span()?;
        // The negotiator knows a submitter of a group as GROUP.USER.
        let name = match group.is_missing() {
            true => Cow::from(user.text),
            false => format!("{}.{}", group.text, user.text).into(),
        };
        let user = users.get(&*name).cloned().unwrap_or_else(|| {
            users.entry(name.to_string()).or_insert(name.as_ref().into()).clone()
        });
        let job = || {
            let (submit, runtime) =
                (submit.ok_or(Skip::NoSubmit)?, runtime.ok_or(Skip::NoRuntime)?);
            let (cpus, memory) = (cpus.ok_or(Skip::NoCpus)?, memory.ok_or(Skip::NoMemory)?);
            let request = Size::new(cpus, memory.0, gpus.unwrap_or(0));
            let mut job = Job { waited, ..Job::new(user, request, submit, runtime) };
            job.ask.limit = limit.filter(|limit| !limit.is_zero());
            Ok(job)
        };
        trace.add(job());
        Ok(())
    })?;
    if in_days == Some(true) {
        return Err(Fault::whole(
            "its submit times look like a spreadsheet's count of days; write dates such as \
             2026-01-31 14:00:00, or whole seconds",
        ));
    }
    Ok(trace)
}

pub fn nodes(text: &str) -> Result<Vec<Machine>, Fault> {
    let sheet = Sheet::find(text, &NODE_COLUMNS).ok_or_else(|| {
        Fault::whole("is not a condor_status dump, or CSV with the header count,cpus,memory_mb")
    })?;
    let mut sizes = Vec::new();
    sheet.for_each(|[count, cpus, memory, gpus]| {
        let lacking = |cell: Cell| cell.refuse("must be a number above zero");
        let size = Size::new(
            cpus.count()?.filter(|cpus| *cpus > 0).ok_or_else(|| lacking(cpus))?,
            memory.memory()?.filter(|memory| memory.0 > 0).ok_or_else(|| lacking(memory))?.0,
            gpus.count()?.unwrap_or(0),
        );
        let count = count.count()?.ok_or_else(|| lacking(count))? as usize;
        if sizes.len() + count > MAX_NODES {
            return Err(format!("takes the pool past the limit of {MAX_NODES} nodes"));
        }
        sizes.extend(std::iter::repeat_n(size, count));
        Ok(())
    })?;
    let width = sizes.len().to_string().len();
    let machine =
        |(number, size): (usize, Size)| Machine::new(&format!("node{number:0width$}"), size);
    Ok((1..).zip(sizes).map(machine).collect())
}
