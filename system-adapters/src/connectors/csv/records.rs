//! Splits the text of a CSV file into records, and gives up on one that is too large before it has taken the memory.
//! The `csv` crate's reader has no such limit, so this gives buffers of a fixed size to the parser inside it. Pure.

use csv::{Position, StringRecord};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

/// As many as a spreadsheet has.
const MAX_CELLS: usize = 16_384;
const MAX_BYTES: usize = 16 << 20;

pub struct Records<'t> {
    text: &'t str,
    /// How much of it has been read.
    at: usize,
    parser: Reader,
    cells: Vec<u8>,
    ends: Vec<usize>,
}

/// It ends after an error.
pub fn records(text: &str, delimiter: u8) -> Records<'_> {
    Records {
        text,
        at: 0,
        parser: ReaderBuilder::new().delimiter(delimiter).build(),
        cells: vec![0; text.len().min(MAX_BYTES) + 1],
        ends: vec![0; MAX_CELLS + 1],
    }
}

impl Records<'_> {
    /// How many cells the next record has, which are then in the buffers.
    fn fill(&mut self, line: u64) -> Result<usize, String> {
        let mut bytes = 0;
        let mut count = 0;
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            let (outcome, read, written, ended) =
                self.parser.read_record(rest, &mut self.cells[bytes..], &mut self.ends[count..]);
            self.at += read;
            bytes += written;
            count += ended;
            if count > MAX_CELLS {
                return Err(format!("line {line} has more than {MAX_CELLS} cells"));
            } else if bytes > MAX_BYTES {
                return Err(format!(
                    "the row on line {line} is over {} MiB; a quote that opens there may never be closed",
                    MAX_BYTES >> 20
                ));
            } else if outcome != ReadRecordResult::InputEmpty {
                return Ok(count);
            }
        }
    }
}

impl Iterator for Records<'_> {
    type Item = Result<StringRecord, String>;

    fn next(&mut self) -> Option<Self::Item> {
        // The parser would skip these too, but only after the record's line has been noted.
        while let Some(byte @ (b'\r' | b'\n')) = self.text.as_bytes().get(self.at) {
            if *byte == b'\n' {
                self.parser.set_line(self.parser.line() + 1);
            }
            self.at += 1;
        }
        let mut start = Position::new();
        start.set_byte(self.at as u64).set_line(self.parser.line());
        let count = match self.fill(start.line()) {
            Ok(0) => return None,
            Ok(count) => count,
            Err(cause) => {
                *self = records("", b',');
                return Some(Err(cause));
            }
        };
        let mut record = StringRecord::with_capacity(self.ends[count - 1], count);
        let mut from = 0;
        for &end in &self.ends[..count] {
            record.push_field(&String::from_utf8_lossy(&self.cells[from..end]));
            from = end;
        }
        record.set_position(Some(start));
        Some(Ok(record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Vec<Result<usize, String>> {
        records(text, b',').map(|record| record.map(|record| record.len())).collect()
    }

    #[test]
    fn a_record_knows_its_line_whatever_ends_the_others() {
        let read = records("a,\"b\"\"\r\nc\"\r\n\r\nå,\r\nd", b',').map(Result::unwrap);
        let read = read.map(|record| {
            format!("{} {}", record.position().unwrap().line(), Vec::from_iter(&record).join("|"))
        });
        assert_eq!(Vec::from_iter(read), ["1 a|b\"\r\nc", "4 å|", "5 d"]);
    }

    #[test]
    fn a_record_may_reach_the_limits_and_not_pass_them() {
        for end in ["", "\n"] {
            let commas = ",".repeat(MAX_CELLS - 1);
            let letters = "x".repeat(MAX_BYTES);
            assert_eq!(sizes(&format!("{commas}{end}")), [Ok(MAX_CELLS)]);
            assert_eq!(
                sizes(&format!("a\n,{commas}{end}")),
                [Ok(1), Err("line 2 has more than 16384 cells".into())]
            );
            assert_eq!(sizes(&format!("{letters}{end}")), [Ok(1)]);
            assert!(
                matches!(&sizes(&format!("\"x{letters}{end}"))[..], [Err(cause)] if cause.contains("over 16 MiB"))
            );
        }
    }
}
