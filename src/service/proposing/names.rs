//! What the names of tables and columns are taken to mean. Pure.

use heck::ToSnakeCase;

/// Names that surely mean the same. The first is the one proposed.
const SAME_COLUMNS: &[&[&str]] = &[
    &["email", "mail", "email_address"],
    &["phone", "tel", "telephone", "phone_number", "phone_no"],
    &["postal_code", "zip", "zip_code", "post_code"],
    &["city", "town"],
    &["first_name", "given_name", "forename"],
    &["last_name", "surname", "family_name"],
    &["birth_date", "dob", "date_of_birth", "birthday", "born"],
    &["company", "company_name"],
    &["name", "full_name"],
];
/// Tables that may hold the same.
const LIKE_TABLES: &[&[&str]] = &[
    &["customer", "client", "contact", "account", "user", "person"],
    &["order", "invoice", "sale"],
    &["product", "item", "article"],
    &["employee", "staff"],
    &["supplier", "vendor"],
];
/// Columns that mean the same thing wherever they stand, unlike a number that each application gives out itself.
pub const IDENTIFYING: &[&str] = &["email", "sku", "isbn", "ean", "gtin", "vat_number", "iban"];
pub const CHANGED: &[&str] =
    &["updated_at", "updated", "modified_at", "modified", "last_modified", "changed_at"];
/// Columns that are each application's own business.
const PRIVATE: &[&str] = &["id", "deleted", "created_at", "created", "deleted_at", "version", "uuid", "guid"];
const SECRET: &[&str] = &["password", "passwd", "secret", "token", "hash", "salt"];

pub fn is_same(a: &str, b: &str) -> bool {
    a.replace('_', "") == b.replace('_', "")
}

/// A table's name in the singular, without its schema. It can name a type.
pub fn of_table(table: &str) -> String {
    let name = table.rsplit('.').next().unwrap_or(table).to_snake_case().replace(|c: char| !c.is_ascii(), "");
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
    let name = singular.unwrap_or_else(|| name.to_owned());
    let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "table_" };
    start.chars().chain(name.chars()).take(48).collect()
}

pub fn may_be_alike(a: &str, b: &str) -> bool {
    LIKE_TABLES.iter().any(|names| names.contains(&a) && names.contains(&b))
}

/// A column's name without that of its table, which is given as [`of_table`] makes it.
pub fn of_column(column: &str, table: &str, is_reference: bool) -> String {
    let name = column.to_snake_case();
    let short = if is_reference { name.strip_suffix("_id") } else { name.strip_prefix(&format!("{table}_")) };
    let name = short.unwrap_or(&name);
    let known = SAME_COLUMNS.iter().find(|names| names.iter().any(|other| is_same(other, name)));
    known.map_or(name, |names| names[0]).to_owned()
}

pub fn is_private(name: &str) -> bool {
    name.is_empty() || PRIVATE.iter().chain(CHANGED).any(|other| is_same(other, name))
}

/// Why a column is better not synced unasked.
pub fn doubt(name: &str) -> Option<&'static str> {
    if name.split('_').any(|word| SECRET.contains(&word)) {
        return Some("it may be a secret");
    }
    name.ends_with("_id").then_some("it may be an ID that differs between the systems")
}
