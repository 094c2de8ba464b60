//! What the summary says of a VM's end.

use std::path::Path;

use stockade_sandbox::transfer::{Reason, Report};
use stockade_sandbox::vm::{Accelerator, CopiedOut, Ended};

use crate::backend::Closing;

/// Of each list. The rest are counted.
const MAX_NAMED: usize = 5;

pub(super) fn describe(Ended { metrics, copies }: Ended, accelerator: Accelerator) -> Closing {
    let mut closing = Closing::default();
    let machine = match accelerator {
        Accelerator::Kvm => "accelerator kvm",
        Accelerator::Tcg => "accelerator tcg (emulated: no security boundary)",
    };
    match metrics {
        Ok(metrics) => {
            closing.memory_kills = metrics.memory_kills;
            closing.notes.push(format!("{machine}; {} MiB of disk used", metrics.disk_bytes >> 20));
        }
        Err(reason) => {
            closing.notes.push(machine.into());
            closing.problems.push(reason);
        }
    }
    for CopiedOut { source, outcome } in copies {
        match outcome {
            Ok(report) => describe_copy(&source, &report, &mut closing),
            Err(error) => {
                closing.lost_changes = true;
                closing.problems.push(error.to_string().replace('\n', ". "));
            }
        }
    }
    closing
}

fn describe_copy(source: &Path, report: &Report, closing: &mut Closing) {
    let Report { written, removed, unapplied, unapplied_count, set_aside, outward_links } = report;
    closing.lost_changes |=
        unapplied.iter().any(|change| matches!(change.reason, Reason::Lost(_) | Reason::Failed(_)));
    if written + removed > 0 {
        let source = source.display();
        closing.notes.push(format!("copied out to {source}: {written} written, {removed} removed"));
    }
    for link in outward_links.iter().take(MAX_NAMED) {
        let link = source.join(link);
        closing.notes.push(format!("the new link {} may point out of its folder", link.display()));
    }
    for change in unapplied.iter().take(MAX_NAMED) {
        let path: std::path::PathBuf = source.join(&change.path).components().collect();
        closing.problems.push(format!("not copied out: {}: {}", path.display(), change.reason));
    }
    if *unapplied_count > MAX_NAMED {
        closing.problems.push(format!("not copied out: {} more", unapplied_count - MAX_NAMED));
    }
    if let Some(folder) = set_aside {
        closing.problems.push(format!("the sandbox's versions are in {}", folder.display()));
    }
}
