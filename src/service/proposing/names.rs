//! What the names of tables and columns are taken to mean. Pure.

use heck::ToSnakeCase;

/// Names that surely mean the same. The first is the one proposed.
const SAME_COLUMNS: &[&[&str]] = &[
    &["email", "mail", "email_address", "mail_address"],
    &["phone", "tel", "telephone", "phone_number", "phone_no", "telephone_number"],
    &["mobile", "mobile_phone", "mobile_number", "cell_phone", "cell"],
    &["fax", "fax_number"],
    &["address", "street", "street_address", "street1", "address1", "address_line1", "line1"],
    &["address2", "street2", "address_line2", "line2"],
    &["postal_code", "zip", "zip_code", "post_code"],
    &["city", "town", "city_name"],
    &["country", "country_name"],
    &["website", "home_page"],
    &["first_name", "given_name", "forename"],
    &["last_name", "surname", "family_name"],
    &["birth_date", "dob", "date_of_birth", "birthday", "born"],
    &["company", "company_name"],
    &["name", "full_name", "display_name"],
    &["username", "login", "login_name"],
];
/// Columns that mean the same thing wherever they stand, unlike a number that each application gives out itself.
pub const IDENTIFYING: &[&str] = &["email", "sku", "isbn", "ean", "gtin", "vat_number", "iban"];
/// Ways to reach someone.
pub const CHANNELS: &[&str] = &["email", "phone", "mobile", "fax", "website"];
/// Places that many addresses share.
pub const PLACES: &[&str] = &["city", "district", "county", "state", "province", "region", "country"];
const POSTAL: &[&str] = &["address", "address2", "postal_code", "country_code"];
const PERSONAL: &[&str] = &["first_name", "last_name", "birth_date", "company"];
/// Of several addresses or numbers, those that are meant when no kind is named.
const USUAL: &[&str] = &["primary", "main", "default", "billing", "home", "work", "contact"];

const PEOPLE: &[&str] =
    &["customer", "client", "contact", "account", "user", "person", "party", "partner", "member"];
/// Tables that may hold the same.
const FAMILIES: &[&[&str]] = &[
    PEOPLE,
    &["order", "invoice", "sale"],
    &["product", "item", "article"],
    &["employee", "staff"],
    &["supplier", "vendor"],
];
/// Tables in which a name or a code identifies a row.
const VOCABULARIES: &[&str] = &["country", "currency", "language", "category", "genre", "tag", "brand"];
/// Last words of tables that tell of an application's own workings.
const INTERNAL: &[&str] = &[
    "migration",
    "permission",
    "role",
    "cache",
    "log",
    "history",
    "audit",
    "job",
    "option",
    "setting",
    "config",
    "metadata",
    "notification",
    "verification",
];
/// How the names of frameworks' own tables begin.
const FRAMEWORKS: &[&str] = &[
    "django_",
    "auth_group",
    "active_storage_",
    "alembic_",
    "database_change",
    "databasechange",
    "oauth",
    "ir_",
];

const SECRET_WORDS: &[&str] = &[
    "pass", "pwd", "pw", "pin", "hash", "salt", "digest", "key", "keys", "otp", "totp", "nonce", "cookie",
    "cvv",
];
/// These tell of a secret even as part of a word.
const SECRET_PARTS: &[&str] = &[
    "passw",
    "passphrase",
    "passhash",
    "secret",
    "token",
    "session",
    "credential",
    "apikey",
    "encrypted",
    "recovery",
    "backup_code",
    "reset_code",
    "auth_code",
    "activation",
    "verification_code",
    "confirmation_code",
    "two_factor",
];
const RIGHTS: &[&str] = &[
    "admin",
    "superuser",
    "role",
    "roles",
    "permission",
    "permissions",
    "capabilities",
    "privileges",
    "acl",
];

pub fn is_same(a: &str, b: &str) -> bool {
    a.chars().filter(|c| *c != '_').eq(b.chars().filter(|c| *c != '_'))
}

pub fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| is_same(name, other))
}

pub fn last_word(name: &str) -> &str {
    name.rsplit('_').next().unwrap_or(name)
}

/// A table's name in the singular, without its schema.
pub fn of_table(table: &str) -> String {
    let name = table.rsplit('.').next().unwrap_or(table).to_snake_case();
    let name = name.strip_prefix("tbl_").unwrap_or(&name);
    let endings = [
        ("people", "person"),
        ("ies", "y"),
        ("sses", "ss"),
        ("xes", "x"),
        ("ss", "ss"),
        ("us", "us"),
        ("s", ""),
    ];
    let singular = endings.iter().find_map(|(end, own)| Some(format!("{}{own}", name.strip_suffix(end)?)));
    singular.unwrap_or_else(|| name.to_owned())
}

