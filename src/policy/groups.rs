//! Checks the `[[slot_type]]` and `[[group]]` tables, alone and against each other.

use std::collections::BTreeMap;

use toml::Spanned;

use super::error::{Mistake, quoted, suggest};
use super::file::{Counts, Field, File, GroupTable, TypeTable};
use super::{Home, Members, NodeGroup, parse_memory};
use crate::classad::Expr;
use crate::pool::{Layout, Mode, SlotType};
use crate::units::{Size, TypeName};

const MODES: [Mode; 3] = [Mode::Static, Mode::Overlay, Mode::Partitionable];

/// Far above real use. The checks for duplicates are quadratic in it.
const MAX_TABLES: usize = 1000;

const LONGEST_NAME: usize = 64;

/// A slot type, with the name's place for messages.
type Declared<'a> = (SlotType, &'a Field);

/// `text` is the whole file.
pub fn read(file: &File, text: &str) -> Result<Vec<NodeGroup>, Mistake> {
    let extra = file.slot_type.get(MAX_TABLES).map(Spanned::span);
    if let Some(span) = extra.or(file.group.get(MAX_TABLES).map(Spanned::span)) {
        let message = format!("there are more than {MAX_TABLES} of these tables");
        return Err(Mistake::new(span, message, "merge those that are alike"));
    }
    let mut declared = Vec::new();
    for table in &file.slot_type {
        declared.push(slot_type(table, &declared)?);
    }
    if file.group.is_empty() && !declared.is_empty() {
        let types = distinct(declared)?;
        let of_mode = |mode: Mode| NodeGroup {
            members: Members::InMode,
            ..NodeGroup::new(&mode.to_string(), mode, types.clone())
        };
        return Ok(MODES.map(of_mode).into());
    }
    let mut groups = Vec::new();
    for table in &file.group {
        groups.push(group(table, &declared, &groups, text)?);
    }
    Ok(groups)
}

pub(super) fn required<'a, T>(
    table: &Spanned<T>,
    field: &'a Option<Field>,
    key: &str,
    example: &str,
) -> Result<&'a Field, Mistake> {
    field.as_ref().ok_or_else(|| {
        let help = format!("add a line such as {key} = {example}");
        Mistake::new(table.span(), format!("`{key}` is missing from this table"), help)
    })
}

/// Names go into HTCondor's config, where `$`, quotes and separators have meanings and letter case
/// has none.
pub fn is_safe_name(name: &str) -> bool {
    let safe = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    name.starts_with(|c| c != '-') && name.chars().all(safe) && name.len() <= LONGEST_NAME
}

fn name<'a>(field: &Field, mut taken: impl Iterator<Item = &'a str>) -> Result<String, Mistake> {
    let name = field.text()?;
    if !is_safe_name(&name) {
        return Err(field.mistake(
            format!("the name {} is not safe in HTCondor's config", quoted(&name)),
            format!("use up to {LONGEST_NAME} letters, digits, `_` and `-`, with no `-` first"),
        ));
    }
    match taken.find(|other| other.eq_ignore_ascii_case(&name)) {
        Some(other) => Err(field.mistake(
            format!("the name `{other}` is already taken"),
            "give each its own name; letter case does not tell two apart",
        )),
        None => Ok(name),
    }
}

fn slot_type<'a>(
    table: &'a Spanned<TypeTable>,
    earlier: &[Declared],
) -> Result<Declared<'a>, Mistake> {
    let keys = table.get_ref();
    let place = required(table, &keys.name, "name", "\"slim\"")?;
    let name = name(place, earlier.iter().map(|(kind, _)| kind.name.as_str()))?;
    let cpus = required(table, &keys.cpus, "cpus", "1")?.count("cpus", 1)?;
    let memory = required(table, &keys.memory, "memory", "\"2GB\"")?;
    let written = memory.text()?;
    if written.trim().eq_ignore_ascii_case("auto") || written.contains(['%', '/']) {
        return Err(memory.mistake(
            format!("a type's memory must be a fixed amount, not {}", quoted(&written)),
            "a share differs from node to node, and `auto` can come to nothing, which stops the \
             startd; write an amount such as \"2GB\", or convert with `slotwright init --import`",
        ));
    }
    let memory =
        memory.read(parse_memory, "write it as in \"6GB\", \"1.5GB\", \"512MB\" or 6144")?;
    let gpus = keys.gpus.as_ref().map_or(Ok(0), |gpus| gpus.count("gpus", 0))?;
    Ok((SlotType { name: name.as_str().into(), size: Size::new(cpus, memory.0, gpus) }, place))
}

