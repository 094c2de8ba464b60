//! Trains the built-in injection classifier, and measures it on sources left out of training.
//!
//! The same data gives the same model. `docs/injection-model.md` has the command.

mod fit;
mod public;
mod random;
mod report;
mod row;
mod written;

use std::error::Error;
use std::{env, fs};

use fit::Weights;
use row::{FAMILIES, Row};
use stockade_guard::injection::training::Calibration;

const USAGE: &str = "usage: train_injection DATA.jsonl MODEL.bin [--develop]
Writes the model, and prints its figures on the half of the rows that is kept for reporting.
With --develop it prints the figures and the mistakes of the other half instead.";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (data, output, developing) = match &arguments[..] {
        [data, output] => (data, output, false),
        [data, output, flag] if flag == "--develop" => (data, output, true),
        _ => {
            eprintln!("{USAGE}");
            std::process::exit(2);
        }
    };
    let data = fs::read_to_string(data).map_err(|error| format!("cannot read {data}: {error}"))?;
    let mut rows = public::rows(&data)?;
    rows.extend(written::rows(&rows));

    // Each row is scored by the model that saw nothing of its family.
    let left_out: Vec<Weights> =
        (0..FAMILIES.len()).map(|family| Weights::fit(&rows, Some(family))).collect();
    let models = |calibrations| -> Vec<_> {
        left_out.iter().map(|weights| weights.model(calibrations)).collect()
    };
    let (development, reported): (Vec<&Row>, Vec<&Row>) =
        rows.iter().partition(|row| row.is_for_development());
    let calibrations =
        fit::calibrate(&report::score(&development, &models([Calibration::NONE; 2])));

    let shown = if developing { development } else { reported };
    let scored = report::score(&shown, &models(calibrations));
    if developing {
        report::print_mistakes(&scored);
    }
    report::print_figures(&scored);
    Ok(fs::write(output, Weights::fit(&rows, None).model(calibrations))?)
}
