//! The kinds of place that the URL of a system or of the store can name.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Sqlite,
    Postgres,
    MySql,
    Http,
    Csv,
}

impl Scheme {
    pub const ALL: [Self; 5] = [Self::Sqlite, Self::Postgres, Self::MySql, Self::Http, Self::Csv];
    pub const DATABASES: [Self; 3] = [Self::Sqlite, Self::Postgres, Self::MySql];
    pub const STORES: [Self; 2] = [Self::Sqlite, Self::Postgres];

    /// The usual one comes first.
    pub fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Sqlite => &["sqlite"],
            Self::Postgres => &["postgres", "postgresql"],
            Self::MySql => &["mysql", "mariadb"],
            Self::Http => &["https", "http"],
            Self::Csv => &["csv"],
        }
    }

    pub fn spellings_of(schemes: &[Self]) -> Vec<&'static str> {
        schemes.iter().flat_map(|scheme| scheme.spellings()).copied().collect()
    }

    pub fn named(spelling: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scheme| scheme.spellings().contains(&spelling))
    }

    /// A URL's scheme, and what follows its `://`.
    pub fn split(url: &str) -> Option<(Self, &str)> {
        let (spelling, rest) = url.split_once("://")?;
        Some((Self::named(spelling)?, rest))
    }

    /// Whether what follows is a path on this host.
    pub fn is_local(self) -> bool {
        match self {
            Self::Sqlite | Self::Csv => true,
            Self::Postgres | Self::MySql | Self::Http => false,
        }
    }

    /// The path in the URL of a SQLite file.
    pub fn sqlite_path(url: &str) -> Option<&str> {
        match Self::split(url) {
            Some((Self::Sqlite, path)) => Some(path),
            _ => None,
        }
    }
}
