// Gives each figure a link that saves it, and sorts a table by the heading that is clicked.

for (const figure of document.querySelectorAll("figure")) {
  const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  link.download = figure.dataset.file;
  link.textContent = "Save as SVG";
  figure.querySelector("figcaption").append(link);
}

const order = new Intl.Collator(undefined, { numeric: true });
for (const heading of document.querySelectorAll("th")) {
  const body = heading.closest("table").tBodies[0];
  const cell = (row) => row?.cells[heading.cellIndex];
  const isText = cell(body.rows[0])?.classList.contains("name") ?? false;
  const number = (row) => Number(cell(row)?.dataset.value ?? -1);
  const compare = (a, b) => (isText ? order.compare(cell(a).textContent, cell(b).textContent) : number(b) - number(a));
  let direction = -1;
  heading.classList.toggle("name", isText);
  heading.addEventListener("click", () => {
    direction = -direction;
    body.append(...[...body.rows].sort((a, b) => direction * compare(a, b)));
  });
}
