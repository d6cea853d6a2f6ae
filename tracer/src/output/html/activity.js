// @ts-check
"use strict";

/**
 * @typedef {object} Figures One column of the chart.
 * @property {string} from
 * @property {string} to
 * @property {number} ns
 * @property {number | null} trips
 * @property {[string, number][]} parts
 * @property {[number, number][]} queries
 */

/**
 * Sums times by name, and puts the longest first.
 * @template Name
 * @param {[Name, number][]} times
 * @returns {[Name, number][]}
 */
function longestFirst(times) {
  /** @type {Map<Name, number>} */
  const sums = new Map();
  for (const [name, ns] of times) sums.set(name, (sums.get(name) ?? 0) + ns);
  return [...sums].sort((one, other) => other[1] - one[1]);
}

/**
 * Text goes in as text, so that a query cannot become markup.
 * @param {string} tag
 * @param {(Node | string)[]} children
 * @param {string} [className]
 * @returns {HTMLElement}
 */
function element(tag, children, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/**
 * @param {Figures[]} columns
 * @param {string[]} labels
 * @returns {HTMLElement[]}
 */
function describe(columns, labels) {
  /** @type {(values: number[]) => number} */
  const sum = (values) => values.reduce((one, other) => one + other, 0);
  const ns = sum(columns.map((column) => column.ns));
  const parts = longestFirst(columns.flatMap((column) => column.parts));
  const busy = sum(parts.map(([, time]) => time));
  /** @type {(time: number) => string} */
  const sessions = (time) => (time / ns).toFixed(2);
  const trips = Math.round((sum(columns.map((column) => column.trips ?? 0)) * 1e9) / ns);
  const rate = columns[0].trips === null ? "" : `, ${trips.toLocaleString("en")} round trips a second`;
  const [from, to] = [columns[0].from, columns[columns.length - 1].to];
  const named = parts.filter(([, time]) => time >= busy / 100).map(([name, time]) => `${name} ${sessions(time)}`);
  const queries = longestFirst(columns.flatMap((column) => column.queries)).slice(0, 5);
  const rows = queries.map(([number, time]) =>
    element("tr", [element("td", [`${Math.round((100 * time) / busy)}%`], "figure"), element("td", [labels[number]], "sql")]),
  );
  return [
    element("p", [element("strong", [`${from} to ${to}: ${sessions(busy)} sessions active`]), rate]),
    element("p", [named.join(", ")]),
    element("table", rows),
    element("p", ["For exact figures and findings: ", element("code", [`pgstrace report CAPTURE --from ${from} --to ${to}`])], "quiet"),
  ];
}

/**
 * @param {SVGSVGElement} chart
 * @param {HTMLElement} card
 * @returns {void}
 */
function follow(chart, card) {
  const groups = [...chart.querySelectorAll("g")];
  /** @type {Figures[]} */
  const columns = groups.map((group) => JSON.parse(group.dataset.figures ?? ""));
  /** @type {string[]} */
  const labels = JSON.parse(card.dataset.queries ?? "");
  /** @type {number | null} Where the drag that is under way began. */
  let anchor = null;
  /** @type {[number, number]} What the card goes back to when the pointer leaves. */
  let kept = [0, columns.length - 1];

  /** @type {(event: PointerEvent) => number} */
  const columnAt = (event) => {
    const found = groups.findIndex((group) => group.getBoundingClientRect().right > event.clientX);
    return found < 0 ? groups.length - 1 : found;
  };
  /** @type {(range: [number, number]) => void} */
  const show = ([first, last]) => {
    const isAll = first === 0 && last === columns.length - 1;
    groups.forEach((group, at) => group.classList.toggle("chosen", !isAll && at >= first && at <= last));
    card.replaceChildren(...describe(columns.slice(first, last + 1), labels));
  };
  /** @type {(event: PointerEvent) => void} */
  const point = (event) => {
    const at = columnAt(event);
    if (anchor !== null) kept = [Math.min(anchor, at), Math.max(anchor, at)];
    const isInKept = kept[1] - kept[0] < columns.length - 1 && at >= kept[0] && at <= kept[1];
    show(isInKept ? kept : [at, at]);
  };
  chart.addEventListener("pointerdown", (event) => {
    anchor = columnAt(event);
    event.preventDefault();
    point(event);
  });
  chart.addEventListener("pointermove", point);
  chart.addEventListener("pointerleave", () => show(kept));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (anchor = null));
  for (const hidden of [card, ...document.querySelectorAll(".scripted")]) hidden.removeAttribute("hidden");
  show(kept);
}

const [chart, card] = [document.querySelector(".activity svg"), document.getElementById("chosen")];
if (chart instanceof SVGSVGElement && card) follow(chart, card);
