//! Takes one parcel of an adapter's requests, exactly once.

use crate::Result;
use crate::documents::{UNREADABLE, Way};
use crate::intake::Intake;
use morhub_schemas::document::Heading;
use morhub_schemas::wire::Parcel;
use morhub_schemas::{ProblemKind, Request};

/// Applies a parcel if it is the next one of a system that reads this very log. Any other is sent again.
pub fn take(intake: &mut Intake, parcel: &Parcel) -> Result<()> {
    let (store, system) = (intake.store, &parcel.system);
    if parcel.hub != store.hub() || parcel.after != store.ack(system)? || !store.knows(parcel.since)? {
        return Ok(());
    }
    // A parcel from another version of morhub stays unacknowledged in its outbox, where nothing is lost.
    let requests: Vec<Request> = match serde_json::from_str(parcel.requests.get()) {
        Ok(requests) => requests,
        Err(_) => {
            let heading = Heading { system: Some(system.clone()), ..Heading::default() };
            return intake
                .refuse(&[], heading, (ProblemKind::Document, UNREADABLE.to_owned()), Way::Direct)
                .map(drop);
        }
    };
    intake.crossing = Some(Vec::new());
    requests.into_iter().try_for_each(|request| intake.apply(system, request))?;
    intake.uncross()?;
    store.put_ack(system, parcel.sequence)
}
