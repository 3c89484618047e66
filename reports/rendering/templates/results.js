// The embedded results, and which of them a view selects. `payload.py` describes the data.

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const { states, cases, axes, scenarios, ordinary, timed, columns } = await unpack("index");
const stateIndex = (name) => states.findIndex((state) => state.name === name);
const [ADVISORY, PASS, REFUSED, ABSENT] = ["advisory", "pass", "unsupported", "absent"].map(stateIndex);
const axesByName = new Map(axes.map((axis) => [axis.name, axis]));
const axisLabel = (name) => (name === "op" ? "collective" : name.replaceAll("_", " "));

const outcomeOf = ([name, verdict, broken, advisories, checked, reason, unexpected]) =>
  ({ state: stateIndex(name), name, verdict, broken, advisories, checked, reason, unexpected });

columns.forEach((column, number) => {
  column.number = number;
  column.outcomes.values = column.outcomes.values.map(outcomeOf);
});

const valueAt = (coded, row) => coded.values[coded.codes[row]];
const outcomeAt = (column, row) => valueAt(column.outcomes, row);

function columnsOf(view) {
  return view.has("backend") ? columns.filter((column) => column.title === view.get("backend")) : columns;
}

// Skipped and not run say nothing about a library, so they disagree with no one.
function disagree(row) {
  let first = null;
  for (const column of columns) {
    const { verdict, advisories } = outcomeAt(column, row);
    if (!verdict || verdict === "skipped") continue;
    const seen = advisories.length ? `${verdict}!` : verdict;
    if ((first ??= seen) !== seen) return true;
  }
  return false;
}

// Tests on a case, whichever backend ran it.
function caseTests(view) {
  const tests = [];
  for (const [key, value] of view) {
    if (!key.startsWith("by.")) continue;
    const axis = axesByName.get(key.slice(3));
    const code = axis?.values.indexOf(value);
    tests.push((row) => axis !== undefined && axis.codes[row] === code);
  }
  if (view.has("ordinary")) tests.push((row) => ordinary[row]);
  if (view.has("several")) tests.push((row) => valueAt(axesByName.get("world_size"), row) !== "1");
  if (view.has("disagree")) tests.push(disagree);
  if (view.has("common")) {
    const worst = view.get("common") === "accepted" ? PASS : REFUSED;
    tests.push((row) => columns.every((column) => !column.compared || outcomeAt(column, row).state <= worst));
  }
  if (view.has("timed")) {
    const members = new Set(timed[view.get("timed")]?.[1]);
    tests.push((row) => members.has(row));
  }
  return tests;
}

function outcomeMatches(view, { name, verdict, broken, advisories, checked, unexpected }) {
  const broke = (clause) => broken.includes(clause) || advisories.includes(clause);
  return (
    (!view.has("state") || name === view.get("state")) &&
    (!view.has("verdict") || verdict === view.get("verdict")) &&
    (!view.has("unexpected") || unexpected) &&
    (!view.has("broke") || broke(view.get("broke"))) &&
    (!view.has("held") || (checked.includes(view.get("held")) && !broke(view.get("held"))))
  );
}

// Tests on one backend's result. Each distinct outcome and message is examined once, not once a case.
function resultTests(view, column) {
  const { outcomes, messages } = column;
  const wanted = outcomes.values.map((outcome) => outcomeMatches(view, outcome));
  const tests = [(row) => wanted[outcomes.codes[row]]];
  if (columns.some((each) => each.soak)) {
    // A run does not lack the rounds of a soak, nor a soak the cases of a run.
    const inSoak = (row) => valueAt(axesByName.get("scenario"), row) === "soak";
    tests.push((row) => outcomeAt(column, row).state !== ABSENT || !(column.soak || inSoak(row)));
  }
  if (view.has("finding")) {
    const members = new Set(column.findings[view.get("finding") - 1]?.rows);
    tests.push((row) => members.has(row));
  }
  for (const word of (view.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
    const has = (text) => text.toLowerCase().includes(word);
    const inOutcome = outcomes.values.map((each) => [...each.broken, ...each.advisories, each.reason].some(has));
    const inMessage = messages.values.map(has);
    tests.push((row) => inOutcome[outcomes.codes[row]] || inMessage[messages.codes[row]] || has(cases[row]));
  }
  return tests;
}

// Calls `visit(row, column)` for every result that the view selects.
function select(view, visit) {
  const ofCase = caseTests(view);
  const ofResult = columnsOf(view).map((column) => [column, resultTests(view, column)]);
  for (let row = 0; row < cases.length; row++) {
    if (!ofCase.every((test) => test(row))) continue;
    for (const [column, tests] of ofResult) {
      if (tests.every((test) => test(row))) visit(row, column);
    }
  }
}

let places;

// What the page holds of a case on one backend: its latest result, and those that the history links to.
async function evidenceAt(column, row) {
  places ??= unpack("chunk-0");
  const found = [];
  for (const [chunk, held] of (await places).entries()) {
    const wanted = [...held.keys()].filter((at) => held[at][0] === column.number && held[at][1] === row);
    const items = wanted.length ? await unpack(`chunk-${chunk + 1}`) : [];
    found.push(...wanted.map((at) => items[at]));
  }
  return found.map(([record, repeats, when, outcome]) => ({ record, repeats, when, earlier: outcome && outcomeOf(outcome) }));
}

function mark(state) {
  return h("span", { class: "mark", "aria-hidden": "true" }, states[state].mark);
}

// The columns of a sweep start alike, so the rest of the title stands out.
function columnHeading({ title, prefix }) {
  return [prefix && h("span", { class: "prefix" }, prefix), title.slice(prefix.length)];
}

function outcomeChip({ state, name, verdict, advisories }) {
  let word = { known: `known ${verdict}`, torch: states[state].word, advisory: "advisory", absent: "not run" }[name] ?? verdict;
  if (["pass", "unsupported"].includes(verdict)) {
    word = { unexpected: "required advisory", known: "known required advisory" }[name] ?? word;
  }
  if (name === "unsupported" && advisories.length) word = "unsupported, advisory";
  return h("span", { class: `chip ${name}` }, mark(state), " ", word);
}