/// A slot's type is told from its size, so no two in a group may share one.
fn distinct(chosen: Vec<Declared>) -> Result<Vec<SlotType>, Mistake> {
    let mut by_size = BTreeMap::new();
    for (kind, place) in &chosen {
        match by_size.insert(kind.size, &kind.name) {
            None => {}
            Some(other) if *other == kind.name => {
                return Err(place.mistake(format!("`{other}` is listed twice"), "list it once"));
            }
            Some(other) => {
                return Err(place.mistake(
                    format!("`{}` and `{other}` have the same size: {}", kind.name, kind.size),
                    "remove one, or keep them in different groups with `types`",
                ));
            }
        }
    }
    Ok(chosen.into_iter().map(|(kind, _)| kind).collect())
}

fn group(
    table: &Spanned<GroupTable>,
    declared: &[Declared],
    earlier: &[NodeGroup],
    text: &str,
) -> Result<NodeGroup, Mistake> {
    let keys = table.get_ref();
    let place = required(table, &keys.name, "name", "\"workers\"")?;
    let name = name(place, earlier.iter().map(|group| group.name.as_str()))?;
    let modes = "\"static\", \"overlay\" or \"partitionable\"";
    let mode = mode(required(table, &keys.mode, "mode", modes)?)?;
    let types = distinct(match &keys.types {
        None => declared.to_vec(),
        Some(list) => {
            list.get_ref().iter().map(|item| listed(item, declared)).collect::<Result<_, _>>()?
        }
    })?;
    if types.is_empty() && mode != Mode::Partitionable {
        return Err(Mistake::new(
            keys.types.as_ref().map_or(table.span(), Spanned::span),
            format!("the {mode} group `{name}` has no slot types"),
            "give it at least one [[slot_type]], with a name, cpus and memory",
        ));
    }
    let mut group = NodeGroup::new(&name, mode, types);
    let on_nodes = ("node", "condor_status", "Machine == \"a.example.org\"");
    group.matches = keys.matches.as_ref().map(|it| expression(it, text, on_nodes)).transpose()?;
    group.max_changing = super::control::budget(&keys.max_changing)?;
    set_counts(&mut group, keys, declared)?;
    Ok(group)
}

fn mode(field: &Field) -> Result<Mode, Mistake> {
    let written = field.text()?;
    let names = MODES.map(|mode| mode.to_string());
    match names.iter().position(|name| name.eq_ignore_ascii_case(written.trim())) {
        Some(index) => Ok(MODES[index]),
        None => Err(field.mistake(
            format!("unknown mode {}", quoted(&written)),
            suggest(&written, names.iter().map(String::as_str)),
        )),
    }
}

fn listed<'a>(item: &'a Field, declared: &[Declared]) -> Result<Declared<'a>, Mistake> {
    let name = item.text()?;
    match declared.iter().find(|(kind, _)| kind.name.as_str() == name) {
        Some((kind, _)) => Ok((kind.clone(), item)),
        None => Err(unknown_type(&name, item.0.span(), declared)),
    }
}

fn unknown_type(name: &str, span: std::ops::Range<usize>, declared: &[Declared]) -> Mistake {
    let help = match declared {
        [] => "declare it in a [[slot_type]] table".to_owned(),
        _ => suggest(name, declared.iter().map(|(kind, _)| kind.name.as_str())),
    };
    Mistake::new(span, format!("unknown slot type {}", quoted(name)), help)
}

