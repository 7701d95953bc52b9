//! Parses settings, probes and statements.

use super::ast::{Probe, Script, Setting, Statement};
use super::cursor::Parser;
use super::expression::binary_operator;
use super::lexer::Token;
use crate::script::diagnostic::Result;

/// ebprof's maps have no limit, so all of these are alike.
const MAP_TYPES: [&str; 5] = [
    "hash",
    "lruhash",
    "percpuhash",
    "percpulruhash",
    "percpuarray",
];

pub fn parse(source: &str) -> Result<Script<'_>> {
    let start = if source.starts_with("#!") {
        source.find('\n').unwrap_or(source.len())
    } else {
        0
    };
    let mut parser = Parser::new(source, start);
    if parser.eat("config") {
        parser.config()?;
    }
    while parser.eat("let") {
        parser.map_declaration()?;
    }
    loop {
        let probe = parser.probe()?;
        parser.script.probes.push(probe);
        if parser.token == Token::End {
            return Ok(parser.script);
        }
    }
}

impl<'a> Parser<'a> {
    fn config(&mut self) -> Result<()> {
        self.expect("=")?;
        self.expect("{")?;
        while !self.eat("}") {
            let (Token::Name(name), start) = (&self.token, self.span) else {
                return Err(self.unexpected("the name of a setting"));
            };
            let name = *name;
            self.advance();
            self.expect("=")?;
            let value = match &self.token {
                Token::Int(number) => number.to_string(),
                Token::String(text) => text.clone(),
                Token::Name(word) => word.to_string(),
                _ => return Err(self.unexpected("a value")),
            };
            let span = start.to(self.span);
            self.script.config.push(Setting { name, value, span });
            self.advance();
            self.end_of_statement()?;
        }
        self.eat(";");
        Ok(())
    }

    /// Takes the rest of `let @name = hash(100);`.
    fn map_declaration(&mut self) -> Result<()> {
        if !matches!(self.token, Token::Map(_)) {
            return Err(self.unexpected("a map, as in `let @name = hash(100);`"));
        }
        self.advance();
        self.expect("=")?;
        if !MAP_TYPES.iter().any(|name| self.eat(name)) {
            return Err(self.unexpected(&format!("one of {}", MAP_TYPES.join(", "))));
        }
        self.expect("(")?;
        if !matches!(self.token, Token::Int(_)) {
            return Err(self.unexpected("the number of entries"));
        }
        self.advance();
        self.expect(")")?;
        self.expect(";")
    }

    fn probe(&mut self) -> Result<Probe<'a>> {
        let points = self.attach_points()?;
        let mut predicate = None;
        if self.eat("/") {
            predicate = Some(self.expression()?);
            self.expect("/")?;
        }
        let body = self.block()?;
        Ok(Probe {
            points,
            predicate,
            body,
        })
    }

    fn block(&mut self) -> Result<Vec<Statement<'a>>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.eat("}") {
            if self.token == Token::End {
                return Err(self.unexpected("}"));
            }
            if !self.eat(";") {
                statements.push(self.nested(Self::statement)?);
            }
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement<'a>> {
        if self.eat("if") {
            return self.conditional();
        }
        if self.eat("unroll") {
            return Ok(Statement::Unroll(self.expression()?, self.block()?));
        }
        if self.eat("for") {
            return self.for_each();
        }
        let statement = self.simple_statement()?;
        self.end_of_statement()?;
        Ok(statement)
    }

    /// Takes the rest of `for ($kv : @map) { … }`. The parentheses can be left out.
    fn for_each(&mut self) -> Result<Statement<'a>> {
        let has_parentheses = self.eat("(");
        let Token::Variable(variable) = self.token else {
            return Err(self.unexpected("a variable, as in `for ($kv : @map)`"));
        };
        self.advance();
        self.expect(":")?;
        if !matches!(self.token, Token::Map(_)) {
            return Err(self.span.unsupported("loops over anything but a map"));
        }
        let map = self.expression()?;
        if has_parentheses {
            self.expect(")")?;
        }
        Ok(Statement::For(variable, map, self.block()?))
    }

    fn conditional(&mut self) -> Result<Statement<'a>> {
        let condition = self.expression()?;
        let then = self.block()?;
        let otherwise = if !self.eat("else") {
            Vec::new()
        } else if self.at("if") {
            vec![self.nested(Self::statement)?]
        } else {
            self.block()?
        };
        Ok(Statement::If(condition, then, otherwise))
    }

    fn simple_statement(&mut self) -> Result<Statement<'a>> {
        if self.at("while") {
            return Err(self.span.unsupported("while loops"));
        }
        if self.eat("break") {
            return Ok(Statement::Break(self.previous));
        }
        if self.eat("continue") {
            return Ok(Statement::Continue(self.previous));
        }
        if self.eat("return") {
            return Ok(Statement::Return(self.previous));
        }
        let declares = self.eat("let");
        let target = self.expression()?;
        if declares && !self.at("=") {
            return Err(target
                .span
                .unsupported("`let` with a type or without a value"));
        }
        let operator = match self.token {
            Token::Punctuation("=") => None,
            // The comparisons that end in `=` have been taken as part of the expression.
            Token::Punctuation(mark) if mark.ends_with('=') => {
                binary_operator(&mark[..mark.len() - 1]).map(|(operator, _)| operator)
            }
            _ => return Ok(Statement::Expr(target)),
        };
        self.advance();
        self.note_assigned(&target)?;
        Ok(Statement::Assign(target, operator, self.expression()?))
    }

    fn end_of_statement(&mut self) -> Result<()> {
        if self.at("}") || self.eat(";") {
            Ok(())
        } else {
            Err(self.unexpected("; or }"))
        }
    }
}
