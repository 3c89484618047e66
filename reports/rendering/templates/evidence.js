// One case: what each backend did, and the evidence for it.

const EVENT_MARKS = new Map([["ok", "✓"], ["wrong", "✗"], ["raised", "↯"], ["hung", "…"], ["fault", "▼"]]);

function timeline(events) {
  const start = events.reduce((least, event) => Math.min(least, event.start), 0);
  const span = events.reduce((most, event) => Math.max(most, event.end - start), 0) || 1;
  const percent = (seconds) => `${(100 * seconds) / span}%`;
  const ranks = [...new Set(events.map((event) => event.rank))].sort((a, b) => (a ?? Infinity) - (b ?? Infinity));
  const sign = (event) => EVENT_MARKS.get(event.outcome) ?? "";
  const told = ({ what, outcome, start: from, end }) =>
    `${what}${outcome === "fault" ? "" : ` ${outcome}`} ${end > from ? `after ${duration(end - from)}` : `at ${duration(from)}`}`;
  const lanes = ranks.map((rank) => {
    const own = events.filter((event) => event.rank === rank).sort((a, b) => a.start - b.start);
    const bars = own.map((event) => h("i", {
      class: `event ${EVENT_MARKS.has(event.outcome) ? event.outcome : ""}`,
      style: `left:${percent(event.start - start)};width:${percent(Math.max(event.end - event.start, 0))}`,
      title: printable(told(event)),
    }));
    // In a long lane, only what went wrong is worth spelling out.
    const notable = own.length > 12 ? own.filter((event) => event.outcome !== "ok") : own;
    return [
      h("b", {}, rank === null ? "store" : `rank ${rank}`),
      h("div", {},
        h("div", { class: "lane", "aria-hidden": "true" }, bars),
        h("p", { class: "hint" }, notable.map((event) => h("span", { class: "fact" }, `${sign(event)} ${told(event)} `)))),
    ];
  });
  const axis = h("div", { class: "axis hint" }, h("span", {}, "0"), h("span", {}, duration(span)));
  return [h("h4", {}, "Timeline"), h("div", { class: "timeline" }, h("span", {}), axis, lanes)];
}

function rankTable(ranks) {
  const row = (rank) => h("tr", {},
    h("th", { scope: "row" }, rank.rank),
    h("td", {}, rank.host),
    h("td", {}, rank.outcome, rank.exit && ` (${rank.exit})`),
    h("td", { class: "detail" }, rank.detail));
  const log = (rank, name, text) => text && h("details", { open: ranks.length <= 4 && "open" },
    h("summary", {}, `Rank ${rank.rank} ${name}`), h("pre", { tabindex: 0 }, text));
  return [
    h("h4", {}, "Ranks"),
    table("ranks", headings("Rank", "Host", "Outcome", "Detail"), ranks.map(row)),
    ranks.map((rank) => [log(rank, "stack", rank.stack), log(rank, "stdout and stderr", rank.output)]),
  ];
}

function mismatchTable(mismatches) {
  const row = ({ rank, where, expected, actual }) =>
    h("tr", {}, h("td", {}, rank), [where, expected, actual].map((text) => h("td", {}, h("code", {}, text))));
  return [h("h4", {}, "Wrong elements"), table("mismatches", headings("Rank", "Where", "Expected", "Actual"), mismatches.map(row))];
}

function addCopyButton(replay) {
  const button = h("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    const command = replay.querySelector("code");
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain HTTP has no clipboard; the command is selected, ready for the keyboard.
      button.textContent = "Selected";
    }
  });
  replay.append(button);
  return replay;
}

async function resultCard(column, row) {
  const outcome = outcomeAt(column, row);
  const [record, repeats] = (await evidenceAt(column, row)) ?? [{ message: valueAt(column.messages, row) }];
  const clauses = (names) => names.map((clause) =>
    [h("a", { href: linkTo({ view: "specification", clause }, "") }, h("code", {}, clause)), " "]);
  const findings = [...column.findings.keys()].filter((index) => column.findings[index].includes(row));
  const alike = (index) => h("a", { href: linkTo({ view: "cases", backend: column.title, finding: index + 1 }, "") },
    `${plural(column.findings[index].length, "case")} `);
  const facts = [
    ["Breaks", clauses(outcome.broken)],
    ["Advisories", clauses(outcome.advisories)],
    ["Known because", outcome.reason],
    ["Same finding", findings.map(alike)],
    ["Note", record.note],
    ["Repeats", repeats],
    ["Detected in", record.detection_seconds >= 0 && duration(record.detection_seconds)],
    ["Recovered in", record.recovery_seconds >= 0 && duration(record.recovery_seconds)],
    ["Held", outcome.state === PASS && clauses(outcome.checked)],
  ].filter(([, value]) => value?.length);
  const omitted = !record.case && outcome.state !== PASS && outcome.state !== ABSENT;
  return h("article", { class: `finding ${outcome.name}` },
    h("h3", {}, outcomeChip(outcome), " ", column.title, " ",
      outcome.state !== ABSENT && h("span", { class: "hint" }, duration(column.milliseconds[row] / 1000))),
    h("dl", { class: "facts" }, facts.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])),
    record.message && h("pre", {}, record.message),
    omitted && h("p", { class: "hint" }, "The rest of the evidence is in the results file."),
    record.replay && addCopyButton(h("div", { class: "replay" }, h("pre", {}, h("code", {}, record.replay)))),
    record.mismatches && mismatchTable(record.mismatches),
    record.timeline && timeline(record.timeline),
    record.ranks && rankTable(record.ranks),
    record.counterexample && h("details", {}, h("summary", {}, "Counterexample"),
      h("pre", { tabindex: 0 }, JSON.stringify(record.counterexample, null, 1))));
}

async function showCase(view) {
  const row = cases.indexOf(view.get("case"));
  if (row < 0) return fill("case", h("p", {}, "This report has no such case."));
  const asked = location.hash;
  const cards = await Promise.all([...new Set([...columnsOf(view), ...columns])].map((column) => resultCard(column, row)));
  if (location.hash !== asked) return;
  const facts = axes.filter((axis) => valueAt(axis, row)).map((axis) =>
    h("span", { class: "fact" }, h("span", { class: "hint" }, axisLabel(axis.name)), ` ${valueAt(axis, row)} `));
  fill("case", h("h2", {}, h("code", {}, cases[row])), h("p", {}, facts), cards);
}
