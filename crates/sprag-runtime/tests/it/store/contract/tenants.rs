//! What `Engine::of_tenant` lets a tenant see of a store.

use sprag_core::Map;
use sprag_runtime::queues::QUEUED;
use sprag_runtime::{Caller, Engine, FreshId, NewRun, Registry};

use super::*;

/// Each name is a prefix of the next, and the last is what the keys of tenants start with.
const TENANTS: [Option<&str>; 5] = [None, Some("t"), Some("t.x"), Some("t.x-"), Some("tenant")];

fn engines(backend: &dyn Backend) -> [Engine; 5] {
    let engine = Engine::new(backend.handle(), Arc::default()).unwrap();
    TENANTS.map(|tenant| engine.of_tenant(tenant))
}

async fn view(engine: &Engine) -> Arc<dyn Store> {
    engine.with_store(|store| Ok(store.clone())).await.unwrap()
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn a_tenant_finds_no_run_event_or_queue_of_another(backend: &dyn Backend) {
    let (engines, folder) = (engines(backend), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("flow.yaml"), "outputs: {}").unwrap();
    let workflow = sprag_runtime::load("flow.yaml", folder.path(), &Registry::default()).0.unwrap();
    let (new, mut runs) = (NewRun::new(workflow.into(), Map::new().into(), folder.path().into()), Vec::new());
    for engine in &engines {
        let id = FreshId::new().unwrap();
        runs.push(id.as_str().to_owned());
        engine.submit((id, new.clone()), &Caller::named("a test"), Vec::new(), None).await.unwrap();
    }
    for ((engine, tenant), own) in engines.iter().zip(TENANTS).zip(&runs) {
        // A confined engine cannot be turned into that of another.
        let store = &*view(&engine.of_tenant(Some("t"))).await;
        assert_eq!(store.run(own).unwrap().unwrap().tenant.as_deref(), tenant);
        assert_eq!(store.events(own, 0).unwrap().len(), 1);
        assert_eq!(ids(store, RunFilter::default()), [own.as_str()]);
        assert_eq!(store.queues("").unwrap(), [("due".into(), 1), (QUEUED.into(), 1)]);
        let queued = |name| store.queue(name, &Stretch::first(9)).unwrap().into_iter().map(|it| it.run);
        assert_eq!(queued(QUEUED).chain(queued("tenant/t/queued")).collect::<Vec<_>>(), [own.as_str()]);

        for other in runs.iter().filter(|run| *run != own) {
            let whole = backend.handle();
            whole.own(other).unwrap().unwrap();
            assert_eq!(store.run(other).unwrap(), None);
            assert_eq!(store.events(other, 0).unwrap(), []);
            assert_eq!(ids(store, RunFilter { id_prefix: Some(other.clone()), ..RunFilter::default() }), [""; 0]);
            let after_it = RunFilter { before: Some(other.clone()), ..RunFilter::default() };
            assert_eq!(store.runs(&after_it).unwrap_err().code, Code::UnknownRun);
            assert_eq!(store.own(other).unwrap_err().code, Code::UnknownRun);
            store.release(other).unwrap();
            assert!(!store.is_owned(other).unwrap() && whole.is_owned(other).unwrap());
            whole.release(other).unwrap();
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn a_tenant_finds_no_record_of_another(backend: &dyn Backend) {
    let (engines, keys) = (engines(backend), ["a", "tenant", "thread/x", "z"]);
    let name = |tenant: Option<&'static str>| tenant.unwrap_or("nobody");
    for (engine, tenant) in engines.iter().zip(TENANTS) {
        let changes = keys.map(|key| put(key, Some(0), Some(name(tenant))));
        assert!(engine.change(changes[..2].to_vec()).await.unwrap());
        commit(&*view(engine).await, [records(&changes[2..])]);
    }
    for (engine, tenant) in engines.iter().zip(TENANTS) {
        let store = &*view(engine).await;
        let own = keys.map(|key| Record { key: key.into(), version: 1, value: name(tenant).into() });
        assert_eq!(store.records("").unwrap(), own);
        assert_eq!(store.records("t").unwrap(), own[1..3]);
        assert_eq!(store.records_after("", "a", 2).unwrap(), own[1..3]);
        assert_eq!(store.records_after("", "tenant", 1).unwrap(), own[2..3]);
        assert_eq!(store.record("a").unwrap().as_ref(), Some(&own[0]));
        assert_eq!(store.record("tenant/t/a").unwrap(), None);
        assert_eq!(store.records("tenant/").unwrap(), []);
        assert_eq!(attempt(store, records([put("a", Some(0), None)])), Err(Conflict::Record("a".into())));
    }
}
