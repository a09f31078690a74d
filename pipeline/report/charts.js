// The four charts, and the table of controls.

const WIDTH = 280;

function plot(series, { xMost, yMost, xLabel, yText, xText = String }) {
  const [left, right, top, bottom] = [36, WIDTH - 14, 20, 150];
  const x = (value) => left + ((right - left) * value) / (xMost || 1);
  const y = (value) => bottom - ((bottom - top) * value) / (yMost || 1);
  const chart = svg("svg", { viewBox: `0 0 ${WIDTH} 182`, role: "img" });
  for (const share of [0, 0.5, 1]) {
    const [across, up] = [share * xMost, share * yMost];
    chart.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(up), y2: y(up) }),
      svg("text", { x: left - 5, y: y(up) + 4, "text-anchor": "end" }, yText(up)),
      svg("text", { x: x(across), y: bottom + 15, "text-anchor": "middle" }, xText(across)),
    );
  }
  chart.append(svg("text", { x: (left + right) / 2, y: 180, "text-anchor": "middle" }, xLabel));
  series.forEach(({ name, points, dots }, number) => {
    const group = svg("g", { class: number ? "second" : "first" });
    group.append(
      svg("polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
      svg("text", { class: "legend", x: left + 110 * number, y: 10 }, name),
    );
    for (const [a, b, hint] of dots || points.length === 1 ? points : []) {
      group.append(svg("circle", { cx: x(a), cy: y(b), r: 3 }, svg("title", {}, hint ?? yText(b))));
    }
    chart.prepend(group);
  });
  return chart;
}

function drawAccuracy() {
  if (!content.accuracy.length) return [note("This split has no labels, so there is nothing to score.")];
  const x = (share) => 96 + 140 * share;
  const row = Math.max(17, 150 / content.accuracy.length);
  const bottom = row * content.accuracy.length;
  const chart = svg("svg", { viewBox: `0 0 ${WIDTH} ${bottom + 16}`, role: "img" });
  for (const share of [0, 0.5, 1]) {
    chart.append(
      svg("line", { class: "grid", x1: x(share), x2: x(share), y1: 0, y2: bottom }),
      svg("text", { x: x(share), y: bottom + 13, "text-anchor": "middle" }, percent(share, 0)),
    );
  }
  content.accuracy.forEach(([name, [estimate, low, high]], number) => {
    const y = row * (number + 0.5);
    chart.append(svg("g", { class: "first" },
      svg("title", {}, `${name}: ${percent(low)} to ${percent(high)}`),
      svg("text", { x: 0, y: y + 4 }, name.length > 16 ? `${name.slice(0, 15)}…` : name),
      svg("line", { class: "whisker", x1: x(low), x2: x(high), y1: y, y2: y }),
      svg("circle", { cx: x(estimate), cy: y, r: 4 }),
      svg("text", { x: WIDTH, y: y + 4, "text-anchor": "end" }, percent(estimate)),
    ));
  });
  return [chart, note("With 95% intervals that resample whole scenes.")];
}

function drawCurves(event, names, options) {
  const lines = content.log.filter((line) => line.event === event);
  if (!lines.length) return [note("Nothing was logged.")];
  const series = Object.entries(names).map(([key, name]) => ({
    name, dots: event === "validation", points: lines.map((line) => [line.step, line[key]]),
  }));
  const yMost = options.yMost ?? series[0].points.reduce((most, [, y]) => Math.max(most, y), 0);
  const xText = (step) => String(Math.round(step));
  return [plot(series, { ...options, yMost, xMost: lines.at(-1).step, xLabel: "step", xText })];
}

function drawCalibration() {
  const bands = content.calibration;
  if (!bands.length) return [note("It needs labels.")];
  const total = bands.reduce((sum, [, , count]) => sum + count, 0);
  const error = bands.reduce((sum, [said, right, count]) => sum + Math.abs(said - right) * count, 0);
  const whole = (share) => percent(share, 0);
  const series = [
    { name: "accuracy", dots: true, points: bands.map(([a, b, count]) => [a, b, `${count} questions`]) },
    { name: "if calibrated", points: [[0, 0], [1, 1]] },
  ];
  return [
    plot(series, { xMost: 1, yMost: 1, xLabel: "confidence", xText: whole, yText: whole }),
    note(`Expected calibration error: ${percent(error / total)} points.`),
  ];
}

function drawControls() {
  const own = content.accuracy.map(([, [estimate]]) => estimate);
  const cell = (value, column) => {
    const change = value - own[column];
    return html("td", {}, `${percent(value)} `,
      html("span", { class: change < -0.05 ? "wrong" : "quiet" }, `(${change < 0 ? "" : "+"}${percent(change)})`));
  };
  return [
    html("table", {},
      html("tr", {}, html("th"), content.accuracy.map(([name]) => html("th", {}, name))),
      html("tr", {}, html("td", {}, "as given"), own.map((value) => html("td", {}, percent(value)))),
      content.controls.map(([name, values]) => html("tr", {}, html("td", {}, name), values.map(cell)))),
    note("Accuracy, and its change in points. A level that does not drop does not depend on what was changed."),
  ];
}

byId("accuracy").append(...drawAccuracy());
byId("loss").append(...drawCurves("train", { loss: "cross-entropy" }, { yText: (y) => y.toFixed(1) }));
byId("validation").append(...drawCurves(
  "validation",
  { difficulty_average: "difficulty avg.", overall: "overall" },
  { yMost: 1, yText: (y) => percent(y, 0) },
));
byId("calibration").append(...drawCalibration());
byId("controls").append(...drawControls());
byId("controls").hidden = !content.controls.length;
