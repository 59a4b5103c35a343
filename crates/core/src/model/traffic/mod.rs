//! What a process knows about one provider endpoint's capacity and availability, and who may send next.

mod bucket;
mod fair_queue;
pub(crate) mod limiter;
mod limiter_state;
pub(crate) mod outage;
mod pacer;
pub(crate) mod quota;
