//! Prints the lines of `-f json`, with the spacing of bpftrace 0.17.

use std::io::{self, Write};

use super::histogram::Bucket;
use super::map_store::{MapStore, Selection, Shown};
use super::render;
use super::value::Value;
use crate::profile::Profile;
use crate::script::program::MapKind;

/// `data` is JSON already.
pub fn message(kind: &str, data: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, r#"{{"type": "{kind}", "data": {data}}}"#)
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn value(value: &Value, names: &Profile) -> String {
    match value {
        Value::Int { .. } => render::value(value, names),
        Value::Tuple(parts) => format!(
            "[{}]",
            Vec::from_iter(parts.iter().map(|part| self::value(part, names))).join(",")
        ),
        _ => quoted(&render::value(value, names)),
    }
}

pub fn map(
    store: &MapStore,
    selection: Selection,
    names: &Profile,
    out: &mut dyn Write,
) -> io::Result<()> {
    if store.entries.is_empty() {
        return Ok(());
    }
    let kind = store.map.kind;
    let title = match kind {
        MapKind::Hist { .. } | MapKind::LinearHist { .. } => "hist",
        MapKind::Avg { .. } | MapKind::Stats { .. } => "stats",
        _ => "map",
    };
    write!(
        out,
        r#"{{"type": "{title}", "data": {{{}: "#,
        quoted(&store.map.name)
    )?;
    for (index, (key, cell)) in store.sorted(selection).into_iter().enumerate() {
        if !key.is_empty() {
            let before = if index == 0 { "{" } else { ", " };
            write!(out, "{before}{}: ", quoted(&render::key(key, ",", names)))?;
        }
        match store.shown(cell, selection) {
            Shown::Number(number) => write!(out, "{number}"),
            Shown::Stats {
                count,
                average,
                total,
            } => {
                write!(
                    out,
                    r#"{{"count": {count}, "average": {average}, "total": {total}}}"#
                )
            }
            Shown::Histogram(histogram) => {
                let buckets = histogram.buckets(kind);
                let rows =
                    Vec::from_iter(buckets.iter().map(|bucket| row(bucket, kind, selection)));
                write!(out, "[{}]", rows.join(", "))
            }
            Shown::Other(other) => write!(out, "{}", value(other, names)),
        }?;
    }
    out.write_all(if store.map.key.is_empty() {
        b"}}\n"
    } else {
        b"}}}\n"
    })
}

fn row(bucket: &Bucket, kind: MapKind, selection: Selection) -> String {
    let count = match kind {
        MapKind::Hist { .. } => selection.divide(bucket.count),
        _ => bucket.count.into(),
    };
    let fields = [
        ("min", bucket.start),
        ("max", bucket.end.map(|end| end - 1)),
        ("count", Some(count)),
    ];
    let fields = fields
        .iter()
        .filter_map(|&(name, number)| Some(format!(r#""{name}": {}"#, number?)));
    format!("{{{}}}", Vec::from_iter(fields).join(", "))
}
