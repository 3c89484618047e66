// The filters that are in force: each is shown, can be removed, and is blamed when nothing is left.

const ALL = columns.every((column) => column.compared || column.soak) ? "all backends" : "all unfiltered runs";
const COMMON = new Map(["ran", "accepted"].map((verb) => [verb, `cases that ${ALL} ${verb}`]));

const FILTER_WORDS = new Map(Object.entries({
  q: (value) => `search: ${value}`,
  backend: (value) => `backend: ${value}`,
  verdict: (value) => `verdict: ${value}`,
  state: (value) => states[stateIndex(value)]?.word ?? value,
  unexpected: () => "unexpected only",
  disagree: () => "backends disagree",
  ordinary: () => "ordinary calls",
  several: () => "2 or more ranks",
  common: (value) => COMMON.get(value) ?? COMMON.get("ran"),
  timed: (value) => timed[value]?.[0] ?? `timing row ${value}`,
  finding: (value, view) => `finding: ${columnsOf(view)[0]?.findings[value - 1]?.title ?? value}`,
  broke: (value) => `broke ${value}`,
  held: (value) => `held ${value}`,
}));

// Each filter of a view, as its key and its words.
function filtersOf(view) {
  const words = (key, value) => {
    if (key === "by.scenario" && !value) return "single calls, no scenario";
    return key.startsWith("by.") ? `${axisLabel(key.slice(3))}: ${value || "none"}` : FILTER_WORDS.get(key)?.(value, view);
  };
  return [...view].map(([key, value]) => [key, words(key, value)]).filter(([, text]) => text);
}

// A finding's number means nothing under another backend.
const changing = (key, value) => ({ [key]: value, ...(key === "backend" && { finding: null }) });

function showFilters(view) {
  const filters = filtersOf(view);
  const chip = ([key, text]) =>
    h("a", { class: "choice", href: linkTo(changing(key, null)), "aria-label": `Remove the filter ${text}` }, `${text} ×`);
  const none = Object.fromEntries(filters.map(([key]) => [key, null]));
  fill("narrowed",
    filters.length > 0 && h("b", {}, "Showing only"),
    filters.map(chip),
    filters.length > 1 && h("a", { href: linkTo(none) }, "Remove all"));
}

function whyEmpty(view) {
  const filters = filtersOf(view);
  if (!cases.length || !filters.length) return h("p", { role: "status" }, "This report has no results.");
  const ways = filters.map(([key, text]) => {
    const href = linkTo(changing(key, null), view);
    const rows = new Set();
    select(new URLSearchParams(href.slice(1)), (row) => rows.add(row));
    return rows.size > 0 && h("li", {}, h("a", { href }, `${plural(rows.size, "case")} without “${text}”`));
  });
  const named = filters.map(([, text]) => `“${text}”`).join(" and ");
  return [h("p", { role: "status" }, `No case matches ${named}.`), h("ul", {}, ways)];
}
