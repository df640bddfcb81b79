//! The rules together: small SQLite schemas in, and lines of the proposal out.

use morhub_schemas::config::Config;
use morhub_schemas::to_json;
use morhub_system_adapters as adapters;
use std::path::Path;

const FLAT: &str =
    "create table customers (id integer primary key, email text, name text, street text, city text,
    country text, phone text, category text);";

/// The file and the summary for the systems `a` and `b`, after `check` has found no mistake.
#[track_caller]
fn propose(schemas: [&str; 2], pairs: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let systems = [("a", schemas[0]), ("b", schemas[1])].map(|(name, sql)| {
        let path = folder.path().join(name);
        rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap();
        (name, format!("sqlite://{}", path.display()))
    });
    let file = folder.path().join("morhub.toml");
    let arguments = systems.each_ref().map(|(name, url)| format!("{name}={url}"));
    let pairs = Vec::from_iter(pairs.iter().map(|pair| pair.to_string()));
    let summary = super::write(&file, &arguments, &pairs).unwrap();
    let text = std::fs::read_to_string(file).unwrap();
    let config = Config::parse(&text).unwrap_or_else(|mistakes| panic!("{mistakes:?} in\n{text}"));
    for (name, url) in systems {
        let mut db = adapters::connect(&url, Path::new(".")).unwrap();
        let mistakes = adapters::check(&mut *db, &config, name).unwrap().mistakes;
        assert!(mistakes.is_empty(), "{mistakes:?} in\n{text}");
    }
    text + &to_json(&summary)
}

/// Each phrase must be in the proposal, or must not if it begins with `!`.
#[track_caller]
fn check(schemas: [&str; 2], phrases: &[&str]) {
    let text = propose(schemas, &[]);
    for phrase in phrases {
        let (phrase, is_wanted) = phrase.strip_prefix('!').map_or((*phrase, true), |rest| (rest, false));
        assert_eq!(text.contains(phrase), is_wanted, "{phrase:?} in\n{text}");
    }
}

#[test]
fn rows_that_are_records_of_their_own_are_not_joined() {
    let shop = "create table customer (id integer primary key, name text);
        create table orders (id integer primary key, customer_id int references customer, city text);
        create table sellers (id integer primary key, customer_id int unique references customer, phone text);
        create table customer_notes (id integer primary key, customer_id int references customer, street text)";
    check([shop, FLAT], &["!\njoin.", "!\ncity =", "!\naddress =", "\n# join.seller =", "\n# phone ="]);
}

#[test]
fn a_table_that_is_a_type_is_joined_only_as_a_lookup() {
    let both = "create table country (id integer primary key, name text);
        create table address (id integer primary key, street text); insert into country (name) values ('Norway');";
    let shop = "create table customer (id integer primary key, name text, country_id int references country,
        address_id int references address)";
    check(
        [&format!("{both}{shop}"), &format!("{both}{FLAT}")],
        &["via = \"country_id\", lookup = true }", "!join.address", "match = [[\"name\"]]"],
    );
}

#[test]
fn a_lookup_gives_its_code_to_a_partner_that_has_codes() {
    let shop = "create table countries (id integer primary key, name text, code text);
        create table customer (id integer primary key, name text, country_id int references countries);
        insert into countries values (1, 'Norway', 'NO')";
    for (value, column) in [("SE", "country.code"), ("Sweden", "country.name")] {
        let flat = format!("{FLAT} insert into customers (country) values ('{value}')");
        check(
            [shop, &flat],
            &[&format!("\ncountry = \"{column}\""), "lookup = true }", "may add rows to a.countries"],
        );
    }
}

#[test]
fn two_lookups_meet_by_their_codes_alone() {
    let shop = |table: &str, name: &str| {
        format!(
            "create table {table} (id integer primary key, name text, code text);
             create table customer (id integer primary key, email text, country_id int references {table});
             insert into {table} values (1, '{name}', 'NO')"
        )
    };
    check(
        [&shop("countries", "Norway"), &shop("lands", "Norge")],
        &["\ncountry = \"country.code\"", "!country.name"],
    );
}

