//! Who may do what with morhub's tables and functions.
//!
//! The application's owners get all rights on them, or they could not dump the database or add a partition. And a dump
//! that is loaded without its owners leaves morhub's objects to whoever loaded it. Among those is a function that runs
//! with its owner's rights, through which morhub can still use and drop the others.

use super::Postgres;
use crate::Result;
use crate::connectors::sql::{Execute, Param, Statement, Syntax, Triggers, literal};
use crate::mapping::{Native, Table};

/// Given the kind and name of one of morhub's objects, it drops that. Given NULL, it grants morhub its tables again.
const RECLAIM: &str = "morhub_reclaim";

/// morhub's tables, sequences and trigger functions in the schema whose ID the expression `schema` gives.
fn objects(schema: &str) -> String {
    format!(
        "SELECT oid, oid::regclass::text AS name, relname AS bare, relowner AS owner,
            CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END AS noun
        FROM pg_class WHERE relnamespace = {schema} AND relkind IN ('r', 'S') AND starts_with(relname, 'morhub_')
        UNION ALL SELECT oid, oid::regprocedure::text, proname, proowner, 'FUNCTION'
        FROM pg_proc WHERE pronamespace = {schema} AND prorettype = 'trigger'::regtype AND starts_with(proname, 'morhub_')"
    )
}

/// Whose one of morhub's objects is.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Owner {
    #[default]
    Morhub,
    /// A dump that was loaded without its owners has made it someone else's.
    Other,
}

impl Owner {
    /// From what `pg_has_role` says of the object's owner.
    fn of(has_role: &Native) -> Self {
        if has_role.is_true() { Self::Morhub } else { Self::Other }
    }
}

/// Where morhub's objects are or will be, and whose they are meant to be. Both names are quoted as needed.
pub struct Home {
    pub schema: String,
    user: String,
}

