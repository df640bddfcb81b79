//! How one property is kept in a table, and reading that from a map's `fields`.

use super::keys;
use super::reader::Node;
use super::{By, ID, Mode, Property, Type};
use crate::model::{Expression, Kind, Value, slot, text_of};
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Field {
    pub source: Source,
    pub mode: Mode,
    /// The column with the field's own timestamp.
    pub modified: Option<String>,
    pub form: Form,
    /// `overflow = "cut"`: text that is too long is cut, and not a problem.
    pub cut: bool,
    /// For a reference: the type that the column points at.
    pub target: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Source {
    Column(String),
    Computed { read: Option<Expression>, write: IndexMap<String, Expression> },
}

/// How a column spells its property's values. Each of these can be run both ways.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Form {
    /// What stands for NULL.
    pub null: Vec<Value>,
    /// The canonical value of each code.
    pub values: IndexMap<String, Value>,
    /// The column holds the value times this.
    pub scale: Option<String>,
    /// A `strftime` pattern.
    pub format: Option<String>,
    /// What stands between the members of a set. Stored digests of the configuration lack this where there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
}

/// With [`Field::cut`] for each.
pub(super) const OVERFLOWS: [(&str, bool); 2] = [("problem", false), ("cut", true)];

/// `mode` is the map's.
pub(super) fn read(node: &Node, declared: &Type, mapped: &[&str], mode: Mode) -> Option<Field> {
    let (name, key) = slot::split(node.key);
    let property = &declared.properties[name];
    match (&property.by, key) {
        (Some(By::Record(_)), _) => {
            node.wrong("a property with one value for each record cannot be mapped to a column")
        }
        (Some(By::Text), None) => {
            node.wrong(format!("it has one value for each key; map each like \"{name}[en]\""))
        }
        (None, _) if name != node.key => node.wrong(format!("`{name}` has no `by`, and so no keys")),
        _ => {}
    }
    let mut field = read_keys(node, declared, property, mode)?;
    if property.set && (matches!(field.source, Source::Computed { .. }) || field.cut) {
        node.wrong("a set is mapped to a column, without expressions or `overflow`");
    }
    if property.kind.target().is_some() {
        let mut targets =
            field.target.take().map_or_else(|| property.kind.targets().to_vec(), |only| vec![only]);
        let first = targets[0].clone();
        targets.retain(|target| mapped.contains(&target.as_str()));
        match targets.len() {
            0 => {
                node.wrong(format!("refers to `{first}`, which this system does not map; map that type too"))
            }
            1 => {}
            _ => node
                .wrong(format!("a column points at one table; say which, like `ref = \"{}\"`", targets[0])),
        }
        field.target = targets.pop();
        if matches!(field.source, Source::Computed { .. }) || !field.form.values.is_empty() {
            node.wrong("a reference is mapped to a column, without expressions or `values`");
        }
    }
    Some(field)
}

fn read_keys(node: &Node, declared: &Type, property: &Property, mode: Mode) -> Option<Field> {
    if !node.is_table() {
        return Some(Field {
            source: Source::Column(node.string()?),
            mode,
            modified: None,
            form: Form::default(),
            cut: false,
            target: None,
        });
    }
    let mut table = node.table()?;
    let source = read_source(
        node,
        declared,
        [keys::field::COLUMN, keys::field::READ, keys::field::WRITE].map(|key| table.get(key)),
    );
    let own_mode = table.get(keys::field::MODE).and_then(|node| {
        let own = Mode::read(&node)?;
        if mode != Mode::TwoWay && own != mode {
            node.wrong("a field can have a mode of its own only in a two-way map");
        }
        Some(own)
    });
    let modified = table.get(keys::field::MODIFIED).and_then(|column| column.string());
    let cut = table.get(keys::field::OVERFLOW).and_then(|what| what.choice("choice", OVERFLOWS));
    let target =
        table.get(keys::field::REF).and_then(|target| target.one_of("type", property.kind.targets()));
    let of_form = [
        keys::field::NULL,
        keys::field::VALUES,
        keys::field::SCALE,
        keys::field::FORMAT,
        keys::field::SEPARATOR,
    ]
    .map(|key| table.get(key));
    table.finish();
    if let (Some(Source::Computed { .. }), Some(key)) = (&source, of_form.iter().flatten().next()) {
        key.wrong(format!("`{}` goes with `column`, not with expressions", key.key));
    }
    let form = read_form(property, of_form);
    Some(Field {
        source: source?,
        mode: own_mode.unwrap_or(mode),
        modified,
        form,
        cut: cut.unwrap_or(false),
        target,
    })
}

