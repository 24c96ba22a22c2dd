// Helpers that build DOM elements. A string is always a text node, never markup.

import { tone } from "./format.js";

/** Creates an element, as in `h("a.button", { href }, "Text")`. Properties are optional. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { style, dataset, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
    Object.assign(element.dataset, dataset);
  }
  element.append(...present(children));
  return element;
}

/** Replaces the children, unless they are unchanged, so that selections and hovers survive. */
export function fill(element, ...children) {
  const next = element.cloneNode(false);
  next.append(...present(children));
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

/** Builds a table. A column is its heading, a function for its cell, and optionally a class. */
export function table(columns, rows, linkOf) {
  const cell = (tag, kind, content) => h(kind ? `${tag}.${kind}` : tag, content);
  const row = (item) => {
    const tr = h(
      "tr",
      columns.map(([, of, kind]) => cell("td", kind, of(item) ?? h("span.faint", "–"))),
    );
    if (linkOf) tr.dataset.link = linkOf(item);
    return tr;
  };
  const head = h(
    "tr",
    columns.map(([heading, , kind]) => cell("th", kind, heading)),
  );
  return h(".scroll", h("table", h("thead", head), h("tbody", rows.map(row))));
}

/** Renders a message from the controller, with names in backticks as code. */
export function prose(text) {
  return text?.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

export function card(title, aside, ...body) {
  return h("section.card", h(".card-head", h("h2", title), aside), body);
}

export function tile(label, value, note) {
  const figure = h(".value", value.toLocaleString());
  return h(".card.tile", h(".label", label), figure, h(".note", note || "\u00a0"));
}

export function empty(title, ...advice) {
  return h(".empty", h("strong", title), h("p", advice));
}

export function badge(status) {
  const words = status.toLowerCase().replaceAll("_", " ");
  return h(`span.badge.${tone(status)}`, words[0].toUpperCase() + words.slice(1));
}

export function tabs(labels, chosen, choose) {
  const button = (label) =>
    h("button", { ariaPressed: String(label === chosen), onclick: () => choose(label) }, label);
  return h(".tabs", labels.map(button));
}

/** Opens a dialog that calls `act` if confirmed, and stays open to show its error. */
export function confirm(question, detail, button, act) {
  const dialog = document.querySelector("dialog");
  const problem = h("p.problem");
  const agree = async ({ target }) => {
    target.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      target.disabled = false;
    }
  };
  button.onclick = agree;
  const back = h("button", { onclick: () => dialog.close() }, "Go back");
  dialog.replaceChildren(h("h2", question), h("p", detail), problem, h(".actions", back, button));
  dialog.showModal();
}
