//! The tables of the three applications, and the configuration that maps them, as a seed varies those.

use crate::simulation::cluster::MASTER;
use crate::simulation::script::pick;
use fastrand::Rng;
use morhub_system_adapters::mapping::{self, Class, DefaultValue, Description, Native, Reference};

pub const SYSTEMS: [&str; MASTER] = ["crm", "shop", "books"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Customer,
    /// It may refer to a customer.
    Order,
}

impl Table {
    pub const ALL: [Self; 2] = [Self::Customer, Self::Order];

    /// Also the name of its type.
    pub fn name(self) -> &'static str {
        ["customer", "order"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|table| table.name() == name)
    }
}

/// The columns outside the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    /// Names the insert that the row stems from. No application edits it.
    Origin,
    /// The match key, if there is one.
    Email,
    Note,
    Street,
    City,
    /// A quantity, or else a plain number.
    Stock,
    /// The key of an order's customer.
    Customer,
    /// 1 in a row that is soft-deleted.
    Gone,
}

impl Column {
    pub const ALL: [Self; 8] = [
        Self::Origin,
        Self::Email,
        Self::Note,
        Self::Street,
        Self::City,
        Self::Stock,
        Self::Customer,
        Self::Gone,
    ];

    /// Also the name of its property.
    pub fn name(self) -> &'static str {
        ["origin", "email", "note", "street", "city", "stock", "customer", "gone"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|column| column.name() == name)
    }

    /// The columns of a table that are mapped to properties.
    pub fn mapped(table: Table) -> &'static [Self] {
        match table {
            Table::Customer => &Self::ALL[..=Self::Stock as usize],
            Table::Order => &Self::ALL[..=Self::Customer as usize],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MatchKey {
    None,
    Fixed,
    Edited,
}

/// What all systems agree on about a type.
#[derive(Clone, Copy, Debug)]
pub struct Type {
    pub match_key: MatchKey,
    /// Street and city win or lose together.
    pub has_group: bool,
    pub has_quantity: bool,
}

/// How a table spells the number of a row as its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyStyle {
    Number,
    Text,
    Composite,
}

impl KeyStyle {
    pub fn columns(self) -> &'static [&'static str] {
        if self == Self::Composite { &["region", "id"] } else { &["id"] }
    }

    fn class(self) -> Class {
        if self == Self::Text { Class::Text } else { Class::Number }
    }

    pub fn spell(self, number: i64) -> Vec<Native> {
        match self {
            Self::Number => vec![Native::Integer(number)],
            Self::Text => vec![Native::Text(format!("k{number}"))],
            Self::Composite => vec![Native::Integer(number % 3), Native::Integer(number / 3)],
        }
    }

    pub fn number_in(self, key: &[Native]) -> Option<i64> {
        match (self, key) {
            (Self::Number, [number]) => number.integer(),
            (Self::Text, [Native::Text(text)]) => text.strip_prefix('k')?.parse().ok(),
            (Self::Composite, [region, id]) => Some(id.integer()? * 3 + region.integer()?),
            _ => None,
        }
    }
}

/// The server that a database is modelled on, where those differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    /// Its log tells transactions apart and leaves out morhub's inserts and updates, and it counts what a cascade removes.
    Postgres,
    /// Its log tells statements apart and has every write, and nothing shows what a cascade has removed.
    MySql,
}

/// One application's database.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub server: Server,
    keys: [KeyStyle; 2],
    soft_deletes: [bool; 2],
    /// Deleting a customer deletes its orders. Otherwise it is refused while there are any.
    pub cascades: bool,
}

impl Layout {
    pub fn key(&self, table: Table) -> KeyStyle {
        self.keys[table as usize]
    }

    pub fn has_soft_deletes(&self, table: Table) -> bool {
        self.soft_deletes[table as usize]
    }

