//! Keeps the times of a window's parts from running into those of the next window.

use std::time::{Duration, SystemTime};

/// After the clock is set back by more than this, stamps follow it. Stamps that kept ahead of it
/// would soon be more than 10 minutes in the server's future, and be refused.
const MAX_LEAD: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Stamps {
    /// No series has used this time or a later one.
    ceiling: Option<SystemTime>,
}

impl Stamps {
    /// Returns the time for the first part of each series in a window that began at `start`.
    pub fn open(&mut self, start: SystemTime) -> SystemTime {
        self.ceiling.take_if(|ceiling| *ceiling > start + MAX_LEAD);
        start.max(self.ceiling.unwrap_or(start))
    }

    pub fn use_up_to(&mut self, free_from: SystemTime) {
        self.ceiling = self.ceiling.max(Some(free_from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_millisecond_is_reused_unless_the_clock_is_set_far_back() {
        let at = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
        let mut stamps = Stamps::default();
        let mut window = |start_ms| {
            let first = stamps.open(at(start_ms));
            stamps.use_up_to(first + Duration::from_millis(3));
            stamps.use_up_to(first + Duration::from_millis(1));
            first
        };
        let found = [5000, 5000, 4999, 9_000_000, 1_000_000].map(&mut window);
        assert_eq!(found, [5000, 5003, 5006, 9_000_000, 1_000_000].map(at));
    }
}
