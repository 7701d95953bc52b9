//! What reading a function's instructions can tell, on any architecture.

/// An instruction by which a function leaves its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The address of an instruction that returns.
    Return(u64),
    /// The target of a jump to other code.
    Jump(u64),
    /// The address of a jump whose target is computed, and that is not known to be a `switch`.
    Computed(u64),
}

/// How a run of instructions ends. Conditional branches that lead forwards do not end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It reaches the end of the code that was given.
    None {
        ends_in_call: bool,
    },
    Jump {
        target: u64,
    },
    /// A conditional branch leads backwards to `target`, or else on to `next`.
    Loop {
        target: u64,
        next: u64,
    },
    /// It returns, or goes where the code does not tell.
    Unknown,
}

/// What BPF cannot see of a return address, because it reads no native code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnSite {
    /// No call has pushed it. A coroutine library has put it above its entry function, for the
    /// case that this returns.
    Planted,
    /// Its call has entered generated code that keeps a frame pointer, this many bytes above sp. An
    /// indirect call may also enter native code that runs generated code without one, so the finding
    /// holds only for a frame of that size. It is `None` if the caller is like generated code itself.
    EntersGenerated { frame_bytes: Option<u64> },
}
