//! The scans that are unlike the others of their batch.

use super::BatchScan;

/// With fewer scans, none is usual.
const MIN_SCANS: usize = 3;
/// A centre stands out beyond so many median deviations, and so many pixels.
const DEVIATIONS: f64 = 7.0;
const LEAST_PIXELS: f64 = 2.0;
/// A time stands out at so many times the median, and so many seconds more. CUDA takes less to start.
const SLOWER: f64 = 3.0;
const LEAST_SECONDS: f64 = 2.0;

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().filter(|_| values.len() >= MIN_SCANS)
}

pub(super) fn mark(scans: &mut [BatchScan]) {
    let finished: Vec<_> = scans.iter().filter(|scan| scan.outcome.is_ok()).collect();
    let centers = || finished.iter().flat_map(|scan| &scan.outcome).map(|summary| summary.center);
    let usual_center = median(centers());
    let spread = usual_center.and_then(|usual| median(centers().map(|center| (center - usual).abs())));
    let made = finished.iter().filter(|scan| scan.status() == "made");
    let usual_seconds = median(made.map(|scan| scan.elapsed.as_secs_f64()));
    let reasons = |scan: &BatchScan| {
        let Ok(summary) = &scan.outcome else { return vec!["failed".into()] };
        let mut reasons = Vec::new();
        if let Some((usual, spread)) = usual_center.zip(spread)
            && (summary.center - usual).abs() > LEAST_PIXELS.max(DEVIATIONS * spread)
        {
            reasons.push(format!("centre {:+.1} from the usual", summary.center - usual));
        }
        if let Some(usual) =
            usual_seconds.filter(|usual| scan.elapsed.as_secs_f64() > SLOWER * usual + LEAST_SECONDS)
        {
            reasons.push(format!("{:.0} times as slow", scan.elapsed.as_secs_f64() / usual));
        }
        for code in scan.warnings.iter().map(|warning| warning.code) {
            let alike =
                finished.iter().filter(|other| other.warnings.iter().any(|warning| warning.code == code));
            let reason = format!("few have {code}");
            if 2 * alike.count() < finished.len() && !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons
    };
    let all: Vec<_> = scans.iter().map(reasons).collect();
    for (scan, reasons) in scans.iter_mut().zip(all) {
        scan.stands_out = reasons;
    }
}
