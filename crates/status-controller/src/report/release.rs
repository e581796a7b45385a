//! Versions in the order of semantic versioning. `v` is optional, and `5` and `4.20` are short forms.

/// In bytes. Longer text is not a version.
const LONGEST: usize = 256;

/// Fields are in the order of their precedence.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Release<'a> {
    numbers: [u64; 3],
    is_final: bool,
    pre_release: Vec<Identifier<'a>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier<'a> {
    Number(u64),
    Word(&'a str),
}

fn number(text: &str) -> Option<u64> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    text.parse().ok().filter(|_| plain)
}

fn identifiers(text: &str) -> Option<Vec<Identifier<'_>>> {
    let identifier = |part| {
        let valid = str::bytes(part).all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (valid && !part.is_empty()).then(|| number(part).map_or(Identifier::Word(part), Identifier::Number))
    };
    text.split('.').map(identifier).collect()
}

/// The text before the separator, and the identifiers after it.
fn suffix(text: &str, separator: char) -> Option<(&str, Vec<Identifier<'_>>)> {
    match text.split_once(separator) {
        Some((head, tail)) => Some((head, identifiers(tail)?)),
        None => Some((text, Vec::new())),
    }
}

impl<'a> Release<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.len() > LONGEST {
            return None;
        }
        let (text, build) = suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (text, pre_release) = suffix(text, '-')?;
        let bare = build.is_empty() && pre_release.is_empty();
        let numbers = match text.split('.').map(number).collect::<Option<Vec<_>>>()?[..] {
            [major] if bare => [major, 0, 0],
            [major, minor] if bare => [major, minor, 0],
            [major, minor, patch] => [major, minor, patch],
            _ => return None,
        };
        Some(Self { numbers, is_final: pre_release.is_empty(), pre_release })
    }

    pub fn major_minor(&self) -> [u64; 2] {
        [self.numbers[0], self.numbers[1]]
    }
}

/// False if either is not a version.
pub(super) fn is_older(this: &str, than: &str) -> bool {
    Release::parse(this).zip(Release::parse(than)).is_some_and(|(this, than)| this < than)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn versions_are_ordered_by_number_and_pre_releases_come_first() {
        let rising = ["4.9.9", "4.20.0-ec.2", "4.20.0-rc.2", "v4.20.0-rc.10", "4.20", "4.20.1+build-7", "5"];
        for pair in rising.windows(2) {
            assert!(is_older(pair[0], pair[1]) && !is_older(pair[1], pair[0]), "{pair:?}");
        }
    }

    #[test]
    fn what_is_not_a_version_is_not_parsed() {
        for text in
            ["", "v", "latest", "4.", "4.020", "4.20-rc.1", "4.20.1.1", "4.20.1-", "+4", " 4.20", "4.x"]
        {
            assert_eq!(Release::parse(text), None, "{text}");
        }
    }

    #[test]
    fn text_past_the_limit_is_not_a_version() {
        let of_length = |length: usize| format!("1.0.0-{}", "a".repeat(length - 6));
        assert!(Release::parse(&of_length(LONGEST)).is_some());
        assert_eq!(Release::parse(&of_length(LONGEST + 1)), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_text_is_refused_or_is_plain_ascii(text in r"v?([0-9]{1,21}\.?){0,4}([-+.a0]|\PC){0,4}") {
            let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte));
            prop_assert!(Release::parse(&text).is_none() || plain);
        }

        #[test]
        fn versions_are_ordered_as_their_numbers_are(this in [0..12u64, 0..12, 0..12], than in [0..12u64, 0..12, 0..12]) {
            let text = |[major, minor, patch]: [u64; 3]| format!("{major}.{minor}.{patch}");
            prop_assert_eq!(is_older(&text(this), &format!("v{}+build", text(than))), this < than);
        }
    }
}
