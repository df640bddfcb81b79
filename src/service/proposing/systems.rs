//! Opens the systems that `init` is given, and keeps their passwords out of the file.

use crate::failure::{Failure, Result};
use morhub_schemas::MASTER;
use morhub_schemas::config::{Scheme, check_name, check_url, expand};
use morhub_system_adapters::{self as adapters, Connector};
use std::path::Path;

pub struct System {
    pub name: String,
    /// As it goes into the file.
    pub url: String,
    /// The variable that stands for its password.
    pub secret: Option<String>,
    pub db: Box<dyn Connector>,
}

/// The URL with `${variable}` in place of its password, if it has one.
fn without_password(url: &str, variable: &str) -> Option<String> {
    let (scheme, rest) =
        url.split_once("://").filter(|(scheme, _)| Scheme::named(scheme) != Some(Scheme::Sqlite))?;
    let in_login = || {
        let (login, place) = rest.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        Some((format!("{user}:"), password, format!("@{place}")))
    };
    let in_query = || {
        let (at, name) = rest.match_indices("password=").find(|(at, _)| rest[..*at].ends_with(['?', '&']))?;
        let before = &rest[..at];
        let after = &rest[at + name.len()..];
        let end = after.find('&').unwrap_or(after.len());
        Some((format!("{before}password="), &after[..end], after[end..].to_owned()))
    };
    let (before, _, after) =
        in_query().or_else(in_login).filter(|(_, password, _)| !password.starts_with("${"))?;
    Some(format!("{scheme}://{before}${{{variable}}}{after}"))
}

fn open(argument: &str, elsewhere: bool) -> Result<System> {
    let (name, url) = argument
        .split_once('=')
        .filter(|(name, _)| !name.contains("://"))
        .ok_or_else(|| Failure::Usage("give each system as NAME=URL, like crm=sqlite://crm.db".into()))?;
    check_name(name).map_err(Failure::Usage)?;
    let wrong = |cause: String| Failure::Usage(format!("{name}: {cause}"));
    if name == MASTER {
        return Err(wrong("that is the hub's own name; choose another".into()));
    }
    let whole = expand(url, |variable| std::env::var(variable).ok()).map_err(wrong)?;
    check_url(&whole, &Scheme::spellings_of(&Scheme::DATABASES))
        .map_err(|cause| wrong(cause + "; only a database has a schema to read"))?;
    let db = adapters::connect(&whole, Path::new("."))
        .map_err(|error| Failure::Failed(format!("{name}: {error}")))?;
    let variable = format!("{}_PASSWORD", name.to_uppercase().replace('-', "_"));
    let (url, secret) = match (without_password(url, &variable), Scheme::sqlite_path(url)) {
        (Some(url), _) => (url, Some(variable)),
        // In the file, a path counts from the file's folder.
        (_, Some(path)) if elsewhere => (format!("sqlite://{}", std::path::absolute(path)?.display()), None),
        _ => (url.to_owned(), None),
    };
    Ok(System { name: name.to_owned(), url, secret, db })
}

/// Each is given as `NAME=URL`, and goes into `file`.
pub fn open_all(arguments: &[String], file: &Path) -> Result<Vec<System>> {
    let elsewhere = std::path::absolute(file)?.parent() != Some(&std::env::current_dir()?);
    let mut systems = Vec::<System>::new();
    for argument in arguments {
        let system = open(argument, elsewhere)?;
        if systems.iter().any(|other| other.name == system.name) {
            return Err(Failure::Usage(format!("the name {} is given twice", system.name)));
        }
        systems.push(system);
    }
    Ok(systems)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_password_is_taken_out_wherever_it_stands() {
        for (url, expected) in [
            ("postgres://u:p@ss@h/d?sslmode=disable", Some("postgres://u:${P}@h/d?sslmode=disable")),
            ("postgres://h/d?user=u&password=p&x=1", Some("postgres://h/d?user=u&password=${P}&x=1")),
            ("postgres://u:p@h/d?sslpassword=", Some("postgres://u:${P}@h/d?sslpassword=")),
            ("postgres://h/d?password=p&sslpassword=", Some("postgres://h/d?password=${P}&sslpassword=")),
            ("mariadb://u:p@h/d", Some("mariadb://u:${P}@h/d")),
            ("mysql://u:${OWN}@h/d", None),
            ("mysql://u@h:3306/d", None),
            ("sqlite://a:b@c.db", None),
        ] {
            assert_eq!(super::without_password(url, "P").as_deref(), expected);
        }
    }
}
