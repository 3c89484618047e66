// The list of cases, gravest first, with every backend's result beside each.

const PAGE_SIZE = 100;

function caseLink(row, column) {
  return linkTo({ view: "case", case: cases[row], backend: column.title }, "");
}

function showCases(view) {
  const gravest = new Map();
  select(view, (row, column) => {
    const other = gravest.get(row);
    if (!other || outcomeAt(column, row).state < outcomeAt(other, row).state) gravest.set(row, column);
  });
  const byState = states.map(() => []);
  gravest.forEach((column, row) => byState[outcomeAt(column, row).state].push(row));
  const rows = byState.flat();
  if (!rows.length) return fill("cases", whyEmpty(view));
  const pages = Math.ceil(rows.length / PAGE_SIZE);
  const page = Math.max(1, Math.min(Math.floor(Number(view.get("page"))) || 1, pages));

  // The chosen backend comes first; the others stay in sight for comparison.
  const shown = [...new Set([...columnsOf(view), ...columns])];
  const body = rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map((row) => {
    const column = gravest.get(row);
    const { broken, advisories } = outcomeAt(column, row);
    const summary = [broken[0] ?? advisories[0], valueAt(column.messages, row)].filter(Boolean).join(": ");
    return h("tr", {},
      h("th", { scope: "row" },
        h("a", { href: caseLink(row, column) }, h("code", {}, cases[row])),
        summary && h("p", { class: "hint" }, columnsOf(view).length > 1 && h("b", {}, `${column.title} `), summary)),
      shown.map((each) => h("td", {}, h("a", { href: caseLink(row, each) }, outcomeChip(outcomeAt(each, row))))));
  });
  const step = (to, text) => to >= 1 && to <= pages && h("a", { class: "choice", href: linkTo({ page: to }) }, text);
  fill("cases",
    h("p", { role: "status" }, plural(rows.length, "case")),
    table("cases", headings("Case", shown.map((column) => h("span", {}, columnHeading(column)))), body),
    pages > 1 && h("p", { class: "chips" }, step(page - 1, "Previous"), `Page ${page} of ${thousands(pages)}`, step(page + 1, "Next")));
}