    pub fn describe(&self, table: Table) -> Description {
        let key = self.key(table);
        let mut columns = Vec::new();
        for name in key.columns() {
            let key_column = column(name, key.class());
            columns.push(mapping::Column { not_null: true, default: DefaultValue::Computed, ..key_column });
        }
        for mapped in Column::mapped(table) {
            let class = match mapped {
                Column::Stock => Class::Number,
                Column::Customer => self.key(Table::Customer).class(),
                _ => Class::Text,
            };
            // The oracle knows a row by its origin, so morhub must not insert one without that.
            let not_null = *mapped == Column::Origin;
            columns.push(mapping::Column { not_null, ..column(mapped.name(), class) });
        }
        let default = DefaultValue::Constant(Native::Integer(0));
        columns.push(mapping::Column { default, ..column(Column::Gone.name(), Class::Number) });
        for (column, ordinal) in columns.iter_mut().zip(1..) {
            column.ordinal = ordinal;
        }
        let primary_key = Vec::from_iter(key.columns().iter().map(|name| name.to_string()));
        let mut referrers = Vec::new();
        if table == Table::Customer {
            referrers.push(Reference {
                table: Table::Order.name().to_owned(),
                columns: vec![Column::Customer.name().to_owned()],
                to: primary_key.clone(),
                removes: self.cascades,
                ..Reference::default()
            });
        }
        let unique = vec![primary_key.clone()];
        Description {
            name: table.name().to_owned(),
            columns,
            primary_key,
            unique,
            referrers,
            ..Description::default()
        }
    }
}

fn column(name: &str, class: Class) -> mapping::Column {
    let is_number = class == Class::Number;
    let sql_type = if is_number { "bigint" } else { "text" };
    mapping::Column {
        name: name.to_owned(),
        class,
        sql_type: sql_type.to_owned(),
        declared: sql_type.to_owned(),
        range: is_number.then_some(i64::MIN.into()..=i64::MAX.into()),
        ..mapping::Column::default()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Schema {
    types: [Type; 2],
    pub layouts: [Layout; MASTER],
}

impl Schema {
    pub fn invent(random: &mut Rng) -> Self {
        let types = Table::ALL.map(|_| Type {
            match_key: pick(random, &[MatchKey::None, MatchKey::Fixed, MatchKey::Edited]),
            has_group: random.bool(),
            has_quantity: random.bool(),
        });
        let layouts = SYSTEMS.map(|_| Layout {
            server: pick(random, &[Server::Postgres, Server::MySql]),
            // A reference is one column, so a customer's key is too.
            keys: [
                pick(random, &[KeyStyle::Number, KeyStyle::Text]),
                pick(random, &[KeyStyle::Number, KeyStyle::Text, KeyStyle::Composite]),
            ],
            soft_deletes: Table::ALL.map(|_| random.u8(..4) == 0),
            cascades: random.bool(),
        });
        Self { types, layouts }
    }

    /// Numbered rows, a match key that is edited, a group and a quantity. The first system deletes softly, and the
    /// others with cascades that nothing counts.
    pub fn for_stories() -> Self {
        let declared = Type { match_key: MatchKey::Edited, has_group: true, has_quantity: true };
        let layouts = [true, false, false].map(|is_soft| Layout {
            server: Server::MySql,
            keys: [KeyStyle::Number; 2],
            soft_deletes: [is_soft; 2],
            cascades: true,
        });
        Self { types: [declared; 2], layouts }
    }

    pub fn type_of(&self, table: Table) -> Type {
        self.types[table as usize]
    }

    /// It says nothing of the brake, which so has its default limits.
    pub fn config(&self) -> String {
        let mut config = String::new();
        for table in Table::ALL {
            let Type { match_key, has_group, has_quantity } = self.type_of(table);
            config += &format!("[types.{}]\n", table.name());
            if match_key != MatchKey::None {
                config += "match = [['email']]\n";
            }
            for column in Column::mapped(table) {
                let property = match column {
                    Column::Street | Column::City if has_group => "{ type = 'string', group = 'address' }",
                    Column::Stock if has_quantity => "{ type = 'integer', rule = 'sum' }",
                    Column::Stock => "'integer'",
                    Column::Customer => "{ ref = 'customer' }",
                    _ => "'string'",
                };
                config += &format!("properties.{} = {property}\n", column.name());
            }
        }
        for (system, layout) in SYSTEMS.iter().zip(&self.layouts) {
            config += &format!("[systems.{system}]\nurl = 'postgres://simulated/{system}'\n");
            for table in Table::ALL {
                config += &format!("[systems.{system}.map.{0}]\ntable = '{0}'\n", table.name());
                if layout.has_soft_deletes(table) {
                    config += "on_delete.set.gone = 1\n";
                }
                for column in Column::mapped(table) {
                    config += &format!("fields.{0} = '{0}'\n", column.name());
                }
            }
        }
        config
    }
}
