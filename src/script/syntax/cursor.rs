//! The parser's place in the source, and its count of open levels.

use super::ast::Script;
use super::lexer::{Token, token_at};
use crate::script::diagnostic::{Fault, Result, Span};

/// Each `else if`, and each operator of a chain such as `a || b || c`, is a level too.
pub const MAX_DEPTH: usize = 200;

pub struct Parser<'a> {
    pub source: &'a str,
    /// The next token, which has not been taken yet.
    pub token: Token<'a>,
    pub span: Span,
    /// The span of the last token taken.
    pub previous: Span,
    pub script: Script<'a>,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a str, position: usize) -> Self {
        let (token, span) = token_at(source, position);
        Self {
            source,
            token,
            span,
            previous: span,
            script: Script::default(),
            depth: 0,
        }
    }

    pub fn advance(&mut self) -> Token<'a> {
        self.previous = self.span;
        let (next, span) = token_at(self.source, self.span.end);
        self.span = span;
        std::mem::replace(&mut self.token, next)
    }

    /// The tokens after the next one.
    pub fn ahead(&self) -> impl Iterator<Item = Token<'a>> + use<'a> {
        let (source, mut position) = (self.source, self.span.end);
        std::iter::repeat_with(move || {
            let (token, span) = token_at(source, position);
            position = span.end;
            token
        })
    }

    pub fn second_is(&self, mark: &'static str) -> bool {
        self.ahead().next() == Some(Token::Punctuation(mark))
    }

    /// Whether the next token is this punctuation or keyword.
    pub fn at(&self, text: &str) -> bool {
        matches!(self.token, Token::Punctuation(next) | Token::Name(next) if next == text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.unexpected(text))
        }
    }

    pub fn text(&self, span: Span) -> &'a str {
        &self.source[span.start..span.end]
    }

    pub fn unexpected(&self, wanted: &str) -> Fault {
        let found = match &self.token {
            Token::Invalid(fault) => return fault.clone(),
            Token::End => "end of file",
            _ => self.text(self.span),
        };
        self.span.fault(format!(
            "syntax error, unexpected {found}, expecting {wanted}"
        ))
    }

    /// Every cycle of calls in the parser passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep(self.span));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }
}

pub fn too_deep(span: Span) -> Fault {
    span.fault(format!(
        "this is nested or chained more than {MAX_DEPTH} levels deep"
    ))
    .help("split it into several statements")
}
