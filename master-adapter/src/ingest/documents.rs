//! Takes messages from other programs. Every document gets a Result, and one that is wrong is kept as a problem.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::submission;
use crate::rules::senders::sender_violation;
use morhub_schemas::document::{Heading, unpack};
use morhub_schemas::wire::ToMaster;
use morhub_schemas::{Problem, ProblemKind, RequestResult, RequestUpdate, Status, Timestamp, Value};
use serde_json::json;

pub const UNREADABLE: &str = "an adapter's message cannot be read; run one version of morhub on all hosts";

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

/// Applies a message. The reply is a Result, or for an array of documents an array of them.
pub fn receive(intake: &mut Intake, message: &[u8], way: Way) -> Result<Value> {
    if let Way::Broker(posted) = way
        && ToMaster::is_key(&posted.routing_key)
    {
        return Ok(json!(refuse_adapter(intake, posted)?));
    }
    let (documents, is_array) = match unpack(message) {
        Ok(unpacked) => unpacked,
        Err(reason) => {
            return Ok(json!(refuse(
                intake,
                message,
                Heading::default(),
                ProblemKind::Document,
                reason,
                way
            )?));
        }
    };
    let results = documents.into_iter().map(|document| receive_one(intake, document, way));
    let results = results.collect::<Result<Vec<_>>>()?;
    Ok(if is_array { json!(results) } else { json!(results.first()) })
}

fn receive_one(intake: &mut Intake, document: &str, way: Way) -> Result<RequestResult> {
    let stranger = |system: &str| match way {
        Way::Broker(posted) => wrong_sender(intake, system, posted),
        _ => None,
    };
    // The sender comes first: a problem of any other kind can be tried again, and then has none to check.
    let heading = Heading::of(document);
    let (kind, reason) =
        match (heading.system.as_deref().and_then(stranger), RequestUpdate::read(document, intake.config)) {
            (Some(reason), _) => (ProblemKind::Sender, reason),
            (None, Err(reason)) => (ProblemKind::Document, reason),
            (None, Ok(request)) => match once(intake, request, way)? {
                // Nobody reads the Result of a second try.
                Ok(RequestResult { status: Status::Rejected, reason: Some(reason), .. })
                    if matches!(way, Way::Again(_)) =>
                {
                    (ProblemKind::Document, reason)
                }
                Ok(result) => return Ok(result),
                Err(reason) => (ProblemKind::Document, reason),
            },
        };
    refuse(intake, document.as_bytes(), heading, kind, reason, way)
}

fn wrong_sender(intake: &Intake, system: &str, posted: &Posted) -> Option<String> {
    sender_violation(intake.config, system, &posted.routing_key, posted.login.as_deref())
}

/// An adapter keeps what it has sent, and sends it again and again, so one problem stands for all of it.
fn refuse_adapter(intake: &mut Intake, posted: &Posted) -> Result<RequestResult> {
    let said = serde_json::from_slice::<ToMaster>(&posted.body).ok();
    let (kind, reason) = match said.and_then(|message| wrong_sender(intake, message.system(), posted)) {
        Some(reason) => (ProblemKind::Sender, reason),
        None => (ProblemKind::Document, UNREADABLE.to_owned()),
    };
    refuse(intake, &[], Heading::default(), kind, reason, Way::Broker(posted))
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
    let problem = Problem { kind, native_id, property: None, message: reason.clone() };
    intake.store.problems().keep_document(system, type_name, problem, body, arrived)?;
    Ok(RequestResult::rejected(id, reason))
}
