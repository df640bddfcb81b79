//! A database server's URL, taken apart. The drivers' own parsers each refuse forms that psql, mysql or Prisma take.
//! No message repeats any of it but the name of a parameter, since a misread part may be a piece of the password.

use crate::{Error, Result};

const ENCODE: &str = "percent-encode any of `@/?%` in the password";

/// The parameters of Prisma's pool, and a mark that Supabase adds. They mean nothing to any server.
const IGNORED: &[&str] = &[
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "statement_cache_size",
    "pgbouncer",
    "supa",
];

/// It has no `Debug`, which would show the password.
#[derive(Default)]
pub struct ServerUrl {
    pub user: Option<String>,
    pub password: Option<String>,
    /// Names, addresses, or the paths of sockets.
    pub hosts: Vec<String>,
    /// One for each host, or one for all. `None` is the usual port.
    pub ports: Vec<Option<u16>>,
    pub database: Option<String>,
    /// Those that have not been taken yet.
    parameters: Vec<(String, String)>,
}

impl ServerUrl {
    /// As in psql, a parameter such as `host` replaces that part of the URL.
    pub fn parse(url: &str) -> Result<Self> {
        let (login, rest) = split_login(url.split_once("://").map_or(url, |(_, rest)| rest));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (places, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            return Err(Error::Url(format!("it has an `@` after the host; {ENCODE}")));
        }
        let mut url = Self::default();
        for place in places.split(',') {
            let (host, port) = split_port(place);
            url.hosts.push(decode(host)?);
            url.ports.push(port_number(port)?);
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let Some((name, value)) = pair.split_once('=').filter(|(name, _)| is_name(name)) else {
                return Err(Error::Url(format!("a part after its `?` is not NAME=VALUE; {ENCODE}")));
            };
            url.parameters.push((name.to_owned(), decode(value)?));
        }
        if let Some(hosts) = url.take(&["host"]) {
            url.hosts = hosts.split(',').map(str::to_owned).collect();
        }
        url.hosts.retain(|host| !host.is_empty());
        if let Some(ports) = url.take(&["port"]) {
            url.ports = ports.split(',').map(port_number).collect::<Result<_>>()?;
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let given = |part| decode(part).map(|text| Some(text).filter(|text| !text.is_empty()));
        url.user = url.take(&["user"]).or(given(user)?);
        // Only in this spelling does `init` keep it out of the file.
        let passwords = url.parameters.extract_if(.., |(name, _)| name == "password");
        url.password = passwords.last().map(|(_, value)| value).or(given(password)?);
        url.database = url.take(&["dbname"]).or(given(database.trim_end_matches('/'))?);
        Ok(url)
    }

    /// Takes out the parameter that goes by these names. The last one counts, and an empty one is as none.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        let taken = self.parameters.extract_if(.., |(name, _)| is_among(name, names));
        taken.last().map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    /// Takes out a parameter that has one of some values. Each choice lists the words for it.
    pub fn choose<T: Copy>(&mut self, names: &[&str], choices: &[(&[&str], T)]) -> Result<Option<T>> {
        let Some(value) = self.take(names) else { return Ok(None) };
        let chosen = choices.iter().find(|(words, _)| is_among(&value, words));
        chosen.map(|(_, choice)| Some(*choice)).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(words, _)| words[0]));
            Error::Url(format!("`{}` must be `{}`", names[0], words.join("` or `")))
        })
    }

    pub fn flag(&mut self, names: &[&str]) -> Result<Option<bool>> {
        self.choose(names, &[(&["true", "1", "on", "yes"], true), (&["false", "0", "off", "no"], false)])
    }

    /// Refuses parameters that ask for what morhub cannot do. To pass over them would be to do less than was asked.
    pub fn refuse(&mut self, names: &[&str], remedy: &str) -> Result<()> {
        match self.parameters.iter().find(|(name, value)| is_among(name, names) && !value.is_empty()) {
            Some((name, _)) => Err(Error::Url(format!("morhub does not support `{name}`; {remedy}"))),
            None => {
                self.take(names);
                Ok(())
            }
        }
    }

    /// Refuses any parameter that has not been taken, unless it does not matter.
    pub fn finish(&self, ignored: &[&str]) -> Result<()> {
        match self.parameters.iter().find(|(name, _)| !is_among(name, ignored) && !is_among(name, IGNORED)) {
            Some((name, _)) => {
                Err(Error::Url(format!("`{name}` is not a parameter that morhub knows; remove it")))
            }
            None => Ok(()),
        }
    }

    /// The user as the database knows it, and the project that Supabase's pooler reads from `USER.PROJECT`.
    pub fn role_and_project(&self) -> Option<(&str, Option<&str>)> {
        let user = self.user.as_deref()?;
        let is_pooled = self.hosts.iter().any(|host| host.to_lowercase().ends_with(".pooler.supabase.com"));
        match user.rsplit_once('.') {
            Some((role, project)) if is_pooled => Some((role, Some(project))),
            _ => Some((user, None)),
        }
    }
}

