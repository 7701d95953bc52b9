//! Gives each map one kind of value and one type of key.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::types::{agree, describe};
use crate::script::diagnostic::{Fault, Result, Span};
use crate::script::program::{Map, MapId, MapKind, Type};
use crate::script::syntax::ast::{self, Kind};

struct Draft<'a> {
    name: &'a str,
    key: Option<Vec<Type>>,
    kind: Option<MapKind>,
}

/// What is known about each map so far, sorted by name.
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

    pub fn kind(&self, map: MapId) -> Option<MapKind> {
        self.0[map].kind
    }

    pub fn key(&self, map: MapId) -> Option<&[Type]> {
        self.0[map].key.as_deref()
    }

    pub fn find(&self, name: &str, span: Span) -> Result<MapId> {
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
            (MapKind::Hist { .. } | MapKind::LinearHist { .. }, _) => held == kind,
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

    pub fn use_key(&mut self, map: MapId, key: Vec<Type>, span: Span) -> Result<()> {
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

pub fn describe_kind(kind: MapKind) -> String {
    match kind {
        MapKind::Plain(value) => describe(value),
        MapKind::Count => "count()".into(),
        MapKind::Sum { .. } => "sum()".into(),
        MapKind::Min { .. } => "min()".into(),
        MapKind::Max { .. } => "max()".into(),
        MapKind::Avg { .. } => "avg()".into(),
        MapKind::Stats { .. } => "stats()".into(),
        MapKind::Hist { bits: 0 } => "hist()".into(),
        MapKind::Hist { bits } => format!("hist(_, {bits})"),
        MapKind::LinearHist { min, max, step } => format!("lhist(_, {min}, {max}, {step})"),
    }
}
