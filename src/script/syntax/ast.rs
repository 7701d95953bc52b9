//! A program as it was written. Names are slices of the source.

use std::collections::BTreeSet;

use crate::script::diagnostic::Span;
use crate::script::program::{BinaryOp, UnaryOp};

#[derive(Debug, Default)]
pub struct Script<'a> {
    pub config: Vec<Setting<'a>>,
    pub probes: Vec<Probe<'a>>,
    /// Every map that something assigns or steps.
    pub maps: BTreeSet<&'a str>,
    /// Whether `$#` appears.
    pub counts_parameters: bool,
}

#[derive(Debug)]
pub struct Setting<'a> {
    pub name: &'a str,
    pub value: String,
    pub span: Span,
}

#[derive(Debug)]
pub struct Probe<'a> {
    pub points: Vec<AttachPoint<'a>>,
    pub predicate: Option<Expr<'a>>,
    pub body: Vec<Statement<'a>>,
}

#[derive(Debug)]
pub struct AttachPoint<'a> {
    pub provider: Provider,
    /// What follows the provider, split at colons and without quotes.
    pub parts: Vec<&'a str>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Begin,
    End,
    Profile,
    Interval,
    Software,
    Hardware,
    Tracepoint,
    Kprobe { is_return: bool },
    Uprobe { is_return: bool },
}

#[derive(Debug)]
pub enum Statement<'a> {
    Expr(Expr<'a>),
    /// A compound assignment such as `+=` also has its operator.
    Assign(Expr<'a>, Option<BinaryOp>, Expr<'a>),
    If(Expr<'a>, Vec<Statement<'a>>, Vec<Statement<'a>>),
    Unroll(Expr<'a>, Vec<Statement<'a>>),
    /// The variable, the map and the body.
    For(&'a str, Expr<'a>, Vec<Statement<'a>>),
    Break(Span),
    Continue(Span),
    Return(Span),
}

#[derive(Debug)]
pub struct Expr<'a> {
    pub kind: Kind<'a>,
    pub span: Span,
    /// The height of the tree below this node, which is 1 for a leaf.
    pub height: usize,
}

#[derive(Debug)]
pub enum Kind<'a> {
    Int(u64),
    String(String),
    Name(&'a str),
    /// A positional parameter. They are numbered from 1.
    Parameter(usize),
    ParameterCount,
    Variable(&'a str),
    Map(&'a str, Vec<Expr<'a>>),
    Call(&'a str, Vec<Expr<'a>>),
    Tuple(Vec<Expr<'a>>),
    /// `value.name`, `value->name` or `tuple.0`.
    Field(Box<Expr<'a>>, &'a str),
    Step {
        place: Box<Expr<'a>>,
        by: i64,
        gives_old: bool,
    },
    Unary(UnaryOp, Box<Expr<'a>>),
    Binary(BinaryOp, Box<[Expr<'a>; 2]>),
    Cast {
        bits: u32,
        signed: bool,
        value: Box<Expr<'a>>,
    },
    Choose(Box<[Expr<'a>; 3]>),
}

impl<'a> Kind<'a> {
    pub fn children(&self) -> &[Expr<'a>] {
        match self {
            Self::Map(_, list) | Self::Call(_, list) | Self::Tuple(list) => list,
            Self::Step { place: only, .. }
            | Self::Field(only, _)
            | Self::Unary(_, only)
            | Self::Cast { value: only, .. } => std::slice::from_ref(only),
            Self::Binary(_, pair) => &pair[..],
            Self::Choose(three) => &three[..],
            _ => &[],
        }
    }
}
