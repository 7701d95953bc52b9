//! Types and lowers tuples, fields, and the loop over a map, whose variable is a tuple.

use super::operand::tracepoint_field;
use super::state::Checker;
use super::types::{Typed, tuple_of};
use crate::sampler::Origin;
use crate::script::diagnostic::{Result, Span};
use crate::script::program::{Expr, MapId, Statement, Type};
use crate::script::syntax::ast::{self, Kind};

impl<'a> Checker<'a> {
    pub fn tuple(&mut self, parts: &[ast::Expr<'a>], span: Span) -> Result<Typed> {
        let parts = parts.iter().map(|part| self.value(part));
        let (values, types) = parts.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        Ok((Expr::Tuple(values), tuple_of(types, span)?))
    }

    pub fn field(&mut self, owner: &ast::Expr<'a>, name: &str, span: Span) -> Result<Typed> {
        match (&owner.kind, name.parse::<usize>()) {
            (Kind::Name("args"), _) => {
                let field = tracepoint_field(name, self.scope.trace_point(), span)?;
                self.operand(Origin::Context(field), span)
            }
            (Kind::Name("curtask"), _) if name == "comm" => self.builtin(name, span),
            (Kind::Int(_), _) => Err(span.unsupported("fractions")),
            (_, Err(_)) => Err(span.unsupported("reading structures, apart from curtask->comm")),
            (_, Ok(index)) => match self.value(owner)? {
                (tuple, Type::Tuple(parts)) if index < parts.len() => {
                    Ok((Expr::Part(Box::new(tuple), index), parts[index]))
                }
                _ => Err(span
                    .fault(format!("this is no tuple with a part {index}"))
                    .help("the parts are numbered from 0")),
            },
        }
    }

    /// The variables that the loop makes end with it.
    pub fn for_each(
        &mut self,
        variable: &'a str,
        map: &ast::Expr<'a>,
        body: &[ast::Statement<'a>],
    ) -> Result<Statement> {
        self.spend(
            map.span,
            map.span.len_bytes() + self.scope.variable_ids.len(),
        )?;
        let entry = self.entry_type(map).map(Some);
        let Some((map, entry_type)) = self.tolerate(entry, None)? else {
            return Ok(Statement::Return);
        };
        let (outer_ids, id) = (self.scope.variable_ids.clone(), self.scope.variables.len());
        let was_in_loop = std::mem::replace(&mut self.scope.is_in_loop, true);
        self.scope.variables.push(entry_type);
        self.scope.variable_ids.insert(variable, id);
        let body = self.block(body);
        (self.scope.variable_ids, self.scope.is_in_loop) = (outer_ids, was_in_loop);
        Ok(Statement::For(id, map, body?))
    }

    fn entry_type(&self, map: &ast::Expr<'a>) -> Result<(MapId, Type)> {
        let (id, span) = (self.maps.whole(map)?, map.span);
        let key = match self.maps.key(id) {
            None | Some([]) => return Err(span.fault("only a map with keys can be looped over")),
            Some([only]) => *only,
            Some(parts) => tuple_of(parts.to_vec(), span)?,
        };
        Ok((id, tuple_of(vec![key, self.value_type(id, span)?], span)?))
    }
}
