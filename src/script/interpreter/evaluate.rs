//! Evaluates expressions. Arithmetic is BPF's: it wraps, and never fails.

use super::map_store::Key;
use super::run::Run;
use super::value::{Text, Value, narrow, widen};
use crate::script::program::{BinaryOp, Expr, MapElement, Type, UnaryOp};

impl Run<'_, '_> {
    pub fn evaluate(&mut self, expr: &Expr) -> Value {
        match expr {
            &Expr::Int { bits, signed } => Value::Int { bits, signed },
            Expr::String(text) => Value::Text(Text::own(text)),
            &Expr::Builtin(builtin) => self.builtin(builtin),
            &Expr::Stack(kind) => match self.sample {
                Some(sample) => Value::Stack(self.state.stacks.trace(sample, kind, self.traces)),
                None => Value::zero(Type::Stack(kind)),
            },
            &Expr::Operand(origin) => self.operand(origin),
            Expr::Tuple(parts) => {
                Value::Tuple(parts.iter().map(|part| self.evaluate(part)).collect())
            }
            Expr::Part(tuple, index) => self.evaluate(tuple).parts()[*index].clone(),
            Expr::CgroupPath(id) => {
                let id = self.evaluate(id).bits();
                self.cgroup_path(id)
            }
            Expr::Symbol(space, address) => {
                let address = self.evaluate(address).bits();
                self.symbol(*space, address)
            }
            Expr::Timestamp(format, time) => {
                let time_ns = self.evaluate(time).bits();
                self.timestamp(format, time_ns)
            }
            &Expr::Variable(index) => self.variables[index].clone(),
            Expr::Read(entry) => {
                let key = self.key(entry);
                self.state.maps[entry.map].read(&key)
            }
            Expr::HasKey(entry) => {
                let key = self.key(entry);
                Value::unsigned(self.state.maps[entry.map].entries.contains_key(&key))
            }
            &Expr::MapLen(map) => Value::unsigned(self.state.maps[map].entries.len() as u64),
            Expr::StackLen(stack) => match self.evaluate(stack) {
                Value::Stack(trace) => Value::unsigned(trace.physical().count() as u64),
                _ => Value::unsigned(0u64),
            },
            Expr::CompareStart(a, b, len) => {
                let (a, b) = (self.evaluate(a), self.evaluate(b));
                let [a, b] = [&a, &b].map(|text| text.as_str().bytes().take(*len));
                Value::unsigned(a.ne(b))
            }
            Expr::Contains(text, part) => {
                let (text, part) = (self.evaluate(text), self.evaluate(part));
                Value::unsigned(text.as_str().contains(part.as_str()))
            }
            Expr::Step {
                place,
                by,
                gives_old,
            } => self.step(place, *by as u64, *gives_old),
            Expr::Unary(op, operand) => match (op, self.evaluate(operand)) {
                (UnaryOp::Not, value) => Value::unsigned(!value.is_true()),
                (UnaryOp::Negate, value) => with_bits(&value, value.bits().wrapping_neg()),
                (UnaryOp::Complement, value) => with_bits(&value, !value.bits()),
            },
            Expr::Binary {
                op,
                signed,
                left,
                right,
            } => self.binary(*op, *signed, left, right),
            &Expr::Cast {
                bits,
                signed,
                ref value,
            } => Value::Int {
                bits: narrow(self.evaluate(value).bits(), bits, signed),
                signed,
            },
            Expr::Choose(condition, then, otherwise) => match self.evaluate(condition).is_true() {
                true => self.evaluate(then),
                false => self.evaluate(otherwise),
            },
        }
    }

    pub fn key(&mut self, entry: &MapElement) -> Key {
        let parts = entry.key.iter().zip(&self.state.maps[entry.map].map.key);
        parts
            .map(|(part, &of)| self.evaluate(part).stored_as(of))
            .collect()
    }

    fn step(&mut self, place: &Expr, by: u64, gives_old: bool) -> Value {
        let stepped = |old: &Value| with_bits(old, old.bits().wrapping_add(by));
        let old = match place {
            &Expr::Variable(index) => {
                let new = stepped(&self.variables[index]);
                std::mem::replace(&mut self.variables[index], new)
            }
            Expr::Read(entry) => {
                let key = self.key(entry);
                let store = &mut self.state.maps[entry.map];
                let old = store.read(&key);
                store.add(key, by, self.weight);
                old
            }
            other => self.evaluate(other),
        };
        if gives_old { old } else { stepped(&old) }
    }

    fn binary(&mut self, op: BinaryOp, signed: bool, left: &Expr, right: &Expr) -> Value {
        let left = self.evaluate(left);
        let bits = match op {
            BinaryOp::And => (left.is_true() && self.evaluate(right).is_true()).into(),
            BinaryOp::Or => (left.is_true() || self.evaluate(right).is_true()).into(),
            _ => apply(op, signed, &left, &self.evaluate(right)),
        };
        Value::Int { bits, signed }
    }
}

fn with_bits(like: &Value, bits: u64) -> Value {
    Value::Int {
        bits,
        signed: matches!(like, Value::Int { signed: true, .. }),
    }
}

fn apply(op: BinaryOp, signed: bool, left: &Value, right: &Value) -> u64 {
    let (a, b) = (widen(left.bits(), signed), widen(right.bits(), signed));
    let is_equal = || a == b && left.as_str() == right.as_str();
    let result = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(a),
        BinaryOp::Shl => a << (b & 63),
        BinaryOp::Shr => a >> (b & 63),
        BinaryOp::BitAnd => a & b,
        BinaryOp::BitOr => a | b,
        BinaryOp::BitXor => a ^ b,
        BinaryOp::And => (a != 0 && b != 0).into(),
        BinaryOp::Or => (a != 0 || b != 0).into(),
        BinaryOp::Eq => is_equal().into(),
        BinaryOp::Ne => (!is_equal()).into(),
        BinaryOp::Lt => (a < b).into(),
        BinaryOp::Le => (a <= b).into(),
        BinaryOp::Gt => (a > b).into(),
        BinaryOp::Ge => (a >= b).into(),
    };
    result as u64
}
