// The support chart: whether one ordinary call works, on the device and at the world size that the reader chose.

const LISTED = ["allgather", "alltoall", "reduce_scatter", "gather", "scatter"];
const FORMS = new Map([["plain", "list of tensors"], ["single", "single tensor"]]);
const ANSWERS = [
  ["unexpected", "✗", "fails", "a wrong answer, a crash, a hang or a stray error, whether known or not"],
  ["pass", "✓", "works", "right in every case tried"],
  ["advisory", "✓!", "works", "with an advisory"],
  ["unsupported", "⊘", "refused", "an error, and no wrong answer"],
  ["mixed", "✓⊘", "works in some cases", "and is refused in others"],
  ["absent", "?", "not tried", "nothing is known"],
];

function ordinaryValues(name, column) {
  const axis = axesByName.get(name);
  const ran = (row) => !column || outcomeAt(column, row).state <= REFUSED;
  const codes = new Set(axis.codes.filter((_, row) => ordinary[row] && ran(row)));
  return axis.values.filter((_, code) => codes.has(code));
}

// What the controls show when the address does not say.
function chosenCall(view) {
  const column = columnsOf(view)[0] ?? columns[0];
  const devices = ordinaryValues("device");
  return {
    backend: column?.title,
    device: devices.includes(view.get("device")) ? view.get("device") : ordinaryValues("device", column)[0] ?? devices[0],
    ranks: ordinaryValues("world_size").includes(view.get("ranks")) ? view.get("ranks") : "",
    form: FORMS.has(view.get("form")) ? view.get("form") : "",
  };
}

function supportCell(counts = [], where, href) {
  const [failed, worked] = [[0, ADVISORY], [ADVISORY, REFUSED]].map((range) => counts.slice(...range).reduce((a, b) => a + b, 0));
  let answer = counts[REFUSED] ? "unsupported" : "absent";
  if (worked) answer = counts[REFUSED] ? "mixed" : counts[ADVISORY] ? "advisory" : "pass";
  if (failed) answer = "unexpected";
  const sign = h("span", { class: "mark" }, ANSWERS.find(([name]) => name === answer)[1]);
  const label = printable(`${where}: not tried`);
  if (answer === "absent") return h("td", { class: "cell absent" }, h("span", { role: "img", title: label, "aria-label": label }, sign));
  const tried = failed + worked + counts[REFUSED];
  const share = failed > 0 && failed < tried && h("small", {}, `${failed}/${tried}`);
  return h("td", { class: `cell ${answer}` }, cellLink(counts, where, href, [sign, share]));
}

function supportChart({ backend, device, ranks, form: wanted }) {
  const [op, operator, dtype] = ["op", "operator", "dtype"].map((name) => axesByName.get(name));
  const form = axesByName.get("form") ?? { values: [""], codes: [] };
  const rowOf = (row) => (op.codes[row] * form.values.length + (form.codes[row] ?? 0)) * operator.values.length + operator.codes[row];
  const dtypeOf = (row) => dtype.codes[row];
  const view = new URLSearchParams({ view: "cases", backend, ordinary: 1, "by.device": device, ...(ranks ? { "by.world_size": ranks } : { several: 1 }) });
  // Every call that the report has gets its cell, so that one which was not tried here is seen to be so.
  const { rows, keys } = tally(new URLSearchParams({ backend, ordinary: 1 }), rowOf, dtypeOf);
  const results = new Map(tally(view, rowOf, dtypeOf).rows);
  let previous;
  const body = rows.map(([code]) => {
    const call = Math.floor(code / operator.values.length);
    const [name, shape] = [op.values[Math.floor(call / form.values.length)], form.values[call % form.values.length]];
    const how = operator.values[code % operator.values.length];
    const words = LISTED.includes(name) && FORMS.get(shape);
    if (words && wanted && shape !== wanted) return null;
    const first = call !== previous;
    previous = call;
    return h("tr", { class: first && "first" },
      h("th", { scope: "row" }, h("span", { class: !first && "unseen" }, name, " ", h("span", { class: "hint" }, words))),
      h("th", { scope: "row" }, how),
      keys.map((key) => {
        const filters = { "by.op": name, "by.operator": how, "by.dtype": dtype.values[key], ...(shape && { "by.form": shape }) };
        const where = [name, words && `(${words})`, how, dtype.values[key]].filter(Boolean).join(" ");
        return supportCell(results.get(code)?.get(key), where, linkTo(filters, view));
      }));
  });
  return table("matrix support", headings("collective", "operator", keys.map((key) => h("span", {}, dtype.values[key]))), body);
}

function showSupport(view) {
  const call = chosenCall(view);
  for (const control of document.getElementById("call").elements) control.value = call[control.name];
  if (!call.device) return fill("support", h("p", { role: "status" }, "This report has no results of ordinary calls."));
  const column = columns.find(({ title }) => title === call.backend);
  const key = ANSWERS.map(([name, sign, word, meaning]) =>
    h("div", {}, h("dt", {}, h("span", { class: `chip ${name}` }, h("span", { class: "mark" }, sign), ` ${word}`)), h("dd", {}, meaning)));
  const sizes = call.ranks ? `at world size ${call.ranks}` : "over the world sizes of 2 or more at which each call was tried";
  fill("support",
    column.wrong && h("p", { class: "notice" }, h("b", {}, "A tick covers ordinary calls only. "), `${column.title}: ${column.wrong} `,
      h("a", { href: linkTo({ view: "findings", backend: column.title }, "") }, "Findings")),
    h("dl", { class: "key" }, key),
    h("h3", {}, `${column.title} on ${call.device}, ${sizes}`),
    supportChart(call),
    h("p", { class: "hint" }, "✗ 2/10 means that two of the ten cases tried failed."));
}
