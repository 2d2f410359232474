//! Which of drover's own limits on requests to the API server is binding.

use tokio::time::Instant;

use crate::model::{Binding, Held};

#[derive(Default)]
pub struct ClientLimit {
    binding: Binding<&'static str>,
    last_request: Option<Instant>,
    advanced: Option<Instant>,
}

impl ClientLimit {
    pub fn note(&mut self, held: Held) {
        self.binding();
        let last = self.last_request.replace(Instant::now());
        // Many wait for a slot at once, and all the slots are taken while the rate binds.
        let full = held
            .for_slot
            .min(last.map(|it| it.elapsed()).unwrap_or_default());
        let for_slot = full.saturating_sub(held.by_rate);
        (self.binding).held("kubernetes.rate_limit.per_second", held.by_rate);
        (self.binding).held("kubernetes.rate_limit.max_in_flight", for_slot);
    }

    /// Its config key.
    pub fn binding(&mut self) -> Option<&'static str> {
        let last = self.advanced.replace(Instant::now());
        (self.binding).advance(last.map(|it| it.elapsed()).unwrap_or_default());
        self.binding.current()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// After ten requests a second for half a minute.
    async fn binding(by_rate: u64, for_slot: u64) -> Option<&'static str> {
        let [by_rate, for_slot] = [by_rate, for_slot].map(Duration::from_millis);
        let mut limit = ClientLimit::default();
        for _ in 0..300 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            limit.note(Held { by_rate, for_slot });
        }
        limit.binding()
    }

    #[tokio::test(start_paused = true)]
    async fn full_slots_bind_only_if_the_rate_is_not_what_keeps_them_full() {
        assert_eq!(binding(10, 10).await, None);
        assert!(binding(90, 9000).await.unwrap().ends_with("per_second"));
        assert!(binding(0, 9000).await.unwrap().ends_with("max_in_flight"));
    }
}
