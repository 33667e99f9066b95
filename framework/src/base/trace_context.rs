//! OpenTelemetry's trace context, as entries of a commit's metadata. The host's global propagator
//! decides on their names and their text.

use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use opentelemetry::global::get_text_map_propagator;
use opentelemetry::propagation::{Extractor, Injector};
use opentelemetry::trace::TraceContextExt;
use tracing::Span;

use crate::domain::Metadata;

struct MetadataCarrier<T>(T);

impl Injector for MetadataCarrier<&mut Option<Box<Metadata>>> {
    fn set(&mut self, name: &str, value: String) {
        // The W3C propagator always writes `tracestate`, which is nearly always empty.
        if !value.is_empty() {
            self.0.get_or_insert_default().entries.insert(name.to_owned(), value);
        }
    }
}

impl Extractor for MetadataCarrier<&Metadata> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.entries.keys().map(String::as_str).collect()
    }
}

pub(crate) fn is_entry(name: &str) -> bool {
    get_text_map_propagator(|propagator| propagator.fields().any(|field| field == name))
}

/// Adds the context of a command's span, or the current one if that span is disabled.
pub(crate) fn inject(command: &Span, metadata: &mut Option<Box<Metadata>>) {
    let span = command.in_scope(|| Context::map_current(|it| it.span().span_context().clone()));
    if span.is_valid() {
        // Baggage is left out: it often names people, and metadata is stored in clear for good.
        let context = Context::new().with_remote_span_context(span);
        get_text_map_propagator(|it| {
            it.inject_context(&context, &mut MetadataCarrier(&mut *metadata))
        });
    }
}

/// Runs `work`, and the spans that it opens, in the trace of the commit that has this metadata.
pub(crate) fn continued<F: Future>(
    cause: &Metadata,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    let entries = MetadataCarrier(cause);
    work.with_context(get_text_map_propagator(|it| {
        it.extract_with_context(&Context::new(), &entries)
    }))
}
