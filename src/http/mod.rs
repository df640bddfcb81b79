//! The HTTP server of `run`: where it listens, and what its handlers share.

mod api;
mod console;
mod documents;
mod erasures;
mod guard;
mod indexer;
mod monitoring;
mod sessions;
mod webhook;

use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::runtime::HandOver;
use crate::runtime::command_client::{self, Ticket};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware};
use guard::Guard;
use monitoring::Obstacles;
use morhub_master_adapter::{Command, Store};
use morhub_schemas::{Timestamp, Value};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::Semaphore;

const DEFAULT_PORT: u16 = 8750;
/// The most requests that use the store at a time, so that they leave the machine to the sync.
const STORES: usize = 2;

pub struct Server {
    project: Project,
    /// Without the master it serves only what monitors need, and only where it is told to.
    has_master: bool,
    started: bool,
    obstacles: Obstacles,
    hand_over: Arc<Mutex<Option<HandOver>>>,
    /// Once it serves the console: a link that signs its reader in.
    pub sign_in_link: Option<String>,
}

impl Server {
    /// The obstacle that stays until every part has started.
    pub const STARTING: &str = "start";

    /// Checks the settings, and opens nothing yet.
    pub fn new(project: &Project, has_master: bool) -> Result<Self> {
        if has_master {
            Guard::check(project, project.config.hub.listen)?;
        }
        Ok(Self {
            project: project.clone(),
            has_master,
            started: false,
            obstacles: Obstacles::default(),
            hand_over: Arc::default(),
            sign_in_link: None,
        })
    }

    /// Says why a part keeps the process from being ready, or that it no longer does.
    pub fn note_obstacle(&self, part: &str, reason: Option<&str>) {
        self.obstacles.set(part, reason);
    }

    /// The parts are starting afresh.
    pub fn restart(&self, hand_over: Option<HandOver>) {
        *self.hand_over.lock().unwrap_or_else(PoisonError::into_inner) = hand_over;
        self.obstacles.replace(Self::STARTING, "starting");
    }

    /// Serves until the process ends. It returns the URL if it has started just now.
    pub fn start(&mut self) -> Result<Option<String>> {
        let wanted = self.project.config.hub.listen;
        if self.started || (!self.has_master && wanted.is_none()) {
            return Ok(None);
        }
        let listener = bind(wanted)?;
        let address = listener.local_addr()?;
        let rest = if self.has_master {
            let guard = Arc::new(Guard::new(&self.project, address)?);
            let app = App {
                project: self.project.clone(),
                stores: Mutex::default(),
                turns: Semaphore::new(STORES),
                long_turns: Semaphore::new(1),
                indexer: indexer::Indexer::default(),
                guard: guard.clone(),
                hand_over: self.hand_over.clone(),
            };
            erasures::watch(&self.project)?;
            self.sign_in_link = Some(guard.sign_in_link(address));
            let routes = api::routes()
                .merge(documents::routes())
                .merge(console::routes())
                .merge(monitoring::hub_metrics(self.obstacles.clone()))
                .fallback(console::missing);
            let guarded = routes.layer(middleware::from_fn_with_state(guard, guard::admit));
            guarded
                .merge(webhook::routes())
                .with_state(Arc::new(app))
                .layer(middleware::map_response(explain))
        } else {
            monitoring::adapter_metrics(self.obstacles.clone())
        };
        serve(listener, rest.merge(monitoring::probes(self.obstacles.clone())))?;
        self.started = true;
        Ok(Some(format!("http://{address}")))
    }
}

/// Several hubs on one machine need no setting: if the default port is taken, any other will do.
fn bind(wanted: Option<SocketAddr>) -> Result<TcpListener> {
    let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let addresses = wanted.map_or(vec![local(DEFAULT_PORT), local(0)], |address| vec![address]);
    TcpListener::bind(&addresses[..]).map_err(|error| {
        Failure::Failed(format!("cannot listen on {} ({error}); set `listen` in [hub]", addresses[0]))
    })
}

fn serve(listener: TcpListener, router: Router) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let serve = move || runtime.block_on(axum::serve(listener, router).into_future());
    Ok(std::thread::Builder::new().name("http".into()).spawn(serve).map(drop)?)
}

pub struct App {
    project: Project,
    /// The connections that are not in use.
    stores: Mutex<Vec<Store>>,
    turns: Semaphore,
    long_turns: Semaphore,
    indexer: indexer::Indexer,
    guard: Arc<Guard>,
    /// To the last master that this process has started.
    hand_over: Arc<Mutex<Option<HandOver>>>,
}

impl App {
    /// Runs `work` on a thread that may block.
    async fn with_store<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Project, &Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await;
        let app = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let idle = || app.stores.lock().unwrap_or_else(PoisonError::into_inner);
            let found = idle().pop();
            let store = found.map_or_else(|| app.project.store(), Ok)?;
            let result = work(&app.project, &store);
            idle().push(store);
            result
        });
        task.await.map_err(|error| Failure::Failed(error.to_string()))?
    }

    /// Runs the work of a command that waits for the systems, one at a time.
    async fn at_length<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Project) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.long_turns.acquire().await;
        let app = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&app.project));
        task.await.map_err(|error| Failure::Failed(error.to_string()))?
    }

    /// Leaves commands for the master, and waits a few seconds for all that follows. Tells whether that has settled.
    async fn settle(self: &Arc<Self>, mut commands: Vec<Command>) -> Result<bool> {
        commands.push(Command::Flush);
        let last = self
            .with_store(move |_, store| Ok(store.commands().submit(&commands, Timestamp::now())?))
            .await?;
        for _ in 0..60 {
            tokio::time::sleep(command_client::POLL * 10).await;
            if !self.with_store(move |_, store| Ok(store.commands().is_pending(last)?)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Has the master run a command, and waits for its reply.
    async fn ask(self: &Arc<Self>, command: Command) -> Result<Value> {
        let ticket = self.with_store(|_, store| Ticket::new(store, command)).await?;
        self.await_reply(ticket).await
    }

    /// The same for a message of Request Updates, which is handed over if this process's master takes it.
    async fn submit(self: &Arc<Self>, message: Arc<str>) -> Result<Value> {
        let hand_over = self.hand_over.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(hand_over) = hand_over
            && let Some(reply) = hand_over.apply(message.clone()).await
        {
            return self.await_reply(Ticket::Replied(reply?)).await;
        }
        self.ask(Command::Submit(message.to_string())).await
    }

    async fn await_reply(self: &Arc<Self>, mut ticket: Ticket) -> Result<Value> {
        let mut pause = command_client::POLL;
        loop {
            let reply;
            (reply, ticket) = self.with_store(move |_, store| Ok((ticket.reply(store)?, ticket))).await?;
            if let Some(reply) = reply {
                return Ok(reply);
            }
            tokio::time::sleep(pause).await;
            pause = command_client::longer(pause);
        }
    }
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(morhub_schemas::json!({ "error": message }))).into_response()
}

/// Gives the router's own refusals the form of all others.
async fn explain(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(axum::http::header::CONTENT_TYPE);
    if !status.is_client_error() || kind.is_some_and(|kind| !kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    refusal(
        status,
        str::from_utf8(&text)
            .ok()
            .filter(|text| !text.is_empty())
            .or(status.canonical_reason())
            .unwrap_or_default(),
    )
}

fn status_of(failure: &Failure) -> StatusCode {
    match failure {
        Failure::Usage(_) => StatusCode::BAD_REQUEST,
        Failure::Missing(_) => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        refusal(status_of(&self), self.message())
    }
}
