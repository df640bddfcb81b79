//! The minijinja expressions of `read`, `write` and `insert`.

mod limits;
mod uses;

use crate::model::{Value, encode_bytes};
use minijinja::machinery::{Span, Token, parse_expr};
use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use std::fmt;
use std::sync::{Arc, LazyLock};
use uses::Uses;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    // NULL is undefined: it may be tested, but never becomes text.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(1_000_000));
    environment.set_unknown_method_callback(|_, value, method, _| match method {
        DEFINED if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        DEFINED => Ok(value.clone()),
        _ => Err(ErrorKind::UnknownMethod.into()),
    });
    environment
});

/// A method that fails on NULL and passes anything else on.
const DEFINED: &str = "morhub_defined";
const KEYWORDS: [&str; 13] =
    ["and", "or", "not", "in", "is", "if", "else", "true", "false", "none", "True", "False", "None"];

/// The expression with a check before each subscript, since minijinja slices NULL into an empty list.
fn guard_subscripts(source: &str, tokens: &[(Token, Span)]) -> String {
    let mut guarded = source.to_owned();
    for pair in tokens.windows(2).rev() {
        match pair {
            [(Token::Ident(name), _), _] if KEYWORDS.contains(name) => {}
            [(Token::Ident(_) | Token::ParenClose | Token::BracketClose, _), (Token::BracketOpen, span)] => {
                guarded.insert_str(span.start_offset as usize, &format!(".{DEFINED}()"));
            }
            _ => {}
        }
    }
    guarded
}

#[derive(Clone)]
pub struct Expression {
    source: String,
    names: Vec<String>,
    attributes: Vec<(String, String)>,
    members: Vec<(String, String)>,
    wholes: Vec<String>,
    compiled: Arc<minijinja::Expression<'static, 'static>>,
}

/// What a name stands for in an expression.
pub enum Operand {
    Value(Value),
    /// Prints with every digit and refuses arithmetic, which would be done in floats.
    Decimal(String),
    /// Some columns of a joined row, by name.
    Row(Vec<(String, Operand)>),
}

impl Operand {
    /// It and all that is in it, each with the name by which a message would call it.
    fn parts(&self, name: &str) -> Vec<(String, &Self)> {
        match self {
            Self::Row(columns) => {
                columns.iter().map(|(column, part)| (format!("{name}.{column}"), part)).collect()
            }
            _ => vec![(name.to_owned(), self)],
        }
    }

    fn to_jinja(&self) -> minijinja::Value {
        match self {
            Self::Value(Value::Null) => minijinja::Value::UNDEFINED,
            Self::Value(value) => to_jinja(value),
            Self::Decimal(digits) => minijinja::Value::from_object(Digits(digits.clone())),
            Self::Row(columns) => minijinja::Value::from_pairs(
                columns.iter().map(|(name, column)| (name.as_str(), column.to_jinja())),
            ),
        }
    }
}

impl Expression {
    /// Finds every mistake that does not depend on what its names stand for.
    pub fn compile(source: &str) -> Result<Self, Vec<String>> {
        let tokens = limits::tokens(source).map_err(|cause| vec![cause])?;
        let invalid = |error| vec![explain(error)];
        let Uses { names, attributes, members, wholes, mistakes } =
            Uses::of(&parse_expr(source).map_err(invalid)?);
        if !mistakes.is_empty() {
            return Err(Vec::from_iter(mistakes));
        }
        let compiled =
            ENVIRONMENT.compile_expression_owned(guard_subscripts(source, &tokens)).map_err(invalid)?;
        Ok(Self {
            source: source.to_owned(),
            names: Vec::from_iter(names),
            attributes: Vec::from_iter(attributes),
            members: Vec::from_iter(members),
            wholes: Vec::from_iter(wholes),
            compiled: Arc::new(compiled),
        })
    }

    /// Each `name.attribute` in it.
    pub fn attributes(&self) -> &[(String, String)] {
        &self.attributes
    }

    /// What follows `name` in each `name.member` and `name['member']`, sorted.
    pub fn members_of(&self, name: &str) -> impl Iterator<Item = &String> {
        self.members.iter().filter(move |(owner, _)| owner == name).map(|(_, member)| member)
    }

    /// Whether it uses `name` in any other way than those two.
    pub fn uses_whole(&self, name: &str) -> bool {
        self.wholes.iter().any(|whole| whole == name)
    }

