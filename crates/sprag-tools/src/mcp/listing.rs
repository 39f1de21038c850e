//! The tools of a server: all of its pages, or an error.

use std::collections::HashSet;
use std::sync::Arc;

use reqwest::header::HeaderMap;
use sprag_core::value::preview;
use sprag_core::{Error, Map, Value, format_duration};
use sprag_runtime::Context;

use super::connection::Connection;
use super::message::{MAX_MESSAGE, Trouble};
use super::pool::Pool;
use super::server::Server;
use crate::arguments::given;

const MAX_PAGES: usize = 1000;

/// The value of `mcp_tools`.
pub async fn offers(context: &Context, pool: &Pool, server: &Server) -> Result<Value, Error> {
    let mut is_first = true;
    loop {
        let connection = pool.get(context, server).await?;
        match list(&connection, server).await {
            Ok(tools) => return tools.iter().map(|tool| offer(tool, server)).collect(),
            Err(Trouble::Stale(_) | Trouble::Lost(_)) if is_first => is_first = false,
            Err(trouble) => return Err(server.failed(format!("did not list its tools: it {trouble}"))),
        }
    }
}

/// The input schema of a tool, if the server lists it.
pub async fn schema(connection: &Connection, server: &Server, tool: &str) -> Result<Option<Value>, Trouble> {
    let mut known = connection.tools.lock().await;
    let tools = match &*known {
        Some(tools) => tools,
        None => known.insert(list(connection, server).await?),
    };
    let is_named = |listed: &&Value| listed.get("name").and_then(Value::as_str) == Some(tool);
    Ok(tools.iter().find(is_named).and_then(|tool| tool.get("inputSchema")).cloned())
}

async fn list(connection: &Connection, server: &Server) -> Result<Arc<[Value]>, Trouble> {
    let late = |_| Trouble::Refused(format!("took longer than {} over it", format_duration(server.start_timeout)));
    tokio::time::timeout(server.start_timeout, pages(connection)).await.map_err(late)?
}

async fn pages(connection: &Connection) -> Result<Arc<[Value]>, Trouble> {
    let (mut tools, mut names, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let (mut cursor, mut size) = (None::<Value>, 0);
    let refuse = |what: String| Err(Trouble::Refused(what));
    for _ in 0..MAX_PAGES {
        let params: Map = cursor.clone().map(|cursor| ("cursor", cursor)).into_iter().collect();
        let page = connection.request(&connection.ticket(false), "tools/list", params, HeaderMap::new()).await?;
        let Some(listed) = page.get("tools").and_then(Value::as_list) else {
            return refuse("sent a page without `tools`".into());
        };
        // An empty cursor is a cursor. A server that meant "no more" by it starts again from the top.
        if cursor == Some("".into()) && listed.first().is_some_and(|first| tools.first() == Some(first)) {
            return Ok(tools.into());
        }
        size += page.to_string().len();
        if size > MAX_MESSAGE {
            return refuse(format!("sent more than {} MiB of them", MAX_MESSAGE >> 20));
        }
        for tool in listed {
            match tool.get("name").and_then(Value::as_str).filter(|name| !name.is_empty()) {
                None => return refuse("has a tool without a name".into()),
                Some(name) if !names.insert(name.to_owned()) => {
                    return refuse(format!("has two tools called {}", preview(&name.into())));
                }
                Some(_) => tools.push(tool.clone()),
            }
        }
        cursor = given(&page, "nextCursor").cloned();
        match &cursor {
            Some(next) if cursors.insert(next.to_string()) => {}
            Some(next) if next.as_str() != Some("") => return refuse("leads from page to page in a circle".into()),
            _ => return Ok(tools.into()),
        }
    }
    refuse(format!("has more than {MAX_PAGES} pages of them"))
}

fn offer(tool: &Value, server: &Server) -> Result<Value, Error> {
    let name = tool.get("name").unwrap_or(&Value::Null);
    let Some(schema) = tool.get("inputSchema").filter(|schema| schema.as_object().is_some()) else {
        return Err(server.failed(format!("lists the tool {} without an input schema", preview(name))));
    };
    let hints = |hint| server.trusts_hints && tool.get("annotations").and_then(|it| it.get(hint)) == Some(&true.into());
    let effect = match (hints("readOnlyHint"), hints("idempotentHint")) {
        (true, _) => "read",
        (false, true) => "idempotent",
        (false, false) => "once",
    };
    let description = ["description", "title"].into_iter().find_map(|key| tool.get(key)?.as_str()).unwrap_or("");
    Ok(Value::object([
        ("name", name.clone()),
        ("description", description.into()),
        ("parameters", schema.clone()),
        ("effect", effect.into()),
    ]))
}
