// Light the part of a photo that the model attended to as it wrote a word.
"use strict";

const DARKEST = 0.75;
// The shade overhangs the photo by this share, as report.css lays it. Its blur would otherwise light the edges.
const MARGIN = 0.1;

function light(canvas, boxes, digits) {
  const { width, height } = canvas;
  const place = (pixel, size) => Math.min(Math.max(((pixel + 0.5) / size) * (1 + 2 * MARGIN) - MARGIN, 0), 0.999);
  const weights = [...digits].map((digit) => parseInt(digit, 36));
  const attention = Array.from({ length: width * height }, (_, pixel) => {
    const [x, y] = [place(pixel % width, width), place(Math.floor(pixel / width), height)];
    const covers = ([left, top, right, bottom]) => left <= x && x < right && top <= y && y < bottom;
    return boxes.reduce((sum, box, at) => (covers(box) ? sum + weights[at] : sum), 0);
  });
  const most = Math.max(1, ...attention);
  const shade = new ImageData(width, height);
  attention.forEach((weight, pixel) => (shade.data[4 * pixel + 3] = 255 * DARKEST * (1 - weight / most)));
  canvas.getContext("2d").putImageData(shade, 0, 0);
}

for (const example of document.querySelectorAll(".example:has([data-weights])")) {
  const words = [...example.querySelectorAll("[data-weights]")];
  const paragraph = example.querySelector(".written");
  const boxes = JSON.parse(example.dataset.boxes);
  const show = (word) => {
    for (const other of words) other.classList.toggle("lit", other === word);
    if (word) light(example.querySelector("canvas"), boxes, word.dataset.weights);
  };
  // A paragraph is one stop for the Tab key, and the arrows move inside it.
  const makeStop = (word) => words.forEach((other) => (other.tabIndex = other === word ? 0 : -1));
  const focused = () => words.find((word) => word === document.activeElement);

  makeStop(words[0]);
  for (const word of words) {
    word.addEventListener("pointerenter", () => show(word));
    word.addEventListener("focus", () => {
      makeStop(word);
      show(word);
      if (!word.matches(":focus-visible")) return;
      // A browser would bring only the word into view.
      for (const part of [example.querySelector("figure"), word]) part.scrollIntoView({ block: "nearest" });
    });
    word.addEventListener("blur", () => show(null));
  }
  paragraph.addEventListener("pointerleave", () => show(focused()));
  paragraph.addEventListener("keydown", (event) => {
    const at = words.indexOf(focused());
    const right = getComputedStyle(paragraph).direction === "rtl" ? -1 : 1;
    const next = { ArrowRight: at + right, ArrowLeft: at - right, Home: 0, End: words.length - 1 }[event.key];
    if (!words[next] || event.altKey || event.metaKey) return;
    event.preventDefault();
    words[next].focus();
  });
}

// MLflow shows the report from a blob in a sandbox, where a browser refuses to follow a link to a fragment.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    if (location.protocol !== "blob:") return;
    event.preventDefault();
    const section = document.querySelector(link.hash);
    section.scrollIntoView();
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
  });
}

for (const hint of document.querySelectorAll(".with-script")) hint.hidden = false;
