//! How often a model is tried, and how long the wait is before each further try.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderMap;

/// A server that asks for a longer wait is tried again after this long.
pub const LONGEST_WAIT: Duration = Duration::from_secs(7 * 86_400);
/// A model that asks for a longer wait is left for the next, if there is one. A run parks for such a wait.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// The first is included.
    pub attempts: u32,
    pub delay: Duration,
    pub max_delay: Duration,
}

impl Retry {
    /// The wait after `failures` failed tries. It doubles each time, less up to a quarter so that calls spread out.
    pub fn backoff(&self, failures: u32) -> Duration {
        let doubled = self.delay.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.max_delay).mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

/// The wait that a response asks for. A header that cannot be read asks for none.
pub fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name: &str| header(name)?.parse::<f64>().ok().filter(|number| *number >= 0.0);
    let date = || {
        let then = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(header("retry-after")?).ok()?;
        Some(then.duration_since(now).as_secs_f64())
    };
    let seconds = number("retry-after-ms").map(|millis| millis / 1000.0).or(number("retry-after")).or_else(date)?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_WAIT.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(headers: &[(&'static str, &str)]) -> Option<f64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        retry_after(&headers, "2026-03-01T12:00:00Z".parse().unwrap()).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn a_wait_is_read_as_milliseconds_seconds_or_a_date() {
        assert_eq!(asked(&[("retry-after", "7")]), Some(7.0));
        assert_eq!(asked(&[("retry-after", "7"), ("retry-after-ms", "250")]), Some(0.25));
        assert_eq!(asked(&[("retry-after", "7"), ("retry-after-ms", "soon")]), Some(7.0));
        assert_eq!(asked(&[("retry-after", "Sun, 01 Mar 2026 12:01:30 GMT")]), Some(90.0));
        assert_eq!(asked(&[("retry-after", "Sun, 01 Mar 2026 11:00:00 GMT")]), Some(0.0));
    }

    #[test]
    fn an_absurd_wait_is_ignored_or_bounded() {
        for unreadable in ["", "-1", "NaN", "tomorrow"] {
            assert_eq!(asked(&[("retry-after", unreadable)]), None);
        }
        assert_eq!(asked(&[("retry-after", "1e999")]), Some(LONGEST_WAIT.as_secs_f64()));
    }

    #[test]
    fn the_backoff_doubles_up_to_its_limit() {
        let retry = Retry { attempts: 100, delay: Duration::from_secs(4), max_delay: Duration::from_secs(20) };
        for (failures, most) in [(1, 4.0), (2, 8.0), (3, 16.0), (4, 20.0), (99, 20.0)] {
            assert!((most * 0.75..=most).contains(&retry.backoff(failures).as_secs_f64()));
        }
    }
}
