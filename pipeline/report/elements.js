"use strict";
// Builds the page from its content. Text only ever enters as text nodes, never as markup.

const content = JSON.parse(document.getElementById("content").textContent);
const byId = (id) => document.getElementById(id);
const percent = (share, digits = 1) => (100 * share).toFixed(digits);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(2)) if (child !== null) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const note = (text) => html("p", { class: "quiet" }, text);

document.title = byId("title").textContent = `storyqa: ${content.title}`;
const facts = [...content.facts, ...(content.notes?.length ? [["Notes", content.notes.join(" ")]] : [])];
for (const [name, text] of facts) byId("facts").append(html("dt", {}, name), html("dd", {}, text));
byId("settings").textContent = content.settings;
byId("results").hidden = !content.accuracy;
if (content.questions.length && content.terms) {
  byId("sharing").hidden = false;
  byId("sharing").textContent =
    `This file holds ${content.pictures.length ? "pictures and text" : "text"} from the data. ${content.terms}`;
}
