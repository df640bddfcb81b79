//! Lets morhub's own tables hold any text in a database whose encoding lacks some characters. Only those characters are
//! escaped, so the rest of a name is found as it always was, and a saved row can be read as it is.

use super::Dialect;
use crate::Result;

/// It is followed by a character's number in six hexadecimal digits. JSON never holds it bare.
const ESCAPE: char = '\u{1}';

fn replace_lacking<D: Dialect>(db: &mut D, text: String, spell: impl Fn(char) -> String) -> Result<String> {
    if !db.is_narrow() {
        return Ok(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character == ESCAPE || !(character.is_ascii() || db.can_encode(character)?) {
            escaped.push_str(&spell(character));
        } else {
            escaped.push(character);
        }
    }
    Ok(escaped)
}

pub fn escape<D: Dialect>(db: &mut D, text: String) -> Result<String> {
    replace_lacking(db, text, |character| format!("{ESCAPE}{:06x}", u32::from(character)))
}

/// For JSON that the application reads, and which is not read back.
pub fn escape_json<D: Dialect>(db: &mut D, json: String) -> Result<String> {
    replace_lacking(db, json, |character| {
        character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
    })
}

pub fn unescape<D: Dialect>(db: &D, text: String) -> String {
    if !db.is_narrow() || !text.contains(ESCAPE) {
        return text;
    }
    let mut parts = text.split(ESCAPE);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let number = part.get(..6).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        match number.and_then(char::from_u32) {
            Some(character) => {
                plain.push(character);
                plain.push_str(&part[6..]);
            }
            None => {
                plain.push(ESCAPE);
                plain.push_str(part);
            }
        }
    }
    plain
}

/// Whether the database can be asked about this text at all.
pub fn can_encode<D: Dialect>(db: &mut D, text: &str) -> Result<bool> {
    for character in text.chars().filter(|character| !character.is_ascii()) {
        if !db.can_encode(character)? {
            return Ok(false);
        }
    }
    Ok(true)
}
