//! Makes up for the time in which an event had to leave its counter to another.

use rprof_profile::{EventId, IndexVec, Record, Tally};

use crate::live::events::set::Reading;

/// Scales each batch of samples by the share of its own stretch of time, so that every part of a
/// recording is right, and so is one that was cut short.
#[derive(Default)]
pub struct Scaling {
    /// The readings up to which each event's samples have been scaled.
    settled: IndexVec<EventId, Reading>,
}

impl Scaling {
    pub fn apply<'r>(
        &mut self,
        readings: &IndexVec<EventId, Option<Reading>>,
        records: impl IntoIterator<Item = &'r mut Record>,
        tallies: &mut IndexVec<EventId, Tally>,
    ) {
        self.settled.resize(readings.len(), Reading::default());
        let mut stretches = IndexVec::<EventId, Reading>::new();
        for ((now, settled), tally) in readings.iter().zip(&mut self.settled).zip(tallies) {
            let now = now.unwrap_or(*settled);
            stretches.push(now.since(settled));
            // A stretch in which the event never had a counter is added to the next.
            if now.running > settled.running {
                *settled = now;
            }
            tally.multiplexed = now.multiplexed().map(|share| (share * 1000.0).round() as u16);
        }
        for record in records {
            let Record::Samples(samples) = record else { continue };
            for sample in samples {
                sample.weight = stretches[sample.event].scale(sample.weight);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stretch_is_scaled_by_its_own_share() {
        let sample = rprof_profile::Sample { weight: 100, count: 1, ..Default::default() };
        let (mut scaling, mut tallies) = (Scaling::default(), vec![Tally::default()].into());
        let mut weight_at = |available, running| {
            let readings = vec![Some(Reading { available, running, ..Reading::default() })].into();
            let mut records = [Record::Samples(vec![sample])];
            scaling.apply(&readings, &mut records, &mut tallies);
            let [Record::Samples(samples)] = records else { unreachable!() };
            (samples[0].weight, tallies[0].multiplexed)
        };
        assert_eq!(weight_at(0, 0), (100, None));
        assert_eq!(weight_at(1000, 999), (100, None));
        assert_eq!(weight_at(2000, 1249), (400, Some(625)));
        assert_eq!(weight_at(3000, 1249).1, Some(416));
        assert_eq!(weight_at(4000, 2249), (200, Some(562)));
    }
}
