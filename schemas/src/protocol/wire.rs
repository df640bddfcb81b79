//! The messages between the master and a system adapter. Any of them may be lost, repeated or reordered.

use crate::is_default;
use crate::model::json::Embedded;
use crate::model::{
    Counted, Digest, HubId, NativeId, Offset, Position, RecordId, Sequence, Timestamp, Value, millis,
};
use crate::protocol::inventory::{Inventory, KeptShadow};
use crate::protocol::verify::{Report, VerifyRequest};
use crate::protocol::{Control, Problem, Request, RequestResult};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A change batch or feed is closed once it holds this many bytes.
pub const MESSAGE_BYTES: usize = 1 << 20;

pub use crate::model::MAX_AHEAD_MILLIS;

pub const WAITING_MILLIS: i64 = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToMaster {
    #[serde(rename = "parcel")]
    ChangeBatch(ChangeBatch),
    #[serde(rename = "ask")]
    Pull(Pull),
    Health(Health),
    /// What a system's adapter waits for, if anything. It is said again every [`WAITING_MILLIS`] while that lasts.
    Waiting(String, Option<String>),
    /// A system's answer to the verify request with this number.
    Report(String, i64, Report),
    Inventory(Inventory),
}

impl ToMaster {
    pub fn system(&self) -> &str {
        match self {
            Self::ChangeBatch(ChangeBatch { system, .. })
            | Self::Pull(Pull { system, .. })
            | Self::Health(Health { system, .. })
            | Self::Inventory(Inventory { system, .. })
            | Self::Waiting(system, _)
            | Self::Report(system, ..) => system,
        }
    }

    /// Whether a routing key is that of an adapter's message, and not of another program's document.
    pub fn is_key(routing_key: &str) -> bool {
        routing_key
            .split_once('.')
            .is_some_and(|(_, what)| ["_parcel", "_ask", "_health", "_report", "_inventory"].contains(&what))
    }

    /// `SYSTEM._parcel` for a change batch, `SYSTEM._ask` for a pull, and so on. No type's name starts with an
    /// underscore.
    pub fn routing_key(&self) -> String {
        let what = match self {
            Self::ChangeBatch(_) => "parcel",
            Self::Pull(_) => "ask",
            Self::Health(_) | Self::Waiting(..) => "health",
            Self::Report(..) => "report",
            Self::Inventory(_) => "inventory",
        };
        format!("{}._{what}", self.system())
    }
}

/// Request Updates that the master applies together, exactly once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeBatch {
    pub system: String,
    pub hub: HubId,
    /// See [`crate::config::Config::contract`].
    pub contract: Digest,
    /// How far the sender has read its feed.
    pub since: Position<Offset>,
    /// The change batch before this one. The master takes this one only if that is the system's ack.
    pub after: Position<Sequence>,
    /// The number of its last request.
    pub sequence: Position<Sequence>,
    /// It is part of a load or a backlog, and may wait for the systems that it is filling.
    pub bulk: bool,
    /// An array of [`crate::protocol::Request`], left as text on its way through the outbox.
    pub requests: Embedded,
}

/// Asks for the next feed. The master holds it until there is news.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    pub system: String,
    pub hub: Option<HubId>,
    /// The server and database, file or API that the adapter is connected to. A copy made for `plan` has none.
    pub address: Option<String>,
    #[serde(rename = "ticket")]
    pub correlation_id: u64,
    pub since: Position<Offset>,
    pub ack: Position<Sequence>,
    pub contract: Digest,
    /// False while the adapter is too busy for records.
    pub wants_records: bool,
    /// It can make no use of a record that [`FeedRecord::is_partial`]. This has no default, so that the master cannot
    /// read the pull of an adapter that would take such a record for a whole one.
    pub wants_whole_records: bool,
    /// The most records that it can apply in one short transaction.
    pub max_records: usize,
    /// It has been told to stand still, and does.
    pub halted: bool,
    /// Send also what this system has said itself.
    pub replaying: bool,
    /// Up to this offset, send only the records of this type.
    pub only: Option<(String, Offset)>,
    /// Answer even if there is no news.
    pub at_once: bool,
    /// The last probe heard of, and the last one whose work is all done.
    pub probe_heard: u64,
    pub probe_done: u64,
    /// The last command carried out.
    pub obeyed: i64,
    /// Set when some of the adapter's own tables have been dropped, so that it must start over: what is left of its
    /// [`Health::triggers`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remnant: Option<Vec<Digest>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub system: String,
    /// Why the adapter cannot work.
    pub error: Option<String>,
    /// Requests that the master has not acknowledged.
    pub unsent: u64,
    /// How far the application's clock is ahead of the master's, in seconds.
    pub skew: i64,
    /// See [`crate::config::Config::edition`].
    pub edition: Option<Digest>,
    /// It has removed all that it had put into its database, and ends.
    pub uninstalled: bool,
    /// For each table that has morhub's triggers, what tells those from any that a dump has brought back.
    #[serde(default)]
    pub triggers: Vec<Digest>,
}

/// The master's answer to a [`Pull`], all from one snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Feed {
    pub hub: HubId,
    #[serde(rename = "ticket")]
    pub correlation_id: u64,
    pub clock: Timestamp,
    /// Why the adapter must stand still. The rest of the feed then says nothing.
    pub halt: Option<Halt>,
    pub ack: Position<Sequence>,
    /// The next `since`; `None` if the one asked with is not in the log.
    pub reached: Option<Position<Offset>>,
    /// Whether `reached` is the end of the log.
    pub at_head: bool,
    pub records: Vec<FeedRecord>,
    /// While someone waits for the hub to settle: look at everything once more, then say so.
    pub probe: u64,
    /// It is the first probe of that wait: look also for what triggers cannot see.
    pub thorough: bool,
    #[serde(rename = "orders")]
    pub commands: Vec<(i64, AdapterCommand)>,
    /// It comes again until it has been answered.
    #[serde(rename = "inquiry")]
    pub verify_request: Option<(i64, VerifyRequest)>,
}

