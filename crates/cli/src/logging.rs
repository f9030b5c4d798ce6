//! The daemons' own logs.

use hawser_config::{LogFormat, Logging};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

pub fn start(logging: Logging, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // openraft logs each failed call to a stopped peer as an error, so it is heard only when debugging.
    let libraries = if logging.level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_target("hawser", logging.level).with_default(libraries);
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let layer = match logging.format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