impl Home {
    pub fn find(db: &mut Postgres) -> Result<Self> {
        let sql = "SELECT coalesce(
                (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('morhub_state')),
                (SELECT pronamespace::regnamespace::text FROM pg_proc WHERE oid = to_regprocedure('morhub_reclaim(text)')),
                quote_ident(current_schema())),
            quote_ident(current_user)";
        let [schema, user] = Native::columns(db.query(sql)?.pop().unwrap_or_default()).map(Native::into_text);
        Ok(Self { schema, user })
    }

    /// An expression for the schema's ID, which is NULL if there is no such schema.
    pub fn schema_id(&self) -> String {
        if self.schema.is_empty() {
            "NULL".to_owned()
        } else {
            format!("to_regnamespace({})", literal(&self.schema))
        }
    }

    /// A statement that drops a table of morhub's.
    fn drop_table(&self, bare_name: &str, owner: Owner) -> String {
        match owner {
            Owner::Morhub => format!("DROP TABLE {}.{}", self.schema, Postgres::quote(bare_name)),
            Owner::Other => self.reclaim(&literal(&format!("TABLE {bare_name}"))),
        }
    }

    /// A statement that drops a function of morhub's, with its triggers.
    pub fn drop_function(&self, bare_name: &str, owner: Owner) -> String {
        match owner {
            Owner::Morhub => {
                format!("DROP FUNCTION {}.{}() CASCADE", self.schema, Postgres::quote(bare_name))
            }
            Owner::Other => self.reclaim(&literal(&format!("FUNCTION {bare_name}"))),
        }
    }

    fn reclaim(&self, argument: &str) -> String {
        format!("SELECT {}.{RECLAIM}({argument})", self.schema)
    }

    fn reclaim_body(&self) -> String {
        let user = literal(&self.user);
        let objects = objects(&self.schema_id());
        format!(
            "DECLARE object record; BEGIN
  IF NOT pg_has_role(session_user, {user}::regrole, 'MEMBER') THEN
    RAISE insufficient_privilege USING MESSAGE = format('only %s may reclaim the morhub_ tables', {user});
  END IF;
  IF unwanted = 'FUNCTION {RECLAIM}' THEN EXECUTE {drop_itself}; END IF;
  FOR object IN {objects} LOOP
    IF unwanted IS NULL AND object.noun <> 'FUNCTION' THEN
      EXECUTE format('GRANT ALL ON %s %s TO %s', object.noun, object.name, {user});
    ELSIF unwanted = object.noun || ' ' || object.bare THEN
      EXECUTE format('DROP %s %s %s', object.noun, object.name, CASE object.noun WHEN 'FUNCTION' THEN 'CASCADE' END);
    END IF;
  END LOOP;
END",
            drop_itself = literal(&self.drop_reclaim())
        )
    }

    fn drop_reclaim(&self) -> String {
        format!("DROP FUNCTION {}.{RECLAIM}(text)", self.schema)
    }

    /// The body of the reclaiming function, and its owner.
    fn find_reclaim(&self, db: &mut Postgres) -> Result<Option<(String, Owner)>> {
        let sql = format!(
            "SELECT prosrc, pg_has_role(proowner, 'USAGE') FROM pg_proc
            WHERE pronamespace = {} AND proname = '{RECLAIM}' AND pronargs = 1",
            self.schema_id()
        );
        let found = db.query(sql)?.pop().map(Native::columns);
        Ok(found.map(|[body, is_own]| (body.into_text(), Owner::of(&is_own))))
    }

    /// The statements that make the reclaiming function, unless it is there. A dump leaves out the rights that an owner
    /// has anyway, so morhub gives itself one more.
    pub fn plan_reclaim(&self, db: &mut Postgres) -> Result<Vec<String>> {
        let body = self.reclaim_body();
        let name = format!("{}.{RECLAIM}", self.schema);
        if self.find_reclaim(db)?.is_some_and(|(found, owner)| found == body || owner == Owner::Other) {
            return Ok(Vec::new());
        }
        Ok(vec![format!(
            "CREATE OR REPLACE FUNCTION {name}(unwanted text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER \
             SET search_path = pg_catalog, pg_temp AS {};
             REVOKE ALL ON FUNCTION {name}(text) FROM PUBLIC;
             GRANT EXECUTE ON FUNCTION {name}(text) TO {} WITH GRANT OPTION",
            literal(&body),
            self.user
        )])
    }
}

/// Has morhub granted its tables again, if they have become another's and it cannot use them.
pub fn reclaim(db: &mut Postgres) -> Result<()> {
    let sql = "SELECT 1 FROM pg_class, pg_proc
        WHERE pg_proc.oid = to_regprocedure('morhub_reclaim(text)') AND has_function_privilege(pg_proc.oid, 'EXECUTE')
            AND NOT pg_has_role(proowner, 'USAGE')
            AND relnamespace = pronamespace AND relowner = proowner AND relkind = 'r' AND starts_with(relname, 'morhub_')
            AND NOT has_table_privilege(pg_class.oid, 'DELETE')";
    if !db.query(sql)?.is_empty() {
        let statement = Home::find(db)?.reclaim("NULL");
        db.install(&statement)?;
    }
    Ok(())
}

/// The statements that drop these tables of morhub's, and last the function that may be needed for that.
pub fn removal(db: &mut Postgres, tables: &[&str]) -> Result<Vec<String>> {
    let home = Home::find(db)?;
    let sql = format!(
        "SELECT bare::text, pg_has_role(owner, 'USAGE') FROM ({}) objects WHERE noun = 'TABLE'",
        objects(&home.schema_id())
    );
    let mut statements = Vec::new();
    for row in db.query(sql)? {
        let [name, is_own] = Native::columns(row);
        let name = name.into_text();
        if tables.contains(&name.as_str()) {
            statements.push(home.drop_table(&name, Owner::of(&is_own)));
        }
    }
    match home.find_reclaim(db)? {
        Some((_, Owner::Morhub)) => statements.push(home.drop_reclaim()),
        Some((_, Owner::Other)) => statements.push(home.drop_function(RECLAIM, Owner::Other)),
        None => {}
    }
    Ok(statements)
}

