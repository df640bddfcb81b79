//! Walks a TOML document, collecting mistakes with their lines instead of stopping at the first.

use super::keys::Key;
use crate::model::{Value, suggest};
use std::cell::RefCell;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mistake {
    pub line: usize,
    pub message: String,
}

pub(super) struct Reader {
    line_ends: Vec<usize>,
    mistakes: RefCell<Vec<Mistake>>,
}

impl Reader {
    pub fn parse(text: &str) -> Result<(Self, DeValue<'_>), Vec<Mistake>> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let reader = Self { line_ends, mistakes: RefCell::default() };
        let (document, errors) = DeTable::parse_recoverable(text);
        for error in &errors {
            let line = reader.line(error.span().map_or(0, |span| span.start));
            // One slip can set off several errors on its line.
            if !reader.mistakes.borrow().iter().any(|mistake| mistake.line == line) {
                let curly =
                    text.lines().nth(line - 1).is_some_and(|text| text.contains(['“', '”', '‘', '’']));
                let hint = if curly { "; use straight quotes" } else { "" };
                reader.add(line, format!("not valid TOML: {}{hint}", error.message()));
            }
        }
        if errors.is_empty() {
            Ok((reader, DeValue::Table(document.into_inner())))
        } else {
            Err(reader.sorted())
        }
    }

    pub fn root<'a>(&'a self, document: &'a DeValue<'a>) -> Node<'a> {
        Node { reader: self, path: String::new(), key: "", line: 1, value: document }
    }

    pub fn has_mistakes(&self) -> bool {
        !self.mistakes.borrow().is_empty()
    }

    pub fn finish(&self) -> Result<(), Vec<Mistake>> {
        if self.has_mistakes() { Err(self.sorted()) } else { Ok(()) }
    }

    fn sorted(&self) -> Vec<Mistake> {
        let mut mistakes = self.mistakes.take();
        mistakes.sort();
        mistakes
    }

    fn add(&self, line: usize, message: String) {
        self.mistakes.borrow_mut().push(Mistake { line, message });
    }

    fn line(&self, byte: usize) -> usize {
        self.line_ends.partition_point(|end| *end < byte) + 1
    }
}

/// A value in the document. Asking for the wrong shape records a mistake and gives `None`.
#[derive(Clone)]
pub(super) struct Node<'a> {
    reader: &'a Reader,
    path: String,
    value: &'a DeValue<'a>,
    pub key: &'a str,
    pub line: usize,
}

impl<'a> Node<'a> {
    pub fn wrong(&self, message: impl AsRef<str>) {
        let separator = if self.path.is_empty() { "" } else { ": " };
        self.reader.add(self.line, format!("{}{separator}{}", self.path, message.as_ref()));
    }

