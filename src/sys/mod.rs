//! Safe wrappers over system calls and mapped memory: the only home of `unsafe`.
#![allow(unsafe_code)]
