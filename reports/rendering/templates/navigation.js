// Keeps the controls, the fragment and the visible view in step.

const [filters, call] = ["filters", "call"].map((id) => document.getElementById(id));
const tabs = [...document.querySelectorAll("nav a")];
const VERDICTS = ["pass", "fail", "error", "hang", "crash", "unsupported", "skipped"];
const PIVOTS = ["op", "world_size", "device", "dtype", "operator", "layout", "topic"];

function showFindings(view) {
  const chosen = columns.find((column) => column.title === view.get("backend"));
  for (const part of document.querySelectorAll("[data-backend]")) {
    part.hidden = chosen !== undefined && chosen.number !== Number(part.dataset.backend);
  }
  const choice = (column) => h("a",
    { class: "choice", href: linkTo({ backend: column?.title ?? null }), "aria-current": column === chosen && "true" },
    column?.title ?? "All backends");
  fill("findings-of", columns.length > 1 && [undefined, ...columns].map(choice));
}

const VIEWS = new Map(Object.entries({
  matrix: showMatrix,
  support: showSupport,
  findings: showFindings,
  cases: showCases,
  case: showCase,
}));

// Returns false if the reader has moved on meanwhile.
async function show() {
  const [view, address] = [currentView(), location.hash];
  const asked = view.get("view");
  const name = asked === "case" || tabs.some((tab) => tab.dataset.view === asked) ? asked : tabs[0].dataset.view;
  for (const part of document.querySelectorAll("[data-views]")) {
    part.hidden = !part.dataset.views.split(" ").includes(name);
  }
  for (const control of filters.elements) {
    if (control.type === "checkbox") control.checked = view.has(control.name);
    else control.value = view.get(control.name) ?? "";
  }
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  showFilters(view);
  await VIEWS.get(name)?.(view);
  if (location.hash !== address) return false;
  Object.assign(main.dataset, { view: name, showing: address });
  return true;
}

async function arrive() {
  delete main.dataset.showing;
  if (!(await show())) return;
  const place = returnToPlace(currentView());
  // The link that had the focus may be gone; the keyboard then carries on from what replaced it.
  const lost = document.activeElement === document.body || !document.activeElement.checkVisibility();
  const target = place ?? (lost && location.hash && main.querySelector(`#${main.dataset.view}`));
  if (target) Object.assign(target, { tabIndex: -1 }).focus({ preventScroll: true });
}

function addOptions(select, options) {
  select.append(...options.map(([value, text = value]) => Object.assign(h("option", {}, text), { value })));
}

const pivots = [...new Set([...PIVOTS, ...axesByName.keys()])].map((name) => [name, axisLabel(name)]);
const titles = columns.map(({ title }) => [title]);
addOptions(filters.backend, [["", "all"], ...titles]);
addOptions(filters.verdict, [["", "any"], ...VERDICTS.map((verdict) => [verdict])]);
addOptions(filters.common, [["", "all cases"], ...COMMON]);
addOptions(filters.rows, [["", "collective"], ...pivots.slice(1).filter(([name]) => name !== "scenario")]);
addOptions(filters.split, [["", "nothing"], ...pivots]);
addOptions(call.backend, columns.filter(({ soak }) => !soak).map(({ title }) => [title]));
addOptions(call.device, ordinaryValues("device").map((device) => [device]));
addOptions(call.ranks, [["", "2 or more"], ...ordinaryValues("world_size").map((size) => [size])]);
addOptions(call.elements.form, [["", "both, a row each"], ...FORMS]);
document.querySelectorAll(".replay").forEach(addCopyButton);
// A table that scrolls sideways must do so by keyboard too.
document.querySelectorAll(".scroll").forEach((each) => each.querySelector("a") || (each.tabIndex = 0));

for (const form of [filters, call]) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", async ({ target }) => {
    const value = target.type === "checkbox" ? target.checked && "1" : target.value;
    // Each keystroke would otherwise become a step in the browser's history.
    history[target.name === "q" ? "replaceState" : "pushState"](null, "", linkTo(changing(target.name, value || null)));
    if (await show()) keepPlace();
  });
}
addEventListener("hashchange", arrive);
await arrive();
