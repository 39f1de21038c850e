//! What `durability: none` keeps of a run: its writes, what people decided, what it consumed, and its outcome.

use sprag_core::Effect;
use sprag_core::journal::{Body, Event, StopReason, Summary, Wait};

/// `summary` is how the run stood before the event.
pub(super) fn keeps(event: &Event, summary: &Summary) -> bool {
    match &event.body {
        Body::StepStarted { effect, .. } => *effect != Effect::Read,
        Body::StopRequested { reason, .. } => *reason == StopReason::Operator,
        Body::WaitOpened(_) | Body::MessageReceived { value: None, .. } => true,
        Body::ModelUsed { .. } | Body::OpLeft { .. } | Body::IntentDropped { .. } | Body::LimitsChanged { .. } => true,
        Body::Item { .. } | Body::CheckpointSaved { .. } | Body::MessageReceived { .. } | Body::Emit { .. } => false,
        Body::RunStarted | Body::RunParked { .. } | Body::RunPaused { .. } => true,
        Body::RunCompleted { .. } | Body::RunFailed { .. } | Body::RunCancelled => true,
        // Whatever ends a write or a wait that was kept.
        _ => {
            summary.intents.get(&event.step).is_some_and(|intent| intent.effect != Effect::Read)
                || summary.waits.contains_key(&event.step)
        }
    }
}

/// Whether nobody may see the event before it is on disk: it asks something of a person, or says how the run stands.
pub(super) fn is_binding(event: &Event) -> bool {
    match &event.body {
        Body::WaitOpened(wait) => !matches!(**wait, Wait::Timer { .. } | Wait::Message { .. }),
        Body::RunParked { .. } | Body::RunPaused { .. } => true,
        Body::RunCompleted { .. } | Body::RunFailed { .. } | Body::RunCancelled => true,
        _ => false,
    }
}
