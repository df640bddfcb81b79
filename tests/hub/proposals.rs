//! What `init` proposes for tables shaped like those of real applications, and that it then syncs.

use crate::harness::shop::numbers;
use crate::harness::{App, Engine, Site, assert_mentions, columns, on_every_engine};

on_every_engine!(
    keys_and_values_meet_typed_child_rows,
    large_tables_are_paired_by_what_they_hold,
    bookkeeping_is_kept_as_the_application_would,
    a_value_is_written_through_a_link,
);

/// Two applications, and no configuration yet.
struct Setting {
    a: App,
    b: App,
    site: Site,
}

impl Setting {
    fn new(engine: Engine, schemas: [&str; 2]) -> Self {
        let site = Site::empty();
        let [a, b] = [("a", schemas[0]), ("b", schemas[1])].map(|(name, sql)| {
            let app = App::open(engine, site.folder(), name);
            app.execute(sql);
            app.grant_all();
            app
        });
        Self { a, b, site }
    }

    /// Runs a command that must succeed, and returns what it prints.
    #[track_caller]
    fn morhub(&self, arguments: &str) -> String {
        self.site.morhub_with(&[("A", self.a.url()), ("B", self.b.url())], arguments).exits(0).stdout
    }

    #[track_caller]
    fn init_and_sync(&self) -> String {
        let said = self.morhub("init a=${A} b=${B}");
        for command in ["check", "plan", "sync", "verify"] {
            self.morhub(command);
        }
        said
    }
}

fn keys_and_values_meet_typed_child_rows(engine: Engine) {
    let blog = "create table wp_users (id {id}, user_login varchar(60) not null default '', user_pass varchar(60) not null default '',
            user_email varchar(60) not null default '', display_name varchar(60) not null default '');
        create table wp_usermeta (umeta_id {id}, user_id bigint not null default 0, meta_key varchar(60), meta_value text);
        insert into wp_users (user_login, user_email, display_name) values ('ann', 'ann@x.no', 'Ann'), ('bo', 'bo@x.no', 'Bo');
        insert into wp_usermeta (user_id, meta_key, meta_value) values
            (1, 'billing_phone', '1'), (2, 'billing_phone', '1'), (2, 'billing_city', 'Lund'), (1, 'session_tokens', 'x')";
    let erp = "create table party_party (id {id}, name varchar(60), write_date {timestamp});
        create table party_contact_mechanism (id {id}, party bigint not null, type varchar(9) not null, value varchar(60),
            name varchar(60), active boolean default false, sequence integer, foreign key (party) references party_party (id));
        create table party_address (id {id}, party bigint not null, name varchar(60), city varchar(60),
            foreign key (party) references party_party (id));
        insert into party_party (name) values ('Ann'), ('Cy');
        insert into party_contact_mechanism (party, type, value, active) values
            (1, 'email', 'ANN@x.no', true), (2, 'email', 'cy@x.no', true), (2, 'phone', '2', false), (2, 'phone', '3', true);
        insert into party_address (party, city) values (2, 'Oslo')";
    let setting = Setting::new(engine, [blog, erp]);
    assert_mentions(
        &setting.init_and_sync(),
        &["user: a.wp_users and b.party_party, since they share 1 of 2"],
    );
    assert!(!setting.site.config().contains("session"));
    let meta =
        |key| format!("(select meta_value from wp_usermeta where user_id = u.id and meta_key = '{key}')");
    let contact = |kind| {
        format!(
            "(select value from party_contact_mechanism where party = p.id and active and type = '{kind}')"
        )
    };
    let in_blog = format!(
        "select display_name, user_email, {}, {} from wp_users u where user_login <> '' order by 1",
        meta("billing_phone"),
        meta("billing_city")
    );
    let in_erp = format!(
        "select name, {}, {}, (select city from party_address where party = p.id) from party_party p order by 1",
        contact("email"),
        contact("phone")
    );
    let expected = ["Ann|ann@x.no|1|null", "Bo|bo@x.no|1|Lund", "Cy|cy@x.no|3|Oslo"];
    assert_eq!([setting.a.rows(&in_blog), setting.b.rows(&in_erp)], [expected; 2]);
}

