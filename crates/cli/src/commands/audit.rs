//! `hawser audit`.

use anyhow::Result;
use clap::Args;
use hawser_model::User;
use serde_json::{Value, json};

use crate::{Common, output};

#[derive(Args)]
pub struct Audit {
    /// Only what this user did
    #[arg(long)]
    user: Option<User>,
    /// Only the last N
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
}

impl Audit {
    pub async fn run(self, common: &Common) -> Result<()> {
        let mut entries = common.client()?.audit().await?;
        entries.retain(|entry| self.user.as_ref().is_none_or(|user| *user == entry.user));
        let entries = &entries[self.tail.map_or(0, |tail| entries.len().saturating_sub(tail))..];
        let rows = entries.iter().map(|it| [output::timestamp(it.at), it.user.to_string(), it.what.clone()]);
        Ok(match common.json {
            true => output::json(
                rows.map(|[at, user, what]| json!({"at": at, "user": user, "what": what})).collect::<Value>(),
            ),
            false => output::table(["TIME", "USER", "CHANGE"], rows, "Nothing has been changed."),
        }?)
    }
}