fn read_source(node: &Node, declared: &Type, keys: [Option<Node>; 3]) -> Option<Source> {
    match keys {
        [Some(column), None, None] => column.string().map(Source::Column),
        [None, read, write] if read.is_some() || write.is_some() => {
            let column = |node: Node| Some((node.key.to_owned(), read_writer(&node, declared)?));
            let write = write.iter().flat_map(Node::entries).filter_map(column).collect();
            Some(Source::Computed { read: read.and_then(|read| read_expression(&read)), write })
        }
        _ => {
            node.wrong("give either `column`, or `read` and `write` expressions");
            None
        }
    }
}

fn read_form(property: &Property, [null, values, scale, format, separator]: [Option<Node>; 5]) -> Form {
    if let Some(second) = [&values, &scale, &format].into_iter().flatten().nth(1) {
        second.wrong("give only one of `values`, `scale` and `format`");
    }
    let code = |node: Node| {
        Some((
            node.key.to_owned(),
            property.canonical(node.scalar()?).map_err(|cause| node.wrong(cause)).ok()?,
        ))
    };
    Form {
        null: null.iter().flat_map(Node::list).filter_map(|value| value.scalar()).collect(),
        values: values.iter().flat_map(Node::entries).filter_map(code).collect(),
        scale: scale.and_then(|node| {
            if !matches!(property.kind, Kind::Integer | Kind::Decimal | Kind::Float) {
                node.wrong("`scale` is for numbers");
            }
            node.number("a number above 0", |scale| scale > 0.0)?;
            Some(text_of(&node.scalar()?))
        }),
        format: format.and_then(|node| {
            let format = node.string()?;
            check_format(&property.kind, &format).map_err(|cause| node.wrong(cause)).ok().map(|()| format)
        }),
        separator: separator.and_then(|node| {
            let separator = node.string()?;
            if !property.set || separator.is_empty() {
                node.wrong("`separator` is the text between the members of a property with `set = true`");
            }
            Some(separator)
        }),
    }
}

/// A format must be able to read a whole date back from what it writes.
fn check_format(kind: &Kind, format: &str) -> Result<(), String> {
    if !matches!(kind, Kind::Date | Kind::Timestamp) {
        return Err("`format` is for dates and timestamps".into());
    }
    let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let read =
        jiff::fmt::strtime::format(format, &sample).and_then(|text| jiff::fmt::strtime::parse(format, text));
    match read {
        Ok(time) if time.timestamp().is_some() || time.to_date().is_ok() => Ok(()),
        Ok(_) => Err(format!("{format:?} does not spell a whole date; write it like \"%d.%m.%Y\"")),
        Err(cause) => Err(format!("{format:?} is not a format like \"%d.%m.%Y\": {cause}")),
    }
}

fn read_expression(node: &Node) -> Option<Expression> {
    Expression::compile(&node.string()?)
        .map_err(|causes| causes.iter().for_each(|cause| node.wrong(cause)))
        .ok()
}

/// An expression over a record's properties.
pub(super) fn read_writer(node: &Node, declared: &Type) -> Option<Expression> {
    let expression = read_expression(node)?;
    for name in expression.names().iter().filter(|name| *name != ID) {
        node.knows("property", name, declared.properties.keys());
    }
    // Any other value has no attributes, and would give NULL for each.
    let is_plain = |property: &Property| property.kind != Kind::Json && property.by.is_none();
    for (name, attribute) in expression.attributes() {
        if name == ID || declared.properties.get(name).is_some_and(is_plain) {
            node.wrong(format!(
                "unknown name `{name}.{attribute}`; only a `json` property has keys, and a filter is written `{name} | FILTER`"
            ));
        }
    }
    Some(expression)
}