impl Feed {
    pub fn is_recall(&self) -> bool {
        self.commands.iter().any(|(_, command)| matches!(command, AdapterCommand::Recall(..)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Paused,
    AtOdds,
    /// It is to uninstall itself.
    Dismissed,
    /// It has done so, and must not install itself again.
    Uninstalled,
    /// Its address is another than last time.
    Moved,
    /// Another copy of the master store has synced it since this one did.
    Taken,
}

impl Halt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Paused => "it is paused",
            Self::AtOdds => {
                "its configuration differs from the master's in the properties that it maps, so nothing passes \
                 between them; give both the same, and restart them"
            }
            Self::Dismissed | Self::Uninstalled => {
                "it is uninstalled; take it out of the configuration, or bring it back with `morhub install`"
            }
            Self::Moved => "its URL points elsewhere than it did; see `morhub problems`",
            Self::Taken => "another copy of this hub has synced it; see `morhub problems`",
        }
    }
}

/// A command that an adapter carries out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdapterCommand {
    Rescan,
    /// Poll now.
    Look,
    /// Read the feed again from here, for one type or all.
    Replay(Position<Offset>, Option<String>),
    Decide(Decision),
    /// Put back what the brake has come to hold in this window.
    PutBack(Window),
    /// Know these rows of this type again, after an install. A feed with this command has no records.
    Recall(String, Vec<KeptShadow>),
}

/// Which of a system's edits to withdraw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub system: String,
    pub since: Timestamp,
    pub until: Timestamp,
    pub type_name: Option<String>,
    pub property: Option<String>,
}

impl Window {
    /// Whether it is about this property of this type, at whatever time.
    pub fn concerns(&self, type_name: &str, property: &str) -> bool {
        self.type_name.as_ref().is_none_or(|only| only == type_name)
            && self.property.as_ref().is_none_or(|only| only == crate::model::slot::property(property))
    }
}

/// A person's answer to a problem that holds something back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub approved: bool,
    pub type_name: String,
    pub record: Option<RecordId>,
    pub problem: Problem,
}

/// All that is left of an erased record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    pub type_name: String,
    pub record: RecordId,
    pub time: Timestamp,
    /// The hashes of the match keys that it had.
    pub keys: Vec<String>,
}

/// Why a record was merged into another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Person,
    /// A merge of what the two refer to has made them equal on a match key.
    MatchKey,
    /// A first load found them equal.
    Load,
}

/// Where a record's last merge or unmerge has put it. Adapters keep this, so that a restored master can repeat it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub type_name: String,
    pub record: RecordId,
    /// Of two placements of one record, the later stands.
    #[serde(with = "millis")]
    pub time: Timestamp,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Merged {
        whole: RecordId,
        cause: Cause,
    },
    /// `matched_in` is the system of its row, if that had only been matched with `whole`.
    Split {
        whole: RecordId,
        matched_in: Option<String>,
    },
}

impl Placement {
    /// The key of `changes` under which a restatement carries placements. No property's name has a space.
    const KEY: &str = "merges and unmerges";

    /// The request that says these again.
    pub fn restatement(placements: &[Self]) -> Request {
        let changes = [(Self::KEY.to_owned(), crate::json!(placements))].into();
        Request { changes, ..Request::default() }.with(Control::Restate(Vec::new()))
    }

    /// The placements in a request, if it is such a restatement.
    pub fn restated_in(request: &Request) -> serde_json::Result<Option<Vec<Self>>> {
        request.changes.get(Self::KEY).map(Value::read_as).transpose()
    }
}

/// A record's current UDM, cut down to what one system needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedRecord {
    #[serde(rename = "type")]
    pub type_name: String,
    pub id: RecordId,
    /// The ack of the feed that brought it, which the adapter fills in. It knows nothing of later requests.
    #[serde(rename = "as_of", default, skip_serializing_if = "is_default")]
    pub ack: Sequence,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
    /// It is deleted, and no copy of its rows may stay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: bool,
    /// For an erased record: see [`Erasure::keys`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erased_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Box<Placement>>,
    /// The system is to leave its rows as they are, and to make none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withheld: bool,
    /// What came of this system's requests about it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<RequestResult>,
    /// When a row of it was last restored from a soft delete. The next delete is dated after that.
    #[serde(default, with = "millis", skip_serializing_if = "is_default")]
    pub restored: Timestamp,
    /// The time of its newest delete.
    #[serde(default, with = "millis", skip_serializing_if = "is_default")]
    pub gone: Timestamp,
    /// `properties` leaves out some that the system has been sent already. Its one row is in `links`.
    #[serde(rename = "partial", default, skip_serializing_if = "is_default")]
    pub is_partial: bool,
    /// In the feed, a deleted record has only those that the system's expressions use.
    pub properties: BTreeMap<String, Winner>,
    /// The slots of references whose claim by this system still waits for a row. Those are left alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<String>,
    /// Its rows in this system.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<NativeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Winner {
    pub value: Value,
    /// [`Timestamp::NEVER`] unless it is an edit. A set has the time of its newest.
    #[serde(default, with = "millis", skip_serializing_if = "is_default")]
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hops: u8,
    /// For a quantity that an application has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted: Option<Box<Counted>>,
    /// For a set: the `time` of each member in milliseconds, unless none is an edit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub member_times: Vec<i64>,
}

impl FeedRecord {
    pub fn value(&self, property: &str) -> &Value {
        self.properties.get(property).map_or(&Value::Null, |winner| &winner.value)
    }
}
