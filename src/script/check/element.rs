//! Types and lowers the uses of `@map[key]`.

use super::maps::describe_kind;
use super::state::{Checker, Pass};
use super::types::{SIGNED, Typed, UNSIGNED};
use crate::script::diagnostic::{Result, Span};
use crate::script::program::{Expr, MapElement, MapId, MapKind, Type};
use crate::script::syntax::ast::{self, Kind};

const MAX_KEY_PARTS: usize = 16;

impl<'a> Checker<'a> {
    /// `@map[key]`, or `@map` for one without keys.
    pub fn entry(&mut self, place: &ast::Expr<'a>) -> Result<MapElement> {
        let Kind::Map(name, key) = &place.kind else {
            return Err(place.span.fault("expected a map"));
        };
        self.entry_of(self.maps.find(name, place.span)?, key, place.span)
    }

    pub fn entry_of(
        &mut self,
        map: MapId,
        parts: &[ast::Expr<'a>],
        span: Span,
    ) -> Result<MapElement> {
        let parts = match parts {
            [
                ast::Expr {
                    kind: Kind::Tuple(parts),
                    ..
                },
            ] => parts,
            _ => parts,
        };
        if parts.len() > MAX_KEY_PARTS {
            return Err(span.fault(format!("a key can have at most {MAX_KEY_PARTS} parts")));
        }
        let (mut key, mut types) = (Vec::new(), Vec::new());
        for part in parts {
            let (value, of_type) = self.value(part)?;
            key.push(value);
            // bpftrace 0.17 prints every integer in a key as signed.
            types.push(if of_type == UNSIGNED { SIGNED } else { of_type });
        }
        self.maps.use_key(map, types, span)?;
        Ok(MapElement { map, key })
    }

    pub fn read(&self, entry: MapElement, span: Span) -> Result<Typed> {
        let of_type = match self.maps.kind(entry.map) {
            Some(MapKind::Plain(value)) => value,
            Some(MapKind::Count) => UNSIGNED,
            Some(
                MapKind::Sum { signed }
                | MapKind::Min { signed }
                | MapKind::Max { signed }
                | MapKind::Avg { signed },
            ) => Type::Int { signed },
            Some(kind) => {
                let fault = span.fault(format!(
                    "the result of {} is not a single value",
                    describe_kind(kind)
                ));
                return Err(fault.help("pass the whole map to print()"));
            }
            None if self.pass == Pass::Report => SIGNED,
            None => return Err(span.fault("the type of this map is not known yet")),
        };
        Ok((Expr::Read(entry), of_type))
    }
}
