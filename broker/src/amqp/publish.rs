//! A message in AMQP's terms: its exchange, routing key and properties. Pure.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::node::{Node, short};
use crate::{Error, Message, Route};

/// Requests and feed pages are resent, so old copies would only pile up for an absent receiver.
const EXPIRATION_MILLISECONDS: &str = "60000";
const PERSISTENT: u8 = 2;
/// The header by which the master's sorting exchange knows a message on [`Route::Line`].
pub const LINE_HEADER: &str = "morhub-line";

/// A table in which one name is true.
pub fn flag(name: &str) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(name.into(), AMQPValue::Boolean(true));
    table
}

pub struct Publish {
    pub exchange: ShortString,
    pub key: ShortString,
    pub properties: BasicProperties,
    pub message: Message,
}

impl Publish {
    pub fn new(node: &Node, message: Message) -> Result<Self, Error> {
        let key = short("routing key", &message.key)?;
        let (exchange, key) = match &message.route {
            Route::Requests | Route::Line => (node.name("requests")?, key),
            Route::Feed => ("".into(), node.name(&format!("feed.{key}"))?),
            Route::Topic | Route::MandatoryTopic => (node.name("udm")?, key),
            Route::Subscriber(name) => (node.name(&format!("udm.{name}"))?, key),
            Route::Reply => ("".into(), key),
        };
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into())
            .with_user_id(node.user.clone());
        if matches!(message.route, Route::Requests | Route::Line | Route::Feed) {
            properties = properties.with_expiration(EXPIRATION_MILLISECONDS.into());
        }
        if let Some(id) = &message.id {
            let id = short("message ID", id)?;
            properties = match message.route {
                Route::Reply => properties.with_correlation_id(id),
                _ => properties.with_message_id(id),
            };
        }
        if message.replay {
            properties = properties.with_headers(flag("replay"));
        } else if message.route == Route::Line {
            properties = properties.with_headers(flag(LINE_HEADER));
        }
        Ok(Self { exchange, key, properties, message })
    }
}
