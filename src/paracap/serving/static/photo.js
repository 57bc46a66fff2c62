// A photo, with the part highlighted that the model attended to for one word.

import { hasChanged, set, setText } from "./dom.js";

const CELLS = 42;
const DARKEST = 200;
const PLACES = [
  ["upper left", "top", "upper right"],
  ["left", "middle", "right"],
  ["lower left", "bottom", "lower right"],
];

/** `at` is the index of a word of `attention`, which is undefined while none is pointed at. */
export function showPhoto(figure, { name, url }, attention, at) {
  const [image, canvas, caption] = figure.querySelectorAll("img, canvas, .looked");
  set(image, { alt: name, src: url, onerror: () => figure.classList.add("broken") });
  if (!hasChanged(canvas, attention, at)) return;
  canvas.classList.toggle("on", Boolean(attention));
  caption.hidden = !attention;
  if (!attention) return;
  setText(caption.firstElementChild, attention.words[at].trimEnd());
  setText(caption.lastElementChild, shade(canvas, attention.boxes, attention.weights[at]));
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
