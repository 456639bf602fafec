//! The writer's thread: it stores each record, and keeps a running total of the segment.

use std::borrow::Cow;
use std::io;
use std::mem::{replace, take};
use std::path::PathBuf;
use std::sync::Arc;

use rprof_profile::{
    Aggregator, PartBoundary, Profile, Record, Sample, Scope, Segment, Status, file,
};

use super::store::{Retention, Saved, Store, SwitchOutput};
use super::{Due, footprint};

/// Is given the samples of each stretch of time, with their names, as a profile of their own.
pub type StretchReader = Box<dyn FnMut(Profile) + Send>;

pub struct Writing {
    store: Option<Store>,
    aggregator: Aggregator,
    /// Of this segment.
    number: u64,
    /// Of the definitions in this segment.
    footprint: usize,
    /// Where in the file this segment begins, and that in which the open part does.
    segment_offset: u64,
    part_offset: u64,
    stretches: Option<Stretches>,
    due: Arc<Due>,
}

struct Stretches {
    read: StretchReader,
    samples: Vec<Sample>,
    /// At the end of the one before.
    earlier: Status,
}

impl Writing {
    pub(super) fn new(store: Option<Store>, due: Arc<Due>) -> Self {
        let (aggregator, footprint, segment_offset, part_offset, stretches) = Default::default();
        Self {
            store,
            aggregator,
            number: 0,
            footprint,
            segment_offset,
            part_offset,
            stretches,
            due,
        }
    }

    /// The samples of this segment that no dump has claimed yet, folded and with their names. It has
    /// the recorder's ids.
    pub fn segment(&mut self) -> &Profile {
        self.aggregator.profile()
    }

    /// All the samples that no dump has claimed yet. Those of earlier segments are read from the file.
    pub fn part(&mut self) -> Result<Cow<'_, Profile>, file::Error> {
        let Some(store) = self.store.as_ref().filter(|_| self.part_offset < self.segment_offset)
        else {
            return Ok(Cow::Borrowed(self.segment()));
        };
        let mut profile = file::read_on_clock_of_run(store.read_from(self.part_offset)?)?.profile;
        profile.keep_part_of(profile.dumps().count() as u32 + 1, Scope::All);
        Ok(Cow::Owned(profile))
    }

    pub(super) fn set_path(&mut self, path: PathBuf) {
        self.store.iter_mut().for_each(|store| store.path.clone_from(&path));
    }

    pub(super) fn read_stretches(&mut self, read: StretchReader) {
        self.stretches = Some(Stretches { read, samples: Vec::new(), earlier: Status::default() });
    }

    pub(super) fn write(&mut self, record: Record) -> io::Result<()> {
        if let Some(store) = &mut self.store {
            store.write(&record)?;
            if let Retention::Switch(SwitchOutput::Size(limit)) = store.retention {
                self.due.switch.raise_if(store.size >= limit, self.number);
            }
        }
        match (&record, &mut self.stretches) {
            (Record::Samples(samples), Some(stretches)) => stretches.samples.extend(samples),
            (Record::PartBoundary(PartBoundary { scope: Scope::All, .. }), _) => {
                self.part_offset = self.segment_offset;
            }
            _ => {}
        }
        self.footprint += footprint::of(&record);
        self.aggregator.apply(record).map_err(io::Error::other)?;
        let footprint = self.footprint + footprint::ROW * self.aggregator.rows();
        self.due.segment.raise_if(footprint > footprint::LIMIT, self.number);
        Ok(())
    }

    pub(super) fn end_stretch(&mut self) -> io::Result<()> {
        let Some(Stretches { read, samples, earlier }) = &mut self.stretches else { return Ok(()) };
        let mut profile = self.aggregator.with_samples(take(samples)).map_err(io::Error::other)?;
        let earlier = replace(earlier, profile.status.clone());
        profile.run.segment = Some(Segment { earlier, ..Segment::default() }.into());
        profile.start_at_segment();
        read(profile);
        Ok(())
    }

    /// With `saves`, the segments so far become a file of their own.
    pub(super) fn end_segment(&mut self, time: u64, saves: bool) -> io::Result<Option<Saved>> {
        self.end_stretch()?;
        (self.aggregator, self.footprint, self.number) =
            (Aggregator::default(), 0, self.number + 1);
        let Some(store) = &mut self.store else { return Ok(None) };
        store.end_segment(time)?;
        let saved = saves.then(|| store.save()).transpose()?;
        if store.retention == Retention::OneFile {
            self.segment_offset = store.size;
        }
        Ok(saved)
    }

    /// Returns the last segment with its samples folded, and the path of the last file.
    pub(super) fn finish(mut self) -> io::Result<(Profile, Option<PathBuf>)> {
        self.end_stretch()?;
        let profile = self.aggregator.into_profile();
        let path = self.store.map(|store| store.finish(profile.status.duration)).transpose()?;
        Ok((profile, path))
    }
}
