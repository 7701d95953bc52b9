use crate::profile::{FrameKind, Meta, Profile};
use crate::pyroscope::{Labels, SERVICE_LABEL};

pub fn labels(service: &str) -> Labels {
    let mut labels = Labels::default();
    labels.insert(SERVICE_LABEL, service).unwrap();
    labels
}

pub fn window(samples: u64) -> Profile {
    let mut profile = Profile::new(Meta::default());
    let frame = profile.named_frame("main", FrameKind::User);
    profile.add(&[frame], samples);
    profile
}
