//! Who may speak for a system on the broker. Pure.

use morhub_schemas::config::Config;

/// Why a message that says it is from `system` is not taken. `login` is its `user-id`, which the broker has checked.
pub fn sender_violation(
    config: &Config,
    system: &str,
    routing_key: &str,
    login: Option<&str>,
) -> Option<String> {
    let own = config.systems.get(system)?.user.as_deref();
    // The broker's topic permissions go by the routing key, so it must not name another system.
    if routing_key.split('.').next() != Some(system) {
        return Some(format!(
            "the routing key must start with `{system}.`, the system that the message is from"
        ));
    }
    let other = config.systems.iter().find(|(_, other)| login.is_some() && other.user.as_deref() == login);
    match (own, login, other) {
        (Some(own), None, _) => Some(format!(
            "{system} is accepted only from the login {own:?}, and the message has no `user-id`"
        )),
        (Some(own), Some(login), _) if login != own => Some(format!(
            "{system} is accepted only from the login {own:?}, and the message is from {login:?}"
        )),
        (None, Some(login), Some((other, _))) => {
            Some(format!("the login {login:?} speaks for {other}, and not for {system}"))
        }
        _ => None,
    }
}
