//! Finds the instructions at which a function returns.
//!
//! The kernel's own return probes replace the return address on the stack. That crashes a program
//! that moves or reads its stack: Go, a JVM, V8, a C++ exception, a coroutine. It would also cut
//! every stack that ebprof walks through the call. A plain probe on each return does neither.

use std::ops::{ControlFlow, Range};

use gimli::CfaRule;

use crate::arch::{self, Exit, RETURN_ADDRESS_BYTES, SP};
use crate::elf::frames::RowContext;
use crate::elf::{Binary, ElfAddr};

/// Bounds the code that is followed from one function by its jumps.
const MAX_PARTS: usize = 64;
const MAX_PART_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Returns {
    pub addresses: Vec<ElfAddr>,
    /// Whether some are in other functions, which it ends by jumping to.
    pub are_shared: bool,
}

/// The error says why the returns cannot all be known.
pub fn find(binary: &Binary, function: Range<ElfAddr>) -> Result<Returns, &'static str> {
    let (mut parts, mut returns) = (vec![function], Returns::default());
    let mut next = 0;
    while let Some(part) = parts.get(next).cloned() {
        for exit in exits(binary, &part).ok_or("its code cannot be read as instructions")? {
            match exit {
                Exit::Return(address) => {
                    returns.addresses.push(ElfAddr(address));
                    returns.are_shared |= next > 0;
                }
                Exit::Jump(target) if parts.iter().any(|part| part.contains(&ElfAddr(target))) => {}
                Exit::Jump(_) if parts.len() == MAX_PARTS => {
                    return Err("it jumps to too many other functions");
                }
                Exit::Jump(target) => {
                    parts.push(extent(binary, ElfAddr(target)).ok_or("it jumps to unknown code")?)
                }
                Exit::Computed(address) if stays_in_function(binary, ElfAddr(address)) => {}
                Exit::Computed(_) => {
                    return Err("it can end by a jump to another library, or through a pointer");
                }
            }
        }
        next += 1;
    }
    if returns.are_shared && binary.pclntab().is_some() {
        return Err("it ends by a jump to another function, in which Go can move the stack");
    }
    Ok(returns)
}

fn exits(binary: &Binary, part: &Range<ElfAddr>) -> Option<Vec<Exit>> {
    let len_bytes = part
        .end
        .0
        .checked_sub(part.start.0)
        .filter(|len| (1..=MAX_PART_BYTES).contains(len))?;
    let code = binary.constants_at(part.start)?.get(..len_bytes as usize)?;
    arch::exits(code, part.start.0).filter(|_| binary.is_intact())
}

/// The code of the function that holds `address`.
pub fn extent(binary: &Binary, address: ElfAddr) -> Option<Range<ElfAddr>> {
    let in_go = binary.pclntab().and_then(|table| table.function(address.0));
    let in_go = in_go.map(|function| ElfAddr(function.range.start)..ElfAddr(function.range.end));
    in_go.or_else(|| Some(binary.fde(address)?.range()))
}

/// A function gives up its frame before a tail call, and Go makes none through a pointer.
fn stays_in_function(binary: &Binary, jump: ElfAddr) -> bool {
    let has_frame = || {
        binary
            .fde(jump)?
            .rows(&mut RowContext::default(), |row| match *row.cfa() {
                _ if !row.contains(jump.0) => ControlFlow::Continue(()),
                CfaRule::RegisterAndOffset { register, offset } => {
                    ControlFlow::Break(register != SP || offset as u64 > RETURN_ADDRESS_BYTES)
                }
                CfaRule::Expression(_) => ControlFlow::Break(false),
            })
    };
    binary
        .pclntab()
        .is_some_and(|table| table.function(jump.0).is_some())
        || has_frame() == Some(true)
}
