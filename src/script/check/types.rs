//! Compares and describes the types of expressions.

use crate::script::diagnostic::{Fault, Span};
use crate::script::program::{Expr, Space, Type, UnaryOp};

pub type Typed = (Expr, Type);

pub const SIGNED: Type = Type::Int { signed: true };
pub const UNSIGNED: Type = Type::Int { signed: false };

pub fn literal(bits: u64) -> Typed {
    (Expr::Int { bits, signed: true }, SIGNED)
}

/// Whether values of the two types can go in one place.
pub fn agree(one: Type, other: Type) -> bool {
    one == other || matches!((one, other), (Type::Int { .. }, Type::Int { .. }))
}

pub fn describe(of_type: Type) -> String {
    let initial = |space| if space == Space::Kernel { 'k' } else { 'u' };
    match of_type {
        Type::Int { .. } => "integer".into(),
        Type::String => "string".into(),
        Type::Timestamp => "timestamp".into(),
        Type::Symbol(space) => format!("{}sym", initial(space)),
        Type::Stack(stack) => {
            let mode = format!("{:?}", stack.mode).to_lowercase();
            let limit = stack.limit.map(|limit| format!(", {limit}"));
            format!(
                "{}stack({mode}{})",
                initial(stack.space),
                limit.unwrap_or_default()
            )
        }
    }
}

pub fn mismatch(span: Span, wanted: &str, found: Type) -> Fault {
    span.fault(format!(
        "Type mismatch: expected {wanted}, found {}",
        describe(found)
    ))
}

pub fn negate(value: Expr) -> Expr {
    match value {
        Expr::Int { bits, signed } => Expr::Int {
            bits: bits.wrapping_neg(),
            signed,
        },
        _ => Expr::Unary(UnaryOp::Negate, Box::new(value)),
    }
}