    /// The columns or properties that it uses, sorted.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether it gives something true. A comparison with NULL is false.
    pub fn holds(&self, operands: Vec<Operand>) -> Result<bool, String> {
        self.evaluate(operands).map(|value| to_jinja(&value).is_true())
    }

    /// Runs it with one operand for each of [`Self::names`].
    pub fn evaluate(&self, operands: Vec<Operand>) -> Result<Value, String> {
        let named = || self.names.iter().map(String::as_str).zip(&operands);
        let context = minijinja::Value::from_pairs(named().map(|(name, operand)| (name, operand.to_jinja())));
        match self.compiled.eval(context) {
            Ok(result) => from_jinja(&result),
            Err(error) => Err(blame(error, &Vec::from_iter(named().flat_map(|(name, it)| it.parts(name))))),
        }
        .map_err(|cause| format!("`{}` failed: {cause}", self.source))
    }
}

/// Explains a failure by the operands that are likely to have caused it.
fn blame(error: minijinja::Error, operands: &[(String, &Operand)]) -> String {
    let nulls = operands.iter().filter(|(_, operand)| matches!(operand, Operand::Value(Value::Null)));
    let nulls = Vec::from_iter(nulls.map(|(name, _)| name.as_str()));
    if !nulls.is_empty() {
        let nulls = nulls.join(" and ");
        return format!("{}, and {nulls} is NULL; guard it with `default(…)` or `if`", explain(error));
    }
    match operands.iter().find(|(_, operand)| matches!(operand, Operand::Decimal(_))) {
        Some((name, _)) if error.to_string().contains("plain object") => format!(
            "{name} is a decimal, and arithmetic could lose its digits; write `{name} | string | float` to accept that"
        ),
        _ => explain(error),
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl serde::Serialize for Expression {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.source)
    }
}

#[derive(Debug)]
struct Digits(String);

impl Object for Digits {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn explain(error: minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}

fn to_jinja(value: &Value) -> minijinja::Value {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Into::into),
        Value::Array(items) => items.iter().map(to_jinja).collect(),
        Value::Object(map) => {
            minijinja::Value::from_pairs(map.iter().map(|(key, item)| (key.clone(), to_jinja(item))))
        }
    }
}

