//! Dates windows. Lengths come from the monotonic clock, so a step of the wall clock changes none.

use std::time::{Duration, Instant, SystemTime};

/// Both clocks are slewed alike, so they differ only if the time is set or the machine sleeps.
const MIN_STEP: Duration = Duration::from_millis(500);

/// When the open window began.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub instant: Instant,
    wall: SystemTime,
}

#[derive(Debug, PartialEq)]
pub struct Span {
    pub start: SystemTime,
    pub duration: Duration,
    /// How far the wall clock has jumped since the window began.
    pub step_seconds: Option<f64>,
}

impl Moment {
    pub fn now() -> Self {
        Self {
            instant: Instant::now(),
            wall: SystemTime::now(),
        }
    }

    /// Moves on to `end`. Each span starts where the last ended, unless the wall clock has
    /// jumped: it is then dated by the new time, which the server's is more likely to agree with.
    pub fn advance(&mut self, end: Self) -> Span {
        let duration = end.instant - self.instant;
        let expected = self.wall + duration;
        let seconds = match end.wall.duration_since(expected) {
            Ok(ahead) => ahead.as_secs_f64(),
            Err(behind) => -behind.duration().as_secs_f64(),
        };
        let step_seconds = (seconds.abs() >= MIN_STEP.as_secs_f64()).then_some(seconds);
        self.instant = end.instant;
        self.wall = step_seconds.map_or(expected, |_| end.wall);
        Span {
            start: self.wall - duration,
            duration,
            step_seconds,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_abut_and_keep_their_length_when_the_wall_clock_jumps() {
        let (zero, ms) = (Moment::now(), Duration::from_millis);
        let mut moment = zero;
        for (monotonic, wall, start, step_seconds) in [
            (15_000, 15_003, 0, None),
            (30_000, 29_998, 15_000, None),
            (45_000, 145_000, 130_000, Some(100.0)),
            (60_000, 20_000, 5_000, Some(-140.0)),
            (75_000, 35_001, 20_000, None),
        ] {
            let end = Moment {
                instant: zero.instant + ms(monotonic),
                wall: zero.wall + ms(wall),
            };
            let (start, duration) = (zero.wall + ms(start), ms(15_000));
            assert_eq!(
                moment.advance(end),
                Span {
                    start,
                    duration,
                    step_seconds
                }
            );
        }
    }
}
