//! Formats a time in the local zone.

use std::ffi::CString;
use std::mem::MaybeUninit;

/// Room for the result, besides the length of the format.
const SPARE_BYTES: usize = 4096;

/// strftime(3) of `seconds` since the Unix epoch. Empty if the time or the text is too large.
pub fn format(format: &str, seconds: u64) -> String {
    let (Ok(c_format), Ok(seconds)) = (CString::new(format), seconds.try_into()) else {
        return String::new();
    };
    let mut fields = MaybeUninit::<libc::tm>::zeroed();
    let mut text = vec![0u8; format.len() + SPARE_BYTES];
    // SAFETY: the pointers are valid, the format ends in a NUL, and the buffer's length is given.
    let len = unsafe {
        if libc::localtime_r(&seconds, fields.as_mut_ptr()).is_null() {
            return String::new();
        }
        libc::strftime(
            text.as_mut_ptr().cast(),
            text.len(),
            c_format.as_ptr(),
            fields.as_ptr(),
        )
    };
    String::from_utf8_lossy(&text[..len]).into_owned()
}