fn from_jinja(value: &minijinja::Value) -> Result<Value, String> {
    Ok(match value.kind() {
        ValueKind::Undefined | ValueKind::None => Value::Null,
        ValueKind::Bool => Value::Bool(value.is_true()),
        ValueKind::Number => {
            Value::Number(value.to_string().parse().map_err(|_| format!("it gives {value}"))?)
        }
        ValueKind::Bytes => encode_bytes(value.as_bytes().unwrap_or_default()),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter().map_err(explain)?.map(|item| from_jinja(&item)).collect::<Result<_, _>>()?
        }
        ValueKind::Map => {
            let entry = |key: minijinja::Value| {
                Ok((key.to_string(), from_jinja(&value.get_item(&key).map_err(explain)?)?))
            };
            Value::Object(value.try_iter().map_err(explain)?.map(entry).collect::<Result<_, String>>()?)
        }
        _ => Value::String(value.to_string()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    fn run(source: &str, operands: Vec<Operand>) -> Result<Value, String> {
        Expression::compile(source).unwrap().evaluate(operands)
    }

    fn mistakes(source: &str) -> String {
        Expression::compile(source).unwrap_err().join("\n")
    }

    #[test]
    fn whatever_is_unknown_is_found_without_data() {
        for (source, expected) in [
            ("now()", "unknown function \"now\"; expected one of: debug, dict"),
            ("a if true else [{'k': b[:rnge(2)]}]", "unknown function \"rnge\"; did you mean `range`?"),
            ("upper(a)", "write `VALUE | upper`"),
            ("a | default(value=b | uper)", "unknown filter \"uper\"; did you mean `upper`?"),
            ("a is not numbr", "unknown test \"numbr\"; did you mean `number`?"),
            ("a | odd", "write `VALUE is odd`"),
            ("a.lower()", "unknown method \"lower\"; it is a filter"),
            ("a.strip()", "unknown method \"strip\""),
            ("a | map('trimm')", "unknown filter \"trimm\""),
            ("a | map('select', 'od')", "unknown test \"od\""),
            ("a | rejectattr('x', 'nome')", "unknown test \"nome\""),
            ("(a ~ b)(c)", "only a function can be called"),
            ("a }} b", "syntax error"),
            ("{{ a }}", "syntax error"),
        ] {
            assert!(mistakes(source).contains(expected), "{source}: {}", mistakes(source));
        }
        assert_eq!(mistakes("x(a) | y | y is z").lines().count(), 3);
        let known = "range(3) | map('string') | select('!=', '1') | join ~ {'a': {'b': 3}}.a.b";
        assert_eq!(run(known, Vec::new()), Ok(json!("023")));
    }

    #[test]
    fn a_long_or_deep_expression_runs_up_to_the_limits_and_is_refused_past_them() {
        let chains = [
            ("", "|trim"),
            ("", "~a"),
            ("", " or a"),
            ("", "[0]"),
            ("", ".b"),
            ("", " is string"),
            ("", " if a"),
            ("a if a else ", ""),
            ("not ", ""),
            ("-", ""),
        ];
        let nests = [("(", ")"), ("[", "]"), ("{1:", "}"), ("a|d(", ")"), ("a[", "]")];
        for (shapes, limit) in [(&chains[..], limits::MAX_OPERATORS), (&nests[..], limits::MAX_NESTING)] {
            for (before, after) in shapes {
                let source = |count| format!("{}a{}", before.repeat(count), after.repeat(count));
                run(&source(limit), vec![Operand::Value(json!("x"))]).ok();
                assert!(
                    mistakes(&source(limit + 1)).contains(&format!("more than {limit}")),
                    "{before}{after}"
                );
                assert!(mistakes(&source(100_000)).contains("over 64 KiB"));
            }
        }
        let mapped = |count: usize| format!("a | map({}'trim')", "'map', ".repeat(count - 1));
        assert!(run(&mapped(limits::MAX_ARGUMENTS), vec![Operand::Value(json!("x"))]).is_ok());
        assert!(mistakes(&mapped(2000)).contains("more than 100 arguments"));
        assert_eq!(run(&format!("1 in [{}1]", "'x', ".repeat(5000)), Vec::new()), Ok(json!(true)));
    }

    #[test]
    fn null_never_becomes_text() {
        let names = || vec![Operand::Value(json!("Ann")), Operand::Value(Value::Null)];
        assert!(run("first ~ ' ' ~ last", names()).unwrap_err().contains("last is NULL"));
        assert!(run("first ~ (last | upper)", names()).is_err());
        assert_eq!(run("first ~ (last | default(''))", names()), Ok(json!("Ann")));
        assert_eq!(run("last if last else first", names()), Ok(json!("Ann")));
        assert_eq!(run("last", vec![Operand::Value(Value::Null)]), Ok(Value::Null));
    }

    #[test]
    fn a_slice_sees_its_operand_and_refuses_null() {
        let source =
            "'A-' ~ (id | split('-') | list)[1:] | join if id is not none and id not in ['x'] else ålder[:1]";
        assert_eq!(Expression::compile(source).unwrap().names(), ["id", "ålder"]);
        assert_eq!(run("'Å' ~ id[-2:]", vec![Operand::Value(json!("abc"))]), Ok(json!("Åbc")));
        assert!(run("'A-' ~ id[-2:]", vec![Operand::Value(Value::Null)]).is_err());
        assert_eq!(run("id[:2] if id else 'none'", vec![Operand::Value(Value::Null)]), Ok(json!("none")));
    }

    #[test]
    fn a_joined_row_has_columns_that_can_be_null() {
        let expression = Expression::compile("meta['a-b'] ~ meta.last ~ other[0]").unwrap();
        assert_eq!(Vec::from_iter(expression.members_of("meta")), ["a-b", "last"]);
        assert!(!expression.uses_whole("meta") && expression.uses_whole("other"));
        let operands = |last: Value| {
            let columns =
                vec![("a-b".into(), Operand::Value(json!("x"))), ("last".into(), Operand::Value(last))];
            vec![Operand::Row(columns), Operand::Value(json!("z"))]
        };
        assert_eq!(expression.evaluate(operands(json!("y"))), Ok(json!("xyz")));
        assert!(expression.evaluate(operands(Value::Null)).unwrap_err().contains("meta.last is NULL"));
    }

    #[test]
    fn numbers_keep_their_digits() {
        let total = || vec![Operand::Decimal("12345678901234567.89".into())];
        assert_eq!(run("total ~ ' kr'", total()), Ok(json!("12345678901234567.89 kr")));
        assert!(run("total * 100", total()).is_err());
        assert_eq!(
            run("n + 1", vec![Operand::Value(json!(9007199254740992_i64))]),
            Ok(json!(9007199254740993_i64))
        );
    }
}
