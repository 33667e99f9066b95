//! Numbers as spreadsheets write them: `1234.5`, `1,234.5`, `1.234,5` and `1 234,5`.
//!
//! `1.23E+03` is refused, because a spreadsheet drops digits to write it.

/// Which decimal mark a file uses. It matters only for numbers such as `1,234`.
#[derive(Clone, Copy)]
pub(crate) enum Notation {
    Point,
    Comma,
    Unclear,
}

impl Notation {
    /// The notation of those `numbers` that can be read in only one, if they agree.
    pub fn shown_by(numbers: impl Iterator<Item = String>) -> Self {
        let (mut points, mut commas) = (false, false);
        for number in numbers {
            let (by_point, by_comma) = readings(&number);
            points |= by_point.is_some() && by_comma.is_none();
            commas |= by_comma.is_some() && by_point.is_none();
        }
        match (points, commas) {
            (true, false) => Self::Point,
            (false, true) => Self::Comma,
            _ => Self::Unclear,
        }
    }

    /// Rewrites a number as Rust reads it, without zeros at the end of its fraction.
    pub fn plain(self, number: &str) -> Result<String, String> {
        match (readings(number), self) {
            ((None, None), _) => Err("it is not a number written out, such as 2.55".to_owned()),
            ((Some(one), Some(other)), Self::Unclear) if one != other => Err(format!(
                "it could be {one} or {other}, and the file's prices do not show which; \
                 write it with two or four decimals"
            )),
            ((Some(plain), None) | (None, Some(plain)), _)
            | ((Some(plain), _), Self::Point | Self::Unclear)
            | ((_, Some(plain)), Self::Comma) => Ok(plain),
        }
    }
}

/// What a number means with a decimal point, and with a decimal comma.
fn readings(number: &str) -> (Option<String>, Option<String>) {
    let (sign, size) = match number.strip_prefix(['-', '−']) {
        Some(size) => ("-", size),
        None => ("", number.strip_prefix('+').unwrap_or(number)),
    };
    let size = size.strip_prefix('£').unwrap_or(size).trim_start();
    (reading(sign, size, '.', ','), reading(sign, size, ',', '.'))
}

fn reading(sign: &str, size: &str, decimal: char, thousands: char) -> Option<String> {
    let (whole, fraction) = size.split_once(decimal).unwrap_or((size, "0"));
    let groups: Vec<_> = whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let (first, rest) = groups.split_first()?;
    let in_threes =
        first.len() <= 3 && !first.starts_with('0') && rest.iter().all(|g| g.len() == 3);
    let digits = |text: &&str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let valid = groups.iter().all(digits) && digits(&fraction) && (rest.is_empty() || in_threes);
    valid.then(|| match fraction.trim_end_matches('0') {
        "" => format!("{sign}{}", groups.concat()),
        fraction => format!("{sign}{}.{fraction}", groups.concat()),
    })
}
