//! Reads and writes profiles, one file a format.
