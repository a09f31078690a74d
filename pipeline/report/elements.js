"use strict";
// Builds the page from its content. Text only ever enters as text nodes, never as markup.

const content = JSON.parse(document.getElementById("content").textContent);
const byId = (id) => document.getElementById(id);
const percent = (share, digits = 1) => (100 * share).toFixed(digits);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child !== null) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "quiet" }, text);

document.title = byId("title").textContent = `storyqa: ${content.run}`;
byId("subtitle").textContent = [
  `The best checkpoint (step ${content.step}) on ${content.count.toLocaleString("en")} ${content.split} questions.`,
  ...content.notes,
].join(" ");
byId("settings").textContent = content.settings;
if (content.questions.length) {
  byId("sharing").hidden = false;
  byId("sharing").textContent =
    `This file holds ${content.pictures.length ? "pictures and text" : "text"} from the dataset. ` +
    "Share it only if the dataset's terms allow that; DramaQA's do not.";
}
