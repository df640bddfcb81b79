//! Where a system is, as far as that tells it from a copy of itself.

use morhub_schemas::config::Scheme;
use morhub_system_adapters::{is_among, project_of};
use std::path::{Path, PathBuf};
use url::Url;

/// A URL without its login and options, in one spelling. A relative path counts from `folder`. A file is named from the
/// folder of the `store`, or else from `folder`, if it is inside that, so that such a folder can be moved whole.
pub fn of(url: &str, folder: &Path, store: Option<&Path>) -> String {
    match split_local(url) {
        Some((scheme, path)) => format!("{scheme}://{}", file(path, folder, store)),
        None => Url::parse(url).map_or_else(|_| without_login(url), |url| server(&url)),
    }
}

/// An address that means the same in any hub's folder.
pub fn absolute(url: &str, folder: &Path) -> String {
    match split_local(url) {
        Some((scheme, path)) => format!("{scheme}://{}", real(&folder.join(path)).display()),
        None => of(url, folder, None),
    }
}

/// Whether an address names a file that is moved or copied with the hub's folder.
pub fn is_inside(address: &str) -> bool {
    split_local(address).is_some_and(|(_, path)| Path::new(path).is_relative())
}

/// The scheme and the path of a URL that names a file or a folder.
fn split_local(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| Scheme::named(scheme).is_some_and(Scheme::is_local))
}

/// A path without links, although its file may not be there.
pub fn real(path: &Path) -> PathBuf {
    let in_real_folder = || {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.to_owned())
}

fn file(path: &str, folder: &Path, store: Option<&Path>) -> String {
    let path = real(&folder.join(path));
    // The store's usual place is a hidden folder inside the one that is moved.
    let around_store = store
        .and_then(Path::parent)
        .and_then(|parent| if parent.ends_with(".morhub") { parent.parent() } else { Some(parent) });
    let inside = around_store.into_iter().chain([folder]).find_map(|root| path.strip_prefix(real(root)).ok());
    inside.unwrap_or(&path).display().to_string()
}

fn server(url: &Url) -> String {
    let (scheme, usual_port) = match Scheme::named(url.scheme()) {
        Some(known @ Scheme::Postgres) => (known.spellings()[0], Some(5432)),
        Some(known @ Scheme::MySql) => (known.spellings()[0], Some(3306)),
        _ => (url.scheme(), url.port_or_known_default()),
    };
    let host = url.host_str().unwrap_or_default().to_lowercase();
    let port = url.port().or(usual_port).map(|port| format!(":{port}")).unwrap_or_default();
    // Without a database's name, PostgreSQL takes the user's.
    let path = match url.path().trim_matches('/') {
        "" if is_postgres(scheme) => url.username(),
        path => path,
    };
    let project = project_of(url.as_str()).map(|project| format!("{project}@")).unwrap_or_default();
    format!(
        "{scheme}://{project}{host}{port}/{path}{}",
        locating_options(scheme, url.query().unwrap_or_default())
    )
}

/// For the forms that only a database's driver reads, such as one with several hosts.
fn without_login(url: &str) -> String {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (scheme, rest) = base.split_once("://").unwrap_or(("", base));
    let place = rest.rsplit('@').next().unwrap_or_default();
    let scheme =
        if Scheme::named(scheme) == Some(Scheme::MySql) { Scheme::MySql.spellings()[0] } else { scheme };
    format!("{scheme}://{place}{}", locating_options(scheme, query))
}

fn is_postgres(scheme: &str) -> bool {
    Scheme::named(scheme) == Some(Scheme::Postgres)
}

/// The options that say where to connect.
fn locating_options(scheme: &str, query: &str) -> String {
    let is_locating = |pair: &&str| {
        let key = pair.split('=').next().unwrap_or_default();
        is_among(key, &["host", "hostaddr", "port", "dbname", "socket", "unix_socket", "socketPath"])
            || (is_postgres(scheme) && is_among(key, &["schema"]))
            || (is_among(key, &["options"])
                && ["search_path", "reference"].iter().any(|word| pair.contains(word)))
    };
    let mut options = Vec::from_iter(query.split('&').filter(is_locating));
    options.sort_unstable();
    if options.is_empty() { String::new() } else { format!("?{}", options.join("&")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_port_database_or_file_make_another_address() {
        let address = |url| of(url, Path::new("/srv/hub"), None);
        for (one, other, is_same) in [
            ("postgres://a:x@db/shop", "postgresql://b:y@DB:5432/shop?sslmode=require", true),
            ("postgres://a@db/shop", "postgres://a@db/shop_copy", false),
            ("postgres://a@db/shop", "postgres://a@db:5433/shop", false),
            ("postgres://a@/shop?host=/run/one", "postgres://a@/shop?host=/run/other", false),
            ("postgres://a:x@one:1,two:2/shop", "postgres://a:y@one:1,two:2/shop", true),
            ("postgres://a@db/shop", "postgres://a@db/shop?options=-c%20search_path%3Danon", false),
            ("postgres://a@db/shop?schema=live", "postgres://a@db/shop?schema=anon", false),
            ("postgres://a@db/shop?schema=live", "postgres://a@db/shop?pgbouncer=true&schema=live", true),
            ("postgres://a.one@eu.pooler.supabase.com/d", "postgres://a.two@eu.pooler.supabase.com/d", false),
            ("postgres://a.one@eu.pooler.supabase.com/d", "postgres://b.one@eu.pooler.supabase.com/d", true),
            ("postgres://a@db/d?options=reference%3Done", "postgres://a@db/d?options=reference%3Dtwo", false),
            ("mysql://a@db/crm", "mysql://a@staging/crm", false),
            ("mysql://a@db/crm", "mariadb://a@db:3306/crm?charset=utf8", true),
            ("mysql://a@/crm?unix_socket=/run/one", "mysql://a@/crm?unix_socket=/run/other", false),
            ("https://api.example?schema=1", "https://api.example?schema=2", true),
            ("https://api.example/v1/?key=1", "https://api.example:443/v1?key=2", true),
            ("https://api.example", "https://sandbox.api.example", false),
            ("sqlite://crm.db", "sqlite:///srv/hub/crm.db", true),
            ("sqlite://crm.db", "sqlite:///tmp/crm.db", false),
        ] {
            assert_eq!(address(one) == address(other), is_same, "{one} and {other}");
        }
        assert_eq!(
            address("postgres://a:secret@one:1,two:2/shop?password=secret"),
            "postgres://one:1,two:2/shop"
        );
        assert_eq!(of("sqlite://crm.db", Path::new("/moved"), None), address("sqlite://crm.db"));
    }
}
