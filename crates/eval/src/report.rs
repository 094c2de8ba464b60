//! The reports beside `summary.json`. There are none yet.

use std::path::Path;

use crate::Error;
use crate::summary::Summary;
use crate::trial::Trial;

pub fn write(_out: &Path, _summary: &Summary, _trials: &[Trial]) -> Result<(), Error> {
    Ok(())
}