fn large_tables_are_paired_by_what_they_hold(engine: Engine) {
    // Neither table has a shared address among its first 600 rows.
    let table = |name: &str, own: &str| {
        format!(
            "create table {name} (id {{id}}, email varchar(60));
             insert into {name} (email) select concat(case when n > 600 then 'o''both' else '{own}' end, n, '@x.no')
             from {} order by n;",
            numbers(900)
        )
    };
    let unrelated =
        "create table members (id {id}, email varchar(60)); insert into members (email) values ('z@x.no')";
    let setting = Setting::new(engine, [&table("wp_users", "a"), &(table("auth_user", "b") + unrelated)]);
    let report: serde_json::Value =
        serde_json::from_str(&setting.morhub("init a=${A} b=${B} --json")).unwrap();
    assert_eq!(
        columns(report["paired"].as_array().unwrap(), &["type", "tables", "match"]),
        [r#"user|["a.wp_users","b.auth_user"]|["email"]"#]
    );
    assert_eq!(columns(report["left_out"].as_array().unwrap(), &["of", "names"]), [r#"b|["members"]"#]);
    assert_eq!(
        columns(&[report], &["file", "types", "unsure", "variables", "decide"]),
        [r#"morhub.toml|["user"]|[]|[]|[]"#]
    );
}

fn bookkeeping_is_kept_as_the_application_would(engine: Engine) {
    let tables = |link: &str| {
        format!(
            "create table users (id {{id}}, email varchar(60), name varchar(60), lock_version integer not null default 0,
                created_at {{timestamp}} not null, updated_at {{timestamp}}, deleted_at {{timestamp}});
            create table tags (id {{id}}, name varchar(60), last_update {{timestamp}});
            create table {link} (user_id bigint not null, tag_id bigint not null, primary key (user_id, tag_id),
                foreign key (user_id) references users (id), foreign key (tag_id) references tags (id));
            insert into users (email, name, created_at) values ('ann@x.no', 'Ann', '2020-01-01'), ('bo@x.no', 'Bo', '2020-01-01');
            insert into tags (name) values ('red');
            insert into {link} values (1, 1)"
        )
    };
    let setting = Setting::new(engine, [&tables("tags_users"), &tables("user_tag")]);
    let Setting { a, b, site } = &setting;
    a.execute(engine.pick(
        "create trigger touch after update of name on tags begin update tags set last_update = current_timestamp where id = new.id; end",
        "create function touch() returns trigger language plpgsql as 'begin new.last_update := now(); return new; end';
         create trigger touch before update on tags for each row execute function touch()",
        "alter table tags modify last_update datetime on update current_timestamp",
    ));
    setting.init_and_sync();
    assert_eq!(site.config().matches("on_write = { last_update").count(), 1, "only b needs it");
    assert_eq!([a.count("tags_users"), b.count("user_tag"), b.count("tags")], [1; 3]);

    a.execute("update users set name = 'Anne' where id = 1; delete from users where id = 2");
    setting.morhub("sync");
    assert_eq!(
        b.rows("select name, lock_version, updated_at is null, deleted_at is null from users order by id"),
        ["Anne|1|0|1", "Bo|1|0|0"]
    );
}

fn a_value_is_written_through_a_link(engine: Engine) {
    let linked = "create table users (id {id}, email varchar(60));
        create table segments (id {id}, name varchar(60) not null);
        create table segments_users (user_id bigint not null, segment_id bigint not null, primary key (user_id, segment_id),
            foreign key (user_id) references users (id), foreign key (segment_id) references segments (id));
        insert into users (email) values ('ann@x.no'); insert into segments (name) values ('gold');
        insert into segments_users values (1, 1)";
    let flat = "create table users (id {id}, email varchar(60), segment varchar(60));
        insert into users (email, segment) values ('bo@x.no', 'tin'), ('cy@x.no', null)";
    let setting = Setting::new(engine, [linked, flat]);
    setting.init_and_sync();
    let segments = || {
        setting.a.rows("select email, name from users u left join segments_users on user_id = u.id left join segments s on s.id = segment_id order by 1")
    };
    assert_eq!(segments(), ["ann@x.no|gold", "bo@x.no|tin", "cy@x.no|null"]);
    setting.b.execute("update users set segment = 'tin' where segment = 'gold'");
    setting.morhub("sync");
    assert_eq!(segments(), ["ann@x.no|tin", "bo@x.no|tin", "cy@x.no|null"]);
    setting.b.execute("update users set segment = null where email = 'bo@x.no'");
    setting.morhub("sync");
    assert_eq!(segments(), ["ann@x.no|tin", "bo@x.no|null", "cy@x.no|null"]);
}

#[test]
fn pair_says_what_nothing_else_shows() {
    let table = |name| format!("create table {name} (id {{id}}, name text); create table loose (name text)");
    let setting =
        Setting::new(Engine::Sqlite, [&table("folk"), &(table("leute") + "; create table mehr (id {id})")]);
    let init = "init a=sqlite://a.db b=sqlite://b.db";
    for (pair, message) in [
        ("folk=leute", "SYSTEM.TABLE=SYSTEM.TABLE"),
        ("a.folk=c.leute", "there is no system `c`"),
        ("a.folk=b.leutte", "did you mean `leute`?"),
        ("b.mehr=b.leute", "two different systems"),
        ("a.loose=b.leute", "no primary key"),
        ("a.folk=b.leute --pair a.folk=b.mehr", "two tables of one system"),
    ] {
        setting.site.morhub(&format!("{init} --pair {pair}")).fails(2, &[message]);
    }
    assert_mentions(&setting.morhub(&format!("{init} --config none.toml")), &["It found nothing", "--pair"]);
    assert_mentions(
        &setting.morhub(&format!("{init} --pair a.folk=b.leute")),
        &["It syncs folk.", "A match key for folk"],
    );
    setting.morhub("check");
}
