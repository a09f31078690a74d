// One question, with its answer and what the model went by. `hits` is a pattern to mark, or null.

const STREAMS = { subtitles: "Subtitle", meta: "Meta", video: "Picture" };

function clock(seconds) {
  const tenths = Math.round(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

// The pattern has one group, so every second piece is a hit.
const marked = (text, hits) =>
  hits ? text.split(hits).map((piece, number) => (number % 2 ? html("mark", {}, piece) : piece)) : [text];

const bar = (label, share, kind = "", beside = null) =>
  html("div", { class: `bar ${kind}`, style: `--share: ${percent(share)}%` },
    html("span", {}, label), html("span", {}, `${percent(share)}%`, beside));

const moment = (stream, time, text, hits) =>
  [html("span", { class: `tag ${stream}` }, STREAMS[stream]), ` ${clock(time)} `, ...marked(text, hits)];

function option(question, text, number, hits) {
  const { other } = question;
  const [isAnswer, isChosen] = [number === question.answer, number === question.prediction];
  const mark = isAnswer ? "✓ " : isChosen ? (question.outcome ? "✗ " : "→ ") : "";
  const beside = other && html("span", { class: `second beside ${other.prediction === number ? "chosen" : ""}` },
    `${percent(other.probabilities[number])}%`);
  const kind = `${isAnswer ? "right" : isChosen ? question.outcome : ""} ${isChosen ? "chosen" : ""}`;
  return bar([mark, ...marked(text, hits)], question.probabilities[number], kind, beside ?? null);
}

function frame({ picture, rect, time, text, weight }, hits) {
  const inset = ([left, top, right, bottom]) =>
    [top, 1 - right, 1 - bottom, left].map((share) => `${percent(share, 2)}%`).join(" ");
  return html("figure", {},
    html("div", { class: "picture" },
      html("img", { src: `data:image/jpeg;base64,${content.pictures[picture]}`, alt: `The frame at ${clock(time)}` }),
      rect ? html("div", { class: "box", style: `inset: ${inset(rect)}` }) : null),
    html("figcaption", {}, `${clock(time)} `, marked(text, hits),
      weight === null ? " · on screen during the line" : ` · weight ${percent(weight, 0)}%`));
}

// A film has thousands of lines, so they are built when they are opened.
function wholeText(lines, hits) {
  if (!lines.length) return null;
  const found = hits ? lines.filter(([, , text]) => hits.test(text)) : [];
  const line = ([stream, time, text]) => html("p", {}, moment(stream, time, text, hits));
  const list = html("div", { class: "lines", tabindex: 0 });
  const details = html("details", {}, html("summary", {}, `All the clip's text (${counted(lines.length, "line")})`), list);
  details.addEventListener("toggle", () => filled(list, {}, lines.map(line)), { once: true });
  return [found.length ? note(`Found in ${counted(found.length, "line")}:`) : null, ...found.slice(0, 5).map(line), details];
}

function card(question, hits) {
  const [pictured, listed] = [true, false].map((wanted) => question.evidence.filter((one) => "picture" in one === wanted));
  const link = html("a", { href: `#${new URLSearchParams({ question: question.id })}` }, `Question ${question.id}`);
  return html("article", { tabindex: -1 },
    html("div", {},
      html("p", { class: "quiet" }, link, [question.level, question.clip].filter(Boolean).map((text) => ` · ${text}`)),
      html("h3", {}, marked(question.text, hits)),
      question.other ? html("p", { class: "quiet runs" }, `${content.title} · `, html("span", { class: "second" }, content.other)) : null,
      question.options.map((text, number) => option(question, text, number, hits)),
      (question.notes ?? []).map(note)),
    html("div", {},
      html("div", { class: "frames" }, pictured.map((one) => frame(one, hits))),
      listed.map((one) => bar(moment(one.stream, one.time, one.text, hits), one.weight)),
      wholeText(content.scripts[question.script], hits)));
}
