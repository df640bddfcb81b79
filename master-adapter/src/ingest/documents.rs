//! Takes messages from other programs. Every document gets a Result, and one that is wrong is kept as a problem.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::{read_ahead, submission};
use crate::rules::senders::sender_violation;
use morhub_schemas::document::{Heading, unpack};
use morhub_schemas::wire::ToMaster;
use morhub_schemas::{Problem, ProblemKind, RequestResult, RequestUpdate, Status, Timestamp, Value, json};

pub const UNREADABLE: &str = "an adapter's message cannot be read; run one version of morhub on all hosts";

/// How many documents are read ahead for at a time.
const BATCH: usize = 1000;

/// A message from the broker.
#[derive(Clone, Debug, Default)]
pub struct Posted {
    pub routing_key: String,
    /// Its `user-id`.
    pub login: Option<String>,
    pub body: Vec<u8>,
}

/// How a message came.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    Broker(&'a Posted),
    /// By a command or the API.
    Direct,
    /// As a problem that is tried again. It counts as made when it first arrived.
    Again(Timestamp),
}

/// A document, or a whole message that cannot be taken apart into documents.
struct Item<'a> {
    body: &'a [u8],
    way: Way<'a>,
    /// `Err` says what is wrong with the message.
    document: Result<&'a str, (ProblemKind, String)>,
}

/// An item that has been read and checked, which needs nothing from the store.
struct Checked {
    heading: Heading,
    request: Result<RequestUpdate, (ProblemKind, String)>,
}

/// Applies a message. The reply is a Result, or for an array of documents an array of them.
pub fn receive(intake: &mut Intake, message: &[u8], way: Way) -> Result<Value> {
    Ok(receive_all(intake, &[(message, way)])?.pop().unwrap_or_default())
}

/// Applies messages in their order, and returns the reply to each.
pub fn receive_all(intake: &mut Intake, messages: &[(&[u8], Way)]) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    // For each message that is an array: how many documents it has.
    let mut lengths = Vec::new();
    for &(body, way) in messages {
        let mut length = None;
        match (way, unpack(body)) {
            (Way::Broker(posted), _) if ToMaster::is_key(&posted.routing_key) => {
                // An adapter keeps what it has sent, and sends it again and again, so one problem stands for all of it.
                items.push(Item { body: &[], way, document: Err(why_refused(intake, posted)) });
            }
            (_, Err(reason)) => {
                items.push(Item { body, way, document: Err((ProblemKind::Document, reason)) })
            }
            (_, Ok((documents, is_array))) => {
                length = is_array.then_some(documents.len());
                items.extend(documents.into_iter().map(|text| Item {
                    body: text.as_bytes(),
                    way,
                    document: Ok(text),
                }));
            }
        }
        lengths.push(length);
    }
    let mut results = Vec::new();
    for items in items.chunks(BATCH) {
        let checked = Vec::from_iter(items.iter().map(|item| check(intake, item)));
        intake.store.in_batch(|| {
            read_ahead::for_programs(
                intake,
                checked.iter().filter_map(|checked| checked.request.as_ref().ok()),
            )?;
            for (item, checked) in items.iter().zip(checked) {
                results.push(take(intake, item, checked)?);
            }
            Ok(())
        })?;
    }
    let mut results = results.into_iter();
    let reply = |length| match length {
        Some(length) => json!(Vec::from_iter(results.by_ref().take(length))),
        None => json!(results.next()),
    };
    Ok(lengths.into_iter().map(reply).collect())
}

fn check(intake: &Intake, item: &Item) -> Checked {
    let document = match item.document.clone() {
        Ok(document) => document,
        Err(refusal) => return Checked { heading: Heading::default(), request: Err(refusal) },
    };
    // The sender comes first: a problem of any other kind can be tried again, and then has none to check.
    let heading = Heading::of(document);
    let stranger = match (item.way, &heading.system) {
        (Way::Broker(posted), Some(system)) => wrong_sender(intake, system, posted),
        _ => None,
    };
    let request = match stranger {
        Some(reason) => Err((ProblemKind::Sender, reason)),
        None => {
            RequestUpdate::read(document, intake.config).map_err(|reason| (ProblemKind::Document, reason))
        }
    };
    Checked { heading, request }
}

fn take(intake: &mut Intake, item: &Item, Checked { heading, request }: Checked) -> Result<RequestResult> {
    let (kind, reason) = match request {
        Err(refusal) => refusal,
        Ok(request) => match once(intake, request, item.way)? {
            // Nobody reads the Result of a second try.
            Ok(RequestResult { status: Status::Rejected, reason: Some(reason), .. })
                if matches!(item.way, Way::Again(_)) =>
            {
                (ProblemKind::Document, reason.to_string())
            }
            Ok(result) => return Ok(result),
            Err(reason) => (ProblemKind::Document, reason),
        },
    };
    refuse(intake, item.body, heading, kind, reason, item.way)
}

fn wrong_sender(intake: &Intake, system: &str, posted: &Posted) -> Option<String> {
    sender_violation(intake.config, system, &posted.routing_key, posted.login.as_deref())
}

/// What is wrong with a message that has an adapter's routing key, and has not been taken as an adapter's.
fn why_refused(intake: &Intake, posted: &Posted) -> (ProblemKind, String) {
    let said = serde_json::from_slice::<ToMaster>(&posted.body).ok();
    match said.and_then(|message| wrong_sender(intake, message.system(), posted)) {
        Some(reason) => (ProblemKind::Sender, reason),
        None => (ProblemKind::Document, UNREADABLE.to_owned()),
    }
}

/// Applies a request, unless it is a repeat.
fn once(intake: &mut Intake, mut request: RequestUpdate, way: Way) -> Result<Result<RequestResult, String>> {
    let system = request.system.clone();
    let id = request.id.clone();
    let now = intake.world.now();
    if let Some(id) = &id
        && let Some(first) = intake.store.results().find(&system, id, now)?
    {
        return Ok(Ok(first));
    }
    if let Way::Again(arrived) = way {
        request.time.get_or_insert(arrived);
    }
    let outcome = submission::submit(intake, request)?;
    if let (Some(id), Ok(result)) = (&id, &outcome) {
        intake.store.results().put(&system, id, now, result)?;
    }
    Ok(outcome)
}

pub fn refuse(
    intake: &mut Intake,
    body: &[u8],
    heading: Heading,
    kind: ProblemKind,
    reason: String,
    way: Way,
) -> Result<RequestResult> {
    let (key, arrived) = match way {
        Way::Broker(posted) => (posted.routing_key.replace('\0', ""), intake.world.now()),
        Way::Direct => (String::new(), intake.world.now()),
        Way::Again(arrived) => (String::new(), arrived),
    };
    let (system, type_name) = key.split_once('.').unwrap_or((&key, ""));
    let Heading { id, system: said_system, type_name: said_type, native_id } = heading;
    let system = said_system.as_deref().unwrap_or(system);
    let type_name = said_type.as_deref().unwrap_or(type_name);
    let problem = Problem::new(kind, native_id, None, reason.clone());
    intake.store.problems().keep_document(system, type_name, problem, body, arrived)?;
    Ok(RequestResult::rejected(id, reason))
}
