//! Goes through every statement and expression of a probe.

use super::program::{Expr, Format, MapElement, Piece, Probe, Statement};
use crate::sampler::Origin;

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Statement(&'a Statement),
    Expr(&'a Expr),
}

impl Probe {
    /// Returns the nodes in source order, each before its parts.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        let body = self.body.iter().map(Node::Statement);
        descend(self.predicate.iter().map(Node::Expr).chain(body).collect())
    }

    /// The operands that the probe reads, in the order in which a sample holds them.
    pub fn operands(&self) -> Vec<Origin> {
        let mut origins = Vec::new();
        for node in self.nodes() {
            if let Node::Expr(Expr::Operand(origin)) = node
                && !origins.contains(origin)
            {
                origins.push(*origin);
            }
        }
        origins
    }
}

pub fn descend(mut pending: Vec<Node<'_>>) -> impl Iterator<Item = Node<'_>> {
    pending.reverse();
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(node.parts().into_iter().rev());
        Some(node)
    })
}

impl<'a> Node<'a> {
    fn parts(self) -> Vec<Self> {
        let (exprs, blocks): (_, [&[Statement]; 2]) = match self {
            Self::Statement(Statement::If(test, then, otherwise)) => {
                (vec![test], [then, otherwise])
            }
            Self::Statement(Statement::For(.., body)) => (Vec::new(), [body, &[]]),
            Self::Statement(statement) => (arguments(statement), [&[], &[]]),
            Self::Expr(expr) => (operands(expr), [&[], &[]]),
        };
        let statements = blocks.into_iter().flatten().map(Self::Statement);
        exprs
            .into_iter()
            .map(Self::Expr)
            .chain(statements)
            .collect()
    }
}

fn arguments(statement: &Statement) -> Vec<&Expr> {
    use Statement::*;
    match statement {
        Evaluate(expr) | SetVariable(_, expr) | PrintValue(expr) | If(expr, ..) => vec![expr],
        Store(MapElement { key, .. }, value) | Add(MapElement { key, .. }, value) => {
            key.iter().chain([value]).collect()
        }
        Aggregate(MapElement { key, .. }, value) => key.iter().chain(value).collect(),
        Delete(MapElement { key, .. }) => key.iter().collect(),
        Printf(Format(pieces)) | System(Format(pieces)) => (pieces.iter())
            .filter_map(|piece| match piece {
                Piece::Text(_) => None,
                Piece::Value(_, value) => Some(value),
            })
            .collect(),
        Exit(status) => status.iter().collect(),
        Clear(_) | Zero(_) | PrintMap { .. } | Time(_) | For(..) | Break | Continue | Return => {
            Vec::new()
        }
    }
}

fn operands(expr: &Expr) -> Vec<&Expr> {
    use Expr::*;
    match expr {
        Int { .. } | String(_) | Builtin(_) | Stack(_) | Operand(_) | Variable(_) | MapLen(_) => {
            Vec::new()
        }
        Read(MapElement { key, .. }) | HasKey(MapElement { key, .. }) => key.iter().collect(),
        Tuple(parts) => parts.iter().collect(),
        Symbol(_, value)
        | Part(value, _)
        | CgroupPath(value)
        | Timestamp(_, value)
        | StackLen(value)
        | Unary(_, value)
        | Step { place: value, .. }
        | Cast { value, .. } => vec![value],
        CompareStart(left, right, _) | Contains(left, right) | Binary { left, right, .. } => {
            vec![left, right]
        }
        Choose(test, then, otherwise) => vec![test, then, otherwise],
    }
}
