// One case: what each backend did, and the evidence for it.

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
  const bits = mismatches.some((each) => each.flipped);
  const row = ({ rank, where, expected, actual, flipped }) => h("tr", {}, h("td", {}, rank),
    [where, expected, actual, ...(bits ? [flipped] : [])].map((text) => h("td", {}, h("code", {}, text))));
  const head = headings("Rank", "Where", "Expected", "Actual", bits ? "Flipped bits" : []);
  return [h("h4", {}, "Wrong elements"), table("mismatches", head, mismatches.map(row))];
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

function resultCard(column, row, { record, repeats, when, earlier }) {
  const outcome = earlier ?? outcomeAt(column, row);
  const clauses = (names) => names.map((clause) =>
    [h("a", { href: linkTo({ view: "specification", clause }, "") }, h("code", {}, clause)), " "]);
  const findings = [...column.findings.keys()].filter((index) => !earlier && column.findings[index].rows.includes(row));
  const alike = (index) => h("a", { href: linkTo({ view: "cases", backend: column.title, finding: index + 1 }, "") },
    `${column.findings[index].title} `);
  const facts = [
    ["Breaks", clauses(outcome.broken)],
    ["Advisories", clauses(outcome.advisories)],
    ["Known because", outcome.reason],
    ["Finding", findings.map(alike)],
    ["Note", record.note],
    ["Repeats", repeats],
    ["Timeout", record.timeout_seconds > 0 && duration(record.timeout_seconds)],
    ["Noticed in", record.detection_seconds >= 0 && duration(record.detection_seconds)],
    ["Recovered in", record.recovery_seconds >= 0 && duration(record.recovery_seconds)],
    ["Held", outcome.state === PASS && clauses(outcome.checked)],
  ].filter(([, value]) => value?.length);
  const omitted = !record.case && outcome.state !== PASS && outcome.state !== ABSENT;
  return h("article", { class: `finding ${outcome.name}` },
    h("h3", {}, outcomeChip(outcome), " ", column.title, " ",
      outcome.state !== ABSENT && h("span", { class: "hint" },
        `${earlier ? "earlier run" : "run"} of ${when}, `, duration(earlier ? record.seconds : column.milliseconds[row] / 1000))),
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

// The result of the run that the link names comes first, and then the latest.
async function resultCards(column, row, run) {
  const held = await evidenceAt(column, row);
  const latest = held.find((each) => !each.earlier) ?? { record: { message: valueAt(column.messages, row) } };
  latest.when = column.nights.values[column.nights.codes[row] ?? 0];
  const earlier = held.filter((each) => each.earlier);
  const order = new Set([...earlier.filter((each) => each.when === run), latest, ...earlier]);
  return [...order].map((each) => resultCard(column, row, each));
}

async function showCase(view) {
  const row = cases.indexOf(view.get("case"));
  if (row < 0) return fill("case", h("p", {}, "This report has no such case."));
  const asked = location.hash;
  const cards = await Promise.all([...new Set([...columnsOf(view), ...columns])].map((column) => resultCards(column, row, view.get("run"))));
  if (location.hash !== asked) return;
  const facts = axes.filter((axis) => valueAt(axis, row)).map((axis) =>
    h("span", { class: "fact" }, h("span", { class: "hint" }, axisLabel(axis.name)), ` ${axis.words[axis.codes[row]]} `));
  fill("case", h("h2", {}, h("code", {}, cases[row])), h("p", {}, new Map(scenarios).get(valueAt(axesByName.get("scenario"), row))), h("p", {}, facts), cards);
}