    fn expect<T>(&self, found: Option<T>, what: &str) -> Option<T> {
        if found.is_none() {
            self.wrong(format!("expected {what}, found {}", self.value.type_str()));
        }
        found
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub fn is_list(&self) -> bool {
        self.value.is_array()
    }

    pub fn string(&self) -> Option<String> {
        self.expect(self.value.as_str().map(str::to_owned), "text in quotes")
    }

    pub fn boolean(&self) -> Option<bool> {
        self.expect(self.value.as_bool(), "true or false")
    }

    pub fn is_false(&self) -> bool {
        self.value.as_bool() == Some(false)
    }

    /// A number that passes `check`, which `what` describes.
    pub fn number(&self, what: &str, check: impl Fn(f64) -> bool) -> Option<f64> {
        let number = self.scalar()?.as_f64().filter(|number| check(*number));
        if number.is_none() {
            self.wrong(format!("expected {what}"));
        }
        number
    }

    /// A span of time, in milliseconds.
    pub fn millis(&self) -> Option<i64> {
        crate::model::parse_span(self.value.as_str().unwrap_or_default())
            .map_err(|cause| self.wrong(cause))
            .ok()
    }

    /// The same where no time at all makes sense, as `"0s"`.
    pub fn millis_or_zero(&self) -> Option<i64> {
        let span = self.value.as_str().and_then(|text| text.parse::<jiff::Span>().ok());
        if span.is_some_and(|span| span.is_zero()) { Some(0) } else { self.millis() }
    }

    /// Text that passes `check`.
    pub fn checked(&self, check: impl Fn(&str) -> Result<(), String>) -> Option<String> {
        self.string().filter(|text| check(text).map_err(|cause| self.wrong(cause)).is_ok())
    }

    /// What one of a few words stands for.
    pub fn choice<T, const N: usize>(&self, what: &str, choices: [(&str, T); N]) -> Option<T> {
        let word = self.one_of(what, choices.each_ref().map(|(word, _)| *word))?;
        choices.into_iter().find(|(other, _)| *other == word).map(|(_, meaning)| meaning)
    }

    /// Text that must be one of `valid`; `what` names the sort of thing.
    pub fn one_of<S: AsRef<str>>(
        &self,
        what: &str,
        valid: impl IntoIterator<Item = S> + Clone,
    ) -> Option<String> {
        self.string().filter(|text| self.knows(what, text, valid))
    }

    pub fn knows<S: AsRef<str>>(
        &self,
        what: &str,
        name: &str,
        valid: impl IntoIterator<Item = S> + Clone,
    ) -> bool {
        let known = valid.clone().into_iter().any(|other| other.as_ref() == name);
        if !known {
            self.wrong(format!("unknown {what} {name:?}; {}", suggest(name, valid)));
        }
        known
    }

    /// Text, a number, a boolean or a date. A number keeps every digit that was typed.
    pub fn scalar(&self) -> Option<Value> {
        let found = match self.value {
            DeValue::String(text) => Some(Value::from(text.as_ref())),
            DeValue::Integer(n) => i64::from_str_radix(n.as_str(), n.radix()).ok().map(Value::from),
            DeValue::Float(n) => n.as_str().trim_start_matches('+').parse().ok().map(Value::Number),
            DeValue::Boolean(flag) => Some(Value::Bool(*flag)),
            DeValue::Datetime(time) => Some(Value::String(time.to_string())),
            DeValue::Array(_) | DeValue::Table(_) => None,
        };
        self.expect(found, "text, a finite number, true or false")
    }

    /// The items of a list that may not be empty.
    pub fn list(&self) -> Vec<Node<'a>> {
        let Some(items) = self.expect(self.value.as_array(), "a list in [brackets]") else {
            return Vec::new();
        };
        if items.is_empty() {
            self.wrong("the list is empty");
        }
        let item = |item: &'a Spanned<DeValue<'a>>| Node {
            line: self.reader.line(item.span().start),
            value: item.get_ref(),
            ..self.clone()
        };
        items.iter().map(item).collect()
    }

    /// The keys of a table, without complaint if it is none.
    pub fn keys(&self) -> Vec<&'a str> {
        let keys = self.value.as_table().into_iter().flat_map(|table| table.keys());
        keys.map(|key| key.get_ref().as_ref()).collect()
    }

    /// The first text under these keys, of which `*` is any, without complaint if there is none.
    pub fn peek(&self, keys: &[&str]) -> Option<&'a str> {
        let step = |value: &'a DeValue<'a>, wanted: &&str| {
            let mut entries = value.as_table()?.iter();
            entries
                .find(|(key, _)| *wanted == "*" || key.get_ref() == wanted)
                .map(|(_, inner)| inner.get_ref())
        };
        keys.iter().try_fold(self.value, step)?.as_str()
    }

    /// The entries of a table whose keys are the user's to choose.
    pub fn entries(&self) -> Vec<Node<'a>> {
        self.table().map(|table| table.unread).unwrap_or_default()
    }

    /// A table with fixed keys.
    pub fn table(&self) -> Option<Table<'a>> {
        let table = self.expect(self.value.as_table(), "a table")?;
        let unread = table.iter().map(|(key, value)| Node {
            reader: self.reader,
            path: if self.path.is_empty() { key.to_string() } else { format!("{}.{key}", self.path) },
            key: key.get_ref(),
            line: self.reader.line(key.span().start),
            value: value.get_ref(),
        });
        Some(Table { node: self.clone(), unread: unread.collect(), valid: Vec::new() })
    }
}

pub(super) struct Table<'a> {
    node: Node<'a>,
    unread: Vec<Node<'a>>,
    valid: Vec<&'static str>,
}

impl<'a> Table<'a> {
    /// A key's value. It is a mistake if a required one is missing.
    pub fn get(&mut self, key: Key) -> Option<Node<'a>> {
        if key.is_required() { self.require(key) } else { self.find(key) }
    }

    /// The same without complaint.
    pub fn find(&mut self, key: Key) -> Option<Node<'a>> {
        self.valid.push(key.name());
        let at = self.unread.iter().position(|node| node.key == key.name())?;
        Some(self.unread.remove(at))
    }

    /// The same for a key that the other keys make necessary.
    pub fn require(&mut self, key: Key) -> Option<Node<'a>> {
        let found = self.find(key);
        if found.is_none() {
            self.node.wrong(format!("`{}` is missing", key.name()));
        }
        found
    }

    /// Refuses every key that was not asked for.
    pub fn finish(self) {
        for node in &self.unread {
            node.wrong(format!("unknown key; {}", suggest(node.key, &self.valid)));
        }
    }
}