#[test]
fn a_join_that_could_not_be_written_is_commented_out() {
    let shop = "create table country (id integer primary key, name text);
        create table city (id integer primary key, name text, country_id int references country);
        create table address (id integer primary key, street text, city_id int not null references city);
        create table customer (id integer primary key, name text, address_id int not null references address)";
    let flat = "create table customer (id integer primary key, name text, street text, country text)";
    check(
        [shop, flat],
        &["!\njoin.", "which row of city is meant", "nothing can fill city_id", "create = false"],
    );
}

#[test]
fn a_link_leads_to_an_address_but_not_to_one_of_several_categories() {
    let shop = "create table customer (id integer primary key, name text);
        create table address (id integer primary key, street text);
        create table category (id integer primary key, name text);
        create table customer_address (customer_id int references customer, address_id int references address,
            primary key (customer_id, address_id));
        create table customer_category (id integer primary key, customer_id int references customer,
            category_id int references category);
        insert into customer values (1, 'Ann'); insert into category values (1, 'x'), (2, 'y');
        insert into customer_category values (1, 1, 1)";
    check([shop, FLAT], &["\naddress = \"address_2.street\"", "\ncategory = \"category_2.name\""]);
    let several = format!("{shop}, (2, 1, 2)");
    check([&several, FLAT], &["\naddress =", "!\ncategory =", "may have several rows in customer_category"]);
}

#[test]
fn children_are_found_without_foreign_keys() {
    let rails = "create table customers (id integer primary key, name text);
        create table addresses (id integer primary key, owner_type text not null, owner_id integer not null, city text, name text);
        create table phones (id integer primary key, customer_id integer, number text not null, is_primary boolean);
        insert into addresses values (1, 'Customer', 1, 'Oslo', null)";
    check(
        [rails, FLAT],
        &[
            r#"on = "owner_id", where = "\"owner_type\" = 'Customer'", insert = { owner_type = "Customer" }"#,
            r#"on = "customer_id", first = ["-is_primary"], insert = { is_primary = true }"#,
            "\nphone = { column = \"phone.number\"",
        ],
    );
}

#[test]
fn keys_that_are_secrets_rights_or_settings_are_not_synced() {
    let blog = "create table wp_users (ID integer primary key, user_email text, user_pass text);
        create table wp_usermeta (id integer primary key, user_id integer, meta_key text, meta_value text);
        insert into wp_users values (1, 'ann@x.no', 'x');
        insert into wp_usermeta (user_id, meta_key, meta_value) values
            (1, 'first_name', 'Ann'), (1, 'session_tokens', 'x'), (1, 'wp_capabilities', 'x'), (1, 'colour', 'red')";
    check(
        [blog, blog],
        &[
            "\nfirst_name =",
            "!session_tokens",
            "\n# pass =",
            "\n# wp_capabilities =",
            "\n# colour =",
            "!types.wp_usermeta",
        ],
    );
}

#[test]
fn a_required_reference_never_gets_someone_else_or_a_role() {
    for (parent, expected) in
        [("shop", "insert.shop_id = 7"), ("role", "create = false"), ("employee", "create = false")]
    {
        let shop = format!(
            "create table {parent} (id integer primary key); insert into {parent} values (6), (7);
             create table customer (id integer primary key, name text, {parent}_id int not null references {parent});
             insert into customer ({parent}_id) values (6), (7), (7)"
        );
        check([&shop, FLAT], &[expected, "ew rows of a.customer get"]);
    }
}

#[test]
fn a_framework_keeps_its_own_tables() {
    let tables = "create table django_migrations (id integer primary key, name text);
        create table api_tokens (id integer primary key, name text);
        create table variables (id integer primary key, name text, value text)";
    check(
        [tables, tables],
        &["\"types\":[]", "# [types.django_migration]", "# [types.api_token]", "# [types.variable]"],
    );
}

#[test]
fn a_lookup_gives_no_rights() {
    let tables = "create table auth_user (id integer primary key, name text);
        create table auth_group (id integer primary key, name text);
        create table auth_user_groups (id integer primary key, user_id int references auth_user, group_id int references auth_group);
        insert into auth_user values (1, 'Ann'); insert into auth_group values (1, 'x'); insert into auth_user_groups values (1, 1, 1)";
    check([tables, tables], &["\"types\":[\"auth_user\"]", "!\njoin."]);
}

