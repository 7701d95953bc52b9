//! Parses settings, probes and statements.

use super::ast::{AttachPoint, Probe, Provider, Script, Setting, Statement};
use super::cursor::Parser;
use super::expression::binary_operator;
use super::lexer::Token;
use crate::script::diagnostic::{Result, Span};

const TRACING_PROVIDERS: &str = "kprobe k kretprobe kr uprobe u uretprobe ur tracepoint t \
    rawtracepoint rt usdt U kfunc f kretfunc fr fentry fexit watchpoint w asyncwatchpoint aw \
    iter it self bench test";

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

    fn probe(&mut self) -> Result<Probe<'a>> {
        let mut points = vec![self.attach_point()?];
        while self.eat(",") && !self.at("{") && !self.at("/") {
            points.push(self.attach_point()?);
        }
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

    /// The text from the next token up to a blank or one of `stops`.
    fn word(&self, stops: &str) -> Span {
        let start = self.span.start;
        let rest = &self.source[start..];
        let length = rest.find(|c: char| c.is_whitespace() || stops.contains(c));
        Span {
            start,
            end: start + length.unwrap_or(rest.len()),
        }
    }

    fn attach_point(&mut self) -> Result<AttachPoint<'a>> {
        let provider = self.provider()?;
        let span = self.word(",{/");
        let mut parts = self.text(span).split(':');
        if parts.next() != Some(self.text(self.span)) {
            return Err(span.fault(format!("{} is not a probe", self.text(span))));
        }
        self.span = span;
        self.advance();
        Ok(AttachPoint {
            provider,
            parts: parts.collect(),
            span,
        })
    }

    fn provider(&self) -> Result<Provider> {
        let name = match self.token {
            Token::Name(name) => name,
            Token::Punctuation("#") => {
                return Err(self.word("").unsupported("#include and other C directives"));
            }
            _ => return Err(self.unexpected("a probe such as profile:hz:99")),
        };
        let fault = match name {
            "BEGIN" | "begin" => return Ok(Provider::Begin),
            "END" | "end" => return Ok(Provider::End),
            "profile" | "p" => return Ok(Provider::Profile),
            "interval" | "i" => return Ok(Provider::Interval),
            "software" | "s" => return Ok(Provider::Software),
            "hardware" | "h" => return Ok(Provider::Hardware),
            "struct" | "union" | "enum" | "typedef" => self.span.unsupported("C type definitions"),
            "fn" | "macro" | "import" | "let" => {
                self.span.unsupported(format!("`{name}` outside a probe"))
            }
            "config" => self
                .span
                .fault("there can be one config block, before the first probe"),
            _ if TRACING_PROVIDERS.split(' ').any(|known| known == name) => {
                self.word(",{").unsupported(format!("{name} probes"))
            }
            _ => (self.word(",{").fault(format!("Invalid probe type: {name}")))
                .help("ebprof has profile, interval, software, hardware, BEGIN and END"),
        };
        Err(fault)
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
        let statement = self.simple_statement()?;
        self.end_of_statement()?;
        Ok(statement)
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
        if let Token::Name("while" | "for" | "break" | "continue") = self.token {
            return Err(self.span.unsupported("loops"));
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
