// @ts-check
"use strict";

/**
 * A figure's own value, or else the text. An unknown figure has neither.
 * @param {HTMLTableCellElement} cell
 * @returns {number | string | null}
 */
function rankOf(cell) {
  if (cell.dataset.value !== undefined) return Number(cell.dataset.value);
  return cell.classList.contains("figure") ? null : cell.textContent;
}

/**
 * Figures go largest first and text from A. A second click reverses that. Unknowns stay last.
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 * @returns {void}
 */
function sortBy(table, heading) {
  const before = heading.ariaSort;
  const descends = before ? before === "ascending" : heading.classList.contains("figure");
  for (const other of table.querySelectorAll("th")) other.ariaSort = null;
  heading.ariaSort = descends ? "descending" : "ascending";
  const rows = [...table.tBodies[0].rows].map((row) => ({ row, rank: rankOf(row.cells[heading.cellIndex]) }));
  rows.sort(({ rank: one }, { rank: other }) => {
    if (one === null || other === null) return Number(one === null) - Number(other === null);
    return (descends ? -1 : 1) * (Number(one > other) - Number(one < other));
  });
  table.tBodies[0].append(...rows.map((it) => it.row));
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.querySelectorAll("th")) {
    heading.addEventListener("click", () => sortBy(table, heading));
  }
}