#[test]
fn of_two_tables_that_share_as_much_neither_is_sure() {
    let table = |name| {
        format!(
            "create table {name} (id integer primary key, epost text); insert into {name} (epost) values ('a@x.no'), ('b@x.no');"
        )
    };
    check([&table("kunder"), &table("lesere")], &["\"types\":[\"kunder\"]", "match = [[\"email\"]]"]);
    check(
        [&table("kunder"), &(table("lesere") + &table("folk"))],
        &["\"types\":[]", "another table shares as many"],
    );
}

#[test]
fn stated_tables_without_a_column_in_common_are_left_to_decide() {
    let text = propose([FLAT, "create table t (id integer primary key, x text)"], &["a.CUSTOMERS=b.t"]);
    assert!(text.contains("# [types.customer]") && text.contains("too few columns"), "{text}");
}

#[test]
fn a_key_that_is_also_a_reference_is_no_property() {
    let tables = "create table party (id integer primary key, name text);
        create table customer (id integer primary key references party, city text)";
    check([tables, tables], &["\ncity =", "!\nid =", "!join."]);
}

#[test]
fn what_would_become_a_problem_or_a_risk_is_said() {
    let shop = "create table city (id integer primary key, name text);
        create table customer (id integer primary key, email text, name varchar(3), password text not null,
            city_id int not null references city)";
    let flat = format!("{FLAT} insert into customers (name) values ('Anne')");
    check(
        [shop, &flat],
        &[
            "without city in a.customer",
            "the 3 characters of name",
            "reset that password",
            "insert.password = \"!\"",
        ],
    );
}

#[test]
fn odd_names_stay_text() {
    let odd = "create table \"клиенты\n[x]\" (id integer primary key, \"a\"\"b\\\" text, \"c\u{7f}\u{1b}\n\" text not null,
            \"meta.x\" text, \"lock version\" int not null);
        create table \"заказы\" (id integer primary key, name text);
        create table meta (id integer primary key, \"o'w\" int references \"клиенты\n[x]\", key text, value text);
        insert into meta (key, value) values ('\"city\"\n', 'Oslo');";
    let other = "create table \"клиенты\n[x]\" (id integer primary key, a_b text, city text);
        create table \"товары\" (id integer primary key, name text)";
    check(
        [odd, other],
        &[r#"column = "meta_2.\"city\"\u000A""#, r#"sql = "\"lock version\" + 1""#, "!\u{1b}", "!\nname ="],
    );
}

#[test]
fn one_of_several_rows_is_not_picked_at_random() {
    let shop =
        "create table customer (id integer primary key, name text); insert into customer values (1, 'Ann');
        create table address (id integer primary key, customer_id int references customer, city text);
        insert into address values (1, 1, 'Old'), (2, 1, 'Oslo')";
    check([shop, FLAT], &["!\njoin.", "nothing says which counts"]);
    let polymorphic =
        "create table customer (id integer primary key, name text); insert into customer values (1, 'Ann');
        create table address (id integer primary key, owner_id int, owner_type text, city text);
        insert into address values (1, 1, 'Customer', 'Old'), (2, 1, 'Customer', 'Oslo')";
    check([polymorphic, FLAT], &["!\njoin.", "nothing says which counts"]);
}

#[test]
fn a_version_or_a_day_of_registration_may_be_data() {
    let products = |version: u32| {
        format!(
            "create table products (id integer primary key, sku text, version int, registered date);
             insert into products values (1, 'a', {version}, '1971-03-04')"
        )
    };
    check(
        [&products(11), &products(2019)],
        &["\nversion = \"version\"", "\nregistered = \"registered\"", "!on_write"],
    );
    check(
        [&products(0), &products(1)],
        &["!\nversion = \"", "\non_write = { version", "Whether version of a.products"],
    );
}

#[test]
fn a_mark_of_deletion_that_is_not_null_in_live_rows_is_asked_about() {
    for column in
        ["int not null default 0", "text not null default ''", "datetime default '0000-00-00 00:00:00'"]
    {
        let shop = format!(
            "create table customer (id integer primary key, name text, deleted_at {column}); insert into customer (name) values ('Ann')"
        );
        check(
            [&shop, FLAT],
            &["!on_delete = {", "on_delete = \"keep\"", "How deleted_at marks the deleted rows"],
        );
    }
}
