// The reader's place within a view. It is kept in the fragment, so that Back, a reload and a copied link return to it.
//
// `at` is the number of the topmost landmark and its distance from the top of the window, which holds at another
// width too. `open` lists the open <details>. `to` is an element's id, for links within the page.

const main = document.querySelector("main");
const inView = (selector) => [...main.querySelectorAll(selector)].filter((each) => each.checkVisibility());
const landmarks = () => inView("form, h2, h3, h4, summary, tr");

function keepPlace(changes = {}) {
  // The fragment changes before the view does.
  if (main.dataset.showing !== location.hash) return;
  const marks = scrollY > 0 ? landmarks() : [];
  const below = marks.findIndex((each) => each.getBoundingClientRect().bottom > 0);
  const number = below < 0 ? marks.length - 1 : below;
  const at = number < 0 ? null : `${number}_${Math.round(marks[number].getBoundingClientRect().top)}`;
  const view = currentView();
  for (const [name, value] of Object.entries({ at, ...changes })) {
    if (value === null) view.delete(name);
    else view.set(name, value);
  }
  if (`${view}` === `${currentView()}`) return;
  history.replaceState(null, "", `#${view}`);
  main.dataset.showing = location.hash;
}

function returnToPlace(view) {
  const opened = view.get("open")?.split("_");
  if (opened) inView("details").forEach((each, number) => (each.open = opened.includes(`${number}`)));
  const named = inView("[id]").find((each) => each.id === view.get("to"))
    ?? inView("[data-clause]").find((each) => each.dataset.clause === view.get("clause"));
  if (named?.matches("details") && !opened) named.open = true;
  const [number, top] = (view.get("at") ?? "").split("_").map(Number);
  const landmark = view.has("at") && landmarks()[number];
  if (landmark) scrollBy(0, landmark.getBoundingClientRect().top - (top || 0));
  else if (named) named.scrollIntoView();
  else scrollTo(0, 0);
  return named ?? (landmark || null);
}

history.scrollRestoration = "manual";
addEventListener("scrollend", () => keepPlace());
addEventListener("click", ({ target }) => {
  const toggled = target.closest("summary")?.parentElement;
  const open = toggled && inView("details").flatMap((each, number) => (each.open !== (each === toggled) ? number : []));
  keepPlace(open ? { open: open.join("_") } : {});
}, true);
