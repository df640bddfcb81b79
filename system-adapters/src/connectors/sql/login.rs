//! Whom a server's URL logs in as, and where, read without connecting.

use super::server::no_user;
use super::server::url::ServerUrl;
use crate::{Error, Result};
use morhub_schemas::config::Scheme;

pub enum Login {
    Postgres { user: String, schema: Option<String> },
    MySql { user: String, database: String },
}

impl Login {
    /// `None` for a system that has no users.
    pub fn of(url: &str) -> Result<Option<Self>> {
        match Scheme::split(url) {
            Some((Scheme::Postgres, _)) => {
                let mut url = ServerUrl::parse(url)?;
                let user = url.role_and_project().ok_or_else(no_user)?.0.to_owned();
                Ok(Some(Self::Postgres { user, schema: url.take(&["schema"]) }))
            }
            Some((Scheme::MySql, _)) => {
                let (user, database) = of_mysql(&ServerUrl::parse(url)?)?;
                Ok(Some(Self::MySql { user, database }))
            }
            Some((Scheme::Sqlite | Scheme::Http | Scheme::Csv, _)) | None => Ok(None),
        }
    }
}

/// The user and the database, for neither of which MySQL has a default.
pub fn of_mysql(url: &ServerUrl) -> Result<(String, String)> {
    let database =
        url.database.clone().ok_or_else(|| Error::Url("it names no database; end it with /NAME".into()))?;
    Ok((url.user.clone().ok_or_else(no_user)?, database))
}

/// Which of the databases behind a shared host a URL means, where only its user's name tells.
pub fn project_of(url: &str) -> Option<String> {
    ServerUrl::parse(url).ok()?.role_and_project()?.1.map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rights_go_to_the_role_and_schema_that_the_database_knows() {
        let url =
            "postgres://postgres.abc:p@aws-0-eu-west-1.pooler.supabase.com:6543/postgres?schema=App&supa=x";
        let Ok(Some(Login::Postgres { user, schema })) = Login::of(url) else { panic!() };
        assert_eq!((user.as_str(), schema.as_deref()), ("postgres", Some("App")));
        let Ok(Some(Login::MySql { user, database })) = Login::of("mariadb://a.b@h/crm?charset=utf8") else {
            panic!()
        };
        assert_eq!([user, database], ["a.b", "crm"]);
    }
}
