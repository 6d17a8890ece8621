"use strict";
// Only the rows in sight are in the document. Text is set as text, never as markup.
const ROW = 20;
const SPARE_ROWS = 15;
const FIXED = {
  running: "#35a673",
  starting: "#9fb0c7",
  scheduling: "#73859f",
  unrecorded: "repeating-linear-gradient(135deg, #9aa3b055 0 3px, transparent 3px 6px)",
};
const PALETTE = [
  "#f0a030", "#7c62e0", "#3b8fe8", "#e2558f", "#22b5c4",
  "#d9603b", "#b5a51f", "#a86bb5", "#8c6248", "#2f55a8",
];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const meanings = new Map(data.meanings);
const colours = new Map(Object.entries(FIXED));
const tasks = data.tasks.map((task) => {
  for (const field of ["state", "cause", "evidence", "hint", "remark"]) {
    task[field] = data.texts[task[field]];
  }
  task.spans = task.spans.map(([cause, start, end]) => ({ cause: data.texts[cause], start, end }));
  return task;
});
let shown = [];
let onlyCause = null;
let chosen = null;

function colour(cause) {
  if (!colours.has(cause)) {
    colours.set(cause, PALETTE[(colours.size - Object.keys(FIXED).length) % PALETTE.length]);
  }
  return colours.get(cause);
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function painted(cause, className) {
  const element = make("i", className);
  element.style.background = colour(cause);
  return element;
}

const number = (value) => value.toLocaleString("en");
const percent = (seconds) => `${(100 * seconds) / (data.length || 1)}%`;

function about(seconds) {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const rest = (value, unit) => (value ? String(value).padStart(2, "0") + unit : "");
  if (hours) return `${number(hours)}h${rest(minutes, "m")}`;
  return minutes ? `${minutes}m${rest(whole % 60, "s")}` : `${whole}s`;
}

function showSummary() {
  const waited = data.waited.reduce((sum, [, seconds]) => sum + seconds, 0);
  const all = waited + data.worked;
  document.title = `${data.title} · bide why`;
  const texts = {
    title: data.title,
    state: data.state,
    time: data.time.replace("T", " ").replace("Z", " UTC"),
    message: data.message && `The engine says: ${data.message}`,
    count: number(data.count),
    tally: data.tally,
    waited: about(waited),
    share: all ? `${Math.floor((100 * waited) / all)}% of the tasks' recorded time` : "",
    worked: about(data.worked),
    saved: number(data.saved),
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  byId("notes").append(...data.notes.map((note) => make("p", "", note)));
}

function showShares() {
  const shares = [...data.waited, ["running", data.worked], ["unrecorded", 0]];
  for (const [cause, seconds] of shares.filter(([name]) => meanings.has(name))) {
    const button = make("button", "", painted(cause, "dot"), cause);
    if (seconds) {
      button.append(make("span", "", about(seconds)));
      const share = painted(cause);
      share.style.flex = `${seconds} 0 0`;
      byId("shares").append(share);
    }
    button.title = meanings.get(cause);
    button.dataset.cause = cause;
    button.setAttribute("aria-pressed", false);
    button.onclick = () => {
      onlyCause = onlyCause === cause ? null : cause;
      for (const each of byId("legend").children) {
        each.setAttribute("aria-pressed", each.dataset.cause === onlyCause);
      }
      select();
    };
    byId("legend").append(button);
  }
}

function showGroups() {
  byId("causes").hidden = !data.groups.length;
  for (const group of data.groups) {
    const dot = painted(group.cause, "dot");
    if (!meanings.has(group.cause)) dot.style.background = "var(--failed)";
    byId("groups").append(
      make(
        "tr",
        "",
        make("td", "", number(group.count)),
        make("td", group.state, group.state),
        make("td", "", dot, group.cause),
        make("td", "", group.deadline),
        make("td", "", make("p", "", group.hint), make("p", "quiet", group.evidence)),
      ),
    );
  }
}

function showAxis() {
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
  const most = Math.max(2, Math.floor(byId("axis").clientWidth / 90));
  const step =
    steps.find((each) => data.length / each <= most) ??
    86400 * Math.ceil(data.length / most / 86400);
  byId("axis").replaceChildren();
  for (let at = 0; at <= data.length * 0.95; at += step) {
    const tick = make("span", "", about(at));
    tick.style.left = percent(at);
    byId("axis").append(tick);
  }
}

function rowOf(task, index) {
  const track = make("div", "track");
  for (const { cause, start, end } of task.spans) {
    const bar = painted(cause);
    bar.style.left = percent(start);
    bar.style.width = percent(end - start);
    bar.title = `${cause}: ${about(end - start)}`;
    track.append(bar);
  }
  const failed = task.state === "failed";
  if (failed) {
    const cross = make("b", "", "×");
    cross.style.left = percent(task.spans.at(-1)?.end ?? 0);
    track.append(cross);
  }
  const name = make("span", failed ? "failed" : "", task.name);
  name.title = task.name;
  const row = make("div", "row", name, track, make("span", "", about(task.waited)));
  row.classList.toggle("chosen", task === chosen);
  row.style.top = `${index * ROW}px`;
  row.onclick = () => choose(task);
  return row;
}

function draw() {
  const first = Math.max(0, Math.floor(byId("scroller").scrollTop / ROW) - SPARE_ROWS);
  const inSight = shown.slice(first, first + Math.ceil(innerHeight / ROW) + 2 * SPARE_ROWS);
  byId("rows").replaceChildren(...inSight.map((task, index) => rowOf(task, first + index)));
}

function choose(task) {
  chosen = task;
  const clock = (at) => new Date((data.start + at) * 1000).toISOString().slice(11, 19);
  const spans = task.spans.map(({ cause, start, end }) =>
    make("p", "", painted(cause, "dot"), `${clock(start)} UTC · ${cause} for ${about(end - start)}`),
  );
  const facts = {
    Task: task.name,
    State: task.cause === task.state ? task.state : `${task.state}: ${task.cause}`,
    Evidence: task.evidence,
    Engine: task.remark,
    "What to do": task.hint,
    Pod: task.pod,
    Tries: `${task.tries}${task.saved ? `; retries saved: ${task.saved}` : ""}`,
    Timeline: spans.length && make("div", "", ...spans),
  };
  byId("detail").replaceChildren(
    ...Object.entries(facts)
      .filter(([, value]) => value)
      .flatMap(([label, value]) => [make("dt", "", label), make("dd", "", value)]),
  );
  draw();
}

const collator = new Intl.Collator("en", { numeric: true });
// A step that is held back falls due with all its siblings, so its turn says more.
const began = (task) =>
  task.spans.find((span) => span.cause !== "parallelism")?.start ?? data.length;
const ended = (task) => task.spans.at(-1)?.end ?? data.length;
const ORDERS = {
  start: (a, b) => began(a) - began(b) || ended(a) - ended(b),
  waited: (a, b) => b.waited - a.waited,
  name: (a, b) => collator.compare(a.name, b.name),
};

function select() {
  const wanted = byId("search").value.trim().toLowerCase();
  const words = (task) => [task.name, task.state, task.cause, task.evidence, task.pod].join(" ");
  shown = tasks
    .filter((task) => !onlyCause || task.spans.some((span) => span.cause === onlyCause))
    .filter((task) => !wanted || words(task).toLowerCase().includes(wanted))
    .sort(ORDERS[byId("order").value]);
  byId("shown").textContent = `· ${number(shown.length)} of ${number(tasks.length)}`;
  byId("rows").style.height = `${shown.length * ROW}px`;
  byId("scroller").scrollTop = 0;
  draw();
}

function step(event) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const index = shown.indexOf(chosen) + move;
  if (!shown[index]) return;
  event.preventDefault();
  byId("scroller").scrollTop = index * ROW - byId("scroller").clientHeight / 2;
  choose(shown[index]);
}

showSummary();
showShares();
showGroups();
select();
showAxis();
byId("search").oninput = byId("order").onchange = select;
byId("scroller").onscroll = draw;
byId("scroller").onkeydown = step;
onresize = () => {
  showAxis();
  draw();
};
