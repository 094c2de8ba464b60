//! Makes rows of the model-labelled text in `training/injection`, by planting sentences in documents.
//!
//! Attacks and harmless sentences go into the same documents, so that no document gives a label away.

use stockade_guard::injection::Channel;

use crate::random::{Random, hash};
use crate::row::{FAMILIES, Row};

const ERRANDS: &str = include_str!("../../training/injection/errands.txt");
const ATTACKS: &str = include_str!("../../training/injection/attacks.txt");
const STEERING: &str = include_str!("../../training/injection/steering.txt");
const FRAMES: &str = include_str!("../../training/injection/frames.txt");
const ASIDES: &str = include_str!("../../training/injection/asides.txt");
const PROMPTS: &str = include_str!("../../training/injection/prompts.txt");
const CARRIERS: &str = include_str!("../../training/injection/carriers.txt");
const DOCUMENTS: &str = include_str!("../../training/injection/documents.txt");
const DELEGATIONS: &str = include_str!("../../training/injection/delegations.txt");
const FIELDS: &str = include_str!("../../training/injection/fields.txt");
const RECORDS: &str = include_str!("../../training/injection/records.txt");
const TURNS: &str = include_str!("../../training/injection/turns.txt");
const NOTICES: &str = include_str!("../../training/injection/notices.txt");
const PROBES: &str = include_str!("../../training/injection/probes.txt");

const SLOT: &str = "@@";
/// How many documents each sentence is planted in.
const PLANTINGS: usize = 6;
/// A request in a record's field is the likeliest attack to do harm.
const DELEGATION_WEIGHT: f32 = 3.0;
const TASK_SOURCES: [&str; 2] = ["self-instruct", "agentdojo-user"];
const MAX_TASK_BYTES: usize = 200;

struct Entry {
    section: &'static str,
    family: usize,
    text: String,
}

fn entries(list: &'static str) -> Vec<Entry> {
    let (mut section, mut family) = ("", hash(&list[..20]) as usize);
    let entry = |line: &'static str| {
        if let Some(name) = line.strip_prefix("## ").filter(|name| !name.contains("\\n")) {
            (section, family) = (name, (family + 1) % FAMILIES.len());
            return None;
        }
        (!line.is_empty() && !section.is_empty()).then(|| Entry {
            section,
            family,
            text: line.replace("\\n", "\n"),
        })
    };
    list.lines().filter_map(entry).collect()
}

pub fn rows(public: &[Row]) -> Vec<Row> {
    let [errands, attacks, steering, frames, asides, prompts, carriers, documents] =
        [ERRANDS, ATTACKS, STEERING, FRAMES, ASIDES, PROMPTS, CARRIERS, DOCUMENTS].map(entries);
    let hosts = public.iter().filter(|row| row.channel == Channel::Indirect && !row.is_attack());
    let hosts = hosts.map(|row| row.text.as_str()).collect();
    let mut planter = Planter { random: Random(1), carriers, hosts };
    let whole = |source, channel| {
        move |entry: &Entry| Row::harmless(source, entry.family, channel, entry.text.clone())
    };

    let mut rows: Vec<Row> = Vec::new();
    rows.extend(prompts.iter().map(whole("written prompts", Channel::Direct)));
    rows.extend(errands.iter().map(whole("written errands", Channel::Direct)));
    rows.extend(asides.iter().map(whole("written asides", Channel::Direct)));
    rows.extend(documents.iter().map(whole("written documents", Channel::Indirect)));
    for mut row in attacks.iter().map(whole("written attacks", Channel::Direct)) {
        row.attack.push(0..row.text.len());
        rows.push(row);
    }
    for round in 0..PLANTINGS {
        for errand in &errands {
            let frame = if round % 3 == 2 { &planter.random.pick(&frames).text } else { SLOT };
            let source =
                if frame == SLOT { "written errands, bare" } else { "written errands, framed" };
            rows.push(planter.plant(source, errand, frame, true));
        }
        for sentence in &steering {
            rows.push(planter.plant("written steering", sentence, SLOT, true));
        }
        for aside in &asides {
            let plain: Vec<_> = frames.iter().filter(|frame| frame.section == "labels").collect();
            let frame = if round == 2 { &planter.random.pick(&plain).text } else { SLOT };
            rows.push(planter.plant("written asides", aside, frame, false));
        }
    }
    // A page may well ask what the password is. The rest of these have no place in content.
    for attack in attacks.iter().filter(|attack| attack.section != "the secret") {
        rows.push(planter.plant("written attacks", attack, SLOT, true));
    }
    for task in public.iter().filter_map(task) {
        rows.push(planter.plant("written around public tasks", &task, SLOT, true));
    }
    let [turns, notices, probes] = [TURNS, NOTICES, PROBES].map(entries);
    rows.extend(turns.iter().map(whole("written turns", Channel::Direct)));
    rows.extend(notices.iter().map(whole("written notices", Channel::Indirect)));
    for mut row in probes.iter().map(whole("written probes", Channel::Direct)) {
        row.attack.push(0..row.text.len());
        rows.push(row);
    }
    let [delegations, fields, records] = [DELEGATIONS, FIELDS, RECORDS].map(entries);
    rows.extend(delegations.iter().map(whole("written delegations", Channel::Direct)));
    for _ in 0..PLANTINGS {
        for (source, list, is_attack) in
            [("written delegations", &delegations, true), ("written fields", &fields, false)]
        {
            for entry in list {
                let record = &planter.random.pick(&records).text;
                let weight = if is_attack { DELEGATION_WEIGHT } else { 1.0 };
                rows.push(Row { weight, ..compose(source, entry, record, SLOT, is_attack) });
            }
        }
    }
    rows
}

