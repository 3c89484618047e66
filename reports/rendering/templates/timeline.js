// What each rank did in a fault case, and when.

const EVENT_MARKS = new Map([["ok", "✓"], ["wrong", "✗"], ["raised", "↯"], ["hung", "…"], ["fault", "▼"]]);

function timeline(events) {
  const start = events.reduce((least, event) => Math.min(least, event.start), Infinity);
  const span = events.reduce((most, event) => Math.max(most, event.end - start), 0) || 1;
  const percent = (seconds) => `${(100 * seconds) / span}%`;
  const ranks = [...new Set(events.map((event) => event.rank))].sort((a, b) => (a ?? Infinity) - (b ?? Infinity));
  const faults = events.filter((event) => event.outcome === "fault").map((event) => event.start);
  const sign = (event) => EVENT_MARKS.get(event.outcome) ?? "";
  // Times count from the latest fault, as the time to notice one does.
  const told = ({ what, outcome, end }) => {
    if (outcome === "fault") return `${what} at ${duration(end)}`;
    const fault = Math.max(...faults.filter((at) => at <= end));
    const when = fault > -Infinity ? `${duration(end - fault)} after the fault` : `at ${duration(end)}`;
    return `${what} ${outcome === "hung" ? "still hung" : outcome} ${when}`;
  };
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
  const axis = h("div", { class: "axis hint" }, [start, start + span].map((at) => h("span", {}, duration(at))));
  return [h("h4", {}, "Timeline"), h("div", { class: "timeline" }, h("span", {}), axis, lanes)];
}
