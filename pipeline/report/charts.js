// The charts of training and of calibration.

const [WIDTH, HEIGHT] = [340, 200];
const [LEFT, RIGHT, TOP, BOTTOM] = [46, WIDTH - 18, 38, HEIGHT - 34];

// The least round number that is at least `value`, and that has round quarters.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * [1, 2, 4, 6, 8, 10].find((factor) => factor * unit >= value);
}

// An axis is {title, most}. A point is {x, y}, with a `radius` and a `label` if it is to be marked.
function plot(across, up, series) {
  const x = (value) => LEFT + ((RIGHT - LEFT) * value) / (across.most || 1);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / (up.most || 1);
  const tick = (value) => Number(value.toPrecision(6)).toLocaleString("en");
  const chart = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${up.title}, by ${across.title}` });
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    const [right, high] = [Math.round(share * across.most), share * up.most];
    chart.append(
      svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(high), y2: y(high) }),
      svg("text", { x: LEFT - 5, y: y(high) + 4, "text-anchor": "end" }, tick(high)),
      svg("text", { x: x(right), y: BOTTOM + 15, "text-anchor": "middle" }, tick(right)),
    );
  }
  chart.append(
    svg("text", { class: "axis", x: (LEFT + RIGHT) / 2, y: HEIGHT - 3 }, across.title),
    svg("text", { class: "axis", transform: `translate(10 ${(TOP + BOTTOM) / 2}) rotate(-90)` }, up.title),
  );
  series.forEach(({ name, points, joined = true }, number) => {
    const group = svg("g", { class: number ? "second" : "first" },
      svg("text", { class: "legend", x: LEFT + 130 * number, y: 9 }, name));
    if (joined) group.append(svg("polyline", { points: points.map((point) => `${x(point.x)},${y(point.y)}`).join(" ") }));
    for (const point of points.filter(({ radius }) => radius)) {
      group.append(
        svg("circle", { cx: x(point.x), cy: y(point.y), r: point.radius }),
        svg("text", { class: "legend", "text-anchor": "middle", x: x(point.x), y: y(point.y) - point.radius - 3 }, point.label ?? ""),
      );
    }
    chart.append(group);
  });
  return chart;
}

const logged = (event) => content.log.filter((line) => line.event === event);
const steps = (lines) => ({ title: "Training step", most: lines.at(-1).step });
const shares = (title) => ({ title: `${title} (%)`, most: 100 });

function drawLoss() {
  const lines = logged("train");
  if (!lines.length) return [note("This model was not trained.")];
  const points = lines.map(({ step, loss }) => ({ x: step, y: loss }));
  Object.assign(points.at(-1), { radius: 3, label: points.at(-1).y.toFixed(2) });
  const most = roundUp(points.reduce((most, { y }) => Math.max(most, y), 0));
  return [plot(steps(lines), { title: "Cross-entropy (nats)", most }, [{ name: "", points }])];
}

function drawValidation() {
  const lines = logged("validation");
  if (!lines.length) return [note("Nothing was validated during training.")];
  const curve = (name, key, radius) => ({
    name: `${name} (last ${percent(lines.at(-1)[key])})`,
    points: lines.map((line) => ({ x: line.step, y: 100 * line[key], radius })),
  });
  const areEqual = lines.every((line) => percent(line.overall) === percent(line.difficulty_average));
  const series = [curve("overall", "overall", 4), ...(areEqual ? [] : [curve("difficulty avg.", "difficulty_average", 2)])];
  return [
    plot(steps(lines), shares("Accuracy"), series),
    note(`On the validation split.${areEqual ? " The difficulty average is the same throughout." : ""}`),
  ];
}

function drawCalibration() {
  const bands = content.calibration;
  if (!bands.length) return [note("It needs labels.")];
  const total = bands.reduce((sum, [, , count]) => sum + count, 0);
  const error = bands.reduce((sum, [said, right, count]) => sum + Math.abs(said - right) * count, 0);
  const points = bands.map(([said, right, count]) => (
    { x: 100 * said, y: 100 * right, radius: 1.5 + 11 * Math.sqrt(count / total), label: String(count) }));
  const ideal = { name: "if calibrated", points: [{ x: 0, y: 0 }, { x: 100, y: 100 }] };
  return [
    plot(shares("Probability of the chosen option"), shares("Accuracy"), [{ name: "questions in a band", points, joined: false }, ideal]),
    note(`On average, its probability is ${percent(error / total)} points from its accuracy.`),
  ];
}

if (content.accuracy) {
  byId("loss").append(...drawLoss());
  byId("validation").append(...drawValidation());
  byId("calibration").append(...drawCalibration());
}
