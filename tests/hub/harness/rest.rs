//! A REST API over the tables of a SQLite file, which a test can make misbehave.

use rusqlite::types::Value as Sql;
use rusqlite::{Connection, params_from_iter};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

impl Response {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, body, headers: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

/// Is given each request, and the way to answer it properly. With `None` the connection is dropped.
type Conduct = Box<dyn FnMut(&Request, &dyn Fn() -> Response) -> Option<Response> + Send>;

pub struct Server {
    pub url: String,
    file: PathBuf,
    conduct: Mutex<Conduct>,
    requests: Mutex<Vec<Request>>,
}

impl Server {
    pub fn start(file: PathBuf) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, conduct): (_, Conduct) =
            (format!("http://{}", listener.local_addr().unwrap()), Box::new(|_, proper| Some(proper())));
        let server = Arc::new(Self { url, file, conduct: Mutex::new(conduct), requests: Mutex::default() });
        let shared = server.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = shared.serve(stream)));
        server
    }

    pub fn behave(
        &self,
        conduct: impl FnMut(&Request, &dyn Fn() -> Response) -> Option<Response> + Send + 'static,
    ) {
        *self.conduct.lock().unwrap() = Box::new(conduct);
    }

    pub fn behave_well(&self) {
        self.behave(|_, proper| Some(proper()));
    }

    /// The requests with this method so far.
    pub fn had(&self, method: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.method == method).cloned().collect()
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let head =
            Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let (method, target) = head.first()?.rsplit_once(' ')?.0.split_once(' ')?;
        let url = reqwest::Url::parse(&format!("{}{target}", self.url)).ok()?;
        let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
        let headers =
            BTreeMap::from_iter(headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        let body = std::io::read_to_string(reader.take(length)).ok()?;
        let request = Request {
            method: method.into(),
            path: url.path().into(),
            query: url.query_pairs().into_owned().collect(),
            headers,
            body,
        };
        self.requests.lock().unwrap().push(request.clone());
        let proper = || {
            self.answer(&request).unwrap_or_else(|error| {
                Response::new(
                    if error.to_string().contains("UNIQUE") { 409 } else { 422 },
                    error.to_string().into(),
                )
            })
        };
        let Response { status, headers, body } = self.conduct.lock().unwrap()(&request, &proper)?;
        let (headers, body) = (
            String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"))),
            body.to_string(),
        );
        stream
            .write_all(
                format!(
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}",
                    body.len()
                )
                .as_bytes(),
            )
            .ok()
    }

    /// A listing has `size` rows to a page, which is chosen by its number or by the ID that it comes `after`.
    fn answer(&self, request: &Request) -> rusqlite::Result<Response> {
        let db = Connection::open(&self.file)?;
        db.execute_batch("pragma busy_timeout = 60000; pragma synchronous = off")?;
        let (table, id) = request.path[1..].split_once('/').unwrap_or((&request.path[1..], ""));
        let number =
            |name: &str, default: i64| request.query.get(name).map_or(default, |text| text.parse().unwrap());
        let find = |id: &str| {
            Ok::<_, rusqlite::Error>(
                rows(&db, &format!("select * from {table} where id = ?"), [Sql::Text(id.into())])?.pop(),
            )
        };
        let tag = |row: &Value| format!("\"{}\"", morhub_schemas::Digest::of(row));
        let given: Map<String, Value> = serde_json::from_str(&request.body).unwrap_or_default();
        let (names, values) = (Vec::from_iter(given.keys().cloned()), given.values().map(stored));
        match (&*request.method, find(id)?) {
            ("GET", _) if id.is_empty() => {
                let (size, page, order) = (
                    number("size", 20),
                    number("page", 1),
                    request.query.get("order").map_or("id", String::as_str),
                );
                let sql = format!(
                    "select * from {table} where id > {} order by {order} limit {size} offset {}",
                    number("after", i64::MIN),
                    (page - 1) * size
                );
                let found = rows(&db, &sql, [])?;
                let next = format!("</{table}?size={size}&order={order}&page={}>; rel=\"next\"", page + 1);
                let is_full = found.len() as i64 == size;
                let response = Response::new(200, found.into());
                Ok(if is_full {
                    response.with("Link", format!("</{table}>; rel=first, {next}"))
                } else {
                    response
                })
            }
            ("POST", _) => {
                let sql = format!(
                    "insert into {table} ({}) values ({})",
                    names.join(", "),
                    vec!["?"; names.len()].join(", ")
                );
                db.execute(&sql, params_from_iter(values))?;
                Ok(Response::new(201, find(&db.last_insert_rowid().to_string())?.into()))
            }
            (_, None) => Ok(Response::new(404, json!({}))),
            ("GET", Some(row)) => Ok(Response::new(200, row.clone()).with("ETag", tag(&row))),
            (_, Some(row)) if request.headers.get("if-match").is_some_and(|known| *known != tag(&row)) => {
                Ok(Response::new(412, json!({})))
            }
            ("DELETE", _) => db
                .execute(&format!("delete from {table} where id = ?"), [id])
                .map(|_| Response::new(200, json!({}))),
            (method, Some(row)) => {
                let dropped = row
                    .as_object()
                    .unwrap()
                    .keys()
                    .filter(|name| method == "PUT" && !given.contains_key(*name));
                let set = Vec::from_iter(
                    names
                        .iter()
                        .map(|name| format!("{name} = ?"))
                        .chain(dropped.map(|name| format!("{name} = null"))),
                );
                db.execute(
                    &format!("update {table} set {} where id = ?", set.join(", ")),
                    params_from_iter(values.chain([Sql::Text(id.into())])),
                )?;
                Ok(Response::new(200, find(id)?.into()))
            }
        }
    }
}

fn stored(value: &Value) -> Sql {
    match value {
        Value::Null => Sql::Null,
        other => other
            .as_i64()
            .map_or_else(|| Sql::Text(morhub_schemas::text_of(&other.clone().into())), Sql::Integer),
    }
}

/// Text that spells a JSON object or list is shown as one.
fn rows<const N: usize>(db: &Connection, sql: &str, params: [Sql; N]) -> rusqlite::Result<Vec<Value>> {
    let mut statement = db.prepare(sql)?;
    let names = Vec::from_iter(statement.column_names().map(str::to_owned));
    let shown = |value| match value {
        Sql::Integer(number) => json!(number),
        Sql::Real(number) => json!(number),
        Sql::Text(text) => serde_json::from_str(&text)
            .ok()
            .filter(|json: &Value| json.is_object() || json.is_array())
            .unwrap_or(json!(text)),
        Sql::Null | Sql::Blob(_) => Value::Null,
    };
    statement
        .query_map(params_from_iter(params), |row| {
            names.iter().map(|name| Ok((name.clone(), shown(row.get(&**name)?)))).collect()
        })?
        .collect()
}
