//! Matches the conversions of a `printf` or `system` format with their arguments.

use super::state::Checker;
use super::types::mismatch;
use crate::script::diagnostic::{Result, Span};
use crate::script::program::{Conversion, Format, Piece, Type};
use crate::script::syntax::ast;

/// Bounds the text that one conversion can ask for.
const MAX_WIDTH: usize = 4096;

impl<'a> Checker<'a> {
    pub fn format(
        &mut self,
        template: &ast::Expr<'a>,
        arguments: &[ast::Expr<'a>],
    ) -> Result<Format> {
        let whole = self.constant_string(template)?;
        let (mut rest, mut arguments) = (whole.as_str(), arguments.iter());
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while let Some((before, after)) = rest.split_once('%') {
            text += before;
            rest = after;
            if let Some(after) = rest.strip_prefix('%') {
                text.push('%');
                rest = after;
                continue;
            }
            let conversion = conversion(&mut rest, template.span)?;
            let Some(argument) = arguments.next() else {
                return Err(template
                    .span
                    .fault("Not enough arguments for format string"));
            };
            let (value, of_type) = self.value(argument)?;
            let wants_text = conversion.letter == 's';
            if wants_text == matches!(of_type, Type::Int { .. }) {
                let wanted = if wants_text { "a string" } else { "an integer" };
                let wanted = format!("{wanted} for %{}", conversion.letter);
                return Err(mismatch(argument.span, &wanted, of_type));
            }
            pieces.push(Piece::Text(std::mem::take(&mut text)));
            pieces.push(Piece::Value(conversion, value));
        }
        if let Some(extra) = arguments.next() {
            return Err(extra.span.fault("Too many arguments for format string"));
        }
        pieces.push(Piece::Text(text + rest));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Format(pieces))
    }
}

/// Takes what follows a `%` from the start of `rest`.
fn conversion(rest: &mut &str, span: Span) -> Result<Conversion> {
    let number = |rest: &mut &str| match take(rest, "0123456789") {
        "" => Ok(0),
        digits => (digits.parse().ok().filter(|&width| width <= MAX_WIDTH))
            .ok_or_else(|| span.fault(format!("a width or precision can be at most {MAX_WIDTH}"))),
    };
    let flags = take(rest, "-0+ #").to_owned();
    let width = number(rest)?;
    let mut precision = None;
    if let Some(after) = rest.strip_prefix('.') {
        *rest = after;
        precision = Some(number(rest)?);
    }
    let bits = match take(rest, "hlzjt") {
        "hh" => Some(8),
        "h" => Some(16),
        "" => Some(32),
        "l" | "ll" | "z" | "j" | "t" => Some(64),
        _ => None,
    };
    match (bits, rest.chars().next()) {
        (Some(bits), Some(letter)) if "diuxXocps".contains(letter) => {
            *rest = &rest[1..];
            let bits = if letter == 'p' { 64 } else { bits };
            Ok(Conversion {
                flags,
                width,
                precision,
                bits,
                letter,
            })
        }
        (_, Some('r')) => Err(span.unsupported("buffers and %r")),
        _ => Err(span
            .fault("invalid conversion in format string")
            .help("use %d, %i, %u, %x, %X, %o, %c, %p or %s, and %% for a percent sign")),
    }
}

/// Takes the longest run of `characters` from the start of `rest`.
fn take<'a>(rest: &mut &'a str, characters: &str) -> &'a str {
    let after = rest.trim_start_matches(|c| characters.contains(c));
    let taken = &rest[..rest.len() - after.len()];
    *rest = after;
    taken
}
