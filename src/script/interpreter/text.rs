//! Prints a map as bpftrace 0.17 does by default.

use std::io::{self, Write};

use super::histogram::Bucket;
use super::map_store::{MapStore, Selection, Shown};
use super::render;
use crate::profile::Profile;
use crate::script::program::{MapKind, Type};

const BAR_COLUMNS: usize = 52;

pub fn map(
    store: &MapStore,
    selection: Selection,
    names: &Profile,
    out: &mut dyn Write,
) -> io::Result<()> {
    let kind = store.map.kind;
    // A stack ends its own line.
    let separator = if let MapKind::Plain(Type::Stack(_)) = kind {
        ""
    } else {
        "\n"
    };
    let mut pending = "";
    for (key, cell) in store.sorted(selection) {
        write!(out, "{pending}{}", store.map.name)?;
        if !key.is_empty() {
            write!(out, "[{}]", render::key(key, ", ", names))?;
        }
        let text = match store.shown(cell, selection) {
            Shown::Number(number) => number.to_string(),
            Shown::Stats {
                count,
                average,
                total,
            } => format!("count {count}, average {average}, total {total}"),
            Shown::Histogram(histogram) => rows(&histogram.buckets(kind), kind, selection),
            Shown::Other(value) => render::value(value, names),
        };
        write!(out, ": {text}")?;
        pending = if text.ends_with('\n') {
            separator
        } else {
            "\n"
        };
    }
    match kind {
        MapKind::Avg { .. } | MapKind::Stats { .. } => out.write_all(b"\n\n"),
        _ => out.write_all(b"\n"),
    }
}

fn rows(buckets: &[Bucket], kind: MapKind, selection: Selection) -> String {
    let largest = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    let mut text = String::from("\n");
    for bucket in buckets {
        // In single precision, to round as bpftrace does.
        let bar = "@".repeat((bucket.count as f32 / largest as f32 * BAR_COLUMNS as f32) as usize);
        let (label, count) = match kind {
            MapKind::Hist { bits } => (label(bucket, Some(bits)), selection.divide(bucket.count)),
            _ => (label(bucket, None), bucket.count.into()),
        };
        text += &format!("{label:<16}{count:>8} |{bar:<BAR_COLUMNS$}|\n");
    }
    text
}

/// `bits` is that of a logarithmic histogram.
fn label(bucket: &Bucket, bits: Option<u8>) -> String {
    let units = if bits.is_some() { "KMGT" } else { "KM" };
    let bound = |number| abbreviated(number, units, bits.unwrap_or(0));
    match (bucket.start, bucket.end) {
        (Some(start), Some(end)) if bits.is_some() && end - start == 1 => format!("[{start}]"),
        (Some(start), Some(end)) => format!("[{}, {})", bound(start), bound(end)),
        (Some(start), None) => format!("[{}, ...)", bound(start)),
        (None, end) => format!("(..., {})", bound(end.unwrap_or(0))),
    }
}

/// A unit is used only where the buckets are at least that wide.
fn abbreviated(mut number: i128, units: &str, bits: u8) -> String {
    let mut suffix = String::new();
    for unit in units.chars() {
        if number >> bits >= 1024 && number % 1024 == 0 {
            (number, suffix) = (number / 1024, unit.into());
        }
    }
    format!("{number}{suffix}")
}
