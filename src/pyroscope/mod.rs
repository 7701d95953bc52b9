//! Uploads profiles to Pyroscope by its Push API.
//!
//! A [`Series`] encodes a profile into [`Part`]s that are within the server's default limits, and
//! a [`Client`] makes one attempt at one part. When to try again is up to the caller, with
//! [`Failure::is_transient`] and [`Backoff`]. A part never changes, so the server keeps it once
//! however often it arrives; v2 storage drops the copies when it compacts.

mod client;
mod fit;
mod labels;
mod recipient;
mod series;

pub use client::{Backoff, Client, Config, Failure};
pub use fit::{MAX_DEPTH, Shortened};
pub use labels::{Labels, MAX_LABELS, SERVICE_LABEL};
pub use recipient::Recipient;
pub use series::{Part, Series};
