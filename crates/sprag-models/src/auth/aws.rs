//! Finds an AWS region and keys in the environment and the profile files. It asks no service and runs no program.

use std::collections::HashMap;
use std::path::PathBuf;

use sprag_core::{Code, Error};

use crate::model::Lookup;
use crate::wire::sigv4::Keys;

pub const AWS_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const MAX_FILE: usize = 1 << 20;
/// A profile with one of these has keys that only AWS's own tools can get.
const INDIRECT: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];
const EXPORT: &str = "set AWS_BEARER_TOKEN_BEDROCK, or run `eval \"$(aws configure export-credentials --format env)\"`";

pub struct Aws<'a> {
    /// The one that the entry names. It comes before keys in the environment, which come before `AWS_PROFILE`.
    pub profile: Option<String>,
    pub lookup: Lookup<'a>,
}

impl Aws<'_> {
    pub fn region(&self, given: Option<String>) -> Result<String, Error> {
        let hint = "set AWS_REGION, or give the model a `region` such as `us-east-1`";
        let region = match given.or_else(|| self.variable("AWS_REGION")).or_else(|| self.variable("AWS_DEFAULT_REGION"))
        {
            Some(region) => Some(region),
            None => self.settings()?.remove("region"),
        };
        let region = region.ok_or_else(|| Error::new(Code::MissingVariable, "no AWS region is set").hint(hint))?;
        // It becomes part of a host's name.
        if !region.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
            return Err(Error::new(Code::InvalidResource, "the AWS region must be letters, digits and `-`").hint(hint));
        }
        Ok(region)
    }

    pub fn keys(&self) -> Result<Keys, Error> {
        let mut found = AWS_VARIABLES.map(|name| self.variable(name));
        if self.profile.is_some() || found[0].is_none() && found[1].is_none() {
            let mut settings = self.settings()?;
            if let Some(key) = INDIRECT.iter().find(|key| settings.contains_key(**key)) {
                let message = format!("the AWS profile uses `{key}`, and sprag reads only keys that are written down");
                return Err(Error::new(Code::InvalidResource, message).hint(EXPORT));
            }
            found = AWS_VARIABLES.map(|name| settings.remove(&name.to_lowercase()));
        }
        let [Some(access_key_id), Some(secret_access_key), session_token] = found else {
            let message =
                "there are no AWS credentials, with both an id and a secret, in the environment or the profile";
            return Err(Error::new(Code::MissingVariable, message).hint(EXPORT));
        };
        Ok(Keys { access_key_id, secret_access_key, session_token })
    }

    fn variable(&self, name: &str) -> Option<String> {
        (self.lookup)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The profile's settings. Those in `credentials` take the place of those in `config`.
    fn settings(&self) -> Result<HashMap<String, String>, Error> {
        let profile = self.profile.clone().or_else(|| self.variable("AWS_PROFILE")).unwrap_or("default".into());
        let (config, credentials) =
            (self.file("AWS_CONFIG_FILE", "config")?, self.file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?);
        let mut settings = section(&config, &["profile", &profile]);
        if profile == "default" {
            settings.extend(section(&config, &[&profile]));
        }
        settings.extend(section(&credentials, &[&profile]));
        Ok(settings)
    }

    /// A file that is not there is empty.
    fn file(&self, variable: &str, name: &str) -> Result<String, Error> {
        let in_home = || Some(PathBuf::from(self.variable("HOME")?).join(".aws").join(name));
        match self.variable(variable).map(PathBuf::from).or_else(in_home).filter(|path| path.exists()) {
            Some(path) => sprag_runtime::read_text(&path, MAX_FILE)
                .map_err(|why| Error::new(Code::InvalidResource, format!("cannot read the AWS `{name}` file: {why}"))),
            None => Ok(String::new()),
        }
    }
}

/// The settings under the heading with these words. Those nested under a service's name are left out.
fn section(file: &str, heading: &[&str]) -> HashMap<String, String> {
    let (mut settings, mut is_inside, mut outer_indent) = (HashMap::new(), false, None);
    for line in file.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with(['#', ';'])) {
        let indent = line.len() - line.trim_start().len();
        if let Some((words, _)) = line.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (is_inside, outer_indent) =
                (words.split_whitespace().eq(heading.iter().flat_map(|it| it.split(' '))), None);
        } else if let Some((key, value)) = line.split_once('=').filter(|_| outer_indent.is_none_or(|it| indent <= it)) {
            outer_indent = Some(indent);
            if is_inside && !value.trim().is_empty() {
                settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
            }
        }
    }
    settings
}
