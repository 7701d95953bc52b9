//! Rewrites the text in inferno's boxes, so that a long path does not hide the function.
//!
//! Tooltips, which are also what a search reads, keep the whole name. Each box carries the shorter
//! forms of its name, from which a script chooses again when the box changes its width.

use std::io::{self, Write};

use crate::format::short_name::{fit, forms};

const SCRIPT: &str = include_str!("captions.js");
const BOX_START: &str = "<g><title>";
/// The columns of text in a box of full width, at inferno's default size and font.
const FULL_COLUMNS: f64 = 1180.0 / 7.25;
const ENTITIES: [(&str, &str); 5] = [
    ("&", "&amp;"),
    ("<", "&lt;"),
    (">", "&gt;"),
    ("\"", "&quot;"),
    ("'", "&apos;"),
];

/// Copies inferno's `svg` with new captions, and with the markup `extra` at its end.
pub fn write(svg: &str, extra: &str, out: &mut dyn Write) -> io::Result<()> {
    let body = svg.trim_end().strip_suffix("</svg>").unwrap_or(svg);
    let mut parts = body.split(BOX_START);
    out.write_all(parts.next().unwrap_or_default().as_bytes())?;
    for part in parts {
        let rewritten = recaption(part);
        write!(out, "{BOX_START}{}", rewritten.as_deref().unwrap_or(part))?;
    }
    write!(out, "{extra}<script><![CDATA[{SCRIPT}]]></script></svg>")
}

/// `markup` reads `name (weight)</title><rect width="1%"/><text>caption</text></g>`.
fn recaption(markup: &str) -> Option<String> {
    let (tooltip, shapes) = markup.split_once("</title>")?;
    let name = unescape(tooltip.rsplit_once(" (")?.0);
    let (percent, _) = shapes.split_once(" width=\"")?.1.split_once('%')?;
    let (before, after) = markup.split_once("</text>")?;
    let (open_tag, _) = before.rsplit_once('>')?;
    let caption = match (percent.parse::<f64>().ok()? / 100.0 * FULL_COLUMNS - 0.4) as usize {
        0..3 => String::new(),
        columns => escape(&fit(&name, columns)),
    };
    // No name has a semicolon, which separates frames in folded text.
    let attribute = match escape(&forms(&name).join(";")) {
        forms if forms.is_empty() => forms,
        forms => format!(" data-short=\"{forms}\""),
    };
    Some(format!("{open_tag}{attribute}>{caption}</text>{after}"))
}

pub fn escape(text: &str) -> String {
    (ENTITIES.iter()).fold(text.to_owned(), |text, (c, entity)| text.replace(c, entity))
}

fn unescape(text: &str) -> String {
    (ENTITIES.iter().rev()).fold(text.to_owned(), |text, (c, entity)| text.replace(entity, c))
}
