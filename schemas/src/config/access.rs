//! The keys that only a REST API or a folder of CSV files has.

use super::Scheme;
use super::keys;
use super::reader::{Node, Table};
use crate::model::Charset;
use indexmap::IndexMap;
use serde::Serialize;

pub(super) const DECIMAL_MARKS: [(&str, char); 2] = [(".", '.'), (",", ',')];
/// With [`Endpoint::put`] for each.
pub(super) const UPDATES: [(&str, bool); 2] = [("patch", false), ("put", true)];

/// What a system is, and how it is spoken to. Secrets still have their `${NAME}`s.
#[derive(Clone, Debug)]
pub enum Access {
    Database,
    Rest(Api),
    Csv(Files),
}

#[derive(Clone, Debug)]
pub struct Api {
    pub headers: IndexMap<String, String>,
    pub oauth: Option<Oauth>,
    /// The least milliseconds from one request to the next.
    pub spacing: f64,
    pub timeout: i64,
    /// For how many milliseconds after a write a read may still show what was there before.
    pub read_lag: i64,
}

#[derive(Clone, Debug)]
pub struct Oauth {
    pub url: String,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Files {
    pub encoding: Charset,
    /// The decimal mark, where it is not left to be seen from the numbers.
    pub decimal: Option<char>,
}

/// How one type is listed and written in a REST API.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Endpoint {
    /// Where the list is in a reply.
    pub items: Option<String>,
    /// Where the row is in a reply about one.
    pub item: Option<String>,
    pub page: Option<Paging>,
    /// An update sends the whole row with PUT.
    pub put: bool,
    /// The field that gets the canonical ID.
    pub record: Option<String>,
    /// A total in a listing is not the number of its rows.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub ignores_total: bool,
    /// A listing without a next page has all rows, however many those are.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub is_unpaged: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Paging {
    pub param: Option<String>,
    /// Where the next page's cursor or URL is in a reply. Without it, `param` counts up from `start`.
    pub next: Option<String>,
    pub start: Option<u64>,
}

impl Access {
    /// By its URL; or, if the environment has yet to supply that, by the `path` of a map.
    pub(super) fn read(table: &mut Table, url: &str, path: Option<&str>) -> Self {
        let is_from_environment = url.starts_with("${") || !url.contains("://");
        match (Scheme::split(url), path) {
            (Some((Scheme::Http, _)), _) => Self::Rest(read_api(table)),
            (Some((Scheme::Csv, _)), _) => Self::Csv(read_files(table)),
            (None, Some(path)) if is_from_environment && path.starts_with('/') => Self::Rest(read_api(table)),
            (None, Some(_)) if is_from_environment => Self::Csv(read_files(table)),
            (Some((Scheme::Sqlite | Scheme::Postgres | Scheme::MySql, _)) | None, _) => Self::Database,
        }
    }

    /// How its URL may begin.
    pub fn schemes(&self) -> Vec<&'static str> {
        Scheme::spellings_of(match self {
            Self::Database => &Scheme::DATABASES,
            Self::Rest(_) => &[Scheme::Http],
            Self::Csv(_) => &[Scheme::Csv],
        })
    }
}

fn read_api(table: &mut Table) -> Api {
    let header = |node: Node| Some((node.key.to_owned(), node.string()?));
    Api {
        headers: table.get(keys::system::HEADERS).iter().flat_map(Node::entries).filter_map(header).collect(),
        oauth: table.get(keys::system::OAUTH).and_then(|node| {
            let mut table = node.table()?;
            let [url, client_id, client_secret] =
                [keys::oauth::URL, keys::oauth::CLIENT_ID, keys::oauth::CLIENT_SECRET]
                    .map(|key| table.get(key)?.string());
            let scope = table.get(keys::oauth::SCOPE).and_then(|scope| scope.string());
            table.finish();
            Some(Oauth { url: url?, client_id: client_id?, client_secret: client_secret?, scope })
        }),
        spacing: table.get(keys::system::RATE).and_then(|node| read_rate(&node)).unwrap_or(0.0),
        timeout: table.get(keys::system::TIMEOUT).and_then(|span| span.millis()).unwrap_or(30_000),
        read_lag: table.get(keys::system::READ_LAG).and_then(|span| span.millis_or_zero()).unwrap_or(30_000),
    }
}

fn read_rate(node: &Node) -> Option<f64> {
    let text = node.string()?;
    let spacing = text.split_once('/').and_then(|(count, span)| {
        let millis = crate::model::parse_span(span.trim())
            .or_else(|_| crate::model::parse_span(&format!("1{}", span.trim())))
            .ok()?;
        Some(millis as f64 / f64::from(count.trim().parse::<std::num::NonZeroU32>().ok()?.get()))
    });
    if spacing.is_none() {
        node.wrong("expected a number of requests and a span of time, like \"100/10s\"");
    }
    spacing
}

fn read_files(table: &mut Table) -> Files {
    let charset = |node: Node| Charset::named(&node.string()?).map_err(|cause| node.wrong(cause)).ok();
    Files {
        encoding: table.get(keys::system::ENCODING).and_then(charset).unwrap_or_default(),
        decimal: table.get(keys::system::DECIMAL).and_then(|mark| mark.choice("decimal mark", DECIMAL_MARKS)),
    }
}

pub(super) fn read_endpoint(table: &mut Table) -> Endpoint {
    let page = table.get(keys::map::PAGE);
    let is_unpaged = page.as_ref().is_some_and(|node| node.is_false());
    let page = page.and_then(|node| {
        if is_unpaged {
            return None;
        }
        let mut table = node.table()?;
        let [param, next] = [keys::page::PARAM, keys::page::NEXT].map(|key| table.get(key)?.string());
        let start = table
            .get(keys::page::START)
            .and_then(|start| start.number("a whole number", |n| n >= 0.0 && n.fract() == 0.0));
        table.finish();
        if param.is_none() && next.is_none() {
            node.wrong("give `param`, `next` or both");
        }
        Some(Paging { param, next, start: start.map(|start| start as u64) })
    });
    Endpoint {
        items: table.get(keys::map::ITEMS).and_then(|path| path.string()),
        item: table.get(keys::map::ITEM).and_then(|path| path.string()),
        page,
        put: table.get(keys::map::UPDATE).and_then(|how| how.choice("choice", UPDATES)).unwrap_or(false),
        record: table.get(keys::map::RECORD).and_then(|field| field.string()),
        ignores_total: table.get(keys::map::TOTAL).and_then(|flag| flag.boolean()) == Some(false),
        is_unpaged,
    }
}
