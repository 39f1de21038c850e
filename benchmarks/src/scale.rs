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

/// The commands of one trial, and what each took.
struct Trial<'a> {
    folder: &'a Path,
    variables: Vec<(&'static str, String)>,
    taken: Vec<(&'static str, Ended)>,
}

impl Trial<'_> {
    /// Runs `sprag` with these words, and gives what it printed if that is short.
    fn run(&mut self, what: &'static str, words: &str, code: i32) -> Result<String> {
        let (mut capped, mut sprag) = (Command::new("sh"), built("sprag")?);
        capped.args(["-c", &format!("ulimit -d {MEMORY_CAP} && exec \"$@\""), "sh"]);
        sprag.args(words.split(' ')).env("SPRAG_STORE", "store").envs(self.variables.clone());
        let ended = process::run(&mut inside(capped, &sprag), self.folder, TIME_CAP)?;
        let ended = ended.ok_or(format!("`{words}` took more than {TIME_CAP:?}"))?;
        ended.check(code).map_err(|error| format!("`{words}`: {error}"))?;
        // A child's peak memory starts from that of this process, which must therefore stay small.
        let printed = if self.size("stdout")? < 1 << 20 { ended.stdout(code)? } else { String::new() };
        self.taken.retain(|(earlier, _)| *earlier != what);
        self.taken.push((what, ended));
        Ok(printed)
    }

    fn completes(&mut self, what: &'static str, words: &str, result: impl Into<Value>) -> Result<()> {
        let (outputs, result): (Value, Value) = (serde_json::from_str(&self.run(what, words, 0)?)?, result.into());
        if outputs["result"] == result { Ok(()) } else { Err(format!("`{words}` gave {outputs}, not {result}").into()) }
    }

    fn size(&self, file: &str) -> Result<u64> {
        Ok(self.folder.join(file).metadata()?.len())
    }

    /// Checks how many lines of a file hold `text`.
    fn has(&self, file: &str, text: &str, count: u64) -> Result<()> {
        let found = Command::new("grep").args(["-c", "--", text, file]).current_dir(self.folder).output()?.stdout;
        match str::from_utf8(&found)?.trim().parse::<u64>()? {
            found if found == count => Ok(()),
            found => Err(format!("{found} lines of {file} hold `{text}`, not {count}").into()),
        }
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

fn compare(title: &str, size: u64, commands: fn(&mut Trial, u64) -> Result<()>) -> Result<Vec<Figure>> {
    let take = |size| {
        let folder = scratch()?;
        let mut trial = Trial { folder: folder.path(), variables: Vec::new(), taken: Vec::new() };
        commands(&mut trial, size).map(|()| trial.taken)
    };
    let (usual, large) = (take(size / 10)?, take(size)?);
    println!("\n| {title} | time | memory | time at a tenth | memory at a tenth |\n|---|--:|--:|--:|--:|");
    let (mut time, mut memory) = (0.0_f64, 0.0_f64);
    for ((what, usual), (_, large)) in usual.iter().zip(&large) {
        let cells = |it: &Ended| format!("{} | {}", crate::time(it.wall.as_secs_f64()), crate::size(it.memory));
        println!("| {what} | {} | {} |", cells(large), cells(usual));
        (time, memory) = (time.max(large.wall.div_duration_f64(usual.wall)), memory.max(large.memory / usual.memory));
    }
    println!();
    Ok(vec![Figure::new("the most that a time grew", time, "", GROWTH), Figure::new("and memory", memory, "", GROWTH)])
}

pub fn steps() -> Result<Vec<Figure>> {
    compare("a workflow of 10,000 steps", 10_000, |trial, count| {
        let mut text = "state: {sum: {initial: 0, merge: add}}\nsteps:\n  - {id: s0, set: 0}\n".to_owned();
        for at in 1..count {
            writeln!(text, "  - {{id: s{at}, set: '{{{{ s{} + 1 }}}}', update: {{sum: 1}}}}", at - 1)?;
        }
        writeln!(text, "outputs: {{result: '{{{{ s{} + state.sum }}}}'}}", count - 1)?;
        trial.write("flow.yaml", [text].into_iter())?;
        trial.run("`check`", "check flow.yaml", 0)?;
        trial.run("`graph`", "graph flow.yaml", 0)?;
        trial.completes("`run`", "run flow.yaml --id r", 2 * (count - 1))?;
        trial.run("`show`", "show r", 0).map(drop)
    })
}

pub fn value() -> Result<Vec<Figure>> {
    compare("a value of 100 MB", 100_000_000, |trial, bytes| {
        trial.copy("large_value")?;
        trial.write("text", (0..bytes / 100).map(|line| format!("{line:099}\n")))?;
        trial.run("`run`, until it parks", "run flow.yaml --id r -i text=@text", 3)?;
        trial.run("`show`", "show r", 0)?;
        trial.run("`approve`", "approve r", 0)?;
        trial.completes("`resume`", "resume r", bytes)?;
        if trial.size("copy")? == bytes { Ok(()) } else { Err("the copy has another size".into()) }
    })
}

pub fn rows() -> Result<Vec<Figure>> {
    compare("a batch of 1,000,000 rows", 1_000_000, |trial, count| {
        trial.copy("yaml/start")?;
        trial.write("rows.csv", ["n\n".into()].into_iter().chain((0..count).map(|n| format!("{n}\n"))))?;
        trial.run("`run --each`", "run flow.yaml --each rows.csv --out out.csv --concurrency 256 --id b", 0)?;
        trial.has("out.csv", ",completed,", count)?;
        trial.has("out.csv", &format!("{count},completed,{},{count},", count - 1), 1)?;
        trial.run("`status`", "status b", 0)?;
        trial.run("`show`", "show b", 0)?;
        std::fs::remove_file(trial.folder.join("out.csv"))?;
        trial.run("`resume`, which writes the results again", "resume b", 0)?;
        trial.has("out.csv", ",completed,", count)
    })
}

pub fn thread() -> Result<Vec<Figure>> {
    compare("a thread of 2,000 turns", 2000, |trial, count| {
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
    compare("a store of 1,000,000 runs", 1_000_000, |trial, count| {
        let mut fill = built("sprag-sample")?;
        fill.args(["yaml", "fill", "sync", &count.to_string()]);
        process::run(&mut fill, trial.folder, TIME_CAP)?.ok_or("the store did not fill in time")?.check(0)?;
        trial.copy("yaml/start")?;
        trial.completes("`run`", "run flow.yaml -i n=1 --id the-last", 2)?;
        trial.run("`status`, by a prefix", "status the-", 0)?;
        trial.run("`list --limit 50`", "list --limit 50", 0)?;
        trial.has("stdout", "completed", 50)?;
        trial.run("`list --status failed`", "list --status failed", 0)?;
        trial.run("`list`", "list", 0)?;
        trial.has("stdout", "completed", count + 1)?;
        trial.run("`list --json`", "list --json", 0).map(drop)
    })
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
