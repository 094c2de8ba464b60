//! What must hold of whatever a program prints. `fuzz/` calls this.

use serde_json::{Value, json};

use super::emulator::Emulator;

/// A page that gets a frame after each chunk ends with the screen of one that gets a single frame.
pub fn screen(rows: u16, columns: u16, chunks: &[&[u8]]) {
    let (mut watched, mut unwatched) = (Emulator::default(), Emulator::default());
    let (height, _) = watched.resize(rows, columns);
    unwatched.resize(rows, columns);
    let mut page = vec![Value::Null; height.into()];
    let mut late_page = page.clone();
    draw(&mut watched, &mut page);
    for chunk in chunks {
        watched.print(chunk);
        unwatched.print(chunk);
        draw(&mut watched, &mut page);
        // An answer is typed into the program, so none may hold its text or end a line.
        let answers = watched.take_answers().unwrap_or_default();
        assert!(answers.chars().all(|it| "\x1b[?;0123456789Rcn".contains(it)), "{answers:?}");
    }
    draw(&mut unwatched, &mut late_page);
    assert_eq!(page, late_page);
}

/// As the page does. No control character reaches it.
fn draw(emulator: &mut Emulator, page: &mut [Value]) {
    let frame = json!(emulator.frame());
    assert_eq!(frame["height"], page.len());
    for change in items(&frame["changed"]) {
        page[change[0].as_u64().expect("it names its row") as usize] = change[1].clone();
    }
    for run in page.iter().chain(items(&frame["scrolled"])).flat_map(items) {
        let text = run["text"].as_str().expect("a run has text");
        assert!(!text.contains(char::is_control), "{text:?}");
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().expect("it is a list")
}
