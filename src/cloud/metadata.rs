//! An instance metadata service that hands out a token to read it with, and the key of a role.

use reqwest::{Client, Method};
use url::Url;

use super::errors::refused;
use super::transport::{Response, Sender};
use crate::model::ErrorClass::{Auth, Busy};
use crate::model::{CloudError, CloudResult};

pub const TOKEN_PATH: &str = "/latest/api/token";

pub struct MetadataService {
    pub origin: &'static str,
    pub lifetime_header: &'static str,
    pub token_header: &'static str,
    /// Names the instance's role. With that name added, it gives the role's key.
    pub roles_path: &'static str,
    /// Set to a time once a spot VM is to be taken back.
    pub termination_path: &'static str,
    /// What the cloud calls such a role.
    pub role: &'static str,
}

impl MetadataService {
    /// The JSON that holds the key. With no name, it is of whichever role the instance has.
    pub async fn role_key(&self, name: Option<String>, sender: Sender<'_>) -> CloudResult<String> {
        let lifetime = Some((self.lifetime_header, "21600"));
        let token = match self.ask(sender, Method::PUT, TOKEN_PATH, lifetime).await {
            // A service that hands out no tokens asks for none.
            Err(error) if error.class == Auth => None,
            token => Some(token?),
        };
        let header = Some(self.token_header).zip(token.as_deref());
        let name = match name {
            Some(name) => name,
            None => {
                self.ask(sender, Method::GET, self.roles_path, header)
                    .await?
            }
        };
        if !is_role_name(&name) {
            return Err(refused(format!(
                "the instance that drover runs on has no {}",
                self.role
            )));
        }
        let path = [self.roles_path, &name].concat();
        self.ask(sender, Method::GET, &path, header).await
    }

    async fn ask(
        &self,
        sender: Sender<'_>,
        method: Method,
        path: &str,
        header: Option<(&str, &str)>,
    ) -> CloudResult<String> {
        let replaced = sender.context().settings.metadata_service();
        let origin = replaced.map_or(self.origin, Url::as_str);
        let url = [origin.trim_end_matches('/'), path].concat();
        let remedy = format!("check the {} of drover's own instance", self.role);
        let build = |client: &Client| match header {
            Some((name, value)) => client.request(method, url).header(name, value),
            None => client.request(method, url),
        };
        sender
            .send("Metadata", build, |it| text(it, path, &remedy))
            .await
    }
}

/// The body of a reply from a service on the instance itself.
pub fn text(response: &Response, path: &str, remedy: &str) -> CloudResult<String> {
    let message = format!(
        "the metadata service answered {} for {path}",
        response.status
    );
    match response.status.as_u16() {
        200 => Ok(String::from_utf8_lossy(&response.body).trim().to_owned()),
        429 | 500.. => Err(CloudError::new(Busy, "MetadataUnavailable", message)),
        _ => Err(refused(format!("{message}; {remedy}"))),
    }
}

/// Whether it is safe as the last step of a URL's path.
pub fn is_role_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-+=,@".contains(c);
    name.contains(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed)
}
