//! The oldest servers that have what morhub's SQL needs.

pub struct Least {
    name: &'static str,
    version: [u32; 2],
}

/// For `pg_trigger.tgparentid`.
pub const POSTGRES: Least = Least { name: "PostgreSQL", version: [13, 0] };
/// For `idle_session_timeout`, which ends the lease of a master that hangs.
pub const POSTGRES_STORE: Least = Least { name: "PostgreSQL", version: [14, 0] };
/// Both for `SKIP LOCKED`.
const MYSQL: Least = Least { name: "MySQL", version: [8, 0] };
const MARIADB: Least = Least { name: "MariaDB", version: [10, 6] };

/// They speak the protocol and claim a version that would do, but lack the triggers, locks or catalogue.
const LOOKALIKES: [&str; 4] = ["TiDB", "Vitess", "PlanetScale", "CockroachDB"];

impl Least {
    /// Says what is wrong with a server that reports this version. One that cannot be read is given its chance.
    pub fn check(&self, reported: &str) -> Result<(), String> {
        let Self { name, version: [major, minor] } = self;
        let needed = if *minor == 0 { format!("{name} {major}") } else { format!("{name} {major}.{minor}") };
        if let Some(other) =
            LOOKALIKES.iter().find(|other| reported.to_lowercase().contains(&other.to_lowercase()))
        {
            return Err(format!(
                "it is {other}, and morhub needs the triggers and locks of {needed} or later"
            ));
        }
        let mut numbers = reported.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        match (numbers.next(), numbers.next().and_then(Result::ok).unwrap_or(0)) {
            (Some(Ok(first)), second) if [first, second] < self.version => {
                Err(format!("its version is {reported}, and morhub needs {needed} or later"))
            }
            _ => Ok(()),
        }
    }
}

/// MariaDB may put 5.5.5 before its own version, for the sake of old clients.
pub fn check_mysql(reported: &str) -> Result<(), String> {
    if reported.contains("MariaDB") {
        MARIADB.check(reported.strip_prefix("5.5.5-").unwrap_or(reported))
    } else {
        MYSQL.check(reported)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_checked(checked: Result<(), String>, needed: Option<&str>) {
        match needed {
            Some(needed) => assert!(checked.as_ref().unwrap_err().contains(needed), "{checked:?}"),
            None => checked.unwrap(),
        }
    }

    #[test]
    fn an_old_server_or_a_lookalike_is_refused() {
        for (reported, needed) in [
            ("5.5.5-10.11.19-MariaDB", None),
            ("10.6.0-MariaDB-log", None),
            ("11.4.2-MariaDB-ubu2404", None),
            ("5.5.5-10.5.27-MariaDB", Some("MariaDB 10.6")),
            ("8.0.mysql_aurora.3.04.0", None),
            ("8.0.36-28", None),
            ("9.6.0", None),
            ("5.7.44-log", Some("MySQL 8")),
            ("5.7.mysql_aurora.2.11.2", Some("MySQL 8")),
            ("8.0.11-TiDB-v7.5.1", Some("it is TiDB")),
            ("8.0.30-Vitess", Some("it is Vitess")),
            ("", None),
        ] {
            assert_checked(check_mysql(reported), needed);
        }
        for (least, reported, needed) in [
            (POSTGRES, "13.0", None),
            (POSTGRES, "15.18 (Debian 15.18-0+deb12u1)", None),
            (POSTGRES, "19beta1", None),
            (POSTGRES, "12.22", Some("PostgreSQL 13")),
            (POSTGRES, "9.6.24", Some("PostgreSQL 13")),
            (POSTGRES, "CockroachDB CCL v23.1.11", Some("it is CockroachDB")),
            (POSTGRES_STORE, "13.23", Some("PostgreSQL 14")),
            (POSTGRES_STORE, "14.1", None),
        ] {
            assert_checked(least.check(reported), needed);
        }
    }
}
