//! Writes speedscope's JSON: one sampled profile, with the names of the folded output. With a
//! time axis, the samples are in the order of their buckets.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::time::Duration;

use serde::Serialize;

use super::labels::FrameLabels;
use crate::error::printable_line;
use crate::profile::Profile;

/// speedscope knows its format by this value.
const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    exporter: &'a str,
    name: &'a str,
    shared: Shared<'a>,
    profiles: [Sampled<'a>; 1],
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Sampled<'a> {
    name: &'a str,
    unit: &'a str,
    start_value: u64,
    end_value: u64,
    /// Indices of frames, root first.
    samples: Vec<&'a [usize]>,
    weights: Vec<u64>,
}

pub fn write(profile: &Profile, title: &str, out: &mut dyn Write) -> anyhow::Result<()> {
    let title = &printable_line(title);
    let mut labels = FrameLabels::new(profile);
    // Each label's source file, unless its frames disagree.
    let mut files: Vec<&str> = Vec::new();
    let mut stacks: Vec<Vec<usize>> = vec![Vec::new(); profile.stacks().len()];
    let with_weight = profile.stacks().zip(&mut stacks);
    for ((frames, _), stack) in with_weight.filter(|((_, weight), _)| *weight > 0) {
        stack.extend(labels.of(frames));
        for (depth, &label) in stack.iter().enumerate() {
            let frame = frames.get(depth).map(|&id| profile.frame(id));
            let file = frame.map_or("", |frame| profile.string(frame.file));
            match files.get_mut(label) {
                Some(known) if *known != file => *known = "",
                Some(_) => {}
                None => files.push(file),
            }
        }
    }
    let mut samples: BTreeMap<(Duration, &[usize]), u64> = BTreeMap::new();
    let mut add = |start, stack: usize, weight| {
        if weight > 0 {
            let sum = samples.entry((start, &stacks[stack])).or_default();
            *sum = sum.saturating_add(weight);
        }
    };
    match profile.timeline() {
        Some(timeline) => (timeline.cells().into_iter())
            .for_each(|cell| add(cell.start, cell.stack.index(), cell.weight)),
        None => (profile.stacks().enumerate())
            .for_each(|(stack, (_, weight))| add(Duration::ZERO, stack, weight)),
    }
    let frames = files.into_iter().enumerate().map(|(label, file)| Frame {
        name: labels.text(label),
        file: printable_line(file),
    });
    let (samples, weights) = samples
        .into_iter()
        .map(|((_, stack), weight)| (stack, weight))
        .unzip();
    let file = File {
        schema: SCHEMA,
        exporter: concat!("ebprof@", env!("CARGO_PKG_VERSION")),
        name: title,
        shared: Shared {
            frames: frames.collect(),
        },
        profiles: [Sampled {
            name: title,
            // speedscope supports only units of time and bytes.
            unit: match &profile.meta.sample_type.unit {
                unit if unit.nanoseconds().is_some() || unit.name() == "bytes" => unit.name(),
                _ => "none",
            },
            start_value: 0,
            end_value: profile.total(),
            samples,
            weights,
        }],
    };
    let mut out = BufWriter::with_capacity(1 << 16, out);
    // Converting to an I/O error lets the caller recognize a closed pipe or a full disk.
    serde_json::to_writer(&mut out, &file).map_err(std::io::Error::from)?;
    out.write_all(b"\n")?;
    Ok(out.flush()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::format::testing::{awkward_profile, folded, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_holds_the_stacks_of_the_folded_output(profile in awkward_profile()) {
            let mut json = Vec::new();
            write(&profile, "t", &mut json).unwrap();
            let file: Value = serde_json::from_slice(&json).unwrap();
            let (frames, sampled) = (&file["shared"]["frames"], &file["profiles"][0]);
            let name = |n: &Value| frames[n.as_u64().unwrap() as usize]["name"].as_str().unwrap();
            let mut lines = Vec::new();
            for (index, stack) in sampled["samples"].as_array().unwrap().iter().enumerate() {
                let names: Vec<_> = stack.as_array().unwrap().iter().map(name).collect();
                lines.push(format!("{} {}\n", names.join(";"), sampled["weights"][index]));
            }
            lines.sort();
            prop_assert_eq!(lines.concat(), folded(&profile));
            prop_assert_eq!(sampled["type"].as_str(), Some("sampled"));
            prop_assert_eq!(sampled["endValue"].as_u64(), Some(profile.total()));
        }
    }
}