/// A `match`, which is for ads of the `subject` that the `tool` prints.
pub(super) fn expression(
    field: &Field,
    text: &str,
    (subject, tool, example): (&str, &str, &str),
) -> Result<Expr, Mistake> {
    let written = field.text()?;
    let expr = Expr::parse(&written).map_err(|error| {
        // TOML's escapes would shift the offset, and then the whole value is marked.
        let whole = field.0.span();
        let within = text.get(whole.clone()).and_then(|source| source.find(&written));
        let start = within.map(|within| whole.start + within + error.offset);
        Mistake::new(
            start.map_or(whole, |start| start..start + 1),
            format!("`match` is not a ClassAd expression: {}", error.message),
            format!("write it as for `{tool} -constraint`: '{example}'"),
        )
    })?;
    if expr.as_literal().is_some_and(|value| value.as_str().is_some()) {
        return Err(field.mistake(
            format!("`match` is only a string, which no {subject} satisfies"),
            format!("compare it with an attribute: '{example}'"),
        ));
    }
    Ok(expr)
}

/// Reads `home`, `min` and `max`, which must agree.
fn set_counts(
    group: &mut NodeGroup,
    keys: &GroupTable,
    declared: &[Declared],
) -> Result<(), Mistake> {
    let read = |table| counts(table, group, declared);
    let (home, min, max) = (read(&keys.home)?, read(&keys.min)?, read(&keys.max)?);
    group.max = max.iter().map(|(name, count, _)| (name.clone(), *count)).collect();
    group.min = min.iter().map(|(name, count, _)| (name.clone(), *count)).collect();
    for (key, counts) in [("min", &min), ("home", &home)] {
        if let Some((name, count, place)) =
            counts.iter().find(|(n, count, _)| *count > group.max_of(n))
        {
            return Err(place.mistake(
                format!("`{key}` has {count} {name}, above the `max` of {}", group.max_of(name)),
                format!("lower `{key}` or raise `max`"),
            ));
        }
    }
    if group.mode != Mode::Partitionable
        && let Some(table) = &keys.max
        && group.types.iter().all(|kind| group.max_of(&kind.name) == 0)
    {
        let help = "allow at least one slot; to leave nodes alone, keep them out of `match`";
        return Err(Mistake::new(table.span(), "`max` allows no slot at all", help));
    }
    let Some(table) = &keys.home else { return Ok(()) };
    let home: Layout = home.into_iter().map(|(name, count, _)| (name, count)).collect();
    if home.is_empty() && group.mode != Mode::Partitionable {
        let help = "give a count above zero, or remove `home` to fill nodes with the first type";
        return Err(Mistake::new(table.span(), "`home` has no slots", help));
    }
    if let Some((name, least)) = group.min.iter().find(|(name, least)| home.count(name) < *least) {
        let message = format!("`home` has {} {name}, below the `min` of {least}", home.count(name));
        return Err(Mistake::new(table.span(), message, "raise `home` or lower `min`"));
    }
    group.home = Home::Layout(home);
    Ok(())
}

fn counts<'a>(
    table: &'a Option<Counts>,
    group: &NodeGroup,
    declared: &[Declared],
) -> Result<Vec<(TypeName, u32, &'a Field)>, Mistake> {
    let entry = |(key, field): (&Spanned<String>, &'a Field)| {
        let name = TypeName::from(key.get_ref().as_str());
        if group.types.iter().any(|kind| kind.name == name) {
            Ok((name, field.count(key.get_ref(), 0)?, field))
        } else if declared.iter().any(|(kind, _)| kind.name == name) {
            let message = format!("`{name}` is not one of this group's types");
            Err(Mistake::new(key.span(), message, "add it to `types`, or remove it here"))
        } else {
            Err(unknown_type(name.as_str(), key.span(), declared))
        }
    };
    table.iter().flat_map(|table| table.get_ref()).map(entry).collect()
}
