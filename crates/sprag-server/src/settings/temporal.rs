//! The key `temporal`.

use std::path::Path;

use sprag_core::resources::{Piece, pieces};
use sprag_core::source::Node;
use sprag_runtime::cluster::{Settings, Tls};

use super::{MAX_NAME, MAX_TOKEN, Reader};

const KEYS: [&str; 6] = ["address", "namespace", "task_queue", "api_key", "tls", "shared_workspace"];

impl Reader<'_> {
    pub(super) fn temporal(&mut self, node: &Node, home: &Path) -> Option<Settings> {
        self.0.keys(node, &KEYS).then_some(())?;
        let api_key = node.get("api_key").and_then(|key| self.api_key(key));
        let tls = match node.get("tls") {
            Some(tls) if tls.as_map().is_some() => self.tls(tls, home),
            Some(tls) => self.boolean(tls).filter(|is_on| *is_on).map(|_| Tls::default()),
            None => api_key.is_some().then(Tls::default),
        };
        let namespace = node.get("namespace").map_or(Some("default".into()), |name| self.plain_name(name));
        let task_queue = node.get("task_queue").map_or(Some("sprag".into()), |name| self.plain_name(name));
        let shared_workspace = node.get("shared_workspace").map_or(Some(false), |it| self.boolean(it));
        let address = node.get("address").map_or(Some("localhost:7233".into()), |address| self.address(address))?;
        Some(Settings {
            address,
            namespace: namespace?,
            task_queue: task_queue?,
            api_key,
            tls,
            shared_workspace: shared_workspace?,
        })
    }

    fn address(&mut self, node: &Node) -> Option<String> {
        let address = self.text(node)?;
        let is_host = |host: &str| {
            (1..=255).contains(&host.len()) && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c))
        };
        if !address.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok()) {
            self.0
                .error(node.span, "`address` is `HOST:PORT`")
                .hint("as in `localhost:7233`; `tls` chooses encryption");
        }
        Some(address)
    }

    fn plain_name(&mut self, node: &Node) -> Option<String> {
        let name = self.text(node)?;
        self.check_name(&name, node.span, 4 * MAX_NAME);
        Some(name)
    }

    fn api_key(&mut self, node: &Node) -> Option<String> {
        let written = self.0.string(node)?;
        if !self.0.report(node.span, pieces(written))?.iter().any(|piece| matches!(piece, Piece::Variable { .. })) {
            let message = "`sprag.yaml` is stored with each run, so the key must come from a variable";
            self.0.error(node.span, message).hint("write `${TEMPORAL_API_KEY}`");
        }
        // An empty one is none, so that one file serves a development server too.
        let key = self.text(node).filter(|key| !key.is_empty())?;
        if key.len() > MAX_TOKEN || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            self.0.error(node.span, format!("a key is up to {MAX_TOKEN} visible ASCII characters, without spaces"));
        }
        Some(key)
    }

    fn tls(&mut self, node: &Node, home: &Path) -> Option<Tls> {
        self.0.keys(node, &["ca", "cert", "key", "server_name"]).then_some(())?;
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| Some(home.join(self.text(node.get(name)?)?)));
        if node.get("cert").is_some() != node.get("key").is_some() {
            self.0.error(node.span, "`cert` and `key` go together");
        }
        Some(Tls { ca, identity: cert.zip(key), server_name: node.get("server_name").and_then(|it| self.text(it)) })
    }

    fn boolean(&mut self, node: &Node) -> Option<bool> {
        self.filled(node).and_then(|node| self.0.boolean(&node))
    }
}
