//! Where debug files come from: the disk first, then the servers that the user has named.

use std::path::PathBuf;
use std::sync::Arc;

use super::Debuginfod;
use crate::elf::Binary;
use crate::elf::debug_file::{self, SupplementaryLink};

/// The places to search for debug files, in addition to the standard ones.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub directories: Vec<PathBuf>,
    /// The debuginfod client. Without one, nothing is sent over the network.
    pub debuginfod: Option<Arc<Debuginfod>>,
}

impl Sources {
    pub(super) fn debug_file(&self, binary: &Binary, may_download: bool) -> Option<Binary> {
        let download = || self.download(binary.build_id().filter(|_| may_download)?);
        let found = debug_file::find(binary, &self.directories).or_else(download);
        let path = binary.path().display();
        match &found {
            Some(file) => log::debug!("the debug file of {path} is {}", file.path().display()),
            None => log::debug!(
                "found no debug file for {path}, whose build ID is {}",
                binary.build_id().map_or("missing".into(), debug_file::hex)
            ),
        }
        found
    }

    /// The file that dwz moved part of `holder`'s DWARF to.
    pub(super) fn supplementary_file(&self, holder: &Binary) -> Option<Binary> {
        let link = SupplementaryLink::of(holder)?;
        let found = link.find(holder, &self.directories);
        found.or_else(|| self.download(&link.id))
    }

    fn download(&self, build_id: &[u8]) -> Option<Binary> {
        self.debuginfod.as_ref()?.find(build_id)
    }
}
