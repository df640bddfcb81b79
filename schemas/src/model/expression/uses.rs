//! What an expression refers to. minijinja looks up a function, filter or test only when it gets there with data, and
//! its own list of names leaves out whatever is sliced.

use super::limits::MAX_ARGUMENTS;
use crate::model::suggest;
use minijinja::machinery::ast::{CallArg, Expr};
use std::collections::BTreeSet;

/// minijinja has no way to list what it has built in, so a test compares these with it.
const FUNCTIONS: &str = "debug dict namespace range";
const FILTERS: &str = "abs attr batch bool capitalize chain count d default dictsort e escape first float format groupby \
    indent int items join last length lines list lower map max min pprint reject rejectattr replace reverse round safe \
    select selectattr slice sort split string sum title trim unique upper zip";
const TESTS: &str = "!= < <= == > >= boolean defined divisibleby endingwith eq equalto escaped even false filter float ge \
    greaterthan gt in int integer iterable le lessthan lower lt mapping ne none number odd safe sameas sequence \
    startingwith string test true undefined upper";

#[derive(Default)]
pub struct Uses {
    pub names: BTreeSet<String>,
    /// Each `name.attribute`.
    pub attributes: BTreeSet<(String, String)>,
    /// Those, and each `name['key']`.
    pub members: BTreeSet<(String, String)>,
    /// The names that are used in any other way.
    pub wholes: BTreeSet<String>,
    pub mistakes: BTreeSet<String>,
}

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

fn operand<'e, 's>(argument: &'e CallArg<'s>) -> &'e Expr<'s> {
    match argument {
        CallArg::Pos(value)
        | CallArg::Kwarg(_, value)
        | CallArg::PosSplat(value)
        | CallArg::KwargSplat(value) => value,
    }
}

impl Uses {
    pub fn of(expression: &Expr) -> Self {
        let mut uses = Self::default();
        uses.visit(expression);
        uses
    }

    fn visit(&mut self, expression: &Expr) {
        match expression {
            Expr::Const(_) => {}
            Expr::Var(name) => {
                self.names.insert(name.id.to_owned());
                self.wholes.insert(name.id.to_owned());
            }
            Expr::UnaryOp(it) => self.visit(&it.expr),
            Expr::BinOp(it) => self.visit_all([&it.left, &it.right]),
            Expr::Compare(it) => self.visit_all(it.ops.iter().map(|op| &op.expr).chain([&it.expr])),
            Expr::IfExpr(it) => self.visit_all(it.false_expr.iter().chain([&it.test_expr, &it.true_expr])),
            Expr::Slice(it) => {
                self.visit_all([&it.start, &it.stop, &it.step].into_iter().flatten().chain([&it.expr]))
            }
            Expr::GetItem(it) => match (&it.expr, &it.subscript_expr) {
                (Expr::Var(name), Expr::Const(key)) if let Some(key) = key.value.as_str() => {
                    self.note_member(name.id, key)
                }
                _ => self.visit_all([&it.expr, &it.subscript_expr]),
            },
            Expr::List(it) => self.visit_all(&it.items),
            Expr::Tuple(it) => self.visit_all(&it.items),
            Expr::Map(it) => self.visit_all(it.keys.iter().chain(&it.values)),
            Expr::GetAttr(it) => match &it.expr {
                Expr::Var(name) => {
                    self.attributes.insert((name.id.to_owned(), it.name.to_owned()));
                    self.note_member(name.id, it.name);
                }
                other => self.visit(other),
            },
            Expr::Filter(it) => {
                self.check_filter(it.name, &it.args);
                self.visit_all(it.args.iter().map(operand).chain(&it.expr));
            }
            Expr::Test(it) => {
                self.check("test", it.name, TESTS);
                self.visit_all(it.args.iter().map(operand).chain([&it.expr]));
            }
            Expr::Call(it) => {
                self.check_call(&it.expr);
                self.visit_all(it.args.iter().map(operand));
            }
        }
    }

    fn note_member(&mut self, name: &str, member: &str) {
        self.names.insert(name.to_owned());
        self.members.insert((name.to_owned(), member.to_owned()));
    }

    fn visit_all<'e, 's: 'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr<'s>>) {
        expressions.into_iter().for_each(|expression| self.visit(expression));
    }

    fn check(&mut self, what: &str, name: &str, known: &str) {
        if has(known, name) {
            return;
        }
        let advice = if has(FILTERS, name) {
            format!("it is a filter, so write `VALUE | {name}`")
        } else if has(TESTS, name) {
            format!("it is a test, so write `VALUE is {name}`")
        } else if known.is_empty() {
            format!("values have only filters, as in `VALUE | trim`; {}", suggest(name, FILTERS.split(' ')))
        } else {
            suggest(name, known.split(' '))
        };
        self.mistakes.insert(format!("unknown {what} {name:?}; {advice}"));
    }

    /// Some filters are given the name of another filter, or of a test, as text.
    fn check_filter(&mut self, name: &str, arguments: &[CallArg]) {
        if arguments.len() > MAX_ARGUMENTS {
            self.mistakes.insert(format!("`{name}` is given more than {MAX_ARGUMENTS} arguments"));
            return;
        }
        self.check("filter", name, FILTERS);
        let text = |at: usize| match arguments.get(at)? {
            CallArg::Pos(Expr::Const(constant)) => constant.value.as_str(),
            _ => None,
        };
        match (name, text(0), text(1)) {
            ("map", Some(filter), _) => self.check_filter(filter, &arguments[1..]),
            ("select" | "reject", Some(test), _) | ("selectattr" | "rejectattr", _, Some(test)) => {
                self.check("test", test, TESTS)
            }
            _ => {}
        }
    }

    fn check_call(&mut self, callee: &Expr) {
        match callee {
            Expr::Var(function) => self.check("function", function.id, FUNCTIONS),
            Expr::GetAttr(method) => {
                self.check("method", method.name, "");
                self.visit(&method.expr);
            }
            other => {
                self.mistakes
                    .insert("only a function can be called; an operator may be missing before a `(`".into());
                self.visit(other);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::expression::ENVIRONMENT;

    #[test]
    fn the_lists_are_what_minijinja_has() {
        let shown = format!("{:?}", *ENVIRONMENT);
        for (title, list) in [("filters", FILTERS), ("tests", TESTS)] {
            let listed = format!("{title}: {:?}", Vec::from_iter(list.split(' ')));
            assert!(shown.contains(&listed), "{listed} is not in {shown}");
        }
        assert!(ENVIRONMENT.globals().map(|(name, _)| name).eq(FUNCTIONS.split(' ')));
    }
}
