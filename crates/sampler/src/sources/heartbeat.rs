//! A count that shows that the sampler ran. A hole in it means that the node or the job was frozen.

use crate::source::{Context, Count, Outcome};

pub fn initialize(context: &Context) -> Outcome {
    let mut beats = 0;
    context.sample("node", move |batch, _| {
        beats += 1;
        batch.counter("beats", "", Some(beats), Count::PLAIN);
    });
    Ok(None)
}
