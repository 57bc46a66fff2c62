// Words that highlight the part of the photo that the model attended to.

const CELLS = 42;
const DARKEST = 200;
const PLACES = [
  ["upper left", "top", "upper right"],
  ["left", "middle", "right"],
  ["lower left", "bottom", "lower right"],
];

/** Fill `paragraph` with words. They are one stop of the Tab key, and the arrows move among them. */
export function showWords(paragraph, figure, { words, boxes, weights }) {
  const spans = words.map((word) => {
    const span = Object.assign(document.createElement("span"), { className: "word", tabIndex: -1 });
    span.textContent = word.trimEnd();
    return span;
  });
  paragraph.replaceChildren(...spans.flatMap((span, at) => [span, words[at].slice(span.textContent.length)]));
  if (spans.length) spans[0].tabIndex = 0;

  function highlight(span) {
    const at = spans.indexOf(span);
    for (const other of figure.parentNode.querySelectorAll(".lit")) other.classList.remove("lit");
    const canvas = figure.querySelector("canvas");
    canvas.classList.toggle("on", at >= 0);
    if (at >= 0) span.classList.add("lit");
    const caption = at < 0 ? "" : `“${span.textContent}”: ${shade(canvas, boxes, weights[at])}`;
    if (!figure.querySelector(".photo").hidden || at >= 0) figure.querySelector("figcaption").textContent = caption;
  }

  paragraph.onpointerover = ({ target }) => spans.includes(target) && highlight(target);
  paragraph.onpointerleave = () => highlight(document.activeElement);
  for (const span of spans) {
    span.onblur = () => highlight(null);
    span.onfocus = () => {
      for (const other of spans) other.tabIndex = other === span ? 0 : -1;
      highlight(span);
    };
  }
  paragraph.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const at = spans.indexOf(event.target);
    const onward = paragraph.matches(":dir(rtl)") ? -1 : 1;
    const next = { ArrowRight: at + onward, ArrowLeft: at - onward, Home: 0, End: spans.length - 1 }[event.key];
    if (event.key === "Escape") highlight(null);
    if (next === undefined) return;
    event.preventDefault();
    spans[next]?.focus();
  };
}

/** Darken each place by how little weight lies on it. Returns where the most lies, in words. */
function shade(canvas, boxes, weights) {
  const middle = (cell) => (cell + 0.5) / CELLS;
  const cells = Array.from({ length: CELLS * CELLS }, (_, at) => {
    const [x, y] = [middle(at % CELLS), middle(Math.floor(at / CELLS))];
    const covers = ([left, top, right, bottom]) => left <= x && x < right && top <= y && y < bottom;
    return { x, y, weight: boxes.reduce((sum, box, region) => sum + (covers(box) ? weights[region] : 0), 0) };
  });
  const most = Math.max(...cells.map((cell) => cell.weight)) || 1;
  const image = new ImageData(CELLS, CELLS);
  cells.forEach((cell, at) => (image.data[4 * at + 3] = DARKEST * (1 - cell.weight / most)));
  canvas.width = canvas.height = CELLS;
  canvas.getContext("2d").putImageData(image, 0, 0);

  if (cells.filter((cell) => cell.weight > most / 2).length > 0.6 * cells.length) return "all over the photo";
  const brightest = cells.filter((cell) => cell.weight === most);
  const third = (axis) => Math.floor((3 * brightest.reduce((sum, cell) => sum + cell[axis], 0)) / brightest.length);
  return brightest.length ? `most at the ${PLACES[third("y")][third("x")]}` : "nowhere in the photo";
}
