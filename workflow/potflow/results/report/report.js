"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Units. Each <data> holds its value in eV. The plots have ticks for every unit, and CSS picks.

const exponentOf = (value, digits = 3) => Number(value.toExponential(digits - 1).split("e")[1]);

// As `figures` in display.py.
function figures(value, digits) {
  if (value === 0) return "0";
  const exponent = exponentOf(value, digits);
  if (exponent <= -5 || exponent >= 9) return value.toExponential(digits - 1).replace("+", "");
  const [whole, part] = value.toFixed(Math.max(0, digits - 1 - exponent)).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (part ? `.${part}` : "");
}

function useUnit(input) {
  document.body.dataset.unit = input.dataset.index;
  for (const name of all(".unit")) name.textContent = input.value;
  for (const number of all("data")) {
    const value = number.value * input.dataset.factor;
    const mean = number.closest(".std")?.previousElementSibling ?? number;
    const digits = 3 + exponentOf(value) - exponentOf(mean.value * input.dataset.factor);
    number.textContent = figures(value, Math.min(3, Math.max(1, digits)));
  }
}

// Sorting. A cell sorts by its full value, not by its rounded text. Empty cells stay last.

const names = new Intl.Collator("en", { numeric: true });

function valueOf(cell) {
  const text = cell.dataset.sort ?? cell.querySelector("data")?.value ?? cell.textContent.trim();
  if (text === "" || text === "–") return null;
  const number = Number(text.replaceAll(",", ""));
  return Number.isNaN(number) ? text : number;
}

function compare(a, b) {
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  return typeof a === "number" ? a - b : names.compare(a, b);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = [...table.tBodies[0].rows].map((row) => [valueOf(row.cells[heading.cellIndex]), row]);
  rows.sort(([a], [b]) =>
    a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b),
  );
  table.tBodies[0].append(...rows.map(([, row]) => row));
}

// Buttons give the headings focus, Enter and Space. They are made here, as only here do they work.
for (const heading of all("thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}

function showLayer(input) {
  for (const mark of all(`[data-layer="${input.value}"]`, input.closest(".plots"))) {
    mark.style.display = input.checked ? "" : "none";
  }
}

function openTarget(link) {
  let details = document.getElementById(link.hash.slice(1))?.closest("details");
  for (; details; details = details.parentElement.closest("details")) details.open = true;
}

document.addEventListener("change", ({ target }) => {
  if (target.name === "unit") useUnit(target);
  else if (target.closest(".legend")) showLayer(target);
});
document.addEventListener("click", ({ target }) => {
  if (target.closest("a")) openTarget(target.closest("a"));
});
addEventListener("hashchange", () => openTarget(location));
openTarget(location);

// Paper cannot unfold. The lesser runs of a large study print only if the reader has opened them.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = all("details:not([open])").filter((details) => !details.closest(".lesser"));
  for (const details of unfolded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of unfolded) details.open = false;
});

document.querySelector(".units").hidden = false;
