//! The `[audit]` settings that differ from the defaults, as rows for a person to review.

use stockade_policy::AuditSettings;

use super::rows::Row;

pub fn settings(audit: &AuditSettings) -> Vec<Row> {
    let AuditSettings { processes, files, reads, max_events, capture, capture_limit, quota } =
        *audit;
    let lines = [
        (!processes, "programs that start are NOT recorded".into()),
        (!files, "files that change are NOT recorded".into()),
        (reads, "reads of workspace and credential files are recorded".into()),
        (
            max_events != AuditSettings::default().max_events,
            format!("at most {max_events} process or file events of each sort"),
        ),
        (capture, format!("packets are captured, up to {} MiB", capture_limit >> 20)),
        (quota.is_some(), format!("the log takes at most {} MiB", quota.unwrap_or(0) >> 20)),
    ];
    lines.into_iter().filter(|(applies, _)| *applies).map(|(_, line)| ("audit", line)).collect()
}
