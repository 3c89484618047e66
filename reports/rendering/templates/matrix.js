// The matrix: counts of results, each cell a link to its cases.

const MAX_HEADINGS = 200;

// Counts of each state, by the keys that `rowOf` and `cellOf` give a result.
function tally(view, rowOf, cellOf) {
  const rows = new Map();
  const keys = new Set();
  select(view, (row, column) => {
    const [rowKey, cellKey] = [rowOf(row), cellOf(row, column)];
    if (!rows.has(rowKey)) rows.set(rowKey, new Map());
    const cells = rows.get(rowKey);
    if (!cells.has(cellKey)) cells.set(cellKey, states.map(() => 0));
    cells.get(cellKey)[outcomeAt(column, row).state]++;
    keys.add(cellKey);
  });
  const ordered = (items) => [...items].sort((a, b) => a - b).slice(0, MAX_HEADINGS);
  const clipped = Math.max(rows.size, keys.size) > MAX_HEADINGS;
  return { rows: ordered(rows.keys()).map((key) => [key, rows.get(key)]), keys: ordered(keys), clipped };
}

function cellLink(counts, where, href, content) {
  const told = [...counts.keys()].filter((state) => counts[state]).map((state) => `${counts[state]} ${states[state].word}`);
  const label = printable(`${where}: ${told.join(", ")}`);
  return h("a", { href, title: label, "aria-label": label }, content);
}

function cell(counts, where, href) {
  if (!counts) return h("td", { class: "empty" }, h("span", { class: "unseen" }, "no case"));
  const present = [...counts.keys()].filter((state) => counts[state]);
  const count = (state) => h("span", { class: `count ${states[state].name}` }, mark(state), thousands(counts[state]));
  const part = (state) => h("i", { class: states[state].name, style: `flex-grow:${counts[state]}` });
  const content = [h("span", { class: "counts" }, present.map(count)), h("span", { class: "bar" }, present.map(part))];
  // Mostly refused, or mostly not run, does not get the colour of a pass.
  const look = present[0] === PASS ? counts.indexOf(Math.max(...counts)) : present[0];
  return h("td", { class: `cell ${states[look].name}` }, cellLink(counts, where, href, content));
}

// One table of the results that `view` selects, or nothing if there are none. `about` explains a row.
function pivot(view, rowName, about) {
  const [down, across] = [axesByName.get(rowName), axesByName.get(view.get("split"))];
  const width = across?.values.length ?? 1;
  const tallied = tally(view, (row) => down.codes[row], (row, column) => column.number * width + (across?.codes[row] ?? 0));
  const { keys, clipped } = tallied;
  const rows = tallied.rows.filter(([code]) => rowName !== "scenario" || down.values[code]);
  if (!rows.length) return null;

  const columnOf = (key) => columns[Math.floor(key / width)];
  const partOf = (key) => across.values[key % width];
  const head = [
    h("tr", {},
      h("th", { scope: "col", rowspan: across && 2 }, axisLabel(rowName)),
      [...new Set(keys.map(columnOf))].map((column) =>
        h("th", { scope: "col", colspan: keys.filter((key) => columnOf(key) === column).length },
          columnHeading(column), h("p", { class: "hint" }, column.profile)))),
    across && headings(keys.map((key) => partOf(key) || "none")),
  ];
  const body = rows.map(([code, cells]) => {
    const value = down.values[code];
    const rowLink = { view: "cases", rows: null, split: null, [`by.${rowName}`]: value };
    return h("tr", { style: `--columns:${keys.length}` },
      h("th", { scope: "row" }, h("a", { href: linkTo(rowLink, view) }, value || "none"), h("p", { class: "hint" }, about(code))),
      keys.map((key) => {
        const backend = columnOf(key).title;
        const part = across && { [`by.${view.get("split")}`]: partOf(key) };
        const where = `${value || "none"} on ${backend}${across ? `, ${partOf(key) || "none"}` : ""}`;
        return cell(cells.get(key), where, linkTo({ ...rowLink, backend, ...part }, view));
      }));
  });
  return [table(`matrix ${rowName === "scenario" ? "scenarios" : ""}`, head, body), clipped && h("p", {}, `Only the first ${MAX_HEADINGS} are shown.`)];
}

function unequal(view) {
  const runs = columnsOf(view).filter((column) => !column.soak);
  if (view.has("common") || runs.length < 2 || !runs.some((column) => column.lacks)) return null;
  const offers = [...COMMON].map(([common, text], at) => [at > 0 && " or on the ", h("a", { href: linkTo({ common }) }, text)]);
  return h("p", { class: "notice partial" }, "A case that was refused or not run cannot fail, so fewer failures need not mean fewer faults. Compare on the ", offers, ".");
}

function showMatrix(view) {
  const axis = axesByName.get(view.get("rows"));
  const parts = [];
  if (axis && !["op", "scenario"].includes(axis.name)) {
    parts.push(pivot(view, axis.name, (code) => axis.words[code].toLowerCase() !== axis.values[code] && axis.words[code]));
  } else {
    const single = new URLSearchParams(view);
    single.set("by.scenario", "");
    const lines = new Map(scenarios);
    const calls = !view.get("by.scenario") && pivot(single, "op", () => "");
    const programs = pivot(view, "scenario", (code) => lines.get(axesByName.get("scenario").values[code]));
    parts.push(calls && [h("h2", {}, "Collectives, one call at a time"), calls]);
    parts.push(programs && [h("h2", {}, "Scenarios of several steps"), programs]);
  }
  fill("matrix", parts.some(Boolean) ? [unequal(view), parts] : whyEmpty(view));
}
