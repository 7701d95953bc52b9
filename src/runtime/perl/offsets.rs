//! Where Perl keeps what we read.
//!
//! `offsets.txt` has a line for each version, which `scripts/perl-offsets` derives from its headers.
//! The line of 5.42 is that of 5.40 and 5.44, which are the same.

use bytemuck::{Pod, Zeroable};

use crate::runtime::offset_table::OffsetLine;

pub fn of_version(minor: u8) -> Option<OffsetLine> {
    OffsetLine::find(include_str!("offsets.txt"), &format!("5.{minor}"))
}

macro_rules! offsets {
    ($($field:ident)*) => {
        /// The end of `struct perl_offsets`. What a version lacks is 0.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct Offsets {
            $(pub $field: u8,)*
            padding: [u8; 3],
        }

        impl Offsets {
            pub fn new(line: OffsetLine) -> Option<Self> {
                Some(Self {
                    $($field: line.number(stringify!($field))?,)*
                    padding: [0; _],
                })
            }
        }
    };
}

offsets! {
    stack_contexts stack_previous stack_top stack_top_call stack_type
    context_bytes context_statement context_return context_outer context_sub
    context_depth multicall_bit regex_bit eval_block_bit eval_text_bit
    sub_package sub_start sub_name sub_file sub_flags glob_name glob_package
    hash_extra hash_last_bucket extra_name_count
    op_function op_type statement_line statement_file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stable_version_has_every_offset_and_no_other_version_has_any() {
        for minor in 0..=99 {
            let offsets = of_version(minor).map(|line| Offsets::new(line).unwrap());
            let is_known = (32..=44).contains(&minor) && minor % 2 == 0;
            assert_eq!(offsets.is_some(), is_known, "{minor}");
            if let Some(offsets) = offsets {
                // Each version has only one of the two ways to a hash's extra part.
                let zeros = bytemuck::bytes_of(&offsets).iter().filter(|&&it| it == 0);
                assert_eq!(zeros.count(), offsets.padding.len() + 1, "{minor}");
            }
        }
    }
}
