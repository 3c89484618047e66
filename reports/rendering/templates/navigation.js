// Keeps the controls, the fragment and the visible view in step.

const form = document.getElementById("filters");
const main = document.querySelector("main");
const tabs = [...document.querySelectorAll("nav a")];
const VERDICTS = ["pass", "fail", "error", "hang", "crash", "unsupported", "skipped"];
const PIVOTS = ["op", "world_size", "device", "dtype", "operator", "layout", "topic"];

function showFindings(view) {
  const chosen = columnsOf(view).map((column) => column.number);
  for (const part of document.querySelectorAll("[data-backend]")) {
    part.hidden = chosen.length > 0 && !chosen.includes(Number(part.dataset.backend));
  }
  fill("findings-of", backendChoice(view, view.get("backend"), "All"));
}

function showClause(view) {
  const rows = [...document.querySelectorAll("[data-clause]")];
  const row = rows.find((each) => each.dataset.clause === view.get("clause"));
  row?.focus();
  row?.scrollIntoView({ block: "center" });
}

const VIEWS = new Map(Object.entries({
  matrix: showMatrix,
  support: showSupport,
  findings: showFindings,
  cases: showCases,
  case: showCase,
  specification: showClause,
}));

// What a link has narrowed the view to, where no control shows it.
function narrowing(key, value) {
  if (key.startsWith("by.")) return `${axisLabel(key.slice(3))}: ${value || "none"}`;
  if (key === "state") return states[stateIndex(value)]?.word ?? value;
  if (key === "ordinary") return "ordinary calls";
  return ["finding", "broke", "held"].includes(key) && `${key} ${value}`;
}

function showControls(view, name) {
  for (const control of form.elements) {
    if (control.type === "checkbox") control.checked = view.has(control.name);
    else control.value = view.get(control.name) ?? "";
  }
  fill("narrowed", [...view].map(([key, value]) => {
    const text = narrowing(key, value);
    const attributes = { class: "choice", href: linkTo({ [key]: null }), "aria-label": `Remove the filter ${text}` };
    return text && h("a", attributes, `${text} ×`);
  }));
  for (const tab of tabs) {
    // The matrix and the case list show the same selection, so moving between them keeps it.
    const shared = [name, tab.dataset.view].every((each) => ["matrix", "cases"].includes(each));
    tab.href = linkTo({ view: tab.dataset.view }, shared && name !== tab.dataset.view ? controlled(view) : "");
    if (tab.dataset.view === name) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
}

function controlled(view) {
  return [...view].filter(([key]) => key !== "backend" && [...form.elements].some((control) => control.name === key));
}

async function show() {
  const view = currentView();
  const asked = view.get("view");
  const name = asked === "case" || tabs.some((tab) => tab.dataset.view === asked) ? asked : "matrix";
  for (const part of document.querySelectorAll("[data-views]")) {
    part.hidden = !part.dataset.views.split(" ").includes(name);
  }
  showControls(view, name);
  await VIEWS.get(name)?.(view);
  Object.assign(main.dataset, { view: name, showing: location.hash });
}

function addOptions(name, none, options) {
  const option = ([value, text]) => Object.assign(h("option", {}, text), { value });
  form.elements[name].append(...[["", none], ...options].map(option));
}

const pivots = [...new Set([...PIVOTS, ...axesByName.keys()])].map((name) => [name, axisLabel(name)]);
addOptions("backend", "all", columns.map(({ title }) => [title, title]));
addOptions("verdict", "any", VERDICTS.map((verdict) => [verdict, verdict]));
addOptions("rows", "collective", pivots.slice(1));
addOptions("split", "nothing", pivots);
document.querySelectorAll(".replay").forEach(addCopyButton);

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  const value = target.type === "checkbox" ? target.checked && "1" : target.value;
  // A finding's number means nothing under another backend.
  const stale = target.name === "backend" && { finding: null };
  // Each keystroke would otherwise become a step in the browser's history.
  history[target.name === "q" ? "replaceState" : "pushState"]("seen", "", linkTo({ [target.name]: value || null, ...stale }));
  show();
});
addEventListener("hashchange", async () => {
  // A step back has a state, and the browser restores its scroll position; a followed link has none.
  if (!history.state) scrollTo(0, 0);
  history.replaceState("seen", "");
  await show();
  // The link that had the focus may be gone; the keyboard then carries on from what replaced it.
  const shown = main.querySelector(`#${main.dataset.view}`) ?? main;
  if (!document.activeElement.offsetParent) Object.assign(shown, { tabIndex: -1 }).focus({ preventScroll: true });
});
history.replaceState("seen", "");
await show();
