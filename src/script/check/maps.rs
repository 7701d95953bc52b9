//! Gives each map one kind of value and one type of key.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::expression::{SIGNED, Typed, UNSIGNED, agree, describe};
use super::state::{Checker, Pass};
use crate::script::diagnostic::{Fault, Result, Span};
use crate::script::program::{Entry, Expr, Map, MapId, MapKind, Type};
use crate::script::syntax::ast::{self, Kind};

const MAX_KEY_PARTS: usize = 16;

struct Draft<'a> {
    name: &'a str,
    key: Option<Vec<Type>>,
    kind: Option<MapKind>,
}

/// In the order of their names.
pub struct Maps<'a>(Vec<Draft<'a>>);

impl<'a> Maps<'a> {
    pub fn new(names: &BTreeSet<&'a str>) -> Self {
        Self(
            names
                .iter()
                .map(|name| Draft {
                    name,
                    key: None,
                    kind: None,
                })
                .collect(),
        )
    }

    /// How many maps have a kind.
    pub fn known(&self) -> usize {
        self.0.iter().filter(|map| map.kind.is_some()).count()
    }

    pub fn all_known(&self) -> bool {
        self.known() == self.0.len()
    }

    pub fn finish(&self) -> Result<Vec<Map>> {
        let finish = |draft: &Draft<'_>| match (draft.key.clone(), draft.kind) {
            (Some(key), Some(kind)) => Ok(Map {
                name: draft.name.to_owned(),
                key,
                kind,
            }),
            _ => Err(Fault::new(
                None,
                format!("the type of {} is unknown", draft.name),
            )),
        };
        self.0.iter().map(finish).collect()
    }

    fn find(&self, name: &str, span: Span) -> Result<MapId> {
        self.0
            .binary_search_by_key(&name, |map| map.name)
            .map_err(|_| {
                span.fault(format!("Undefined map: {name}"))
                    .help("nothing in the program assigns to it")
            })
    }

    /// The map that a function such as `clear` takes as a whole.
    pub fn whole(&self, argument: &ast::Expr<'_>) -> Result<MapId> {
        match &argument.kind {
            Kind::Map(name, key) if key.is_empty() => self.find(name, argument.span),
            _ => Err(argument
                .span
                .fault("expected a map without a key, such as @name")),
        }
    }

    /// Whether the map has no keys and holds a stack.
    pub fn is_one_stack(&self, map: MapId) -> bool {
        let Draft { key, kind, .. } = &self.0[map];
        key.as_deref() == Some(&[]) && matches!(kind, Some(MapKind::Plain(Type::Stack(_))))
    }

    /// Notes that a value of this kind is assigned. The first one decides the sign.
    pub fn assign(&mut self, map: MapId, kind: MapKind, span: Span) -> Result<()> {
        let draft = &mut self.0[map];
        let held = *draft.kind.get_or_insert(kind);
        let fits = match (held, kind) {
            (MapKind::Plain(held), MapKind::Plain(new)) => agree(held, new),
            (MapKind::LinearHist { .. }, _) => held == kind,
            _ => discriminant(&held) == discriminant(&kind),
        };
        if fits {
            return Ok(());
        }
        let (name, held, new) = (draft.name, describe_kind(held), describe_kind(kind));
        Err(span.fault(format!(
            "Type mismatch for {name}: it holds {held}, and is given {new}"
        )))
    }

    fn use_key(&mut self, map: MapId, key: Vec<Type>, span: Span) -> Result<()> {
        let draft = &mut self.0[map];
        let held = draft.key.get_or_insert_with(|| key.clone());
        if *held == key {
            return Ok(());
        }
        let list = |key: &[Type]| {
            key.iter()
                .map(|&part| describe(part))
                .collect::<Vec<_>>()
                .join(", ")
        };
        Err(span.fault(format!(
            "Argument mismatch for {}: the key is [{}] here, and [{}] elsewhere",
            draft.name,
            list(&key),
            list(held)
        )))
    }
}

fn describe_kind(kind: MapKind) -> String {
    match kind {
        MapKind::Plain(value) => describe(value),
        MapKind::Count => "count()".into(),
        MapKind::Sum { .. } => "sum()".into(),
        MapKind::Min { .. } => "min()".into(),
        MapKind::Max { .. } => "max()".into(),
        MapKind::Avg { .. } => "avg()".into(),
        MapKind::Stats { .. } => "stats()".into(),
        MapKind::Hist => "hist()".into(),
        MapKind::LinearHist { min, max, step } => format!("lhist(_, {min}, {max}, {step})"),
    }
}

impl<'a> Checker<'a> {
    /// `@map[key]`, or `@map` for one without keys.
    pub fn entry(&mut self, place: &ast::Expr<'a>) -> Result<Entry> {
        let Kind::Map(name, key) = &place.kind else {
            return Err(place.span.fault("expected a map"));
        };
        self.entry_of(self.maps.find(name, place.span)?, key, place.span)
    }

    pub fn entry_of(&mut self, map: MapId, parts: &[ast::Expr<'a>], span: Span) -> Result<Entry> {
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
        Ok(Entry { map, key })
    }

    pub fn read(&self, entry: Entry, span: Span) -> Result<Typed> {
        let of_type = match self.maps.0[entry.map].kind {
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
