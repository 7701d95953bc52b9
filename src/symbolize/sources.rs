//! Where debug files come from: the disk first, then the servers that the user has named.

use std::path::PathBuf;
use std::sync::Arc;

use super::Debuginfod;
use crate::elf::Binary;
use crate::elf::debug_file::{self, SharedLink};

/// The places to look in besides the usual ones.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub directories: Vec<PathBuf>,
    /// Without it, nothing is sent over the network.
    pub debuginfod: Option<Arc<Debuginfod>>,
}

impl Sources {
    pub(super) fn debug_file(&self, binary: &Binary, may_download: bool) -> Option<Binary> {
        let download = || self.download(binary.build_id().filter(|_| may_download)?);
        debug_file::find(binary, &self.directories).or_else(download)
    }

    /// The file that dwz moved part of `holder`'s DWARF to.
    pub(super) fn shared_file(&self, holder: &Binary) -> Option<Binary> {
        let link = SharedLink::of(holder)?;
        let found = link.find(holder, &self.directories);
        found.or_else(|| self.download(&link.id))
    }

    fn download(&self, build_id: &[u8]) -> Option<Binary> {
        self.debuginfod.as_ref()?.find(build_id)
    }
}
