// A click sorts by a column, best first, and another click reverses it.
// The ground truth stays on top. Scores with failures, and then missing ones, stay at the bottom.
function sortBy(table, heading) {
  const index = heading.cellIndex;
  const sorted = heading.getAttribute("aria-sort");
  const ascending = sorted ? sorted === "descending" : heading.dataset.better !== "up";
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

  const hasValue = (cell) => "value" in cell.dataset;
  const tier = (cell) => (hasValue(cell) ? Number("failed" in cell.dataset) : 2);
  const order = (a, b) => (hasValue(a) ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent));
  const body = table.tBodies[0];
  const rows = [...body.rows].filter((row) => !row.classList.contains("truth"));
  rows.sort((first, second) => {
    const [a, b] = [first.cells[index], second.cells[index]];
    return tier(a) - tier(b) || (ascending ? order(a, b) : order(b, a));
  });
  body.append(...rows);
}

for (const button of document.querySelectorAll(".headings button")) {
  button.addEventListener("click", () => sortBy(button.closest("table"), button.closest("th")));
}
