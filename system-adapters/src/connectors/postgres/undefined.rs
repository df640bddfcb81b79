//! Text with a byte that the database's encoding leaves undefined, such as 0x81 in WIN1252. The server stores it, but
//! fails every query that would send it. So such a value travels in hexadecimal digits, behind a mark.

use super::Postgres;
use crate::Result;
use crate::connectors::sql::{Execute, Transact};
use crate::mapping::Native;

const MARK: &str = "\u{1}morhub bytes ";

/// Only the server knows those bytes, and it tells by refusing them. The block keeps the errors out of its log.
const FIND: &str = r"DO $$ DECLARE bytes text := ''; BEGIN
    IF pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1 THEN
        FOR byte IN 128..255 LOOP
            BEGIN
                PERFORM convert_to(chr(byte), 'UTF8');
            EXCEPTION WHEN untranslatable_character THEN
                bytes := bytes || '\x' || to_hex(byte);
            END;
        END LOOP;
    END IF;
    PERFORM set_config('morhub.undefined', bytes, true);
END $$";

/// The undefined bytes of one database, as escapes for a regular expression.
pub struct Undefined(String);

impl Undefined {
    pub fn find(db: &mut Postgres) -> Result<Option<Self>> {
        db.begin_snapshot()?;
        db.script(FIND)?;
        let [bytes] = Native::columns(
            db.query("SELECT current_setting('morhub.undefined')")?.pop().unwrap_or_default(),
        );
        db.roll_back()?;
        let bytes = bytes.into_text();
        Ok(if bytes.is_empty() { None } else { Some(Self(bytes)) })
    }

    /// A test for whether an expression of type text has one of them.
    pub fn is_in(&self, text: &str) -> String {
        format!("{text} COLLATE \"C\" ~ '[{}]'", self.0)
    }

    /// Marks an expression of type text if it needs that, or could be mistaken for one that is marked.
    pub fn selected(&self, text: &str) -> String {
        let Self(bytes) = self;
        format!(
            "CASE WHEN {text} COLLATE \"C\" ~ '[{bytes}]|^{MARK}' \
             THEN '{MARK}' || encode(convert_to({text}, 'SQL_ASCII'), 'hex') ELSE {text} END"
        )
    }
}

/// Undoes [`Undefined::selected`].
pub fn received(value: &mut Native) {
    if let Native::Text(text) = value
        && let Some(Ok(bytes)) = text.strip_prefix(MARK).map(hex::decode)
    {
        *value = Native::Garbled(bytes);
    }
}

pub fn sent(value: &Native) -> Native {
    match value {
        Native::Garbled(bytes) => Native::Text(format!("{MARK}{}", hex::encode(bytes))),
        other => other.clone(),
    }
}

/// Undoes [`sent`] for a parameter.
pub fn stored(mark: &str) -> String {
    let first_digit = MARK.len() + 1;
    format!(
        "CASE WHEN starts_with({mark}, '{MARK}') \
         THEN convert_from(decode(substr({mark}, {first_digit}), 'hex'), 'SQL_ASCII') ELSE {mark} END"
    )
}