/// The owners of the database and of the tables $1, and whether each may read all of those.
const OWNERS: &str =
    "SELECT role, bool_and(has_table_privilege(role, to_regclass(name)::oid, 'SELECT')) AS reads_all
    FROM unnest($1) name, (
        SELECT datdba AS role FROM pg_database WHERE datname = current_database()
        UNION SELECT relowner FROM unnest($1) name JOIN pg_class ON oid = to_regclass(name)
    ) owners GROUP BY role";

fn with_names(sql: String, tables: &[Table]) -> Statement {
    let names = tables.iter().map(|table| Native::Text(table.name.clone())).collect();
    Statement { sql, params: vec![Param::Many(names)] }
}

/// Closes morhub's objects to those whom default privileges have let in, and opens them to the owners. morhub's tables
/// hold copies of rows, so they are only for an owner who may read every mapped table, and for as long as it may.
pub fn restrict(db: &mut Postgres, tables: &[Table]) -> Result<()> {
    db.install(include_str!("private.sql"))?;
    let objects = objects(&Home::find(db)?.schema_id());
    let sql = format!(
        "SELECT format('GRANT ALL ON %s %s TO %s WITH GRANT OPTION', noun, name, role::regrole)
        FROM ({objects}) objects, ({OWNERS}) owners
        WHERE pg_has_role(owner, 'USAGE') AND CASE noun
            WHEN 'FUNCTION' THEN NOT has_function_privilege(role, oid, 'EXECUTE WITH GRANT OPTION')
            WHEN 'SEQUENCE' THEN reads_all AND NOT has_sequence_privilege(role, oid, 'SELECT WITH GRANT OPTION')
            ELSE reads_all AND NOT has_table_privilege(role, oid, 'SELECT WITH GRANT OPTION')
        END
        UNION ALL
        SELECT format('REVOKE ALL ON TABLE %s FROM %s CASCADE', name, role::regrole)
        FROM ({objects}) objects, ({OWNERS}) owners
        WHERE pg_has_role(owner, 'USAGE') AND CASE WHEN noun = 'TABLE' AND bare <> 'morhub_staging' AND NOT reads_all
            THEN has_table_privilege(role, oid, 'SELECT WITH GRANT OPTION') END
        UNION ALL
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s WITH GRANT OPTION', oid::regprocedure, role::regrole)
        FROM pg_proc, ({OWNERS}) owners
        WHERE oid = to_regprocedure('{RECLAIM}(text)') AND pg_has_role(proowner, 'USAGE')
            AND NOT has_function_privilege(role, oid, 'EXECUTE WITH GRANT OPTION')"
    );
    let grants = db.query(with_names(sql, tables))?.into_iter().flatten().map(Native::into_text);
    let grants = Vec::from_iter(grants);
    if grants.is_empty() { Ok(()) } else { db.install(&grants.join(";")) }
}

/// PostgreSQL lets no role give away what it owns, so there is nothing that morhub could do about this.
pub fn cautions(db: &mut Postgres, tables: &[Table]) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT role::regrole::text, quote_ident(current_user) FROM ({OWNERS}) owners
        WHERE NOT pg_has_role(role, current_user, 'MEMBER') ORDER BY 1"
    );
    let caution = |row| {
        let [owner, user] = Native::columns(row).map(Native::into_text);
        format!(
            "{owner} can dump the database with morhub's tables in it, but can restore that only into an empty one, \
             with `--no-owner`, unless an administrator runs `GRANT {user} TO {owner}`. Any other role that makes dumps \
             needs SELECT on the morhub_ tables and sequences"
        )
    };
    Ok(db.query(with_names(sql, tables))?.into_iter().map(caution).collect())
}
