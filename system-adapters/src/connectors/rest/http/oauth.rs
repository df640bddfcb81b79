//! Access tokens from OAuth's client credentials grant.

use super::reply::{Reply, receive};
use crate::{Error, Result};
use morhub_schemas::Value;
use morhub_schemas::config::Oauth;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AccessToken, AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, RefreshToken,
    RequestTokenError, Scope, StandardRevocableToken, TokenResponse, TokenUrl,
};
use reqwest::{StatusCode, blocking, header};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

type Client = oauth2::Client<
    BasicErrorResponse,
    Grant,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

pub struct Token {
    text: AccessToken,
    /// Somewhat before it expires, if the server has said when that is.
    renew_at: Option<Instant>,
}

/// A token server's reply. The standard one needs a `token_type`, which some servers leave out.
#[derive(Debug, Deserialize, Serialize)]
struct Grant {
    access_token: AccessToken,
    #[serde(default)]
    expires_in: Value,
}

/// Why no token was given.
#[derive(Debug, thiserror::Error)]
enum Denial {
    #[error("{0}")]
    Status(StatusCode),
    #[error("{0}")]
    Other(String),
}

impl Token {
    pub fn request(http: &blocking::Client, oauth: &Oauth) -> Result<Self> {
        // Servers differ in where they want the client's secret: in the body, or in a header.
        let grant = match exchange(http, oauth, AuthType::RequestBody) {
            Err(Denial::Status(StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED)) => {
                exchange(http, oauth, AuthType::BasicAuth)
            }
            outcome => outcome,
        };
        let grant = grant.map_err(|cause| {
            Error::Unavailable(format!("no OAuth token was given ({cause}); check `oauth`"))
        })?;
        let renew_at = grant.expires_in().and_then(|life| Instant::now().checked_add(life / 10 * 9));
        Ok(Self { text: grant.access_token, renew_at })
    }

    pub fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| Instant::now() < time)
    }

    pub fn text(&self) -> &str {
        self.text.secret()
    }
}

fn exchange(http: &blocking::Client, oauth: &Oauth, auth_type: AuthType) -> Result<Grant, Denial> {
    let url = TokenUrl::new(oauth.url.clone()).map_err(|cause| Denial::Other(cause.to_string()))?;
    let client = Client::new(ClientId::new(oauth.client_id.clone()))
        .set_client_secret(ClientSecret::new(oauth.client_secret.clone()))
        .set_auth_type(auth_type)
        .set_token_uri(url);
    let request = client.exchange_client_credentials().add_scopes(oauth.scope.clone().map(Scope::new));
    request.request(&|request| send(http, oauth, request)).map_err(|error| match error {
        RequestTokenError::Request(denial) => denial,
        _ => Denial::Other("the reply has no `access_token`".to_owned()),
    })
}

fn send(http: &blocking::Client, oauth: &Oauth, request: HttpRequest) -> Result<HttpResponse, Denial> {
    let (mut head, body) = request.into_parts();
    let mut builder = http.post(&oauth.url).body(body);
    // The crate's header has the secret percent-encoded, which many servers do not undo.
    if head.headers.remove(header::AUTHORIZATION).is_some() {
        builder = builder.basic_auth(&oauth.client_id, Some(&oauth.client_secret));
    }
    let Reply { status, json, .. } =
        receive(builder.headers(head.headers)).map_err(|failure| Denial::Other(failure.cause))?;
    if status.is_success() {
        Ok(HttpResponse::new(json.to_string().into_bytes()))
    } else {
        Err(Denial::Status(status))
    }
}

impl TokenResponse for Grant {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        self.expires_in.as_u64().map(Duration::from_secs)
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}
