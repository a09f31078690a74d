// The browser of questions. The address holds the whole view, and the page follows the address.
// Only one page of cards is built at a time, however many there are.

const PAGE = 25;
const FILTERS = ["search", "level", "outcome", "character", "order"];

const outcomeOf = (answer, prediction) => (answer === null ? "" : answer === prediction ? "right" : "wrong");
const questions = content.questions.map((question) => ({
  ...question,
  confidence: question.probabilities[question.prediction],
  outcome: outcomeOf(question.answer, question.prediction),
  searched: [question.text, ...question.options, ...question.evidence.map(({ text }) => text)].join("\n").toLowerCase(),
}));
const scriptText = content.scripts.map((lines) => lines.map(([, , text]) => text).join("\n").toLowerCase());
const hasLabels = questions.some((question) => question.outcome);
const differs = (question) => question.prediction !== question.other.prediction;

// Each is its name in the menu, and a comparison or a test. The first order is the usual one.
const ORDERS = new Map(Object.entries({
  ...(hasLabels && {
    mistakes: ["Confident mistakes first", (a, b) => (b.outcome === "wrong") - (a.outcome === "wrong") || b.confidence - a.confidence],
  }),
  given: ["In the given order", () => 0],
  unsure: ["Least sure first", (a, b) => a.confidence - b.confidence],
}));
const OUTCOMES = new Map(Object.entries({
  ...(hasLabels && {
    right: ["Right", (question) => question.outcome === "right"],
    wrong: ["Wrong", (question) => question.outcome === "wrong"],
  }),
  ...(content.other && { differ: ["The two runs differ", differs] }),
  ...(content.other && hasLabels && {
    won: [`Only ${content.title} is right`, (question) => differs(question) && question.outcome === "right"],
    lost: [`Only ${content.other} is right`, (question) => differs(question) && question.other.prediction === question.answer],
  }),
}));
const [USUAL_ORDER] = ORDERS.keys();

const address = () => new URLSearchParams(location.hash.slice(1));
let [matching, hits] = [[], null];

// Every word must occur somewhere on the card. An id or a clip matches only if it is typed whole.
function matches(question, typed, words) {
  if ([question.id, question.clip].some((name) => name.toLowerCase() === typed)) return true;
  return words.every((word) => question.searched.includes(word) || scriptText[question.script].includes(word));
}

function showUpTo(count) {
  const list = byId("questions");
  list.append(...matching.slice(list.childElementCount, count).map((question) => card(question, hits)));
  byId("more").hidden = count >= matching.length;
}

function follow() {
  const view = address();
  for (const id of FILTERS) {
    const control = byId(id);
    if (control.value !== view.get(id)) control.value = view.get(id) ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  const [search, level, outcome, character, order] = FILTERS.map((id) => byId(id).value);
  const typed = search.trim().toLowerCase();
  const words = typed.split(/\s+/).filter(Boolean).sort((a, b) => b.length - a.length);
  hits = typed ? new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i") : null;
  matching = questions
    .filter((question) =>
      (!view.has("question") || question.id === view.get("question")) &&
      (!level || question.level === level) &&
      (!outcome || OUTCOMES.get(outcome)[1](question)) &&
      (!character || question.characters.includes(character)) &&
      matches(question, typed, words))
    .sort(ORDERS.get(order)[1]);
  byId("matches").textContent = `${matching.length.toLocaleString("en")} of ${counted(questions.length, "question")}.` +
    (content.other ? ` The two runs differ on ${matching.filter(differs).length.toLocaleString("en")} of these.` : "");
  byId("clear").disabled = !view.size;
  byId("questions").replaceChildren();
  showUpTo(Number(view.get("shown")) || PAGE);
}

// Typing changes the last step of the history, so that Back does not go letter by letter.
function go(view, isNewStep) {
  history[isNewStep ? "pushState" : "replaceState"](null, "", `#${view}`);
}

byId("filters").addEventListener("input", ({ target }) => {
  const chosen = FILTERS.map((id) => [id, byId(id).value]).filter(([id, value]) => value && !(id === "order" && value === USUAL_ORDER));
  go(new URLSearchParams(chosen), target.id !== "search" || !address().has("search"));
  follow();
});
byId("clear").addEventListener("click", () => {
  go("", true);
  follow();
  byId("search").focus();
});
byId("more").addEventListener("click", () => {
  const [view, shown] = [address(), byId("questions").childElementCount];
  view.set("shown", shown + PAGE);
  go(view, false);
  showUpTo(shown + PAGE);
  byId("questions").children[shown].focus();
});

const named = (values) => [...new Set(values)].filter(Boolean).sort().map((value) => [value, [value]]);
for (const [id, choices] of Object.entries({
  level: named(questions.map((question) => question.level)),
  character: named(questions.flatMap((question) => question.characters)),
  outcome: [...OUTCOMES],
  order: [...ORDERS],
})) {
  for (const [value, [label]] of choices) byId(id).append(html("option", { value }, label));
  byId(id).hidden = !choices.length;
}
byId("browser").hidden = !questions.length;
byId("filters").hidden = byId("matches").hidden = questions.length < 2;
byId("weighing").textContent = questions.some((question) => question.evidence.length)
  ? `A weight is ${content.weighing}, as a share of its stream's total. It is not the effect of removing that moment.`
  : "This model cannot show what it went by.";

function arrive() {
  follow();
  if (address().size) byId("browser").scrollIntoView();
}
addEventListener("hashchange", arrive);
addEventListener("pageshow", follow);
arrive();
