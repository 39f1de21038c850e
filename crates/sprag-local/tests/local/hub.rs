//! Downloads, and the cache that they fill.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use sprag_local::Kind::{Unavailable, Unusable};
use tempfile::TempDir;

use crate::child::{self, Ran, run};
use crate::mock::{COMMIT, Fault, MODEL, Mock, PART, hash_of_weights, weights};
use crate::support::{REFERENCE, assert_close, assert_fails, files_in, fixture};

struct Host {
    home: TempDir,
    hub: Mock,
}

impl Host {
    fn new(faults: &[Fault]) -> Self {
        let host = Self { home: TempDir::new().unwrap(), hub: Mock::start() };
        host.hub.state().faults.extend(faults);
        host
    }

    fn command(&self) -> Command {
        let mut command = child::command("org/model");
        command.env_clear().env("MODEL", "org/model").env("HOME", self.home.path());
        command.env("HF_ENDPOINT", &self.hub.address);
        command
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub/models--org--model").join(path)
    }

    fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.cached(path).parent().unwrap()).unwrap();
        fs::write(self.cached(path), bytes).unwrap();
    }

    fn has_weights(&self) -> bool {
        let paths = [format!("blobs/{}", hash_of_weights()), format!("snapshots/{COMMIT}/model.safetensors")];
        paths.iter().any(|path| self.cached(path).exists())
    }
}

#[track_caller]
fn assert_works(command: &mut Command) -> Vec<String> {
    let Ran { outcome, downloads } = run(command);
    assert_close(MODEL, &outcome.unwrap()[0], &REFERENCE["embeddings"][MODEL]["documents"][0]);
    downloads
}

fn partial() -> String {
    format!("blobs/{}.incomplete", hash_of_weights())
}

#[test]
fn one_download_serves_all_calls_and_then_no_request_is_made() {
    let host = Host::new(&[]);
    let downloads = assert_works(&mut host.command());
    let size = weights().len();
    assert!(downloads.contains(&format!("model.safetensors 0 Some({size}) false")));
    assert_eq!(downloads.last().unwrap(), &format!("model.safetensors {size} Some({size}) true"));
    assert_eq!(host.hub.starts(), [0]);

    assert_eq!(fs::read_to_string(host.cached("refs/main")).unwrap(), COMMIT);
    assert_eq!(files_in(&host.cached(&format!("snapshots/{COMMIT}"))), files_in(&fixture(MODEL)));
    let link = fs::read_link(host.cached(&format!("snapshots/{COMMIT}/model.safetensors"))).unwrap();
    assert_eq!(link, PathBuf::from(format!("../../blobs/{}", hash_of_weights())));

    host.hub.state().requests.clear();
    assert!(assert_works(&mut host.command()).is_empty());
    assert_works(host.command().env("REVISION", COMMIT));
    assert!(host.hub.state().requests.is_empty());
}

#[test]
fn the_standard_variables_place_the_cache() {
    let places = [("HF_HUB_CACHE", "x"), ("HF_HOME", "x/hub"), ("XDG_CACHE_HOME", "x/huggingface/hub")];
    for (variable, folder) in places {
        let host = Host::new(&[]);
        assert_works(host.command().env(variable, "~/x").env("REVISION", "refs/pr/1"));
        assert!(host.home.path().join(folder).join("models--org--model/refs/refs/pr/1").is_file());
    }
}

#[test]
fn processes_share_one_download() {
    let host = Host::new(&[]);
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| assert_works(&mut host.command())))));
    assert_eq!(host.hub.starts(), [0]);
}

#[test]
fn a_process_that_holds_the_lock_and_does_nothing_is_not_awaited_for_ever() {
    let host = Host::new(&[]);
    let lock = format!("../.locks/models--org--model/{}.lock", hash_of_weights());
    host.put(&partial(), "");
    host.put(&lock, "");
    let lock = File::open(host.cached(&lock)).unwrap();
    lock.lock().unwrap();
    assert_fails(run(host.command().env("HF_HUB_DOWNLOAD_TIMEOUT", "2")).outcome, Unavailable, "another process");
}

#[test]
fn the_token_goes_only_to_the_hub() {
    let host = Host::new(&[]);
    host.put("refs/other", "");
    host.put("../../token", "from-file\n");
    assert_works(&mut host.command());
    for request in host.hub.state().requests.drain(..) {
        assert_eq!(request.authorization.as_deref(), (!request.is_to_storage).then_some("Bearer from-file"));
    }
    assert_works(host.command().env("HF_TOKEN", "from-variable").env("REVISION", "refs/pr/1"));
    assert_eq!(host.hub.state().requests[0].authorization.as_deref(), Some("Bearer from-variable"));
}

#[test]
fn a_cut_download_goes_on_from_where_it_was() {
    let host = Host::new(&[Fault::Cut, Fault::Cut, Fault::Outage]);
    let Ran { outcome, downloads } = run(&mut host.command());
    assert_fails(outcome, Unavailable, "503");
    assert!(downloads.last().unwrap().ends_with("true") && !host.has_weights());
    assert_works(&mut host.command());
    assert_eq!(host.hub.starts(), [0, PART, 2 * PART, 2 * PART]);
    assert_works(&mut Host::new(&[Fault::Cut, Fault::NoRanges]).command());
}