/// A name for a type or a join: in ASCII, no longer than `most`, and not yet taken.
pub fn coin(wanted: &str, most: usize, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "");
    let start = if plain.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "table_" };
    let mut number = 1;
    loop {
        let end = if number == 1 { String::new() } else { format!("_{number}") };
        let name = String::from_iter(start.chars().chain(plain.chars()).take(most - end.len())) + &end;
        if !is_taken(&name) {
            return name;
        }
        number += 1;
    }
}

/// The tables that may hold the same as this one, if it is of a well-known kind.
pub fn family(noun: &str) -> Option<&'static [&'static str]> {
    FAMILIES.iter().copied().find(|names| names.contains(&noun))
}

pub fn may_be_alike(a: &str, b: &str) -> bool {
    is_same(a, b) || family(a).is_some_and(|names| names.contains(&b))
}

pub fn is_vocabulary(noun: &str) -> bool {
    VOCABULARIES.contains(&noun)
}

pub fn is_internal(table: &str) -> bool {
    INTERNAL.contains(&last_word(table))
        || is_secret(table)
        || FRAMEWORKS.iter().any(|start| table.starts_with(start))
}

fn proposed(name: &str) -> Option<&'static str> {
    SAME_COLUMNS.iter().find(|names| is_among(name, names)).map(|names| names[0])
}

/// A column's name without that of its table, which is given as [`of_table`] makes it.
pub fn of_column(column: &str, table: &str, is_reference: bool) -> String {
    let name = column.to_snake_case();
    let without = |start: &str| name.strip_prefix(start)?.strip_prefix('_');
    let short = match proposed(&name) {
        _ if is_reference => name.strip_suffix("_id"),
        // In a table of users, `user_name` is no person's name.
        Some("username") => None,
        _ => without(table).or_else(|| without(last_word(table))),
    };
    let name = short.unwrap_or(&name);
    proposed(name).unwrap_or(name).to_owned()
}

/// Whether a name is that of a part of an address, or of a way to reach someone.
pub fn is_contact(name: &str) -> bool {
    [CHANNELS, PLACES, POSTAL].iter().any(|names| names.contains(&name))
}

/// What a name such as `billing_city` may also stand for.
pub fn unqualified(name: &str) -> Option<String> {
    let (kind, rest) = name.split_once('_')?;
    let rest = of_column(rest, "", false);
    (USUAL.contains(&kind) && is_contact(&rest)).then_some(rest)
}

/// Whether a name is known to be that of a fact about someone, and not of a setting.
pub fn is_fact(name: &str) -> bool {
    let is_known = |name: &str| is_contact(name) || PERSONAL.contains(&name) || IDENTIFYING.contains(&name);
    is_known(name) || name.split_once('_').is_some_and(|(_, rest)| is_known(&of_column(rest, "", false)))
}

pub fn is_secret(name: &str) -> bool {
    name.split('_').any(|word| SECRET_WORDS.contains(&word))
        || SECRET_PARTS.iter().any(|part| name.contains(part))
}

pub fn is_password(name: &str) -> bool {
    is_secret(name) && (name.contains("pass") || name.contains("pwd"))
}

/// A record has these names for itself.
pub fn is_reserved(name: &str) -> bool {
    ["", "id", "deleted"].contains(&name)
}

pub fn grants_rights(name: &str) -> bool {
    name.split('_').any(|word| RIGHTS.contains(&word))
        || ["is_staff", "user_level", "access_level"].iter().any(|end| name.ends_with(end))
}

/// Why a column is better not synced unasked.
pub fn doubt(name: &str) -> Option<&'static str> {
    if is_secret(name) {
        return Some("it may be a secret");
    }
    if grants_rights(name) {
        return Some("it may grant rights");
    }
    name.ends_with("_id").then_some("it may be an ID that differs between the systems")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_known_by_what_it_means() {
        for (column, table, expected) in [
            ("user_email", "wp_user", "email"),
            ("user_login", "wp_user", "username"),
            ("user_name", "user", "username"),
            ("CompanyName", "company", "name"),
            ("CompanyName", "customer", "company"),
            ("Address_Line_1", "customer", "address"),
        ] {
            assert_eq!(of_column(column, table, false), expected);
        }
        assert_eq!(unqualified("billing_postcode").as_deref(), Some("postal_code"));
        assert_eq!(unqualified("shipping_city"), None);
    }

    #[test]
    fn secrets_and_rights_are_doubted() {
        for name in ["pass", "password_digest", "session_tokens", "api_key", "is_superuser", "wp_user_level"]
        {
            assert!(doubt(name).is_some(), "{name}");
        }
        for name in ["passport", "keyword", "shipping", "level"] {
            assert_eq!(doubt(name), None);
        }
    }

    #[test]
    fn a_coined_name_is_valid_and_free() {
        assert_eq!(coin("клиент", 10, |_| false), "table_");
        assert_eq!(coin("address", 6, |name| name == "addres"), "addr_2");
    }
}
