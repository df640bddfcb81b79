//! Every key of `morhub.toml`, table by table, with the shape of its value. The readers can ask for no other key, and
//! the JSON Schema for editors is made from these.

use super::shape::{either, flag, list, named, number, only_false, scalar, table, text, words};
use super::{Ledger, Mode, access, field as fields, map as maps, types};
use crate::model::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    name: &'static str,
    need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Required,
    /// A reader may still require it, given the other keys.
    Optional,
}

impl Key {
    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn is_required(self) -> bool {
        self.need == Need::Required
    }
}

/// Makes a module with a constant for each key, and `all()`. That does not use the constants, so the compiler warns of
/// a key that no reader asks for.
macro_rules! keys {
    ($table:ident { $($constant:ident: $need:ident $name:literal = $shape:expr;)+ }) => {
        pub(super) mod $table {
            use super::*;

            $(pub const $constant: Key = Key { name: $name, need: Need::$need };)+

            pub fn all() -> Vec<(Key, Value)> {
                vec![$((Key { name: $name, need: Need::$need }, $shape)),+]
            }
        }
    };
}

/// The JSON Schema of the whole file.
pub fn schema() -> Value {
    table(root::all())
}

keys!(root {
    HUB: Optional "hub" = table(hub::all());
    TYPES: Optional "types" = named(table(declared_type::all()));
    SYSTEMS: Required "systems" = named(table(system::all()));
    SUBSCRIBERS: Optional "subscribers" = named(table(subscriber::all()));
});

keys!(hub {
    STORE: Optional "store" = text();
    BROKER: Optional "broker" = either([text(), list(text())]);
    NAMESPACE: Optional "namespace" = text();
    LISTEN: Optional "listen" = text();
    TOKEN: Optional "token" = text();
    RETAIN: Optional "retain" = text();
    ORDER: Optional "order" = list(text());
});

keys!(declared_type {
    MATCH: Optional "match" = list(list(text()));
    PROPERTIES: Required "properties" = named(either([words(Kind::NAMED), table(property::all())]));
});

keys!(property {
    TYPE: Optional "type" = words(Kind::NAMED);
    REF: Optional "ref" = either([text(), list(text())]);
    RULE: Optional "rule" = words(types::RULES);
    ORDER: Optional "order" = list(text());
    GROUP: Optional "group" = text();
    ONE_OF: Optional "one_of" = list(scalar());
    MIN: Optional "min" = number();
    BY: Optional "by" = text();
    LEDGER: Optional "ledger" = words(Ledger::NAMED);
    REQUIRED: Optional "required" = flag();
    OWNER: Optional "owner" = flag();
    SET: Optional "set" = flag();
});

keys!(subscriber {
    TOPICS: Optional "topics" = list(text());
    PROPERTIES: Optional "properties" = list(text());
});

keys!(system {
    URL: Optional "url" = text();
    USER: Optional "user" = text();
    WEBHOOK: Optional "webhook" = text();
    TIMEZONE: Optional "timezone" = text();
    MODE: Optional "mode" = words(Mode::NAMED);
    MAP: Optional "map" = named(table(map::all()));
    HEADERS: Optional "headers" = named(text());
    OAUTH: Optional "oauth" = table(oauth::all());
    RATE: Optional "rate" = text();
    TIMEOUT: Optional "timeout" = text();
    READ_LAG: Optional "read_lag" = text();
    ENCODING: Optional "encoding" = text();
    DECIMAL: Optional "decimal" = words(access::DECIMAL_MARKS);
});

keys!(oauth {
    URL: Required "url" = text();
    CLIENT_ID: Required "client_id" = text();
    CLIENT_SECRET: Required "client_secret" = text();
    SCOPE: Optional "scope" = text();
});

keys!(map {
    PATH: Optional "path" = text();
    ITEMS: Optional "items" = text();
    ITEM: Optional "item" = text();
    UPDATE: Optional "update" = words(access::UPDATES);
    RECORD: Optional "record" = text();
    TOTAL: Optional "total" = flag();
    PAGE: Optional "page" = either([table(page::all()), only_false()]);
    TABLE: Optional "table" = text();
    KEY: Optional "key" = list(text());
    FIELDS: Required "fields" = named(either([text(), table(field::all())]));
    JOIN: Optional "join" = named(table(join::all()));
    INSERT: Optional "insert" = named(either([scalar(), table(fill::all())]));
    ON_WRITE: Optional "on_write" = named(either([scalar(), table(setting::all())]));
    MODE: Optional "mode" = words(Mode::NAMED);
    CAPTURE: Optional "capture" = words(maps::CAPTURES);
    EVERY: Optional "every" = text();
    RESCAN: Optional "rescan" = either([text(), flag()]);
    MODIFIED: Optional "modified" = text();
    FIRST_SCAN: Optional "first_scan" = words(maps::FIRST_SCANS);
    WHERE: Optional "where" = text();
    CREATE: Optional "create" = either([flag(), text()]);
    ON_DELETE: Optional "on_delete" = either([words(maps::ON_DELETES), table(soft_delete::all())]);
    CASCADE: Optional "cascade" = list(text());
    BRAKE: Optional "brake" = either([flag(), table(brake::all())]);
});

keys!(join {
    TABLE: Required "table" = text();
    KEY: Optional "key" = list(text());
    VIA: Optional "via" = text();
    ON: Optional "on" = either([text(), named(text())]);
    WHERE: Optional "where" = text();
    INSERT: Optional "insert" = named(either([scalar(), table(fill::all())]));
    ON_WRITE: Optional "on_write" = named(either([scalar(), table(setting::all())]));
    FIRST: Optional "first" = list(text());
    PAIRS: Optional "pairs" = list(text());
    LOOKUP: Optional "lookup" = flag();
    CREATE: Optional "create" = flag();
});

keys!(page {
    PARAM: Optional "param" = text();
    NEXT: Optional "next" = text();
    START: Optional "start" = number();
});

keys!(fill {
    NEXT: Optional "next" = flag();
    WRITE: Optional "write" = text();
    NOW: Optional "now" = flag();
    SQL: Optional "sql" = text();
});

keys!(setting {
    NOW: Optional "now" = flag();
    SQL: Optional "sql" = text();
});

keys!(soft_delete {
    SET: Required "set" = named(either([scalar(), table(setting::all())]));
});

keys!(brake {
    ROWS: Optional "rows" = number();
    SHARE: Optional "share" = number();
});

keys!(field {
    COLUMN: Optional "column" = text();
    READ: Optional "read" = text();
    WRITE: Optional "write" = named(text());
    MODE: Optional "mode" = words(Mode::NAMED);
    MODIFIED: Optional "modified" = text();
    OVERFLOW: Optional "overflow" = words(fields::OVERFLOWS);
    NULL: Optional "null" = list(scalar());
    VALUES: Optional "values" = named(scalar());
    SCALE: Optional "scale" = number();
    FORMAT: Optional "format" = text();
    REF: Optional "ref" = text();
    SEPARATOR: Optional "separator" = text();
});
