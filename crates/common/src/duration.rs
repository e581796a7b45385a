//! Durations as people type them: `90m`, `720h`, `30d`, `1h30m`, `1.5h`.

use std::time::Duration;

use jiff::SignedDuration;
use jiff::fmt::friendly::SpanParser;

/// Far above real use, and small enough that no sum with a date overflows.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration between 0s and 100 years; write it like 90m, 720h or 30d")]
pub struct BadDuration(String);

pub fn parse(text: &str) -> Result<Duration, BadDuration> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    SpanParser::new()
        .parse_span(text)
        .and_then(|span| span.to_duration(days_are_24_hours))
        .and_then(Duration::try_from)
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| BadDuration(crate::text::bounded(text, 40)))
}

/// The time from `now` until `then`, or zero if that has passed.
pub fn until(then: jiff::Timestamp, now: jiff::Timestamp) -> Duration {
    then.duration_since(now).max(SignedDuration::ZERO).unsigned_abs()
}

/// The two largest units of a duration, as kubectl prints ages: `45s`, `3m10s`, `12d4h`.
pub fn short(duration: Duration) -> String {
    let s = duration.as_secs();
    let (large, unit, small, subunit) = match s {
        0..60 => (s, 's', 0, 's'),
        60..3600 => (s / 60, 'm', s % 60, 's'),
        3600..86400 => (s / 3600, 'h', s % 3600 / 60, 'm'),
        _ => (s / 86400, 'd', s % 86400 / 3600, 'h'),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit}{small}{subunit}") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        let cases = [
            ("90m", 5400),
            ("720h", 2_592_000),
            ("30d", 2_592_000),
            (" 1h30m\n", 5400),
            ("1.5h", 5400),
            ("0", 0),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(parse("250ms"), Ok(Duration::from_millis(250)));
    }

    #[test]
    fn unclear_negative_and_huge_durations_are_refused() {
        for text in ["", "30", "d", "-1h", "1h ago", "1mo", "soon", "99999999d", "1e9h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_refused_or_within_the_limit(text in "[0-9]{1,7}[wd][0-9.]{1,7}[hms]|[0-9dhmsw. +-]{0,24}|\\PC{0,12}") {
            prop_assert!(parse(&text).ok().is_none_or(|duration| duration <= LONGEST));
        }

        #[test]
        fn a_number_with_a_unit_is_exact_or_past_the_limit(
            number in prop_oneof![0..80_000u64, 0..2_000_000u64, any::<u64>()],
            (unit, seconds) in proptest::sample::select(&[("s", 1), ("m", 60), ("h", 3600), ("d", 86400)][..]),
        ) {
            let exact = number.checked_mul(seconds).filter(|total| *total <= 36_500 * 86400);
            prop_assert_eq!(parse(&format!("{number}{unit}")).ok(), exact.map(Duration::from_secs));
        }

        #[test]
        fn what_is_printed_reads_back_nearly_the_same(seconds in 0..400_000_000u64) {
            let read = parse(&short(Duration::from_secs(seconds))).unwrap().as_secs();
            prop_assert!(read <= seconds && seconds - read <= seconds / 24);
        }
    }
}
