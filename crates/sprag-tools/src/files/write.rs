//! The `write_file` op.

use sprag_core::catalog::{Arguments, Param, Signature, Site, Target};
use sprag_core::{Effect, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use super::disk::{Place, check_path};
use crate::arguments::{check, invalid};
use crate::text;

pub struct WriteFile;

impl Op for WriteFile {
    fn signature(&self) -> Signature {
        let params = vec![Param::required("path", Type::String), Param::required("content", Type::Any)];
        let returns = Type::record([("path", Type::String)]);
        let signature = Signature::new("write_file", Arguments::Named(params), Effect::Idempotent, returns);
        Signature { target: Target::Path("path"), refine: Some(refine), ..signature }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move {
            let place = Place::new(&context, &args)?;
            let content = args.get("content").cloned().ok_or_else(|| invalid("`content` is missing"))?;
            write(&context, place.clone(), content).await.map(|()| place.written())
        })
    }
}

fn refine(site: &mut Site<'_>) {
    check(site, "path", check_path);
}

pub async fn write(context: &Context, place: Place, content: Value) -> Result<(), Failure> {
    let watcher = context.clone();
    let write = move || {
        let staged = place.stage(&text::encode(&content))?;
        if watcher.is_cancelled() {
            return Err(Failure::NotStarted);
        }
        place.commit(staged)?.map_err(Failure::Uncertain)
    };
    context.blocking(write).await.map_err(Failure::Uncertain)?
}
