//! Whether a value that the API shows is one that was sent to it. Pure.

use crate::native::Native;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use morhub_schemas::{Value, text_of};
use unicode_normalization::UnicodeNormalization;

/// A shorter run of digits is not taken for a phone number.
const MIN_PHONE_DIGITS: usize = 7;

/// Whether `found` is `sent` as an API may have tidied it: trimmed, recased, rounded or spelled in another way.
pub fn resembles(sent: &Value, found: &Value) -> bool {
    let sent_text = plain(sent);
    let found_text = plain(found);
    if sent == found || sent_text == found_text {
        return true;
    }
    if !sent.is_string() && Native::from_value(found).is(sent) {
        return true;
    }
    if !found.is_string() && Native::from_value(sent).is(found) {
        return true;
    }
    if sent.is_string() && found.is_string() && is_same_phone(&sent_text, &found_text) {
        return true;
    }
    is_rounded(&sent_text, &found_text) || is_same_second(&sent_text, &found_text)
}

/// Like [`resembles`], but no punctuation counts at all. That is enough to recognise a row by, though not to say
/// that a value was kept.
pub fn recalls(sent: &Value, found: &Value) -> bool {
    if resembles(sent, found) {
        return true;
    }
    let letters = |value: &Value| String::from_iter(plain(value).chars().filter(|c| c.is_alphanumeric()));
    sent.is_string() && found.is_string() && letters(sent) == letters(found)
}

fn plain(value: &Value) -> String {
    if value.is_null() { String::new() } else { text_of(value).trim().to_lowercase().nfc().collect() }
}

/// The digits of a text that is laid out like a phone number.
fn phone_digits(text: &str) -> Option<String> {
    let digits = String::from_iter(text.chars().filter(char::is_ascii_digit));
    let has_layout = text.chars().all(|c| c.is_ascii_digit() || " +-./()".contains(c));
    let is_amount = text.starts_with('-') || text.matches('.').count() == 1;
    (has_layout && !is_amount && digits.len() >= MIN_PHONE_DIGITS).then_some(digits)
}

fn is_same_phone(sent: &str, found: &str) -> bool {
    phone_digits(sent).is_some_and(|digits| Some(digits) == phone_digits(found))
}

fn is_rounded(sent: &str, found: &str) -> bool {
    let (Ok(exact), Ok(rounded)) = (sent.parse::<f64>(), found.parse::<f64>()) else { return false };
    let decimals = found.split_once('.').map_or(0, |(_, decimals)| decimals.len().min(20));
    let half_a_step = 0.500_001 / 10_f64.powi(decimals as i32);
    sent.contains('.') && (exact - rounded).abs() <= half_a_step
}

fn is_same_second(sent: &str, found: &str) -> bool {
    match (second_of(sent), second_of(found)) {
        (Some(sent), Some(found)) => sent == found,
        _ => false,
    }
}

fn second_of(text: &str) -> Option<i64> {
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let instant = match text.parse::<jiff::Timestamp>() {
        Ok(instant) => instant,
        Err(_) => Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok()?,
    };
    Some(instant.as_second())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn tidying_is_told_from_another_value() {
        for (sent, found, expected) in [
            (json!(" Oslo "), json!("OSLO"), true),
            (json!(""), json!(null), true),
            (json!(5), json!("5.00"), true),
            (json!(true), json!(1), true),
            (json!(1.255), json!(1.26), true),
            (json!("2026-03-04T10:00:00.25Z"), json!("2026-03-04T11:00:00+01:00"), true),
            (json!("2026-03-04"), json!("2026-03-04T00:00:00.000Z"), true),
            (json!("+47 (22) 33-44-55"), json!("+4722334455"), true),
            (json!("555.123.4567"), json!("(555) 123-4567"), true),
            (json!("A\u{30a}s"), json!("\u{c5}s"), true),
            (json!("+47 22 33 44 55"), json!("22334455"), false),
            (json!("12345.67"), json!("1234567"), false),
            (json!("-1234567"), json!("1234567"), false),
            (json!("Oslo"), json!("Lund"), false),
            (json!("Oslo"), json!(null), false),
            (json!(0), json!(null), false),
            (json!(1.25), json!(1.5), false),
            (json!(-5), json!(5), false),
            (json!("0150"), json!("150"), false),
            (json!(9_007_199_254_740_993_i64), json!(9_007_199_254_740_992_i64), false),
        ] {
            assert_eq!(resembles(&sent, &found), expected, "{sent} and {found}");
        }
    }
}