#[test]
fn a_stalled_download_fails() {
    let host = Host::new(&[Fault::Silence]);
    assert_fails(run(host.command().env("HF_HUB_DOWNLOAD_TIMEOUT", "2")).outcome, Unavailable, "nothing came for 2 s");
    assert!(!host.has_weights());
}

#[test]
fn a_download_that_is_not_the_file_is_discarded() {
    for fault in [Fault::Corruption, Fault::Excess] {
        let host = Host::new(&[fault]);
        assert_fails(run(&mut host.command()).outcome, Unavailable, "checksum");
        assert!(!host.has_weights());
        assert_works(&mut host.command());
        assert_eq!(host.hub.starts(), [0, 0]);
    }
}

#[test]
fn a_damaged_leftover_is_replaced() {
    let host = Host::new(&[]);
    host.put(&partial(), "other");
    assert_works(&mut host.command());
    assert_eq!(host.hub.starts(), [5, 0]);
}

#[test]
fn dropping_the_calls_ends_their_download() {
    let host = Host::new(&[Fault::Stall; 8]);
    let mut child = host.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let report = format!("download model.safetensors {PART} Some({})", weights().len());
    assert!(lines.any(|line| line == format!("{report} false")));
    child.stdin.take().unwrap().write_all(b"x").unwrap();
    assert!(lines.any(|line| line == format!("{report} true")));
    assert!(!host.has_weights());
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn offline_a_file_is_absent_only_if_the_cache_says_so() {
    let host = Host::new(&[]);
    let offline = || run(host.command().env("HF_HUB_OFFLINE", "1")).outcome;
    assert_fails(offline(), Unavailable, "HF_HUB_OFFLINE");
    assert!(host.hub.state().requests.is_empty());
    assert_works(&mut host.command());
    offline().unwrap();

    let name = "config_sentence_transformers.json";
    fs::remove_file(host.cached(&format!("snapshots/{COMMIT}/{name}"))).unwrap();
    assert_fails(offline(), Unavailable, name);
    host.put(&format!("trees/{COMMIT}.json"), r#"{"format_version": 1, "files": {"config.json": {}}}"#);
    offline().unwrap();
}

#[test]
fn a_file_that_the_hub_lacks_is_asked_for_once() {
    let host = Host::new(&[]);
    host.hub.state().answer = Some(("sentence_bert_config.json", "404 Not Found".to_owned()));
    run(&mut host.command()).outcome.unwrap();
    host.hub.state().requests.clear();
    run(&mut host.command()).outcome.unwrap();
    assert!(host.hub.state().requests.is_empty());
}

#[test]
fn each_refusal_of_the_hub_has_its_error() {
    let describe = |commit: &str, hash: &str| format!("200 OK\r\nx-repo-commit: {commit}\r\netag: {hash}");
    let cases = [
        ("/config.json", "401 Unauthorized\r\nx-error-code: GatedRepo".to_owned(), Unavailable, "gated"),
        ("/config.json", "401 Unauthorized".to_owned(), Unusable, "no such model"),
        ("/config.json", "404 Not Found".to_owned(), Unusable, "no such model"),
        ("/config.json", "307 Moved\r\nlocation: config.json".to_owned(), Unavailable, "more than 10 times"),
        ("/config.json", "200 OK".to_owned(), Unavailable, "did not give the commit"),
        ("/config.json", describe("../up", COMMIT), Unavailable, "did not give the commit"),
        ("/config.json", describe(COMMIT, "../up"), Unavailable, "did not give the commit"),
        ("modules.json", describe(&"f".repeat(40), COMMIT), Unavailable, "another commit"),
        ("sentence_bert_config.json", "500 Internal Server Error".to_owned(), Unavailable, "500"),
    ];
    for (end, answer, kind, words) in cases {
        let host = Host::new(&[]);
        host.hub.state().answer = Some((end, answer));
        assert_fails(run(&mut host.command()).outcome, kind, words);
    }
    assert_fails(run(Host::new(&[]).command().env("REVISION", "v9")).outcome, Unusable, "no such revision");
}

#[test]
fn a_name_cannot_leave_the_cache() {
    let host = Host::new(&[]);
    for name in ["", "model", "../model", "org/..", "org/a/b", "org/a?b", "org/a--b", "org\\a/b", "org/%2e%2e"] {
        assert_fails(run(host.command().env("MODEL", name)).outcome, Unusable, "not the name of a model");
    }
    for revision in ["", "..", "../../x", "/x", "a#b"] {
        assert_fails(run(host.command().env("REVISION", revision)).outcome, Unusable, "not the name of a branch");
    }
    assert!(host.hub.state().requests.is_empty() && files_in(host.home.path()).is_empty());
}

#[test]
fn a_cache_that_cannot_be_written_is_unavailable() {
    let host = Host::new(&[]);
    host.put("blobs", "a file in the way");
    assert_fails(run(&mut host.command()).outcome, Unavailable, "cannot write");
}

#[test]
fn a_model_of_the_wrong_kind_is_refused_before_its_weights_are_fetched() {
    let host = Host::new(&[]);
    host.put("refs/main", COMMIT);
    host.put(&format!("snapshots/{COMMIT}/config.json"), fs::read(fixture("tiny/llama/config.json")).unwrap());
    assert_fails(run(&mut host.command()).outcome, Unusable, "it is a chat model");
    assert!(!host.hub.state().requests.iter().any(|request| request.line.contains("safetensors")));
}
