//! Sends the Request Updates of a file to the master, in messages of a fit size.

use crate::failure::Result;
use crate::project::{BATCH, Project};
use crate::runtime::command_client::CommandClient;
use morhub_master_adapter::Command;
use morhub_schemas::wire::MESSAGE_BYTES;
use morhub_schemas::{RequestResult, json};
use std::io;

/// `visit` gets each Result as it comes.
pub fn submit(
    project: &Project,
    text: &str,
    mut visit: impl FnMut(RequestResult) -> Result<()>,
) -> Result<()> {
    let mut client = CommandClient::open(project)?;
    let mut pieces = pieces(text.trim_start_matches('\u{feff}').trim()).into_iter().peekable();
    while let Some(first) = pieces.next() {
        let message = match first {
            Ok(first) if first.len() < MESSAGE_BYTES => {
                let mut bytes = first.len();
                let mut fits = |piece: &Piece| {
                    bytes += piece.map_or(MESSAGE_BYTES, str::len);
                    bytes < MESSAGE_BYTES
                };
                let more = std::iter::from_fn(|| pieces.next_if(&mut fits)).take(BATCH - 1).flatten();
                format!("[{}]", Vec::from_iter([first].into_iter().chain(more)).join(","))
            }
            Ok(alone) | Err(alone) => alone.to_owned(),
        };
        let reply = client.ask(Command::Submit(message))?;
        for result in reply.as_array().unwrap_or(std::slice::from_ref(&reply)) {
            let result: RequestResult = result.read_as().map_err(io::Error::from)?;

            visit(result)?;
        }
    }
    Ok(())
}

/// A document, or text that is not JSON, which the master keeps as a problem.
type Piece<'a> = Result<&'a str, &'a str>;

/// A broken line of JSON Lines spoils only itself. In any other file, no part of it can be trusted.
fn pieces(text: &str) -> Vec<Piece<'_>> {
    let lines = || text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let is_whole = |line: &str| line.starts_with('{') && documents(line).is_some();
    let by_line = !text.starts_with('[') && lines().take(1).chain(lines().next_back()).any(is_whole);
    let read = |text| documents(text).map_or(vec![Err(text)], |found| found.into_iter().map(Ok).collect());
    if by_line && documents(text).is_none() { lines().flat_map(read).collect() } else { read(text) }
}

/// The documents in a row of JSON values, each of which may be an array of them.
fn documents(text: &str) -> Option<Vec<&str>> {
    let mut documents = Vec::new();
    for value in json::sequence(text).ok()? {
        if value.starts_with('[') {
            documents.extend(json::parts(value).ok()?);
        } else {
            documents.push(value);
        }
    }
    Some(documents)
}
