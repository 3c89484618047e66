// The matrix and the support chart: counts of results, each cell a link to its cases.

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

function cell(counts, where, href, content) {
  if (!counts) return h("td", { class: "empty" }, h("span", { class: "unseen" }, "no case"));
  const present = [...counts.keys()].filter((state) => counts[state]);
  const label = printable(`${where}: ${present.map((state) => `${counts[state]} ${states[state].word}`).join(", ")}`);
  const link = h("a", { href, title: label, "aria-label": label }, content(counts, present));
  // Mostly refused, or mostly not run, does not get the colour of a pass.
  const look = present[0] === PASS ? counts.indexOf(Math.max(...counts)) : present[0];
  return h("td", { class: `cell ${states[look].name}` }, link);
}

function everyCount(counts, present) {
  const count = (state) => h("span", { class: `count ${states[state].name}` }, mark(state), thousands(counts[state]));
  const part = (state) => h("i", { class: states[state].name, style: `flex-grow:${counts[state]}` });
  // Beside other results, what was not run shows only in the bar: its count would crowd out theirs.
  const counted = present.filter((state) => state !== ABSENT || present.length === 1);
  return [h("span", { class: "counts" }, counted.map(count)), h("span", { class: "bar" }, present.map(part))];
}

function gravestCount(counts, present) {
  const tried = present.filter((state) => state <= PASS + 1);
  const total = tried.reduce((sum, state) => sum + counts[state], 0);
  return [mark(present[0]), tried.length > 1 && h("small", {}, `${counts[present[0]]}/${total}`)];
}

function showMatrix(view) {
  const rowName = axesByName.has(view.get("rows")) ? view.get("rows") : "op";
  const [down, across] = [axesByName.get(rowName), axesByName.get(view.get("split"))];
  const width = across?.values.length ?? 1;
  const { rows, keys, clipped } = tally(
    view,
    (row) => down.codes[row],
    (row, column) => column.number * width + (across?.codes[row] ?? 0),
  );
  if (!rows.length) return fill("matrix", h("p", {}, "No results match."));

  const columnOf = (key) => columns[Math.floor(key / width)];
  const partOf = (key) => across.values[key % width];
  const head = [
    h("tr", {},
      h("th", { scope: "col", rowspan: across && 2 }, axisLabel(rowName)),
      [...new Set(keys.map(columnOf))].map((column) =>
        h("th", { scope: "col", colspan: keys.filter((key) => columnOf(key) === column).length }, column.title))),
    across && headings(keys.map((key) => partOf(key) || "none")),
  ];
  const body = rows.map(([code, cells]) => {
    const value = down.values[code];
    const rowLink = { view: "cases", [`by.${rowName}`]: value };
    return h("tr", { style: `--columns:${keys.length}` },
      h("th", { scope: "row" }, h("a", { href: linkTo(rowLink, view) }, value || "none")),
      keys.map((key) => {
        const backend = columnOf(key).title;
        const part = across && { [`by.${view.get("split")}`]: partOf(key) };
        const where = `${value || "none"} on ${backend}${across ? `, ${partOf(key) || "none"}` : ""}`;
        return cell(cells.get(key), where, linkTo({ ...rowLink, backend, ...part }, view), everyCount);
      }));
  });
  fill("matrix", table("matrix", head, body), clipped && h("p", {}, `Only the first ${MAX_HEADINGS} are shown.`));
}

function supportChart(column) {
  const [op, operator, dtype] = ["op", "operator", "dtype"].map((name) => axesByName.get(name));
  const view = new URLSearchParams({ view: "cases", backend: column.title, ordinary: 1 });
  const width = operator.values.length;
  const { rows, keys } = tally(view, (row) => op.codes[row] * width + operator.codes[row], (row) => dtype.codes[row]);
  if (!rows.length) return h("p", {}, "These results hold no ordinary call with a dtype.");
  let previous;
  const body = rows.map(([code, cells]) => {
    const [name, how] = [op.values[Math.floor(code / width)], operator.values[code % width]];
    const first = name !== previous;
    previous = name;
    return h("tr", { class: first && "first" },
      h("th", { scope: "row" }, h("span", { class: !first && "unseen" }, name)),
      h("th", { scope: "row" }, how),
      keys.map((key) => {
        const href = linkTo({ "by.op": name, "by.operator": how, "by.dtype": dtype.values[key] }, view);
        return cell(cells.get(key), [name, how, dtype.values[key]].filter(Boolean).join(" "), href, gravestCount);
      }));
  });
  const names = keys.map((key) => h("span", {}, dtype.values[key]));
  const head = headings("collective", "operator", names);
  return table("matrix support", head, body);
}

function backendChoice(view, chosen, ...extra) {
  const choice = (backend, text) =>
    h("a", { class: "choice", href: linkTo({ backend }, view), "aria-current": backend === chosen && "true" }, text);
  return columns.length > 1 && [extra.map((text) => choice(null, text)), columns.map(({ title }) => choice(title, title))];
}

function showSupport(view) {
  const column = columnsOf(view)[0];
  if (!column) return fill("support", h("p", {}, "No results match."));
  fill("support", h("p", { class: "chips" }, backendChoice(view, column.title)), supportChart(column));
}
