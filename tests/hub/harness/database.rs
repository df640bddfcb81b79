//! A fresh database, and on a server a user for morhub that has only the documented rights.

use super::connection::Connection;
use std::path::Path;

/// It needs percent-encoding, and is easy to find where it should not be.
pub const PASSWORD: &str = "swordfish@/:";
/// A system of one of these names gets a PostgreSQL database in that encoding.
const ENCODINGS: [&str; 2] = ["latin1", "sql_ascii"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
    MySql,
    /// SQLite for the application, which morhub reaches only through a REST API.
    Rest,
}

impl Engine {
    pub fn pick<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite | Self::Rest => sqlite,
            Self::Postgres => postgres,
            Self::MySql => mysql,
        }
    }

    /// The administrator's URL, without a database.
    fn server(self) -> String {
        let name = if self == Self::Postgres { "MORHUB_TEST_POSTGRES" } else { "MORHUB_TEST_MYSQL" };
        std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
    }

    /// The same tests can be pointed at MySQL itself.
    pub fn is_mariadb(self) -> bool {
        let version = || Connection::open(self, &self.server()).query("select version()").unwrap().concat();
        self == Self::MySql && version().iter().flatten().any(|text| text.contains("MariaDB"))
    }

    fn administer(self, statements: &[String]) -> Result<(), String> {
        let mut connection = Connection::open(self, &self.server());
        statements.iter().try_for_each(|sql| connection.execute(sql))
    }
}

pub struct Database {
    pub engine: Engine,
    /// On a server, also the name of morhub's user.
    pub name: String,
    /// What morhub is given.
    pub url: String,
    /// What the application opens.
    own: String,
}

impl Database {
    pub fn create(engine: Engine, folder: &Path, name: &str) -> Self {
        if engine == Engine::Sqlite {
            let own = folder.join(format!("{name}.db")).to_str().unwrap().to_owned();
            return Self { engine, name: name.to_owned(), url: format!("sqlite://{name}.db"), own };
        }
        let encoding = if ENCODINGS.contains(&name) {
            format!("encoding '{name}' template template0")
        } else {
            String::new()
        };
        let (name, server) = (format!("{name}{:012x}", fastrand::u64(..1 << 48)), engine.server());
        let (scheme, address) = (server.split_once(':').unwrap().0, server.rsplit_once('@').unwrap().1);
        let password = PASSWORD.replace('@', "%40").replace('/', "%2F").replace(':', "%3A");
        let url = format!("{scheme}://{name}:{password}@{address}/{name}");
        let (login, rights) = if engine == Engine::Postgres {
            let rights = format!(
                "grant create on schema public to {name};
                 alter default privileges grant select, insert, update, delete, trigger on tables to {name};
                 alter default privileges grant usage on sequences to {name}"
            );
            ("password", rights)
        } else {
            let rights = "select, insert, update, delete, trigger, create, drop, index";
            ("identified by", format!("grant {rights} on {name}.* to {name}"))
        };
        let create = [
            format!("create database {name} {encoding}"),
            format!("create user {name} {login} '{PASSWORD}'"),
        ];
        engine.administer(&create).unwrap();
        let database = Self { engine, own: format!("{server}/{name}"), name, url };
        database.connect().execute(&rights).unwrap();
        database
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.engine, &self.own)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // After a failure it is left to be looked at, and may be locked.
        if self.engine != Engine::Sqlite && !std::thread::panicking() {
            let (name, force) = (&self.name, self.engine.pick("", "with (force)", ""));
            // MariaDB now and then fails to remove a folder whose tables it has dropped. It goes with the server.
            if let Err(error) = self.engine.administer(&[format!("drop database {name} {force}")]) {
                assert!(error.contains("can't rmdir"), "{error}");
            }
            self.engine.administer(&[format!("drop user {name}")]).unwrap();
        }
    }
}
