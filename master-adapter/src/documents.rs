//! Takes messages from other programs. Every document gets a Result, and one that is wrong is kept as a problem.

use crate::Result;
use crate::intake::Intake;
use morhub_schemas::document::{Heading, unpack};
use morhub_schemas::{Problem, ProblemKind, RequestResult, RequestUpdate, Timestamp, Value};
use serde_json::json;

/// A message from the broker.
#[derive(Clone, Debug, Default)]
pub struct Posted {
    pub routing_key: String,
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

impl Intake<'_> {
    /// Applies a message. The reply is a Result, or for an array of documents an array of them.
    pub fn receive(&mut self, message: &[u8], way: Way) -> Result<Value> {
        let (documents, is_array) = match unpack(message) {
            Ok(unpacked) => unpacked,
            Err(reason) => return Ok(json!(self.refuse(message, Heading::default(), reason, way)?)),
        };
        let results = documents.into_iter().map(|document| self.receive_one(document, way));
        let results = results.collect::<Result<Vec<_>>>()?;
        Ok(if is_array { json!(results) } else { json!(results.first()) })
    }

    fn receive_one(&mut self, document: &str, way: Way) -> Result<RequestResult> {
        let outcome = match RequestUpdate::read(document, self.config) {
            Ok(request) => self.once(request, way)?,
            Err(reason) => Err(reason),
        };
        outcome.or_else(|reason| self.refuse(document.as_bytes(), Heading::of(document), reason, way))
    }

    /// Applies a request, unless it is a repeat.
    fn once(&mut self, mut request: RequestUpdate, way: Way) -> Result<Result<RequestResult, String>> {
        let (system, id, now) = (request.system.clone(), request.id.clone(), self.world.now());
        if let Some(id) = &id
            && let Some(first) = self.store.result(&system, id, now)?
        {
            return Ok(Ok(first));
        }
        if let Way::Again(arrived) = way {
            request.time.get_or_insert(arrived);
        }
        let outcome = self.submit(request)?;
        if let (Some(id), Ok(result)) = (&id, &outcome) {
            self.store.put_result(&system, id, now, result)?;
        }
        Ok(outcome)
    }

    pub fn refuse(
        &mut self,
        body: &[u8],
        heading: Heading,
        reason: String,
        way: Way,
    ) -> Result<RequestResult> {
        let (key, arrived) = match way {
            Way::Broker(posted) => (posted.routing_key.replace('\0', ""), self.world.now()),
            Way::Direct => (String::new(), self.world.now()),
            Way::Again(arrived) => (String::new(), arrived),
        };
        let (system, type_name) = key.split_once('.').unwrap_or((&key, ""));
        let Heading { id, system: said_system, type_name: said_type, native_id } = heading;
        let about = (said_system.as_deref().unwrap_or(system), said_type.as_deref().unwrap_or(type_name));
        let problem =
            Problem { kind: ProblemKind::Document, native_id, property: None, message: reason.clone() };
        self.store.keep_document(about, problem, body, arrived)?;
        Ok(RequestResult::rejected(id, reason))
    }
}
