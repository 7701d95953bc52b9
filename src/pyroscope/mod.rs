//! Uploads profiles to Pyroscope.