/// Clients spell one word as `ssl-mode`, `ssl_mode`, `sslMode` or `sslmode`.
pub fn is_among(word: &str, words: &[&str]) -> bool {
    let plain = |word: &str| word.replace(['-', '_'], "").to_ascii_lowercase();
    words.iter().any(|other| plain(other) == plain(word))
}

/// An `@` in the path or a parameter ends no login, but a password's own `@` or `/` need not be encoded.
fn split_login(rest: &str) -> (&str, &str) {
    let Some((before, after)) = rest.split_once('@') else { return ("", rest) };
    if before.split_once('/').is_some_and(|(start, _)| !start.contains(':') || before.contains('?')) {
        return ("", rest);
    }
    let authority = before.len() + 1 + after.find(['/', '?']).unwrap_or(after.len());
    let end = rest[..authority].rfind('@').unwrap_or(before.len());
    (&rest[..end], &rest[end + 1..])
}

fn split_port(place: &str) -> (&str, &str) {
    match place.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => place.split_once(':').unwrap_or((place, "")),
    }
}

fn port_number(text: &str) -> Result<Option<u16>> {
    let wrong =
        |_| Error::Url(format!("its port is not valid; put an IPv6 address in brackets, and {ENCODE}"));
    (!text.is_empty()).then(|| text.parse().map_err(wrong)).transpose()
}

fn decode(part: &str) -> Result<String> {
    let text = percent_encoding::percent_decode_str(part).decode_utf8();
    text.map(String::from).map_err(|_| Error::Url(format!("it is not UTF-8 once it is decoded; {ENCODE}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_taken_apart() {
        for (url, expected) in [
            ("u:p%40%2F@h:1/d%20b", "u|p@/|h|1|d b"),
            ("u:p@s@h/d/", "u|p@s|h||d"),
            ("u:a/b@h/d", "u|a/b|h||d"),
            ("u:a?b=c@h/d?options=x@y", "u|a?b=c|h||d"),
            ("h:1/d?user=a@b&password=p", "a@b|p|h|1|d"),
            ("u@[::1]:1,[2001:db8::1],h:3/d", "u||::1,2001:db8::1,h|1,,3|d"),
            ("u@%2Frun%2Fpg/d", "u||/run/pg||d"),
            ("u@localhost:1/d?host=/run/pg", "u||/run/pg|1|d"),
            ("/?host=a,b&port=1,2&dbname=d", "||a,b|1,2|d"),
            ("", "||||"),
        ] {
            let url = ServerUrl::parse(&format!("postgres://{url}")).unwrap();
            let ports = url.ports.iter().map(|port| port.map(|port| port.to_string()).unwrap_or_default());
            let hosts = Some(url.hosts.join(","));
            let ports = Some(Vec::from_iter(ports).join(","));
            let parts = [url.user, url.password, hosts, ports, url.database];
            assert_eq!(parts.map(Option::unwrap_or_default).join("|"), expected);
        }
    }

    #[test]
    fn a_mistake_is_named_without_any_piece_of_the_password() {
        for (url, expected) in [
            ("u:secret@secret/secret@h/d", "percent-encode"),
            ("u:secret@secret?secret@h/d", "percent-encode"),
            ("u:secret/secret?secret=@h/d", "percent-encode"),
            ("u:secret%ff@h/d", "percent-encode"),
            ("u:secret@::1/d", "brackets"),
            ("u@h/d?Password=secret", "`Password`"),
            ("u:secret@h/d?colour=secret", "`colour`"),
        ] {
            let error = ServerUrl::parse(url).and_then(|url| url.finish(&[])).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("secret"), "{url}: {error}");
        }
    }

    #[test]
    fn only_the_pooler_of_supabase_reads_a_project_from_the_user() {
        let pooled =
            ServerUrl::parse("postgres.abc:p@aws-0-eu-west-1.pooler.supabase.com:6543/postgres").unwrap();
        assert_eq!(pooled.role_and_project(), Some(("postgres", Some("abc"))));
        assert_eq!(ServerUrl::parse("ana.berg@h/d").unwrap().role_and_project(), Some(("ana.berg", None)));
    }
}
