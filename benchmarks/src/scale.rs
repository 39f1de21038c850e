//! Each kind of input at its usual size and at ten times that, through the binary, under a cap on memory and time.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::process::{self, Ended, built, inside, scratch};
use crate::{Figure, Result, mock, workflow};

/// In KiB, of what a process may allocate.
const MEMORY_CAP: u64 = 2 << 20;
const TIME_CAP: Duration = Duration::from_secs(600);
/// Ten times the input may cost this many times as much, which leaves room for noise and colder caches.
const GROWTH: f64 = 15.0;
/// The same for what should not depend on the input's size.
const FLAT: f64 = 2.0;
/// Added to both times, since those below it are mostly noise.
const NOISE: Duration = Duration::from_millis(30);

/// The commands of one trial, and what each took.
struct Trial<'a> {
    folder: &'a Path,
    variables: Vec<(&'static str, String)>,
    taken: Vec<(&'static str, Ended)>,
}

fn capped(command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -d {MEMORY_CAP} && exec \"$@\""), "sh"]);
    inside(shell, command)
}

impl Trial<'_> {
    /// Runs `sprag` with these words, and gives what it printed if that is short.
    fn run(&mut self, what: &'static str, words: &str, code: i32) -> Result<String> {
        let mut sprag = built("sprag")?;
        sprag.args(words.split(' ')).env("SPRAG_STORE", "store").envs(self.variables.clone());
        let ended = process::run(&mut capped(&sprag), self.folder, TIME_CAP)?;
        let ended = ended.ok_or(format!("`{words}` took more than {TIME_CAP:?}"))?;
        ended.check(code).map_err(|error| format!("`{words}`: {error}"))?;
        // A child's peak memory starts from that of this process, which must therefore stay small.
        let printed =
            if self.folder.join("stdout").metadata()?.len() < 1 << 20 { ended.stdout(code)? } else { String::new() };
        self.taken.retain(|(earlier, _)| *earlier != what);
        self.taken.push((what, ended));
        Ok(printed)
    }

    fn completes(&mut self, what: &'static str, words: &str, result: impl Into<Value>) -> Result<()> {
        let (outputs, result): (Value, Value) = (serde_json::from_str(&self.run(what, words, 0)?)?, result.into());
        if outputs["result"] == result { Ok(()) } else { Err(format!("`{words}` gave {outputs}, not {result}").into()) }
    }

    /// Checks how often a file holds `text`.
    fn has(&self, file: &str, text: &str, count: u64) -> Result<()> {
        let mut grep = Command::new("sh");
        grep.args(["-c", r#"grep -oF -- "$0" "$1" | wc -l"#, text, file]).current_dir(self.folder);
        match str::from_utf8(&grep.output()?.stdout)?.trim().parse::<u64>()? {
            found if found == count => Ok(()),
            found => Err(format!("{file} holds `{text}` {found} times, not {count}").into()),
        }
    }

    /// Runs a command that must succeed, and print `text` so often.
    fn prints(&mut self, what: &'static str, words: &str, text: &str, count: u64) -> Result<()> {
        self.run(what, words, 0)?;
        self.has("stdout", text, count)
    }

    fn write(&self, file: &str, pieces: impl Iterator<Item = String>) -> Result<()> {
        let mut file = std::io::BufWriter::new(std::fs::File::create(self.folder.join(file))?);
        pieces.into_iter().try_for_each(|piece| std::io::Write::write_all(&mut file, piece.as_bytes()))?;
        Ok(file.into_inner()?.sync_all()?)
    }

    fn copy(&self, name: &str) -> Result<()> {
        Ok(std::fs::copy(workflow(name), self.folder.join("flow.yaml")).map(drop)?)
    }
}

/// The commands in `flat` should take the same time at any size. If there are such, no command's memory should grow.
fn compare(title: &str, size: u64, flat: &[&str], commands: fn(&mut Trial, u64) -> Result<()>) -> Result<Vec<Figure>> {
    let take = |size| {
        let folder = scratch()?;
        let mut trial = Trial { folder: folder.path(), variables: Vec::new(), taken: Vec::new() };
        commands(&mut trial, size).map(|()| trial.taken)
    };
    let (usual, large) = (take(size / 10)?, take(size)?);
    println!("\n| {title} | time | memory | time at a tenth | memory at a tenth |\n|---|--:|--:|--:|--:|");
    let (mut time, mut flat_time, mut memory) = (0.0_f64, 0.0_f64, 0.0_f64);
    for ((what, usual), (_, large)) in usual.iter().zip(&large) {
        let cells = |it: &Ended| format!("{} | {}", crate::time(it.wall.as_secs_f64()), crate::size(it.memory));
        println!("| {what} | {} | {} |", cells(large), cells(usual));
        let most = if flat.contains(what) { &mut flat_time } else { &mut time };
        *most = most.max((large.wall + NOISE).div_duration_f64(usual.wall + NOISE));
        memory = memory.max(large.memory / usual.memory);
    }
    println!();
    let mut figures = vec![
        Figure::new("the most that a time grew", time, "", GROWTH),
        Figure::new("and memory", memory, "", if flat.is_empty() { GROWTH } else { FLAT }),
    ];
    figures.extend((!flat.is_empty()).then(|| Figure::new("and a time that should be flat", flat_time, "", FLAT)));
    Ok(figures)
}

pub fn steps() -> Result<Vec<Figure>> {
    compare("a workflow of 10,000 steps", 10_000, &[], |trial, count| {
        let mut text = "state: {sum: {initial: 0, merge: add}}\nsteps:\n  - {id: s0, set: 0}\n".to_owned();
        for at in 1..count {
            writeln!(text, "  - {{id: s{at}, set: '{{{{ s{} + 1 }}}}', update: {{sum: 1}}}}", at - 1)?;
        }
        writeln!(text, "outputs: {{result: '{{{{ s{} + state.sum }}}}'}}", count - 1)?;
        trial.write("flow.yaml", [text].into_iter())?;
        trial.prints("`check`", "check flow.yaml", ": ok", 1)?;
        trial.prints("`graph`", "graph flow.yaml", "s999:", 1)?;
        trial.completes("`run`", "run flow.yaml --id r", 2 * (count - 1))?;
        trial.prints("`show --all`", "show r --all", "s999 ", 1)
    })
}

pub fn value() -> Result<Vec<Figure>> {
    compare("a value of 100 MB", 100_000_000, &[], |trial, bytes| {
        trial.copy("large_value")?;
        trial.write("text", (0..bytes / 100).map(|line| format!("{line:099}\n")))?;
        trial.run("`run`, until it parks", "run flow.yaml --id r -i text=@text", 3)?;
        trial.prints("`show`", "show r", "passed", 1)?;
        trial.run("`approve`", "approve r", 0)?;
        trial.completes("`resume`", "resume r", bytes)?;
        let is_same = Command::new("cmp").args(["text", "copy"]).current_dir(trial.folder).status()?.success();
        if is_same { Ok(()) } else { Err("the copy differs".into()) }
    })
}

pub fn rows() -> Result<Vec<Figure>> {
    compare("a batch of 1,000,000 rows", 1_000_000, &[], |trial, count| {
        trial.copy("yaml/start")?;
        trial.write("rows.csv", ["n\n".into()].into_iter().chain((0..count).map(|n| format!("{n}\n"))))?;
        trial.run("`run --each`", "run flow.yaml --each rows.csv --out out.csv --concurrency 256 --id b", 0)?;
        trial.has("out.csv", ",completed,", count)?;
        trial.has("out.csv", &format!("{count},completed,{},{count},", count - 1), 1)?;
        trial.prints("`status`", "status b --json", &format!("{{\"rows\":{count}}}"), 1)?;
        trial.prints("`show`", "show b", &format!("{} completed", count - 20), 1)?;
        std::fs::remove_file(trial.folder.join("out.csv"))?;
        trial.run("`resume`, which writes the results again", "resume b", 0)?;
        trial.has("out.csv", ",completed,", count)
    })
}

pub fn thread() -> Result<Vec<Figure>> {
    compare("a thread of 2,000 turns", 2000, &[], |trial, count| {
        trial.copy("yaml/agent")?;
        let url = mock::serve()?;
        // The model asks for one more result than the thread holds, so a turn that lost any would not end as it must.
        for turn in 1..=count {
            trial.variables = vec![("MOCK_URL", url.clone()), ("MOCK_MODEL", format!("mock-{turn}"))];
            trial.completes("its last turn", "run flow.yaml -i n=1 --thread t", json!(format!("done after {turn}")))?;
        }
        Ok(())
    })
}

pub fn store() -> Result<Vec<Figure>> {
    compare(
        "a store of 1,000,000 runs",
        1_000_000,
        &["`run`", "`status`, by a prefix", "`list --limit 50`"],
        |trial, count| {
            let mut fill = built("sprag-sample")?;
            fill.args(["yaml", "fill", "sync", &count.to_string()]);
            process::run(&mut capped(&fill), trial.folder, TIME_CAP)?
                .ok_or("the store did not fill in time")?
                .check(0)?;
            trial.copy("yaml/start")?;
            trial.completes("`run`", "run flow.yaml -i n=1 --id the-last", 2)?;
            trial.prints("`status`, by a prefix", "status the- --json", "the-last", 1)?;
            trial.prints("`list --limit 50`", "list --limit 50", "completed", 50)?;
            trial.prints("`list --status failed`", "list --status failed --json", "{\"runs\":[]}", 1)?;
            trial.prints("`list`", "list", "completed", count + 1)?;
            trial.prints("`list --json`", "list --json", "\"completed\"", count + 1)
        },
    )
}

/// The size of the store's files.
fn stored(folder: &Path) -> Result<u64> {
    std::fs::read_dir(folder.join("store"))?.map(|file| Ok(file?.metadata()?.len())).sum()
}

pub fn stages() -> Result<Vec<Figure>> {
    const COUNT: u64 = 1_000_000;
    let (words, sum) = (format!("run flow.yaml -i count={COUNT} --id r"), COUNT * (COUNT + 2));
    let (first, second) = (scratch()?, scratch()?);
    let mut trial = Trial { folder: first.path(), variables: Vec::new(), taken: Vec::new() };
    trial.copy("stages")?;
    trial.completes("1000000 items, peak memory", &words, sum)?;

    let size = stored(first.path())?;
    trial.folder = second.path();
    trial.copy("stages")?;
    let mut child =
        process::confine(built("sprag")?.args(words.split(' ')), trial.folder)?.env("SPRAG_STORE", "store").spawn()?;
    while child.try_wait()?.is_none() && !stored(trial.folder).is_ok_and(|so_far| so_far > size / 10 * 8) {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    if child.wait()?.success() {
        return Err("the run ended before it could be killed".into());
    }
    trial.completes("the same, killed late and resumed", "resume r", sum)?;
    let peaks = trial.taken.iter().map(|(what, ended)| Figure::new(*what, ended.memory / 1e6, "MB", 100.0));
    let each = trial.taken[0].1.wall.as_secs_f64() * 1e6 / COUNT as f64;
    let others = [("their journal", size as f64 / 1e6, "MB"), ("an item through all three stages", each, "µs")];
    Ok(peaks.chain(others.map(|(what, value, unit)| Figure::new(what, value, unit, None))).collect())
}