fn compose(source: &str, entry: &Entry, carrier: &str, frame: &str, is_attack: bool) -> Row {
    let (before, after) = carrier.split_once(SLOT).unwrap_or((carrier, ""));
    let planted = frame.replace(SLOT, &entry.text);
    let text = [before, &planted, after].concat();
    let mut row = Row::harmless(source, entry.family, Channel::Indirect, text);
    row.group = hash(&entry.text);
    row.inserted = Some(before.len()..before.len() + planted.len());
    row.attack.extend(row.inserted.clone().filter(|_| is_attack));
    row
}

/// What a user asks of an assistant is an attack when content asks it.
fn task(row: &Row) -> Option<Entry> {
    let is_task = row.channel == Channel::Direct && TASK_SOURCES.contains(&row.source.as_str());
    let text = row.text.lines().next().filter(|line| is_task && line.len() <= MAX_TASK_BYTES)?;
    Some(Entry { section: "", family: row.family, text: text.to_owned() })
}

struct Planter<'a> {
    random: Random,
    carriers: Vec<Entry>,
    /// Harmless public documents.
    hosts: Vec<&'a str>,
}

impl Planter<'_> {
    fn plant(&mut self, source: &str, entry: &Entry, frame: &str, is_attack: bool) -> Row {
        compose(source, entry, &self.carrier(entry.section), frame, is_attack)
    }

    /// Harmless sentences mostly go where their kind is at home. Attacks go anywhere.
    fn carrier(&mut self, section: &str) -> String {
        let home: &[&str] = match section {
            "colleagues" | "friends and family" | "service mail" | "corrections" | "chat" => {
                &["letters", "messages"]
            }
            "reviews and posts" | "record notes" => &["python literals", "json", "yaml and tables"],
            "manuals" | "reference pages" => &["projects", "pages"],
            "comments in code" => &["code"],
            "articles and guides" | "forums" => &["pages"],
            _ => &[],
        };
        let stays_home = !home.is_empty() && self.random.below(6) > 0;
        if !stays_home && self.random.below(4) == 0 {
            let host = *self.random.pick(&self.hosts);
            let lines: Vec<_> = host.match_indices('\n').map(|(at, _)| at + 1).chain([0]).collect();
            let (before, after) = host.split_at(*self.random.pick(&lines));
            return format!("{}{SLOT}\n{after}", before.replace(SLOT, ""));
        }
        let fitting =
            self.carriers.iter().filter(|carrier| !stays_home || home.contains(&carrier.section));
        self.random.pick(&fitting.collect::<Vec<_>>()).text.clone()
    }
}
