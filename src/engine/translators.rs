//! A translator for each thread that is translating. Each keeps its buffers between regions.

use crate::host::{FeatureError, NativeBackend};
use crate::translate::{Options, TranslationStats, Translator};

pub struct Translators {
    options: Options,
    #[expect(clippy::vec_box, reason = "a translator is large, and is moved in and out")]
    idle: Vec<Box<Translator<NativeBackend>>>,
    keeps_stats: bool,
}

impl Translators {
    pub fn new(options: Options, keeps_stats: bool) -> Result<Self, FeatureError> {
        let mut translators = Self { options, idle: Vec::new(), keeps_stats };
        translators.idle.push(translators.make()?);
        Ok(translators)
    }

    fn make(&self) -> Result<Box<Translator<NativeBackend>>, FeatureError> {
        let mut translator = Box::new(Translator::new(&self.options)?);
        translator.stats = self.keeps_stats.then(TranslationStats::default);
        Ok(translator)
    }

    pub fn take(&mut self) -> Box<Translator<NativeBackend>> {
        self.idle.pop().unwrap_or_else(|| self.make().expect("these options have served before"))
    }

    pub fn give_back(&mut self, translator: Box<Translator<NativeBackend>>) {
        self.idle.push(translator);
    }

    pub fn stats(&self) -> TranslationStats {
        let mut sum = TranslationStats::default();
        self.idle
            .iter()
            .filter_map(|translator| translator.stats.as_ref())
            .for_each(|one| sum += one);
        sum
    }
}
