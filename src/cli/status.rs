//! The exit statuses of errors.

/// The exit status of an error.
pub const ERROR: u8 = 2;
/// The exit status of an error when there is a COMMAND, which could exit with 2 itself. timeout(1)
/// uses the same value.
pub const ERROR_WITH_COMMAND: u8 = 125;
