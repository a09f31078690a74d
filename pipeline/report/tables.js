// The tables of accuracy and of controls.

const signed = (share) => `${share < -0.0005 ? "−" : "+"}${percent(Math.abs(share))}`;

// It scrolls sideways on a narrow screen, while the rows' names stay.
function table(label, headings, rows) {
  return html("div", { class: "scrolling", tabindex: 0, role: "region", "aria-label": label },
    html("table", {},
      html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading))),
      rows.map(([name, ...cells]) =>
        html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell))))));
}

const withInterval = ([estimate, low, high], format = percent) =>
  [html("b", {}, format(estimate)), html("span", { class: "quiet" }, ` (${format(low)} to ${format(high)})`)];

const whisker = ([estimate, low, high], kind) =>
  html("div", { class: `whisker ${kind}`, style: `--low: ${100 * low}%; --high: ${100 * high}%; --at: ${100 * estimate}%` });

function drawAccuracy() {
  if (!content.accuracy.length) return [note("This split has no labels, so there is nothing to score.")];
  const scale = html("div", { class: "scale" }, [0, 50, 100].map((tick) => html("span", {}, `${tick}%`)));
  const own = html("span", { class: "first" }, `${content.other ? content.title : "Accuracy"} (%)`);
  const beside = content.other ? [html("span", { class: "second" }, `${content.other} (%)`), "Difference (points)"] : [];
  const rows = content.accuracy.map(({ name, count, own, other, difference }) => [
    [name, Object.hasOwn(content.levels, name) ? html("span", { class: "quiet meaning" }, content.levels[name]) : null],
    count.toLocaleString("en"),
    withInterval(own),
    ...(other ? [withInterval(other), withInterval(difference, signed)] : []),
    [whisker(own, "first"), other ? whisker(other, "second") : null],
  ]);
  return [
    table("Accuracy", ["", "Questions", own, ...beside, scale], rows),
    note("A level is a group of questions that the dataset defines. Overall counts every question once, and the " +
      "difficulty average is the mean of the levels. In brackets are 95% intervals, from resampling whole scenes."),
  ];
}

function drawControls() {
  const own = content.accuracy.map((row) => row.own[0]);
  const changed = (value, column) => {
    if (value === null) return html("span", { class: "quiet" }, "nothing to change");
    const change = value - own[column];
    return [`${percent(value)} `, html("span", { class: change < -0.05 ? "wrong" : "quiet" }, `(${signed(change)})`)];
  };
  const plain = (values) => values.map((value) => percent(value));
  return [
    table("Controls", ["Accuracy (%)", ...content.accuracy.map(({ name }) => name)], [
      ["The model", ...plain(own)],
      ...content.controls.map(([name, values]) => [`with ${name}`, ...values.map(changed)]),
      ...content.references.map(([name, values]) => [`No model: ${name}`, ...plain(values)]),
    ]),
    note("In brackets is the change in points. A level that does not drop does not depend on what was changed. " +
      "Meta is the sentences made from labels of behaviour and emotion, such as “Ann is feeling sadness.”"),
  ];
}

if (content.accuracy) {
  byId("accuracy").append(...drawAccuracy());
  byId("controls").append(...drawControls());
  byId("controls").hidden = !content.references.length;
}
